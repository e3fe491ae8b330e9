use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::{Index, IndexMut};

use hashbrown::{DefaultHashBuilder, HashTable};
use portent_event::{Timestamp, Value};
use serde::{Deserialize, Deserializer, Serialize};
use smallvec::SmallVec;

use super::{Timers, prefetch};

/// A key that is being put together.
pub(crate) type Key = SmallVec<[Value; 4]>;

/// A state for each key, with a timer each. States are addressed by slot.
///
/// Nothing observable depends on the hash or on slot numbers: ties go by order of creation.
#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Keyed<T> {
    stored: Stored<T>,
    #[serde(skip)]
    index: HashTable<u32>,
    #[serde(skip)]
    hasher: DefaultHashBuilder,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    slots: Vec<Slot<T>>,
    free: Vec<u32>,
    created: u64,
    timers: Timers,
}

#[derive(Serialize, Deserialize)]
struct Slot<T> {
    key: SmallVec<[Value; 1]>,
    /// Counts from 1. A free slot has 0.
    birth: u64,
    /// A copy of the timer, to spare most events a visit to the heap.
    due: Option<Timestamp>,
    state: T,
}

/// A key's timer, while it is kept elsewhere.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Parked {
    pub(crate) due: Timestamp,
    birth: u64,
    slot: u32,
}

#[inline]
fn hash<'v>(hasher: &DefaultHashBuilder, key: impl IntoIterator<Item = &'v Value>) -> u64 {
    let mut state = hasher.build_hasher();
    for part in key {
        part.hash(&mut state);
    }
    state.finish()
}

impl<T> Keyed<T> {
    #[inline]
    pub(crate) fn find<'v>(
        &self,
        key: impl IntoIterator<Item = &'v Value> + Clone,
    ) -> Option<usize> {
        let same = |slot: &u32| self.has_at(*slot as usize, key.clone());
        self.index.find(hash(&self.hasher, key.clone()), same).map(|slot| *slot as usize)
    }

    /// The slot that most likely has this key, found without reading it. Starts to load it.
    #[inline(always)]
    pub(crate) fn guess<'v>(&self, key: impl IntoIterator<Item = &'v Value>) -> Option<u32> {
        let slot = *self.index.find(hash(&self.hasher, key), |_| true)?;
        prefetch(&self.stored.slots[slot as usize]);
        Some(slot)
    }

    /// Whether a slot's key is this one, or starts with it. No key is the start of another.
    #[inline(always)]
    pub(crate) fn has_at<'v>(&self, slot: usize, key: impl IntoIterator<Item = &'v Value>) -> bool {
        let held = self.key(slot);
        key.into_iter().enumerate().all(|(part, value)| held.get(part) == Some(value))
    }

    /// A new key takes over the state of a removed one, or else gets a `fresh` one.
    #[inline]
    pub(crate) fn find_or_add<'v>(
        &mut self,
        key: impl IntoIterator<Item = &'v Value> + Clone,
        fresh: impl FnOnce() -> T,
    ) -> usize {
        self.find(key.clone()).unwrap_or_else(|| self.add(key, fresh))
    }

    pub(crate) fn add<'v>(
        &mut self,
        key: impl IntoIterator<Item = &'v Value>,
        fresh: impl FnOnce() -> T,
    ) -> usize {
        let Stored { slots, free, created, .. } = &mut self.stored;
        let slot = free.pop().map(|slot| slot as usize).unwrap_or_else(|| {
            slots.push(Slot { key: SmallVec::new(), birth: 0, due: None, state: fresh() });
            slots.len() - 1
        });
        *created += 1;
        slots[slot].birth = *created;
        slots[slot].key.extend(key.into_iter().cloned());
        self.index_slot(slot);
        slot
    }

    fn index_slot(&mut self, slot: usize) {
        let hash_of = |slot: &u32| hash(&self.hasher, &self.stored.slots[*slot as usize].key);
        self.index.insert_unique(hash_of(&(slot as u32)), slot as u32, hash_of);
    }

    /// The caller leaves the state as good as fresh, for the next new key.
    #[inline(never)]
    pub(crate) fn remove(&mut self, slot: usize) {
        let hash = hash(&self.hasher, self.key(slot));
        if let Ok(entry) = self.index.find_entry(hash, |known| *known as usize == slot) {
            entry.remove();
            self.set_timer(slot, None);
            self.stored.slots[slot].birth = 0;
            self.stored.slots[slot].key.clear();
            self.stored.free.push(slot as u32);
        }
    }

    pub(crate) fn clear(&mut self) {
        (0..self.stored.slots.len()).for_each(|slot| self.remove(slot));
    }

    pub(crate) fn len(&self) -> usize {
        self.index.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.index.is_empty()
    }

    /// The slots in use, in no particular order.
    pub(crate) fn slots(&self) -> impl Iterator<Item = usize> {
        self.index.iter().map(|slot| *slot as usize)
    }

    pub(crate) fn birth(&self, slot: usize) -> u64 {
        self.stored.slots[slot].birth
    }

    #[inline]
    pub(crate) fn key(&self, slot: usize) -> &[Value] {
        &self.stored.slots[slot].key
    }

    #[inline]
    pub(crate) fn entry(&mut self, slot: usize) -> (&[Value], &mut T) {
        let Slot { key, state, .. } = &mut self.stored.slots[slot];
        (key, state)
    }

    pub(crate) fn timers(&self) -> &Timers {
        &self.stored.timers
    }

    #[inline(never)]
    pub(crate) fn set_timer(&mut self, slot: usize, due: Option<Timestamp>) {
        self.stored.slots[slot].due = due;
        self.stored.timers.reset(slot, due, self.birth(slot));
    }

    /// Brings a timer forward, and says whether it did. One that is too early is left to fire and
    /// be set again, which is cheaper than moving it for every event.
    #[inline(always)]
    pub(crate) fn wake_by(&mut self, slot: usize, due: Option<Timestamp>) -> bool {
        let earlier =
            due.is_some_and(|due| self.stored.slots[slot].due.is_none_or(|set| due < set));
        if earlier {
            self.set_timer(slot, due);
        }
        earlier
    }

    /// Takes out a timer. It still counts as set, but fires only once it has been put back.
    pub(crate) fn park_next(&mut self) -> Option<Parked> {
        let (due, slot) = (self.timers().next_due()?, self.stored.timers.pop()?);
        Some(Parked { due, birth: self.birth(slot), slot: slot as u32 })
    }

    /// Whether a parked timer has been neither moved nor cancelled.
    pub(crate) fn awaits(&self, Parked { due, birth, slot }: Parked) -> bool {
        let slot = self.stored.slots.get(slot as usize);
        slot.is_some_and(|slot| (slot.birth, slot.due) == (birth, Some(due)))
    }

    pub(crate) fn unpark(&mut self, timer: Parked) {
        if self.awaits(timer) {
            self.set_timer(timer.slot as usize, Some(timer.due));
        }
    }

    fn indexing(stored: Stored<T>) -> Self {
        let mut keyed =
            Self { stored, index: HashTable::new(), hasher: DefaultHashBuilder::default() };
        for slot in 0..keyed.stored.slots.len() {
            if keyed.birth(slot) > 0 {
                keyed.index_slot(slot);
            }
        }
        keyed
    }
}

impl<T> Default for Keyed<T> {
    fn default() -> Self {
        Self::indexing(Stored {
            slots: Vec::new(),
            free: Vec::new(),
            created: 0,
            timers: Timers::default(),
        })
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Keyed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Stored::deserialize(deserializer).map(Self::indexing)
    }
}

impl<T> Index<usize> for Keyed<T> {
    type Output = T;

    #[inline]
    fn index(&self, slot: usize) -> &T {
        &self.stored.slots[slot].state
    }
}

impl<T> IndexMut<usize> for Keyed<T> {
    #[inline]
    fn index_mut(&mut self, slot: usize) -> &mut T {
        &mut self.stored.slots[slot].state
    }
}
