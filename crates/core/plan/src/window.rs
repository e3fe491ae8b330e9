use portent_event::{Period, Timestamp};
use serde::Serialize;

use super::Expr;

#[derive(Clone, Debug, Default, Serialize)]
pub struct DataWindows {
    /// The keys of `groupwin`, unless the placement has made them needless.
    pub group_by: Vec<Expr>,
    /// A row is held while any pane holds it. Only `retain-union` gives more than one.
    pub buffers: Vec<WindowBuffer>,
}

/// The intersection of some windows: a row is held while every limit allows it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct WindowBuffer {
    pub policies: Vec<ExpiryPolicy>,
    /// With this, rows are delivered together, and leave when the next batch is delivered.
    pub batch: Option<BatchWindow>,
}

#[derive(Clone, Debug, Serialize)]
pub enum ExpiryPolicy {
    Length(usize),
    Time(Period),
    /// Like `Time`, by a clock that is read from the rows.
    ExternalTime(Expr, Period),
    /// Everything leaves once nothing has arrived for this long.
    Inactivity(Period),
    FirstLength(usize),
    FirstTime(Period),
    Unique(Vec<Expr>),
    FirstUnique(Vec<Expr>),
    Sort(usize, Vec<SortKey>),
}

#[derive(Clone, Debug, Serialize)]
pub struct SortKey {
    pub value: Expr,
    pub descending: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct BatchWindow {
    pub length: Option<usize>,
    /// With a length as well, the period counts from the last delivery instead of along a grid.
    pub period: Option<Period>,
    /// A point on the grid. The first row's time if there is none.
    pub origin: Option<Timestamp>,
    /// Reads the time from the rows.
    pub clock: Option<Expr>,
    /// Deliver even when there is nothing to deliver.
    pub force_update: bool,
    /// Start with the rule, not with the first row.
    pub start_eager: bool,
}

impl ExpiryPolicy {
    /// The expressions that it evaluates on rows.
    pub fn exprs(&self) -> Vec<&Expr> {
        match self {
            Self::ExternalTime(clock, _) => vec![clock],
            Self::Unique(keys) | Self::FirstUnique(keys) => keys.iter().collect(),
            Self::Sort(_, keys) => keys.iter().map(|key| &key.value).collect(),
            _ => Vec::new(),
        }
    }
}

impl DataWindows {
    pub fn policies(&self) -> impl Iterator<Item = &ExpiryPolicy> {
        self.buffers.iter().flat_map(|pane| &pane.policies)
    }

    pub fn batch(&self) -> Option<&BatchWindow> {
        self.buffers.first()?.batch.as_ref()
    }

    /// Whether it matters when the windows came into being, even if no row has arrived.
    pub fn start_a_clock(&self) -> bool {
        self.batch().is_some_and(|batch| batch.start_eager)
            || self.policies().any(|limit| matches!(limit, ExpiryPolicy::FirstTime(_)))
    }
}
