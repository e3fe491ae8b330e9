//! A parsed catalog, arranged for lookups.

use std::fmt;
use std::sync::Arc;

use foldhash::HashMap;
use portent_event::{Period, Text, Value};
use portent_formats::{AttributeSet, Attributes};

use crate::names::Mac;
use crate::spec::SensorSpec;
use crate::units::Conversion;

/// The fields that the catalog adds to a raw reading to make an observation.
pub(crate) const OBSERVATION_FIELDS: [&str; 8] =
    ["mac", "battery", "thermistor", "sensor", "path", "value", "unit", "quality"];

/// Entities and their sensors. The default is an empty catalog, which leaves every reading as it is
/// and reports no unknown sensor.
#[derive(Default)]
pub struct Catalog {
    /// The format of raw readings. `None` only in the default, empty catalog.
    pub(crate) raw: Option<RawFormat>,
    /// The name of every attribute that any entity has.
    pub(crate) attributes: Vec<String>,
    pub(crate) entities: HashMap<Text, Entity>,
    /// The default model, which applies to any entity that is not listed.
    pub(crate) unlisted: Option<Entity>,
}

/// How to recognise a raw reading: its type, the names of its fields, and their unit conversions.
pub(crate) struct RawFormat {
    pub(crate) ty: String,
    /// The name of the field with the sensor's MAC.
    pub(crate) mac: String,
    /// The name of the field with the sensor's raw value.
    pub(crate) value: String,
    /// The name of the field with the battery voltage.
    pub(crate) battery: String,
    /// The name of the field with the thermistor's temperature.
    pub(crate) thermistor: String,
    /// Converts the battery field to volts. `None` if no conversion is needed.
    pub(crate) to_volts: Option<Conversion>,
    /// Converts the thermistor field to degrees Celsius. `None` if no conversion is needed.
    pub(crate) to_celsius: Option<Conversion>,
}

/// An entity's attributes and sensors. Each part is shared with the entity's model unless the
/// entity overrides it.
#[derive(Clone, Default)]
pub(crate) struct Entity {
    /// The attributes' values, ordered as [`Catalog::attributes`]. Trailing nulls may be omitted.
    pub(crate) attributes: Arc<[Value]>,
    /// The entity's sensors, sorted by [`Sensor::mac_hash`].
    pub(crate) sensors: Arc<[Sensor]>,
    /// How long the entity may send nothing before it is reported as silent.
    pub(crate) silent_after: Option<Period>,
    pub(crate) is_retired: bool,
}

/// One sensor of an entity: its address and its specification.
#[derive(Clone)]
pub(crate) struct Sensor {
    /// The hash of the normalised MAC, by which the sensor is looked up.
    pub(crate) mac_hash: Mac,
    /// The MAC as the catalog spells it.
    pub(crate) mac: Text,
    pub(crate) spec: Arc<SensorSpec>,
}

impl Catalog {
    /// The maximum size of a catalog's text.
    pub const MAX_BYTES: usize = 16 << 20;

    /// Whether an entity has a sensor, however the MAC is spelt.
    pub fn has_sensor(&self, entity: &str, mac: &str) -> bool {
        Mac::new(mac.as_bytes()).and_then(|mac| self.sensor(&entity.into(), mac)).is_some()
    }

    /// How many entities are listed.
    pub fn entity_count(&self) -> usize {
        self.entities.len()
    }

    /// The names of the listed entities that are not retired, in no particular order.
    pub fn in_service(&self) -> impl Iterator<Item = &str> {
        self.entities.iter().filter(|(_, entity)| !entity.is_retired).map(|(name, _)| name.as_str())
    }

    /// How many sensors the listed entities have in all.
    pub fn sensor_count(&self) -> usize {
        self.entities.values().map(|entity| entity.sensors.len()).sum()
    }

    /// The names of the entities that the catalog marks as retired, in no particular order.
    pub fn retired(&self) -> impl Iterator<Item = &str> {
        self.entities.iter().filter(|(_, entity)| entity.is_retired).map(|(name, _)| name.as_str())
    }

    /// The attributes that an entity has, by name.
    pub fn attributes_of(&self, entity: &str) -> impl Iterator<Item = (&str, &Value)> {
        let values = self.entity(&entity.into()).map_or(&[][..], |entity| &entity.attributes);
        self.attributes.iter().map(String::as_str).zip(values).filter(|(_, value)| !value.is_null())
    }

    /// The attributes of the listed entities that `is_wanted` selects, and the defaults for
    /// unlisted ones. An entity whose attributes equal the defaults is left out.
    pub fn attributes(&self, is_wanted: impl Fn(&str) -> bool) -> Attributes {
        let mut attributes = Attributes::default();
        let mut shared = HashMap::<*const Value, AttributeSet>::default();
        let mut set_of = |entity: &Entity| {
            let named = self.attributes.iter().zip(&*entity.attributes);
            let given = named.filter(|(_, value)| !value.is_null());
            let set = || given.map(|(name, value)| (name.as_str().into(), value.clone())).collect();
            shared.entry(entity.attributes.as_ptr()).or_insert_with(set).clone()
        };
        attributes.unlisted = self.unlisted.as_ref().map(&mut set_of).unwrap_or_default();
        for (name, entity) in self.entities.iter().filter(|(name, _)| is_wanted(name.as_str())) {
            let own = Some(set_of(entity)).filter(|set| *set != attributes.unlisted);
            attributes.listed.extend(own.map(|set| (name.clone(), set)));
        }
        attributes
    }

    /// The listed entity with this name, or else the default model, if there is one.
    pub(crate) fn entity(&self, name: &Text) -> Option<&Entity> {
        self.entities.get(name).or(self.unlisted.as_ref())
    }

    pub(crate) fn sensor(&self, entity: &Text, mac: Mac) -> Option<&Sensor> {
        self.entity(entity)?.sensor(mac)
    }
}

impl Entity {
    pub(crate) fn sensor(&self, mac: Mac) -> Option<&Sensor> {
        let found = self.sensors.binary_search_by_key(&mac, |sensor| sensor.mac_hash);
        Some(&self.sensors[found.ok()?])
    }
}

impl fmt::Debug for Catalog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Catalog").field("entities", &self.entity_count()).finish_non_exhaustive()
    }
}
