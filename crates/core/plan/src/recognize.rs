//! `match_recognize`: a regular expression over consecutive rows. Its *variables* name the kinds of
//! row, and its *measures* are the values that a match outputs.

use portent_event::Period;

use crate::expr::Expr;
use crate::expr::aggregate::AccumulatorSpec;
use crate::window::Prior;

/// The plan of a `match_recognize` clause. Pattern variables are numbered in written order.
#[derive(Clone, Debug)]
pub struct Recognize {
    /// `partition by`, without the fields that have become the rule's key.
    pub partition: Vec<Expr>,
    /// The `pattern` clause, compiled to a state machine.
    pub automaton: Automaton,
    /// Each variable's `define` condition, if it has one. It reads the event, and the values that
    /// the attempt has captured.
    pub conditions: Vec<Option<Expr>>,
    /// The values that `prev` reads from earlier rows. Their slots follow the event's fields.
    pub previous: Vec<Prior>,
    /// The fields that conditions and measures read from matched rows.
    pub captures: Vec<Capture>,
    /// How many slots the captures fill.
    pub width: usize,
    /// The accumulators of the measures, each with the variable whose rows it takes.
    pub accumulators: Vec<(usize, AccumulatorSpec)>,
    /// The expressions of the `measures` clause, which give a match's row. They read the captured
    /// values through [`Op::Field`](crate::Op::Field).
    pub measures: Vec<Expr>,
    /// `all matches`: report every overlapping match, not just the one that the quantifiers prefer.
    pub all_matches: bool,
    /// Where matching resumes after a match.
    pub skip: AfterMatchSkip,
    /// `interval`: how long after its first row a match is reported.
    pub interval: Option<Period>,
    /// `or terminated`: report a match that cannot grow any more without waiting for `interval`.
    pub or_terminated: bool,
    /// The `#time` window that a match must fit in.
    pub within: Option<Period>,
    /// The `#length` window that a match must fit in.
    pub length: Option<usize>,
}

/// The pattern as a nondeterministic state machine, with a state for each occurrence of a variable
/// (a Glushkov automaton). Every move consumes a row.
#[derive(Clone, Debug, Default)]
pub struct Automaton {
    /// The states, in written order.
    pub positions: Vec<AutomatonPosition>,
    /// The positions at which a match may begin, in order of preference.
    pub starts: Vec<usize>,
}

/// A state of the automaton: one occurrence of a variable, which takes one row.
#[derive(Clone, Debug)]
pub struct AutomatonPosition {
    /// The variable whose condition the row must meet.
    pub variable: usize,
    /// The positions that may take the next row, in order of preference.
    pub next: Vec<usize>,
    /// Whether a match may end here.
    pub is_final: bool,
}

/// Copies a field of the rows that a pattern variable matches into a slot of the attempt.
#[derive(Clone, Copy, Debug)]
pub struct Capture {
    /// The pattern variable's number.
    pub variable: usize,
    /// The slot of the event to copy from. With `None`, the capture only records that the variable
    /// has matched a row.
    pub field: Option<usize>,
    /// Whether the slot gets a list from all the variable's rows, rather than the last row's value.
    pub is_list: bool,
    /// The attempt's slot to copy into.
    pub slot: usize,
}

/// `after match skip …`: where matching resumes after a match.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterMatchSkip {
    /// Matching resumes after the match's last row, so that matches never overlap.
    PastLastRow,
    /// Matching resumes after the match's first row.
    ToNextRow,
    /// Nothing is skipped: every open attempt goes on.
    ToCurrentRow,
}
