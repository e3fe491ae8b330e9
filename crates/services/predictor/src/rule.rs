//! Runs one rule's forecast model.
//!
//! Each matcher partition that runs the rule is a **source**, and reports the rule's progress
//! towards firing as a series of **steps**. The model's predictions are published, and are also
//! sent as **feeds** to any rules that read them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use portent_event::{Timestamp, Value};
use portent_forecast::cascade::{CascadeInput, InputKind};
use portent_forecast::model::{Model, ProgressKind, ProgressReport};
use portent_forecast::{AttemptUpdate, ForecastMethod};
use portent_proto::event::v1::Stamp;
use portent_proto::forecast::v1::Scorecard;
use portent_proto::from_wire;
use portent_proto::progress::v1::{
    AnticipatedRule, AttemptState, Feed, Feeds, Progress, Step, WarmUp,
};
use portent_proto::state::v1::RuleModel;
use portent_runtime::Merge;

use crate::cascade_runner::to_message;
use crate::messages::scorecard_message;
use crate::metrics::RuleMetrics;
use crate::publisher::{Published, Publisher};

/// The reason given for withdrawing forecasts after an edit of their rule.
pub(crate) const CHANGED_REASON: &str = "the rule was changed or removed";

/// The most feeds in one message, so that it fits in a NATS message.
const MAX_FEEDS: usize = 1_000;

/// One rule's model, with its queued input and a record of its published output.
pub(crate) struct RulePredictor {
    /// The description of the rule's latest version that the model has been updated to. A queued
    /// step keeps the description that it came with.
    pub(crate) description: Arc<AnticipatedRule>,
    model: Model,
    /// On the replay clock, puts the sources' steps, each with its description, in event order.
    merge: Merge<(Arc<AnticipatedRule>, Step)>,
    /// On the live clock, the time that each source (a matcher partition) has reached.
    clocks: BTreeMap<u32, i64>,
    /// The sources that no longer run the rule.
    retired: BTreeSet<u32>,
    /// What has been published about the rule's open attempts.
    published: Published,
    /// The gauges of the model's accuracy. `None` for a rule that is not forecast, and only passes
    /// events on to the rules that read predictions.
    metrics: Option<RuleMetrics>,
    /// The predictions, outcomes and events yet to be sent to the rules that read predictions.
    feeds: Vec<Feed>,
}

fn new_model(rule: &AnticipatedRule) -> Model {
    Model::new(rule.outline(), ForecastMethod::Learned, true)
}

/// Turns a feed about an attempt that a correction has cancelled into a report that the attempt has
/// failed, so that the rules that read its prediction stop waiting for its outcome.
fn as_failed(input: CascadeInput) -> CascadeInput {
    CascadeInput { kind: InputKind::Failed, ..input }
}

impl RulePredictor {
    pub(crate) fn new(description: AnticipatedRule) -> Self {
        Self {
            merge: Merge::new(description.sources, BTreeMap::new()),
            model: new_model(&description),
            metrics: (!description.is_tap).then(|| RuleMetrics::new(&description)),
            feeds: Vec::new(),
            description: Arc::new(description),
            clocks: BTreeMap::new(),
            retired: BTreeSet::new(),
            published: Published::default(),
        }
    }

    /// Applies one source's progress. On the replay clock, the steps of all sources are first
    /// merged into event order. On the live clock steps are applied at once, and only the model's
    /// timers wait for the slowest source.
    pub(crate) fn handle(
        &mut self,
        progress: Progress,
        warm_ups: &mut Vec<WarmUp>,
        publisher: &mut Publisher,
    ) {
        let Progress { rule, source, mut steps, watermark, retired, clock_ms } = progress;
        let description = Arc::new(rule.unwrap_or_default());
        // A different number of sources means a repartition, so restart the merge.
        if description.sources != self.description.sources {
            Arc::make_mut(&mut self.description).sources = description.sources;
            self.merge.restart(description.sources);
        }
        if self.merge.buffered().next().is_none() {
            self.revise(&description, publisher);
        }
        self.import_waiting(warm_ups);
        let before = (self.merge.watermark(), self.slowest_clock());
        // Apply consecutive cancellations of firings newest first. Cancelling a firing reassigns
        // its forecasts to the next firing, which must not itself be about to be cancelled.
        let is_cancelled = |step: &Step| step.state() == AttemptState::FiringCancelled;
        for run in steps.chunk_by_mut(|a, b| is_cancelled(a) && is_cancelled(b)) {
            run.sort_by_key(|step| Reverse(step.time_ms));
        }
        for step in steps {
            match watermark {
                Some(_) => {
                    self.merge.add(step.stamp.unwrap_or_default(), (description.clone(), step))
                }
                None => self.apply_live(&description, &step, publisher),
            }
        }
        if retired {
            self.retired.insert(source);
        }
        if let Some(watermark) = if retired { Some(Stamp::END) } else { watermark } {
            self.merge.advance_watermark(source, watermark);
        }
        while let Some((_, (description, step))) = self.merge.release() {
            self.advance(step.time_ms, publisher);
            self.apply_step(&description, &step, publisher);
        }
        self.clocks.extend(clock_ms.map(|time_ms| (source, time_ms)));
        let merged = self.merge.watermark();
        let clock_ms = self.slowest_clock();
        if !self.is_retired() {
            self.advance(clock_ms.unwrap_or(merged.time_ms), publisher);
            if !self.feeds.is_empty() || (merged, clock_ms) != before {
                self.send_feeds(watermark.and(Some(merged)), publisher);
            }
        }
        self.metrics.iter().for_each(|metrics| metrics.record(&self.model));
    }

    /// On the live clock, the time that the slowest source has reached, once any has reported.
    fn slowest_clock(&self) -> Option<i64> {
        self.clocks.values().min().copied()
    }

    /// Sends the pending feeds, with this rule's watermark or clock, to the rules that read its
    /// predictions, if there are any.
    fn send_feeds(&mut self, watermark: Option<Stamp>, publisher: &mut Publisher) {
        let rule = &self.description;
        let items = std::mem::take(&mut self.feeds);
        let parts = items.len().div_ceil(MAX_FEEDS).max(1);
        for part in (0..parts).filter(|_| rule.feeds) {
            let is_last = part + 1 == parts;
            publisher.send_feeds(Feeds {
                rule_set: rule.rule_set.clone(),
                rule_set_version: rule.rule_set_version,
                rule: rule.name.clone(),
                items: items.chunks(MAX_FEEDS).nth(part).unwrap_or_default().to_vec(),
                watermark: watermark.map(|stamp| if is_last { stamp } else { Stamp::START }),
                clock_ms: self.slowest_clock().filter(|_| is_last),
            });
        }
    }

    /// Advances the model's clock to `time_ms`, and publishes the updates that its timers cause.
    fn advance(&mut self, time_ms: i64, publisher: &mut Publisher) {
        let Self { model, description, published, feeds, .. } = self;
        model.fire_timers(Timestamp::from_millis(time_ms), &mut |notice| {
            feeds.extend(CascadeInput::of_notice(0, notice, true).map(|feed| to_message(feed, 0)));
            publisher.publish_notice(notice, description, None, published);
        });
    }

    /// Updates the model to `rule`, if that is a newer version. If the model does not fit the new
    /// version, its forecasts are withdrawn and an empty model replaces it.
    fn revise(&mut self, rule: &Arc<AnticipatedRule>, publisher: &mut Publisher) {
        if rule.rule_set_version > self.description.rule_set_version {
            if !self.model.update_outline(&rule.outline()) {
                self.withdraw_all(CHANGED_REASON, publisher);
                self.model = new_model(rule);
            }
            self.description = rule.clone();
        }
    }

    /// Applies a step on the live clock, where a correction may later cancel it.
    fn apply_live(&mut self, rule: &Arc<AnticipatedRule>, step: &Step, publisher: &mut Publisher) {
        self.revise(rule, publisher);
        self.model.enable_journal();
        self.apply_step(rule, step, publisher);
        // Send the feeds of a cancellation now, in a message of their own. The cascade sorts each
        // message's feeds by time, which could put the replacement feeds before them.
        if step.state() == AttemptState::Cancelled && rule.feeds && !self.feeds.is_empty() {
            self.send_feeds(None, publisher);
        }
    }

    /// Gives the model one step of the rule's progress, and publishes the resulting updates.
    fn apply_step(&mut self, rule: &Arc<AnticipatedRule>, step: &Step, publisher: &mut Publisher) {
        self.revise(rule, publisher);
        let [values, event] = [&step.values, &step.event]
            .map(|row| row.iter().map(from_wire).collect::<Vec<Value>>());
        let Step { taken, pending, subject, ref margins, .. } = *step;
        let attempt = step.attempt.into();
        let time = Timestamp::from_millis(step.time_ms);
        let number = step.stamp.unwrap_or_default().number;
        let mut feed =
            |feed: Option<_>| self.feeds.extend(feed.map(|feed| to_message(feed, number)));
        let kind = match step.state() {
            AttemptState::Tapped => return feed(Some(CascadeInput::of_event(0, time, values))),
            AttemptState::Open => {
                let deadline = step.deadline_ms.map(Timestamp::from_millis);
                ProgressKind::Advance { attempt, taken, deadline, event: &event }
            }
            AttemptState::Fired => ProgressKind::End { attempt, taken, fired: true },
            AttemptState::Failed => ProgressKind::End { attempt, taken, fired: false },
            AttemptState::Quiet => ProgressKind::Margins { margins, holds: false },
            AttemptState::Holding => ProgressKind::Margins { margins, holds: true },
            AttemptState::Firing => ProgressKind::Firing,
            AttemptState::Cancelled => ProgressKind::Cancellation { attempt },
            AttemptState::FiringCancelled => ProgressKind::FiringCancellation,
            AttemptState::Unspecified => return,
        };
        let report = ProgressReport { time, values: &values, pending, subject, kind };
        let mut withdrawn = Vec::new();
        self.model.handle(&report, &mut |notice| {
            let input = CascadeInput::of_notice(0, notice, false).filter(|_| rule.feeds);
            if let AttemptUpdate::Withdrawal(_) = notice.update {
                withdrawn.push(notice.attempt);
                // The withdrawal's report needs the attempt's entity, which was forgotten if the
                // attempt had already ended. Restore it from the step.
                let entity = self.published.entities.entry(notice.attempt.into());
                entity.or_insert_with(|| step.entity.clone());
            }
            feed(if step.state() == AttemptState::Cancelled {
                input.map(as_failed)
            } else {
                input
            });
            publisher.publish_notice(notice, rule, Some(step), &mut self.published);
        });
        for gone in withdrawn.into_iter().filter(|attempt| !self.model.is_open(*attempt)) {
            self.published.entities.remove(&gone.into());
        }
        feed(CascadeInput::of_progress(0, &report));
    }

    /// Imports each model in `waiting` that is for this rule, at its current version or an earlier
    /// one, and removes it from `waiting`.
    pub(crate) fn import_waiting(&mut self, waiting: &mut Vec<WarmUp>) {
        let AnticipatedRule { rule_set, name, rule_set_version, .. } = &*self.description;
        let is_due = |own: &mut WarmUp| {
            (&own.rule_set, &own.rule) == (rule_set, name)
                && own.rule_set_version <= *rule_set_version
        };
        for warm_up in waiting.extract_if(.., is_due) {
            if let Err(error) = self.model.import(&warm_up.knowledge) {
                tracing::error!(rule_set, name, "an imported model is not used: {error}");
            }
        }
    }

    /// Whether every source has stopped running the rule.
    pub(crate) fn is_retired(&self) -> bool {
        self.retired.len() >= self.description.sources as usize
    }

    /// Withdraws every open forecast. Used when the attempts' outcomes may never arrive.
    pub(crate) fn withdraw_all(&mut self, reason: &str, publisher: &mut Publisher) {
        let Self { model, description, published, feeds, .. } = self;
        model.withdraw_all(reason, &mut |notice| {
            let feed = CascadeInput::of_notice(0, notice, true).map(as_failed);
            feeds.extend(feed.map(|feed| to_message(feed, 0)));
            publisher.publish_notice(notice, description, None, published);
        });
        *published = Published::default();
        if !feeds.is_empty() {
            let on_replay_clock = !self.merge.watermarks().is_empty() && self.clocks.is_empty();
            self.send_feeds(on_replay_clock.then_some(Stamp::START), publisher);
        }
    }

    pub(crate) fn save(&self) -> RuleModel {
        let held: Vec<_> = self.merge.buffered().map(|(_, item)| item).collect();
        let run = |run: &[&(Arc<AnticipatedRule>, Step)]| Progress {
            rule: Some((*run[0].0).clone()),
            steps: run.iter().map(|(_, step)| step.clone()).collect(),
            ..Progress::default()
        };
        let runs = held.chunk_by(|a, b| a.0.rule_set_version == b.0.rule_set_version);
        let AnticipatedRule { rule_set, name, is_tap, .. } = &*self.description;
        RuleModel {
            rule: Some((*self.description).clone()),
            model: self.model.save().into(),
            journal: self.model.save_journal().into(),
            watermarks: self.merge.watermarks().clone(),
            held: runs.map(run).collect(),
            retired: self.retired.iter().copied().collect(),
            entities: self.published.entities.clone(),
            warnings: self.published.warnings.clone(),
            clocks: self.clocks.clone(),
            scorecard: (!is_tap).then(|| Scorecard {
                rule_set: rule_set.clone(),
                ..scorecard_message(name, self.model.scorecard(), self.model.graph())
            }),
        }
    }

    pub(crate) fn restore(saved: RuleModel) -> anyhow::Result<Self> {
        let mut restored = Self::new(saved.rule.unwrap_or_default());
        restored.model.restore(&saved.model)?;
        restored.model.restore_journal(&saved.journal)?;
        restored.metrics.iter().for_each(|metrics| metrics.record(&restored.model));
        let mut merge = Merge::new(restored.description.sources, saved.watermarks);
        for Progress { rule, steps, .. } in saved.held {
            let rule = Arc::new(rule.unwrap_or_default());
            for step in steps {
                merge.add(step.stamp.unwrap_or_default(), (rule.clone(), step));
            }
        }
        let retired = saved.retired.into_iter().collect();
        let published = Published { entities: saved.entities, warnings: saved.warnings };
        Ok(Self { merge, retired, published, clocks: saved.clocks, ..restored })
    }
}
