//! Forecasts the rules' firings.
//!
//! It is partitioned by rule, so each model has one writer and learns from the whole fleet. The
//! matcher describes each rule along with its progress, so it needs no rules of its own.

mod rule;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use bytes::Bytes;
use portent_proto::forecast::v1::{ForecastLog, Report};
use portent_proto::progress::v1::{AnticipatedRule, ProgressLog};
use portent_proto::state::v1::PredictorState;
use portent_runtime::streams::{FORECASTS, PROGRESS};
use portent_runtime::{Input, Outbox, Platform, Stage, StageError, StageSpec};
use prost::Message;

use crate::rule::Rule;

/// Runs the service until shutdown.
pub async fn serve(platform: Platform) -> anyhow::Result<()> {
    let spec = StageSpec {
        name: "predictor",
        partitions: platform.partitions(),
        input: |partition| PROGRESS.partition(partition),
    };
    platform.run_stage(spec, Predictor::open).await
}

/// The set, the rule and its generation.
type Key = (String, String, u64);

fn key_of(rule: &AnticipatedRule) -> Key {
    (rule.rule_set.clone(), rule.name.clone(), rule.generation)
}

struct Predictor {
    partition: u32,
    rules: BTreeMap<Key, Rule>,
}

impl Predictor {
    fn open(partition: u32, saved: Bytes) -> anyhow::Result<Self> {
        let rules = PredictorState::decode(saved)?.rules.into_iter().map(|saved| {
            let rule = Rule::restore(saved)?;
            Ok((key_of(&rule.description), rule))
        });
        Ok(Self { partition, rules: rules.collect::<anyhow::Result<_>>()? })
    }
}

impl Stage for Predictor {
    fn handle(&mut self, input: &Input, outbox: &mut Outbox) -> Result<usize, StageError> {
        let entries = ProgressLog::decode(input.payload.clone())?.entries;
        let (mut reports, mut steps) = (Vec::new(), 0);
        if input.follows_gap {
            for rule in self.rules.values_mut() {
                rule.withdraw_all("the predictor fell behind, and skipped ahead", &mut reports);
            }
        }
        for progress in entries {
            let Some(description) = &progress.rule else { continue };
            steps += progress.steps.len();
            let mut rule = match self.rules.entry(key_of(description)) {
                Entry::Occupied(rule) => rule,
                Entry::Vacant(rule) => rule.insert_entry(Rule::new(description.clone())),
            };
            rule.get_mut().take_in(progress, &mut reports);
            if rule.get().is_retired() {
                rule.remove().withdraw_all("the rule was changed or removed", &mut reports);
            }
        }
        for (index, report) in reports.into_iter().enumerate() {
            let report = Report { id: format!("f{}-{index}", input.sequence), ..report };
            let subject = format!("{}.{}", FORECASTS.name, self.partition);
            outbox.send(subject, &ForecastLog { reports: vec![report] });
        }
        Ok(steps)
    }

    fn save(&self) -> Vec<u8> {
        PredictorState { rules: self.rules.values().map(Rule::save).collect() }.encode_to_vec()
    }
}

#[cfg(test)]
mod tests {
    use portent_proto::forecast::v1::report::Kind;
    use portent_proto::progress::v1::{AttemptState, Progress, Step};

    use super::*;

    /// Gives a predictor that is restored each time some open attempts, from one of two sources.
    fn open(
        saved: &mut Bytes,
        source: u32,
        attempts: &[u64],
        retired: bool,
        gap: bool,
    ) -> Vec<String> {
        let step = |attempt: &u64| Step {
            attempt: *attempt,
            entity: format!("T{attempt}"),
            taken: 1,
            state: AttemptState::Open.into(),
            ..Step::default()
        };
        let rule = Some(AnticipatedRule { sources: 2, ..AnticipatedRule::default() });
        let steps = attempts.iter().map(step).collect();
        let entries = vec![Progress { rule, source, steps, watermark: None, retired }];
        let payload = ProgressLog { entries }.encode_to_vec().into();
        let (mut predictor, mut outbox) =
            (Predictor::open(0, saved.clone()).unwrap(), Outbox::default());
        predictor
            .handle(&Input { payload, follows_gap: gap, ..Input::default() }, &mut outbox)
            .unwrap();
        *saved = predictor.save().into();
        let reports = outbox.drain().flat_map(|(_, log)| ForecastLog::decode(log).unwrap().reports);
        let describe = |report: Report| match report.kind.unwrap() {
            Kind::Withdrawal(withdrawal) => format!("{}: {}", report.entity, withdrawal.reason),
            _ => report.entity,
        };
        reports.map(describe).collect()
    }

    #[test]
    fn a_gap_withdraws_the_open_forecasts() {
        let saved = &mut Bytes::new();
        assert_eq!(open(saved, 0, &[1], false, false), ["T1"]);
        let after = open(saved, 1, &[2], false, true);
        assert_eq!(after, ["T1: the predictor fell behind, and skipped ahead", "T2"]);
    }

    #[test]
    fn a_model_goes_once_every_source_has_retired_its_rule() {
        let saved = &mut Bytes::new();
        assert_eq!(open(saved, 0, &[1], true, false), ["T1"]);
        assert_eq!(open(saved, 1, &[], true, false), ["T1: the rule was changed or removed"]);
        assert!(saved.is_empty());
    }
}
