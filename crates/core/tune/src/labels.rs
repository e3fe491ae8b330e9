//! Labels, which say when a rule should fire, and the reading of label files.

use portent_event::{Batch, Period, Timestamp, Type};
use portent_formats::{ByteInput, ReadOptions, find_name, read_spans};
use portent_plan::Placement;
use serde::{Deserialize, Serialize};

use crate::error::{Result, quote_names};
use crate::rules::RuleSet;

/// Names of the column that gives a label's kind.
const KIND_NAMES: [&str; 2] = ["kind", "incident"];
/// Names of the column that gives a label's entity, if no column is named like a schema's field.
const ENTITY_NAMES: [&str; 9] =
    ["entity", "key", "vehicle", "truck", "device", "machine", "asset", "unit", "trip"];

/// Recorded events and their labels.
#[derive(Clone, Copy, Debug)]
pub struct History<'a> {
    /// The events in the order they came, of the types in [`RuleSet::schemas`].
    pub events: &'a Batch,
    /// When the rule should have fired. At all other times it should not have.
    pub labels: &'a Labels,
}

/// An interval in which a rule should fire.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Label {
    /// The first instant of the labelled period.
    pub start: Timestamp,
    /// The last instant of the labelled period.
    pub end: Timestamp,
    /// The entity that the label applies to. With `None`, it applies to every entity.
    pub entity: Option<String>,
    /// What happened, such as `fuel-theft`.
    pub kind: Option<String>,
    /// Whether the label gives only dates and no times, so that most of its events may be normal.
    pub whole_days: bool,
}

/// A list of labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Labels {
    /// The labels, in any order.
    pub items: Vec<Label>,
    /// The field that holds the entity. The rules' key field overrides it. Without either, the
    /// field is the one whose values best match the labels' entities.
    pub entity_field: Option<String>,
    /// Warnings for the user about the label file.
    pub warnings: Vec<String>,
}

impl Label {
    /// A label for every entity, from `start` to `end` inclusive.
    pub fn new(start: Timestamp, end: Timestamp) -> Self {
        Self { start, end, entity: None, kind: None, whole_days: false }
    }
}

impl FromIterator<Label> for Labels {
    fn from_iter<I: IntoIterator<Item = Label>>(labels: I) -> Self {
        Self { items: labels.into_iter().collect(), ..Self::default() }
    }
}

impl Labels {
    /// Cuts the interval of `denial`, in which the rule should not fire, out of the labels of its
    /// entity and kind.
    pub fn subtract(&mut self, denial: &Label) {
        let is_contradicted = |label: &mut Label| {
            let kinds = label.kind.as_deref().zip(denial.kind.as_deref());
            label.start <= denial.end
                && denial.start <= label.end
                && (denial.entity.is_none() || denial.entity == label.entity)
                && kinds.is_none_or(|(one, other)| is_same_name(one, other))
        };
        for label in Vec::from_iter(self.items.extract_if(.., is_contradicted)) {
            if label.start < denial.start {
                self.items
                    .push(Label { end: denial.start + Period::from_millis(-1), ..label.clone() });
            }
            if denial.end < label.end {
                self.items.push(Label { start: denial.end + Period::from_millis(1), ..label });
            }
        }
    }

    /// Reads labels from a table. It has the columns `start` and `end`, or `time`, or `date`, and
    /// optionally a column for the entity and one for the `kind`.
    pub fn read(
        input: impl Into<ByteInput>,
        rules: &RuleSet,
        options: &ReadOptions,
    ) -> Result<Self> {
        let spans = read_spans(input, options)?;
        let column = |name: &str| find_name(&spans.columns, name);
        let kind = KIND_NAMES.into_iter().find_map(column);
        let by_field = possible_keys(rules).find_map(|field| {
            Some((column(field).filter(|&at| Some(at) != kind)?, field.to_owned()))
        });
        let entity = by_field.as_ref().map(|(at, _)| *at).or_else(|| {
            let with_id = |name| column(name).or_else(|| column(&format!("{name} id")));
            ENTITY_NAMES.into_iter().find_map(with_id)
        });

        let mut warnings = spans.warnings.clone();
        let unused = (0..spans.columns.len()).filter(|&at| Some(at) != kind);
        let unused: Vec<&String> = unused.map(|at| &spans.columns[at]).collect();
        if entity.is_none() && unused.iter().any(|name| !name.is_empty()) {
            warnings.push(format!(
                "each label holds for every entity; if one of the labels' columns {} names the \
                 entity, call it `entity`",
                quote_names(unused)
            ));
        }
        if entity.is_some_and(|at| spans.rows.iter().any(|row| row.cells[at].is_empty())) {
            warnings.push("some labels name no entity, and so hold for every one".to_owned());
        }
        let labels = spans.rows.iter().map(|row| {
            let cell = |at: Option<usize>| Some(row.cells[at?].clone()).filter(|c| !c.is_empty());
            let (start, end, whole_days) = (row.start, row.end, row.whole_days);
            Label { start, end, entity: cell(entity), kind: cell(kind), whole_days }
        });
        Ok(Self { items: labels.collect(), entity_field: by_field.map(|(_, name)| name), warnings })
    }
}

/// The fields that could name an entity, the likeliest first.
pub(crate) fn possible_keys(rules: &RuleSet) -> impl Iterator<Item = &str> {
    let rule_keys = rules.program().rules().iter().flat_map(|rule| match &rule.placement {
        Placement::PerKey(fields) => fields.as_slice(),
        _ => &[],
    });
    let fields = rules.schemas().iter().flat_map(|(_, schema)| &schema.fields);
    let named = fields.filter(|field| matches!(field.ty, Type::Text | Type::Int | Type::Long));
    let others = rule_keys.chain(named.map(|field| &field.name)).map(String::as_str);
    rules.key_field().into_iter().chain(others)
}

/// Compares names loosely: `Fuel theft`, `fuel-theft` and `fuel_theft` are one name.
pub(crate) fn is_same_name(a: &str, b: &str) -> bool {
    name_letters(a).eq(name_letters(b))
}

/// A name's letters and digits, in lower case.
pub(crate) fn name_letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase)
}
