//! The envelope of saved state: a format version, a checksum of the rest, and then postcard.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

const FORMAT: u8 = 2;

/// Why a saved model cannot be used.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum UnreadableModel {
    /// The bytes are truncated, altered, or in another format.
    #[error("the saved model is damaged, or from another release")]
    Damaged,
    /// The model was trained for another rule.
    #[error("the saved model is of a rule with other steps, fields, comparisons or horizon")]
    OtherRule,
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a model holds nothing that postcard refuses")
}

pub(crate) fn seal(value: &impl Serialize) -> Vec<u8> {
    let body = encode(value);
    [&[FORMAT][..], &xxh3_64(&body).to_le_bytes(), &body].concat()
}

pub(crate) fn unseal<T: DeserializeOwned>(saved: &[u8]) -> Result<T, UnreadableModel> {
    let parts = saved.strip_prefix(&[FORMAT]).and_then(<[u8]>::split_first_chunk);
    let intact = parts.filter(|(digest, body)| **digest == xxh3_64(body).to_le_bytes());
    intact.and_then(|(_, body)| postcard::from_bytes(body).ok()).ok_or(UnreadableModel::Damaged)
}
