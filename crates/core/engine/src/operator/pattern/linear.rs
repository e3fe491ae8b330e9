//! Decides whether a pattern is *linear*, so that its attempts fit an
//! [`AttemptList`](super::list::AttemptList), and compiles its steps for such a list.
//!
//! A linear pattern has one or more *branches* (alternatives). Each is a sequence of *legs*, joined
//! by `->`. A leg is one step (an *atom*), or an `and` of steps.

use portent_event::Period;
use portent_plan::{self as plan, Binding, Expr, Input, Node, Op, StepSet};

use crate::collections::each_bit;
use crate::expr::Predicate;

/// A pattern whose every branch is `every step -> leg -> …`. Each time limit must be constant,
/// cover whole legs, and be inside no other.
pub(crate) struct LinearPattern {
    pub(super) steps: Vec<LinearStep>,
    /// The steps that open an attempt.
    pub(super) openers: StepSet,
    /// For each pattern operator, the steps in its subtree.
    pub(super) under: Vec<StepSet>,
}

/// One compiled step of a linear pattern.
#[derive(Default)]
pub(super) struct LinearStep {
    /// The steps of all legs before this step's leg.
    pub(super) earlier_legs: StepSet,
    /// The steps of the next leg. Empty in the last leg.
    pub(super) next: StepSet,
    /// The time limit of the next leg.
    pub(super) next_limit: TimeLimit,
    /// Whether this step's leg is under a time limit that lasts until the attempt is complete.
    pub(super) has_final_limit: bool,
    /// The positions in the match's row that this step fills, each with the source of its value.
    pub(super) bindings: Vec<(usize, BoundFrom)>,
    /// The step's conditions, except equalities between a key field and the same field of an
    /// earlier step. Those always hold within one key, unless the key is null.
    pub(super) conditions: Option<Predicate>,
}

/// A leg's time limit.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum TimeLimit {
    #[default]
    None,
    /// A time limit of this length starts with the leg.
    Starts(Period),
    /// The leg is still under the time limit that an earlier leg started.
    Continues,
}

/// Where a bound value is read from. Values that are part of the rule's key are not stored again.
#[derive(Clone, Copy)]
pub(super) enum BoundFrom {
    /// The part of the rule's key at this index.
    Key(usize),
    /// The constant `true`, which only records that the step was taken.
    Presence,
    /// The event's `field`, which the attempt stores at `index` in its `values`.
    Kept { field: usize, index: usize },
}

/// A leg's steps and its time limit.
type Leg = (StepSet, TimeLimit);

impl LinearPattern {
    /// Compiles a linear pattern. If the pattern is not linear, the error says why.
    pub(crate) fn new(plan: &plan::Pattern, inputs: &[Input]) -> Result<Self, &'static str> {
        const NOT_A_SEQUENCE: &str = "the pattern is not of the form `every a -> b -> ...`";
        let steps_under = |node| plan.atoms_under(node).iter().fold(0, |set, atom| set | 1 << atom);
        let mut linear = Self {
            steps: plan.atoms.iter().map(|_| LinearStep::default()).collect(),
            openers: 0,
            under: (0..plan.nodes.len()).map(steps_under).collect(),
        };
        for branch in plan.restarts.then(|| plan.branches()).ok_or(NOT_A_SEQUENCE)? {
            let Node::FollowedBy(children) = &plan.nodes[branch] else {
                return Err(NOT_A_SEQUENCE);
            };
            // Accept only a `->` with two operands. The compiler regroups `every a -> b -> c` as
            // `every a -> (b -> c)` in a rule that can be forecast. Otherwise the pattern tree
            // counts each later operand as an attempt with its own age, which an attempt list
            // cannot represent.
            let &[opener, rest] = &**children else { return Err(NOT_A_SEQUENCE) };
            let mut legs = vec![(linear.under[opener], TimeLimit::None)];
            linear.openers |= legs[0].0;
            linear.add_legs(plan, rest, &mut legs).ok_or(
                "the pattern has more than steps, `and` and constant time limits that do not nest",
            )?;
            linear.link_legs(&legs);
            linear
                .compile_steps(plan, inputs, linear.under[branch])
                .ok_or("two steps share a tag")?;
        }
        Ok(linear)
    }

    /// Appends the legs under `node`. `None` if that part of the pattern is not linear.
    fn add_legs(&self, plan: &plan::Pattern, node: usize, legs: &mut Vec<Leg>) -> Option<()> {
        let is_atom = |node: &usize| matches!(plan.nodes[*node], Node::Atom(_));
        match &plan.nodes[node] {
            Node::Atom(_) => legs.push((self.under[node], TimeLimit::None)),
            Node::And(operands) if operands.iter().all(is_atom) => {
                legs.push((self.under[node], TimeLimit::None))
            }
            Node::Attempt { child, .. } => self.add_legs(plan, *child, legs)?,
            Node::FollowedBy(children) => {
                children.iter().try_for_each(|child| self.add_legs(plan, *child, legs))?
            }
            Node::Within { child, period, max: None } => {
                let first = legs.len();
                let period_ms = period.as_const()?.as_double()?.round() as i64;
                self.add_legs(plan, *child, legs)?;
                let is_nested = legs[first..].iter().any(|(_, limit)| *limit != TimeLimit::None);
                if period_ms <= 0 || is_nested {
                    return None;
                }
                legs[first..].iter_mut().for_each(|(_, limit)| *limit = TimeLimit::Continues);
                legs[first].1 = TimeLimit::Starts(Period::from_millis(period_ms));
            }
            _ => return None,
        }
        Some(())
    }

    /// Initialises each step in a branch's `legs` with the steps of earlier legs, and with the
    /// steps and time limit of the next leg.
    fn link_legs(&mut self, legs: &[Leg]) {
        let mut after = 0;
        for (number, &(steps, limit)) in legs.iter().enumerate() {
            let later = &legs[number + 1..];
            let (next, next_limit) = later.first().copied().unwrap_or_default();
            let has_final_limit = limit != TimeLimit::None
                && later.iter().all(|(_, limit)| *limit == TimeLimit::Continues);
            for step in each_bit(steps) {
                let blank = LinearStep::default();
                self.steps[step] =
                    LinearStep { earlier_legs: after, next, next_limit, has_final_limit, ..blank };
            }
            after |= steps;
        }
    }

    /// Compiles the bindings and conditions of a branch's steps. `None` if two of them share a tag.
    fn compile_steps(
        &mut self,
        plan: &plan::Pattern,
        inputs: &[Input],
        branch: StepSet,
    ) -> Option<()> {
        let (mut is_bound, mut indexes) = (vec![false; plan.width], 0..);
        for step in each_bit(branch) {
            for &Binding { field, slot } in &plan.atoms[step].bindings {
                if std::mem::replace(&mut is_bound[slot], true) {
                    return None;
                }
                let part = inputs[step].key.iter().flatten().position(|key| field == Some(*key));
                let from = match (field, part) {
                    (None, _) => BoundFrom::Presence,
                    (_, Some(part)) => BoundFrom::Key(part),
                    (Some(field), None) => BoundFrom::Kept { field, index: indexes.next()? },
                };
                self.steps[step].bindings.push((slot, from));
            }
            let conditions = plan.atoms[step].conditions.iter();
            let needed = conditions.filter(|it| !self.is_implied_by_key(it, step, &inputs[step]));
            self.steps[step].conditions = Predicate::of_all(needed);
        }
        Some(())
    }

    /// Whether a condition only tests that a key field of this step's event equals the same key
    /// field of an earlier step's event. Within one key, such a condition is redundant.
    fn is_implied_by_key(&self, condition: &Expr, step: usize, input: &Input) -> bool {
        let Some((field, value)) = condition.as_key_equality() else { return false };
        let mut earlier =
            each_bit(self.steps[step].earlier_legs).flat_map(|step| &self.steps[step].bindings);
        let key = input.key.as_deref().unwrap_or_default();
        earlier.any(|&(slot, from)| {
            value.op == Op::Bound(slot)
                && matches!(from, BoundFrom::Key(part) if key.get(part) == Some(&field))
        })
    }
}
