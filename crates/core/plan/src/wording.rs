//! A rule's conditions as they were written, by which its results are accounted for.

use serde::{Deserialize, Serialize};

use super::{Expr, StepSet};

#[derive(Clone, Debug, Default)]
pub struct SourceText {
    /// One for each step, or one for the stream.
    pub steps: Vec<StepText>,
    /// Conditions on what steps have bound, each tested once all of its steps are taken.
    pub links: Vec<(StepSet, ConditionText)>,
    /// The pattern, or the steps of a `CONDITION`. Empty for a stream.
    pub pattern: String,
    pub window: String,
    pub filter: Vec<ConditionText>,
    pub having: Vec<ConditionText>,
    /// What each lane takes from a row.
    pub accumulators: Vec<String>,
    /// For a join or a `match_recognize`, the parts of its row, each with its named slots.
    pub parts: Vec<(String, Vec<(String, usize)>)>,
}

#[derive(Clone, Debug)]
pub struct StepText {
    /// The type, after its tag if it has one.
    pub label: String,
    /// The same with its filter.
    pub text: String,
    pub conditions: Vec<ConditionText>,
}

/// One of the parts of a clause that must all hold.
#[derive(Clone, Debug)]
pub struct ConditionText {
    pub clause: Clause,
    pub text: String,
    pub test: Expr,
    /// The values that decide it, each with its text.
    pub terms: Vec<(String, Expr)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Clause {
    Filter,
    Pattern,
    Where,
    Having,
}

impl ConditionText {
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.terms.iter_mut().map(|(_, value)| value).chain([&mut self.test])
    }
}
