//! Finds the entity of each event and each match.

use hashbrown::{HashMap, HashSet};
use portent_engine::Row;
use portent_event::{Event, Schemas, Value};
use portent_formats::entity_text;
use portent_plan::{Placement, Rule};
use unicode_normalization::UnicodeNormalization;

use crate::error::{Error, Result, quote_names};
use crate::labels::{History, Label, possible_keys};
use crate::target::Target;

/// The entities of one history, numbered as they appear. Without a key field there is just one.
pub(crate) struct Entities {
    /// The name of the key field.
    pub(crate) field: Option<String>,
    /// For each event type, the position of the key field, if the type has it.
    slots: Vec<Option<usize>>,
    /// The key field's value for each entity, by the entity's number.
    keys: Vec<Value>,
    /// Each entity's number, by its key field's value.
    by_key: HashMap<Value, u32>,
}

/// Where to find the entity that a rule's result row is about: in a column, or in the rule's key.
#[derive(Clone, Copy)]
pub(crate) enum EntityLocation {
    /// In the output column with this number.
    Column(usize),
    /// In the part of the rule's key at this position.
    Key(usize),
    /// The rows name no entity, so each is assigned to the entity of the latest event read.
    Unnamed,
}

impl Entities {
    pub(crate) fn new(field: Option<String>, schemas: &Schemas) -> Self {
        let slots = schemas.iter().map(|(_, schema)| schema.slot(field.as_ref()?)).collect();
        Self { field, slots, keys: Vec::new(), by_key: HashMap::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.keys.len()
    }

    /// The number of the event's entity, which is added if it is new.
    pub(crate) fn find_or_add(&mut self, event: Event) -> u32 {
        let key = self.slots[event.ty.index()].map_or(Value::Null, |at| event.values[at].clone());
        *self.by_key.entry(key).or_insert_with_key(|key| {
            self.keys.push(key.clone());
            self.keys.len() as u32 - 1
        })
    }

    pub(crate) fn name_of(&self, entity: u32) -> Option<String> {
        let key = &self.keys[entity as usize];
        (!key.is_null()).then(|| entity_text(key).to_string())
    }

    /// Returns a lookup of entities by name. It also accepts [normalised](normalise_name) names,
    /// where they are not ambiguous.
    pub(crate) fn name_lookup(&self) -> impl Fn(&str) -> Option<u32> {
        let (mut exact, mut loose) = (HashMap::new(), HashMap::new());
        for (entity, name) in (0..self.len() as u32).filter_map(|e| Some((e, self.name_of(e)?))) {
            let entry = loose.entry(normalise_name(&name));
            entry.and_modify(|found| *found = None).or_insert(Some(entity));
            exact.insert(name, entity);
        }
        move |name| exact.get(name).copied().or_else(|| *loose.get(&normalise_name(name))?)
    }

    /// Where to find the entity in this rule's result rows.
    pub(crate) fn location_in(&self, rule: &Rule) -> EntityLocation {
        let Some(field) = &self.field else { return EntityLocation::Unnamed };
        let columns = &rule.output.columns;
        let key = match &rule.placement {
            Placement::PerKey(fields) => fields.iter().position(|key| key == field),
            _ => None,
        };
        // Ignore the tag in a pattern's column name, such as the `a.` of `a.vehicle`.
        let column = || columns.iter().position(|c| c.name.rsplit('.').next() == Some(field));
        let in_key = key.map(EntityLocation::Key);
        in_key.or_else(|| column().map(EntityLocation::Column)).unwrap_or(EntityLocation::Unnamed)
    }

    /// The number of the entity that a row names. The entity `likely` is checked first, to save a
    /// lookup, and is returned if the row names no known entity.
    #[inline]
    pub(crate) fn of_row(&self, row: &Row, source: EntityLocation, likely: u32) -> u32 {
        let key = match source {
            EntityLocation::Column(column) => &row.values[column],
            EntityLocation::Key(part) => &row.key[part],
            EntityLocation::Unnamed => return likely,
        };
        if self.keys[likely as usize] == *key {
            return likely;
        }
        self.by_key.get(key).copied().unwrap_or(likely)
    }
}

/// Normalises an entity's name, so that it still matches after a spreadsheet has changed its letter
/// case, dropped leading zeros or added `.0`. Accents are normalised too.
fn normalise_name(name: &str) -> String {
    let whole = name.strip_suffix(".0").unwrap_or(name).parse::<i64>();
    whole.map_or_else(|_| name.to_lowercase().nfc().collect(), |number| number.to_string())
}

/// The field that names the entity: as configured, or else inferred from the labels or the rule.
pub(crate) fn key_field(
    target: &Target,
    history: History,
    labels: &[&Label],
) -> Result<Option<String>> {
    let (rules, schemas) = (target.rules, target.rules.schemas());
    let named: HashSet<String> =
        labels.iter().filter_map(|label| label.entity.as_deref().map(normalise_name)).collect();
    if let Some(field) = rules.key_field().or(history.labels.entity_field.as_deref()) {
        if !named.is_empty() && schemas.iter().all(|(_, schema)| schema.slot(field).is_none()) {
            let field = quote_names([field]);
            return Err(Error::Labels(format!("no schema has the key field {field}; declare it")));
        }
        return Ok(Some(field.to_owned()));
    }
    if named.is_empty() {
        return Ok(target.program.rules().iter().find_map(|rule| match &rule.placement {
            Placement::PerKey(fields) if rule.is_reported => fields.first().cloned(),
            _ => None,
        }));
    }
    // Choose the field that most often holds the name of a labelled entity. Another field, such as
    // a measurement, may equal such a name by chance, but less often.
    let mut counts: HashMap<&str, usize> = HashMap::new();
    for event in history.events.iter().filter_map(|record| record.event) {
        for (field, value) in schemas[event.ty].fields.iter().zip(event.values) {
            if matches!(value, Value::Text(_) | Value::Int(_))
                && named.contains(&normalise_name(entity_text(value).as_str()))
            {
                *counts.entry(&field.name).or_default() += 1;
            }
        }
    }
    let found = possible_keys(rules).filter_map(|field| Some((counts.get(field)?, field)));
    let best = found.min_by_key(|(count, _)| std::cmp::Reverse(**count));
    best.map(|(_, field)| Some(field.to_owned())).ok_or_else(|| {
        let example = quote_names(labels.iter().find_map(|label| label.entity.as_ref()));
        Error::Labels(format!(
            "no label matches an event: no field of the schemas holds an entity such as {example}"
        ))
    })
}
