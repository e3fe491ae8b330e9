use portent_event::Period;
use serde::Serialize;

use super::Expr;

/// A bit for each step of a rule.
pub type StepSet = u64;

/// How many steps a pattern or a `CONDITION` may have.
pub const MAX_STEPS: usize = StepSet::BITS as usize;

/// A tree of operators over a flat row, which has a slot for each tagged field that is read.
#[derive(Clone, Debug, Serialize)]
pub struct Pattern {
    pub nodes: Vec<Node>,
    pub root: usize,
    pub atoms: Vec<Atom>,
    pub width: usize,
    /// Whether each branch is `every atom` or `every atom -> …`, and so changes only by its attempts.
    pub restarts: bool,
}

/// Children are positions in [`Pattern::nodes`]. Periods are in milliseconds.
#[derive(Clone, Debug, Serialize)]
pub enum Node {
    Atom(usize),
    Interval(Expr),
    Every {
        child: usize,
        distinct: Option<Distinct>,
    },
    Not(usize),
    FollowedBy(Vec<usize>),
    And(Vec<usize>),
    Or(Vec<usize>),
    Within {
        child: usize,
        period: Expr,
        max: Option<usize>,
    },
    While {
        child: usize,
        condition: Expr,
    },
    Repeat {
        child: usize,
        until: Option<usize>,
        min: usize,
        max: Option<usize>,
        lists: Vec<ListBinding>,
    },
    /// Marks what is forecast as one attempt, and changes no match.
    Attempt {
        child: usize,
        /// The steps that were taken before this node starts.
        taken: StepSet,
        /// The guards whose time limit ends the whole attempt.
        deadlines: Vec<usize>,
    },
}

/// Gathers slot `item` of each repetition that has slot `present` set into a list in slot `list`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct ListBinding {
    pub present: usize,
    pub item: usize,
    pub list: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Distinct {
    pub keys: Vec<Expr>,
    pub expiry: Option<Period>,
}

/// What a pattern asks of one event, beyond its input's filter.
#[derive(Clone, Debug, Serialize)]
pub struct Atom {
    /// Conditions that read earlier steps.
    pub conditions: Vec<Expr>,
    /// The equalities among them, as a slot of the event and its value. Attempts are indexed by these.
    pub correlation: Vec<(usize, Expr)>,
    pub bindings: Vec<Binding>,
    /// When one event satisfies several atoms, lower ranks go first.
    pub rank: usize,
}

/// Copies a field of a step's event into the row. With no field, it records that the step was taken.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Binding {
    pub field: Option<usize>,
    pub slot: usize,
}

/// The `CONDITION` form: each key has at most one attempt open.
#[derive(Clone, Debug, Serialize)]
pub struct Steps {
    pub steps: Vec<Step>,
    /// Conditions on the row that tie steps together, each tested once all of its steps are taken.
    pub links: Vec<(StepSet, Expr)>,
    pub within: Option<Period>,
    pub width: usize,
}

#[derive(Clone, Debug, Serialize)]
pub struct Step {
    /// The steps that must come before it.
    pub after: StepSet,
    pub bindings: Vec<Binding>,
}

impl Node {
    pub fn children(&self) -> Vec<usize> {
        match self {
            Self::Atom(_) | Self::Interval(_) => Vec::new(),
            Self::FollowedBy(children) | Self::And(children) | Self::Or(children) => {
                children.clone()
            }
            Self::Repeat { child, until, .. } => std::iter::once(*child).chain(*until).collect(),
            Self::Every { child, .. }
            | Self::Not(child)
            | Self::Within { child, .. }
            | Self::While { child, .. }
            | Self::Attempt { child, .. } => vec![*child],
        }
    }
}

impl Pattern {
    /// The atoms at or under a node, in the order they are written.
    pub fn atoms_under(&self, node: usize) -> Vec<usize> {
        match &self.nodes[node] {
            Node::Atom(atom) => vec![*atom],
            other => {
                other.children().into_iter().flat_map(|child| self.atoms_under(child)).collect()
            }
        }
    }

    /// The operands of a top-level `or`, or else the whole pattern.
    pub fn branches(&self) -> Vec<usize> {
        match &self.nodes[self.root] {
            Node::Or(children) => children.clone(),
            _ => vec![self.root],
        }
    }

    /// Splits `every atom -> rest…` into the atom and the rest.
    pub fn opened_by_every(&self, node: usize) -> Option<(usize, &[usize])> {
        let Node::FollowedBy(children) = &self.nodes[node] else { return None };
        let Node::Every { child, .. } = &self.nodes[children[0]] else { return None };
        let Node::Atom(atom) = self.nodes[*child] else { return None };
        Some((atom, &children[1..]))
    }
}
