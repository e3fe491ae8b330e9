//! State that may or may not be divided by a key.

use portent_event::Value;
use serde::{Deserialize, Serialize};

use super::keyed::Keyed;

/// A single state, or one for each value of an inner key, such as a `group by` within a rule's key.
#[derive(Serialize, Deserialize)]
pub(crate) enum MaybeKeyed<T> {
    Single(T),
    ByKey(Box<Keyed<T>>),
}

impl<T> MaybeKeyed<T> {
    pub(crate) fn new<K>(keys: &[K], single: impl FnOnce() -> T) -> Self {
        if keys.is_empty() { Self::Single(single()) } else { Self::ByKey(Box::default()) }
    }

    /// Whether there is nothing worth keeping: no keys are left, or `is_state_idle` returns true
    /// for the single state.
    #[inline]
    pub(crate) fn is_idle(&self, is_state_idle: impl FnOnce(&T) -> bool) -> bool {
        match self {
            Self::Single(state) => is_state_idle(state),
            Self::ByKey(states) => states.is_empty(),
        }
    }

    pub(crate) fn find(&self, key: &[Value]) -> Option<&T> {
        match self {
            Self::Single(state) => Some(state),
            Self::ByKey(states) => states.find(key).map(|slot| &states[slot]),
        }
    }

    /// The number of keys or, for a single state, the count that `of_state` returns for it.
    pub(crate) fn items(&self, of_state: impl Fn(&T) -> usize) -> usize {
        match self {
            Self::Single(state) => of_state(state),
            Self::ByKey(states) => states.len(),
        }
    }

    pub(crate) fn bytes(&self, of_state: impl Fn(&T) -> usize) -> usize {
        match self {
            Self::Single(state) => of_state(state),
            Self::ByKey(states) => states.bytes(of_state),
        }
    }
}
