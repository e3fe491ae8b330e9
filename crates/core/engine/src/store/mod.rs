//! Containers that reuse their memory, so that a steady stream of events allocates nothing.

mod keyed;
mod rows;
mod timers;

pub(crate) use keyed::{Key, Keyed};
pub(crate) use rows::{Rows, SharedRow};
pub(crate) use timers::Timers;

/// The positions of the bits that are set, lowest first.
#[inline]
pub(crate) fn each_bit(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(position)
    })
}
