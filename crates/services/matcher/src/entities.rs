//! The entities of a partition: each one's clock, its lane in the engines, and when to wake it.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use hashbrown::{DefaultHashBuilder, HashTable};
use opentelemetry::metrics::Counter;
use portent_event::{Text, Timestamp};
use portent_proto::state::v1 as state;
use portent_runtime::telemetry;

use crate::entity_clock::EntityClock;
use crate::live_clock::LiveClock;

/// Further entities share the clock of the events that have none.
const MAX_ENTITIES: usize = 1_000_000;

/// How long a silent entity without timers keeps its clock, by which its backlog is known.
const KEEP_MS: i64 = 24 * 3_600_000;

/// Above this many entities it is a minute, so that those which come and go leave memory flat.
const CROWD: usize = 50_000;
const KEEP_IN_A_CROWD_MS: i64 = 60_000;

static OVERFLOWS: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter("portent.entity_overflows", "Events that found the table of clocks full")
});

#[derive(Default)]
pub(crate) struct Entities {
    /// The lanes, by their entities' names.
    lanes: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// The lane that was admitted last. A device's readings mostly come together.
    latest: usize,
    /// By lane.
    all: Vec<Option<Entity>>,
    /// The lowest is used first, so that a restored table chooses alike.
    free: BTreeSet<usize>,
    /// One for each entity: its `wake_ms` and its lane.
    wakes: BTreeSet<(i64, usize)>,
}

pub(crate) struct Entity {
    pub(crate) name: Text,
    pub(crate) clock: EntityClock,
    /// An uptime that is no later than its first timer. It is seldom moved, and so often early.
    wake_ms: i64,
}

impl Entities {
    pub(crate) fn restore(saved: Vec<state::Entity>) -> Self {
        let mut entities = Self::default();
        for state::Entity { name, lane, clock, wake_ms } in saved {
            let (name, clock) = (name.as_str().into(), EntityClock(clock.unwrap_or_default()));
            entities.insert(lane as usize, Entity { name, clock, wake_ms });
        }
        entities
    }

    pub(crate) fn save(&self) -> Vec<state::Entity> {
        let save = |(entity, lane): (&Option<Entity>, u32)| {
            let Entity { name, clock, wake_ms } = entity.as_ref()?;
            let (name, clock) = (name.to_string(), Some(clock.0));
            Some(state::Entity { name, lane, clock, wake_ms: *wake_ms })
        };
        self.all.iter().zip(0..).filter_map(save).collect()
    }

    pub(crate) fn find(&self, name: &Text) -> Option<usize> {
        let is_its = |lane: &u32| self.is_named(*lane as usize, name);
        self.lanes.find(self.hasher.hash_one(name), is_its).map(|lane| *lane as usize)
    }

    #[inline]
    fn is_named(&self, lane: usize, name: &Text) -> bool {
        matches!(self.all.get(lane), Some(Some(entity)) if entity.name == *name)
    }

    /// Replaces `lanes` with those that these entities probably have, and starts to load them.
    pub(crate) fn foresee<'n>(
        &self,
        names: impl Iterator<Item = &'n Text>,
        lanes: &mut Vec<usize>,
    ) {
        let mut hashes = Vec::from_iter(names.map(|name| self.hasher.hash_one(name)));
        hashes.dedup();
        lanes.clear();
        // In a loop this short, many lookups wait for memory side by side.
        lanes.extend(
            hashes.into_iter().filter_map(|it| Some(*self.lanes.find(it, |_| true)? as usize)),
        );
        lanes.iter().for_each(|lane| portent_engine::prefetch(&self.all[*lane]));
    }

    /// An entity's lane. A new one's clock starts at `time`.
    #[inline]
    pub(crate) fn admit(&mut self, name: &Text, time: Timestamp, live: &LiveClock) -> usize {
        if !self.is_named(self.latest, name) {
            self.latest = self.find(name).unwrap_or_else(|| self.add(name, time, live));
        }
        self.latest
    }

    #[cold]
    fn add(&mut self, name: &Text, time: Timestamp, live: &LiveClock) -> usize {
        if self.lanes.len() >= MAX_ENTITIES && !name.is_empty() {
            OVERFLOWS.add(1, &[]);
            return self.admit(&Text::default(), time, live);
        }
        let lane = self.free.first().copied().unwrap_or(self.all.len());
        let (clock, wake_ms) =
            (EntityClock::starting_at(time, live), live.uptime_ms() + self.keep_ms());
        self.insert(lane, Entity { name: name.clone(), clock, wake_ms });
        lane
    }

    fn insert(&mut self, lane: usize, entity: Entity) {
        self.free.extend(self.all.len()..lane);
        self.free.remove(&lane);
        self.all.resize_with(self.all.len().max(lane + 1), || None);
        self.wakes.insert((entity.wake_ms, lane));
        self.all[lane] = Some(entity);
        let hash_of = |lane: &u32| {
            self.all[*lane as usize].as_ref().map_or(0, |entity| self.hasher.hash_one(&entity.name))
        };
        self.lanes.insert_unique(hash_of(&(lane as u32)), lane as u32, hash_of);
    }

    #[inline]
    pub(crate) fn get(&mut self, lane: usize) -> &mut Entity {
        self.all[lane].as_mut().expect("a lane is used only while it has an entity")
    }

    fn keep_ms(&self) -> i64 {
        if self.lanes.len() < CROWD { KEEP_MS } else { KEEP_IN_A_CROWD_MS }
    }

    /// Sees that an entity is woken no later than when its clock reaches `due`.
    #[inline]
    pub(crate) fn wake_by(&mut self, lane: usize, due: Timestamp, live: &LiveClock) {
        let entity = self.get(lane);
        let wake_ms = entity.clock.uptime_at(due, live);
        if wake_ms < entity.wake_ms {
            self.wake_at(lane, wake_ms, live);
        }
    }

    fn wake_at(&mut self, lane: usize, wake_ms: i64, live: &LiveClock) {
        let wake_ms = wake_ms.max(live.uptime_ms() + 1);
        let before = std::mem::replace(&mut self.get(lane).wake_ms, wake_ms);
        self.wakes.remove(&(before, lane));
        self.wakes.insert((wake_ms, lane));
    }

    /// An entity that is due to be woken, until it is [put to rest](Self::rest).
    pub(crate) fn due(&self, live: &LiveClock) -> Option<usize> {
        self.wakes.first().filter(|(wake_ms, _)| *wake_ms <= live.uptime_ms()).map(|wake| wake.1)
    }

    /// Sets a woken entity's next wake, or forgets it. Says whether it is still known.
    pub(crate) fn rest(&mut self, lane: usize, due: Option<Timestamp>, live: &LiveClock) -> bool {
        let (keep_ms, clock) = (self.keep_ms(), self.get(lane).clock);
        let wake_ms = due.map_or(clock.heard_ms() + keep_ms, |due| clock.uptime_at(due, live));
        if due.is_some() || wake_ms > live.uptime_ms() {
            self.wake_at(lane, wake_ms, live);
            return true;
        }
        if let Some(entity) = self.all[lane].take() {
            let hash = self.hasher.hash_one(&entity.name);
            _ = self.lanes.find_entry(hash, |known| *known as usize == lane).map(|it| it.remove());
            self.wakes.remove(&(entity.wake_ms, lane));
            self.free.insert(lane);
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use portent_proto::event::v1::EventBatch;

    use super::*;

    #[test]
    fn entities_that_come_and_go_leave_the_table_flat() {
        let (mut entities, mut live, mut sizes) =
            (Entities::default(), LiveClock::default(), vec![]);
        for second in 1..=1_200 {
            live.tick(&EventBatch { arrival_ms: 1_000 * second, ..EventBatch::default() });
            while let Some(lane) = entities.due(&live) {
                entities.rest(lane, None, &live);
            }
            for number in 0..100 {
                let name = format!("{second}-{number}");
                entities.admit(&name.as_str().into(), Timestamp::default(), &live);
            }
            sizes.push(entities.all.len());
        }
        assert_eq!([sizes[599], sizes[1_199]], [CROWD + 6_000; 2]);
    }
}
