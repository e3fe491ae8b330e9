//! What is remembered from one reading to the next, and how it is stored.

use std::collections::{BTreeMap, BTreeSet};

use portent_event::Text;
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
    /// Whether each sensor that gives events is on.
    switches: BTreeMap<(Mac, Text), bool>,
    /// The unknown sensors, each with a digest of its entity, whose name may have any length.
    reported: BTreeSet<(Option<Mac>, u128)>,
    #[serde(skip)]
    pub(super) overflows: u64,
}

impl Memory {
    /// Notes a sensor's value, and gives the type of event if that has turned it on or off.
    pub(super) fn turn<'a>(
        &mut self,
        sensor: (Mac, Text),
        switch: &'a Switch,
        value: f64,
    ) -> Option<&'a Text> {
        let is_on = switch.position(value)?;
        if self.switches.len() >= MAX_SWITCHES && !self.switches.contains_key(&sensor) {
            self.overflows += 1;
            return None;
        }
        match (self.switches.insert(sensor, is_on).or(switch.initial)?, is_on) {
            (false, true) => switch.on_rise.as_ref(),
            (true, false) => switch.on_fall.as_ref(),
            _ => None,
        }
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

    pub(super) fn adapt_to(&mut self, catalog: &Catalog) {
        self.reported.clear();
        self.switches.retain(|(mac, entity), _| {
            catalog.sensor(entity, *mac).is_some_and(|sensor| sensor.meaning.switch.has_events())
        });
    }

    pub(super) fn save(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FORMAT]).expect("the tables know their lengths")
    }

    pub(super) fn restore(saved: &[u8]) -> Result<Self, RestoreError> {
        match saved {
            [] => Ok(Self::default()),
            [FORMAT, tables @ ..] => postcard::from_bytes(tables).or(Err(RestoreError::Damaged)),
            [format, ..] => Err(RestoreError::Format(*format)),
        }
    }
}
