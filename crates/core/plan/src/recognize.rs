//! `match_recognize`: a regular expression over consecutive rows.

use std::collections::VecDeque;

use portent_event::Period;
use serde::Serialize;

use super::{AccumulatorSpec, Expr, Prior, StepSet};

#[derive(Clone, Debug, Serialize)]
pub struct Recognize {
    /// Empty also where the placement has made it needless.
    pub partition: Vec<Expr>,
    pub automaton: Automaton,
    /// Each variable's, on the event and what the match has bound.
    pub conditions: Vec<Option<Expr>>,
    /// The values of `prev`, in slots that follow the event's own.
    pub previous: Vec<Prior>,
    pub captures: Vec<Capture>,
    /// How many slots the captures fill.
    pub width: usize,
    /// The measures' aggregates, each over the rows of one variable.
    pub accumulators: Vec<(usize, AccumulatorSpec)>,
    /// They make the row.
    pub measures: Vec<Expr>,
    pub all_matches: bool,
    pub skip: Skip,
    pub interval: Option<Period>,
    pub or_terminated: bool,
    /// The window that a match must fit in.
    pub within: Option<Period>,
    pub length: Option<usize>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Automaton {
    pub positions: Vec<Position>,
    /// Where a match may begin, the preferred first.
    pub starts: Vec<usize>,
}

/// A place in the pattern that takes a row.
#[derive(Clone, Debug, Serialize)]
pub struct Position {
    pub variable: usize,
    /// Where the next row may go, the preferred first.
    pub next: Vec<usize>,
    pub is_final: bool,
}

/// Fills a slot from a variable's last row, or with a list from all of them.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Capture {
    pub variable: usize,
    /// With none, it records that there is a row.
    pub field: Option<usize>,
    pub is_list: bool,
    pub slot: usize,
}

/// Where matching goes on after a match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Skip {
    PastLastRow,
    ToNextRow,
    ToCurrentRow,
}

impl Automaton {
    /// Whether a wanted position can be reached from these, by way of none that is barred.
    pub fn reaches(
        &self,
        from: &[usize],
        is_wanted: impl Fn(&Position) -> bool,
        is_barred: impl Fn(&Position) -> bool,
    ) -> bool {
        let (mut pending, mut seen) = (from.to_vec(), vec![false; self.positions.len()]);
        while let Some(number) = pending.pop() {
            let position = &self.positions[number];
            if !std::mem::replace(&mut seen[number], true) && !is_barred(position) {
                if is_wanted(position) {
                    return true;
                }
                pending.extend(&position.next);
            }
        }
        false
    }

    /// Whether every match has a row for the variable.
    pub fn always_takes(&self, variable: usize) -> bool {
        !self.reaches(&self.starts, |it| it.is_final, |it| it.variable == variable)
    }

    /// For each way to begin, the positions of a shortest match. There must be 64 at most.
    pub fn shortest_matches(&self) -> Vec<StepSet> {
        let from = |start: &usize| {
            let (mut ways, mut seen) = (VecDeque::from([(*start, 1 << start)]), 1_u64 << start);
            while let Some((at, taken)) = ways.pop_front() {
                if self.positions[at].is_final {
                    return Some(taken);
                }
                let unseen = self.positions[at].next.iter().filter(|next| seen & 1 << **next == 0);
                ways.extend(unseen.map(|next| (*next, taken | 1 << next)));
                seen |= self.positions[at].next.iter().fold(0, |set, next| set | 1 << next);
            }
            None
        };
        self.starts.iter().filter_map(from).collect()
    }
}
