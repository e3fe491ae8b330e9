//! `match_recognize`: a regular expression over consecutive rows.

use portent_event::Period;
use serde::Serialize;

use super::{Expr, Lane, Prior};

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
    pub lanes: Vec<(usize, Lane)>,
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
