//! A bounded set of the digests of recent readings, for detecting retries.
//!
//! Each digest has an **owner**: a hash of the entity that sent the reading. Ages are measured in
//! **uptime** (time without outages), so nothing expires during an outage.

use std::collections::VecDeque;

use hashbrown::HashSet;
use portent_alarm::over_share;
use portent_proto::state::v1::SeenDigests;

/// How long a digest is remembered.
pub(crate) const WINDOW_MS: i64 = 3_600_000;
/// About how many digests one partition keeps before it evicts some early.
pub(crate) const MAX_DIGESTS: usize = 1_000_000;

/// Digests expire a bucket at a time. A new bucket starts when the last is this old, or holds
/// [`BUCKET_DIGESTS`] digests.
pub(crate) const BUCKET_MS: i64 = 10_000;
const BUCKET_DIGESTS: usize = 10_000;

/// A hash of an entity. It is short because one is stored with each digest.
pub(crate) type EntityHash = u16;

#[derive(Default)]
pub(crate) struct RecentDigests {
    /// Every digest in `buckets`, for fast lookup.
    all: HashSet<u64>,
    /// The digests grouped by when they were added, oldest first.
    buckets: VecDeque<DigestBucket>,
    /// How many digests each owner has, indexed by [`EntityHash`].
    counts_by_owner: Vec<u32>,
}

/// The digests added from the uptime `since_ms` on, each with its owner.
struct DigestBucket {
    since_ms: i64,
    digests: Vec<(EntityHash, u64)>,
}

impl RecentDigests {
    /// Builds a set from saved buckets in any order, and keeps about the newest `most` digests.
    pub(crate) fn of(mut buckets: Vec<SeenDigests>, most: usize) -> Self {
        buckets.sort_by_key(|bucket| bucket.since_ms);
        let mut seen = Self::default();
        for SeenDigests { since_ms, digests, owners } in buckets {
            let mut owners = owners.as_chunks().0.iter().map(|it| EntityHash::from_le_bytes(*it));
            let owned = digests.into_iter().map(|it| (owners.next().unwrap_or_default(), it));
            let digests = owned.filter(|(owner, digest)| seen.register(*owner, *digest)).collect();
            let bucket = DigestBucket { since_ms, digests };
            seen.buckets.extend((!bucket.digests.is_empty()).then_some(bucket));
            seen.limit_to(most);
        }
        seen
    }

    pub(crate) fn save(&self) -> Vec<SeenDigests> {
        let save = |DigestBucket { since_ms, digests }: &DigestBucket| SeenDigests {
            since_ms: *since_ms,
            digests: digests.iter().map(|(_, digest)| *digest).collect(),
            owners: digests.iter().flat_map(|(owner, _)| owner.to_le_bytes()).collect(),
        };
        self.buckets.iter().map(save).collect()
    }

    #[inline]
    pub(crate) fn contains(&self, digest: u64) -> bool {
        self.all.contains(&digest)
    }

    /// Adds a digest for the entity `owner`, and returns whether it is new.
    #[inline]
    pub(crate) fn insert(&mut self, owner: EntityHash, digest: u64, now_ms: i64) -> bool {
        if !self.register(owner, digest) {
            return false;
        }
        match self.buckets.back_mut() {
            Some(DigestBucket { since_ms, digests })
                if now_ms - *since_ms < BUCKET_MS && digests.len() < BUCKET_DIGESTS =>
            {
                digests.push((owner, digest))
            }
            _ => self
                .buckets
                .push_back(DigestBucket { since_ms: now_ms, digests: vec![(owner, digest)] }),
        }
        true
    }

    /// Adds a digest to `all`, and returns whether it is new. The caller must put it in a bucket.
    #[inline]
    fn register(&mut self, owner: EntityHash, digest: u64) -> bool {
        let is_new = self.all.insert(digest);
        if self.counts_by_owner.is_empty() {
            self.counts_by_owner = vec![0; 1 << EntityHash::BITS];
        }
        self.counts_by_owner[usize::from(owner)] += u32::from(is_new);
        is_new
    }

    /// The uptime at which the oldest bucket began. `None` if the set is empty.
    pub(crate) fn since_ms(&self) -> Option<i64> {
        self.buckets.front().map(|bucket| bucket.since_ms)
    }

    /// Drops the digests that are older than [`WINDOW_MS`], and then evicts down to about
    /// [`MAX_DIGESTS`]. Returns how many were evicted.
    pub(crate) fn prune(&mut self, now_ms: i64) -> usize {
        let is_old = |bucket: &&DigestBucket| bucket.since_ms <= now_ms - WINDOW_MS - BUCKET_MS;
        let old = self.buckets.iter().take_while(is_old).map(|bucket| bucket.digests.len()).sum();
        self.remove_oldest(old, None);
        self.limit_to(MAX_DIGESTS)
    }

    /// Evicts the oldest digests until about `most` are left, and returns how many it evicted. If
    /// an owner is over its share, only that owner's digests are evicted.
    fn limit_to(&mut self, most: usize) -> usize {
        let before = self.all.len();
        while self.all.len() >= most.saturating_add(BUCKET_DIGESTS) {
            let counts_by_owner =
                (0..=EntityHash::MAX).zip(self.counts_by_owner.iter().map(|held| *held as usize));
            let offender = over_share(counts_by_owner.filter(|(_, held)| *held > 0));
            self.remove_oldest(BUCKET_DIGESTS, offender.map(|(owner, _)| owner));
        }
        before - self.all.len()
    }

    /// Removes the oldest `count` digests of the owner `only`, or of any owner if that is `None`.
    fn remove_oldest(&mut self, mut count: usize, only: Option<EntityHash>) {
        let is_chosen = |owner: EntityHash| only.is_none_or(|only| only == owner);
        let mut index = 0;
        while count > 0
            && let Some(DigestBucket { digests, .. }) = self.buckets.get_mut(index)
        {
            let before = digests.len();
            for (owner, digest) in digests.extract_if(.., |it| is_chosen(it.0)).take(count) {
                self.all.remove(&digest);
                self.counts_by_owner[usize::from(owner)] -= 1;
            }
            count -= before - digests.len();
            digests.shrink_to_fit();
            if digests.is_empty() { _ = self.buckets.remove(index) } else { index += 1 }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BUCKET_LEN: u64 = BUCKET_DIGESTS as u64;

    #[test]
    fn at_the_limit_the_oldest_digests_are_evicted_first() {
        let mut seen = RecentDigests::default();
        (0..4 * BUCKET_LEN)
            .for_each(|digest| _ = seen.insert(digest as EntityHash % 100, digest, 0));
        let copy = RecentDigests::of(seen.save(), 3 * BUCKET_DIGESTS);
        assert_eq!(seen.limit_to(3 * BUCKET_DIGESTS), BUCKET_DIGESTS);
        assert!(seen.contains(BUCKET_LEN) && !seen.contains(BUCKET_LEN - 1));
        assert_eq!(copy.save(), seen.save());
    }

    #[test]
    fn an_owner_that_is_over_its_share_loses_its_own_oldest_digests() {
        let mut seen = RecentDigests::default();
        (0..1_000).for_each(|digest| _ = seen.insert(1 + digest as EntityHash % 100, digest, 0));
        (1_000..5 * BUCKET_LEN).for_each(|digest| _ = seen.insert(0, digest, 0));
        let seen = RecentDigests::of(seen.save(), 2 * BUCKET_DIGESTS);
        assert!(
            (0..1_000).chain(4 * BUCKET_LEN..5 * BUCKET_LEN).all(|digest| seen.contains(digest))
        );
        assert!(!seen.contains(1_000) && seen.all.len() < 3 * BUCKET_DIGESTS);
    }
}
