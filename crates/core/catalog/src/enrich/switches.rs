//! The state of each switch (a sensor that emits change events), and enough history to insert late
//! readings.
//!
//! A reading is a *change* if its state differs from that of the previous reading in time. So a
//! late reading can be a change itself, and can also alter whether the next reading is one. A *gap*
//! is an unusually long interval between two readings. *Uptime* is a clock that stops while the
//! services cannot receive readings.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use portent_event::{Period, Text, Timestamp};
use serde::{Deserialize, Serialize};

use crate::names::Mac;

const MAX_SWITCHES: usize = 1_000_000;

/// How long a reading is kept after it arrives, unless it ends a gap.
const HORIZON_MS: i64 = 3_600_000;
/// How long a reading that ends a gap is kept after it arrives. This is longer, because the device
/// may still send the missing readings.
const GAP_HORIZON_MS: i64 = 7 * 24 * HORIZON_MS;
/// The shortest interval between two readings that can count as a gap.
const SHORTEST_GAP: Period = Period::from_millis(5_000);

const PRUNE_INTERVAL_MS: i64 = 60_000;

/// The approximate size of a [`SwitchReading`] without its encoded bytes. It is a constant, so that
/// all machines prune identically.
const READING_OVERHEAD_BYTES: usize = 72;

/// A sensor's MAC and its entity.
pub(super) type SensorKey = (Mac, Text);

/// The state and the recent readings of every switch.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Switches {
    all: BTreeMap<SensorKey, SwitchHistories>,
    /// The total size of the kept readings.
    bytes: usize,
    /// The uptime in milliseconds at which old readings were last dropped.
    pruned_ms: i64,
    /// The switches that have had late readings since the last [`Self::take_corrections`].
    #[serde(skip)]
    with_late_readings: BTreeSet<SensorKey>,
    /// How many readings could not be compared with the previous one, because it had been dropped
    /// or there were too many switches.
    #[serde(skip)]
    pub(super) overflows: u64,
}

/// One switch's readings: those in its main sequence, and any that came too late to join it.
#[derive(Default, Serialize, Deserialize)]
struct SwitchHistories {
    main: SwitchHistory,
    /// Late readings whose neighbours in `main` have been dropped. They are compared only with each
    /// other.
    orphans: Option<Box<SwitchHistory>>,
}

/// A sequence of one switch's readings, in time order.
#[derive(Default, Serialize, Deserialize)]
struct SwitchHistory {
    /// The time of the latest reading, and whether the switch was then on.
    latest: Option<(Timestamp, bool)>,
    /// The kept readings, sorted by time.
    readings: VecDeque<SwitchReading>,
}

/// A reading of a switch, with the time and state of the previous reading, which may itself have
/// been dropped.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct SwitchReading {
    pub(super) time: Timestamp,
    pub(super) is_on: bool,
    /// The whole reading, serialised, in case it later turns out to be a change.
    pub(super) encoded: Box<[u8]>,
    /// The position, from 1, of this reading's observation among all that the enricher has output
    /// since it was last restored. Zero for a reading from before that. A correction uses it to
    /// find the observation, if that is still in the current batch of output.
    #[serde(skip)]
    pub(super) output_index: u64,
    /// The uptime at which the reading arrived.
    arrived_ms: i64,
    previous_time: Timestamp,
    /// Whether the switch was on at the previous reading. `None` if there was none.
    was_on: Option<bool>,
    /// Whether a change event has been output for this reading.
    is_reported: bool,
    /// Whether an unusually long interval came before this reading, so that it is kept longer.
    ends_gap: bool,
}

impl SwitchReading {
    pub(super) fn new(
        time: Timestamp,
        is_on: bool,
        encoded: Box<[u8]>,
        output_index: u64,
        arrived_ms: i64,
    ) -> Self {
        let first = Self { previous_time: Timestamp::from_millis(i64::MIN), ..Self::default() };
        Self { time, is_on, encoded, output_index, arrived_ms, ..first }
    }

    /// Whether the reading's state differs from a known previous state.
    pub(super) fn is_change(&self) -> bool {
        self.was_on == Some(!self.is_on)
    }

    fn bytes(&self) -> usize {
        READING_OVERHEAD_BYTES + self.encoded.len()
    }
}

/// Where a reading was inserted in a [`SwitchHistory`].
enum Inserted {
    /// After all other readings. `is_change` says whether the reading changed the switch's state.
    Last { is_change: bool },
    /// Before the latest reading, because it was late.
    Between,
}

impl SwitchHistory {
    /// Inserts a reading in time order. Returns the reading as `Err` if the readings around its
    /// time have been dropped. `initial` is the state before the first reading.
    fn insert(
        &mut self,
        mut new: SwitchReading,
        initial: Option<bool>,
    ) -> Result<Inserted, SwitchReading> {
        if self.latest.is_none_or(|(time, _)| time <= new.time) {
            let before = self.latest.replace((new.time, new.is_on));
            (new.previous_time, new.was_on) =
                before.map_or((new.previous_time, initial), |(at, on)| (at, Some(on)));
            new.is_reported = new.is_change();
            return Ok(Inserted::Last { is_change: self.readings.push_back_mut(new).is_reported });
        }
        let at = self.readings.partition_point(|known| known.time <= new.time);
        let next = self.readings.get_mut(at).filter(|next| next.previous_time <= new.time);
        let Some(next) = next else { return Err(new) };
        (new.previous_time, new.was_on) = (next.previous_time, next.was_on);
        (next.previous_time, next.was_on, next.ends_gap) = (new.time, Some(new.is_on), false);
        self.readings.insert(at, new);
        Ok(Inserted::Between)
    }

    /// Drops the readings that arrived at or before `until_ms`. For a reading that ends a gap, the
    /// cutoff is `gaps_until_ms`. Returns the size in bytes of the readings that remain.
    fn prune(&mut self, until_ms: i64, gaps_until_ms: i64) -> usize {
        let mut next_interval = Period::default();
        for reading in self.readings.iter_mut().rev() {
            // When a reading reaches the cutoff `until_ms`, the interval before it counts as a gap
            // if it is at least `SHORTEST_GAP`, and over 1.5 times as long as the interval after
            // it.
            let interval = reading.time - reading.previous_time;
            reading.ends_gap |= reading.arrived_ms <= until_ms
                && interval >= SHORTEST_GAP
                && interval.millis() / 3 > next_interval.millis() / 2;
            next_interval = interval;
        }
        self.readings
            .retain(|it| it.arrived_ms > if it.ends_gap { gaps_until_ms } else { until_ms });
        self.readings.shrink_to_fit();
        self.readings.iter().map(SwitchReading::bytes).sum()
    }
}

impl SwitchHistories {
    fn both(&mut self) -> impl Iterator<Item = &mut SwitchHistory> {
        [&mut self.main].into_iter().chain(self.orphans.as_deref_mut())
    }

    fn bytes(&mut self) -> usize {
        self.both().flat_map(|history| &history.readings).map(SwitchReading::bytes).sum()
    }
}

impl Switches {
    /// Builds the switches from only the time and the state of each one's latest reading.
    pub(super) fn from_latest(
        latest: impl Iterator<Item = (SensorKey, (Timestamp, bool))>,
    ) -> Self {
        let mut switches = Self::default();
        for (sensor, latest) in latest {
            switches.all.entry(sensor).or_default().main.latest = Some(latest);
        }
        switches
    }

    /// Whether the switch is already tracked or can be added. If not, increments `overflows`.
    fn check_capacity(&mut self, sensor: &SensorKey) -> bool {
        let has_capacity = self.all.len() < MAX_SWITCHES || self.all.contains_key(sensor);
        self.overflows += u64::from(!has_capacity);
        has_capacity
    }

    /// Makes a reading the switch's latest, whatever its time, and returns whether the state
    /// changed. It keeps no history, so it is for input that needs no corrections, such as a file.
    pub(super) fn set_state(
        &mut self,
        sensor: SensorKey,
        (time, is_on): (Timestamp, bool),
        initial: Option<bool>,
    ) -> bool {
        self.check_capacity(&sensor) && {
            let before = self.all.entry(sensor).or_default().main.latest.replace((time, is_on));
            before.map(|(_, was_on)| was_on).or(initial) == Some(!is_on)
        }
    }

    /// Inserts a reading by its time. Returns true if it is the latest and changes the state. The
    /// effects of a late reading are reported by [`Self::take_corrections`].
    pub(super) fn insert_by_time(
        &mut self,
        sensor: SensorKey,
        new: SwitchReading,
        initial: Option<bool>,
    ) -> bool {
        if !self.check_capacity(&sensor) {
            return false;
        }
        let histories = self.all.entry(sensor.clone()).or_default();
        let bytes = new.bytes();
        let inserted = histories.main.insert(new, initial).or_else(|orphan| {
            self.overflows += 1;
            let orphans = histories.orphans.get_or_insert_default();
            orphans.insert(orphan, None)
        });
        self.bytes += if inserted.is_ok() { bytes } else { 0 };
        if let Ok(Inserted::Between) = inserted {
            self.with_late_readings.insert(sensor);
        }
        matches!(inserted, Ok(Inserted::Last { is_change: true }))
    }

    /// Calls `correct` for each reading that has become a change of state, or has ceased to be one.
    pub(super) fn take_corrections(&mut self, mut correct: impl FnMut(&SensorKey, &SwitchReading)) {
        for sensor in std::mem::take(&mut self.with_late_readings) {
            let histories = self.all.get_mut(&sensor).into_iter().flat_map(SwitchHistories::both);
            for reading in histories.flat_map(|history| &mut history.readings) {
                if reading.is_reported != reading.is_change() {
                    reading.is_reported = reading.is_change();
                    correct(&sensor, reading);
                }
            }
        }
    }

    /// Drops the readings that are past [`HORIZON_MS`] or [`GAP_HORIZON_MS`], and shortens these
    /// horizons until the rest fit in `max_bytes`. While they fit, it runs at most once a minute.
    pub(super) fn prune(&mut self, now_ms: i64, max_bytes: usize) {
        if self.bytes <= max_bytes && now_ms - self.pruned_ms < PRUNE_INTERVAL_MS {
            return;
        }
        // Leave some slack, so that the next reading does not trigger another prune.
        let target_bytes = if self.bytes > max_bytes { max_bytes / 4 * 3 } else { max_bytes };
        let mut horizon_ms = GAP_HORIZON_MS;
        loop {
            let until_ms = now_ms - horizon_ms.min(HORIZON_MS);
            let gaps_until_ms = now_ms - horizon_ms;
            let histories = self.all.values_mut().flat_map(SwitchHistories::both);
            self.bytes = histories.map(|history| history.prune(until_ms, gaps_until_ms)).sum();
            if self.bytes <= target_bytes || horizon_ms == 0 {
                break;
            }
            horizon_ms /= 2;
        }
        for SwitchHistories { orphans, .. } in self.all.values_mut() {
            orphans.take_if(|orphans| orphans.readings.is_empty());
        }
        self.pruned_ms = now_ms;
    }

    pub(super) fn retain(&mut self, is_wanted: impl Fn(&SensorKey) -> bool) {
        self.all.retain(|sensor, _| is_wanted(sensor));
        self.bytes = self.all.values_mut().map(SwitchHistories::bytes).sum();
    }

    /// Moves each switch to its entity's new partition among `targets`, whose uptime is `ahead_ms`
    /// greater.
    pub(super) fn redistribute(
        self,
        targets: &mut [&mut Self],
        ahead_ms: i64,
        target_of: impl Fn(&str) -> usize,
    ) {
        for (sensor, mut histories) in self.all {
            let readings = histories.both().flat_map(|history| &mut history.readings);
            readings.for_each(|reading| reading.arrived_ms += ahead_ms);
            let target = &mut targets[target_of(sensor.1.as_str())];
            target.bytes += histories.bytes();
            target.all.insert(sensor, histories);
        }
    }
}
