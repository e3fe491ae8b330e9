//! Forecasting of window and threshold rules: extracts the numeric comparisons that must hold for
//! such a rule to fire.

use portent_event::{Field, Period, Type};
use portent_plan::{
    Arithmetic, Bitwise, Comparison, Expr, ForecastHorizon, ForecastSpec, MatchSpec,
    MeasuredFilter, Op, Placement, Rule, RuleOutline, StreamSelector, ThresholdForecast,
};

use crate::analyze::Analyzer;
use crate::analyze::forecast::fixed_slots;
use crate::analyze::lint::has_entity_name;
use crate::analyze::types::is_number;

/// The most numeric comparisons that a forecast condition may have.
const MAX_COMPARISONS: usize = 16;

/// The most `or` alternatives that a forecast condition may expand to.
const MAX_ALTERNATIVES: usize = 64;

/// Rewrites a condition as an `or` of alternatives, each an `and` of numeric comparisons.
struct NormalForm<'a> {
    fields: &'a [Field],
    /// For each comparison, the difference of its sides, which is positive when it holds.
    margins: Vec<Expr>,
    /// For each comparison, a description for users, such as `celsius > 85`.
    names: Vec<String>,
}

/// A condition in disjunctive normal form: alternatives, each a bit set of comparisons that must
/// all hold. The error says why the condition cannot be forecast.
type Alternatives = Result<Vec<u32>, &'static str>;

/// The error for a condition that exceeds [`MAX_COMPARISONS`] or [`MAX_ALTERNATIVES`].
const TOO_COMPLEX: &str = "its condition has more than 16 comparisons or 64 alternatives";

impl Analyzer<'_> {
    /// Makes a window or threshold rule forecastable for the period `within` ahead, or says why
    /// not. If `having` compares no numbers, the filter's comparisons move to a [`MeasuredFilter`].
    pub(crate) fn forecast_threshold(
        &self,
        draft: &mut Rule,
        within: Period,
    ) -> Result<(), &'static str> {
        let is_plain = draft.windowing.rollup_levels.is_empty()
            && draft.output.streams != StreamSelector::Remove;
        if !matches!(draft.matching, MatchSpec::Stream) || !is_plain {
            return Err("a horizon suits a rule over one stream, with no rollup or `rstream`");
        }
        let fields = &self.env.schemas[draft.inputs[0].ty].fields;
        let mut form = NormalForm { fields, margins: Vec::new(), names: Vec::new() };
        let having = draft.output.having.as_ref();
        let mut alternatives = form.all(having.into_iter(), false)?;
        let mut measured = None;
        if form.margins.is_empty() {
            alternatives = form.all(draft.inputs[0].filter.iter(), false)?;
            if form.margins.is_empty() {
                return Err("its `having` or its filter must compare numbers with `<` or `>`");
            }
            let filter = &mut draft.inputs[0].filter;
            let conditions =
                filter.extract_if(.., |condition| compares_numbers_by_order(condition)).collect();
            let is_stateless = draft.placement == Placement::Stateless;
            let series = if is_stateless { self.series_slots(fields) } else { Vec::new() };
            measured = Some(MeasuredFilter { conditions, series });
        }
        let NormalForm { margins, names: comparisons, .. } = form;
        let horizon = Some(ForecastHorizon { within, comparisons, alternatives });
        draft.forecast_spec = Some(ForecastSpec {
            outline: RuleOutline { horizon, ..RuleOutline::default() },
            column_dependencies: column_dependencies(draft, measured.as_ref()),
            threshold: Some(ThresholdForecast { margins, measured_filter: measured }),
            ..ForecastSpec::default()
        });
        Ok(())
    }

    /// The slots of the fields that identify an entity or a sensor. In a rule that has no key, they
    /// tell one series of measurements from another.
    fn series_slots(&self, fields: &[Field]) -> Vec<usize> {
        let tells_apart = |field: &Field| {
            let is_key = self.env.options.key_field.as_ref() == Some(&field.name);
            is_key || (has_entity_name(field) && field.ty != Type::Double)
        };
        (0..fields.len()).filter(|slot| tells_apart(&fields[*slot])).collect()
    }
}

/// Computes [`ForecastSpec::column_dependencies`]. A column that is the same for all of one
/// entity's or sensor's events gets no dependencies, so it is known before the match. Any other
/// gets one empty step set, which means that it is unknown until then.
fn column_dependencies(draft: &Rule, measured: Option<&MeasuredFilter>) -> Vec<Vec<u64>> {
    let input = &draft.inputs[0];
    let mut constant_slots: Vec<usize> = fixed_slots(input).collect();
    constant_slots.extend(input.key.iter().flatten());
    constant_slots.extend(draft.windowing.group_by.iter().filter_map(Expr::as_field));
    constant_slots.extend(measured.iter().flat_map(|measured| &measured.series));
    let varies = |op: &Op| match op {
        Op::Field(slot) => !constant_slots.contains(slot),
        Op::Key(_) => false,
        other => !other.is_pure(),
    };
    let values = draft.output.values.iter();
    values.map(|value| Vec::from_iter(value.contains(varies).then_some(0))).collect()
}

/// Whether a condition compares numbers by order, with `<`, `>` or `between`.
pub(crate) fn compares_numbers_by_order(expr: &Expr) -> bool {
    match &expr.op {
        Op::And | Op::Or | Op::Not => expr.args.iter().any(compares_numbers_by_order),
        Op::Bitwise(_) => expr.ty == Type::Bool && expr.args.iter().any(compares_numbers_by_order),
        Op::Compare(comparison) => !comparison.is_equality() && is_number(&expr.args[0].ty),
        Op::Between { .. } => is_number(&expr.args[0].ty),
        _ => false,
    }
}

fn within_limit(alternatives: Vec<u32>) -> Alternatives {
    if alternatives.len() > MAX_ALTERNATIVES { Err(TOO_COMPLEX) } else { Ok(alternatives) }
}

impl NormalForm<'_> {
    /// The alternatives under which a condition holds. Anything but a comparison of numbers is
    /// assumed to hold.
    fn alternatives(&mut self, expr: &Expr, negated: bool) -> Alternatives {
        match (&expr.op, expr.args.as_slice()) {
            _ if !compares_numbers_by_order(expr) => Ok(vec![0]),
            (Op::Not, [inner]) => self.alternatives(inner, !negated),
            (Op::Compare(comparison), [left, right]) => {
                let is_greater =
                    matches!(comparison, Comparison::Greater | Comparison::GreaterOrEqual);
                Ok(vec![self.comparison(left, is_greater != negated, right)?])
            }
            (Op::Between { negated: outside, .. }, [value, low, high]) => {
                let inside = *outside == negated;
                let low = self.comparison(value, inside, low)?;
                let high = self.comparison(value, !inside, high)?;
                Ok(if inside { vec![low | high] } else { vec![low, high] })
            }
            (op, args) if matches!(op, Op::And | Op::Bitwise(Bitwise::And)) != negated => {
                self.all(args.iter(), negated)
            }
            (_, args) => {
                let mut alternatives = Vec::new();
                for arg in args.iter().filter(|arg| compares_numbers_by_order(arg)) {
                    alternatives.extend(self.alternatives(arg, negated)?);
                }
                within_limit(alternatives)
            }
        }
    }

    /// The alternatives under which all of these conditions hold.
    fn all<'e>(&mut self, parts: impl Iterator<Item = &'e Expr>, negated: bool) -> Alternatives {
        let mut alternatives = vec![0];
        for part in parts {
            let choices = self.alternatives(part, negated)?;
            let combined =
                alternatives.iter().flat_map(|it| choices.iter().map(move |own| it | own));
            alternatives = within_limit(combined.collect())?;
        }
        Ok(alternatives)
    }

    /// Adds the comparison `left > right` if `above`, or else `left < right`. Returns its bit in an
    /// alternative's bit set.
    fn comparison(&mut self, left: &Expr, above: bool, right: &Expr) -> Result<u32, &'static str> {
        if self.margins.len() == MAX_COMPARISONS {
            return Err(TOO_COMPLEX);
        }
        let sides = if above { [left, right] } else { [right, left] };
        let sides = sides.map(|side| side.clone().cast(&Type::Double)).into();
        self.margins.push(Expr::new(Op::Arithmetic(Arithmetic::Subtract), sides, Type::Double));
        let symbol = if above { '>' } else { '<' };
        self.names.push(match (self.name_of(left), self.name_of(right)) {
            (Some(left), Some(right)) => format!("{left} {symbol} {right}"),
            _ => format!("comparison {}", self.margins.len()),
        });
        Ok(1 << (self.margins.len() - 1))
    }

    /// A field's name or a number's text. `None` for any other expression.
    fn name_of(&self, expr: &Expr) -> Option<String> {
        match &expr.op {
            Op::Cast => self.name_of(&expr.args[0]),
            Op::Const(value) => Some(value.as_double()?.to_string()),
            Op::Field(slot) => Some(self.fields.get(*slot)?.name.clone()),
            _ => None,
        }
    }
}
