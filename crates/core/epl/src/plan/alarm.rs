use portent_alarm::{Clearance, Policy, Signal, Verdict};
use portent_event::Value;

use super::{Placement, Rule, text_of};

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
        self.level.is_some()
            && self.threshold.is_none_or(|limit| limit.judge(row) == Verdict::Abnormal)
    }

    /// What one of the rule's rows says.
    pub fn signal(&self, row: &[Value]) -> Signal {
        let verdict = self.threshold.map_or(Verdict::Abnormal, |threshold| threshold.judge(row));
        let level = self.level.as_ref().and_then(|level| level.of(row).as_double());
        let clearance = |Clearing { rule, key, sensor }: &Clearing| Clearance {
            rule: rule.clone(),
            key: key.of(row),
            sensor: sensor.map(|column| text(&row[column])),
        };
        Signal {
            verdict: self.level.is_some().then_some(verdict),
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
        let parts = self.0.iter().map(|(name, column)| format!("{name}={}", text(&row[*column])));
        Vec::from_iter(parts).join(", ")
    }
}

impl Threshold {
    /// A missing value neither begins a condition nor ends one.
    fn judge(self, row: &[Value]) -> Verdict {
        let value = row[self.column].as_double().unwrap_or(f64::NAN);
        match if self.is_upper { value - self.limit } else { self.limit - value } {
            excess if excess > 0.0 => Verdict::Abnormal,
            excess if excess <= -self.deadband => Verdict::Normal,
            _ => Verdict::Deadband,
        }
    }
}

impl Rule {
    /// Whether its matches raise alarms, rather than only clear them or neither.
    pub fn raises_alarms(&self) -> bool {
        self.reports && self.alarm.as_ref().is_some_and(|alarm| alarm.level.is_some())
    }

    pub fn is_cleared_by(&self, other: &Self) -> bool {
        self.alarm.as_ref().is_some_and(|alarm| alarm.cleared_by.as_ref() == Some(&other.name))
    }

    /// A column's name, without the tag that a pattern's has in `a.vehicle`.
    pub(crate) fn plain_name(&self, column: usize) -> &str {
        self.output.columns[column].name.rsplit('.').next().unwrap_or_default()
    }

    pub(crate) fn column_called(&self, name: &str) -> Option<usize> {
        (0..self.output.columns.len()).find(|column| self.plain_name(*column) == name)
    }

    /// The fields by which its state is divided.
    pub(crate) fn key_fields(&self) -> &[String] {
        if let Placement::PerKey(fields) = &self.placement { fields } else { &[] }
    }

    /// Whether its matches say whose they are, wherever it runs.
    pub(crate) fn names_entity(&self, key_field: &str) -> bool {
        let columns = self.output.columns.iter().map(|column| &column.name);
        self.key_fields().iter().chain(columns).any(|name| name == key_field)
    }

    pub(crate) fn entity_column(&self, key_field: &str) -> Option<usize> {
        self.column_called(key_field).filter(|_| self.names_entity(key_field))
    }
}
