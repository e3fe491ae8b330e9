//! Resolves local times in the hour that repeats when clocks go back, using the order of the rows.
//!
//! The hour has a first and a second *pass*. A *run* is a sequence of consecutive rows in that
//! hour. Its times are stored as if they were in the first pass, and the task is to find which are
//! in the second.

use std::collections::VecDeque;

use crate::options::RepeatedHour;

/// A step back in time of up to this much is taken for a late row, not for the clocks going back.
const JITTER_MS: i64 = 60_000;

/// Rows at most this far apart are taken for one unbroken series.
const STEADY_STEP_MS: i64 = 15 * 60_000;

/// A local time that occurs twice.
#[derive(Clone, Copy)]
pub(crate) struct RepeatedTime {
    /// The earlier of the two instants.
    pub(super) first_ms: i64,
    /// How much later the second instant is.
    pub(super) shift_ms: i64,
}

/// The instant that a local time denotes, or the two that it may denote.
#[derive(Clone, Copy)]
pub(super) enum LocalInstant {
    /// The only instant, in epoch milliseconds.
    Unique(i64),
    Repeated(RepeatedTime),
}

/// Follows an input's times, and resolves the repeated ones.
#[derive(Default)]
pub(super) struct RepeatedHourResolver {
    /// The pass to assume if the order of the rows does not decide.
    fallback: Option<RepeatedHour>,
    /// The instant of the last row that was resolved.
    previous_ms: Option<i64>,
    /// How many rows so far were later than their predecessor, minus how many were earlier. It
    /// tells an oldest-first file from a newest-first one.
    trend: i64,
    /// The run that the current lookahead is collecting.
    run: Run,
    /// The line number of each time in `run`.
    run_lines: Vec<u64>,
    /// The line and the instant of each row in the run that was last resolved.
    resolved: VecDeque<(u64, i64)>,
}

/// Consecutive rows in the repeated hour.
#[derive(Default)]
struct Run {
    /// Each row's instant, assuming that the row is in the first pass.
    times_ms: Vec<i64>,
    /// How much later the second pass is than the first.
    shift_ms: i64,
    /// The instant of the row just before the run, if there is one.
    before_ms: Option<i64>,
    /// The instant of the row just after the run, if there is one.
    after_ms: Option<i64>,
}

impl RepeatedHourResolver {
    pub(super) fn new(fallback: Option<RepeatedHour>) -> Self {
        Self { fallback, ..Self::default() }
    }

    /// The instant of the time on this line. `None` if it occurs twice, and later rows must first
    /// be passed to [`Self::add_to_run`].
    pub(super) fn resolve(&mut self, local: LocalInstant, line: u64) -> Option<i64> {
        let instant_ms = match local {
            LocalInstant::Unique(instant_ms) => instant_ms,
            LocalInstant::Repeated(_) => {
                while self.resolved.pop_front_if(|(resolved, _)| *resolved < line).is_some() {}
                self.resolved.front().filter(|(resolved, _)| *resolved == line)?.1
            }
        };
        let previous_ms = self.previous_ms.replace(instant_ms).unwrap_or(instant_ms);
        self.trend += (instant_ms - previous_ms).signum();
        Some(instant_ms)
    }

    /// Adds a time to the run during a lookahead. Returns true once the run has ended.
    pub(super) fn add_to_run(&mut self, local: LocalInstant, line: u64) -> bool {
        let run = &mut self.run;
        match local {
            LocalInstant::Repeated(RepeatedTime { first_ms, shift_ms })
                if run.times_ms.first().is_none_or(|start| (first_ms - start).abs() < shift_ms) =>
            {
                run.times_ms.push(first_ms);
                run.shift_ms = shift_ms;
                self.run_lines.push(line);
            }
            LocalInstant::Unique(ms)
            | LocalInstant::Repeated(RepeatedTime { first_ms: ms, .. }) => run.after_ms = Some(ms),
        }
        run.after_ms.is_some()
    }

    /// Resolves the collected run. Returns false if neither its order nor the fallback decides.
    pub(super) fn resolve_run(&mut self) -> bool {
        let run = Run { before_ms: self.previous_ms, ..std::mem::take(&mut self.run) };
        let in_second_pass = if self.trend + run.trend() >= 0 {
            run.passes()
        } else {
            run.reversed().passes().map(|passes| passes.into_iter().rev().collect())
        };
        let everywhere = |pass| vec![pass == RepeatedHour::Second; run.times_ms.len()];
        let Some(in_second_pass) = in_second_pass.or(self.fallback.map(everywhere)) else {
            return false;
        };
        let instants = run.times_ms.iter().zip(in_second_pass).map(|(&ms, pass)| run.at(ms, pass));
        self.resolved = self.run_lines.drain(..).zip(instants).collect();
        !self.resolved.is_empty()
    }
}

impl Run {
    /// The instant, in the given pass, of a local time whose first occurrence is `first_ms`.
    fn at(&self, first_ms: i64, in_second_pass: bool) -> i64 {
        first_ms + i64::from(in_second_pass) * self.shift_ms
    }

    /// How many rows are later than their predecessor, minus how many are earlier. Covers the run
    /// and the row on either side of it.
    fn trend(&self) -> i64 {
        let times = || self.before_ms.iter().chain(&self.times_ms).chain(&self.after_ms);
        times().zip(times().skip(1)).map(|(from, to)| (to - from).signum()).sum()
    }

    fn reversed(&self) -> Self {
        Self {
            times_ms: self.times_ms.iter().rev().copied().collect(),
            shift_ms: self.shift_ms,
            before_ms: self.after_ms,
            after_ms: self.before_ms,
        }
    }

    /// For a run that is oldest first: whether each time is in the second pass. `None` if the order
    /// does not decide.
    fn passes(&self) -> Option<Vec<bool>> {
        self.by_single_step_back(JITTER_MS)
            .or_else(|| self.by_hourly_rhythm())
            .or_else(|| self.by_steady_series())
            .or_else(|| self.by_single_step_back(0))
    }

    /// Whether each time is in the second pass, for rows like `01:30, 02:00, 02:30, 02:00, 02:30,
    /// 03:00`. `None` unless they step back just once, by more than `beyond_ms`.
    fn by_single_step_back(&self, beyond_ms: i64) -> Option<Vec<bool>> {
        let times = &self.times_ms;
        let mut steps_back = (1..times.len()).filter(|&at| times[at] < times[at - 1]);
        let turn = steps_back.next().filter(|_| steps_back.next().is_none())?;
        // Require that the row before the run is earlier than the time stepped back to, or that the
        // row after the run is later. Otherwise the step back may just be where one entity's
        // history ends and the next one's starts.
        let is_attached = self.before_ms.is_some_and(|ms| ms < times[turn])
            || self.after_ms.is_some_and(|ms| ms > times[turn]);
        (is_attached && times[turn - 1] - times[turn] > beyond_ms).then(|| self.split_at(turn))
    }

    /// Whether each time is in the second pass, for hourly rows like `01:00, 02:00, 02:00, 03:00`,
    /// which never step back. `None` for other rows.
    fn by_hourly_rhythm(&self) -> Option<Vec<bool>> {
        let &time = self.times_ms.first()?;
        let is_hourly = self.times_ms.iter().all(|&ms| ms == time)
            && self.times_ms.len().is_multiple_of(2)
            && self.before_ms == Some(time - self.shift_ms)
            && self.after_ms == Some(time + 2 * self.shift_ms);
        is_hourly.then(|| self.split_at(self.times_ms.len() / 2))
    }

    /// Whether each time is in the second pass, found by giving each row the pass that keeps it
    /// close to the previous row. Where neither pass does, a new series of rows starts. This copes
    /// with late rows, and with entities that start or stop within the hour. `None` if some series'
    /// pass cannot be decided.
    fn by_steady_series(&self) -> Option<Vec<bool>> {
        let times = &self.times_ms;
        let mut passes = Vec::with_capacity(times.len());
        while passes.len() < times.len() {
            let start = passes.len();
            passes.push(false);
            while let Some(&next) = times.get(passes.len()) {
                let last = self.at(times[passes.len() - 1], passes[passes.len() - 1]);
                let follows = |&pass: &bool| {
                    (-JITTER_MS..=STEADY_STEP_MS).contains(&(self.at(next, pass) - last))
                };
                let Some(pass) = [false, true].into_iter().find(follows) else { break };
                passes.push(pass);
            }
            if !passes[start..].contains(&true) {
                let pass = self.pass_by_neighbours(start, passes.len())?;
                passes[start..].fill(pass);
            }
        }
        Some(passes)
    }

    /// Whether the rows `start..end`, which all lie in one pass, are in the second. Chooses the
    /// pass that puts them close to the row before or after the run; `None` if both or neither do.
    fn pass_by_neighbours(&self, start: usize, end: usize) -> Option<bool> {
        let series = &self.times_ms[start..end];
        let longest_step = series.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or(0);
        let reach_ms = (2 * longest_step).clamp(JITTER_MS, STEADY_STEP_MS);
        let joins = [
            self.before_ms.filter(|_| start == 0).zip(series.first()),
            self.after_ms.filter(|_| end == self.times_ms.len()).zip(series.last()),
        ];
        let fits = |pass| {
            let mut joins = joins.iter().flatten();
            joins.any(|&(outside, &inside)| (self.at(inside, pass) - outside).abs() <= reach_ms)
        };
        (fits(false) != fits(true)).then(|| fits(true))
    }

    /// Whether each time is in the second pass, given that the second pass begins at the index
    /// `turn`.
    fn split_at(&self, turn: usize) -> Vec<bool> {
        (0..self.times_ms.len()).map(|at| at >= turn).collect()
    }
}
