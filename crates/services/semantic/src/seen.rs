//! A bounded set of the digests seen lately. Its times are uptimes, so an outage forgets nothing.

use std::collections::VecDeque;

use hashbrown::HashSet;
use portent_alarm::over_share;
use portent_proto::state::v1::SeenDigests;

pub(crate) const WINDOW_MS: i64 = 3_600_000;
pub(crate) const MAX_DIGESTS: usize = 1_000_000;

/// Digests are forgotten a span at a time. A span ends at this age or this size.
pub(crate) const SPAN_MS: i64 = 10_000;
const SPAN_DIGESTS: usize = 10_000;

/// Stands for an entity, in few bits since each digest has one.
pub(crate) type Owner = u16;

#[derive(Default)]
pub(crate) struct Seen {
    all: HashSet<u64>,
    /// The oldest is first.
    spans: VecDeque<Span>,
    /// By owner, how many digests it has.
    holdings: Vec<u32>,
}

struct Span {
    since_ms: i64,
    digests: Vec<(Owner, u64)>,
}

impl Seen {
    /// Keeps the newest `most` of spans that come in any order.
    pub(crate) fn of(mut spans: Vec<SeenDigests>, most: usize) -> Self {
        spans.sort_by_key(|span| span.since_ms);
        let mut seen = Self::default();
        for SeenDigests { since_ms, digests, owners } in spans {
            let mut owners = owners.as_chunks().0.iter().map(|it| Owner::from_le_bytes(*it));
            let owned = digests.into_iter().map(|it| (owners.next().unwrap_or_default(), it));
            let digests = owned.filter(|(owner, digest)| seen.admit(*owner, *digest)).collect();
            let span = Span { since_ms, digests };
            seen.spans.extend((!span.digests.is_empty()).then_some(span));
            seen.limit_to(most);
        }
        seen
    }

    pub(crate) fn save(&self) -> Vec<SeenDigests> {
        let save = |Span { since_ms, digests }: &Span| SeenDigests {
            since_ms: *since_ms,
            digests: digests.iter().map(|(_, digest)| *digest).collect(),
            owners: digests.iter().flat_map(|(owner, _)| owner.to_le_bytes()).collect(),
        };
        self.spans.iter().map(save).collect()
    }

    #[inline]
    pub(crate) fn contains(&self, digest: u64) -> bool {
        self.all.contains(&digest)
    }

    /// Says whether it is new.
    #[inline]
    pub(crate) fn insert(&mut self, owner: Owner, digest: u64, now_ms: i64) -> bool {
        if !self.admit(owner, digest) {
            return false;
        }
        match self.spans.back_mut() {
            Some(Span { since_ms, digests })
                if now_ms - *since_ms < SPAN_MS && digests.len() < SPAN_DIGESTS =>
            {
                digests.push((owner, digest))
            }
            _ => self.spans.push_back(Span { since_ms: now_ms, digests: vec![(owner, digest)] }),
        }
        true
    }

    /// Counts a digest that is new, for the caller to put in a span.
    #[inline]
    fn admit(&mut self, owner: Owner, digest: u64) -> bool {
        let is_new = self.all.insert(digest);
        if self.holdings.is_empty() {
            self.holdings = vec![0; 1 << Owner::BITS];
        }
        self.holdings[usize::from(owner)] += u32::from(is_new);
        is_new
    }

    /// When the oldest that it has may have come.
    pub(crate) fn since_ms(&self) -> Option<i64> {
        self.spans.front().map(|span| span.since_ms)
    }

    /// Forgets what has left the window. Returns how many more had to go to stay in the limit.
    pub(crate) fn forget_old(&mut self, now_ms: i64) -> usize {
        let is_old = |span: &&Span| span.since_ms <= now_ms - WINDOW_MS - SPAN_MS;
        let old = self.spans.iter().take_while(is_old).map(|span| span.digests.len()).sum();
        self.forget_oldest(old, None);
        self.limit_to(MAX_DIGESTS)
    }

    /// An owner that is over its share pays alone. Returns how many have gone.
    fn limit_to(&mut self, most: usize) -> usize {
        let before = self.all.len();
        while self.all.len() >= most.saturating_add(SPAN_DIGESTS) {
            let holdings = (0..=Owner::MAX).zip(self.holdings.iter().map(|held| *held as usize));
            let culprit = over_share(holdings.filter(|(_, held)| *held > 0));
            self.forget_oldest(SPAN_DIGESTS, culprit.map(|(owner, _)| owner));
        }
        before - self.all.len()
    }

    /// Up to so many, of one owner or of any.
    fn forget_oldest(&mut self, mut count: usize, liable: Option<Owner>) {
        let is_liable = |owner: Owner| liable.is_none_or(|liable| liable == owner);
        let mut index = 0;
        while count > 0
            && let Some(Span { digests, .. }) = self.spans.get_mut(index)
        {
            let before = digests.len();
            for (owner, digest) in digests.extract_if(.., |it| is_liable(it.0)).take(count) {
                self.all.remove(&digest);
                self.holdings[usize::from(owner)] -= 1;
            }
            count -= before - digests.len();
            digests.shrink_to_fit();
            if digests.is_empty() { _ = self.spans.remove(index) } else { index += 1 }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SPAN: u64 = SPAN_DIGESTS as u64;

    #[test]
    fn at_the_limit_the_oldest_go_first() {
        let mut seen = Seen::default();
        (0..4 * SPAN).for_each(|digest| _ = seen.insert(digest as Owner % 100, digest, 0));
        let copy = Seen::of(seen.save(), 3 * SPAN_DIGESTS);
        assert_eq!(seen.limit_to(3 * SPAN_DIGESTS), SPAN_DIGESTS);
        assert!(seen.contains(SPAN) && !seen.contains(SPAN - 1));
        assert_eq!(copy.save(), seen.save());
    }

    #[test]
    fn an_owner_that_is_over_its_share_loses_its_own_oldest() {
        let mut seen = Seen::default();
        (0..1_000).for_each(|digest| _ = seen.insert(1 + digest as Owner % 100, digest, 0));
        (1_000..5 * SPAN).for_each(|digest| _ = seen.insert(0, digest, 0));
        let seen = Seen::of(seen.save(), 2 * SPAN_DIGESTS);
        assert!((0..1_000).chain(4 * SPAN..5 * SPAN).all(|digest| seen.contains(digest)));
        assert!(!seen.contains(1_000) && seen.all.len() < 3 * SPAN_DIGESTS);
    }
}
