//! Decides whether a rule fits the sliding aggregate, and lays out its rows.

use portent_event::{Period, Type};
use portent_plan::{self as plan, AccumulatorKind, ExpiryPolicy, Expr, WindowBuffer};

use super::ring::Ring;
use super::{
    AccumulatorLayout, Argument, ArgumentValue, MARKS, Prior, SlidingAggregate, SoleField,
};
use crate::aggregate::PASSED_WHERE;
use crate::expr::{
    Accepted, CompiledExpr, FieldPredicate, HavingPrecheck, NumberExpr, Predicate, TextSet,
};
use crate::operator::output::scan_cost::ScanCost;

impl SlidingAggregate {
    /// The sliding aggregate for a rule. The error says why the rule needs the general operator.
    pub(crate) fn new(rule: &plan::Rule) -> Result<Self, &'static str> {
        let windowing = &rule.windowing;
        let policies = match &*windowing.windows.buffers {
            [WindowBuffer { policies, batch: None }] => policies,
            [] => return Err("there is no window"),
            _ => return Err("the window is a batch or a union"),
        };
        if !windowing.windows.group_by.is_empty() || !windowing.group_by.is_empty() {
            return Err("there are groups within a key");
        } else if rule.uses_remove_stream() {
            return Err("the remove stream is used");
        }

        let (mut length, mut period) = (Ring::MAX_WORDS, None::<Period>);
        for policy in policies {
            match *policy {
                ExpiryPolicy::Length(most) => length = length.min(most),
                ExpiryPolicy::Time(most) => period = Some(period.unwrap_or(most).min(most)),
                _ => return Err("the window is not just `#length` or `#time`"),
            }
        }
        if !windowing.stored_slots.is_empty() || windowing.uses_prev {
            return Err("fields of earlier rows are read");
        }
        // Keeping a long window sorted must count against the rule's budget, and only the general
        // window operator counts that work.
        if ScanCost::of(rule).is_some_and(|scans| scans.steps_to_sort(length) > 0) {
            return Err("the window is too long to keep sorted for `median` or `avedev`");
        }
        let is_sorted = windowing.accumulators.iter().any(|it| it.kind == AccumulatorKind::Sorted);
        let is_timed = period.is_some() || !windowing.priors.is_empty() || is_sorted;
        let mut sliding = Self {
            length,
            period,
            is_timed,
            width: windowing.width,
            filter: Predicate::of_all(&windowing.filter),
            precheck: rule.output.having.as_ref().and_then(HavingPrecheck::of),
            per_group: rule.output.per_group,
            stride: 1 + usize::from(is_timed),
            ..Self::default()
        };
        let mut known = Vec::new();
        (windowing.accumulators.iter().try_for_each(|it| sliding.add_accumulator(it, &mut known)))
            .ok_or("an aggregate needs more than a running total of doubles")?;
        sliding.length = length.min(Ring::MAX_WORDS / sliding.stride);
        sliding.add_filters(&windowing.accumulators);
        (windowing.priors.iter().try_for_each(|prior| sliding.add_prior(prior, windowing)))
            .ok_or("`prior` reads a value that no aggregate keeps")?;
        if let [Argument { accumulators, ref value }] = *sliding.arguments
            && let ArgumentValue::Number(NumberExpr::Field(slot), word) = *value
            && sliding.filter.is_none()
            && sliding.accumulator_filters.is_empty()
        {
            let marks = PASSED_WHERE | sliding.count_all_bits | accumulators;
            sliding.sole_field = Some(SoleField { slot, word, marks });
        }
        Ok(sliding)
    }

    /// Assigns an accumulator its words in each row. `None` if the sliding aggregate cannot run it.
    /// `known` has the expression of each entry of `self.arguments`.
    fn add_accumulator<'p>(
        &mut self,
        accumulator: &'p plan::AccumulatorSpec,
        known: &mut Vec<&'p Expr>,
    ) -> Option<()> {
        let in_doubles = match accumulator.kind {
            AccumulatorKind::Count
            | AccumulatorKind::Sum
            | AccumulatorKind::Moments
            | AccumulatorKind::MinMax => true,
            AccumulatorKind::Sorted => accumulator.value.ty != Type::Long,
            AccumulatorKind::IntegerSum => accumulator.value.ty == Type::Int,
            _ => false,
        };
        if !in_doubles || accumulator.distinct || accumulator.ever {
            return None;
        }
        let bit = 1 << self.accumulators.len();
        let mut word = MARKS;
        if accumulator.kind == AccumulatorKind::Count
            && accumulator.value.as_const().is_some_and(|value| !value.is_null())
        {
            self.count_all_bits |= bit;
        } else {
            let position =
                known.iter().position(|expr| **expr == accumulator.value).unwrap_or(known.len());
            if position == known.len() {
                known.push(&accumulator.value);
                let value = ArgumentValue::Counted(CompiledExpr::new(&accumulator.value));
                self.arguments.push(Argument { accumulators: 0, value });
            }
            let argument = &mut self.arguments[position];
            argument.accumulators |= bit;
            if accumulator.kind != AccumulatorKind::Count
                && matches!(argument.value, ArgumentValue::Counted(_))
            {
                argument.value =
                    ArgumentValue::Number(NumberExpr::new(&accumulator.value), self.stride);
                self.stride += 1;
            }
            if let ArgumentValue::Number(_, stored) = argument.value {
                word = stored;
            }
        }
        let extremes_word = self.stride;
        self.accumulators.push(AccumulatorLayout { kind: accumulator.kind, word, extremes_word });
        if accumulator.kind == AccumulatorKind::MinMax {
            self.min_max_bits |= bit;
            self.stride += 2;
        }
        Some(())
    }

    /// Adds a call of `prior`, whose value will be read from the ring. `None` unless an accumulator
    /// stores the same expression there, and the earlier row is sure to be still in the window.
    fn add_prior(&mut self, prior: &plan::Prior, windowing: &plan::WindowSpec) -> Option<()> {
        let stores_it = |(layout, plan): (&AccumulatorLayout, &plan::AccumulatorSpec)| {
            layout.word != MARKS && plan.value == prior.value && plan.filter.is_none()
        };
        let accumulator =
            self.accumulators.iter().zip(&windowing.accumulators).position(stores_it)?;
        let is_held = self.period.is_none() && (1..=self.length).contains(&prior.back);
        let is_own =
            prior.value.fields().all(|slot| windowing.priors.iter().all(|it| it.slot != slot));
        (is_held && is_own && self.filter.is_none() && prior.value.ty == Type::Double)
            .then(|| self.priors.push(Prior { back: prior.back, slot: prior.slot, accumulator }))
    }

    /// Compiles the accumulators' filters. Those that compare the same field with a string share
    /// one lookup.
    fn add_filters(&mut self, accumulators: &[plan::AccumulatorSpec]) {
        let mut by = None;
        let mut texts = Vec::new();
        for (number, accumulator) in accumulators.iter().enumerate() {
            match Predicate::of_all(&accumulator.filter) {
                Some(Predicate::Field(FieldPredicate { slot, wanted: Accepted::Text(text) }))
                    if *by.get_or_insert(slot) == slot =>
                {
                    texts.push((text, 1 << number))
                }
                filter => self.accumulator_filters.extend(filter.map(|test| (1 << number, test))),
            }
        }
        let picked = texts.iter().map(|(_, accumulator)| accumulator).sum();
        self.text_filters = by.map(|slot| (slot, picked, Box::new(TextSet::new(texts))));
    }
}
