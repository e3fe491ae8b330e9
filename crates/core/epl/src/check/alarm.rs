//! `@alarm`: which rules raise and clear alarms, and where an alarm's parts come from.

use portent_alarm::Policy;
use portent_event::{Type, Value};
use portent_plan::{
    Alarm, AlarmKey, AlarmPart, Clearing, Op, OutputSpec, Placement, Role, Rule, Threshold,
};

use super::scope::Scope;
use super::{Check, Checker, Reported};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Annotation, Expr, Statement, StatementKind};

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

/// The arguments of an `@alarm`.
pub(super) struct Declared {
    span: Span,
    sensor: Option<Value>,
    quantity: Option<Value>,
    level: Option<Value>,
    policy: Policy,
    cleared_by: Option<String>,
    /// With the name of its column, which is not known yet.
    threshold: Option<(String, Threshold)>,
}

/// The first of these columns that the rule selects with a fitting type.
fn column(output: &OutputSpec, names: &[&str], types: &[Type]) -> Option<usize> {
    names.iter().find_map(|name| {
        let mut columns = output.columns.iter();
        columns.position(|c| c.name.eq_ignore_ascii_case(name) && types.contains(&c.ty))
    })
}

/// The columns of the sensor, the quantity and the level, as far as the select list has them.
fn selected(output: &OutputSpec) -> [Option<usize>; 3] {
    let sensor = column(output, &["mac", "sensor"], &[Type::Text]);
    // The truck paper's `select mac, 'sensor', 4` names only its first column.
    if let (Some(0), [_, quantity, level]) = (sensor, &*output.values)
        && let (Op::Const(Value::Text(_)), Op::Const(Value::Int(0..=Alarm::MAX_LEVEL))) =
            (&quantity.op, &level.op)
    {
        return [0, 1, 2].map(Some);
    }
    [sensor, column(output, &["quantity"], &[Type::Text]), column(output, &["level"], &NUMBERS)]
}

/// The alarm of a rule that has no annotation.
pub(super) fn implied(output: &OutputSpec) -> Option<Alarm> {
    let [sensor, quantity, level] = selected(output).map(|column| column.map(AlarmPart::Column));
    Some(Alarm { sensor: sensor?, quantity: quantity?, level: Some(level?), ..Alarm::default() })
}

/// The selected columns by which a rule is divided or grouped, but for those that an alarm has anyway.
fn key_of(rule: &Rule, alarm: &Alarm, key_field: Option<&str>) -> AlarmKey {
    let is_divided = matches!(rule.placement, Placement::PerKey(_));
    let is_key = |&column: &usize| {
        let parts = [Some(&alarm.sensor), Some(&alarm.quantity), alarm.level.as_ref()];
        let is_part =
            parts.iter().any(|it| matches!(it, Some(AlarmPart::Column(c)) if *c == column));
        let is_entity = key_field.is_some_and(|field| rule.entity_column(field) == Some(column));
        let divides = is_divided && rule.choice_behind(column).is_some();
        let groups = rule.windowing.group_by.contains(&rule.output.values[column]);
        (divides || groups) && !is_part && !is_entity
    };
    let columns = (0..rule.output.columns.len()).filter(is_key);
    AlarmKey(columns.map(|column| (rule.plain_name(column).to_owned(), column)).collect())
}

impl<'a> Checker<'a> {
    fn refuse_alarm(&self, span: Span, message: impl Into<String>, help: &str) -> Reported {
        self.report(Diagnostic::error("annotation", span, message.into()).help(help))
    }

    pub(super) fn alarm_arguments(
        &self,
        statement: &'a Statement,
        annotation: &'a Annotation,
    ) -> Check<Declared> {
        let span = annotation.name.span;
        let wrong = |message: &str, example| {
            self.refuse_alarm(span, message, &format!("write `{example}`"))
        };
        if !matches!(statement.kind, StatementKind::Select(_) | StatementKind::Condition(_)) {
            return Err(wrong("`@alarm` belongs on a rule", "@alarm(level=4) select …"));
        }
        let constant = |expr: Option<&Expr>, ty| {
            let mut scope = Scope::without_context(self, statement);
            expr.map(|expr| scope.constant(expr, &ty, "an annotation's argument")).transpose()
        };
        let name = |expr| Ok(constant(expr, Type::Text)?.map(|v| v.as_str().unwrap_or("").into()));
        let number =
            |expr| Ok(constant(expr, Type::Double)?.map(|v| v.as_double().unwrap_or(f64::NAN)));
        let delay = |expr| {
            let faulty = || wrong("a delay is a period", "off_delay='5 min'");
            let period = |text: Value| self.period_in(statement, &text).ok_or_else(faulty);
            constant(expr, Type::Text)?.map(period).transpose()
        };
        let [level, quantity, sensor, on_delay, off_delay, cleared_by, value, above, below, band] =
            self.arguments(annotation, ARGUMENTS)?;

        let level = constant(level, Type::Int)?;
        let is_level = |level: i64| (0..=Alarm::MAX_LEVEL).contains(&level);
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
                    return Err(wrong(
                        "a limit is a number, and a deadband is at least 0",
                        example,
                    ));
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
        Ok(Declared { span, sensor, quantity, level, policy, cleared_by, threshold })
    }

    /// Applies an `@alarm` to the rule that was added last.
    pub(super) fn declare_alarm(&mut self, declared: Declared) -> Check<()> {
        let Declared { span, policy, cleared_by, .. } = declared;
        let last = self.rules.len() - 1;
        let Rule { output, reports, .. } = &self.rules[last];
        let [sensor, quantity, level] = selected(output);
        let part = |given: Option<Value>, column: Option<usize>| {
            given.map(AlarmPart::Constant).or(column.map(AlarmPart::Column))
        };
        let Some(level) = part(declared.level, level) else {
            let help = "write `@alarm(level=4)`, or select a `level`";
            return Err(self.refuse_alarm(span, "this alarm has no level", help));
        };
        if !reports {
            let message = "a rule needs a name to raise alarms";
            return Err(self.refuse_alarm(span, message, "add `@name('…')`"));
        }
        let threshold = declared.threshold.map(|(name, threshold)| {
            let message = format!("this rule selects no number called `{name}`");
            let missing = || self.refuse_alarm(span, message, "add it to the select list");
            let column = column(output, &[&name], &NUMBERS).ok_or_else(missing)?;
            Ok(Threshold { column, ..threshold })
        });
        let usual_quantity = AlarmPart::Constant("sensor".into());
        self.rules[last].alarm = Some(Alarm {
            level: Some(level),
            sensor: part(declared.sensor, sensor).unwrap_or_default(),
            quantity: part(declared.quantity, quantity).unwrap_or(usual_quantity),
            threshold: threshold.transpose()?,
            policy,
            cleared_by,
            ..Alarm::default()
        });
        Ok(())
    }

    /// Once every rule is known: gives each alarm its key, and each clearing rule its task.
    pub(super) fn link_alarms(&mut self) {
        for number in 0..self.rules.len() {
            let rule = &self.rules[number];
            let Some(alarm) = rule.alarm.as_ref().filter(|alarm| alarm.level.is_some()) else {
                continue;
            };
            let key = key_of(rule, alarm, self.options.key_field.as_deref());
            if let Some(Ok((clearer, clearing))) =
                alarm.cleared_by.as_ref().map(|name| self.clearing(number, &key, name))
            {
                self.rules[clearer].alarm.get_or_insert_default().clears.push(clearing);
            }
            self.rules[number].alarm.get_or_insert_default().key = key;
        }
    }

    /// The number of the rule `name`, and how its rows name the alarms of rule `number`.
    fn clearing(&self, number: usize, key: &AlarmKey, name: &str) -> Check<(usize, Clearing)> {
        let (rule, span) = (&self.rules[number], self.rule_spans[number]);
        let others = || self.rules.iter().filter(|it| it.reports && it.name != rule.name);
        let Some(clearer) = others().find(|other| other.name == name) else {
            let message = format!("there is no other rule `{name}` to clear this one's alarms");
            let error = Diagnostic::error("annotation", span, message);
            return Err(self.report(error.suggest(name, others().map(|other| other.name.as_str()))));
        };
        let lacks = |field: &str| {
            let message = format!("`{name}` does not say for which `{field}` it clears this alarm");
            self.refuse_alarm(span, message, &format!("let `{name}` select `{field}`"))
        };
        if let Some(field) = self.options.key_field.as_deref()
            && rule.names_entity(field)
            && !clearer.names_entity(field)
        {
            return Err(lacks(field));
        }
        let part = |(field, _): &(String, usize)| {
            Ok((field.clone(), clearer.column_called(field).ok_or_else(|| lacks(field))?))
        };
        let key = AlarmKey(key.0.iter().map(part).collect::<Check<_>>()?);
        let varies = |alarm: &&Alarm| matches!(alarm.sensor, AlarmPart::Column(_));
        let sensor = rule.alarm.as_ref().filter(varies).and(selected(&clearer.output)[0]);
        let position = self.rules.iter().take_while(|other| other.name != name).count();
        Ok((position, Clearing { rule: rule.name.clone(), key, sensor }))
    }

    /// Rules that read predictions run apart from the others, so the two could not keep their order.
    pub(super) fn refuse_clearing_across_predictions(&self) {
        let reads_predictions = |rule: &Rule| rule.role == Role::Reader;
        for (rule, span) in self.rules.iter().zip(&self.rule_spans) {
            let mut partners = self.rules.iter().filter(|other| rule.is_cleared_by(other));
            if partners.any(|other| reads_predictions(other) != reads_predictions(rule)) {
                let message = "only one of this rule and the rule that clears it reads predictions";
                self.refuse_alarm(*span, message, "clear it with an `off_delay` instead");
            }
        }
    }
}
