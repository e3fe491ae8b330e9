//! Passes changes in stores on to the joins that read them. A change is *published* once the
//! store's readers may see it.

use std::collections::BTreeSet;

use hashbrown::HashSet;
use portent_event::Event;
use portent_plan::StoreKind;

use crate::collections::Key;
use crate::context::{ExceededLimit, Fault, Output};
use crate::exec::feedback::FeedbackLimit;
use crate::exec::scheduler::{Scheduler, Trigger};
use crate::expr::{Env, StoreAccess, StoreAllowance, StoreView};
use crate::filter::Hit;
use crate::operator::join::Join;

/// The most rows that may wait to enter named windows at one time.
const MAX_WAITING_ROWS: usize = 250_000;

impl Scheduler {
    /// Returns the event's hits (the rule filters that it has passed) whose guards also hold. A
    /// *guard* is a filter condition that reads a store.
    ///
    /// For a rule without a key, the guards see the stores as they are before any rule has handled
    /// the event. A keyed rule's hits are all returned, since it tests its guards itself, for each
    /// key.
    #[inline(never)]
    pub(in crate::exec) fn test_guards(&mut self, event: Event, trigger: &mut Trigger) -> Vec<Hit> {
        let contents = self.stores.contents(&self.rules);
        let allowance = StoreAllowance::new(usize::MAX, 0);
        let stores = StoreView::new(&contents, &allowance);
        let env =
            &Env { now: trigger.now, row: event.values, stores: Some(&stores), ..Env::default() };
        let mut admitted = Vec::with_capacity(trigger.hits.len());
        let mut scanned = Vec::new();
        for hit in trigger.hits {
            let rule = &self.rules[hit.rule];
            if rule.keys.is_keyed || rule.router.passes_guard(hit.input, env) {
                admitted.push(*hit);
            }
            let rows = usize::MAX - allowance.rows.replace(usize::MAX);
            scanned.extend((rows > 0).then_some((hit.rule, rows)));
        }
        for (number, rows) in scanned {
            self.run(number, trigger, |rule, cx| rule.writer().charge_rows(rows, cx));
        }
        admitted
    }

    /// For a join that has no state yet, the keys under which its stores already have rows, which
    /// it must load first. Empty for any other rule.
    pub(in crate::exec) fn keys_to_prime(&self, number: usize) -> BTreeSet<Key> {
        let rule = &self.rules[number];
        let join = rule.join().filter(|_| rule.keys.state.keys.is_empty());
        let stores = join.into_iter().flat_map(Join::drivers);
        stores
            .flat_map(|store| self.rules[self.stores.nodes[store.id].rule].keys.all_keys())
            .collect()
    }

    /// Runs the join whose inputs have changed, if its rule number is below `next`, the next rule
    /// to run. By then all the join's inputs have handled the event.
    #[inline(never)]
    pub(in crate::exec) fn run_waiting_join(&mut self, next: usize, trigger: &mut Trigger) {
        let Some(number) = self.stores.waiting_join.take_if(|waiting| *waiting < next) else {
            return;
        };
        self.run_join(number, trigger);
        let inputs = self.rules[number].join().into_iter().flat_map(Join::drivers);
        for id in Vec::from_iter(inputs.map(|store| store.id)) {
            if let StoreKind::JoinInput | StoreKind::Unidirectional = self.stores.nodes[id].kind {
                self.commit(id, trigger);
            }
        }
    }

    /// Runs join rule `number` on the published changes in its stores, for each affected key.
    pub(super) fn run_join(&mut self, number: usize, trigger: &mut Trigger) {
        let rule = &self.rules[number];
        let Some(join) = rule.join() else { return };
        let contents = self.stores.contents(&self.rules);
        let mut runs = Vec::new();
        let mut seen = HashSet::new();
        for store in join.drivers().filter(|store| contents.is_published(store)) {
            for (key, rows) in self.rules[self.stores.nodes[store.id].rule].store().changed() {
                let keys = if key.is_empty() { rule.keys.all_keys() } else { vec![key.clone()] };
                for key in keys.into_iter().filter(|key| seen.insert(key.clone())) {
                    let entered = 0..rows.moved(true).len();
                    match join.is_triggered() {
                        true => runs.extend(entered.map(|row| (key.clone(), Some(row)))),
                        false => runs.push((key, None)),
                    }
                }
            }
        }
        // Suppress the join's matches during an outage, when rows expire only because no events
        // could arrive. `on` statements and `unidirectional` joins are exempt, since only an
        // arriving event runs them.
        let is_suppressed = trigger.in_outage && !join.is_triggered() && !join.is_unidirectional;
        for (key, row) in runs {
            self.run(number, trigger, |rule, cx| {
                cx.suppress_output_if(is_suppressed, |cx| rule.writer().run_join(&key, row, cx));
            });
        }
    }

    /// Does the work that waits until every rule has handled the current event or timers: runs the
    /// waiting join, begins deferred context partitions, inserts into named windows, and evicts
    /// entities.
    #[inline(never)]
    pub(in crate::exec) fn propagate_changes(&mut self, trigger: &mut Trigger) {
        self.run_waiting_join(usize::MAX, trigger);
        self.stores.ended.clear();
        for edit in std::mem::take(&mut self.stores.deferred) {
            self.edit(edit, trigger);
        }
        let mut feedback = FeedbackLimit::new(MAX_WAITING_ROWS);
        while !(self.stores.unpublished.is_empty() && self.stores.inserts.is_empty()) {
            let inserts = std::mem::take(&mut self.stores.inserts);
            feedback.begin_generation(inserts.len());
            for (edit, ty) in inserts {
                if feedback.is_exceeded(self.stores.inserts.len()) {
                    self.stores.inserts = Vec::new();
                    (trigger.sink)(Output::Fault(Fault::EndlessFeedback { time: trigger.now, ty }));
                    break;
                }
                self.edit(edit, trigger);
                self.publish_named_windows(trigger);
            }
            self.publish_named_windows(trigger);
        }
        while let Some(number) = self.stores.eviction_requests.pop_first() {
            self.evict_entity_everywhere(number, trigger);
        }
    }

    /// Runs the joins that read the changed named windows, and then commits the changes.
    fn publish_named_windows(&mut self, trigger: &mut Trigger) {
        let changed = std::mem::take(&mut self.stores.unpublished);
        let joins = changed.iter().flat_map(|id| &self.stores.nodes[*id].joins);
        let joins = BTreeSet::from_iter(joins.copied());
        self.stores.is_publishing = true;
        joins.into_iter().for_each(|number| self.run_join(number, trigger));
        self.stores.is_publishing = false;
        changed.into_iter().for_each(|id| self.commit(id, trigger));
    }

    /// Evicts an entity from every rule that uses stores, at the request of rule `asked_by`. A join
    /// would give wrong results if it dropped an entity's rows and its stores kept them, or the
    /// reverse.
    #[cold]
    fn evict_entity_everywhere(&mut self, asked_by: usize, trigger: &mut Trigger) {
        let Some(entity) = self.rules[asked_by].limits.pending_eviction.take() else { return };
        for number in 0..self.rules.len() {
            let rule = &self.rules[number];
            if rule.limits.uses_stores && rule.keys.owners.key_part().is_some() {
                self.run(number, trigger, |rule, cx| {
                    rule.limits.evict_entity(&mut rule.keys, &entity, cx)
                });
            }
        }
    }

    /// Suspends the rules that read store `id`, which has been suspended. They would give wrong
    /// results without its rows.
    pub(in crate::exec) fn suspend_readers(
        &mut self,
        id: usize,
        limit: ExceededLimit,
        trigger: &mut Trigger,
    ) {
        for reader in self.stores.nodes[id].readers.clone() {
            if !self.rules[reader].keys.is_suspended() {
                self.run(reader, trigger, |it, cx| it.limits.suspend(&mut it.keys, limit, cx));
            }
        }
    }
}
