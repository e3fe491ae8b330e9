//! A circuit breaker, which limits the requests to a destination that is failing.

use portent_bus::Backoff;

use super::schedule::Order;
use crate::destination::http::{FailureKind, RequestFailure};

/// The shortest time for which the breaker stops requests.
const SHORTEST_PAUSE_MS: i64 = 250;
/// The pauses between requests while the destination is unavailable.
const OUTAGE_BACKOFF: Backoff = Backoff::from_millis(SHORTEST_PAUSE_MS as u64, 30_000);
/// The longest `Retry-After` that is obeyed.
const LONGEST_RETRY_AFTER_MS: u128 = 3_600_000;

/// After this many rejections in a row, delivery pauses for [`SHORTEST_PAUSE_MS`]. The destination
/// may be overloaded, but the updates may also just be invalid, and longer pauses would then delay
/// the valid ones.
const REJECTIONS_PER_PAUSE: u32 = 32;

/// While a destination is unavailable, allows one request at a time, at growing intervals, until
/// the destination answers.
#[derive(Default)]
pub(super) struct CircuitBreaker {
    /// How many tries in a row have found the destination unavailable.
    unavailable_in_a_row: u32,
    rejections_in_a_row: u32,
    /// No request starts before this time.
    pub(super) resume_ms: i64,
    /// Whether the destination has answered 410 Gone, after which this breaker allows no request.
    is_gone: bool,
}

impl CircuitBreaker {
    /// A breaker that allows no request before `resume_ms`.
    pub(super) fn resuming_at(resume_ms: i64) -> Self {
        Self { resume_ms, ..Self::default() }
    }

    pub(super) fn is_up(&self) -> bool {
        self.unavailable_in_a_row == 0 && !self.is_gone
    }

    /// The order in which to send updates. A failing destination is probed with the updates that
    /// have failed least, since updates that always fail would look like an outage.
    pub(super) fn order(&self) -> Order {
        let accepts = self.is_up() && self.rejections_in_a_row < REJECTIONS_PER_PAUSE;
        if accepts { Order::HighestLevel } else { Order::FewestFailures }
    }

    /// How many requests may be under way.
    pub(super) fn max_in_flight(&self, concurrency: usize, now_ms: i64) -> usize {
        match self.unavailable_in_a_row {
            _ if self.is_gone || now_ms < self.resume_ms => 0,
            0 => concurrency,
            _ => 1,
        }
    }

    /// Notes the outcome of a request that began at `sent_ms`. `None` is a success.
    pub(super) fn note_outcome(
        &mut self,
        failure: Option<&RequestFailure>,
        sent_ms: i64,
        now_ms: i64,
    ) {
        // A failure is new only if its request was sent after the last pause ended. So requests
        // that were in flight together when the destination went down count as one failure.
        let is_new_failure = sent_ms >= self.resume_ms;
        match failure {
            Some(RequestFailure { kind: FailureKind::Gone, .. }) => self.is_gone = true,
            Some(failure @ RequestFailure { kind: FailureKind::Unavailable, .. }) => {
                self.unavailable_in_a_row =
                    self.unavailable_in_a_row.saturating_add(is_new_failure.into());
                let pause_ms = retry_delay_ms(self.unavailable_in_a_row, OUTAGE_BACKOFF, failure);
                self.resume_ms = self.resume_ms.max(now_ms + pause_ms);
            }
            Some(RequestFailure { kind: FailureKind::Rejected, .. }) => {
                self.unavailable_in_a_row = 0;
                self.rejections_in_a_row = self.rejections_in_a_row.wrapping_add(1);
                if self.rejections_in_a_row.is_multiple_of(REJECTIONS_PER_PAUSE) {
                    self.resume_ms = self.resume_ms.max(now_ms + SHORTEST_PAUSE_MS);
                }
            }
            None => (self.unavailable_in_a_row, self.rejections_in_a_row) = (0, 0),
        }
    }
}

/// The delay after `failures` failures: the backoff, randomly shortened by up to a quarter, or the
/// destination's `Retry-After` if that is longer.
pub(super) fn retry_delay_ms(failures: u32, backoff: Backoff, last: &RequestFailure) -> i64 {
    let doubled = backoff.delay_after(failures).as_millis() as i64;
    let asked = last.retry_after.map_or(0, |wait| wait.as_millis().min(LONGEST_RETRY_AFTER_MS));
    fastrand::i64(doubled * 3 / 4..=doubled).max(asked as i64)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// A failure of an unavailable destination, with a `Retry-After` of this many seconds.
    fn outage(seconds: Option<u64>) -> RequestFailure {
        let retry_after = seconds.map(Duration::from_secs);
        RequestFailure { kind: FailureKind::Unavailable, reason: String::new(), retry_after }
    }

    #[test]
    fn an_outage_is_probed_by_one_request_at_a_time() {
        let mut breaker = CircuitBreaker::default();
        (0..32).for_each(|_| breaker.note_outcome(Some(&outage(None)), 0, 10));
        assert_eq!([breaker.max_in_flight(32, 100), breaker.max_in_flight(32, 260)], [0, 1]);
        breaker.note_outcome(Some(&outage(Some(60))), 260, 300);
        assert_eq!([breaker.max_in_flight(32, 60_299), breaker.max_in_flight(32, 60_300)], [0, 1]);
        breaker.note_outcome(None, 60_300, 60_310);
        assert_eq!(breaker.max_in_flight(32, 60_310), 32);
    }

    #[test]
    fn the_retry_delay_is_capped_even_for_a_huge_retry_after() {
        assert_eq!(retry_delay_ms(u32::MAX, OUTAGE_BACKOFF, &outage(Some(u64::MAX))), 3_600_000);
    }
}
