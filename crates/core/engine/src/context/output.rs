//! The output of an engine: matches, the progress of attempts, verdicts, evictions and faults.

use portent_alarm::Verdict;
use portent_event::{Timestamp, Value};

use super::attempt_id::{AttemptId, digest_of};
use super::evidence::Evidence;
use super::usage::{Evicted, ExceededLimit, Suspension};

/// One item that the engine reports while it handles an event or fires a timer.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Output<'a> {
    /// A row of a rule's insert stream.
    Match(Row<'a>),
    /// A row of a rule's remove stream.
    Retraction(Row<'a>),
    /// An attempt has opened or taken a step, and is not yet a complete match.
    Advance(Advance<'a>),
    /// An attempt ended.
    Outcome(Outcome<'a>),
    /// For the forecaster: how close a window or threshold rule came to firing in one evaluation.
    Margins(Margins<'a>),
    /// For the forecaster: a window or threshold rule has produced a result.
    Firing {
        /// The rule's result.
        row: Row<'a>,
        /// A hash of the key and the group that the result is for, as in [`Margins::series`].
        series: u64,
    },
    /// An event has shown whether a [watched](crate::Engine::watch) rule's alarm condition holds.
    Verdict(ConditionVerdict<'a>),
    /// State that alarms may depend on has been evicted. Needs
    /// [verdicts](crate::Options::verdicts).
    Loss(Loss<'a>),
    /// A copy of an event, to forward to the engine that runs the rules which read predictions.
    Tap(Row<'a>),
    /// A rule reached a limit of its budget, and has evicted keys or attempts.
    Eviction {
        /// The rule's number in its program.
        rule: usize,
        /// What the rule has just evicted.
        evicted: Evicted,
    },
    /// To avoid being suspended, a rule over its limit has dropped state that may still matter.
    Shortage {
        /// The rule's number in its program.
        rule: usize,
        /// The entity that was over its share, if only that entity's state was dropped.
        entity: Option<&'a Value>,
        /// The limit that was exceeded.
        exceeded: ExceededLimit,
    },
    /// A limit was reached, and work was dropped.
    Fault(Fault),
}

/// The callback that receives an engine's output.
pub(crate) type Sink<'a> = &'a mut dyn FnMut(Output<'_>);

/// One row of a rule's results.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Row<'a> {
    /// The rule's number in its program.
    pub rule: usize,
    /// The engine's time.
    pub time: Timestamp,
    /// The key that the row was computed for. Empty if the rule has no key.
    pub key: &'a [Value],
    /// A value for each of the rule's columns.
    pub values: &'a [Value],
    /// The evidence for the row. `Some` only for a match that may raise an alarm, and only with
    /// [`Options::evidence`](crate::Options::evidence).
    pub evidence: Option<&'a Evidence>,
}

/// The state of an attempt after a step.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Advance<'a> {
    /// The row that the rule would give, with null for what is not known yet.
    pub row: Row<'a>,
    /// Bit `n` is set if column `n` is not known yet.
    pub pending: u64,
    /// The event that took the step.
    pub event: &'a [Value],
    /// The attempt's id.
    pub attempt: AttemptId,
    /// Bit `n` is set if the rule's step `n`, counted from 0 as written, has been taken.
    pub taken: u64,
    /// When the attempt times out. `None` unless one time limit covers all its remaining steps.
    pub deadline: Option<Timestamp>,
}

/// The end of an attempt.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Outcome<'a> {
    /// The rule's number in its program.
    pub rule: usize,
    /// The engine's time.
    pub time: Timestamp,
    /// The attempt's id.
    pub attempt: AttemptId,
    /// The steps that the attempt had taken, as in [`Advance::taken`].
    pub taken: u64,
    /// Whether the attempt ended in a match.
    pub fired: bool,
    /// The match's values. Empty if there was no match.
    pub values: &'a [Value],
    /// The [hash of the match's key](Row::key_digest), or 0 if there was no match.
    pub key_digest: u64,
}

/// How near a window or threshold rule is to firing.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Margins<'a> {
    /// The row that the rule would give, with null for what is not known yet.
    pub row: Row<'a>,
    /// Bit `n` is set if column `n` of `row` is not known yet.
    pub pending: u64,
    /// A hash of the key and the group that were measured.
    pub series: u64,
    /// For each of the condition's comparisons, how far it is from its limit: positive where it
    /// holds, and NaN where it is null.
    pub margins: &'a [f64],
    /// Whether the whole condition holds.
    pub holds: bool,
}

/// What an event says about the condition behind a rule's alarm.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ConditionVerdict<'a> {
    /// A result row in which all columns are null, except those that identify the alarm.
    pub row: Row<'a>,
    /// Whether the condition holds.
    pub verdict: Verdict,
    /// The index of the [criterion](portent_plan::Criterion) that gave this verdict, in its rule.
    pub(crate) criterion: usize,
    /// A hash of the key, the group and the sensor, which identifies the series that was judged.
    pub(crate) series: u64,
}

/// Identifies the alarms that may depend on evicted state.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Loss<'a> {
    /// A row that identifies the alarms. It has values only in the columns that the evicted key
    /// determines, and null in the others.
    pub row: Row<'a>,
    /// For each column of `row`, whether the evicted key determines its value.
    pub(crate) known: &'a [bool],
    /// The entity whose event created the key, if that is [tracked](crate::Engine::track_openers).
    pub(crate) opener: Option<&'a Value>,
    /// Whether all the state behind the identified alarms is gone, so that they must be closed.
    pub(crate) closes_alarms: bool,
}

impl<'a> Row<'a> {
    pub(crate) fn new(rule: usize, time: Timestamp, key: &'a [Value], values: &'a [Value]) -> Self {
        Self { rule, time, key, values, evidence: None }
    }

    /// A hash of the row's key, which is the same in every engine and release.
    pub fn key_digest(&self) -> u64 {
        digest_of(self.key)
    }
}

/// A bit mask in which bit `n` is set if the value of column `n` is not known. Columns after the
/// 64th are ignored.
pub(crate) fn pending_columns(known: impl Iterator<Item = bool>) -> u64 {
    let bit = |(known, column): (bool, u32)| u64::from(!known).checked_shl(column).unwrap_or(0);
    known.zip(0..).map(bit).sum()
}

/// A problem that has made the engine drop events or a rule's state.
#[derive(Clone, Debug, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Rules kept feeding one another events, and those still queued were dropped.
    EndlessFeedback {
        /// The engine's time.
        time: Timestamp,
        /// The type of the first event dropped.
        ty: portent_event::EventType,
    },
    /// A rule exceeded its budget. It has lost its state, and does nothing until it is
    /// [resumed](crate::Engine::resume).
    Suspended {
        /// The rule's number in its program.
        rule: usize,
        /// When and why the rule was suspended.
        suspension: Suspension,
    },
    /// A rule's saved state [could not be restored](crate::Engine::lost_rules), so the rule has
    /// started with empty state.
    StateLost {
        /// The rule's number in its program.
        rule: usize,
    },
}

impl Fault {
    /// Explains [`Self::StateLost`] to users.
    pub const STATE_LOST_CAUSE: &str = "this release compiles it differently, so its saved state did not fit, and it has started afresh";
}
