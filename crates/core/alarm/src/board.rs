//! The alarms that share one clock.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use portent_event::{Period, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::point::{Moment, Point, Sighting, Voice};
use crate::{Action, Clearance, Identity, Match, Reason, Signal, Update, Verdict};

/// The alarms that share one clock. Each keeps a `T` from its match.
///
/// [`Self::advance`] it before each match, so that a delay that ends at a match's time ends first.
/// How finely the clock is stepped changes no update.
pub struct Board<T> {
    clock: Clock,
    capacity: usize,
    points: BTreeMap<Arc<Identity>, Point<T>>,
    /// By [`Queue`].
    queues: [BTreeSet<(Timestamp, Arc<Identity>)>; 3],
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Clock {
    now: Option<Timestamp>,
    /// Counts from the first reading of the clock, and stands still in an outage.
    running: Timestamp,
    /// How much of the next step is an outage.
    pause: Period,
}

/// Each point is in one of the first two, which is also the order of eviction.
#[derive(Clone, Copy)]
enum Queue {
    Resting,
    Active,
    /// In the clock's own time, since an outage makes no shelf longer.
    Shelved,
}

const NEVER: Timestamp = Timestamp::from_millis(i64::MAX);

impl<T> Default for Board<T> {
    fn default() -> Self {
        Self::with_capacity(usize::MAX)
    }
}

impl<T> Board<T> {
    /// A board that evicts beyond this many identities: first what is over, then what would end soonest.
    pub fn with_capacity(capacity: usize) -> Self {
        let (clock, points, queues) = Default::default();
        Self { clock, capacity, points, queues }
    }

    /// Says that this much of the clock's next step is an outage, in which no delay runs.
    pub fn pause(&mut self, outage: Period) {
        self.clock.pause = outage;
    }

    /// Moves the clock on, if the time is later.
    pub fn advance(&mut self, time: Timestamp, listener: &mut dyn FnMut(Update<T>)) {
        let Clock { now, running, pause } = self.clock;
        let step = (time - now.unwrap_or(time)).millis().max(0);
        let ran = Period::from_millis(step - pause.millis().clamp(0, step));
        self.clock =
            Clock { now: now.max(Some(time)), running: running + ran, pause: Period::default() };
        self.fire_timers(running, listener);
    }

    /// Takes a match at the clock's time.
    pub fn handle_match(&mut self, row: Match<T>, listener: &mut dyn FnMut(Update<T>)) {
        let Match { id, time, rule_set, rule, entity, late, is_off_clock, signal, detail } = row;
        let Signal { verdict, key, sensor, quantity, level, policy, clears } = signal;
        let identity = Identity { rule_set, rule, late, entity, key, sensor, quantity };
        let now = Moment { event: time, running: self.clock.running };
        let catch_up = |point: &mut Point<T>, voice: &mut Voice<T>| {
            if is_off_clock {
                point.catch_up(time, voice);
            }
        };
        for clearance in clears {
            for cleared in self.cleared_by(&identity, clearance) {
                self.edit(cleared, listener, |point, voice| {
                    catch_up(point, voice);
                    point.handle_normal(now);
                });
            }
        }
        if let Some(verdict) = verdict {
            let live = late.then(|| self.points.get(&Identity { late: false, ..identity.clone() }));
            let shelf = live.flatten().and_then(Point::shelved_until);
            self.edit(Arc::new(identity), listener, |point, voice| {
                catch_up(point, voice);
                match verdict {
                    Verdict::Abnormal => {
                        let sighting = Sighting { id, level, detail, shelf };
                        point.handle_abnormal(sighting, policy, now, voice);
                    }
                    Verdict::Deadband => point.handle_deadband(now),
                    Verdict::Normal => point.handle_normal(now),
                }
            });
        }
        self.fire_timers(self.clock.running, listener);
        while self.points.len() > self.capacity
            && let Some((_, victim)) = self.queues.iter().find_map(BTreeSet::first)
        {
            self.end(victim.clone(), Reason::Evicted, listener);
        }
    }

    /// Does what an operator asked at `time`, if the alarm is here and not closed. The first
    /// update is then that of the action.
    pub fn handle_action(
        &mut self,
        (identity, id): (&Identity, &str),
        action: Action,
        time: Timestamp,
        listener: &mut dyn FnMut(Update<T>),
    ) {
        if let Some((identity, point)) = self.points.get_key_value(identity)
            && point.alarm().is_some_and(|alarm| alarm.id == id)
        {
            let act = |point: &mut Point<T>, voice: &mut Voice<T>| {
                point.handle_action(action, time, voice);
            };
            self.edit(identity.clone(), listener, act);
            self.fire_timers(self.clock.running, listener);
        }
    }

    /// Closes the alarms of a set's rules, but for those named.
    pub fn keep_rules(
        &mut self,
        rule_set: &str,
        rules: &[String],
        listener: &mut dyn FnMut(Update<T>),
    ) {
        let is_orphan = |of: &&Arc<Identity>| of.rule_set == rule_set && !rules.contains(&of.rule);
        for orphan in Vec::from_iter(self.points.keys().filter(is_orphan).cloned()) {
            self.end(orphan, Reason::RuleRemoved, listener);
        }
    }

    /// Shares out what some boards hold among others, whose clock is the foremost of theirs.
    /// `heir_of` is given what an identity keeps from a match, if anything.
    pub fn regroup(
        boards: Vec<Self>,
        heirs: usize,
        heir_of: impl Fn(&Identity, Option<&T>) -> usize,
    ) -> Vec<Self> {
        let foremost = boards.iter().max_by_key(|board| board.clock.now);
        let (clock, capacity) =
            foremost.map_or((Clock::default(), usize::MAX), |it| (it.clock, it.capacity));
        let mut heirs =
            Vec::from_iter((0..heirs).map(|_| Self { clock, ..Self::with_capacity(capacity) }));
        for Self { clock: own, points, .. } in boards {
            let behind = clock.now.zip(own.now).map(|(foremost, own)| foremost - own);
            let shift = clock.running - (own.running + behind.unwrap_or_default());
            for (identity, mut point) in points {
                let heir = &mut heirs[heir_of(&identity, point.detail())];
                // Only a rule that gives several partitions one identity can have it here already.
                if !heir.points.contains_key(&identity) {
                    point.shift(shift);
                    heir.insert(identity, point);
                }
            }
        }
        heirs
    }

    /// An alarm that is about no one entity is cleared by any.
    fn cleared_by(&self, by: &Identity, clearance: Clearance) -> Vec<Arc<Identity>> {
        let Clearance { rule, key, sensor } = clearance;
        let (rule_set, late) = (by.rule_set.clone(), by.late);
        let mut first = Identity { rule_set, rule, late, key, ..Identity::default() };
        let mut found = Vec::new();
        for entity in BTreeSet::from(["", &by.entity]) {
            entity.clone_into(&mut first.entity);
            let is_alike = |other: &&Arc<Identity>| {
                (&other.rule_set, &other.rule, other.late, &other.entity, &other.key)
                    == (&first.rule_set, &first.rule, late, &first.entity, &first.key)
            };
            let following = self.points.range::<Identity, _>(&first..).map(|(other, _)| other);
            let alike = following.take_while(is_alike);
            found.extend(alike.filter(|it| sensor.iter().all(|own| *own == it.sensor)).cloned());
        }
        found
    }

    fn end(&mut self, of: Arc<Identity>, reason: Reason, listener: &mut dyn FnMut(Update<T>)) {
        let running = self.clock.running;
        self.edit(of, listener, |point, voice| point.end(reason, point.event_time(running), voice));
    }

    /// In the order in which they fell due after the running time `since`.
    fn fire_timers(&mut self, since: Timestamp, listener: &mut dyn FnMut(Update<T>)) {
        let Clock { now, running, .. } = self.clock;
        loop {
            let overdue = |queue: Queue| {
                let (due, identity) = self.queues[queue as usize].first()?;
                let now = if let Queue::Shelved = queue { now? } else { running };
                (*due <= now && *due != NEVER).then(|| (*due - now, queue, identity.clone()))
            };
            let due = [Queue::Resting, Queue::Active, Queue::Shelved].map(overdue);
            let first = due.into_iter().flatten().min_by_key(|(ago, ..)| *ago);
            let Some((ago, queue, identity)) = first else { return };
            self.edit(identity, listener, |point, voice| match queue {
                Queue::Resting | Queue::Active => point.time_out(voice),
                Queue::Shelved => {
                    // Running time does not go back through an outage.
                    let time = point.event_time((running + ago).max(since));
                    point.handle_action(Action::Unshelve, time, voice);
                }
            });
        }
    }

    /// Changes a point, which may be new, and keeps the queues in step with it.
    fn edit(
        &mut self,
        identity: Arc<Identity>,
        listener: &mut dyn FnMut(Update<T>),
        change: impl FnOnce(&mut Point<T>, &mut Voice<T>),
    ) {
        let found = self.points.remove_entry(&identity);
        let (identity, mut point) = found.unwrap_or_else(|| (identity, Point::new()));
        for (queue, due) in places(&identity, &point) {
            self.queues[queue as usize].remove(&(due, identity.clone()));
        }
        change(&mut point, &mut Voice { identity: &identity, listener });
        if !point.is_spent() {
            self.insert(identity, point);
        }
    }

    fn insert(&mut self, identity: Arc<Identity>, point: Point<T>) {
        for (queue, due) in places(&identity, &point) {
            self.queues[queue as usize].insert((due, identity.clone()));
        }
        self.points.insert(identity, point);
    }
}

fn places<T>(of: &Identity, point: &Point<T>) -> impl Iterator<Item = (Queue, Timestamp)> + use<T> {
    let queue = if point.is_at_rest() { Queue::Resting } else { Queue::Active };
    let shelf = point.shelved_until().map(|until| (Queue::Shelved, until));
    shelf.into_iter().chain([(queue, point.due(of.late).unwrap_or(NEVER))])
}

impl<T: Serialize> Serialize for Board<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (self.clock, self.capacity, &self.points).serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Board<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (clock, capacity, points): (_, _, BTreeMap<_, _>) =
            Deserialize::deserialize(deserializer)?;
        let mut board = Self { clock, ..Self::with_capacity(capacity) };
        points.into_iter().for_each(|(identity, point)| board.insert(identity, point));
        Ok(board)
    }
}
