//! The rows behind a result, as far as the window operator holds them anyway.

use portent_event::{Timestamp, Value};

use crate::expr::Env;

/// How far back a window that many groups share is searched for one group's rows.
pub(crate) const MAX_ROWS_SEARCHED: usize = 4_096;

/// Where a result came from. It holds only references, and so costs nothing until it is read.
#[derive(Clone, Copy)]
pub(crate) struct Lineage<'a> {
    pub(crate) cause: RowCause,
    /// `None` if no earlier row bears on the result.
    pub(crate) window: Option<&'a dyn HeldRows>,
}

/// The change in the window that has caused `having` to be evaluated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowCause {
    /// The current row has just arrived, and has all of its fields.
    Arrival,
    /// A batch has been released.
    Batch,
    /// Rows have left the group.
    Expiry,
    /// The current row is leaving, and is shown on the remove stream.
    Departure,
}

/// One of a window's rows, as evidence shows it.
pub(crate) struct HeldRow<'a> {
    pub(crate) time: Option<Timestamp>,
    /// The row, with null in the slots that are not stored. It may be empty.
    pub(crate) row: &'a [Value],
    /// The value that each accumulator took from the row, for the accumulators that still have it.
    pub(crate) arguments: Vec<(usize, Value)>,
}

/// A window that can list the rows of the group that a result is for.
pub(crate) trait HeldRows {
    /// Up to [`MAX_READINGS`](crate::context::MAX_READINGS) rows, newest first, and how many there
    /// are in all. An arriving row is left out of both.
    fn latest(&self, cause: RowCause, env: &Env) -> (Vec<HeldRow<'_>>, usize);
}

impl<'a> Lineage<'a> {
    /// For a result that rests on the arriving row alone.
    pub(crate) const ALONE: Self = Self { cause: RowCause::Arrival, window: None };

    /// The group's latest rows, oldest first and without an arriving row, and how many precede
    /// them.
    pub(crate) fn earlier_rows(self, env: &Env) -> (Vec<HeldRow<'a>>, usize) {
        let (mut rows, count) =
            self.window.map(|it| it.latest(self.cause, env)).unwrap_or_default();
        rows.reverse();
        let omitted = count.saturating_sub(rows.len());
        (rows, omitted)
    }
}
