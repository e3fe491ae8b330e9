//! Routes an event to the keys of a rule that must process it.

use portent_event::Value;
use portent_plan::{self as plan, Input, StepSet};
use smallvec::SmallVec;

use super::keys::{Keys, ONLY_SLOT};
use crate::collections::{Key, each_bit};
use crate::context::{Options, RuleContext};
use crate::expr::{Env, Predicate, passes};
use crate::filter::Hit;
use crate::operator::report::margins::MeasuredFilter;

/// Finds an event's keys in one rule, adding them if necessary.
pub(crate) struct Router {
    inputs: Vec<Input>,
    /// For each input, the conditions that the filter index cannot test, as they read a store or
    /// the context partition.
    guards: Vec<Option<Predicate>>,
    /// The filter conditions whose margins are reported to the forecaster, if any. The filter index
    /// skips these conditions, so the router tests them.
    measured_filter: Option<Box<MeasuredFilter>>,
    /// A buffer for the slots that one event goes to, each with the steps that it may take there.
    targets: Vec<(usize, StepSet)>,
}

impl Router {
    pub(super) fn new(rule: usize, plan: &plan::Rule, options: &Options) -> Self {
        Self {
            inputs: plan.inputs.clone(),
            guards: plan.inputs.iter().map(|input| Predicate::of_all(&input.guard)).collect(),
            measured_filter: MeasuredFilter::new(rule, plan, options.progress).map(Box::new),
            targets: Vec::new(),
        }
    }

    /// The fields of an input's events that hold the key. `None` if its events go to every key.
    #[inline(always)]
    pub(crate) fn key_fields(&self, input: usize) -> Option<&[usize]> {
        self.inputs[input].key.as_deref()
    }

    /// Whether the event in `env` meets the input's guard (a condition on a store or a context).
    pub(crate) fn passes_guard(&self, input: usize, env: &Env) -> bool {
        passes(&self.guards[input], env)
    }

    /// Delivers an event to its keys. `hits` are the rule's filters that it has passed. Returns
    /// true if a timer moved earlier.
    #[inline(never)]
    pub(super) fn route(
        &mut self,
        keys: &mut Keys,
        event: &[Value],
        hits: &[Hit],
        cx: &mut RuleContext,
    ) -> bool {
        let (slot, steps) = match hits {
            _ if self.measured_filter.is_some() => {
                return self.route_measured(keys, event, hits, cx);
            }
            _ if !keys.is_keyed => {
                (Some(ONLY_SLOT), hits.iter().fold(0, |set, hit| set | hit.steps))
            }
            [hit] if self.inputs[hit.input].key.is_some() => {
                (self.find_or_add_slot(keys, event, hit, cx), hit.steps)
            }
            _ => return self.route_to_many(keys, event, hits, cx),
        };
        slot.is_some_and(|slot| self.deliver(keys, slot, event, steps, cx))
    }

    /// Routes an event for a rule whose filter's margins are reported to the forecaster. The filter
    /// index does not test the measured conditions, so they are tested here first.
    #[inline(never)]
    fn route_measured(
        &mut self,
        keys: &mut Keys,
        event: &[Value],
        hits: &[Hit],
        cx: &mut RuleContext,
    ) -> bool {
        let mut filter = self.measured_filter.take();
        let mut admits = |hit: &&Hit| {
            hit.input != 0 || filter.as_mut().is_some_and(|filter| filter.admits(event, cx))
        };
        let hits: SmallVec<[Hit; 2]> = hits.iter().filter(&mut admits).copied().collect();
        let is_earlier = !hits.is_empty() && self.route(keys, event, &hits, cx);
        self.measured_filter = filter;
        is_earlier
    }

    /// Routes an event that may go to several keys, or to all, oldest key first. Returns true if a
    /// timer moved earlier.
    #[inline(never)]
    fn route_to_many(
        &mut self,
        keys: &mut Keys,
        event: &[Value],
        hits: &[Hit],
        cx: &mut RuleContext,
    ) -> bool {
        let mut targets = std::mem::take(&mut self.targets);
        for hit in hits {
            targets
                .extend(self.find_or_add_slot(keys, event, hit, cx).map(|slot| (slot, hit.steps)));
        }
        for hit in hits.iter().filter(|hit| self.inputs[hit.input].key.is_none()) {
            let target = |slot| (slot, hit.steps);
            match keys.context.as_ref().and_then(|index| index.find(hit.input, event)) {
                Some(slots) => targets.extend(slots.map(target)),
                None => targets.extend(keys.state.keys.slots().map(target)),
            }
        }
        keys.state.budget.charge(targets.len());
        targets.sort_unstable_by_key(|(slot, _)| keys.state.keys.creation_order(*slot));
        let mut is_earlier = false;
        for same_key in targets.chunk_by(|a, b| a.0 == b.0) {
            let steps = same_key.iter().fold(0, |set, (_, steps)| set | steps);
            is_earlier |= self.deliver(keys, same_key[0].0, event, steps, cx);
        }
        targets.clear();
        self.targets = targets;
        is_earlier
    }

    /// The slot of the event's key, which is marked as used, or added if the input may create keys.
    /// `None` if the key is absent and may not be added, or the input has no key.
    #[inline(always)]
    fn find_or_add_slot(
        &self,
        keys: &mut Keys,
        event: &[Value],
        hit: &Hit,
        cx: &RuleContext,
    ) -> Option<usize> {
        let input = &self.inputs[hit.input];
        let fields = input.key.as_deref()?;
        let key = fields.iter().map(|field| &event[*field]);
        let table = &keys.state.keys;
        let hint = hit.slot_hint as usize;
        let is_hint_right = table.get(hint).is_some() && table.has_key_at(hint, key.clone());
        match if is_hint_right { Some(hint) } else { table.find(key) } {
            None if input.creates_state => Some(add_key(keys, event, fields, cx)),
            found => found.inspect(|slot| keys.touch(*slot, cx.now)),
        }
    }

    /// Gives an event to the key in `slot`. Returns true if the key's timer moved earlier.
    fn deliver(
        &self,
        keys: &mut Keys,
        slot: usize,
        event: &[Value],
        steps: StepSet,
        cx: &mut RuleContext,
    ) -> bool {
        let steps = match cx.stores {
            Some(_) => self.apply_guards(keys, slot, event, steps, cx),
            None => steps,
        };
        keys.push(slot, event, steps, cx)
    }

    /// Returns the subset of `steps` whose guards (conditions on a store or the context partition)
    /// the event passes for the key in `slot`. For a rule without a key, the scheduler has already
    /// tested the guards.
    #[inline(never)]
    fn apply_guards(
        &self,
        keys: &mut Keys,
        slot: usize,
        event: &[Value],
        steps: StepSet,
        cx: &RuleContext,
    ) -> StepSet {
        let env = &cx.env(keys.state.keys.key(slot), event);
        let refused =
            each_bit(steps).filter(|step| keys.is_keyed && !self.passes_guard(*step, env));
        let steps = refused.fold(steps, |steps, step| steps & !(1 << step));
        if steps != 0 {
            keys.note_change(slot);
        }
        steps
    }
}

#[inline(never)]
fn add_key(keys: &mut Keys, event: &[Value], fields: &[usize], cx: &RuleContext) -> usize {
    keys.add(&Key::from_iter(fields.iter().map(|field| event[*field].clone())), cx)
}
