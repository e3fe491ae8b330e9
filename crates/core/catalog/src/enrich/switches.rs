//! The state of each sensor that gives events, and enough of its past to take in late readings.
//!
//! A reading gives an event if it differs from the one before it in time. So a late one can give an
//! event, and can also give one to the next reading or take that reading's away.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use portent_event::{Period, Text, Timestamp};
use serde::{Deserialize, Serialize};

use crate::names::Mac;

const MAX_SWITCHES: usize = 1_000_000;

/// How long after it has come a reading is kept, and one that ends a gap.
const HORIZON_MS: i64 = 3_600_000;
const GAP_HORIZON_MS: i64 = 7 * 24 * HORIZON_MS;
const SHORTEST_GAP: Period = Period::from_millis(5_000);

const PRUNE_INTERVAL_MS: i64 = 60_000;

/// About what a [`Sighting`] takes besides its reading. It is fixed, so that all machines prune alike.
const SIGHTING_BYTES: usize = 72;

/// A sensor and its entity.
pub(super) type SensorKey = (Mac, Text);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Switches {
    all: BTreeMap<SensorKey, Tracks>,
    /// What the sightings take, and the uptime when old ones were last dropped.
    bytes: usize,
    pruned_ms: i64,
    /// Those that have had late readings since the last [`Self::take_corrections`].
    #[serde(skip)]
    disturbed: BTreeSet<SensorKey>,
    /// Readings that could not be compared with their neighbours.
    #[serde(skip)]
    pub(super) overflows: u64,
}

#[derive(Default, Serialize, Deserialize)]
struct Tracks {
    main: Track,
    /// Readings whose neighbours have been forgotten. They are compared among themselves.
    strays: Option<Box<Track>>,
}

#[derive(Default, Serialize, Deserialize)]
struct Track {
    /// The time and the state of the last reading.
    latest: Option<(Timestamp, bool)>,
    /// Some of its readings, in the order of their times.
    sightings: VecDeque<Sighting>,
}

/// A reading of a switch, with what is needed of the one before, which may have been dropped.
#[derive(Serialize, Deserialize)]
pub(super) struct Sighting {
    pub(super) time: Timestamp,
    pub(super) is_on: bool,
    /// The whole reading, encoded, should it come to give an event.
    pub(super) reading: Box<[u8]>,
    /// Where its observation is among all that have been given since the last restore, from 1.
    #[serde(skip)]
    pub(super) row: u64,
    heard_ms: i64,
    since: Timestamp,
    was_on: Option<bool>,
    is_reported: bool,
    ends_gap: bool,
}

impl Sighting {
    pub(super) fn new(
        time: Timestamp,
        is_on: bool,
        reading: Box<[u8]>,
        row: u64,
        heard_ms: i64,
    ) -> Self {
        let (since, was_on) = (Timestamp::from_millis(i64::MIN), None);
        Self {
            time,
            is_on,
            reading,
            row,
            heard_ms,
            since,
            was_on,
            is_reported: false,
            ends_gap: false,
        }
    }

    pub(super) fn is_change(&self) -> bool {
        self.was_on == Some(!self.is_on)
    }

    fn bytes(&self) -> usize {
        SIGHTING_BYTES + self.reading.len()
    }
}

/// Where a reading has gone in a [`Track`].
enum Placed {
    Last { is_change: bool },
    Between,
}

impl Track {
    /// Gives the reading back if those around its time have been forgotten.
    fn place(&mut self, mut new: Sighting, initial: Option<bool>) -> Result<Placed, Sighting> {
        if self.latest.is_none_or(|(time, _)| time <= new.time) {
            let before = self.latest.replace((new.time, new.is_on));
            (new.since, new.was_on) =
                before.map_or((new.since, initial), |(at, on)| (at, Some(on)));
            new.is_reported = new.is_change();
            return Ok(Placed::Last { is_change: self.sightings.push_back_mut(new).is_reported });
        }
        let at = self.sightings.partition_point(|known| known.time <= new.time);
        let Some(next) = self.sightings.get_mut(at).filter(|next| next.since <= new.time) else {
            return Err(new);
        };
        (new.since, new.was_on) = (next.since, next.was_on);
        (next.since, next.was_on, next.ends_gap) = (new.time, Some(new.is_on), false);
        self.sightings.insert(at, new);
        Ok(Placed::Between)
    }

    /// Drops what was heard by `until_ms`, or if it ends a gap, by `gaps_until_ms`. Returns the size
    /// of the rest.
    fn prune(&mut self, until_ms: i64, gaps_until_ms: i64) -> usize {
        let mut next_step = Period::default();
        for sighting in self.sightings.iter_mut().rev() {
            // A gap is half as long again as the step that follows it.
            let step = sighting.time - sighting.since;
            sighting.ends_gap |= sighting.heard_ms <= until_ms
                && step >= SHORTEST_GAP
                && step.millis() / 3 > next_step.millis() / 2;
            next_step = step;
        }
        self.sightings
            .retain(|it| it.heard_ms > if it.ends_gap { gaps_until_ms } else { until_ms });
        self.sightings.shrink_to_fit();
        self.sightings.iter().map(Sighting::bytes).sum()
    }
}

impl Tracks {
    fn both(&mut self) -> impl Iterator<Item = &mut Track> {
        [&mut self.main].into_iter().chain(self.strays.as_deref_mut())
    }

    fn bytes(&mut self) -> usize {
        self.both().flat_map(|track| &track.sightings).map(Sighting::bytes).sum()
    }
}

impl Switches {
    /// Sensors of which only the time and the state of the last reading are known.
    pub(super) fn of(latest: impl Iterator<Item = (SensorKey, (Timestamp, bool))>) -> Self {
        let tracks = |latest| Tracks {
            main: Track { latest: Some(latest), ..Track::default() },
            strays: None,
        };
        Self { all: latest.map(|(key, it)| (key, tracks(it))).collect(), ..Self::default() }
    }

    fn has_room_for(&mut self, sensor: &SensorKey) -> bool {
        let has_room = self.all.len() < MAX_SWITCHES || self.all.contains_key(sensor);
        self.overflows += u64::from(!has_room);
        has_room
    }

    /// Takes a reading for the last, whatever its time. Says whether it changes the state.
    pub(super) fn turn(
        &mut self,
        sensor: SensorKey,
        (time, is_on): (Timestamp, bool),
        initial: Option<bool>,
    ) -> bool {
        self.has_room_for(&sensor) && {
            let before = self.all.entry(sensor).or_default().main.latest.replace((time, is_on));
            before.map(|(_, was_on)| was_on).or(initial) == Some(!is_on)
        }
    }

    /// Puts a reading in its place by time. Says whether it is the last and changes the state. What
    /// comes of any other is among the [corrections](Self::take_corrections).
    pub(super) fn place(
        &mut self,
        sensor: SensorKey,
        new: Sighting,
        initial: Option<bool>,
    ) -> bool {
        if !self.has_room_for(&sensor) {
            return false;
        }
        let (tracks, bytes) = (self.all.entry(sensor.clone()).or_default(), new.bytes());
        let placed = tracks.main.place(new, initial).or_else(|stray| {
            self.overflows += 1;
            let strays = tracks.strays.get_or_insert_default();
            strays.place(stray, None)
        });
        self.bytes += if placed.is_ok() { bytes } else { 0 };
        if let Ok(Placed::Between) = placed {
            self.disturbed.insert(sensor);
        }
        matches!(placed, Ok(Placed::Last { is_change: true }))
    }

    /// Gives `correct` each reading that has come to be a change of state, or has ceased to be one.
    pub(super) fn take_corrections(&mut self, mut correct: impl FnMut(&SensorKey, &Sighting)) {
        for sensor in std::mem::take(&mut self.disturbed) {
            let tracks = self.all.get_mut(&sensor).into_iter().flat_map(Tracks::both);
            for sighting in tracks.flat_map(|track| &mut track.sightings) {
                if sighting.is_reported != sighting.is_change() {
                    sighting.is_reported = sighting.is_change();
                    correct(&sensor, sighting);
                }
            }
        }
    }

    /// Drops what is beyond the horizon, which shrinks for as long as the rest would not fit.
    pub(super) fn prune(&mut self, now_ms: i64, room_bytes: usize) {
        if self.bytes <= room_bytes && now_ms - self.pruned_ms < PRUNE_INTERVAL_MS {
            return;
        }
        // What is left must not fill the room again at once.
        let most = if self.bytes > room_bytes { room_bytes / 4 * 3 } else { room_bytes };
        let mut horizon_ms = GAP_HORIZON_MS;
        loop {
            let (until_ms, gaps_until_ms) =
                (now_ms - horizon_ms.min(HORIZON_MS), now_ms - horizon_ms);
            let tracks = self.all.values_mut().flat_map(Tracks::both);
            self.bytes = tracks.map(|track| track.prune(until_ms, gaps_until_ms)).sum();
            if self.bytes <= most || horizon_ms == 0 {
                break;
            }
            horizon_ms /= 2;
        }
        for Tracks { strays, .. } in self.all.values_mut() {
            strays.take_if(|strays| strays.sightings.is_empty());
        }
        self.pruned_ms = now_ms;
    }

    pub(super) fn retain(&mut self, is_wanted: impl Fn(&SensorKey) -> bool) {
        self.all.retain(|sensor, _| is_wanted(sensor));
        self.bytes = self.all.values_mut().map(Tracks::bytes).sum();
    }

    /// Moves each sensor to its heir, whose uptime is `ahead_ms` more.
    pub(super) fn share_out(
        self,
        heirs: &mut [&mut Self],
        ahead_ms: i64,
        heir_of: impl Fn(&str) -> usize,
    ) {
        for (sensor, mut tracks) in self.all {
            let sightings = tracks.both().flat_map(|track| &mut track.sightings);
            sightings.for_each(|sighting| sighting.heard_ms += ahead_ms);
            let heir = &mut heirs[heir_of(sensor.1.as_str())];
            heir.bytes += tracks.bytes();
            heir.all.insert(sensor, tracks);
        }
    }
}
