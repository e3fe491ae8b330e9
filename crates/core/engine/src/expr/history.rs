//! A window's rows, as `prev` and its relatives read them.

use std::collections::VecDeque;

use crate::collections::{Key, WindowRow, position_of_row};

/// The rows of a window by age: newest first, or in a sort window, best first.
pub(crate) struct WindowHistory<'a> {
    /// The rows in arrival order.
    pub(crate) rows: &'a VecDeque<WindowRow>,
    /// In a sort window, each row's sort key and id, best first.
    pub(crate) ranking: Option<&'a [(Key, u64)]>,
    /// How many rows of the same batch arrived after the row that is being evaluated.
    pub(crate) age: usize,
}

impl<'a> WindowHistory<'a> {
    pub(crate) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(crate) fn get(&self, age: usize) -> Option<&'a WindowRow> {
        self.rows.get(match self.ranking {
            Some(ranking) => position_of_row(self.rows, ranking.get(age)?.1)?,
            None => self.rows.len().checked_sub(age)?.checked_sub(1)?,
        })
    }
}
