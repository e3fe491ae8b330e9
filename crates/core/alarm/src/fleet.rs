//! The alarm conditions of a *fleet*: many entities that share one clock.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashMap;
use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize, Serializer};

use crate::conditions::{Conditions, Emit};
use crate::signal::{ScopedVerdict, Signal};
use crate::transition::{Reason, Transition};

/// Beyond this many entities, [`EVICTION_BATCH`] of them are evicted.
const MAX_ENTITIES: usize = 1_000_000;
const EVICTION_BATCH: usize = MAX_ENTITIES / 8;

/// The least number of calls to [`FleetConditions::scan_watched_rules`] between two real scans.
const MIN_CALLS_PER_SCAN: usize = 1_024;

/// Receives each transition with its entity's name.
type EmitNamed<'a, T> = &'a mut dyn FnMut(&str, Transition<T>);

/// The [`Conditions`] of many entities on one clock. Those with no entity are under the name `""`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FleetConditions<T> {
    #[serde(serialize_with = "serialize_sorted", bound(serialize = "T: Serialize"))]
    entities: HashMap<String, Conditions<T>>,
    /// When each entity's next timer is due, with the entity's name.
    timers: BTreeSet<(Timestamp, String)>,
    /// The time of the first event of any entity, from which the windows behind the conditions with
    /// no entity begin to fill. `None` until that event.
    start: Option<Timestamp>,
    /// How many more calls to `scan_watched_rules` return `None` before it scans again.
    #[serde(skip)]
    calls_until_scan: usize,
}

/// Serialises a map sorted by key, so that equal maps give equal bytes.
fn serialize_sorted<S: Serializer>(
    map: &HashMap<String, impl Serialize>,
    to: S,
) -> Result<S::Ok, S::Error> {
    BTreeMap::from_iter(map).serialize(to)
}

impl<T> Default for FleetConditions<T> {
    fn default() -> Self {
        Self { entities: HashMap::new(), timers: BTreeSet::new(), start: None, calls_until_scan: 0 }
    }
}

impl<T> FleetConditions<T> {
    /// Records an event's time for its entity. Call this before the rules process each event.
    #[inline]
    pub fn note_event(&mut self, entity: &str, time: Timestamp) {
        if self.start.is_none() {
            self.start = Some(time);
            self.entities.entry_ref("").or_default().note_window_start(time);
        }
        if !entity.is_empty() {
            self.entities.entry_ref(entity).or_default().note_event(time);
        }
    }

    /// An entity's conditions. `None` if the entity is unknown.
    pub fn get(&self, entity: &str) -> Option<&Conditions<T>> {
        self.entities.get(entity)
    }

    /// Records the first event of one of a rule's groups. See [`Conditions::note_group`].
    pub fn note_group(
        &mut self,
        (entity, rule): (&str, &str),
        scoped: &ScopedVerdict,
        time: Timestamp,
    ) {
        self.entities.entry_ref(entity).or_default().note_group(rule, scoped, time);
    }

    /// When the next timer is due. `None` if no timer runs.
    #[inline]
    pub fn next_due(&self) -> Option<Timestamp> {
        self.timers.first().map(|(due, _)| *due)
    }

    /// Whether an entity has no condition that is pending, raised or recently ended.
    pub fn is_idle(&self, entity: &str) -> bool {
        self.entities.get(entity).is_none_or(Conditions::is_empty)
    }

    /// The rules whose [verdicts are needed](Conditions::watched_rules) by at least one entity.
    /// Scanning all entities is slow, so most calls skip the scan and return `None`. The first call
    /// always scans.
    pub fn scan_watched_rules(&mut self) -> Option<BTreeSet<&str>> {
        if let Some(fewer) = self.calls_until_scan.checked_sub(1) {
            self.calls_until_scan = fewer;
            return None;
        }
        let mut cost = self.entities.len();
        let watched = self.entities.values().flat_map(Conditions::watched_rules);
        let watched = watched.inspect(|_| cost += 1).collect();
        self.calls_until_scan = cost.max(MIN_CALLS_PER_SCAN);
        Some(watched)
    }

    /// Merges `conditions` into those that the entity already has.
    pub fn insert(&mut self, entity: &str, conditions: Conditions<T>) {
        self.calls_until_scan = 0;
        self.edit(entity, &mut |_, _| {}, |own, _| own.merge(conditions));
    }

    /// Each entity with its conditions, in name order.
    pub fn entities(&self) -> impl Iterator<Item = (&String, &Conditions<T>)> {
        BTreeMap::from_iter(&self.entities).into_iter()
    }

    /// Redistributes the conditions of `fleets` among `targets` new fleets. `target_of` returns the
    /// new fleet's index, given an entity's name and, if there is one, a condition's
    /// [detail](crate::Episode::detail).
    pub fn repartition(
        fleets: Vec<Self>,
        targets: usize,
        target_of: impl Fn(&str, Option<&T>) -> usize,
    ) -> Vec<Self> {
        let mut targets = Vec::from_iter((0..targets).map(|_| Self::default()));
        let in_order = fleets.into_iter().flat_map(|fleet| BTreeMap::from_iter(fleet.entities));
        for (entity, mut conditions) in in_order {
            for (number, target) in targets.iter_mut().enumerate() {
                let part = conditions.split_off(|_, detail| target_of(&entity, detail) == number);
                if !part.is_empty() || entity.is_empty() || target_of(&entity, None) == number {
                    target.insert(&entity, part);
                }
            }
        }
        targets
    }

    /// Calls `work` on each entity's conditions, in name order.
    pub fn edit_all(&mut self, emit: EmitNamed<T>, work: impl Fn(&mut Conditions<T>, Emit<T>)) {
        self.calls_until_scan = 0;
        for entity in BTreeSet::from_iter(self.entities.keys().cloned()) {
            self.edit(&entity, emit, &work);
        }
    }

    /// Runs `work` on an entity's conditions, which are created if missing, and updates its timer.
    fn edit(
        &mut self,
        entity: &str,
        emit: EmitNamed<T>,
        work: impl FnOnce(&mut Conditions<T>, Emit<T>),
    ) {
        let conditions = self.entities.entry_ref(entity).or_default();
        let before = conditions.next_due();
        work(conditions, &mut |transition| emit(entity, transition));
        let after = conditions.next_due();
        if after != before {
            before.into_iter().for_each(|due| _ = self.timers.remove(&(due, entity.to_owned())));
            self.timers.extend(after.map(|due| (due, entity.to_owned())));
        }
    }
}

impl<T: Clone> FleetConditions<T> {
    /// Fires the timers that are due by `until`, in order. Evicts entities if there are too many.
    #[inline]
    pub fn advance(&mut self, until: Timestamp, emit: EmitNamed<T>) {
        while let Some((due, entity)) = self.timers.first().filter(|it| it.0 <= until).cloned() {
            self.edit(&entity, emit, |conditions, emit| conditions.advance(due, emit));
        }
        if self.entities.len() > MAX_ENTITIES {
            self.evict_entities(until, emit);
        }
    }

    /// Applies a match to an entity's conditions, as [`Conditions::handle_match`] does. A clearing
    /// match also applies to the conditions that belong to no entity.
    pub fn handle_match(
        &mut self,
        (entity, rule): (&str, &str),
        signal: Signal,
        time: Timestamp,
        detail: impl FnOnce() -> T,
        emit: EmitNamed<T>,
    ) {
        self.advance(time, emit);
        if !signal.clears.is_empty() && !self.is_idle("") {
            self.edit("", emit, |conditions, emit| {
                conditions.apply_clearances(&signal.clears, time, emit)
            });
        }
        self.edit(entity, emit, |conditions, emit| {
            conditions.note_window_start(time);
            conditions.handle_match(rule, signal, time, detail, emit)
        });
    }

    /// Applies a reading's verdict to an entity's conditions. See [`Conditions::handle_verdict`].
    pub fn handle_verdict(
        &mut self,
        (entity, rule): (&str, &str),
        scoped: &ScopedVerdict,
        time: Timestamp,
        emit: EmitNamed<T>,
    ) {
        self.advance(time, emit);
        self.edit(entity, emit, |conditions, emit| {
            conditions.handle_verdict(rule, scoped, time, emit)
        });
    }

    /// Ends the conditions whose rule state has been evicted. See [`Conditions::handle_eviction`].
    /// If `entity` is empty, the evicted key (a sensor, for example) may underlie any entity's
    /// alarm, so all entities are searched.
    pub fn handle_eviction(
        &mut self,
        (entity, rule): (&str, &str),
        scope: &ScopedVerdict,
        time: Timestamp,
        emit: EmitNamed<T>,
    ) {
        self.advance(time, emit);
        // If `entity` is empty, search only the entities with a running timer. A condition without
        // a timer is latched, or alarms on too few events, and the loss of past readings ends
        // neither kind.
        let timed = self.timers.iter().map(|(_, other)| &**other);
        let candidates = entity.is_empty().then_some(timed).into_iter().flatten();
        let has_any =
            |it: &Conditions<T>| !it.is_empty() && !it.subjects_of(rule, scope).is_empty();
        let owners = candidates.filter(|it| self.get(it).is_some_and(has_any)).chain([entity]);
        for entity in BTreeSet::from_iter(owners.map(str::to_owned)) {
            self.edit(&entity, emit, |conditions, emit| {
                conditions.handle_eviction(rule, scope, time, emit)
            });
        }
    }

    /// Accounts for an outage that lasted `length` and ended at `end`. Every timer is postponed by
    /// `length`, and the rules' windows count as refilling from `end`.
    pub fn cross_outage(&mut self, length: Period, end: Timestamp) {
        self.edit_all(&mut |_, _| {}, |conditions, _| {
            conditions.cross_outage(length);
            conditions.note_outage(end);
        });
    }

    /// Evicts [`EVICTION_BATCH`] entities. Idle entities go first, since they have no alarm to
    /// lose.
    #[cold]
    fn evict_entities(&mut self, time: Timestamp, emit: EmitNamed<T>) {
        let named = self.entities.iter().filter(|(entity, _)| !entity.is_empty());
        let mut victims = Vec::from_iter(named.map(|(name, it)| (!it.is_empty(), name.clone())));
        victims.sort_unstable();
        for (_, entity) in victims.into_iter().take(EVICTION_BATCH) {
            self.edit(&entity, emit, |it, emit| it.end_all(Reason::Evicted, time, emit));
            self.entities.remove(&entity);
        }
    }
}
