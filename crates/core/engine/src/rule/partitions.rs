//! A rule in a context whose partitions begin and end: it has a state for each of them.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use portent_event::Value;
use portent_plan::{Expr, Input, Op, StepSet};

use super::Rule;
use crate::containers::{Key, each_bit};
use crate::eval::{Env, Getter, key_of, passes};
use crate::index::Hit;
use crate::output::Turn;
use crate::stage::Happening;

/// Finds the partitions that an event may belong to, by the equalities in each input's guard.
pub(super) struct Router(Vec<Option<Route>>);

struct Route {
    of_event: Vec<Getter>,
    of_partition: Vec<Getter>,
    slots: HashMap<Key, BTreeSet<usize>>,
}

impl Route {
    fn new(input: &Input) -> Option<Self> {
        let ties = |(own, other): &(Expr, Expr)| {
            own.reads_only(|op| matches!(op, Op::Field(_)))
                && other.reads_only(|op| matches!(op, Op::Key(_)))
        };
        let (own, other): (Vec<_>, Vec<_>) =
            input.guard.iter().filter_map(|it| it.as_keys().find(ties)).unzip();
        (!own.is_empty()).then(|| Self {
            of_event: Getter::all(&own),
            of_partition: Getter::all(&other),
            slots: HashMap::new(),
        })
    }
}

impl Router {
    pub(super) fn new(inputs: &[Input]) -> Self {
        Self(inputs.iter().map(Route::new).collect())
    }

    /// None if it may belong to any.
    pub(super) fn find(&self, input: usize, row: &[Value]) -> Option<impl Iterator<Item = usize>> {
        let route = self.0[input].as_ref()?;
        Some(
            route
                .slots
                .get(&key_of(&route.of_event, &Env { row, ..Env::default() }))
                .into_iter()
                .flatten()
                .copied(),
        )
    }

    pub(super) fn clear(&mut self) {
        self.0.iter_mut().flatten().for_each(|route| route.slots = HashMap::new());
    }

    pub(super) fn set(&mut self, slot: usize, key: &[Value], is_live: bool) {
        for Route { of_partition, slots, .. } in self.0.iter_mut().flatten() {
            let key = key_of(of_partition, &Env { key, ..Env::default() });
            let same = slots.entry(key.clone()).or_default();
            if is_live {
                same.insert(slot);
            } else if same.remove(&slot) && same.is_empty() {
                slots.remove(&key);
            }
        }
    }
}

impl Rule {
    /// Whether an event passes the guard of a rule that has no key. That is asked before any rule
    /// has had the event, as with a filter.
    pub(crate) fn admits(&self, hit: &Hit, env: &Env) -> bool {
        self.keyed || passes(&self.guards[hit.input], env)
    }

    /// The steps whose guards an event passes for one key.
    #[inline(never)]
    pub(super) fn admit(
        &mut self,
        slot: usize,
        event: &[Value],
        steps: StepSet,
        turn: &Turn,
    ) -> StepSet {
        let env = &turn.env(self.state.instances.key(slot), event);
        let refused =
            each_bit(steps).filter(|step| self.keyed && !passes(&self.guards[*step], env));
        let steps = refused.fold(steps, |steps, step| steps & !(1 << step));
        if steps != 0 {
            self.note_change(slot);
        }
        steps
    }

    /// Gives a partition its state, unless it has one.
    pub(crate) fn begin(&mut self, key: &[Value], turn: &mut Turn) {
        if !self.is_suspended() && !self.has_key(key) {
            let slot = self.add_instance(key, turn.setting());
            self.router.iter_mut().for_each(|router| router.set(slot, key, true));
            self.settle(slot);
            self.prime(key, turn);
        }
    }

    /// Gives the results that are due when a partition ends.
    pub(crate) fn conclude(&mut self, key: &[Value], turn: &mut Turn) {
        if let Some(slot) = self.state.instances.find(key) {
            self.stage.apply(
                &mut self.state.instances[slot].stage,
                key,
                Happening::End,
                &mut self.state.meter,
                turn,
            );
        }
    }

    pub(crate) fn end(&mut self, key: &[Value], turn: &mut Turn) {
        if let Some(slot) = self.state.instances.find(key) {
            self.abandon(slot, turn);
            self.router.iter_mut().for_each(|router| router.set(slot, key, false));
            self.state.instances.evict(slot);
        }
    }

    /// The keys that it has a state for, oldest first.
    pub(crate) fn partitions(&self) -> Vec<Key> {
        let instances = &self.state.instances;
        instances.oldest_first().into_iter().map(|slot| instances.key(slot).into()).collect()
    }
}
