//! A model's input: what the engine reports about attempts and series.
//!
//! A **window rule** has no steps, and fires when comparisons on its readings or aggregates hold. A
//! **series** is the readings of one key and group of such a rule.

use portent_engine::{AttemptId, Output};
use portent_event::{Timestamp, Value};
use portent_plan::StepSet;

/// A model's input: the engine's report on one attempt or series.
#[derive(Clone, Copy)]
pub struct ProgressReport<'a> {
    /// The engine's time when it made the report. For a cancellation, the time of the cancelled
    /// match or of the first cancelled step.
    pub time: Timestamp,
    /// The rule's output row, as far as it is known.
    pub values: &'a [Value],
    /// Bit `n` is set if `values[n]` is not known yet.
    pub pending: u64,
    /// A hash that identifies the attempt's key, or the series.
    pub subject: u64,
    /// What has happened to the attempt or series.
    pub kind: ProgressKind<'a>,
}

/// What has happened, according to a [`ProgressReport`].
#[derive(Clone, Copy)]
#[expect(missing_docs, reason = "the fields are those of the engine's outputs")]
pub enum ProgressKind<'a> {
    /// An attempt has taken a step with `event`, and now has the steps `taken`.
    Advance { attempt: AttemptId, taken: StepSet, deadline: Option<Timestamp>, event: &'a [Value] },
    /// An attempt has fired or failed.
    End { attempt: AttemptId, taken: StepSet, fired: bool },
    /// A window rule's reading: how far each comparison is past its limit (negative if it does not
    /// hold), and whether the whole condition holds.
    Margins { margins: &'a [f64], holds: bool },
    /// A window rule has produced a match.
    Firing,
    /// Late events have cancelled the steps that the attempt took at or after the report's `time`.
    Cancellation { attempt: AttemptId },
    /// Late events have cancelled the match that the series had at the report's `time`.
    FiringCancellation,
}

impl<'a> ProgressReport<'a> {
    /// Converts an engine's output into its rule's index and a report. `None` for output that
    /// models do not use.
    #[inline]
    pub fn of(output: Output<'a>) -> Option<(usize, Self)> {
        let (row, pending, subject, kind) = match output {
            Output::Advance(step) => {
                let portent_engine::Advance { row, attempt, taken, deadline, event, .. } = step;
                let kind = ProgressKind::Advance { attempt, taken, deadline, event };
                (row, step.pending, row.key_digest(), kind)
            }
            Output::Outcome(end) => {
                let portent_engine::Outcome { time, attempt, taken, fired, values, .. } = end;
                let kind = ProgressKind::End { attempt, taken, fired };
                let subject = end.key_digest;
                return Some((end.rule, Self { time, values, pending: 0, subject, kind }));
            }
            Output::Margins(reading) => {
                let kind = ProgressKind::Margins { margins: reading.margins, holds: reading.holds };
                (reading.row, reading.pending, reading.series, kind)
            }
            Output::Firing { row, series } => (row, 0, series, ProgressKind::Firing),
            _ => return None,
        };
        Some((row.rule, Self { time: row.time, values: row.values, pending, subject, kind }))
    }
}
