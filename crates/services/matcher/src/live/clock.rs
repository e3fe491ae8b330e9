//! A partition's wall clock. It reads only what is in the log, so a replay agrees.

use std::collections::VecDeque;
use std::ops::Range;

use portent_proto::DEFAULT_GRACE_MS;
use portent_proto::event::v1::EventBatch;
use serde::{Deserialize, Serialize};

pub(super) const SECOND_MS: i64 = 1_000;
pub(super) const MINUTE_MS: i64 = 60 * SECOND_MS;
pub(super) const HOUR_MS: i64 = 60 * MINUTE_MS;
pub(super) const DAY_MS: i64 = 24 * HOUR_MS;

/// A step of more than this is a clock being set, and not time passing.
pub(super) const YEAR_MS: i64 = 365 * DAY_MS;

/// The end of the year 9999. Times are held to it, so that their sums cannot overflow.
const LAST_MS: i64 = 253_402_300_799_999;

const MAX_OUTAGES: usize = 64;

/// How an entity's events reach ingest. An outage of the broker is none of the other devices'.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum WayIn {
    /// Any outage is one of this way, so it also stands for a way that is not known.
    #[default]
    Broker,
    Direct,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct WallClock {
    /// When the latest batch arrived, and by which way.
    pub(super) now_ms: i64,
    pub(super) way_in: WayIn,
    grace_ms: Option<i64>,
    /// By way in.
    downtimes: [Downtime; 2],
    /// Whether any batch has come by the broker.
    has_broker: bool,
}

/// When devices could not be heard by one way in.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Downtime {
    pub(super) total_ms: i64,
    /// The latest, oldest first.
    outages: VecDeque<Range<i64>>,
}

pub(super) fn bounded(time_ms: i64) -> i64 {
    time_ms.clamp(0, LAST_MS)
}

impl WallClock {
    pub(super) fn at(now_ms: i64, downtime_ms: i64, grace_ms: Option<i64>) -> Self {
        let downtime = Downtime { total_ms: downtime_ms, outages: VecDeque::new() };
        Self { now_ms, grace_ms, downtimes: [downtime.clone(), downtime], ..Self::default() }
    }

    /// Follows a batch whose arrival is earlier, as it is once a wrong clock has been set right.
    /// Returns whether it was.
    pub(super) fn set_back(&mut self, batch: &EventBatch) -> bool {
        let is_earlier = bounded(batch.arrival_ms) < self.now_ms;
        if is_earlier {
            self.now_ms = bounded(batch.arrival_ms);
            self.downtimes.iter_mut().for_each(|downtime| downtime.outages.clear());
        }
        is_earlier
    }

    /// Moves on to a batch's arrival. Returns how much of the step, at its end, was an outage for
    /// any of the partition's entities.
    pub(super) fn tick(&mut self, batch: &EventBatch) -> i64 {
        let step_ms = (bounded(batch.arrival_ms) - self.now_ms).max(0);
        self.now_ms += step_ms;
        self.grace_ms = batch.grace_ms.map(bounded);
        self.way_in = if batch.is_from_broker { WayIn::Broker } else { WayIn::Direct };
        self.has_broker |= batch.is_from_broker;
        let pauses_ms = [batch.paused_ms, batch.paused_ms.saturating_sub(batch.broker_only_ms)]
            .map(|paused_ms| paused_ms.clamp(0, step_ms));
        for (downtime, paused_ms) in self.downtimes.iter_mut().zip(pauses_ms) {
            downtime.add(self.now_ms - paused_ms..self.now_ms);
        }
        pauses_ms[self.weakest_way_in() as usize]
    }

    /// The one whose outages include those of all the partition's entities.
    fn weakest_way_in(&self) -> WayIn {
        if self.has_broker { WayIn::Broker } else { WayIn::Direct }
    }

    #[inline]
    pub(super) fn downtime(&self, way_in: WayIn) -> &Downtime {
        &self.downtimes[way_in as usize]
    }

    /// Takes in that another partition's entities may join this one's.
    pub(super) fn merge(&mut self, other: &Self) {
        self.has_broker |= other.has_broker;
    }

    /// The least that timers wait for events which may be on their way.
    #[inline]
    pub(super) fn grace_ms(&self) -> i64 {
        self.grace_ms.unwrap_or(DEFAULT_GRACE_MS)
    }
}

impl Downtime {
    fn add(&mut self, outage: Range<i64>) {
        if !outage.is_empty() {
            self.total_ms += outage.end - outage.start;
            let continued = self.outages.pop_back_if(|last| last.end == outage.start);
            self.outages.push_back(continued.map_or(outage.start, |last| last.start)..outage.end);
            self.outages.drain(..self.outages.len().saturating_sub(MAX_OUTAGES));
        }
    }

    #[inline]
    pub(super) fn has_outage_after(&self, time_ms: i64) -> bool {
        self.outages.back().is_some_and(|last| last.end > time_ms)
    }

    /// Those of which more than half lies in a stretch of time.
    pub(super) fn outages_in(&self, stretch: Range<i64>) -> Vec<Range<i64>> {
        let is_mostly_in = |outage: &&Range<i64>| {
            let shared_ms = outage.end.min(stretch.end) - outage.start.max(stretch.start);
            2 * shared_ms > outage.end - outage.start
        };
        self.outages.iter().filter(is_mostly_in).cloned().collect()
    }
}
