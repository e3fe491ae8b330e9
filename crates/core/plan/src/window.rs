use portent_event::{Period, Timestamp};
use serde::Serialize;

use super::Expr;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Windows {
    /// The keys of `groupwin`, unless the placement has made them needless.
    pub group_by: Vec<Expr>,
    /// A row is held while any pane holds it. Only `retain-union` gives more than one.
    pub panes: Vec<Pane>,
}

/// The intersection of some windows: a row is held while every limit allows it.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Pane {
    pub limits: Vec<Limit>,
    /// With this, rows are delivered together, and leave when the next batch is delivered.
    pub batch: Option<Batch>,
}

#[derive(Clone, Debug, Serialize)]
pub enum Limit {
    Length(usize),
    Time(Period),
    /// Like `Time`, by a clock that is read from the rows.
    ExternalTime(Expr, Period),
    /// Everything leaves once nothing has arrived for this long.
    Silence(Period),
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
pub struct Batch {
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

impl Limit {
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

impl Windows {
    pub fn limits(&self) -> impl Iterator<Item = &Limit> {
        self.panes.iter().flat_map(|pane| &pane.limits)
    }

    pub fn batch(&self) -> Option<&Batch> {
        self.panes.first()?.batch.as_ref()
    }

    /// Whether it matters when the windows came into being, even if no row has arrived.
    pub fn start_a_clock(&self) -> bool {
        self.batch().is_some_and(|batch| batch.start_eager)
            || self.limits().any(|limit| matches!(limit, Limit::FirstTime(_)))
    }
}
