//! Scans eight bytes of text at a time in a 64-bit integer, a technique called SWAR (SIMD within a
//! register).

/// Eight bytes in little-endian order.
#[derive(Clone, Copy)]
pub(super) struct SwarWord(u64);

/// The `N` bytes from `at` on, as an array that needs no bounds checks. Near the end of `bytes`
/// they are copied to `spare` and padded with zeros, which are invalid anywhere in JSON.
#[inline(always)]
pub(super) fn bytes_ahead<'a, const N: usize>(
    bytes: &'a [u8],
    at: usize,
    spare: &'a mut Option<[u8; N]>,
) -> &'a [u8; N] {
    match bytes.get(at..at + N).and_then(<[u8]>::first_chunk) {
        Some(window) => window,
        None => pad(bytes, at, spare),
    }
}

/// Copies `bytes[at..]` into `spare`, and pads it with zeros to `N` bytes.
#[cold]
#[inline(never)]
fn pad<'a, const N: usize>(bytes: &[u8], at: usize, spare: &'a mut Option<[u8; N]>) -> &'a [u8; N] {
    let rest = bytes.get(at..).unwrap_or_default();
    let padded = spare.insert([0; N]);
    padded[..rest.len()].copy_from_slice(rest);
    padded
}

impl SwarWord {
    pub(super) const BYTES: usize = size_of::<u64>();

    /// Loads the eight bytes of `window` that start at offset `at`.
    #[inline(always)]
    pub(super) fn at(window: &[u8], at: usize) -> Self {
        Self(window[at..].first_chunk().map_or(0, |&bytes| u64::from_le_bytes(bytes)))
    }

    /// The index of the first quote, backslash or control character.
    #[inline(always)]
    pub(super) fn find_special(self) -> Option<usize> {
        // XOR with `'"' ^ ' '` swaps the quote with the space. Quotes and control characters are
        // then all at most `' '`, so one subtraction finds both.
        let quote_or_control = (self.0 ^ splat(b'"' ^ b' ')).wrapping_sub(splat(b' ' + 1));
        let backslash = (self.0 ^ splat(b'\\')).wrapping_sub(splat(1));
        find_top_bit((quote_or_control | backslash) & !self.0)
    }

    /// The index of the first byte that is not a digit.
    #[inline(always)]
    pub(super) fn find_non_digit(self) -> Option<usize> {
        let digits = self.0 ^ splat(b'0');
        find_top_bit(digits.wrapping_add(splat(0x80 - 10)) | digits)
    }

    /// Parses the first `count` bytes, which must be one to eight digits.
    #[inline(always)]
    pub(super) fn number(self, count: usize) -> i64 {
        let digits = (self.0 ^ splat(b'0')) << (8 * (Self::BYTES - count));
        // Each multiplication combines neighbours: digits into pairs, pairs into fours, and fours
        // into the result.
        let pairs = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
        let fours = (pairs.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
        (fours.wrapping_mul(10_000 << 32 | 1) >> 32) as i64
    }

    /// Combines the first `count` bytes of this word with the remaining bytes of `other`. `count`
    /// must be under eight.
    #[inline(always)]
    pub(super) fn splice(self, count: usize, other: Self) -> Self {
        Self(self.0 ^ (self.0 ^ other.0) & u64::MAX << (8 * count))
    }
}

/// A word with `byte` in all eight positions.
const fn splat(byte: u8) -> u64 {
    u64::from_ne_bytes([byte; SwarWord::BYTES])
}

/// The index of the first byte whose top bit is set. In the callers' arithmetic, a carry or borrow
/// corrupts only the bytes after that one.
#[inline(always)]
fn find_top_bit(flags: u64) -> Option<usize> {
    let flags = flags & splat(0x80);
    (flags != 0).then(|| flags.trailing_zeros() as usize / 8)
}
