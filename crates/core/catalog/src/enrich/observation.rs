//! One raw reading, interpreted by the catalog.

use std::io::Write;
use std::sync::Arc;

use portent_event::{Reading, Readings, Shape, Text, Timestamp, Value};

use super::layout::{LayoutCache, RawLayout};
use crate::catalog::{Catalog, RawFormat, Sensor};
use crate::names::Mac;
use crate::spec::{BadQuality, number, quality};
use crate::units::Conversion;

/// The first reading from a sensor that the catalog does not have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnknownSensor {
    /// The reading's entity, which the catalog may or may not have.
    pub entity: String,
    /// The MAC as the reading spelt it.
    pub mac: String,
    /// The reading's time.
    pub time: Timestamp,
}

/// A raw reading with its sensor and its measured value.
pub(super) struct Observation<'a> {
    reading: &'a Reading,
    values: &'a [Value],
    layout: &'a mut RawLayout,
    raw: &'a RawFormat,
    /// The reading's MAC. `None` if it is empty or invalid.
    pub(super) mac: Option<Mac>,
    /// The catalog's entry for the sensor. `None` if it has none.
    pub(super) sensor: Option<&'a Sensor>,
    /// The reading's value in the sensor's unit, or why it cannot be used.
    measured: Result<f64, BadQuality>,
}

impl<'a> Observation<'a> {
    /// Interprets a reading. `None` unless it has the catalog's raw type and fields.
    #[inline(always)]
    pub(super) fn new(
        reading: &'a Reading,
        values: &'a [Value],
        catalog: &'a Catalog,
        layouts: &'a mut LayoutCache,
    ) -> Option<Self> {
        let layout = layouts.get(reading.shape.as_ref()?, catalog)?;
        let raw = catalog.raw.as_ref()?;
        let mac = Mac::new(mac_bytes(&values[layout.mac], &mut [0; 24]));
        let entity = catalog.entity(&reading.entity);
        let sensor = entity.zip(mac).and_then(|(entity, mac)| entity.sensor(mac));
        let measured = sensor.ok_or(BadQuality::Unknown).and_then(|sensor| {
            sensor.spec.measure(number(field(values, layout.value), &layout.observation)?)
        });
        Some(Self { reading, values, layout, raw, mac, sensor, measured })
    }

    /// The report for a sensor that the catalog does not have.
    pub(super) fn as_unknown(&self) -> UnknownSensor {
        let mac = shortened(mac_bytes(&self.values[self.layout.mac], &mut [0; 24]));
        let entity = shortened(self.reading.entity.as_bytes());
        UnknownSensor { entity, mac, time: self.reading.time }
    }

    /// The sensor and whether it is on. `None` if the sensor emits no change events, or if the
    /// value is bad or lies between the sensor's two thresholds.
    #[inline]
    pub(super) fn switch_state(&self) -> Option<(&'a Sensor, bool)> {
        let sensor = self.sensor.filter(|sensor| sensor.spec.switch.has_events())?;
        Some((sensor, sensor.spec.switch.state(self.measured.ok()?)?))
    }

    /// Appends the observation to `output`.
    #[inline]
    pub(super) fn push(&self, output: &mut Readings) {
        self.push_as(self.layout.observation.clone(), output);
    }

    /// Appends a change event with the observation's values, if the sensor has an event type for
    /// turning on (`is_on`) or off.
    pub(super) fn push_change(&mut self, is_on: bool, output: &mut Readings) {
        if let Some(ty) = self.sensor.and_then(|sensor| sensor.spec.switch.event(is_on)) {
            let shape = self.layout.change_shape(ty);
            self.push_as(shape, output);
        }
    }

    /// Appends the observation to `output` as an event whose type and field names are `shape`.
    #[inline]
    fn push_as(&self, shape: Arc<Shape>, output: &mut Readings) {
        let Self { reading, values, ref layout, raw, sensor, measured, .. } = *self;
        let spec = sensor.map(|sensor| &*sensor.spec);
        let text = |text: Option<&Text>| text.cloned().map_or(Value::Null, Value::Text);
        // These values must be in the order of `OBSERVATION_FIELDS`.
        let observed = [
            sensor.map_or_else(|| values[layout.mac].clone(), |sensor| text(Some(&sensor.mac))),
            converted(field(values, layout.battery), &shape, raw.to_volts),
            converted(field(values, layout.thermistor), &shape, raw.to_celsius),
            text(spec.map(|spec| &spec.name)),
            text(spec.and_then(|spec| spec.path.as_ref())),
            measured.ok().into(),
            text(spec.and_then(|spec| spec.unit.as_ref())),
            quality(measured),
        ];
        let copied = layout.copied.iter().map(|&at| values[at].clone());
        let mut new = Reading::new(reading.time, shape);
        (new.entity, new.id, new.number) =
            (reading.entity.clone(), reading.id.clone(), reading.number);
        output.push(new, copied.chain(observed));
    }
}

/// The value at index `at`, or null if the reading has no such field.
#[inline]
fn field(values: &[Value], at: Option<usize>) -> &Value {
    at.map_or(&Value::Null, |at| &values[at])
}

/// A MAC's text as bytes. If JSON sent the MAC as a number, it is formatted into `digits`.
fn mac_bytes<'a>(mac: &'a Value, digits: &'a mut [u8; 24]) -> &'a [u8] {
    match mac {
        Value::Text(text) => text.as_bytes(),
        Value::Int(number) => {
            let mut rest = &mut digits[..];
            write!(rest, "{number}").expect("an i64 has at most 20 characters");
            let unused = rest.len();
            &digits[..digits.len() - unused]
        }
        _ => b"",
    }
}

/// The first 256 bytes of a name, as text.
fn shortened(text: &[u8]) -> String {
    const MAX_BYTES: usize = 256;
    String::from_utf8_lossy(&text[..text.len().min(MAX_BYTES)]).into_owned()
}

/// Converts a value's unit. A non-numeric value is left unchanged, for the schema to check.
fn converted(value: &Value, shape: &Shape, conversion: Option<Conversion>) -> Value {
    let convert = |conversion: Conversion| Some(conversion.apply(number(value, shape).ok()?));
    conversion.and_then(convert).map_or_else(|| value.clone(), Value::Double)
}
