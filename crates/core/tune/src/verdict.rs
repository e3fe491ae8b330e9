//! Whether tuning helped, judged on events that the search has not seen.

use serde::{Deserialize, Serialize};

use crate::timeline::ResolvedLabel;

/// The fraction of the labels that is hidden from the search, and used to test its result.
const HELD_OUT: f64 = 0.3;
/// Scores that differ by no more than this give [`TuningVerdict::Same`].
const SAME_WITHIN: f64 = 0.005;

/// Whether the tuned rule scores better than the original (`present`) rule on the test events.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "result", rename_all = "snake_case")]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are the two rules' scores by the objective")]
pub enum TuningVerdict {
    /// The tuned rule scores higher.
    Better { present: f64, tuned: f64 },
    /// The scores are within 0.005 of each other.
    Same { present: f64, tuned: f64 },
    /// The tuned rule scores lower.
    Worse { present: f64, tuned: f64 },
    /// There was no test data, and too few labels to hold any out.
    Untested,
}

impl TuningVerdict {
    pub(crate) fn new(present: f64, tuned: f64) -> Self {
        match tuned - present {
            gain if gain > SAME_WITHIN => Self::Better { present, tuned },
            gain if gain < -SAME_WITHIN => Self::Worse { present, tuned },
            _ => Self::Same { present, tuned },
        }
    }
}

impl std::fmt::Display for TuningVerdict {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (word, present, tuned) = match self {
            Self::Better { present, tuned } => ("better than", present, tuned),
            Self::Same { present, tuned } => ("the same as", present, tuned),
            Self::Worse { present, tuned } => ("worse than", present, tuned),
            Self::Untested => {
                return f.write_str("the tuned rule is untested: too few labels to hold any out");
            }
        };
        write!(f, "the tuned rule tests {word} the present one: {tuned:.3} against {present:.3}")
    }
}

/// The time at which to split the history, so that the latest labels are kept for testing. It lies
/// halfway between two labels, so that both parts also have unlabelled time, and it avoids cutting
/// through a label. `None` if all labels start together.
pub(crate) fn hold_out_from_ms(labels: &[ResolvedLabel<'_>]) -> Option<i64> {
    let wanted = (labels.len() as f64 * (1.0 - HELD_OUT)).round() as usize;
    let mut end_ms = i64::MIN;
    let cuts = labels.windows(2).enumerate().filter_map(|(position, pair)| {
        end_ms = end_ms.max(pair[0].end_ms);
        let (earlier, next_ms) = (position + 1, pair[1].start_ms);
        let penalty = if end_ms < next_ms { 0 } else { labels.len() / 10 + 1 };
        let cut_ms = end_ms.saturating_add(1).midpoint(next_ms).min(next_ms);
        (pair[0].start_ms < next_ms).then_some((earlier.abs_diff(wanted) + penalty, cut_ms))
    });
    cuts.min().map(|(_, cut_ms)| cut_ms)
}

/// The minimum number of labels for tuning this many variables. With fewer, some values may fit the
/// labels by chance.
pub(crate) fn labels_wanted(variables: usize) -> usize {
    (2 * variables).max(5)
}
