//! Applies the removal of a rule set ahead of its place in the log. That is the way out when the
//! set makes a partition crash on earlier input again and again.

use std::collections::BTreeMap;

use portent_proto::control::v1::{Change, RuleSet, change};

/// The removals found by reading ahead in the log. They are not saved: a partition that crashes
/// again reads ahead again.
#[derive(Default)]
pub(crate) struct EarlyRemovals {
    /// By rule set, the number of the change that removes it.
    removals: BTreeMap<String, u64>,
    /// The removals that have been found and not yet taken, each as a set with no source.
    unapplied: Vec<RuleSet>,
}

impl EarlyRemovals {
    /// Looks for removals among changes that are still ahead. Returns whether it found any.
    pub(crate) fn scan(&mut self, changes: impl Iterator<Item = Change>) -> bool {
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

    /// The removals to apply now, as changes with `number`, which is that of the last applied
    /// change.
    pub(crate) fn take(&mut self, number: u64) -> Vec<Change> {
        let change =
            |set| Change { number, kind: Some(change::Kind::RuleSet(set)), ..Change::default() };
        self.unapplied.drain(..).map(change).collect()
    }

    /// Turns an edit into a removal, if its set has already been removed ahead of time.
    pub(crate) fn blank_if_removed(&self, change: &mut Change) {
        if let Some(change::Kind::RuleSet(set)) = &mut change.kind
            && self.removals.get(&set.name).is_some_and(|removal| change.number < *removal)
        {
            set.source.clear();
        }
    }
}
