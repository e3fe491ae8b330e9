//! Records when each `group by` group of one rule had its first event, and so began to fill its
//! window. A rule that alarms on too few events must not raise an alarm until that window has
//! filled. A group is identified by a hash, [`ScopedVerdict::series`].

use std::collections::BTreeMap;

use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::signal::{KeyPattern, ScopedVerdict};
use crate::transition::Subject;

/// The most entries in a [`GroupStarts`]. At this size the older half is forgotten, and a forgotten
/// group must wait for its window to fill again.
const CAPACITY: usize = 200_000;

/// The time of the first event of each of one rule's groups.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct GroupStarts {
    /// The time of each group's first event, keyed by series. The map also has an entry for each
    /// alarm, keyed by [`alarm_hash`], with that time for the alarm's newest group.
    first_seen: BTreeMap<u64, Timestamp>,
}

/// Hashes an alarm's key and sensor. Pass `""` for a part that the group does not determine.
fn alarm_hash(key: &str, sensor: &str) -> u64 {
    xxh3_64_with_seed(sensor.as_bytes(), xxh3_64(key.as_bytes()))
}

impl GroupStarts {
    pub(super) fn contains(&self, series: u64) -> bool {
        self.first_seen.contains_key(&series)
    }

    /// Records that the verdict's group had its first event at `time`.
    pub(super) fn add(&mut self, scoped: &ScopedVerdict, time: Timestamp) {
        if self.first_seen.len() >= CAPACITY {
            let mut all = Vec::from_iter(self.first_seen.iter().map(|(of, time)| (*time, *of)));
            let (older, ..) = all.select_nth_unstable(CAPACITY / 2);
            older.iter().for_each(|(_, of)| _ = self.first_seen.remove(of));
        }
        let key = if let KeyPattern::Exact(key) = &scoped.key { key } else { "" };
        let alarm = alarm_hash(key, scoped.sensor.as_deref().unwrap_or_default());
        self.first_seen.extend([(scoped.series, time), (alarm, time)]);
    }

    /// The latest first-event time among the groups that may contribute to this subject's alarm.
    pub(super) fn newest_of(&self, Subject { key, sensor, .. }: &Subject) -> Option<Timestamp> {
        let alarms = [(&**key, &**sensor), (key, ""), ("", sensor), ("", "")];
        let time = |(key, sensor)| self.first_seen.get(&alarm_hash(key, sensor)).copied();
        alarms.into_iter().filter_map(time).max()
    }

    /// Moves every stored time by `by`.
    pub(super) fn shift(&mut self, by: Period) {
        self.first_seen.values_mut().for_each(|time| *time = *time + by);
    }

    pub(super) fn merge(&mut self, mut other: Self) {
        self.first_seen.append(&mut other.first_seen);
    }
}
