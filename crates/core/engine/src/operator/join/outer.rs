//! Outer joins. Their `on` clauses link the sides into a tree, which is walked from the changed
//! row.

use portent_plan as plan;

use super::{Joined, OnRow, Probe, Search};

pub(super) struct OuterLink {
    probe: Probe,
    is_optional: bool,
}

impl OuterLink {
    pub(super) fn new(plan: &plan::OuterLink) -> Self {
        Self { probe: Probe::new(&plan.probe), is_optional: plan.is_optional }
    }
}

impl Search<'_> {
    /// Extends `joined` along these links of `side`, except the link back to the side `from`.
    pub(super) fn extend_along(
        &self,
        side: usize,
        links: &[OuterLink],
        from: Option<usize>,
        joined: &mut Joined,
        on_row: OnRow,
    ) {
        let Some((OuterLink { probe, is_optional }, rest)) = links.split_first() else {
            return on_row(joined);
        };
        let is_back = from == Some(probe.side);
        let mut is_found = false;
        if !is_back {
            self.probe(probe, joined, &mut |joined| {
                let onward = &self.join.links[probe.side];
                self.extend_along(probe.side, onward, Some(side), joined, &mut |joined| {
                    is_found = true;
                    self.extend_along(side, rest, from, joined, on_row);
                });
            });
        }
        if is_back || (!is_found && *is_optional) {
            self.extend_along(side, rest, from, joined, on_row);
        }
    }
}
