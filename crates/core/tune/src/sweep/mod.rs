//! Exact sweeps: the score at every value of one threshold, from one pass and a sort.
//!
//! A rule's last test changes none of its state. So the engine runs the rule once without that
//! test, and reports what the test would have read at each row: that is an [`InputTable`].
//! Thresholds can then be varied over the table alone. Only other variables, such as a window's
//! size, need the engine again.

mod condition;
mod probe;
mod table;

pub(crate) use self::probe::{Probe, replace_select_list, sole_rule, take_test};
pub(crate) use self::table::{InputTable, Segment};
use crate::entities::Entities;
use crate::space::{Space, fingerprint};
use crate::target::Target;

/// The names of the variables that can be swept.
pub(crate) fn sweepable(target: &Target, space: &Space, entities: &Entities) -> Vec<String> {
    let mut names = Vec::new();
    for (position, variable) in space.variables.iter().enumerate() {
        names.push(variable.name.clone());
        // Compile with several values. If the variable is read anywhere but in the last test, the
        // plans still differ once that test is removed.
        let mut plans = space.probes(position).map(|values| {
            let program = target.compile(&values, &names).ok()?;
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
