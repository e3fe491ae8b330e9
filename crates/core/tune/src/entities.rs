//! Whose events and alarms are whose.

use hashbrown::{HashMap, HashSet};
use portent_engine::Row;
use portent_event::{Event, Record, Schemas, Value};
use portent_formats::entity_text;
use portent_plan::{Placement, Program, Rule};
use unicode_normalization::UnicodeNormalization;

use crate::error::listed;
use crate::labels::possible_keys;
use crate::{Error, Label, Labels, RuleSet};

/// The entities of one history, numbered as they appear. Without a key there is just one.
pub(crate) struct Entities {
    pub(crate) field: Option<String>,
    /// The key's slot in each event type.
    slots: Vec<Option<usize>>,
    keys: Vec<Value>,
    by_key: HashMap<Value, u32>,
}

/// Where a rule's rows name their entity.
#[derive(Clone, Copy)]
pub(crate) enum Owner {
    Column(usize),
    Key(usize),
    /// They do not, so it is that of the latest sample.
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

    /// The event's entity, which is added if it is new.
    pub(crate) fn enter(&mut self, event: Event<'_>) -> u32 {
        let key = self.slots[event.ty.index()].map_or(Value::Null, |at| event.values[at].clone());
        *self.by_key.entry(key).or_insert_with_key(|key| {
            self.keys.push(key.clone());
            self.keys.len() as u32 - 1
        })
    }

    pub(crate) fn name(&self, entity: u32) -> Option<String> {
        let key = &self.keys[entity as usize];
        (!key.is_null()).then(|| entity_text(key).to_string())
    }

    /// Finds entities by name, in any letter case where that is not ambiguous.
    pub(crate) fn finder(&self) -> impl Fn(&str) -> Option<u32> {
        let (mut exact, mut loose) = (HashMap::new(), HashMap::new());
        for (entity, name) in (0..self.len() as u32).filter_map(|e| Some((e, self.name(e)?))) {
            loose.entry(loosely(&name)).and_modify(|found| *found = None).or_insert(Some(entity));
            exact.insert(name, entity);
        }
        move |name| exact.get(name).copied().or_else(|| *loose.get(&loosely(name))?)
    }

    pub(crate) fn owner(&self, rule: &Rule) -> Owner {
        let Some(field) = &self.field else { return Owner::Unnamed };
        let columns = &rule.output.columns;
        let key = match &rule.placement {
            Placement::PerKey(fields) => fields.iter().position(|key| key == field),
            _ => None,
        };
        // A pattern's column is named like `a.vehicle`.
        let column = || columns.iter().position(|c| c.name.rsplit('.').next() == Some(field));
        key.map(Owner::Key).or_else(|| column().map(Owner::Column)).unwrap_or(Owner::Unnamed)
    }

    /// The entity that a row names, which is nearly always the `likely` one.
    #[inline]
    pub(crate) fn of_row(&self, row: &Row<'_>, owner: Owner, likely: u32) -> u32 {
        let key = match owner {
            Owner::Column(column) => &row.values[column],
            Owner::Key(part) => &row.key[part],
            Owner::Unnamed => return likely,
        };
        if self.keys[likely as usize] == *key {
            return likely;
        }
        self.by_key.get(key).copied().unwrap_or(likely)
    }
}

/// Spreadsheets change letter case, drop leading zeros and add `.0`. Accents have two encodings.
fn loosely(name: &str) -> String {
    let whole = name.strip_suffix(".0").unwrap_or(name).parse::<i64>();
    whole.map_or_else(|_| name.to_lowercase().nfc().collect(), |number| number.to_string())
}

/// The field that names the entity: as given, or as the labels or the rule show it.
pub(crate) fn key_field<'e>(
    rules: &RuleSet,
    isolated: &Program,
    (file, labels): (&Labels, &[&Label]),
    records: impl Iterator<Item = Record<'e>>,
) -> Result<Option<String>, Error> {
    let schemas = rules.schemas();
    let named: HashSet<String> =
        labels.iter().filter_map(|label| label.entity.as_deref().map(loosely)).collect();
    if let Some(field) = rules.key_field().or(file.entity_field.as_deref()) {
        if !named.is_empty() && schemas.iter().all(|(_, schema)| schema.slot(field).is_none()) {
            let field = listed([field]);
            return Err(Error::Labels(format!("no schema has the key field {field}; declare it")));
        }
        return Ok(Some(field.to_owned()));
    }
    if named.is_empty() {
        return Ok(isolated.rules().iter().find_map(|rule| match &rule.placement {
            Placement::PerKey(fields) if rule.reports => fields.first().cloned(),
            _ => None,
        }));
    }
    // A measurement may equal an entity's number now and then, but the key does so most often.
    let mut hits: HashMap<&str, usize> = HashMap::new();
    for event in records.filter_map(|record| record.event) {
        for (field, value) in schemas[event.ty].fields.iter().zip(event.values) {
            if matches!(value, Value::Text(_) | Value::Int(_))
                && named.contains(&loosely(entity_text(value).as_str()))
            {
                *hits.entry(&field.name).or_default() += 1;
            }
        }
    }
    let found = possible_keys(rules).filter_map(|field| Some((hits.get(field)?, field)));
    let best = found.min_by_key(|(hits, _)| std::cmp::Reverse(**hits));
    best.map(|(_, field)| Some(field.to_owned())).ok_or_else(|| {
        let example = listed(labels.iter().find_map(|label| label.entity.as_ref()));
        Error::Labels(format!(
            "no label matches an event: no field of the schemas holds an entity such as {example}"
        ))
    })
}
