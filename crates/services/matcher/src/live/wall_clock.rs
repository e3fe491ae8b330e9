//! A partition's wall clock and its outages.
//!
//! The time comes from the arrival times stored with the batches, never from the system clock, so
//! that processing the same input again gives the same results.

use std::collections::VecDeque;
use std::ops::Range;

use portent_proto::DEFAULT_GRACE_MS;
use portent_proto::event::v1::EventBatch;
use serde::{Deserialize, Serialize};

pub(super) const SECOND_MS: i64 = 1_000;
pub(super) const MINUTE_MS: i64 = 60 * SECOND_MS;
pub(super) const HOUR_MS: i64 = 60 * MINUTE_MS;
pub(super) const DAY_MS: i64 = 24 * HOUR_MS;

/// A jump in event time of more than a year means that a device's clock was set, not that time has
/// passed.
pub(super) const YEAR_MS: i64 = 365 * DAY_MS;

/// The end of the year 9999. Times are clamped to it, so that their sums cannot overflow.
const LAST_MS: i64 = 253_402_300_799_999;

/// How many of its latest outages are remembered for each uplink.
const MAX_OUTAGES: usize = 64;

/// How an entity's events reach ingest. An outage of the MQTT broker affects only its own devices.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Uplink {
    /// Through the MQTT broker. Every outage affects this uplink, so it is the safe default.
    #[default]
    Broker,
    /// Straight to ingest, without the broker.
    Direct,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct WallClock {
    /// When the latest batch arrived.
    pub(super) now_ms: i64,
    /// How the latest batch arrived.
    pub(super) uplink: Uplink,
    grace_ms: Option<i64>,
    /// Each uplink's downtime, indexed by [`Uplink`].
    downtimes: [Downtime; 2],
    /// Whether any batch has come through the MQTT broker.
    has_broker: bool,
}

/// The times at which one uplink was down.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Downtime {
    pub(super) total_ms: i64,
    /// The most recent outages, oldest first.
    outages: VecDeque<Range<i64>>,
}

/// Clamps a time to the years 1970 to 9999.
pub(super) fn clamp_time(time_ms: i64) -> i64 {
    time_ms.clamp(0, LAST_MS)
}

impl WallClock {
    /// A clock that shows `now_ms`, with `downtime_ms` of past outages on both uplinks.
    pub(super) fn at(now_ms: i64, downtime_ms: i64, grace_ms: Option<i64>) -> Self {
        let downtime = Downtime { total_ms: downtime_ms, outages: VecDeque::new() };
        Self { now_ms, grace_ms, downtimes: [downtime.clone(), downtime], ..Self::default() }
    }

    /// If the batch's arrival is earlier than the clock, as when a wrong clock is corrected, sets
    /// the clock back and forgets the recent outages. Returns whether it did.
    pub(super) fn set_back(&mut self, batch: &EventBatch) -> bool {
        let is_earlier = clamp_time(batch.arrival_ms) < self.now_ms;
        if is_earlier {
            self.now_ms = clamp_time(batch.arrival_ms);
            self.downtimes.iter_mut().for_each(|downtime| downtime.outages.clear());
        }
        is_earlier
    }

    /// Advances the clock to a batch's arrival, and adopts its grace and uplink. Returns how many
    /// milliseconds of that advance were an outage for any of the partition's entities.
    pub(super) fn advance(&mut self, batch: &EventBatch) -> i64 {
        let elapsed_ms = (clamp_time(batch.arrival_ms) - self.now_ms).max(0);
        self.now_ms += elapsed_ms;
        self.grace_ms = batch.grace_ms.map(clamp_time);
        self.uplink = if batch.is_from_broker { Uplink::Broker } else { Uplink::Direct };
        self.has_broker |= batch.is_from_broker;
        let pauses_ms = [batch.paused_ms, batch.paused_ms.saturating_sub(batch.broker_only_ms)]
            .map(|paused_ms| paused_ms.clamp(0, elapsed_ms));
        for (downtime, paused_ms) in self.downtimes.iter_mut().zip(pauses_ms) {
            downtime.add(self.now_ms - paused_ms..self.now_ms);
        }
        pauses_ms[self.weakest_uplink() as usize]
    }

    /// Of the uplinks that this partition's entities use, the one that has the most outages.
    fn weakest_uplink(&self) -> Uplink {
        if self.has_broker { Uplink::Broker } else { Uplink::Direct }
    }

    #[inline]
    pub(super) fn downtime(&self, uplink: Uplink) -> &Downtime {
        &self.downtimes[uplink as usize]
    }

    /// Merges in whether another partition has used the broker, in a repartition.
    pub(super) fn merge(&mut self, other: &Self) {
        self.has_broker |= other.has_broker;
    }

    /// The minimum time that timers wait for events that may be in transit.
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

    /// The outages that lie more than half within the wall times `span`. They need not lie wholly
    /// within it, as `span` is only estimated from an entity's event times.
    pub(super) fn outages_in(&self, span: Range<i64>) -> Vec<Range<i64>> {
        let is_mostly_in = |outage: &&Range<i64>| {
            let shared_ms = outage.end.min(span.end) - outage.start.max(span.start);
            2 * shared_ms > outage.end - outage.start
        };
        self.outages.iter().filter(is_mostly_in).cloned().collect()
    }
}
