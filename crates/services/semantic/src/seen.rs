//! A bounded set of the digests seen lately. Its times are uptimes, so an outage forgets nothing.

use std::collections::VecDeque;

use hashbrown::HashSet;
use portent_proto::state::v1::SeenDigests;

pub(crate) const WINDOW_MS: i64 = 3_600_000;
pub(crate) const MAX_DIGESTS: usize = 1_000_000;

/// Digests are forgotten a span at a time. A span ends at this age or this size.
pub(crate) const SPAN_MS: i64 = 10_000;
const SPAN_DIGESTS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Seen {
    all: HashSet<u64>,
    /// When each span began, and its digests. The oldest is first.
    spans: VecDeque<(i64, Vec<u64>)>,
}

impl Seen {
    /// Keeps the newest `most` of spans that come in any order.
    pub(crate) fn of(mut spans: Vec<SeenDigests>, most: usize) -> Self {
        spans.sort_by_key(|span| span.since_ms);
        let mut seen = Self::default();
        for SeenDigests { since_ms, mut digests } in spans {
            digests.retain(|digest| seen.all.insert(*digest));
            seen.spans.push_back((since_ms, digests));
            seen.forget(i64::MIN, most);
        }
        seen
    }

    pub(crate) fn save(&self) -> Vec<SeenDigests> {
        let spans = self.spans.iter().cloned();
        spans.map(|(since_ms, digests)| SeenDigests { since_ms, digests }).collect()
    }

    #[inline]
    pub(crate) fn contains(&self, digest: u64) -> bool {
        self.all.contains(&digest)
    }

    /// Says whether it is new.
    #[inline]
    pub(crate) fn insert(&mut self, digest: u64, now_ms: i64) -> bool {
        if !self.all.insert(digest) {
            return false;
        }
        match self.spans.back_mut() {
            Some((since_ms, span)) if now_ms - *since_ms < SPAN_MS && span.len() < SPAN_DIGESTS => {
                span.push(digest)
            }
            _ => self.spans.push_back((now_ms, vec![digest])),
        }
        true
    }

    /// When the oldest that it has may have come.
    pub(crate) fn since_ms(&self) -> Option<i64> {
        self.spans.front().map(|(since_ms, _)| *since_ms)
    }

    /// Forgets what has left the window. Returns how many more had to go to stay in the limit.
    pub(crate) fn forget_old(&mut self, now_ms: i64) -> usize {
        self.forget(now_ms - WINDOW_MS - SPAN_MS, MAX_DIGESTS)
    }

    fn forget(&mut self, until_ms: i64, most: usize) -> usize {
        let mut forgotten_early = 0;
        while let Some((since_ms, span)) = self.spans.front() {
            if *since_ms > until_ms {
                if self.all.len() - span.len() < most {
                    break;
                }
                forgotten_early += span.len();
            }
            for digest in span {
                self.all.remove(digest);
            }
            self.spans.pop_front();
        }
        forgotten_early
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn at_the_limit_the_oldest_go_first() {
        let (mut seen, span) = (Seen::default(), SPAN_DIGESTS as u64);
        (0..4 * span).for_each(|digest| _ = seen.insert(digest, 0));
        let copy = Seen::of(seen.save(), 3 * SPAN_DIGESTS);
        assert_eq!(seen.forget(-1, 3 * SPAN_DIGESTS), SPAN_DIGESTS);
        assert!(seen.contains(span) && !seen.contains(span - 1));
        assert_eq!(copy.save(), seen.save());
    }
}
