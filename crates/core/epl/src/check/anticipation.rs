//! The anticipation paper's syntax analyser: finds the sequences and intersections among the
//! patterns, and marks the part of each that is one attempt.

use portent_event::Type;
use portent_plan::{
    Attribute, ForecastSpec, Input, MatchSpec, Node, Op, Outline, OutlineStep, OutputSpec, Pattern,
    StepSet,
};

use super::Draft;
use super::scope::Scope;

/// How many fields a model reads, shared out evenly among its rule's steps.
const MAX_ATTRIBUTES: usize = 48;

impl Scope<'_, '_> {
    pub(super) fn anticipate_pattern(&self, draft: &mut Draft) {
        let MatchSpec::Pattern(pattern) = &mut draft.source else { return };
        let branches = pattern.branches();
        if draft.stage.has_state()
            || draft.output.clause.is_some()
            || !branches.iter().all(|&branch| has_attempts(pattern, branch))
        {
            return;
        }
        let steps_of = |branch: &usize| {
            pattern.atoms_under(*branch).into_iter().fold(0, |set, atom| set | 1 << atom)
        };
        let mut anticipation =
            self.anticipation(&draft.inputs[..pattern.atoms.len()], &draft.output);
        anticipation.outline.branches = branches.iter().map(steps_of).collect();
        branches.into_iter().for_each(|branch| mark_attempt(pattern, branch));
        draft.anticipation = Some(anticipation);
    }

    /// The fields of a step's event that can differ between one key's attempts.
    fn attributes(&self, step: &Input) -> impl Iterator<Item = Attribute> {
        self.fields(step.ty).iter().enumerate().filter_map(move |(slot, field)| {
            let is_number = matches!(field.ty, Type::Int | Type::Long | Type::Double);
            let is_key = step.key.as_ref().is_some_and(|key| key.contains(&slot));
            let varies = !is_key && !step.fixed_slots().any(|fixed| fixed == slot);
            (varies && (is_number || matches!(field.ty, Type::Text | Type::Bool)))
                .then(|| Attribute { name: field.name.clone(), slot, is_number })
        })
    }

    pub(super) fn anticipation(&self, steps: &[Input], output: &OutputSpec) -> ForecastSpec {
        let outline = |(n, step): (usize, &Input)| {
            let name = &self.checker.schemas[step.ty].name;
            let alone = steps.iter().filter(|other| other.ty == step.ty).count() == 1;
            OutlineStep {
                name: if alone { name.clone() } else { format!("{name}#{}", n + 1) },
                attributes: self.attributes(step).take(MAX_ATTRIBUTES / steps.len()).collect(),
            }
        };
        let needs = output.values.iter().map(|value| {
            let needed = value.walk().filter_map(|expr| match expr.op {
                Op::Field(slot) => Some(self.steps_behind(slot)),
                Op::Now => Some(0),
                _ => None,
            });
            needed.collect()
        });
        ForecastSpec {
            outline: Outline {
                steps: steps.iter().enumerate().map(outline).collect(),
                branches: vec![(0..steps.len()).fold(0, |set, step| set | 1 << step)],
                ..Outline::default()
            },
            needs: needs.collect(),
            ..ForecastSpec::default()
        }
    }
}

/// Whether a node is made of events, `->`, `and` and time limits alone.
fn is_plain(pattern: &Pattern, node: usize) -> bool {
    match &pattern.nodes[node] {
        node @ (Node::Atom(_)
        | Node::FollowedBy(_)
        | Node::And(_)
        | Node::Within { max: None, .. }) => {
            node.children().into_iter().all(|child| is_plain(pattern, child))
        }
        _ => false,
    }
}

/// Whether a branch is `every a -> plain`, `every (plain)` or `plain`, with two steps or more.
fn has_attempts(pattern: &Pattern, branch: usize) -> bool {
    let plain = match (pattern.opened_by_every(branch), &pattern.nodes[branch]) {
        (Some((_, rest)), _) => rest.iter().all(|&node| is_plain(pattern, node)),
        (None, Node::Every { child, distinct: None }) => is_plain(pattern, *child),
        (None, _) => is_plain(pattern, branch),
    };
    plain && pattern.atoms_under(branch).len() > 1
}

fn mark_attempt(pattern: &mut Pattern, branch: usize) {
    if let Some((first, rest)) = pattern.opened_by_every(branch) {
        let rest = match *rest {
            [only] => only,
            _ => push(pattern, Node::FollowedBy(rest.to_vec())),
        };
        wrap(pattern, rest, 1 << first);
        if let Node::FollowedBy(children) = &mut pattern.nodes[branch] {
            *children = vec![children[0], rest];
        }
    } else if let Node::Every { child, .. } = pattern.nodes[branch] {
        wrap(pattern, child, 0);
    } else {
        wrap(pattern, branch, 0);
    }
}

fn push(pattern: &mut Pattern, node: Node) -> usize {
    pattern.nodes.push(node);
    pattern.nodes.len() - 1
}

/// Puts an attempt in a node's place, with that node as its child.
fn wrap(pattern: &mut Pattern, node: usize, taken: StepSet) {
    let child = push(pattern, pattern.nodes[node].clone());
    pattern.nodes[node] = Node::Attempt { child, taken, deadlines: deadlines(pattern, child) };
}

/// The guards that last until the node is complete.
fn deadlines(pattern: &Pattern, node: usize) -> Vec<usize> {
    match &pattern.nodes[node] {
        Node::Within { child, .. } => [vec![node], deadlines(pattern, *child)].concat(),
        Node::FollowedBy(children) => deadlines(pattern, children[children.len() - 1]),
        _ => Vec::new(),
    }
}
