//! The stored form of the state of an [`Enricher`](crate::Enricher) and of a liveness tracker.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The version of the stored form, written as its first byte.
const FORMAT: u8 = 2;

/// Why the saved state of an [`Enricher`](crate::Enricher) or a
/// [`LivenessTracker`](crate::LivenessTracker) cannot be restored.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// The state has this format version, which this release cannot read.
    #[error("the sensors' states have format {0}, and this release reads up to {FORMAT}")]
    Format(u8),
    /// The bytes cannot be decoded.
    #[error("the sensors' states are damaged")]
    Damaged,
}

/// Serialises a state with postcard, after one byte for the format.
pub(crate) fn save(state: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(state, vec![FORMAT]).expect("every sequence has a known length")
}

/// Deserialises a state, or gives the default for empty bytes. The caller must choose `T` to suit
/// the format version in the first byte.
pub(crate) fn restore<T: Default + DeserializeOwned>(saved: &[u8]) -> Result<T, RestoreError> {
    match saved {
        [] => Ok(T::default()),
        [1..=FORMAT, state @ ..] => postcard::from_bytes(state).or(Err(RestoreError::Damaged)),
        [format, ..] => Err(RestoreError::Format(*format)),
    }
}
