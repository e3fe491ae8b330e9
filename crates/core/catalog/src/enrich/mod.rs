//! Raw readings to observations.

mod layout;
mod memory;

use std::io::Write;
use std::sync::Arc;

use portent_event::{Reading, Readings, Shape, Text, Timestamp, Value};

use self::layout::Layouts;
use self::memory::Memory;
pub use self::memory::RestoreError;
pub(crate) use self::memory::{restore, save};
use crate::Catalog;
use crate::catalog::Sensor;
use crate::meaning::{Flaw, number, quality};
use crate::names::Mac;
use crate::units::Conversion;

/// Applies a catalog to readings. What it gives for one entity depends on no other's readings.
pub struct Enricher {
    catalog: Arc<Catalog>,
    layouts: Layouts,
    memory: Memory,
    heeds_times: bool,
}

/// The first reading from a sensor that the catalog does not have.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnknownSensor {
    /// The reading's entity, which the catalog may or may not have.
    pub entity: String,
    /// As the reading spelt it.
    pub mac: String,
    /// The reading's time.
    pub time: Timestamp,
}

impl Enricher {
    /// One that has seen nothing yet.
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, layouts: Layouts::default(), memory: Memory::default(), heeds_times: false }
    }

    /// Goes on from what was [saved](Self::save) under this catalog, or afresh from no bytes.
    pub fn restore(catalog: Arc<Catalog>, saved: &[u8]) -> Result<Self, RestoreError> {
        Ok(Self { memory: restore(saved)?, ..Self::new(catalog) })
    }

    /// All that it remembers, but for the catalog.
    pub fn save(&self) -> Vec<u8> {
        save(&self.memory)
    }

    /// Shares out what some have saved among others, by entity.
    #[doc(hidden)]
    pub fn regroup<'a>(
        saved: impl Iterator<Item = &'a [u8]>,
        heirs: usize,
        heir_of: impl Fn(&str) -> usize,
    ) -> Result<Vec<Vec<u8>>, RestoreError> {
        let mut heirs = Vec::from_iter((0..heirs).map(|_| Memory::default()));
        for saved in saved {
            restore::<Memory>(saved)?.bequeath(&mut heirs, &heir_of);
        }
        Ok(heirs.iter().map(save).collect())
    }

    /// Changes the catalog. Sensors keep their last states, and unknown ones are reported anew.
    pub fn set_catalog(&mut self, catalog: Arc<Catalog>) {
        self.memory.adapt_to(&catalog);
        (self.catalog, self.layouts) = (catalog, Layouts::default());
    }

    /// Says whether readings happened in the order of their times, as on the live clock, or in the
    /// order that they come in, as in a file.
    #[doc(hidden)]
    pub fn heed_times(&mut self, heeds_times: bool) {
        self.heeds_times = heeds_times;
    }

    /// Whether it leaves every reading as it is.
    #[doc(hidden)]
    pub fn is_idle(&self) -> bool {
        self.catalog.raw.is_none()
    }

    /// How many readings since the last call found a table full, so that a change of state or an
    /// unknown sensor may have gone unreported.
    pub fn take_overflows(&mut self) -> u64 {
        std::mem::take(&mut self.memory.overflows)
    }

    /// Appends each reading to `output`: a raw one as its observation and then any event for a
    /// change of state, and any other as it is. Appends to `unknown` too.
    pub fn apply(
        &mut self,
        input: &Readings,
        output: &mut Readings,
        unknown: &mut Vec<UnknownSensor>,
    ) {
        let Self { catalog, layouts, memory, heeds_times } = self;
        for (reading, values) in input.iter() {
            let layout = reading.shape.as_ref().and_then(|shape| layouts.of(shape, catalog));
            let (Some(layout), Some(raw)) = (layout, &catalog.raw) else {
                output.push(reading.clone(), values.iter().cloned());
                continue;
            };
            let field = |at: Option<usize>| at.map_or(&Value::Null, |at| &values[at]);
            let (sent_mac, mut digits) = (&values[layout.mac], [0; 24]);
            let spelling = spelling(sent_mac, &mut digits);
            let mac = Mac::new(spelling);
            let entity = catalog.entity(&reading.entity);
            let sensor = entity.zip(mac).and_then(|(entity, mac)| entity.sensor(mac));
            if sensor.is_none() && memory.is_news(&reading.entity, mac) {
                let (entity, mac) = (shortened(reading.entity.as_bytes()), shortened(spelling));
                unknown.push(UnknownSensor { entity, mac, time: reading.time });
            }

            let meaning = sensor.map(|sensor| &*sensor.meaning);
            let measured = meaning.ok_or(Flaw::Unknown).and_then(|meaning| {
                meaning.measure(number(field(layout.value), &layout.observation)?)
            });
            let change = match (sensor, measured) {
                (Some(Sensor { key, meaning, .. }), Ok(value)) if meaning.switch.has_events() => {
                    let (sensor, seen) = ((*key, reading.entity.clone()), (reading.time, value));
                    let turn = memory.turn(sensor, &meaning.switch, seen, *heeds_times);
                    turn.map(|(ty, shown)| (layout.change(ty), shown.time, Ok(shown.value)))
                }
                _ => None,
            };

            let text = |text: Option<&Text>| text.cloned().map_or(Value::Null, Value::Text);
            let attribute = |&at: &usize| entity.and_then(|entity| entity.attributes.get(at));
            let observation = (layout.observation.clone(), reading.time, measured);
            for (shape, time, measured) in [observation].into_iter().chain(change) {
                // In the order of `OBSERVATION_FIELDS`.
                let observed = [
                    sensor.map_or_else(|| sent_mac.clone(), |sensor| text(Some(&sensor.mac))),
                    converted(field(layout.battery), &shape, raw.to_volts),
                    converted(field(layout.thermistor), &shape, raw.to_celsius),
                    text(meaning.map(|meaning| &meaning.name)),
                    text(meaning.and_then(|meaning| meaning.path.as_ref())),
                    measured.ok().into(),
                    text(meaning.and_then(|meaning| meaning.unit.as_ref())),
                    quality(measured),
                ];
                let kept = layout.kept.iter().map(|&at| values[at].clone());
                let attributes =
                    layout.attributes.iter().map(|at| attribute(at).cloned().unwrap_or_default());
                output.push(reshaped(reading, time, shape), kept.chain(observed).chain(attributes));
            }
        }
    }
}

fn reshaped(reading: &Reading, time: Timestamp, shape: Arc<Shape>) -> Reading {
    let mut new = Reading::new(time, shape);
    (new.entity, new.id, new.number) = (reading.entity.clone(), reading.id.clone(), reading.number);
    new
}

/// A MAC's text, which JSON may have sent as a number.
fn spelling<'a>(mac: &'a Value, digits: &'a mut [u8; 24]) -> &'a [u8] {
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

fn shortened(text: &[u8]) -> String {
    const MAX_BYTES: usize = 256;
    String::from_utf8_lossy(&text[..text.len().min(MAX_BYTES)]).into_owned()
}

/// What is not a number is left for the rule's schema to judge.
fn converted(value: &Value, shape: &Shape, conversion: Option<Conversion>) -> Value {
    let converted =
        conversion.and_then(|conversion| Some(conversion.apply(number(value, shape).ok()?)));
    converted.map_or_else(|| value.clone(), Value::Double)
}
