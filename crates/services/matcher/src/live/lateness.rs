//! Counts how late a partition's events come, for `portent status` and the metrics.

use std::collections::{BTreeMap, VecDeque};
use std::sync::LazyLock;

use opentelemetry::metrics::Counter;
use portent_event::Text;
use portent_proto::DELAY_BOUNDS_MS;
use portent_proto::control::v1::{self as wire, UntimelyCause};
use portent_runtime::telemetry::{counter, start_at_zero};
use serde::{Deserialize, Serialize};

use super::wall_clock::MINUTE_MS;

/// The length of the periods in which events are counted. A report covers the latest two.
const PERIOD_MS: i64 = 10 * MINUTE_MS;

/// The most entities that a report names for each [`UntimelyCause`]. The limit is per cause, so
/// that many wrong dates cannot displace an entity with late events.
const MAX_PER_CAUSE: usize = 10;

/// The exported counters. [`METRICS`] gives the description of each.
struct LatenessMetrics {
    backlog: Counter<u64>,
    wrong_dates: Counter<u64>,
    missed_watermark: Counter<u64>,
    corrected: Counter<u64>,
    cancellations: Counter<u64>,
}

static METRICS: LazyLock<LatenessMetrics> = LazyLock::new(|| {
    let make = |name, description| {
        let counter = counter(name, description);
        start_at_zero(&counter);
        counter
    };
    LatenessMetrics {
        backlog: make("portent.backlog_events", "Events too old for a correction"),
        wrong_dates: make("portent.wrong_dates", "Events that their device dated wrongly"),
        missed_watermark: make(
            "portent.missed_watermark",
            "Events that arrived after the watermark of the rules across entities",
        ),
        corrected: make("portent.corrected_events", "Late events that caused a correction"),
        cancellations: make("portent.cancellations", "Matches that a correction cancelled"),
    }
});

/// Exports the counters with the value 0, so that monitoring can see their first increase.
pub(crate) fn start_metrics() {
    LazyLock::force(&METRICS);
}

/// A partition's counts of late and misdated events, for the current and the previous period.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct LatenessStats {
    /// The number of the current period: the wall time divided by [`PERIOD_MS`].
    period: i64,
    current: PeriodCounts,
    previous: PeriodCounts,
    /// The entities to name in the report. The most recent is last.
    mistimed: VecDeque<MistimedEntity>,
}

/// The counts of one period.
#[derive(Clone, Default, Serialize, Deserialize)]
struct PeriodCounts {
    /// A histogram of events' delays, with the bounds [`DELAY_BOUNDS_MS`].
    by_delay: [u64; DELAY_BOUNDS_MS.len() + 1],
    /// How many late events caused a correction.
    corrected: u64,
    /// How many matches those corrections cancelled.
    cancellations: u64,
    /// For each rule set and rule group: how many events came after the watermark had passed them,
    /// and the longest lag (arrival time minus event time) among those.
    missed: BTreeMap<(String, String), (u64, i64)>,
}

/// An entity whose events had wrong dates, or were beyond the horizon.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MistimedEntity {
    pub(super) entity: Text,
    /// Why the events were mistimed: an [`UntimelyCause`] as its protobuf number.
    pub(super) cause: i32,
    /// How many of its events were mistimed for that cause.
    pub(super) events: u64,
    /// The event time of the last mistimed event.
    pub(super) time_ms: i64,
    /// The wall time at which the last mistimed event was counted.
    pub(super) arrival_ms: i64,
}

impl LatenessStats {
    /// Starts a new period of counting if `now_ms` is outside the current one.
    pub(super) fn advance(&mut self, now_ms: i64) {
        let period = now_ms / PERIOD_MS;
        if period != self.period {
            let ended = std::mem::take(&mut self.current);
            self.previous = if period == self.period + 1 { ended } else { PeriodCounts::default() };
            self.period = period;
            self.mistimed.retain(|it| it.arrival_ms / PERIOD_MS + 1 >= period);
        }
    }

    #[inline]
    pub(super) fn count_event(&mut self, delay_ms: i64) {
        let index = DELAY_BOUNDS_MS.iter().take_while(|bound_ms| delay_ms > **bound_ms).count();
        self.current.by_delay[index] += 1;
    }

    pub(super) fn count_correction(&mut self, events: u64, cancellations: u64) {
        self.current.corrected += events;
        self.current.cancellations += cancellations;
        METRICS.corrected.add(events, &[]);
        METRICS.cancellations.add(cancellations, &[]);
    }

    /// Counts an entity's mistimed events, and makes it the most recent entity in the report.
    pub(super) fn count_mistimed(&mut self, mut new: MistimedEntity) {
        let is_backlog = new.cause == i32::from(UntimelyCause::BeyondHorizon);
        let counter = if is_backlog { &METRICS.backlog } else { &METRICS.wrong_dates };
        counter.add(new.events, &[]);
        let alike = || self.mistimed.iter().enumerate().filter(|(_, it)| it.cause == new.cause);
        let own = alike().find(|(_, known)| known.entity == new.entity);
        let replaced = own.or(alike().next().filter(|_| alike().count() >= MAX_PER_CAUSE));
        new.events += own.map_or(0, |(_, known)| known.events);
        replaced.map(|(index, _)| index).and_then(|index| self.mistimed.remove(index));
        self.mistimed.push_back(new);
    }

    /// Counts an event that came after a group of rules across entities had passed its time.
    /// `lag_ms` is the event's arrival time minus its event time.
    pub(super) fn count_missed(&mut self, rule_set: &str, group: &str, lag_ms: i64) {
        METRICS.missed_watermark.add(1, &[]);
        let (events, longest_ms) =
            self.current.missed.entry((rule_set.to_owned(), group.to_owned())).or_default();
        (*events, *longest_ms) = (*events + 1, lag_ms.max(*longest_ms));
    }

    /// The report over the last two periods. `rules_of` gives the names of the rules in a set's
    /// group, or `None` if the group is gone.
    pub(super) fn report(
        &self,
        rules_of: impl Fn(&str, &str) -> Option<Vec<String>>,
    ) -> wire::Timeliness {
        let Self { current, previous, .. } = self;
        let mut missed = previous.missed.clone();
        for (group, (events, lag_ms)) in &current.missed {
            let (all, longest_ms) = missed.entry(group.clone()).or_default();
            (*all, *longest_ms) = (*all + events, *lag_ms.max(longest_ms));
        }
        let missed = missed.into_iter().filter_map(|((rule_set, group), (events, lag_ms))| {
            let rules = rules_of(&rule_set, &group)?;
            Some(wire::MissedWatermark { rule_set, rules, events, longest_delay_ms: lag_ms })
        });
        let untimely = self.mistimed.iter().map(|it| {
            let MistimedEntity { cause, events, time_ms, arrival_ms, .. } = *it;
            wire::Untimely { entity: it.entity.to_string(), cause, events, time_ms, arrival_ms }
        });
        let by_delay = current.by_delay.iter().zip(previous.by_delay);
        wire::Timeliness {
            events_by_delay: by_delay.map(|(now, before)| now + before).collect(),
            corrected_events: current.corrected + previous.corrected,
            cancellations: current.cancellations + previous.cancellations,
            untimely: untimely.collect(),
            missed: missed.collect(),
            ..wire::Timeliness::default()
        }
    }
}
