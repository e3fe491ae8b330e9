//! Indexes a history's labels and *samples* (the events that the scored rules read), and runs the
//! engine over it.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};

use portent_engine::{Engine, Output};
use portent_event::{Batch, Record, Value};
use portent_plan::Program;

use crate::entities::{Entities, key_field};
use crate::error::{Error, Result, format_utc, quote_names};
use crate::labels::{History, Label};
use crate::target::{Sampler, Target, has_sequence};

pub(crate) const DAY_MS: i64 = 86_400_000;

/// The value in `Timeline::sample_of_record` for a record that is not a sample.
const NO_SAMPLE: u32 = u32::MAX;

/// A stretch of recorded events, with its samples and labels indexed for scoring.
pub(crate) struct Timeline<'a> {
    events: &'a Batch,
    /// The positions in `events` that this timeline covers.
    records: Range<usize>,
    /// For each covered record, its index in `samples`, or [`NO_SAMPLE`].
    sample_of_record: Vec<u32>,
    /// The events that the scored rules read, sorted by entity and then by arrival.
    pub(crate) samples: Vec<Sample>,
    /// For each entity, the index in `samples` of its first sample, followed by `samples.len()`.
    starts: Vec<usize>,
    pub(crate) entities: Entities,
    /// The labels that match some event, in time order.
    pub(crate) labels: Vec<ResolvedLabel<'a>>,
    pub(crate) warnings: Vec<String>,
    /// Whether the engine has evicted state or reported a fault in any run over this timeline.
    pub(crate) was_limited: AtomicBool,
}

/// The time and the entity's index of an event that the rules read, or of an alarm.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(crate) time_ms: i64,
    pub(crate) entity: u32,
}

/// A label whose period has been widened by the tolerance, and whose entity has been looked up.
pub(crate) struct ResolvedLabel<'a> {
    pub(crate) label: &'a Label,
    pub(crate) start_ms: i64,
    pub(crate) end_ms: i64,
    /// The entity's index. `None` if the label applies to every entity.
    pub(crate) entity: Option<u32>,
}

/// A match of a scored rule. Scoring counts each match as one alarm.
#[derive(Clone, Copy)]
pub(crate) struct ScoredAlarm {
    pub(crate) time_ms: i64,
    /// The index in [`Timeline::samples`] of the event that caused the match. For a match caused by
    /// a timer, it is the entity's latest sample.
    pub(crate) sample: u32,
}

impl<'a> Timeline<'a> {
    /// Indexes the history's events whose positions are in `records`.
    pub(crate) fn new(
        target: &Target,
        history: History<'a>,
        records: Range<usize>,
    ) -> Result<Self> {
        if history.events.len() >= NO_SAMPLE as usize {
            return Err(Error::Invalid(format!("the limit is {NO_SAMPLE} events")));
        }
        let (labels, warnings) = target.labels(history.labels)?;
        let field = key_field(target, history, &labels)?;
        let mut timeline = Self {
            events: history.events,
            sample_of_record: vec![NO_SAMPLE; records.len()],
            records,
            samples: Vec::new(),
            starts: Vec::new(),
            entities: Entities::new(field, target.rules.schemas()),
            labels: Vec::new(),
            warnings,
            was_limited: AtomicBool::default(),
        };
        timeline.take_samples(&Sampler::new(&target.program));
        if timeline.samples.is_empty() {
            let names = quote_names(&target.names);
            return Err(Error::Labels(format!("there is no event for {names} to read")));
        }
        timeline.resolve_labels(&labels, target)?;
        Ok(timeline)
    }

    pub(crate) fn whole(target: &Target, history: History<'a>) -> Result<Self> {
        Self::new(target, history, 0..history.events.len())
    }

    /// Each record, with its index in `samples` if it is a sample.
    pub(crate) fn records(&self) -> impl Iterator<Item = (Record<'a>, Option<u32>)> {
        let samples = self.sample_of_record.iter().map(|&at| (at != NO_SAMPLE).then_some(at));
        self.events.iter().skip(self.records.start).zip(samples)
    }

    /// Fills in the samples and their entities, from the events that `sampler` accepts.
    fn take_samples(&mut self, sampler: &Sampler) {
        let mut taken = Vec::new();
        let records = self.events.iter().skip(self.records.start).take(self.records.len());
        for (position, record) in records.enumerate() {
            if let Some(event) = record.event.filter(|event| sampler.is_sample(*event)) {
                let entity = self.entities.find_or_add(event);
                taken.push((position, Sample { time_ms: record.time.millis(), entity }));
            }
        }
        taken.sort_by_key(|(_, sample)| sample.entity);
        for (position, sample) in taken {
            self.sample_of_record[position] = self.samples.len() as u32;
            self.samples.push(sample);
        }
        let start = |entity| self.samples.partition_point(|s| (s.entity as usize) < entity);
        self.starts = (0..=self.entities.len()).map(start).collect();
    }

    /// Widens the labels by the tolerance, finds their entities, and leaves out those that match no
    /// event.
    fn resolve_labels(&mut self, labels: &[&'a Label], target: &Target) -> Result<()> {
        let tolerance_ms = target.scoring.tolerance.millis().max(0);
        // A pattern, a `CONDITION` or a `match_recognize` may fire on a timer, and so can match
        // within a label that contains no sample.
        let has_timers = has_sequence(&target.program);
        let (first_ms, last_ms) = self.extent_ms(0..self.samples.len());
        let end_ms = self.records().map(|(record, _)| record.time.millis()).fold(last_ms, i64::max);
        let times = TimeIndex::new(self.samples.iter().copied());
        let (mut resolved, mut left_out) = (Vec::new(), Vec::new());
        let find = self.entities.name_lookup();
        for &label in labels {
            let entity = label.entity.as_deref().map(&find);
            let widened = ResolvedLabel {
                label,
                start_ms: label.start.millis().saturating_sub(tolerance_ms),
                end_ms: label.end.millis().saturating_add(tolerance_ms),
                entity: entity.flatten(),
            };
            let in_extent = widened.start_ms <= end_ms && widened.end_ms >= first_ms;
            let reason = match entity {
                Some(None) => "names an entity that has no events".to_owned(),
                _ if !in_extent => format!(
                    "is outside the events, which run from {} to {} UTC",
                    format_utc(first_ms),
                    format_utc(end_ms)
                ),
                _ if has_timers || times.first_in(&widened).is_some() => {
                    resolved.push(widened);
                    continue;
                }
                _ => "falls between events; widen it with --tolerance".to_owned(),
            };
            left_out.push((label, reason));
        }
        drop(find);
        let example = left_out.first().map(|(label, reason)| {
            let whose = label.entity.iter().map(|name| format!(" for {}", quote_names([name])));
            let whose = String::from_iter(whose);
            format!("the one at {}{whose} {reason}", format_utc(label.start.millis()))
        });
        match example {
            None if resolved.is_empty() => return Err(Error::Labels("there are no labels".into())),
            Some(example) if resolved.is_empty() => {
                return Err(Error::Labels(format!("no label matches an event: {example}")));
            }
            Some(example) => self.warnings.push(format!(
                "labels that match no event are left out, {} of {}: {example}",
                left_out.len(),
                labels.len()
            )),
            None => {}
        }
        resolved.sort_by_key(|label| (label.start_ms, label.end_ms, label.entity));
        self.labels = resolved;
        Ok(())
    }

    /// The indexes in `samples` of one entity's samples.
    pub(crate) fn samples_of(&self, entity: u32) -> Range<usize> {
        self.starts[entity as usize]..self.starts[entity as usize + 1]
    }

    /// The earliest and the latest time among the samples with these indexes.
    pub(crate) fn extent_ms(&self, samples: Range<usize>) -> (i64, i64) {
        let times = self.samples[samples].iter().map(|sample| sample.time_ms);
        times.fold((i64::MAX, i64::MIN), |(first, last), time| (first.min(time), last.max(time)))
    }

    /// Like [`Self::extent_ms`], but ignores a first or last sample that is far from the rest,
    /// since its date is probably wrong.
    pub(crate) fn covered_ms(&self, samples: Range<usize>) -> (i64, i64) {
        /// With fewer samples than this, none is treated as an outlier.
        const MIN_SAMPLES: usize = 20;
        /// An outlier must be further than this from the other samples.
        const MIN_GAP_MS: i64 = 20 * 3_600_000;
        let (first_ms, last_ms) = self.extent_ms(samples.clone());
        let mut times = Vec::from_iter(self.samples[samples].iter().map(|sample| sample.time_ms));
        let Some(last) = times.len().checked_sub(2).filter(|_| times.len() >= MIN_SAMPLES) else {
            return (first_ms, last_ms);
        };
        let [second_ms, next_to_last_ms] = [1, last].map(|at| *times.select_nth_unstable(at).1);
        let is_far = |gap_ms: i64| gap_ms > MIN_GAP_MS.max(10 * (next_to_last_ms - second_ms));
        let start_ms = if is_far(second_ms - first_ms) { second_ms } else { first_ms };
        (start_ms, if is_far(last_ms - next_to_last_ms) { next_to_last_ms } else { last_ms })
    }

    pub(crate) fn entity_of(&self, alarm: ScoredAlarm) -> u32 {
        self.samples[alarm.sample as usize].entity
    }

    /// Runs the program over the timeline, and collects its matches.
    pub(crate) fn alarms(&self, isolated: &Program) -> Vec<ScoredAlarm> {
        let mut alarms = Vec::new();
        self.run(isolated, |alarm, _| alarms.push(alarm));
        alarms
    }

    /// Runs the engine from an empty state, and passes on each match with its columns. An eviction
    /// or a fault sets [`Self::was_limited`].
    pub(crate) fn run(&self, isolated: &Program, on_match: impl FnMut(ScoredAlarm, &[Value])) {
        self.run_while(|| true, isolated, on_match);
    }

    /// Like [`Self::run`], but stops once `should_continue` returns false.
    pub(crate) fn run_while(
        &self,
        should_continue: impl Fn() -> bool,
        isolated: &Program,
        mut on_match: impl FnMut(ScoredAlarm, &[Value]),
    ) {
        let sources: Vec<_> =
            isolated.rules().iter().map(|rule| self.entities.location_in(rule)).collect();
        let mut engine = Engine::new(isolated, &Default::default());
        let mut latest = 0;
        for (record, sample) in self.records().take_while(|_| should_continue()) {
            engine.handle(record, &mut |output| {
                let row = match output {
                    Output::Match(row) => row,
                    Output::Eviction { .. } | Output::Fault(_) => {
                        return self.was_limited.store(true, Ordering::Relaxed);
                    }
                    _ => return,
                };
                // A match that is dated before this record came from a timer, so it does not belong
                // to this record's sample.
                let current = sample.filter(|_| row.time >= record.time);
                let near = self.samples[current.unwrap_or(latest) as usize];
                let entity = self.entities.of_row(&row, sources[row.rule], near.entity);
                let alarm = match current {
                    Some(sample) if entity == near.entity => {
                        ScoredAlarm { time_ms: near.time_ms, sample }
                    }
                    _ => self.alarm_between_samples(entity, row.time.millis()),
                };
                on_match(alarm, row.values);
            });
            latest = sample.unwrap_or(latest);
        }
    }

    /// Makes the alarm for a match that no sample caused, such as a timer's. It is assigned to the
    /// entity's last sample up to `time_ms`, or else to its first sample.
    fn alarm_between_samples(&self, entity: u32, time_ms: i64) -> ScoredAlarm {
        let own = self.samples_of(entity);
        let earlier = self.samples[own.clone()].partition_point(|s| s.time_ms <= time_ms);
        ScoredAlarm { time_ms, sample: (own.start + earlier.saturating_sub(1)) as u32 }
    }
}

/// Sorted times of samples or alarms, used to find the first one that lies within a label.
pub(crate) struct TimeIndex {
    by_entity: Vec<(u32, i64)>,
    by_time: Vec<i64>,
}

impl TimeIndex {
    pub(crate) fn new(times: impl Iterator<Item = Sample>) -> Self {
        let mut by_entity: Vec<_> = times.map(|moment| (moment.entity, moment.time_ms)).collect();
        let mut by_time: Vec<_> = by_entity.iter().map(|&(_, time_ms)| time_ms).collect();
        by_entity.sort();
        by_time.sort();
        Self { by_entity, by_time }
    }

    /// The earliest indexed time within the label's period. If the label names an entity, only that
    /// entity's times count.
    pub(crate) fn first_in(&self, label: &ResolvedLabel) -> Option<i64> {
        let next = match label.entity {
            Some(entity) => {
                let at = self.by_entity.partition_point(|&found| found < (entity, label.start_ms));
                self.by_entity.get(at).filter(|found| found.0 == entity).map(|found| found.1)
            }
            None => {
                self.by_time.get(self.by_time.partition_point(|&t| t < label.start_ms)).copied()
            }
        };
        next.filter(|&time_ms| time_ms <= label.end_ms)
    }
}

/// The periods that labels cover, as sorted `(entity, start_ms, end_ms)`. An entity of `None` means
/// all entities. Overlapping labels of one entity are merged.
pub(crate) struct LabelledSpans(Vec<(Option<u32>, i64, i64)>);

impl LabelledSpans {
    pub(crate) fn new(labels: &[ResolvedLabel<'_>]) -> Self {
        let mut spans: Vec<_> = labels.iter().map(|l| (l.entity, l.start_ms, l.end_ms)).collect();
        spans.sort_unstable();
        spans.dedup_by(|next, kept| {
            let overlaps = next.0 == kept.0 && next.1 <= kept.2;
            if overlaps {
                kept.2 = kept.2.max(next.2);
            }
            overlaps
        });
        Self(spans)
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// The index of the span that contains this time for this entity.
    pub(crate) fn span_at(&self, entity: u32, time_ms: i64) -> Option<usize> {
        [Some(entity), None].into_iter().find_map(|owner| {
            let after = self.0.partition_point(|span| (span.0, span.1) <= (owner, time_ms));
            after.checked_sub(1).filter(|&at| self.0[at].0 == owner && time_ms <= self.0[at].2)
        })
    }
}
