//! Finds the end of a JSON number, keyword or string.

use crate::cell::Syntax;

/// The bytes that a string may hold as they are. One look-up is cheaper than three comparisons.
const IS_PLAIN: [bool; 256] = {
    let mut table = [false; 256];
    table.split_at_mut(0x20).1.copy_from_slice(&[true; 256 - 0x20]);
    table[b'"' as usize] = false;
    table[b'\\' as usize] = false;
    table
};

/// The syntax and end of the valid scalar at `start`. Strings with escapes are left to the parser.
#[inline(always)]
pub(super) fn scan(bytes: &[u8], start: usize) -> Option<(Syntax, usize)> {
    let keyword = |word: &[u8]| bytes[start..].starts_with(word).then(|| start + word.len());
    Some(match bytes.get(start)? {
        b'"' => (Syntax::String, string_end(bytes, start)?),
        b't' => (Syntax::Boolean, keyword(b"true")?),
        b'f' => (Syntax::Boolean, keyword(b"false")?),
        b'n' => (Syntax::Null, keyword(b"null")?),
        _ => (Syntax::Number, number_end(bytes, start)?),
    })
}

#[inline(always)]
fn string_end(bytes: &[u8], start: usize) -> Option<usize> {
    let at = skip(bytes, start + 1, |byte| IS_PLAIN[usize::from(byte)])?;
    (bytes[at] == b'"').then_some(at + 1)
}

#[inline(always)]
fn number_end(bytes: &[u8], start: usize) -> Option<usize> {
    let mut at = start + usize::from(bytes[start] == b'-');
    at = if *bytes.get(at)? == b'0' { at + 1 } else { digits_end(bytes, at)? };
    if *bytes.get(at)? == b'.' {
        at = digits_end(bytes, at + 1)?;
    }
    if matches!(bytes.get(at)?, b'e' | b'E') {
        at += 1 + usize::from(matches!(bytes.get(at + 1)?, b'+' | b'-'));
        at = digits_end(bytes, at)?;
    }
    Some(at)
}

#[inline(always)]
fn digits_end(bytes: &[u8], start: usize) -> Option<usize> {
    skip(bytes, start, |byte| byte.is_ascii_digit()).filter(|&end| end > start)
}

#[inline(always)]
fn skip(bytes: &[u8], mut at: usize, is_part: impl Fn(u8) -> bool) -> Option<usize> {
    // A fixed count unrolls, and needs only one bounds check.
    while let Some(chunk) = bytes.get(at..)?.first_chunk::<16>() {
        match chunk.iter().position(|&byte| !is_part(byte)) {
            Some(offset) => return Some(at + offset),
            None => at += chunk.len(),
        }
    }
    Some(at + bytes[at..].iter().position(|&byte| !is_part(byte))?)
}
