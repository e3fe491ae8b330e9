//! Applies the changes that rules ask of stores.

use portent_event::Value;
use portent_plan::StoreKind;

use super::graph::StoreNode;
use crate::collections::Key;
use crate::context::{StoreEdit, StoreMutation};
use crate::exec::scheduler::{Scheduler, Trigger};

impl Scheduler {
    pub(in crate::exec) fn apply(&mut self, mutation: StoreMutation, trigger: &mut Trigger) {
        let stores = &mut self.stores;
        let is_window = |edit: &StoreEdit| stores.nodes[edit.store].kind == StoreKind::NamedWindow;
        match mutation {
            StoreMutation::Insert(edit, ty) if is_window(&edit) => stores.inserts.push((edit, ty)),
            StoreMutation::Begin(StoreEdit { store, key, added, .. }, _)
                if stores.ended.contains(&stores.partition_id(store, &key, &added[0])) => {}
            StoreMutation::Begin(edit, false) => stores.deferred.push(edit),
            StoreMutation::Edit(edit)
            | StoreMutation::Insert(edit, _)
            | StoreMutation::Begin(edit, true) => self.edit(edit, trigger),
            StoreMutation::End(edit, ending) => {
                stores.ending = ending;
                self.edit(edit, trigger);
                self.stores.ending.clear();
            }
            StoreMutation::Upsert(mut edit, columns) => {
                let table = self.rules[stores.nodes[edit.store].rule].store();
                let new = &mut edit.added[0];
                edit.removed.extend(table.row_with_key_of(&edit.key, new));
                let replaced = edit.removed.first().and_then(|id| table.rows(&edit.key)?.row(*id));
                if let Some(old) = replaced {
                    let kept = old.iter().enumerate().filter(|(slot, _)| !columns.contains(slot));
                    kept.for_each(|(slot, value)| new[slot] = value.clone());
                }
                self.edit(edit, trigger);
            }
        }
    }

    /// Applies an edit to a store immediately, and announces the change to its readers. For a
    /// context, it first fills in each new row's start and end times.
    pub(super) fn edit(&mut self, mut edit: StoreEdit, trigger: &mut Trigger) {
        let node = &self.stores.nodes[edit.store];
        if let StoreKind::Context(context) = &node.kind {
            let start = trigger.now.millis();
            for row in &mut edit.added {
                row[context.start_slot] = start.into();
                row[context.start_slot + 1] =
                    context.length_ms.map(|it| start.saturating_add(it)).into();
            }
        }
        self.run(node.rule, trigger, |rule, cx| rule.writer().edit(&edit, cx));
        self.announce_change(edit.store, trigger);
    }

    /// Passes any change in a store on to its readers, now or later as the store's kind requires.
    #[inline(never)]
    pub(in crate::exec) fn announce_change(&mut self, id: usize, trigger: &mut Trigger) {
        let node = &self.stores.nodes[id];
        match node.kind {
            _ if self.rules[node.rule].store().changed().next().is_none() => {
                self.commit(id, trigger)
            }
            StoreKind::JoinInput | StoreKind::Unidirectional => match node.joins.first() {
                Some(join) => self.stores.waiting_join = Some(*join),
                None => self.commit(id, trigger),
            },
            StoreKind::NamedWindow => _ = self.stores.unpublished.insert(id),
            StoreKind::Context(_) => self.change_partitions(id, trigger),
            StoreKind::Table | StoreKind::AggregateTable => {
                node.joins.clone().into_iter().for_each(|number| self.run_join(number, trigger));
                self.reset_deleted_groups(id);
                self.commit(id, trigger);
            }
        }
    }

    /// Resets the aggregates behind the rows that were deleted from table `id`, in every rule that
    /// aggregates into that table.
    fn reset_deleted_groups(&mut self, id: usize) {
        let node = &self.stores.nodes[id];
        let table = self.rules[node.rule].store();
        let mut deleted = Vec::new();
        for (key, rows) in table.changed().filter(|_| !node.feeders.is_empty()) {
            let is_deleted = |(_, row): &(u64, &[Value])| table.row_with_key_of(key, row).is_none();
            for (_, row) in rows.moved(false).filter(is_deleted) {
                let group = Key::from_iter(node.key.iter().map(|slot| row[*slot].clone()));
                deleted.push((key.clone(), group));
            }
        }
        for (key, group) in deleted {
            node.feeders.iter().for_each(|it| self.rules[*it].writer().reset_group(&key, &group));
        }
    }

    /// Makes a store's change final. A named window's new rows are also sent as derived events.
    pub(super) fn commit(&mut self, id: usize, trigger: &Trigger) {
        let StoreNode { rule, event_type, .. } = self.stores.nodes[id];
        if let Some(ty) = event_type {
            let rows = self.rules[rule].store().changed().flat_map(|(_, rows)| rows.moved(true));
            for (_, row) in rows {
                self.shared.derived.push_event(trigger.now, ty, row.iter().cloned());
            }
        }
        self.rules[rule].writer().commit();
        self.reschedule(rule);
    }
}
