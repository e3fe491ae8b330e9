//! The message ids seen lately, by which a sender's retry is known.

use std::collections::VecDeque;

use hashbrown::HashSet;
use portent_event::Reading;
use portent_proto::state::v1::SeenIds;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

const WINDOW_MS: i64 = 10 * 60_000;
const MAX_IDS: usize = 500_000;

/// Ids are forgotten a span at a time. A span ends at this age or this size.
const SPAN_MS: i64 = 10_000;
const SPAN_IDS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Ids {
    all: HashSet<u128>,
    /// When each span began, and its ids. The oldest is first.
    spans: VecDeque<(i64, Vec<u128>)>,
}

fn digests(span: &SeenIds) -> impl Iterator<Item = u128> {
    span.digests.as_chunks().0.iter().copied().map(u128::from_le_bytes)
}

impl Ids {
    /// Notes the reading's id, and says whether it is new. A reading without one always is.
    pub(crate) fn is_new(&mut self, reading: &Reading, arrival_ms: i64) -> bool {
        if reading.id.is_empty() {
            return true;
        }
        let digest = xxh3_128_with_seed(reading.id.as_bytes(), xxh3_64(reading.entity.as_bytes()));
        self.insert(digest, arrival_ms)
    }

    fn insert(&mut self, digest: u128, arrival_ms: i64) -> bool {
        if !self.all.insert(digest) {
            return false;
        }
        match self.spans.back_mut() {
            Some((since_ms, ids)) if arrival_ms - *since_ms < SPAN_MS && ids.len() < SPAN_IDS => {
                ids.push(digest)
            }
            _ => self.spans.push_back((arrival_ms, vec![digest])),
        }
        true
    }

    /// Forgets what has left the window. Returns how many more ids had to go to stay in the limit.
    pub(crate) fn forget_old(&mut self, arrival_ms: i64) -> usize {
        self.forget(arrival_ms, MAX_IDS)
    }

    fn forget(&mut self, arrival_ms: i64, most: usize) -> usize {
        let mut forgotten_early = 0;
        while let Some((since_ms, ids)) = self.spans.front() {
            if arrival_ms - since_ms < WINDOW_MS + SPAN_MS {
                if self.all.len() - ids.len() < most {
                    break;
                }
                forgotten_early += ids.len();
            }
            for digest in ids {
                self.all.remove(digest);
            }
            self.spans.pop_front();
        }
        forgotten_early
    }

    pub(crate) fn save(&self) -> Vec<SeenIds> {
        let span = |(since_ms, ids): &(i64, Vec<u128>)| SeenIds {
            since_ms: *since_ms,
            digests: ids.iter().flat_map(|digest| digest.to_le_bytes()).collect(),
        };
        self.spans.iter().map(span).collect()
    }

    /// The newest of what several partitions have saved.
    pub(crate) fn merged<'a>(
        saved: impl Iterator<Item = &'a SeenIds>,
        arrival_ms: i64,
        most: usize,
    ) -> Self {
        let (mut ids, mut spans) = (Self::default(), Vec::from_iter(saved));
        spans.sort_by_key(|span| span.since_ms);
        for span in spans {
            digests(span).for_each(|digest| _ = ids.insert(digest, span.since_ms));
            ids.forget(arrival_ms, most.min(MAX_IDS));
        }
        ids
    }

    pub(crate) fn restore(saved: &[SeenIds]) -> Self {
        let span = |span: &SeenIds| (span.since_ms, digests(span).collect());
        let spans: VecDeque<(i64, Vec<u128>)> = saved.iter().map(span).collect();
        Self { all: spans.iter().flat_map(|(_, ids)| ids).copied().collect(), spans }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(entity: &str, id: &str) -> Reading {
        let mut reading = Reading::default();
        (reading.entity, reading.id) = (entity.into(), id.into());
        reading
    }

    #[test]
    fn an_id_counts_once_for_its_entity_within_the_window() {
        let mut ids = Ids::default();
        for (entity, id) in [("T1", "7"), ("T2", "7"), ("T", "17"), ("T1", ""), ("T1", "")] {
            assert!(ids.is_new(&reading(entity, id), 0));
        }
        let mut ids = Ids::restore(&ids.save());
        assert_eq!(ids.forget_old(WINDOW_MS), 0);
        assert!(!ids.is_new(&reading("T1", "7"), WINDOW_MS));
        assert_eq!(ids.forget_old(WINDOW_MS + SPAN_MS), 0);
        assert!(ids.is_new(&reading("T1", "7"), WINDOW_MS + SPAN_MS));
    }

    #[test]
    fn at_the_limit_the_oldest_ids_go_first() {
        let mut ids = Ids::default();
        for id in 0..MAX_IDS + SPAN_IDS {
            ids.is_new(&reading("T1", &id.to_string()), 0);
        }
        assert_eq!(ids.forget_old(0), SPAN_IDS);
        assert!(!ids.is_new(&reading("T1", &SPAN_IDS.to_string()), 0));
        assert!(ids.is_new(&reading("T1", "0"), 0));
    }
}
