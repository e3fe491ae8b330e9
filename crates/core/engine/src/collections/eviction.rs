//! Choosing what to evict at a cap.

/// How much of an amount a cap pushes out. That is a sixteenth more than it must, so that looking
/// through all of it takes constant time for each item that is added.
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
