//! What the search maximises.
//!
//! Each alarm falls into one cell, which is either labelled or not, and a score depends only on
//! how many cells of each sort have an alarm. So a sweep can add and remove alarms one at a time.

use std::fmt;
use std::str::FromStr;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::backtest::DAY_MS;
use crate::timeline::{Alarm, Timeline, Truth};

/// What makes one score better than another. Every objective is 1 for a perfect rule.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Objective {
    /// Recall counts this many times as much as precision. Parsed from `f1`, `f2` or `f0.5`.
    FBeta(f64),
    /// Precision, where recall is at least this; below that, the shortfall as a negative number.
    /// Parsed from `precision@0.9`.
    PrecisionAtRecall(f64),
    /// The share saved of what missing everything would cost. Parsed from `cost:1:20`.
    Cost {
        /// The cost of one false alarm.
        false_alarm: f64,
        /// The cost of one miss.
        miss: f64,
    },
}

/// What an objective counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Unit {
    /// Samples, inside labels and outside them.
    Sample,
    /// Labels found, against one false alarm for each entity and each stretch, as long as a usual
    /// label, with an alarm outside the labels. Counting runs would reward firing without pause.
    Episode,
}

impl Default for Objective {
    fn default() -> Self {
        Self::FBeta(1.0)
    }
}

impl Objective {
    pub(crate) fn check(self) -> Result<(), Error> {
        let is_weight = |number: f64| (1e-9..=1e12).contains(&number);
        let (is_sound, rule) = match self {
            Self::FBeta(beta) => (is_weight(beta), "beta is a positive number"),
            Self::PrecisionAtRecall(least) => {
                ((0.0..=1.0).contains(&least), "the least recall is from 0 to 1")
            }
            Self::Cost { false_alarm, miss } => {
                (is_weight(false_alarm) && is_weight(miss), "costs are positive numbers")
            }
        };
        if is_sound { Ok(()) } else { Err(Error::Invalid(rule.to_owned())) }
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
        let objective = (text.strip_prefix('f').and_then(number).map(Self::FBeta))
            .or_else(|| {
                text.strip_prefix("precision@").and_then(number).map(Self::PrecisionAtRecall)
            })
            .or_else(cost)
            .ok_or_else(|| Error::Invalid(forms.to_owned()))?;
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

impl fmt::Display for Unit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Sample { "sample" } else { "episode" })
    }
}

impl Unit {
    /// Samples, unless the labels or the rule say nothing about single samples.
    pub(crate) fn suited_to(timeline: &Timeline<'_>, reports_once: bool) -> Self {
        let mut labels = timeline.labels.iter();
        let are_vague =
            labels.clone().all(|l| l.label.start == l.label.end && l.start_ms < l.end_ms);
        if reports_once || are_vague || labels.any(|placed| placed.label.whole_days) {
            Self::Episode
        } else {
            Self::Sample
        }
    }
}

/// The cells of one timeline. The labelled ones are numbered first.
pub(crate) struct Cells {
    objective: Objective,
    labelled: u32,
    count: u32,
    of_sample: Vec<u32>,
    /// For episodes: what places an alarm that falls between samples.
    between: Option<(Truth, Vec<u32>)>,
}

/// Counts the alarms in each cell.
pub(crate) struct Tally<'c> {
    cells: &'c Cells,
    alarms: Vec<u32>,
    hits: u32,
    alarmed: u32,
}

impl Cells {
    pub(crate) fn new(timeline: &Timeline<'_>, objective: Objective, unit: Unit) -> Self {
        let truth = Truth::new(&timeline.labels);
        let stretches: Vec<_> =
            timeline.samples.iter().map(|s| truth.stretch(s.entity, s.time_ms)).collect();
        if unit == Unit::Sample {
            let labelled = stretches.iter().flatten().count() as u32;
            let mut next = [labelled, 0];
            let of_sample = stretches.iter().map(|stretch| {
                let next = &mut next[usize::from(stretch.is_some())];
                std::mem::replace(next, *next + 1)
            });
            let (of_sample, count) = (of_sample.collect(), stretches.len() as u32);
            return Self { objective, labelled, count, of_sample, between: None };
        }
        let labelled = truth.len() as u32;
        let (origin_ms, length_ms) = slots(timeline);
        let mut numbers = HashMap::new();
        let slot_of_sample = timeline.samples.iter().map(|sample| {
            let slot = sample.time_ms.saturating_sub(origin_ms).div_euclid(length_ms);
            let next = labelled + numbers.len() as u32;
            *numbers.entry((sample.entity, slot)).or_insert(next)
        });
        let slot_of_sample: Vec<u32> = slot_of_sample.collect();
        let of_sample = stretches.iter().zip(&slot_of_sample);
        Self {
            objective,
            labelled,
            count: labelled + numbers.len() as u32,
            of_sample: of_sample.map(|(at, &slot)| at.map_or(slot, |at| at as u32)).collect(),
            between: Some((truth, slot_of_sample)),
        }
    }

    pub(crate) fn has_labelled(&self) -> bool {
        self.labelled > 0
    }

    pub(crate) fn is_labelled(&self, cell: u32) -> bool {
        cell < self.labelled
    }

    #[inline]
    pub(crate) fn of(&self, timeline: &Timeline<'_>, alarm: Alarm) -> u32 {
        let at = alarm.sample as usize;
        match &self.between {
            Some((truth, slots)) if alarm.time_ms != timeline.samples[at].time_ms => truth
                .stretch(timeline.entity_of(alarm), alarm.time_ms)
                .map_or(slots[at], |stretch| stretch as u32),
            _ => self.of_sample[at],
        }
    }

    pub(crate) fn tally(&self) -> Tally<'_> {
        Tally { cells: self, alarms: vec![0; self.count as usize], hits: 0, alarmed: 0 }
    }

    pub(crate) fn score(&self, timeline: &Timeline<'_>, alarms: &[Alarm]) -> f64 {
        let mut tally = self.tally();
        alarms.iter().for_each(|&alarm| tally.add(self.of(timeline, alarm)));
        tally.score()
    }
}

/// Where the stretches that count as one false alarm start, and how long they are.
fn slots(timeline: &Timeline<'_>) -> (i64, i64) {
    if let Some(day) = timeline.labels.iter().find(|placed| placed.label.whole_days) {
        return (day.label.start.millis(), DAY_MS);
    }
    let mut lengths: Vec<i64> =
        timeline.labels.iter().map(|label| label.end_ms.saturating_sub(label.start_ms)).collect();
    lengths.sort_unstable();
    (0, lengths[lengths.len() / 2].max(1))
}

impl Tally<'_> {
    #[inline]
    pub(crate) fn add(&mut self, cell: u32) {
        let alarms = &mut self.alarms[cell as usize];
        let is_first = *alarms == 0;
        *alarms += 1;
        self.alarmed += u32::from(is_first);
        self.hits += u32::from(is_first & self.cells.is_labelled(cell));
    }

    #[inline]
    pub(crate) fn remove(&mut self, cell: u32) {
        let alarms = &mut self.alarms[cell as usize];
        *alarms -= 1;
        let was_last = *alarms == 0;
        self.alarmed -= u32::from(was_last);
        self.hits -= u32::from(was_last & self.cells.is_labelled(cell));
    }

    #[inline]
    pub(crate) fn score(&self) -> f64 {
        let (hits, false_alarms) = (self.hits.into(), (self.alarmed - self.hits).into());
        self.cells.objective.score(hits, false_alarms, self.cells.labelled.max(1).into())
    }
}
