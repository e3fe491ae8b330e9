//! Choosing what to evict at a cap.

/// How much of `amount` to evict at a cap. It goes a sixteenth below the cap, so that the search
/// for what to evict takes amortised constant time.
pub(crate) fn amount_to_evict(amount: usize, cap: usize) -> usize {
    amount.saturating_sub(cap - cap / 16)
}

/// Keeps only the `count` smallest items, sorted.
pub(crate) fn keep_smallest<T: Ord>(items: &mut Vec<T>, count: usize) {
    if count < items.len() {
        items.select_nth_unstable(count);
    }
    items.truncate(count);
    items.sort_unstable();
}
