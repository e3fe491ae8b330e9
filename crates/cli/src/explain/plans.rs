//! Prints a rule's logical and physical plans, for `portent explain --plan`.

use std::borrow::Cow;
use std::io::{self, Write};

use portent_engine::{Options, PhysicalPlan};
use portent_plan::{PredictionRole, Program};

use crate::report::printable;

/// Writes the logical and physical plans of the rule with the index `rule`.
pub(super) fn write(program: &Program, rule: usize, out: &mut impl Write) -> io::Result<()> {
    // `options.progress` (reporting attempts' progress for forecasts) affects the physical plan, so
    // set it as the services do. The matcher runs rules with it on. A rule that reads predictions
    // runs in the predictor instead, with it off.
    let mut options = Options::default();
    options.progress = program.rules()[rule].role != PredictionRole::Reader;
    let program = match program.cascade().filter(|_| !options.progress) {
        Some(cascade) => Cow::Owned(program.with_rules(cascade.readers.clone())),
        None => Cow::Borrowed(program),
    };
    let logical = program.display_rule(rule).to_string();
    let physical = PhysicalPlan::choose(&program.rules()[rule], &options).to_string();
    for (title, plan) in [("logical plan", logical), ("physical plan", physical)] {
        writeln!(out, "  {title}")?;
        plan.lines().try_for_each(|line| writeln!(out, "    {}", printable(line)))?;
    }
    Ok(())
}
