//! The ways in which the rows since one beginning fit the pattern.

use portent_event::{Timestamp, Value};
use portent_plan::Capture;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::arrivals::Arrivals;
use super::{Definition, Recognize};
use crate::aggregate::Accumulators;
use crate::collections::SharedRow;
use crate::expr::{Env, passes};
use crate::operator::key_context::{AttemptProgress, KeyContext};

/// Going through this many rows for a list or an aggregate is a step.
const ROWS_READ_A_STEP: usize = 8;

#[derive(Serialize, Deserialize)]
pub(super) struct Attempt {
    /// Its first row's number in the partition.
    pub(super) first: u64,
    /// That row's number among those of all partitions, and its time.
    pub(super) begin: u64,
    pub(super) began_at: Timestamp,
    /// The preferred first.
    pub(super) runs: Runs,
    /// The matches that are not reported yet.
    pub(super) complete: Vec<Run>,
    /// Whether they wait for the interval to end.
    pub(super) is_waiting: bool,
    /// Absent once it has had its outcome.
    pub(super) progress: Option<AttemptProgress>,
}

pub(super) type Runs = SmallVec<[Run; 1]>;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Run {
    /// Where the last row went.
    pub(super) position: Option<usize>,
    /// The variables that have taken the rows, each with how many in a row.
    path: SmallVec<[(u32, u32); 4]>,
}

/// A run with its rows.
#[derive(Clone, Copy)]
pub(super) struct Trail<'a> {
    run: &'a Run,
    rows: &'a Arrivals,
    first: u64,
}

impl Run {
    pub(super) fn len(&self) -> usize {
        self.path.iter().map(|(_, count)| *count as usize).sum()
    }

    pub(super) fn over<'a>(&'a self, rows: &'a Arrivals, first: u64) -> Trail<'a> {
        Trail { run: self, rows, first }
    }

    pub(super) fn take(&mut self, position: usize, variable: usize) {
        self.position = Some(position);
        match self.path.last_mut() {
            Some((last, count)) if *last as usize == variable => *count += 1,
            _ => self.path.push((variable as u32, 1)),
        }
    }
}

impl<'a> Trail<'a> {
    fn rows_of(self, variable: usize) -> impl DoubleEndedIterator<Item = &'a [Value]> {
        let mut start = self.first;
        let chunk = |(taker, count): &(u32, u32)| {
            start += u64::from(*count);
            (*taker as usize == variable).then_some(start - u64::from(*count)..start)
        };
        let stretches = SmallVec::<[_; 2]>::from_iter(self.run.path.iter().filter_map(chunk));
        stretches.into_iter().flatten().map(|number| self.rows.row(number))
    }

    /// A row with these captures in their slots.
    fn bound(self, captures: &[Capture], width: usize, cx: &mut KeyContext) -> Vec<Value> {
        let mut bound = vec![Value::Null; width];
        for &Capture { variable, field, is_list, slot } in captures {
            let value = |row: &[Value]| field.map_or(Value::Bool(true), |field| row[field].clone());
            let mut values = self.rows_of(variable).map(value);
            bound[slot] = if is_list {
                cx.budget.spend(self.run.len() / ROWS_READ_A_STEP);
                Some(Vec::from_iter(values)).filter(|values| !values.is_empty()).into()
            } else {
                values.next_back().into()
            };
        }
        bound
    }
}

impl Recognize {
    /// The positions where a run may put the partition's newest row, the preferred first.
    #[inline]
    pub(super) fn openings(&self, trail: Trail, cx: &mut KeyContext) -> SmallVec<[usize; 4]> {
        let automaton = &self.plan.automaton;
        let next = trail.run.position.map_or(&automaton.starts, |at| &automaton.positions[at].next);
        let (row, mut open) = (trail.rows.latest(0).unwrap_or_default(), SmallVec::new());
        for &position in next {
            let Definition { condition, captures } =
                &self.definitions[automaton.positions[position].variable];
            cx.budget.step();
            let bound = (!captures.is_empty()).then(|| trail.bound(captures, self.plan.width, cx));
            let bound = bound.as_deref().unwrap_or_default();
            if passes(condition, &Env { row, bound, ..cx.env() }) {
                open.push(position);
            }
        }
        open
    }

    pub(super) fn measure(&self, trail: Trail, cx: &mut KeyContext) -> SharedRow {
        let (bound, env) = (trail.bound(&self.measured, self.plan.width, cx), cx.env());
        let accumulators = Vec::from_iter(
            self.accumulators
                .iter()
                .map(|(of, accumulator)| accumulator.fold(trail.rows_of(*of), &env)),
        );
        cx.budget.spend(accumulators.len() * trail.run.len() / ROWS_READ_A_STEP);
        let env = &Env { row: &bound, accumulators: Accumulators::General(&accumulators), ..env };
        cx.rows.make(|row| {
            row.iter_mut().zip(&self.measures).for_each(|(slot, it)| *slot = it.get(env))
        })
    }
}
