//! Finds the rule inputs that an event satisfies, without trying each of them.
//!
//! Filters are hashed on their equalities with constants. Those that then share a bucket are
//! sorted by a numeric bound. Only the conditions that remain are evaluated.

use portent_epl::Program;
use portent_epl::plan::{self, Comparison, Expr, Op, Source, StepSet};
use portent_event::{Event, Timestamp, Type, Value};
use smallvec::SmallVec;

use crate::eval::{Env, FieldTest, Test, passes};
use crate::store::Keyed;
use crate::stretch::{Place, Selection, Stretch};

/// With no more filters than this, trying each is quicker than any index.
const FEW: usize = 3;

pub(crate) const NO_GUESS: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub(crate) struct Hit {
    pub(crate) rule: usize,
    pub(crate) input: usize,
    /// The input's step if it has one, and those of any like it that it stands for.
    pub(crate) steps: StepSet,
    /// Where the event is in its stretch, and where its key probably has its state.
    pub(crate) place: Place,
    pub(crate) guess: u32,
}

impl Hit {
    /// Orders hits by event, then by rule, and then by input.
    #[inline(always)]
    pub(crate) fn turn(&self) -> u64 {
        u64::from(self.place) << 56 | (self.rule as u64) << 24 | self.input as u64
    }
}

/// One entry for each event type.
pub(crate) struct FilterIndex(Vec<TypeIndex>);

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
    fields: SmallVec<[FieldTest; 1]>,
    rest: Option<Test>,
}

/// An input with the conditions that the index has not yet accounted for.
type Pending<'p> = (Hit, Vec<&'p Expr>);

impl FilterIndex {
    pub(crate) fn new(program: &Program) -> Self {
        let mut by_type = vec![Vec::new(); program.schemas().iter().len()];
        for (rule, plan) in program.plan().iter().enumerate() {
            for hit in hits_of(rule, plan) {
                let input = &plan.inputs[hit.input];
                by_type[input.ty.index()].push((hit, input.filter.iter().collect()));
            }
        }
        Self(by_type.into_iter().map(TypeIndex::new).collect())
    }

    /// Appends this event's hits, in order.
    #[inline(always)]
    pub(crate) fn find(&self, event: Event<'_>, now: Timestamp, hits: &mut Vec<Hit>) {
        let (index, first) = (&self.0[event.ty.index()], hits.len());
        index.unhashed.plain.iter().for_each(|filter| filter.offer(event.values, now, 0, hits));
        index.look_up(event.values, now, 0, hits);
        if hits.len() > first + 1 {
            hits[first..].sort_unstable_by_key(Hit::turn);
        }
    }

    /// Appends the hits of some events of one type, in no particular order.
    pub(crate) fn find_all(
        &self,
        ty: usize,
        all: &Selection,
        stretch: &Stretch,
        hits: &mut Vec<Hit>,
    ) {
        let index = &self.0[ty];
        index.unhashed.plain.iter().for_each(|filter| filter.offer_all(all, stretch, hits));
        if !(index.unhashed.ladders.is_empty() && index.tables.is_empty()) {
            for place in all.places() {
                let first = hits.len();
                index.look_up(stretch.rows[place], stretch.clocks[place], place as Place, hits);
                // The whole is then likely to be in order already.
                if hits.len() > first + 1 {
                    hits[first..].sort_unstable_by_key(Hit::turn);
                }
            }
        }
    }
}

/// One for each input, but that a pattern's steps with one filter and one key share theirs.
fn hits_of(rule: usize, plan: &plan::Rule) -> Vec<Hit> {
    let mut hits: Vec<Hit> = Vec::new();
    let steps = plan.source.steps();
    for (number, input) in plan.inputs.iter().enumerate() {
        let own = if number < steps { 1 << number } else { 0 };
        let is_alike = |hit: &&mut Hit| {
            let other = &plan.inputs[hit.input];
            (other.ty, &other.filter, &other.key) == (input.ty, &input.filter, &input.key)
        };
        let may_share = plan.ties.is_empty() && matches!(plan.source, Source::Pattern(_));
        match hits.iter_mut().find(is_alike).filter(|_| may_share) {
            Some(hit) if input.opens => (hit.input, hit.steps) = (number, hit.steps | own),
            Some(hit) => hit.steps |= own,
            None => hits.push(Hit { rule, input: number, steps: own, place: 0, guess: NO_GUESS }),
        }
    }
    hits
}

impl TypeIndex {
    /// Tries all but the plain filters that no table has.
    #[inline(always)]
    fn look_up(&self, row: &[Value], now: Timestamp, place: Place, hits: &mut Vec<Hit>) {
        self.unhashed.climb(row, now, place, hits);
        for (slots, table) in &self.tables {
            let found = match **slots {
                [slot] => table.find([&row[slot]]),
                _ => table.find(slots.iter().map(|slot| &row[*slot])),
            };
            if let Some(bucket) = found.map(|bucket| &table[bucket]) {
                for filter in &bucket.plain {
                    filter.offer(row, now, place, hits);
                }
                bucket.climb(row, now, place, hits);
            }
        }
    }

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
    fn offer(&self, row: &[Value], now: Timestamp, place: Place, hits: &mut Vec<Hit>) {
        for test in &self.fields {
            if !test.holds(row) {
                return;
            }
        }
        if passes(&self.rest, &Env { now, row, ..Env::default() }) {
            hits.push(Hit { place, ..self.hit });
        }
    }

    fn offer_all(&self, all: &Selection, stretch: &Stretch, hits: &mut Vec<Hit>) {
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
    fn climb(&self, row: &[Value], now: Timestamp, place: Place, hits: &mut Vec<Hit>) {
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
