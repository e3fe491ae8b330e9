//! Derives a range from a step's conditions, such as `b.x > a.x`. For each attempt, this gives a
//! *span*: the values that the event's side of the comparison (the *subject*) may have. Waiting
//! attempts are indexed by their spans.

use portent_event::Value;
use portent_plan::{Bounds, Comparison, Expr, Op};
use serde::{Deserialize, Serialize};

use crate::expr::{CompiledExpr, Env};

/// An end of a span: a point in the order of values.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum SpanEnd {
    /// Below every value.
    Bottom,
    /// At a value or, for a strict comparison, just below or above it.
    Near(Value, Offset),
    /// Above every value.
    Top,
}

/// Whether a [`SpanEnd`] is at its value, or just below or above it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Offset {
    Below,
    At,
    Above,
}

/// The two ends of a range, both included.
pub(super) type Ends = [SpanEnd; 2];

/// A span that contains no value.
const EMPTY_RANGE: Ends = [SpanEnd::Top, SpanEnd::Bottom];

/// A search of the spans, for the attempts that an event may satisfy.
pub(super) enum SpanQuery {
    /// The attempts whose spans contain this point.
    Inside(SpanEnd),
    /// For `!=`: the attempts whose excluded value differs from this point.
    Outside(SpanEnd),
}

/// The part of a step's conditions that is a range, used to index attempts. It may let extra
/// attempts through, so the full conditions are still tested.
pub(super) struct Range {
    /// The value that must be in the range. It is computed only from the event, while `limits` are
    /// computed only from the attempt.
    subject: CompiledExpr,
    limits: RangeLimits,
}

/// The ends of a range, as expressions on the attempt.
enum RangeLimits {
    /// The limits from comparisons such as `<` and `>=`. `None` means unbounded on that side.
    Ordered { low: Option<(CompiledExpr, Offset)>, high: Option<(CompiledExpr, Offset)> },
    /// The limits of `between`, which may come in either order.
    Between([CompiledExpr; 2], Bounds),
    /// Any value but this one, for `!=`.
    Except(CompiledExpr),
}

/// A condition of the form `subject comparison limit`, in which `subject` is computed from the
/// event and `limit` from the attempt.
struct Correlation<'p> {
    subject: &'p Expr,
    comparison: Comparison,
    limit: &'p Expr,
}

/// Whether an expression reads nothing from the attempt, its key or a store.
fn reads_only_event(expr: &Expr) -> bool {
    !expr.contains(|op| matches!(op, Op::Bound(_) | Op::Key(_) | Op::Lookup(_)))
}

/// Whether an expression reads nothing from the event, the clock or a store.
fn reads_only_attempt(expr: &Expr) -> bool {
    !expr.contains(|op| matches!(op, Op::Field(_) | Op::Now | Op::Lookup(_)))
}

impl<'p> Correlation<'p> {
    fn new(condition: &'p Expr) -> Option<Self> {
        let Op::Compare(comparison) = condition.op else { return None };
        let [a, b] = &*condition.args else { return None };
        let either_way = [(a, comparison, b), (b, comparison.mirrored(), a)];
        let (subject, comparison, limit) = either_way
            .into_iter()
            .find(|(a, _, b)| reads_only_event(a) && reads_only_attempt(b))?;
        // Skip equalities on a field, which a hash index or the rule's key already handles.
        condition.as_key_equality().is_none().then_some(Self { subject, comparison, limit })
    }

    /// The limit that this comparison puts on the subject: its lower limit if `strict` is `Above`,
    /// or its upper limit if `strict` is `Below`. `None` if it puts no limit on that side.
    fn limit(&self, strict: Offset) -> Option<(CompiledExpr, Offset)> {
        let offset = match (self.comparison, strict) {
            (Comparison::Greater, Offset::Above) | (Comparison::Less, Offset::Below) => strict,
            (Comparison::GreaterOrEqual, Offset::Above)
            | (Comparison::LessOrEqual, Offset::Below)
            | (Comparison::Equal, _) => Offset::At,
            _ => return None,
        };
        Some((CompiledExpr::new(self.limit), offset))
    }
}

impl Range {
    /// The range that is likely to be the most selective. `None` if the conditions give none.
    pub(super) fn from_conditions(conditions: &[Expr]) -> Option<Self> {
        let correlations = Vec::from_iter(conditions.iter().filter_map(Correlation::new));
        let ranges = correlations.iter().map(|it| Self::from_correlation(it, &correlations));
        let ranges = ranges.chain(conditions.iter().filter_map(Self::between));
        ranges.min_by_key(|range| match &range.limits {
            RangeLimits::Ordered { low: Some(_), high: Some(_) } | RangeLimits::Between(..) => 0,
            RangeLimits::Ordered { .. } => 1,
            RangeLimits::Except(_) => 2,
        })
    }

    /// The range that one comparison gives. If another comparison in `all` gives the same subject
    /// its opposite limit, as in `b.x > a.low and b.x < a.high`, the range has both limits.
    fn from_correlation(correlation: &Correlation, all: &[Correlation]) -> Self {
        let others = all.iter().filter(|other| other.subject == correlation.subject);
        let correlations = || std::iter::once(correlation).chain(others.clone());
        let limits = match correlation.comparison {
            Comparison::NotEqual => RangeLimits::Except(CompiledExpr::new(correlation.limit)),
            _ => RangeLimits::Ordered {
                low: correlations().find_map(|it| it.limit(Offset::Above)),
                high: correlations().find_map(|it| it.limit(Offset::Below)),
            },
        };
        Self { subject: CompiledExpr::new(correlation.subject), limits }
    }

    /// The range of a `between` whose subject is computed from the event, and whose limits from the
    /// attempt. `None` for any other condition.
    fn between(condition: &Expr) -> Option<Self> {
        let Op::Between { bounds, negated: false } = condition.op else { return None };
        let [subject, a, b] = &*condition.args else { return None };
        (reads_only_event(subject) && reads_only_attempt(a) && reads_only_attempt(b)).then(|| {
            Self {
                subject: CompiledExpr::new(subject),
                limits: RangeLimits::Between([a, b].map(CompiledExpr::new), bounds),
            }
        })
    }

    /// The span of the attempt in `env`.
    pub(super) fn span(&self, env: &Env) -> Ends {
        let end = |limit: &Option<(CompiledExpr, Offset)>, open: SpanEnd| match limit {
            Some((limit, offset)) => point(limit.get(env), *offset),
            None => Some(open),
        };
        let span = match &self.limits {
            RangeLimits::Ordered { low, high } => {
                end(low, SpanEnd::Bottom).zip(end(high, SpanEnd::Top))
            }
            RangeLimits::Between(limits, bounds) => {
                let [mut low, mut high] = limits.each_ref().map(|limit| limit.get(env));
                if Comparison::Greater.apply(&low, &high) == Some(true) {
                    std::mem::swap(&mut low, &mut high);
                }
                // If the high limit equals the low one or is NaN, the low limit itself may still
                // match, so use a span of just that value.
                let is_point = Comparison::Less.apply(&low, &high) != Some(true);
                let high = if is_point { low.clone() } else { high };
                let above = if bounds.includes_low { Offset::At } else { Offset::Above };
                let below =
                    if bounds.includes_high || is_point { Offset::At } else { Offset::Below };
                point(low, above).zip(point(high, below))
            }
            RangeLimits::Except(limit) => {
                point_or_top(limit.get(env)).map(|end| (end.clone(), end))
            }
        };
        span.map_or(EMPTY_RANGE, Ends::from)
    }

    /// The query for the attempts that the event in `env` may satisfy. `None` if there are none.
    pub(super) fn query(&self, env: &Env) -> Option<SpanQuery> {
        let value = self.subject.get(env);
        match self.limits {
            RangeLimits::Except(_) if value.is_null() => None,
            // NaN differs from every value, including NaN. Query it as `SpanEnd::Bottom`, which no
            // attempt excludes, so that all attempts are found.
            RangeLimits::Except(_) => {
                Some(SpanQuery::Outside(point(value, Offset::At).unwrap_or(SpanEnd::Bottom)))
            }
            _ => point(value, Offset::At).map(SpanQuery::Inside),
        }
    }
}

/// The point at, just below or just above a value. `None` for null and NaN, which are unordered.
fn point(value: Value, offset: Offset) -> Option<SpanEnd> {
    match value {
        Value::Null => None,
        Value::Double(number) if number.is_nan() => None,
        // Add zero to turn −0 into 0, so that the two sort as equal.
        Value::Double(number) => Some(SpanEnd::Near((number + 0.0).into(), offset)),
        value => Some(SpanEnd::Near(value, offset)),
    }
}

/// The point at a value, with NaN at the top of the order. `None` for null.
fn point_or_top(value: Value) -> Option<SpanEnd> {
    (!value.is_null()).then(|| point(value, Offset::At).unwrap_or(SpanEnd::Top))
}
