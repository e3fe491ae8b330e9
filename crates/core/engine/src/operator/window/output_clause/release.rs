//! The results that are sent at the end of an output interval.

use hashbrown::HashSet;
use portent_event::Value;
use portent_plan::OutputMode;

use super::{IntervalState, OutputClause, OutputState, Results};
use crate::expr::{Env, StoreVersion};
use crate::operator::join::Join;
use crate::operator::output::buffer::PendingResult;
use crate::operator::output::emitter::Emitter;
use crate::operator::report::lineage::Cause;
use crate::operator::window::general::{GeneralState, GeneralWindow};

/// The rows and the groups as they stand.
pub(crate) struct CurrentRows<'a> {
    pub(crate) window: &'a GeneralWindow,
    pub(crate) state: &'a GeneralState,
    /// The join that has the rows, if the rule has no window for them.
    pub(crate) join: Option<&'a Join>,
    /// Whether a change is under way, so that a batch means the one just released and not the next.
    pub(crate) is_changing: bool,
}

impl CurrentRows<'_> {
    /// The result that a row of a group would give now.
    pub(super) fn result(
        &self,
        group_key: &[Value],
        row: &[Value],
        is_removed: bool,
        env: &Env,
        out: &mut Emitter,
    ) -> Option<PendingResult> {
        let cause = if is_removed { Cause::Departure } else { Cause::Expiry };
        out.budget.step();
        let env = &Env { group_key, row, ..*env };
        self.window.grouping.report_group(&self.state.groups, env, cause, out);
        out.buffer().candidates.pop()?.result
    }

    fn results_of_rows(&self, per_group: bool, env: &Env, out: &mut Emitter) -> Vec<PendingResult> {
        let grouping = &self.window.grouping;
        let version = if self.is_changing { StoreVersion::Published } else { StoreVersion::Before };
        let joined =
            self.join.filter(|it| !it.is_unidirectional).map(|it| it.all_rows(env, version));
        let held = self.window.held(self.state, self.is_changing);
        let rows =
            held.iter().map(|entry| &*entry.row).chain(joined.iter().flatten().map(|it| &*it.row));
        let rows = rows.filter(|row| grouping.marks_for(&Env { row, ..*env }) != 0);
        let keyed = rows.map(|row| (grouping.key_for(&Env { row, ..*env }), row));
        let mut seen = HashSet::new();
        let shown = keyed.filter(|(key, _)| !per_group || seen.insert(key.clone()));
        shown.filter_map(|(key, row)| self.result(&key, row, false, env, out)).collect()
    }
}

impl OutputClause {
    /// Ends an interval and sends its results. Returns true if there were any.
    pub(super) fn release(
        &self,
        state: &mut OutputState,
        current: &CurrentRows,
        env: &Env,
        out: &mut Emitter,
    ) -> bool {
        let Some(mode) = self.plan.rate.map(|rate| rate.mode) else { return false };
        let IntervalState { is_used, end, .. } = std::mem::take(&mut state.interval);
        state.interval.end = end;
        let mut results = std::mem::take(&mut state.held);
        match mode {
            OutputMode::First => {}
            _ if self.per_group && !self.grouped => {
                if !is_used || matches!(mode, OutputMode::Last | OutputMode::Snapshot) {
                    self.add_total(&mut results, state, current, env, out);
                }
            }
            OutputMode::Each => {}
            OutputMode::Snapshot if self.shows_rows => {
                results[0] = current.results_of_rows(self.per_group, env, out)
            }
            _ => self.add_groups(&mut results, state, current, env, out),
        }
        let has_results = results.iter().any(|stream| !stream.is_empty());
        self.send(results, env, out);
        has_results
    }

    /// Adds the single result of aggregates over all rows. Any row will do for reading a context's
    /// key.
    fn add_total(
        &self,
        results: &mut Results,
        state: &mut OutputState,
        current: &CurrentRows,
        env: &Env,
        out: &mut Emitter,
    ) {
        let slot = state.groups.find_or_add([], Default::default);
        let group_output = &mut state.groups[slot];
        let blank = vec![Value::Null; current.window.width()];
        let row = if group_output.row.is_empty() { &blank } else { &*group_output.row };
        results[0].extend(current.result(&[], row, false, env, out));
        if self.shows[1] && !self.plan.has_mode(OutputMode::Snapshot) {
            results[1].extend(
                group_output.held[1].take().or_else(|| current.result(&[], row, true, env, out)),
            );
        }
        group_output.interval.is_used = false;
    }

    fn add_groups(
        &self,
        results: &mut Results,
        state: &mut OutputState,
        current: &CurrentRows,
        env: &Env,
        out: &mut Emitter,
    ) {
        for slot in state.groups.oldest_first() {
            let (key, group_output) = state.groups.entry(slot);
            let has_changed = std::mem::take(&mut group_output.interval.is_used);
            let is_empty = current.state.groups.find(key).is_none_or(|group| group.rows == 0);
            let is_gone = self.plan.has_mode(OutputMode::Snapshot) && is_empty;
            if (self.per_group || !has_changed) && !is_gone {
                results[0].extend(current.result(key, &group_output.row, false, env, out));
            }
            if self.per_group
                && self.shows[1]
                && !has_changed
                && self.plan.has_mode(OutputMode::All)
            {
                results[1].extend(current.result(key, &group_output.row, true, env, out));
            }
            results
                .iter_mut()
                .zip(&mut group_output.held)
                .for_each(|(it, held)| it.extend(held.take()));
            if is_gone || self.plan.has_mode(OutputMode::Last) {
                state.groups.remove(slot);
            }
        }
    }
}
