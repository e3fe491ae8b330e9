//! The answer to a why query.

use portent_event::Timestamp;

use crate::context::Evidence;

/// How many different findings are kept. Beyond that, the oldest is dropped.
const MAX_FINDINGS: usize = 48;

/// What a rule had made of an entity's events by some moment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Explanation {
    /// The moment that was asked about.
    pub time: Timestamp,
    /// How many of the entity's events the rule had read.
    pub events: u64,
    /// When the last of those events came.
    pub last_event: Option<Timestamp>,
    /// How often the rule had matched for the entity.
    pub matches: u64,
    /// When the rule last matched for the entity.
    pub last_match: Option<Timestamp>,
    /// No event before this time affects the rule's state at the moment. `None` if any event may.
    pub earliest_relevant: Option<Timestamp>,
    /// The latest finding of each kind, oldest first, and then the rule's state at the moment.
    pub findings: Vec<Finding>,
}

/// Something that happened in the rule, or a part of its state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// What was found.
    pub kind: FindingKind,
    /// The step, window or clause that the finding is about, as written.
    pub subject: String,
    /// When it last happened.
    pub time: Timestamp,
    /// How often it happened, or how many rows or attempts there are.
    pub count: u64,
    /// When the batch or the wait ends.
    pub due: Option<Timestamp>,
    /// The evidence from the last time that it happened.
    pub evidence: Evidence,
}

/// The kinds of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingKind {
    /// An event passed the filter, or took the step.
    Taken,
    /// An event failed a condition of the filter or the step.
    Refused,
    /// An event fitted a step that no attempt was waiting for.
    Unawaited,
    /// An event came that a `not` forbids.
    Forbidden,
    /// An attempt ran out of time while it waited for the step.
    TimedOut,
    /// An attempt of a `CONDITION` was given up, as its first step came again.
    Superseded,
    /// `where` or `having` held.
    Held,
    /// `where` or `having` did not hold.
    Failed,
    /// An edit started the rule afresh.
    Reset,
    /// The rule exceeded its budget.
    Suspended,
    /// The query stopped early, as timers kept firing through a long gap between events.
    Abandoned,
    /// No event of the type had come. The subject also names the rules that derive it.
    Missing,
    /// The window holds rows.
    Window,
    /// Attempts are waiting for the step or the timer.
    Waiting,
    /// Attempts would end if this step came, as it is under a `not`.
    Guarding,
}

impl Finding {
    pub(super) fn new(kind: FindingKind, subject: &str, at: Timestamp, evidence: Evidence) -> Self {
        Self { kind, subject: subject.to_owned(), time: at, count: 1, due: None, evidence }
    }
}

/// The latest finding of each kind.
#[derive(Default)]
pub(super) struct FindingSet(Vec<(Topic, Finding)>);

/// What tells otherwise equal findings apart: a step's number or a group's key.
pub(super) type Topic = Vec<portent_event::Value>;

impl FindingSet {
    /// Adds a finding. It replaces an earlier one of the same kind in which the same conditions
    /// held, and takes over its count.
    pub(super) fn note(&mut self, topic: Topic, mut new: Finding) {
        fn outcomes(finding: &Finding) -> impl Iterator<Item = (&str, bool)> {
            finding.evidence.conditions.iter().map(|one| (&*one.text, one.holds))
        }
        let is_like = |(known, old): &(Topic, Finding)| {
            (known, old.kind, &old.subject) == (&topic, new.kind, &new.subject)
                && outcomes(old).eq(outcomes(&new))
        };
        match self.0.iter().rposition(is_like) {
            Some(position) => new.count += self.0.remove(position).1.count,
            None if self.0.len() == MAX_FINDINGS => _ = self.0.remove(0),
            None => {}
        }
        self.0.push((topic, new));
    }

    pub(super) fn into_findings(self) -> impl Iterator<Item = Finding> {
        self.0.into_iter().map(|(_, finding)| finding)
    }
}

/// What a query has found so far, which outlasts edits of the rule.
#[derive(Default)]
pub(super) struct Log {
    pub(super) explanation: Explanation,
    pub(super) findings: FindingSet,
}
