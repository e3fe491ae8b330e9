//! Finds how rules can be forecast, and separates the rules that read the predictions.

mod cascade;
mod steps;
pub(crate) mod threshold;

use portent_plan::{Comparison, Expr, Input};

/// The slots that an input's filter compares for equality with a constant.
pub(crate) fn fixed_slots(input: &Input) -> impl Iterator<Item = usize> {
    let comparisons = input.filter.iter().filter_map(Expr::as_field_comparison);
    let equalities = comparisons.filter(|(_, comparison, _)| *comparison == Comparison::Equal);
    equalities.filter_map(|(slot, _, other)| other.as_const().map(|_| slot))
}
