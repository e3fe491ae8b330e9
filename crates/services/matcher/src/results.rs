//! Collects the rules' results for one input message, and sends them.
//!
//! Matches and alarm transitions go to the alarm sink, on the stream of matches (the **match
//! log**). Each rule's progress towards firing goes to the predictor, as a series of **steps**.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use portent_event::{Reading, Value};
use portent_proto::control::v1::Shortage;
use portent_proto::event::v1::Stamp;
use portent_proto::r#match::v1::match_entry::Kind;
use portent_proto::r#match::v1::{self as wire, Doubt, Match, MatchLog, Roster, Tick};
use portent_proto::progress::v1::{Progress, ProgressLog};
use portent_proto::reading::v1::DeadLetter;
use portent_runtime::streams::{LOCAL_MATCHER, MATCHES, PROGRESS, predictor_partition_of};
use portent_runtime::{Outbox, StageInput};

use crate::entity_clock::AlarmConditions;
use crate::partition_id::PartitionId;
use crate::rule_result::{AlarmTransition, EvictedKey, ForecastRule, RuleResult};

/// The most steps in one message to the predictor, so that it fits in a NATS message.
const MAX_STEPS: usize = 1_000;

/// Everything that the rules produce while one input message is handled.
#[derive(Default)]
pub(crate) struct Results {
    partition_id: PartitionId,
    /// The id of the input message, from which the results' ids are made.
    input_id: String,
    /// Results that have not been published or dropped yet.
    pub(crate) pending: Vec<RuleResult>,
    /// The entries for the match log, in order.
    items: Vec<LogItem>,
    id_count: usize,
    /// The progress to send to the predictor, keyed by the digest of the rule's name and by the
    /// version of its rule set.
    progress: BTreeMap<(u64, u64), Progress>,
    dead_letters: Vec<DeadLetter>,
    /// Reports that rules have dropped state. `Deployment::end_message` takes them, and fills in
    /// their `arrival_ms`.
    pub(crate) shortages: Vec<Shortage>,
    /// Evicted keys whose alarms are not closed yet.
    pub(crate) evicted_keys: Vec<EvictedKey>,
    /// The notices that a rule has lost state, added since the last alarm transition. Kept to avoid
    /// sending duplicates.
    doubts: HashSet<Doubt>,
    /// The event time that the partition has reached, if it passed into a new second during this
    /// input message. On the live clock it is sent to the predictor, whose timers it advances.
    pub(crate) clock_ms: Option<i64>,
    /// Whether to send the console a new status report, because the rules, their limits or the
    /// counts of late events have changed.
    pub(crate) needs_report: bool,
}

/// An entry for the match log.
#[allow(clippy::large_enum_variant, reason = "most items are matches")]
enum LogItem {
    /// A match, a cancellation or a transition, with its time.
    Result(Kind, i64),
    /// An advance of the live clock, and how many milliseconds of it were an outage.
    ClockAdvance(Range<i64>, i64),
    /// An entry that is not a rule's result, with the partition's clock time if that is known.
    Notice(Kind, Option<i64>),
}

impl Results {
    pub(crate) fn new(partition_id: PartitionId, input: &StageInput) -> Self {
        Self { partition_id, input_id: input.id(), ..Self::default() }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.pending.is_empty()
            && self.items.is_empty()
            && self.progress.is_empty()
            && self.dead_letters.is_empty()
            && !self.needs_report
    }

    /// Adds a result to `pending`. It is published before the next entry of the match log, unless
    /// the caller takes it from `pending` first.
    #[inline]
    pub(crate) fn add(&mut self, result: RuleResult) {
        self.pending.push(result);
    }

    pub(crate) fn add_transition(&mut self, set: &str, entity: &str, transition: AlarmTransition) {
        let (rule_set, entity) = (set.to_owned(), entity.to_owned());
        self.add(RuleResult::Transition { rule_set, entity, transition });
        self.doubts.clear();
    }

    /// Tells the alarm sink that these rules have lost state, so that their alarms may end wrongly.
    /// This covers the alarms of `entity`, or of all entities if that is `None`.
    pub(crate) fn add_doubts<'a>(
        &mut self,
        rule_set: &str,
        rules: impl IntoIterator<Item = &'a str>,
        entity: Option<&str>,
    ) {
        for rule in rules {
            let (rule_set, rule) = (rule_set.to_owned(), rule.to_owned());
            let doubt = Doubt { rule_set, rule, entity: entity.map(str::to_owned) };
            if self.doubts.insert(doubt.clone()) {
                self.add(RuleResult::Doubt(doubt));
            }
        }
    }

    /// Gives the result an id, if it is a match.
    pub(crate) fn assign_id(&mut self, result: &mut RuleResult) {
        if let RuleResult::Match(row) = result {
            row.id = self.next_id();
        }
    }

    fn next_id(&mut self) -> String {
        // Input ids are unique only within one stream, so prefix a letter that names the stage.
        let stream = if self.partition_id.stage == LOCAL_MATCHER { 'm' } else { 's' };
        self.id_count += 1;
        format!("{stream}{}-{}", self.input_id, self.id_count - 1)
    }

    /// Queues a result for sending. It must [have its id](Self::assign_id).
    pub(crate) fn publish(&mut self, result: RuleResult) {
        self.publish_marked(result, false);
    }

    /// Queues a result for sending, and marks it as late if `is_late` is true.
    fn publish_marked(&mut self, result: RuleResult, is_late: bool) {
        match result {
            RuleResult::Match(row) => {
                let (time_ms, late) = (row.time_ms, row.late || is_late);
                self.items.push(LogItem::Result(Kind::Match(Match { late, ..row }), time_ms));
            }
            RuleResult::Transition { rule_set, entity, transition } => {
                let sent = wire::Transition::of(&rule_set, &entity, &transition);
                let sent = wire::Transition { id: self.next_id(), late: is_late, ..sent };
                self.items.push(LogItem::Result(Kind::Transition(sent), transition.time.millis()));
            }
            RuleResult::Step(rule, step) => self.progress_of(&rule).steps.push(step),
            RuleResult::Doubt(doubt) => self.items.push(LogItem::Notice(Kind::Doubt(doubt), None)),
        }
    }

    fn publish_pending(&mut self, is_late: bool) {
        for mut result in std::mem::take(&mut self.pending) {
            self.assign_id(&mut result);
            self.publish_marked(result, is_late);
        }
    }

    /// Publishes the pending results, marked as late.
    pub(crate) fn publish_as_late(&mut self) {
        self.publish_pending(true);
    }

    /// Queues the cancellation of a match that was sent earlier.
    pub(crate) fn cancel(&mut self, row: Match) {
        let time_ms = row.time_ms;
        self.items.push(LogItem::Result(Kind::Cancellation(row), time_ms));
    }

    /// Queues an entry for the match log, after publishing the pending results.
    fn log(&mut self, item: LogItem) {
        self.publish_pending(false);
        self.items.push(item);
    }

    /// Logs an advance of the live clock, by which the alarm sink times its alarms' delays.
    /// `paused_ms` of it was an outage. The local stage calls this before each batch's matches,
    /// even if the clock has not moved.
    pub(crate) fn log_clock_advance(&mut self, from_ms: i64, to_ms: i64, paused_ms: i64) {
        self.log(LogItem::ClockAdvance(from_ms..to_ms, paused_ms));
    }

    /// Tells the alarm sink which of a set's rules raise alarms in this partition, after an edit.
    pub(crate) fn log_roster(&mut self, roster: Roster, clock_ms: Option<i64>) {
        self.log(LogItem::Notice(Kind::Roster(roster), clock_ms));
    }

    /// Resends the opening transition of every alarm that still holds, because NATS has lost
    /// messages since `since_ms`. `all` has the alarm conditions of each rule set and entity.
    pub(crate) fn restate<'a>(
        &mut self,
        since_ms: i64,
        clock_ms: Option<i64>,
        all: impl Iterator<Item = (&'a str, &'a str, &'a AlarmConditions)>,
    ) {
        let mut lasting = Vec::new();
        for (rule_set, entity, conditions) in all {
            for transition in conditions.open_episodes() {
                let sent = wire::Transition::of(rule_set, entity, &transition);
                lasting.push(wire::Transition { id: self.next_id(), late: true, ..sent });
            }
        }
        let restatement = wire::Restatement { lasting, since_ms };
        self.log(LogItem::Notice(Kind::Restatement(restatement), clock_ms));
    }

    /// Sends the queued entries of the match log, with clock ticks by which the alarm sink times
    /// its alarms' delays. On the live clock (`watermark` is `None`) there is a tick every
    /// `interval_ms` and for each outage. On the replay clock there is one at `watermark`.
    /// `interval_ms` is `None` if no rule raises alarms, and then only outages give ticks.
    pub(crate) fn send_match_log(
        &mut self,
        watermark: Option<Stamp>,
        interval_ms: Option<i64>,
        outbox: &mut Outbox,
    ) {
        self.publish_pending(false);
        let PartitionId { stage, partition, .. } = self.partition_id;
        let has_entity_clocks = stage == LOCAL_MATCHER && watermark.is_none();
        let mut send = |clock_ms, kind| {
            outbox.send(MATCHES.subject(partition, stage), &MatchLog::of(stage, clock_ms, kind));
        };
        let mut tick_ms = None;
        for item in self.items.drain(..) {
            match item {
                LogItem::Result(kind, _) if has_entity_clocks => send(tick_ms, kind),
                LogItem::Result(kind, time_ms) => send(Some(time_ms), kind),
                LogItem::Notice(kind, clock_ms) => send(clock_ms, kind),
                LogItem::ClockAdvance(Range { start: from_ms, end: to_ms }, paused_ms) => {
                    tick_ms = Some(to_ms);
                    if paused_ms > 0 || interval_ms.is_some_and(|ms| from_ms / ms != to_ms / ms) {
                        send(tick_ms, Kind::Tick(Tick { paused_ms }));
                    }
                }
            }
        }
        if let Some(watermark) = watermark.filter(|at| *at != Stamp::START && interval_ms.is_some())
        {
            send(Some(watermark.time_ms), Kind::Tick(Tick::default()));
        }
    }

    /// A rule's progress message for the predictor, which is created on first use.
    pub(crate) fn progress_of(&mut self, forecast: &ForecastRule) -> &mut Progress {
        let ForecastRule { id, rule } = forecast;
        self.progress.entry((id.name_digest, rule.rule_set_version)).or_insert_with(|| Progress {
            rule: Some(rule.clone()),
            source: self.partition_id.partition,
            ..Progress::default()
        })
    }

    /// Records that a rule has dropped state, unless the previous record says the same.
    pub(crate) fn add_shortage(&mut self, shortage: Shortage) {
        if self.shortages.last() != Some(&shortage) {
            self.shortages.push(shortage);
        }
    }

    /// Logs a failure in running the rules, and makes a dead letter of it.
    pub(crate) fn add_fault(&mut self, reason: String) {
        tracing::error!(partition = self.partition_id.partition, "{reason}");
        self.dead_letters.push(DeadLetter { reason, ..DeadLetter::default() });
    }

    /// Makes a dead letter, as a JSON line, of an event that a rule set cannot use.
    pub(crate) fn reject(&mut self, set: &str, why: impl Display, event: (&Reading, &[Value])) {
        let (reading, values) = event;
        let mut line = Vec::new();
        portent_formats::write_json_line(&mut line, reading, values);
        self.dead_letters.push(DeadLetter {
            reason: format!("for the rule set `{set}`, {why}"),
            content_type: "application/json".to_owned(),
            payload: line.trim_ascii_end().to_vec().into(),
            ..DeadLetter::default()
        });
    }

    /// Sends the dead letters, and sends the predictor each rule's progress. The progress carries
    /// `watermark` on the replay clock, and `clock_ms` on the live clock.
    pub(crate) fn finish<'a>(
        mut self,
        watermark: Option<Stamp>,
        forecasts: impl Iterator<Item = &'a Arc<ForecastRule>>,
        outbox: &mut Outbox,
    ) {
        let PartitionId { stage, partition, partitions } = self.partition_id;
        if watermark.is_some() || self.clock_ms.is_some() {
            forecasts.for_each(|rule| _ = self.progress_of(rule));
        }
        for letter in self.dead_letters {
            outbox.reject(DeadLetter { source: LOCAL_MATCHER.to_owned(), ..letter });
        }
        let log_of = |entry| ProgressLog { entries: vec![entry], ..ProgressLog::default() };
        let mut entries = self.progress.into_iter().peekable();
        while let Some(((name, _), mut progress)) = entries.next() {
            let Some(rule) = &progress.rule else { continue };
            let predictor = predictor_partition_of(&rule.rule_set, &rule.name, partitions);
            let subject = PROGRESS.subject(predictor, format_args!("{stage}-{partition}"));
            // A rule's progress may take several messages, and only the last may advance the
            // predictor's watermark. The others carry `Stamp::START`, which advances nothing.
            let no_promise = watermark.map(|_| Stamp::START);
            while progress.steps.len() > MAX_STEPS {
                let steps = progress.steps.drain(..MAX_STEPS).collect();
                let (rule, source) = (progress.rule.clone(), progress.source);
                let piece =
                    Progress { rule, source, steps, watermark: no_promise, ..Progress::default() };
                outbox.send(subject.clone(), &log_of(piece));
            }
            let is_last = entries.peek().is_none_or(|((next, _), _)| *next != name);
            progress.clock_ms = self.clock_ms.filter(|_| is_last && watermark.is_none());
            progress.watermark = if is_last { watermark } else { no_promise };
            outbox.send(subject, &log_of(progress));
        }
    }
}
