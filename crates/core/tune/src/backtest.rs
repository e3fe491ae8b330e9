//! A rule's alarms set against the labels.

use std::sync::atomic::Ordering;

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

use crate::error::{date, listed};
use crate::target::Target;
use crate::timeline::{Alarm, Moments, Sample, Timeline, Truth};
use crate::{Error, History, RuleSet, Scoring};

pub(crate) const DAY_MS: i64 = 86_400_000;

/// How well rules did on one history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Backtest {
    /// The rules whose matches were the alarms.
    pub rules: Vec<String>,
    /// How many events they read.
    pub samples: usize,
    /// Each sample counts: it should raise an alarm if it is inside a label.
    pub sample: Score,
    /// Each label counts once, and so does each run of alarms that touches no label.
    pub episode: Score,
    /// False runs for each day from the first sample to the last, unless they have one time.
    pub false_alarms_per_day: Option<f64>,
    /// The same, with each entity's days counted apart.
    pub false_alarms_per_entity_day: Option<f64>,
    /// From a label's start to its first alarm, if any label was found.
    pub delay: Option<Delay>,
    /// The labels with an alarm, in time order.
    pub found: Vec<Episode>,
    /// The labels without one.
    pub misses: Vec<Episode>,
    /// The runs of alarms that touch no label.
    pub false_alarms: Vec<Episode>,
    /// What the user should hear.
    pub warnings: Vec<String>,
}

/// Counts and their ratios. A ratio with nothing to divide by is 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Score {
    /// The share of alarms that were right.
    pub precision: f64,
    /// The share of what was labelled that had an alarm.
    pub recall: f64,
    /// Their harmonic mean.
    pub f1: f64,
    /// Labelled, with an alarm.
    pub hits: usize,
    /// Not labelled, with an alarm.
    pub false_alarms: usize,
    /// Labelled, without an alarm.
    pub misses: usize,
}

/// Detection delays. With a tolerance they may be negative.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Delay {
    /// The middle one, or the later of the middle two.
    pub median_ms: i64,
    /// The longest.
    pub max_ms: i64,
}

/// A label, or a run of alarms.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Episode {
    /// Its first instant.
    pub start: Timestamp,
    /// Its last instant.
    pub end: Timestamp,
    /// Whose it is.
    pub entity: Option<String>,
    /// The time of its first alarm.
    pub first_alarm: Option<Timestamp>,
}

/// Runs the rules over the events, and scores their matches.
pub fn backtest(
    rules: &RuleSet,
    history: History<'_>,
    scoring: &Scoring,
) -> Result<Backtest, Error> {
    backtest_while(rules, history, scoring, &|| true)
}

/// As [`backtest`], but it asks before each event whether to go on, and fails if not.
pub fn backtest_while(
    rules: &RuleSet,
    history: History<'_>,
    scoring: &Scoring,
    goes_on: &dyn Fn() -> bool,
) -> Result<Backtest, Error> {
    let target = Target::choose(rules, history.labels, scoring)?;
    let timeline = Timeline::whole(rules, &target, history, scoring)?;
    let (isolated, mut alarms) = (target.isolate(rules.program().clone()), Vec::new());
    timeline.run_while(goes_on, &isolated, |alarm, _| alarms.push(alarm));
    if !goes_on() {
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
    pub(crate) fn of(found: &[Episode]) -> Option<Self> {
        let mut delays: Vec<i64> =
            found.iter().filter_map(|l| Some((l.first_alarm? - l.start).millis())).collect();
        delays.sort_unstable();
        delays.last().map(|&max_ms| Self { median_ms: delays[delays.len() / 2], max_ms })
    }
}

impl Backtest {
    pub(crate) fn new(target: &Target, timeline: &Timeline<'_>, alarms: &[Alarm]) -> Self {
        let truth = Truth::new(&timeline.labels);
        let mut alarms = alarms.to_vec();
        alarms.sort_by_key(|alarm| (alarm.sample, alarm.time_ms));

        let moment =
            |&alarm: &Alarm| Sample { time_ms: alarm.time_ms, entity: timeline.entity_of(alarm) };
        let (found, misses): (Vec<_>, Vec<_>) =
            labels(timeline, Moments::new(alarms.iter().map(moment)))
                .partition(|label| label.first_alarm.is_some());
        let false_alarms = false_runs(timeline, &truth, &alarms);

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
        for (lone_ms, _) in
            [(whole.0, covered.0), (whole.1, covered.1)].into_iter().filter(|(a, b)| a != b)
        {
            let lone = date(lone_ms);
            warnings.push(format!(
                "the event at {lone} UTC is far from all others, so rates leave it out"
            ));
        }
        if target.names.len() > 1 {
            let names = listed(&target.names);
            warnings.push(format!("a match of any of {names} is an alarm; choose with --rule"));
        }
        Self {
            rules: target.names.clone(),
            samples: timeline.samples.len(),
            sample: sample_score(timeline, &truth, &alarms),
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

fn sample_score(timeline: &Timeline<'_>, truth: &Truth, alarms: &[Alarm]) -> Score {
    let is_labelled = |sample: &&Sample| truth.stretch(sample.entity, sample.time_ms).is_some();
    let by_sample = alarms.chunk_by(|a, b| a.sample == b.sample);
    let alarmed = by_sample.map(|same| &timeline.samples[same[0].sample as usize]);
    let hits = alarmed.clone().filter(is_labelled).count();
    Score::new(hits, alarmed.count() - hits, timeline.samples.iter().filter(is_labelled).count())
}

/// Each label, with the first of the alarms' moments within it.
pub(crate) fn labels(timeline: &Timeline<'_>, moments: Moments) -> impl Iterator<Item = Episode> {
    timeline.labels.iter().map(move |placed| Episode {
        start: placed.label.start,
        end: placed.label.end,
        entity: placed.entity.and_then(|entity| timeline.entities.name(entity)),
        first_alarm: moments.first_in(placed).map(Timestamp::from_millis),
    })
}

/// A run is the alarms on consecutive samples of one entity.
fn false_runs(timeline: &Timeline<'_>, truth: &Truth, alarms: &[Alarm]) -> Vec<Episode> {
    let entity = |alarm: &Alarm| timeline.entity_of(*alarm);
    let runs = alarms.chunk_by(|a, b| b.sample - a.sample <= 1 && entity(a) == entity(b));
    let mut episodes: Vec<Episode> = runs
        .filter(|run| run.iter().all(|alarm| truth.stretch(entity(alarm), alarm.time_ms).is_none()))
        .map(|run| {
            let start = Timestamp::from_millis(run[0].time_ms);
            Episode {
                start,
                end: Timestamp::from_millis(run[run.len() - 1].time_ms),
                entity: timeline.entities.name(entity(&run[0])),
                first_alarm: Some(start),
            }
        })
        .collect();
    episodes.sort_by_key(|episode| episode.start);
    episodes
}
