//! Derives the condition that decides whether a rule's alarm still holds, as *criteria* that the
//! engine evaluates. Each criterion separates *limits*, which compare numbers (`c > 30`), from
//! *selectors*, which only pick the relevant events (`mac = 'A'`).

use portent_alarm::Basis;
use portent_event::{Field, Period, Type};
use portent_plan::{
    AggregateFunction, AlarmSpec, Comparison, Criterion, EvaluatedOn, ExpiryPolicy, Expr,
    MatchSpec, Op, Rule, StreamSelector, Threshold,
};

use crate::analyze::Analyzer;
use crate::analyze::forecast::threshold::compares_numbers_by_order;
use crate::analyze::types::is_number;

struct CriteriaFinder<'a> {
    rule: &'a Rule,
    alarm: &'a AlarmSpec,
    /// The fields of the rule's input events.
    fields: &'a [Field],
    /// The output column that names the entity, if any.
    entity_column: Option<usize>,
}

/// Conditions, divided into those that select events and those that compare a number with a limit.
struct SplitConditions {
    selectors: Vec<Expr>,
    limits: Vec<Expr>,
}

/// What a comparison in `having` requires of a count of events.
#[derive(Clone, Copy, PartialEq)]
enum CountTest {
    /// An upper bound, such as `count(*) < 5`, or `= 0`.
    Few,
    /// A lower bound, such as `count(*) > 5`.
    Many,
    /// An equality other than `= 0`, a `!=`, or a `between`.
    Other,
}

impl Analyzer<'_> {
    /// Sets the criteria and the [`Basis`] of each rule that raises alarms from one stream.
    pub(crate) fn find_alarm_criteria(&mut self) {
        for rule in &mut self.rules {
            let is_plain = matches!(rule.matching, MatchSpec::Stream)
                && rule.windowing.rollup_levels.is_empty()
                && rule.output.streams != StreamSelector::Remove
                && rule.stores.context.is_none();
            let (Some(alarm), Some(input)) = (&rule.alarm, rule.inputs.first()) else { continue };
            let key_field = self.env.options.key_field.as_deref();
            let fields = &self.env.schemas[input.ty].fields;
            let entity_column = key_field.and_then(|field| rule.entity_column(field));
            let finder = CriteriaFinder { rule, alarm, fields, entity_column };
            let found = (is_plain && rule.raises_alarms()).then(|| finder.condition()).flatten();
            if let Some((alarm, found)) = rule.alarm.as_mut().zip(found) {
                (alarm.policy.basis, alarm.criteria) = found;
            }
        }
    }
}

fn separate_limits(conditions: Vec<Expr>) -> SplitConditions {
    let (limits, selectors) = conditions.into_iter().partition(compares_numbers_by_order);
    SplitConditions { selectors, limits }
}

impl CriteriaFinder<'_> {
    /// The criteria of the alarm's condition, with the kind of input that decides it. `None` if the
    /// rule compares nothing with a limit, so that a match is a momentary occurrence and not a
    /// lasting condition.
    fn condition(&self) -> Option<(Basis, Vec<Criterion>)> {
        let Rule { windowing, output, inputs, .. } = self.rule;
        let conjuncts =
            |clause: &Option<Expr>| clause.clone().into_iter().flat_map(Expr::conjuncts);
        let measured =
            self.rule.measured_filter().into_iter().flat_map(|measured| &measured.conditions);
        let filter = inputs[0].filter.iter().chain(&inputs[0].guard).chain(measured).cloned();
        let is_by_event = windowing.accumulators.is_empty()
            && windowing.priors.is_empty()
            && !windowing.uses_prev;
        let (mut of_event, of_row): (Vec<_>, Vec<_>) =
            filter.chain(conjuncts(&windowing.filter)).partition(|it| self.reads_event_alone(it));
        let threshold = self.alarm.threshold.map(|it| (output.values[it.column].clone(), it));
        if is_by_event {
            of_event.extend(conjuncts(&output.having));
            let criterion =
                self.criterion(EvaluatedOn::Event, separate_limits(of_event), threshold)?;
            return Some((self.readings_basis(), vec![criterion]));
        }

        let (counts, having): (Vec<_>, Vec<_>) =
            conjuncts(&output.having).partition(|it| self.count_test(it).is_some());
        let counts = |wanted| counts.iter().filter(move |it| self.count_test(it) == Some(wanted));
        let of_event = separate_limits(of_event);
        let mut having = separate_limits(having);
        let threshold = threshold.filter(|(value, it)| !(it.is_upper && self.is_count(value)));
        let is_lack = counts(CountTest::Few).next().is_some()
            || threshold.as_ref().is_some_and(|(value, _)| self.is_count(value));
        if is_lack && let Some(window) = self.window_period() {
            having.limits.extend(counts(CountTest::Few).cloned());
            let basis = Basis::Lack { window, is_batch: windowing.windows.batch().is_some() };
            let on_result = self.criterion(EvaluatedOn::Result, having, threshold)?;
            return Some((basis, vec![on_result, self.arrival_criterion()]));
        }

        let retention = if windowing.accumulators.is_empty() {
            Some(Period::default())
        } else {
            self.window_period()
        };
        let (after_filter, retention) = if !having.limits.is_empty() || threshold.is_some() {
            (self.criterion(EvaluatedOn::Result, having, threshold), retention)
        } else if !having.selectors.is_empty() || of_row.iter().any(Expr::uses_prev) {
            return None;
        } else if !of_row.is_empty() {
            (Some(self.criterion(EvaluatedOn::Row, separate_limits(of_row), None)?), retention)
        } else if of_event.limits.is_empty() {
            return None;
        } else {
            // The limit is in the filter, as in `T(c > 30)`. `having` may also require a minimum
            // count of the events that pass it.
            having.limits.extend(counts(CountTest::Many).cloned());
            (
                self.criterion(EvaluatedOn::Result, having, None),
                retention.or(Some(Period::default())),
            )
        };
        let on_event = self.criterion(EvaluatedOn::Event, of_event, None).zip(retention);
        let can_raise = after_filter.is_none();
        let on_event = on_event.map(|(it, retention)| Criterion { can_raise, retention, ..it });
        Some((self.readings_basis(), after_filter.into_iter().chain(on_event).collect()))
    }

    /// A criterion that only reports which group an arriving row belongs to, so that an alarm on a
    /// lack of events knows when that group's window began to fill.
    fn arrival_criterion(&self) -> Criterion {
        let Rule { windowing, output, inputs, .. } = self.rule;
        let groups = windowing.group_by.iter().chain(&windowing.windows.group_by);
        let series = Vec::from_iter(groups.filter(|it| self.reads_event_alone(it)).cloned());
        let is_fixed = |op: &Op| match op {
            Op::Field(slot) => {
                inputs[0].key.iter().flatten().any(|part| part == slot)
                    || series.iter().any(|part| part.as_field() == Some(*slot))
            }
            op => op.is_pure() || matches!(op, Op::Key(_) | Op::Variable(..)),
        };
        let column = |(column, value): (usize, &Expr)| {
            let is_entity = self.entity_column == Some(column) && self.reads_event_alone(value);
            let is_known =
                is_entity || series.contains(value) || !value.contains(|op| !is_fixed(op));
            is_known.then(|| value.clone())
        };
        let filter = windowing.filter.clone().into_iter().flat_map(Expr::conjuncts);
        Criterion {
            evaluated_on: EvaluatedOn::Arrival,
            selectors: filter.filter(|it| self.reads_event_alone(it)).collect(),
            comparisons: Vec::new(),
            threshold: None,
            can_raise: true,
            retention: Period::default(),
            columns: output.values.iter().enumerate().map(column).collect(),
            series,
        }
    }

    /// The [`Basis`] for a condition that each new event, or batch of events, decides again.
    fn readings_basis(&self) -> Basis {
        let batch = self.rule.windowing.windows.batch();
        let length = batch.and_then(|batch| batch.length).unwrap_or(1);
        let batch_period = batch.and_then(|batch| batch.period).unwrap_or_default();
        Basis::Readings { batch_period, batch_length: length.try_into().unwrap_or(u32::MAX) }
    }

    /// How long the rule's window holds a row, if rows expire by time.
    fn window_period(&self) -> Option<Period> {
        let windows = &self.rule.windowing.windows;
        let periods = windows.policies().filter_map(ExpiryPolicy::period);
        periods.chain(windows.batch().and_then(|batch| batch.period)).min()
    }

    /// A criterion with these conditions. `None` if there is neither a limit nor a `threshold`.
    fn criterion(
        &self,
        evaluated_on: EvaluatedOn,
        SplitConditions { selectors, mut limits }: SplitConditions,
        threshold: Option<(Expr, Threshold)>,
    ) -> Option<Criterion> {
        if limits.is_empty() && threshold.is_none() {
            return None;
        }
        limits.iter_mut().for_each(|limit| limit.replace(&mut null_if_missing));
        let Rule { windowing, output, .. } = self.rule;
        let column = |(column, value): (usize, &Expr)| {
            let is_group = windowing.group_by.contains(value)
                && (evaluated_on == EvaluatedOn::Result || self.is_plain_field(value));
            let is_entity = self.entity_column == Some(column);
            let is_known = is_group
                || self.is_unmeasured(value)
                || self.is_plain_field(value)
                || (is_entity
                    && (evaluated_on == EvaluatedOn::Result || self.reads_event_alone(value)));
            // Also keep any column that could name the entity (a bare value that is not a double),
            // since a backtest may learn which field is the key field only later, from its labels.
            let may_be_entity = is_entity || (value.args.is_empty() && value.ty != Type::Double);
            (is_known && (may_be_entity || self.alarm.is_identified_by(column)))
                .then(|| value.clone())
        };
        let is_steady = |part: &&Expr| self.is_plain_field(part) || self.is_unmeasured(part);
        let mut series = Vec::from_iter(windowing.group_by.iter().filter(is_steady).cloned());
        if windowing.accumulators.is_empty()
            && (evaluated_on != EvaluatedOn::Result || windowing.windows.batch().is_none())
        {
            let sensors = self.fields.iter().enumerate().filter(|(_, it)| names_a_sensor(it));
            series.extend(sensors.map(|(slot, it)| Expr::leaf(Op::Field(slot), it.ty.clone())));
        }
        let columns = output.values.iter().enumerate().map(column).collect();

        Some(Criterion {
            evaluated_on,
            selectors,
            comparisons: limits,
            threshold,
            can_raise: true,
            retention: Period::default(),
            columns,
            series,
        })
    }

    /// Whether an expression needs only the current event, and no earlier rows or aggregates.
    fn reads_event_alone(&self, expr: &Expr) -> bool {
        !expr.contains(|op| match op {
            Op::Field(slot) => *slot >= self.fields.len(),
            op => matches!(op, Op::Previous(_) | Op::Aggregate { .. } | Op::GroupKey(_)),
        })
    }

    /// Whether an expression is just a field of the event, and not a `prior` value.
    fn is_plain_field(&self, expr: &Expr) -> bool {
        expr.as_field().is_some_and(|slot| slot < self.fields.len())
    }

    /// Whether an expression reads no measurement: only keys, variables and non-numeric fields.
    fn is_unmeasured(&self, expr: &Expr) -> bool {
        expr.walk().all(|part| match part.op {
            Op::Field(slot) => slot < self.fields.len() && !is_number(&part.ty),
            Op::Key(_) | Op::Variable(..) => true,
            ref op => op.is_pure(),
        })
    }

    /// Whether an expression is a plain count of events. A `count` whose filter compares a number
    /// with a limit is not: it measures the readings' values, and not how many arrive.
    fn is_count(&self, expr: &Expr) -> bool {
        match expr.op {
            Op::Cast => self.is_count(&expr.args[0]),
            Op::Aggregate { accumulator, function: AggregateFunction::Count } => {
                !self.rule.windowing.accumulators[accumulator]
                    .filter
                    .iter()
                    .any(compares_numbers_by_order)
            }
            _ => false,
        }
    }

    /// Classifies a comparison of a count. `None` unless the condition compares a count with a
    /// value that has no aggregate.
    fn count_test(&self, condition: &Expr) -> Option<CountTest> {
        let (comparison, other) = match (&condition.op, &*condition.args) {
            (Op::Compare(how), [count, other]) if self.is_count(count) => (*how, other),
            (Op::Compare(how), [other, count]) if self.is_count(count) => (how.mirrored(), other),
            (Op::Between { .. }, [count, ..]) if self.is_count(count) => {
                return Some(CountTest::Other);
            }
            _ => return None,
        };
        let is_zero = other.as_const().and_then(|value| value.as_double()) == Some(0.0);
        Some(match comparison {
            _ if other.contains(|op| matches!(op, Op::Aggregate { .. })) => return None,
            Comparison::Less | Comparison::LessOrEqual => CountTest::Few,
            Comparison::Equal if is_zero => CountTest::Few,
            Comparison::Greater | Comparison::GreaterOrEqual => CountTest::Many,
            Comparison::Equal | Comparison::NotEqual => CountTest::Other,
        })
    }
}

/// Rewrites `between`, which is false for a missing value, to be null instead, so that a missing
/// reading gives no verdict. It adds `or x < x`, which is null for a missing value and false for
/// any other.
fn null_if_missing(expr: &Expr) -> Option<Expr> {
    let value = expr.args.first().filter(|_| matches!(expr.op, Op::Between { .. }))?;
    let missing = Expr::new(Op::Compare(Comparison::Less), vec![value.clone(); 2], Type::Bool);
    Some(Expr::new(Op::Or, vec![expr.clone(), missing], Type::Bool))
}

/// Whether a field's name says that it identifies a sensor, as `mac` or `sensor_id` does.
fn names_a_sensor(field: &Field) -> bool {
    let name = field.name.to_lowercase();
    let name = name.strip_suffix("id").unwrap_or(&name).trim_end_matches('_');
    matches!(name, "mac" | "sensor") && field.ty != Type::Double
}
