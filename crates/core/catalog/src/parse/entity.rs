//! Models and entities. Both have attributes and sensors; an entity's go over its model's.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use portent_event::{Text, Value};
use toml::de::DeValue;

use super::checker::{Checker, Entry, integer, number};
use crate::catalog::{Entity, OBSERVATION_FIELDS, Sensor};
use crate::meaning::Meaning;
use crate::names::{Mac, advice, are_alike, is_identifier, quoted};

const ENTITY_KEYS: [&str; 5] = ["model", "attributes", "sensors", "silent_after", "retired"];

/// Every observation carries them all.
const MAX_ATTRIBUTES: usize = 64;

/// Every entity that changes one of its model's sensors has a list of them all.
const MAX_SENSORS: usize = 2_000_000;

#[derive(Default)]
pub(super) struct Model<'a> {
    name: &'a str,
    slots: BTreeMap<&'a str, Slot>,
    /// What an entity is that says nothing more.
    pub(super) entity: Entity,
}

/// A sensor by name, which has no MAC yet if each entity is to give its own.
#[derive(Clone)]
struct Slot {
    at: usize,
    mac: Option<(Mac, Text)>,
    meaning: Arc<Meaning>,
}

/// A model's name, a sensor's name, and the text of the keys that are given for it.
type Wording<'a> = (&'a str, &'a str, Vec<(&'a str, &'a str)>);

#[derive(Default)]
pub(super) struct Builder<'a> {
    pub(super) text: &'a str,
    pub(super) check: Checker<'a>,
    pub(super) attributes: Vec<String>,
    pub(super) default_model: Option<Arc<Model<'a>>>,
    models: BTreeMap<&'a str, Arc<Model<'a>>>,
    meanings: HashMap<Wording<'a>, Arc<Meaning>>,
    sensors: usize,
}

impl<'a> Builder<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, ..Self::default() }
    }

    pub(super) fn add_model(&mut self, model: Entry<'a>) {
        let mut built = Model { name: model.key, ..Model::default() };
        for entry in self.check.table(model) {
            match entry.key {
                "attributes" => built.entity.attributes = self.attributes(entry, &[]),
                "sensors" => {
                    built.slots = self.slots(entry, &Model::default());
                    built.entity.sensors = self.sensors(&built.slots);
                }
                "silent_after" => {
                    built.entity.silent_after = self.check.silent_after(entry).flatten()
                }
                _ => self.check.unknown_key(entry, &["attributes", "sensors", "silent_after"]),
            }
        }
        self.models.insert(model.key, Arc::new(built));
    }

    /// The model that a value names.
    pub(super) fn model(&mut self, entry: Entry<'a>) -> Option<Arc<Model<'a>>> {
        let name = self.check.text(entry)?;
        let model = self.models.get(name).cloned();
        if model.is_none() {
            let advice = advice(name, self.models.keys().copied());
            let message = format!("the model {} is not under [models]; {advice}", quoted(name));
            self.check.fault(entry.at, message);
        }
        model
    }

    pub(super) fn entity(&mut self, entity: Entry<'a>) -> Option<Entity> {
        self.check.entity = Some(entity.key);
        let keys: Vec<_> = self.check.table(entity).collect();
        let model = match keys.iter().find(|entry| entry.key == "model") {
            Some(&entry) => self.model(entry)?,
            None => self.default_model.clone().unwrap_or_default(),
        };
        let mut built = model.entity.clone();
        for entry in keys {
            match entry.key {
                "model" => {}
                "attributes" => built.attributes = self.attributes(entry, &built.attributes),
                "sensors" if self.sensors > MAX_SENSORS => {}
                "sensors" => {
                    let slots = self.slots(entry, &model);
                    built.sensors = self.sensors(&slots);
                    self.sensors += slots.len();
                    if self.sensors > MAX_SENSORS {
                        let message = format!("entities list more than {MAX_SENSORS} sensors");
                        self.check.fault(entry.at, message);
                    }
                }
                "silent_after" => built.silent_after = self.check.silent_after(entry).flatten(),
                "retired" => {
                    let is_retired = entry.value().as_bool();
                    built.is_retired = self.check.require(entry, is_retired, "true or false")?;
                }
                key if ENTITY_KEYS.iter().all(|known| is_far(key, known)) => {
                    let key = quoted(key);
                    let message =
                        format!("the key {key} is unknown; put it in `attributes = {{ }}`");
                    self.check.fault(entry.at, message);
                }
                _ => self.check.unknown_key(entry, &ENTITY_KEYS),
            }
        }
        Some(built)
    }

    fn attributes(&mut self, table: Entry<'a>, inherited: &[Value]) -> Arc<[Value]> {
        let mut values = inherited.to_vec();
        for entry in self.check.table(table) {
            let value = match entry.value() {
                DeValue::String(text) => Some(Value::from(&**text)),
                DeValue::Boolean(value) => Some(Value::Bool(*value)),
                other => integer(other).map(Value::Int).or(number(other).map(Value::Double)),
            };
            let value = self.check.require(entry, value, "text in quotes, a number, true or false");
            match self.attribute_index(entry.key) {
                Ok(index) => {
                    values.resize(values.len().max(index + 1), Value::Null);
                    values[index] = value.unwrap_or_default();
                }
                Err(fault) => {
                    let message = format!("the attribute {} {fault}", quoted(entry.key));
                    self.check.fault(entry.at, message);
                }
            }
        }
        values.into()
    }

    fn attribute_index(&mut self, name: &str) -> Result<usize, String> {
        if let Some(index) = self.attributes.iter().position(|known| known == name) {
            return Ok(index);
        }
        if let Some(other) = self.attributes.iter().find(|known| are_alike(known, name)) {
            return Err(format!("is spelt {} elsewhere; use one spelling", quoted(other)));
        }
        if OBSERVATION_FIELDS.iter().any(|field| are_alike(field, name)) {
            return Err("has the name of a field of every observation; rename it".to_owned());
        }
        if !is_identifier(name) {
            return Err("cannot be a field; use letters, digits and underscores".to_owned());
        }
        if self.attributes.len() == MAX_ATTRIBUTES {
            return Err(format!("is past the limit of {MAX_ATTRIBUTES} names; remove some"));
        }
        self.attributes.push(name.to_owned());
        Ok(self.attributes.len() - 1)
    }

    fn slots(&mut self, table: Entry<'a>, model: &Model<'a>) -> BTreeMap<&'a str, Slot> {
        let mut slots = model.slots.clone();
        for sensor in self.check.table(table) {
            self.check.sensor = Some(sensor.key);
            let inherited = slots.remove(sensor.key);
            let unmatched = |what: &str| {
                let advice = advice(sensor.key, model.slots.keys().copied());
                format!("the sensor {} {what} the model's sensors: {advice}", quoted(sensor.key))
            };
            let (mac, keys) = match sensor.value() {
                DeValue::Boolean(false) if inherited.is_some() => continue,
                DeValue::Table(table) => {
                    let (mac, keys): (Vec<_>, _) =
                        table.iter().map(Entry::new).partition(|entry| entry.key == "mac");
                    (mac.first().copied(), keys)
                }
                DeValue::String(_) if inherited.is_none() && !model.slots.is_empty() => {
                    self.check.fault(sensor.at, unmatched("has only a MAC, and is not among"));
                    continue;
                }
                _ => (Some(sensor), Vec::new()),
            };
            let base = inherited.as_ref().map(|slot| &slot.meaning);
            let meaning = self.meaning(model.name, sensor, &keys, base);
            let mac = match (mac, inherited) {
                (Some(entry), _) => self.check.mac(entry),
                (None, Some(Slot { mac: Some(mac), .. })) => Some(mac),
                (None, _) if self.check.entity.is_none() => None,
                (None, None) if !model.slots.is_empty() => {
                    self.check.fault(sensor.at, unmatched("needs a `mac`, as it is not among"));
                    None
                }
                (None, _) => {
                    let message = format!("the sensor {} needs a `mac`", quoted(sensor.key));
                    self.check.fault(sensor.at, message);
                    None
                }
            };
            slots.insert(sensor.key, Slot { at: sensor.at, mac, meaning });
        }
        self.check.sensor = None;
        slots
    }

    /// Sensors that are described in the same words share one.
    fn meaning(
        &mut self,
        model: &'a str,
        sensor: Entry<'a>,
        keys: &[Entry<'a>],
        base: Option<&Arc<Meaning>>,
    ) -> Arc<Meaning> {
        if let Some(base) = base.filter(|_| keys.is_empty()) {
            return base.clone();
        }
        let words = keys.iter().map(|entry| (entry.key, &self.text[entry.node.span()]));
        let wording = (model, sensor.key, words.collect());
        if let Some(meaning) = self.meanings.get(&wording) {
            return meaning.clone();
        }
        let faults = self.check.count();
        let blank = Meaning::named(sensor.key);
        let meaning = Arc::new(self.check.meaning(sensor, keys, base.map_or(&blank, |base| base)));
        if self.check.count() == faults {
            self.meanings.insert(wording, meaning.clone());
        }
        meaning
    }

    fn sensors(&mut self, slots: &BTreeMap<&'a str, Slot>) -> Arc<[Sensor]> {
        let mut placed: Vec<_> = slots
            .iter()
            .filter_map(|(&name, slot)| Some((slot.mac.as_ref()?, name, slot)))
            .collect();
        placed.sort_by_key(|((key, _), _, slot)| (*key, slot.at));
        for [((a, _), first, _), ((b, mac), second, slot)] in placed.array_windows() {
            if a == b {
                self.check.sensor = Some(second);
                let [first, second, mac] = [first, second, mac.as_str()].map(quoted);
                let message = format!("{first} and {second} both have the MAC {mac}; change one");
                self.check.fault(slot.at, message);
            }
        }
        self.check.sensor = None;
        let sensor = |((key, mac), _, slot): (&(Mac, Text), _, &Slot)| Sensor {
            key: *key,
            mac: mac.clone(),
            meaning: slot.meaning.clone(),
        };
        placed.into_iter().map(sensor).collect()
    }
}

/// Whether a key is more than a slip of the finger from a known one.
fn is_far(key: &str, known: &str) -> bool {
    key.len() > 2 * known.len() || strsim::damerau_levenshtein(key, known) > 2
}
