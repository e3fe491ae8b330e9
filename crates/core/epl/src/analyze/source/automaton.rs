//! Compiles the pattern of a `match_recognize` to an NFA without epsilon transitions, so that every
//! transition consumes a row. The NFA's states are called *positions*.

use portent_event::EventType;
use portent_plan::{Automaton, AutomatonPosition};

use crate::analyze::{Check, RulePlanner};
use crate::diagnostic::Span;
use crate::syntax::ast::{Count, Name, RowPattern};

/// The most nodes that a pattern may have, with repeats and permutations written out.
const MAX_PATTERN_NODES: usize = 2_000;

/// The most parts of a `match_recognize_permute` that are expanded. The permutations of this many
/// parts already exceed `MAX_PATTERN_NODES`.
const MAX_PERMUTED: usize = 8;

/// A node of the intermediate automaton. It accepts, takes a row, or branches without taking one.
enum NfaNode {
    Accept,
    /// Consumes a row that matches the pattern variable `variable`, and goes to node `next`.
    Take {
        variable: usize,
        next: usize,
    },
    /// Goes to any of these nodes, in order of preference.
    Choose(Vec<usize>),
}

/// Builds the intermediate automaton by Thompson's construction. It works from the end of the
/// pattern, so that each node knows what follows it.
struct NfaBuilder<'s, 'c, 'a> {
    planner: &'s mut RulePlanner<'c, 'a>,
    nodes: Vec<NfaNode>,
    span: Span,
}

impl RowPattern {
    /// Collects each occurrence of a variable, with whether it is inside a repeat.
    fn variables<'r>(&'r self, is_repeated: bool, found: &mut Vec<(&'r Name, bool)>) {
        match self {
            Self::Variable(name) => found.push((name, is_repeated)),
            Self::Sequence(parts) | Self::Alternatives(parts) | Self::Permutations(parts) => {
                parts.iter().for_each(|part| part.variables(is_repeated, found));
            }
            Self::Repeat { child, count, .. } => {
                let is_optional =
                    matches!(&**count, Count::Range(None, Some(max)) if max.to_string() == "1");
                child.variables(is_repeated || !is_optional, found);
            }
        }
    }
}

impl<'a> RulePlanner<'_, 'a> {
    /// Builds a pattern's automaton, and gives each variable a tag. The tag is a list if the
    /// variable may take several rows.
    pub(crate) fn automaton(
        &mut self,
        pattern: &'a RowPattern,
        ty: EventType,
        span: Span,
    ) -> Check<Automaton> {
        let mut written = Vec::new();
        pattern.variables(false, &mut written);
        for (name, is_repeated) in written {
            let known = self.row().find_tag(&name.text);
            let variable = known.unwrap_or(self.row().tags.len());
            self.cx.refuse_extra_step(variable, name.span)?;
            if known.is_none() {
                self.row_mut().add_tag(&name.text, ty, 1 << variable);
            }
            if is_repeated {
                self.row_mut().tags[variable].repeated_by = Some(0);
            }
        }
        let mut builder = NfaBuilder { planner: self, nodes: vec![NfaNode::Accept], span };
        let start = builder.build(pattern, 0)?;
        let automaton = builder.without_empty_moves(start);
        let nodes = automaton.positions.iter().map(|it| 1 + it.next.len() / 8).sum();
        self.cx.env.spend(nodes, span)?;
        for (variable, tag) in self.row_mut().tags.iter_mut().enumerate() {
            let is_own = |position: &AutomatonPosition| position.variable == variable;
            let own = automaton.positions.iter().filter(|it| is_own(it));
            let after = Vec::from_iter(own.flat_map(|it| it.next.clone()));
            if reaches(&automaton, &after, is_own, |_| false) {
                tag.repeated_by = Some(0);
            }
        }
        Ok(automaton)
    }
}

impl NfaBuilder<'_, '_, '_> {
    fn add(&mut self, node: NfaNode) -> Check<usize> {
        if self.nodes.len() == MAX_PATTERN_NODES {
            let message = format!(
                "this pattern has more than {MAX_PATTERN_NODES} parts once it is written out"
            );
            return self.planner.cx.fail("limit", self.span, message, "repeat or permute less");
        }
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }

    /// Adds the nodes for `pattern`, to be followed by the node `next`. Returns the first of them.
    fn build(&mut self, pattern: &RowPattern, next: usize) -> Check<usize> {
        self.planner.cx.env.spend(1, self.span)?;
        match pattern {
            RowPattern::Variable(name) => {
                let variable = self.planner.row().find_tag(&name.text).expect("each has a tag");
                self.add(NfaNode::Take { variable, next })
            }
            RowPattern::Sequence(parts) => {
                parts.iter().try_rfold(next, |next, part| self.build(part, next))
            }
            RowPattern::Alternatives(parts) if parts.len() == 1 => self.build(&parts[0], next),
            RowPattern::Alternatives(parts) => {
                let choices: Check<Vec<_>> =
                    parts.iter().rev().map(|part| self.build(part, next)).collect();
                self.add(NfaNode::Choose(choices?.into_iter().rev().collect()))
            }
            RowPattern::Permutations(parts) => self.permutations(&Vec::from_iter(parts), next),
            RowPattern::Repeat { child, count, is_reluctant } => {
                self.repeat(child, count, *is_reluctant, next)
            }
        }
    }

    /// Adds a choice among all orders of `parts`, to be followed by `next`. Returns its first node.
    fn permutations(&mut self, parts: &[&RowPattern], next: usize) -> Check<usize> {
        if parts.is_empty() {
            return Ok(next);
        }
        let choice = self.add(NfaNode::Accept)?;
        // Expand at most `MAX_PERMUTED` parts, since more could overflow the stack. That many
        // already exceed `MAX_PATTERN_NODES`, so a truncated list always gives an error.
        let parts = &parts[..parts.len().min(MAX_PERMUTED)];
        let choices = (0..parts.len()).map(|first| {
            let rest = self.permutations(&[&parts[..first], &parts[first + 1..]].concat(), next)?;
            self.build(parts[first], rest)
        });
        self.nodes[choice] = NfaNode::Choose(choices.collect::<Check<_>>()?);
        Ok(choice)
    }

    /// Adds `count` repetitions of `child`, to be followed by `next`. Returns their first node.
    fn repeat(
        &mut self,
        child: &RowPattern,
        count: &Count,
        is_reluctant: bool,
        next: usize,
    ) -> Check<usize> {
        let (min, max) = self.planner.exprs.repeat_bounds(count)?;
        let or_leave =
            |more| NfaNode::Choose(if is_reluctant { vec![next, more] } else { vec![more, next] });
        let (mut start, mut copies) = (next, min);
        if let Some(max) = max {
            for _ in min..max {
                let more = self.build(child, start)?;
                start = self.add(or_leave(more))?;
            }
        } else {
            let choice = self.add(NfaNode::Accept)?;
            let more = self.build(child, choice)?;
            self.nodes[choice] = or_leave(more);
            (start, copies) = if min == 0 { (choice, 0) } else { (more, min - 1) };
        }
        (0..copies).try_fold(start, |next, _| self.build(child, next))
    }

    /// The final automaton, with a position for each `Take` node, in written order. `Choose` nodes
    /// are replaced by the positions that they lead to.
    fn without_empty_moves(&self, start: usize) -> Automaton {
        let takes_row = |node: &usize| matches!(self.nodes[*node], NfaNode::Take { .. });
        let takers = Vec::from_iter((0..self.nodes.len()).rev().filter(takes_row));
        let closure = |from: usize| {
            let (mut pending, mut seen) = (vec![from], vec![false; self.nodes.len()]);
            let mut next = Vec::new();
            while let Some(node) = pending.pop() {
                match &self.nodes[node] {
                    _ if std::mem::replace(&mut seen[node], true) => {}
                    NfaNode::Choose(choices) => pending.extend(choices.iter().rev()),
                    _ => next.extend(takers.binary_search_by(|other| node.cmp(other))),
                }
            }
            (next, seen[0])
        };
        let position = |node: &usize| {
            let NfaNode::Take { variable, next } = self.nodes[*node] else { return None };
            let (next, is_final) = closure(next);
            Some(AutomatonPosition { variable, next, is_final })
        };
        let positions = takers.iter().filter_map(position).collect();
        Automaton { positions, starts: closure(start).0 }
    }
}

/// Whether a position that satisfies `is_wanted` can be reached from any of `from`, without
/// entering a position that satisfies `is_barred`.
pub(crate) fn reaches(
    automaton: &Automaton,
    from: &[usize],
    is_wanted: impl Fn(&AutomatonPosition) -> bool,
    is_barred: impl Fn(&AutomatonPosition) -> bool,
) -> bool {
    let (mut pending, mut seen) = (from.to_vec(), vec![false; automaton.positions.len()]);
    while let Some(number) = pending.pop() {
        let position = &automaton.positions[number];
        if !std::mem::replace(&mut seen[number], true) && !is_barred(position) {
            if is_wanted(position) {
                return true;
            }
            pending.extend(&position.next);
        }
    }
    false
}
