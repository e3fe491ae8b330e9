//! Containers that reuse their memory, so that a steady stream of events allocates nothing.

mod divided;
mod keyed;
mod packed;
mod rows;
mod timers;

pub(crate) use divided::Divided;
pub(crate) use keyed::{Key, Keyed, Parked};
pub(crate) use packed::{pack, take, unpack};
pub(crate) use rows::{Rows, SharedRow, row_bytes, rows_bytes};
pub(crate) use timers::{NEVER, Timers};

/// How much of an amount a cap pushes out. That is a sixteenth more than it must, so that looking
/// through all of it takes constant time for each item that is added.
pub(crate) fn surplus(amount: usize, cap: usize) -> usize {
    amount.saturating_sub(cap - cap / 16)
}

/// Reduces items to so many of the least, in order.
pub(crate) fn keep_least<T: Ord>(items: &mut Vec<T>, count: usize) {
    if count < items.len() {
        items.select_nth_unstable(count);
    }
    items.truncate(count);
    items.sort_unstable();
}

/// The positions of the bits that are set, lowest first.
#[inline]
pub(crate) fn each_bit(mut bits: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
        bits &= bits - 1;
        Some(position)
    })
}

/// Asks the processor to start loading a value: all of one up to 256 bytes, and parts of a larger.
#[inline(always)]
pub fn prefetch<T: ?Sized>(value: &T) {
    let (start, last) =
        (std::ptr::from_ref(value).cast::<u8>(), size_of_val(value).saturating_sub(1));
    // Up to two lines' length, the first, the middle and the last byte are in all that it spans.
    prefetch_line(start);
    prefetch_line(start.wrapping_add(last / 2));
    prefetch_line(start.wrapping_add(last));
    if last >= 128 {
        prefetch_line(start.wrapping_add(last / 4));
        prefetch_line(start.wrapping_add(last - last / 4));
    }
}

/// As [`prefetch`], for the one cache line at any address.
#[inline(always)]
pub(crate) fn prefetch_line<T>(address: *const T) {
    branches::prefetch_read_data::<T, 0>(address);
}
