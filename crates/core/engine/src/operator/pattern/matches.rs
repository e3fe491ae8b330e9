//! What the operands of an `and` or a repeat have matched so far.

use serde::{Deserialize, Serialize};

use crate::collections::{RowPool, SharedRow, rows_bytes};

/// A sentinel for [`Matches::matched_operands`]: every operand has matched, and the matches are
/// sorted by operand.
const SORTED: usize = usize::MAX;

/// The rows that a pattern node's operands have matched.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Matches {
    /// Each match, with the position of the operand that gave it. They are in arrival order until
    /// every operand has matched, and are then sorted by operand.
    held: Vec<(usize, SharedRow)>,
    /// How many operands of an `and` have matched, or [`SORTED`] once all have.
    matched_operands: usize,
}

impl Matches {
    pub(super) fn push(&mut self, position: usize, row: &SharedRow) {
        let at = match self.matched_operands {
            SORTED => self.held.partition_point(|(other, _)| *other <= position),
            _ => self.held.len(),
        };
        self.held.insert(at, (position, row.clone()));
    }

    /// Records that the operand at `position` has matched. Returns true if all `operands` operands
    /// have now matched at least once.
    pub(super) fn record_operand_match(&mut self, position: usize, operands: usize) -> bool {
        if self.matched_operands != SORTED
            && !self.held.iter().rev().any(|(other, _)| *other == position)
        {
            self.matched_operands += 1;
        }
        if self.matched_operands == operands {
            self.held.sort_by_key(|(position, _)| *position);
            self.matched_operands = SORTED;
        }
        self.matched_operands == SORTED
    }

    /// The matches of the operand at `position`, oldest first. Call it only once all operands [have
    /// matched](Self::record_operand_match).
    pub(super) fn of_operand(&self, position: usize) -> impl ExactSizeIterator<Item = &SharedRow> {
        let start = self.held.partition_point(|(other, _)| *other < position);
        let end = self.held.partition_point(|(other, _)| *other <= position);
        self.held[start..end].iter().map(|(_, row)| row)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &SharedRow> {
        self.held.iter().map(|(_, row)| row)
    }

    pub(super) fn clear(&mut self, rows: &mut RowPool) {
        self.held.drain(..).for_each(|(_, row)| rows.recycle(row));
        self.matched_operands = 0;
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.held) + rows_bytes(self.held.iter().map(|(_, row)| &**row))
    }
}
