//! What is remembered from one reading to the next, and how it is stored.

use std::collections::{BTreeMap, BTreeSet};

use portent_event::{Text, Timestamp};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::Catalog;
use crate::meaning::Switch;
use crate::names::Mac;

const FORMAT: u8 = 1;

const MAX_SWITCHES: usize = 1_000_000;
const MAX_REPORTED: usize = 100_000;

/// Why saved bytes give no [`Enricher`](crate::Enricher).
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum RestoreError {
    /// A later release saved them.
    #[error("the sensors' states have format {0}, and this release reads {FORMAT}")]
    Format(u8),
    /// They are not what was saved.
    #[error("the sensors' states are damaged")]
    Damaged,
}

/// Its tables are ordered, so that the same readings give the same bytes.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Memory {
    /// For each sensor that gives events.
    switches: BTreeMap<(Mac, Text), Tracks>,
    /// The unknown sensors, each with a digest of its entity, whose name may have any length.
    reported: BTreeSet<(Option<Mac>, u128)>,
    #[serde(skip)]
    pub(super) overflows: u64,
}

/// A reading of a switch.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Sighting {
    pub(super) time: Timestamp,
    pub(super) value: f64,
    is_on: bool,
}

/// Readings from before the latest are compared among themselves, so they disturb no later one.
#[derive(Default, Serialize, Deserialize)]
struct Tracks {
    latest: Option<Sighting>,
    /// Of those: the last to come, and the newest.
    past: Option<[Sighting; 2]>,
}

impl Memory {
    /// Notes a sensor's value. If it has turned on or off, gives the type of event and the reading
    /// that shows it, which in a backlog that comes newest first is the one before.
    pub(super) fn turn<'a>(
        &mut self,
        sensor: (Mac, Text),
        switch: &'a Switch,
        (time, value): (Timestamp, f64),
        heeds_times: bool,
    ) -> Option<(&'a Text, Sighting)> {
        let new = Sighting { time, value, is_on: switch.position(value)? };
        if self.switches.len() >= MAX_SWITCHES && !self.switches.contains_key(&sensor) {
            self.overflows += 1;
            return None;
        }
        let Tracks { latest, past } = self.switches.entry(sensor).or_default();
        let (was_on, after) = if heeds_times && latest.is_some_and(|latest| time < latest.time) {
            match past.replace([new; 2])? {
                [_, newest] if newest.time <= time => (newest.is_on, new),
                [last, newest] if time < last.time => {
                    *past = Some([new, newest]);
                    (new.is_on, last)
                }
                _ => return None,
            }
        } else {
            let was_on = latest.replace(new).map(|old| old.is_on).or(switch.initial)?;
            // Or a later backlog would report this change again.
            past.take_if(|_| was_on != new.is_on);
            (was_on, new)
        };
        let ty = if after.is_on { &switch.on_rise } else { &switch.on_fall };
        Some((ty.as_ref().filter(|_| was_on != after.is_on)?, after))
    }

    /// Whether an unknown sensor is yet to be reported.
    pub(super) fn is_news(&mut self, entity: &Text, mac: Option<Mac>) -> bool {
        let sensor = (mac, xxh3_128(entity.as_bytes()));
        if self.reported.len() < MAX_REPORTED {
            return self.reported.insert(sensor);
        }
        self.overflows += u64::from(!self.reported.contains(&sensor));
        false
    }

    pub(super) fn bequeath(self, heirs: &mut [Self], heir_of: impl Fn(&str) -> usize) {
        for (sensor, tracks) in self.switches {
            heirs[heir_of(sensor.1.as_str())].switches.insert(sensor, tracks);
        }
        // A digest does not tell whose it is.
        for heir in heirs {
            heir.reported.extend(self.reported.iter().take(MAX_REPORTED / 2 - heir.reported.len()));
        }
    }

    pub(super) fn adapt_to(&mut self, catalog: &Catalog) {
        self.reported.clear();
        self.switches.retain(|(mac, entity), _| {
            catalog.sensor(entity, *mac).is_some_and(|sensor| sensor.meaning.switch.has_events())
        });
    }
}

pub(crate) fn save(tables: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(tables, vec![FORMAT]).expect("the tables know their lengths")
}

pub(crate) fn restore<T: Default + DeserializeOwned>(saved: &[u8]) -> Result<T, RestoreError> {
    match saved {
        [] => Ok(T::default()),
        [FORMAT, tables @ ..] => postcard::from_bytes(tables).or(Err(RestoreError::Damaged)),
        [format, ..] => Err(RestoreError::Format(*format)),
    }
}
