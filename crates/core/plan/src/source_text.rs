//! A rule's conditions as they were written, which evidence and explanations quote.

use crate::expr::Expr;
use crate::pattern::StepSet;

/// The parts of a rule's source that are shown to users.
#[derive(Clone, Debug, Default)]
pub struct SourceText {
    /// The text of each step. A rule that reads a plain stream has one entry, for that stream.
    pub steps: Vec<StepText>,
    /// Conditions that read several steps, each with the set of those steps.
    pub links: Vec<(StepSet, ConditionText)>,
    /// The text of the pattern, or of the steps of a `CONDITION`. Empty if the rule has neither.
    pub pattern: String,
    /// The windows, such as `#time(5 sec)`.
    pub window: String,
    /// The conditions that `where` joins with `and`.
    pub filter: Vec<ConditionText>,
    /// The conditions that `having` joins with `and`.
    pub having: Vec<ConditionText>,
    /// The text of each accumulator's argument.
    pub accumulators: Vec<String>,
    /// For a join or a `match_recognize`, the parts of its row: each stream's name, with the name
    /// and slot of each of its fields.
    pub parts: Vec<(String, Vec<(String, usize)>)>,
}

/// The source text of one step of a pattern or `CONDITION`.
#[derive(Clone, Debug)]
pub struct StepText {
    /// The event type, after the tag if there is one: `a=Door`.
    pub name: String,
    /// The step's `name` followed by its filter: `a=Door(open)`.
    pub text: String,
    /// The conditions of the filter, all of which must hold.
    pub conditions: Vec<ConditionText>,
}

/// One operand of a clause's top-level `and`, as source text and as compiled expressions.
#[derive(Clone, Debug)]
pub struct ConditionText {
    /// The clause that the condition is in.
    pub clause: Clause,
    /// The condition as it was written.
    pub text: String,
    /// The compiled condition.
    pub test: Expr,
    /// The condition's operands, each with its text.
    pub terms: Vec<(String, Expr)>,
}

/// Where in a rule a condition stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clause {
    /// In the parentheses after an event type.
    Filter,
    /// In a pattern's `while` guard.
    Pattern,
    /// In `where`.
    Where,
    /// In `having`.
    Having,
}

impl ConditionText {
    /// The condition and its operands, for rewriting.
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.terms.iter_mut().map(|(_, value)| value).chain([&mut self.test])
    }
}
