//! Passes a rule's keys on to the same rule in other engines.

use std::collections::BTreeMap;

use portent_event::Value;

use super::{Rule, RuleState};
use crate::containers::Parked;

impl Rule {
    /// Returns, for each parked timer, its heir and what it is there. A rule with no key has
    /// nothing to pass on: one that has state is never divided.
    pub(crate) fn bequeath(
        &mut self,
        heirs: &mut [&mut Self],
        heir_of: impl Fn(&[Value]) -> usize,
    ) -> BTreeMap<Parked, (usize, Parked)> {
        let RuleState { instances, attempt_ids, meter } = std::mem::take(&mut self.state);
        if !self.keyed {
            return BTreeMap::new();
        }
        for slot in instances.slots() {
            let attempts = self.source.attempts(&instances[slot].source).count();
            heirs[heir_of(instances.key(slot))].state.meter.attempts += attempts;
        }
        for heir in heirs.iter_mut() {
            heir.state.attempt_ids.follow(&attempt_ids);
            heir.state.meter.follow(&meter);
        }
        let mut tables = Vec::from_iter(heirs.iter_mut().map(|heir| &mut heir.state.instances));
        instances.bequeath(&mut tables, heir_of)
    }
}
