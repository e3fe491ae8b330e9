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

/// A report covers the current period and the one before.
const PERIOD_MS: i64 = 10 * MINUTE_MS;

/// The most entities named for each cause, so that many wrong dates cannot hide a late event.
const MAX_NAMED: usize = 10;

struct Metrics {
    backlog: Counter<u64>,
    wrong_dates: Counter<u64>,
    missed_watermark: Counter<u64>,
    corrected: Counter<u64>,
    cancellations: Counter<u64>,
}

static METRICS: LazyLock<Metrics> = LazyLock::new(|| {
    let make = |name, description| {
        let counter = counter(name, description);
        start_at_zero(&counter);
        counter
    };
    Metrics {
        backlog: make("portent.backlog_events", "Events that were older than the horizon"),
        wrong_dates: make("portent.wrong_dates", "Events dated long ago, or ahead of the rest"),
        missed_watermark: make(
            "portent.missed_watermark",
            "Events that came after rules across entities had passed their time",
        ),
        corrected: make("portent.corrected_events", "Events for which an entity went back"),
        cancellations: make("portent.cancellations", "Matches that later events made void"),
    }
});

/// Exports the counters as 0, so that their first increase shows.
pub(crate) fn start_metrics() {
    LazyLock::force(&METRICS);
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct LatenessStats {
    /// The number of the current period: the wall time divided by [`PERIOD_MS`].
    period: i64,
    present: Counts,
    previous: Counts,
    /// The entities to name in the report. The most recent is last.
    mistimed: VecDeque<MistimedEntity>,
}

/// The counts of one period.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Counts {
    /// A histogram of events' delays, with the bounds [`DELAY_BOUNDS_MS`].
    by_delay: [u64; DELAY_BOUNDS_MS.len() + 1],
    /// How many late events caused a correction.
    corrected: u64,
    cancellations: u64,
    /// The events that missed the watermark, by rule set and group: their count and their longest
    /// lag.
    missed: BTreeMap<(String, String), (u64, i64)>,
}

/// An entity whose events had wrong dates, or were beyond the horizon.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct MistimedEntity {
    pub(super) entity: Text,
    /// An [`UntimelyCause`].
    pub(super) cause: i32,
    pub(super) events: u64,
    /// The time of the last such event, and the wall time at which it was counted.
    pub(super) time_ms: i64,
    pub(super) arrival_ms: i64,
}

impl LatenessStats {
    /// Starts a new period, if `now_ms` is in one.
    pub(super) fn tick(&mut self, now_ms: i64) {
        let period = now_ms / PERIOD_MS;
        if period != self.period {
            let ended = std::mem::take(&mut self.present);
            self.previous = if period == self.period + 1 { ended } else { Counts::default() };
            self.period = period;
            self.mistimed.retain(|it| it.arrival_ms / PERIOD_MS + 1 >= period);
        }
    }

    #[inline]
    pub(super) fn count_event(&mut self, delay_ms: i64) {
        let index = DELAY_BOUNDS_MS.iter().take_while(|bound_ms| delay_ms > **bound_ms).count();
        self.present.by_delay[index] += 1;
    }

    pub(super) fn count_correction(&mut self, events: u64, cancellations: u64) {
        self.present.corrected += events;
        self.present.cancellations += cancellations;
        METRICS.corrected.add(events, &[]);
        METRICS.cancellations.add(cancellations, &[]);
    }

    pub(super) fn count_mistimed(&mut self, mut new: MistimedEntity) {
        let is_backlog = new.cause == i32::from(UntimelyCause::BeyondHorizon);
        let counter = if is_backlog { &METRICS.backlog } else { &METRICS.wrong_dates };
        counter.add(new.events, &[]);
        let alike = || self.mistimed.iter().enumerate().filter(|(_, it)| it.cause == new.cause);
        let own = alike().find(|(_, known)| known.entity == new.entity);
        let replaced = own.or(alike().next().filter(|_| alike().count() >= MAX_NAMED));
        new.events += own.map_or(0, |(_, known)| known.events);
        replaced.map(|(index, _)| index).and_then(|index| self.mistimed.remove(index));
        self.mistimed.push_back(new);
    }

    /// Counts an event that came after a group of rules across entities had passed its time.
    /// `lag_ms` is its arrival time minus its own.
    pub(super) fn count_missed(&mut self, rule_set: &str, group: &str, lag_ms: i64) {
        METRICS.missed_watermark.add(1, &[]);
        let (events, longest_ms) =
            self.present.missed.entry((rule_set.to_owned(), group.to_owned())).or_default();
        (*events, *longest_ms) = (*events + 1, lag_ms.max(*longest_ms));
    }

    /// The report over the last two periods. `rules_of` gives the names of the rules in a set's
    /// group, or `None` if the group is gone.
    pub(super) fn report(
        &self,
        rules_of: impl Fn(&str, &str) -> Option<Vec<String>>,
    ) -> wire::Timeliness {
        let Self { present, previous, .. } = self;
        let mut missed = previous.missed.clone();
        for (group, (events, lag_ms)) in &present.missed {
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
        let by_delay = present.by_delay.iter().zip(previous.by_delay);
        wire::Timeliness {
            events_by_delay: by_delay.map(|(now, before)| now + before).collect(),
            corrected_events: present.corrected + previous.corrected,
            cancellations: present.cancellations + previous.cancellations,
            untimely: untimely.collect(),
            missed: missed.collect(),
            ..wire::Timeliness::default()
        }
    }
}
