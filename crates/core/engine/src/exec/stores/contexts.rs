//! Begins and ends the partitions of EPL contexts, in every rule inside them.
//!
//! A context is a store with one row for each context partition. For a rule inside the context, a
//! partition's key consists of the enclosing context's key (`outer`), the row's id, and the row's
//! values.

use hashbrown::HashSet;
use portent_event::Value;
use portent_plan::{ContextSpec, StoreKind};

use super::graph::StoreNode;
use crate::collections::Key;
use crate::context::StoreEdit;
use crate::exec::scheduler::{Scheduler, Trigger};
use crate::filter::Hit;

/// The key of a context partition: `outer`, then the id and the values of the partition's row.
fn partition_key(outer: &[Value], (id, row): (u64, &[Value])) -> Key {
    outer.iter().cloned().chain([Value::Int(id as i64)]).chain(row.iter().cloned()).collect()
}

impl Scheduler {
    /// Brings the rules inside each context in line with the context's current partitions. They may
    /// differ after an edit, which can restart a rule but not its context, or the reverse.
    pub(in crate::exec) fn start_contexts(&mut self, trigger: &mut Trigger) {
        for id in 0..self.stores.nodes.len() {
            let StoreNode { rule, kind, members, .. } = self.stores.nodes[id].clone();
            let (StoreKind::Context(_), Some(context)) = (kind, self.rules.get(rule)) else {
                continue;
            };
            let outer = context.keys.all_keys();
            let live = Vec::from_iter(outer.iter().flat_map(|key| self.partitions_in(id, key)));
            let is_live = HashSet::<&Key>::from_iter(&live);
            for member in members {
                self.run(member, trigger, |rule, cx| {
                    for key in rule.keys.all_keys().iter().filter(|key| !is_live.contains(key)) {
                        rule.writer().end_partition(key, cx);
                    }
                    live.iter().for_each(|key| rule.writer().begin_partition(key, cx));
                });
            }
            outer.into_iter().for_each(|key| self.begin_if_unused(id, key, trigger));
        }
    }

    /// The keys of the partitions that context `id` has under the key `outer`.
    fn partitions_in(&self, id: usize, outer: &[Value]) -> Vec<Key> {
        let rows = self.rules[self.stores.nodes[id].rule].store().rows(outer);
        let rows = rows.iter().flat_map(|rows| rows.find(0, &[], true));
        rows.map(|row| partition_key(outer, row)).collect()
    }

    /// If context `id` has never had a partition under `outer`, begins the partitions that need no
    /// start event.
    fn begin_if_unused(&mut self, id: usize, outer: Key, trigger: &mut Trigger) {
        let table = self.rules[self.stores.nodes[id].rule].store().table(&outer);
        if table.is_some_and(|table| !table.has_been_used) {
            self.begin_immediate(id, outer, trigger);
        }
    }

    /// Begins the context partitions that need no start event: those of `start @now`, `initiated
    /// @now`, and categories.
    fn begin_immediate(&mut self, id: usize, outer: Key, trigger: &mut Trigger) {
        if let StoreKind::Context(context) = &self.stores.nodes[id].kind
            && !context.initial.is_empty()
        {
            let added = context.initial.clone();
            self.edit(StoreEdit { store: id, key: outer, removed: Vec::new(), added }, trigger);
        }
    }

    /// Applies the change in context `id`'s store: ends a partition for each removed row, and
    /// begins one for each added row.
    pub(super) fn change_partitions(&mut self, id: usize, trigger: &mut Trigger) {
        let moved = |has_entered| {
            let changed = self.rules[self.stores.nodes[id].rule].store().changed();
            Vec::from_iter(changed.flat_map(|(outer, rows)| {
                rows.moved(has_entered).map(move |row| (outer.clone(), partition_key(outer, row)))
            }))
        };
        let (mut begun, ended) = (moved(true), moved(false));
        // If one change to the store has both added and removed a partition's row, do not begin
        // that partition. This happens when it adds more partitions than the budget allows.
        let evicted = HashSet::<&(Key, Key)>::from_iter(&ended);
        begun.retain(|partition| !evicted.contains(partition));
        drop(evicted);
        self.commit(id, trigger);
        for (outer, key) in ended {
            self.end_partition(id, &key, trigger);
            let StoreNode { kind, members, terminator, .. } = &self.stores.nodes[id];
            let StoreKind::Context(context) = kind else { continue };
            let ContextSpec { restarts, is_keyed, start_slot, .. } = *context;
            // As in Esper, the event that ends a partition may begin it again only if the context
            // is not a `partition by`, and a rule inside the context reads that event. Otherwise,
            // record the partition in `self.stores.ended` to prevent that. This applies to contexts
            // that have one partition at a time (`restarts`), or whose partitions are identified by
            // values (the slots before `start_slot`).
            let is_read = |hit: &Hit| members.contains(&hit.rule) && Some(hit.rule) != *terminator;
            if !trigger.hits.is_empty()
                && (restarts || start_slot > 0)
                && (is_keyed || !trigger.hits.iter().any(is_read))
            {
                let partition = self.stores.partition_id(id, &outer, &key[outer.len() + 1..]);
                self.stores.ended.insert(partition);
            }
            if restarts {
                self.restart(id, outer, trigger);
            }
        }
        begun.into_iter().for_each(|(_, key)| self.begin_partition(id, key, trigger));
    }

    /// Makes a non-overlapping context whose partition has ended await its start condition again.
    fn restart(&mut self, id: usize, outer: Key, trigger: &mut Trigger) {
        for starter in self.stores.nodes[id].feeders.clone() {
            self.run(starter, trigger, |rule, cx| {
                rule.writer().end_partition(&outer, cx);
                rule.writer().begin_partition(&outer, cx);
            });
        }
        self.begin_immediate(id, outer, trigger);
    }

    /// Begins a partition in every rule inside the context, and starts any nested contexts.
    fn begin_partition(&mut self, id: usize, key: Key, trigger: &mut Trigger) {
        let members = self.stores.nodes[id].members.clone();
        for &member in &members {
            self.run(member, trigger, |rule, cx| rule.writer().begin_partition(&key, cx));
        }
        for member in members {
            if let Some(nested) = self.stores.held_by(member) {
                self.begin_if_unused(nested, key.clone(), trigger);
            }
        }
    }

    /// Ends a partition and those nested in it. Every rule gives its final results before any store
    /// in the partition is dropped.
    fn end_partition(&mut self, id: usize, key: &[Value], trigger: &mut Trigger) {
        let members = self.stores.nodes[id].members.clone();
        for &member in &members {
            let is_context =
                |id: &usize| matches!(self.stores.nodes[*id].kind, StoreKind::Context(_));
            match self.stores.held_by(member).filter(is_context) {
                Some(nested) => {
                    for key in self.partitions_in(nested, key) {
                        self.end_partition(nested, &key, trigger);
                    }
                }
                None => self.run(member, trigger, |it, cx| it.writer().flush_partition(key, cx)),
            }
        }
        for member in members {
            self.run(member, trigger, |rule, cx| rule.writer().end_partition(key, cx));
        }
    }
}
