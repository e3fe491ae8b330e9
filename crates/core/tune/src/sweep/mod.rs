//! Exact sweeps: the score at every value of one threshold, from one pass and a sort.
//!
//! A rule's final condition (usually `having`) does not affect the rule's state. So the engine runs
//! the rule once without that condition, and the values that the condition would have read at each
//! row are collected in a [`SweepTable`]. Thresholds can then be varied over the table alone. Only
//! other variables, such as a window's size, need the engine again.

mod condition;
mod probe;
mod table;

pub(crate) use self::probe::{SweepProgram, replace_select_list, sole_rule, take_final_condition};
pub(crate) use self::table::{ScoredSegment, SweepTable};
use crate::entities::Entities;
use crate::space::{Space, fingerprint};
use crate::target::Target;

/// The names of the variables that can be swept, that is, scored at all their values without
/// running the engine again.
pub(crate) fn sweepable(target: &Target, space: &Space, entities: &Entities) -> Vec<String> {
    let mut names = Vec::new();
    for (position, variable) in space.variables.iter().enumerate() {
        names.push(variable.name.clone());
        // Compile with several values of the variable, and remove the final condition. If the plans
        // still differ, the variable is also read elsewhere, and cannot be swept.
        let mut plans = space.probes(position).map(|values| {
            let program = target.compile(&values, &names).ok()?;
            SweepProgram::new(program, space, entities).map(|probe| fingerprint(&probe.program))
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
