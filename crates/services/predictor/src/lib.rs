//! The predictor service, which forecasts when rules will fire.
//!
//! It is partitioned by rule, so each rule's model has one writer and learns from all entities. The
//! matcher describes each rule along with its progress, so a model needs no rule text.
//!
//! A rule set's **cascade** is those of its rules that read predictions, and **feeds** are their
//! input. Only cascades are compiled and run here, each in one partition.

mod cascade_runner;
mod messages;
mod metrics;
mod publisher;
mod repartition;
mod rule;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bytes::Bytes;
use portent_proto::control::v1::RuleSet;
use portent_proto::progress::v1::{AnticipatedRule, Feeds, ProgressLog, WarmUp};
use portent_proto::state::v1::PredictorState;
use portent_runtime::streams::{PREDICTOR, PROGRESS};
use portent_runtime::{Outbox, PartitionInfo, Platform, Stage, StageError, StageInput, StageSpec};
use prost::Message;

use crate::cascade_runner::CascadeRunner;
pub use crate::messages::scorecard_message;
use crate::publisher::Publisher;
use crate::rule::RulePredictor;

/// How many warm-ups (imported models) may wait for their rules in one partition. The oldest is
/// dropped first.
const MAX_WARM_UPS: usize = 256;

/// How many `Feeds` messages (cascade input) may wait for their version of a rule set to arrive.
const MAX_EARLY_FEEDS: usize = 10_000;

/// The reason given for withdrawing forecasts when NATS has deleted input before it was read.
const GAP_REASON: &str = "the predictor fell behind, and skipped ahead";

/// The specification of the service's only stage, for the runtime.
pub const STAGE: StageSpec = StageSpec {
    name: PREDICTOR,
    input: |partition| PROGRESS.partition(partition),
    open: |place, saved| Ok(Box::new(Predictor::open(place, saved)?)),
    repartition: repartition::redistribute,
};

/// Runs the service until shutdown.
pub async fn serve(platform: Platform) -> anyhow::Result<()> {
    platform.run_stage(STAGE).await
}

/// Identifies a model: the rule set, the rule's name, and the set's version at which the rule's
/// state began.
type ModelKey = (String, String, u64);

fn model_key(rule: &AnticipatedRule) -> ModelKey {
    (rule.rule_set.clone(), rule.name.clone(), rule.generation)
}

/// The state of one partition of the predictor.
struct Predictor {
    partition_info: PartitionInfo,
    rules: BTreeMap<ModelKey, RulePredictor>,
    /// Imported models whose rules have not reported any progress yet.
    warm_ups: Vec<WarmUp>,
    cascades: Cascades,
}

/// The cascades of this partition: for each rule set, its rules that read predictions.
#[derive(Default)]
struct Cascades {
    /// The runner of each cascade, by the name of its rule set.
    runners: BTreeMap<String, CascadeRunner>,
    /// Feeds whose version of a rule set has not arrived yet.
    early_feeds: Vec<Feeds>,
    /// For each set that no longer has a cascade, the version that removed it. Feeds from earlier
    /// versions may still arrive, and are dropped.
    removals: BTreeMap<String, u64>,
}

impl Cascades {
    /// Installs the cascade of a new version of a rule set, or removes the set's cascade if the new
    /// version has none.
    fn install(
        &mut self,
        set: RuleSet,
        blobs_bytes: u64,
        publisher: &mut Publisher,
    ) -> anyhow::Result<()> {
        let (name, old) = (set.name.clone(), self.runners.remove(&set.name));
        self.removals.insert(name.clone(), set.version);
        let mut new = CascadeRunner::new(set, blobs_bytes)?;
        match (old, &mut new) {
            (Some(old), Some(new)) => new.take_over_from(&old)?,
            (Some(mut old), None) => old.withdraw_all(rule::CHANGED_REASON, publisher),
            (None, _) => {}
        }
        let early = Vec::from_iter(self.early_feeds.extract_if(.., |feeds| feeds.rule_set == name));
        if let Some(new) = new {
            self.removals.remove(&name);
            self.runners.insert(name, new);
            early.into_iter().for_each(|feeds| self.feed(feeds, publisher));
        }
        Ok(())
    }

    /// Gives feeds to their rule set's cascade, or holds them until their version of the set
    /// arrives. Drops them if the cascade has been removed, or too many are held.
    fn feed(&mut self, feeds: Feeds, publisher: &mut Publisher) {
        match self.runners.get_mut(&feeds.rule_set) {
            Some(runner) if runner.version() >= feeds.rule_set_version => {
                runner.handle(feeds, publisher)
            }
            None if self.removals.get(&feeds.rule_set) > Some(&feeds.rule_set_version) => {}
            _ => self.early_feeds.push(feeds),
        }
        if self.early_feeds.len() > MAX_EARLY_FEEDS {
            let set = self.early_feeds.remove(0).rule_set;
            self.early_feeds.retain(|feeds| feeds.rule_set != set);
            publisher.report_fault(format!("the predictor lacks the rules of `{set}` that read predictions, and has dropped their input; apply a new version of the set"));
        }
    }
}

impl Predictor {
    fn open(place: PartitionInfo, saved: Bytes) -> anyhow::Result<Self> {
        let PredictorState { rules, warm_ups, cascades: saved_cascades, early_feeds, removals } =
            PredictorState::decode(saved)?;
        let mut cascades = Cascades { early_feeds, removals, ..Cascades::default() };
        for mut saved in saved_cascades {
            let set = saved.rule_set.take().unwrap_or_default();
            if let Some(mut runner) = CascadeRunner::new(set.clone(), saved.blobs_bytes)? {
                runner.restore(saved, None)?;
                cascades.runners.insert(set.name, runner);
            }
        }
        let rules = rules.into_iter().map(|saved| {
            let rule = RulePredictor::restore(saved)?;
            Ok((model_key(&rule.description), rule))
        });
        let rules = rules.collect::<anyhow::Result<_>>()?;
        Ok(Self { partition_info: place, rules, warm_ups, cascades })
    }

    /// Gives an imported model to its rule, or keeps it until the rule appears.
    fn import_model(&mut self, warm_up: WarmUp) {
        self.warm_ups
            .retain(|old| (&old.rule_set, &old.rule) != (&warm_up.rule_set, &warm_up.rule));
        self.warm_ups.push(warm_up);
        self.rules.values_mut().rev().for_each(|rule| rule.import_waiting(&mut self.warm_ups));
        if self.warm_ups.len() > MAX_WARM_UPS {
            let dropped = self.warm_ups.remove(0);
            tracing::error!(dropped.rule_set, dropped.rule, "too many imported models wait");
        }
    }
}

impl Stage for Predictor {
    fn handle(&mut self, input: &StageInput, outbox: &mut Outbox) -> Result<usize, StageError> {
        let ProgressLog { entries, warm_ups, rule_sets, feeds, blobs_bytes } =
            ProgressLog::decode(input.payload.clone())?;
        warm_ups.into_iter().for_each(|warm_up| self.import_model(warm_up));
        let publisher = &mut Publisher::new(&self.partition_info, input.id(), outbox);
        if input.follows_gap {
            self.rules.values_mut().for_each(|rule| rule.withdraw_all(GAP_REASON, publisher));
            let runners = self.cascades.runners.values_mut();
            runners.for_each(|runner| runner.withdraw_all(GAP_REASON, publisher));
        }
        for set in rule_sets {
            self.cascades.install(set, blobs_bytes, publisher)?;
        }
        feeds.into_iter().for_each(|feeds| self.cascades.feed(feeds, publisher));
        self.cascades.runners.values_mut().for_each(CascadeRunner::end_message);
        let mut steps = 0;
        for progress in entries {
            let Some(description) = &progress.rule else { continue };
            steps += progress.steps.len();
            let mut rule = match self.rules.entry(model_key(description)) {
                Entry::Occupied(rule) => rule,
                Entry::Vacant(place) => place.insert_entry(RulePredictor::new(description.clone())),
            };
            rule.get_mut().handle(progress, &mut self.warm_ups, publisher);
            if rule.get().is_retired() {
                rule.remove().withdraw_all(rule::CHANGED_REASON, publisher);
            }
        }
        Ok(steps)
    }

    fn save(&self) -> Vec<u8> {
        let rules = self.rules.values().map(RulePredictor::save).collect();
        let cascades = self.cascades.runners.values().map(CascadeRunner::save).collect();
        let warm_ups = self.warm_ups.clone();
        let early_feeds = self.cascades.early_feeds.clone();
        let removals = self.cascades.removals.clone();
        PredictorState { rules, warm_ups, cascades, early_feeds, removals }.encode_to_vec()
    }
}

#[cfg(test)]
mod tests;
