//! Runs `output`, `order by`, `limit` and `distinct`: holds results back, and sorts and filters
//! them as they are sent.
//!
//! An *interval* is the time, or the number of rows, between two outputs of `output every`. A
//! *change* is a set of rows that enter and leave together. A *candidate* is a row or a group on
//! which `having` has been evaluated, with its result if `having` held.

use hashbrown::HashSet;
use portent_event::{Period, Timestamp, Value};
use portent_plan::{self as plan, Op, OutputInterval, OutputMode, OutputRate, StreamSelector};
use serde::{Deserialize, Serialize};

use super::buffer::compare;
use super::general::{GeneralState, GeneralWindow};
use crate::collections::{Key, Keyed, NEVER, SharedRow, earliest, row_bytes};
use crate::expr::{Env, StoreVersion};
use crate::operator::join::Join;
use crate::operator::output::buffer::{BufferedChange, Candidate, PendingResult};
use crate::operator::output::emitter::Emitter;
use crate::operator::report::lineage::RowCause;

const MILLISECOND: Period = Period::from_millis(1);

/// A rule's `output`, `order by`, `limit` and `distinct`, compiled. Shared by all of its keys.
pub(super) struct OutputClause {
    plan: plan::OutputClause,
    /// For each key of `order by`, whether it sorts in descending order.
    descending: Vec<bool>,
    /// Whether the rule has a `group by`.
    grouped: bool,
    /// Whether there is one result for each group that changed, rather than one for each row.
    per_group: bool,
    /// Whether the rule has aggregates or a `group by`.
    has_aggregates: bool,
    /// Whether `output snapshot` computes its results from the window's rows, not from the groups.
    shows_rows: bool,
    /// Whether the rule needs results of the insert stream (index 0) and the remove stream (1).
    uses_stream: [bool; 2],
    /// The most groups that one key's [`OutputState`] may remember.
    max_keys: usize,
    /// Whether consecutive intervals give the same results if no row enters or leaves in them. If
    /// so, the timer can skip ahead after an interval that gave none.
    idle_intervals_are_alike: bool,
}

/// Results of the insert stream at index 0, and of the remove stream at index 1.
type Results = [Vec<PendingResult>; 2];

/// One key's state in an [`OutputClause`].
#[derive(Default, Serialize, Deserialize)]
pub(super) struct OutputState {
    /// The part of the `output after` delay that is still to pass. `None` once the delay is over.
    delay: Option<InitialDelay>,
    interval: IntervalState,
    /// The results that wait for the end of the interval.
    held: Results,
    groups: Keyed<GroupOutput>,
}

/// What `output after` still waits for: a time, or a number of entering rows.
#[derive(Serialize, Deserialize)]
enum InitialDelay {
    Until(Timestamp),
    Rows(usize),
}

/// The progress of the current output interval.
#[derive(Default, Serialize, Deserialize)]
struct IntervalState {
    /// How many rows have entered the window during the interval, and how many have left it.
    moved: [usize; 2],
    /// When the interval ends. `None` if it is counted in rows, or has not begun.
    end: Option<Timestamp>,
    /// Whether rows have entered or left in the interval. For `output first`, whether the
    /// interval's one result has been sent.
    is_used: bool,
}

/// The output clause's state for one group.
#[derive(Default, Serialize, Deserialize)]
struct GroupOutput {
    /// The group's latest row.
    row: SharedRow,
    /// The group's own interval. Under `output first`, each group's intervals run separately.
    interval: IntervalState,
    /// The group's result and retraction that wait for the end of the interval.
    held: [Option<PendingResult>; 2],
}

impl IntervalState {
    /// Adds to the counts of rows that have entered and left. Returns true if either count has
    /// reached `length`, which ends the interval.
    fn count_rows(&mut self, [entered, left]: [usize; 2], length: usize) -> bool {
        self.moved = [self.moved[0] + entered, self.moved[1] + left];
        self.moved.iter().any(|moved| *moved >= length)
    }
}

/// The earliest interval boundary at or after `from`. Boundaries are `period` apart, and `end` is
/// one of them.
fn next_interval_end(from: Timestamp, end: Timestamp, period: Period) -> Timestamp {
    from + Period::from_millis((end - from).millis().rem_euclid(period.millis().max(1)))
}

/// Divides the candidates' results into those of the insert stream and of the remove stream.
fn results_by_stream(candidates: impl IntoIterator<Item = Candidate>) -> Results {
    let mut results = Results::default();
    candidates.into_iter().for_each(|it| results[usize::from(it.is_removed)].extend(it.result));
    results
}

impl OutputState {
    pub(super) fn next_due(&self) -> Option<Timestamp> {
        earliest(self.interval.end, self.groups.timers().next_due())
    }

    pub(super) fn bytes(&self) -> usize {
        let of_group = |output: &GroupOutput| {
            row_bytes(&output.row)
                + output.held.iter().flatten().map(PendingResult::bytes).sum::<usize>()
        };
        let of_stream =
            |held: &Vec<PendingResult>| held.last().map_or(0, |newest| held.len() * newest.bytes());
        size_of::<Self>()
            + self.held.iter().map(of_stream).sum::<usize>()
            + self.groups.bytes(of_group)
    }
}

impl OutputClause {
    pub(super) fn new(rule: &plan::Rule, plan: &plan::OutputClause) -> Self {
        Self {
            plan: plan.clone(),
            descending: plan.order.iter().map(|key| key.descending).collect(),
            grouped: rule.windowing.grouped,
            per_group: rule.output.per_group,
            has_aggregates: rule.windowing.grouped || !rule.windowing.accumulators.is_empty(),
            shows_rows: !rule.output.per_group
                || (rule.windowing.grouped
                    && rule.windowing.rollup_levels.is_empty()
                    && rule.windowing.windows.batch().is_some()),
            uses_stream: [rule.output.streams != StreamSelector::Remove, rule.uses_remove_stream()],
            max_keys: rule.budget.keys,
            idle_intervals_are_alike: rule.matching.as_join().is_none()
                && rule.forecast().is_none()
                && !(rule.output.result_exprs().chain(&rule.windowing.filter))
                    .any(|expr| expr.contains(|op| matches!(op, Op::Now | Op::Lookup(_)))),
        }
    }

    /// The initial state of a key that is created at `now`.
    pub(super) fn fresh(&self, now: Timestamp) -> OutputState {
        let delay = self.plan.after.map(|after| match after {
            OutputInterval::Rows(count) => InitialDelay::Rows(count),
            OutputInterval::Time(period) => InitialDelay::Until(now + period),
        });
        OutputState { delay, ..OutputState::default() }
    }

    /// Whether the state equals the initial state, so that its key can be dropped.
    pub(super) fn is_idle(&self, state: &OutputState) -> bool {
        let IntervalState { moved, end, is_used } = state.interval;
        let is_fresh = moved == [0, 0] && end.is_none() && !is_used;
        self.plan.after.is_none() && is_fresh && state.groups.is_empty()
    }

    /// Takes each change from the output buffer, and sends, holds or drops its results. Also drops
    /// groups whose `output first` interval has ended, and evicts those beyond `max_keys`.
    pub(super) fn process_changes(&self, state: &mut OutputState, cx: &mut ClauseContext) {
        while let Some(slot) = state.groups.timers().first_due(cx.env.now) {
            state.groups.force_remove(slot);
        }
        // `fire_timers` skips ahead over intervals that it expects to be empty, but a derived event
        // or a pattern's timer can still cause a change in one. If so, move `interval.end` back to
        // the end of the interval that contains the current time.
        if let Some((period, end)) = self.period().zip(state.interval.end)
            && end - cx.env.now > period
        {
            state.interval.end = Some(next_interval_end(cx.env.now + MILLISECOND, end, period));
        }
        for change in std::mem::take(&mut cx.out.buffer().changes) {
            state.delay.take_if(|delay| match delay {
                InitialDelay::Until(time) => *time <= cx.env.now,
                InitialDelay::Rows(rest) => {
                    rest.checked_sub(change.moved[0]).map(|less| *rest = less).is_none()
                }
            });
            match self.plan.rate {
                None | Some(OutputRate { mode: OutputMode::First, .. })
                    if state.delay.is_some() => {}
                Some(OutputRate { mode: OutputMode::Each, .. })
                    if state.delay.is_some() && !self.has_aggregates => {}
                None => self.send(results_by_stream(change.candidates), cx),
                Some(OutputRate { mode: OutputMode::First, every, .. }) if self.grouped => {
                    let first = self.first_of_groups(state, change, every, cx.env.now);
                    self.send(first, cx);
                }
                Some(rate) => self.take_change(state, rate, change, cx),
            }
        }
        if state.groups.len() > self.max_keys {
            cx.out.budget.count_evicted_parts(state.groups.shrink_to(self.max_keys));
        }
    }

    /// Drops the changes in the output buffer without giving results, but remembers their groups.
    /// Used when a new key is filled with the rows that its stores already hold.
    pub(super) fn discard_changes(&self, state: &mut OutputState, out: &mut Emitter) {
        out.buffer().changes.drain(..).for_each(|it| self.note_groups(state, &it.candidates));
    }

    /// Remembers each group's latest row, if the output mode also gives results for groups that
    /// have not changed (`output all` and `output snapshot`).
    fn note_groups(&self, state: &mut OutputState, candidates: &[Candidate]) {
        let shows_all = self.plan.has_mode(OutputMode::All)
            || (self.plan.has_mode(OutputMode::Snapshot) && !self.shows_rows);
        let is_noted =
            |it: &&Candidate| shows_all && (self.per_group || (self.grouped && !it.is_removed));
        for Candidate { group, row, .. } in candidates.iter().filter(is_noted) {
            let slot = state.groups.find_or_add(group, GroupOutput::default);
            state.groups[slot].row = row.clone();
        }
    }

    /// Holds or sends a change's results as the output mode says, and adds to the interval's count.
    fn take_change(
        &self,
        state: &mut OutputState,
        rate: OutputRate,
        change: BufferedChange,
        cx: &mut ClauseContext,
    ) {
        self.note_groups(state, &change.candidates);
        match rate.mode {
            OutputMode::First if !state.interval.is_used => {
                let first = results_by_stream(change.candidates);
                if first
                    .iter()
                    .zip(self.uses_stream)
                    .all(|(it, is_shown)| it.is_empty() || !is_shown)
                {
                    return;
                }
                self.send(first, cx);
            }
            OutputMode::All if self.grouped && !self.per_group => {
                self.hold_rows_of_groups(state, change.candidates, cx)
            }
            OutputMode::First | OutputMode::Snapshot => {}
            mode => change.candidates.into_iter().for_each(|it| self.hold(state, mode, it)),
        }
        state.interval.is_used = true;
        match rate.every.filter(|_| state.delay.is_none()) {
            Some(OutputInterval::Time(period)) => {
                _ = state.interval.end.get_or_insert(cx.env.now + period)
            }
            Some(OutputInterval::Rows(length))
                if state.interval.count_rows(change.moved, length) =>
            {
                self.end_interval(state, cx);
            }
            _ => {}
        }
    }

    /// Saves a candidate's result, or its group's latest row, until the end of the interval.
    fn hold(&self, state: &mut OutputState, mode: OutputMode, candidate: Candidate) {
        let Candidate { is_removed, group, row, result } = candidate;
        let stream = usize::from(is_removed);
        if mode == OutputMode::Each || (mode == OutputMode::All && !self.grouped) {
            return state.held[stream].extend(result);
        }
        let slot = state.groups.find_or_add(&group, GroupOutput::default);
        let output = &mut state.groups[slot];
        let held = &mut output.held[stream];
        let is_later_change = self.grouped && output.interval.is_used && mode == OutputMode::Last;
        if !self.per_group {
            *held = result.or(held.take());
        } else if is_removed && !is_later_change {
            // Keep the first retraction, which has the group's values from before the interval.
            *held = held.take().or(result);
        }
        output.interval.is_used = true;
        output.row = row;
    }

    /// Holds results until the end of the interval, for `output all` in a rule with `group by` that
    /// gives a result for each row. Like Esper, it repeats a group's latest row whenever rows leave
    /// that group, unless there is an `order by`.
    fn hold_rows_of_groups(
        &self,
        state: &mut OutputState,
        candidates: Vec<Candidate>,
        cx: &mut ClauseContext,
    ) {
        let mut repeated = HashSet::new();
        for Candidate { is_removed, group, result, .. } in candidates {
            state.held[usize::from(is_removed)].extend(result);
            let is_shown = !is_removed || self.plan.order.is_empty();
            let Some(slot) = state.groups.find(&group).filter(|_| is_shown) else { continue };
            let output = &mut state.groups[slot];
            output.interval.is_used = true;
            if is_removed && repeated.insert(slot) {
                state.held[0].extend(cx.result(&group, &output.row, false));
            }
        }
    }

    /// Runs `output first` with `group by`: returns the results of `change` that are the first in
    /// their group's interval. Each such result begins a new interval for its group. As in Esper,
    /// the result may come from a leaving row.
    fn first_of_groups(
        &self,
        state: &mut OutputState,
        change: BufferedChange,
        every: Option<OutputInterval>,
        now: Timestamp,
    ) -> Results {
        let mut is_first = |group: &Key, is_removed: bool| {
            let slot = state.groups.find_or_add(group, GroupOutput::default);
            let interval = &mut state.groups[slot].interval;
            let moved = [!is_removed, is_removed].map(usize::from);
            let is_over =
                matches!(every, Some(OutputInterval::Rows(n)) if interval.count_rows(moved, n));
            if std::mem::replace(&mut interval.is_used, true) && !is_over {
                return false;
            }
            interval.moved = [0, 0];
            if let Some(OutputInterval::Time(period)) = every {
                state.groups.set_timer(slot, Some(now + period));
            }
            true
        };
        let passed = change.candidates.into_iter().filter(|it| it.result.is_some());
        if !self.per_group {
            let first = passed.filter(|it| is_first(&it.group, it.is_removed));
            return results_by_stream(first.map(|it| Candidate { is_removed: false, ..it }));
        }
        let passed = Vec::from_iter(passed);
        let inserted = passed.iter().filter(|it| !it.is_removed);
        let holding = HashSet::<Key>::from_iter(inserted.map(|it| it.group.clone()));
        let touched = change.touched.into_iter().filter(|(group, _)| holding.contains(group));
        let first = touched.filter(|(group, is_removed)| is_first(group, *is_removed));
        let first = HashSet::<Key>::from_iter(first.map(|(group, _)| group));
        results_by_stream(passed.into_iter().filter(|it| first.contains(&it.group)))
    }

    pub(super) fn fire_timers(&self, state: &mut OutputState, cx: &mut ClauseContext) {
        let is_due = state.interval.end.is_some_and(|end| end <= cx.env.now);
        let Some(period) = self.period().filter(|_| is_due) else { return };
        let was_used = state.interval.is_used;
        let has_results = self.end_interval(state, cx);
        let mut from = cx.env.now + period;
        if self.idle_intervals_are_alike && !was_used && !has_results {
            // No interval will give results until a row enters or leaves, so skip ahead.
            let next_expiry = cx.window.next_due(cx.general).unwrap_or(NEVER);
            from = from.max(next_expiry.min(cx.out.cx.until + MILLISECOND));
        }
        state.interval.end = Some(next_interval_end(from, cx.env.now, period));
    }

    /// The length of an interval, if it is a time and not a number of rows.
    fn period(&self) -> Option<Period> {
        if let OutputInterval::Time(period) = self.plan.rate?.every? { Some(period) } else { None }
    }

    /// Gives the results of `output when terminated`. Called when the context partition ends.
    pub(super) fn end_partition(&self, state: &mut OutputState, cx: &mut ClauseContext) {
        let is_over = |it: &_| matches!(it, InitialDelay::Until(time) if *time <= cx.env.now);
        let is_delay_over = state.delay.as_ref().is_none_or(is_over);
        if self.plan.rate.is_some_and(|rate| rate.when_terminated) && is_delay_over {
            self.end_interval(state, cx);
        }
    }

    /// Applies `order by`, `limit` and `distinct` to each stream's results, and sends them.
    fn send(&self, results: Results, ClauseContext { env, out, .. }: &mut ClauseContext) {
        let streams = [StreamSelector::Insert, StreamSelector::Remove];
        let limit = self.plan.limit.unwrap_or(usize::MAX);
        for (mut results, stream) in results.into_iter().zip(streams) {
            out.budget.charge(results.len());
            results.sort_by(|a, b| compare(&a.order, &b.order, &self.descending));
            let mut seen = HashSet::new();
            for result in results.iter().skip(self.plan.offset).take(limit) {
                if !self.plan.distinct || seen.insert(&result.values) {
                    let evidence = result.evidence.as_deref();
                    out.projection.send(env.key, &result.values, evidence, stream, out.cx);
                }
            }
        }
    }
}

/// The data that an output clause needs for one key: its current rows and groups, and the
/// destination of its results.
pub(super) struct ClauseContext<'a, 'e, 't> {
    pub(super) window: &'a GeneralWindow,
    /// The key's state in `window`.
    pub(super) general: &'a GeneralState,
    /// The rule's join, if it has one. A snapshot takes its rows from the join's stores.
    pub(super) join: Option<&'a Join>,
    /// Whether rows are entering or leaving now. If so, a snapshot of a batch window shows the
    /// batch that has just ended, and not the next.
    pub(super) is_changing: bool,
    pub(super) env: &'a Env<'a>,
    pub(super) out: &'a mut Emitter<'e, 't>,
}

impl ClauseContext<'_, '_, '_> {
    /// The result that a row of a group would give now. `None` if, for example, `having` fails.
    fn result(
        &mut self,
        group: &[Value],
        row: &[Value],
        is_removed: bool,
    ) -> Option<PendingResult> {
        let cause = if is_removed { RowCause::Departure } else { RowCause::Expiry };
        self.out.budget.charge_step();
        let env = &Env { group_key: group, row, ..*self.env };
        self.window.grouping.report_group(&self.general.groups, env, cause, self.out);
        self.out.buffer().candidates.pop()?.result
    }

    /// The results of `output snapshot`: one for each row that is held or, with `per_group`, one
    /// for the first row of each group.
    fn results_of_rows(&mut self, per_group: bool) -> Vec<PendingResult> {
        let Self { window, general, join, is_changing, env, .. } = *self;
        let version = if is_changing { StoreVersion::Published } else { StoreVersion::Before };
        let joined = join.filter(|it| !it.is_unidirectional).map(|it| it.all_rows(env, version));
        let held = window.held_rows(general, is_changing);
        let rows = held.iter().map(|it| &*it.row).chain(joined.iter().flatten().map(|it| &*it.row));
        let rows = rows.filter(|row| window.grouping.marks_for(&Env { row, ..*env }) != 0);
        let keyed = rows.map(|row| (window.grouping.key_for(&Env { row, ..*env }), row));
        let mut seen = HashSet::new();
        let shown = keyed.filter(|(key, _)| !per_group || seen.insert(key.clone()));
        shown.filter_map(|(key, row)| self.result(&key, row, false)).collect()
    }
}

/// Methods that end an interval and compute its results.
impl OutputClause {
    /// Ends an interval and sends its results. Returns true if there were any.
    fn end_interval(&self, state: &mut OutputState, cx: &mut ClauseContext) -> bool {
        let Some(mode) = self.plan.rate.map(|rate| rate.mode) else { return false };
        let IntervalState { is_used, end, .. } = std::mem::take(&mut state.interval);
        state.interval.end = end;
        let mut results = std::mem::take(&mut state.held);
        match mode {
            OutputMode::First => {}
            _ if self.per_group && !self.grouped => {
                if !is_used || matches!(mode, OutputMode::Last | OutputMode::Snapshot) {
                    self.add_overall(&mut results, state, cx);
                }
            }
            OutputMode::Each => {}
            OutputMode::Snapshot if self.shows_rows => {
                results[0] = cx.results_of_rows(self.per_group)
            }
            _ => self.add_groups(&mut results, state, cx),
        }
        let has_results = results.iter().any(|stream| !stream.is_empty());
        self.send(results, cx);
        has_results
    }

    /// Adds the single result of a rule that aggregates without `group by`. If no row is
    /// remembered, a row of nulls stands in for it, since such a result reads no field other than a
    /// context's key.
    fn add_overall(&self, results: &mut Results, state: &mut OutputState, cx: &mut ClauseContext) {
        let slot = state.groups.find_or_add([], Default::default);
        let output = &mut state.groups[slot];
        let blank = vec![Value::Null; cx.window.width()];
        let row = if output.row.is_empty() { &blank } else { &*output.row };
        results[0].extend(cx.result(&[], row, false));
        if self.uses_stream[1] && !self.plan.has_mode(OutputMode::Snapshot) {
            results[1].extend(output.held[1].take().or_else(|| cx.result(&[], row, true)));
        }
        output.interval.is_used = false;
    }

    /// Adds each remembered group's results for the end of an interval, oldest group first.
    fn add_groups(&self, results: &mut Results, state: &mut OutputState, cx: &mut ClauseContext) {
        let retracts_unchanged =
            self.per_group && self.uses_stream[1] && self.plan.has_mode(OutputMode::All);
        for slot in state.groups.oldest_first() {
            let (key, output) = state.groups.entry(slot);
            let has_changed = std::mem::take(&mut output.interval.is_used);
            let is_empty = cx.general.groups.find(key).is_none_or(|group| group.rows == 0);
            let is_gone = self.plan.has_mode(OutputMode::Snapshot) && is_empty;
            if (self.per_group || !has_changed) && !is_gone {
                results[0].extend(cx.result(key, &output.row, false));
            }
            if retracts_unchanged && !has_changed {
                results[1].extend(cx.result(key, &output.row, true));
            }
            results.iter_mut().zip(&mut output.held).for_each(|(it, held)| it.extend(held.take()));
            if is_gone || self.plan.has_mode(OutputMode::Last) {
                state.groups.remove(slot);
            }
        }
    }
}
