//! The objective: the score that the search maximises.
//!
//! Each alarm (a match) falls into one **bin**: a sample (an event that the rule reads), a label,
//! or a slot of unlabelled time. A score depends only on how many labelled and unlabelled bins have
//! an alarm. So it can be updated one alarm at a time as a threshold moves.

use std::fmt;
use std::str::FromStr;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::timeline::{DAY_MS, LabelledSpans, ScoredAlarm, Timeline};

/// The measure that tuning maximises, such as F1. Every objective is 1 for a perfect rule.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Objective {
    /// The F-score, in which recall counts this many times as much as precision. Parsed from `f1`,
    /// `f2` or `f0.5`.
    FBeta(f64),
    /// The precision, provided that recall reaches this value. Otherwise the score is negative: the
    /// recall minus this value. Parsed from `precision@0.9`.
    PrecisionAtRecall(f64),
    /// One minus the cost of the rule's mistakes, relative to the cost of missing every label.
    /// Parsed from `cost:1:20`.
    Cost {
        /// The cost of one false alarm.
        false_alarm: f64,
        /// The cost of one miss.
        miss: f64,
    },
}

/// Whether an objective counts hits and false alarms by single events or by whole episodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ScoringUnit {
    /// Counts each sample: one inside a label should have an alarm, and any other should not.
    Sample,
    /// Counts the labels that were found, and the false alarms. Unlabelled time is cut into slots
    /// as long as the median label, and each slot in which an entity has an alarm is one false
    /// alarm. (Counting each unbroken series of alarms once instead would reward a rule that fires
    /// all the time.)
    Episode,
}

impl Default for Objective {
    fn default() -> Self {
        Self::FBeta(1.0)
    }
}

impl Objective {
    /// Fails if a parameter of the objective is out of range.
    pub(crate) fn check(self) -> Result<(), Error> {
        let is_weight = |number: f64| (1e-9..=1e12).contains(&number);
        let (is_valid, requirement) = match self {
            Self::FBeta(beta) => (is_weight(beta), "beta is a positive number"),
            Self::PrecisionAtRecall(least) => {
                ((0.0..=1.0).contains(&least), "the least recall is from 0 to 1")
            }
            Self::Cost { false_alarm, miss } => {
                (is_weight(false_alarm) && is_weight(miss), "costs are positive numbers")
            }
        };
        if is_valid { Ok(()) } else { Err(Error::Invalid(requirement.to_owned())) }
    }

    #[inline]
    fn score(self, hits: f64, false_alarms: f64, labelled: f64) -> f64 {
        match self {
            Self::FBeta(beta) => {
                let weight = beta * beta;
                (1.0 + weight) * hits / (weight * labelled + hits + false_alarms)
            }
            Self::PrecisionAtRecall(least) if hits / labelled < least => hits / labelled - least,
            Self::PrecisionAtRecall(_) => hits / (hits + false_alarms).max(1.0),
            Self::Cost { false_alarm, miss } => {
                (hits - false_alarms * false_alarm / miss) / labelled
            }
        }
    }
}

impl FromStr for Objective {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let text = text.trim().to_lowercase();
        let number = |text: &str| text.parse::<f64>().ok();
        let cost = || {
            let (false_alarm, miss) = text.strip_prefix("cost:")?.split_once(':')?;
            Some(Self::Cost { false_alarm: number(false_alarm)?, miss: number(miss)? })
        };
        let forms = "expected f1, fBETA such as f2, precision@RECALL, or cost:FALSE_ALARM:MISS";
        let f_beta = text.strip_prefix('f').and_then(number).map(Self::FBeta);
        let at_recall =
            text.strip_prefix("precision@").and_then(number).map(Self::PrecisionAtRecall);
        let objective =
            f_beta.or(at_recall).or_else(cost).ok_or(Error::Invalid(forms.to_owned()))?;
        objective.check().map(|()| objective)
    }
}

impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::FBeta(beta) => write!(f, "F{beta}"),
            Self::PrecisionAtRecall(least) => write!(f, "precision@{least}"),
            Self::Cost { false_alarm, miss } => write!(f, "cost:{false_alarm}:{miss}"),
        }
    }
}

impl fmt::Display for ScoringUnit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Sample { "sample" } else { "episode" })
    }
}

impl ScoringUnit {
    /// Chooses the default unit. It is episodes if a good rule would not match every labelled
    /// sample: if the rule matches only once for many events by design (`reports_once`), if any
    /// label is whole days, or if all labels are instants that a tolerance has widened. Otherwise
    /// it is samples.
    pub(crate) fn suited_to(timeline: &Timeline, reports_once: bool) -> Self {
        let mut labels = timeline.labels.iter();
        let are_vague =
            labels.clone().all(|l| l.label.start == l.label.end && l.start_ms < l.end_ms);
        if reports_once || are_vague || labels.any(|resolved| resolved.label.whole_days) {
            Self::Episode
        } else {
            Self::Sample
        }
    }
}

/// Divides one timeline into bins (see the module's documentation). The labelled bins have the
/// lowest numbers.
pub(crate) struct Bins {
    objective: Objective,
    /// How many bins are labelled.
    labelled: u32,
    /// How many bins there are in all.
    count: u32,
    /// The bin of each sample.
    of_sample: Vec<u32>,
    /// Used to find the bin of an alarm that a timer raises between samples: the labelled spans,
    /// and the bin of each sample's time slot. `None` when scoring by samples.
    between: Option<(LabelledSpans, Vec<u32>)>,
}

/// Counts the alarms in each bin.
pub(crate) struct BinCounts<'c> {
    bins: &'c Bins,
    /// The number of alarms in each bin.
    alarms: Vec<u32>,
    /// How many labelled bins have an alarm.
    hits: u32,
    /// How many bins have an alarm.
    alarmed: u32,
}

impl Bins {
    pub(crate) fn new(timeline: &Timeline, objective: Objective, unit: ScoringUnit) -> Self {
        let spans = LabelledSpans::new(&timeline.labels);
        let sample_spans: Vec<_> =
            timeline.samples.iter().map(|s| spans.span_at(s.entity, s.time_ms)).collect();
        if unit == ScoringUnit::Sample {
            let labelled = sample_spans.iter().flatten().count() as u32;
            let mut next = [labelled, 0];
            let of_sample = sample_spans.iter().map(|span| {
                let next = &mut next[usize::from(span.is_some())];
                std::mem::replace(next, *next + 1)
            });
            let (of_sample, count) = (of_sample.collect(), sample_spans.len() as u32);
            return Self { objective, labelled, count, of_sample, between: None };
        }
        let labelled = spans.len() as u32;
        let (origin_ms, length_ms) = time_slots(timeline);
        let mut numbers = HashMap::new();
        let slot_of_sample = timeline.samples.iter().map(|sample| {
            let slot = sample.time_ms.saturating_sub(origin_ms).div_euclid(length_ms);
            let next = labelled + numbers.len() as u32;
            *numbers.entry((sample.entity, slot)).or_insert(next)
        });
        let slot_of_sample: Vec<u32> = slot_of_sample.collect();
        let of_sample = sample_spans.iter().zip(&slot_of_sample);
        Self {
            objective,
            labelled,
            count: labelled + numbers.len() as u32,
            of_sample: of_sample.map(|(at, &slot)| at.map_or(slot, |at| at as u32)).collect(),
            between: Some((spans, slot_of_sample)),
        }
    }

    pub(crate) fn has_labelled(&self) -> bool {
        self.labelled > 0
    }

    pub(crate) fn is_labelled(&self, bin: u32) -> bool {
        bin < self.labelled
    }

    /// The bin that an alarm falls into.
    #[inline]
    pub(crate) fn bin_of(&self, timeline: &Timeline, alarm: ScoredAlarm) -> u32 {
        let at = alarm.sample as usize;
        match &self.between {
            Some((spans, slots)) if alarm.time_ms != timeline.samples[at].time_ms => spans
                .span_at(timeline.entity_of(alarm), alarm.time_ms)
                .map_or(slots[at], |span| span as u32),
            _ => self.of_sample[at],
        }
    }

    /// Returns a counter for these bins, with no alarms yet.
    pub(crate) fn new_counts(&self) -> BinCounts<'_> {
        BinCounts { bins: self, alarms: vec![0; self.count as usize], hits: 0, alarmed: 0 }
    }

    /// The objective's value for these alarms.
    pub(crate) fn score(&self, timeline: &Timeline, alarms: &[ScoredAlarm]) -> f64 {
        let mut counts = self.new_counts();
        alarms.iter().for_each(|&alarm| counts.add(self.bin_of(timeline, alarm)));
        counts.score()
    }
}

/// The origin and the length, in milliseconds, of the time slots. All of an entity's unlabelled
/// alarms in one slot count as one false alarm.
fn time_slots(timeline: &Timeline) -> (i64, i64) {
    if let Some(day) = timeline.labels.iter().find(|resolved| resolved.label.whole_days) {
        return (day.label.start.millis(), DAY_MS);
    }
    let mut lengths: Vec<i64> =
        timeline.labels.iter().map(|label| label.end_ms.saturating_sub(label.start_ms)).collect();
    lengths.sort_unstable();
    (0, lengths[lengths.len() / 2].max(1))
}

impl BinCounts<'_> {
    /// Counts one more alarm in `bin`.
    #[inline]
    pub(crate) fn add(&mut self, bin: u32) {
        let alarms = &mut self.alarms[bin as usize];
        let is_first = *alarms == 0;
        *alarms += 1;
        self.alarmed += u32::from(is_first);
        self.hits += u32::from(is_first & self.bins.is_labelled(bin));
    }

    /// Counts one alarm fewer in `bin`.
    #[inline]
    pub(crate) fn remove(&mut self, bin: u32) {
        let alarms = &mut self.alarms[bin as usize];
        *alarms -= 1;
        let was_last = *alarms == 0;
        self.alarmed -= u32::from(was_last);
        self.hits -= u32::from(was_last & self.bins.is_labelled(bin));
    }

    /// The objective's value for the alarms that are currently counted.
    #[inline]
    pub(crate) fn score(&self) -> f64 {
        let (hits, false_alarms) = (self.hits.into(), (self.alarmed - self.hits).into());
        self.bins.objective.score(hits, false_alarms, self.bins.labelled.max(1).into())
    }
}
