//! Event patterns: `pattern [...]`, and the simpler `CONDITION` form.

use portent_event::Period;

use crate::expr::Expr;

/// A set of a rule's steps, with bit `i` for step `i`.
pub type StepSet = u64;

/// How many steps a pattern or a `CONDITION` may have.
pub const MAX_STEPS: usize = StepSet::BITS as usize;

/// A tree of pattern operators. A match is a flat row, with a slot for each tagged field that is
/// read.
#[derive(Clone, Debug, Default)]
pub struct Pattern {
    /// The tree's nodes, which refer to one another by position in this list.
    pub nodes: Vec<Node>,
    /// The root's position in `nodes`.
    pub root: usize,
    /// The steps, in written order. Atom `i` takes the events of the rule's input `i`.
    pub atoms: Vec<Atom>,
    /// How many slots a match has.
    pub width: usize,
    /// Whether each top-level branch is `every atom` or `every atom -> …`. Any event for that atom
    /// then starts a new attempt, and open attempts are the pattern's only state.
    pub restarts: bool,
}

/// A pattern operator. Children are positions in [`Pattern::nodes`]. Periods are in milliseconds.
#[derive(Clone, Debug)]
pub enum Node {
    /// One event, as a position in [`Pattern::atoms`].
    Atom(usize),
    /// `timer:interval(period)`
    Interval(Expr),
    /// `every child`
    Every {
        /// The operand, which is started again each time it ends.
        child: usize,
        /// Set for `every-distinct`.
        distinct: Option<Distinct>,
    },
    /// `not child`
    Not(usize),
    /// `a -> b -> …`
    FollowedBy(Vec<usize>),
    /// `a and b and …`
    And(Vec<usize>),
    /// `a or b or …`
    Or(Vec<usize>),
    /// `child where timer:within(period)`, or `timer:withinmax(period, max)`
    Within {
        /// The guarded operand.
        child: usize,
        /// The time after which the operand is stopped.
        period: Expr,
        /// The number of matches after which the operand is stopped.
        max: Option<usize>,
    },
    /// `child while (condition)`
    While {
        /// The guarded operand.
        child: usize,
        /// The condition that each of the operand's matches must meet. The operand is stopped when
        /// one fails it.
        condition: Expr,
    },
    /// `[min:max] child until …`
    Repeat {
        /// The repeated operand.
        child: usize,
        /// The operand that ends the repetition.
        until: Option<usize>,
        /// The fewest repetitions that the pattern needs in order to match.
        min: usize,
        /// The most repetitions whose events are collected. `None` for no limit.
        max: Option<usize>,
        /// The lists that collect the repeated tags' fields.
        lists: Vec<ListBinding>,
    },
    /// Marks a subtree whose progress is reported to the forecaster as one attempt. It does not
    /// affect what the pattern matches.
    Attempt {
        /// The root of the subtree that forms the attempt.
        child: usize,
        /// The steps that were taken before this node starts.
        taken: StepSet,
        /// The positions of the `timer:within` nodes whose time limit ends the whole attempt.
        deadlines: Vec<usize>,
    },
}

/// In a repetition such as `[3] a=Door`, collects one field of the repeated events into a list.
#[derive(Clone, Copy, Debug)]
pub struct ListBinding {
    /// The slot that is set if the current repetition has an event for the tag.
    pub present: usize,
    /// The slot that holds the field's value in the current repetition.
    pub item: usize,
    /// The slot that receives the list of the field's values from all repetitions.
    pub list: usize,
}

/// The arguments of `every-distinct`.
#[derive(Clone, Debug)]
pub struct Distinct {
    /// A match is dropped if an earlier match had the same values for these expressions.
    pub keys: Vec<Expr>,
    /// How long the values of `keys` are remembered. `None` means for ever.
    pub expiry: Option<Period>,
}

/// One step of a pattern: the conditions that its event must meet beyond the input's filter, and
/// the fields that are kept from it.
#[derive(Clone, Debug)]
pub struct Atom {
    /// The conditions on this step's event that also read the events of earlier steps.
    pub conditions: Vec<Expr>,
    /// The equalities among the conditions, each as a slot of the event and the value that it must
    /// have. Waiting attempts are indexed by these.
    pub correlation: Vec<(usize, Expr)>,
    /// The fields that are copied from the event into the row.
    pub bindings: Vec<Binding>,
    /// If an event satisfies several atoms, those with a lower rank get it first.
    pub rank: usize,
}

/// Copies a field of a step's event into the row.
#[derive(Clone, Copy, Debug)]
pub struct Binding {
    /// The event's slot to copy from. With `None`, only records that the step was taken.
    pub field: Option<usize>,
    /// The row's slot to copy into.
    pub slot: usize,
}

/// A sequence of steps in the `CONDITION` form. Unlike a pattern, it has at most one open attempt
/// for each key.
#[derive(Clone, Debug)]
pub struct Steps {
    /// The steps, in written order. Step `i` takes the events of the rule's input `i`.
    pub steps: Vec<Step>,
    /// Conditions that read several steps, each with the set of those steps. A condition is tested
    /// once all of them have been taken.
    pub links: Vec<(StepSet, Expr)>,
    /// The time limit of an attempt.
    pub within: Option<Period>,
    /// How many slots a match has.
    pub width: usize,
}

/// One step of a `CONDITION`.
#[derive(Clone, Debug)]
pub struct Step {
    /// The steps that must be taken before this one.
    pub after: StepSet,
    /// The fields that are copied from the event into the row.
    pub bindings: Vec<Binding>,
}

impl Node {
    /// The positions of the node's operands.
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
            other => other.children().into_iter().flat_map(|it| self.atoms_under(it)).collect(),
        }
    }

    /// The nodes that are operands of a top-level `or`, or else just the root.
    pub fn branches(&self) -> Vec<usize> {
        match &self.nodes[self.root] {
            Node::Or(children) => children.clone(),
            _ => vec![self.root],
        }
    }

    /// If `node` is `every atom -> a -> b`, returns the atom's number and the nodes after it.
    pub fn opened_by_every(&self, node: usize) -> Option<(usize, &[usize])> {
        let Node::FollowedBy(children) = &self.nodes[node] else { return None };
        let Node::Every { child, .. } = &self.nodes[children[0]] else { return None };
        let Node::Atom(atom) = self.nodes[*child] else { return None };
        Some((atom, &children[1..]))
    }

    /// The atoms under `node` that take exactly one event in every match of it: those that are not
    /// inside an `or`, a `not` or a repetition.
    pub fn always_taken(&self, node: usize) -> Vec<usize> {
        match &self.nodes[node] {
            Node::Atom(atom) => vec![*atom],
            Node::Or(_) | Node::Not(_) | Node::Repeat { .. } => Vec::new(),
            other => other.children().into_iter().flat_map(|it| self.always_taken(it)).collect(),
        }
    }
}
