//! Tracks voided events: events that the catalog derived, and that late readings have since
//! disproved.

use std::collections::HashMap;

use portent_event::{Reading, Readings, Text, Timestamp, Value};
use portent_proto::Table;

/// The rows of `EventBatch.voided` read so far, by entity and time.
#[derive(Default)]
pub(crate) struct Voided(HashMap<(Text, Timestamp), Vec<VoidedRow>>);

struct VoidedRow {
    /// How many events had been read before this row. The row voids only an event among those: an
    /// equal event that comes later was derived again, and is valid.
    index: usize,
    reading: Reading,
    values: Box<[Value]>,
}

impl Voided {
    /// Adds the wanted rows of a batch's `voided` table. `index` is how many events the caller had
    /// collected before this batch.
    pub(crate) fn add(&mut self, rows: Table, index: usize, is_wanted: impl Fn(&Reading) -> bool) {
        let mut readings = Readings::default();
        // Skip a malformed table: the matcher has already stored it as a dead letter.
        _ = rows.read_into(&mut readings);
        for (reading, values) in readings.iter().filter(|(reading, _)| is_wanted(reading)) {
            let row = VoidedRow { index, reading: reading.clone(), values: values.into() };
            self.0.entry((reading.entity.clone(), reading.time)).or_default().push(row);
        }
    }

    /// Whether an event is voided. `index` is its position among the events collected so far.
    pub(crate) fn contains(&self, index: usize, event: &Reading, values: &[Value]) -> bool {
        let voids = |row: &VoidedRow| {
            let Some((own, other)) = row.reading.shape.as_ref().zip(event.shape.as_ref()) else {
                return false;
            };
            let agrees = |field| other.fields.iter().zip(values).any(|other| other == field);
            index < row.index
                && own.ty == other.ty
                && own.fields.iter().zip(&row.values).all(agrees)
        };
        self.0.get(&(event.entity.clone(), event.time)).is_some_and(|rows| rows.iter().any(voids))
    }
}
