//! Events that the catalog derived, and late readings have shown not to have happened.

use std::collections::HashMap;

use portent_event::{Reading, Readings, Text, Timestamp, Value};
use portent_proto::Table;

/// Rows of batches' `voided`, by entity and time.
#[derive(Default)]
pub(crate) struct Voided(HashMap<(Text, Timestamp), Vec<Row>>);

struct Row {
    /// How many events came before it. One that comes later has been derived anew.
    place: usize,
    head: Reading,
    values: Box<[Value]>,
}

impl Voided {
    /// Takes the wanted rows of a batch that follows this many events.
    pub(crate) fn add(&mut self, rows: Table, place: usize, is_wanted: impl Fn(&Reading) -> bool) {
        let mut readings = Readings::default();
        // The matcher has made dead letters of what is malformed.
        _ = rows.read_into(&mut readings);
        for (head, values) in readings.iter().filter(|(head, _)| is_wanted(head)) {
            let row = Row { place, head: head.clone(), values: values.into() };
            self.0.entry((head.entity.clone(), head.time)).or_default().push(row);
        }
    }

    /// Whether a row stands for the event that came after `place` others.
    pub(crate) fn has(&self, place: usize, event: &Reading, values: &[Value]) -> bool {
        let stands_for = |row: &Row| {
            let Some((own, other)) = row.head.shape.as_ref().zip(event.shape.as_ref()) else {
                return false;
            };
            let agrees = |field| other.fields.iter().zip(values).any(|other| other == field);
            place < row.place
                && own.ty == other.ty
                && own.fields.iter().zip(&row.values).all(agrees)
        };
        self.0
            .get(&(event.entity.clone(), event.time))
            .is_some_and(|rows| rows.iter().any(stands_for))
    }
}
