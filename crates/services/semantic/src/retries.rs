//! Tells a retry from a new reading, by a digest of the reading.
//!
//! An id alone is not enough, since devices' counters restart and wrap. A retry repeats the entity,
//! the id, the type, the values and, if the sender gave one, the time. A reading is **undated** if
//! its sender gave no time. Times here are **uptimes**, which do not count outages.

use std::collections::BTreeMap;
use std::sync::Arc;

use portent_event::{Reading, Shape, Value};
use portent_proto::state::v1::{CounterRestarts, RetryState, SeenDigests, SemanticState};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128_with_seed};

use crate::recent_digests::{BUCKET_MS, EntityHash, RecentDigests, WINDOW_MS};

/// How long the digests in a checkpoint of format 1 stay valid. That format hashed only the id, so
/// within this time any reading with a known id counts as a retry.
const BARE_ID_WINDOW_MS: i64 = 10 * 60_000;

/// The size of the cache of shapes (type and field names). It is bounded because a sender can put
/// any number of shapes in a batch.
const MAX_SHAPES: usize = 16;

/// Remembers recent readings that have ids, to recognise their retries.
#[derive(Default)]
pub(crate) struct RetryFilter {
    seen: RecentDigests,
    /// How often each entity's counter of message ids has restarted, by the entity's digest. Only
    /// for readings that the sender did not date.
    restarts: BTreeMap<u64, CounterRestarts>,
    /// Until this uptime, `seen` may hold digests from an old checkpoint (format 1), which cover
    /// only the id.
    bare_ids_until_ms: i64,
    /// The digest of the id of this batch's last undated reading. Consecutive readings with one id
    /// came in the same message, so the repeated id does not mean that a counter has restarted.
    previous_id: Option<u64>,
    /// A cache of recent shapes, each with the digests of its type name and then of its fields.
    shapes: Vec<(Arc<Shape>, Vec<u64>)>,
}

/// Combines a digest with another number into a new digest.
#[inline]
fn mix(digest: u64, more: u64) -> u64 {
    xxh3_64_with_seed(&more.to_le_bytes(), digest)
}

/// Combines a digest with a value into a new digest.
fn mix_value(digest: u64, value: &Value) -> u64 {
    match value {
        Value::Bool(value) => mix(!digest, u64::from(*value)),
        Value::Int(value) => mix(digest, value.cast_unsigned()),
        Value::Double(value) => mix(digest, value.to_bits()),
        Value::Text(text) => xxh3_64_with_seed(text.as_bytes(), digest),
        Value::List(items) => items.iter().fold(mix(digest, items.len() as u64), mix_value),
        _ => digest,
    }
}

/// A partition's saved digests, converted to the current format.
fn migrated(state: &SemanticState) -> RetryState {
    let mut retries = state.retries.clone().unwrap_or_default();
    for bucket in &state.seen {
        let left_ms = BARE_ID_WINDOW_MS - (state.arrival_ms - bucket.since_ms).max(0);
        let digests = bucket.digests.as_chunks().0.iter().map(|it| u128::from_le_bytes(*it) as u64);
        let since_ms = state.uptime_ms + left_ms - WINDOW_MS;
        let digests = digests.collect();
        retries.seen.push(SeenDigests { since_ms, digests, ..Default::default() });
        retries.bare_ids_until_ms = state.uptime_ms + BARE_ID_WINDOW_MS + BUCKET_MS;
    }
    retries
}

impl RetryFilter {
    pub(crate) fn restore(state: &SemanticState) -> Self {
        Self::merged(std::slice::from_ref(state), state.uptime_ms, usize::MAX)
    }

    /// Merges the saved states of several partitions, and keeps about the newest `most` digests.
    /// Their ages are preserved, relative to the new partition's `uptime_ms`.
    pub(crate) fn merged(states: &[SemanticState], uptime_ms: i64, most: usize) -> Self {
        let (mut all, mut buckets) = (Self::default(), Vec::new());
        for state in states {
            let own = migrated(state);
            let ahead_ms = uptime_ms - state.uptime_ms;
            let shift = |bucket: SeenDigests| SeenDigests {
                since_ms: bucket.since_ms + ahead_ms,
                ..bucket
            };
            buckets.extend(own.seen.into_iter().map(shift));
            for (entity, mut restarts) in own.restarts {
                restarts.heard_ms += ahead_ms;
                // After an earlier repartition, several partitions may have counted the restarts of
                // one entity's message ids. Keep the highest count.
                let known = all.restarts.entry(entity).or_insert(restarts);
                *known = std::cmp::max_by_key(*known, restarts, |it| (it.count, it.heard_ms));
            }
            if own.bare_ids_until_ms > state.uptime_ms {
                all.bare_ids_until_ms = all.bare_ids_until_ms.max(own.bare_ids_until_ms + ahead_ms);
            }
        }
        Self { seen: RecentDigests::of(buckets, most), ..all }
    }

    pub(crate) fn save(&self) -> RetryState {
        let (restarts, bare_ids_until_ms) = (self.restarts.clone(), self.bare_ids_until_ms);
        RetryState { seen: self.seen.save(), restarts, bare_ids_until_ms }
    }

    /// Prepares for a batch by expiring old digests. Returns how many unexpired digests had to be
    /// evicted to stay within the limit.
    pub(crate) fn begin_batch(&mut self, now_ms: i64) -> usize {
        self.previous_id = None;
        let before_ms = self.seen.since_ms();
        let forgotten_early = self.seen.prune(now_ms);
        if self.seen.since_ms() != before_ms {
            let since_ms = self.seen.since_ms().unwrap_or(i64::MAX);
            self.restarts.retain(|_, restarts| restarts.heard_ms >= since_ms);
        }
        forgotten_early
    }

    /// Records a reading, and returns true unless it is a retry. A reading without an id is never a
    /// retry. `is_dated` says whether the sender gave the reading's time.
    #[inline]
    pub(crate) fn insert(
        &mut self,
        (reading, values): (&Reading, &[Value]),
        is_dated: bool,
        now_ms: i64,
    ) -> bool {
        let Some(shape) = reading.shape.as_ref().filter(|_| !reading.id.is_empty()) else {
            return true;
        };
        let entity = xxh3_64(reading.entity.as_bytes());
        let id = xxh3_128_with_seed(reading.id.as_bytes(), entity) as u64;
        if now_ms < self.bare_ids_until_ms && self.seen.contains(id) {
            return false;
        }
        let names = self.name_digests(shape);
        let time_ms = reading.time.millis();
        // Sum the fields' digests, so that their order does not matter. Skip a field that holds the
        // reading's time, which differs in the retry of an undated reading.
        let fields = names[1..].iter().zip(values);
        let content = fields
            .filter(|(_, value)| !value.is_null() && value.as_int() != Some(time_ms))
            .fold(0, |sum: u64, (name, value)| sum.wrapping_add(mix_value(*name, value)));
        let id = mix(id, names[0]);
        if is_dated {
            let digest = mix(mix(id, time_ms.cast_unsigned()), content);
            self.seen.insert(entity as EntityHash, digest, now_ms)
        } else {
            self.insert_undated(entity, id, content, now_ms)
        }
    }

    /// Records an undated reading, given the digests of its entity, id and values, and returns
    /// whether it is new. A known id with the same values is a retry. A known id with other values
    /// shows that the entity's counter of ids has restarted, so later readings are not compared
    /// with those from before the restart.
    fn insert_undated(&mut self, entity: u64, id: u64, content: u64, now_ms: i64) -> bool {
        let owner = entity as EntityHash;
        let shares_message = self.previous_id.replace(id) == Some(id);
        let mut count = self.restarts.get(&entity).map_or(0, |restarts| restarts.count);
        if self.seen.contains(mix(mix(id, count), content)) {
            return false;
        }
        if !self.seen.insert(owner, mix(id, count), now_ms) && !shares_message {
            count += 1;
            self.seen.insert(owner, mix(id, count), now_ms);
        }
        if count > 0 {
            self.restarts.insert(entity, CounterRestarts { count, heard_ms: now_ms });
        }
        self.seen.insert(owner, mix(mix(id, count), content), now_ms);
        true
    }

    /// The digests of a shape's type name, and then of its field names.
    #[inline]
    fn name_digests(&mut self, shape: &Arc<Shape>) -> &[u64] {
        let known = self.shapes.iter().rposition(|(known, _)| Arc::ptr_eq(known, shape));
        let at = known.unwrap_or_else(|| {
            if self.shapes.len() == MAX_SHAPES {
                self.shapes.clear();
            }
            let names = [&shape.ty].into_iter().chain(&shape.fields);
            self.shapes.push((shape.clone(), names.map(|it| xxh3_64(it.as_bytes())).collect()));
            self.shapes.len() - 1
        });
        &self.shapes[at].1
    }
}

#[cfg(test)]
mod tests {
    use portent_event::Timestamp;
    use portent_proto::state::v1::SeenIds;

    use super::*;

    /// A test reading: its entity, its id, the time that the sender gave (if any), and its value.
    type TestReading<'a> = (&'a str, &'a str, Option<i64>, i64);

    /// Restores a partition, sends it a batch at the uptime `now_ms`, and counts the new readings.
    fn send(state: &mut SemanticState, now_ms: i64, batch: &[TestReading]) -> usize {
        let mut retries = RetryFilter::restore(state);
        assert_eq!(retries.begin_batch(now_ms), 0);
        let is_new = |(entity, id, time_ms, value): &&TestReading| {
            let time = Timestamp::from_millis(1_000_000 + time_ms.unwrap_or(now_ms));
            let mut reading = Reading::new(time, Shape::new("Up", ["time", "c"]));
            (reading.entity, reading.id) = ((*entity).into(), (*id).into());
            let values = [time.millis(), *value].map(Value::Int);
            retries.insert((&reading, &values), time_ms.is_some(), now_ms)
        };
        let new = batch.iter().filter(is_new).count();
        let retries = Some(retries.save());
        *state = SemanticState { retries, uptime_ms: now_ms, ..SemanticState::default() };
        new
    }

    /// Sends each reading in a batch of its own, and returns whether it was new.
    fn one_by_one<const N: usize>(readings: [TestReading; N]) -> [bool; N] {
        let (mut state, mut now_ms) = (SemanticState::default(), 0..);
        readings.map(|reading| send(&mut state, now_ms.next().unwrap(), &[reading]) == 1)
    }

    #[test]
    fn a_retry_is_recognised_for_an_hour() {
        let (dated, without_id) = (("T1", "7", Some(0), 1), ("T1", "", None, 1));
        let batch = [dated, ("T2", "7", None, 1), ("T", "17", None, 1), without_id];
        let state = &mut SemanticState::default();
        let new = [0, WINDOW_MS, WINDOW_MS + BUCKET_MS].map(|now_ms| send(state, now_ms, &batch));
        assert_eq!(new, [4, 1, 4]);
    }

    #[test]
    fn a_known_id_with_another_time_or_value_is_new_and_its_own_retry_is_recognised() {
        let readings = [(1, 20), (2, 20), (1, 45), (1, 20), (2, 20), (1, 45)];
        let new = one_by_one(readings.map(|(time_ms, value)| ("T1", "1", Some(time_ms), value)));
        assert_eq!(new, [true, true, true, false, false, false]);
    }

    #[test]
    fn after_an_id_counter_restarts_an_undated_reading_may_repeat_an_old_id_and_value() {
        let readings = [("1", 0), ("2", 0), ("1", 0), ("1", 5), ("2", 0), ("2", 0), ("1", 0)];
        let new = one_by_one(readings.map(|(id, value)| ("T1", id, None, value)));
        assert_eq!(new, [true, true, false, true, true, false, true]);
    }

    #[test]
    fn several_readings_with_the_same_message_id_are_each_accepted_once() {
        let state = &mut SemanticState::default();
        let batch = [1, 2].map(|it| ("T1", "7", None, it));
        assert_eq!([0, 1].map(|now_ms| send(state, now_ms, &batch)), [2, 0]);
    }

    #[test]
    fn the_digest_ignores_the_order_of_fields_but_not_their_names() {
        let mut retries = RetryFilter::default();
        let readings = [(["a", "b"], [1, 2]), (["b", "a"], [2, 1]), (["b", "a"], [1, 2])];
        let new = readings.map(|(names, values)| {
            let mut reading = Reading::new(Timestamp::default(), Shape::new("Up", names));
            reading.id = "7".into();
            retries.insert((&reading, &values.map(Value::Int)), true, 0)
        });
        assert_eq!(new, [true, false, true]);
    }

    #[test]
    fn an_id_from_a_checkpoint_of_format_1_is_remembered_until_it_is_ten_minutes_old() {
        let digests = xxh3_128_with_seed(b"7", xxh3_64(b"T1")).to_le_bytes().to_vec().into();
        let seen = vec![SeenIds { since_ms: 9_000_000, digests }];
        let state = &mut SemanticState { arrival_ms: 9_060_000, seen, ..Default::default() };
        let new = [0, 540_000, 550_000].map(|now_ms| send(state, now_ms, &[("T1", "7", None, 1)]));
        assert_eq!(new, [0, 0, 1]);
    }

    #[test]
    fn merging_partitions_preserves_the_age_of_each_digest() {
        let mut states = [(); 2].map(|()| SemanticState::default());
        send(&mut states[0], 0, &[("T1", "7", None, 1)]);
        send(&mut states[0], 1, &[("T1", "7", None, 2)]);
        let uptime_ms = 5 * WINDOW_MS;
        send(&mut states[1], uptime_ms, &[("T2", "7", Some(0), 1)]);
        let retries = Some(RetryFilter::merged(&states, uptime_ms, 100).save());
        let target = &mut SemanticState { retries, uptime_ms, ..SemanticState::default() };
        let batch = [("T1", "7", None, 2), ("T2", "7", Some(0), 1)];
        assert_eq!(send(target, uptime_ms + WINDOW_MS, &batch), 0);
    }
}
