//! Detects outages from the pauses between batches' arrivals, and counts the **uptime**: the time
//! that has passed without an outage.

use portent_runtime::MAX_SKEW_MS;

/// Ingest sends every partition a batch at least this often, even if it has no readings.
const TICK_MS: i64 = 1_000;

/// A pause between two arrivals that is longer than this is an outage.
const LONGEST_PAUSE_MS: i64 = 3 * TICK_MS;

/// An arrival time more than this before NATS stored its batch is assumed to be from a wrong clock.
const LONGEST_QUEUE_MS: i64 = 60_000;

/// If `Uptime::arrival_ms` is more than this ahead of NATS's clock, it is set back. With a smaller
/// lead, it stands still until later arrivals catch up.
const LONGEST_LEAD_MS: i64 = 10_000;

#[derive(Clone, Copy, Default)]
pub(crate) struct Uptime {
    /// The latest arrival time, or 0 before the first.
    pub(crate) arrival_ms: i64,
    /// When a batch last arrived at an ingest replica that was not disconnected from the MQTT
    /// broker. A long pause since then is an outage, even if other batches keep arriving.
    pub(crate) linked_ms: i64,
    /// The total time in which both ingest and the broker were up.
    pub(crate) uptime_ms: i64,
}

/// The outage, if any, that lasted until a batch's arrival.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Outage {
    /// The length of the outage, or 0 if there was none.
    pub(crate) millis: i64,
    /// The part of the outage in which only the broker was down.
    pub(crate) broker_only_ms: i64,
}

impl Uptime {
    /// Advances to a batch's arrival, and returns the outage before it. `is_cut_off` says that the
    /// batch's ingest replica was disconnected from the MQTT broker.
    ///
    /// `claimed_ms` is the arrival time by that replica's clock, which may be wrong. If it is
    /// implausible, `stored_ms` (the time at which NATS stored the batch) is used instead.
    pub(crate) fn advance(&mut self, claimed_ms: i64, stored_ms: i64, is_cut_off: bool) -> Outage {
        let plausible = stored_ms - LONGEST_QUEUE_MS..=stored_ms + MAX_SKEW_MS;
        let arrival_ms = if plausible.contains(&claimed_ms) { claimed_ms } else { stored_ms };
        if self.arrival_ms == 0 || self.arrival_ms > stored_ms + LONGEST_LEAD_MS {
            (self.arrival_ms, self.linked_ms) = (arrival_ms.max(0), arrival_ms.max(0));
        }
        let (before, now) = (self.arrival_ms, self.arrival_ms.max(arrival_ms));
        let outage_since = |up_ms: i64| {
            if now - up_ms > LONGEST_PAUSE_MS { now - before.max(up_ms + TICK_MS) } else { 0 }
        };
        let paused_ms = outage_since(self.linked_ms);
        let broker_only_ms = paused_ms - outage_since(before);
        self.arrival_ms = now;
        self.uptime_ms += now - before - paused_ms;
        if !is_cut_off {
            self.linked_ms = now;
        }
        Outage { millis: paused_ms, broker_only_ms }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds of outage before each arrival. An arrival is given as its second, and whether
    /// its replica was disconnected from the broker.
    fn outages<const N: usize>(arrivals: [(i64, bool); N]) -> [i64; N] {
        let mut time = Uptime::default();
        arrivals.map(|(second, is_cut_off)| {
            time.advance(1_000 * second, 1_000 * second, is_cut_off).millis / 1_000
        })
    }

    #[test]
    fn a_long_pause_between_arrivals_is_an_outage() {
        assert_eq!(outages([100, 103, 163, 160, 164].map(|at| (at, false))), [0, 0, 59, 0, 0]);
    }

    /// The arrival time and the uptime, in seconds, after each batch. A batch is given as the
    /// second at which it claims to have arrived, and the second at which NATS stored it.
    fn times<const N: usize>(arrivals: [(i64, i64); N]) -> [(i64, i64); N] {
        let mut time = Uptime::default();
        arrivals.map(|(claimed, stored)| {
            assert_eq!(time.advance(1_000 * claimed, 1_000 * stored, false), Outage::default());
            (time.arrival_ms / 1_000, time.uptime_ms / 1_000)
        })
    }

    #[test]
    fn an_implausible_arrival_time_is_replaced_by_the_storage_time() {
        let arrivals = [(5_000, 5_000), (8_601, 5_001), (5_002, 5_002), (1_403, 5_003)];
        assert_eq!(times(arrivals), [(5_000, 0), (5_001, 1), (5_002, 2), (5_003, 3)]);
    }

    #[test]
    fn an_arrival_time_far_ahead_of_nats_is_set_back_and_the_uptime_keeps_counting() {
        let arrivals = [(8_600, 8_600), (8_601, 8_601), (5_002, 5_002), (5_003, 5_003)];
        assert_eq!(times(arrivals), [(8_600, 0), (8_601, 1), (5_002, 1), (5_003, 2)]);
    }

    #[test]
    fn readings_from_a_replica_that_is_disconnected_from_the_broker_do_not_end_an_outage() {
        let arrivals =
            [(100, false), (102, true), (104, true), (106, true), (107, false), (108, true)];
        assert_eq!(outages(arrivals), [0, 0, 2, 2, 1, 0]);
    }

    #[test]
    fn an_outage_of_the_broker_alone_is_reported_separately() {
        let mut time = Uptime::default();
        let outages = [100, 102, 104, 106, 116].map(|second| {
            let outage = time.advance(1_000 * second, 1_000 * second, true);
            (outage.millis / 1_000, outage.broker_only_ms / 1_000)
        });
        assert_eq!(outages, [(0, 0), (0, 0), (2, 2), (2, 2), (10, 1)]);
    }
}
