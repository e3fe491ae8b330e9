//! The pattern of a `match_recognize`, as an automaton with no empty moves.

use portent_event::EventType;
use portent_plan::{Automaton, Position};

use super::Check;
use super::scope::{Scope, Tag};
use crate::diagnostic::Span;
use crate::syntax::ast::{Count, Name, Regular};

/// With repeats and permutations written out.
const MAX_NODES: usize = 2_000;
const MAX_PERMUTED: usize = 8;

enum Node {
    Accept,
    Take {
        variable: usize,
        next: usize,
    },
    /// The preferred first.
    Choose(Vec<usize>),
}

/// Builds from the end of the pattern, so that each node knows what follows it.
struct Builder<'s, 'c, 'a> {
    scope: &'s mut Scope<'c, 'a>,
    nodes: Vec<Node>,
    span: Span,
}

impl Regular {
    /// Each variable as often as it is written, with whether it is repeated there.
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

impl<'a> Scope<'_, 'a> {
    /// Also gives each variable a tag, which is a list if it may take several rows.
    pub(super) fn automaton(
        &mut self,
        pattern: &'a Regular,
        ty: EventType,
        span: Span,
    ) -> Check<Automaton> {
        let mut written = Vec::new();
        pattern.variables(false, &mut written);
        for (name, is_repeated) in written {
            let known = self.tags.iter().position(|tag| tag.name == name.text);
            let variable = known.unwrap_or(self.tags.len());
            self.refuse_extra_step(variable, name.span)?;
            if known.is_none() {
                self.tags.push(Tag { name: &name.text, ty, steps: 1 << variable, listed_by: None });
            }
            if is_repeated {
                self.tags[variable].listed_by = Some(0);
            }
        }
        let mut builder = Builder { scope: self, nodes: vec![Node::Accept], span };
        let start = builder.build(pattern, 0)?;
        let automaton = builder.without_empty_moves(start);
        self.checker
            .spend(automaton.positions.iter().map(|it| 1 + it.next.len() / 8).sum(), span)?;
        for (variable, tag) in self.tags.iter_mut().enumerate() {
            let is_own = |position: &Position| position.variable == variable;
            let after = Vec::from_iter(
                automaton.positions.iter().filter(|it| is_own(it)).flat_map(|it| it.next.clone()),
            );
            if automaton.reaches(&after, is_own, |_| false) {
                tag.listed_by = Some(0);
            }
        }
        Ok(automaton)
    }
}

impl Builder<'_, '_, '_> {
    fn add(&mut self, node: Node) -> Check<usize> {
        if self.nodes.len() == MAX_NODES {
            let message =
                format!("this pattern has more than {MAX_NODES} parts once it is written out");
            return self.scope.fail("limit", self.span, message, "repeat or permute less");
        }
        self.nodes.push(node);
        Ok(self.nodes.len() - 1)
    }

    fn build(&mut self, pattern: &Regular, next: usize) -> Check<usize> {
        self.scope.checker.spend(1, self.span)?;
        match pattern {
            Regular::Variable(name) => {
                let variable = self.scope.tags.iter().position(|tag| tag.name == name.text);
                let variable = variable.expect("each has been given a tag");
                self.add(Node::Take { variable, next })
            }
            Regular::Sequence(parts) => {
                parts.iter().try_rfold(next, |next, part| self.build(part, next))
            }
            Regular::Alternatives(parts) if parts.len() == 1 => self.build(&parts[0], next),
            Regular::Alternatives(parts) => {
                let ways: Check<Vec<_>> =
                    parts.iter().rev().map(|part| self.build(part, next)).collect();
                self.add(Node::Choose(ways?.into_iter().rev().collect()))
            }
            Regular::Permutations(parts) => self.permutations(&Vec::from_iter(parts), next),
            Regular::Repeat { child, count, is_reluctant } => {
                self.repeat(child, count, *is_reluctant, next)
            }
        }
    }

    fn permutations(&mut self, parts: &[&Regular], next: usize) -> Check<usize> {
        if parts.is_empty() {
            return Ok(next);
        }
        let choice = self.add(Node::Accept)?;
        // The nodes run out long before this, but the stack might first.
        let parts = &parts[..parts.len().min(MAX_PERMUTED)];
        let ways = (0..parts.len()).map(|first| {
            let rest = self.permutations(&[&parts[..first], &parts[first + 1..]].concat(), next)?;
            self.build(parts[first], rest)
        });
        self.nodes[choice] = Node::Choose(ways.collect::<Check<_>>()?);
        Ok(choice)
    }

    fn repeat(
        &mut self,
        child: &Regular,
        count: &Count,
        is_reluctant: bool,
        next: usize,
    ) -> Check<usize> {
        let (min, max) = self.scope.repeat_bounds(count)?;
        let or_leave =
            |more| Node::Choose(if is_reluctant { vec![next, more] } else { vec![more, next] });
        let (mut start, mut copies) = (next, min);
        if let Some(max) = max {
            for _ in min..max {
                let more = self.build(child, start)?;
                start = self.add(or_leave(more))?;
            }
        } else {
            let choice = self.add(Node::Accept)?;
            let more = self.build(child, choice)?;
            self.nodes[choice] = or_leave(more);
            (start, copies) = if min == 0 { (choice, 0) } else { (more, min - 1) };
        }
        (0..copies).try_fold(start, |next, _| self.build(child, next))
    }

    /// Positions are numbered as they are written.
    fn without_empty_moves(&self, start: usize) -> Automaton {
        let takers = Vec::from_iter(
            (0..self.nodes.len())
                .rev()
                .filter(|node| matches!(self.nodes[*node], Node::Take { .. })),
        );
        let closure = |from: usize| {
            let (mut pending, mut seen) = (vec![from], vec![false; self.nodes.len()]);
            let mut next = Vec::new();
            while let Some(node) = pending.pop() {
                match &self.nodes[node] {
                    _ if std::mem::replace(&mut seen[node], true) => {}
                    Node::Choose(ways) => pending.extend(ways.iter().rev()),
                    _ => next.extend(takers.binary_search_by(|other| node.cmp(other))),
                }
            }
            (next, seen[0])
        };
        let position = |node: &usize| {
            let Node::Take { variable, next } = self.nodes[*node] else { return None };
            let (next, is_final) = closure(next);
            Some(Position { variable, next, is_final })
        };
        Automaton {
            positions: takers.iter().filter_map(position).collect(),
            starts: closure(start).0,
        }
    }
}
