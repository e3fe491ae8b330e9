//! Outer joins. Their `on` clauses tie the sides into a tree, which is walked from the row at hand.

use portent_plan as plan;

use super::{Joined, Probe, Search, Then};

pub(super) struct Link {
    probe: Probe,
    is_optional: bool,
}

impl Link {
    pub(super) fn new(plan: &plan::OuterLink) -> Self {
        Self { probe: Probe::new(&plan.probe), is_optional: plan.is_optional }
    }
}

impl Search<'_> {
    /// Completes a row by these links of its side, but for the one back to where it was reached from.
    pub(super) fn branch_out(
        &self,
        side: usize,
        links: &[Link],
        from: Option<usize>,
        joined: &mut Joined,
        then: Then,
    ) {
        let Some((Link { probe, is_optional }, rest)) = links.split_first() else {
            return then(joined);
        };
        let (is_back, mut is_found) = (from == Some(probe.side), false);
        if !is_back {
            self.probe(probe, joined, &mut |joined| {
                self.branch_out(
                    probe.side,
                    &self.join.links[probe.side],
                    Some(side),
                    joined,
                    &mut |joined| {
                        is_found = true;
                        self.branch_out(side, rest, from, joined, then);
                    },
                );
            });
        }
        if is_back || (!is_found && *is_optional) {
            self.branch_out(side, rest, from, joined, then);
        }
    }
}
