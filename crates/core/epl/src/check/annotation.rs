//! `@name`, `@anticipate`, `@alarm`, `@tune` and the annotations that change nothing in a plan.

use std::ops::RangeInclusive;

use portent_event::{Period, Type, Value};
use portent_plan::Budget;

use super::alarm::Declared;
use super::scope::Scope;
use super::{Check, Checker, Draft};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Annotation, Expr, Name, Statement, StatementKind};
use crate::syntax::parse_period;

pub(super) const KNOWN: [&str; 6] = ["name", "description", "anticipate", "alarm", "tune", "limit"];

/// Esper's annotations that change no result under its default settings.
const INERT: [&str; 11] = [
    "audit",
    "buseventtype",
    "drop",
    "eventrepresentation",
    "iterableunbound",
    "nolock",
    "priority",
    "private",
    "protected",
    "public",
    "tag",
];

#[derive(Default)]
pub(super) struct Annotations {
    pub(super) name: Option<Name>,
    pub(super) alarm: Option<Declared>,
    pub(super) tune: Option<RangeInclusive<f64>>,
    pub(super) budget: Budget,
    anticipate: Option<Span>,
    min_probability: Option<f64>,
    precision: Option<f64>,
    within: Option<Period>,
    takes_predictions: bool,
}

fn is_rule(statement: &Statement) -> bool {
    matches!(
        statement.kind,
        StatementKind::Select(_)
            | StatementKind::Split(_)
            | StatementKind::Condition(_)
            | StatementKind::Set(..)
            | StatementKind::Amend(_)
            | StatementKind::Window(_)
    )
}

fn holds_rows(statement: &Statement) -> bool {
    matches!(statement.kind, StatementKind::Table { .. } | StatementKind::Context { .. })
}

pub(super) fn names_a_rule(statement: &Statement) -> bool {
    is_rule(statement)
        && statement.annotations.iter().any(|a| a.name.text.eq_ignore_ascii_case("name"))
}

impl<'a> Checker<'a> {
    pub(super) fn annotations(&self, statement: &'a Statement) -> Annotations {
        let mut found = Annotations::default();
        for annotation in &statement.annotations {
            // A faulty annotation has been reported, and the statement can still be checked.
            _ = self.annotation(statement, annotation, &mut found);
        }
        found
    }

    fn annotation(
        &self,
        statement: &'a Statement,
        annotation: &'a Annotation,
        found: &mut Annotations,
    ) -> Check<()> {
        let Name { text, span } = &annotation.name;
        let wrong = |message: &str, example: &str| {
            self.report(
                Diagnostic::error("annotation", *span, message).help(format!("write `{example}`")),
            )
        };
        let value = |expr: &Expr, ty: Type| {
            Scope::without_context(self, statement).constant(expr, &ty, "an annotation's argument")
        };
        let number = |expr| Ok(value(expr, Type::Double)?.as_double().unwrap_or(f64::NAN));
        match text.to_lowercase().as_str() {
            "name" => {
                let missing = || wrong("`@name` takes the rule's name", "@name('fuel_theft')");
                let [(_, name)] = annotation.args.as_slice() else { return Err(missing()) };
                let text = value(name, Type::Text)?;
                let text = text.as_str().filter(|text| !text.is_empty()).ok_or_else(missing)?;
                found.name = Some(Name { text: text.to_owned(), span: name.span });
            }
            "anticipate" => {
                let known = ["min_probability", "precision", "within", "predicted_steps"];
                let [threshold, precision, within, predicted] =
                    self.arguments(annotation, known)?;
                let predicted = predicted.map(|flag| value(flag, Type::Bool)).transpose()?;
                found.takes_predictions = predicted.and_then(|flag| flag.as_bool()) == Some(true);
                found.min_probability = threshold.map(number).transpose()?;
                found.precision = precision.map(number).transpose()?;
                let mut shares = found.min_probability.iter().chain(&found.precision);
                if shares.any(|share| !(0.0..=1.0).contains(share)) {
                    return Err(wrong("a probability is between 0 and 1", "min_probability=0.8"));
                }
                if threshold.is_some() && precision.is_some() {
                    let message = "a threshold is either fixed or follows a precision";
                    return Err(wrong(message, "@anticipate(precision=0.9)"));
                }
                if let Some(within) = within {
                    let period = self.period_in(statement, &value(within, Type::Text)?);
                    let faulty = || wrong("`within` takes a period", "within='30 min'");
                    found.within = Some(period.ok_or_else(faulty)?);
                }
                found.anticipate = Some(*span);
            }
            "alarm" => found.alarm = Some(self.alarm_arguments(statement, annotation)?),
            "tune" => {
                let example =
                    "@tune(min=0, max=100) create constant variable double threshold = 10;";
                if !matches!(statement.kind, StatementKind::Variable { .. }) {
                    return Err(wrong("`@tune` belongs on a variable", example));
                }
                let [Some(min), Some(max)] = self.arguments(annotation, ["min", "max"])? else {
                    return Err(wrong("`@tune` needs `min` and `max`", example));
                };
                if number(min)? > number(max)? {
                    return Err(wrong("`min` is greater than `max`", example));
                }
                found.tune = Some(number(min)?..=number(max)?);
            }
            "limit" if is_rule(statement) || holds_rows(statement) => {
                found.budget = self.budget(statement, annotation)?;
            }
            "limit" => {
                return Err(wrong("`@limit` belongs on a rule", "@limit(keys=1000) select …"));
            }
            // Some hints do change results.
            "hint" => {
                return Err(
                    self.report(Diagnostic::unsupported(*span, "`@hint`").help("remove it"))
                );
            }
            other if KNOWN.contains(&other) || INERT.contains(&other) => {}
            other => {
                let error = Diagnostic::error(
                    "annotation",
                    *span,
                    format!("there is no annotation `@{text}`"),
                );
                return Err(self.report(error.suggest(other, KNOWN)));
            }
        }
        Ok(())
    }

    /// The period that a text such as `'30 min'` spells.
    pub(super) fn period_in(&self, statement: &Statement, text: &Value) -> Option<Period> {
        // Mistakes in the text would be reported at places in the file.
        let (scratch, period) = (Checker::new("", self.options), parse_period(text.as_str()?)?);
        Scope::without_context(&scratch, statement).period(&period, "it").ok()
    }

    pub(super) fn arguments<const N: usize>(
        &self,
        annotation: &'a Annotation,
        known: [&str; N],
    ) -> Check<[Option<&'a Expr>; N]> {
        let mut values = [None; N];
        for (label, value) in &annotation.args {
            let (name, span) = label.as_ref().map_or(("", value.span), |l| (&l.text, l.span));
            let Some(position) = known.iter().position(|known| *known == name) else {
                let message =
                    format!("`@{}` takes only named arguments that it knows", annotation.name.text);
                return Err(self
                    .report(Diagnostic::error("annotation", span, message).suggest(name, known)));
            };
            values[position] = Some(value);
        }
        Ok(values)
    }

    pub(super) fn apply_anticipate(&self, annotations: &Annotations, draft: &mut Draft) {
        let Some(span) = annotations.anticipate else { return };
        let found = match (&draft.anticipation, annotations.within) {
            (Some(_), _) => Ok(()),
            (None, Some(within)) => self.watch(draft, within),
            (None, None) => Err("a window or threshold rule needs a horizon: `within='30 min'`"),
        };
        if let Err(help) = found {
            let message = "this rule gets no forecasts";
            self.report(Diagnostic::warning("not-anticipated", span, message).help(help));
        }
        if let Some(anticipation) = &mut draft.anticipation {
            anticipation.is_asked = true;
            anticipation.takes_predictions = annotations.takes_predictions;
            anticipation.outline.min_probability = annotations.min_probability;
            anticipation.outline.precision = annotations.precision;
        }
    }
}
