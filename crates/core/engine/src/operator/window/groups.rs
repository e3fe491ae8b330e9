//! Applies the rows that enter and leave a window to their groups, and decides which results follow.
//!
//! A rule gives a result either for each row or for each group that changed. Results for rows see
//! the aggregates after the whole change. A group's retraction sees them before it.

use std::collections::VecDeque;

use portent_event::Value;
use portent_plan::{self as plan, OutputMode, RemovalOrder};
use serde::{Deserialize, Serialize};

use super::data_window::DataWindowState;
use super::group_rows::GroupRows;
use crate::aggregate::{AccumulatorState, Accumulators, PASSED_WHERE};
use crate::collections::{Key, MaybeKeyed, WindowRow, each_bit};
use crate::expr::{Accumulator, CompiledExpr, Env, Predicate, key_of, passes};
use crate::operator::output::emitter::Emitter;
use crate::operator::output::scan_cost::ScanCost;
use crate::operator::report::lineage::{Cause, Lineage};

pub(super) struct Grouping {
    filter: Option<Predicate>,
    /// Whether `where` uses `prev`, and so may judge a row otherwise when it leaves.
    filter_looks_back: bool,
    keys: Vec<CompiledExpr>,
    levels: Vec<u32>,
    grouped: bool,
    accumulators: Vec<Accumulator>,
    goes_by_value: bool,
    per_group: bool,
    retracts: bool,
    /// Whether only the arriving row can give a result, and that goes out at once.
    shows_arrival_alone: bool,
    scans: Option<ScanCost>,
    /// The marks of the entering rows.
    marks: Vec<u64>,
    touches: Vec<Touch>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Group {
    pub(super) rows: u64,
    pub(super) accumulators: Box<[AccumulatorState]>,
    /// Whether the change at hand has already given this group's result.
    #[serde(skip)]
    reported: bool,
}

/// What enters a window.
pub(super) enum Incoming<'a> {
    /// The row in the environment, with this id.
    Arrival(u64),
    /// The batch that the window has just released.
    Batch(&'a mut DataWindowState),
    /// Nothing. This is what remains.
    Expiry(&'a DataWindowState),
    /// Rows that are held elsewhere. They get their marks. One with no id is shown, but not counted.
    Rows(&'a mut [WindowRow]),
}

/// A row's effect on one group. A rollup gives a row one for each level.
#[derive(Clone, Copy)]
struct Touch {
    row: Moving,
    group: usize,
}

/// A position among the rows that enter, or among those that leave.
#[derive(Clone, Copy)]
enum Moving {
    In(usize),
    Out(usize),
}

impl Group {
    pub(super) fn bytes(&self) -> usize {
        self.accumulators.iter().map(AccumulatorState::bytes).sum()
    }
}

impl MaybeKeyed<Group> {
    #[inline]
    fn entry(&mut self, slot: usize) -> (&[Value], &mut Group) {
        match self {
            Self::Single(group) => (&[], group),
            Self::ByKey(groups) => groups.entry(slot),
        }
    }
}

impl Incoming<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Arrival(_) => 1,
            Self::Batch(window) => window.history(0).len(),
            Self::Expiry(_) => 0,
            Self::Rows(rows) => rows.len(),
        }
    }

    /// Runs `work` on one of the rows that move, with its id.
    fn with<T>(
        &self,
        row: Moving,
        leaving: &[WindowRow],
        env: &Env,
        work: impl FnOnce(u64, &Env) -> T,
    ) -> T {
        match (row, self) {
            (Moving::Out(index), _) => {
                work(leaving[index].id, &Env { row: &leaving[index].row, history: None, ..*env })
            }
            (Moving::In(_), Self::Arrival(id)) => work(*id, env),
            (Moving::In(index), Self::Batch(window)) => {
                let history = window.history(self.len() - 1 - index);
                let entry = history.get(history.age).expect("the index is within the batch");
                work(entry.id, &Env { row: &entry.row, history: Some(&history), ..*env })
            }
            (Moving::In(index), Self::Rows(rows)) => {
                work(rows[index].id, &Env { row: &rows[index].row, ..*env })
            }
            (Moving::In(_), Self::Expiry(_)) => unreachable!("nothing enters on expiry"),
        }
    }
}

impl Grouping {
    pub(super) fn new(rule: &plan::Rule) -> Self {
        let (stage, delivery) = (&rule.windowing, rule.output.clause.as_ref());
        let shows_departures = delivery
            .is_some_and(|it| it.has_mode(OutputMode::All) || it.has_mode(OutputMode::First));
        Self {
            filter: Predicate::of_all(&stage.filter),
            filter_looks_back: stage.filter.as_ref().is_some_and(plan::Expr::looks_back),
            keys: CompiledExpr::all(&stage.group_by),
            levels: stage.rollup_levels.clone(),
            grouped: stage.grouped,
            accumulators: stage
                .accumulators
                .iter()
                .map(|accumulator| Accumulator::new(accumulator, stage.removal_order))
                .collect(),
            goes_by_value: stage.removal_order == RemovalOrder::ByValue,
            per_group: rule.output.per_group,
            retracts: rule.uses_remove_stream()
                || (stage.grouped && !rule.output.per_group && shows_departures),
            shows_arrival_alone: !(rule.output.per_group
                || rule.uses_remove_stream()
                || rule.output.clause.is_some()),
            scans: ScanCost::of(rule),
            marks: Vec::new(),
            touches: Vec::new(),
        }
    }

    pub(super) fn fresh(&self) -> MaybeKeyed<Group> {
        MaybeKeyed::new(&self.keys, || self.fresh_group())
    }

    fn fresh_group(&self) -> Group {
        Group {
            rows: 0,
            accumulators: self.accumulators.iter().map(Accumulator::fresh).collect(),
            reported: false,
        }
    }

    #[inline]
    pub(super) fn is_idle(&self, group: &Group) -> bool {
        self.accumulators.is_empty()
            || (group.rows == 0
                && (self.grouped || !self.accumulators.iter().any(Accumulator::remembers)))
    }

    /// Applies one arriving row and those that it pushed out. Returns the row's marks.
    #[inline]
    pub(super) fn arrive(
        &mut self,
        groups: &mut MaybeKeyed<Group>,
        id: u64,
        env: &Env,
        leaving: &mut [WindowRow],
        emitter: &mut Emitter,
    ) -> u64 {
        // Most rules have one group for each key, and show only the arriving row.
        let (MaybeKeyed::Single(group), true) = (&mut *groups, self.shows_arrival_alone) else {
            self.deliver(groups, env, Incoming::Arrival(id), leaving, emitter);
            return self.marks[0];
        };
        let marks = if passes(&self.filter, env) { self.enter(group, id, env) } else { 0 };
        for entry in leaving {
            leave(group, entry.id, if entry.id == id { marks } else { entry.marks });
        }
        if marks != 0 {
            let env = &Env { accumulators: Accumulators::General(&group.accumulators), ..*env };
            let rows =
                env.history.map(|all| GroupRows { rows: all.rows, keys: &[], count: group.rows });
            let window = rows.as_ref().map(|rows| rows as _);
            emitter.report(env, Lineage { cause: Cause::Arrival, window }, self.scans, group.rows);
        }
        self.clear_if_empty(group);
        marks
    }

    /// Applies rows that leave unseen.
    #[inline]
    pub(super) fn forget(
        &mut self,
        groups: &mut MaybeKeyed<Group>,
        env: &Env,
        leaving: &[WindowRow],
    ) {
        for entry in leaving.iter().filter(|entry| entry.marks != 0) {
            for level in self.levels() {
                let slot = self.locate(groups, &Env { row: &entry.row, ..*env }, level);
                leave(groups.entry(slot).1, entry.id, entry.marks);
                self.drop_if_empty(groups, slot);
            }
        }
    }

    /// Applies any change, and sends its results.
    pub(super) fn deliver(
        &mut self,
        groups: &mut MaybeKeyed<Group>,
        env: &Env,
        change: Incoming,
        leaving: &mut [WindowRow],
        emitter: &mut Emitter,
    ) {
        let mut touches = std::mem::take(&mut self.touches);
        self.touch(groups, env, &change, leaving, &mut touches);
        // A forced update of an empty batch still reports the aggregates, unless there is a `where`.
        let forced = change.len() + leaving.len() == 0
            && self.per_group
            && !self.grouped
            && self.filter.is_none();
        let mut report = |this: &mut Self,
                          groups: &mut MaybeKeyed<Group>,
                          leaving: &[WindowRow],
                          before: bool| {
            if forced {
                let cause = if before { Cause::Departure } else { Cause::Batch };
                this.report(groups, 0, env, (cause, None), emitter);
            }
            this.report_touched(groups, env, &change, leaving, &touches, before, emitter);
        };
        if self.per_group && self.retracts {
            report(self, groups, leaving, true);
        }
        // A batch is folded from nothing, so that it rounds alike whatever has come before it.
        let is_put_off =
            |it: &Touch| matches!((&change, it.row), (Incoming::Batch(_), Moving::In(_)));
        let (last, first) = touches.split_at(touches.partition_point(is_put_off));
        for &Touch { row, group } in first.iter().chain(last) {
            let group = groups.entry(group).1;
            match (row, &change) {
                (Moving::In(index), Incoming::Rows(rows)) if rows[index].id == 0 => {}
                (Moving::In(index), _) => {
                    self.marks[index] =
                        change.with(row, leaving, env, |id, env| self.enter(group, id, env))
                }
                (Moving::Out(index), Incoming::Arrival(id)) if leaving[index].id == *id => {
                    leave(group, *id, self.marks[0])
                }
                (Moving::Out(index), _) if self.goes_by_value => {
                    let env = &Env { row: &leaving[index].row, ..*env };
                    self.accumulators
                        .iter()
                        .zip(&mut group.accumulators)
                        .for_each(|(accumulator, state)| accumulator.withdraw(state, env));
                    group.rows = group.rows.saturating_sub(1);
                }
                (Moving::Out(index), _) => leave(group, leaving[index].id, leaving[index].marks),
            }
        }
        report(self, groups, leaving, false);
        emitter.projection.flush(env.key, emitter.cx);
        if let Some(buffer) = &mut emitter.projection.buffer {
            let passed = |marks: &u64| usize::from(*marks != 0);
            let moved = [
                self.marks.iter().map(passed).sum(),
                leaving.iter().map(|it| passed(&it.marks)).sum(),
            ];
            let group_of = |touch: &Touch| {
                (groups.entry(touch.group).0.into(), matches!(touch.row, Moving::Out(_)))
            };
            buffer.close(moved, touches.iter().map(group_of).collect());
        }
        touches.drain(..).for_each(|touch| self.drop_if_empty(groups, touch.group));
        self.touches = touches;
        match change {
            Incoming::Batch(window) => window.mark_batch(&self.marks),
            Incoming::Rows(rows) => {
                rows.iter_mut().zip(&self.marks).for_each(|(row, marks)| row.marks = *marks)
            }
            _ => {}
        }
    }

    /// The marks of a row that leaves without having been counted.
    pub(super) fn marks_for(&self, env: &Env) -> u64 {
        if passes(&self.filter, env) { PASSED_WHERE } else { 0 }
    }

    /// The group that a row belongs to, without a rollup.
    pub(super) fn key_for(&self, env: &Env) -> Key {
        key_of(&self.keys, env)
    }

    /// Offers a result for a group as it stands, even if it has emptied.
    pub(super) fn recall(
        &self,
        groups: &MaybeKeyed<Group>,
        env: &Env,
        cause: Cause,
        emitter: &mut Emitter,
    ) {
        let fresh;
        let group = match groups.find(env.group_key) {
            Some(group) => group,
            None => {
                fresh = self.fresh_group();
                &fresh
            }
        };
        let env = &Env { accumulators: Accumulators::General(&group.accumulators), ..*env };
        emitter.report(env, Lineage { cause, window: None }, self.scans, group.rows);
    }

    /// Runs `where`, and finds the groups of the rows that pass it.
    fn touch(
        &mut self,
        groups: &mut MaybeKeyed<Group>,
        env: &Env,
        change: &Incoming,
        leaving: &mut [WindowRow],
        touches: &mut Vec<Touch>,
    ) {
        self.marks.clear();
        for index in 0..change.len() {
            let passed =
                change.with(Moving::In(index), leaving, env, |_, env| passes(&self.filter, env));
            self.marks.push(if passed { PASSED_WHERE } else { 0 });
        }
        if let Incoming::Arrival(id) = change {
            // A sort window may push out the very row that arrives.
            leaving
                .iter_mut()
                .filter(|entry| entry.id == *id)
                .for_each(|entry| entry.marks = self.marks[0]);
        }
        let entering = (0..change.len()).filter(|index| self.marks[*index] != 0).map(Moving::In);
        for row in entering
            .chain((0..leaving.len()).filter(|index| leaving[*index].marks != 0).map(Moving::Out))
        {
            for level in self.levels() {
                touches.push(Touch {
                    row,
                    group: change.with(row, leaving, env, |_, env| self.locate(groups, env, level)),
                });
            }
        }
    }

    /// Each level of a rollup, or else just none.
    #[inline]
    fn levels(&self) -> impl Iterator<Item = Option<u32>> {
        self.levels.iter().copied().map(Some).chain(self.levels.is_empty().then_some(None))
    }

    /// At a level of a rollup, the keys that it leaves out are null, and the level is one more key.
    #[inline]
    fn locate(&self, groups: &mut MaybeKeyed<Group>, env: &Env, level: Option<u32>) -> usize {
        let MaybeKeyed::ByKey(groups) = groups else { return 0 };
        let mut key = key_of(&self.keys, env);
        if let Some(level) = level {
            (0..key.len())
                .filter(|part| level >> part & 1 == 1)
                .for_each(|part| key[part] = Value::Null);
            key.push(i64::from(level).into());
        }
        groups.find_or_add(&key, || self.fresh_group())
    }

    #[expect(clippy::too_many_arguments, reason = "they are the parts of one delivery")]
    fn report_touched(
        &mut self,
        groups: &mut MaybeKeyed<Group>,
        env: &Env,
        change: &Incoming,
        leaving: &[WindowRow],
        touches: &[Touch],
        before: bool,
        emitter: &mut Emitter,
    ) {
        let (entering, buffer) = match change {
            Incoming::Arrival(_) => (Cause::Arrival, env.history.map(|history| history.rows)),
            Incoming::Batch(window) => (Cause::Batch, Some(window.history(0).rows)),
            Incoming::Expiry(window) => (Cause::Expiry, Some(window.history(0).rows)),
            Incoming::Rows(_) => (Cause::Arrival, None),
        };
        for &Touch { row, group } in touches {
            change.with(row, leaving, env, |_, row_env| {
                if self.per_group {
                    if !std::mem::replace(&mut groups.entry(group).1.reported, true) {
                        let history = if before { None } else { row_env.history.or(env.history) };
                        let cause = match row {
                            _ if before => Cause::Departure,
                            Moving::In(_) => entering,
                            Moving::Out(_) => Cause::Expiry,
                        };
                        self.report(
                            groups,
                            group,
                            &Env { history, ..*row_env },
                            (cause, buffer),
                            emitter,
                        );
                    }
                } else if let Moving::In(_) = row {
                    self.report(groups, group, row_env, (entering, buffer), emitter);
                } else if self.retracts
                    && (!self.filter_looks_back || passes(&self.filter, row_env))
                {
                    self.report(groups, group, row_env, (Cause::Departure, buffer), emitter);
                }
            });
        }
        touches.iter().for_each(|touch| groups.entry(touch.group).1.reported = false);
    }

    fn report(
        &mut self,
        groups: &mut MaybeKeyed<Group>,
        slot: usize,
        env: &Env,
        (cause, buffer): (Cause, Option<&VecDeque<WindowRow>>),
        emitter: &mut Emitter,
    ) {
        let (group_key, group) = groups.entry(slot);
        let env =
            &Env { group_key, accumulators: Accumulators::General(&group.accumulators), ..*env };
        let rows = buffer.map(|rows| GroupRows { rows, keys: &self.keys, count: group.rows });
        let window = rows.as_ref().map(|rows| rows as _);
        emitter.report(env, Lineage { cause, window }, self.scans, group.rows);
    }

    #[inline]
    fn enter(&self, group: &mut Group, id: u64, env: &Env) -> u64 {
        group.rows += 1;
        let accumulators = self.accumulators.iter().zip(&mut group.accumulators).enumerate();
        accumulators.fold(PASSED_WHERE, |marks, (bit, (accumulator, state))| {
            marks | u64::from(accumulator.enter(state, id, env)) << bit
        })
    }

    /// A group that has emptied forgets even its `ever` aggregates.
    #[inline]
    fn clear_if_empty(&self, group: &mut Group) -> bool {
        let emptied = group.rows == 0 && self.grouped;
        if emptied {
            let remembering = self
                .accumulators
                .iter()
                .zip(&mut group.accumulators)
                .filter(|(accumulator, _)| accumulator.remembers() || self.goes_by_value);
            remembering.for_each(|(accumulator, state)| *state = accumulator.fresh());
        }
        emptied
    }

    #[inline]
    fn drop_if_empty(&self, groups: &mut MaybeKeyed<Group>, slot: usize) {
        if self.clear_if_empty(groups.entry(slot).1)
            && let MaybeKeyed::ByKey(groups) = groups
        {
            groups.remove(slot);
        }
    }
}

#[inline]
fn leave(group: &mut Group, id: u64, marks: u64) {
    // A row with no id was never counted.
    group.rows -= u64::from(marks != 0 && id != 0);
    each_bit(marks & !PASSED_WHERE)
        .for_each(|accumulator| group.accumulators[accumulator].remove(id));
}
