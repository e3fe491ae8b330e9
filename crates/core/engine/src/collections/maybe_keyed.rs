use portent_event::Value;
use serde::{Deserialize, Serialize};

use super::keyed::Keyed;

/// One state, or one for each value of a key within the rule's own.
#[derive(Serialize, Deserialize)]
pub(crate) enum MaybeKeyed<T> {
    Single(T),
    ByKey(Box<Keyed<T>>),
}

impl<T> MaybeKeyed<T> {
    pub(crate) fn new<K>(keys: &[K], whole: impl FnOnce() -> T) -> Self {
        if keys.is_empty() { Self::Single(whole()) } else { Self::ByKey(Box::default()) }
    }

    #[inline]
    pub(crate) fn all(&self, holds: impl FnOnce(&T) -> bool) -> bool {
        match self {
            Self::Single(state) => holds(state),
            Self::ByKey(states) => states.is_empty(),
        }
    }

    pub(crate) fn find(&self, key: &[Value]) -> Option<&T> {
        match self {
            Self::Single(state) => Some(state),
            Self::ByKey(states) => states.find(key).map(|slot| &states[slot]),
        }
    }

    /// How many keys it has, or if it has none, what its one state holds.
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
