//! Raw readings to observations.

mod layout;
mod memory;
mod observation;
mod switches;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use portent_event::{Reading, Readings, Shape, Text, Timestamp, Value};

use self::layout::Layouts;
use self::memory::Memory;
pub use self::memory::RestoreError;
pub(crate) use self::memory::{restore, save};
use self::observation::Observation;
use self::switches::Sighting;
use crate::Catalog;

/// Applies a catalog to readings. What it gives for one entity depends on no other's readings.
pub struct Enricher {
    catalog: Arc<Catalog>,
    layouts: Layouts,
    memory: Memory,
    /// How many rows [`Self::apply_by_time`] has given.
    rows: u64,
}

/// What is known of readings on the live clock.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// When they came, by a clock that stands still while devices cannot be heard.
    pub uptime_ms: i64,
    /// How much may be kept of earlier readings, so that late ones can take their place.
    pub room_bytes: usize,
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
        Self { catalog, layouts: Layouts::default(), memory: Memory::default(), rows: 0 }
    }

    /// Goes on from what was [saved](Self::save) under this catalog, or afresh from no bytes.
    pub fn restore(catalog: Arc<Catalog>, saved: &[u8]) -> Result<Self, RestoreError> {
        Ok(Self { memory: Memory::restore(saved)?, ..Self::new(catalog) })
    }

    /// All that it remembers, but for the catalog.
    pub fn save(&self) -> Vec<u8> {
        save(&self.memory)
    }

    /// Shares out what some have saved among others, by entity. With each comes how far the heirs'
    /// uptime is ahead of its own.
    #[doc(hidden)]
    pub fn regroup<'a>(
        saved: impl Iterator<Item = (&'a [u8], i64)>,
        heirs: usize,
        heir_of: impl Fn(&str) -> usize,
    ) -> Result<Vec<Vec<u8>>, RestoreError> {
        let mut heirs = Vec::from_iter((0..heirs).map(|_| Memory::default()));
        for (saved, ahead_ms) in saved {
            Memory::restore(saved)?.bequeath(&mut heirs, ahead_ms, &heir_of);
        }
        Ok(heirs.iter().map(save).collect())
    }

    /// Changes the catalog. Sensors keep their last states, and unknown ones are reported anew.
    pub fn set_catalog(&mut self, catalog: Arc<Catalog>) {
        self.memory.adapt_to(&catalog);
        (self.catalog, self.layouts) = (catalog, Layouts::default());
    }

    /// Whether it leaves every reading as it is.
    #[doc(hidden)]
    pub fn is_idle(&self) -> bool {
        self.catalog.raw.is_none()
    }

    /// How many readings since the last call found a table full or came beyond the horizon, so that
    /// a change of state or an unknown sensor may have gone unreported.
    pub fn take_overflows(&mut self) -> u64 {
        self.memory.take_overflows()
    }

    /// Appends each reading to `output`: a raw one as its observation and then any event for a
    /// change of state, and any other as it is. Appends to `unknown` too.
    ///
    /// Readings are taken to have happened in the order that they come in, as in a file.
    pub fn apply(
        &mut self,
        input: &Readings,
        output: &mut Readings,
        unknown: &mut Vec<UnknownSensor>,
    ) {
        self.observe(input, None, output, unknown);
    }

    /// As [`Self::apply`], for readings that happened in the order of their times, however they come.
    ///
    /// A late one may give an earlier call's reading an event, which is then last in `output`; it
    /// returns how many there are. It may also show that such an event did not happen, which is then
    /// appended to `voided`.
    pub fn apply_by_time(
        &mut self,
        input: &Readings,
        arrival: Arrival,
        output: &mut Readings,
        voided: &mut Readings,
        unknown: &mut Vec<UnknownSensor>,
    ) -> usize {
        self.observe(input, Some(arrival.uptime_ms), output, unknown);
        let rows = output.len() as u64;
        let belated = self.correct(output, voided);
        self.rows += rows;
        self.memory.switches.prune(arrival.uptime_ms, arrival.room_bytes);
        belated
    }

    /// With an uptime, it heeds the readings' times.
    #[inline]
    fn observe(
        &mut self,
        input: &Readings,
        uptime_ms: Option<i64>,
        output: &mut Readings,
        unknown: &mut Vec<UnknownSensor>,
    ) {
        let Self { catalog, layouts, memory, rows } = self;
        for (reading, values) in input.iter() {
            let Some(mut observation) = Observation::of((reading, values), catalog, layouts) else {
                output.push(reading.clone(), values.iter().cloned());
                continue;
            };
            if observation.sensor.is_none() && memory.is_news(&reading.entity, observation.mac) {
                unknown.push(observation.as_unknown());
            }
            observation.push(output);
            let Some((sensor, is_on)) = observation.position() else { continue };
            let (key, switch) = ((sensor.key, reading.entity.clone()), &sensor.meaning.switch);
            let is_change = match uptime_ms {
                None => memory.switches.turn(key, (reading.time, is_on), switch.initial),
                Some(now_ms) => {
                    let (whole, row) = (encode(reading, values), *rows + output.len() as u64);
                    let sighting = Sighting::new(reading.time, is_on, whole, row, now_ms);
                    memory.switches.place(key, sighting, switch.initial)
                }
            };
            if is_change {
                observation.push_change(is_on, output);
            }
        }
    }

    /// Adds and withdraws the events that late readings have changed. Those of readings that are still
    /// in `output` are put right there, so that nothing is both given and voided.
    fn correct(&mut self, output: &mut Readings, voided: &mut Readings) -> usize {
        let Self { catalog, layouts, memory, rows } = self;
        // By the place in `output` that follows their observation.
        let (mut added, mut removed) = (BTreeMap::<usize, Readings>::new(), BTreeSet::new());
        let mut for_earlier = Readings::default();
        memory.switches.take_corrections(|(mac, entity), sighting| {
            let sensor = catalog.sensor(entity, *mac);
            let Some((sensor, ty)) =
                sensor.and_then(|it| Some((it, it.meaning.switch.event(sighting.is_on)?)))
            else {
                return;
            };
            let place = sighting.row.checked_sub(*rows + 1).map(|at| at as usize + 1);
            if sighting.is_change() {
                let events = place.map_or(&mut for_earlier, |at| added.entry(at).or_default());
                if let Some((reading, values)) = decode(entity, sighting)
                    && let Some(mut it) = Observation::of((&reading, &values), catalog, layouts)
                {
                    it.push_change(sighting.is_on, events);
                }
            } else if let Some(place) = place {
                removed.insert(place);
            } else {
                let mut event = Reading::new(sighting.time, Shape::new(ty.as_str(), ["mac"]));
                event.entity = entity.clone();
                voided.push(event, [Value::Text(sensor.mac.clone())]);
            }
        });
        if !added.is_empty() || !removed.is_empty() {
            for (place, (event, values)) in std::mem::take(output).iter().enumerate() {
                if !removed.contains(&place) {
                    output.push(event.clone(), values.iter().cloned());
                }
                if let Some(mut events) = added.remove(&(place + 1)) {
                    output.append(&mut events);
                }
            }
        }
        let belated = for_earlier.len();
        if belated > 0 {
            output.append(&mut for_earlier);
        }
        belated
    }
}

/// A reading's shape and values.
fn encode(reading: &Reading, values: &[Value]) -> Box<[u8]> {
    let shape = reading.shape.as_ref().map(|it| (&it.ty, &it.fields, it.has_decimal_comma));
    let whole = postcard::to_extend(&(shape, values), Vec::with_capacity(256));
    whole.expect("they know their lengths").into()
}

fn decode(entity: &Text, sighting: &Sighting) -> Option<(Reading, Vec<Value>)> {
    let (shape, values): (Option<(&str, Vec<&str>, _)>, _) =
        postcard::from_bytes(&sighting.reading).ok()?;
    let (ty, fields, has_decimal_comma) = shape?;
    let mut reading = Reading::new(sighting.time, Shape::marked(ty, fields, has_decimal_comma));
    reading.entity = entity.clone();
    Some((reading, values))
}
