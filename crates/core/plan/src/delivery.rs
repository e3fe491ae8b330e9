use portent_event::Period;
use serde::Serialize;

use super::SortKey;

/// When results go out, and in what order: `output`, `order by`, `limit` and `distinct`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct OutputClause {
    /// Results before this are dropped.
    pub after: Option<OutputInterval>,
    pub rate: Option<OutputRate>,
    pub order: Vec<SortKey>,
    pub offset: usize,
    pub limit: Option<usize>,
    pub distinct: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct OutputRate {
    pub mode: OutputMode,
    pub every: Option<OutputInterval>,
    /// Whether it also delivers when its context ends.
    pub at_end: bool,
}

/// Which results of a stretch are delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum OutputMode {
    Each,
    /// Each, and one for every group that has none.
    All,
    First,
    Last,
    /// None of them, but how things stand at its end.
    Snapshot,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub enum OutputInterval {
    Rows(usize),
    Time(Period),
}

impl OutputClause {
    pub fn has_mode(&self, pick: OutputMode) -> bool {
        self.rate.is_some_and(|rate| rate.mode == pick)
    }

    /// Whether one change can affect what is delivered for a later one.
    pub fn has_state(&self) -> bool {
        self.after.is_some() || self.rate.is_some()
    }

    /// Whether it looks at the results of one change together.
    pub fn arranges(&self) -> bool {
        self.distinct || !self.order.is_empty() || self.offset > 0 || self.limit.is_some()
    }
}
