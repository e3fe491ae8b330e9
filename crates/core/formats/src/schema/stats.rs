//! Statistics of the events and values in an input that did not fit the schemas.

use std::collections::{BTreeMap, BTreeSet};

use portent_event::{EventType, Schemas};

use super::field_faults::BadValue;
use crate::error::{Problem, quoted_list};

/// The most undeclared type names that are remembered, and the most undeclared field names for each
/// type.
const MAX_NAMES: usize = 100;
/// Longer undeclared names are not remembered.
const MAX_NAME_BYTES: usize = 200;

/// Counts, for a whole input, the events and values that did not fit the schemas.
#[derive(Clone, Debug, Default)]
pub struct InputStats {
    /// The number of table rows that had only a time.
    empty_rows: u64,
    /// The number of events whose type no schema declares.
    unknown_events: u64,
    /// The number of events of each undeclared type, by its name.
    pub(super) unknown_types: BTreeMap<String, u64>,
    /// The statistics of bad values, by event type and field index.
    pub(super) bad_values: BTreeMap<(EventType, usize), BadValueStats>,
    /// For each type, field names that its events have had and its schema lacks.
    pub(super) undeclared: BTreeMap<EventType, Vec<String>>,
    /// The fields that have already been reported as missing, by event type and field index.
    pub(super) reported_fields: BTreeSet<(EventType, usize)>,
}

/// Statistics of the values of one field that were replaced by null.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BadValueStats {
    /// How many values were replaced.
    pub count: u64,
    /// How many of the values were errors, as opposed to [markers](BadValue::is_marker) of a
    /// missing value.
    pub mistakes: u64,
    /// What was wrong with the first bad value.
    pub first: Problem,
    /// The line of the first bad value, if known.
    pub first_line: Option<u64>,
}

impl InputStats {
    /// How many rows had only a time, in a table without a type column. Such rows only advance
    /// time.
    pub fn empty_rows(&self) -> u64 {
        self.empty_rows
    }

    pub(crate) fn count_empty_row(&mut self) {
        self.empty_rows += 1;
    }

    /// How many events had a type that no schema declares. Such events only advance time.
    pub fn unknown_events(&self) -> u64 {
        self.unknown_events
    }

    /// The first hundred undeclared types, sorted by name, with their counts.
    pub fn unknown_types(&self) -> impl Iterator<Item = (&str, u64)> {
        self.unknown_types.iter().map(|(name, &count)| (name.as_str(), count))
    }

    /// The statistics of each field that has had bad values.
    pub fn bad_values(&self) -> impl Iterator<Item = &BadValueStats> {
        self.bad_values.values()
    }

    /// A message for each field that has had bad values.
    pub fn describe_bad_values(&self) -> impl Iterator<Item = String> {
        self.bad_values().map(|BadValueStats { count, first, first_line, .. }| {
            let location = first_line.map(|line| format!(" on line {line}")).unwrap_or_default();
            let cause = &first.cause;
            match count {
                1 => format!("read 1 bad value as null{location}: {cause}"),
                _ => format!("read {count} bad values as null, the first{location}: {cause}"),
            }
        })
    }

    pub(crate) fn has_unknown_type(&self, name: &str) -> bool {
        self.unknown_types.contains_key(name)
    }

    /// Counts an event of the undeclared type `name`.
    pub(crate) fn count_unknown(&mut self, name: &str) {
        self.unknown_events += 1;
        if let Some(count) = self.unknown_types.get_mut(name) {
            *count += 1;
        } else if self.unknown_types.len() < MAX_NAMES && name.len() <= MAX_NAME_BYTES {
            self.unknown_types.insert(name.to_owned(), 1);
        }
    }

    /// Counts a bad value. `first_line` is the value's line, which is stored only for the field's
    /// first bad value.
    pub(crate) fn count_bad(&mut self, bad: &BadValue, first_line: Option<u64>) {
        let first =
            || BadValueStats { count: 0, mistakes: 0, first: bad.problem.clone(), first_line };
        let values = self.bad_values.entry((bad.ty, bad.slot)).or_insert_with(first);
        values.count += 1;
        values.mistakes += u64::from(!bad.is_marker);
    }

    /// Remembers field names that an event had and its schema lacks, for suggestions.
    pub(crate) fn note_undeclared(&mut self, ty: EventType, names: Vec<String>) {
        let known = self.undeclared.entry(ty).or_default();
        for name in names {
            if known.len() < MAX_NAMES && name.len() <= MAX_NAME_BYTES && !known.contains(&name) {
                known.push(name);
            }
        }
    }

    /// Marks a field as reported missing. Returns true if it had not been reported before.
    pub(crate) fn mark_reported(&mut self, ty: EventType, slot: usize) -> bool {
        self.reported_fields.insert((ty, slot))
    }
}

/// The error message for an input in which no event has a declared type.
pub(crate) fn no_known_type(stats: &InputStats, schemas: &Schemas) -> String {
    format!(
        "no event has a type that the rules declare: they are {}, but the schemas are {}",
        quoted_list(stats.unknown_types.keys()),
        quoted_list(schemas.iter().map(|(_, schema)| &schema.name)),
    )
}
