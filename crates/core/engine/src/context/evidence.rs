//! The evidence for a match: the conditions with their values, and the events behind them.
//!
//! It is read from a rule's state at the moment of the match.

use portent_event::{Timestamp, Value};
use portent_plan::Clause;
use serde::{Deserialize, Serialize};

use crate::collections::row_bytes;

/// The most events that evidence shows.
pub(crate) const MAX_READINGS: usize = 32;

/// The most bytes that a match's evidence spends on conditions, and likewise on readings.
const MAX_BYTES: usize = 4 << 10;
/// The most values shown for one condition or reading.
const MAX_VALUES: usize = 24;
const MAX_TEXT_BYTES: usize = 128;
/// The most items that are shown from a list value.
const MAX_LIST_ITEMS: usize = 8;

/// The conditions and events behind a result, cut down to about 8 KiB.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    /// The conditions, in the order that they are tested.
    pub conditions: Vec<EvidenceCondition>,
    /// The events, oldest first.
    pub readings: Vec<EvidenceReading>,
    /// How many conditions were left out to fit the size limit.
    pub omitted_conditions: usize,
    /// How many earlier readings were left out to fit the size limit.
    pub omitted_readings: usize,
}

/// A condition as it was written, with its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EvidenceCondition {
    /// The clause of the rule that the condition is in.
    #[serde(with = "StoredClause")]
    pub clause: Clause,
    /// The condition as it was written.
    pub text: String,
    /// Whether the condition is true. Null counts as false.
    pub holds: bool,
    /// The source text and the value of each term (operand) of the condition.
    pub values: Vec<(String, Value)>,
}

/// One event behind a match, with those of its values that the rule has kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EvidenceReading {
    /// The event's type, preceded by the event's tag (such as `a` in `a=Door`) if it has one.
    pub source: String,
    /// When the rule got the event, if that is known.
    pub time: Option<Timestamp>,
    /// The event's non-null fields, and any values that aggregates took from it.
    pub values: Vec<(String, Value)>,
}

/// Fixes the order in which [`Clause`]'s variants are serialised, so that reordering them does not
/// change stored evidence.
#[derive(Serialize, Deserialize)]
#[serde(remote = "Clause")]
enum StoredClause {
    Filter,
    Pattern,
    Where,
    Having,
}

impl Evidence {
    /// Builds evidence, truncated to the size limits. `more_readings` is the number of earlier
    /// readings that the caller has already left out.
    pub(crate) fn new(
        mut conditions: Vec<EvidenceCondition>,
        mut readings: Vec<EvidenceReading>,
        more_readings: usize,
    ) -> Self {
        let sizes = conditions.iter_mut().map(|it| it.text.len() + shorten_all(&mut it.values));
        let kept = count_fitting(sizes);
        let omitted_conditions = conditions.drain(kept..).len();
        let sizes =
            readings.iter_mut().rev().map(|it| it.source.len() + shorten_all(&mut it.values));
        let kept = count_fitting(sizes);
        let omitted = readings.drain(..readings.len() - kept.min(MAX_READINGS)).len();
        Self { conditions, readings, omitted_conditions, omitted_readings: omitted + more_readings }
    }
}

/// How many of the leading items fit in [`MAX_BYTES`], given their sizes.
fn count_fitting(sizes: impl Iterator<Item = usize>) -> usize {
    let mut total = 0;
    let fits = |bytes: &usize| {
        total += bytes;
        total <= MAX_BYTES
    };
    sizes.take_while(fits).count()
}

/// Truncates the values of one condition or reading to at most half of [`MAX_BYTES`], and returns
/// their size in bytes.
fn shorten_all(values: &mut Vec<(String, Value)>) -> usize {
    let bytes =
        |(name, value): &(String, Value)| name.len() + row_bytes(std::slice::from_ref(value));
    values.truncate(MAX_VALUES);
    values.iter_mut().for_each(|(_, value)| *value = shortened(value));
    while values.iter().map(bytes).sum::<usize>() > MAX_BYTES / 2 {
        values.pop();
    }
    values.iter().map(bytes).sum()
}

/// Truncates a long text or list, and marks the cut with `…`.
fn shortened(value: &Value) -> Value {
    match (value.as_str(), value.as_list()) {
        (Some(text), _) if text.len() > MAX_TEXT_BYTES => {
            format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]).as_str().into()
        }
        (_, Some(items)) => {
            let more = (items.len() > MAX_LIST_ITEMS).then(|| "…".into());
            Vec::from_iter(items.iter().take(MAX_LIST_ITEMS).map(shortened).chain(more)).into()
        }
        _ => value.clone(),
    }
}
