//! Which rules raise alarms, and where an alarm's sensor, quantity and level come from.

use portent_event::{Type, Value};

use super::Checker;
use crate::diagnostic::{Diagnostic, Span};
use crate::plan::{Alarm, AlarmPart, Op, Output};

/// The arguments of an `@alarm`.
pub(super) struct Declared {
    pub(super) span: Span,
    pub(super) sensor: Option<Value>,
    pub(super) quantity: Option<Value>,
    pub(super) level: Option<Value>,
}

/// The first of these columns that the rule selects with a fitting type.
fn column(output: &Output, names: &[&str], types: &[Type]) -> Option<AlarmPart> {
    let find = |name: &&str| {
        let mut columns = output.columns.iter();
        columns.position(|c| c.name.eq_ignore_ascii_case(name) && types.contains(&c.ty))
    };
    names.iter().find_map(find).map(AlarmPart::Column)
}

/// The sensor, the quantity and the level, as far as the select list has them.
fn selected(output: &Output) -> [Option<AlarmPart>; 3] {
    let sensor = column(output, &["mac", "sensor"], &[Type::Text]);
    // The truck paper's `select mac, 'sensor', 4` names only its first column.
    if let (Some(AlarmPart::Column(0)), [_, quantity, level]) = (&sensor, &*output.values)
        && let (Op::Const(Value::Text(_)), Op::Const(Value::Int(0..=Alarm::MAX_LEVEL))) =
            (&quantity.op, &level.op)
    {
        return [0, 1, 2].map(|column| Some(AlarmPart::Column(column)));
    }
    let quantity = column(output, &["quantity"], &[Type::Text]);
    [sensor, quantity, column(output, &["level"], &[Type::Int, Type::Long, Type::Double])]
}

/// The alarm of a rule that has no annotation.
pub(super) fn implied(output: &Output) -> Option<Alarm> {
    let [sensor, quantity, level] = selected(output);
    Some(Alarm { sensor: sensor?, quantity: quantity?, level: level? })
}

impl Checker<'_> {
    /// Applies an `@alarm` to the rule that was added last.
    pub(super) fn declare_alarm(&mut self, declared: Declared) {
        let Some(rule) = self.rules.last_mut() else { return };
        let [sensor, quantity, level] = selected(&rule.output);
        let part = |given: Option<Value>, selected| given.map(AlarmPart::Constant).or(selected);
        let (message, help) = match part(declared.level, level) {
            None => ("this alarm has no level", "write `@alarm(level=4)`, or select a `level`"),
            Some(_) if !rule.reports => ("a rule needs a name to raise alarms", "add `@name('…')`"),
            Some(level) => {
                let or = |text: &str| AlarmPart::Constant(text.into());
                rule.alarm = Some(Alarm {
                    sensor: part(declared.sensor, sensor).unwrap_or(or("")),
                    quantity: part(declared.quantity, quantity).unwrap_or(or("sensor")),
                    level,
                });
                return;
            }
        };
        self.report(Diagnostic::error("annotation", declared.span, message).help(help));
    }
}
