//! Applies the removal of a rule set before the partition reaches that change in its input. This
//! lets a user remove a set that makes the partition crash repeatedly on earlier input.

use std::collections::BTreeMap;

use portent_proto::control::v1::{Change, RuleSet, change};

/// The removals of rule sets that were found by reading ahead in the partition's input. They are
/// not saved: a partition that crashes again reads ahead again.
#[derive(Default)]
pub(crate) struct EarlyRemovals {
    /// By rule set, the number of the change that removes it.
    removals: BTreeMap<String, u64>,
    /// The removals that have not been applied yet, each as a rule set with empty text.
    unapplied: Vec<RuleSet>,
}

impl EarlyRemovals {
    /// Records the rule set removals among upcoming `changes`. Returns whether there were any.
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

    /// Takes the unapplied removals, as changes to apply now. Pass the number of the last applied
    /// change as `number`, so that applying them does not advance the partition's change number.
    pub(crate) fn take(&mut self, number: u64) -> Vec<Change> {
        let change =
            |set| Change { number, kind: Some(change::Kind::RuleSet(set)), ..Change::default() };
        self.unapplied.drain(..).map(change).collect()
    }

    /// Turns an edit of a rule set into a removal, by clearing its source, if a later removal of
    /// that set has already been applied early.
    pub(crate) fn blank_if_removed(&self, change: &mut Change) {
        if let Some(change::Kind::RuleSet(set)) = &mut change.kind
            && self.removals.get(&set.name).is_some_and(|removal| change.number < *removal)
        {
            set.source.clear();
        }
    }
}
