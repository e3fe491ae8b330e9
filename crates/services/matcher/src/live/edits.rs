//! Migrates a partition's entities and their journals when the rules are edited.

use super::LiveMatcher;
use super::entities::LiveEntity;
use super::journal::{Journal, JournalSegment};
use crate::deployment::Deployment;
use crate::encoding::encode;
use crate::entity_rules::EntitySnapshot;
use crate::past::{PastRules, RemovedRules};
use crate::results::Results;
use crate::rule_result::ForecastRuleId;

/// The most earlier versions of the rules that are kept for corrections.
const MAX_PAST_VERSIONS: usize = 16;

impl LiveMatcher {
    /// Migrates every entity from the rules `before` an edit to the new `rules`.
    pub(crate) fn apply_edit(
        &mut self,
        before: PastRules,
        rules: &mut Deployment,
        results: &mut Results,
    ) {
        let (versions, change) = (before.versions(), rules.change_number);
        for clock_id in self.entities.clock_ids() {
            let wake_ms = self.with_entity(clock_id, rules, results, |driver| {
                driver.apply_edit(&versions, change);
                driver.next_wake_ms()
            });
            wake_ms.into_iter().for_each(|wake_ms| self.entities.wake_by(clock_id, wake_ms));
        }
        self.partition.past.push_back(before);
        if self.partition.past.len() > MAX_PAST_VERSIONS
            && let Some(oldest) = self.partition.past.pop_front()
        {
            self.drop_through_change(oldest.last_change());
        }
        let removed = RemovedRules::find_and_mark(&mut self.partition.past, rules);
        if removed.iter().next().is_some() {
            self.forget_rules(&removed, results);
        }
    }

    /// Removes the state and results of removed rules from the journals. Late events can then no
    /// longer cancel those results.
    fn forget_rules(&mut self, removed: &RemovedRules, results: &mut Results) {
        let forecasts =
            removed.iter().map(|(set, rule)| ForecastRuleId::digest_of(set, rule)).collect();
        let revise = |JournalSegment { state, change, .. }: &JournalSegment| {
            let mut saved: EntitySnapshot = postcard::from_bytes(state)?;
            if let Some(under) = self.partition.past.iter().find(|it| it.last_change() >= *change) {
                saved.forget(under, removed)?;
            }
            Ok(encode(&saved))
        };
        for LiveEntity { name, timeline, .. } in self.entities.iter_mut() {
            if let Err(error) =
                timeline.journal.rewrite(revise, |it| it.is_from_removed_rule(removed, &forecasts))
            {
                results.add_fault(format!("`{name}` has lost its journal: {error:#}"));
                timeline.journal = Journal::default();
            }
        }
        self.recount();
    }

    /// Drops the journal segments that began while the rule change numbered `change`, or an earlier
    /// one, was the latest. No correction then goes back that far.
    pub(super) fn drop_through_change(&mut self, change: u64) {
        self.entities.iter_mut().for_each(|it| it.timeline.journal.drop_through_change(change));
        self.recount();
    }
}
