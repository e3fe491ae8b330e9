//! What goes out at the end of a stretch.

use hashbrown::HashSet;
use portent_event::Value;
use portent_plan::OutputMode;

use super::tray::Held;
use super::{Delivery, DeliveryState, Progress, Results};
use crate::eval::Env;
use crate::join::Join;
use crate::stage::Outlet;
use crate::stage::general::{General, GeneralState};
use crate::stage::grounds::Cause;
use crate::ties::Moment;

/// The rows and the groups as they stand.
pub(in crate::stage) struct Standing<'a> {
    pub(in crate::stage) stage: &'a General,
    pub(in crate::stage) state: &'a GeneralState,
    /// Where the rows are, if the stage has no window for them.
    pub(in crate::stage) join: Option<&'a Join>,
    /// Whether a change is under way, so that a batch is the one just delivered and not the next.
    pub(in crate::stage) is_changing: bool,
}

impl Standing<'_> {
    /// The result that a row of a group would give now.
    pub(super) fn result(
        &self,
        group_key: &[Value],
        row: &[Value],
        is_removed: bool,
        env: &Env,
        outlet: &mut Outlet,
    ) -> Option<Held> {
        let cause = if is_removed { Cause::Departure } else { Cause::Expiry };
        outlet.meter.step();
        self.stage.grouping.recall(
            &self.state.groups,
            &Env { group_key, row, ..*env },
            cause,
            outlet,
        );
        outlet.tray().judged.pop()?.result
    }

    fn results_of_rows(&self, per_group: bool, env: &Env, outlet: &mut Outlet) -> Vec<Held> {
        let grouping = &self.stage.grouping;
        let joined = self.join.filter(|join| !join.is_unidirectional).map(|join| {
            join.whole(env, if self.is_changing { Moment::Published } else { Moment::Before })
        });
        let held = self.stage.held(self.state, self.is_changing);
        let rows =
            held.iter().map(|entry| &*entry.row).chain(joined.iter().flatten().map(|it| &*it.row));
        let rows = rows.filter(|row| grouping.marks_for(&Env { row, ..*env }) != 0);
        let (keyed, mut seen) =
            (rows.map(|row| (grouping.key_for(&Env { row, ..*env }), row)), HashSet::new());
        let shown = keyed.filter(|(key, _)| !per_group || seen.insert(key.clone()));
        shown.filter_map(|(key, row)| self.result(&key, row, false, env, outlet)).collect()
    }
}

impl Delivery {
    /// Returns whether there were any results.
    pub(super) fn release(
        &self,
        state: &mut DeliveryState,
        standing: &Standing,
        env: &Env,
        outlet: &mut Outlet,
    ) -> bool {
        let Some(pick) = self.plan.rate.map(|rate| rate.mode) else { return false };
        let Progress { is_used, end, .. } = std::mem::take(&mut state.stretch);
        state.stretch.end = end;
        let mut results = std::mem::take(&mut state.held);
        match pick {
            OutputMode::First => {}
            _ if self.per_group && !self.grouped => {
                if !is_used || matches!(pick, OutputMode::Last | OutputMode::Snapshot) {
                    self.add_total(&mut results, state, standing, env, outlet);
                }
            }
            OutputMode::Each => {}
            OutputMode::Snapshot if self.shows_rows => {
                results[0] = standing.results_of_rows(self.per_group, env, outlet)
            }
            _ => self.add_groups(&mut results, state, standing, env, outlet),
        }
        let has_results = results.iter().any(|stream| !stream.is_empty());
        self.send(results, env, outlet);
        has_results
    }

    /// The one result of aggregates over all rows. It may read a context's key from any row.
    fn add_total(
        &self,
        results: &mut Results,
        state: &mut DeliveryState,
        standing: &Standing,
        env: &Env,
        outlet: &mut Outlet,
    ) {
        let slot = state.groups.find_or_add([], Default::default);
        let memo = &mut state.groups[slot];
        let blank = vec![Value::Null; standing.stage.width()];
        let row = if memo.row.is_empty() { &blank } else { &*memo.row };
        results[0].extend(standing.result(&[], row, false, env, outlet));
        if self.shows[1] && !self.plan.has_mode(OutputMode::Snapshot) {
            results[1].extend(
                memo.held[1].take().or_else(|| standing.result(&[], row, true, env, outlet)),
            );
        }
        memo.stretch.is_used = false;
    }

    fn add_groups(
        &self,
        results: &mut Results,
        state: &mut DeliveryState,
        standing: &Standing,
        env: &Env,
        outlet: &mut Outlet,
    ) {
        for slot in state.groups.oldest_first() {
            let (key, memo) = state.groups.entry(slot);
            let has_changed = std::mem::take(&mut memo.stretch.is_used);
            let is_empty = standing.state.groups.find(key).is_none_or(|group| group.rows == 0);
            let is_gone = self.plan.has_mode(OutputMode::Snapshot) && is_empty;
            if (self.per_group || !has_changed) && !is_gone {
                results[0].extend(standing.result(key, &memo.row, false, env, outlet));
            }
            if self.per_group
                && self.shows[1]
                && !has_changed
                && self.plan.has_mode(OutputMode::All)
            {
                results[1].extend(standing.result(key, &memo.row, true, env, outlet));
            }
            results
                .iter_mut()
                .zip(&mut memo.held)
                .for_each(|(results, held)| results.extend(held.take()));
            if is_gone || self.plan.has_mode(OutputMode::Last) {
                state.groups.remove(slot);
            }
        }
    }
}
