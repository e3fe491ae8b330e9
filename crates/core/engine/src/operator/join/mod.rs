//! Puts rows together from the stores of a join's sides.

mod effect;
mod outer;

use portent_event::Value;
use portent_plan::{self as plan, Binding, StoreRef};
use smallvec::SmallVec;

use self::effect::Effect;
use self::outer::Link;
use crate::expr::{CompiledExpr, Env, Predicate, StoreVersion, StoreView, key_of, passes};

/// The id of each side's row, or 0 where an outer join has none.
pub(crate) type Ids = SmallVec<[u64; 3]>;

#[derive(Clone)]
pub(crate) struct Joined {
    pub(crate) ids: Ids,
    pub(crate) row: Vec<Value>,
}

/// The rows that one change in the stores brings and takes away.
#[derive(Default)]
pub(crate) struct Delta {
    pub(crate) entered: Vec<Joined>,
    pub(crate) left: Vec<Joined>,
}

pub(crate) struct Join {
    sides: Vec<Side>,
    width: usize,
    ways: Vec<Vec<Probe>>,
    links: Vec<Vec<Link>>,
    pub(crate) is_unidirectional: bool,
    effect: Option<Effect>,
}

struct Side {
    store: StoreRef,
    drives: bool,
    is_required: bool,
    filter: Option<Predicate>,
    bindings: Vec<Binding>,
}

struct Probe {
    side: usize,
    index: usize,
    key: Vec<CompiledExpr>,
    finds_null: Vec<bool>,
    condition: Option<Predicate>,
}

/// What is done with each row that is found. It leaves the row as it was.
type Then<'a> = &'a mut dyn FnMut(&mut Joined);

/// One pass over the stores, as they are before a change or after it.
struct Search<'a> {
    join: &'a Join,
    env: &'a Env<'a>,
    stores: &'a StoreView<'a>,
    moment: StoreVersion,
}

impl Probe {
    fn new(plan: &plan::Probe) -> Self {
        let (key, condition) = (CompiledExpr::all(&plan.key), Predicate::of_all(&plan.conditions));
        Self {
            side: plan.side,
            index: plan.index,
            key,
            finds_null: plan.finds_null.clone(),
            condition,
        }
    }
}

impl Side {
    fn new(plan: &plan::Side) -> Self {
        let plan::Side { store, drives, is_required, filter, bindings } = plan.clone();
        Self { store, drives, is_required, filter: Predicate::of_all(&filter), bindings }
    }
}

impl Join {
    pub(crate) fn new(plan: &plan::Join) -> Self {
        Self {
            sides: plan.sides.iter().map(Side::new).collect(),
            width: plan.width,
            ways: plan
                .probe_orders
                .iter()
                .map(|way| way.iter().map(Probe::new).collect())
                .collect(),
            links: plan.links.iter().map(|links| links.iter().map(Link::new).collect()).collect(),
            is_unidirectional: plan.is_unidirectional,
            effect: plan.effect.as_ref().map(Effect::new),
        }
    }

    /// The stores whose changes it follows.
    pub(crate) fn drivers(&self) -> impl Iterator<Item = &StoreRef> {
        self.sides.iter().filter(|side| side.drives).map(|side| &side.store)
    }

    /// Whether it is an `on` statement, which takes its trigger's rows one by one.
    pub(crate) fn is_triggered(&self) -> bool {
        self.effect.is_some()
    }

    fn search<'a>(&'a self, env: &'a Env, moment: StoreVersion) -> Search<'a> {
        Search { join: self, env, stores: env.stores.expect("a join has stores"), moment }
    }

    fn blank(&self) -> Joined {
        Joined { ids: SmallVec::from_elem(0, self.sides.len()), row: vec![Value::Null; self.width] }
    }

    /// Rows that leave are joined with the others as they were, and those that enter as they are.
    pub(crate) fn delta(&self, env: &Env) -> Delta {
        let (after, before) =
            (self.search(env, StoreVersion::Published), self.search(env, StoreVersion::Before));
        let delta = Delta { entered: after.moved(true), left: before.moved(false) };
        after.if_complete(delta)
    }

    /// Every row, but for what has changed and is yet to be followed.
    pub(crate) fn whole(&self, env: &Env, moment: StoreVersion) -> Vec<Joined> {
        let (search, mut rows) = (self.search(env, moment), Vec::new());
        for (number, side) in self.sides.iter().enumerate().take(self.links.len().max(1)) {
            for row in search.stores.find(&side.store, env.key, 0, &[], moment) {
                search.containing(number, row, &mut |joined| {
                    if joined.ids[..number].iter().all(|id| *id == 0) {
                        rows.push(search.copy(joined));
                    }
                });
            }
        }
        search.if_complete(rows)
    }
}

impl Search<'_> {
    fn copy(&self, joined: &Joined) -> Joined {
        self.stores.allowance.charge_bytes(
            size_of::<Joined>() + size_of_val(&joined.ids[..]) + size_of_val(&joined.row[..]),
        );
        joined.clone()
    }

    /// A search that was cut short would give wrong results, just before its rule is suspended.
    fn if_complete<T: Default>(&self, found: T) -> T {
        if self.stores.allowance.is_exhausted() { T::default() } else { found }
    }

    fn moved(&self, has_entered: bool) -> Vec<Joined> {
        let Self { join, env, stores, .. } = self;
        let changes = |side: &Side| stores.changes(&side.store, env.key).filter(|_| side.drives);
        let (changes, mut rows) =
            (SmallVec::<[_; 3]>::from_iter(join.sides.iter().map(changes)), Vec::new());
        for (number, table) in changes.iter().enumerate() {
            for row in table.iter().flat_map(|table| table.moved(has_entered)) {
                self.containing(number, row, &mut |joined| {
                    let mut earlier = changes[..number].iter().zip(&joined.ids);
                    if !earlier
                        .any(|(table, id)| table.is_some_and(|it| it.has_moved(*id, has_entered)))
                    {
                        rows.push(self.copy(joined));
                    }
                });
            }
        }
        rows
    }

    /// Finds the rows of the join that have this row of a side in them.
    fn containing(&self, side: usize, row: (u64, &[Value]), then: Then) {
        let mut joined = self.join.blank();
        if !self.bind(side, row, &mut joined) {
            return;
        }
        match self.join.ways.get(side) {
            Some(way) => self.follow(way, &mut joined, then),
            None => {
                self.branch_out(side, &self.join.links[side], None, &mut joined, &mut |joined| {
                    if self
                        .join
                        .sides
                        .iter()
                        .zip(&joined.ids)
                        .all(|(side, id)| *id != 0 || !side.is_required)
                    {
                        then(joined);
                    }
                })
            }
        }
    }

    fn follow(&self, way: &[Probe], joined: &mut Joined, then: Then) {
        match way.split_first() {
            Some((probe, rest)) => {
                self.probe(probe, joined, &mut |joined| self.follow(rest, joined, then))
            }
            None => then(joined),
        }
    }

    fn probe(&self, probe: &Probe, joined: &mut Joined, then: Then) {
        let key = key_of(&probe.key, &Env { row: &joined.row, ..*self.env });
        if key.iter().zip(&probe.finds_null).any(|(part, finds)| part.is_null() && !finds) {
            return;
        }
        let side = &self.join.sides[probe.side];
        for row in self.stores.find(&side.store, self.env.key, probe.index, &key, self.moment) {
            if self.bind(probe.side, row, joined)
                && passes(&probe.condition, &Env { row: &joined.row, ..*self.env })
            {
                then(joined);
            }
        }
        joined.ids[probe.side] = 0;
        side.bindings.iter().for_each(|binding| joined.row[binding.slot] = Value::Null);
    }

    /// False if the side's filter refuses the row.
    fn bind(&self, number: usize, (id, row): (u64, &[Value]), joined: &mut Joined) -> bool {
        let side = &self.join.sides[number];
        if !passes(&side.filter, &Env { row, ..*self.env }) {
            return false;
        }
        joined.ids[number] = id;
        for Binding { field, slot } in &side.bindings {
            joined.row[*slot] = field.map_or(Value::Bool(true), |field| row[field].clone());
        }
        true
    }
}
