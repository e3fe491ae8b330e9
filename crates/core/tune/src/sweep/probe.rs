//! Rewrites a rule so that, instead of making its last test (such as `having`), it outputs the
//! values that the test reads: its *inputs*.

use portent_event::{Field, Type};
use portent_plan::{Expr, MatchSpec, Op, Program, Rule};

use super::condition::{Condition, has_threshold};
use crate::entities::{Entities, EntitySource};
use crate::space::Space;

/// A program whose one reporting rule outputs the inputs of its test, in place of making the test.
pub(crate) struct Probe {
    pub(super) program: Program,
    pub(super) condition: Condition,
}

impl Probe {
    /// Rewrites `program`. `None` unless it has one suitable rule, whose test is linear in each
    /// tuned variable that was not compiled to a constant.
    pub(crate) fn new(mut program: Program, space: &Space, entities: &Entities) -> Option<Self> {
        let rule = sole_rule(&mut program)?;
        let (condition, inputs) = Condition::new(&take_test(rule), space)?;
        replace_select_list(rule, inputs, entities);
        Some(Self { program, condition })
    }
}

/// The one rule that reports. `None` if there are several, if another rule reads its matches, or if
/// a match depends on more than its own test.
pub(crate) fn sole_rule(isolated: &mut Program) -> Option<&mut Rule> {
    let [number] = isolated.reporting_rules().collect::<Vec<_>>()[..] else { return None };
    let rules = isolated.rules_mut();
    let is_read = rules.iter().any(|reader| rules[number].feeds(reader));
    (!is_read && rules[number].is_traceable()).then(|| &mut rules[number])
}

/// Removes and returns the rule's last test: `having`, and any condition on a threshold that no
/// stateful operator follows.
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

/// Replaces the select list with `values`. The entity's column is kept, after them.
pub(crate) fn replace_select_list(rule: &mut Rule, mut values: Vec<Expr>, entities: &Entities) {
    let mut columns: Vec<Field> = values.iter().map(|v| Field::new("", v.ty.clone())).collect();
    if let EntitySource::Column(column) = entities.source_in(rule) {
        values.push(rule.output.values[column].clone());
        columns.push(rule.output.columns[column].clone());
    }
    (rule.output.values, rule.output.columns) = (values, columns);
    (rule.output.insert, rule.alarm, rule.forecast_spec) = (None, None, None);
}
