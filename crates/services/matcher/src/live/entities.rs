//! The table of a partition's entities, with the id of each one's clock and when to wake it.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::LazyLock;

use hashbrown::{DefaultHashBuilder, HashTable};
use opentelemetry::metrics::Counter;
use portent_event::Text;
use portent_runtime::telemetry;
use serde::{Deserialize, Serialize};

use super::arrivals::ArrivalStats;
use super::journal::EntityTimeline;
use super::reorder::ReorderBuffer;

/// The most entities in a partition. Further ones share the clock of events without an entity.
const MAX_ENTITIES: usize = 1_000_000;

static TABLE_OVERFLOWS: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter("portent.entity_overflows", "Events of entities beyond the entity limit")
});

/// A slab of entities. An entity's index is also the id of its clock in the engines.
#[derive(Default)]
pub(super) struct EntityTable {
    /// Clock ids, hashed by entity name.
    ids: HashTable<u32>,
    hasher: DefaultHashBuilder,
    /// The clock id that was looked up last, as a device's readings mostly arrive together.
    last_used_id: usize,
    /// The entities, indexed by clock id. An unused id has `None`.
    slots: Vec<Option<LiveEntity>>,
    /// Unused clock ids. The lowest is taken first, so that a table restored from a checkpoint
    /// assigns the same ids.
    free: BTreeSet<usize>,
    /// Each entity's `wake_ms` and clock id, ordered by when the entity is woken.
    wakes: BTreeSet<(i64, usize)>,
}

/// The live clock's state for one entity.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct LiveEntity {
    /// The entity's name. Empty for the entry that stands for all events without an entity.
    pub(super) name: Text,
    pub(super) arrivals: ArrivalStats,
    pub(super) buffer: Option<Box<ReorderBuffer>>,
    pub(super) timeline: EntityTimeline,
    /// The wall time at which to wake the entity. It may be earlier than any work is due, because
    /// new events do not postpone it.
    wake_ms: i64,
}

impl LiveEntity {
    pub(super) fn buffered_events(&self) -> usize {
        self.buffer.as_ref().map_or(0, |buffer| buffer.len())
    }

    /// Creates an entity, which is due to be woken at once.
    pub(super) fn new(name: Text) -> Self {
        Self { name, ..Self::default() }
    }
}

impl EntityTable {
    pub(super) fn from_slots(slots: Vec<Option<LiveEntity>>) -> Self {
        let mut entities = Self::default();
        for (id, entity) in slots.into_iter().enumerate() {
            entity.into_iter().for_each(|entity| entities.insert(id, entity));
        }
        entities
    }

    /// The entities, indexed by clock id.
    pub(super) fn slots(&self) -> &[Option<LiveEntity>] {
        &self.slots
    }

    /// The clock ids in use.
    pub(super) fn clock_ids(&self) -> Vec<usize> {
        (0..self.slots.len()).filter(|id| self.slots[*id].is_some()).collect()
    }

    pub(super) fn into_slots(self) -> Vec<Option<LiveEntity>> {
        self.slots
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut LiveEntity> {
        self.slots.iter_mut().flatten()
    }

    pub(super) fn len(&self) -> usize {
        self.ids.len()
    }

    pub(super) fn find(&self, name: &Text) -> Option<usize> {
        let has_name = |id: &u32| self.is_named(*id as usize, name);
        self.ids.find(self.hasher.hash_one(name), has_name).map(|id| *id as usize)
    }

    /// Whether the clock id `id` belongs to the entity called `name`.
    #[inline]
    fn is_named(&self, id: usize, name: &Text) -> bool {
        matches!(self.slots.get(id), Some(Some(entity)) if entity.name == *name)
    }

    /// Prefetches the named entities' state into the CPU cache, and puts their likely clock ids in
    /// `ids`. Only hashes are compared, so an id may be wrong.
    pub(super) fn prefetch<'n>(&self, names: impl Iterator<Item = &'n Text>, ids: &mut Vec<usize>) {
        let mut hashes = Vec::from_iter(names.map(|name| self.hasher.hash_one(name)));
        hashes.dedup();
        ids.clear();
        // Do the lookups in a tight loop of their own, so that the CPU overlaps their cache misses.
        let likely_id = |hash| Some(*self.ids.find(hash, |_| true)? as usize);
        ids.extend(hashes.into_iter().filter_map(likely_id));
        for entity in ids.iter().filter_map(|id| self.slots[*id].as_ref()) {
            portent_engine::prefetch(&entity.name);
            portent_engine::prefetch(&entity.arrivals);
            portent_engine::prefetch(&entity.timeline);
        }
    }

    /// The clock id of the named entity, which is added if it is new.
    #[inline]
    pub(super) fn find_or_add(&mut self, name: &Text) -> usize {
        if !self.is_named(self.last_used_id, name) {
            self.last_used_id = self.find(name).unwrap_or_else(|| self.add_new(name));
        }
        self.last_used_id
    }

    /// Adds an entity and returns its clock id. If the table is full, returns the id for events
    /// without an entity instead.
    #[cold]
    fn add_new(&mut self, name: &Text) -> usize {
        if self.len() >= MAX_ENTITIES && !name.is_empty() {
            TABLE_OVERFLOWS.add(1, &[]);
            return self.find_or_add(&Text::default());
        }
        self.add(LiveEntity::new(name.clone()))
    }

    /// Adds an entity under the lowest free clock id, and returns that id.
    pub(super) fn add(&mut self, entity: LiveEntity) -> usize {
        let id = self.free.first().copied().unwrap_or(self.slots.len());
        self.insert(id, entity);
        id
    }

    fn insert(&mut self, id: usize, entity: LiveEntity) {
        self.free.extend(self.slots.len()..id);
        self.free.remove(&id);
        self.slots.resize_with(self.slots.len().max(id + 1), || None);
        self.wakes.insert((entity.wake_ms, id));
        self.slots[id] = Some(entity);
        let hash_of = |id: &u32| {
            self.slots[*id as usize].as_ref().map_or(0, |entity| self.hasher.hash_one(&entity.name))
        };
        self.ids.insert_unique(hash_of(&(id as u32)), id as u32, hash_of);
    }

    #[inline]
    pub(super) fn get_mut(&mut self, id: usize) -> &mut LiveEntity {
        self.slots[id].as_mut().expect("a clock id is used only while it has an entity")
    }

    /// Ensures that an entity is woken no later than `wake_ms`.
    #[inline]
    pub(super) fn wake_by(&mut self, id: usize, wake_ms: i64) {
        if wake_ms < self.get_mut(id).wake_ms {
            self.wake_at(id, wake_ms);
        }
    }

    pub(super) fn wake_at(&mut self, id: usize, wake_ms: i64) {
        let before = std::mem::replace(&mut self.get_mut(id).wake_ms, wake_ms);
        self.wakes.remove(&(before, id));
        self.wakes.insert((wake_ms, id));
    }

    /// The clock id of the first entity to wake. It stays due until it is rescheduled or removed.
    pub(super) fn first_due(&self, now_ms: i64) -> Option<usize> {
        self.wakes.first().filter(|(wake_ms, _)| *wake_ms <= now_ms).map(|(_, id)| *id)
    }

    pub(super) fn remove(&mut self, id: usize) {
        if let Some(entity) = self.slots[id].take() {
            let hash = self.hasher.hash_one(&entity.name);
            _ = self.ids.find_entry(hash, |known| *known as usize == id).map(|it| it.remove());
            self.wakes.remove(&(entity.wake_ms, id));
            self.free.insert(id);
        }
    }
}
