//! A *bucket* holds the filters that require the same constants in their equalities. Within it,
//! filters with a numeric *bound*, such as `x > 5`, are sorted by that bound. A *hit* records that
//! an event has passed a filter.

use portent_event::{Timestamp, Value};
use portent_plan::{Comparison, Expr};
use smallvec::SmallVec;

use super::hit::Hit;
use crate::collections::{Chunk, ChunkIndex, Selection};
use crate::expr::{Env, FieldPredicate, Predicate, passes};

/// Up to this many filters are tried one by one, which is faster than any index.
pub(super) const MAX_UNINDEXED: usize = 3;

/// A filter that is not compiled yet: the hit that it gives, and the conditions that remain to be
/// tested after the index lookup.
pub(super) type PendingFilter<'p> = (Hit, Vec<&'p Expr>);

/// A set of filters: those that are tried one by one, and those that are indexed by a numeric
/// bound.
#[derive(Default)]
pub(super) struct FilterBucket {
    pub(super) plain: Vec<Filter>,
    /// The filters that are indexed by a numeric bound.
    pub(super) bounded: Vec<BoundIndex>,
}

/// The filters that have a lower bound on one field, or those that have an upper bound on it.
pub(super) struct BoundIndex {
    /// The position of the bounded field in the event.
    slot: usize,
    /// 1 for lower bounds and -1 for upper ones, which are stored negated.
    sign: f64,
    /// Each filter with its bound times `sign`, in ascending order. A scan can stop at the first
    /// bound that the event fails.
    filters: Vec<(f64, Filter)>,
}

/// One rule input's compiled conditions, and the hit that it gives when they hold.
pub(super) struct Filter {
    hit: Hit,
    /// The conditions that compare one field with constants.
    fields: SmallVec<[FieldPredicate; 1]>,
    /// The conjunction of the conditions that are not in `fields`, if there are any.
    rest: Option<Predicate>,
}

/// For a comparison such as `x > 5`: the field's slot, the sign (1 for a lower bound, -1 for an
/// upper) and the bound times the sign. `None` for other conditions.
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
        conditions.retain(|it| FieldPredicate::new(it).map(|test| fields.push(test)).is_none());
        Self { hit, fields: fields.into(), rest: Predicate::of_all(conditions) }
    }

    /// Appends a hit for the event at position `at`, if its row passes.
    #[inline(always)]
    pub(super) fn offer(&self, row: &[Value], now: Timestamp, at: ChunkIndex, hits: &mut Vec<Hit>) {
        for test in &self.fields {
            if !test.holds(row) {
                return;
            }
        }
        if passes(&self.rest, &Env { now, row, ..Env::default() }) {
            hits.push(Hit { index: at, ..self.hit });
        }
    }

    /// Appends a hit for each selected event that passes.
    pub(super) fn offer_all(&self, all: &Selection, chunk: &Chunk, hits: &mut Vec<Hit>) {
        let mut passed = all.clone();
        self.fields.iter().for_each(|test| test.narrow(&mut passed, chunk));
        if let Some(test) = &self.rest {
            let env = |at| Env { now: chunk.clocks[at], row: chunk.values[at], ..Env::default() };
            passed.retain(|at| test.holds(&env(at)));
        }
        hits.extend(passed.positions().map(|at| Hit { index: at as ChunkIndex, ..self.hit }));
    }
}

impl FilterBucket {
    pub(super) fn new(filters: Vec<PendingFilter>) -> Self {
        let mut bucket = Self::default();
        let many = filters.len() > MAX_UNINDEXED;
        for (hit, conditions) in filters {
            // The filter still tests the bound as one of its conditions, so the index need not be
            // exact about `>` versus `>=`, or about rounding.
            let bound = conditions.iter().copied().find_map(bound).filter(|_| many);
            let filter = Filter::new(hit, conditions);
            let Some((slot, sign, bound)) = bound else {
                bucket.plain.push(filter);
                continue;
            };
            let all = &mut bucket.bounded;
            match all.iter_mut().find(|it| (it.slot, it.sign) == (slot, sign)) {
                Some(index) => index.filters.push((bound, filter)),
                None => all.push(BoundIndex { slot, sign, filters: vec![(bound, filter)] }),
            }
        }
        bucket.bounded.iter_mut().for_each(|it| it.filters.sort_by(|a, b| a.0.total_cmp(&b.0)));
        bucket
    }

    /// Appends a hit for each filter that the event at position `at` passes.
    #[inline(always)]
    pub(super) fn offer(&self, row: &[Value], now: Timestamp, at: ChunkIndex, hits: &mut Vec<Hit>) {
        for filter in &self.plain {
            filter.offer(row, now, at, hits);
        }
        self.offer_bounded(row, now, at, hits);
    }

    /// Like [`Self::offer`], but tests only the filters that are indexed by a numeric bound.
    #[inline(always)]
    pub(super) fn offer_bounded(
        &self,
        row: &[Value],
        now: Timestamp,
        at: ChunkIndex,
        hits: &mut Vec<Hit>,
    ) {
        for BoundIndex { slot, sign, filters } in &self.bounded {
            if let Some(value) = row[*slot].as_double() {
                let passed = filters.iter().take_while(|(bound, _)| *bound <= sign * value);
                passed.for_each(|(_, filter)| filter.offer(row, now, at, hits));
            }
        }
    }
}
