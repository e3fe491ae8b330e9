//! The [`Board`]: the alarms that operators see, with their ids, states and timers.
//!
//! A condition is *tracked* if the matcher follows it and sends transitions. For an *untracked*
//! condition the board gets only matches, and derives the transitions itself. The board's timers
//! use *running time*, which stands still during an outage.

mod alarm;
mod doubt;
mod format1;
mod record;
mod regroup;
mod restate;
mod untracked;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hashbrown::HashMap;
use portent_event::{Period, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::alarm::{Action, Alarm, Change, Identity, State, Update};
pub use self::format1::Format1;
use self::record::{MEMORY, PATIENCE, Record, Voice};
use self::untracked::{Findings, Untracked};
use crate::{Episode, Kind, Reason, Signal, Subject, Transition, Verdict, over_share};

/// A full board evicts `capacity / EVICTION_DIVISOR` extra alarms, to amortise the scan for
/// victims.
const EVICTED_ONE_IN: usize = 256;

type Listener<'a, T> = &'a mut dyn FnMut(Update<T>);

/// Where a match or a transition comes from.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    /// The id of the match or transition, which any alarm that it raises inherits.
    pub id: String,
    /// The name of the rule set that has the rule.
    pub rule_set: String,
    /// The entity's name. Empty if the result is not about a single entity.
    pub entity: String,
    /// Whether the result was found only after its entity's clock had passed the result's time.
    pub is_late: bool,
}

/// One match of a rule that raises or clears alarms.
#[derive(Clone, Debug, Default)]
pub struct Match<T> {
    /// The match's id, rule set and entity.
    pub origin: Origin,
    /// The match's event time.
    pub time: Timestamp,
    /// The name of the rule that matched.
    pub rule: String,
    /// Whether the matcher sends transitions for this condition. If not, the board derives them.
    pub is_tracked: bool,
    /// What the match means for alarms.
    pub signal: Signal,
    /// The caller's data, which is returned as [`Alarm::detail`].
    pub detail: T,
}

/// A set of alarms on one clock, which ends shelving and decides when closed alarms are forgotten.
///
/// Call [`Self::advance`] before each input. Advancing in smaller increments changes no update.
pub struct Board<T> {
    clock: Clock,
    capacity: usize,
    records: BTreeMap<Key, Record<T>>,
    /// The timer queues, indexed by [`Queue`].
    queues: [BTreeSet<(Timestamp, Key)>; 4],
    /// The entries that are not closed. An identity has few open entries, but may have many closed
    /// ones.
    open: BTreeSet<Key>,
    untracked: Untracked<T>,
}

/// Identifies one episode of one condition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Key {
    identity: Arc<Identity>,
    /// Whether the episode comes from events beyond the horizon, which run apart from the entity's
    /// live events.
    is_apart: bool,
    raised: Timestamp,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Clock {
    now: Option<Timestamp>,
    /// The running time: how far the clock has advanced since it was first set, less outages.
    running: Timestamp,
    /// How much of the next advance is an outage.
    pause: Period,
}

/// A timer queue. Each entry is in one of the first three, which are listed in order of eviction.
#[derive(Clone, Copy, PartialEq)]
enum Queue {
    /// Closed alarms, by when they are forgotten.
    Closed,
    /// Cleared alarms, by when they close for lack of an acknowledgement.
    Cleared,
    /// All other alarms, by their last transition or match.
    Active,
    /// Shelved alarms, by when the shelving ends. This is clock time, as an outage does not extend
    /// it.
    Shelved,
}

impl Key {
    /// The key of an episode of live events, which are within the horizon.
    fn of(origin: &Origin, subject: &Subject, raised: Timestamp) -> Self {
        let (rule_set, entity) = (origin.rule_set.clone(), origin.entity.clone());
        let identity = Arc::new(Identity { rule_set, entity, subject: subject.clone() });
        Self { identity, is_apart: false, raised }
    }

    fn at(&self, raised: Timestamp) -> Self {
        Self { raised, ..self.clone() }
    }

    /// The range that covers every episode of an identity.
    fn range(identity: &Arc<Identity>) -> std::ops::RangeInclusive<Self> {
        let key = |is_apart, ms| Self {
            identity: identity.clone(),
            is_apart,
            raised: Timestamp::from_millis(ms),
        };
        key(false, i64::MIN)..=key(true, i64::MAX)
    }
}

impl<T> Default for Board<T> {
    fn default() -> Self {
        Self::with_capacity(usize::MAX)
    }
}

impl<T> Board<T> {
    /// A board that holds at most `capacity` alarms. It evicts closed alarms first, then cleared
    /// ones, then the least recently updated. While an entity is [over its share](over_share), only
    /// that entity's alarms are evicted.
    pub fn with_capacity(capacity: usize) -> Self {
        let (clock, records, queues, open, untracked) = Default::default();
        Self { clock, capacity, records, queues, open, untracked }
    }

    /// Declares this much of the next [`Self::advance`] an outage, during which no delay runs.
    pub fn pause(&mut self, outage: Period) {
        self.clock.pause = outage;
    }

    fn insert(&mut self, key: Key, record: Record<T>) {
        for (queue, due) in places(&record) {
            self.queues[queue as usize].insert((due, key.clone()));
        }
        if record.alarm.state != State::Closed {
            self.open.insert(key.clone());
        }
        self.records.insert(key, record);
    }

    fn remove(&mut self, key: &Key) -> Option<Record<T>> {
        let record = self.records.remove(key)?;
        for (queue, due) in places(&record) {
            self.queues[queue as usize].remove(&(due, key.clone()));
        }
        self.open.remove(key);
        Some(record)
    }

    /// The ids of the alarms that are not closed.
    pub fn open_ids(&self) -> impl Iterator<Item = &str> {
        self.open.iter().map(|key| self.records[key].alarm.id.as_str())
    }

    /// An identity's alarms that are not closed.
    fn open_alarms(&self, of: &Arc<Identity>) -> impl Iterator<Item = (&Key, &Record<T>)> {
        self.open.range(Key::range(of)).map(|key| (key, &self.records[key]))
    }
}

impl<T: Clone + Default> Board<T> {
    /// Moves the clock forward to `time`, and fires the timers that are due. An earlier time is
    /// ignored.
    pub fn advance(&mut self, time: Timestamp, listener: Listener<T>) {
        let Clock { now, running, pause } = self.clock;
        let step = (time - now.unwrap_or(time)).millis().max(0);
        let paused = pause.millis().clamp(0, step);
        if paused > 0 {
            self.untracked.cross_outage(Period::from_millis(paused));
        }
        let ran = Period::from_millis(step - paused);
        self.clock =
            Clock { now: now.max(Some(time)), running: running + ran, pause: Period::default() };
        self.fire_timers(running, listener);
    }

    /// Applies a transition or a correction from the matcher.
    pub fn handle_transition(
        &mut self,
        origin: Origin,
        news: Transition<T>,
        listener: Listener<T>,
    ) {
        self.follow(origin, true, self.clock.running, news, listener);
        self.make_room(listener);
    }

    /// Applies a match. Any transitions that the match caused must have been applied first.
    pub fn handle_match(&mut self, row: Match<T>, listener: Listener<T>) {
        let running = self.clock.running;
        let found = self.untracked.take(row.clone(), running);
        self.follow_untracked(found, listener);
        if row.signal.verdict == Some(Verdict::Abnormal) {
            self.count(row, listener);
        }
        self.untracked.limit_to(self.capacity.saturating_mul(2));
        self.make_room(listener);
    }

    /// Applies an operator's action, made at `time`. Does nothing if the alarm is closed or not on
    /// this board. Otherwise the first update emitted is the action's own.
    pub fn handle_action(
        &mut self,
        (identity, id): (&Identity, &str),
        action: Action,
        time: Timestamp,
        listener: Listener<T>,
    ) {
        let identity = Arc::new(identity.clone());
        let found = self.open_alarms(&identity).find(|(_, record)| record.alarm.id == id);
        if let Some(key) = found.map(|(key, _)| key.clone()) {
            self.edit(&key, listener, |record, voice| record.handle_action(action, time, voice));
            self.fire_timers(self.clock.running, listener);
        }
    }

    /// Closes and forgets the alarms of every rule in `rule_set` that is not listed in `rules`.
    pub fn keep_rules(&mut self, rule_set: &str, rules: &[String], listener: Listener<T>) {
        self.untracked.keep_rules(rule_set, rules);
        let is_orphan = |Key { identity, .. }: &&Key| {
            identity.rule_set == rule_set && !rules.contains(&identity.subject.rule)
        };
        for orphan in Vec::from_iter(self.records.keys().filter(is_orphan).cloned()) {
            if !self.records.get(&orphan).is_some_and(|it| it.is_tracked && it.holds()) {
                self.dismiss(&orphan, Reason::RuleRemoved, listener);
                continue;
            }
            // Keep the entry until its episode ends, or transitions still in flight would raise the
            // alarm again.
            let running = self.clock.running;
            self.edit(&orphan, listener, |record, voice| {
                let time = record.event_time(running);
                record.dismiss(Reason::RuleRemoved, time, voice);
                (record.end, record.heard) = (Some((time, Reason::RuleRemoved)), (time, running));
            });
        }
    }

    fn follow_untracked(&mut self, found: Findings<T>, listener: Listener<T>) {
        for (owner, running, Transition { subject, kind, time, episode }) in found {
            let Episode { raised, level, matches, is_stale, is_chattering, end, detail } = episode;
            let (id, detail) = detail;
            let episode = Episode { raised, level, matches, is_stale, is_chattering, end, detail };
            let (rule_set, entity) = (owner.rule_set.clone(), owner.entity.clone());
            let origin = Origin { id, rule_set, entity, is_late: owner.is_apart };
            let news = Transition { subject, kind, time, episode };
            self.follow(origin, false, running, news, listener);
        }
    }

    fn follow(
        &mut self,
        origin: Origin,
        is_tracked: bool,
        running: Timestamp,
        Transition { subject, kind, time, episode }: Transition<T>,
        listener: Listener<T>,
    ) {
        let is_apart = origin.is_late && !is_tracked;
        let key = Key { is_apart, ..Key::of(&origin, &subject, episode.raised) };
        let Origin { id, is_late, .. } = origin;
        let was = if let Kind::Corrected { was_raised } = kind { was_raised } else { key.raised };
        // A closed entry from an earlier episode with the same start must not be reused.
        if kind == Kind::Raised && !self.open.contains(&key) {
            self.remove(&key);
        }
        if let Some(mut record) = self.remove(&key.at(was)) {
            record.heard = (episode.end.map_or(time, |(end, _)| end), running);
            (record.is_tracked, record.awaits_match) = (is_tracked, true);
            let is_void =
                kind == Kind::Cancelled || matches!(episode.end, Some((_, Reason::RuleRemoved)));
            record.follow((kind, time), episode, &mut Voice { identity: &key.identity, listener });
            if !is_void || record.alarm.state != State::Closed {
                self.dismiss(&key, Reason::Superseded, listener);
                self.keep(key, record);
            }
        } else if kind != Kind::Cancelled && episode.end.is_none() {
            let Episode { raised, level, matches, is_stale, is_chattering, .. } = episode;
            let alarm = Alarm::new(id, raised, level, episode.detail.clone());
            let alarm = Alarm { matches, is_chattering, is_stale, is_late, ..alarm };
            self.begin(key, Record::new(alarm, running, is_tracked), episode, listener);
        }
    }

    /// Raises an alarm for a new episode, or attaches the episode to an open alarm that it
    /// continues.
    fn begin(&mut self, key: Key, record: Record<T>, episode: Episode<T>, listener: Listener<T>) {
        let goes_on = |(other, its): &(&Key, &Record<T>)| {
            // The board may have let the untracked alarm lapse while its next match was in flight.
            let lasts = its.end.is_none_or(|(end, why)| why == Reason::Lapsed && key.raised < end);
            let is_handed_over = lasts && record.is_tracked && !its.is_tracked;
            let recurs = !its.holds() && its.shelved_until().is_some() && other.raised < key.raised;
            other.is_apart == key.is_apart && (is_handed_over || recurs)
        };
        let found = self.open_alarms(&key.identity).find(goes_on).map(|(other, _)| other.clone());
        if record.is_tracked {
            self.untracked.forget(&key.identity, false);
        }
        let Some(mut older) = found.and_then(|other| self.remove(&other)) else {
            return self.raise(key, record, listener);
        };
        (older.heard, older.awaits_match) = (record.heard, true);
        older.is_tracked = record.is_tracked;
        older.take_over(episode, &mut Voice { identity: &key.identity, listener });
        self.keep(key, older);
    }

    fn raise(&mut self, key: Key, mut record: Record<T>, listener: Listener<T>) {
        let others = || self.open_alarms(&key.identity);
        let shelf = others().filter_map(|(_, other)| other.shelved_until()).max();
        let is_superseded = |(other, its): &(&Key, &Record<T>)| {
            other.is_apart == key.is_apart && its.alarm.state == State::Cleared
        };
        let time = record.alarm.time;
        for other in Vec::from_iter(others().filter(is_superseded).map(|(it, _)| it.clone())) {
            self.edit(&other, listener, |it, voice| it.close(Reason::Superseded, time, voice));
        }
        let voice = &mut Voice { identity: &key.identity, listener };
        let state = shelf.map_or(State::Raised, State::Shelved);
        record.announce(state, Change::Raised, time, shelf.is_some(), voice);
        self.keep(key, record);
    }

    /// Counts a match that has caused no transition. If an operator has closed the alarm of the
    /// match's episode, raises a new alarm.
    fn count(&mut self, row: Match<T>, listener: Listener<T>) {
        let Match { origin, time, rule, is_tracked, signal, detail } = row;
        let Signal { key, sensor, quantity, level, .. } = signal;
        let subject = Subject { rule, key, sensor, quantity };
        let is_apart = origin.is_late && !is_tracked;
        let key = Key { is_apart, ..Key::of(&origin, &subject, time) };
        let Origin { id, is_late, .. } = origin;
        let first = key.at(Timestamp::from_millis(i64::MIN));
        let latest = self.records.range(first..=key).next_back().filter(|(_, it)| it.holds());
        let Some(key) = latest.map(|(key, _)| key.clone()) else { return };
        let Some(mut record) = self.remove(&key) else { return };
        let is_awaited = time == record.heard.0 && std::mem::take(&mut record.awaits_match);
        if time >= record.heard.0 && !is_awaited {
            record.alarm.matches += 1;
            (record.heard, record.awaits_match) = ((time, self.clock.running), false);
        }
        if !record.is_dismissed || time < record.heard.0 {
            return self.insert(key, record);
        }
        let of_episode = record.alarm.matches as i64 - record.other_matches.unwrap_or(0);
        let is_chattering = record.alarm.is_chattering;
        let alarm = Alarm { is_chattering, is_late, ..Alarm::new(id, time, level, detail) };
        let fresh = Record::new(alarm, self.clock.running, record.is_tracked);
        let fresh = Record {
            other_matches: Some(1 - of_episode),
            awaits_match: false,
            episode_detail: record.episode_detail.or(Some(record.alarm.detail)),
            ..fresh
        };
        self.raise(key, fresh, listener);
    }

    fn make_room(&mut self, listener: Listener<T>) {
        while self.records.len() > self.capacity {
            for victim in self.victims() {
                if self.records.get(&victim).is_some_and(|it| it.holds() && !it.is_tracked) {
                    self.untracked.forget(&victim.identity, victim.is_apart);
                }
                self.dismiss(&victim, Reason::Evicted, listener);
            }
        }
    }

    #[cold]
    fn victims(&self) -> Vec<Key> {
        let mut counts = HashMap::<&str, usize>::new();
        self.records.keys().for_each(|key| *counts.entry(&key.identity.entity).or_default() += 1);
        let culprit = over_share(counts).map(|(entity, _)| entity);
        let in_order = self.queues[..Queue::Shelved as usize].iter().flatten().map(|(_, key)| key);
        let liable = in_order.filter(|key| culprit.is_none_or(|it| it == key.identity.entity));
        liable.take(1 + self.capacity / EVICTED_ONE_IN).cloned().collect()
    }

    /// Closes an alarm, and removes it from the board.
    fn dismiss(&mut self, key: &Key, reason: Reason, listener: Listener<T>) {
        if let Some(mut record) = self.remove(key) {
            let time = record.event_time(self.clock.running);
            record.dismiss(reason, time, &mut Voice { identity: &key.identity, listener });
        }
    }

    /// Fires every timer that is due, oldest first. `since` is the running time before this
    /// advance.
    fn fire_timers(&mut self, since: Timestamp, listener: Listener<T>) {
        let Clock { now, running, .. } = self.clock;
        let is_past = |ago: &Period| *ago <= Period::default();
        loop {
            let overdue = |queue: Queue| {
                let (due, key) = self.queues[queue as usize].first()?;
                let ago = *due - if queue == Queue::Shelved { now? } else { running };
                is_past(&ago).then(|| (ago, queue, key.clone()))
            };
            let due = [Queue::Closed, Queue::Cleared, Queue::Shelved].map(overdue);
            let first = due.into_iter().flatten().min_by_key(|(ago, ..)| *ago);
            if let Some(ago) = self.untracked.next_due().map(|due| due - running).filter(is_past)
                && first.as_ref().is_none_or(|(other, ..)| ago <= *other)
            {
                let found = self.untracked.fire();
                self.follow_untracked(found, listener);
                continue;
            }
            let Some((ago, queue, key)) = first else { return };
            // After an outage, a shelving that ended during it must not be dated before `since`.
            let then = (running + ago).max(since);
            match queue {
                Queue::Cleared => self.edit(&key, listener, |record, voice| {
                    record.close(Reason::Expired, record.event_time(then), voice)
                }),
                Queue::Shelved => self.edit(&key, listener, |record, voice| {
                    record.handle_action(Action::Unshelve, record.event_time(then), voice)
                }),
                Queue::Closed | Queue::Active => _ = self.remove(&key),
            }
        }
    }

    fn edit(
        &mut self,
        key: &Key,
        listener: Listener<T>,
        change: impl FnOnce(&mut Record<T>, &mut Voice<T>),
    ) {
        if let Some(mut record) = self.remove(key) {
            change(&mut record, &mut Voice { identity: &key.identity, listener });
            self.keep(key.clone(), record);
        }
    }

    /// Puts an entry back on the board. A finished entry is kept only for corrections: it loses its
    /// detail, as a correction brings one, and is dropped if it is untracked.
    fn keep(&mut self, key: Key, mut record: Record<T>) {
        if is_history(&record) {
            (record.alarm.detail, record.episode_detail) = (T::default(), None);
        }
        if record.is_tracked || !is_history(&record) {
            self.insert(key, record);
        }
    }
}

/// Whether the alarm is closed and its condition has ended.
fn is_history<T>(record: &Record<T>) -> bool {
    record.alarm.state == State::Closed && !record.holds()
}

/// The timer queues that an entry belongs in, each with the entry's sort time there.
fn places<T>(record: &Record<T>) -> impl Iterator<Item = (Queue, Timestamp)> + use<T> {
    let (_, heard) = record.heard;
    let place = match record.alarm.state {
        State::Cleared => (Queue::Cleared, heard + PATIENCE),
        _ if is_history(record) => (Queue::Closed, heard + MEMORY),
        _ => (Queue::Active, heard),
    };
    record.shelved_until().map(|until| (Queue::Shelved, until)).into_iter().chain([place])
}

impl<T: Serialize> Serialize for Board<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.clock, self.capacity, &self.records, &self.untracked).serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Board<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (clock, capacity, records, untracked): (_, _, BTreeMap<_, _>, _) =
            Deserialize::deserialize(deserializer)?;
        let mut board = Self { clock, untracked, ..Self::with_capacity(capacity) };
        records.into_iter().for_each(|(key, record)| board.insert(key, record));
        Ok(board)
    }
}
