//! Rewrites a rule so that it does not evaluate its final condition (usually `having`), but outputs
//! the values that the condition reads: its *columns*.

use portent_event::{Field, Type};
use portent_plan::{Expr, MatchSpec, Op, Program, Rule};

use super::condition::{FinalCondition, has_threshold};
use crate::entities::{Entities, EntityLocation};
use crate::space::Space;

/// A program whose reporting rule outputs the values that its final condition reads, together with
/// that condition, which has been removed from the rule.
pub(crate) struct SweepProgram {
    pub(super) program: Program,
    pub(super) condition: FinalCondition,
}

impl SweepProgram {
    /// Rewrites `program`. Returns `None` unless [`sole_rule`] finds a rule, and that rule's final
    /// condition is linear in each tuned variable that was not compiled to a constant.
    pub(crate) fn new(mut program: Program, space: &Space, entities: &Entities) -> Option<Self> {
        let rule = sole_rule(&mut program)?;
        let (condition, columns) = FinalCondition::new(&take_final_condition(rule), space)?;
        replace_select_list(rule, columns, entities);
        Some(Self { program, condition })
    }
}

/// Returns the program's only reporting rule, if its final condition can be removed and evaluated
/// outside the engine. `None` if there are several, if another rule reads its matches, if it uses a
/// store or `match_recognize`, or if its results are held back, sorted, limited or deduplicated.
pub(crate) fn sole_rule(isolated: &mut Program) -> Option<&mut Rule> {
    let [number] = isolated.reporting_rules().collect::<Vec<_>>()[..] else { return None };
    let rules = isolated.rules_mut();
    let is_read = rules.iter().any(|reader| rules[number].feeds(reader));
    (!is_read && rules[number].is_traceable()).then(|| &mut rules[number])
}

/// Removes and returns the rule's final condition: the `and` of `having` and of any filter that
/// reads a threshold and has no effect on the rule's state.
pub(crate) fn take_final_condition(rule: &mut Rule) -> Expr {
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

/// Replaces the rule's select list with `values`, and removes its `insert into`, alarm and
/// forecast. If a column named the match's entity, it is kept as the last column.
pub(crate) fn replace_select_list(rule: &mut Rule, mut values: Vec<Expr>, entities: &Entities) {
    let mut columns: Vec<Field> = values.iter().map(|v| Field::new("", v.ty.clone())).collect();
    if let EntityLocation::Column(column) = entities.location_in(rule) {
        values.push(rule.output.values[column].clone());
        columns.push(rule.output.columns[column].clone());
    }
    (rule.output.values, rule.output.columns) = (values, columns);
    (rule.output.insert, rule.alarm, rule.forecast_spec) = (None, None, None);
}
