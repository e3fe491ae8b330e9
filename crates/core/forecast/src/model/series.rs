//! Forecasts a window or threshold rule. Each of its keys and groups is a **series**, which is
//! forecast while it is **quiet**, that is, while the rule's condition does not hold for it.
//!
//! Each forecast is an attempt of its own, also called a **sample**. It looks ahead by the
//! **forecast horizon**, the `within` of `@anticipate`.

use std::collections::btree_map::Entry::Occupied;
use std::mem::replace;

use portent_engine::AttemptId;
use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use super::attempt::{Attempt, NO_BOUND, WindowSample};
use super::cancellation::CANCELLED;
use super::{AttemptUpdate, MAX_ATTEMPTS, Model, ModelState, Notice, ProgressReport, Sink};
use crate::encoding::mix;
use crate::learn::ModelInput;
use crate::trend::Trends;

/// A series is forecast at most this many times in one forecast horizon.
const FORECASTS_PER_HORIZON: i64 = 20;

/// The total training weight of a series' forecasts in one forecast horizon. It is limited because
/// overlapping forecasts have the same outcome.
const WEIGHT_PER_HORIZON: f32 = 5.0;

/// The increase in a sample's prior log-odds for each standard error by which a trend line is
/// expected to pass the rule's limit.
const TREND_LOG_ODDS: f32 = 0.4;
/// A sample's prior log-odds when its trend lines just reach the rule's limit. Negative, since most
/// trends flatten out.
const MARGINAL_LOG_ODDS: f32 = -1.5;

/// Adding this to a time gives the millisecond before it.
const INSTANT_BEFORE: Period = Period::from_millis(-1);

const MAX_SERIES: usize = 100_000;

/// Once there are [`MAX_SERIES`] series, those that have had no reading for this many forecast
/// horizons are forgotten.
const SILENT_HORIZONS: i64 = 4;

/// The forecasting state of one series.
#[derive(Serialize, Deserialize)]
pub(super) struct Series {
    trends: Trends,
    /// The series' open attempts, oldest first. It may still list some that have since ended.
    attempts: Vec<AttemptId>,
    /// When the series was last forecast.
    forecast_at: Option<Timestamp>,
    /// When the series last fired.
    fired_at: Option<Timestamp>,
    /// Whether the condition has been false at some time since the series last fired.
    is_quiet: bool,
}

/// The id of the attempt that a series opens at `time`.
fn sample_id(series: u64, time: Timestamp) -> AttemptId {
    AttemptId::from(mix(series, time.millis() as u64))
}

impl Model {
    /// Ends the series' overdue attempts, and adds a reading to its trends. Then forecasts the
    /// series, if it is quiet and a forecast is due.
    pub(super) fn add_margins(
        &mut self,
        progress: &ProgressReport,
        margins: &[f64],
        holds: bool,
        sink: Sink,
    ) {
        self.fail_overdue(progress, sink);
        let (state, time) = (&mut self.state, progress.time);
        let Some(horizon) = &self.outline.horizon else { return };
        let within = horizon.within.millis();
        if state.series.len() >= MAX_SERIES && !state.series.contains_key(&progress.subject) {
            // There is no room for a new series, so drop this reading. Once for every `MAX_SERIES /
            // 10` dropped readings, also make room by forgetting the series that have stopped
            // sending. That scan is too slow to run each time.
            if state.scorecard.unfollowed.is_multiple_of(MAX_SERIES as u64 / 10) {
                let silence = Period::from_millis(within.saturating_mul(SILENT_HORIZONS));
                state.series.retain(|_, series| series.trends.time + silence > time);
            }
            return state.scorecard.unfollowed += 1;
        }
        let series = state.series.entry(progress.subject).or_insert_with(|| Series {
            trends: Trends::new(time, horizon),
            attempts: Vec::new(),
            forecast_at: None,
            fired_at: None,
            is_quiet: false,
        });
        if time < series.trends.time {
            return;
        }
        series.trends.add(time, margins, horizon);
        series.is_quiet |= !holds;
        let pause = series.forecast_at.map_or(within, |last| (time - last).millis());
        if holds || pause < (within / FORECASTS_PER_HORIZON).max(1) {
            return;
        }
        if state.open.len() >= MAX_ATTEMPTS {
            return state.scorecard.unfollowed += 1;
        }

        let earlier = || series.attempts.iter().filter_map(|id| Some((*id, state.open.get(id)?)));
        let active =
            earlier().find(|(_, attempt)| attempt.is_active_prediction()).map(|(id, _)| id);
        let floor = earlier().map(|(_, attempt)| attempt.last().probability).fold(0.0, f64::max);
        let [quick, slow] = [0, 1].map(|line| series.trends.firing_score(horizon, line));
        let since_firing = series.fired_at.map_or(f64::NAN, |last| (time - last).millis() as f64);
        let mut attempt = Attempt::open(progress.subject, &self.layout);
        attempt.inputs.extend([quick, slow, since_firing / within as f64].map(ModelInput::Number));
        attempt.inputs.extend(series.trends.inputs());
        attempt.sample = Some(WindowSample {
            prior: (quick + slow) as f32 * TREND_LOG_ODDS + MARGINAL_LOG_ODDS,
            weight: (WEIGHT_PER_HORIZON * pause as f32 / within as f32).min(1.0),
            floor: floor as f32,
            is_preceded: active.is_some(),
        });
        attempt.add_point(progress, 0, Some(time + horizon.within));
        let in_time = |horizons: f64| Period::from_millis((horizons * within as f64) as i64);
        let trend = series.trends.wait(horizon).map(|waits| waits.map(in_time));

        let id = sample_id(progress.subject, time);
        series.attempts.push(id);
        series.forecast_at = Some(time);
        state.scorecard.attempts += 1;
        self.forecast(id, attempt, progress, trend, sink);
        let probability = self.state.open[&id].last().probability;
        if let Some(active) = active.filter(|_| probability < self.least_probability()) {
            self.withdraw(active, time, "it has become unlikely", sink);
        }
    }

    /// Handles a series' firing, which may be a late one from a correction.
    pub(super) fn fire(&mut self, progress: &ProgressReport, sink: Sink) {
        let (subject, time) = (progress.subject, progress.time);
        let is_past = |series: &Series| time < series.trends.time || Some(time) < series.fired_at;
        let is_late = self.state.series.get(&subject).is_some_and(is_past);
        if is_late && self.has_sample(subject, Some(time + INSTANT_BEFORE), time) {
            // A sample was opened at this time because the series seemed quiet. The late firing
            // shows that it was not, so cancel the sample.
            self.cancel(sample_id(subject, time), time, sink);
        }
        // This firing decides the outcome of the samples since the series' previous firing, so
        // reopen any that have already ended otherwise.
        let [previous, next] = self.firings_around(subject, time);
        self.reopen_samples(subject, previous, time, sink);
        let is_onset = if is_late {
            // A correction resends only firings, not readings. A series is forecast only while it
            // is quiet, so use its samples as evidence of when it was quiet.
            let was_quiet = self.has_sample(subject, previous, time);
            let is_quiet_again = self.has_sample(subject, Some(time), next.unwrap_or(NO_BOUND));
            self.set_quiet_before(subject, next, is_quiet_again);
            was_quiet
        } else {
            self.set_quiet_before(subject, None, false)
        };
        self.state.scorecard.onsets += u64::from(is_onset);
        self.journal.iter_mut().for_each(|journal| journal.add_firing(subject, time, is_onset));
        self.resolve_up_to_firing(progress, sink);
    }

    /// Undoes one of a series' matches. If no other match remains at that time, the attempts that
    /// it ended are reopened, or credited to the next firing.
    pub(super) fn cancel_firing(&mut self, progress: &ProgressReport, sink: Sink) {
        let (subject, time) = (progress.subject, progress.time);
        let firings = self.journal.as_mut().map(|journal| &mut journal.firings);
        let entry = firings.map(|firings| firings.entry((subject, time)));
        let Some(Occupied(mut firing)) = entry else {
            return self.state.scorecard.unfollowed += 1;
        };
        firing.get_mut().rows -= 1;
        if firing.get().rows > 0 {
            return;
        }
        let was_onset = firing.remove().is_onset;
        let [previous, next] = self.firings_around(subject, time);
        if was_onset {
            self.state.scorecard.onsets -= 1;
            self.set_quiet_before(subject, next, true);
        }
        if let Some(series) = self.state.series.get_mut(&subject) {
            series.fired_at = series.fired_at.filter(|last| *last != time).or(previous);
        }
        self.reopen_samples(subject, previous, time, sink);
        if let Some(time) = next {
            self.resolve_up_to_firing(&ProgressReport { time, values: &[], ..*progress }, sink);
        }
    }

    /// Ends the series' attempts that opened at or before the firing in `progress`. An attempt
    /// counts as fired if the firing is within its deadline, and otherwise as failed.
    fn resolve_up_to_firing(&mut self, progress: &ProgressReport, sink: Sink) {
        self.fail_overdue(progress, sink);
        let ModelState { series, open, .. } = &mut self.state;
        let Some(series) = series.get_mut(&progress.subject) else { return };
        series.fired_at = series.fired_at.max(Some(progress.time));
        series.attempts.retain(|id| open.contains_key(id));
        let earlier = series.attempts.partition_point(|id| open[id].last().time <= progress.time);
        for id in Vec::from_iter(series.attempts.drain(..earlier)) {
            self.resolve(id, progress.time, 0, Some(progress.values), sink);
        }
    }

    /// The times of a series' last firing up to `time`, and of its first firing after that, as far
    /// as the journal has them.
    fn firings_around(&self, series: u64, time: Timestamp) -> [Option<Timestamp>; 2] {
        self.journal.as_ref().map_or([None; 2], |journal| journal.firings_around(series, time))
    }

    /// Whether the series `subject` has a sample that opened later than `after` and no later than
    /// `until`.
    fn has_sample(&self, subject: u64, after: Option<Timestamp>, until: Timestamp) -> bool {
        let ids = self.state.series.get(&subject).into_iter().flat_map(|series| &series.attempts);
        let open = ids.filter_map(|id| Some(self.state.open.get(id)?.last().time));
        let ended =
            self.journal.iter().flat_map(|journal| journal.ended_attempts(subject, after, until));
        open.chain(ended).any(|time| after < Some(time) && time <= until)
    }

    /// Records whether the series was quiet just before its firing at `next` or, if `next` is
    /// `None`, since its last firing. Corrects the count of onsets, and returns the old value.
    fn set_quiet_before(&mut self, subject: u64, next: Option<Timestamp>, is_quiet: bool) -> bool {
        let ModelState { series, scorecard, .. } = &mut self.state;
        let firings = self.journal.as_mut().map(|journal| &mut journal.firings);
        match firings.zip(next).and_then(|(firings, next)| firings.get_mut(&(subject, next))) {
            Some(firing) => {
                scorecard.onsets += u64::from(is_quiet);
                scorecard.onsets -= u64::from(firing.is_onset);
                replace(&mut firing.is_onset, is_quiet)
            }
            None => series.get_mut(&subject).is_some_and(|it| replace(&mut it.is_quiet, is_quiet)),
        }
    }

    /// Reopens the series' attempts that opened after its `previous` firing and ended at or after
    /// `time`, and sends `sink` a withdrawal of each one's outcome.
    fn reopen_samples(
        &mut self,
        subject: u64,
        previous: Option<Timestamp>,
        time: Timestamp,
        sink: Sink,
    ) {
        let (Some(journal), Some(horizon)) = (&self.journal, &self.outline.horizon) else { return };
        let too_early_ms = time.millis().saturating_sub(horizon.within.millis());
        let too_early = previous.max(Some(Timestamp::from_millis(too_early_ms) + INSTANT_BEFORE));
        let ids =
            journal.ended_attempts(subject, too_early, time).map(|time| sample_id(subject, time));
        let ids = ids.filter(|id| journal.ending(*id).is_some_and(|ending| ending.time >= time));
        for id in Vec::from_iter(ids) {
            if !self.reopen(id) {
                continue;
            }
            let ModelState { series, open, .. } = &mut self.state;
            if let Some(Series { attempts, .. }) = series.get_mut(&subject) {
                attempts.retain(|other| *other != id && open.contains_key(other));
                attempts.push(id);
                attempts.sort_by_key(|id| open[id].last().time);
            }
            let predicted = open[&id].predicted_at.is_some();
            let update = AttemptUpdate::Withdrawal(CANCELLED);
            sink(Notice { attempt: id, time, predicted, update });
        }
    }

    /// Ends as failed the series' attempts whose deadlines are before `progress`. Their timers may
    /// not have fired yet, since an entity's clock can be ahead of the model's.
    fn fail_overdue(&mut self, progress: &ProgressReport, sink: Sink) {
        while let Some(series) = self.state.series.get_mut(&progress.subject)
            && let Some(&id) = series.attempts.first()
        {
            let deadline = self.state.open.get(&id).and_then(|attempt| attempt.last().deadline);
            if deadline >= Some(progress.time) {
                return;
            }
            series.attempts.remove(0);
            if let Some(deadline) = deadline {
                self.resolve(id, deadline, 0, None, sink);
            }
        }
    }
}
