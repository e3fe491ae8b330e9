//! Reads a statement's annotations. `@name`, `@anticipate` and `@tune` are handled here, and
//! `@alarm` and `@limit` in submodules.

pub(crate) mod alarm;
mod limit;

use std::ops::RangeInclusive;

use portent_event::{Period, Type, Value};
use portent_plan::{Budget, Rule};

use crate::analyze::annotation::alarm::AlarmArgs;
use crate::analyze::{Analyzer, Check, Environment, ExprChecker, Reported};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Annotation, Expr, Name, Statement, StatementKind};
use crate::syntax::parse_period;

pub(crate) struct AnnotationReader<'c, 'a> {
    env: &'c Environment<'a>,
    statement: &'a Statement,
}

/// Portent's own annotations.
pub(crate) const KNOWN: [&str; 6] = ["name", "description", "anticipate", "alarm", "tune", "limit"];

/// Esper's annotations that are ignored, since they change no result under its default settings.
const IGNORED: [&str; 11] = [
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
pub(crate) struct Annotations {
    pub(crate) name: Option<Name>,
    pub(crate) alarm: Option<AlarmArgs>,
    /// The range of `@tune`, within which the tuner may vary a variable.
    pub(crate) tune: Option<RangeInclusive<f64>>,
    pub(crate) budget: Budget,
    /// The span of `@anticipate`, if there is one. The remaining fields are its arguments.
    anticipate: Option<Span>,
    min_probability: Option<f64>,
    precision: Option<f64>,
    /// How far ahead to forecast.
    within: Option<Period>,
    /// `predicted_steps`: whether another rule's prediction may count as one of this rule's steps.
    takes_predictions: bool,
}

fn is_rule(statement: &Statement) -> bool {
    use StatementKind::{Condition, Modify, Select, Set, Split, Window};
    matches!(statement.kind, Select(_) | Split(_) | Condition(_) | Set(..) | Modify(_) | Window(_))
}

fn declares_store(statement: &Statement) -> bool {
    matches!(statement.kind, StatementKind::Table { .. } | StatementKind::Context { .. })
}

/// Whether the statement is a rule with an `@name`.
pub(crate) fn names_a_rule(statement: &Statement) -> bool {
    is_rule(statement)
        && statement.annotations.iter().any(|a| a.name.text.eq_ignore_ascii_case("name"))
}

impl<'c, 'a> AnnotationReader<'c, 'a> {
    pub(crate) fn read(env: &'c Environment<'a>, statement: &'a Statement) -> Annotations {
        let reader = Self { env, statement };
        let mut found = Annotations::default();
        for annotation in &statement.annotations {
            // Ignore the result: any error is reported, and the statement can still be checked.
            _ = reader.annotation(annotation, &mut found);
        }
        found
    }

    /// Checks one annotation, and records what it says in `found`.
    fn annotation(&self, annotation: &'a Annotation, found: &mut Annotations) -> Check<()> {
        let statement = self.statement;
        let Name { text, span } = &annotation.name;
        let wrong =
            |message: &str, example: &str| self.report_with_example(*span, message, example);
        let value = |expr: &Expr, ty: Type| self.constant(expr, &ty, "an annotation's argument");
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
                let mut given = found.min_probability.iter().chain(&found.precision);
                if given.any(|it| !(0.0..=1.0).contains(it)) {
                    return Err(wrong("a probability is between 0 and 1", "min_probability=0.8"));
                }
                if threshold.is_some() && precision.is_some() {
                    let message = "a threshold is either fixed or follows a precision";
                    return Err(wrong(message, "@anticipate(precision=0.9)"));
                }
                if let Some(within) = within {
                    let period = self.parse_period_text(&value(within, Type::Text)?);
                    let faulty = || wrong("`within` takes a period", "within='30 min'");
                    found.within = Some(period.ok_or_else(faulty)?);
                }
                found.anticipate = Some(*span);
            }
            "alarm" => found.alarm = Some(self.alarm_arguments(annotation)?),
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
            "limit" if is_rule(statement) || declares_store(statement) => {
                found.budget = self.budget(annotation)?;
            }
            "limit" => {
                return Err(wrong("`@limit` belongs on a rule", "@limit(keys=1000) select …"));
            }
            // Some of Esper's hints change results, so `@hint` is refused rather than ignored.
            "hint" => {
                let error = Diagnostic::unsupported(*span, "`@hint`").help("remove it");
                return Err(self.env.report(error));
            }
            other if KNOWN.contains(&other) || IGNORED.contains(&other) => {}
            other => {
                let message = format!("there is no annotation `@{text}`");
                let error = Diagnostic::error("annotation", *span, message);
                return Err(self.env.report(error.suggest(other, KNOWN)));
            }
        }
        Ok(())
    }

    /// Reports a faulty annotation, with an example of a correct one.
    fn report_with_example(&self, span: Span, message: &str, example: &str) -> Reported {
        self.env.refuse_annotation(span, message, &format!("write `{example}`"))
    }

    /// Evaluates an argument. `role` names it in error messages.
    pub(crate) fn constant(&self, expr: &Expr, ty: &Type, role: &str) -> Check<Value> {
        ExprChecker::without_context(self.env, self.statement).constant(expr, ty, role)
    }

    /// Parses a string such as `'30 min'` as a period. `None` if it is not a valid period.
    pub(crate) fn parse_period_text(&self, text: &Value) -> Option<Period> {
        // Use a scratch environment to discard any errors: their spans would refer to the string,
        // not to the file.
        let scratch = Environment::default();
        let period = parse_period(text.as_str()?)?;
        ExprChecker::without_context(&scratch, self.statement).period(&period, "it").ok()
    }

    /// Returns the annotation's argument, if given, for each name in `known`. Fails on any other.
    pub(crate) fn arguments<const N: usize>(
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
                let error = Diagnostic::error("annotation", span, message).suggest(name, known);
                return Err(self.env.report(error));
            };
            values[position] = Some(value);
        }
        Ok(values)
    }
}

impl Analyzer<'_> {
    /// Applies `@anticipate` to a rule, or warns that the rule cannot be forecast.
    pub(crate) fn apply_anticipate(&self, annotations: &Annotations, draft: &mut Rule) {
        let Some(span) = annotations.anticipate else { return };
        let found = match (&draft.forecast_spec, annotations.within) {
            (Some(_), _) => Ok(()),
            (None, Some(within)) => self.forecast_threshold(draft, within),
            (None, None) => Err("a window or threshold rule needs a horizon: `within='30 min'`"),
        };
        if let Err(help) = found {
            let message = "this rule gets no forecasts";
            self.env.report(Diagnostic::warning("not-anticipated", span, message).help(help));
        }
        if let Some(forecast_spec) = &mut draft.forecast_spec {
            forecast_spec.is_requested = true;
            forecast_spec.takes_predictions = annotations.takes_predictions;
            forecast_spec.outline.min_probability = annotations.min_probability;
            forecast_spec.outline.precision = annotations.precision;
        }
    }
}
