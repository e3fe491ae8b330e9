//! `output`, `order by`, `limit` and `distinct`: holds results back, and arranges them as they go
//! out.

pub(super) mod release;

use hashbrown::HashSet;
use portent_event::{Period, Timestamp};
use portent_plan::{self as plan, Op, OutputInterval, OutputMode, OutputRate, StreamSelector};
use serde::{Deserialize, Serialize};

use self::release::CurrentRows;
use super::buffer::compare;
use crate::collections::{Key, Keyed, NEVER, SharedRow, earliest, row_bytes};
use crate::expr::Env;
use crate::operator::output::buffer::{BufferedChange, Candidate, PendingResult};
use crate::operator::output::emitter::Emitter;

const MILLISECOND: Period = Period::from_millis(1);

pub(super) struct OutputClause {
    plan: plan::OutputClause,
    descending: Vec<bool>,
    grouped: bool,
    per_group: bool,
    aggregates: bool,
    /// Whether a snapshot has a result for each row, rather than for each group.
    shows_rows: bool,
    /// Whether the insert stream is used, and whether the remove stream is.
    shows: [bool; 2],
    max_keys: usize,
    /// Whether consecutive intervals without a change give the same results.
    is_steady: bool,
}

/// Results of the insert stream at index 0, and of the remove stream at index 1.
type Results = [Vec<PendingResult>; 2];

#[derive(Serialize, Deserialize)]
pub(super) struct OutputState {
    /// What remains of `output after`. `None` once it is over.
    initial_delay: Option<InitialDelay>,
    interval: IntervalState,
    held: Results,
    groups: Keyed<GroupOutput>,
}

#[derive(Serialize, Deserialize)]
enum InitialDelay {
    Until(Timestamp),
    Rows(usize),
}

/// The progress of the current output interval.
#[derive(Default, Serialize, Deserialize)]
struct IntervalState {
    moved: [usize; 2],
    end: Option<Timestamp>,
    /// Whether the interval has had a change, or for `output first`, its result.
    is_used: bool,
}

/// The output clause's state for one group.
#[derive(Default, Serialize, Deserialize)]
struct GroupOutput {
    /// The group's latest row.
    row: SharedRow,
    /// For `output first`, each group has intervals of its own.
    interval: IntervalState,
    held: [Option<PendingResult>; 2],
}

impl IntervalState {
    /// Counts rows that have entered and left. Returns true if they fill the interval.
    fn count(&mut self, [entered, left]: [usize; 2], length: usize) -> bool {
        self.moved = [self.moved[0] + entered, self.moved[1] + left];
        self.moved.iter().any(|moved| *moved >= length)
    }
}

/// The first end of an interval at or after `from`, given the `end` of any interval.
fn end_from(from: Timestamp, end: Timestamp, period: Period) -> Timestamp {
    from + Period::from_millis((end - from).millis().rem_euclid(period.millis().max(1)))
}

fn results(candidates: impl IntoIterator<Item = Candidate>) -> Results {
    let mut results = Results::default();
    candidates.into_iter().for_each(|it| results[usize::from(it.is_removed)].extend(it.result));
    results
}

impl OutputState {
    pub(super) fn next_due(&self) -> Option<Timestamp> {
        earliest(self.interval.end, self.groups.timers().next_due())
    }

    pub(super) fn bytes(&self) -> usize {
        let of_group = |group_output: &GroupOutput| {
            row_bytes(&group_output.row)
                + group_output.held.iter().flatten().map(PendingResult::bytes).sum::<usize>()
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
            aggregates: rule.windowing.grouped || !rule.windowing.accumulators.is_empty(),
            shows_rows: !rule.output.per_group
                || (rule.windowing.grouped
                    && rule.windowing.rollup_levels.is_empty()
                    && rule.windowing.windows.batch().is_some()),
            shows: [rule.output.streams != StreamSelector::Remove, rule.uses_remove_stream()],
            max_keys: rule.budget.keys,
            is_steady: rule.matching.as_join().is_none()
                && rule.forecast().is_none()
                && !(rule.output.results().chain(&rule.windowing.filter))
                    .any(|expr| expr.contains(|op| matches!(op, Op::Now | Op::Lookup(_)))),
        }
    }

    pub(super) fn fresh(&self, now: Timestamp) -> OutputState {
        let initial_delay = self.plan.after.map(|after| match after {
            OutputInterval::Rows(count) => InitialDelay::Rows(count),
            OutputInterval::Time(period) => InitialDelay::Until(now + period),
        });
        OutputState {
            initial_delay,
            interval: IntervalState::default(),
            held: Results::default(),
            groups: Keyed::default(),
        }
    }

    /// Whether the state equals a fresh one.
    pub(super) fn is_idle(&self, state: &OutputState) -> bool {
        let IntervalState { moved, end, is_used } = state.interval;
        self.plan.after.is_none()
            && moved == [0, 0]
            && end.is_none()
            && !is_used
            && state.groups.is_empty()
    }

    /// Processes the changes in the output buffer.
    pub(super) fn process_changes(
        &self,
        state: &mut OutputState,
        current: &CurrentRows,
        env: &Env,
        out: &mut Emitter,
    ) {
        while let Some(slot) = state.groups.timers().first_due(env.now) {
            state.groups.evict(slot);
        }
        // Idle intervals may have been skipped, and a derived event or a pattern's timer may fall
        // in one.
        if let Some((period, end)) = self.period().zip(state.interval.end)
            && end - env.now > period
        {
            state.interval.end = Some(end_from(env.now + MILLISECOND, end, period));
        }
        for change in std::mem::take(&mut out.buffer().changes) {
            state.initial_delay.take_if(|initial_delay| match initial_delay {
                InitialDelay::Until(time) => *time <= env.now,
                InitialDelay::Rows(rest) => {
                    rest.checked_sub(change.moved[0]).map(|less| *rest = less).is_none()
                }
            });
            match self.plan.rate {
                None | Some(OutputRate { mode: OutputMode::First, .. })
                    if state.initial_delay.is_some() => {}
                Some(OutputRate { mode: OutputMode::Each, .. })
                    if state.initial_delay.is_some() && !self.aggregates => {}
                None => self.send(results(change.candidates), env, out),
                Some(OutputRate { mode: OutputMode::First, every, .. }) if self.grouped => {
                    let first = self.first_of_groups(state, change, every, env.now);
                    self.send(first, env, out);
                }
                Some(rate) => self.take_change(state, rate, change, current, env, out),
            }
        }
        if state.groups.len() > self.max_keys {
            out.budget.count_evicted_parts(state.groups.shrink_to(self.max_keys));
        }
    }

    /// Drops the changes in the output buffer, which only prime a new state, but notes their
    /// groups.
    pub(super) fn discard_changes(&self, state: &mut OutputState, out: &mut Emitter) {
        out.buffer().changes.drain(..).for_each(|it| self.note_groups(state, &it.candidates));
    }

    /// Remembers each group's latest row, for the output modes that also show unchanged groups.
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

    fn take_change(
        &self,
        state: &mut OutputState,
        rate: OutputRate,
        change: BufferedChange,
        current: &CurrentRows,
        env: &Env,
        out: &mut Emitter,
    ) {
        self.note_groups(state, &change.candidates);
        match rate.mode {
            OutputMode::First if !state.interval.is_used => {
                let first = results(change.candidates);
                if first.iter().zip(self.shows).all(|(it, is_shown)| it.is_empty() || !is_shown) {
                    return;
                }
                self.send(first, env, out);
            }
            OutputMode::All if self.grouped && !self.per_group => {
                self.hold_rows_of_groups(state, change.candidates, current, env, out)
            }
            OutputMode::First | OutputMode::Snapshot => {}
            _ => change
                .candidates
                .into_iter()
                .for_each(|candidates| self.hold(state, rate.mode, candidates)),
        }
        state.interval.is_used = true;
        match rate.every.filter(|_| state.initial_delay.is_none()) {
            Some(OutputInterval::Time(period)) => {
                _ = state.interval.end.get_or_insert(env.now + period)
            }
            Some(OutputInterval::Rows(length)) if state.interval.count(change.moved, length) => {
                self.release(state, current, env, out);
            }
            _ => {}
        }
    }

    fn hold(
        &self,
        state: &mut OutputState,
        mode: OutputMode,
        Candidate { is_removed, group, row, result }: Candidate,
    ) {
        let stream = usize::from(is_removed);
        if mode == OutputMode::Each || (mode == OutputMode::All && !self.grouped) {
            return state.held[stream].extend(result);
        }
        let slot = state.groups.find_or_add(&group, GroupOutput::default);
        let group_output = &mut state.groups[slot];
        match (self.per_group, mode) {
            // A group's retraction is what it was before the interval.
            (true, _)
                if is_removed
                    && !(self.grouped
                        && group_output.interval.is_used
                        && mode == OutputMode::Last) =>
            {
                group_output.held[stream] = group_output.held[stream].take().or(result)
            }
            (true, _) => {}
            (false, _) => group_output.held[stream] = result.or(group_output.held[stream].take()),
        }
        group_output.interval.is_used = true;
        group_output.row = row;
    }

    /// Holds the results of `output all` by row. Without `order by`, Esper also reports a group's
    /// latest row again whenever rows leave the group.
    fn hold_rows_of_groups(
        &self,
        state: &mut OutputState,
        candidates: Vec<Candidate>,
        current: &CurrentRows,
        env: &Env,
        out: &mut Emitter,
    ) {
        let mut repeated = HashSet::new();
        for Candidate { is_removed, group, result, .. } in candidates {
            state.held[usize::from(is_removed)].extend(result);
            let Some(slot) =
                state.groups.find(&group).filter(|_| !is_removed || self.plan.order.is_empty())
            else {
                continue;
            };
            let group_output = &mut state.groups[slot];
            group_output.interval.is_used = true;
            if is_removed && repeated.insert(slot) {
                state.held[0].extend(current.result(&group, &group_output.row, false, env, out));
            }
        }
    }

    /// The results of `output first` by group. A group's interval begins with its result. In Esper,
    /// a row that leaves may be that result.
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
            let is_over = matches!(every, Some(OutputInterval::Rows(length)) if interval.count(moved, length));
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
            return results(first.map(|it| Candidate { is_removed: false, ..it }));
        }
        let passed = Vec::from_iter(passed);
        let holding = HashSet::<Key>::from_iter(
            passed.iter().filter(|it| !it.is_removed).map(|it| it.group.clone()),
        );
        let touched = change
            .touched
            .into_iter()
            .filter(|(group, is_removed)| holding.contains(group) && is_first(group, *is_removed));
        let first = HashSet::<Key>::from_iter(touched.map(|(group, _)| group));
        results(passed.into_iter().filter(|it| first.contains(&it.group)))
    }

    pub(super) fn fire_timers(
        &self,
        state: &mut OutputState,
        current: &CurrentRows,
        env: &Env,
        out: &mut Emitter,
    ) {
        let is_due = state.interval.end.is_some_and(|end| end <= env.now);
        let Some(period) = self.period().filter(|_| is_due) else { return };
        let was_used = state.interval.is_used;
        let has_results = self.release(state, current, env, out);
        let mut from = env.now + period;
        if self.is_steady && !was_used && !has_results {
            // No interval will give results until a row enters or leaves, so skip ahead.
            let next_expiry = current.window.next_due(current.state).unwrap_or(NEVER);
            from = from.max(next_expiry.min(out.cx.until + MILLISECOND));
        }
        state.interval.end = Some(end_from(from, env.now, period));
    }

    /// The length of an interval, if it is a time and not a number of rows.
    fn period(&self) -> Option<Period> {
        if let OutputInterval::Time(period) = self.plan.rate?.every? { Some(period) } else { None }
    }

    /// Gives the results of `output when terminated`, as the context partition ends.
    pub(super) fn end_partition(
        &self,
        state: &mut OutputState,
        current: &CurrentRows,
        env: &Env,
        out: &mut Emitter,
    ) {
        let is_delay_over = state
            .initial_delay
            .as_ref()
            .is_none_or(|it| matches!(it, InitialDelay::Until(time) if *time <= env.now));
        if self.plan.rate.is_some_and(|rate| rate.when_terminated) && is_delay_over {
            self.release(state, current, env, out);
        }
    }

    fn send(&self, results: Results, env: &Env, out: &mut Emitter) {
        for (mut results, stream) in
            results.into_iter().zip([StreamSelector::Insert, StreamSelector::Remove])
        {
            out.budget.charge(results.len());
            results.sort_by(|a, b| compare(&a.order, &b.order, &self.descending));
            let mut seen = HashSet::new();
            for result in
                results.iter().skip(self.plan.offset).take(self.plan.limit.unwrap_or(usize::MAX))
            {
                if !self.plan.distinct || seen.insert(&result.values) {
                    let evidence = result.evidence.as_deref();
                    out.projection.send(env.key, &result.values, evidence, stream, out.cx);
                }
            }
        }
    }
}
