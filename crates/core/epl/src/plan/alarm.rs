use portent_event::Value;

/// The truck paper's alarm, for each match of a rule.
#[derive(Clone, Debug)]
pub struct Alarm {
    pub sensor: AlarmPart,
    pub quantity: AlarmPart,
    pub level: AlarmPart,
}

#[derive(Clone, Debug)]
pub enum AlarmPart {
    Column(usize),
    Constant(Value),
}

impl Alarm {
    pub const MAX_LEVEL: i64 = 6;
}

impl AlarmPart {
    pub fn of<'a>(&'a self, row: &'a [Value]) -> &'a Value {
        match self {
            Self::Column(column) => &row[*column],
            Self::Constant(value) => value,
        }
    }
}
