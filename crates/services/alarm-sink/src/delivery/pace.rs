//! A circuit breaker, which limits the requests to a destination that is failing.

use std::ops::RangeInclusive;

use super::schedule::Order;
use crate::destination::{Failure, FailureKind};

const PAUSES_MS: RangeInclusive<i64> = 250..=30_000;
const LONGEST_RETRY_AFTER_MS: u128 = 3_600_000;

/// After this many rejections in a row, delivery pauses for the shortest delay. The destination may
/// be overloaded, but the updates may also just be bad, and longer pauses would then hold up the
/// good ones.
const RUN_OF_REJECTIONS: u32 = 32;

/// After an outage, allows one request at a time, at growing intervals, until the destination
/// answers.
#[derive(Default)]
pub(super) struct Pace {
    outages_in_a_row: u32,
    rejections_in_a_row: u32,
    resume_ms: i64,
    is_gone: bool,
}

impl Pace {
    pub(super) fn resuming_at(resume_ms: i64) -> Self {
        Self { resume_ms, ..Self::default() }
    }

    pub(super) fn resume_ms(&self) -> i64 {
        self.resume_ms
    }

    pub(super) fn is_up(&self) -> bool {
        self.outages_in_a_row == 0 && !self.is_gone
    }

    /// How to pick the next update. Bad updates can look like an outage, so a failing destination
    /// is probed with those that have failed least.
    pub(super) fn order(&self) -> Order {
        let accepts = self.is_up() && self.rejections_in_a_row < RUN_OF_REJECTIONS;
        if accepts { Order::HighestLevel } else { Order::FewestFailures }
    }

    /// How many requests may be under way.
    pub(super) fn allowance(&self, concurrency: usize, now_ms: i64) -> usize {
        match self.outages_in_a_row {
            _ if self.is_gone || now_ms < self.resume_ms => 0,
            0 => concurrency,
            _ => 1,
        }
    }

    /// Notes the outcome of a request that began at `sent_ms`.
    pub(super) fn note(&mut self, failure: Option<&Failure>, sent_ms: i64, now_ms: i64) {
        // Requests that were in flight together when an outage began count as one failure.
        let is_news = sent_ms >= self.resume_ms;
        match failure {
            Some(Failure { kind: FailureKind::Gone, .. }) => self.is_gone = true,
            Some(failure @ Failure { kind: FailureKind::Unavailable, .. }) => {
                self.outages_in_a_row = self.outages_in_a_row.saturating_add(is_news.into());
                let pause_ms = backoff_ms(self.outages_in_a_row, PAUSES_MS, failure);
                self.resume_ms = self.resume_ms.max(now_ms + pause_ms);
            }
            Some(Failure { kind: FailureKind::Rejected, .. }) => {
                self.outages_in_a_row = 0;
                self.rejections_in_a_row = self.rejections_in_a_row.wrapping_add(1);
                if self.rejections_in_a_row.is_multiple_of(RUN_OF_REJECTIONS) {
                    self.resume_ms = self.resume_ms.max(now_ms + PAUSES_MS.start());
                }
            }
            None => (self.outages_in_a_row, self.rejections_in_a_row) = (0, 0),
        }
    }
}

/// The delay after `failures` failures: the backoff less up to a quarter of jitter, or the
/// destination's `Retry-After` if that is longer.
pub(super) fn backoff_ms(failures: u32, bounds: RangeInclusive<i64>, last: &Failure) -> i64 {
    let doubled = (bounds.start() << failures.saturating_sub(1).min(20)).min(*bounds.end());
    let asked = last.retry_after.map_or(0, |wait| wait.as_millis().min(LONGEST_RETRY_AFTER_MS));
    fastrand::i64(doubled * 3 / 4..=doubled).max(asked as i64)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn outage(seconds: Option<u64>) -> Failure {
        let retry_after = seconds.map(Duration::from_secs);
        Failure { kind: FailureKind::Unavailable, reason: String::new(), retry_after }
    }

    #[test]
    fn an_outage_is_probed_by_one_request_at_a_time() {
        let mut pace = Pace::default();
        (0..32).for_each(|_| pace.note(Some(&outage(None)), 0, 10));
        assert_eq!([pace.allowance(32, 100), pace.allowance(32, 260)], [0, 1]);
        pace.note(Some(&outage(Some(60))), 260, 300);
        assert_eq!([pace.allowance(32, 60_299), pace.allowance(32, 60_300)], [0, 1]);
        pace.note(None, 60_300, 60_310);
        assert_eq!(pace.allowance(32, 60_310), 32);
    }

    #[test]
    fn no_answer_pauses_it_for_ever() {
        assert_eq!(backoff_ms(u32::MAX, PAUSES_MS, &outage(Some(u64::MAX))), 3_600_000);
    }
}
