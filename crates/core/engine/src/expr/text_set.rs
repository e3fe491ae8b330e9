//! A perfect hash table from a few strings to bit masks.

use portent_event::{Text, Value};

/// Maps a few strings to bit masks. Short strings, which fit in a `u128`, are looked up without
/// branching, since the processor cannot predict which string an event has.
pub(crate) struct TextSet {
    /// The short strings as integers, with their masks. The last entry is a sentinel that no text
    /// equals.
    short: Vec<(u128, u64)>,
    /// For each hash bucket, a position in `short`. No two strings share a bucket.
    buckets: Box<[u8]>,
    /// The hash function's parameter, chosen so that no two short strings collide.
    multiplier: u64,
    /// The strings that do not fit in a `u128`, with their masks. They are searched linearly.
    long: Vec<(Text, u64)>,
}

impl TextSet {
    /// Builds the table from strings and their masks. There must be fewer than 256 strings.
    pub(crate) fn new(texts: impl IntoIterator<Item = (Text, u64)>) -> Self {
        let (mut short, mut long) = (Vec::<(u128, u64)>::new(), Vec::new());
        for (text, bits) in texts {
            match text.inline_key() {
                None => long.push((text, bits)),
                Some(number) if let Some(same) = short.iter_mut().find(|it| it.0 == number) => {
                    same.1 |= bits
                }
                Some(number) => short.push((number, bits)),
            }
        }
        // With n² buckets for n strings, about half of all hash multipliers give no collision, so
        // the search below ends quickly.
        let count = short.len().pow(2).next_power_of_two();
        let none = short.len() as u8;
        let mut multiplier: u64 = 0x9e37_79b9_7f4a_7c15;
        loop {
            let mut buckets = vec![none; count];
            let claim = |(&(number, _), position): (&(u128, u64), u8)| {
                std::mem::replace(&mut buckets[bucket_of(number, multiplier, count)], position)
                    == none
            };
            if short.iter().zip(0..).all(claim) {
                short.push((u128::MAX, 0));
                return Self { short, buckets: buckets.into(), multiplier, long };
            }
            multiplier = multiplier.wrapping_mul(0xd134_2543_de82_ef95).wrapping_add(2);
        }
    }

    /// The bit mask for `value`, or 0 if it is none of the strings. The masks of a repeated string
    /// are combined.
    #[inline(always)]
    pub(crate) fn bits_of(&self, value: &Value) -> u64 {
        let Value::Text(text) = value else { return 0 };
        let Some(number) = text.inline_key() else { return self.bits_of_long(text) };
        let position = self.buckets[bucket_of(number, self.multiplier, self.buckets.len())];
        let (candidate, bits) = self.short[usize::from(position)];
        std::hint::select_unpredictable(candidate == number, bits, 0)
    }

    fn bits_of_long(&self, text: &Text) -> u64 {
        self.long.iter().filter(|(long, _)| long == text).fold(0, |all, (_, bits)| all | bits)
    }
}

/// A short string's hash bucket. `count` must be a power of two.
#[inline(always)]
fn bucket_of(number: u128, multiplier: u64, count: usize) -> usize {
    let (low, high) = (number as u64, (number >> 64) as u64);
    let mixed = u128::from(low ^ multiplier) * u128::from(high ^ multiplier.rotate_left(23));
    ((mixed >> 64) as u64 ^ (mixed as u64) >> 32) as usize & (count - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listed_texts_give_their_masks_and_other_texts_give_zero() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut text =
            || Text::from(&*String::from_iter((0..rng.usize(..18)).map(|_| rng.char('a'..='b'))));
        for count in 0..64 {
            let listed = Vec::from_iter((0..count).map(|bit| (text(), 1 << bit)));
            let texts = TextSet::new(listed.clone());
            for asked in listed.iter().map(|(text, _)| text.clone()).chain((0..50).map(|_| text()))
            {
                let expected: u64 = listed.iter().filter(|it| it.0 == asked).map(|it| it.1).sum();
                assert_eq!(texts.bits_of(&Value::Text(asked)), expected);
            }
        }
    }
}
