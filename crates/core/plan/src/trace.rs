//! Rewrites a rule for a why query, so that its inputs and state can be inspected. The rewritten
//! rule gives the same matches.

use std::collections::BTreeSet;

use portent_event::{Period, Schema};

use crate::pattern::{Binding, Node};
use crate::program::Program;
use crate::rule::{MatchSpec, OutputSpec, Rule, WindowSpec};
use crate::source_text::SourceText;
use crate::window::{ExpiryPolicy, WindowBuffer};

/// The two programs that a why query runs.
pub struct TracePlan {
    /// The program that reproduces the traced rule's input. It has all of the group's rules (or
    /// none, if no rule feeds the traced one), followed by one pass-through rule for each event
    /// type that the traced rule reads. The pass-through rules report those events in the order
    /// that the traced rule gets them.
    pub upstream: Program,
    /// The number of the first pass-through rule in `upstream`.
    pub first_pass_through: usize,
    /// The program with the traced rule, rewritten to keep every field and each step's event time
    /// (in a slot after the event's fields). If the rule has a `where`, a second rule tests that as
    /// its `having`, so that the rows that fail `where` can be explained too.
    pub traced: Program,
}

impl Program {
    /// Plans a why query about `rule`. Call this on the program of the rule's group.
    pub fn trace_plan(&self, rule: &Rule) -> TracePlan {
        let types: BTreeSet<_> = rule.inputs.iter().map(|input| input.ty).collect();
        let mut upstream =
            if self.feeders(rule).next().is_some() { self.rules.clone() } else { Vec::new() };
        let first_pass_through = upstream.len();
        for ty in types {
            let Schema { name, fields, .. } = &self.schemas[ty];
            let rule = Rule::pass_through(&format!("tap:{name}"), ty, fields, Vec::new());
            upstream.push(Rule { is_reported: true, ..rule });
        }

        let mut copy = Rule { is_reported: false, ..rule.clone() };
        copy.output.insert = None;
        copy.keep_all_fields(self);
        let filter = copy.windowing.filter.is_some().then(|| copy.where_as_having());
        let traced = self.with_rules([copy].into_iter().chain(filter).collect());
        TracePlan { upstream: self.with_rules(upstream), first_pass_through, traced }
    }

    /// The rules whose events or stored rows `reader` reads.
    pub fn feeders(&self, reader: &Rule) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.feeds(reader))
    }
}

impl Rule {
    /// Whether a why query can explain the rule: it has no store, output clause or
    /// `match_recognize`.
    pub fn is_traceable(&self) -> bool {
        self.stores.is_empty()
            && self.output.clause.is_none()
            && !matches!(self.matching, MatchSpec::Recognize(_))
    }

    /// Makes the rule copy every field of its events into its rows, and keep them in its windows.
    fn keep_all_fields(&mut self, program: &Program) {
        let mut width = self.windowing.width;
        let mut bind_all = |(step, bindings): (usize, &mut Vec<Binding>)| {
            let fields = program.schemas[self.inputs[step].ty].fields.len() + 1;
            let binding = |field| Binding { field: Some(field), slot: width + field };
            bindings.extend((0..fields).map(binding));
            width += fields;
        };
        match &mut self.matching {
            MatchSpec::Stream | MatchSpec::Join(_) | MatchSpec::Recognize(_) => {}
            MatchSpec::Pattern(pattern) => {
                let bindings = pattern.atoms.iter_mut().map(|atom| &mut atom.bindings);
                bindings.enumerate().for_each(&mut bind_all);
                pattern.width = width;
            }
            MatchSpec::Steps(steps) => {
                let bindings = steps.steps.iter_mut().map(|step| &mut step.bindings);
                bindings.enumerate().for_each(&mut bind_all);
                steps.width = width;
            }
        }
        self.windowing.width = width;
        self.windowing.stored_slots = (0..width).collect();
        self.windowing.is_traced = true;
    }

    /// A copy of the rule that tests its `where` as a `having`, and has no aggregates or columns.
    fn where_as_having(&self) -> Self {
        let WindowSpec { width, priors, windows, stored_slots, uses_prev, filter, .. } =
            self.windowing.clone();
        let windowing =
            WindowSpec { width, priors, windows, stored_slots, uses_prev, ..WindowSpec::default() };
        Self {
            name: format!("where:{}", self.name),
            windowing,
            output: OutputSpec { having: filter, ..OutputSpec::default() },
            text: SourceText { having: self.text.filter.clone(), ..self.text.clone() },
            ..self.clone()
        }
    }

    /// How long an event can affect the rule's results, if time alone bounds that.
    pub fn max_lookback(&self) -> Option<Period> {
        let matching_ms = match &self.matching {
            MatchSpec::Stream => 0,
            MatchSpec::Pattern(pattern) if pattern.restarts => {
                pattern.branches().into_iter().try_fold(0, |longest, branch| {
                    let rest = pattern.opened_by_every(branch).map_or(&[][..], |(_, rest)| rest);
                    Some(longest.max(duration_ms(&pattern.nodes, rest)?))
                })?
            }
            // Other rules have no time bound. For example, an unfinished attempt can keep the next
            // attempt from starting indefinitely.
            _ => return None,
        };
        let WindowSpec { windows, accumulators, priors, .. } = &self.windowing;
        let is_bounded = priors.is_empty()
            && accumulators.iter().all(|it| !it.ever && !windows.buffers.is_empty());
        let buffer_ms = |buffer: &WindowBuffer| {
            let periods = buffer.policies.iter().filter_map(|policy| match policy {
                ExpiryPolicy::Time(period) if buffer.batch.is_none() => Some(period.millis()),
                _ => None,
            });
            periods.min()
        };
        let longer = |longest: i64, buffer| Some(longest.max(buffer_ms(buffer)?));
        let windows_ms = windows.buffers.iter().try_fold(0, longer)?;
        is_bounded.then(|| Period::from_millis(matching_ms.saturating_add(windows_ms)))
    }
}

/// The longest time that a sequence of pattern nodes can take, if it is bounded.
fn duration_ms(nodes: &[Node], sequence: &[usize]) -> Option<i64> {
    let of = |node: &usize| duration_ms(nodes, &[*node]);
    let is_not = |node: &&usize| matches!(nodes[**node], Node::Not(_));
    sequence.iter().try_fold(0_i64, |total, node| {
        let own = match &nodes[*node] {
            Node::Within { period, .. } | Node::Interval(period) => {
                period.as_const()?.as_double()? as i64
            }
            Node::Attempt { child, .. } | Node::While { child, .. } => of(child)?,
            Node::FollowedBy(children) => duration_ms(nodes, children)?,
            Node::And(children) | Node::Or(children) => children
                .iter()
                .filter(|child| !is_not(child))
                .try_fold(0, |longest, child| Some(longest.max(of(child)?)))?,
            _ => return None,
        };
        Some(total.saturating_add(own))
    })
}
