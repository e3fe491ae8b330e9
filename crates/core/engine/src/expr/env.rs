//! [`Env`], which holds everything that an expression can read while it is evaluated.

use std::collections::VecDeque;

use portent_event::{Timestamp, Value};

use super::stores::StoreView;
use crate::aggregate::Accumulators;
use crate::collections::{Key, WindowRow, position_of_row};

#[derive(Clone, Copy, Default)]
pub(crate) struct Env<'a> {
    pub(crate) now: Timestamp,
    /// The current event or row, whose fields the expression reads.
    pub(crate) row: &'a [Value],
    /// The values that earlier steps of a pattern attempt have bound (copied from their events).
    pub(crate) bound: &'a [Value],
    pub(crate) key: &'a [Value],
    /// The `group by` values of the current group.
    pub(crate) group_key: &'a [Value],
    pub(crate) accumulators: Accumulators<'a>,
    /// The window's rows, which `prev` reads. `None` for a leaving row, whose `prev` is null.
    pub(crate) history: Option<&'a WindowHistory<'a>>,
    /// Read access to the stores. `None` in a program without stores.
    pub(crate) stores: Option<&'a StoreView<'a>>,
}

/// A compiled expression with a result of type `T`.
pub(super) type Closure<T> = Box<dyn Fn(&Env) -> T + Send + Sync>;

/// A window's rows as the `prev` functions index them: newest first or, in a sort window, in sort
/// order.
pub(crate) struct WindowHistory<'a> {
    /// The rows in arrival order.
    pub(crate) rows: &'a VecDeque<WindowRow>,
    /// In a sort window, each row's sort key and id, in sort order.
    pub(crate) ranking: Option<&'a [(Key, u64)]>,
    /// How many rows of the same batch arrived after the row that is being evaluated. `prev` skips
    /// them, since it counts back from that row.
    pub(crate) age: usize,
}

impl<'a> WindowHistory<'a> {
    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    /// The row at index `age`, counted from the newest or, in a sort window, in sort order.
    pub(crate) fn get(&self, age: usize) -> Option<&'a WindowRow> {
        self.rows.get(match self.ranking {
            Some(ranking) => position_of_row(self.rows, ranking.get(age)?.1)?,
            None => self.rows.len().checked_sub(age)?.checked_sub(1)?,
        })
    }
}
