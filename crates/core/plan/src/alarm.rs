//! How a rule's matches raise and clear alarms.

use std::collections::BTreeSet;

use portent_alarm::{Clearance, KeyPattern, Policy, ScopedVerdict, Signal, Verdict};
use portent_event::{Period, Value};

use crate::expr::Expr;
use crate::expr::operator::java_text;
use crate::program::Program;
use crate::rule::{Placement, Rule};

/// What a rule's matches mean for its own alarms, and for those of the rules that it clears.
#[derive(Clone, Debug, Default)]
pub struct AlarmSpec {
    /// The alarm's level. `None` if the rule only clears other rules' alarms.
    pub level: Option<AlarmPart>,
    /// The sensor that the alarm is about.
    pub sensor: AlarmPart,
    /// The measured quantity that the alarm is about.
    pub quantity: AlarmPart,
    /// The output columns that tell the rule's alarms apart, besides the entity and the sensor.
    pub key: AlarmKey,
    /// The alarm's on delay and off delay, and whether it is latched.
    pub policy: Policy,
    /// The limit on an output column, if `@alarm` has a `value` with `above` or `below`.
    pub threshold: Option<Threshold>,
    /// The name of the rule whose matches clear this rule's alarms.
    pub cleared_by: Option<String>,
    /// The rules whose alarms this rule's matches clear.
    pub clears: Vec<Clearing>,
    /// The tests that decide whether the alarm's condition holds, in order of evaluation. Empty if
    /// a match marks an instant, as a pattern's does, rather than a lasting condition.
    pub criteria: Vec<Criterion>,
}

/// One test of whether an alarm's condition holds.
#[derive(Clone, Debug)]
pub struct Criterion {
    /// The point in the rule at which the test is made.
    pub evaluated_on: EvaluatedOn,
    /// The rule's conditions that are not numeric limits, such as `mac = 'AAA8'`. An event that
    /// fails one gives no verdict, whereas one that fails a comparison ends the condition.
    pub selectors: Vec<Expr>,
    /// The limits, such as `temp > 30`, that must all hold for the alarm's condition to hold.
    pub comparisons: Vec<Expr>,
    /// The threshold of `@alarm`, with the expression of the column that it limits.
    pub threshold: Option<(Expr, Threshold)>,
    /// Whether this test can start the alarm's condition. False for a limit in the filter when a
    /// later test, such as `having`, must hold too. Such a limit can only end the condition.
    pub can_raise: bool,
    /// How long the events that made the condition true stay in the rule's window. A normal verdict
    /// ends the condition no sooner than this long after it was last true.
    pub retention: Period,
    /// For each output column, its expression. `None` unless the column helps to identify the alarm
    /// and can be computed where this test is made.
    pub columns: Vec<Option<Expr>>,
    /// The values, besides the rule's key, that identify an event's series, such as a sensor's
    /// address.
    pub series: Vec<Expr>,
}

/// What a [`Criterion`] is evaluated on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvaluatedOn {
    /// Each event of the rule's type, whether or not it passes the filter.
    Event,
    /// Each row that has passed the filter, with its `prior` values.
    Row,
    /// Each result that is computed as rows enter the window, whether or not it passes `having`.
    Result,
    /// Each row that is about to enter the window. This does not judge the condition. It tells an
    /// alarm on a lack of events when the window of the row's group began to fill.
    Arrival,
}

/// Where an alarm's level, sensor or quantity comes from.
#[derive(Clone, Debug)]
pub enum AlarmPart {
    /// The output column at this index.
    Column(usize),
    /// A value that `@alarm` gives.
    Constant(Value),
}

/// The name and index of each output column that tells a rule's alarms apart, besides the entity
/// and the sensor.
#[derive(Clone, Debug, Default)]
pub struct AlarmKey(pub Vec<(String, usize)>);

/// A limit on an output column. Values beyond it are abnormal. Values within the deadband, just
/// short of the limit, neither raise nor clear the alarm.
#[derive(Clone, Copy, Debug)]
pub struct Threshold {
    /// The index of the output column that is compared with the limit.
    pub column: usize,
    /// Whether values above the limit are abnormal, rather than those below.
    pub is_upper: bool,
    /// The limit. A value that equals it is not yet abnormal.
    pub limit: f64,
    /// How far back from the limit a value must be to count as normal.
    pub deadband: f64,
}

/// How the matches of a clearing rule identify the alarm that they clear.
#[derive(Clone, Debug)]
pub struct Clearing {
    /// The name of the rule that raised the alarm.
    pub rule: String,
    /// The clearing rule's columns that hold the alarm's key.
    pub key: AlarmKey,
    /// The clearing rule's column that holds the sensor. `None` stands for every sensor.
    pub sensor: Option<usize>,
}

/// Formats a value as text. Empty for null.
fn text(value: &Value) -> String {
    value.as_str().map(str::to_owned).or_else(|| java_text(value)).unwrap_or_default()
}

impl AlarmSpec {
    /// The highest alarm level. The lowest is 0.
    pub const MAX_LEVEL: i64 = 6;

    /// Whether this output row can raise an alarm: the rule has alarms of its own, and the row is
    /// beyond the threshold, if there is one.
    pub fn may_raise(&self, row: &[Value]) -> bool {
        self.level.is_some() && self.verdict(row) == Verdict::Abnormal
    }

    /// What an output row says about the threshold. Without a threshold, every row is abnormal.
    fn verdict(&self, row: &[Value]) -> Verdict {
        self.threshold.map_or(Verdict::Abnormal, |limit| limit.verdict(&row[limit.column]))
    }

    /// Pairs a criterion's verdict with the alarms that it applies to. `row` has the values of
    /// [`Criterion::columns`], and `series` is a hash of the rule's key and [`Criterion::series`].
    pub fn scoped_verdict(
        &self,
        criterion: &Criterion,
        row: &[Value],
        verdict: Verdict,
        series: u64,
    ) -> ScopedVerdict {
        let scope = self.verdict_scope(row, |column| criterion.columns[column].is_some());
        ScopedVerdict { verdict, series, retention: criterion.retention, ..scope }
    }

    /// Describes which alarms `row` is about, as a [`ScopedVerdict`] whose verdict is unknown:
    /// those whose key, sensor and quantity equal the row's. Columns that fail `is_known` match any
    /// alarm.
    pub fn verdict_scope(&self, row: &[Value], is_known: impl Fn(usize) -> bool) -> ScopedVerdict {
        let part = |part: &AlarmPart| match part {
            AlarmPart::Column(column) if !is_known(*column) => None,
            _ => Some(text(part.value_in(row))),
        };
        let known = self.key.parts(row).filter(|(column, _)| is_known(*column));
        let key = match self.key.0.iter().all(|(_, column)| is_known(*column)) {
            true => KeyPattern::Exact(self.key.text_for(row)),
            false => KeyPattern::Parts(known.map(|(_, part)| part).collect()),
        };
        let (sensor, quantity) = (part(&self.sensor), part(&self.quantity));
        let verdict = Verdict::Unknown;
        ScopedVerdict { verdict, key, sensor, quantity, series: 0, retention: Period::default() }
    }

    /// Whether rows that differ in this column belong to different alarms.
    pub fn is_identified_by(&self, column: usize) -> bool {
        let is_column = |part: &AlarmPart| matches!(part, AlarmPart::Column(own) if *own == column);
        is_column(&self.sensor)
            || is_column(&self.quantity)
            || self.key.0.iter().any(|it| it.1 == column)
    }

    /// Converts an output row to a signal: its own alarm's verdict, and the alarms that it clears.
    pub fn signal(&self, row: &[Value]) -> Signal {
        let level = self.level.as_ref().and_then(|level| level.value_in(row).as_double());
        let clearance = |Clearing { rule, key, sensor }: &Clearing| Clearance {
            rule: rule.clone(),
            key: key.text_for(row),
            sensor: sensor.map(|column| text(&row[column])),
        };
        Signal {
            verdict: self.level.is_some().then(|| self.verdict(row)),
            key: self.key.text_for(row),
            sensor: text(self.sensor.value_in(row)),
            quantity: text(self.quantity.value_in(row)),
            level: (level.unwrap_or(0.0).round() as u32).min(Self::MAX_LEVEL as u32),
            policy: self.policy,
            clears: self.clears.iter().map(clearance).collect(),
        }
    }
}

impl Default for AlarmPart {
    fn default() -> Self {
        Self::Constant(Value::Null)
    }
}

impl AlarmPart {
    fn value_in<'a>(&'a self, row: &'a [Value]) -> &'a Value {
        match self {
            Self::Column(column) => &row[*column],
            Self::Constant(value) => value,
        }
    }
}

impl AlarmKey {
    /// The key of this row's alarm, as `name=value, name=value`.
    fn text_for(&self, row: &[Value]) -> String {
        Vec::from_iter(self.parts(row).map(|(_, part)| part)).join(", ")
    }

    /// The index and the `name=value` text of each column of the alarm key.
    fn parts(&self, row: &[Value]) -> impl Iterator<Item = (usize, String)> {
        self.0.iter().map(|(name, column)| (*column, format!("{name}={}", text(&row[*column]))))
    }
}

impl Threshold {
    /// Compares a value with the limit. A missing value neither begins a condition nor ends one.
    pub fn verdict(self, value: &Value) -> Verdict {
        let value = value.as_double().unwrap_or(f64::NAN);
        match if self.is_upper { value - self.limit } else { self.limit - value } {
            excess if excess > 0.0 => Verdict::Abnormal,
            excess if excess <= -self.deadband => Verdict::Normal,
            excess if excess.is_nan() => Verdict::Unknown,
            _ => Verdict::Deadband,
        }
    }
}

impl Program {
    /// The rules whose alarms could end wrongly if `rule` loses state: `rule` itself, the rules
    /// downstream of its events or stored rows, and the rules that any of those clears.
    pub fn alarms_depending_on(&self, rule: usize) -> Vec<usize> {
        let rules = self.rules();
        let mut reached = BTreeSet::from([rule]);
        let mut pending = vec![rule];
        while let Some(feeder) = pending.pop().map(|number| &rules[number]) {
            let others = 0..if feeder.may_feed() { rules.len() } else { 0 };
            let readers = others.filter(|other| feeder.feeds(&rules[*other]));
            pending.extend(readers.filter(|reader| reached.insert(*reader)));
        }
        let mut dependent = Vec::new();
        for (number, rule) in reached.into_iter().map(|number| (number, &rules[number])) {
            dependent.extend(rule.ends_own_alarms().then_some(number));
            let others = 0..if rule.clears_alarms() { rules.len() } else { 0 };
            dependent.extend(others.filter(|other| rules[*other].is_cleared_by(rule)));
        }
        dependent
    }
}

impl Rule {
    /// Whether the rule's matches raise alarms.
    pub fn raises_alarms(&self) -> bool {
        self.is_reported && self.alarm.as_ref().is_some_and(|alarm| alarm.level.is_some())
    }

    /// Whether the rule has alarms that can end without a match of a clearing rule: it has no
    /// clearing rule, or it has a threshold that a value can return within.
    pub fn ends_own_alarms(&self) -> bool {
        let waits = |alarm: &AlarmSpec| alarm.cleared_by.is_some() && alarm.threshold.is_none();
        self.raises_alarms() && !self.alarm.as_ref().is_some_and(waits)
    }

    /// Whether the rule's matches end another rule's alarms.
    pub fn clears_alarms(&self) -> bool {
        self.alarm.as_ref().is_some_and(|alarm| !alarm.clears.is_empty())
    }

    /// Whether the rule derives events or uses a store, and so might [feed](Self::feeds) another.
    pub fn may_feed(&self) -> bool {
        !self.stores.is_empty() || self.derived_types().next().is_some()
    }

    /// The [`AlarmSpec::criteria`], or none if the rule has no alarm.
    pub fn criteria(&self) -> &[Criterion] {
        self.alarm.as_ref().map_or(&[], |alarm| &alarm.criteria)
    }

    /// Whether the matches of `other` clear this rule's alarms.
    pub fn is_cleared_by(&self, other: &Self) -> bool {
        self.alarm.as_ref().is_some_and(|alarm| alarm.cleared_by.as_ref() == Some(&other.name))
    }

    /// A column's name without the prefix that names its pattern step: `vehicle` for `a.vehicle`.
    pub fn untagged_name(&self, column: usize) -> &str {
        self.output.columns[column].name.rsplit('.').next().unwrap_or_default()
    }

    /// The first column with this name, ignoring prefixes such as the `a.` of `a.vehicle`.
    pub fn find_column(&self, name: &str) -> Option<usize> {
        (0..self.output.columns.len()).find(|column| self.untagged_name(*column) == name)
    }

    /// The fields by which the rule's state is divided.
    pub(crate) fn key_fields(&self) -> &[String] {
        if let Placement::PerKey(fields) = &self.placement { fields } else { &[] }
    }

    /// Whether the rule's key or columns include the key field, so that each match names its
    /// entity.
    pub fn names_entity(&self, key_field: &str) -> bool {
        let columns = self.output.columns.iter().map(|column| &column.name);
        self.key_fields().iter().chain(columns).any(|name| name == key_field)
    }

    /// The output column that holds the key field, if there is one.
    pub fn entity_column(&self, key_field: &str) -> Option<usize> {
        self.find_column(key_field).filter(|_| self.names_entity(key_field))
    }
}
