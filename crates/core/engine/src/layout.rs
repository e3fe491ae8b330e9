//! What decides whether a rule's state is of use to its next version.

use portent_event::{Type, Value};
use portent_plan::{
    Bounds, Comparison, ExpiryPolicy, Expr, Input, MatchSpec, Node, Op, Program, Rule, StoreDeps,
    StreamSelector, WindowBuffer, WindowSpec,
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::checkpoint::encode;
use crate::stage::Tumbling;

/// The parts of a [`Layout`], as a user knows them.
const PARTS: [&str; 8] = [
    "the fields of its events",
    "its key",
    "its filter",
    "its pattern",
    "its window",
    "its groups",
    "its aggregates",
    "what it remembers of each event",
];

/// Everything in a plan that decides what its state holds. `having` and the select list matter
/// only through the aggregates and fields that they read.
///
/// Thresholds are left out, unless what they have let in would count for ever.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout([Vec<u8>; PARTS.len()]);

/// A rule's layout.
pub fn layout(program: &Program, rule: &Rule) -> Layout {
    let (mut inputs, mut source, mut stage) =
        (rule.inputs.clone(), rule.matching.clone(), rule.windowing.clone());
    if let Some(gate) = rule.measured_filter() {
        inputs[0].filter.extend(gate.conditions.iter().cloned());
    }
    if forgets(&stage) {
        let filters =
            inputs.iter_mut().flat_map(|input| input.filter.iter_mut().chain(&mut input.guard));
        let lanes = stage.accumulators.iter_mut().flat_map(|lane| &mut lane.filter);
        let conditions =
            filters.chain(&mut stage.filter).chain(lanes).chain(conditions_of(&mut source));
        conditions.for_each(blank_thresholds);
    }
    // Their order means nothing, and a gate has upset it.
    inputs.iter_mut().for_each(|input| input.filter.sort_by_cached_key(encode));
    let schemas = inputs.iter().map(|input| &program.schemas()[input.ty]);
    let WindowSpec {
        windows,
        filter,
        grouped,
        group_by,
        rollup_levels: levels,
        accumulators: lanes,
        removal_order: retention,
        ..
    } = &stage;
    let shown = (rule.output.per_group, rule.uses_remove_stream(), Tumbling::suits(rule));
    Layout([
        encode(&Vec::from_iter(schemas.map(|schema| (&schema.name, &schema.fields)))),
        encode(&Vec::from_iter(inputs.iter().map(|input| &input.key))),
        encode(&(Vec::from_iter(inputs.iter().map(|input| &input.filter)), filter)),
        encode(&source),
        encode(windows),
        encode(&(grouped, group_by, levels)),
        encode(&(lanes, retention)),
        [encode(&(&stage, shown)), extras(program, rule, &inputs)].concat(),
    ])
}

/// What only some rules have. It is empty for the others.
fn extras(program: &Program, rule: &Rule, inputs: &[Input]) -> Vec<u8> {
    let StoreDeps { own: store, context, .. } = &rule.stores;
    let mut extras = Vec::new();
    if let Some(delivery) = &rule.output.clause {
        // Results that are held back have been selected already.
        let selected = delivery
            .rate
            .map(|_| (&rule.output.values, rule.output.streams != StreamSelector::Remove));
        extras.extend(encode(&(delivery.after, delivery.rate, &delivery.order, selected)));
    }
    if !rule.stores.is_empty() {
        let guards = Vec::from_iter(inputs.iter().map(|input| &input.guard));
        let stored = store.as_ref().map(|store| (&store.kind, &rule.output.columns));
        extras.extend(encode(&(guards, stored, rule.stores.aggregates_into.is_some())));
    }
    // Its state holds the ids that these have given their rows.
    let sides =
        rule.matching.as_join().into_iter().flat_map(|join| &join.sides).map(|side| &side.store);
    for id in sides.chain(context).map(|store| store.id) {
        let holder =
            program.rules().iter().find(|it| it.stores.own.as_ref().is_some_and(|it| it.id == id));
        extras.extend(
            holder
                .map(|it| xxh3_64(&encode(&(&it.name, layout(program, it)))).to_le_bytes())
                .unwrap_or_default(),
        );
    }
    extras
}

impl Layout {
    /// The first part in which another differs.
    pub fn difference(&self, other: &Self) -> Option<&'static str> {
        (0..PARTS.len()).find(|part| self.0[*part] != other.0[*part]).map(|part| PARTS[part])
    }
}

/// Whether every row that has been let in leaves again in the ordinary course of things.
fn forgets(WindowSpec { windows, accumulators: lanes, .. }: &WindowSpec) -> bool {
    let slides = |limit: &ExpiryPolicy| {
        matches!(
            limit,
            ExpiryPolicy::Length(_)
                | ExpiryPolicy::Time(_)
                | ExpiryPolicy::ExternalTime(..)
                | ExpiryPolicy::Inactivity(_)
        )
    };
    let empties = |pane: &WindowBuffer| pane.batch.is_some() || pane.policies.iter().any(slides);
    windows.buffers.iter().all(empties)
        && lanes.iter().all(|lane| !lane.ever && !windows.buffers.is_empty())
}

fn conditions_of(source: &mut MatchSpec) -> Vec<&mut Expr> {
    match source {
        MatchSpec::Stream | MatchSpec::Join(_) => Vec::new(),
        MatchSpec::Recognize(recognize) => recognize.conditions.iter_mut().flatten().collect(),
        MatchSpec::Steps(steps) => steps.links.iter_mut().map(|(_, link)| link).collect(),
        MatchSpec::Pattern(pattern) => {
            let guards = pattern.nodes.iter_mut().filter_map(|node| match node {
                Node::While { condition, .. } => Some(condition),
                _ => None,
            });
            pattern.atoms.iter_mut().flat_map(|atom| &mut atom.conditions).chain(guards).collect()
        }
    }
}

fn is_number(expr: &Expr) -> bool {
    matches!(expr.ty, Type::Int | Type::Long | Type::Double)
}

/// Leaves of each `<`, `>` and `between` of numbers only its direction and what it measures.
fn blank_thresholds(expr: &mut Expr) {
    let closed = Bounds { includes_low: true, includes_high: true };
    expr.op = match expr.op {
        _ if !expr.args.iter().all(is_number) => {
            return expr.args.iter_mut().for_each(blank_thresholds);
        }
        Op::Compare(Comparison::Less | Comparison::LessOrEqual) => Op::Compare(Comparison::Less),
        Op::Compare(Comparison::Greater | Comparison::GreaterOrEqual) => {
            Op::Compare(Comparison::Greater)
        }
        Op::Between { negated, .. } => Op::Between { bounds: closed, negated },
        _ => return,
    };
    expr.args.iter_mut().for_each(blank_numbers);
}

/// Types and casts go too, as they change with a threshold that goes from 5 to 5.5.
fn blank_numbers(expr: &mut Expr) {
    match expr.op {
        Op::Const(_) if is_number(expr) => expr.op = Op::Const(Value::Null),
        Op::Cast if is_number(&expr.args[0]) => {
            *expr = expr.args.remove(0);
            blank_numbers(expr);
        }
        Op::Arithmetic(_) => expr.args.iter_mut().for_each(blank_numbers),
        _ => {}
    }
    expr.ty = Type::Double;
}
