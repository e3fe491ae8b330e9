//! Finds the comparisons that a window or threshold rule waits for.

use portent_event::{Field, Period, Type};
use portent_plan::{
    Arithmetic, Comparison, Expr, ForecastSpec, Horizon, MatchSpec, MeasuredFilter, Op, Outline,
    Placement, StreamSelector, ThresholdForecast,
};

use super::lint::names_an_entity;
use super::{Checker, Draft};

const MAX_COMPARISONS: usize = 16;
const MAX_WAYS: usize = 64;

/// A condition as alternatives, each of which needs some comparisons to hold.
struct Analysis<'a> {
    fields: &'a [Field],
    margins: Vec<Expr>,
    names: Vec<String>,
}

impl Checker<'_> {
    /// Makes a rule one that is forecast `within` ahead, or says why it cannot be.
    pub(super) fn watch(&self, draft: &mut Draft, within: Period) -> Result<(), &'static str> {
        let is_plain =
            draft.stage.rollup_levels.is_empty() && draft.output.streams != StreamSelector::Remove;
        if !matches!(draft.source, MatchSpec::Stream) || !is_plain {
            return Err("a horizon suits a rule over one stream, with no rollup or `rstream`");
        }
        let fields = &self.schemas[draft.inputs[0].ty].fields;
        let mut analysis = Analysis { fields, margins: Vec::new(), names: Vec::new() };
        let having = draft.output.having.as_ref();
        let mut ways = analysis.all(having.into_iter(), false)?;
        let mut gate = None;
        if analysis.margins.is_empty() {
            ways = analysis.all(draft.inputs[0].filter.iter(), false)?;
            if analysis.margins.is_empty() {
                return Err("its `having` or its filter must compare numbers with `<` or `>`");
            }
            let filter = &mut draft.inputs[0].filter;
            let conditions = filter.extract_if(.., |condition| orders_numbers(condition)).collect();
            let is_stateless = draft.placement == Placement::Stateless;
            let series = if is_stateless { self.series_slots(fields) } else { Vec::new() };
            gate = Some(MeasuredFilter { conditions, series });
        }
        let Analysis { margins, names: comparisons, .. } = analysis;
        draft.anticipation = Some(ForecastSpec {
            outline: Outline {
                horizon: Some(Horizon { within, comparisons, ways }),
                ..Outline::default()
            },
            needs: settled_columns(draft, gate.as_ref()),
            threshold: Some(ThresholdForecast { margins, measured_filter: gate }),
            ..ForecastSpec::default()
        });
        Ok(())
    }

    fn series_slots(&self, fields: &[Field]) -> Vec<usize> {
        let tells_apart = |field: &Field| {
            let is_key = self.options.key_field.as_ref() == Some(&field.name);
            is_key || (names_an_entity(field) && field.ty != Type::Double)
        };
        (0..fields.len()).filter(|slot| tells_apart(&fields[*slot])).collect()
    }
}

/// As [`Anticipation::needs`]: only what is the same all through a series is known beforehand.
fn settled_columns(draft: &Draft, gate: Option<&MeasuredFilter>) -> Vec<Vec<u64>> {
    let input = &draft.inputs[0];
    let mut settled: Vec<usize> = input.fixed_slots().collect();
    settled.extend(input.key.iter().flatten());
    settled.extend(draft.stage.group_by.iter().filter_map(Expr::as_field));
    settled.extend(gate.iter().flat_map(|gate| &gate.series));
    let varies = |op: &Op| match op {
        Op::Field(slot) => !settled.contains(slot),
        Op::Key(_) => false,
        other => !other.is_pure(),
    };
    draft
        .output
        .values
        .iter()
        .map(|value| Vec::from_iter(value.contains(varies).then_some(0)))
        .collect()
}

pub(super) fn is_number(expr: &Expr) -> bool {
    matches!(expr.ty, Type::Int | Type::Long | Type::Double)
}

pub(super) fn orders_numbers(expr: &Expr) -> bool {
    match &expr.op {
        Op::And | Op::Or | Op::Not => expr.args.iter().any(orders_numbers),
        Op::Bitwise(_) => expr.ty == Type::Bool && expr.args.iter().any(orders_numbers),
        Op::Compare(comparison) => !comparison.is_equality() && is_number(&expr.args[0]),
        Op::Between { .. } => is_number(&expr.args[0]),
        _ => false,
    }
}

type Ways = Result<Vec<u32>, &'static str>;

const TOO_INVOLVED: &str = "its condition has more than 16 comparisons or 64 alternatives";

impl Analysis<'_> {
    /// What is not a comparison of numbers is taken to hold.
    fn ways(&mut self, expr: &Expr, negated: bool) -> Ways {
        use portent_plan::Bitwise;
        match (&expr.op, expr.args.as_slice()) {
            _ if !orders_numbers(expr) => Ok(vec![0]),
            (Op::Not, [inner]) => self.ways(inner, !negated),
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
                let mut ways = Vec::new();
                for arg in args.iter().filter(|arg| orders_numbers(arg)) {
                    ways.extend(self.ways(arg, negated)?);
                }
                if ways.len() > MAX_WAYS { Err(TOO_INVOLVED) } else { Ok(ways) }
            }
        }
    }

    fn all<'e>(&mut self, parts: impl Iterator<Item = &'e Expr>, negated: bool) -> Ways {
        let mut ways = vec![0];
        for part in parts {
            let choices = self.ways(part, negated)?;
            ways = ways.iter().flat_map(|way| choices.iter().map(move |own| way | own)).collect();
            if ways.len() > MAX_WAYS {
                return Err(TOO_INVOLVED);
            }
        }
        Ok(ways)
    }

    /// Adds `left > right` or `left < right`, and gives its bit.
    fn comparison(&mut self, left: &Expr, above: bool, right: &Expr) -> Result<u32, &'static str> {
        if self.margins.len() == MAX_COMPARISONS {
            return Err(TOO_INVOLVED);
        }
        let sides = if above { [left, right] } else { [right, left] };
        let sides = sides.map(|side| side.clone().cast(&Type::Double)).into();
        self.margins.push(Expr::new(Op::Arithmetic(Arithmetic::Subtract), sides, Type::Double));
        self.names.push(match (self.name_of(left), self.name_of(right)) {
            (Some(left), Some(right)) => {
                format!("{left} {} {right}", if above { '>' } else { '<' })
            }
            _ => format!("comparison {}", self.margins.len()),
        });
        Ok(1 << (self.margins.len() - 1))
    }

    fn name_of(&self, expr: &Expr) -> Option<String> {
        match &expr.op {
            Op::Cast => self.name_of(&expr.args[0]),
            Op::Const(value) => Some(value.as_double()?.to_string()),
            Op::Field(slot) => Some(self.fields.get(*slot)?.name.clone()),
            _ => None,
        }
    }
}
