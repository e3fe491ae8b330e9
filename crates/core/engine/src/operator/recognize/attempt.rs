//! An attempt at a `match_recognize` pattern, which runs as a nondeterministic finite automaton
//! (NFA).
//!
//! A *position* is a state of the automaton: one occurrence of a variable in the pattern. An
//! attempt has one *thread* for each way in which the rows since its start fit the pattern.

use portent_event::{Timestamp, Value};
use portent_plan::Capture;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::row_buffer::RowBuffer;
use super::{Definition, Recognize};
use crate::aggregate::Accumulators;
use crate::collections::SharedRow;
use crate::expr::{Env, passes};
use crate::operator::key_context::{AttemptProgress, KeyContext};

/// Reading this many rows, to build a list or to compute an aggregate, costs one work step.
const ROWS_READ_PER_STEP: usize = 8;

/// The possible matches that begin at one row.
#[derive(Serialize, Deserialize)]
pub(super) struct Attempt {
    /// The number of the attempt's first row in its partition.
    pub(super) first: u64,
    /// The number of the attempt's first row among the rows of all partitions.
    pub(super) start_row: u64,
    pub(super) start_time: Timestamp,
    /// The live threads, in order of preference.
    pub(super) threads: SmallVec<[Thread; 1]>,
    /// The threads that have matched the whole pattern, and have not been reported yet.
    pub(super) complete: Vec<Thread>,
    /// Whether the matches in `complete` are being held back until the rule's `interval` ends.
    pub(super) is_waiting: bool,
    /// The attempt's progress. `None` if that is not reported, or the match has been reported.
    pub(super) progress: Option<AttemptProgress>,
}

/// One way in which an attempt's rows fit the pattern so far.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Thread {
    /// The automaton position that took the last row. `None` before the first row.
    pub(super) position: Option<usize>,
    /// The pattern variable that took each row, as runs of (variable, number of rows).
    path: SmallVec<[(u32, u32); 4]>,
}

/// A thread with the rows that it has taken.
#[derive(Clone, Copy)]
pub(super) struct ThreadRows<'a> {
    thread: &'a Thread,
    rows: &'a RowBuffer,
    /// The number of the thread's first row in `rows`.
    first: u64,
}

impl Thread {
    /// How many rows the thread has taken.
    pub(super) fn len(&self) -> usize {
        self.path.iter().map(|(_, count)| *count as usize).sum()
    }

    /// Pairs the thread with the rows that it has taken, which start at number `first` in `rows`.
    pub(super) fn over<'a>(&'a self, rows: &'a RowBuffer, first: u64) -> ThreadRows<'a> {
        ThreadRows { thread: self, rows, first }
    }

    /// Takes the next row, at this automaton position and for this pattern variable.
    pub(super) fn take(&mut self, position: usize, variable: usize) {
        self.position = Some(position);
        match self.path.last_mut() {
            Some((last, count)) if *last as usize == variable => *count += 1,
            _ => self.path.push((variable as u32, 1)),
        }
    }
}

impl<'a> ThreadRows<'a> {
    /// The rows that a pattern variable has taken, oldest first.
    fn rows_of(self, variable: usize) -> impl DoubleEndedIterator<Item = &'a [Value]> {
        let mut start = self.first;
        let own_range = |(taker, count): &(u32, u32)| {
            start += u64::from(*count);
            (*taker as usize == variable).then_some(start - u64::from(*count)..start)
        };
        let ranges = SmallVec::<[_; 2]>::from_iter(self.thread.path.iter().filter_map(own_range));
        ranges.into_iter().flatten().map(|number| self.rows.row(number))
    }

    /// Builds a row of `width` values, with each capture (a field of the rows that a pattern
    /// variable took) at its position, and nulls elsewhere.
    fn bound(self, captures: &[Capture], width: usize, cx: &mut KeyContext) -> Vec<Value> {
        let mut bound = vec![Value::Null; width];
        for &Capture { variable, field, is_list, slot } in captures {
            let value = |row: &[Value]| field.map_or(Value::Bool(true), |field| row[field].clone());
            let mut values = self.rows_of(variable).map(value);
            bound[slot] = if is_list {
                cx.budget.charge(self.thread.len() / ROWS_READ_PER_STEP);
                Some(Vec::from_iter(values)).filter(|values| !values.is_empty()).into()
            } else {
                values.next_back().into()
            };
        }
        bound
    }
}

impl Recognize {
    /// The positions at which a thread may take the partition's newest row, in order of preference.
    #[inline]
    pub(super) fn next_positions(
        &self,
        path: ThreadRows,
        cx: &mut KeyContext,
    ) -> SmallVec<[usize; 4]> {
        let automaton = &self.plan.automaton;
        let next =
            path.thread.position.map_or(&automaton.starts, |at| &automaton.positions[at].next);
        let row = path.rows.latest(0).unwrap_or_default();
        let mut open = SmallVec::new();
        for &position in next {
            let Definition { condition, captures } =
                &self.definitions[automaton.positions[position].variable];
            cx.budget.charge_step();
            let bound = (!captures.is_empty()).then(|| path.bound(captures, self.plan.width, cx));
            let bound = bound.as_deref().unwrap_or_default();
            if passes(condition, &Env { row, bound, ..cx.env() }) {
                open.push(position);
            }
        }
        open
    }

    /// Evaluates the `measures` clause over a thread's rows.
    pub(super) fn measure(&self, path: ThreadRows, cx: &mut KeyContext) -> SharedRow {
        let bound = path.bound(&self.measured, self.plan.width, cx);
        let env = cx.env();
        let states =
            self.accumulators.iter().map(|(of, it)| it.aggregate_rows(path.rows_of(*of), &env));
        let accumulators = Vec::from_iter(states);
        cx.budget.charge(accumulators.len() * path.thread.len() / ROWS_READ_PER_STEP);
        let env = &Env { row: &bound, accumulators: Accumulators::General(&accumulators), ..env };
        cx.rows.make(|row| {
            row.iter_mut().zip(&self.measures).for_each(|(slot, it)| *slot = it.get(env))
        })
    }
}
