//! Helpers for choosing what to evict when a collection exceeds its size limit (its *cap*).

/// How many of `amount` items must be evicted to get down to 15/16 of `cap`. Evicting more than the
/// excess amortises the cost of searching for the items to evict.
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
