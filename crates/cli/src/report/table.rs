//! `--format table`: prints one line for each result, as it comes.

use std::convert::Infallible;
use std::io::{self, Write};

use portent_event::Value;
use portent_plan::Program;
use portent_proto::alarm::v1::Alarm;

use super::line::{Fields, Forecast, LineBody, ResultLine, ResultOrigin};
use super::text::{period, printable, timestamp};

const MAX_RULE_WIDTH: usize = 40;

/// The least width of the `kind` column. It fits every kind except cancellations, which are rare.
const MIN_KIND_WIDTH: usize = 10;

/// Prints results as they come. The columns of kinds and rules widen when a longer name appears.
#[derive(Default)]
pub(crate) struct ResultTable {
    kind_width: usize,
    rule_width: usize,
    is_header_written: bool,
}

impl ResultTable {
    /// A table whose rule column fits each of a program's rules from the start.
    pub(crate) fn new(program: &Program) -> Self {
        let mut table = Self::default();
        program.reporting_rules().for_each(|rule| table.widen_for_rule(program.rule_name(rule)));
        table
    }

    pub(crate) fn with_rule_width(rule_width: usize) -> Self {
        Self { rule_width, ..Self::default() }
    }

    fn widen_for_rule(&mut self, rule: &str) {
        self.rule_width =
            self.rule_width.max(rule.chars().count()).clamp("rule".len(), MAX_RULE_WIDTH);
    }

    pub(crate) fn write(&mut self, out: &mut impl Write, line: ResultLine) -> io::Result<()> {
        let rule = [line.rule, if line.is_shadow { " (shadow)" } else { "" }].concat();
        self.widen_for_rule(&rule);
        self.kind_width = self.kind_width.max(line.kind().len()).max(MIN_KIND_WIDTH);
        if !std::mem::replace(&mut self.is_header_written, true) {
            self.write_cells(out, ["time", "kind", "rule", "details"])?;
        }
        let mut details = match line.body {
            LineBody::Match(fields)
            | LineBody::Retraction(fields)
            | LineBody::Cancellation(fields)
            | LineBody::CancelledRetraction(fields) => fields.to_pairs(),
            LineBody::Forecast(forecast) => format!(
                "{} {:.0}% likely{}  {}",
                short_id(forecast.attempt),
                100.0 * forecast.probability,
                time_range(&line, &forecast),
                forecast_details(&forecast)
            ),
            LineBody::Outcome { attempt, fired } => {
                format!("{} {}", short_id(attempt), if fired { "fired" } else { "did not fire" })
            }
            LineBody::Withdrawal { attempt, reason } => format!("{} {reason}", short_id(attempt)),
            LineBody::Alarm(alarm) => describe_alarm(alarm),
        };
        if line.is_late {
            details += "  (late)";
        }
        if let Some(ResultOrigin { id, set, version, entity }) = line.origin {
            let [id, set, entity] = [id, set, entity].map(|text| format_value(&text.into()));
            details += &format!("  (id={id} set={set} version={version} entity={entity})");
        }
        self.write_cells(out, [&timestamp(line.time), line.kind(), &rule, &details])
    }

    fn write_cells(
        &self,
        out: &mut impl Write,
        [time, kind, rule, details]: [&str; 4],
    ) -> io::Result<()> {
        let Self { kind_width, rule_width, .. } = *self;
        let line = format!("{time:<24}  {kind:<kind_width$}  {rule:<rule_width$}  {details}");
        writeln!(out, "{}", printable(line.trim_end()))
    }
}

impl Fields<'_> {
    /// The fields as `name=value`, separated by spaces.
    pub(crate) fn to_pairs(self) -> String {
        let mut pairs = Vec::new();
        let Ok(()) = self.visit(|name, value| {
            pairs.push(format!("{name}={}", format_value(value)));
            Ok::<_, Infallible>(())
        });
        pairs.join(" ")
    }
}

/// Describes an alarm update: the alarm's id, the change, the entity and the level, and then the
/// update's reason or, without one, the alarm's fields.
fn describe_alarm(alarm: &Alarm) -> String {
    let about = [&alarm.entity, &alarm.key, &alarm.sensor].into_iter().filter(|it| !it.is_empty());
    let about = String::from_iter(about.map(|part| format!(" {part}")));
    let reason = alarm.update.as_ref().map(|it| it.reason.clone()).filter(|it| !it.is_empty());
    let rest = reason.unwrap_or_else(|| Fields::Named(&alarm.fields).to_pairs());
    format!("#{} {}{about}, level {}: {rest}", alarm.id, alarm.change_name(), alarm.level)
}

/// `#` and the first six of an attempt id's sixteen hex digits.
fn short_id(attempt: u64) -> String {
    format!("#{:06x}", attempt >> 40)
}

/// A forecast's fields, with `~` before an estimate, then its missing steps and its reasons.
fn forecast_details(forecast: &Forecast) -> String {
    let mut parts = Vec::new();
    let estimated = forecast.estimated();
    let Ok(()) = forecast.fields.visit(|name, value| {
        match value {
            Value::Null => {}
            Value::Double(number) if estimated.contains(&name) => {
                let rounded = format!("{number:.2e}").parse().unwrap_or(*number);
                parts.push(format!("{name}=~{rounded}"));
            }
            _ if estimated.contains(&name) => {
                parts.push(format!("{name}=~{}", format_value(value)))
            }
            _ => parts.push(format!("{name}={}", format_value(value))),
        }
        Ok::<_, Infallible>(())
    });
    if !forecast.missing.is_empty() {
        parts.push(format!(" needs {}", forecast.missing.join(", ")));
    }
    let reasons = forecast.reasons().into_iter();
    let reasons: Vec<_> =
        reasons.map(|why| format!("{} {:+.0}", why.name, 100.0 * why.effect)).collect();
    if !reasons.is_empty() {
        parts.push(format!(" ({})", reasons.join(", ")));
    }
    parts.join(" ")
}

/// When the rule is expected to fire, as " in 5.0 s to 20.0 s" from the line's time.
fn time_range(line: &ResultLine, forecast: &Forecast) -> String {
    // Show no range if the forecast has no upper bound: `latest` is then beyond any valid date.
    if forecast.latest.millis() > jiff::Timestamp::MAX.as_millisecond() {
        return String::new();
    }
    let wait = |time| period(time - line.time);
    format!(" in {} to {}", wait(forecast.earliest), wait(forecast.latest))
}

fn format_value(value: &Value) -> String {
    match value {
        Value::Bool(value) => value.to_string(),
        Value::Int(number) => number.to_string(),
        // Round to 12 significant digits, to hide floating-point noise (0.30000000000000004).
        Value::Double(number) => format!("{number:.11e}").parse().unwrap_or(*number).to_string(),
        Value::Text(text) if text.as_str().is_empty() || text.as_str().contains([' ', '"']) => {
            format!("{text:?}")
        }
        Value::Text(text) => text.to_string(),
        Value::List(items) => {
            format!("[{}]", items.iter().map(format_value).collect::<Vec<_>>().join(","))
        }
        _ => "null".to_owned(),
    }
}
