//! The entities of a partition: each one's lane in the engines, and when to wake it.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use hashbrown::{DefaultHashBuilder, HashTable};
use opentelemetry::metrics::Counter;
use portent_event::Text;
use portent_runtime::telemetry;
use serde::{Deserialize, Serialize};

use super::arrivals::Arrivals;
use super::held::Held;
use super::timeline::Timeline;

/// Further entities share the clock of the events that have none.
const MAX_ENTITIES: usize = 1_000_000;

static OVERFLOWS: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter("portent.entity_overflows", "Events that found the table of clocks full")
});

#[derive(Default)]
pub(super) struct Entities {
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

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Entity {
    /// Empty for the one that stands for all events without an entity.
    pub(super) name: Text,
    pub(super) arrivals: Arrivals,
    pub(super) held: Option<Box<Held>>,
    pub(super) timeline: Timeline,
    /// No later than anything of it is due. It is seldom moved, and so often early.
    wake_ms: i64,
}

impl Entity {
    /// It is woken at once.
    pub(super) fn new(name: Text) -> Self {
        Self { name, ..Self::default() }
    }
}

impl Entities {
    pub(super) fn from_lanes(all: Vec<Option<Entity>>) -> Self {
        let mut entities = Self::default();
        for (lane, entity) in all.into_iter().enumerate() {
            entity.into_iter().for_each(|entity| entities.insert(lane, entity));
        }
        entities
    }

    pub(super) fn by_lane(&self) -> &[Option<Entity>] {
        &self.all
    }

    /// Those in use.
    pub(super) fn lanes(&self) -> Vec<usize> {
        (0..self.all.len()).filter(|lane| self.all[*lane].is_some()).collect()
    }

    pub(super) fn into_lanes(self) -> Vec<Option<Entity>> {
        self.all
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Entity> {
        self.all.iter_mut().flatten()
    }

    pub(super) fn len(&self) -> usize {
        self.lanes.len()
    }

    pub(super) fn find(&self, name: &Text) -> Option<usize> {
        let is_its = |lane: &u32| self.is_named(*lane as usize, name);
        self.lanes.find(self.hasher.hash_one(name), is_its).map(|lane| *lane as usize)
    }

    #[inline]
    fn is_named(&self, lane: usize, name: &Text) -> bool {
        matches!(self.all.get(lane), Some(Some(entity)) if entity.name == *name)
    }

    /// Replaces `lanes` with those that these entities probably have, and starts to load them.
    pub(super) fn foresee<'n>(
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
        for entity in lanes.iter().filter_map(|lane| self.all[*lane].as_ref()) {
            portent_engine::prefetch(&entity.name);
            portent_engine::prefetch(&entity.arrivals);
            portent_engine::prefetch(&entity.timeline);
        }
    }

    /// An entity's lane.
    #[inline]
    pub(super) fn admit(&mut self, name: &Text) -> usize {
        if !self.is_named(self.latest, name) {
            self.latest = self.find(name).unwrap_or_else(|| self.admit_new(name));
        }
        self.latest
    }

    #[cold]
    fn admit_new(&mut self, name: &Text) -> usize {
        if self.len() >= MAX_ENTITIES && !name.is_empty() {
            OVERFLOWS.add(1, &[]);
            return self.admit(&Text::default());
        }
        self.add(Entity::new(name.clone()))
    }

    /// Returns its lane.
    pub(super) fn add(&mut self, entity: Entity) -> usize {
        let lane = self.free.first().copied().unwrap_or(self.all.len());
        self.insert(lane, entity);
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
    pub(super) fn get(&mut self, lane: usize) -> &mut Entity {
        self.all[lane].as_mut().expect("a lane is used only while it has an entity")
    }

    /// Sees that an entity is woken no later than this.
    #[inline]
    pub(super) fn wake_by(&mut self, lane: usize, wake_ms: i64) {
        if wake_ms < self.get(lane).wake_ms {
            self.wake_at(lane, wake_ms);
        }
    }

    pub(super) fn wake_at(&mut self, lane: usize, wake_ms: i64) {
        let before = std::mem::replace(&mut self.get(lane).wake_ms, wake_ms);
        self.wakes.remove(&(before, lane));
        self.wakes.insert((wake_ms, lane));
    }

    /// An entity that is due to be woken, until it is given a later time or removed.
    pub(super) fn due(&self, now_ms: i64) -> Option<usize> {
        self.wakes.first().filter(|(wake_ms, _)| *wake_ms <= now_ms).map(|(_, lane)| *lane)
    }

    pub(super) fn remove(&mut self, lane: usize) {
        if let Some(entity) = self.all[lane].take() {
            let hash = self.hasher.hash_one(&entity.name);
            _ = self.lanes.find_entry(hash, |known| *known as usize == lane).map(|it| it.remove());
            self.wakes.remove(&(entity.wake_ms, lane));
            self.free.insert(lane);
        }
    }
}
