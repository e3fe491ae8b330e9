//! What the rules have given for one input message.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;

use portent_alarm::{Conditions, Transition};
use portent_event::{Reading, Value};
use portent_proto::AlarmDetail;
use portent_proto::control::v1::Shortage;
use portent_proto::event::v1::Stamp;
use portent_proto::r#match::v1::match_entry::Kind;
use portent_proto::r#match::v1::{self as wire, Doubt, Match, MatchLog, Roster, Tick};
use portent_proto::progress::v1::{Progress, ProgressLog};
use portent_proto::reading::v1::DeadLetter;
use portent_runtime::streams::{LOCAL_MATCHER, MATCHES, PROGRESS, predictor_of};
use portent_runtime::{Input, Outbox};

use crate::Place;
use crate::deployment::Deployment;
use crate::finding::{Finding, Forecast};
use crate::group::Group;
use crate::reporter::Reporter;
use crate::runner::LostKey;

/// Keeps a piece of progress well within a message.
const MAX_STEPS: usize = 1_000;

pub(crate) struct Results {
    place: Place,
    input_id: String,
    /// Those that have yet to be published or dropped.
    findings: Vec<Finding>,
    /// For the log of matches, in order.
    notes: Vec<Note>,
    /// How many ids have been given.
    ids: usize,
    /// By the digest of the rule's name, and its version.
    progress: BTreeMap<(u64, u64), Progress>,
    letters: Vec<DeadLetter>,
    /// They have no times yet.
    pub(crate) shortages: Vec<Shortage>,
    /// Those whose alarms have yet to be closed.
    pub(crate) lost_keys: Vec<LostKey>,
    /// Those that have been added since the last transition, and so would be no news.
    doubts: HashSet<Doubt>,
    /// The clock's time, if it has moved into another second.
    pub(crate) clock_ms: Option<i64>,
    /// Whether the console must hear of a change, a limit, or how events come.
    pub(crate) has_news: bool,
}

#[allow(clippy::large_enum_variant, reason = "most notes are matches")]
enum Note {
    /// With its time.
    Result(Kind, i64),
    Step {
        from_ms: i64,
        to_ms: i64,
        paused_ms: i64,
    },
    /// With the clock's time, if it has started.
    Notice(Kind, Option<i64>),
}

impl Results {
    pub(crate) fn new(place: Place, input: &Input) -> Self {
        let (findings, notes, ids, progress, letters, clock_ms, has_news) = Default::default();
        let (input_id, shortages) = (input.id(), Vec::new());
        Self {
            place,
            input_id,
            findings,
            notes,
            ids,
            progress,
            letters,
            shortages,
            lost_keys: Vec::new(),
            doubts: HashSet::new(),
            clock_ms,
            has_news,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.findings.is_empty()
            && self.notes.is_empty()
            && self.progress.is_empty()
            && self.letters.is_empty()
            && !self.has_news
    }

    /// It is published with the next note, unless it is [taken](Self::take_findings) first.
    #[inline]
    pub(crate) fn add(&mut self, finding: Finding) {
        self.findings.push(finding);
    }

    pub(crate) fn add_transition(
        &mut self,
        rule_set: &str,
        entity: &str,
        transition: Transition<AlarmDetail>,
    ) {
        let (rule_set, entity) = (rule_set.to_owned(), entity.to_owned());
        self.add(Finding::Transition { rule_set, entity, transition });
        self.doubts.clear();
    }

    /// Puts some rules' alarms in doubt: one entity's, or with none all.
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
                self.add(Finding::Doubt(doubt));
            }
        }
    }

    #[inline]
    pub(crate) fn has_findings(&self) -> bool {
        !self.findings.is_empty()
    }

    pub(crate) fn take_findings(&mut self) -> Vec<Finding> {
        std::mem::take(&mut self.findings)
    }

    /// Takes back the memory of [`Self::take_findings`].
    pub(crate) fn recycle(&mut self, emptied: Vec<Finding>) {
        self.findings = emptied;
    }

    /// Gives a match its id.
    pub(crate) fn identify(&mut self, finding: &mut Finding) {
        if let Finding::Match(row) = finding {
            row.id = self.next_id();
        }
    }

    fn next_id(&mut self) -> String {
        // A stream's ids are unique among its partitions.
        let stream = if self.place.stage == LOCAL_MATCHER { 'm' } else { 's' };
        self.ids += 1;
        format!("{stream}{}-{}", self.input_id, self.ids - 1)
    }

    /// Sends a finding that has been [identified](Self::identify).
    pub(crate) fn publish(&mut self, finding: Finding) {
        self.publish_marked(finding, false);
    }

    fn publish_marked(&mut self, finding: Finding, is_late: bool) {
        match finding {
            Finding::Match(row) => {
                let (time_ms, late) = (row.time_ms, row.late || is_late);
                self.notes.push(Note::Result(Kind::Match(Match { late, ..row }), time_ms));
            }
            Finding::Transition { rule_set, entity, transition } => {
                let sent = wire::Transition::of(&rule_set, &entity, &transition);
                let sent = wire::Transition { id: self.next_id(), late: is_late, ..sent };
                self.notes.push(Note::Result(Kind::Transition(sent), transition.time.millis()));
            }
            Finding::Step(rule, step) => self.progress_of(&rule).steps.push(step),
            Finding::Doubt(doubt) => self.notes.push(Note::Notice(Kind::Doubt(doubt), None)),
        }
    }

    fn publish_findings(&mut self, is_late: bool) {
        for mut finding in self.take_findings() {
            self.identify(&mut finding);
            self.publish_marked(finding, is_late);
        }
    }

    /// Publishes what has been found, as results whose time has passed.
    pub(crate) fn publish_as_late(&mut self) {
        self.publish_findings(true);
    }

    pub(crate) fn cancel(&mut self, row: Match) {
        let time_ms = row.time_ms;
        self.notes.push(Note::Result(Kind::Cancellation(row), time_ms));
    }

    fn note(&mut self, note: Note) {
        self.publish_findings(false);
        self.notes.push(note);
    }

    /// Notes a step of the live clock, by which alarms' delays run. `paused_ms` of it was an outage.
    /// The first stage notes each batch's step before its matches, even one of no length.
    pub(crate) fn tick(&mut self, from_ms: i64, to_ms: i64, paused_ms: i64) {
        self.note(Note::Step { from_ms, to_ms, paused_ms });
    }

    /// Notes which of a set's rules raise alarms here after a change, if any did before it.
    pub(crate) fn replace_rules(
        &mut self,
        rule_set: &str,
        clock_ms: Option<i64>,
        old: &[Group],
        new: &[Group],
    ) {
        let rules = |groups: &[Group]| {
            let reporters = groups.iter().filter_map(Group::reporter);
            Vec::from_iter(reporters.flat_map(Reporter::alarm_rules).map(str::to_owned))
        };
        if !rules(old).is_empty() {
            let roster = Roster { rule_set: rule_set.to_owned(), rules: rules(new) };
            self.note(Note::Notice(Kind::Roster(roster), clock_ms));
        }
    }

    /// Notes every episode that lasts, given the conditions of each set and entity.
    pub(crate) fn restate<'a>(
        &mut self,
        since_ms: i64,
        clock_ms: Option<i64>,
        all: impl Iterator<Item = (&'a str, &'a str, &'a Conditions<AlarmDetail>)>,
    ) {
        let mut lasting = Vec::new();
        for (rule_set, entity, conditions) in all {
            for transition in conditions.lasting() {
                let sent = wire::Transition::of(rule_set, entity, &transition);
                lasting.push(wire::Transition { id: self.next_id(), late: true, ..sent });
            }
        }
        let restatement = wire::Restatement { lasting, since_ms };
        self.note(Note::Notice(Kind::Restatement(restatement), clock_ms));
    }

    /// Sends the matches, and as few ticks as the alarms' delays need.
    fn send_notes(&mut self, watermark: Option<Stamp>, rules: &Deployment, outbox: &mut Outbox) {
        let Place { stage, partition, .. } = self.place;
        let reporters = rules.groups().filter_map(Group::reporter);
        let interval_ms = reporters.filter_map(Reporter::tick_interval_ms).min();
        let has_entity_clocks = stage == LOCAL_MATCHER && watermark.is_none();
        let mut send = |clock_ms, kind| {
            outbox.send(MATCHES.subject(partition, stage), &MatchLog::of(stage, clock_ms, kind));
        };
        let mut tick_ms = None;
        for note in self.notes.drain(..) {
            match note {
                Note::Result(kind, _) if has_entity_clocks => send(tick_ms, kind),
                Note::Result(kind, time_ms) => send(Some(time_ms), kind),
                Note::Notice(kind, clock_ms) => send(clock_ms, kind),
                Note::Step { from_ms, to_ms, paused_ms } => {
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

    pub(crate) fn progress_of(&mut self, Forecast { id, rule }: &Forecast) -> &mut Progress {
        self.progress.entry((id.name, rule.rule_set_version)).or_insert_with(|| Progress {
            rule: Some(rule.clone()),
            source: self.place.partition,
            ..Progress::default()
        })
    }

    pub(crate) fn add_shortage(&mut self, shortage: Shortage) {
        if self.shortages.last() != Some(&shortage) {
            self.shortages.push(shortage);
        }
    }

    pub(crate) fn add_fault(&mut self, reason: String) {
        tracing::error!(partition = self.place.partition, "{reason}");
        self.letters.push(DeadLetter { reason, ..DeadLetter::default() });
    }

    /// Keeps an event that a set cannot use, as a JSON line.
    pub(crate) fn reject(
        &mut self,
        set: &str,
        why: impl Display,
        reading: &Reading,
        values: &[Value],
    ) {
        let mut line = Vec::new();
        portent_formats::write_json_line(&mut line, reading, values);
        self.letters.push(DeadLetter {
            reason: format!("for the rule set `{set}`, {why}"),
            content_type: "application/json".to_owned(),
            payload: line.trim_ascii_end().to_vec().into(),
            ..DeadLetter::default()
        });
    }

    /// For every rule, the predictor hears of the replay clock's watermark or of the live clock.
    pub(crate) fn send(
        mut self,
        watermark: Option<Stamp>,
        deployment: &mut Deployment,
        outbox: &mut Outbox,
    ) {
        let Place { stage, partition, partitions } = self.place;
        self.publish_findings(false);
        if watermark.is_some() || self.clock_ms.is_some() {
            for rule in deployment.groups().flat_map(Group::forecasts) {
                self.progress_of(rule);
            }
        }
        self.send_notes(watermark, deployment, outbox);
        if self.has_news {
            deployment.report(outbox);
        }
        for letter in self.letters {
            outbox.reject(DeadLetter { source: LOCAL_MATCHER.to_owned(), ..letter });
        }
        let mut entries = self.progress.into_iter().peekable();
        while let Some(((name, _), mut progress)) = entries.next() {
            let Some(rule) = &progress.rule else { continue };
            let subject = PROGRESS.subject(
                predictor_of(&rule.rule_set, &rule.name, partitions),
                format_args!("{stage}-{partition}"),
            );
            // Only a rule's last piece may promise anything. The others promise what is always so.
            let no_promise = watermark.map(|_| Stamp::START);
            while progress.steps.len() > MAX_STEPS {
                let steps = progress.steps.drain(..MAX_STEPS).collect();
                let (rule, source) = (progress.rule.clone(), progress.source);
                let piece =
                    Progress { rule, source, steps, watermark: no_promise, ..Progress::default() };
                outbox.send(
                    subject.clone(),
                    &ProgressLog { entries: vec![piece], ..ProgressLog::default() },
                );
            }
            let is_last = entries.peek().is_none_or(|((next, _), _)| *next != name);
            progress.clock_ms = self.clock_ms.filter(|_| is_last && watermark.is_none());
            progress.watermark = if is_last { watermark } else { no_promise };
            outbox
                .send(subject, &ProgressLog { entries: vec![progress], ..ProgressLog::default() });
        }
    }
}
