//! Tells whether a rule fits the numeric stage, and lays out its rows.

use portent_event::{Period, Type};
use portent_plan::{self as plan, AccumulatorKind, ExpiryPolicy, Expr, WindowBuffer};
use smallvec::SmallVec;

use super::ring::Ring;
use super::{Argument, ArgumentValue, Lane, MARKS, Numeric, Prior, SoleField};
use crate::aggregate::PASSED;
use crate::eval::{FieldTest, Getter, Number, Screen, Test, Texts, Wanted};
use crate::stage::scans::Scans;

impl Numeric {
    /// None if the rule needs the general stage. That follows from its [layout](crate::layout)
    /// alone, as neither stage can go on from the other's state.
    pub(in crate::stage) fn new(rule: &plan::Rule) -> Option<Self> {
        let stage = &rule.windowing;
        let [WindowBuffer { policies: limits, batch: None }] = stage.windows.buffers.as_slice()
        else {
            return None;
        };
        let undivided = stage.windows.group_by.is_empty() && stage.group_by.is_empty();
        let reads_rows = !stage.stored_slots.is_empty() || stage.uses_prev;
        if !undivided || reads_rows || rule.uses_remove_stream() {
            return None;
        }
        let (mut length, mut period) = (Ring::MOST_WORDS, None::<Period>);
        for limit in limits {
            match *limit {
                ExpiryPolicy::Length(most) => length = length.min(most),
                ExpiryPolicy::Time(most) => {
                    period = Some(period.map_or(most, |period| period.min(most)))
                }
                _ => return None,
            }
        }
        // The general stage counts that against the rule's budget.
        if Scans::of(rule).is_some_and(|scans| scans.steps_to_sort(length) > 0) {
            return None;
        }
        let is_sorted = |lane: &plan::AccumulatorSpec| lane.kind == AccumulatorKind::Sorted;
        let is_timed = period.is_some()
            || !stage.priors.is_empty()
            || stage.accumulators.iter().any(is_sorted);
        let mut numeric = Self {
            length,
            period,
            is_timed,
            priors: Vec::new(),
            width: stage.width,
            filter: Test::of_all(&stage.filter),
            arguments: SmallVec::new(),
            lane_filters: Vec::new(),
            sole_field: None,
            lanes_by_text: None,
            screen: rule.output.having.as_ref().and_then(Screen::of),
            lanes: SmallVec::new(),
            ranges: 0,
            counts_all: 0,
            per_group: rule.output.per_group,
            stride: 1 + usize::from(is_timed),
        };
        let mut known = Vec::new();
        stage.accumulators.iter().try_for_each(|lane| numeric.add_lane(lane, &mut known))?;
        numeric.length = length.min(Ring::MOST_WORDS / numeric.stride);
        numeric.add_filters(&stage.accumulators);
        stage.priors.iter().try_for_each(|prior| numeric.add_prior(prior, stage))?;
        numeric.sole_field = match *numeric.arguments {
            _ if numeric.filter.is_some() || !numeric.lane_filters.is_empty() => None,
            [Argument { lanes, value: ArgumentValue::Number(Number::Field(slot), word) }] => {
                Some(SoleField { slot, word, marks: PASSED | numeric.counts_all | lanes })
            }
            _ => None,
        };
        Some(numeric)
    }

    /// `known` has the expression of each argument so far.
    fn add_lane<'p>(
        &mut self,
        lane: &'p plan::AccumulatorSpec,
        known: &mut Vec<&'p Expr>,
    ) -> Option<()> {
        let in_doubles = match lane.kind {
            AccumulatorKind::Count
            | AccumulatorKind::Sum
            | AccumulatorKind::Moments
            | AccumulatorKind::MinMax => true,
            AccumulatorKind::Sorted => lane.value.ty != Type::Long,
            AccumulatorKind::IntegerSum => lane.value.ty == Type::Int,
            _ => false,
        };
        if !in_doubles || lane.distinct || lane.ever {
            return None;
        }
        let bit = 1 << self.lanes.len();
        let mut word = MARKS;
        if lane.kind == AccumulatorKind::Count
            && lane.value.as_const().is_some_and(|value| !value.is_null())
        {
            self.counts_all |= bit;
        } else {
            let position =
                known.iter().position(|expr| **expr == lane.value).unwrap_or(known.len());
            if position == known.len() {
                known.push(&lane.value);
                self.arguments.push(Argument {
                    lanes: 0,
                    value: ArgumentValue::Counted(Getter::new(&lane.value)),
                });
            }
            let argument = &mut self.arguments[position];
            argument.lanes |= bit;
            if lane.kind != AccumulatorKind::Count
                && matches!(argument.value, ArgumentValue::Counted(_))
            {
                argument.value = ArgumentValue::Number(Number::new(&lane.value), self.stride);
                self.stride += 1;
            }
            if let ArgumentValue::Number(_, stored) = argument.value {
                word = stored;
            }
        }
        self.lanes.push(Lane { fold: lane.kind, word, own: self.stride });
        if lane.kind == AccumulatorKind::MinMax {
            self.ranges |= bit;
            self.stride += 2;
        }
        Some(())
    }

    /// None unless the window is sure to have the value still, as some lane has stored it.
    fn add_prior(&mut self, prior: &plan::Prior, stage: &plan::WindowSpec) -> Option<()> {
        let stores_it = |(own, plan): (&Lane, &plan::AccumulatorSpec)| {
            own.word != MARKS && plan.value == prior.value && plan.filter.is_none()
        };
        let lane = self.lanes.iter().zip(&stage.accumulators).position(stores_it)?;
        let is_held = self.period.is_none() && (1..=self.length).contains(&prior.back);
        let is_own = prior.value.fields().all(|slot| stage.priors.iter().all(|it| it.slot != slot));
        (is_held && is_own && self.filter.is_none() && prior.value.ty == Type::Double)
            .then(|| self.priors.push(Prior { back: prior.back, slot: prior.slot, lane }))
    }

    fn add_filters(&mut self, lanes: &[plan::AccumulatorSpec]) {
        let (mut by, mut texts) = (None, Vec::new());
        for (number, lane) in lanes.iter().enumerate() {
            match Test::of_all(&lane.filter) {
                Some(Test::Field(FieldTest { slot, wanted: Wanted::Text(text) }))
                    if *by.get_or_insert(slot) == slot =>
                {
                    texts.push((text, 1 << number))
                }
                filter => self.lane_filters.extend(filter.map(|test| (1 << number, test))),
            }
        }
        let picked = texts.iter().map(|(_, lane)| lane).sum();
        self.lanes_by_text = by.map(|slot| (slot, picked, Box::new(Texts::new(texts))));
    }
}
