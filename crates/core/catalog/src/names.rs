//! Matches names and MAC addresses regardless of spelling, and quotes them in messages.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

/// A fixed-size hash of a sensor's normalised MAC address, computed without allocating.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Mac(u128);

impl Mac {
    /// The greatest length of a MAC address, without its separators.
    pub(crate) const MAX_BYTES: usize = 64;

    /// Hashes a MAC, ignoring letter case, separators and a `0x` prefix. `None` if the text has
    /// only separators, or is too long.
    pub(crate) fn new(spelling: &[u8]) -> Option<Self> {
        let ([b'0', b'x' | b'X', spelling @ ..] | spelling) = spelling.trim_ascii();
        let (mut plain, mut length) = ([0; Self::MAX_BYTES], 0);
        for byte in spelling.iter().filter(|byte| !matches!(byte, b':' | b'-' | b'.' | b' ')) {
            *plain.get_mut(length)? = byte.to_ascii_uppercase();
            length += 1;
        }
        (length > 0).then(|| Self(xxh3_128(&plain[..length])))
    }
}

/// Whether two names differ at most in letter case, spaces and underscores.
pub(crate) fn are_alike(a: &str, b: &str) -> bool {
    let normalized = |name| {
        str::chars(name).filter(|&c| c != '_' && !c.is_whitespace()).flat_map(char::to_lowercase)
    };
    normalized(a).eq(normalized(b))
}

/// Whether `name` is valid in a rule as the name of an event type or a field.
pub(crate) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// Quotes text from a file for a message: truncated, and with control characters escaped.
pub(crate) fn quoted(text: &str) -> String {
    let end = text.floor_char_boundary(80);
    format!("`{}{}`", text[..end].escape_debug(), if end < text.len() { "…" } else { "" })
}

/// A hint for an unknown `name`: "did you mean …?", or else a list of the `known` names.
pub(crate) fn suggestion<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    /// The most known names that the message lists.
    const MAX_LISTED: usize = 16;
    let known: Vec<_> = known.into_iter().collect();
    let name = name[..name.floor_char_boundary(80)].to_lowercase();
    let similarity = |known: &str| strsim::jaro_winkler(&known.to_lowercase(), &name);
    match known.iter().max_by(|a, b| similarity(a).total_cmp(&similarity(b))) {
        Some(best) if similarity(best) >= 0.85 => format!("did you mean {}?", quoted(best)),
        Some(_) => {
            let listed: Vec<_> = known.iter().take(MAX_LISTED).map(|name| quoted(name)).collect();
            let more = if known.len() > MAX_LISTED { " and more" } else { "" };
            format!("there are {}{more}", listed.join(", "))
        }
        None => "none is defined".to_owned(),
    }
}
