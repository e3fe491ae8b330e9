//! The [`Board`]: the alarms that operators see, with their ids, states and timers.
//!
//! An *episode* is one period in which a condition holds, and a *transition* is a change in an
//! episode, such as its start or end. A condition is *tracked* if the matcher follows it and sends
//! transitions. For an *untracked* condition the board gets only matches, and derives the
//! transitions itself. The board's timers use *running time*, which stands still during an outage.
//! An *entry* is an alarm with the board's bookkeeping, and a *detail* (`T`) is the caller's data
//! from a match.

mod alarm;
mod entry;
mod format1;
mod losses;
mod repartition;
mod untracked;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use hashbrown::HashMap;
use portent_event::{Period, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

pub use self::alarm::{Action, Alarm, Change, Identity, Match, Origin, State, Update};
use self::entry::{ACKNOWLEDGE_TIMEOUT, AlarmEntry, CORRECTION_HORIZON, Notifier};
pub use self::format1::BoardFormat1;
use self::untracked::{Transitions, Untracked};
use crate::share::over_share;
use crate::signal::{Signal, Verdict};
use crate::transition::{Episode, Kind, Reason, Subject, Transition};

/// A full board evicts `capacity / EVICTION_DIVISOR` extra alarms, so that it need not scan all its
/// alarms for every new one.
const EVICTION_DIVISOR: usize = 256;

/// The callback that gets each update of an alarm.
type UpdateListener<'a, T> = &'a mut dyn FnMut(Update<T>);

/// A set of alarms with one clock. The clock times shelving and the delays of untracked conditions,
/// closes cleared alarms that nobody acknowledges, and forgets closed ones.
///
/// Call [`Self::advance`] before each input. The updates are the same whether the clock advances in
/// one step or in many.
pub struct Board<T> {
    clock: BoardClock,
    /// The maximum number of entries, closed ones included.
    capacity: usize,
    entries: BTreeMap<EpisodeKey, AlarmEntry<T>>,
    /// The timer queues, indexed by [`TimerQueue`].
    queues: [BTreeSet<(Timestamp, EpisodeKey)>; 4],
    /// The keys of the entries that are not closed, so that searches skip the many closed ones.
    open: BTreeSet<EpisodeKey>,
    /// The conditions whose transitions the board derives from matches.
    untracked: Untracked<T>,
}

/// Identifies one episode of one condition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct EpisodeKey {
    identity: Arc<Identity>,
    /// Whether the episode comes from events beyond the horizon. Their alarms are kept separate
    /// from those of the entity's live events.
    is_backlog: bool,
    /// When the episode began.
    raised: Timestamp,
}

/// The board's clock, which also keeps running time.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct BoardClock {
    /// The latest time given to [`Board::advance`]. `None` before the first call.
    now: Option<Timestamp>,
    /// The running time: how far the clock has advanced since it was first set, less outages.
    running: Timestamp,
    /// How much of the time that the next [`Board::advance`] covers was an outage.
    outage: Period,
}

/// Names one of the board's timer queues. Each entry is in exactly one of the first three, and a
/// full board evicts from them in this order. A shelved entry is also in `Shelved`.
#[derive(Clone, Copy, PartialEq)]
enum TimerQueue {
    /// Closed alarms, ordered by when they are forgotten.
    Closed,
    /// Cleared alarms, ordered by when they close for lack of an acknowledgement.
    Cleared,
    /// Alarms in neither `Closed` nor `Cleared`, ordered by their last transition or match.
    Active,
    /// Shelved alarms, ordered by when the shelving ends. This is clock time and not running time,
    /// as an outage does not extend a shelving.
    Shelved,
}

impl EpisodeKey {
    /// The key of an episode whose events were within the horizon.
    fn new(origin: &Origin, subject: &Subject, raised: Timestamp) -> Self {
        let (rule_set, entity) = (origin.rule_set.clone(), origin.entity.clone());
        let identity = Arc::new(Identity { rule_set, entity, subject: subject.clone() });
        Self { identity, is_backlog: false, raised }
    }

    /// A copy of this key for the same condition's episode that began at `raised`.
    fn with_raised_time(&self, raised: Timestamp) -> Self {
        Self { raised, ..self.clone() }
    }

    /// The range that covers every episode of an identity.
    fn range(identity: &Arc<Identity>) -> std::ops::RangeInclusive<Self> {
        let key = |is_backlog, ms| Self {
            identity: identity.clone(),
            is_backlog,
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
        let (clock, entries, queues, open, untracked) = Default::default();
        Self { clock, capacity, entries, queues, open, untracked }
    }

    /// Declares that the time covered by the next [`Self::advance`] includes an outage of this
    /// length. Alarm delays do not count that time.
    pub fn note_outage(&mut self, outage: Period) {
        self.clock.outage = outage;
    }

    fn insert(&mut self, key: EpisodeKey, entry: AlarmEntry<T>) {
        for (queue, due) in queues_of(&entry) {
            self.queues[queue as usize].insert((due, key.clone()));
        }
        if entry.alarm.state != State::Closed {
            self.open.insert(key.clone());
        }
        self.entries.insert(key, entry);
    }

    fn remove(&mut self, key: &EpisodeKey) -> Option<AlarmEntry<T>> {
        let entry = self.entries.remove(key)?;
        for (queue, due) in queues_of(&entry) {
            self.queues[queue as usize].remove(&(due, key.clone()));
        }
        self.open.remove(key);
        Some(entry)
    }

    /// The ids of the alarms that are not closed.
    pub fn open_ids(&self) -> impl Iterator<Item = &str> {
        self.open.iter().map(|key| self.entries[key].alarm.id.as_str())
    }

    /// An identity's alarms that are not closed.
    fn open_alarms(
        &self,
        identity: &Arc<Identity>,
    ) -> impl Iterator<Item = (&EpisodeKey, &AlarmEntry<T>)> {
        self.open.range(EpisodeKey::range(identity)).map(|key| (key, &self.entries[key]))
    }
}

impl<T: Clone + Default> Board<T> {
    /// Moves the clock forward to `time`, and fires the timers that are due. An earlier time is
    /// ignored.
    pub fn advance(&mut self, time: Timestamp, listener: UpdateListener<T>) {
        let BoardClock { now, running, outage } = self.clock;
        let step = (time - now.unwrap_or(time)).millis().max(0);
        let paused = outage.millis().clamp(0, step);
        if paused > 0 {
            self.untracked.cross_outage(Period::from_millis(paused));
        }
        self.clock = BoardClock { now: now.max(Some(time)), ..BoardClock::default() };
        self.clock.running = running + Period::from_millis(step - paused);
        self.fire_timers(running, listener);
    }

    /// Applies a transition or a correction from the matcher.
    pub fn handle_transition(
        &mut self,
        origin: Origin,
        transition: Transition<T>,
        listener: UpdateListener<T>,
    ) {
        self.apply(origin, true, self.clock.running, transition, listener);
        self.evict_excess(listener);
    }

    /// Applies a match. Any transitions that the match caused must have been applied first.
    pub fn handle_match(&mut self, matched: Match<T>, listener: UpdateListener<T>) {
        let running = self.clock.running;
        let found = self.untracked.add_match(matched.clone(), running);
        self.apply_untracked(found, listener);
        if matched.signal.verdict == Some(Verdict::Abnormal) {
            self.count_match(matched, listener);
        }
        self.untracked.limit_to(self.capacity.saturating_mul(2));
        self.evict_excess(listener);
    }

    /// Applies an operator's action, made at `time`. Does nothing if the alarm is closed or not on
    /// this board. Otherwise the first update emitted is the action's own.
    pub fn handle_action(
        &mut self,
        (identity, id): (&Identity, &str),
        action: Action,
        time: Timestamp,
        listener: UpdateListener<T>,
    ) {
        let identity = Arc::new(identity.clone());
        let found = self.open_alarms(&identity).find(|(_, entry)| entry.alarm.id == id);
        if let Some(key) = found.map(|(key, _)| key.clone()) {
            self.edit(&key, listener, |entry, out| entry.handle_action(action, time, out));
            self.fire_timers(self.clock.running, listener);
        }
    }

    /// Closes and forgets the alarms of every rule in `rule_set` that is not listed in `rules`.
    pub fn keep_rules(&mut self, rule_set: &str, rules: &[String], listener: UpdateListener<T>) {
        self.untracked.keep_rules(rule_set, rules);
        let is_orphaned = |EpisodeKey { identity, .. }: &&EpisodeKey| {
            identity.rule_set == rule_set && !rules.contains(&identity.subject.rule)
        };
        for orphan in Vec::from_iter(self.entries.keys().filter(is_orphaned).cloned()) {
            if !self.entries.get(&orphan).is_some_and(|it| it.is_tracked && it.holds()) {
                self.dismiss(&orphan, Reason::RuleRemoved, listener);
                continue;
            }
            // Keep the entry until its episode ends, or transitions still in flight would raise the
            // alarm again.
            let running = self.clock.running;
            self.edit(&orphan, listener, |entry, out| {
                let time = entry.event_time(running);
                entry.dismiss(Reason::RuleRemoved, time, out);
                (entry.end, entry.last_seen) = (Some((time, Reason::RuleRemoved)), (time, running));
            });
        }
    }

    /// Applies the transitions that the board has derived for untracked conditions.
    fn apply_untracked(&mut self, found: Transitions<T>, listener: UpdateListener<T>) {
        for (owner, running, Transition { subject, kind, time, episode }) in found {
            let Episode { raised, level, matches, is_stale, is_chattering, end, detail } = episode;
            let (id, detail) = detail;
            let episode = Episode { raised, level, matches, is_stale, is_chattering, end, detail };
            let (rule_set, entity) = (owner.rule_set.clone(), owner.entity.clone());
            let origin = Origin { id, rule_set, entity, is_late: owner.is_backlog };
            let transition = Transition { subject, kind, time, episode };
            self.apply(origin, false, running, transition, listener);
        }
    }

    /// Applies a transition to its episode's alarm, or starts an alarm for a new episode.
    fn apply(
        &mut self,
        origin: Origin,
        is_tracked: bool,
        running: Timestamp,
        Transition { subject, kind, time, episode }: Transition<T>,
        listener: UpdateListener<T>,
    ) {
        let is_backlog = origin.is_late && !is_tracked;
        let key = EpisodeKey { is_backlog, ..EpisodeKey::new(&origin, &subject, episode.raised) };
        let Origin { id, is_late, .. } = origin;
        let was = if let Kind::Corrected { was_raised } = kind { was_raised } else { key.raised };
        // If a closed alarm has the same key, remove it so that this episode gets a new alarm.
        if kind == Kind::Raised && !self.open.contains(&key) {
            self.remove(&key);
        }
        if let Some(mut entry) = self.remove(&key.with_raised_time(was)) {
            entry.last_seen = (episode.end.map_or(time, |(end, _)| end), running);
            (entry.is_tracked, entry.awaits_match) = (is_tracked, true);
            let is_void =
                kind == Kind::Cancelled || matches!(episode.end, Some((_, Reason::RuleRemoved)));
            entry.apply((kind, time), episode, &mut Notifier { identity: &key.identity, listener });
            if !is_void || entry.alarm.state != State::Closed {
                self.dismiss(&key, Reason::Superseded, listener);
                self.put_back(key, entry);
            }
        } else if kind != Kind::Cancelled && episode.end.is_none() {
            let Episode { raised, level, matches, is_stale, is_chattering, .. } = episode;
            let alarm = Alarm::new(id, raised, level, episode.detail.clone());
            let alarm = Alarm { matches, is_chattering, is_stale, is_late, ..alarm };
            self.start_alarm(key, AlarmEntry::new(alarm, running, is_tracked), episode, listener);
        }
    }

    /// Raises an alarm for a new episode, or attaches the episode to an open alarm that it
    /// continues.
    fn start_alarm(
        &mut self,
        key: EpisodeKey,
        entry: AlarmEntry<T>,
        episode: Episode<T>,
        listener: UpdateListener<T>,
    ) {
        let is_continued = |(other, open): &(&EpisodeKey, &AlarmEntry<T>)| {
            // The matcher's new episode takes over an untracked alarm that still holds. An alarm
            // that ended for lack of matches counts as holding if the new episode began before that
            // end, since the episode's match was then only delayed on its way to the board.
            let lasts = open.end.is_none_or(|(end, why)| why == Reason::Lapsed && key.raised < end);
            let is_handed_over = lasts && entry.is_tracked && !open.is_tracked;
            let recurs =
                !open.holds() && open.shelved_until().is_some() && other.raised < key.raised;
            other.is_backlog == key.is_backlog && (is_handed_over || recurs)
        };
        let found =
            self.open_alarms(&key.identity).find(is_continued).map(|(other, _)| other.clone());
        if entry.is_tracked {
            self.untracked.forget(&key.identity, false);
        }
        let Some(mut older) = found.and_then(|other| self.remove(&other)) else {
            return self.raise(key, entry, listener);
        };
        (older.last_seen, older.awaits_match) = (entry.last_seen, true);
        older.is_tracked = entry.is_tracked;
        older.take_over(episode, &mut Notifier { identity: &key.identity, listener });
        self.put_back(key, older);
    }

    /// Raises a new alarm, and closes the cleared ones of the same identity. If another alarm of
    /// that identity is shelved, the new one starts shelved too.
    fn raise(&mut self, key: EpisodeKey, mut entry: AlarmEntry<T>, listener: UpdateListener<T>) {
        let others = || self.open_alarms(&key.identity);
        let shelved_until = others().filter_map(|(_, other)| other.shelved_until()).max();
        let is_superseded = |(other, open): &(&EpisodeKey, &AlarmEntry<T>)| {
            other.is_backlog == key.is_backlog && open.alarm.state == State::Cleared
        };
        let time = entry.alarm.time;
        for other in Vec::from_iter(others().filter(is_superseded).map(|(it, _)| it.clone())) {
            self.edit(&other, listener, |it, out| it.close(Reason::Superseded, time, out));
        }
        let out = &mut Notifier { identity: &key.identity, listener };
        let state = shelved_until.map_or(State::Raised, State::Shelved);
        entry.emit(state, Change::Raised, time, shelved_until.is_some(), out);
        self.put_back(key, entry);
    }

    /// Adds a match to its alarm's count, unless a transition has counted it already. If an
    /// operator has closed that alarm while its condition still holds, raises a new alarm.
    fn count_match(&mut self, matched: Match<T>, listener: UpdateListener<T>) {
        let Match { origin, time, rule, is_tracked, signal, detail } = matched;
        let Signal { key, sensor, quantity, level, .. } = signal;
        let subject = Subject { rule, key, sensor, quantity };
        let is_backlog = origin.is_late && !is_tracked;
        let key = EpisodeKey { is_backlog, ..EpisodeKey::new(&origin, &subject, time) };
        let Origin { id, is_late, .. } = origin;
        let first = key.with_raised_time(Timestamp::from_millis(i64::MIN));
        let latest = self.entries.range(first..=key).next_back().filter(|(_, it)| it.holds());
        let Some(key) = latest.map(|(key, _)| key.clone()) else { return };
        let Some(mut entry) = self.remove(&key) else { return };
        let is_awaited = time == entry.last_seen.0 && std::mem::take(&mut entry.awaits_match);
        if time >= entry.last_seen.0 && !is_awaited {
            entry.alarm.matches += 1;
            (entry.last_seen, entry.awaits_match) = ((time, self.clock.running), false);
        }
        if !entry.is_dismissed || time < entry.last_seen.0 {
            return self.insert(key, entry);
        }
        let of_episode = entry.alarm.matches as i64 - entry.other_matches.unwrap_or(0);
        let is_chattering = entry.alarm.is_chattering;
        let alarm = Alarm { is_chattering, is_late, ..Alarm::new(id, time, level, detail) };
        let mut fresh = AlarmEntry::new(alarm, self.clock.running, entry.is_tracked);
        (fresh.other_matches, fresh.awaits_match) = (Some(1 - of_episode), false);
        fresh.episode_detail = entry.episode_detail.or(Some(entry.alarm.detail));
        self.raise(key, fresh, listener);
    }

    /// Evicts alarms until the board is within its capacity.
    fn evict_excess(&mut self, listener: UpdateListener<T>) {
        while self.entries.len() > self.capacity {
            for victim in self.next_to_evict() {
                if self.entries.get(&victim).is_some_and(|it| it.holds() && !it.is_tracked) {
                    self.untracked.forget(&victim.identity, victim.is_backlog);
                }
                self.dismiss(&victim, Reason::Evicted, listener);
            }
        }
    }

    /// The next alarms to evict from a full board.
    #[cold]
    fn next_to_evict(&self) -> Vec<EpisodeKey> {
        let mut counts = HashMap::<&str, usize>::new();
        self.entries.keys().for_each(|key| *counts.entry(&key.identity.entity).or_default() += 1);
        let offender = over_share(counts).map(|(entity, _)| entity);
        let in_order =
            self.queues[..TimerQueue::Shelved as usize].iter().flatten().map(|(_, key)| key);
        let candidates = in_order.filter(|key| offender.is_none_or(|it| it == key.identity.entity));
        candidates.take(1 + self.capacity / EVICTION_DIVISOR).cloned().collect()
    }

    /// Closes an alarm, and removes it from the board.
    fn dismiss(&mut self, key: &EpisodeKey, reason: Reason, listener: UpdateListener<T>) {
        if let Some(mut entry) = self.remove(key) {
            let time = entry.event_time(self.clock.running);
            entry.dismiss(reason, time, &mut Notifier { identity: &key.identity, listener });
        }
    }

    /// Fires every due timer, oldest first. `since` is the running time before the clock moved.
    fn fire_timers(&mut self, since: Timestamp, listener: UpdateListener<T>) {
        let BoardClock { now, running, .. } = self.clock;
        let is_past = |ago: &Period| *ago <= Period::default();
        loop {
            let overdue = |queue: TimerQueue| {
                let (due, key) = self.queues[queue as usize].first()?;
                let ago = *due - if queue == TimerQueue::Shelved { now? } else { running };
                is_past(&ago).then(|| (ago, queue, key.clone()))
            };
            let due = [TimerQueue::Closed, TimerQueue::Cleared, TimerQueue::Shelved].map(overdue);
            let first = due.into_iter().flatten().min_by_key(|(ago, ..)| *ago);
            if let Some(ago) = self.untracked.next_due().map(|due| due - running).filter(is_past)
                && first.as_ref().is_none_or(|(other, ..)| ago <= *other)
            {
                let found = self.untracked.fire();
                self.apply_untracked(found, listener);
                continue;
            }
            let Some((ago, queue, key)) = first else { return };
            // Shelving timers keep running during an outage, while running time stands still. So
            // `running + ago` may be before `since`, and the timer then fires at `since`.
            let then = (running + ago).max(since);
            match queue {
                TimerQueue::Cleared => self.edit(&key, listener, |entry, out| {
                    entry.close(Reason::Unacknowledged, entry.event_time(then), out)
                }),
                TimerQueue::Shelved => self.edit(&key, listener, |entry, out| {
                    entry.handle_action(Action::Unshelve, entry.event_time(then), out)
                }),
                TimerQueue::Closed | TimerQueue::Active => _ = self.remove(&key),
            }
        }
    }

    /// Applies `change` to an entry, and updates the entry's place in the timer queues.
    fn edit(
        &mut self,
        key: &EpisodeKey,
        listener: UpdateListener<T>,
        change: impl FnOnce(&mut AlarmEntry<T>, &mut Notifier<T>),
    ) {
        if let Some(mut entry) = self.remove(key) {
            change(&mut entry, &mut Notifier { identity: &key.identity, listener });
            self.put_back(key.clone(), entry);
        }
    }

    /// Stores an entry that was taken off the board or is new. If its alarm is closed and its
    /// condition has ended, only a correction can need the entry. Its detail is then freed, since a
    /// correction carries its own, and an untracked entry is not stored at all.
    fn put_back(&mut self, key: EpisodeKey, mut entry: AlarmEntry<T>) {
        if is_finished(&entry) {
            (entry.alarm.detail, entry.episode_detail) = (T::default(), None);
        }
        if entry.is_tracked || !is_finished(&entry) {
            self.insert(key, entry);
        }
    }
}

/// Whether the alarm is closed and its condition has ended.
fn is_finished<T>(entry: &AlarmEntry<T>) -> bool {
    entry.alarm.state == State::Closed && !entry.holds()
}

/// The timer queues that an entry belongs in, each with the entry's sort time there.
fn queues_of<T>(entry: &AlarmEntry<T>) -> impl Iterator<Item = (TimerQueue, Timestamp)> + use<T> {
    let (_, last_seen) = entry.last_seen;
    let by_state = match entry.alarm.state {
        State::Cleared => (TimerQueue::Cleared, last_seen + ACKNOWLEDGE_TIMEOUT),
        _ if is_finished(entry) => (TimerQueue::Closed, last_seen + CORRECTION_HORIZON),
        _ => (TimerQueue::Active, last_seen),
    };
    entry.shelved_until().map(|until| (TimerQueue::Shelved, until)).into_iter().chain([by_state])
}

impl<T: Serialize> Serialize for Board<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.clock, self.capacity, &self.entries, &self.untracked).serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Board<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (clock, capacity, entries, untracked): (_, _, BTreeMap<_, _>, _) =
            Deserialize::deserialize(deserializer)?;
        let mut board = Self { clock, untracked, ..Self::with_capacity(capacity) };
        entries.into_iter().for_each(|(key, entry)| board.insert(key, entry));
        Ok(board)
    }
}
