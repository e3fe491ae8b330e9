//! An immutable string that is cheap to clone, compare and hash.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The most bytes that fit beside the length and the enum discriminant in a 16-byte
/// [`Value`](crate::Value).
const INLINE_BYTES: usize = 14;

/// An immutable string with small-string optimisation. Cloning never allocates, and strings of up
/// to 14 bytes, such as most keys, are stored inline.
pub struct Text(Repr);

/// The storage of a [`Text`]. Every string that fits is stored inline, so equal strings always have
/// the same variant.
enum Repr {
    /// The bytes, padded with zeros, followed by the length.
    Inline([u8; INLINE_BYTES + 1]),
    /// A longer string on the heap. The `Box` keeps the pointer at 8 bytes.
    Shared(Arc<Box<str>>),
}

/// Reads an inline string's 15 bytes as two overlapping words, for loop-free comparing and hashing.
#[inline]
fn words(bytes: &[u8; INLINE_BYTES + 1]) -> u128 {
    let word = |chunk: Option<&[u8; 8]>| u128::from(chunk.map_or(0, |c| u64::from_le_bytes(*c)));
    word(bytes.first_chunk()) | word(bytes.last_chunk()) << 64
}

impl Text {
    /// Whether there are no characters.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.as_bytes().is_empty()
    }

    /// The text as a string slice.
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Repr::Inline(_) => str::from_utf8(self.as_bytes()).expect("copied from a str"),
            Repr::Shared(text) => text,
        }
    }

    /// An integer that uniquely identifies an inline string, for use as a cheap lookup key. `None`
    /// if the string is too long to be inline.
    #[inline]
    pub fn inline_key(&self) -> Option<u128> {
        if let Repr::Inline(bytes) = &self.0 { Some(words(bytes)) } else { None }
    }

    /// The text as UTF-8. Cheaper than [`Text::as_str`].
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Repr::Inline(bytes) => &bytes[..usize::from(bytes[INLINE_BYTES])],
            Repr::Shared(text) => text.as_bytes(),
        }
    }

    /// Builds an inline string from the integer that [`pack`] makes of its bytes and length.
    #[inline(always)]
    fn unpack(packed: u128) -> Self {
        let [bytes @ .., _] = packed.to_le_bytes();
        Self(Repr::Inline(bytes))
    }
}

impl Clone for Text {
    #[inline(always)]
    fn clone(&self) -> Self {
        match &self.0 {
            // Copy through an integer, which stays in registers. Copying the array would go through
            // the stack in several writes, which stalls the processor's next read.
            Repr::Inline(bytes) => Self::unpack(pack(bytes)),
            Repr::Shared(text) => Self(Repr::Shared(text.clone())),
        }
    }
}

impl Default for Text {
    #[inline]
    fn default() -> Self {
        Self(Repr::Inline([0; INLINE_BYTES + 1]))
    }
}

impl From<&str> for Text {
    #[inline(always)]
    fn from(text: &str) -> Self {
        if text.len() > INLINE_BYTES {
            return Self(Repr::Shared(to_shared(text)));
        }
        Self::unpack(pack(text.as_bytes()) | (text.len() as u128) << (8 * INLINE_BYTES))
    }
}

/// Copies the text to the heap, where clones share it.
#[inline(never)]
fn to_shared(text: &str) -> Arc<Box<str>> {
    Arc::new(text.into())
}

/// Packs up to 16 bytes into a little-endian integer. It uses two overlapping loads, which are
/// cheaper than a call to `memcpy`.
#[inline(always)]
fn pack(bytes: &[u8]) -> u128 {
    let length = bytes.len() as u32;
    if let (Some(&first), Some(&last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let rest = u64::from_le_bytes(last).unbounded_shr(8 * (16 - length));
        u128::from(u64::from_le_bytes(first)) | u128::from(rest) << 64
    } else if let (Some(&first), Some(&last)) = (bytes.first_chunk(), bytes.last_chunk()) {
        let [first, last] = [first, last].map(|half| u64::from(u32::from_le_bytes(half)));
        (first | last << (8 * (length - 4))).into()
    } else {
        bytes.iter().rfold(0, |packed, &byte| packed << 8 | u32::from(byte)).into()
    }
}

impl PartialEq for Text {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Repr::Inline(a), Repr::Inline(b)) => words(a) == words(b),
            (Repr::Shared(a), Repr::Shared(b)) => a == b,
            _ => false,
        }
    }
}

impl Eq for Text {}

impl Hash for Text {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match &self.0 {
            Repr::Inline(bytes) => state.write_u128(words(bytes)),
            Repr::Shared(text) => state.write(text.as_bytes()),
        }
    }
}

impl Ord for Text {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_bytes().cmp(other.as_bytes())
    }
}

impl PartialOrd for Text {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.as_str(), f)
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(String::deserialize(deserializer)?.as_str().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_of_any_length_is_built_and_cloned_whole() {
        let letters = "abcdefghijklmnopqr";
        for text in (0..letters.len()).map(|length| &letters[..length]) {
            let built = Text::from(text);
            assert_eq!((built.clone().as_str(), built.clone()), (text, built));
        }
    }

    #[test]
    fn text_round_trips_below_and_above_the_inline_limit() {
        for text in ["", "Göteborg", "fourteen bytes", "just over limit", "a\0"] {
            assert_eq!(Text::from(text).as_str(), text);
        }
        assert_ne!(Text::from("a"), Text::from("a\0"));
        assert!(Text::from("a long text that is shared") < Text::from("b"));
    }
}
