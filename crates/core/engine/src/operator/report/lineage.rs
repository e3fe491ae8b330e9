//! The *lineage* of a result: the window rows that it was computed from, for evidence. Only rows
//! that the window operator holds anyway are available.

use portent_event::{Timestamp, Value};

use crate::expr::Env;

/// The most window rows that are scanned to find one group's rows for evidence.
pub(crate) const MAX_ROWS_SEARCHED: usize = 4_096;

/// Where a result came from. It holds only references, and so costs nothing until it is read.
#[derive(Clone, Copy)]
pub(crate) struct Lineage<'a> {
    pub(crate) cause: RowCause,
    /// The window that holds the earlier rows behind the result. `None` if there are no such rows.
    pub(crate) window: Option<&'a dyn HeldRows>,
}

/// The change in the window that has caused `having` to be evaluated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RowCause {
    /// The current row has just arrived, and has all of its fields.
    Arrival,
    /// A batch window's batch has ended, and its rows have entered the aggregates.
    Batch,
    /// Rows have expired from the window, which has changed the group's aggregates.
    Expiry,
    /// The current row is leaving, and is shown on the remove stream.
    Departure,
}

/// One of a window's rows, as evidence shows it.
pub(crate) struct HeldRow<'a> {
    /// When the row entered the window, if the window stores that.
    pub(crate) time: Option<Timestamp>,
    /// The row, with null in the slots that are not stored. It may be empty.
    pub(crate) row: &'a [Value],
    /// The value that each accumulator took from the row, with the accumulator's index.
    /// Accumulators that do not keep individual values are left out.
    pub(crate) arguments: Vec<(usize, Value)>,
}

/// A window that can list the rows of the group that a result is for.
pub(crate) trait HeldRows {
    /// The group's latest rows, newest first and at most
    /// [`MAX_READINGS`](crate::context::MAX_READINGS), and its total number of rows. A row that is
    /// just arriving is left out of both.
    fn latest_and_total(&self, cause: RowCause, env: &Env) -> (Vec<HeldRow<'_>>, usize);
}

impl<'a> Lineage<'a> {
    /// The lineage of a result that depends only on the arriving row.
    pub(crate) const ALONE: Self = Self { cause: RowCause::Arrival, window: None };

    /// The group's latest rows, oldest first, and the number of older rows that are omitted. A row
    /// that is just arriving is not included.
    pub(crate) fn earlier_rows(self, env: &Env) -> (Vec<HeldRow<'a>>, usize) {
        let (mut rows, count) =
            self.window.map(|it| it.latest_and_total(self.cause, env)).unwrap_or_default();
        rows.reverse();
        let omitted = count.saturating_sub(rows.len());
        (rows, omitted)
    }
}
