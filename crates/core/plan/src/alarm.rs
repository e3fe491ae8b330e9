use std::collections::BTreeSet;

use portent_alarm::{Clearance, KeyPattern, Observation, Policy, Signal, Verdict};
use portent_event::{Period, Value};

use super::{Expr, Placement, Rule, text_of};
use crate::Program;

/// What a rule's matches mean for alarms: its own, and those of rules that it clears.
#[derive(Clone, Debug, Default)]
pub struct Alarm {
    /// `None` if the rule only clears.
    pub level: Option<AlarmPart>,
    pub sensor: AlarmPart,
    pub quantity: AlarmPart,
    pub key: AlarmKey,
    pub policy: Policy,
    pub threshold: Option<Threshold>,
    /// The name of the rule that clears it.
    pub cleared_by: Option<String>,
    pub clears: Vec<Clearing>,
    /// How readings make its condition true or false, in order. A rule of an instant has none.
    pub criteria: Vec<Criterion>,
}

/// One way in which a reading tells whether a rule's condition holds.
#[derive(Clone, Debug)]
pub struct Criterion {
    pub evaluated_on: EvaluatedOn,
    /// What must hold for the reading to say anything, such as `mac = 'AAA8'`.
    pub selectors: Vec<Expr>,
    /// The comparisons that make up the condition.
    pub limits: Vec<Expr>,
    /// That of `@alarm`, with the value of its column.
    pub threshold: Option<(Expr, Threshold)>,
    /// Whether it may say that the condition holds, or only that it does not.
    pub affirms: bool,
    /// As [`Observation::lingers`].
    pub lingers: Period,
    /// For each column that says whose alarm it is, its value, unless that depends on what was measured.
    pub columns: Vec<Option<Expr>>,
    /// What tells series apart besides the rule's key.
    pub series: Vec<Expr>,
}

/// What a [`Criterion`] is evaluated on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvaluatedOn {
    /// Each event of the rule's type, whether or not it passes the filter.
    Event,
    /// Each row that has passed the filter, with its `prior` values.
    Row,
    /// Each result that rows bring about by entering, whether or not it passes `having`.
    Result,
    /// Each row that is about to enter. It says only that its group has had an event.
    Arrival,
}

#[derive(Clone, Debug)]
pub enum AlarmPart {
    Column(usize),
    Constant(Value),
}

/// The names and columns that tell a rule's alarms apart, besides the entity and the sensor.
#[derive(Clone, Debug, Default)]
pub struct AlarmKey(pub Vec<(String, usize)>);

/// A limit on a column, with a deadband on its normal side.
#[derive(Clone, Copy, Debug)]
pub struct Threshold {
    pub column: usize,
    pub is_upper: bool,
    pub limit: f64,
    pub deadband: f64,
}

/// Where a clearing rule's rows name the alarm of another.
#[derive(Clone, Debug)]
pub struct Clearing {
    pub rule: String,
    pub key: AlarmKey,
    pub sensor: Option<usize>,
}

fn text(value: &Value) -> String {
    value.as_str().map(str::to_owned).or_else(|| text_of(value)).unwrap_or_default()
}

impl Alarm {
    pub const MAX_LEVEL: i64 = 6;

    /// Whether one of the rule's rows says that its condition holds.
    pub fn may_raise(&self, row: &[Value]) -> bool {
        self.level.is_some() && self.verdict(row) == Verdict::Abnormal
    }

    fn verdict(&self, row: &[Value]) -> Verdict {
        self.threshold.map_or(Verdict::Abnormal, |limit| limit.judge(&row[limit.column]))
    }

    /// What a criterion has found. `row` has the values of its [columns](Criterion::columns).
    pub fn observation(
        &self,
        criterion: &Criterion,
        row: &[Value],
        verdict: Verdict,
        series: u64,
    ) -> Observation {
        let scope = self.scope(row, |column| criterion.columns[column].is_some());
        Observation { verdict, series, lingers: criterion.lingers, ..scope }
    }

    /// An observation with no verdict, about the alarms that agree with a row's known columns.
    pub fn scope(&self, row: &[Value], is_known: impl Fn(usize) -> bool) -> Observation {
        let part = |part: &AlarmPart| match part {
            AlarmPart::Column(column) if !is_known(*column) => None,
            _ => Some(text(part.of(row))),
        };
        let known = self.key.parts(row).filter(|(column, _)| is_known(*column));
        let key = match self.key.0.iter().all(|(_, column)| is_known(*column)) {
            true => KeyPattern::Exact(self.key.of(row)),
            false => KeyPattern::Parts(known.map(|(_, part)| part).collect()),
        };
        let (sensor, quantity) = (part(&self.sensor), part(&self.quantity));
        Observation {
            verdict: Verdict::Unknown,
            key,
            sensor,
            quantity,
            series: 0,
            lingers: Period::default(),
        }
    }

    /// Whether rows that differ in a column are of different alarms.
    pub fn is_told_apart_by(&self, column: usize) -> bool {
        let is_it = |part: &AlarmPart| matches!(part, AlarmPart::Column(own) if *own == column);
        is_it(&self.sensor) || is_it(&self.quantity) || self.key.0.iter().any(|it| it.1 == column)
    }

    /// What one of the rule's rows says.
    pub fn signal(&self, row: &[Value]) -> Signal {
        let level = self.level.as_ref().and_then(|level| level.of(row).as_double());
        let clearance = |Clearing { rule, key, sensor }: &Clearing| Clearance {
            rule: rule.clone(),
            key: key.of(row),
            sensor: sensor.map(|column| text(&row[column])),
        };
        Signal {
            verdict: self.level.is_some().then(|| self.verdict(row)),
            key: self.key.of(row),
            sensor: text(self.sensor.of(row)),
            quantity: text(self.quantity.of(row)),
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
    fn of<'a>(&'a self, row: &'a [Value]) -> &'a Value {
        match self {
            Self::Column(column) => &row[*column],
            Self::Constant(value) => value,
        }
    }
}

impl AlarmKey {
    fn of(&self, row: &[Value]) -> String {
        Vec::from_iter(self.parts(row).map(|(_, part)| part)).join(", ")
    }

    /// Each with its column.
    fn parts(&self, row: &[Value]) -> impl Iterator<Item = (usize, String)> {
        self.0.iter().map(|(name, column)| (*column, format!("{name}={}", text(&row[*column]))))
    }
}

impl Threshold {
    /// A missing value neither begins a condition nor ends one.
    pub fn judge(self, value: &Value) -> Verdict {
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
    /// The rules whose alarms could end because one rule has lost state: itself, those that its
    /// events or its rows reach, and those that any of these clears.
    pub fn alarms_resting_on(&self, rule: usize) -> Vec<usize> {
        let (rules, mut reached, mut pending) = (self.rules(), BTreeSet::from([rule]), vec![rule]);
        while let Some(feeder) = pending.pop().map(|number| &rules[number]) {
            let others = 0..if feeder.may_feed() { rules.len() } else { 0 };
            let readers = others.filter(|other| feeder.feeds(&rules[*other]));
            pending.extend(readers.filter(|reader| reached.insert(*reader)));
        }
        let mut resting = Vec::new();
        for (number, rule) in reached.into_iter().map(|number| (number, &rules[number])) {
            resting.extend(rule.ends_its_alarms().then_some(number));
            let others = 0..if rule.clears_alarms() { rules.len() } else { 0 };
            resting.extend(others.filter(|other| rules[*other].is_cleared_by(rule)));
        }
        resting
    }
}

impl Rule {
    /// Whether its matches raise alarms, rather than only clear them or neither.
    pub fn raises_alarms(&self) -> bool {
        self.reports && self.alarm.as_ref().is_some_and(|alarm| alarm.level.is_some())
    }

    /// Whether its alarms end by what it gives, rather than only by another rule's match.
    pub fn ends_its_alarms(&self) -> bool {
        let waits = |alarm: &Alarm| alarm.cleared_by.is_some() && alarm.threshold.is_none();
        self.raises_alarms() && !self.alarm.as_ref().is_some_and(waits)
    }

    /// Whether its matches end another rule's alarms.
    pub fn clears_alarms(&self) -> bool {
        self.alarm.as_ref().is_some_and(|alarm| !alarm.clears.is_empty())
    }

    /// Whether any rule may [depend on it](Self::feeds).
    pub fn may_feed(&self) -> bool {
        !self.stores.is_empty() || self.derived_types().next().is_some()
    }

    /// Those of its alarm.
    pub fn criteria(&self) -> &[Criterion] {
        self.alarm.as_ref().map_or(&[], |alarm| &alarm.criteria)
    }

    pub fn is_cleared_by(&self, other: &Self) -> bool {
        self.alarm.as_ref().is_some_and(|alarm| alarm.cleared_by.as_ref() == Some(&other.name))
    }

    /// A column's name, without the tag that a pattern's has in `a.vehicle`.
    pub fn plain_name(&self, column: usize) -> &str {
        self.output.columns[column].name.rsplit('.').next().unwrap_or_default()
    }

    pub fn column_called(&self, name: &str) -> Option<usize> {
        (0..self.output.columns.len()).find(|column| self.plain_name(*column) == name)
    }

    /// The fields by which its state is divided.
    pub fn key_fields(&self) -> &[String] {
        if let Placement::PerKey(fields) = &self.placement { fields } else { &[] }
    }

    /// Whether its matches say whose they are, wherever it runs.
    pub fn names_entity(&self, key_field: &str) -> bool {
        let columns = self.output.columns.iter().map(|column| &column.name);
        self.key_fields().iter().chain(columns).any(|name| name == key_field)
    }

    pub fn entity_column(&self, key_field: &str) -> Option<usize> {
        self.column_called(key_field).filter(|_| self.names_entity(key_field))
    }
}
