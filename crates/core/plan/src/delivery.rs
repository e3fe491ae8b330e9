use portent_event::Period;
use serde::Serialize;

use super::SortKey;

/// When results go out, and in what order: `output`, `order by`, `limit` and `distinct`.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Delivery {
    /// Results before this are dropped.
    pub after: Option<Stretch>,
    pub rate: Option<Rate>,
    pub order: Vec<SortKey>,
    pub offset: usize,
    pub limit: Option<usize>,
    pub distinct: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Rate {
    pub pick: Pick,
    pub every: Option<Stretch>,
    /// Whether it also delivers when its context ends.
    pub at_end: bool,
}

/// Which results of a stretch are delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Pick {
    Each,
    /// Each, and one for every group that has none.
    All,
    First,
    Last,
    /// None of them, but how things stand at its end.
    Snapshot,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub enum Stretch {
    Rows(usize),
    Time(Period),
}

impl Delivery {
    pub fn picks(&self, pick: Pick) -> bool {
        self.rate.is_some_and(|rate| rate.pick == pick)
    }

    /// Whether one change can affect what is delivered for a later one.
    pub fn remembers(&self) -> bool {
        self.after.is_some() || self.rate.is_some()
    }

    /// Whether it looks at the results of one change together.
    pub fn arranges(&self) -> bool {
        self.distinct || !self.order.is_empty() || self.offset > 0 || self.limit.is_some()
    }
}
