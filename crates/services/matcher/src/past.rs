//! The rule sets as they were until an edit, without their state.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use portent_plan::{Rule, Site};
use portent_proto::state::v1 as state;

use crate::Place;
use crate::compiled::Compiled;
use crate::deployment::Deployment;

#[derive(Clone)]
pub(crate) struct Past {
    place: Place,
    saved: state::Deployment,
    /// For each set in turn. They are held so that reviving them compiles nothing.
    compiled: Vec<Arc<Compiled>>,
}

/// Rules by their sets' names and their own.
#[derive(Default)]
pub(crate) struct Removed(BTreeMap<String, BTreeSet<String>>);

impl Removed {
    pub(crate) fn has(&self, set: &str, rule: &str) -> bool {
        self.0.get(set).is_some_and(|rules| rules.contains(rule))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|(set, rules)| rules.iter().map(move |rule| (&**set, &**rule)))
    }

    /// Stops the rules of earlier versions that the present one lacks, and returns them. One stays
    /// for as long as a rule that remains would go wrong without its events, rows or clearing matches.
    pub(crate) fn take_from(pasts: &mut VecDeque<Past>, present: &Deployment) -> Self {
        let mut removed = Self::default();
        for (set, rules) in pasts.iter().flat_map(Past::running_rules) {
            let plan = present.sets.get(set).into_iter().flat_map(|set| set.program().rules());
            let kept = BTreeSet::from_iter(plan.map(|rule| &rule.name));
            let gone = rules.iter().map(|rule| &rule.name).filter(|name| !kept.contains(name));
            removed.0.entry(set.to_owned()).or_default().extend(gone.cloned());
        }
        while removed.spare_needed(pasts) {}
        for saved in pasts.iter_mut().flat_map(|past| &mut past.saved.sets) {
            let gone = saved.rule_set.as_ref().and_then(|set| removed.0.get(&set.name));
            let own =
                gone.into_iter().flatten().filter(|rule| saved.generations.contains_key(*rule));
            saved.removed_rules.extend(own.cloned());
        }
        removed
    }

    /// Returns whether there were any.
    fn spare_needed(&mut self, pasts: &VecDeque<Past>) -> bool {
        let before = self.iter().count();
        for (set, rules) in pasts.iter().flat_map(Past::running_rules) {
            let (gone, kept): (Vec<_>, Vec<_>) =
                rules.into_iter().partition(|rule| self.has(set, &rule.name));
            let is_needed =
                |rule: &&Rule| kept.iter().any(|it| rule.feeds(it) || it.is_cleared_by(rule));
            for needed in gone.into_iter().filter(is_needed) {
                self.0.entry(set.to_owned()).or_default().remove(&needed.name);
            }
        }
        self.iter().count() < before
    }
}

impl Past {
    pub(crate) fn restore(place: Place, saved: state::Deployment) -> anyhow::Result<Self> {
        let sources = saved.sets.iter().map(|set| set.rule_set.clone().unwrap_or_default());
        Ok(Self { place, compiled: sources.map(Compiled::of).collect::<Result<_, _>>()?, saved })
    }

    pub(crate) fn new(
        place: Place,
        saved: state::Deployment,
        compiled: Vec<Arc<Compiled>>,
    ) -> Self {
        Self { place, saved, compiled }
    }

    pub(crate) fn save(&self) -> state::Deployment {
        self.saved.clone()
    }

    /// The last change under which they were in force.
    pub(crate) fn last_change(&self) -> u64 {
        self.saved.change
    }

    /// Each set's name and version.
    pub(crate) fn versions(&self) -> Vec<(String, u64)> {
        self.compiled.iter().map(|set| (set.source.name.clone(), set.source.version)).collect()
    }

    /// Each set's name, with its local rules as its engine numbers them.
    pub(crate) fn local_rules(&self) -> impl Iterator<Item = (&str, &[Rule])> {
        self.compiled.iter().map(|set| {
            let local = set.groups.iter().find(|(group, _)| group.site == Site::Entity);
            (&*set.source.name, local.map_or(&[][..], |(_, program)| program.rules()))
        })
    }

    /// The same, less those that have been removed.
    fn running_rules(&self) -> impl Iterator<Item = (&str, Vec<&Rule>)> {
        self.local_rules().zip(&self.saved.sets).map(|((set, rules), saved)| {
            (set, rules.iter().filter(|rule| !saved.removed_rules.contains(&rule.name)).collect())
        })
    }

    /// Fresh engines for them, as of a change.
    pub(crate) fn revive(&self, change: u64) -> anyhow::Result<Deployment> {
        let saved = state::Deployment { change, ..self.save() };
        let mut revived = Deployment::restore(self.place, saved)?;
        for (set, saved) in revived.sets.values_mut().zip(&self.saved.sets) {
            let Some(runner) = set.runner() else { continue };
            let rules = runner.program.rules().iter().enumerate();
            let removed = rules.filter(|(_, rule)| saved.removed_rules.contains(&rule.name));
            removed.for_each(|(number, _)| runner.engine.halt(number));
        }
        Ok(revived)
    }
}
