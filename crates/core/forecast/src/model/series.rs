//! Forecasts a window or threshold rule, for each of its keys and groups, while it is quiet.

use portent_engine::AttemptId;
use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize};

use super::attempt::{Attempt, Sample};
use super::{MAX_ATTEMPTS, Model, Observation, Sink};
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

        let id = AttemptId::from(mix(seen.subject, time.millis() as u64));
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
        self.expire(seen, sink);
        let Some(series) = self.state.series.get_mut(&seen.subject) else { return };
        series.fired_at = Some(seen.time);
        self.state.scorecard.onsets += u64::from(std::mem::take(&mut series.is_quiet));
        for id in std::mem::take(&mut series.attempts) {
            if self.state.open.contains_key(&id) {
                self.resolve(id, seen.time, 0, Some(seen.values), sink);
            }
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
