//! The operations on a rule that the scheduler needs in order to run stores: reading and editing a
//! store's rows, running joins, and beginning and ending context partitions.

use portent_event::Value;

use super::keys::Keys;
use super::limits::BudgetEnforcer;
use super::state::RuleState;
use crate::collections::{IndexedRows, Key};
use crate::context::{RuleContext, StoreEdit};
use crate::operator::window::operator::{WindowInput, WindowState};
use crate::operator::window::table::TableState;

/// Read access to a store's rows. It wraps the per-key states of the rule that holds the store.
#[derive(Clone, Copy)]
pub(crate) struct StoreReader<'a>(pub(crate) &'a Keys);

impl<'a> StoreReader<'a> {
    /// The state of a key's window operator. `None` if the store does not have the key.
    pub(crate) fn window_state(self, key: &[Value]) -> Option<&'a WindowState> {
        let keys = &self.0.state.keys;
        Some(&keys[keys.find(key)?].window)
    }

    /// The store's state for one key. `None` if the store lacks the key, or keeps no table of rows.
    pub(crate) fn table(self, key: &[Value]) -> Option<&'a TableState> {
        self.window_state(key)?.table()
    }

    pub(crate) fn rows(self, key: &[Value]) -> Option<&'a IndexedRows> {
        Some(&self.table(key)?.rows)
    }

    /// The id of the row whose primary key equals that of `row`, in the table for the rule's `key`.
    pub(crate) fn row_with_key_of(self, key: &[Value], row: &[Value]) -> Option<u64> {
        self.0.pipeline.window.table.as_ref()?.row_with_key_of(self.table(key)?, row)
    }

    /// The keys that have uncommitted changes, with their rows.
    pub(crate) fn changed(self) -> impl Iterator<Item = (&'a Key, &'a IndexedRows)> {
        let changed = self.0.changed.iter();
        changed.filter_map(move |key| Some((key, self.rows(key).filter(|it| it.has_changed())?)))
    }
}

/// Write access to a rule's state, for a rule that holds a store, joins one, or runs in a context.
pub(crate) struct StoreWriter<'a> {
    pub(super) keys: &'a mut Keys,
    pub(super) limits: &'a mut BudgetEnforcer,
}

impl StoreWriter<'_> {
    /// Applies an edit's removals and additions to the rows of the store that this rule holds.
    pub(crate) fn edit(&mut self, edit: &StoreEdit, cx: &mut RuleContext) {
        let StoreEdit { key, removed, added, .. } = edit;
        let Some(slot) = self.find_or_add(key, cx) else { return };
        let Keys { state: RuleState { keys, budget, .. }, pipeline, .. } = self.keys;
        let table = pipeline.window.table.as_ref();
        if let Some((table, state)) = table.zip(keys[slot].window.table_mut()) {
            removed.iter().for_each(|id| table.remove(state, *id, budget));
            added.iter().for_each(|row| table.add(state, &cx.env(key, row), budget));
        }
        self.keys.note_change(slot);
        self.finish_change(slot, cx);
    }

    /// Makes the store's changes final. Call this after every join that reads them has run.
    pub(crate) fn commit(&mut self) {
        while let Some(key) = self.keys.changed.pop() {
            let Keys { state: RuleState { keys, .. }, pipeline, .. } = self.keys;
            let Some(slot) = keys.find(&key) else { continue };
            let table = pipeline.window.table.as_ref();
            if let Some((table, state)) = table.zip(keys[slot].window.table_mut()) {
                table.commit(state);
            }
            self.keys.reschedule(slot);
        }
    }

    /// Runs a key's join on the rows that have entered and left its stores. For an `on` statement,
    /// `trigger` is the position of the one triggering row to join.
    pub(crate) fn run_join(&mut self, key: &[Value], trigger: Option<usize>, cx: &mut RuleContext) {
        let Some(slot) = self.find_or_add(key, cx) else { return };
        let Some(join) = self.keys.pipeline.matching.join() else { return };
        let delta = match trigger {
            Some(position) => join.trigger(position, key, cx),
            None => join.delta(&cx.env(key, &[])),
        };
        self.apply(slot, WindowInput::Change(delta), cx);
        self.finish_change(slot, cx);
    }

    /// Initialises a join's state for a new key, from the rows that its stores already hold.
    pub(crate) fn prime_join(&mut self, key: &[Value], cx: &mut RuleContext) {
        if self.keys.pipeline.matching.join().is_some()
            && let Some(slot) = self.find_or_add(key, cx)
        {
            self.apply(slot, WindowInput::Start, cx);
            self.keys.reschedule(slot);
        }
    }

    /// Resets the aggregates of a group of an `into table` rule. Called when the group's row is
    /// deleted from the table.
    pub(crate) fn reset_group(&mut self, key: &[Value], group: &[Value]) {
        let Keys { state: RuleState { keys, .. }, pipeline, .. } = self.keys;
        if let Some(slot) = keys.find(key) {
            pipeline.window.reset_group(&mut keys[slot].window, group);
        }
    }

    /// Creates the rule's state for a context partition, unless it exists already.
    pub(crate) fn begin_partition(&mut self, key: &[Value], cx: &mut RuleContext) {
        if !self.keys.is_suspended() && self.keys.state.keys.find(key).is_none() {
            let slot = self.keys.add(key, cx);
            self.keys.context.iter_mut().for_each(|index| index.set(slot, key, true));
            self.keys.reschedule(slot);
            self.prime_join(key, cx);
        }
    }

    /// Emits the results that `output when terminated` has held back for a context partition.
    pub(crate) fn flush_partition(&mut self, key: &[Value], cx: &mut RuleContext) {
        if let Some(slot) = self.keys.state.keys.find(key) {
            self.apply(slot, WindowInput::End, cx);
        }
    }

    pub(crate) fn end_partition(&mut self, key: &[Value], cx: &mut RuleContext) {
        if let Some(slot) = self.keys.state.keys.find(key) {
            self.keys.abandon_attempts(slot, cx);
            self.keys.context.iter_mut().for_each(|index| index.set(slot, key, false));
            self.keys.state.keys.force_remove(slot);
        }
    }

    /// Charges the budget for rows scanned in stores, and suspends the rule if that exhausts it.
    pub(crate) fn charge_rows(&mut self, rows: usize, cx: &mut RuleContext) {
        self.keys.state.budget.charge(rows);
        if self.keys.state.budget.is_exhausted() && !self.keys.is_suspended() {
            self.limits.enforce(self.keys, cx);
        }
    }

    /// The slot of a key, which is added if it is new. `None` if it cannot be: the rule is
    /// suspended, or the key is a context partition that has not begun.
    fn find_or_add(&mut self, key: &[Value], cx: &RuleContext) -> Option<usize> {
        let found = self.keys.state.keys.find(key).inspect(|slot| self.keys.touch(*slot, cx.now));
        let may_add = self.keys.context.is_none() && !self.keys.is_suspended();
        found.or_else(|| may_add.then(|| self.keys.add(key, cx)))
    }

    /// Gives `input` to the window operator, for the key in `slot`.
    fn apply(&mut self, slot: usize, input: WindowInput, cx: &mut RuleContext) {
        self.keys.pipeline.apply(&mut self.keys.state, slot, input, cx);
    }

    /// Call this after changing a key's state. Reports any evictions, sets the key's timer, and
    /// enforces the limits if a check is due.
    fn finish_change(&mut self, slot: usize, cx: &mut RuleContext) {
        self.keys.report_partial_loss(slot, cx);
        self.keys.reschedule(slot);
        if self.keys.state.budget.end_event() {
            self.limits.enforce(self.keys, cx);
        }
    }
}
