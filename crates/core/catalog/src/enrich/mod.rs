//! [`Enricher`]: turns raw readings into observations and change events. A *change event* says that
//! a *switch*, an on/off sensor such as a door, has changed state.

mod layout;
pub(crate) mod observation;
mod state;
mod switches;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use portent_event::{Reading, Readings, Shape, Text, Value};

use self::layout::LayoutCache;
use self::observation::{Observation, UnknownSensor};
use self::state::EnricherState;
use self::switches::SwitchReading;
use crate::catalog::Catalog;
use crate::saved::{RestoreError, save};

/// Applies a catalog to readings. One entity's output does not depend on other entities' readings.
#[derive(Default)]
pub struct Enricher {
    catalog: Arc<Catalog>,
    layouts: LayoutCache,
    state: EnricherState,
    /// How many readings earlier calls of [`Self::apply_by_time`] have enriched and output. Stored
    /// switch readings are numbered on from this, so that a correction can tell whether a reading's
    /// observation is still in the current output, and where.
    output_count: u64,
}

/// When a batch of live readings arrived, and how much history may be kept for late ones.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// The arrival time, on a clock that stops while the services cannot receive readings.
    pub uptime_ms: i64,
    /// The memory limit for the switches' past readings, which are kept so that late readings can
    /// be inserted in time order.
    pub max_history_bytes: usize,
}

impl Enricher {
    /// An enricher with empty state.
    pub fn new(catalog: Arc<Catalog>) -> Self {
        Self { catalog, ..Self::default() }
    }

    /// Restores the state that was [saved](Self::save) under this catalog. Empty bytes give a new
    /// enricher.
    pub fn restore(catalog: Arc<Catalog>, saved: &[u8]) -> Result<Self, RestoreError> {
        Ok(Self { state: EnricherState::restore(saved)?, ..Self::new(catalog) })
    }

    /// Serialises the state, without the catalog.
    pub fn save(&self) -> Vec<u8> {
        save(&self.state)
    }

    /// Redistributes saved states by entity among `targets` new partitions. Each saved state is
    /// paired with a clock offset in milliseconds: the new partitions' uptime minus the old
    /// partition's.
    pub fn repartition<'a>(
        saved: impl Iterator<Item = (&'a [u8], i64)>,
        targets: usize,
        target_of: impl Fn(&str) -> usize,
    ) -> Result<Vec<Vec<u8>>, RestoreError> {
        let mut targets = Vec::from_iter((0..targets).map(|_| EnricherState::default()));
        for (saved, ahead_ms) in saved {
            EnricherState::restore(saved)?.redistribute(&mut targets, ahead_ms, &target_of);
        }
        Ok(targets.iter().map(save).collect())
    }

    /// Replaces the catalog. Switches keep their states, and unknown sensors are reported again.
    pub fn set_catalog(&mut self, catalog: Arc<Catalog>) {
        self.state.adapt_to(&catalog);
        (self.catalog, self.layouts) = (catalog, LayoutCache::default());
    }

    /// Whether there is no catalog, so that every reading passes through unchanged.
    pub fn is_passthrough(&self) -> bool {
        self.catalog.raw.is_none()
    }

    /// How many readings since the last call hit a size limit or were older than the kept history,
    /// so that a change of state or an unknown sensor may have gone unreported.
    pub fn take_overflows(&mut self) -> u64 {
        self.state.take_overflows()
    }

    /// Appends each reading to `output`: a raw reading as its observation, followed by any change
    /// event, and any other reading unchanged. Appends newly seen unknown sensors to `unknown`.
    ///
    /// Readings are taken to have happened in input order, as in a file.
    pub fn apply(
        &mut self,
        input: &Readings,
        output: &mut Readings,
        unknown: &mut Vec<UnknownSensor>,
    ) {
        self.enrich(input, None, output, unknown);
    }

    /// Like [`Self::apply`], but readings are ordered by their times, whatever order they arrive
    /// in.
    ///
    /// A late reading may show that a reading from an earlier call was a change of state. Such
    /// change events come last in `output`, and their number is returned. It may also show that an
    /// earlier change event did not happen; that event is appended to `cancelled`.
    pub fn apply_by_time(
        &mut self,
        input: &Readings,
        arrival: Arrival,
        output: &mut Readings,
        cancelled: &mut Readings,
        unknown: &mut Vec<UnknownSensor>,
    ) -> usize {
        self.enrich(input, Some(arrival.uptime_ms), output, unknown);
        let output_count = output.len() as u64;
        let late_events = self.correct(output, cancelled);
        self.output_count += output_count;
        self.state.switches.prune(arrival.uptime_ms, arrival.max_history_bytes);
        late_events
    }

    /// Enriches `input`. If `uptime_ms` (the arrival time) is given, switch readings are inserted
    /// into their history in time order. Otherwise they count as happening in input order.
    #[inline]
    fn enrich(
        &mut self,
        input: &Readings,
        uptime_ms: Option<i64>,
        output: &mut Readings,
        unknown: &mut Vec<UnknownSensor>,
    ) {
        let Self { catalog, layouts, state, output_count } = self;
        for (reading, values) in input.iter() {
            let Some(mut observation) = Observation::new(reading, values, catalog, layouts) else {
                output.push(reading.clone(), values.iter().cloned());
                continue;
            };
            if observation.sensor.is_none() && state.mark_reported(&reading.entity, observation.mac)
            {
                unknown.push(observation.as_unknown());
            }
            observation.push(output);
            let Some((sensor, is_on)) = observation.switch_state() else { continue };
            let key = (sensor.mac_hash, reading.entity.clone());
            let switch = &sensor.spec.switch;
            let is_change = match uptime_ms {
                None => state.switches.set_state(key, (reading.time, is_on), switch.initial),
                Some(now_ms) => {
                    let encoded = encode(reading, values);
                    let index = *output_count + output.len() as u64;
                    let new = SwitchReading::new(reading.time, is_on, encoded, index, now_ms);
                    state.switches.insert_by_time(key, new, switch.initial)
                }
            };
            if is_change {
                observation.push_change(is_on, output);
            }
        }
    }

    /// Adds and cancels the change events that late readings have affected. If the affected reading
    /// is in the current `output`, that is edited in place, so that no event is both output and
    /// cancelled. Returns how many change events were added for readings from earlier calls.
    fn correct(&mut self, output: &mut Readings, cancelled: &mut Readings) -> usize {
        let Self { catalog, layouts, state, output_count } = self;
        // `added` has the change events to insert into `output`, by the index that directly follows
        // their observation. `removed` has the indexes of the change events to drop.
        let (mut added, mut removed) = (BTreeMap::<usize, Readings>::new(), BTreeSet::new());
        let mut for_earlier = Readings::default();
        state.switches.take_corrections(|(mac, entity), kept| {
            let Some(sensor) = catalog.sensor(entity, *mac) else { return };
            let Some(ty) = sensor.spec.switch.event(kept.is_on) else { return };
            let index = kept.output_index.checked_sub(*output_count + 1).map(|at| at as usize + 1);
            if kept.is_change() {
                let events = index.map_or(&mut for_earlier, |at| added.entry(at).or_default());
                if let Some((reading, values)) = decode(entity, kept)
                    && let Some(mut it) = Observation::new(&reading, &values, catalog, layouts)
                {
                    it.push_change(kept.is_on, events);
                }
            } else if let Some(index) = index {
                removed.insert(index);
            } else {
                let mut event = Reading::new(kept.time, Shape::new(ty.as_str(), ["mac"]));
                event.entity = entity.clone();
                cancelled.push(event, [Value::Text(sensor.mac.clone())]);
            }
        });
        if !added.is_empty() || !removed.is_empty() {
            for (index, (event, values)) in std::mem::take(output).iter().enumerate() {
                if !removed.contains(&index) {
                    output.push(event.clone(), values.iter().cloned());
                }
                if let Some(mut events) = added.remove(&(index + 1)) {
                    output.append(&mut events);
                }
            }
        }
        let late_events = for_earlier.len();
        if late_events > 0 {
            output.append(&mut for_earlier);
        }
        late_events
    }
}

/// Serialises a reading's shape and values.
fn encode(reading: &Reading, values: &[Value]) -> Box<[u8]> {
    let shape = reading.shape.as_ref().map(|it| (&it.ty, &it.fields, it.has_decimal_comma));
    let encoded = postcard::to_extend(&(shape, values), Vec::with_capacity(256));
    encoded.expect("every sequence has a known length").into()
}

/// Rebuilds a stored switch reading's shape and values from the bytes that [`encode`] made.
fn decode(entity: &Text, kept: &SwitchReading) -> Option<(Reading, Vec<Value>)> {
    /// The event type, the field names, and whether the decimal mark is a comma.
    type EncodedShape<'a> = Option<(&'a str, Vec<&'a str>, Option<bool>)>;
    let (shape, values): (EncodedShape, _) = postcard::from_bytes(&kept.encoded).ok()?;
    let (ty, fields, has_decimal_comma) = shape?;
    let shape = Shape::with_decimal_mark(ty, fields, has_decimal_comma);
    let mut reading = Reading::new(kept.time, shape);
    reading.entity = entity.clone();
    Some((reading, values))
}
