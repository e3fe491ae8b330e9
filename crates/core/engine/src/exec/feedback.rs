//! Stops rules that keep feeding one another.

/// Up to this many generations are an ordinary chain of rules. Later ones may be a loop.
const FREE_GENERATIONS: usize = 16;

/// How many items the later generations may have in all.
const MAX_FEEDBACK_ITEMS: usize = 100_000;

/// Counts the derived events, or the rows for named windows, that follow from one record. What the
/// items of one generation produce is the next generation.
pub(super) struct FeedbackLimit {
    generations: usize,
    /// How many items there have been in the generations after the first [`FREE_GENERATIONS`].
    late_items: usize,
    /// A limit on one generation, for rules that multiply items too fast for [`MAX_FEEDBACK_ITEMS`]
    /// to stop them.
    max_generation_items: usize,
}

impl FeedbackLimit {
    pub(super) fn new(max_generation_items: usize) -> Self {
        Self { generations: 0, late_items: 0, max_generation_items }
    }

    pub(super) fn begin_generation(&mut self, items: usize) {
        self.generations += 1;
        self.late_items += if self.generations > FREE_GENERATIONS { items } else { 0 };
    }

    /// Whether the feedback must be stopped. `queued` is the size of the next generation so far.
    pub(super) fn is_exceeded(&self, queued: usize) -> bool {
        self.late_items > MAX_FEEDBACK_ITEMS || queued > self.max_generation_items
    }
}
