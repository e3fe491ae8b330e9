//! Statistics of the events and values in an input that did not fit the schemas.

use std::collections::{BTreeMap, BTreeSet};

use portent_event::{Batch, EventType, Schemas};

use crate::error::{Quoted, quoted_list};
use crate::{BadValue, Problem, names};

const MAX_NAMES: usize = 100;
const MAX_NAME_BYTES: usize = 200;

/// Counts, for a whole input, the events and values that did not fit the schemas.
#[derive(Clone, Debug, Default)]
pub struct Census {
    empty_rows: u64,
    unknown_events: u64,
    unknown_types: BTreeMap<String, u64>,
    bad_values: BTreeMap<(EventType, usize), BadValues>,
    /// For each type, field names that its events have had and its schema lacks.
    undeclared: BTreeMap<EventType, Vec<String>>,
    /// The fields that have already been reported as missing, by type and slot.
    reported_fields: BTreeSet<(EventType, usize)>,
}

/// Statistics of the values of one field that were replaced by null.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct BadValues {
    /// How many values were replaced.
    pub count: u64,
    /// How many of them were errors, as opposed to [markers](BadValue::is_marker) of a missing
    /// value.
    pub mistakes: u64,
    /// What was wrong with the first value.
    pub first: Problem,
    /// The line of the first value, if known.
    pub first_line: Option<u64>,
}

/// Tracks which of the event types and fields that rules read have not yet appeared in the input.
#[derive(Debug)]
pub struct Awaited {
    schemas: Schemas,
    /// Indexed by event type. `None` if no rule reads the type, or once all its required fields
    /// have had a value.
    types: Vec<Option<RequiredType>>,
    has_events: bool,
}

#[derive(Debug)]
struct RequiredType {
    /// The name of a rule that reads the type.
    rule: String,
    was_seen: bool,
    /// Each slot that has only been null so far, with the name of a rule that reads it.
    fields: Vec<(usize, String)>,
}

impl Census {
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
    pub fn bad_values(&self) -> impl Iterator<Item = &BadValues> {
        self.bad_values.values()
    }

    /// A message for each field that has had bad values.
    pub fn describe_bad_values(&self) -> impl Iterator<Item = String> {
        self.bad_values().map(|BadValues { count, first, first_line, .. }| {
            let place = first_line.map(|line| format!(" on line {line}")).unwrap_or_default();
            match count {
                1 => format!("read 1 bad value as null{place}: {}", first.cause),
                _ => format!("read {count} bad values as null, the first{place}: {}", first.cause),
            }
        })
    }

    pub(crate) fn has_unknown_type(&self, name: &str) -> bool {
        self.unknown_types.contains_key(name)
    }

    pub(crate) fn count_unknown(&mut self, name: &str) {
        self.unknown_events += 1;
        if let Some(count) = self.unknown_types.get_mut(name) {
            *count += 1;
        } else if self.unknown_types.len() < MAX_NAMES && name.len() <= MAX_NAME_BYTES {
            self.unknown_types.insert(name.to_owned(), 1);
        }
    }

    pub(crate) fn count_bad(&mut self, bad: &BadValue, line: Option<u64>) {
        let first =
            || BadValues { count: 0, mistakes: 0, first: bad.problem.clone(), first_line: line };
        let values = self.bad_values.entry((bad.ty, bad.slot)).or_insert_with(first);
        values.count += 1;
        values.mistakes += u64::from(!bad.is_marker);
    }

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

impl Awaited {
    /// `reads` maps each type to the index of a rule that reads it, and to the slots that are read,
    /// each again with a rule's index.
    pub fn new<'r>(
        schemas: &Schemas,
        mut reads: BTreeMap<EventType, (usize, BTreeMap<usize, usize>)>,
        name_of_rule: impl Fn(usize) -> &'r str,
    ) -> Self {
        let name = |rule| name_of_rule(rule).to_owned();
        let types = schemas.iter().map(|(ty, schema)| {
            let (rule, slots) = reads.remove(&ty).filter(|_| !schema.derived)?;
            let fields = slots.into_iter().map(|(slot, rule)| (slot, name(rule))).collect();
            Some(RequiredType { rule: name(rule), was_seen: false, fields })
        });
        Self { schemas: schemas.clone(), types: types.collect(), has_events: false }
    }

    /// Marks the types and the non-null fields of these events as seen.
    pub fn see(&mut self, batch: &Batch) {
        self.has_events |= !batch.is_empty();
        if self.types.iter().all(Option::is_none) {
            return;
        }
        for event in batch.iter().filter_map(|record| record.event) {
            let place = &mut self.types[event.ty.index()];
            if let Some(required) = place {
                required.was_seen = true;
                required.fields.retain(|(slot, _)| event.values[*slot].is_null());
                place.take_if(|required| required.fields.is_empty());
            }
        }
    }

    /// A message for each required type or field that has not been seen, which suggests the most
    /// similar name in the input.
    pub fn absences(&self, census: &Census) -> Vec<String> {
        let mut absences = Vec::new();
        let unknown = Vec::from_iter(census.unknown_types.keys().cloned());
        for ((ty, schema), required) in self.schemas.iter().zip(&self.types) {
            let Some(required) = required.as_ref().filter(|_| self.has_events) else { continue };
            let name = &schema.name;
            if !required.was_seen {
                let (rule, suggestion) = (Quoted(&required.rule), names::suggestion(&unknown, name));
                absences.push(format!("no event is a `{name}`, which {rule} reads{suggestion}"));
                continue;
            }
            let others = census.undeclared.get(&ty).map_or(&[][..], Vec::as_slice);
            let unreported =
                required.fields.iter().filter(|(slot, _)| !census.reported_fields.contains(&(ty, *slot)));
            absences.extend(unreported.map(|(slot, rule)| {
                let field = &schema.fields[*slot].name;
                let suggestion = match census.bad_values.contains_key(&(ty, *slot)) {
                    true => String::new(),
                    false => names::suggestion(others, field),
                };
                let rule = Quoted(rule);
                format!("no `{name}` has a value in `{field}`, which {rule} reads{suggestion}")
            }));
        }
        absences
    }
}

/// The error message for an input in which no event has a declared type.
pub(crate) fn no_known_type(census: &Census, schemas: &Schemas) -> String {
    format!(
        "no event has a type that the rules declare: they are {}, but the schemas are {}",
        quoted_list(census.unknown_types.keys()),
        quoted_list(schemas.iter().map(|(_, schema)| &schema.name)),
    )
}
