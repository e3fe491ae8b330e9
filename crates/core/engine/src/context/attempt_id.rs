//! Deterministic ids for attempts.

use std::fmt;

use hashbrown::HashMap;
use portent_event::{Timestamp, Value};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed as digest;

/// Names one attempt of one rule, and displays as 16 hexadecimal digits.
///
/// It is a digest of the attempt's key and opening time, so it does not depend on what other keys
/// do, nor on how keys are spread over engines.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct AttemptId(u64);

impl From<u64> for AttemptId {
    fn from(id: u64) -> Self {
        Self(id)
    }
}

impl From<AttemptId> for u64 {
    fn from(id: AttemptId) -> Self {
        id.0
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// Issues a rule's attempt ids. It counts the attempts that each key opens in one instant, to keep
/// their ids distinct.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct AttemptIds {
    /// The instant that `opened_now` counts attempts for.
    now: Timestamp,
    /// How many attempts each key has opened at `now`, by a hash of the key.
    opened_now: HashMap<u64, u64>,
    /// The position of the current event among its entity's events at `now`. See
    /// [`RuleContext::ordinal`](super::RuleContext::ordinal).
    ordinal: u64,
}

impl AttemptIds {
    /// Merges in the attempt counts of another engine, whose keys may move to this one, so that no
    /// id is issued twice.
    pub(crate) fn continue_from(&mut self, other: &Self) {
        if !other.opened_now.is_empty() && (self.now < other.now || self.opened_now.is_empty()) {
            (self.now, self.opened_now) = (other.now, other.opened_now.clone());
        } else if self.now == other.now {
            self.opened_now.extend(&other.opened_now);
        }
    }

    /// Resets the attempt counts for the current time, so that replaying its events gives the same
    /// ids again.
    pub(crate) fn forget_instant(&mut self) {
        self.opened_now.clear();
    }

    /// Issues the id of a new attempt of `key` at `now`.
    pub(crate) fn next(&mut self, key: &[Value], now: Timestamp, ordinal: u64) -> AttemptId {
        if (self.now, self.ordinal) != (now, ordinal) {
            (self.now, self.ordinal) = (now, ordinal);
            self.forget_instant();
        }
        let base = key.iter().fold(digest(&now.millis().to_le_bytes(), ordinal), hash_value);
        let opened = self.opened_now.entry(base).or_default();
        *opened += 1;
        AttemptId(digest(&opened.to_le_bytes(), base))
    }
}

/// A hash that is the same for equal keys in every engine and release.
pub(crate) fn digest_of<'a>(key: impl IntoIterator<Item = &'a Value>) -> u64 {
    key.into_iter().fold(0, hash_value)
}

fn hash_value(seed: u64, value: &Value) -> u64 {
    match value {
        Value::Text(text) => digest(text.as_bytes(), seed),
        Value::Int(integer) => digest(&integer.to_le_bytes(), seed),
        Value::Double(number) if !number.is_nan() => digest(&number.to_le_bytes(), seed),
        Value::List(items) => items.iter().fold(digest(&[0xfd], seed), hash_value),
        // Hash a null, a boolean or NaN after a 0xff byte. UTF-8 has no such byte, so no text gives
        // the same input.
        other => digest(&[0xff, other.as_bool().map_or(2, u8::from), other.is_null().into()], seed),
    }
}
