//! The latest rows of a tumbling aggregate's batch, as many as evidence shows.

use portent_event::{Timestamp, Value};
use serde::{Deserialize, Serialize};

use crate::collections::row_bytes;
use crate::context::MAX_READINGS;
use crate::expr::Env;
use crate::operator::report::lineage::{Cause, HeldRow, HeldRows};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct LatestRows {
    /// A ring buffer.
    rows: Vec<(Timestamp, Vec<Value>)>,
    added: usize,
    /// How many earlier rows were not kept.
    skipped: usize,
}

impl LatestRows {
    /// Adds a row, of which only the `kept` slots are copied.
    pub(super) fn add(&mut self, time: Timestamp, row: &[Value], kept: &[usize]) {
        let position = self.added % MAX_READINGS;
        if position == self.rows.len() {
            self.rows.push((time, vec![Value::Null; row.len()]));
        }
        let (own_time, values) = &mut self.rows[position];
        *own_time = time;
        kept.iter().for_each(|&slot| values[slot] = row[slot].clone());
        self.added += 1;
    }

    #[inline]
    pub(super) fn skip(&mut self) {
        self.skipped += 1 + std::mem::take(&mut self.added);
    }

    pub(super) fn clear(&mut self) {
        (self.added, self.skipped) = (0, 0);
    }

    pub(super) fn bytes(&self) -> usize {
        size_of_val(&*self.rows) + self.rows.iter().map(|(_, row)| row_bytes(row)).sum::<usize>()
    }
}

impl HeldRows for LatestRows {
    fn latest(&self, _: Cause, _: &Env) -> (Vec<HeldRow<'_>>, usize) {
        let rows = (0..self.added).rev().take(MAX_READINGS).map(|number| {
            let (time, row) = &self.rows[number % MAX_READINGS];
            HeldRow { time: Some(*time), row, arguments: Vec::new() }
        });
        (rows.collect(), self.skipped + self.added)
    }
}
