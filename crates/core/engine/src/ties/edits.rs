//! Makes the changes that rules ask of stores.

use portent_plan::StoreKind;

use super::{Edit, Occasion, Order};
use crate::containers::Key;
use crate::engine::Engine;
use crate::eval::Env;

impl Engine {
    pub(super) fn obey(&mut self, order: Order, occasion: &mut Occasion) {
        match order {
            Order::Insert(edit, ty)
                if self.ties.stores[edit.store].kind == StoreKind::NamedWindow =>
            {
                self.ties.inserts.push((edit, ty));
            }
            Order::Begin(edit, _)
                if self.ties.ended.contains(&self.ties.identity(
                    edit.store,
                    &edit.key,
                    &edit.added[0],
                )) => {}
            Order::Begin(edit, false) => self.ties.deferred.push(edit),
            Order::Edit(edit) | Order::Insert(edit, _) | Order::Begin(edit, true) => {
                self.edit(edit, occasion)
            }
            Order::End(edit, ending) => {
                self.ties.ending = ending;
                self.edit(edit, occasion);
                self.ties.ending.clear();
            }
            Order::Upsert(mut edit, columns) => {
                let (table, new) =
                    (&self.rules[self.ties.stores[edit.store].rule], &mut edit.added[0]);
                edit.removed.extend(table.rival(&edit.key, new));
                if let Some(old) =
                    edit.removed.first().and_then(|id| table.shelf(&edit.key)?.row(*id))
                {
                    let kept = old.iter().enumerate().filter(|(slot, _)| !columns.contains(slot));
                    kept.for_each(|(slot, value)| new[slot] = value.clone());
                }
                self.edit(edit, occasion);
            }
        }
    }

    pub(super) fn edit(
        &mut self,
        Edit { store, key, removed, mut added }: Edit,
        occasion: &mut Occasion,
    ) {
        if let StoreKind::Context(lifetimes) = &self.ties.stores[store].kind {
            for row in &mut added {
                let start = occasion.now.millis();
                row[lifetimes.times] = start.into();
                row[lifetimes.times + 1] =
                    lifetimes.length_ms.map(|it| start.saturating_add(it)).into();
            }
        }
        self.take_turn(self.ties.stores[store].rule, occasion, |rule, turn| {
            let env = turn.env(&key, &[]);
            rule.edit(&key, turn, |shelf, state, meter| {
                removed.into_iter().for_each(|id| shelf.remove(state, id, meter));
                added.iter().for_each(|row| shelf.add(state, &Env { row, ..env }, meter));
            });
        });
        self.announce(store, occasion);
    }

    /// Sees that those who must will hear of any change in a store.
    pub(super) fn announce(&mut self, id: usize, occasion: &mut Occasion) {
        let store = &self.ties.stores[id];
        match store.kind {
            _ if self.rules[store.rule].changed().next().is_none() => self.commit(id),
            StoreKind::JoinInput | StoreKind::Unidirectional => match store.followers.first() {
                Some(join) => self.ties.waiting = Some(*join),
                None => self.commit(id),
            },
            StoreKind::NamedWindow => _ = self.ties.changed.insert(id),
            StoreKind::Context(_) => self.change_partitions(id, occasion),
            StoreKind::Table | StoreKind::AggregateTable => {
                store
                    .followers
                    .clone()
                    .into_iter()
                    .for_each(|number| self.follow(number, occasion));
                self.forget_deleted_groups(id);
                self.commit(id);
            }
        }
    }

    fn forget_deleted_groups(&mut self, id: usize) {
        let store = &self.ties.stores[id];
        let (table, mut deleted) = (&self.rules[store.rule], Vec::new());
        for (key, shelf) in table.changed().filter(|_| !store.feeders.is_empty()) {
            let rows = shelf.moved(false).filter(|(_, row)| table.rival(key, row).is_none());
            deleted.extend(rows.map(|(_, row)| {
                (key.clone(), Key::from_iter(store.key.iter().map(|slot| row[*slot].clone())))
            }));
        }
        for (key, group) in deleted {
            store.feeders.iter().for_each(|feeder| self.rules[*feeder].forget_group(&key, &group));
        }
    }

    pub(super) fn commit(&mut self, id: usize) {
        let store = &self.ties.stores[id];
        let rule = &mut self.rules[store.rule];
        if let Some((ty, now)) = store.echo.zip(self.clock.now) {
            let rows = rule.changed().flat_map(|(_, shelf)| shelf.moved(true));
            rows.for_each(|(_, row)| self.derived.push_event(now, ty, row.iter().cloned()));
        }
        rule.commit();
        self.schedule.reset(store.rule, rule.next_due(), store.rule as u64);
    }
}
