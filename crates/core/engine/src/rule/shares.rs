//! Decides who pays when a rule reaches a limit: an entity that is over its share, before all others.

use std::slice::from_ref;

use hashbrown::HashMap;
use portent_alarm::over_share;
use portent_event::Value;

use super::{Instance, ONLY, Rule, RuleState};
use crate::containers::surplus;
use crate::meter::Excess;
use crate::output::{Output, Turn};
use crate::room::is_near;
use crate::source::SourceState;

impl Rule {
    fn bytes_at(&self, slot: usize) -> usize {
        self.state.instances.bytes_at(slot, Instance::bytes)
    }

    /// What its state weighed last, and what it may have gained since.
    pub(crate) fn weight(&self) -> (usize, usize) {
        self.state.meter.weight()
    }

    pub(crate) fn weigh(&mut self) -> usize {
        let bytes = self.state.instances.bytes(Instance::bytes);
        self.state.meter.note_weight(bytes);
        bytes
    }

    /// The entity that a key counts against.
    fn holder_of(&self, slot: usize) -> Option<&Value> {
        match self.entity_part {
            Some(part) => Some(&self.state.instances.key(slot)[part]),
            None => self.openers.as_ref()?.of(slot),
        }
    }

    pub(super) fn slots_held_by(&self, entity: &Value) -> Vec<usize> {
        let is_held = |slot: &usize| self.holder_of(*slot) == Some(entity);
        match self.entity_part {
            Some(_) => self.slots_of(from_ref(entity)).into_vec(),
            None => self.state.instances.slots().filter(is_held).collect(),
        }
    }

    /// The entity that is over its share, given what each slot counts for.
    pub(super) fn culprit(&self, amount: impl Fn(&Self, usize) -> usize) -> Option<(Value, usize)> {
        if self.is_common() {
            return None;
        }
        // A key whose opener is not known counts as an entity of its own.
        let (mut holdings, mut unheld) = (HashMap::<Option<&Value>, usize>::new(), Vec::new());
        for slot in self.state.instances.slots() {
            match self.holder_of(slot) {
                None => unheld.push((None, amount(self, slot))),
                holder => *holdings.entry(holder).or_default() += amount(self, slot),
            }
        }
        let (entity, held) = over_share(holdings.into_iter().chain(unheld))?;
        Some((entity?.clone(), held))
    }

    /// Whether a limit would cost all entities alike, as it has no keys that one could lose.
    pub(crate) fn is_common(&self) -> bool {
        self.entity_part.is_none() && self.openers.is_none()
    }

    /// How many keys, rows or groups it has, and how many attempts.
    pub(crate) fn items(&self) -> (usize, usize) {
        let RuleState { instances, meter, .. } = &self.state;
        let within = |Instance { source, stage, .. }: &Instance| match source {
            SourceState::Recognize(state) => state.partitions().max(stage.items()),
            _ => stage.items(),
        };
        let items =
            if self.keyed { instances.len() } else { instances.get(ONLY).map_or(0, within) };
        (items, meter.attempts)
    }

    /// The name of a limit of its own that it is [near](is_near).
    pub(crate) fn near_limit(&self) -> Option<&'static str> {
        let (budget, (items, attempts)) = (self.budget, self.items());
        let limits = [
            (items, budget.keys, "`@limit(keys)`"),
            (attempts, budget.attempts, "`@limit(attempts)`"),
            (self.weight().0, budget.state_bytes, "`@limit(state_mib)`"),
        ];
        limits.into_iter().find(|(used, most, _)| is_near(*used, *most)).map(|(.., name)| name)
    }

    pub(crate) fn bytes_over_share(&self) -> usize {
        self.culprit(Self::bytes_at).map_or(0, |(_, bytes)| bytes)
    }

    /// Frees up to so much at the cost of the entity that is over its share, and returns how much.
    pub(super) fn charge_culprit(
        &mut self,
        amount: fn(&Self, usize) -> usize,
        wanted: usize,
        excess: Excess,
        turn: &mut Turn,
    ) -> usize {
        let Some((entity, held)) = self.culprit(amount) else { return 0 };
        if self.is_tied {
            self.expel(entity, excess, turn);
            return held;
        }
        self.report_shortage(Some(&entity), excess, turn);
        self.evict_least_used(self.slots_held_by(&entity), amount, wanted, turn)
    }

    fn evict_least_used(
        &mut self,
        mut slots: Vec<usize>,
        amount: fn(&Self, usize) -> usize,
        wanted: usize,
        turn: &mut Turn,
    ) -> usize {
        slots.sort_unstable_by_key(|slot| self.state.instances.last_use(*slot));
        let (mut slots, mut freed) = (slots.into_iter(), 0);
        while freed < wanted
            && let Some(slot) = slots.next()
        {
            freed += amount(self, slot);
            self.evict_whole(slot, turn);
        }
        self.report_evictions(turn);
        freed
    }

    /// Has an entity start afresh, for a limit that it has broken.
    pub(crate) fn expel(&mut self, entity: Value, excess: Excess, turn: &mut Turn) {
        self.report_shortage(Some(&entity), excess, turn);
        if self.is_tied { self.expelled = Some(entity) } else { self.evict_entity(&entity, turn) }
    }

    pub(crate) fn evict_entity(&mut self, entity: &Value, turn: &mut Turn) {
        self.slots_held_by(entity).into_iter().for_each(|slot| self.evict_whole(slot, turn));
        self.report_evictions(turn);
    }

    /// For too much work. That grows with what a key holds, so the entity that holds most pays.
    /// Where keys name no entity, any may have filled them, and so the rule does.
    pub(super) fn slow_down(&mut self, excess: Excess, turn: &mut Turn) {
        let may_go_on =
            self.entity_part.is_some() && !self.state.meter.is_spent() && self.expelled.is_none();
        match may_go_on.then(|| self.culprit(Self::bytes_at)).flatten() {
            Some((entity, _)) => {
                self.expel(entity, excess, turn);
                self.state.meter.pardon(&self.budget);
            }
            None => self.suspend(excess, turn),
        }
    }

    /// Gets down to so many bytes, as its partition's rules have outgrown their room.
    pub(crate) fn give_room(&mut self, most_bytes: usize, turn: &mut Turn) {
        let kibibytes = self.room_bytes.unwrap_or(most_bytes) >> 10;
        self.shrink(most_bytes, Excess::Room { kibibytes }, turn);
    }

    /// Gets down to so many bytes, or is suspended.
    pub(super) fn shrink(&mut self, most_bytes: usize, excess: Excess, turn: &mut Turn) {
        // Entities that come and go fill any room in the end, which must not stop the rule.
        let may_evict = matches!(excess, Excess::Room { .. }) && self.keyed && !self.is_tied;
        let mut bytes = self.weigh();
        while bytes > most_bytes {
            let (wanted, mut freed) = (surplus(bytes, most_bytes), 0);
            if self.expelled.is_none() {
                freed = self.charge_culprit(Self::bytes_at, wanted, excess, turn);
            }
            if freed == 0 && may_evict {
                self.report_shortage(None, excess, turn);
                let slots = self.state.instances.slots().collect();
                freed = self.evict_least_used(slots, Self::bytes_at, wanted, turn);
            }
            if freed == 0 {
                return self.suspend(excess, turn);
            }
            bytes -= freed;
        }
        self.state.meter.note_weight(bytes);
        self.state.meter.review_soon();
    }

    pub(super) fn report_shortage(&self, entity: Option<&Value>, excess: Excess, turn: &mut Turn) {
        (turn.sink)(Output::Shortage { rule: self.number, entity, excess });
    }
}
