//! Begins and ends the partitions of contexts, in every rule inside them.

use std::collections::BTreeSet;

use hashbrown::HashSet;
use portent_event::Value;
use portent_plan::{ContextSpec, StoreKind};

use super::{Edit, Occasion, Store, Ties};
use crate::containers::Key;
use crate::engine::Engine;
use crate::index::Hit;

fn partition(outer: &[Value], (id, row): (u64, &[Value])) -> Key {
    outer.iter().cloned().chain([Value::Int(id as i64)]).chain(row.iter().cloned()).collect()
}

impl Ties {
    pub(super) fn identity(&self, id: usize, outer: &Key, row: &[Value]) -> (usize, Key, Key) {
        let length = if let StoreKind::Context(it) = &self.stores[id].kind { it.times } else { 0 };
        (id, outer.clone(), row[..length].into())
    }
}

impl Engine {
    /// Starts what has no state yet. After an edit, a rule may be newer or older than its context.
    pub(crate) fn start_tied_rules(&mut self, occasion: &mut Occasion) {
        for number in 0..self.rules.len() {
            let (rule, mut keys) = (&self.rules[number], BTreeSet::new());
            for store in
                rule.join().filter(|_| !rule.has_state()).iter().flat_map(|it| it.drivers())
            {
                keys.extend(self.rules[self.ties.stores[store.id].rule].partitions());
            }
            self.take_turn(number, occasion, |rule, turn| {
                rule.start(turn.now, turn.stores);
                keys.iter().for_each(|key| rule.prime(key, turn));
            });
        }
        for id in 0..self.ties.stores.len() {
            let store = self.ties.stores[id].clone();
            let (StoreKind::Context(_), Some(holder)) = (store.kind, self.rules.get(store.rule))
            else {
                continue;
            };
            let outer = holder.partitions();
            let live = Vec::from_iter(outer.iter().flat_map(|key| self.partitions_in(id, key)));
            let is_live = HashSet::<&Key>::from_iter(&live);
            for member in store.members {
                self.take_turn(member, occasion, |rule, turn| {
                    rule.partitions()
                        .iter()
                        .filter(|key| !is_live.contains(key))
                        .for_each(|key| rule.end(key, turn));
                    live.iter().for_each(|key| rule.begin(key, turn));
                });
            }
            outer.into_iter().for_each(|key| self.begin_at_once(id, key, true, occasion));
        }
    }

    fn partitions_in(&self, id: usize, outer: &[Value]) -> Vec<Key> {
        let shelf = self.rules[self.ties.stores[id].rule].shelf(outer);
        shelf
            .iter()
            .flat_map(|shelf| shelf.find(0, &[], true))
            .map(|row| partition(outer, row))
            .collect()
    }

    /// `start @now`, `initiated @now and …`, and categories.
    fn begin_at_once(&mut self, store: usize, key: Key, is_first: bool, occasion: &mut Occasion) {
        let StoreKind::Context(lifetimes) = &self.ties.stores[store].kind else { return };
        let shelf = self.rules[self.ties.stores[store].rule].shelf(&key);
        let is_due = if is_first {
            shelf.is_some_and(|shelf| !shelf.has_been_used())
        } else {
            lifetimes.restarts
        };
        if is_due && !lifetimes.at_once.is_empty() {
            self.edit(
                Edit { store, key, removed: Vec::new(), added: lifetimes.at_once.clone() },
                occasion,
            );
        }
    }

    /// Follows a change in the store of a context.
    pub(super) fn change_partitions(&mut self, id: usize, occasion: &mut Occasion) {
        let moved = |has_entered| {
            let changed = self.rules[self.ties.stores[id].rule].changed();
            Vec::from_iter(changed.flat_map(|(key, shelf)| {
                shelf.moved(has_entered).map(move |row| (key.clone(), partition(key, row)))
            }))
        };
        let (mut begun, ended) = (moved(true), moved(false));
        // One edit may begin more partitions than the budget keeps.
        let evicted = HashSet::<&(Key, Key)>::from_iter(&ended);
        begun.retain(|partition| !evicted.contains(partition));
        drop(evicted);
        self.commit(id);
        for (outer, key) in ended {
            self.end_partition(id, &key, occasion);
            let Store { kind, members, ender, .. } = &self.ties.stores[id];
            let &StoreKind::Context(ContextSpec { restarts, is_keyed, times, .. }) = kind else {
                continue;
            };
            // As in Esper, the event begins the next partition only if a rule inside has use for it.
            let is_read = |hit: &Hit| members.contains(&hit.rule) && Some(hit.rule) != *ender;
            if !occasion.hits.is_empty()
                && (restarts || times > 0)
                && (is_keyed || !occasion.hits.iter().any(is_read))
            {
                self.ties.ended.insert(self.ties.identity(id, &outer, &key[outer.len() + 1..]));
            }
            if restarts {
                self.restart(id, outer, occasion);
            }
        }
        begun.into_iter().for_each(|(_, key)| self.begin_partition(id, key, occasion));
    }

    fn restart(&mut self, id: usize, outer: Key, occasion: &mut Occasion) {
        for starter in self.ties.stores[id].feeders.clone() {
            self.take_turn(starter, occasion, |rule, turn| {
                rule.end(&outer, turn);
                rule.begin(&outer, turn);
            });
        }
        self.begin_at_once(id, outer, false, occasion);
    }

    fn begin_partition(&mut self, id: usize, key: Key, occasion: &mut Occasion) {
        let members = self.ties.stores[id].members.clone();
        for &member in &members {
            self.take_turn(member, occasion, |rule, turn| rule.begin(&key, turn));
        }
        for member in members {
            self.ties.ids[member]
                .into_iter()
                .for_each(|inner| self.begin_at_once(inner, key.clone(), true, occasion));
        }
    }

    /// Every rule has its last word before any store is dropped.
    fn end_partition(&mut self, id: usize, key: &[Value], occasion: &mut Occasion) {
        let members = self.ties.stores[id].members.clone();
        for &member in &members {
            let inner = self.ties.ids[member]
                .filter(|id| matches!(self.ties.stores[*id].kind, StoreKind::Context(_)));
            match inner {
                Some(id) => self
                    .partitions_in(id, key)
                    .iter()
                    .for_each(|key| self.end_partition(id, key, occasion)),
                None => self.take_turn(member, occasion, |rule, turn| rule.conclude(key, turn)),
            }
        }
        members
            .into_iter()
            .for_each(|member| self.take_turn(member, occasion, |rule, turn| rule.end(key, turn)));
    }
}
