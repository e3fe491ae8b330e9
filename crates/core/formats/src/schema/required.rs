//! Reports the event types and fields that rules read and the input never had.

use std::collections::BTreeMap;

use portent_event::{Batch, EventType, Schemas};

use super::stats::InputStats;
use crate::error::Quoted;
use crate::names;

/// Tracks which of the event types and fields that rules read have not yet appeared in the input.
#[derive(Debug)]
pub struct RequiredInputs {
    schemas: Schemas,
    /// Indexed by event type. `None` if no rule reads the type, or once all its required fields
    /// have had a value.
    types: Vec<Option<RequiredType>>,
    /// Whether the input has had any record. Nothing is reported for an empty input.
    has_records: bool,
}

/// An event type that rules read, and which of its fields have not had a value yet.
#[derive(Debug)]
struct RequiredType {
    /// The name of a rule that reads the type.
    rule: String,
    was_seen: bool,
    /// The index of each field that has only been null so far, with the name of a rule that reads
    /// it.
    fields: Vec<(usize, String)>,
}

impl RequiredInputs {
    /// Creates a tracker. `reads` maps each event type that rules read to the index of one such
    /// rule, and to a map from each read field's index to the index of a rule that reads it.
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
        Self { schemas: schemas.clone(), types: types.collect(), has_records: false }
    }

    /// Marks the types and the non-null fields of these events as seen.
    pub fn mark_seen(&mut self, batch: &Batch) {
        self.has_records |= !batch.is_empty();
        if self.types.iter().all(Option::is_none) {
            return;
        }
        for event in batch.iter().filter_map(|record| record.event) {
            let entry = &mut self.types[event.ty.index()];
            if let Some(required) = entry {
                required.was_seen = true;
                required.fields.retain(|(slot, _)| event.values[*slot].is_null());
                entry.take_if(|required| required.fields.is_empty());
            }
        }
    }

    /// A message for each required type or field that has not been seen, which suggests the most
    /// similar name in the input.
    pub fn describe_missing(&self, stats: &InputStats) -> Vec<String> {
        let mut messages = Vec::new();
        let unknown = Vec::from_iter(stats.unknown_types.keys().cloned());
        for ((ty, schema), required) in self.schemas.iter().zip(&self.types) {
            let Some(required) = required.as_ref().filter(|_| self.has_records) else { continue };
            let name = &schema.name;
            if !required.was_seen {
                let rule = Quoted(&required.rule);
                let suggestion = names::suggestion(&unknown, name);
                messages.push(format!("no event is a `{name}`, which {rule} reads{suggestion}"));
                continue;
            }
            let others = stats.undeclared.get(&ty).map_or(&[][..], Vec::as_slice);
            let is_reported = |slot| stats.reported_fields.contains(&(ty, slot));
            let unreported = required.fields.iter().filter(|(slot, _)| !is_reported(*slot));
            messages.extend(unreported.map(|(slot, rule)| {
                let field = &schema.fields[*slot].name;
                let suggestion = match stats.bad_values.contains_key(&(ty, *slot)) {
                    true => String::new(),
                    false => names::suggestion(others, field),
                };
                let rule = Quoted(rule);
                format!("no `{name}` has a value in `{field}`, which {rule} reads{suggestion}")
            }));
        }
        messages
    }
}
