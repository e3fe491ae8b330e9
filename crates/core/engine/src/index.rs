//! Finds the rule inputs that an event satisfies, without trying each of them.
//!
//! Filters are hashed on their equalities with constants. Those that then share a bucket are
//! sorted by a numeric bound. Only the conditions that remain are evaluated.

use portent_epl::Program;
use portent_epl::plan::{Comparison, Expr, Op};
use portent_event::{Event, Timestamp, Type, Value};

use crate::eval::{Env, FieldTest, Test};
use crate::store::Keyed;

/// With no more filters than this, trying each is quicker than any index.
const FEW: usize = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hit {
    pub(crate) rule: usize,
    pub(crate) input: usize,
    /// Where the event's key probably has its state, if that has been looked up ahead.
    pub(crate) guess: Option<u32>,
}

/// One entry for each event type.
pub(crate) struct FilterIndex(Vec<TypeIndex>);

#[derive(Default)]
struct TypeIndex {
    unhashed: Bucket,
    /// A table for each set of slots that some filter has equalities on.
    tables: Vec<(Vec<usize>, Keyed<Bucket>)>,
}

#[derive(Default)]
struct Bucket {
    plain: Vec<Filter>,
    ladders: Vec<Ladder>,
}

/// Filters that bound one field on one side, the loosest bound first.
struct Ladder {
    slot: usize,
    /// 1 for lower bounds and -1 for upper ones, which are stored negated.
    sign: f64,
    rungs: Vec<(f64, Filter)>,
}

struct Filter {
    hit: Hit,
    fields: Box<[FieldTest]>,
    rest: Option<Test>,
}

/// An input with the conditions that the index has not yet accounted for.
type Pending<'p> = (Hit, Vec<&'p Expr>);

impl FilterIndex {
    pub(crate) fn new(program: &Program) -> Self {
        let mut by_type = vec![Vec::new(); program.schemas().iter().len()];
        for (rule, plan) in program.plan().iter().enumerate() {
            for (input, plan) in plan.inputs.iter().enumerate() {
                by_type[plan.ty.index()]
                    .push((Hit { rule, input, guess: None }, plan.filter.iter().collect()));
            }
        }
        Self(by_type.into_iter().map(TypeIndex::new).collect())
    }

    /// Appends this event's hits, in order.
    #[inline(always)]
    pub(crate) fn find(&self, event: Event<'_>, now: Timestamp, hits: &mut Vec<Hit>) {
        let index = &self.0[event.ty.index()];
        let first = hits.len();
        index.unhashed.find(event.values, now, hits);
        for (slots, table) in &index.tables {
            if let Some(bucket) = table.find(slots.iter().map(|slot| &event.values[*slot])) {
                table[bucket].find(event.values, now, hits);
            }
        }
        if hits.len() > first + 1 {
            hits[first..].sort_unstable();
        }
    }
}

impl TypeIndex {
    fn new(filters: Vec<Pending>) -> Self {
        if filters.len() <= FEW {
            return Self { unhashed: Bucket::new(filters), tables: Vec::new() };
        }
        let mut unhashed = Vec::new();
        let mut tables: Vec<(Vec<usize>, Keyed<Vec<Pending>>)> = Vec::new();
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
                table.add(pending.key(slot), || Bucket::new(pending[slot].clone()));
            }
            (slots, table)
        });
        Self { unhashed: Bucket::new(unhashed), tables: tables.collect() }
    }
}

/// Takes out the equalities with constants, or failing that one `in` list. Returns their slots
/// and the keys that satisfy them.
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
    let (position, slot, mut keys) =
        conditions.iter().enumerate().find_map(|(position, condition)| {
            let (subject, list) =
                condition.args.split_first().filter(|_| condition.op == Op::In)?;
            let keys: Option<Vec<_>> =
                list.iter().map(|item| Some(vec![constant(item)?])).collect();
            Some((position, subject.as_field()?, keys?))
        })?;
    conditions.remove(position);
    keys.sort();
    keys.dedup();
    Some((vec![slot], keys))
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
    fn offer(&self, row: &[Value], now: Timestamp, hits: &mut Vec<Hit>) {
        for test in &self.fields {
            if !test.holds(row) {
                return;
            }
        }
        if self.rest.as_ref().is_none_or(|test| test.holds(&Env { now, row, ..Env::default() })) {
            hits.push(self.hit);
        }
    }
}

impl Bucket {
    fn new(filters: Vec<Pending>) -> Self {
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
    fn find(&self, row: &[Value], now: Timestamp, hits: &mut Vec<Hit>) {
        for filter in &self.plain {
            filter.offer(row, now, hits);
        }
        for Ladder { slot, sign, rungs } in &self.ladders {
            if let Some(value) = row[*slot].as_double() {
                rungs
                    .iter()
                    .take_while(|(bound, _)| *bound <= sign * value)
                    .for_each(|(_, filter)| filter.offer(row, now, hits));
            }
        }
    }
}
