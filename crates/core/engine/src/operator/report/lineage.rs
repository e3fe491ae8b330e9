//! The rows behind a result, as far as its stage holds them anyway.

use portent_event::{Timestamp, Value};

use crate::expr::Env;

/// How far back a window that many groups share is searched for one group's rows.
pub(crate) const MAX_ROWS_SEARCHED: usize = 4_096;

/// Only references, so that it costs nothing until it is asked.
#[derive(Clone, Copy)]
pub(crate) struct Lineage<'a> {
    pub(crate) cause: Cause,
    /// `None` if no earlier row bears on the result.
    pub(crate) window: Option<&'a dyn HeldRows>,
}

/// Why a row is judged.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    /// The row at hand has just come, and is whole.
    Arrival,
    /// A batch has been released.
    Batch,
    /// Rows have left the group.
    Expiry,
    /// The row at hand is leaving, and is shown on the remove stream.
    Departure,
}

pub(crate) struct HeldRow<'a> {
    pub(crate) time: Option<Timestamp>,
    /// Null but for the slots that are kept, and perhaps empty.
    pub(crate) row: &'a [Value],
    /// What each accumulator took from it, of those that still know.
    pub(crate) arguments: Vec<(usize, Value)>,
}

/// A window that can list the rows of the group that a result is for.
pub(crate) trait HeldRows {
    /// Up to [`MAX_READINGS`](crate::context::MAX_READINGS) rows, newest first, and how many there
    /// are in all. An arriving row is left out of both.
    fn latest(&self, cause: Cause, env: &Env) -> (Vec<HeldRow<'_>>, usize);
}

impl<'a> Lineage<'a> {
    /// For a result that rests on the arriving row alone.
    pub(crate) const ALONE: Self = Self { cause: Cause::Arrival, window: None };

    /// The group's latest rows, oldest first and without an arriving row, and how many precede them.
    pub(crate) fn earlier_rows(self, env: &Env) -> (Vec<HeldRow<'a>>, usize) {
        let (mut rows, count) =
            self.window.map(|it| it.latest(self.cause, env)).unwrap_or_default();
        rows.reverse();
        let omitted = count.saturating_sub(rows.len());
        (rows, omitted)
    }
}
