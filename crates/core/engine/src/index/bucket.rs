//! Filters that no equality tells apart.

use portent_event::{Timestamp, Value};
use portent_plan::{Comparison, Expr};
use smallvec::SmallVec;

use super::{FEW, Hit, Pending};
use crate::eval::{Env, FieldTest, Test, passes};
use crate::stretch::{Place, Selection, Stretch};

#[derive(Default)]
pub(super) struct Bucket {
    pub(super) plain: Vec<Filter>,
    pub(super) ladders: Vec<Ladder>,
}

/// Filters that bound one field on one side, the loosest bound first.
pub(super) struct Ladder {
    slot: usize,
    /// 1 for lower bounds and -1 for upper ones, which are stored negated.
    sign: f64,
    rungs: Vec<(f64, Filter)>,
}

pub(super) struct Filter {
    hit: Hit,
    fields: SmallVec<[FieldTest; 1]>,
    rest: Option<Test>,
}

/// A condition's slot, side and bound, as a [`Ladder`] holds them.
fn bound(condition: &Expr) -> Option<(usize, f64, f64)> {
    let (slot, comparison, other) = condition.as_field_comparison()?;
    let sign = match comparison {
        Comparison::Greater | Comparison::GreaterOrEqual => 1.0,
        Comparison::Less | Comparison::LessOrEqual => -1.0,
        Comparison::Equal | Comparison::NotEqual => return None,
    };
    Some((slot, sign, sign * other.as_const()?.as_double().filter(|bound| !bound.is_nan())?))
}

impl Filter {
    fn new(hit: Hit, mut conditions: Vec<&Expr>) -> Self {
        let mut fields = Vec::new();
        conditions.retain(|it| FieldTest::new(it).map(|test| fields.push(test)).is_none());
        Self { hit, fields: fields.into(), rest: Test::of_all(conditions) }
    }

    #[inline(always)]
    pub(super) fn offer(&self, row: &[Value], now: Timestamp, place: Place, hits: &mut Vec<Hit>) {
        for test in &self.fields {
            if !test.holds(row) {
                return;
            }
        }
        if passes(&self.rest, &Env { now, row, ..Env::default() }) {
            hits.push(Hit { place, ..self.hit });
        }
    }

    pub(super) fn offer_all(&self, all: &Selection, stretch: &Stretch, hits: &mut Vec<Hit>) {
        let mut passed = all.clone();
        self.fields.iter().for_each(|test| test.narrow(&mut passed, stretch));
        if let Some(test) = &self.rest {
            let env = |place| Env {
                now: stretch.clocks[place],
                row: stretch.rows[place],
                ..Env::default()
            };
            passed.retain(|place| test.holds(&env(place)));
        }
        hits.extend(passed.places().map(|place| Hit { place: place as Place, ..self.hit }));
    }
}

impl Bucket {
    pub(super) fn new(filters: Vec<Pending>) -> Self {
        let mut bucket = Self::default();
        let many = filters.len() > FEW;
        for (hit, conditions) in filters {
            // The bound is tested again with the rest, which settles ties and rounding.
            let bound = conditions.iter().copied().find_map(bound).filter(|_| many);
            let filter = Filter::new(hit, conditions);
            let Some((slot, sign, bound)) = bound else {
                bucket.plain.push(filter);
                continue;
            };
            match bucket
                .ladders
                .iter_mut()
                .find(|ladder| (ladder.slot, ladder.sign) == (slot, sign))
            {
                Some(ladder) => ladder.rungs.push((bound, filter)),
                None => bucket.ladders.push(Ladder { slot, sign, rungs: vec![(bound, filter)] }),
            }
        }
        bucket
            .ladders
            .iter_mut()
            .for_each(|ladder| ladder.rungs.sort_by(|a, b| a.0.total_cmp(&b.0)));
        bucket
    }

    #[inline(always)]
    pub(super) fn offer(&self, row: &[Value], now: Timestamp, place: Place, hits: &mut Vec<Hit>) {
        for filter in &self.plain {
            filter.offer(row, now, place, hits);
        }
        self.climb(row, now, place, hits);
    }

    #[inline(always)]
    pub(super) fn climb(&self, row: &[Value], now: Timestamp, place: Place, hits: &mut Vec<Hit>) {
        for Ladder { slot, sign, rungs } in &self.ladders {
            if let Some(value) = row[*slot].as_double() {
                rungs
                    .iter()
                    .take_while(|(bound, _)| *bound <= sign * value)
                    .for_each(|(_, filter)| filter.offer(row, now, place, hits));
            }
        }
    }
}
