//! Earlier versions of the rules, kept so that a correction can rerun each event under the rules
//! that were in force for it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use portent_plan::{Rule, Site};
use portent_proto::state::v1 as state;

use crate::compiled::CompiledSet;
use crate::deployment::{DeployedSet, Deployment};
use crate::partition_id::PartitionId;

/// All of a partition's rule sets as they were before an edit, without their state.
#[derive(Clone)]
pub(crate) struct PastRules {
    partition_id: PartitionId,
    /// The rule sets in their checkpoint form.
    saved: state::Deployment,
    /// Each rule set, compiled. Holding them keeps them cached, so that [`Self::instantiate`] need
    /// not compile them again.
    compiled: Vec<Arc<CompiledSet>>,
}

/// The names of removed rules, by rule set.
#[derive(Default)]
pub(crate) struct RemovedRules(BTreeMap<String, BTreeSet<String>>);

impl RemovedRules {
    pub(crate) fn contains(&self, set: &str, rule: &str) -> bool {
        self.0.get(set).is_some_and(|rules| rules.contains(rule))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(set, rules)| rules.iter().map(move |rule| (&**set, &**rule)))
    }

    /// Finds the rules that are in the past versions `pasts` but not in `present`, marks them as
    /// removed in `pasts` so that corrections no longer run them, and returns them. A removed rule
    /// is not marked if it feeds a remaining rule, or clears a remaining rule's alarms.
    pub(crate) fn find_and_mark(pasts: &mut VecDeque<PastRules>, present: &Deployment) -> Self {
        let mut removed = Self::default();
        for (set, rules) in pasts.iter().flat_map(PastRules::running_rules) {
            let plan = present.sets.get(set).into_iter().flat_map(|set| set.program().rules());
            let kept = BTreeSet::from_iter(plan.map(|rule| &rule.name));
            let gone = rules.iter().map(|rule| &rule.name).filter(|name| !kept.contains(name));
            removed.0.entry(set.to_owned()).or_default().extend(gone.cloned());
        }
        while removed.exclude_needed(pasts) {}
        for saved in pasts.iter_mut().flat_map(|past| &mut past.saved.sets) {
            let gone = saved.rule_set.as_ref().and_then(|set| removed.0.get(&set.name));
            let own =
                gone.into_iter().flatten().filter(|rule| saved.generations.contains_key(*rule));
            saved.removed_rules.extend(own.cloned());
        }
        removed
    }

    /// Takes off this list each rule that a remaining rule needs. Returns whether there were any.
    fn exclude_needed(&mut self, pasts: &VecDeque<PastRules>) -> bool {
        let before = self.iter().count();
        for (set, rules) in pasts.iter().flat_map(PastRules::running_rules) {
            let (gone, kept): (Vec<_>, Vec<_>) =
                rules.into_iter().partition(|rule| self.contains(set, &rule.name));
            let is_needed =
                |rule: &&Rule| kept.iter().any(|it| rule.feeds(it) || it.is_cleared_by(rule));
            for needed in gone.into_iter().filter(is_needed) {
                self.0.entry(set.to_owned()).or_default().remove(&needed.name);
            }
        }
        self.iter().count() < before
    }
}

impl PastRules {
    pub(crate) fn restore(
        partition_id: PartitionId,
        saved: state::Deployment,
    ) -> anyhow::Result<Self> {
        let sources = saved.sets.iter().map(|set| set.rule_set.clone().unwrap_or_default());
        let compiled = sources.map(CompiledSet::get_or_compile).collect::<Result<_, _>>()?;
        Ok(Self { partition_id, saved, compiled })
    }

    /// Captures a deployment's rules, without their state, before an edit replaces them.
    pub(crate) fn of(rules: &Deployment) -> Self {
        let sets = rules.sets.values().map(DeployedSet::without_state).collect();
        let Deployment { partition_id, change_number: change, blobs_bytes, .. } = *rules;
        let saved = state::Deployment { sets, change, blobs_bytes, ..Default::default() };
        let compiled = rules.sets.values().map(|set| set.compiled.clone()).collect();
        Self { partition_id, saved, compiled }
    }

    pub(crate) fn save(&self) -> state::Deployment {
        self.saved.clone()
    }

    /// The number of the last change under which these rules were in force.
    pub(crate) fn last_change(&self) -> u64 {
        self.saved.change
    }

    /// Each set's name and version.
    pub(crate) fn versions(&self) -> Vec<(String, u64)> {
        self.compiled
            .iter()
            .map(|set| (set.definition.name.clone(), set.definition.version))
            .collect()
    }

    /// Each set's name, with its local rules in the order that its engine numbers them.
    pub(crate) fn local_rules(&self) -> impl Iterator<Item = (&str, &[Rule])> {
        self.compiled.iter().map(|set| {
            let local = set.groups.iter().find(|(group, _)| group.site == Site::Entity);
            (&*set.definition.name, local.map_or(&[][..], |(_, program)| program.rules()))
        })
    }

    /// Like [`Self::local_rules`], without the rules that are marked as removed.
    fn running_rules(&self) -> impl Iterator<Item = (&str, Vec<&Rule>)> {
        self.local_rules().zip(&self.saved.sets).map(|((set, rules), saved)| {
            (set, rules.iter().filter(|rule| !saved.removed_rules.contains(&rule.name)).collect())
        })
    }

    /// Creates a deployment of these rules with empty state, and with `change` as its change
    /// number.
    pub(crate) fn instantiate(&self, change: u64) -> anyhow::Result<Deployment> {
        let saved = state::Deployment { change, ..self.save() };
        let mut deployment = Deployment::restore(self.partition_id, saved)?;
        for (set, saved) in deployment.sets.values_mut().zip(&self.saved.sets) {
            let Some(runner) = set.runner() else { continue };
            let rules = runner.program.rules().iter().enumerate();
            let removed = rules.filter(|(_, rule)| saved.removed_rules.contains(&rule.name));
            removed.for_each(|(number, _)| runner.engine.disable_rule(number));
        }
        Ok(deployment)
    }
}
