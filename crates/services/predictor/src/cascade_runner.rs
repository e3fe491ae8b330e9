//! Runs one rule set's cascade: those of its rules that read predictions. Their inputs, called
//! feeds, are the predictions, outcomes and events of the set's other rules.

use std::collections::BTreeMap;

use anyhow::Context;
use portent_convert::{compile_options, evidence_message};
use portent_engine::{Fault, Output};
use portent_event::Timestamp;
use portent_forecast::AttemptUpdate;
use portent_forecast::cascade::{Cascade, CascadeInput, CascadeOutput, InputKind};
use portent_plan::{PredictionRole, Program};
use portent_proto::control::v1::RuleSet;
use portent_proto::event::v1::Stamp;
use portent_proto::r#match::v1::{Doubt, Match, Signal, match_entry};
use portent_proto::progress::v1::{AnticipatedRule, Feed, FeedKind, Feeds, Step};
use portent_proto::state::v1::CascadeState;
use portent_proto::{from_wire, text_of, to_wire};
use portent_runtime::Merge;
use portent_runtime::streams::predictor_shard;
use portent_runtime::telemetry::count_evictions;

use crate::publisher::{Published, Publisher};

/// Each rule in a cascade may hold state of up to `1 / ROOM_DIVISOR` of the stream `blobs`.
const ROOM_DIVISOR: u64 = 128;

/// Maps each kind of feed between the cascade's enum and the protobuf enum.
const KINDS: [(InputKind, FeedKind); 6] = [
    (InputKind::Event, FeedKind::Event),
    (InputKind::Prediction, FeedKind::Prediction),
    (InputKind::Withdrawn, FeedKind::Withdrawn),
    (InputKind::Confirmed, FeedKind::Confirmed),
    (InputKind::Failed, FeedKind::Failed),
    (InputKind::Match, FeedKind::Match),
];

/// Converts a feed to its protobuf message. `number` is the sequence number of the event that
/// caused the feed.
pub(crate) fn to_message(feed: CascadeInput, number: u64) -> Feed {
    let kind = KINDS.iter().find(|(own, _)| *own == feed.kind).map(|(_, kind)| *kind);
    let number = if feed.is_from_timer { u64::MAX } else { number };
    let stamp = Some(Stamp { time_ms: feed.time.millis(), number });
    let values = feed.values.iter().map(to_wire).collect();
    Feed { stamp, kind: kind.unwrap_or_default().into(), id: feed.id, values }
}

/// Converts a protobuf message to a feed from the rule with index `rule`. `None` if the message
/// lacks a known kind or a stamp.
fn from_message(feed: &Feed, rule: usize) -> Option<CascadeInput> {
    let (kind, _) = KINDS.iter().find(|(_, kind)| *kind == feed.kind())?;
    let values = feed.values.iter().map(from_wire).collect();
    Some(CascadeInput::new(rule, feed.stamp?.time(), *kind, feed.id, values))
}

pub(crate) struct CascadeRunner {
    encoder: ResultEncoder,
    cascade: Cascade,
    /// The size limit of the stream `blobs`, which limits the rules' state. 0 means no limit.
    blobs_bytes: u64,
    /// The index of each rule that feeds the cascade, by name.
    feeders: BTreeMap<String, u32>,
    /// On the replay clock, sorts the feeds, each with its feeding rule's index, into event order.
    merge: Merge<(u32, Feed)>,
    /// On the live clock, the time that each feeding rule has reached, by index.
    clocks: BTreeMap<u32, i64>,
}

/// Turns the cascade's results into messages.
struct ResultEncoder {
    set: RuleSet,
    program: Program,
    /// What has been published about the cascade's open forecasts.
    published: Published,
}

impl CascadeRunner {
    /// Compiles a rule set and creates the runner of its cascade. Returns `None` if the set has no
    /// rules that read predictions.
    pub(crate) fn new(set: RuleSet, blobs_bytes: u64) -> anyhow::Result<Option<Self>> {
        let program = portent_epl::compile(&set.source, &compile_options(&set)).program;
        let program = program.with_context(|| format!("this release cannot run `{}`", set.name))?;
        let Some(mut cascade) = Cascade::new(&program, None) else { return Ok(None) };
        cascade.set_limits((blobs_bytes > 0).then_some((blobs_bytes / ROOM_DIVISOR) as usize));
        let rules = program.rules().iter().zip(0..);
        let feeders = rules.filter(|(rule, _)| {
            matches!(rule.role, PredictionRole::Producer | PredictionRole::Forwarder)
        });
        let feeders: BTreeMap<_, _> =
            feeders.map(|(rule, number)| (rule.name.clone(), number)).collect();
        let merge = Merge::new(feeders.len() as u32, BTreeMap::new());
        let encoder = ResultEncoder { set, program, published: Published::default() };
        Ok(Some(Self { encoder, cascade, blobs_bytes, feeders, merge, clocks: BTreeMap::new() }))
    }

    pub(crate) fn version(&self) -> u64 {
        self.encoder.set.version
    }

    /// Queues the feeds in `merge` if they carry a watermark (on the replay clock), and otherwise
    /// passes them to the cascade at once.
    fn enqueue(&mut self, feeds: Feeds) {
        let Some(&rule) = self.feeders.get(&feeds.rule) else { return };
        for feed in feeds.items {
            match feeds.watermark {
                Some(_) => self.merge.add(feed.stamp.unwrap_or_default(), (rule, feed)),
                None => self.cascade.extend(from_message(&feed, rule as usize)),
            }
        }
        if let Some(watermark) = feeds.watermark {
            self.merge.advance_watermark(rule, watermark);
        }
        self.clocks.extend(feeds.clock_ms.map(|time_ms| (rule, time_ms)));
    }

    /// Runs the cascade on one rule's feeds, as far as the watermarks or clocks allow.
    pub(crate) fn handle(&mut self, feeds: Feeds, publisher: &mut Publisher) {
        self.enqueue(feeds);
        let sink = &mut |output: CascadeOutput| self.encoder.publish(output, publisher);
        let mut cause = None;
        while let Some((stamp, (rule, feed))) = self.merge.release() {
            if cause.replace(stamp) != Some(stamp) {
                self.cascade.flush(sink);
            }
            self.cascade.extend(from_message(&feed, rule as usize));
        }
        self.cascade.flush(sink);
        let merged = Some(self.merge.watermark()).filter(|stamp| *stamp != Stamp::START);
        let slowest_ms = self.clocks.values().min().copied();
        if let Some(time_ms) = slowest_ms.or(merged.map(|stamp| stamp.time_ms)) {
            self.cascade.advance(Timestamp::from_millis(time_ms), sink);
        }
    }

    /// Resets the rules' output budgets, after an input message.
    pub(crate) fn end_message(&mut self) {
        self.cascade.end_message();
    }

    pub(crate) fn withdraw_all(&mut self, reason: &str, publisher: &mut Publisher) {
        self.cascade.withdraw_all(reason, &mut |output| self.encoder.publish(output, publisher));
        self.encoder.published = Published::default();
    }

    pub(crate) fn save(&self) -> CascadeState {
        let feeds = self.feeders.iter().map(|(name, rule)| {
            let held = self.merge.buffered().filter(|(_, (own, _))| own == rule);
            Feeds {
                rule: name.clone(),
                items: held.map(|(_, (_, feed))| feed.clone()).collect(),
                watermark: self.merge.watermarks().get(rule).copied(),
                clock_ms: self.clocks.get(rule).copied(),
                ..Feeds::default()
            }
        });
        CascadeState {
            rule_set: Some(self.encoder.set.clone()),
            state: self.cascade.save().into(),
            feeds: feeds.collect(),
            entities: self.encoder.published.entities.clone(),
            blobs_bytes: self.blobs_bytes,
        }
    }

    /// Restores saved state. If it was saved under an earlier version of the rule set, `earlier` is
    /// that version's runner.
    pub(crate) fn restore(
        &mut self,
        saved: CascadeState,
        earlier: Option<&Self>,
    ) -> anyhow::Result<()> {
        self.cascade.restore(&saved.state, earlier.map(|it| &it.cascade))?;
        saved.feeds.into_iter().for_each(|feeds| self.enqueue(feeds));
        self.encoder.published.entities = saved.entities;
        Ok(())
    }

    /// Takes over the state of an earlier version of the rule set. Rules that were suspended start
    /// afresh.
    pub(crate) fn take_over_from(&mut self, earlier: &Self) -> anyhow::Result<()> {
        self.restore(earlier.save(), Some(earlier)).map(|()| self.cascade.resume())
    }
}

impl ResultEncoder {
    fn publish(&mut self, output: CascadeOutput, publisher: &mut Publisher) {
        let Self { set, program, published } = self;
        let columns = |rule| Vec::from_iter(program.columns(rule).iter().map(|c| c.name.clone()));
        let entity = |rule, values: &[_]| {
            let column = program.columns(rule).iter().position(|c| c.name == set.key_field);
            column.map(|column| text_of(&values[column])).unwrap_or_default()
        };
        let output = match output {
            CascadeOutput::Result(output) => output,
            CascadeOutput::Notice(rule, notice) => {
                let description = AnticipatedRule {
                    rule_set: set.name.clone(),
                    rule_set_version: set.version,
                    name: program.rule_name(rule).to_owned(),
                    columns: columns(rule),
                    ..AnticipatedRule::default()
                };
                let mut step = Step::default();
                if let AttemptUpdate::Forecast(estimate) = notice.update {
                    step.entity = entity(rule, &estimate.values);
                }
                return publisher.publish_notice(notice, &description, Some(&step), published);
            }
        };
        if let Output::Eviction { rule, .. }
        | Output::Fault(Fault::Suspended { rule, .. } | Fault::StateLost { rule }) = output
        {
            for affected in program.alarms_depending_on(rule) {
                let rule = program.rule_name(affected).to_owned();
                let doubt = Doubt { rule_set: set.name.clone(), rule, entity: None };
                publisher.send_to_alarm_sink(match_entry::Kind::Doubt(doubt));
            }
        }
        let name = |rule| format!("`{}` of `{}`", program.rule_name(rule), set.name);
        match output {
            Output::Match(row) | Output::Retraction(row) => {
                let retraction = matches!(output, Output::Retraction(_));
                let alarm = program.rules()[row.rule].alarm.as_ref().filter(|_| !retraction);
                publisher.send_match(Match {
                    rule_set: set.name.clone(),
                    rule_set_version: set.version,
                    rule: program.rule_name(row.rule).to_owned(),
                    time_ms: row.time.millis(),
                    entity: entity(row.rule, row.values),
                    fields: portent_proto::fields(&columns(row.rule), row.values),
                    retraction,
                    alarm: alarm.map(|alarm| Signal::of(alarm, row.values)),
                    shard: alarm.map(|_| predictor_shard(&set.name, "")).unwrap_or_default(),
                    evidence: row.evidence.map(evidence_message),
                    ..Match::default()
                });
            }
            Output::Eviction { rule, evicted } => {
                count_evictions(&set.name, program.rule_name(rule), evicted.keys, evicted.attempts);
            }
            Output::Shortage { rule, exceeded, .. } => {
                publisher.report_fault(format!("{} has dropped keys: {exceeded}", name(rule)));
            }
            Output::Fault(Fault::Suspended { rule, suspension }) => {
                publisher.report_fault(format!("{} was suspended: {suspension}", name(rule)));
            }
            Output::Fault(Fault::StateLost { rule }) => {
                let cause = Fault::STATE_LOST_CAUSE;
                publisher.report_fault(format!("{} has lost its state: {cause}", name(rule)));
            }
            fault => publisher.report_fault(format!(
                "in the rules of `{}` that read predictions: {fault:?}",
                set.name
            )),
        }
    }
}
