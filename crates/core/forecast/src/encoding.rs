//! How models are saved, and a hash function that must stay the same between releases.
//!
//! Saved bytes are a format version, a checksum of the rest, and then the value in the `postcard`
//! format.

use serde::Serialize;
use serde::de::DeserializeOwned;
use xxhash_rust::xxh3::xxh3_64;

const FORMAT_VERSION: u8 = 2;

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

/// Serializes a value as `postcard`, without the version and the checksum.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a model holds nothing that postcard refuses")
}

/// Serializes a value, with the format version and a checksum before it.
pub(crate) fn seal(value: &impl Serialize) -> Vec<u8> {
    let body = encode(value);
    [&[FORMAT_VERSION][..], &xxh3_64(&body).to_le_bytes(), &body].concat()
}

/// Reverses [`seal`]. Fails if the version or the checksum is wrong.
pub(crate) fn unseal<T: DeserializeOwned>(saved: &[u8]) -> Result<T, UnreadableModel> {
    let parts = saved.strip_prefix(&[FORMAT_VERSION]).and_then(<[u8]>::split_first_chunk);
    let intact = parts.filter(|(digest, body)| **digest == xxh3_64(body).to_le_bytes());
    intact.and_then(|(_, body)| postcard::from_bytes(body).ok()).ok_or(UnreadableModel::Damaged)
}

/// Hashes two numbers into one. Saved models depend on this exact function.
pub(crate) fn mix(a: u64, b: u64) -> u64 {
    let product = u128::from(a ^ 0x9e37_79b9_7f4a_7c15) * u128::from(b ^ 0xd1b5_4a32_d192_ed03);
    (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x2545_f491_4f6c_dd1d)
}
