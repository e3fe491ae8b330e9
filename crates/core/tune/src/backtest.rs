//! Backtests: scores a rule's matches against the labels.
//!
//! Here every match counts as an *alarm*, and a *sample* is an event that the rule reads. A *run*
//! is the alarms on consecutive samples of one entity, and an *episode* is a label or a run.

use std::sync::atomic::Ordering;

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{Error, format_utc, quote_names};
use crate::labels::History;
use crate::rules::RuleSet;
use crate::target::{Scoring, Target};
use crate::timeline::{DAY_MS, LabelledSpans, Sample, ScoredAlarm, TimeIndex, Timeline};

/// The scores of some rules' matches against the labels of one recorded history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backtest {
    /// The names of the rules whose matches were scored as alarms.
    pub rules: Vec<String>,
    /// How many events the rules read.
    pub samples: usize,
    /// The score by samples: each sample inside a label should have an alarm, and no other should.
    pub sample: Score,
    /// The score that counts episodes: each label counts once, and so does each run of alarms that
    /// touches no label.
    pub episode: Score,
    /// The number of `false_alarms` per day, from the first sample to the last, ignoring a first or
    /// last sample that is far from all others. `None` if no time passes between them.
    pub false_alarms_per_day: Option<f64>,
    /// Like `false_alarms_per_day`, but divided by the sum of the days that each entity's samples
    /// cover.
    pub false_alarms_per_entity_day: Option<f64>,
    /// The delay from a label's start to its first alarm. `None` if no label was found.
    pub delay: Option<Delay>,
    /// The labels with an alarm, in time order.
    pub found: Vec<ScoredEpisode>,
    /// The labels without an alarm.
    pub misses: Vec<ScoredEpisode>,
    /// The runs of alarms that touch no label.
    pub false_alarms: Vec<ScoredEpisode>,
    /// Warnings for the user.
    pub warnings: Vec<String>,
}

/// Counts of right and wrong alarms, and their ratios. A ratio with a denominator of zero is 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Score {
    /// `hits / (hits + false_alarms)`: of the samples or episodes with an alarm, the fraction that
    /// are labelled.
    pub precision: f64,
    /// The fraction of the labelled samples or episodes that had an alarm.
    pub recall: f64,
    /// The harmonic mean of precision and recall.
    pub f1: f64,
    /// True positives: the labelled samples or episodes that had an alarm.
    pub hits: usize,
    /// False positives: the unlabelled samples or episodes that had an alarm.
    pub false_alarms: usize,
    /// False negatives: the labelled samples or episodes that had no alarm.
    pub misses: usize,
}

/// Delays from a label's start to its first alarm. With a tolerance, they may be negative.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delay {
    /// The median delay. Of an even number of delays, the longer of the middle two.
    pub median_ms: i64,
    /// The longest delay.
    pub max_ms: i64,
}

/// A label, or a run of alarms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScoredEpisode {
    /// The episode's first instant.
    pub start: Timestamp,
    /// The episode's last instant.
    pub end: Timestamp,
    /// The entity that the episode concerns, if it names one.
    pub entity: Option<String>,
    /// The time of the episode's first alarm. `None` for a label that was missed.
    pub first_alarm: Option<Timestamp>,
}

/// Runs the rules over the events, and scores their matches.
pub fn backtest(rules: &RuleSet, history: History, scoring: &Scoring) -> Result<Backtest, Error> {
    backtest_while(rules, history, scoring, &|| true)
}

/// Like [`backtest`], but calls `should_continue` before each event, and fails if that returns
/// false.
pub fn backtest_while(
    rules: &RuleSet,
    history: History,
    scoring: &Scoring,
    should_continue: &dyn Fn() -> bool,
) -> Result<Backtest, Error> {
    let target = Target::new(rules, history.labels, scoring)?;
    let timeline = Timeline::whole(&target, history)?;
    let mut alarms = Vec::new();
    timeline.run_while(should_continue, &target.program, |alarm, _| alarms.push(alarm));
    if !should_continue() {
        return Err(Error::Invalid("the backtest was stopped".to_owned()));
    }
    Ok(Backtest::new(&target, &timeline, &alarms))
}

impl Score {
    pub(crate) fn new(hits: usize, false_alarms: usize, labelled: usize) -> Self {
        let ratio = |part: usize, whole: usize| part as f64 / whole.max(1) as f64;
        Self {
            precision: ratio(hits, hits + false_alarms),
            recall: ratio(hits, labelled),
            f1: ratio(2 * hits, hits + false_alarms + labelled),
            hits,
            false_alarms,
            misses: labelled - hits,
        }
    }
}

impl Delay {
    /// The median and the longest delay of the labels that were `found`. `None` if there are none.
    pub(crate) fn of(found: &[ScoredEpisode]) -> Option<Self> {
        let mut delays: Vec<i64> =
            found.iter().filter_map(|l| Some((l.first_alarm? - l.start).millis())).collect();
        delays.sort_unstable();
        delays.last().map(|&max_ms| Self { median_ms: delays[delays.len() / 2], max_ms })
    }
}

impl Backtest {
    pub(crate) fn new(target: &Target, timeline: &Timeline, alarms: &[ScoredAlarm]) -> Self {
        let spans = LabelledSpans::new(&timeline.labels);
        let mut alarms = alarms.to_vec();
        alarms.sort_by_key(|alarm| (alarm.sample, alarm.time_ms));

        let moment = |&alarm: &ScoredAlarm| Sample {
            time_ms: alarm.time_ms,
            entity: timeline.entity_of(alarm),
        };
        let (found, misses) = found_and_missed(timeline, TimeIndex::new(alarms.iter().map(moment)));
        let false_alarms = false_runs(timeline, &spans, &alarms);

        let days =
            |(first_ms, last_ms): (i64, i64)| (last_ms as f64 - first_ms as f64) / DAY_MS as f64;
        let entity_days = |entity| days(timeline.covered_ms(timeline.samples_of(entity)));
        let entities = 0..timeline.entities.len() as u32;
        let rate = |days: f64| (days > 0.0).then(|| false_alarms.len() as f64 / days);
        let mut warnings = timeline.warnings.clone();
        if timeline.was_limited.load(Ordering::Relaxed) {
            let warning =
                "a rule reached a limit and may have missed matches; `portent run` says which";
            warnings.push(warning.to_owned());
        }
        let whole = timeline.extent_ms(0..timeline.samples.len());
        let covered = timeline.covered_ms(0..timeline.samples.len());
        let ends = [(whole.0, covered.0), (whole.1, covered.1)];
        for lone in ends.into_iter().filter(|(a, b)| a != b).map(|(lone_ms, _)| format_utc(lone_ms))
        {
            let warning =
                format!("the event at {lone} UTC is far from all others, so rates leave it out");
            warnings.push(warning);
        }
        if target.names.len() > 1 {
            let names = quote_names(&target.names);
            warnings.push(format!("a match of any of {names} is an alarm; choose with --rule"));
        }
        Self {
            rules: target.names.clone(),
            samples: timeline.samples.len(),
            sample: sample_score(timeline, &spans, &alarms),
            episode: Score::new(found.len(), false_alarms.len(), timeline.labels.len()),
            false_alarms_per_day: rate(days(covered)),
            false_alarms_per_entity_day: rate(entities.map(entity_days).sum()),
            delay: Delay::of(&found),
            found,
            misses,
            false_alarms,
            warnings,
        }
    }
}

/// Computes [`Backtest::sample`]. `alarms` must be sorted by sample.
fn sample_score(timeline: &Timeline, spans: &LabelledSpans, alarms: &[ScoredAlarm]) -> Score {
    let is_labelled = |sample: &&Sample| spans.span_at(sample.entity, sample.time_ms).is_some();
    let by_sample = alarms.chunk_by(|a, b| a.sample == b.sample);
    let alarmed = by_sample.map(|same| &timeline.samples[same[0].sample as usize]);
    let hits = alarmed.clone().filter(is_labelled).count();
    Score::new(hits, alarmed.count() - hits, timeline.samples.iter().filter(is_labelled).count())
}

/// The labels that contain one of the alarms' `times`, and the labels that contain none.
pub(crate) fn found_and_missed(
    timeline: &Timeline,
    times: TimeIndex,
) -> (Vec<ScoredEpisode>, Vec<ScoredEpisode>) {
    let episodes = timeline.labels.iter().map(|resolved| ScoredEpisode {
        start: resolved.label.start,
        end: resolved.label.end,
        entity: resolved.entity.and_then(|entity| timeline.entities.name_of(entity)),
        first_alarm: times.first_in(resolved).map(Timestamp::from_millis),
    });
    episodes.partition(|label| label.first_alarm.is_some())
}

/// The runs of alarms that touch no label. A run is the alarms on consecutive samples of one
/// entity.
fn false_runs(
    timeline: &Timeline,
    spans: &LabelledSpans,
    alarms: &[ScoredAlarm],
) -> Vec<ScoredEpisode> {
    let entity = |alarm: &ScoredAlarm| timeline.entity_of(*alarm);
    let runs = alarms.chunk_by(|a, b| b.sample - a.sample <= 1 && entity(a) == entity(b));
    let mut episodes: Vec<ScoredEpisode> = runs
        .filter(|run| run.iter().all(|alarm| spans.span_at(entity(alarm), alarm.time_ms).is_none()))
        .map(|run| {
            let [start, end] = [0, run.len() - 1].map(|at| Timestamp::from_millis(run[at].time_ms));
            let entity = timeline.entities.name_of(entity(&run[0]));
            ScoredEpisode { start, end, entity, first_alarm: Some(start) }
        })
        .collect();
    episodes.sort_by_key(|episode| episode.start);
    episodes
}
