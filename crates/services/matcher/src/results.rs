//! What the rules have given for one input message.

use std::collections::BTreeMap;

use portent_event::{Reading, Value};
use portent_proto::event::v1::Stamp;
use portent_proto::r#match::v1::{Match, MatchLog};
use portent_proto::progress::v1::{AnticipatedRule, Progress, ProgressLog};
use portent_proto::reading::v1::DeadLetter;
use portent_runtime::streams::{LOCAL_MATCHER, MATCHES, PROGRESS, predictor_of};
use portent_runtime::{Input, Outbox};

use crate::Place;
use crate::deployment::Deployment;

/// Keeps a piece of progress well within a message.
const MAX_STEPS: usize = 1_000;

pub(crate) struct Results {
    place: Place,
    sequence: u64,
    matches: Vec<Match>,
    /// By set, rule and version.
    progress: BTreeMap<(String, String, u64), Progress>,
    letters: Vec<DeadLetter>,
    /// The clock's time, if it has moved into another second.
    pub(crate) clock_ms: Option<i64>,
}

impl Results {
    pub(crate) fn new(place: Place, input: &Input) -> Self {
        let (matches, progress, letters) = Default::default();
        Self { place, sequence: input.sequence, matches, progress, letters, clock_ms: None }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.matches.is_empty() && self.progress.is_empty() && self.letters.is_empty()
    }

    pub(crate) fn add_match(&mut self, row: Match) {
        // A stream's sequences are unique among its partitions.
        let stream = if self.place.stage == LOCAL_MATCHER { 'm' } else { 's' };
        let id = format!("{stream}{}-{}", self.sequence, self.matches.len());
        self.matches.push(Match { id, ..row });
    }

    pub(crate) fn progress_of(&mut self, rule: &AnticipatedRule) -> &mut Progress {
        let key = (rule.rule_set.clone(), rule.name.clone(), rule.rule_set_version);
        self.progress.entry(key).or_insert_with(|| Progress {
            rule: Some(rule.clone()),
            source: self.place.partition,
            ..Progress::default()
        })
    }

    pub(crate) fn add_fault(&mut self, reason: String) {
        tracing::error!(partition = self.place.partition, "{reason}");
        self.letters.push(DeadLetter { reason, ..DeadLetter::default() });
    }

    /// Keeps an event that a set cannot use, as a JSON line.
    pub(crate) fn reject(&mut self, reason: String, reading: &Reading, values: &[Value]) {
        let mut line = Vec::new();
        portent_formats::write_json_line(&mut line, reading, values);
        self.letters.push(DeadLetter {
            reason,
            content_type: "application/json".to_owned(),
            payload: line.trim_ascii_end().to_vec().into(),
            ..DeadLetter::default()
        });
    }

    /// For every rule, the predictor hears of the replay clock's watermark or of the live clock.
    pub(crate) fn send(
        mut self,
        watermark: Option<Stamp>,
        deployment: &Deployment,
        outbox: &mut Outbox,
    ) {
        let Place { stage, partition, partitions } = self.place;
        if watermark.is_some() || self.clock_ms.is_some() {
            for rule in deployment.groups().flat_map(|group| group.anticipated()) {
                self.progress_of(rule);
            }
        }
        for row in self.matches {
            outbox.send(MATCHES.subject(partition, stage), &MatchLog { matches: vec![row] });
        }
        for letter in self.letters {
            outbox.reject(DeadLetter { source: LOCAL_MATCHER.to_owned(), ..letter });
        }
        let mut entries = self.progress.into_iter().peekable();
        while let Some(((set, rule, _), mut progress)) = entries.next() {
            let subject = PROGRESS.subject(
                predictor_of(&set, &rule, partitions),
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
            let is_last = entries.peek().is_none_or(|((s, r, _), _)| (s, r) != (&set, &rule));
            progress.clock_ms = self.clock_ms.filter(|_| is_last && watermark.is_none());
            progress.watermark = if is_last { watermark } else { no_promise };
            outbox
                .send(subject, &ProgressLog { entries: vec![progress], ..ProgressLog::default() });
        }
    }
}
