//! The index over all rules' filters: hash tables keyed by the constants in their equalities. A
//! *hit* records that an event has passed a filter.

use portent_event::{Event, Timestamp, Type, Value};
use portent_plan::{Expr, Op, Program};

use super::bucket::{FilterBucket, MAX_UNINDEXED, PendingFilter};
use super::hit::{Hit, NO_HINT, hits_of, sort_hits};
use crate::collections::{CHUNK_LEN, Chunk, ChunkIndex, Keyed, Selection, prefetch, prefetch_line};

/// Finds the rule inputs whose filters an event passes.
pub(crate) struct FilterIndex {
    by_type: Vec<TypeIndex>,
    /// Whether any filter reads `current_timestamp`, and so cannot be evaluated ahead of time.
    pub(crate) reads_clock: bool,
}

/// The filters on one event type.
struct TypeIndex {
    /// The filters that are in none of the hash tables.
    unhashed: FilterBucket,
    tables: Vec<EqualityIndex>,
}

/// A hash table of the filters that compare the same set of fields with constants.
struct EqualityIndex {
    /// The positions in the event of the fields that the filters compare.
    slots: Vec<usize>,
    /// The filters, keyed by the constants that they require the compared fields to equal.
    buckets: Keyed<FilterBucket>,
}

impl FilterIndex {
    pub(crate) fn new(program: &Program) -> Self {
        let mut by_type = vec![Vec::new(); program.schemas().iter().len()];
        for (rule, plan) in program.rules().iter().enumerate() {
            for hit in hits_of(rule, plan) {
                let input = &plan.inputs[hit.input];
                by_type[input.ty.index()].push((hit, input.filter.iter().collect()));
            }
        }
        let mut conditions = by_type.iter().flatten().flat_map(|(_, own): &PendingFilter| own);
        let reads_clock = conditions.any(|it| it.contains(|op| *op == Op::Now));
        Self { by_type: by_type.into_iter().map(TypeIndex::new).collect(), reads_clock }
    }

    /// Appends a hit to `hits` for each filter that the event passes, sorted by rule and input.
    #[inline(always)]
    pub(crate) fn find(&self, event: Event<'_>, now: Timestamp, hits: &mut Vec<Hit>) {
        let index = &self.by_type[event.ty.index()];
        let first = hits.len();
        index.unhashed.offer(event.values, now, 0, hits);
        for table in &index.tables {
            if let Some(bucket) = table.find(event.values) {
                table.buckets[bucket].offer(event.values, now, 0, hits);
            }
        }
        sort_hits(&mut hits[first..]);
    }

    /// Appends the hits of the events in `all`, which have the type `ty`. The hits come as several
    /// sorted runs. Returns an upper bound on the number of runs.
    pub(crate) fn find_all(
        &self,
        ty: usize,
        all: &Selection,
        chunk: &Chunk,
        hits: &mut Vec<Hit>,
    ) -> usize {
        let index = &self.by_type[ty];
        index.unhashed.plain.iter().for_each(|filter| filter.offer_all(all, chunk, hits));
        let has_bounded = !index.unhashed.bounded.is_empty();
        for at in all.positions().take_while(|_| has_bounded) {
            let first = hits.len();
            index.unhashed.offer_bounded(
                chunk.values[at],
                chunk.clocks[at],
                at as ChunkIndex,
                hits,
            );
            sort_hits(&mut hits[first..]);
        }
        index.tables.iter().for_each(|table| table.offer_all(all, chunk, hits));
        index.unhashed.plain.len() + usize::from(has_bounded) + index.tables.len()
    }
}

impl EqualityIndex {
    /// The row's values in the indexed fields.
    #[inline(always)]
    fn key<'r>(&self, row: &'r [Value]) -> impl Iterator<Item = &'r Value> + Clone {
        self.slots.iter().map(|slot| &row[*slot])
    }

    /// The slot in `buckets` for the row's values. `None` if no filter requires those values.
    #[inline(always)]
    fn find(&self, row: &[Value]) -> Option<usize> {
        match *self.slots {
            [slot] => self.buckets.find([&row[slot]]),
            _ => self.buckets.find(self.key(row)),
        }
    }

    /// Appends the hits of the events in `all`. Separate passes prefetch the buckets, prefetch
    /// their filters, and then test the filters, so that the cache misses overlap.
    fn offer_all(&self, all: &Selection, chunk: &Chunk, hits: &mut Vec<Hit>) {
        let (mut hints, mut likely) = ([NO_HINT; CHUNK_LEN], all.clone());
        for at in all.positions() {
            let hash = self.buckets.hash_of(self.key(chunk.values[at]));
            hints[at] = self.buckets.slot_hint(hash).unwrap_or(NO_HINT);
        }
        likely.retain(|at| hints[at] != NO_HINT);
        for bucket in likely.positions().map(|at| hints[at] as usize) {
            prefetch_line(self.buckets.key(bucket).as_ptr());
            prefetch(&*self.buckets[bucket].plain);
        }
        for at in likely.positions() {
            let row = chunk.values[at];
            let hint = hints[at] as usize;
            let first = hits.len();
            let is_right = self.buckets.has_key_at(hint, self.key(row));
            if let Some(bucket) = if is_right { Some(hint) } else { self.find(row) } {
                self.buckets[bucket].offer(row, chunk.clocks[at], at as ChunkIndex, hits);
                sort_hits(&mut hits[first..]);
            }
        }
    }
}

impl TypeIndex {
    fn new(filters: Vec<PendingFilter>) -> Self {
        if filters.len() <= MAX_UNINDEXED {
            return Self { unhashed: FilterBucket::new(filters), tables: Vec::new() };
        }
        let mut unhashed = Vec::new();
        let mut tables: Vec<(Vec<usize>, Keyed<Vec<PendingFilter>>)> = Vec::new();
        for (hit, mut conditions) in filters {
            let Some((slots, keys)) = take_keys(&mut conditions) else {
                unhashed.push((hit, conditions));
                continue;
            };
            let position =
                tables.iter().position(|(known, _)| *known == slots).unwrap_or(tables.len());
            if position == tables.len() {
                tables.push((slots, Keyed::default()));
            }
            let table = &mut tables[position].1;
            for key in keys {
                let bucket = table.find_or_add(key, Vec::new);
                table[bucket].push((hit, conditions.clone()));
            }
        }
        let tables = tables.into_iter().map(|(slots, pending)| {
            let mut table = Keyed::default();
            for slot in pending.slots() {
                table.add(pending.key(slot), || FilterBucket::new(pending[slot].clone()));
            }
            EqualityIndex { slots, buckets: table }
        });
        Self { unhashed: FilterBucket::new(unhashed), tables: tables.collect() }
    }
}

/// Removes from `conditions` the equalities with constants or, if there are none, one `in` list.
/// Returns the positions of the fields that they test, and each combination of values that
/// satisfies them.
fn take_keys<'p>(conditions: &mut Vec<&'p Expr>) -> Option<(Vec<usize>, Vec<Vec<&'p Value>>)> {
    let constant = |expr: &'p Expr| {
        expr.as_const().filter(|value| !value.is_null() && expr.ty != Type::Double)
    };
    let mut equalities = Vec::new();
    conditions.retain(|condition| {
        let equality =
            condition.as_key_equality().and_then(|(slot, other)| Some((slot, constant(other)?)));
        equalities.extend(equality);
        equality.is_none()
    });
    if !equalities.is_empty() {
        equalities.sort();
        let (slots, key) = equalities.into_iter().unzip();
        return Some((slots, vec![key]));
    }
    let in_list = |(position, condition): (usize, &&'p Expr)| {
        let (subject, list) = condition.args.split_first().filter(|_| condition.op == Op::In)?;
        let keys: Option<Vec<_>> = list.iter().map(|item| Some(vec![constant(item)?])).collect();
        Some((position, subject.as_field()?, keys?))
    };
    let (position, slot, mut keys) = conditions.iter().enumerate().find_map(in_list)?;
    conditions.remove(position);
    keys.sort();
    keys.dedup();
    Some((vec![slot], keys))
}
