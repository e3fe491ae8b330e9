//! The ways in which the rows since one beginning fit the pattern.

use std::collections::VecDeque;

use portent_epl::plan::Capture;
use portent_event::{Timestamp, Value};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Recognize;
use crate::aggregate::Lanes;
use crate::eval::{Env, passes};
use crate::source::{Progress, Visit};
use crate::store::SharedRow;

/// Going through this many rows for a list or an aggregate is a step.
const ROWS_READ_A_STEP: usize = 8;

#[derive(Serialize, Deserialize)]
pub(super) struct Arrival {
    pub(super) number: u64,
    pub(super) time: Timestamp,
    /// The event, and then the values of `prev`.
    pub(super) row: Vec<Value>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Attempt {
    /// The number and the time of its first row.
    pub(super) begin: u64,
    pub(super) began_at: Timestamp,
    /// The preferred first.
    pub(super) runs: Vec<Run>,
    /// The matches that are not reported yet.
    pub(super) complete: Vec<Run>,
    /// Whether they wait for the interval to end.
    pub(super) is_waiting: bool,
    /// Absent once it has had its outcome.
    pub(super) progress: Option<Progress>,
}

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
    rows: &'a VecDeque<Arrival>,
    first: usize,
}

impl Run {
    pub(super) fn len(&self) -> usize {
        self.path.iter().map(|(_, count)| *count as usize).sum()
    }

    pub(super) fn over<'a>(&'a self, rows: &'a VecDeque<Arrival>, begin: u64) -> Trail<'a> {
        Trail { run: self, rows, first: rows.partition_point(|row| row.number < begin) }
    }

    fn followed_by(&self, position: usize, variable: usize) -> Self {
        let mut path = self.path.clone();
        match path.last_mut() {
            Some((last, count)) if *last as usize == variable => *count += 1,
            _ => path.push((variable as u32, 1)),
        }
        Self { position: Some(position), path }
    }
}

impl<'a> Trail<'a> {
    fn rows_of(self, variable: usize) -> impl DoubleEndedIterator<Item = &'a [Value]> {
        let mut start = self.first;
        let stretch = |(taker, count): &(u32, u32)| {
            start += *count as usize;
            (*taker as usize == variable).then_some(start - *count as usize..start)
        };
        let stretches = SmallVec::<[_; 2]>::from_iter(self.run.path.iter().filter_map(stretch));
        stretches.into_iter().flatten().map(|index| &*self.rows[index].row)
    }

    /// A row with these captures in their slots.
    fn bound(self, captures: &[Capture], width: usize, visit: &mut Visit) -> Vec<Value> {
        let mut bound = vec![Value::Null; if captures.is_empty() { 0 } else { width }];
        for &Capture { variable, field, is_list, slot } in captures {
            let value = |row: &[Value]| field.map_or(Value::Bool(true), |field| row[field].clone());
            let mut values = self.rows_of(variable).map(value);
            bound[slot] = if is_list {
                visit.meter.spend(self.run.len() / ROWS_READ_A_STEP);
                Some(Vec::from_iter(values)).filter(|values| !values.is_empty()).into()
            } else {
                values.next_back().into()
            };
        }
        bound
    }
}

impl Recognize {
    /// The runs that one becomes with the partition's newest row, the preferred first.
    pub(super) fn step(&self, trail: Trail, visit: &mut Visit) -> SmallVec<[Run; 2]> {
        let (automaton, run) = (&self.plan.automaton, trail.run);
        let next = run.position.map_or(&automaton.starts, |at| &automaton.positions[at].next);
        let row = trail.rows.back().map_or(&[][..], |newest| &newest.row);
        let taken = next.iter().filter_map(|&position| {
            let variable = automaton.positions[position].variable;
            let definition = &self.definitions[variable];
            visit.meter.step();
            let bound = trail.bound(&definition.captures, self.plan.width, visit);
            let fits = passes(&definition.condition, &Env { row, bound: &bound, ..visit.env() });
            fits.then(|| run.followed_by(position, variable))
        });
        taken.collect()
    }

    pub(super) fn measure(&self, trail: Trail, visit: &mut Visit) -> SharedRow {
        let (bound, env) = (trail.bound(&self.measured, self.plan.width, visit), visit.env());
        let lanes =
            Vec::from_iter(self.lanes.iter().map(|(of, lane)| lane.fold(trail.rows_of(*of), &env)));
        visit.meter.spend(lanes.len() * trail.run.len() / ROWS_READ_A_STEP);
        let env = &Env { row: &bound, lanes: Lanes::Folded(&lanes), ..env };
        visit.rows.make(|row| {
            row.iter_mut().zip(&self.measures).for_each(|(slot, it)| *slot = it.get(env))
        })
    }
}
