//! Stops endless feedback loops among rules.
//!
//! An *item* is a derived event or a row for a named window. The items that one record produces are
//! the first *generation*, the items that those produce are the second, and so on.

/// How many generations pass before items count towards [`MAX_FEEDBACK_ITEMS`]. An ordinary chain
/// of rules may be this long, while more generations suggest a loop.
const FREE_GENERATIONS: usize = 16;

/// The most items that all generations after the first [`FREE_GENERATIONS`] may have together.
const MAX_FEEDBACK_ITEMS: usize = 100_000;

/// Counts the items that follow from one record, to detect a feedback loop.
pub(super) struct FeedbackLimit {
    generations: usize,
    /// How many items there have been in the generations after the first [`FREE_GENERATIONS`].
    counted_items: usize,
    /// The most items in one generation. It stops rules that multiply items too fast for
    /// [`MAX_FEEDBACK_ITEMS`] to catch them.
    max_generation_items: usize,
}

impl FeedbackLimit {
    pub(super) fn new(max_generation_items: usize) -> Self {
        Self { generations: 0, counted_items: 0, max_generation_items }
    }

    pub(super) fn begin_generation(&mut self, items: usize) {
        self.generations += 1;
        self.counted_items += if self.generations > FREE_GENERATIONS { items } else { 0 };
    }

    /// Whether the feedback must be stopped. `queued` is the size of the next generation so far.
    pub(super) fn is_exceeded(&self, queued: usize) -> bool {
        self.counted_items > MAX_FEEDBACK_ITEMS || queued > self.max_generation_items
    }
}
