//! One printable result, in the same form whether it comes from the engine or from the console.

use portent_engine::Row;
use portent_event::{Field, Timestamp, Value};
use portent_forecast::{AttemptUpdate, Estimate};
use portent_plan::Program;
use portent_proto::alarm::v1::Alarm;
use portent_proto::event::v1 as wire;
use portent_proto::forecast::v1::{self as forecasts, Report, report};
use portent_proto::is_shadow;
use portent_proto::r#match::v1::Match;

/// One line of results.
#[derive(Clone, Copy)]
pub(crate) struct ResultLine<'a> {
    pub(crate) rule: &'a str,
    pub(crate) time: Timestamp,
    pub(crate) body: LineBody<'a>,
    /// Whether the result comes from a shadow rule set.
    pub(crate) is_shadow: bool,
    /// Whether late events produced the result after its entity's clock had passed its time.
    pub(crate) is_late: bool,
    /// The result's id, rule set and entity. `None` if they are unknown, or are not to be printed.
    pub(crate) origin: Option<ResultOrigin<'a>>,
}

/// The kind of a result, with its details.
#[derive(Clone, Copy)]
pub(crate) enum LineBody<'a> {
    /// A row that has entered the rule's result.
    Match(Fields<'a>),
    /// A row that has left the rule's result.
    Retraction(Fields<'a>),
    /// A correction has disproved an earlier match.
    Cancellation(Fields<'a>),
    /// A correction has disproved an earlier retraction.
    CancelledRetraction(Fields<'a>),
    /// The probability that an attempt will fire the rule.
    Forecast(Forecast<'a>),
    /// An attempt that was forecast has ended, and the rule fired or did not.
    Outcome { attempt: u64, fired: bool },
    /// An attempt's forecast no longer applies, for the given reason.
    Withdrawal { attempt: u64, reason: &'a str },
    /// An update of an alarm.
    Alarm(&'a Alarm),
}

/// A forecast that one attempt will make its rule fire.
#[derive(Clone, Copy)]
pub(crate) struct Forecast<'a> {
    /// The id of the attempt that is forecast.
    pub(super) attempt: u64,
    pub(super) probability: f64,
    /// The start of the interval in which the rule is expected to fire.
    pub(super) earliest: Timestamp,
    /// The best estimate of when the rule will fire.
    pub(super) expected: Timestamp,
    /// The end of the interval in which the rule is expected to fire.
    pub(super) latest: Timestamp,
    /// The fields that the match would have. Some may be estimates.
    pub(super) fields: Fields<'a>,
    /// The pattern steps that the attempt still needs.
    pub(super) missing: &'a [String],
    producer: Producer<'a>,
}

/// Where a forecast came from.
#[derive(Clone, Copy)]
enum Producer<'a> {
    /// This process's forecaster: its estimate, and the rule's output columns.
    Model(&'a Estimate, &'a [Field]),
    /// The services, through the console.
    Console(&'a forecasts::Forecast),
}

impl<'a> Forecast<'a> {
    /// The names of the fields that are estimates.
    pub(super) fn estimated(&self) -> Vec<&'a str> {
        match self.producer {
            Producer::Model(estimate, columns) => {
                estimate.estimated_among(columns).map(|column| &*column.name).collect()
            }
            Producer::Console(forecast) => forecast.estimated.iter().map(|name| &**name).collect(),
        }
    }

    /// The factors behind the forecast's probability.
    pub(super) fn reasons(&self) -> Vec<Factor<'a>> {
        match self.producer {
            Producer::Model(Estimate { reasons, .. }, _) => {
                reasons.iter().map(|it| Factor { name: &it.name, effect: it.effect }).collect()
            }
            Producer::Console(forecasts::Forecast { reasons, .. }) => {
                reasons.iter().map(|it| Factor { name: &it.name, effect: it.effect }).collect()
            }
        }
    }
}

/// One factor behind a forecast, and how much it moves the probability.
#[derive(serde::Serialize)]
pub(super) struct Factor<'a> {
    pub(super) name: &'a str,
    /// The change in probability that this factor causes. Negative if it lowers it.
    pub(super) effect: f64,
}

/// A result's id, rule set and entity. Only results from the services have these.
#[derive(Clone, Copy)]
pub(crate) struct ResultOrigin<'a> {
    pub(crate) id: &'a str,
    pub(crate) set: &'a str,
    /// The rule set's version.
    pub(crate) version: u64,
    pub(crate) entity: &'a str,
}

/// A result's output fields: values with their names.
#[derive(Clone, Copy)]
pub(crate) enum Fields<'a> {
    /// A row from the engine: the rule's columns, and a value for each.
    Row(&'a [Field], &'a [Value]),
    /// Protobuf fields, which carry their own names.
    Named(&'a [wire::Field]),
}

impl<'a> Fields<'a> {
    /// Calls `visit` with each name and value, until it returns an error.
    pub(crate) fn visit<E>(
        self,
        mut visit: impl FnMut(&'a str, &Value) -> Result<(), E>,
    ) -> Result<(), E> {
        match self {
            Self::Row(columns, values) => {
                columns.iter().zip(values).try_for_each(|(it, value)| visit(&it.name, value))
            }
            Self::Named(fields) => {
                fields.iter().try_for_each(|field| visit(&field.name, &field.get()))
            }
        }
    }
}

impl<'a> ResultLine<'a> {
    fn new(rule: &'a str, time: Timestamp, body: LineBody<'a>) -> Self {
        Self { rule, time, body, is_shadow: false, is_late: false, origin: None }
    }

    /// The line for an engine row. `kind` is [`LineBody::Match`] or [`LineBody::Retraction`].
    pub(crate) fn of_row(
        program: &'a Program,
        row: Row<'a>,
        kind: impl FnOnce(Fields<'a>) -> LineBody<'a>,
    ) -> Self {
        let body = kind(Fields::Row(program.columns(row.rule), row.values));
        Self::new(program.rule_name(row.rule), row.time, body)
    }

    /// The line for a forecast, outcome or withdrawal from this process's forecaster.
    pub(crate) fn of_attempt(
        program: &'a Program,
        rule: usize,
        time: Timestamp,
        attempt: u64,
        update: AttemptUpdate<'a>,
    ) -> Self {
        let columns = program.columns(rule);
        let body = match update {
            AttemptUpdate::Forecast(estimate) => LineBody::Forecast(Forecast {
                attempt,
                probability: estimate.probability,
                earliest: estimate.earliest,
                expected: estimate.expected,
                latest: estimate.latest,
                fields: Fields::Row(columns, &estimate.values),
                missing: &estimate.missing,
                producer: Producer::Model(estimate, columns),
            }),
            AttemptUpdate::Outcome { fired } => LineBody::Outcome { attempt, fired },
            AttemptUpdate::Withdrawal(reason) => LineBody::Withdrawal { attempt, reason },
        };
        Self::new(program.rule_name(rule), time, body)
    }

    /// The line for a match or a retraction from the console.
    pub(crate) fn of_match(found: &'a Match) -> Self {
        let Match { id, rule_set: set, rule_set_version: version, rule, entity, .. } = found;
        let kind = if found.retraction { LineBody::Retraction } else { LineBody::Match };
        Self {
            rule,
            time: Timestamp::from_millis(found.time_ms),
            body: kind(Fields::Named(&found.fields)),
            is_shadow: is_shadow(set),
            is_late: found.late,
            origin: Some(ResultOrigin { id, set, version: *version, entity }),
        }
    }

    pub(crate) fn of_cancellation(row: &'a Match) -> Self {
        let kind =
            if row.retraction { LineBody::CancelledRetraction } else { LineBody::Cancellation };
        Self { body: kind(Fields::Named(&row.fields)), is_late: false, ..Self::of_match(row) }
    }

    /// The line for one update of an alarm.
    pub(crate) fn of_alarm(alarm: &'a Alarm) -> Self {
        let (time, body) = (Timestamp::from_millis(alarm.updated_ms()), LineBody::Alarm(alarm));
        Self::new(&alarm.rule, time, body)
    }

    /// The line for a forecast, outcome or withdrawal from the console. `None` if the report is of
    /// a kind that this release does not know.
    pub(crate) fn of_report(report: &'a Report) -> Option<Self> {
        let Report { id, rule_set: set, rule_set_version: version, rule, entity, .. } = report;
        let attempt = report.attempt;
        let body = match report.kind.as_ref()? {
            report::Kind::Forecast(forecast) => LineBody::Forecast(Forecast {
                attempt,
                probability: forecast.probability,
                earliest: Timestamp::from_millis(forecast.earliest_ms),
                latest: Timestamp::from_millis(forecast.latest_ms),
                expected: Timestamp::from_millis(forecast.expected_ms),
                fields: Fields::Named(&forecast.fields),
                missing: &forecast.missing,
                producer: Producer::Console(forecast),
            }),
            report::Kind::Outcome(outcome) => LineBody::Outcome { attempt, fired: outcome.fired },
            report::Kind::Withdrawal(withdrawal) => {
                LineBody::Withdrawal { attempt, reason: &withdrawal.reason }
            }
        };
        let origin = Some(ResultOrigin { id, set, version: *version, entity });
        let time = Timestamp::from_millis(report.time_ms);
        Some(Self { rule, time, body, is_shadow: is_shadow(set), is_late: false, origin })
    }

    /// The name of the line's kind, as it is printed.
    pub(super) fn kind(&self) -> &'static str {
        match self.body {
            LineBody::Match(_) => "match",
            LineBody::Retraction(_) => "retraction",
            LineBody::Cancellation(_) => "cancellation",
            LineBody::CancelledRetraction(_) => "cancelled_retraction",
            LineBody::Forecast(_) => "forecast",
            LineBody::Outcome { .. } => "outcome",
            LineBody::Withdrawal { .. } => "withdrawal",
            LineBody::Alarm(_) => "alarm",
        }
    }
}
