//! Applies the rows that enter and leave a window to their groups, and decides which results
//! follow.
//!
//! A *change* is a set of rows that enter and leave together. A rule gives a result either for each
//! row or for each group that changed. Results for rows use the aggregates as they are after the
//! whole change. A group's retraction uses the aggregates from before the change.
//!
//! A row's *marks* have a bit for each accumulator that took it, and one for passing `where`.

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
use crate::operator::report::lineage::{Lineage, RowCause};

/// Runs `where`, `group by` and the aggregates, for all of a rule's keys.
pub(super) struct Grouping {
    /// The `where` condition.
    filter: Option<Predicate>,
    /// Whether `where` uses `prev`, and so may give another answer when a row leaves.
    filter_looks_back: bool,
    /// The expressions of `group by`.
    keys: Vec<CompiledExpr>,
    /// For each level of a rollup, a bit set of the `group by` keys that the level leaves out.
    levels: Vec<u32>,
    /// Whether the rule has a `group by`. If it groups only by the rule's key, `keys` is empty.
    grouped: bool,
    accumulators: Vec<Accumulator>,
    /// Whether a leaving row's values are evaluated again and subtracted from the aggregates,
    /// instead of being removed by row id. See [`RemovalOrder::ByValue`].
    removes_by_value: bool,
    /// Whether there is one result for each group that changed, rather than one for each row.
    per_group: bool,
    /// Whether retractions are evaluated, for leaving rows or changed groups. Besides the remove
    /// stream, `output all` and `output first` need them in a rule with `group by`.
    retracts: bool,
    /// Whether only the arriving row can give a result: the rule has no results per group, no
    /// remove stream and no output clause.
    shows_arrival_alone: bool,
    /// The work steps to charge for aggregates that scan the whole window, if there are any.
    scans: Option<ScanCost>,
    /// The marks of each row that enters in the current change.
    marks: Vec<u64>,
    /// A reused buffer for the current change's effects on groups.
    changes: Vec<GroupChange>,
}

/// One group's row count and accumulators.
#[derive(Serialize, Deserialize)]
pub(super) struct Group {
    /// How many rows the group has.
    pub(super) rows: u64,
    pub(super) accumulators: Box<[AccumulatorState]>,
    /// Whether this group's result has already been sent for the current change.
    #[serde(skip)]
    reported: bool,
}

/// The rows that enter a window in one change.
pub(super) enum Incoming<'a> {
    /// A single row, which is in `Env::row`. The number is the row's id.
    Arrival(u64),
    /// The batch that this window has just released.
    Batch(&'a mut DataWindowState),
    /// No row enters: the change consists only of rows that expire from this window.
    Expiry(&'a DataWindowState),
    /// Rows that no window holds, such as those of a join. [`Grouping::apply_change`] sets their
    /// marks. Id 0 means that a row also leaves in this change: it gives results, but is not
    /// aggregated.
    Rows(&'a mut [WindowRow]),
}

/// One row's entry into, or exit from, one group. Under a rollup, a row has one for each level.
#[derive(Clone, Copy)]
struct GroupChange {
    row: RowRef,
    /// The group's slot in the table of groups.
    group: usize,
}

/// Identifies a row of the current change, by its index among the entering or the leaving rows.
#[derive(Clone, Copy)]
enum RowRef {
    Entering(usize),
    Leaving(usize),
}

impl Group {
    pub(super) fn bytes(&self) -> usize {
        self.accumulators.iter().map(AccumulatorState::bytes).sum()
    }
}

impl MaybeKeyed<Group> {
    /// The key and the state of the group in `slot`.
    #[inline]
    fn entry(&mut self, slot: usize) -> (&[Value], &mut Group) {
        match self {
            Self::Single(group) => (&[], group),
            Self::ByKey(groups) => groups.entry(slot),
        }
    }
}

impl Incoming<'_> {
    /// How many rows enter.
    fn len(&self) -> usize {
        match self {
            Self::Arrival(_) => 1,
            Self::Batch(window) => window.history(0).len(),
            Self::Expiry(_) => 0,
            Self::Rows(rows) => rows.len(),
        }
    }

    /// Calls `work` with the id of `row`, and an environment in which expressions read that row.
    fn with_row<T>(
        &self,
        row: RowRef,
        leaving: &[WindowRow],
        env: &Env,
        work: impl FnOnce(u64, &Env) -> T,
    ) -> T {
        match (row, self) {
            (RowRef::Leaving(index), _) => {
                work(leaving[index].id, &Env { row: &leaving[index].row, history: None, ..*env })
            }
            (RowRef::Entering(_), Self::Arrival(id)) => work(*id, env),
            (RowRef::Entering(index), Self::Batch(window)) => {
                let history = window.history(self.len() - 1 - index);
                let entry = history.get(history.age).expect("the index is within the batch");
                work(entry.id, &Env { row: &entry.row, history: Some(&history), ..*env })
            }
            (RowRef::Entering(index), Self::Rows(rows)) => {
                work(rows[index].id, &Env { row: &rows[index].row, ..*env })
            }
            (RowRef::Entering(_), Self::Expiry(_)) => unreachable!("nothing enters on expiry"),
        }
    }
}

impl Grouping {
    pub(super) fn new(rule: &plan::Rule) -> Self {
        let windowing = &rule.windowing;
        let clause = rule.output.clause.as_ref();
        let compile = |spec| Accumulator::new(spec, windowing.removal_order);
        let shows_departures =
            clause.is_some_and(|it| it.has_mode(OutputMode::All) || it.has_mode(OutputMode::First));
        Self {
            filter: Predicate::of_all(&windowing.filter),
            filter_looks_back: windowing.filter.as_ref().is_some_and(plan::Expr::uses_prev),
            keys: CompiledExpr::all(&windowing.group_by),
            levels: windowing.rollup_levels.clone(),
            grouped: windowing.grouped,
            accumulators: windowing.accumulators.iter().map(compile).collect(),
            removes_by_value: windowing.removal_order == RemovalOrder::ByValue,
            per_group: rule.output.per_group,
            retracts: rule.uses_remove_stream()
                || (windowing.grouped && !rule.output.per_group && shows_departures),
            shows_arrival_alone: !(rule.output.per_group
                || rule.uses_remove_stream()
                || rule.output.clause.is_some()),
            scans: ScanCost::of(rule),
            marks: Vec::new(),
            changes: Vec::new(),
        }
    }

    /// The initial groups of a new key.
    pub(super) fn fresh(&self) -> MaybeKeyed<Group> {
        MaybeKeyed::new(&self.keys, || self.fresh_group())
    }

    fn fresh_group(&self) -> Group {
        let accumulators = self.accumulators.iter().map(Accumulator::fresh).collect();
        Group { rows: 0, accumulators, reported: false }
    }

    /// Whether a group is equivalent to a new, empty group, and so need not be kept.
    #[inline]
    pub(super) fn is_idle(&self, group: &Group) -> bool {
        self.accumulators.is_empty()
            || (group.rows == 0
                && (self.grouped || !self.accumulators.iter().any(Accumulator::never_removes)))
    }

    /// Adds the arriving row to its group, removes the `leaving` rows that it pushed out of the
    /// window, and sends the results. Returns the arriving row's marks.
    #[inline]
    pub(super) fn arrive(
        &mut self,
        groups: &mut MaybeKeyed<Group>,
        id: u64,
        env: &Env,
        leaving: &mut [WindowRow],
        out: &mut Emitter,
    ) -> u64 {
        // The fast path: most rules have one group for each key, and give a result only for the
        // arriving row.
        let (MaybeKeyed::Single(group), true) = (&mut *groups, self.shows_arrival_alone) else {
            self.apply_change(groups, env, Incoming::Arrival(id), leaving, out);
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
            out.emit_row(env, Lineage { cause: RowCause::Arrival, window }, self.scans, group.rows);
        }
        self.clear_if_empty(group);
        marks
    }

    /// Removes rows from their groups, and gives no results.
    #[inline]
    pub(super) fn remove_silently(
        &mut self,
        groups: &mut MaybeKeyed<Group>,
        env: &Env,
        leaving: &[WindowRow],
    ) {
        for entry in leaving.iter().filter(|entry| entry.marks != 0) {
            for level in self.levels() {
                let slot = self.find_or_add_group(groups, &Env { row: &entry.row, ..*env }, level);
                leave(groups.entry(slot).1, entry.id, entry.marks);
                self.drop_if_empty(groups, slot);
            }
        }
    }

    /// Applies rows that enter and leave, and sends the results.
    pub(super) fn apply_change(
        &mut self,
        groups: &mut MaybeKeyed<Group>,
        env: &Env,
        change: Incoming,
        leaving: &mut [WindowRow],
        out: &mut Emitter,
    ) {
        let mut changes = std::mem::take(&mut self.changes);
        self.find_groups(groups, env, &change, leaving, &mut changes);
        // A batch window with `FORCE_UPDATE` gives a result even if no row enters or leaves, unless
        // the rule has a `where` or a `group by`.
        let forced = change.len() + leaving.len() == 0
            && self.per_group
            && !self.grouped
            && self.filter.is_none();
        let mut report = |this: &Self, groups: &mut MaybeKeyed<Group>, leaving: &[_], before| {
            if forced {
                let cause = if before { RowCause::Departure } else { RowCause::Batch };
                this.report(groups, 0, env, (cause, None), out);
            }
            this.report_touched(groups, env, &change, leaving, &changes, before, out);
        };
        if self.per_group && self.retracts {
            report(self, groups, leaving, true);
        }
        // The previous batch is removed before the new one is added, so that a batch's
        // floating-point rounding does not depend on earlier batches.
        let is_deferred = |it: &GroupChange| {
            matches!((&change, it.row), (Incoming::Batch(_), RowRef::Entering(_)))
        };
        let (last, first) = changes.split_at(changes.partition_point(is_deferred));
        for &GroupChange { row, group } in first.iter().chain(last) {
            let group = groups.entry(group).1;
            match (row, &change) {
                (RowRef::Entering(index), Incoming::Rows(rows)) if rows[index].id == 0 => {}
                (RowRef::Entering(index), _) => {
                    self.marks[index] =
                        change.with_row(row, leaving, env, |id, env| self.enter(group, id, env))
                }
                (RowRef::Leaving(index), Incoming::Arrival(id)) if leaving[index].id == *id => {
                    leave(group, *id, self.marks[0])
                }
                (RowRef::Leaving(index), _) if self.removes_by_value => {
                    let env = &Env { row: &leaving[index].row, ..*env };
                    let pairs = self.accumulators.iter().zip(&mut group.accumulators);
                    pairs.for_each(|(accumulator, state)| accumulator.subtract(state, env));
                    group.rows = group.rows.saturating_sub(1);
                }
                (RowRef::Leaving(index), _) => {
                    leave(group, leaving[index].id, leaving[index].marks)
                }
            }
        }
        report(self, groups, leaving, false);
        out.projection.flush(env.key, out.cx);
        if let Some(buffer) = &mut out.projection.buffer {
            let entered = self.marks.iter().filter(|marks| **marks != 0).count();
            let left = leaving.iter().filter(|row| row.marks != 0).count();
            let group_of = |it: &GroupChange| {
                (groups.entry(it.group).0.into(), matches!(it.row, RowRef::Leaving(_)))
            };
            buffer.close([entered, left], changes.iter().map(group_of).collect());
        }
        changes.drain(..).for_each(|it| self.drop_if_empty(groups, it.group));
        self.changes = changes;
        match change {
            Incoming::Batch(window) => window.mark_batch(&self.marks),
            Incoming::Rows(rows) => {
                rows.iter_mut().zip(&self.marks).for_each(|(row, marks)| row.marks = *marks)
            }
            _ => {}
        }
    }

    /// Tests the row in `env` against `where`: returns `PASSED_WHERE` if it passes, or else 0.
    pub(super) fn marks_for(&self, env: &Env) -> u64 {
        if passes(&self.filter, env) { PASSED_WHERE } else { 0 }
    }

    /// The key of a row's group, ignoring any rollup.
    pub(super) fn key_for(&self, env: &Env) -> Key {
        key_of(&self.keys, env)
    }

    /// Evaluates the current result of the group whose key is `env.group_key`. A group that no
    /// longer exists counts as empty.
    pub(super) fn report_group(
        &self,
        groups: &MaybeKeyed<Group>,
        env: &Env,
        cause: RowCause,
        out: &mut Emitter,
    ) {
        let mut fresh = None;
        let group = groups.find(env.group_key).unwrap_or_else(|| fresh.insert(self.fresh_group()));
        let env = &Env { accumulators: Accumulators::General(&group.accumulators), ..*env };
        out.emit_row(env, Lineage { cause, window: None }, self.scans, group.rows);
    }

    /// Evaluates `where` for the entering rows, and records the outcomes in `self.marks`. Adds to
    /// `changes` the groups of all rows that passed, creating any group that is new.
    fn find_groups(
        &mut self,
        groups: &mut MaybeKeyed<Group>,
        env: &Env,
        change: &Incoming,
        leaving: &mut [WindowRow],
        changes: &mut Vec<GroupChange>,
    ) {
        self.marks.clear();
        for index in 0..change.len() {
            let passed = change.with_row(RowRef::Entering(index), leaving, env, |_, env| {
                passes(&self.filter, env)
            });
            self.marks.push(if passed { PASSED_WHERE } else { 0 });
        }
        if let Incoming::Arrival(id) = change {
            // `#sort` may push out the arriving row itself. Its copy in `leaving` needs the same
            // marks, so that it leaves its group again.
            leaving.iter_mut().filter(|it| it.id == *id).for_each(|it| it.marks = self.marks[0]);
        }
        let entering =
            (0..change.len()).filter(|index| self.marks[*index] != 0).map(RowRef::Entering);
        let left =
            (0..leaving.len()).filter(|index| leaving[*index].marks != 0).map(RowRef::Leaving);
        for row in entering.chain(left) {
            for level in self.levels() {
                let group = change.with_row(row, leaving, env, |_, env| {
                    self.find_or_add_group(groups, env, level)
                });
                changes.push(GroupChange { row, group });
            }
        }
    }

    /// Each level of a rollup, or a single `None` if there is no rollup.
    #[inline]
    fn levels(&self) -> impl Iterator<Item = Option<u32>> {
        self.levels.iter().copied().map(Some).chain(self.levels.is_empty().then_some(None))
    }

    /// The slot of a row's group, which is added if it is new. In a rollup, the group's key has
    /// null for the parts that `level` leaves out, and `level` itself as an extra part.
    #[inline]
    fn find_or_add_group(
        &self,
        groups: &mut MaybeKeyed<Group>,
        env: &Env,
        level: Option<u32>,
    ) -> usize {
        let MaybeKeyed::ByKey(groups) = groups else { return 0 };
        let mut key = key_of(&self.keys, env);
        if let Some(level) = level {
            let left_out = (0..key.len()).filter(|part| level >> part & 1 == 1);
            left_out.for_each(|part| key[part] = Value::Null);
            key.push(i64::from(level).into());
        }
        groups.find_or_add(&key, || self.fresh_group())
    }

    /// Evaluates the results for the rows or groups in `changes`. With `before`, these are the
    /// groups' retractions, made before the change is applied.
    #[expect(clippy::too_many_arguments, reason = "they are the parts of one change")]
    fn report_touched(
        &self,
        groups: &mut MaybeKeyed<Group>,
        env: &Env,
        change: &Incoming,
        leaving: &[WindowRow],
        changes: &[GroupChange],
        before: bool,
        out: &mut Emitter,
    ) {
        let (entering, buffer) = match change {
            Incoming::Arrival(_) => (RowCause::Arrival, env.history.map(|history| history.rows)),
            Incoming::Batch(window) => (RowCause::Batch, Some(window.history(0).rows)),
            Incoming::Expiry(window) => (RowCause::Expiry, Some(window.history(0).rows)),
            Incoming::Rows(_) => (RowCause::Arrival, None),
        };
        for &GroupChange { row, group } in changes {
            change.with_row(row, leaving, env, |_, row_env| {
                if self.per_group {
                    if !std::mem::replace(&mut groups.entry(group).1.reported, true) {
                        let history = if before { None } else { row_env.history.or(env.history) };
                        let cause = match row {
                            _ if before => RowCause::Departure,
                            RowRef::Entering(_) => entering,
                            RowRef::Leaving(_) => RowCause::Expiry,
                        };
                        let env = &Env { history, ..*row_env };
                        self.report(groups, group, env, (cause, buffer), out);
                    }
                } else if let RowRef::Entering(_) = row {
                    self.report(groups, group, row_env, (entering, buffer), out);
                } else if self.retracts
                    && (!self.filter_looks_back || passes(&self.filter, row_env))
                {
                    self.report(groups, group, row_env, (RowCause::Departure, buffer), out);
                }
            });
        }
        changes.iter().for_each(|it| groups.entry(it.group).1.reported = false);
    }

    /// Evaluates one result with the aggregates of the group in `slot`.
    fn report(
        &self,
        groups: &mut MaybeKeyed<Group>,
        slot: usize,
        env: &Env,
        (cause, buffer): (RowCause, Option<&VecDeque<WindowRow>>),
        out: &mut Emitter,
    ) {
        let (group_key, group) = groups.entry(slot);
        let env =
            &Env { group_key, accumulators: Accumulators::General(&group.accumulators), ..*env };
        let rows = buffer.map(|rows| GroupRows { rows, keys: &self.keys, count: group.rows });
        let window = rows.as_ref().map(|rows| rows as _);
        out.emit_row(env, Lineage { cause, window }, self.scans, group.rows);
    }

    /// Adds a row that has passed `where` to a group, and returns the row's marks.
    #[inline]
    fn enter(&self, group: &mut Group, id: u64, env: &Env) -> u64 {
        group.rows += 1;
        let accumulators = self.accumulators.iter().zip(&mut group.accumulators).enumerate();
        accumulators.fold(PASSED_WHERE, |marks, (bit, (accumulator, state))| {
            marks | u64::from(accumulator.enter(state, id, env)) << bit
        })
    }

    /// If a group of a `group by` has no rows left, resets the aggregates that would outlast its
    /// rows, such as `maxever`. Returns true in that case.
    #[inline]
    fn clear_if_empty(&self, group: &mut Group) -> bool {
        let emptied = group.rows == 0 && self.grouped;
        if emptied {
            let pairs = self.accumulators.iter().zip(&mut group.accumulators);
            let remembering = pairs.filter(|(it, _)| it.never_removes() || self.removes_by_value);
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

/// Removes a row from a group, and from each accumulator whose bit is set in `marks`.
#[inline]
fn leave(group: &mut Group, id: u64, marks: u64) {
    // Only rows that passed `where` were counted. Id 0 means a joined row that was not aggregated.
    group.rows -= u64::from(marks != 0 && id != 0);
    each_bit(marks & !PASSED_WHERE)
        .for_each(|accumulator| group.accumulators[accumulator].remove(id));
}
