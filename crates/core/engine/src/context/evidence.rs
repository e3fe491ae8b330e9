//! What a result rests on: the conditions with their values, and the readings.
//!
//! It is read from a rule's state at the moment of a match. Nothing is stored for its sake.

use portent_event::{Timestamp, Value};
use portent_plan::Clause;
use serde::{Deserialize, Serialize};

use crate::collections::row_bytes;

/// How many of a window's rows are shown.
pub(crate) const MAX_READINGS: usize = 32;

/// For the conditions, and again for the readings.
const MAX_BYTES: usize = 4 << 10;
const MAX_VALUES: usize = 24;
const MAX_TEXT_BYTES: usize = 128;
const MAX_ITEMS: usize = 8;

/// The lineage for a result, cut down to about 8 KiB.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Evidence {
    /// In the order that they are tested.
    pub conditions: Vec<EvidenceCondition>,
    /// Oldest first.
    pub readings: Vec<EvidenceReading>,
    /// How many conditions there was no room for.
    pub omitted_conditions: usize,
    /// How many earlier readings there was no room for.
    pub omitted_readings: usize,
}

/// A condition as it was written, and what came of it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EvidenceCondition {
    /// Where it stands.
    pub clause: Clause,
    /// Its text.
    pub text: String,
    /// Null does not hold.
    pub holds: bool,
    /// Its terms, each with its text.
    pub values: Vec<(String, Value)>,
}

/// As much of an event as the rule has kept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct EvidenceReading {
    /// Its type, after its tag if it has one.
    pub source: String,
    /// When the rule got it.
    pub time: Option<Timestamp>,
    /// Its fields but for the nulls, or what aggregates took from it.
    pub values: Vec<(String, Value)>,
}

impl Evidence {
    /// `more_readings` is how many there are before those given.
    pub(crate) fn new(
        mut conditions: Vec<EvidenceCondition>,
        mut readings: Vec<EvidenceReading>,
        more_readings: usize,
    ) -> Self {
        let kept =
            fitting(conditions.iter_mut().map(|one| one.text.len() + shorten_all(&mut one.values)));
        let omitted_conditions = conditions.drain(kept..).len();
        let kept = fitting(
            readings.iter_mut().rev().map(|one| one.source.len() + shorten_all(&mut one.values)),
        );
        let omitted = readings.drain(..readings.len() - kept.min(MAX_READINGS)).len();
        Self { conditions, readings, omitted_conditions, omitted_readings: omitted + more_readings }
    }
}

/// How many of the first things of these sizes there is room for.
fn fitting(sizes: impl Iterator<Item = usize>) -> usize {
    let totals = sizes.scan(0, |total, bytes| {
        *total += bytes;
        Some(*total)
    });
    totals.take_while(|total| *total <= MAX_BYTES).count()
}

/// Leaves what fits by itself, and returns its size.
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

/// What is cut ends in `…`.
fn shortened(value: &Value) -> Value {
    match (value.as_str(), value.as_list()) {
        (Some(text), _) if text.len() > MAX_TEXT_BYTES => {
            format!("{}…", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]).as_str().into()
        }
        (_, Some(items)) => {
            let more = (items.len() > MAX_ITEMS).then(|| "…".into());
            Vec::from_iter(items.iter().take(MAX_ITEMS).map(shortened).chain(more)).into()
        }
        _ => value.clone(),
    }
}
