//! One rule, rebuilt so that all it sees and holds can be looked at. It matches as before.

use std::collections::BTreeSet;

use portent_event::Period;

use super::{
    Binding, ExpiryPolicy, MatchSpec, Node, OutputSpec, Rule, SourceText, WindowBuffer, WindowSpec,
};
use crate::Program;

/// The parts into which [`Program::dissect`] takes a rule.
pub struct TracePlan {
    /// The rules that derive its events, and then, from `first_tap` on, one for each type that it
    /// reads, whose matches are those events in the order that it gets them.
    pub upstream: Program,
    pub first_tap: usize,
    /// The rule alone, which keeps every field, and then its `where` as another rule's `having`.
    /// A step also binds one more field than its type has, for the event's time.
    pub traced: Program,
}

impl Program {
    /// The program should be that of the rule's group.
    pub fn trace_plan(&self, rule: &Rule) -> TracePlan {
        let types: BTreeSet<_> = rule.inputs.iter().map(|input| input.ty).collect();
        let mut supply =
            if self.feeders(rule).next().is_some() { self.rules.clone() } else { Vec::new() };
        let first_tap = supply.len();
        supply.extend(types.into_iter().map(|ty| {
            let name = format!("tap:{}", self.schemas[ty].name);
            Rule { reports: true, ..Rule::relay(&name, ty, &self.schemas[ty].fields, Vec::new()) }
        }));

        let mut whole = Rule { reports: false, ..rule.clone() };
        whole.output.insert = None;
        whole.keep_everything(self);
        let filter = whole.windowing.filter.is_some().then(|| whole.judging_where());
        let specimen = self.with_rules([whole].into_iter().chain(filter).collect());
        TracePlan { upstream: self.with_rules(supply), first_tap, traced: specimen }
    }

    /// The rules that derive what a rule reads.
    pub fn feeders(&self, reader: &Rule) -> impl Iterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.feeds(reader))
    }
}

impl Rule {
    /// Whether its results follow from its own events and state alone, one by one.
    pub fn is_traceable(&self) -> bool {
        let delivery = self.output.clause.as_ref();
        self.stores.is_empty()
            && delivery.is_none()
            && !matches!(self.matching, MatchSpec::Recognize(_))
    }

    fn keep_everything(&mut self, program: &Program) {
        let mut width = self.windowing.width;
        let mut bind_all = |(step, bindings): (usize, &mut Vec<Binding>)| {
            let fields = program.schemas[self.inputs[step].ty].fields.len() + 1;
            bindings.extend(
                (0..fields).map(|field| Binding { field: Some(field), slot: width + field }),
            );
            width += fields;
        };
        match &mut self.matching {
            MatchSpec::Stream | MatchSpec::Join(_) | MatchSpec::Recognize(_) => {}
            MatchSpec::Pattern(pattern) => {
                pattern
                    .atoms
                    .iter_mut()
                    .map(|atom| &mut atom.bindings)
                    .enumerate()
                    .for_each(&mut bind_all);
                pattern.width = width;
            }
            MatchSpec::Steps(steps) => {
                steps
                    .steps
                    .iter_mut()
                    .map(|step| &mut step.bindings)
                    .enumerate()
                    .for_each(&mut bind_all);
                steps.width = width;
            }
        }
        self.windowing.width = width;
        (self.windowing.stored_slots, self.windowing.is_traced) = ((0..width).collect(), true);
    }

    fn judging_where(&self) -> Self {
        let Self { name, windowing: stage, text: wording, .. } = self.clone();
        let WindowSpec {
            width,
            priors,
            windows,
            stored_slots: kept,
            uses_prev: looks_back,
            filter,
            ..
        } = stage;
        Self {
            name: format!("where:{name}"),
            windowing: WindowSpec {
                width,
                priors,
                windows,
                stored_slots: kept,
                uses_prev: looks_back,
                ..WindowSpec::default()
            },
            output: OutputSpec { having: filter, ..OutputSpec::plain(Vec::new(), Vec::new()) },
            text: SourceText { having: wording.filter.clone(), ..wording },
            ..self.clone()
        }
    }

    /// How long an event can bear on its results, if time alone sets a limit.
    pub fn memory(&self) -> Option<Period> {
        let of_source = match &self.matching {
            MatchSpec::Stream => 0,
            MatchSpec::Pattern(pattern) if pattern.restarts => {
                pattern.branches().into_iter().try_fold(0, |longest, branch| {
                    let rest = pattern.opened_by_every(branch).map_or(&[][..], |(_, rest)| rest);
                    Some(longest.max(duration_ms(&pattern.nodes, rest)?))
                })?
            }
            // An attempt that is open keeps the next from opening.
            _ => return None,
        };
        let WindowSpec { windows, accumulators: lanes, priors, .. } = &self.windowing;
        let is_bounded =
            priors.is_empty() && lanes.iter().all(|lane| !lane.ever && !windows.buffers.is_empty());
        let of_pane = |pane: &WindowBuffer| {
            let periods = pane.policies.iter().filter_map(|limit| match limit {
                ExpiryPolicy::Time(period) if pane.batch.is_none() => Some(period.millis()),
                _ => None,
            });
            periods.min()
        };
        let of_windows = windows
            .buffers
            .iter()
            .try_fold(0, |longest, pane| Some(longest.max(of_pane(pane)?)))?;
        is_bounded.then(|| Period::from_millis(of_source.saturating_add(of_windows)))
    }
}

/// The longest that these can take, one after another.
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
