//! Forecasts a window or threshold rule, for each of its keys and groups, while it is quiet.

use std::collections::btree_map::Entry::Occupied;
use std::mem::replace;

use portent_engine::AttemptId;
use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use super::attempt::{Attempt, Sample};
use super::cancellation::CANCELLED;
use super::{MAX_ATTEMPTS, Model, NO_BOUND, News, Notice, Observation, Sink, State};
use crate::learn::{Input, mix};
use crate::trend::Trends;

/// A series is forecast at most this often in a horizon.
const FORECASTS_A_HORIZON: i64 = 20;

/// Forecasts that overlap share their outcome, so a horizon's count as this many cases in all.
const CASES_A_HORIZON: f32 = 5.0;

/// The first guess: the log-odds for each standard deviation by which a trend clears its limit, and
/// for one that just reaches it. Those are under even, as most trends flatten out.
const TREND_LOG_ODDS: f32 = 0.4;
const MARGINAL_LOG_ODDS: f32 = -1.5;

const INSTANT_BEFORE: Period = Period::from_millis(-1);

const MAX_SERIES: usize = 100_000;

/// A full table forgets the series that have been silent for this many horizons.
const SILENT_HORIZONS: i64 = 4;

#[derive(Serialize, Deserialize)]
pub(super) struct Series {
    trends: Trends,
    /// Its attempts, oldest first. Some may have expired.
    attempts: Vec<AttemptId>,
    forecast_at: Option<Timestamp>,
    fired_at: Option<Timestamp>,
    /// Whether its condition has failed to hold since it last fired.
    is_quiet: bool,
}

fn sample_id(series: u64, time: Timestamp) -> AttemptId {
    AttemptId::from(mix(series, time.millis() as u64))
}

impl Model {
    pub(super) fn gauge(&mut self, seen: &Observation, margins: &[f64], holds: bool, sink: Sink) {
        self.expire(seen, sink);
        let (state, time) = (&mut self.state, seen.time);
        let Some(horizon) = &self.outline.horizon else { return };
        let within = horizon.within.millis();
        if state.series.len() >= MAX_SERIES && !state.series.contains_key(&seen.subject) {
            // Looking for room takes long, so it is not done for every reading that is turned away.
            if state.scorecard.unfollowed.is_multiple_of(MAX_SERIES as u64 / 10) {
                let silence = Period::from_millis(within.saturating_mul(SILENT_HORIZONS));
                state.series.retain(|_, series| series.trends.time + silence > time);
            }
            return state.scorecard.unfollowed += 1;
        }
        let series = state.series.entry(seen.subject).or_insert_with(|| Series {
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
        if holds || pause < (within / FORECASTS_A_HORIZON).max(1) {
            return;
        }
        if state.open.len() >= MAX_ATTEMPTS {
            return state.scorecard.unfollowed += 1;
        }

        let earlier = || series.attempts.iter().filter_map(|id| Some((*id, state.open.get(id)?)));
        let standing = earlier().find(|(_, attempt)| attempt.stands()).map(|(id, _)| id);
        let floor = earlier().map(|(_, attempt)| attempt.last().probability).fold(0.0, f64::max);
        let [quick, slow] = [0, 1].map(|line| series.trends.prospect(horizon, line));
        let since_firing = series.fired_at.map_or(f64::NAN, |last| (time - last).millis() as f64);
        let mut attempt = Attempt::open(seen.subject, &self.layout);
        attempt.inputs.extend([quick, slow, since_firing / within as f64].map(Input::Number));
        attempt.inputs.extend(series.trends.inputs());
        attempt.sample = Some(Sample {
            prior: (quick + slow) as f32 * TREND_LOG_ODDS + MARGINAL_LOG_ODDS,
            weight: (CASES_A_HORIZON * pause as f32 / within as f32).min(1.0),
            floor: floor as f32,
            is_preceded: standing.is_some(),
        });
        attempt.reach(seen, 0, Some(time + horizon.within));
        let in_time = |horizons: f64| Period::from_millis((horizons * within as f64) as i64);
        let trend = series.trends.wait(horizon).map(|waits| waits.map(in_time));

        let id = sample_id(seen.subject, time);
        series.attempts.push(id);
        series.forecast_at = Some(time);
        state.scorecard.attempts += 1;
        self.forecast(id, attempt, seen, trend, sink);
        let probability = self.state.open[&id].last().probability;
        if let Some(standing) = standing.filter(|_| probability < self.least_probability()) {
            self.withdraw(standing, time, "it has become unlikely", sink);
        }
    }

    pub(super) fn fire(&mut self, seen: &Observation, sink: Sink) {
        let (subject, time) = (seen.subject, seen.time);
        let is_past = |series: &Series| time < series.trends.time || Some(time) < series.fired_at;
        let is_late = self.state.series.get(&subject).is_some_and(is_past);
        if is_late && self.has_sample(subject, Some(time + INSTANT_BEFORE), time) {
            // That reading only seemed quiet.
            self.cancel(sample_id(subject, time), time, sink);
        }
        // The forecasts since its previous firing were waiting for this one, whatever came of them.
        let [previous, next] = self.firings_around(subject, time);
        self.reopen_samples(subject, previous, time, sink);
        let is_onset = if is_late {
            // Gauges do not come again, but a series is only forecast while it is quiet.
            let was_quiet = self.has_sample(subject, previous, time);
            let is_quiet_again = self.has_sample(subject, Some(time), next.unwrap_or(NO_BOUND));
            self.set_quiet_before(subject, next, is_quiet_again);
            was_quiet
        } else {
            self.set_quiet_before(subject, None, false)
        };
        self.state.scorecard.onsets += u64::from(is_onset);
        self.journal.iter_mut().for_each(|journal| journal.add_firing(subject, time, is_onset));
        self.credit(seen, sink);
    }

    pub(super) fn cancel_firing(&mut self, seen: &Observation, sink: Sink) {
        let (subject, time) = (seen.subject, seen.time);
        let firings = self.journal.as_mut().map(|journal| &mut journal.firings);
        let Some(Occupied(mut firing)) = firings.map(|firings| firings.entry((subject, time)))
        else {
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
            self.credit(&Observation { time, values: &[], ..*seen }, sink);
        }
    }

    /// Ends the series' attempts up to a firing: as fired, if it is within their horizon.
    fn credit(&mut self, seen: &Observation, sink: Sink) {
        self.expire(seen, sink);
        let State { series, open, .. } = &mut self.state;
        let Some(series) = series.get_mut(&seen.subject) else { return };
        series.fired_at = series.fired_at.max(Some(seen.time));
        series.attempts.retain(|id| open.contains_key(id));
        let earlier = series.attempts.partition_point(|id| open[id].last().time <= seen.time);
        for id in Vec::from_iter(series.attempts.drain(..earlier)) {
            self.resolve(id, seen.time, 0, Some(seen.values), sink);
        }
    }

    fn firings_around(&self, series: u64, time: Timestamp) -> [Option<Timestamp>; 2] {
        self.journal.as_ref().map_or([None; 2], |journal| journal.firings_around(series, time))
    }

    /// Whether a series was forecast after one time, and up to another.
    fn has_sample(&self, subject: u64, after: Option<Timestamp>, until: Timestamp) -> bool {
        let ids = self.state.series.get(&subject).into_iter().flat_map(|series| &series.attempts);
        let open = ids.filter_map(|id| Some(self.state.open.get(id)?.last().time));
        let ended = self.journal.iter().flat_map(|journal| journal.samples(subject, after, until));
        open.chain(ended).any(|time| after < Some(time) && time <= until)
    }

    /// Sets whether a series was quiet before its firing at `next`, or with none, whether it has been
    /// since its last. Returns what was set before.
    fn set_quiet_before(&mut self, subject: u64, next: Option<Timestamp>, is_quiet: bool) -> bool {
        let State { series, scorecard, .. } = &mut self.state;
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

    /// Opens again the attempts since a series' `previous` firing that did not end before `time`.
    fn reopen_samples(
        &mut self,
        subject: u64,
        previous: Option<Timestamp>,
        time: Timestamp,
        sink: Sink,
    ) {
        let Some((journal, horizon)) = self.journal.as_ref().zip(self.outline.horizon.as_ref())
        else {
            return;
        };
        let too_early_ms = time.millis().saturating_sub(horizon.within.millis());
        let too_early = previous.max(Some(Timestamp::from_millis(too_early_ms) + INSTANT_BEFORE));
        let ids = journal.samples(subject, too_early, time).map(|time| sample_id(subject, time));
        let ids = ids.filter(|id| journal.ending(*id).is_some_and(|ending| ending.time >= time));
        for id in Vec::from_iter(ids) {
            if !self.reopen(id) {
                continue;
            }
            let State { series, open, .. } = &mut self.state;
            if let Some(Series { attempts, .. }) = series.get_mut(&subject) {
                attempts.retain(|other| *other != id && open.contains_key(other));
                attempts.push(id);
                attempts.sort_by_key(|id| open[id].last().time);
            }
            let predicted = open[&id].predicted_at.is_some();
            sink(Notice { attempt: id, time, predicted, news: News::Withdrawal(CANCELLED) });
        }
    }

    /// Ends the series' overdue attempts, since its own clock may be ahead of the timers'.
    fn expire(&mut self, seen: &Observation, sink: Sink) {
        while let Some(series) = self.state.series.get_mut(&seen.subject)
            && let Some(&id) = series.attempts.first()
        {
            let deadline = self.state.open.get(&id).and_then(|attempt| attempt.last().deadline);
            if deadline >= Some(seen.time) {
                return;
            }
            series.attempts.remove(0);
            if let Some(deadline) = deadline {
                self.resolve(id, deadline, 0, None, sink);
            }
        }
    }
}
