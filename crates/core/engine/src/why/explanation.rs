//! The answer to a why query.

use portent_event::Timestamp;

use crate::context::Evidence;

/// How many different findings are kept. Beyond that, the oldest is dropped.
const MAX_FINDINGS: usize = 48;

/// The answer to a why query: what a rule had done with an entity's events up to some moment.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Explanation {
    /// The moment that was asked about.
    pub time: Timestamp,
    /// How many of the entity's events the rule had read.
    pub events: u64,
    /// The time of the last of the entity's events that the rule had read.
    pub last_event: Option<Timestamp>,
    /// How often the rule had matched for the entity.
    pub matches: u64,
    /// When the rule last matched for the entity.
    pub last_match: Option<Timestamp>,
    /// Events before this time have no effect on the rule's state at `time`. `None` if events of
    /// any age may have an effect.
    pub earliest_relevant: Option<Timestamp>,
    /// What happened, oldest first, followed by findings that describe the rule's state at `time`.
    /// Repeats of a finding are merged into the latest one.
    pub findings: Vec<Finding>,
}

/// One fact in an [`Explanation`]: something that happened in the rule, or a part of its state.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finding {
    /// What kind of occurrence or state the finding describes.
    pub kind: FindingKind,
    /// The step, window or clause that the finding is about, as written.
    pub subject: String,
    /// When the finding last occurred.
    pub time: Timestamp,
    /// How often the finding occurred. For a finding about state, the number of rows or attempts.
    pub count: u64,
    /// When the window's batch, or the wait for the step or timer, ends. `None` if it has no end.
    pub due: Option<Timestamp>,
    /// The evidence from the finding's latest occurrence.
    pub evidence: Evidence,
}

/// The kinds of [`Finding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FindingKind {
    /// An event passed the rule's filter, or was accepted as a step of its pattern.
    Taken,
    /// An event failed a condition of the rule's filter, or of a step of its pattern.
    Refused,
    /// An event passed a step's filter, but no attempt was waiting for that step.
    Unawaited,
    /// An event matched a step under a `not`, which ends the attempt.
    Forbidden,
    /// An attempt ran out of time while it waited for the step in [`Finding::subject`].
    TimedOut,
    /// An attempt of a `CONDITION` rule was replaced by a new one, as the step that opened it
    /// occurred again.
    Superseded,
    /// `where` or `having` held.
    Held,
    /// `where` or `having` did not hold.
    Failed,
    /// An edit of the rule discarded its state.
    Reset,
    /// The rule exceeded its budget.
    Suspended,
    /// The query stopped early, as timers kept firing through a long gap between events.
    Abandoned,
    /// The entity had sent no event of a type that the rule reads. [`Finding::subject`] names the
    /// type, and any rules that derive it.
    Missing,
    /// The rule's window holds rows of the entity. [`Finding::count`] says how many.
    Window,
    /// Attempts are waiting for the step or timer in [`Finding::subject`].
    Waiting,
    /// Open attempts would end if an event matched [`Finding::subject`], a step under a `not`.
    Guarding,
}

impl Finding {
    pub(super) fn new(kind: FindingKind, subject: &str, at: Timestamp, evidence: Evidence) -> Self {
        Self { kind, subject: subject.to_owned(), time: at, count: 1, due: None, evidence }
    }
}

/// A why query's findings. Repeats of a finding are merged into the latest one.
#[derive(Default)]
pub(super) struct FindingSet(Vec<(FindingScope, Finding)>);

/// What tells otherwise equal findings apart: a step's number or a group's key.
pub(super) type FindingScope = Vec<portent_event::Value>;

impl FindingSet {
    /// Adds a finding. If an earlier finding has the same scope, kind and subject, and the same
    /// conditions held in it, the new finding replaces it and adds its count.
    pub(super) fn note(&mut self, scope: FindingScope, mut new: Finding) {
        /// The text of each condition in a finding's evidence, and whether it held.
        fn outcomes(finding: &Finding) -> impl Iterator<Item = (&str, bool)> {
            finding.evidence.conditions.iter().map(|one| (&*one.text, one.holds))
        }
        let is_like = |(known, old): &(FindingScope, Finding)| {
            (known, old.kind, &old.subject) == (&scope, new.kind, &new.subject)
                && outcomes(old).eq(outcomes(&new))
        };
        match self.0.iter().rposition(is_like) {
            Some(position) => new.count += self.0.remove(position).1.count,
            None if self.0.len() == MAX_FINDINGS => _ = self.0.remove(0),
            None => {}
        }
        self.0.push((scope, new));
    }

    pub(super) fn into_findings(self) -> impl Iterator<Item = Finding> {
        self.0.into_iter().map(|(_, finding)| finding)
    }
}

/// What a query has found so far. It is kept when the rule is edited.
#[derive(Default)]
pub(super) struct FindingLog {
    pub(super) explanation: Explanation,
    pub(super) findings: FindingSet,
}
