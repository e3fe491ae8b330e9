//! Checks the arguments of `@alarm`, and finds an alarm's sensor, quantity and level in those
//! arguments or in the rule's columns.

use portent_alarm::Policy;
use portent_event::{Type, Value};
use portent_plan::{AlarmPart, AlarmSpec, Op, OutputSpec, Rule, Threshold};

use crate::analyze::annotation::AnnotationReader;
use crate::analyze::{Analyzer, Check, Environment, Reported};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Annotation, Expr, StatementKind};

const ARGUMENTS: [&str; 10] = [
    "level",
    "quantity",
    "sensor",
    "on_delay",
    "off_delay",
    "cleared_by",
    "value",
    "above",
    "below",
    "deadband",
];

const NUMBERS: [Type; 3] = [Type::Int, Type::Long, Type::Double];

pub(crate) struct AlarmArgs {
    span: Span,
    sensor: Option<Value>,
    quantity: Option<Value>,
    level: Option<Value>,
    /// The alarm's delays, and whether it stays raised until another rule clears it.
    policy: Policy,
    cleared_by: Option<String>,
    /// The threshold, with the name of its column. The column's number is not known yet.
    threshold: Option<(String, Threshold)>,
}

/// Finds a column with one of `types` by name, ignoring case. Earlier `names` are preferred.
pub(crate) fn find_column(output: &OutputSpec, names: &[&str], types: &[Type]) -> Option<usize> {
    names.iter().find_map(|name| {
        let mut columns = output.columns.iter();
        columns.position(|c| c.name.eq_ignore_ascii_case(name) && types.contains(&c.ty))
    })
}

/// The numbers of the output columns that give the sensor, the quantity and the level, in that
/// order. `None` for each that is not selected.
pub(crate) fn alarm_columns(output: &OutputSpec) -> [Option<usize>; 3] {
    let sensor = find_column(output, &["mac", "sensor"], &[Type::Text]);
    // The idiom `select mac, 'sensor', 4` gives the quantity and the level by position, with no
    // column names.
    if let (Some(0), [_, quantity, level]) = (sensor, &*output.values)
        && let (Op::Const(Value::Text(_)), Op::Const(Value::Int(0..=AlarmSpec::MAX_LEVEL))) =
            (&quantity.op, &level.op)
    {
        return [0, 1, 2].map(Some);
    }
    [
        sensor,
        find_column(output, &["quantity"], &[Type::Text]),
        find_column(output, &["level"], &NUMBERS),
    ]
}

/// The alarm of a rule that has no `@alarm`, but selects a sensor, a quantity and a level.
pub(crate) fn implied_alarm(output: &OutputSpec) -> Option<AlarmSpec> {
    let [sensor, quantity, level] =
        alarm_columns(output).map(|column| column.map(AlarmPart::Column));
    Some(AlarmSpec {
        sensor: sensor?,
        quantity: quantity?,
        level: Some(level?),
        ..AlarmSpec::default()
    })
}

impl Environment<'_> {
    pub(crate) fn refuse_annotation(&self, span: Span, message: &str, help: &str) -> Reported {
        self.report(Diagnostic::error("annotation", span, message).help(help))
    }
}

impl<'a> AnnotationReader<'_, 'a> {
    pub(crate) fn alarm_arguments(&self, annotation: &'a Annotation) -> Check<AlarmArgs> {
        let span = annotation.name.span;
        let wrong = |message: &str, example| self.report_with_example(span, message, example);
        if !matches!(self.statement.kind, StatementKind::Select(_) | StatementKind::Condition(_)) {
            return Err(wrong("`@alarm` belongs on a rule", "@alarm(level=4) select …"));
        }
        let constant = |expr: Option<&Expr>, ty| {
            expr.map(|expr| self.constant(expr, &ty, "an annotation's argument")).transpose()
        };
        let name = |expr| Ok(constant(expr, Type::Text)?.map(|v| v.as_str().unwrap_or("").into()));
        let number =
            |expr| Ok(constant(expr, Type::Double)?.map(|v| v.as_double().unwrap_or(f64::NAN)));
        let delay = |expr| {
            let faulty = || wrong("a delay is a period", "off_delay='5 min'");
            let period = |text: Value| self.parse_period_text(&text).ok_or_else(faulty);
            constant(expr, Type::Text)?.map(period).transpose()
        };
        let [level, quantity, sensor, on_delay, off_delay, cleared_by, value, above, below, band] =
            self.arguments(annotation, ARGUMENTS)?;

        let level = constant(level, Type::Int)?;
        let is_level = |level: i64| (0..=AlarmSpec::MAX_LEVEL).contains(&level);
        if level.as_ref().is_some_and(|level| !level.as_int().is_some_and(is_level)) {
            return Err(wrong("an alarm's level is from 0 to 6", "level=4"));
        }
        let example = "value='celsius', above=85, deadband=5";
        let threshold = match (name(value)?, number(above)?, number(below)?, number(band)?) {
            (None, None, None, None) => None,
            (Some(name), above @ Some(limit), None, deadband)
            | (Some(name), above @ None, Some(limit), deadband) => {
                let (is_upper, deadband) = (above.is_some(), deadband.unwrap_or(0.0));
                if !(limit.is_finite() && deadband.is_finite() && deadband >= 0.0) {
                    let message = "a limit is a number, and a deadband is at least 0";
                    return Err(wrong(message, example));
                }
                Some((name, Threshold { column: 0, is_upper, limit, deadband }))
            }
            _ => return Err(wrong("a limit needs `value`, and `above` or `below`", example)),
        };
        let policy = Policy {
            on_delay: delay(on_delay)?.unwrap_or_default(),
            off_delay: delay(off_delay)?,
            latches: cleared_by.is_some(),
            ..Policy::default()
        };
        let (sensor, quantity) = (constant(sensor, Type::Text)?, constant(quantity, Type::Text)?);
        let cleared_by = name(cleared_by)?;
        Ok(AlarmArgs { span, sensor, quantity, level, policy, cleared_by, threshold })
    }
}

impl Analyzer<'_> {
    /// Applies an `@alarm` to the rule that was added last.
    pub(crate) fn declare_alarm(&mut self, declared: AlarmArgs) -> Check<()> {
        let AlarmArgs { span, policy, cleared_by, .. } = declared;
        let last = self.rules.len() - 1;
        let Rule { output, is_reported: reports, .. } = &self.rules[last];
        let [sensor, quantity, level] = alarm_columns(output);
        let part = |given: Option<Value>, column: Option<usize>| {
            given.map(AlarmPart::Constant).or(column.map(AlarmPart::Column))
        };
        let Some(level) = part(declared.level, level) else {
            let help = "write `@alarm(level=4)`, or select a `level`";
            return Err(self.env.refuse_annotation(span, "this alarm has no level", help));
        };
        if !reports {
            let message = "a rule needs a name to raise alarms";
            return Err(self.env.refuse_annotation(span, message, "add `@name('…')`"));
        }
        let threshold = declared.threshold.map(|(name, threshold)| {
            let message = format!("this rule selects no number called `{name}`");
            let help = "add it to the select list";
            let missing = || self.env.refuse_annotation(span, &message, help);
            let column = find_column(output, &[&name], &NUMBERS).ok_or_else(missing)?;
            Ok(Threshold { column, ..threshold })
        });
        let default_quantity = AlarmPart::Constant("sensor".into());
        self.rules[last].alarm = Some(AlarmSpec {
            level: Some(level),
            sensor: part(declared.sensor, sensor).unwrap_or_default(),
            quantity: part(declared.quantity, quantity).unwrap_or(default_quantity),
            threshold: threshold.transpose()?,
            policy,
            cleared_by,
            ..AlarmSpec::default()
        });
        Ok(())
    }
}
