//! EPL patterns.
//!
//! The plan is a tree of pattern operators, whose leaves include the steps, or *atoms*. A step
//! *binds* fields of its event, by copying them into the attempt's row. A *branch* is one top-level
//! alternative of the pattern.
//!
//! Each key has a [`Tree`] of *live nodes*: one for each time that an operator has been started and
//! has not yet ended. For a linear pattern, a key with few attempts has a [`list`] instead.

mod attempt;
mod eviction;
pub(crate) mod linear;
pub(crate) mod list;
mod list_to_tree;
mod matches;
mod range;
mod spans;
pub(crate) mod state;
pub(crate) mod tree;
mod update;

use portent_event::{Period, Value};
use portent_plan::{self as plan, Binding, ListBinding, Node, StepSet};
use smallvec::SmallVec;

use self::eviction::counted_operators;
use self::linear::LinearPattern;
use self::range::Range;
use self::state::PatternState;
use self::tree::{NodeHandle, Tree};
use self::update::TreeUpdate;
use super::key_context::KeyContext;
use crate::collections::each_bit;
use crate::expr::{CompiledExpr, Env, NumberExpr, Predicate, key_of, passes};

/// A compiled pattern, which all of a rule's keys share.
pub(crate) struct Pattern {
    operators: Vec<CompiledNode>,
    /// The index of the top operator in `operators`.
    root: usize,
    atoms: Vec<Atom>,
    /// Whether every branch has the form `every atom -> …`. Those opening atoms are always awaited,
    /// so they need no live nodes, and a key with no open attempt has an empty tree.
    restarts: bool,
    /// The pattern compiled for attempt lists. `None` if the pattern is not linear.
    linear: Option<LinearPattern>,
    /// Whether a new key keeps its attempts in a list, rather than a tree.
    starts_as_list: bool,
    /// A row of nulls, for an attempt that has bound nothing.
    unbound: Vec<Value>,
    /// Whether the progress of attempts is reported to the forecaster.
    reports_progress: bool,
    /// For each operator, whether each of its live nodes counts as an open attempt.
    counted: Vec<bool>,
    /// The most distinct keys that an `every-distinct` remembers.
    max_keys: usize,
}

/// A [`Node`] with its expressions compiled. Operands are indexes into [`Pattern::operators`].
enum CompiledNode {
    /// A step, as an index into [`Pattern::atoms`].
    Atom(usize),
    /// `timer:interval`, with its period in milliseconds.
    Interval(NumberExpr),
    Every {
        child: usize,
        distinct: Option<Distinct>,
    },
    Not(usize),
    FollowedBy(Vec<usize>),
    And(Vec<usize>),
    Or(Vec<usize>),
    /// `timer:within`, with its period in milliseconds. `max` is `timer:withinmax`'s match limit.
    Within {
        child: usize,
        period: NumberExpr,
        max: Option<usize>,
    },
    While {
        child: usize,
        condition: Predicate,
    },
    Repeat(Repeat),
    /// Marks the part of the pattern whose progress is reported as one attempt. `taken` has the
    /// steps that precede it, and `deadlines` the time-limit operators that bound it.
    Attempt {
        child: usize,
        taken: StepSet,
        deadlines: Vec<usize>,
    },
}

/// The keys of `every-distinct`, and for how long each is remembered.
type Distinct = (Vec<CompiledExpr>, Option<Period>);

/// A repeat, as in `[min:max] child until …`
struct Repeat {
    child: usize,
    /// The operator whose match ends the repetition, if there is an `until`.
    until: Option<usize>,
    min: usize,
    max: Option<usize>,
    /// The bound values that are collected into lists, with one item for each repetition.
    lists: Vec<ListBinding>,
}

/// One step of a pattern, compiled.
struct Atom {
    conditions: Option<Predicate>,
    /// The positions of the event's fields that must equal the values of `expected`. Waiting nodes
    /// are indexed by those values.
    correlated: Vec<usize>,
    /// For each field in `correlated`, the value that it must have. It is computed from the earlier
    /// steps when the atom starts.
    expected: Vec<CompiledExpr>,
    /// The positions of the event's fields that a condition tests for equality. An event with null
    /// in any of them cannot match.
    required: Vec<usize>,
    /// A range that a value of the event must be in, by which waiting nodes are indexed.
    range: Option<Range>,
    /// The fields that are copied from the event into the attempt's row.
    bindings: Vec<Binding>,
    /// The order in which steps are taken when one event satisfies several. Lower ranks go first.
    rank: usize,
    /// If [`Pattern::restarts`] is set and this atom begins an `every atom -> …` branch, the index
    /// of that branch in [`Pattern::operators`].
    opens: Option<usize>,
}

/// A step that the current event satisfies. These sort in the order that the steps are taken.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Satisfied {
    /// The step's [`Atom::rank`].
    rank: usize,
    /// The waiting node, or `None` for an atom that opens a branch.
    node: Option<NodeHandle>,
    step: usize,
}

impl CompiledNode {
    fn new(node: &Node) -> Self {
        match node.clone() {
            Node::Atom(atom) => Self::Atom(atom),
            Node::Interval(period) => Self::Interval(NumberExpr::new(&period)),
            Node::Every { child, distinct } => {
                let distinct = distinct.map(|it| (CompiledExpr::all(&it.keys), it.expiry));
                Self::Every { child, distinct }
            }
            Node::Not(child) => Self::Not(child),
            Node::FollowedBy(children) => Self::FollowedBy(children),
            Node::And(children) => Self::And(children),
            Node::Or(children) => Self::Or(children),
            Node::Within { child, period, max } => {
                Self::Within { child, period: NumberExpr::new(&period), max }
            }
            Node::While { child, condition } => {
                Self::While { child, condition: Predicate::new(&condition) }
            }
            Node::Repeat { child, until, min, max, lists } => {
                Self::Repeat(Repeat { child, until, min, max, lists })
            }
            Node::Attempt { child, taken, deadlines } => Self::Attempt { child, taken, deadlines },
        }
    }
}

impl Pattern {
    pub(crate) fn new(
        plan: &plan::Pattern,
        rule: &plan::Rule,
        starts_as_list: bool,
        progress: bool,
    ) -> Self {
        let branches = if plan.restarts { plan.branches() } else { Vec::new() };
        let atoms = plan.atoms.iter().enumerate().map(|(step, atom)| Atom {
            conditions: Predicate::of_all(&atom.conditions),
            correlated: atom.correlation.iter().map(|(slot, _)| *slot).collect(),
            expected: CompiledExpr::all(atom.correlation.iter().map(|(_, value)| value)),
            required: atom.conditions.iter().filter_map(|c| Some(c.as_key_equality()?.0)).collect(),
            range: Range::from_conditions(&atom.conditions),
            bindings: atom.bindings.clone(),
            rank: atom.rank,
            opens: branches.iter().copied().find(|branch| plan.atoms_under(*branch)[0] == step),
        });
        Self {
            operators: plan.nodes.iter().map(CompiledNode::new).collect(),
            root: plan.root,
            atoms: atoms.collect(),
            restarts: plan.restarts,
            linear: LinearPattern::new(plan, &rule.inputs).ok(),
            starts_as_list,
            unbound: vec![Value::Null; plan.width],
            reports_progress: progress,
            counted: counted_operators(plan),
            max_keys: rule.budget.keys,
        }
    }

    /// Puts a node in the queue of nodes that wait for `step`. `env` has its bound values.
    #[inline]
    fn enqueue(&self, tree: &mut Tree, node: usize, step: usize, env: &Env) {
        let Atom { expected, range, .. } = &self.atoms[step];
        tree.wait(node, step, &key_of(expected, env), range.as_ref().map(|range| range.span(env)));
    }

    /// Rebuilds a tree's indexes of the nodes that wait for steps.
    pub(crate) fn reindex(&self, state: &mut PatternState, key: &[Value]) {
        let PatternState::Tree(tree) = state else { return };
        let step_of = |NodeHandle { node, .. }| match self.operators[tree[node].operator()] {
            CompiledNode::Atom(step) => Some((node, step)),
            _ => None,
        };
        let waiting = Vec::from_iter(tree.alive().filter_map(step_of));
        waiting.iter().for_each(|(node, _)| tree.stop_waiting(*node));
        for (node, step) in waiting {
            let row = tree[node].row.clone();
            self.enqueue(tree, node, step, &Env { key, bound: &row, ..Env::default() });
        }
    }

    /// Whether the event in `env` satisfies `atom`, which is a branch's first step.
    #[inline]
    fn opens(&self, atom: &Atom, env: &Env) -> bool {
        passes(&atom.conditions, &Env { bound: &self.unbound, ..*env })
    }

    /// Offers an event to the tree's nodes that wait for `steps`, and opens any new attempts.
    fn offer_tree(&self, tree: &mut Tree, event: &[Value], steps: StepSet, cx: &mut KeyContext) {
        // Collect all satisfied steps before taking any, so that one event cannot take two
        // consecutive steps of an attempt.
        let env = Env { row: event, ..cx.env() };
        let satisfied = &mut cx.scratch.satisfied;
        for step in each_bit(steps) {
            let atom = &self.atoms[step];
            if atom.opens.is_some() && self.opens(atom, &env) {
                satisfied.push(Satisfied { rank: atom.rank, node: None, step });
            }
            let key: SmallVec<[&Value; 4]> =
                atom.correlated.iter().map(|slot| &event[*slot]).collect();
            let first = tree.first_waiting(step, &key);
            if first.get().is_none() || atom.required.iter().any(|slot| event[*slot].is_null()) {
                continue;
            }
            let mut try_node = |node: usize| {
                if passes(&atom.conditions, &Env { bound: &tree[node].row, ..env }) {
                    let node = Some(tree.handle(node));
                    satisfied.push(Satisfied { rank: atom.rank, node, step });
                }
            };
            cx.budget.charge(match atom.range.as_ref().map(|range| range.query(&env)) {
                None => tree.queue(first).map(try_node).count(),
                Some(Some(probe)) => tree.spans.search(first, &probe, &mut try_node),
                Some(None) => 0,
            });
        }
        if satisfied.is_empty() {
            return;
        }
        let mut satisfied = std::mem::take(satisfied);
        satisfied.sort_unstable();
        let mut update = TreeUpdate::new(self, tree, cx);
        for Satisfied { node, step, .. } in satisfied.drain(..) {
            match node {
                Some(node) => update.take_step(node, step, event),
                None => update.open_branch(step, event),
            }
        }
        update.report_progress();
        cx.scratch.satisfied = satisfied;
    }
}
