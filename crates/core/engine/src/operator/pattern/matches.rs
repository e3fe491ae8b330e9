//! What the operands of an `and` or a repeat have matched so far.

use serde::{Deserialize, Serialize};

use crate::collections::{RowPool, SharedRow, rows_bytes};

/// The value of [`Matches::places`] once they are sorted.
const SORTED: usize = usize::MAX;

/// The work of adding one does not grow with their number, beyond the combinations that it gives.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Matches {
    /// Each with its operand's place. In order of arrival, until they are sorted by place.
    held: Vec<(usize, SharedRow)>,
    /// How many operands of an `and` have matched.
    places: usize,
}

impl Matches {
    pub(super) fn push(&mut self, place: usize, row: &SharedRow) {
        let position = match self.places {
            SORTED => self.held.partition_point(|(other, _)| *other <= place),
            _ => self.held.len(),
        };
        self.held.insert(position, (place, row.clone()));
    }

    /// Notes that an operand has matched, and says whether all of them now have.
    pub(super) fn completes(&mut self, place: usize, operands: usize) -> bool {
        if self.places != SORTED && !self.held.iter().rev().any(|(other, _)| *other == place) {
            self.places += 1;
        }
        if self.places == operands {
            self.held.sort_by_key(|(place, _)| *place);
            self.places = SORTED;
        }
        self.places == SORTED
    }

    /// One operand's, oldest first, once they are [complete](Self::completes).
    pub(super) fn of(&self, place: usize) -> impl ExactSizeIterator<Item = &SharedRow> {
        let start = self.held.partition_point(|(other, _)| *other < place);
        let end = self.held.partition_point(|(other, _)| *other <= place);
        self.held[start..end].iter().map(|(_, row)| row)
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &SharedRow> {
        self.held.iter().map(|(_, row)| row)
    }

    pub(super) fn clear(&mut self, rows: &mut RowPool) {
        self.held.drain(..).for_each(|(_, row)| rows.give_back(row));
        self.places = 0;
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.held) + rows_bytes(self.held.iter().map(|(_, row)| &**row))
    }
}
