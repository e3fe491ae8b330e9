//! Forecasting of rules that have steps: finds the patterns that are sequences or conjunctions, and
//! marks the part of each that is one attempt.
//!
//! A *branch* is one operand of a pattern's top-level `or`, or else the whole pattern.

use std::collections::VecDeque;

use portent_event::Type;
use portent_plan::{
    Attribute, Automaton, Expr, ForecastSpec, Input, MAX_STEPS, MatchSpec, Node, Op, OutlineStep,
    OutputSpec, Pattern, Recognize, Rule, RuleOutline, StepSet,
};

use crate::analyze::RulePlanner;
use crate::analyze::build::step_set;
use crate::analyze::forecast::fixed_slots;

/// The most event fields that a rule's forecast model reads, divided evenly among the steps.
const MAX_ATTRIBUTES: usize = 48;

impl RulePlanner<'_, '_> {
    /// Makes a pattern rule forecastable, if each branch is a sequence or conjunction of steps.
    pub(crate) fn forecast_pattern(&self, draft: &mut Rule) {
        let MatchSpec::Pattern(pattern) = &mut draft.matching else { return };
        let branches = pattern.branches();
        if draft.windowing.has_state()
            || draft.output.clause.is_some()
            || !branches.iter().all(|&branch| is_forecastable_branch(pattern, branch))
        {
            return;
        }
        let steps_of = |branch: &usize| step_set(pattern.atoms_under(*branch));
        let mut forecast_spec =
            self.forecast_spec(&draft.inputs[..pattern.atoms.len()], &draft.output);
        forecast_spec.outline.branches = branches.iter().map(steps_of).collect();
        branches.into_iter().for_each(|branch| mark_attempt(pattern, branch));
        draft.forecast_spec = Some(forecast_spec);
    }

    /// The fields of a step's event that the forecast model may learn from: numbers, strings and
    /// booleans that are neither part of the key nor fixed by the filter.
    fn attributes(&self, step: &Input) -> impl Iterator<Item = Attribute> {
        self.cx.fields(step.ty).iter().enumerate().filter_map(move |(slot, field)| {
            let is_number = matches!(field.ty, Type::Int | Type::Long | Type::Double);
            let is_key = step.key.as_ref().is_some_and(|key| key.contains(&slot));
            let varies = !is_key && !fixed_slots(step).any(|fixed| fixed == slot);
            (varies && (is_number || matches!(field.ty, Type::Text | Type::Bool)))
                .then(|| Attribute { name: field.name.clone(), slot, is_number })
        })
    }

    /// Builds the forecast spec for a rule that matches once all of `steps` have been taken.
    pub(crate) fn forecast_spec(&self, steps: &[Input], output: &OutputSpec) -> ForecastSpec {
        let outline = |(n, step): (usize, &Input)| {
            let name = &self.cx.env.schemas[step.ty].name;
            let alone = steps.iter().filter(|other| other.ty == step.ty).count() == 1;
            OutlineStep {
                name: if alone { name.clone() } else { format!("{name}#{}", n + 1) },
                attributes: self.attributes(step).take(MAX_ATTRIBUTES / steps.len()).collect(),
            }
        };
        let needs = output.values.iter().map(|value| {
            let needed = value.walk().filter_map(|expr| match expr.op {
                Op::Field(slot) => Some(self.row().steps_filling(slot)),
                Op::Now => Some(0),
                _ => None,
            });
            needed.collect()
        });
        let branches = vec![step_set(0..steps.len())];
        let steps = steps.iter().enumerate().map(outline).collect();
        let outline = RuleOutline { steps, branches, ..RuleOutline::default() };
        ForecastSpec { outline, column_dependencies: needs.collect(), ..ForecastSpec::default() }
    }

    /// The forecast spec of a `match_recognize`, with a step for each position of its automaton.
    /// `None` if it has only one position, or more than `MAX_STEPS`.
    pub(crate) fn forecast_recognize(
        &self,
        input: &Input,
        recognize: &Recognize,
        output: &OutputSpec,
    ) -> Option<ForecastSpec> {
        let positions = &recognize.automaton.positions;
        (2..=MAX_STEPS).contains(&positions.len()).then_some(())?;
        let steps_of = |variable| {
            (0..positions.len()).filter(move |step| positions[*step].variable == variable)
        };
        let partition = recognize.partition.iter().filter_map(Expr::as_field);
        let key = Some(partition.chain(input.key.iter().flatten().copied()).collect());
        let steps = vec![Input { key, ..input.clone() }; positions.len()];
        let mut forecast_spec = self.forecast_spec(&steps, &OutputSpec::of_fields(&[]));
        for (number, step) in forecast_spec.outline.steps.iter_mut().enumerate() {
            let variable = positions[number].variable;
            let name = self.row().tags[variable].name;
            let copy = steps_of(variable).filter(|other| *other <= number).count();
            let is_alone = steps_of(variable).count() == 1;
            step.name = if is_alone { name.to_owned() } else { format!("{name}#{copy}") };
        }
        forecast_spec.outline.branches = shortest_matches(&recognize.automaton);
        let need = |expr: &Expr| match expr.op {
            Op::Field(slot)
                if let Some(tagged) = self.row().field_in(slot).filter(|tagged| !tagged.listed) =>
            {
                Some(step_set(steps_of(tagged.tag)))
            }
            Op::Field(_) | Op::Now | Op::Aggregate { .. } => Some(0),
            _ => None,
        };
        let needs = output.values.iter().map(|value| {
            let measures = value.fields().flat_map(|slot| recognize.measures[slot].walk());
            let reads_clock = value.contains(|op| *op == Op::Now);
            measures.filter_map(need).chain(reads_clock.then_some(0)).collect()
        });
        Some(ForecastSpec { column_dependencies: needs.collect(), ..forecast_spec })
    }
}

/// Whether a node is made of events, `->`, `and` and time limits alone.
fn is_plain(pattern: &Pattern, node: usize) -> bool {
    use Node::{And, Atom, FollowedBy, Within};
    let node = &pattern.nodes[node];
    matches!(node, Atom(_) | FollowedBy(_) | And(_) | Within { max: None, .. })
        && node.children().into_iter().all(|child| is_plain(pattern, child))
}

/// Whether a branch's attempts can be forecast: it is `every a -> P`, `every (P)` or `P`, where `P`
/// [is plain](is_plain), and has two steps or more.
fn is_forecastable_branch(pattern: &Pattern, branch: usize) -> bool {
    let plain = match (pattern.opened_by_every(branch), &pattern.nodes[branch]) {
        (Some((_, rest)), _) => rest.iter().all(|&node| is_plain(pattern, node)),
        (None, Node::Every { child, distinct: None }) => is_plain(pattern, *child),
        (None, _) => is_plain(pattern, branch),
    };
    plain && pattern.atoms_under(branch).len() > 1
}

/// Wraps the part of a branch that is one attempt in a [`Node::Attempt`].
fn mark_attempt(pattern: &mut Pattern, branch: usize) {
    if let Some((first, rest)) = pattern.opened_by_every(branch) {
        let rest = match *rest {
            [only] => only,
            _ => push_node(pattern, Node::FollowedBy(rest.to_vec())),
        };
        wrap_in_attempt(pattern, rest, 1 << first);
        if let Node::FollowedBy(children) = &mut pattern.nodes[branch] {
            *children = vec![children[0], rest];
        }
    } else if let Node::Every { child, .. } = pattern.nodes[branch] {
        wrap_in_attempt(pattern, child, 0);
    } else {
        wrap_in_attempt(pattern, branch, 0);
    }
}

fn push_node(pattern: &mut Pattern, node: Node) -> usize {
    pattern.nodes.push(node);
    pattern.nodes.len() - 1
}

/// Replaces a node with a [`Node::Attempt`] that has the node as its child. `taken` has the steps
/// that are already taken when the node starts.
fn wrap_in_attempt(pattern: &mut Pattern, node: usize, taken: StepSet) {
    let child = push_node(pattern, pattern.nodes[node].clone());
    pattern.nodes[node] = Node::Attempt { child, taken, deadlines: deadlines(pattern, child) };
}

/// The `timer:within` nodes whose guard lasts until `node` is complete, so that their expiry ends
/// the whole attempt.
fn deadlines(pattern: &Pattern, node: usize) -> Vec<usize> {
    match &pattern.nodes[node] {
        Node::Within { child, .. } => [vec![node], deadlines(pattern, *child)].concat(),
        Node::FollowedBy(children) => deadlines(pattern, children[children.len() - 1]),
        _ => Vec::new(),
    }
}

/// The branches of a `match_recognize` for the forecaster: for each start position, the set of
/// positions on a shortest path to a match. The automaton must have 64 positions at most.
fn shortest_matches(automaton: &Automaton) -> Vec<StepSet> {
    let from = |start: &usize| {
        let (mut queue, mut seen) = (VecDeque::from([(*start, 1 << start)]), 1_u64 << start);
        while let Some((at, taken)) = queue.pop_front() {
            if automaton.positions[at].is_final {
                return Some(taken);
            }
            let unseen = automaton.positions[at].next.iter().filter(|next| seen & 1 << **next == 0);
            queue.extend(unseen.map(|next| (*next, taken | 1 << next)));
            seen |= step_set(automaton.positions[at].next.iter().copied());
        }
        None
    };
    automaton.starts.iter().filter_map(from).collect()
}
