//! The enricher's state between readings: the switches, and the unknown sensors already reported.

use std::collections::{BTreeMap, BTreeSet};

use portent_event::{Text, Timestamp};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use super::switches::{SensorKey, Switches};
use crate::catalog::Catalog;
use crate::names::Mac;
use crate::saved::{RestoreError, restore};

/// The most unknown sensors that are reported and remembered, over all entities.
const MAX_REPORTED: usize = 100_000;

/// The most unknown sensors that are reported for one entity, so that a device with ever-new
/// addresses cannot crowd out the others' reports.
const MAX_REPORTED_OF_ENTITY: usize = 10_000;

/// The unknown sensors already reported, each as its MAC and a hash of its entity's name. The name
/// is hashed because it may be arbitrarily long.
type ReportedSensors = BTreeSet<(Option<Mac>, u128)>;

/// What the enricher saves. The tables are ordered, so that the same readings always serialise to
/// the same bytes.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct EnricherState {
    pub(super) switches: Switches,
    reported: ReportedSensors,
    /// The number of entries in `reported` for each entity. Computed on first use.
    #[serde(skip)]
    counts: Option<BTreeMap<u128, usize>>,
    /// How many readings of unknown sensors went unreported because of a limit.
    #[serde(skip)]
    overflows: u64,
}

/// The state as saved in the old format 1: each switch's latest reading and two earlier ones, and
/// the unknown sensors already reported.
type Format1 = (BTreeMap<SensorKey, (Option<Reading1>, Option<[Reading1; 2]>)>, ReportedSensors);
/// A switch's reading in stored format 1: its time, its value, and whether it was on.
type Reading1 = (Timestamp, f64, bool);

impl EnricherState {
    pub(super) fn restore(saved: &[u8]) -> Result<Self, RestoreError> {
        if saved.first() != Some(&1) {
            return restore(saved);
        }
        let (switches, reported): Format1 = restore(saved)?;
        let latest = switches.into_iter().filter_map(|(sensor, (latest, _))| {
            latest.map(|(time, _, is_on)| (sensor, (time, is_on)))
        });
        Ok(Self { switches: Switches::from_latest(latest), reported, ..Self::default() })
    }

    /// Marks an unknown sensor as reported, and returns true, if it is new. At a limit, it counts
    /// an overflow instead.
    pub(super) fn mark_reported(&mut self, entity: &Text, mac: Option<Mac>) -> bool {
        let sensor = (mac, xxh3_128(entity.as_bytes()));
        if self.reported.contains(&sensor) {
            return false;
        }
        let counts = self.counts.get_or_insert_with(|| {
            let mut counts = BTreeMap::new();
            self.reported.iter().for_each(|(_, entity)| *counts.entry(*entity).or_default() += 1);
            counts
        });
        let is_over_share =
            !entity.is_empty() && counts.get(&sensor.1) >= Some(&MAX_REPORTED_OF_ENTITY);
        if is_over_share || self.reported.len() >= MAX_REPORTED {
            self.overflows += 1;
            return false;
        }
        *counts.entry(sensor.1).or_default() += 1;
        self.reported.insert(sensor)
    }

    /// How many readings since the last call hit a limit, so that an unknown sensor or a switch's
    /// change may have gone unreported.
    pub(super) fn take_overflows(&mut self) -> u64 {
        std::mem::take(&mut self.overflows) + std::mem::take(&mut self.switches.overflows)
    }

    /// Splits the state among new partitions (`targets`), whose uptime is `ahead_ms` greater. Each
    /// switch goes to its entity's partition, and the reported sensors are copied to all.
    pub(super) fn redistribute(
        self,
        targets: &mut [Self],
        ahead_ms: i64,
        target_of: impl Fn(&str) -> usize,
    ) {
        let mut switches = Vec::from_iter(targets.iter_mut().map(|target| &mut target.switches));
        self.switches.redistribute(&mut switches, ahead_ms, target_of);
        // `reported` has only hashes of the entities' names, so it cannot be split by entity. Every
        // target gets a copy, up to half of `MAX_REPORTED`, which leaves space for new reports.
        for target in targets {
            target.counts = None;
            let spare = MAX_REPORTED / 2 - target.reported.len();
            target.reported.extend(self.reported.iter().take(spare));
        }
    }

    /// Forgets the unknown sensors reported, and the switches that emit no events under `catalog`.
    pub(super) fn adapt_to(&mut self, catalog: &Catalog) {
        (self.reported, self.counts) = Default::default();
        self.switches.retain(|(mac, entity)| {
            catalog.sensor(entity, *mac).is_some_and(|sensor| sensor.spec.switch.has_events())
        });
    }
}
