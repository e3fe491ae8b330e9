//! Parses a catalog's models and entities. Both have attributes and sensors. An entity inherits
//! those of its model, and may override them.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use portent_event::{Text, Value};
use toml::de::DeValue;

use super::checker::{Checker, TomlEntry, integer, number};
use crate::catalog::{Entity, OBSERVATION_FIELDS, Sensor};
use crate::names::{Mac, are_alike, is_identifier, quoted, suggestion};
use crate::spec::SensorSpec;

const ENTITY_KEYS: [&str; 5] = ["model", "attributes", "sensors", "silent_after", "retired"];

/// The most distinct attribute names in a catalog.
const MAX_ATTRIBUTES: usize = 64;

/// The most sensors that all entities together may list. The total needs a limit, because an entity
/// that overrides one sensor gets its own list of all its model's sensors.
const MAX_SENSORS: usize = 2_000_000;

/// A template of attributes and sensors that entities inherit.
#[derive(Default)]
pub(super) struct EntityModel<'a> {
    name: &'a str,
    sensors: SensorDrafts<'a>,
    /// An entity of this model with no overrides.
    pub(super) entity: Entity,
}

/// A sensor while it is being parsed. A model's sensor has no MAC if each entity gives its own.
#[derive(Clone)]
struct SensorDraft {
    /// The byte offset of the sensor's name in the catalog's text.
    at: usize,
    /// The MAC's hash, and its spelling in the catalog.
    mac: Option<(Mac, Text)>,
    spec: Arc<SensorSpec>,
}

/// The sensors of a model or an entity, by name.
type SensorDrafts<'a> = BTreeMap<&'a str, SensorDraft>;

/// The key under which identical sensors share one [`SensorSpec`]: the model's name, the sensor's
/// name, and each of the sensor's TOML keys with the source text of its value.
type SpecKey<'a> = (&'a str, &'a str, Vec<(&'a str, &'a str)>);

/// Builds a catalog's models and entities, storing identical sensor specifications only once.
#[derive(Default)]
pub(super) struct Builder<'a> {
    /// The catalog's TOML source.
    pub(super) text: &'a str,
    pub(super) checker: Checker<'a>,
    /// The name of every attribute seen so far.
    pub(super) attributes: Vec<String>,
    pub(super) default_model: Option<Arc<EntityModel<'a>>>,
    models: BTreeMap<&'a str, Arc<EntityModel<'a>>>,
    specs: HashMap<SpecKey<'a>, Arc<SensorSpec>>,
    /// How many sensors the entities have listed so far.
    sensor_count: usize,
}

impl<'a> Builder<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { text, ..Self::default() }
    }

    pub(super) fn add_model(&mut self, model: TomlEntry<'a>) {
        let mut built = Entity::default();
        let mut sensors = BTreeMap::new();
        for entry in self.checker.table(model) {
            match entry.key {
                "attributes" => built.attributes = self.attributes(entry, &[]),
                "sensors" => {
                    sensors = self.sensor_drafts(entry, &EntityModel::default());
                    built.sensors = self.sensors(&sensors);
                }
                "silent_after" => built.silent_after = self.checker.silent_after(entry).flatten(),
                _ => self.checker.unknown_key(entry, &["attributes", "sensors", "silent_after"]),
            }
        }
        self.models
            .insert(model.key, Arc::new(EntityModel { name: model.key, sensors, entity: built }));
    }

    /// The model that `entry` names. Records a fault and returns `None` if there is none.
    pub(super) fn model(&mut self, entry: TomlEntry<'a>) -> Option<Arc<EntityModel<'a>>> {
        let name = self.checker.text(entry)?;
        let model = self.models.get(name).cloned();
        if model.is_none() {
            let advice = suggestion(name, self.models.keys().copied());
            let message = format!("the model {} is not under [models]; {advice}", quoted(name));
            self.checker.fault(entry.at, message);
        }
        model
    }

    /// Parses an entity on top of its model. `None` after a fault in its `model` or `retired`.
    pub(super) fn entity(&mut self, entity: TomlEntry<'a>) -> Option<Entity> {
        self.checker.entity = Some(entity.key);
        let keys: Vec<_> = self.checker.table(entity).collect();
        let model = match keys.iter().find(|entry| entry.key == "model") {
            Some(&entry) => self.model(entry)?,
            None => self.default_model.clone().unwrap_or_default(),
        };
        let mut built = model.entity.clone();
        for entry in keys {
            match entry.key {
                "model" => {}
                "attributes" => built.attributes = self.attributes(entry, &built.attributes),
                "sensors" if self.sensor_count > MAX_SENSORS => {}
                "sensors" => {
                    let drafts = self.sensor_drafts(entry, &model);
                    built.sensors = self.sensors(&drafts);
                    self.sensor_count += drafts.len();
                    if self.sensor_count > MAX_SENSORS {
                        let message = format!("entities list more than {MAX_SENSORS} sensors");
                        self.checker.fault(entry.at, message);
                    }
                }
                "silent_after" => built.silent_after = self.checker.silent_after(entry).flatten(),
                "retired" => {
                    let is_retired = entry.value().as_bool();
                    built.is_retired = self.checker.require(entry, is_retired, "true or false")?;
                }
                key if ENTITY_KEYS.iter().all(|known| is_unlike(key, known)) => {
                    let key = quoted(key);
                    let message =
                        format!("the key {key} is unknown; put it in `attributes = {{ }}`");
                    self.checker.fault(entry.at, message);
                }
                _ => self.checker.unknown_key(entry, &ENTITY_KEYS),
            }
        }
        Some(built)
    }

    /// Parses a table of attributes on top of the `inherited` values.
    fn attributes(&mut self, table: TomlEntry<'a>, inherited: &[Value]) -> Arc<[Value]> {
        let mut values = inherited.to_vec();
        for entry in self.checker.table(table) {
            let value = match entry.value() {
                DeValue::String(text) => Some(Value::from(&**text)),
                DeValue::Boolean(value) => Some(Value::Bool(*value)),
                other => integer(other).map(Value::Int).or(number(other).map(Value::Double)),
            };
            let must_be = "text in quotes, a number, true or false";
            let value = self.checker.require(entry, value, must_be);
            match self.attribute_index(entry.key) {
                Ok(index) => {
                    values.resize(values.len().max(index + 1), Value::Null);
                    values[index] = value.unwrap_or_default();
                }
                Err(fault) => {
                    let message = format!("the attribute {} {fault}", quoted(entry.key));
                    self.checker.fault(entry.at, message);
                }
            }
        }
        values.into()
    }

    /// An attribute name's index in `attributes`, where it is added if new. Fails for a bad name.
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

    /// Parses a table of sensors, which add to, override or remove those of `model`.
    fn sensor_drafts(&mut self, table: TomlEntry<'a>, model: &EntityModel<'a>) -> SensorDrafts<'a> {
        let mut drafts = model.sensors.clone();
        for sensor in self.checker.table(table) {
            self.checker.sensor = Some(sensor.key);
            let inherited = drafts.remove(sensor.key);
            let unmatched = |what: &str| {
                let advice = suggestion(sensor.key, model.sensors.keys().copied());
                format!("the sensor {} {what} the model's sensors: {advice}", quoted(sensor.key))
            };
            let (mac, keys) = match sensor.value() {
                DeValue::Boolean(false) if inherited.is_some() => continue,
                DeValue::Table(table) => {
                    let (mac, keys): (Vec<_>, _) =
                        table.iter().map(TomlEntry::new).partition(|entry| entry.key == "mac");
                    (mac.first().copied(), keys)
                }
                DeValue::String(_) if inherited.is_none() && !model.sensors.is_empty() => {
                    self.checker.fault(sensor.at, unmatched("has only a MAC, and is not among"));
                    continue;
                }
                _ => (Some(sensor), Vec::new()),
            };
            let base = inherited.as_ref().map(|draft| &draft.spec);
            let spec = self.shared_spec(model.name, sensor, &keys, base);
            let mac = match (mac, inherited) {
                (Some(entry), _) => self.checker.mac(entry),
                (None, Some(SensorDraft { mac: Some(mac), .. })) => Some(mac),
                (None, _) if self.checker.entity.is_none() => None,
                (None, None) if !model.sensors.is_empty() => {
                    self.checker.fault(sensor.at, unmatched("needs a `mac`, as it is not among"));
                    None
                }
                (None, _) => {
                    let message = format!("the sensor {} needs a `mac`", quoted(sensor.key));
                    self.checker.fault(sensor.at, message);
                    None
                }
            };
            drafts.insert(sensor.key, SensorDraft { at: sensor.at, mac, spec });
        }
        self.checker.sensor = None;
        drafts
    }

    /// Parses a sensor's specification. Sensors with identical source text share one.
    fn shared_spec(
        &mut self,
        model: &'a str,
        sensor: TomlEntry<'a>,
        keys: &[TomlEntry<'a>],
        base: Option<&Arc<SensorSpec>>,
    ) -> Arc<SensorSpec> {
        if let Some(base) = base.filter(|_| keys.is_empty()) {
            return base.clone();
        }
        let words = keys.iter().map(|entry| (entry.key, &self.text[entry.node.span()]));
        let spec_key = (model, sensor.key, words.collect());
        if let Some(spec) = self.specs.get(&spec_key) {
            return spec.clone();
        }
        let faults = self.checker.fault_count();
        let blank = SensorSpec::named(sensor.key);
        let spec =
            Arc::new(self.checker.sensor_spec(sensor, keys, base.map_or(&blank, |base| base)));
        if self.checker.fault_count() == faults {
            self.specs.insert(spec_key, spec.clone());
        }
        spec
    }

    /// Builds a [`Sensor`] from each draft that has a MAC, sorted by the MAC's hash. Records a
    /// fault for each repeated MAC.
    fn sensors(&mut self, drafts: &SensorDrafts<'a>) -> Arc<[Sensor]> {
        let with_macs = drafts.iter().filter_map(|(&name, it)| Some((it.mac.as_ref()?, name, it)));
        let mut by_mac = Vec::from_iter(with_macs);
        by_mac.sort_by_key(|((key, _), _, draft)| (*key, draft.at));
        for [((a, _), first, _), ((b, mac), second, draft)] in by_mac.array_windows() {
            if a == b {
                self.checker.sensor = Some(second);
                let [first, second, mac] = [first, second, mac.as_str()].map(quoted);
                let message = format!("{first} and {second} both have the MAC {mac}; change one");
                self.checker.fault(draft.at, message);
            }
        }
        self.checker.sensor = None;
        let sensors = by_mac.into_iter().map(|((key, mac), _, draft)| Sensor {
            mac_hash: *key,
            mac: mac.clone(),
            spec: draft.spec.clone(),
        });
        sensors.collect()
    }
}

/// Whether a TOML key differs from the `known` key by more than a typo.
fn is_unlike(key: &str, known: &str) -> bool {
    key.len() > 2 * known.len() || strsim::damerau_levenshtein(key, known) > 2
}
