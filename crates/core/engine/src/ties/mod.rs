//! The order of turns in a program that has stores.
//!
//! Rules take an event in written order, and a store comes before all that use it. A change to a
//! table shows at once. A join follows its streams once they have all had the event. Then the rows
//! that wait to enter named windows do so, and after each the windows' changes are passed on.
//! Derived events come last.

mod edits;
mod lifetimes;
mod stores;

use std::cell::Cell;
use std::collections::BTreeSet;

use hashbrown::HashSet;
use portent_event::{Event, EventType, Timestamp, Value};
use portent_plan::{Program, StoreKind, Write};

pub(crate) use self::stores::{Edit, Moment, Order, Stores};
use crate::blind::quietly;
use crate::containers::Key;
use crate::engine::{Engine, FREE_GENERATIONS, MAX_FEEDBACK_EVENTS};
use crate::eval::Env;
use crate::index::Hit;
use crate::meter::Excess;
use crate::output::{Fault, Output, Turn};
use crate::rule::Rule;

/// Rules may multiply rows too fast for a limit on feedback, so those that wait have their own.
const MAX_WAITING_ROWS: usize = 250_000;

/// It is empty if the program has no store.
#[derive(Default)]
pub(crate) struct Ties {
    /// By id.
    stores: Vec<Store>,
    /// For each rule, the id of the store that it is.
    ids: Vec<Option<usize>>,
    /// The join whose streams have changed.
    waiting: Option<usize>,
    /// The named windows that have.
    changed: BTreeSet<usize>,
    is_publishing: bool,
    /// Rows on their way into named windows.
    inserts: Vec<(Edit, EventType)>,
    /// Partitions that begin once every rule has had the event.
    deferred: Vec<Edit>,
    /// The partitions that the event at hand has ended, and so cannot begin again: each one's
    /// context, the key around it, and what tells it from the others there.
    ended: HashSet<(usize, Key, Key)>,
    /// The fields of the event that is ending a partition.
    ending: Vec<Value>,
    /// The rules that have an entity to [expel](Rule::expelled).
    expelling: BTreeSet<usize>,
}

/// The numbers of a store's rule, and of those that have to do with it.
#[derive(Clone)]
struct Store {
    rule: usize,
    kind: StoreKind,
    /// The type of event that a named window's new rows also become.
    echo: Option<EventType>,
    readers: Vec<usize>,
    followers: Vec<usize>,
    /// For a context, the rules inside it.
    members: Vec<usize>,
    ender: Option<usize>,
    /// Those that begin its partitions, or aggregate into it.
    feeders: Vec<usize>,
    /// The slots of a table's key, in the order that its feeders group by.
    key: Vec<usize>,
}

/// One event, or one instant's timers.
pub(crate) struct Occasion<'a> {
    now: Timestamp,
    /// As in [`Turn::until`].
    until: Timestamp,
    sink: &'a mut dyn FnMut(Output<'_>),
    /// Whether it is time that passes, and events may be missing from it.
    is_blind: bool,
    /// The inputs that take the event, if it is one.
    hits: &'a [Hit],
}

impl<'a> Occasion<'a> {
    pub(crate) fn instant(
        (now, until): (Timestamp, Timestamp),
        sink: &'a mut dyn FnMut(Output<'_>),
        is_blind: bool,
    ) -> Self {
        Self { now, until, sink, is_blind, hits: &[] }
    }

    pub(crate) fn event(
        now: Timestamp,
        sink: &'a mut dyn FnMut(Output<'_>),
        hits: &'a [Hit],
    ) -> Self {
        Self { now, until: now, sink, is_blind: false, hits }
    }
}

impl Ties {
    pub(crate) fn new(program: &Program, rules: &[Rule]) -> Self {
        let plans = program.rules();
        let Some(last) = plans.iter().flat_map(|plan| plan.stores.all()).max() else {
            return Self::default();
        };
        let (readers, followers, members, feeders, key) = Default::default();
        let absent = Store {
            rule: usize::MAX,
            kind: StoreKind::Table,
            echo: None,
            ender: None,
            readers,
            followers,
            members,
            feeders,
            key,
        };
        let mut stores = vec![absent; last + 1];
        for (number, (plan, rule)) in plans.iter().zip(rules).enumerate() {
            if let Some(own) = &plan.stores.own {
                let store = &mut stores[own.id];
                (store.rule, store.kind, store.echo) =
                    (number, own.kind.clone(), plan.output.insert.map(|it| it.ty));
            }
            plan.stores.reads.iter().for_each(|id| stores[*id].readers.push(number));
            plan.stores.context.iter().for_each(|context| stores[context.id].members.push(number));
            if let Some(Write::End(context)) = &plan.output.write {
                stores[context.id].ender = Some(number);
            }
            rule.join()
                .iter()
                .flat_map(|join| join.drivers())
                .for_each(|it| stores[it.id].followers.push(number));
            if let Some(Write::Begin { context, .. }) = &plan.output.write {
                stores[context.id].feeders.push(number);
            }
            if let Some((table, key)) = &plan.stores.aggregates_into {
                stores[*table].feeders.push(number);
                stores[*table].key.clone_from(key);
            }
        }
        stores.iter_mut().for_each(|store| store.followers.dedup());
        let ids = plans.iter().map(|plan| plan.stores.own.as_ref().map(|store| store.id)).collect();
        Self { stores, ids, ..Self::default() }
    }

    /// The stores as an event's filters see them.
    pub(crate) fn for_filters<'a>(
        &'a self,
        rules: &'a [Rule],
        allowance: &'a Cell<usize>,
        room: &'a Cell<Option<usize>>,
    ) -> Stores<'a> {
        let stores = &self.stores;
        Stores { rules, stores, is_publishing: false, allowance, room, found: &[], ending: &[] }
    }

    #[inline(always)]
    pub(crate) fn is_empty(&self) -> bool {
        self.stores.is_empty()
    }
}

impl Engine {
    /// Lets a rule work while it sees the stores before it, and then does what it has asked for.
    pub(crate) fn take_turn(
        &mut self,
        number: usize,
        occasion: &mut Occasion,
        work: impl FnOnce(&mut Rule, &mut Turn),
    ) {
        let (rules, [rule, ..]) = self.rules.split_at_mut(number) else { return };
        let (was_suspended, allowed, mut orders) =
            (rule.is_suspended(), rule.steps_left().saturating_add(1), Vec::new());
        let Ties { stores, is_publishing, ending, .. } = &self.ties;
        let allowance = &Cell::new(allowed);
        let (is_publishing, (joined_bytes, excess)) = (*is_publishing, rule.joined_bytes());
        let room = &Cell::new(Some(joined_bytes));
        let stores = Stores { rules, stores, is_publishing, allowance, room, found: &[], ending };
        let turn = &mut Turn {
            now: occasion.now,
            until: occasion.until,
            ordinal: self.ordinal,
            sink: occasion.sink,
            derived: &mut self.derived,
            record: self.records,
            is_blind: occasion.is_blind,
            stores: Some(&stores),
            orders: &mut orders,
            watched: &mut self.watched,
        };
        work(rule, turn);
        if room.get().is_none() && !rule.is_suspended() {
            rule.suspend(excess, turn);
        }
        rule.charge(allowed - allowance.get(), turn);
        self.schedule.reset(number, rule.next_due(), number as u64);
        if rule.expelled.is_some() {
            self.ties.expelling.insert(number);
        }
        if let Some(suspension) = rule.usage().suspension.filter(|_| !was_suspended)
            && let Some(&Some(id)) = self.ties.ids.get(number)
        {
            self.suspend_readers(id, suspension.excess, occasion);
        }
        orders.into_iter().for_each(|order| self.obey(order, occasion));
    }

    /// What reads a store that has been dropped would go on with wrong results.
    fn suspend_readers(&mut self, id: usize, excess: Excess, occasion: &mut Occasion) {
        for reader in self.ties.stores[id].readers.clone() {
            if !self.rules[reader].is_suspended() {
                self.take_turn(reader, occasion, |rule, turn| rule.suspend(excess, turn));
            }
        }
    }

    pub(crate) fn deliver_tied(&mut self, event: Event, occasion: &mut Occasion) {
        let (hits, allowance) = (occasion.hits, &Cell::new(usize::MAX));
        let room = &Cell::new(Some(0));
        let stores = self.ties.for_filters(&self.rules, allowance, room);
        let env =
            &Env { now: occasion.now, row: event.values, stores: Some(&stores), ..Env::default() };
        let (mut admitted, mut looked_at) = (Vec::with_capacity(hits.len()), Vec::new());
        for hit in hits {
            admitted.extend(Some(*hit).filter(|hit| self.rules[hit.rule].admits(hit, env)));
            looked_at.extend(
                Some((hit.rule, usize::MAX - allowance.replace(usize::MAX)))
                    .filter(|(_, rows)| *rows > 0),
            );
        }
        for (number, rows) in looked_at {
            self.take_turn(number, occasion, |rule, turn| rule.charge(rows, turn));
        }
        for hits in admitted.chunk_by(|a, b| a.rule == b.rule) {
            self.run(hits[0].rule, occasion, |rule, turn| {
                _ = rule.handle(event.values, hits, turn)
            });
        }
        self.finish(occasion);
    }

    pub(crate) fn fire_tied_timers(&mut self, occasion: &mut Occasion) {
        while let Some(number) = self.schedule.first_due(occasion.now) {
            self.run(number, occasion, |rule, turn| {
                if turn.is_blind && rule.silence.is_some() {
                    quietly(turn, |turn| rule.fire_timers(turn));
                } else {
                    rule.fire_timers(turn);
                }
            });
        }
        self.finish(occasion);
    }

    /// Gives a rule an event or its timers.
    fn run(
        &mut self,
        number: usize,
        occasion: &mut Occasion,
        work: impl FnOnce(&mut Rule, &mut Turn),
    ) {
        self.follow_sides(number, occasion);
        self.take_turn(number, occasion, work);
        self.ties.ids[number].into_iter().for_each(|id| self.announce(id, occasion));
    }

    /// Runs the join that is waiting, if it comes before this rule. Its own timers come first.
    fn follow_sides(&mut self, next: usize, occasion: &mut Occasion) {
        let Some(number) = self.ties.waiting.take_if(|waiting| *waiting < next) else { return };
        self.follow(number, occasion);
        let sides = Vec::from_iter(
            self.rules[number].join().iter().flat_map(|join| join.drivers()).map(|it| it.id),
        );
        for id in sides {
            if matches!(self.ties.stores[id].kind, StoreKind::JoinInput | StoreKind::Unidirectional)
            {
                self.commit(id);
            }
        }
    }

    /// Has a join take the changes in its stores.
    fn follow(&mut self, number: usize, occasion: &mut Occasion) {
        let (rule, mut turns, mut seen) = (&self.rules[number], Vec::new(), HashSet::new());
        let Some(join) = rule.join() else { return };
        for driver in join.drivers() {
            let store = &self.ties.stores[driver.id];
            let is_due = self.ties.is_publishing || store.kind != StoreKind::NamedWindow;
            for (key, shelf) in self.rules[store.rule].changed().filter(|_| is_due) {
                let keys: Vec<Key> =
                    if key.is_empty() { rule.partitions() } else { vec![key.clone()] };
                for key in keys.into_iter().filter(|key| seen.insert(key.clone())) {
                    match join.is_triggered() {
                        true => turns.extend(
                            (0..shelf.moved(true).len()).map(|row| (key.clone(), Some(row))),
                        ),
                        false => turns.push((key, None)),
                    }
                }
            }
        }
        let is_quiet = occasion.is_blind && !join.is_triggered() && !join.is_unidirectional;
        for (key, trigger) in turns {
            self.take_turn(number, occasion, |rule, turn| match is_quiet {
                true => quietly(turn, |turn| rule.follow(&key, trigger, turn)),
                false => rule.follow(&key, trigger, turn),
            });
        }
    }

    /// Sees to all that the rules' turns have left to do.
    pub(crate) fn finish(&mut self, occasion: &mut Occasion) {
        self.follow_sides(usize::MAX, occasion);
        self.ties.ended.clear();
        std::mem::take(&mut self.ties.deferred)
            .into_iter()
            .for_each(|edit| self.edit(edit, occasion));
        let (mut generations, mut fed_back) = (0, 0);
        while !(self.ties.changed.is_empty() && self.ties.inserts.is_empty()) {
            let inserts = std::mem::take(&mut self.ties.inserts);
            generations += 1;
            fed_back += if generations > FREE_GENERATIONS { inserts.len() } else { 0 };
            for (edit, ty) in inserts {
                if fed_back > MAX_FEEDBACK_EVENTS || self.ties.inserts.len() > MAX_WAITING_ROWS {
                    self.ties.inserts = Vec::new();
                    (occasion.sink)(Output::Fault(Fault::EndlessFeedback {
                        time: occasion.now,
                        ty,
                    }));
                    break;
                }
                self.edit(edit, occasion);
                self.publish(occasion);
            }
            self.publish(occasion);
        }
        while let Some(number) = self.ties.expelling.pop_first() {
            self.expel_from_tied(number, occasion);
        }
    }

    /// A join would go wrong if its stores kept the rows that it has dropped, or the reverse.
    #[cold]
    fn expel_from_tied(&mut self, number: usize, occasion: &mut Occasion) {
        let Some(entity) = self.rules[number].expelled.take() else { return };
        for number in 0..self.rules.len() {
            if self.rules[number].is_tied && self.rules[number].entity_part.is_some() {
                self.take_turn(number, occasion, |rule, turn| rule.evict_entity(&entity, turn));
            }
        }
    }

    /// Passes on the named windows' changes.
    fn publish(&mut self, occasion: &mut Occasion) {
        let changed = std::mem::take(&mut self.ties.changed);
        let followers = BTreeSet::from_iter(
            changed.iter().flat_map(|id| &self.ties.stores[*id].followers).copied(),
        );
        self.ties.is_publishing = true;
        followers.into_iter().for_each(|number| self.follow(number, occasion));
        self.ties.is_publishing = false;
        changed.into_iter().for_each(|id| self.commit(id));
    }
}
