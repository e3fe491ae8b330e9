//! A rule's state fingerprint: an encoding of every part of the rule that decides what its state
//! holds and means.
//!
//! Two rules with equal fingerprints can continue from each other's state. `having` and the select
//! list contribute only the aggregates and fields that they read. Numeric thresholds are left out,
//! so that they can be tuned without losing state. The exception is a rule whose state would keep
//! forever the effect of rows that passed an old threshold.

use portent_event::{Type, Value};
use portent_plan::{
    Bounds, Comparison, ExpiryPolicy, Expr, Input, MatchSpec, Node, Op, Program, Rule, StoreDeps,
    StreamSelector, WindowBuffer, WindowSpec,
};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::encoding::encoded;

/// The user-facing name of a fingerprint's last part, which covers everything that the other parts
/// do not.
pub(super) const REST_OF_STATE: &str = "what it remembers of each event";

/// The user-facing name of each part of a fingerprint, for saying why an edit resets a rule.
const PARTS: [&str; 8] = [
    "the fields of its events",
    "its key",
    "its filter",
    "its pattern",
    "its window",
    "its groups",
    "its aggregates",
    REST_OF_STATE,
];

/// One byte string for each of [`PARTS`], in the [stored encoding](super::encoding).
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct StateFingerprint([Vec<u8>; PARTS.len()]);

impl StateFingerprint {
    pub(super) fn new(program: &Program, rule: &Rule) -> Self {
        Self::with_v1_flag(program, rule, false)
    }

    /// Computes the fingerprint with a legacy `flag` in it. Version 1 of the checkpoint format set
    /// the flag for rules that ran as tumbling aggregates. Current checkpoints always use false.
    pub(super) fn with_v1_flag(program: &Program, rule: &Rule, flag: bool) -> Self {
        let mut inputs = rule.inputs.clone();
        let mut matching = rule.matching.clone();
        let mut windowing = rule.windowing.clone();
        // `@anticipate` moves numeric comparisons out of the filter, to measure them. Put them
        // back, so that adding that annotation does not change the fingerprint.
        if let Some(measured) = rule.measured_filter() {
            inputs[0].filter.extend(measured.conditions.iter().cloned());
        }
        if forgets_all_rows(&windowing) {
            let of_inputs =
                inputs.iter_mut().flat_map(|input| input.filter.iter_mut().chain(&mut input.guard));
            let of_aggregates = windowing.accumulators.iter_mut().flat_map(|it| &mut it.filter);
            let conditions = of_inputs.chain(&mut windowing.filter).chain(of_aggregates);
            conditions.chain(conditions_of(&mut matching)).for_each(blank_thresholds);
        }
        inputs.iter_mut().for_each(|input| input.filter.sort_by_cached_key(encoded));
        let schemas = inputs.iter().map(|input| &program.schemas()[input.ty]);
        let results = (rule.output.per_group, rule.uses_remove_stream(), flag);
        Self([
            encoded(&Vec::from_iter(schemas.map(|schema| (&schema.name, &schema.fields)))),
            encoded(&Vec::from_iter(inputs.iter().map(|input| &input.key))),
            encoded(&(Vec::from_iter(inputs.iter().map(|input| &input.filter)), &windowing.filter)),
            encoded(&matching),
            encoded(&windowing.windows),
            encoded(&(windowing.grouped, &windowing.group_by, &windowing.rollup_levels)),
            encoded(&(&windowing.accumulators, windowing.removal_order)),
            [encoded(&(&windowing, results)), optional_parts(program, rule, &inputs)].concat(),
        ])
    }

    /// The name of the first part in which two fingerprints differ. `None` if they are equal.
    pub(super) fn difference(&self, other: &Self) -> Option<&'static str> {
        (0..PARTS.len()).find(|part| self.0[*part] != other.0[*part]).map(|part| PARTS[part])
    }
}

/// Encodes the features that only some rules have, such as stores or an `output` clause. The result
/// is empty for rules without them, so adding a new feature here changes no stored fingerprint.
fn optional_parts(program: &Program, rule: &Rule, inputs: &[Input]) -> Vec<u8> {
    let StoreDeps { own, context, aggregates_into, .. } = &rule.stores;
    let mut bytes = Vec::new();
    if let Some(clause) = &rule.output.clause {
        // With an output rate (such as `output every`), the state holds results that are computed
        // but not yet sent, so the select list is part of the fingerprint.
        let shows_inserts = rule.output.streams != StreamSelector::Remove;
        let selected = clause.rate.map(|_| (&rule.output.values, shows_inserts));
        bytes.extend(encoded(&((clause.after, clause.rate), &clause.order, selected)));
    }
    if !rule.stores.is_empty() {
        let guards = Vec::from_iter(inputs.iter().map(|input| &input.guard));
        let stored = own.as_ref().map(|store| (&store.kind, &rule.output.columns));
        bytes.extend(encoded(&(guards, stored, aggregates_into.is_some())));
    }
    // The state refers to rows in the stores of the rule's join and context. Include those stores'
    // fingerprints, so that the rule is reset whenever one of them is.
    let joined = rule.matching.as_join().into_iter().flat_map(|join| &join.sides);
    for store in joined.map(|side| &side.store).chain(context) {
        let holds_it = |it: &&Rule| it.stores.own.as_ref().is_some_and(|it| it.id == store.id);
        bytes.extend(program.rules().iter().find(holds_it).map_or([0; 8], |holder| {
            let parts = StateFingerprint::new(program, holder).0.map(|part| encoded(&part));
            xxh3_64(&[encoded(&holder.name), parts.concat()].concat()).to_le_bytes()
        }));
    }
    bytes
}

/// Whether each row's effect on the state is temporary: every window expires its rows, and no
/// aggregate (such as `countever`) outlasts them.
fn forgets_all_rows(WindowSpec { windows, accumulators, .. }: &WindowSpec) -> bool {
    let empties = |buffer: &WindowBuffer| {
        buffer.batch.is_some() || buffer.policies.iter().any(ExpiryPolicy::expires_every_row)
    };
    windows.buffers.iter().all(empties)
        && accumulators.iter().all(|accumulator| !accumulator.ever && !windows.buffers.is_empty())
}

/// The conditions that the match operator tests, beyond the inputs' filters.
fn conditions_of(matching: &mut MatchSpec) -> Vec<&mut Expr> {
    match matching {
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

/// Erases the constants from each numeric `<`, `>` and `between`, and whether its bounds are
/// inclusive.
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

/// Erases the numeric constants in one side of a comparison. Types and casts are erased too, as
/// they change when a threshold goes from 5 to 5.5.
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
