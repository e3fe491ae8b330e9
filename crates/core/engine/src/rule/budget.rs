//! Holds a rule to its budget: evicts what is beyond its caps, and suspends it if it takes too much.
//!
//! This happens between events, when no slot or node is in anyone's hands.

use portent_plan::Budget;

use super::{Instance, Rule};
use crate::containers::{Rows, keep_least, surplus};
use crate::loss::Lost;
use crate::meter::{Excess, Suspension, Usage};
use crate::output::{Fault, Output, Turn};
use crate::pattern::Handle;
use crate::source::Source;

const ITEMS_SWEPT_A_STEP: usize = 16;

impl Rule {
    pub(crate) fn usage(&self) -> Usage {
        self.state.meter.usage()
    }

    /// Lets a suspended rule [start](Self::start) afresh.
    pub(crate) fn resume(&mut self) {
        self.state.meter.reopen(&self.budget);
    }

    /// An attempt of a `CONDITION` is all that its key holds, so either cap is one on keys.
    pub(super) fn most_keys(&self) -> usize {
        match self.source {
            // The context has the cap.
            _ if self.router.is_some() => usize::MAX,
            Source::Steps(_) => self.budget.keys.min(self.budget.attempts),
            _ => self.budget.keys,
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn review(&mut self, turn: &mut Turn) {
        if !self.state.meter.is_spent() {
            self.evict_keys(turn);
            self.evict_attempts(turn);
        }
        if std::mem::take(&mut self.state.meter.has_reached_cap) {
            self.report_cap(Excess::Keys { count: self.budget.keys }, turn);
        }
        self.report_evictions(turn);
        let room_bytes = self.room_bytes.filter(|room| *room < self.budget.state_bytes);
        let state_bytes = room_bytes.unwrap_or(self.budget.state_bytes);
        let (budget, instances) = (Budget { state_bytes, ..self.budget }, &self.state.instances);
        match self.state.meter.review(&budget, turn.record, || instances.bytes(Instance::bytes)) {
            Ok(()) => {}
            Err(Excess::State { .. }) if room_bytes.is_some() => self.give_room(state_bytes, turn),
            Err(excess @ Excess::State { .. }) => self.shrink(state_bytes, excess, turn),
            Err(excess) => self.slow_down(excess, turn),
        }
    }

    pub(super) fn report_evictions(&mut self, turn: &mut Turn) {
        if let Some(evicted) = self.state.meter.take_evictions() {
            (turn.sink)(Output::Eviction { rule: self.number, evicted });
        }
    }

    /// To evict at a cap is a rule's ordinary work, unless an alarm may be missed for it.
    fn report_cap(&self, excess: Excess, turn: &mut Turn) {
        if self.stage.reports_losses() {
            self.report_shortage(None, excess, turn);
        }
    }

    fn evict_keys(&mut self, turn: &mut Turn) {
        let (keys, count) = (self.state.instances.len(), self.most_keys());
        if keys > count
            && self.charge_culprit(|_, _| 1, surplus(keys, count), Excess::Keys { count }, turn)
                == 0
        {
            self.report_cap(Excess::Keys { count }, turn);
            self.state.instances.beyond(count).for_each(|slot| self.evict_whole(slot, turn));
        }
    }

    /// Evicts a key for a limit, which closes its alarms.
    pub(super) fn evict_whole(&mut self, slot: usize, turn: &mut Turn) {
        self.report_loss(slot, Lost::Key, turn);
        self.evict_with_attempts(slot, turn);
    }

    fn report_loss(&self, slot: usize, lost: Lost, turn: &mut Turn) {
        let opener = self.openers.as_ref().and_then(|openers| openers.of(slot));
        self.stage.report_loss((self.state.instances.key(slot), opener), lost, turn);
    }

    /// Ends any work on a key's state, in which a cap within it may have been reached.
    #[inline(always)]
    pub(super) fn report_lost_part(&mut self, slot: usize, turn: &mut Turn) {
        if self.state.meter.take_lost_part() {
            self.report_loss(slot, Lost::Part, turn);
        }
    }

    /// Evicts a key, and counts the attempts that go with it.
    fn evict_with_attempts(&mut self, slot: usize, turn: &mut Turn) {
        let attempts = self.evict_key(slot, turn);
        self.state.meter.count_evicted_attempts(attempts);
    }

    /// `idle` says that a key's past no longer counts, so its alarms go by what comes next.
    pub(super) fn evict_if_idle(&mut self, slot: usize, turn: &mut Turn) {
        let instances = &self.state.instances;
        let is_over =
            |idle| instances.is_in_use(slot) && instances[slot].last_event + idle <= turn.now;
        if self.budget.idle.is_some_and(is_over) {
            self.evict_with_attempts(slot, turn);
        }
    }

    /// Returns how many attempts went with it.
    fn evict_key(&mut self, slot: usize, turn: &mut Turn) -> usize {
        let attempts = self.abandon(slot, turn);
        // A free slot is in checkpoints too.
        self.state.instances[slot] = Instance::fresh(&self.source, &self.stage, turn.now);
        self.state.instances.evict(slot);
        self.state.meter.count_evicted_keys(1);
        attempts
    }

    /// Ends a key's attempts, each with its outcome, and returns their number.
    pub(super) fn abandon(&mut self, slot: usize, turn: &mut Turn) -> usize {
        let attempts = self.visit(slot, turn.setting(), Source::abandon);
        self.pass_on_signals(slot, &[], turn);
        attempts
    }

    fn evict_attempts(&mut self, turn: &mut Turn) {
        let (instances, open) = (&self.state.instances, self.state.meter.attempts);
        if open <= self.budget.attempts {
            return;
        }
        let of_key = |slot: usize| {
            self.source.attempts(&instances[slot].source).map(move |attempt| (attempt, slot))
        };
        let (count, culprit) = (self.budget.attempts, self.culprit(|_, slot| of_key(slot).count()));
        let mut oldest: Vec<_> = match &culprit {
            Some((entity, _)) => self.slots_held_by(entity).into_iter().flat_map(of_key).collect(),
            None => instances.slots().flat_map(of_key).collect(),
        };
        self.state.meter.spend((instances.len() + open) / ITEMS_SWEPT_A_STEP);
        keep_least(&mut oldest, surplus(open, count));
        match &culprit {
            Some((entity, _)) => {
                self.report_shortage(Some(entity), Excess::Attempts { count }, turn)
            }
            None => self.report_cap(Excess::Attempts { count }, turn),
        }
        for (attempt, slot) in oldest {
            if self.state.instances.is_in_use(slot) {
                self.evict_attempt(attempt, slot, turn);
            }
        }
        self.state.meter.count_evicted_attempts(open.saturating_sub(self.state.meter.attempts));
    }

    fn evict_attempt(&mut self, attempt: Handle, slot: usize, turn: &mut Turn) {
        let has_set_timer = self.visit(slot, turn.setting(), |source, state, visit| {
            source.evict(state, attempt, visit)
        });
        self.pass_on_signals(slot, &[], turn);
        // The key may be on a clock of its own, where a timer that counts from now means nothing.
        if has_set_timer && self.keyed && self.router.is_none() {
            self.report_loss(slot, Lost::Key, turn);
            self.evict_key(slot, turn);
        } else {
            self.report_loss(slot, Lost::Part, turn);
            self.settle(slot);
        }
    }

    /// Leaves no room to a rule that has no state yet, and says nothing.
    pub(crate) fn halt(&mut self) {
        self.state.meter.suspension =
            Some(Suspension { time: Default::default(), excess: Excess::Room { kibibytes: 0 } });
    }

    pub(crate) fn suspend(&mut self, excess: Excess, turn: &mut Turn) {
        self.state
            .instances
            .oldest_first()
            .into_iter()
            .for_each(|slot| _ = self.abandon(slot, turn));
        self.state.instances.discard();
        self.restore_indexes();
        self.rows = Rows::new(self.rows.width());
        self.stage.release_memory();
        (self.signals, self.scratch) = Default::default();

        let suspension = Suspension { time: turn.now, excess };
        self.state.meter.suspension = Some(suspension);
        (turn.sink)(Output::Fault(Fault::Suspended { rule: self.number, suspension }));
    }
}
