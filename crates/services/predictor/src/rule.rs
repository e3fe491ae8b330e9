//! One rule's model, fed from every matcher partition that runs the rule.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use portent_event::Timestamp;
use portent_forecast::model::{self, Model};
use portent_proto::event::v1::{Field, Stamp};
use portent_proto::forecast::v1::report::Kind;
use portent_proto::forecast::v1::{Forecast, Outcome, Report, Withdrawal};
use portent_proto::progress::v1::{AnticipatedRule, AttemptState, Progress, Step};
use portent_proto::state::v1::RuleModel;
use portent_runtime::Merge;

pub(crate) struct Rule {
    /// The latest. A step that is held keeps the one it came with.
    pub(crate) description: Arc<AnticipatedRule>,
    model: Model,
    merge: Merge<(Arc<AnticipatedRule>, Step)>,
    retired: BTreeSet<u32>,
    /// The entity of each open attempt.
    entities: BTreeMap<u64, String>,
    time_ms: i64,
}

fn report(rule: &AnticipatedRule, attempt: u64, time_ms: i64, kind: Kind) -> Report {
    Report {
        rule_set: rule.rule_set.clone(),
        rule_set_version: rule.rule_set_version,
        rule: rule.name.clone(),
        time_ms,
        attempt,
        kind: Some(kind),
        ..Report::default()
    }
}

impl Rule {
    pub(crate) fn new(description: AnticipatedRule) -> Self {
        Self {
            merge: Merge::new(description.sources, BTreeMap::new()),
            description: Arc::new(description),
            model: Model::default(),
            retired: BTreeSet::new(),
            entities: BTreeMap::new(),
            time_ms: i64::MIN,
        }
    }

    /// On the replay clock, steps wait for their place in the order of all events. Live, they do not.
    pub(crate) fn take_in(&mut self, progress: Progress, reports: &mut Vec<Report>) {
        let Progress { rule, source, steps, watermark, retired } = progress;
        let description = Arc::new(rule.unwrap_or_default());
        if description.rule_set_version > self.description.rule_set_version {
            self.description = description.clone();
        }
        for step in steps {
            match watermark {
                Some(_) => {
                    self.merge.add(step.stamp.unwrap_or_default(), (description.clone(), step))
                }
                None => reports.push(self.step(&description, step)),
            }
        }
        if retired {
            self.retired.insert(source);
        }
        if let Some(watermark) = if retired { Some(Stamp::END) } else { watermark } {
            self.merge.promise(source, watermark);
        }
        while let Some((_, (description, step))) = self.merge.release() {
            reports.push(self.step(&description, step));
        }
    }

    fn step(&mut self, rule: &AnticipatedRule, step: Step) -> Report {
        let (state, &Step { time_ms, attempt, taken, .. }) = (step.state(), &step);
        let at =
            model::Step { attempt: attempt.into(), time: Timestamp::from_millis(time_ms), taken };
        self.time_ms = self.time_ms.max(time_ms);
        if state != AttemptState::Open {
            let fired = state == AttemptState::Fired;
            return Report {
                predicted: self.model.resolve(at, fired),
                entity: self.entities.remove(&attempt).unwrap_or_default(),
                ..report(rule, attempt, time_ms, Kind::Outcome(Outcome { fired }))
            };
        }
        self.model.set_threshold(rule.min_probability);
        let estimate = self.model.advance(at, step.deadline_ms.map(Timestamp::from_millis));
        let field = |(name, value): (&String, _)| Field { name: name.clone(), value: Some(value) };
        let forecast = Forecast {
            probability: estimate.probability,
            earliest_ms: estimate.earliest.millis(),
            latest_ms: estimate.latest.millis(),
            fields: rule.columns.iter().zip(step.values).map(field).collect(),
        };
        self.entities.insert(attempt, step.entity.clone());
        Report {
            predicted: estimate.is_prediction,
            entity: step.entity,
            ..report(rule, attempt, time_ms, Kind::Forecast(forecast))
        }
    }

    pub(crate) fn is_retired(&self) -> bool {
        self.retired.len() >= self.description.sources as usize
    }

    /// For when the open attempts' ends may never be heard of.
    pub(crate) fn withdraw_all(&mut self, reason: &str, reports: &mut Vec<Report>) {
        for (attempt, entity) in std::mem::take(&mut self.entities) {
            let kind = Kind::Withdrawal(Withdrawal { reason: reason.to_owned() });
            let predicted = self.model.withdraw(attempt.into());
            reports.push(Report {
                predicted,
                entity,
                ..report(&self.description, attempt, self.time_ms, kind)
            });
        }
    }

    pub(crate) fn save(&self) -> RuleModel {
        let held: Vec<_> = self.merge.held().map(|(_, item)| item).collect();
        let run = |run: &[&(Arc<AnticipatedRule>, Step)]| Progress {
            rule: Some((*run[0].0).clone()),
            steps: run.iter().map(|(_, step)| step.clone()).collect(),
            ..Progress::default()
        };
        RuleModel {
            rule: Some((*self.description).clone()),
            model: self.model.save().into(),
            watermarks: self.merge.watermarks().clone(),
            held: held
                .chunk_by(|a, b| a.0.rule_set_version == b.0.rule_set_version)
                .map(run)
                .collect(),
            retired: self.retired.iter().copied().collect(),
            entities: self.entities.clone(),
            time_ms: self.time_ms,
        }
    }

    pub(crate) fn restore(saved: RuleModel) -> anyhow::Result<Self> {
        let RuleModel { rule, model, watermarks, held, retired, entities, time_ms } = saved;
        let description = Arc::new(rule.unwrap_or_default());
        let mut merge = Merge::new(description.sources, watermarks);
        for Progress { rule, steps, .. } in held {
            let rule = Arc::new(rule.unwrap_or_default());
            for step in steps {
                merge.add(step.stamp.unwrap_or_default(), (rule.clone(), step));
            }
        }
        let (model, retired) = (Model::restore(&model)?, retired.into_iter().collect());
        Ok(Self { description, model, merge, retired, entities, time_ms })
    }
}
