//! One set's rules that read predictions, fed from the partitions that have the set's models.

use std::collections::BTreeMap;

use anyhow::Context;
use portent_engine::{Fault, Output};
use portent_event::Timestamp;
use portent_forecast::News;
use portent_forecast::cascade::{self, Cascade, Derived, Kind};
use portent_plan::{Program, Role};
use portent_proto::control::v1::RuleSet;
use portent_proto::event::v1::Stamp;
use portent_proto::r#match::v1::{Doubt, Match, Signal, match_entry};
use portent_proto::progress::v1::{AnticipatedRule, Feed, FeedKind, Feeds, Step};
use portent_proto::state::v1::CascadeState;
use portent_proto::{from_wire, text_of, to_wire};
use portent_runtime::Merge;
use portent_runtime::streams::predictor_shard;
use portent_runtime::telemetry::count_evictions;

use crate::speaker::{Said, Speaker};

/// A rule here may hold one part in this many of the stream `blobs`.
const ROOM_ONE_IN: u64 = 128;

const KINDS: [(Kind, FeedKind); 6] = [
    (Kind::Event, FeedKind::Event),
    (Kind::Prediction, FeedKind::Prediction),
    (Kind::Withdrawn, FeedKind::Withdrawn),
    (Kind::Confirmed, FeedKind::Confirmed),
    (Kind::Failed, FeedKind::Failed),
    (Kind::Match, FeedKind::Match),
];

/// `number` is that of the event that caused it. Its rule is named by the message that holds it.
pub(crate) fn to_message(feed: cascade::Feed, number: u64) -> Feed {
    let kind = KINDS.iter().find(|(own, _)| *own == feed.kind).map(|(_, kind)| *kind);
    Feed {
        stamp: Some(Stamp {
            time_ms: feed.time.millis(),
            number: if feed.is_late { u64::MAX } else { number },
        }),
        kind: kind.unwrap_or_default().into(),
        id: feed.id,
        values: feed.values.iter().map(to_wire).collect(),
    }
}

fn from_message(feed: &Feed, rule: usize) -> Option<cascade::Feed> {
    let (kind, _) = KINDS.iter().find(|(_, kind)| *kind == feed.kind())?;
    let values = feed.values.iter().map(from_wire).collect();
    Some(cascade::Feed::new(rule, feed.stamp?.time(), *kind, feed.id, values))
}

pub(crate) struct Readers {
    voice: Voice,
    cascade: Cascade,
    blobs_bytes: u64,
    /// The numbers of the rules that feed them, by name.
    feeders: BTreeMap<String, u32>,
    merge: Merge<(u32, Feed)>,
    /// On the live clock, the time that each of those has reached.
    clocks: BTreeMap<u32, i64>,
}

/// Puts what the rules give into messages.
struct Voice {
    set: RuleSet,
    program: Program,
    said: Said,
}

impl Readers {
    /// None if the set has no such rules.
    pub(crate) fn new(set: RuleSet, blobs_bytes: u64) -> anyhow::Result<Option<Self>> {
        let program = portent_epl::compile(&set.source, &set.options()).program;
        let program = program.with_context(|| format!("this release cannot run `{}`", set.name))?;
        let Some(mut cascade) = Cascade::new(&program, None) else { return Ok(None) };
        cascade.limit((blobs_bytes > 0).then_some((blobs_bytes / ROOM_ONE_IN) as usize));
        let rules = program.rules().iter().zip(0..);
        let feeders = rules.filter(|(rule, _)| matches!(rule.role, Role::Feeder | Role::Tap));
        let feeders: BTreeMap<_, _> =
            feeders.map(|(rule, number)| (rule.name.clone(), number)).collect();
        let merge = Merge::new(feeders.len() as u32, BTreeMap::new());
        let voice = Voice { set, program, said: Said::default() };
        Ok(Some(Self { voice, cascade, blobs_bytes, feeders, merge, clocks: BTreeMap::new() }))
    }

    pub(crate) fn version(&self) -> u64 {
        self.voice.set.version
    }

    /// Holds what has to wait for its place, and gives the rest to the rules.
    fn hold(&mut self, feeds: Feeds) {
        let Some(&rule) = self.feeders.get(&feeds.rule) else { return };
        for feed in feeds.items {
            match feeds.watermark {
                Some(_) => self.merge.add(feed.stamp.unwrap_or_default(), (rule, feed)),
                None => {
                    from_message(&feed, rule as usize).into_iter().for_each(|f| self.cascade.add(f))
                }
            }
        }
        feeds.watermark.into_iter().for_each(|watermark| self.merge.promise(rule, watermark));
        self.clocks.extend(feeds.clock_ms.map(|time_ms| (rule, time_ms)));
    }

    pub(crate) fn take_in(&mut self, feeds: Feeds, speaker: &mut Speaker) {
        self.hold(feeds);
        let (mut cause, sink) = (None, &mut |derived: Derived| self.voice.say(derived, speaker));
        while let Some((stamp, (rule, feed))) = self.merge.release() {
            if cause.replace(stamp) != Some(stamp) {
                self.cascade.flush(sink);
            }
            from_message(&feed, rule as usize).into_iter().for_each(|feed| self.cascade.add(feed));
        }
        self.cascade.flush(sink);
        let merged = Some(self.merge.watermark()).filter(|stamp| *stamp != Stamp::START);
        if let Some(time_ms) =
            self.clocks.values().min().copied().or(merged.map(|stamp| stamp.time_ms))
        {
            self.cascade.advance(Timestamp::from_millis(time_ms), sink);
        }
    }

    pub(crate) fn end_message(&mut self) {
        self.cascade.end_message();
    }

    pub(crate) fn withdraw_all(&mut self, reason: &str, speaker: &mut Speaker) {
        self.cascade.withdraw_all(reason, &mut |derived| self.voice.say(derived, speaker));
        self.voice.said = Said::default();
    }

    pub(crate) fn save(&self) -> CascadeState {
        let feeds = self.feeders.iter().map(|(name, rule)| {
            let held = self.merge.held().filter(|(_, (own, _))| own == rule);
            Feeds {
                rule: name.clone(),
                items: held.map(|(_, (_, feed))| feed.clone()).collect(),
                watermark: self.merge.watermarks().get(rule).copied(),
                clock_ms: self.clocks.get(rule).copied(),
                ..Feeds::default()
            }
        });
        CascadeState {
            rule_set: Some(self.voice.set.clone()),
            state: self.cascade.save().into(),
            feeds: feeds.collect(),
            entities: self.voice.said.entities.clone(),
            blobs_bytes: self.blobs_bytes,
        }
    }

    /// Goes on from the state of this version of the set, or of an earlier one.
    pub(crate) fn restore(&mut self, saved: CascadeState) -> anyhow::Result<()> {
        self.cascade.restore(&saved.state)?;
        saved.feeds.into_iter().for_each(|feeds| self.hold(feeds));
        self.voice.said.entities = saved.entities;
        Ok(())
    }

    /// Goes on from an earlier version, whose suspended rules start afresh.
    pub(crate) fn succeed(&mut self, earlier: &Self) -> anyhow::Result<()> {
        self.restore(earlier.save()).map(|()| self.cascade.resume())
    }
}

impl Voice {
    fn say(&mut self, derived: Derived, speaker: &mut Speaker) {
        let Self { set, program, said } = self;
        let columns = |rule| Vec::from_iter(program.columns(rule).iter().map(|c| c.name.clone()));
        let entity = |rule, values: &[_]| {
            let column = program.columns(rule).iter().position(|c| c.name == set.key_field);
            column.map(|column| text_of(&values[column])).unwrap_or_default()
        };
        if let Derived::Result(
            Output::Eviction { rule, .. } | Output::Fault(Fault::Suspended { rule, .. }),
        ) = derived
        {
            for doubted in program.alarms_resting_on(rule) {
                let (rule_set, rule) = (set.name.clone(), program.rule_name(doubted).to_owned());
                speaker.tell_sink(match_entry::Kind::Doubt(Doubt { rule_set, rule, entity: None }));
            }
        }
        match derived {
            Derived::Result(output @ (Output::Match(row) | Output::Retraction(row))) => {
                let retraction = matches!(output, Output::Retraction(_));
                let alarm = program.rules()[row.rule].alarm.as_ref().filter(|_| !retraction);
                speaker.send_match(Match {
                    rule_set: set.name.clone(),
                    rule_set_version: set.version,
                    rule: program.rule_name(row.rule).to_owned(),
                    time_ms: row.time.millis(),
                    entity: entity(row.rule, row.values),
                    fields: portent_proto::fields(&columns(row.rule), row.values),
                    retraction,
                    alarm: alarm.map(|alarm| Signal::of(alarm, row.values)),
                    shard: alarm.map(|_| predictor_shard(&set.name, "")).unwrap_or_default(),
                    evidence: row.evidence.map(Into::into),
                    ..Match::default()
                });
            }
            Derived::Result(Output::Eviction { rule, evicted }) => {
                count_evictions(&set.name, program.rule_name(rule), evicted.keys, evicted.attempts);
            }
            Derived::Result(Output::Shortage { rule, excess, .. }) => {
                let (set, name) = (&set.name, program.rule_name(rule));
                speaker.reject(format!("`{name}` of `{set}` has dropped keys: {excess}"));
            }
            Derived::Result(Output::Fault(Fault::Suspended { rule, suspension })) => {
                let (set, name) = (&set.name, program.rule_name(rule));
                speaker.reject(format!("`{name}` of `{set}` was suspended: {suspension}"));
            }
            Derived::Result(fault) => speaker
                .reject(format!("in the rules of `{}` that read predictions: {fault:?}", set.name)),
            Derived::Notice(rule, notice) => {
                let description = AnticipatedRule {
                    rule_set: set.name.clone(),
                    rule_set_version: set.version,
                    name: program.rule_name(rule).to_owned(),
                    columns: columns(rule),
                    ..AnticipatedRule::default()
                };
                let mut step = Step::default();
                if let News::Forecast(estimate) = notice.news {
                    step.entity = entity(rule, &estimate.values);
                }
                speaker.say(notice, &description, Some(&step), said);
            }
        }
    }
}
