//! Lets the removal of a rule set overtake input that a partition keeps dying on.

use std::collections::BTreeMap;

use portent_proto::control::v1::{Change, RuleSet, change};

/// The removals that are further on in the log. They are not saved: a partition that dies
/// again looks ahead again.
#[derive(Default)]
pub(crate) struct Rescue {
    /// By set, the number of the change that removes it.
    removals: BTreeMap<String, u64>,
    unapplied: Vec<RuleSet>,
}

impl Rescue {
    /// Takes note of changes that are still to come, and returns whether any removes a set.
    pub(crate) fn foresee(&mut self, changes: impl Iterator<Item = Change>) -> bool {
        let known = self.unapplied.len();
        for Change { number, kind, .. } in changes {
            if let Some(change::Kind::RuleSet(set)) = kind
                && set.source.is_empty()
            {
                self.removals.insert(set.name.clone(), number);
                self.unapplied.push(set);
            }
        }
        self.unapplied.len() > known
    }

    /// The removals to apply at once, under the number of the last change that has been applied.
    pub(crate) fn take(&mut self, number: u64) -> Vec<Change> {
        let change =
            |set| Change { number, kind: Some(change::Kind::RuleSet(set)), ..Change::default() };
        self.unapplied.drain(..).map(change).collect()
    }

    /// Empties a version that comes before its set's removal.
    pub(crate) fn overtake(&self, change: &mut Change) {
        if let Some(change::Kind::RuleSet(set)) = &mut change.kind
            && self.removals.get(&set.name).is_some_and(|removal| change.number < *removal)
        {
            set.source.clear();
        }
    }
}
