//! The time by NATS's clock, which is the one that all replicas can agree on.

use std::ops::RangeInclusive;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use portent_bus::now_ms;
use tokio::time::Instant;

/// A wall clock that differs from NATS's by more than this counts as wrong.
pub const MAX_SKEW_MS: i64 = 2_000;

/// This machine's wall clock, or NATS's time if the wall clock has been found wrong.
#[derive(Clone, Default)]
pub struct BusClock(Arc<Mutex<Option<BusTime>>>);

/// NATS's time `bus_ms` at the monotonic instant `at`. The current time can be derived from this
/// even if the wall clock is reset.
#[derive(Clone, Copy)]
struct BusTime {
    bus_ms: i64,
    at: Instant,
}

impl BusClock {
    /// The current time, in epoch milliseconds.
    pub fn now_ms(&self) -> i64 {
        self.bus_time().map_or_else(now_ms, |it| it.bus_ms + it.at.elapsed().as_millis() as i64)
    }

    /// Switches to NATS's time if this machine's clock is wrong, and back if it is right. NATS
    /// stored a message at `stored_ms`, and `own_ms` is that message's round trip by this machine's
    /// clock.
    pub(crate) fn compare(&self, own_ms: RangeInclusive<i64>, stored_ms: i64) {
        let (sent_ms, answered_ms) = own_ms.into_inner();
        // Ignore a slow round trip, as it gives too imprecise a measurement.
        if (0..MAX_SKEW_MS / 2).contains(&(answered_ms - sent_ms)) {
            let is_wrong = (stored_ms.clamp(sent_ms, answered_ms) - stored_ms).abs() > MAX_SKEW_MS;
            *self.bus_time() = is_wrong.then(|| BusTime { bus_ms: stored_ms, at: Instant::now() });
        }
    }

    /// Describes the wall clock's skew as the rest of a sentence that starts with a component's
    /// name ("has a clock that is …"). `None` if the clock is right.
    pub(crate) fn describe_skew(&self, host: &str) -> Option<String> {
        let skew_ms = Some(now_ms() - self.now_ms()).filter(|ms| ms.abs() > MAX_SKEW_MS)?;
        let skew =
            humantime::format_duration(Duration::from_secs((skew_ms.unsigned_abs() + 500) / 1_000));
        let side = if skew_ms > 0 { "ahead of" } else { "behind" };
        let on_host = if host.is_empty() { String::new() } else { format!(" on {host}") };
        Some(format!("has a clock{on_host} that is {skew} {side} NATS's; set the wrong one right"))
    }

    /// Locks the stored sample of NATS's time, which is `None` unless the wall clock is wrong.
    fn bus_time(&self) -> MutexGuard<'_, Option<BusTime>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_skewed_wall_clock_is_reported_and_replaced_by_nats_time_until_it_is_right() {
        let (clock, hour_ms) = (BusClock::default(), 3_600_000);
        let compare = |round_trip_ms, skew_ms| {
            let own_ms = now_ms();
            clock.compare(own_ms - round_trip_ms..=own_ms, own_ms - skew_ms);
            ((now_ms() - clock.now_ms()) as f64 / hour_ms as f64).round()
        };
        assert_eq!([compare(5_000, hour_ms), compare(10, -hour_ms)], [0.0, -1.0]);
        assert_eq!([compare(10, hour_ms), compare(5_000, 0)], [1.0, 1.0]);
        let text = clock.describe_skew("pod").unwrap();
        assert!(text.starts_with("has a clock on pod that is 1h ahead of"), "{text}");
        assert_eq!((compare(10, MAX_SKEW_MS), clock.describe_skew("pod")), (0.0, None));
    }
}
