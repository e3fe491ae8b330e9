//! Choosing what to evict at a cap.

/// How many of `amount` items to evict to end a sixteenth below `cap`. The slack makes the search
/// for what to evict take amortised constant time.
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
