//! Finds, in a step's conditions, a range that some value of the event must be in for each attempt.

use portent_event::Value;
use portent_plan::{Bounds, Comparison, Expr, Op};
use serde::{Deserialize, Serialize};

use crate::expr::{CompiledExpr, Env};

/// A place in the order of values.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Edge {
    Bottom,
    Near(Value, Side),
    Top,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Side {
    Below,
    At,
    Above,
}

/// The lowest and the highest place in a range.
pub(super) type Span = [Edge; 2];

const NOTHING: Span = [Edge::Top, Edge::Bottom];

/// Which attempts an event may satisfy.
pub(super) enum Probe {
    /// Those whose spans hold this place.
    Inside(Edge),
    /// Those whose one value is another.
    Outside(Edge),
}

/// It lets through all that the conditions do, and they are still tested.
pub(super) struct Range {
    /// Reads only the event. The limits read only the attempt.
    subject: CompiledExpr,
    limits: Limits,
}

enum Limits {
    Ordered {
        low: Option<(CompiledExpr, Side)>,
        high: Option<(CompiledExpr, Side)>,
    },
    /// These may come in either order.
    Between([CompiledExpr; 2], Bounds),
    Except(CompiledExpr),
}

/// A value of the event, compared with a value of the attempt.
struct Tie<'p> {
    subject: &'p Expr,
    comparison: Comparison,
    limit: &'p Expr,
}

fn is_of_event(expr: &Expr) -> bool {
    !expr.contains(|op| matches!(op, Op::Bound(_) | Op::Key(_) | Op::Lookup(_)))
}

fn is_of_attempt(expr: &Expr) -> bool {
    !expr.contains(|op| matches!(op, Op::Field(_) | Op::Now | Op::Lookup(_)))
}

impl<'p> Tie<'p> {
    fn new(condition: &'p Expr) -> Option<Self> {
        let (&Op::Compare(comparison), [a, b]) = (&condition.op, &*condition.args) else {
            return None;
        };
        let either_way = [(a, comparison, b), (b, comparison.mirrored(), a)];
        let (subject, comparison, limit) =
            either_way.into_iter().find(|(a, _, b)| is_of_event(a) && is_of_attempt(b))?;
        // These have a hash table, or are the rule's key.
        condition.as_key_equality().is_none().then_some(Self { subject, comparison, limit })
    }

    fn low(&self) -> Option<(CompiledExpr, Side)> {
        match self.comparison {
            Comparison::Greater => Some((CompiledExpr::new(self.limit), Side::Above)),
            Comparison::GreaterOrEqual | Comparison::Equal => {
                Some((CompiledExpr::new(self.limit), Side::At))
            }
            _ => None,
        }
    }

    fn high(&self) -> Option<(CompiledExpr, Side)> {
        match self.comparison {
            Comparison::Less => Some((CompiledExpr::new(self.limit), Side::Below)),
            Comparison::LessOrEqual | Comparison::Equal => {
                Some((CompiledExpr::new(self.limit), Side::At))
            }
            _ => None,
        }
    }
}

impl Range {
    /// The one that is likely to let the least through.
    pub(super) fn of(conditions: &[Expr]) -> Option<Self> {
        let ties: Vec<Tie> = conditions.iter().filter_map(Tie::new).collect();
        let ranges = ties.iter().map(|tie| Self::around(tie, &ties));
        ranges.chain(conditions.iter().filter_map(Self::between)).min_by_key(|range| {
            match &range.limits {
                Limits::Ordered { low: Some(_), high: Some(_) } | Limits::Between(..) => 0,
                Limits::Ordered { .. } => 1,
                Limits::Except(_) => 2,
            }
        })
    }

    /// A tie, with another on the same subject for the side that it leaves open.
    fn around(tie: &Tie, all: &[Tie]) -> Self {
        let others = all.iter().filter(|other| other.subject == tie.subject);
        let ties = || std::iter::once(tie).chain(others.clone());
        let limits = match tie.comparison {
            Comparison::NotEqual => Limits::Except(CompiledExpr::new(tie.limit)),
            _ => {
                Limits::Ordered { low: ties().find_map(Tie::low), high: ties().find_map(Tie::high) }
            }
        };
        Self { subject: CompiledExpr::new(tie.subject), limits }
    }

    fn between(condition: &Expr) -> Option<Self> {
        let (&Op::Between { bounds, negated: false }, [subject, a, b]) =
            (&condition.op, &*condition.args)
        else {
            return None;
        };
        (is_of_event(subject) && is_of_attempt(a) && is_of_attempt(b)).then(|| Self {
            subject: CompiledExpr::new(subject),
            limits: Limits::Between([a, b].map(CompiledExpr::new), bounds),
        })
    }

    /// For the attempt in `env`.
    pub(super) fn span(&self, env: &Env) -> Span {
        let edge = |limit: &Option<(CompiledExpr, Side)>, open: Edge| match limit {
            Some((limit, side)) => place(limit.get(env), *side),
            None => Some(open),
        };
        let span = match &self.limits {
            Limits::Ordered { low, high } => edge(low, Edge::Bottom).zip(edge(high, Edge::Top)),
            Limits::Between(limits, bounds) => {
                let [mut low, mut high] = limits.each_ref().map(|limit| limit.get(env));
                if Comparison::Greater.of_values(&low, &high) == Some(true) {
                    std::mem::swap(&mut low, &mut high);
                }
                // The low limit can be met even if the high one is equal to it, or NaN.
                let is_point = Comparison::Less.of_values(&low, &high) != Some(true);
                let high = if is_point { low.clone() } else { high };
                let above = if bounds.includes_low { Side::At } else { Side::Above };
                let below = if bounds.includes_high || is_point { Side::At } else { Side::Below };
                place(low, above).zip(place(high, below))
            }
            Limits::Except(limit) => place_or_top(limit.get(env)).map(|edge| (edge.clone(), edge)),
        };
        span.map_or(NOTHING, Span::from)
    }

    /// For the event in `env`. None if it satisfies no attempt.
    pub(super) fn probe(&self, env: &Env) -> Option<Probe> {
        let value = self.subject.get(env);
        match self.limits {
            Limits::Except(_) if value.is_null() => None,
            // NaN differs from everything, itself included, and no attempt waits at the bottom.
            Limits::Except(_) => {
                Some(Probe::Outside(place(value, Side::At).unwrap_or(Edge::Bottom)))
            }
            _ => place(value, Side::At).map(Probe::Inside),
        }
    }
}

/// None for null and NaN, which are in no order.
fn place(value: Value, side: Side) -> Option<Edge> {
    match value {
        Value::Null => None,
        // Adding zero turns −0 into 0.
        Value::Double(number) => {
            (!number.is_nan()).then(|| Edge::Near((number + 0.0).into(), side))
        }
        value => Some(Edge::Near(value, side)),
    }
}

fn place_or_top(value: Value) -> Option<Edge> {
    (!value.is_null()).then(|| place(value, Side::At).unwrap_or(Edge::Top))
}
