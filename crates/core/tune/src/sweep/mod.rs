//! Exact sweeps: the score at every value of one threshold, from one pass and a sort.
//!
//! A rule's last test changes none of its state. So the engine runs the rule once without that
//! test, and reports what the test would have read at each row: that is a [`Table`]. Thresholds
//! then move freely over the table, and only other variables, such as a window's size, need the
//! engine again.

mod condition;
mod table;

use portent_event::{Field, Type};
use portent_plan::{Expr, MatchSpec, Op, Program, Rule};

use self::condition::Condition;
pub(crate) use self::table::{Segment, Table};
use crate::RuleSet;
use crate::entities::{Entities, Owner};
use crate::space::{Space, fingerprint};
use crate::target::Target;

/// A program whose one reporting rule gives a row of inputs wherever it would have made its test.
pub(crate) struct Probe {
    program: Program,
    condition: Condition,
}

/// The names of the variables that can be swept.
pub(crate) fn sweepable(
    rules: &RuleSet,
    target: &Target,
    space: &Space,
    entities: &Entities,
) -> Vec<String> {
    let mut names = Vec::new();
    for (position, variable) in space.variables.iter().enumerate() {
        names.push(variable.name.clone());
        // If the variable is read anywhere but in the test, the probes differ.
        let mut plans = space.probes(position).map(|values| {
            let program = target.isolate(rules.with(&values, &names).ok()?);
            Probe::new(program, space, entities).map(|probe| fingerprint(&probe.program))
        });
        let first = plans.next().flatten();
        let is_sweepable = first.is_some() && plans.all(|plan| plan == first);
        drop(plans);
        if !is_sweepable {
            names.pop();
        }
    }
    names
}

impl Probe {
    /// None unless each unfolded variable in the rule's test enters it linearly.
    pub(crate) fn new(mut program: Program, space: &Space, entities: &Entities) -> Option<Self> {
        let rule = sole_rule(&mut program)?;
        let (condition, inputs) = Condition::new(&take_test(rule), space)?;
        report_instead(rule, inputs, entities);
        Some(Self { program, condition })
    }
}

/// The rule that reports, if there is just one, its matches reach no other, and each follows from
/// its own test alone.
pub(crate) fn sole_rule(isolated: &mut Program) -> Option<&mut Rule> {
    let [number] = isolated.reporting_rules().collect::<Vec<_>>()[..] else { return None };
    let rules = isolated.rules_mut();
    let is_read = rules.iter().any(|reader| rules[number].feeds(reader));
    (!is_read && rules[number].is_traceable()).then(|| &mut rules[number])
}

/// Takes out `having`, and any condition on a threshold that nothing with state comes after.
pub(crate) fn take_test(rule: &mut Rule) -> Expr {
    let mut parts = Vec::from_iter(rule.output.having.take());
    if rule.windowing.accumulators.is_empty()
        && !rule.output.per_group
        && !rule.uses_remove_stream()
    {
        parts.extend(rule.windowing.filter.take_if(|filter| has_threshold(filter)));
        if let (MatchSpec::Stream, [input], false) =
            (&rule.matching, rule.inputs.as_mut_slice(), rule.windowing.has_state())
        {
            parts.extend(input.filter.extract_if(.., |condition| has_threshold(condition)));
        }
    }
    Expr { op: Op::And, args: parts, ty: Type::Bool }
}

/// Replaces the select list. The entity's column stays, after these values.
pub(crate) fn report_instead(rule: &mut Rule, mut values: Vec<Expr>, entities: &Entities) {
    let mut columns: Vec<Field> = values.iter().map(|v| Field::new("", v.ty.clone())).collect();
    if let Owner::Column(column) = entities.owner(rule) {
        values.push(rule.output.values[column].clone());
        columns.push(rule.output.columns[column].clone());
    }
    (rule.output.values, rule.output.columns) = (values, columns);
    (rule.output.insert, rule.alarm, rule.forecast_spec) = (None, None, None);
}

fn has_threshold(expr: &Expr) -> bool {
    expr.contains(|op| matches!(op, Op::Variable(..)))
}
