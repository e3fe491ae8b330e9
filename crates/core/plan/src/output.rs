//! Which of a rule's results go out, when, and in what order.

use portent_event::Period;

use crate::window::SortKey;

/// The clauses `output`, `order by`, `limit` and `distinct`.
#[derive(Clone, Debug, Default)]
pub struct OutputClause {
    /// `output after`: results before this interval has passed are dropped.
    pub after: Option<OutputInterval>,
    /// `output … every`: results are held back, and go out together.
    pub rate: Option<OutputRate>,
    /// `order by`
    pub order: Vec<SortKey>,
    /// `offset`: how many leading results are skipped each time that results are output.
    pub offset: usize,
    /// `limit`: the most results that are output at one time.
    pub limit: Option<usize>,
    /// `distinct`: whether duplicates are dropped from the results that go out together.
    pub distinct: bool,
}

/// Output rate limiting, as in `output last every 5 sec`.
#[derive(Clone, Copy, Debug)]
pub struct OutputRate {
    /// Which of an interval's results are output.
    pub mode: OutputMode,
    /// The interval between outputs. `None` for `when terminated` alone.
    pub every: Option<OutputInterval>,
    /// Whether the held-back results are also output when the context partition ends.
    pub when_terminated: bool,
}

/// Which of an interval's results go out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputMode {
    /// Every result. This is `output every`, with no keyword.
    Each,
    /// `output all`: every result, and also the current result of each group that had none in the
    /// interval.
    All,
    /// `output first`: the first result of each group, without waiting for the interval's end.
    First,
    /// `output last`: the last result of each group.
    Last,
    /// `output snapshot`: the window's contents or aggregates at the interval's end, instead of the
    /// interval's results.
    Snapshot,
}

/// The length of an output interval.
#[derive(Clone, Copy, Debug)]
pub enum OutputInterval {
    /// The interval ends after this many results.
    Rows(usize),
    /// The interval ends after this period.
    Time(Period),
}

impl OutputClause {
    /// Whether there is an output rate with this mode.
    pub fn has_mode(&self, mode: OutputMode) -> bool {
        self.rate.is_some_and(|rate| rate.mode == mode)
    }

    /// Whether the clause keeps state between events, as `output after` and `output every` do.
    pub fn has_state(&self) -> bool {
        self.after.is_some() || self.rate.is_some()
    }

    /// Whether results that go out together are sorted, limited or deduplicated.
    pub fn sorts_or_trims(&self) -> bool {
        self.distinct || !self.order.is_empty() || self.offset > 0 || self.limit.is_some()
    }
}

/// A choice between the insert stream (rows that enter a window) and the remove stream (rows that
/// leave).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StreamSelector {
    /// `istream`: the insert stream.
    #[default]
    Insert,
    /// `rstream`: the remove stream.
    Remove,
    /// `irstream`: both streams.
    Both,
}
