//! `--format table`: a line for each result, printed as it comes.

use std::io::{self, Write};

use portent_engine::Row;
use portent_epl::Program;
use portent_event::Value;
use portent_forecast::Forecast;

use super::{Line, period, printable, timestamp};

pub(crate) struct Table<'p> {
    program: &'p Program,
    rule_width: usize,
    has_header: bool,
}

impl<'p> Table<'p> {
    pub(crate) fn new(program: &'p Program) -> Self {
        let widths = program.reporting_rules().map(|rule| program.rule_name(rule).chars().count());
        Self {
            program,
            rule_width: widths.fold("rule".len(), usize::max).min(40),
            has_header: false,
        }
    }

    pub(crate) fn write(&mut self, out: &mut impl Write, line: Line) -> io::Result<()> {
        if !std::mem::replace(&mut self.has_header, true) {
            self.write_cells(out, ["time", "kind", "rule", "details"])?;
        }
        let details = match line {
            Line::Match(row) | Line::Retraction(row) => self.fields(row, |_| true),
            Line::Forecast(forecast) => {
                let known = self.fields(forecast.row, |value| !value.is_null());
                format!(
                    "#{} {:.0}% likely{}  {known}",
                    forecast.attempt,
                    100.0 * forecast.probability,
                    when(&forecast)
                )
            }
            Line::Outcome(outcome) => format!(
                "#{} {}",
                outcome.attempt,
                if outcome.fired { "fired" } else { "did not fire" }
            ),
        };
        let (kind, rule, time) = line.heading();
        self.write_cells(out, [&timestamp(time), kind, self.program.rule_name(rule), &details])
    }

    fn write_cells(
        &self,
        out: &mut impl Write,
        [time, kind, rule, details]: [&str; 4],
    ) -> io::Result<()> {
        let line =
            format!("{time:<24}  {kind:<10}  {rule:<width$}  {details}", width = self.rule_width);
        writeln!(out, "{}", printable(line.trim_end()))
    }

    fn fields(&self, row: Row, wanted: impl Fn(&Value) -> bool) -> String {
        let pairs = self
            .program
            .columns(row.rule)
            .iter()
            .zip(row.values)
            .filter(|(_, value)| wanted(value));
        pairs
            .map(|(column, value)| format!("{}={}", column.name, shown(value)))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

fn when(forecast: &Forecast) -> String {
    if !forecast.is_bounded() {
        return String::new();
    }
    let wait = |time| period(time - forecast.row.time);
    format!(" in {} to {}", wait(forecast.earliest), wait(forecast.latest))
}

fn shown(value: &Value) -> String {
    match value {
        Value::Bool(value) => value.to_string(),
        Value::Int(number) => number.to_string(),
        // Twelve digits hide the noise of binary fractions, as in 0.30000000000000004.
        Value::Double(number) => format!("{number:.11e}").parse().unwrap_or(*number).to_string(),
        Value::Text(text) if text.as_str().is_empty() || text.as_str().contains([' ', '"']) => {
            format!("{text:?}")
        }
        Value::Text(text) => text.to_string(),
        Value::List(items) => {
            format!("[{}]", items.iter().map(shown).collect::<Vec<_>>().join(","))
        }
        _ => "null".to_owned(),
    }
}
