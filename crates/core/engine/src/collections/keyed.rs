//! A hash table from keys to states, with timers and least-recently-used eviction.
//!
//! A key is a sequence of values, its *parts*. Each key is stored with its state in a *slot*, whose
//! number stays the same until the key is removed.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::{Index, IndexMut};

use hashbrown::{DefaultHashBuilder, HashTable};
use portent_event::{Timestamp, Value};
use serde::{Deserialize, Deserializer, Serialize};
use smallvec::SmallVec;

use super::eviction::{amount_to_evict, keep_smallest};
use super::prefetch::prefetch;
use super::rows::row_bytes;
use super::timers::{NEVER, Timers};

/// An owned key. Short ones need no allocation.
pub(crate) type Key = SmallVec<[Value; 4]>;

/// A borrowed key, whose parts need not be contiguous.
pub(crate) trait KeyRef<'v>: IntoIterator<Item = &'v Value> + Clone {}

impl<'v, K: IntoIterator<Item = &'v Value> + Clone> KeyRef<'v> for K {}

/// A map from keys to states of type `T`, with an optional timer for each key. States are addressed
/// by slot number.
///
/// No result depends on hash values or slot numbers. Timers that are due together fire in the order
/// that their keys were added.
#[derive(Serialize)]
#[serde(transparent)]
pub(crate) struct Keyed<T> {
    stored: Stored<T>,
    /// Finds a key's slot number by the key's hash.
    #[serde(skip)]
    index: HashTable<u32>,
    #[serde(skip)]
    hasher: DefaultHashBuilder,
    #[serde(skip)]
    by_part: Option<Box<PartIndex>>,
}

/// A secondary index on one part of the keys.
struct PartIndex {
    /// The position of the indexed part within each key.
    part: usize,
    /// For each key, the hash of that part and the key's slot.
    slots: BTreeSet<(u64, u32)>,
}

/// The part of a [`Keyed`] that is saved. The indexes are rebuilt from it.
#[derive(Serialize, Deserialize)]
struct Stored<T> {
    slots: Vec<Slot<T>>,
    /// Free slots whose states are as good as new, and so can be reused as they are.
    free: Vec<u32>,
    /// Free slots whose states must be reset before they are reused.
    needs_reset: Vec<u32>,
    /// A counter that goes up whenever a key is added or touched.
    uses: u64,
    timers: Timers,
}

/// One key with its state.
#[derive(Serialize, Deserialize)]
struct Slot<T> {
    key: SmallVec<[Value; 1]>,
    /// The value of `uses` when the key was added. A free slot has 0.
    created: u64,
    /// The value of `uses` when the key was last used.
    last_use: u64,
    /// A copy of the timer's due time, or [`NEVER`], which spares most events a read of the heap.
    due: Timestamp,
    state: T,
}

/// A key's timer while it is *parked*: held by an entity clock and not in the heap, so that only
/// that entity's time can fire it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct ParkedTimer {
    pub(crate) due: Timestamp,
    /// The slot's `created` value, to detect that the slot has since been reused by another key.
    created: u64,
    slot: u32,
}

#[inline(always)]
fn hash<'v>(hasher: &DefaultHashBuilder, key: impl KeyRef<'v>) -> u64 {
    let mut state = hasher.build_hasher();
    for part in key {
        part.hash(&mut state);
    }
    state.finish()
}

impl<T> Keyed<T> {
    #[inline(always)]
    pub(crate) fn find<'v>(&self, key: impl KeyRef<'v>) -> Option<usize> {
        let same = |slot: &u32| self.has_key_at(*slot as usize, key.clone());
        self.index.find(hash(&self.hasher, key.clone()), same).map(|slot| *slot as usize)
    }

    #[inline(always)]
    pub(crate) fn hash_of<'v>(&self, key: impl KeyRef<'v>) -> u64 {
        hash(&self.hasher, key)
    }

    /// The slot that most likely has the key with this hash, found without comparing keys. The slot
    /// is also prefetched.
    #[inline(always)]
    pub(crate) fn slot_hint(&self, hash: u64) -> Option<u32> {
        let slot = *self.index.find(hash, |_| true)?;
        self.prefetch(slot as usize);
        Some(slot)
    }

    #[inline(always)]
    pub(crate) fn prefetch(&self, slot: usize) {
        if let Some(slot) = self.stored.slots.get(slot) {
            prefetch(slot);
        }
    }

    /// Whether the key in `slot` equals `key` or starts with it. For a whole key this tests
    /// equality, since no key in a table is a prefix of another.
    #[inline(always)]
    pub(crate) fn has_key_at<'v>(&self, slot: usize, key: impl KeyRef<'v>) -> bool {
        let mut held = self.key(slot).iter();
        for value in key {
            if held.next() != Some(value) {
                return false;
            }
        }
        true
    }

    /// Checks a [slot hint](Self::slot_hint) for a key that has the single value `part`. If the
    /// hint is right, marks the key as used and returns it with its state. A rule without a key
    /// passes `None`, which skips the comparison.
    #[inline(always)]
    pub(crate) fn confirm_hint(
        &mut self,
        hint: usize,
        part: Option<&Value>,
    ) -> Option<(&[Value], &mut T)> {
        let Stored { slots, uses, .. } = &mut self.stored;
        let Slot { key, last_use, state, .. } = slots.get_mut(hint)?;
        if part.is_some_and(|part| key.first() != Some(part)) {
            return None;
        }
        *uses += 1;
        *last_use = *uses;
        Some((key, state))
    }

    /// Returns the key's slot, and marks the key as used. An absent key is [added](Self::add).
    #[inline]
    pub(crate) fn find_or_add<'v>(
        &mut self,
        key: impl KeyRef<'v>,
        fresh: impl FnOnce() -> T,
    ) -> usize {
        let found = self.find(key.clone()).inspect(|slot| self.touch(*slot));
        found.unwrap_or_else(|| self.add(key, fresh))
    }

    /// Adds a key that is absent, and returns its slot. It reuses a removed key's state, or else
    /// gets a `fresh` one.
    pub(crate) fn add<'v>(&mut self, key: impl KeyRef<'v>, fresh: impl FnOnce() -> T) -> usize {
        let Stored { slots, free, needs_reset: evicted, uses, .. } = &mut self.stored;
        let slot = if let Some(slot) = free.pop() {
            slot as usize
        } else if let Some(slot) = evicted.pop() {
            slots[slot as usize].state = fresh();
            slot as usize
        } else {
            // Grow by an eighth instead of doubling: when states are small, the slots are most of
            // the table's memory.
            if slots.len() == slots.capacity() {
                slots.reserve_exact(1 + slots.len() / 8);
            }
            let key = SmallVec::new();
            slots.push(Slot { key, created: 0, last_use: 0, due: NEVER, state: fresh() });
            slots.len() - 1
        };
        *uses += 1;
        (slots[slot].created, slots[slot].last_use) = (*uses, *uses);
        slots[slot].key.extend(key.into_iter().cloned());
        self.index_slot(slot);
        slot
    }

    /// Adds a slot's key to the hash table, and to any secondary index.
    fn index_slot(&mut self, slot: usize) {
        let hash_of = |slot: &u32| hash(&self.hasher, &self.stored.slots[*slot as usize].key);
        self.index.insert_unique(hash_of(&(slot as u32)), slot as u32, hash_of);
        if let Some(index) = &mut self.by_part {
            let part = &self.stored.slots[slot].key[index.part];
            index.slots.insert((hash(&self.hasher, [part]), slot as u32));
        }
    }

    /// Adds a key with this state, and returns its slot. Unlike [`Self::add`], it never keeps a
    /// removed key's state.
    pub(crate) fn insert(&mut self, key: &[Value], state: T) -> usize {
        let mut state = Some(state);
        let slot = self.add(key, || state.take().expect("it is asked for once"));
        state.into_iter().for_each(|state| self[slot] = state);
        slot
    }

    /// Builds the index that [`Self::find_by_part`] uses, on this part of the keys.
    pub(crate) fn index_by_part(&mut self, part: usize) {
        let entry = |slot| (hash(&self.hasher, [&self.key(slot)[part]]), slot as u32);
        let slots = self.slots().map(entry).collect();
        self.by_part = Some(Box::new(PartIndex { part, slots }));
    }

    /// The slots of the keys whose indexed part is `value`. If [`Self::index_by_part`] has not been
    /// called, it looks for the one-part key `[value]` instead.
    pub(crate) fn find_by_part(&self, value: &Value) -> impl Iterator<Item = usize> {
        let whole = self.by_part.is_none().then(|| self.find([value])).flatten();
        let indexed = self.by_part.iter().flat_map(move |index| {
            let hash = hash(&self.hasher, [value]);
            let slots = index.slots.range((hash, 0)..=(hash, u32::MAX));
            let slots = slots.map(|(_, slot)| *slot as usize);
            slots.filter(move |slot| self.key(*slot)[index.part] == *value)
        });
        whole.into_iter().chain(indexed)
    }

    /// Removes a key. Its state must be equivalent to a fresh one, as the next new key reuses it.
    #[inline(never)]
    pub(crate) fn remove(&mut self, slot: usize) {
        let whole = hash(&self.hasher, self.key(slot));
        if let Ok(entry) = self.index.find_entry(whole, |known| *known as usize == slot) {
            entry.remove();
            if let Some(index) = &mut self.by_part {
                let part = &self.stored.slots[slot].key[index.part];
                index.slots.remove(&(hash(&self.hasher, [part]), slot as u32));
            }
            self.set_timer(slot, None);
            self.stored.slots[slot].created = 0;
            self.stored.slots[slot].key.clear();
            self.stored.free.push(slot as u32);
        }
    }

    /// Makes a key the most recently used.
    #[inline(always)]
    pub(crate) fn touch(&mut self, slot: usize) {
        self.stored.uses += 1;
        self.stored.slots[slot].last_use = self.stored.uses;
    }

    /// If there are more than `cap` keys, the slots to evict to get [a little
    /// below](amount_to_evict) `cap`, least recently used first.
    pub(crate) fn eviction_candidates(&self, cap: usize) -> Vec<usize> {
        if self.len() <= cap {
            return Vec::new();
        }
        let mut oldest = Vec::from_iter(self.in_use().map(|(at, slot)| (slot.last_use, at)));
        keep_smallest(&mut oldest, amount_to_evict(self.len(), cap));
        oldest.into_iter().map(|(_, slot)| slot).collect()
    }

    /// Removes a key whatever its state. The state is not reused.
    pub(crate) fn force_remove(&mut self, slot: usize) {
        self.remove(slot);
        self.stored.needs_reset.extend(self.stored.free.pop());
    }

    /// If there are more than `cap` keys, evicts the [least recently
    /// used](Self::eviction_candidates). Returns how many were evicted.
    pub(crate) fn shrink_to(&mut self, cap: usize) -> usize {
        let slots = self.eviction_candidates(cap);
        slots.iter().for_each(|slot| self.force_remove(*slot));
        slots.len()
    }

    /// The approximate size of all keys and their states. `of_state` returns a state's heap size.
    pub(crate) fn bytes(&self, of_state: impl Fn(&T) -> usize) -> usize {
        self.in_use().map(|(slot, _)| self.bytes_at(slot, &of_state)).sum()
    }

    /// The approximate size of the key and state in `slot`. `of_state` gives a state's heap size.
    #[inline]
    pub(crate) fn bytes_at(&self, slot: usize, of_state: impl Fn(&T) -> usize) -> usize {
        let Slot { key, state, .. } = &self.stored.slots[slot];
        size_of::<Slot<T>>() + row_bytes(key) + of_state(state)
    }

    /// A number that is higher the more recently the slot's key was used.
    pub(crate) fn last_use(&self, slot: usize) -> u64 {
        self.stored.slots[slot].last_use
    }

    /// The slots that hold a key, with their numbers.
    fn in_use(&self) -> impl Iterator<Item = (usize, &Slot<T>)> {
        self.stored.slots.iter().enumerate().filter(|(_, slot)| slot.created > 0)
    }

    #[inline(always)]
    pub(crate) fn get(&self, slot: usize) -> Option<&T> {
        self.stored.slots.get(slot).map(|slot| &slot.state)
    }

    /// [Removes](Self::remove) every key. The states are not reset, and new keys will reuse them.
    pub(crate) fn clear(&mut self) {
        (0..self.stored.slots.len()).for_each(|slot| self.remove(slot));
    }

    /// Drops every key and frees the memory. The `uses` counter is kept, so that an old parked
    /// timer cannot be mistaken for that of a later key.
    pub(crate) fn discard(&mut self) {
        let Self { stored, by_part, .. } = std::mem::take(self);
        self.stored.uses = stored.uses;
        by_part.into_iter().for_each(|index| self.index_by_part(index.part));
    }

    /// The state in every slot, including the free ones that new keys will reuse.
    pub(crate) fn all_states(&self) -> impl Iterator<Item = &T> {
        self.stored.slots.iter().map(|slot| &slot.state)
    }

    pub(crate) fn is_in_use(&self, slot: usize) -> bool {
        self.creation_order(slot) > 0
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

    /// The slots in use, in order of creation.
    pub(crate) fn oldest_first(&self) -> Vec<usize> {
        let mut slots = Vec::from_iter(self.slots());
        slots.sort_unstable_by_key(|slot| self.creation_order(*slot));
        slots
    }

    /// A number that is higher the later the slot's key was added, or 0 for a free slot.
    pub(crate) fn creation_order(&self, slot: usize) -> u64 {
        self.stored.slots[slot].created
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
        self.stored.slots[slot].due = due.unwrap_or(NEVER);
        self.stored.timers.reset(slot, due, self.creation_order(slot));
    }

    /// Sets the slot's timer to `due` if that is earlier than its present due time, and returns
    /// true if so. A timer is never postponed here: letting it fire early and be set again is
    /// cheaper than moving it for every event.
    #[inline(always)]
    pub(crate) fn set_timer_if_earlier(&mut self, slot: usize, due: Option<Timestamp>) -> bool {
        let earlier = due.is_some_and(|due| due < self.stored.slots[slot].due);
        if earlier {
            self.set_timer(slot, due);
        }
        earlier
    }

    /// Takes the earliest timer out of the heap. It still counts as set, but cannot fire until it
    /// is [unparked](Self::unpark).
    pub(crate) fn park_next(&mut self) -> Option<ParkedTimer> {
        let due = self.timers().next_due()?;
        let slot = self.stored.timers.pop()?;
        Some(ParkedTimer { due, created: self.creation_order(slot), slot: slot as u32 })
    }

    /// Whether a parked timer has been neither moved nor cancelled.
    pub(crate) fn is_current(&self, ParkedTimer { due, created, slot }: ParkedTimer) -> bool {
        let slot = self.stored.slots.get(slot as usize);
        slot.is_some_and(|slot| (slot.created, slot.due) == (created, due))
    }

    /// Puts a parked timer back in the heap, unless it has since been moved or cancelled.
    pub(crate) fn unpark(&mut self, timer: ParkedTimer) {
        if self.is_current(timer) {
            self.set_timer(timer.slot as usize, Some(timer.due));
        }
    }

    /// Moves each key, with its state and its timer, to one of `targets`. No target may ever have
    /// removed a key, because a moved key would get that key's leftover state instead of its own.
    /// Returns a map from each parked timer to its target's index and the equivalent parked timer
    /// in that target.
    pub(crate) fn redistribute(
        self,
        targets: &mut [&mut Self],
        target_of: impl Fn(&[Value]) -> usize,
    ) -> BTreeMap<ParkedTimer, (usize, ParkedTimer)> {
        let Stored { slots, timers, .. } = self.stored;
        let mut slots = Vec::from_iter((0..).zip(slots).filter(|(_, slot)| slot.created > 0));
        slots.sort_by_key(|(_, slot)| slot.created);
        let mut parked = BTreeMap::new();
        let mut uses = Vec::new();
        for (old, Slot { key, created, last_use, due, state }) in slots {
            let target = target_of(&key);
            let table = &mut *targets[target];
            let slot = table.add(&key, || state);
            uses.push((last_use, target, slot));
            let running = timers.due(old as usize);
            if running.is_some() || due == NEVER {
                table.set_timer(slot, running);
            } else {
                table.stored.slots[slot].due = due;
                let new =
                    ParkedTimer { due, created: table.creation_order(slot), slot: slot as u32 };
                parked.insert(ParkedTimer { due, created, slot: old }, (target, new));
            }
        }
        uses.sort_unstable();
        uses.into_iter().for_each(|(_, target, slot)| targets[target].touch(slot));
        parked
    }

    fn from_stored(stored: Stored<T>) -> Self {
        let hasher = DefaultHashBuilder::default();
        let mut keyed = Self { stored, index: HashTable::new(), hasher, by_part: None };
        for slot in 0..keyed.stored.slots.len() {
            if keyed.is_in_use(slot) {
                keyed.index_slot(slot);
            }
        }
        keyed
    }
}

impl<T> Default for Keyed<T> {
    fn default() -> Self {
        Self::from_stored(Stored {
            slots: Vec::new(),
            free: Vec::new(),
            needs_reset: Vec::new(),
            uses: 0,
            timers: Timers::default(),
        })
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Keyed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Stored::deserialize(deserializer).map(Self::from_stored)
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
