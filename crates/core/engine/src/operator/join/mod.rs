//! Hash joins. Each joined stream is a *side*, whose rows a store holds. When a side changes, the
//! join *probes* the other sides' hash indexes for rows that match the changed ones.

mod effect;

use portent_event::Value;
use portent_plan::{self as plan, Binding, StoreRef};
use smallvec::SmallVec;

use self::effect::Effect;
use crate::expr::{CompiledExpr, Env, Predicate, StoreVersion, StoreView, key_of, passes};

/// The id of each side's row, or 0 where an outer join has none.
pub(crate) type Ids = SmallVec<[u64; 3]>;

/// One row of a join's result.
#[derive(Clone)]
pub(crate) struct JoinedRow {
    pub(crate) ids: Ids,
    pub(crate) row: Vec<Value>,
}

/// The joined rows that one change in the stores adds and removes.
#[derive(Default)]
pub(crate) struct Delta {
    pub(crate) entered: Vec<JoinedRow>,
    pub(crate) left: Vec<JoinedRow>,
}

/// A compiled join, or an `on` statement.
pub(crate) struct Join {
    sides: Vec<Side>,
    /// The number of values in a joined row.
    width: usize,
    /// For an inner join: for each side, the lookups that join one of its rows with all other
    /// sides, in order.
    probe_orders: Vec<Vec<Probe>>,
    /// For an outer join or an `on` statement: for each side, its links to other sides.
    links: Vec<Vec<OuterLink>>,
    /// Whether this is a `unidirectional` join, whose results are never retracted.
    pub(crate) is_unidirectional: bool,
    /// What the statement does with the rows found. `Some` only for an `on` statement.
    effect: Option<Effect>,
}

/// One of the stores that are joined.
struct Side {
    store: StoreRef,
    /// Whether a change in this side's store triggers the join. If not, the side is only searched.
    drives: bool,
    /// In an outer join, whether every result must have a row from this side.
    is_required: bool,
    /// The condition that a stored row must meet to be joined.
    filter: Option<Predicate>,
    /// The fields that are copied from this side's row into the joined row.
    bindings: Vec<Binding>,
}

/// A lookup of one side's rows, by a key that is computed from the sides joined so far.
struct Probe {
    /// The index of the side that is searched.
    side: usize,
    /// The number of the hash index to use in the searched side's store.
    index: usize,
    /// The expressions that compute the key to look up, from the row joined so far.
    key: Vec<CompiledExpr>,
    /// For each part of `key`, whether a null matches a stored null.
    finds_null: Vec<bool>,
    /// The remaining join condition, tested after each found row is added to the joined row.
    condition: Option<Predicate>,
}

/// A directed edge between two sides of an outer join, from an `on` condition. The edges form a
/// tree, which is walked from the side whose row has changed.
struct OuterLink {
    probe: Probe,
    /// Whether a row is kept even if `probe` finds no match for it.
    is_optional: bool,
}

/// A callback for each joined row found. It may modify the row, but must restore it before
/// returning.
type OnRow<'a> = &'a mut dyn FnMut(&mut JoinedRow);

/// A search for joined rows, which reads all stores either before or after their uncommitted
/// changes.
struct JoinSearch<'a> {
    join: &'a Join,
    env: &'a Env<'a>,
    stores: &'a StoreView<'a>,
    version: StoreVersion,
}

impl Probe {
    fn new(plan: &plan::Probe) -> Self {
        let key = CompiledExpr::all(&plan.key);
        let condition = Predicate::of_all(&plan.conditions);
        let plan::Probe { side, index, ref finds_null, .. } = *plan;
        Self { side, index, key, finds_null: finds_null.clone(), condition }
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
        let link = |it: &plan::OuterLink| OuterLink {
            probe: Probe::new(&it.probe),
            is_optional: it.is_optional,
        };
        let probes = |order: &Vec<plan::Probe>| order.iter().map(Probe::new).collect();
        Self {
            sides: plan.sides.iter().map(Side::new).collect(),
            width: plan.width,
            probe_orders: plan.probe_orders.iter().map(probes).collect(),
            links: plan.links.iter().map(|links| links.iter().map(link).collect()).collect(),
            is_unidirectional: plan.is_unidirectional,
            effect: plan.effect.as_ref().map(Effect::new),
        }
    }

    /// The stores whose changes make the join run.
    pub(crate) fn drivers(&self) -> impl Iterator<Item = &StoreRef> {
        self.sides.iter().filter(|side| side.drives).map(|side| &side.store)
    }

    /// Whether this is an `on` statement, which runs once for each triggering event.
    pub(crate) fn is_triggered(&self) -> bool {
        self.effect.is_some()
    }

    fn search<'a>(&'a self, env: &'a Env, version: StoreVersion) -> JoinSearch<'a> {
        JoinSearch { join: self, env, stores: env.stores.expect("a join has stores"), version }
    }

    /// An empty joined row: all its values are null, and all its ids 0.
    fn fresh(&self) -> JoinedRow {
        JoinedRow {
            ids: SmallVec::from_elem(0, self.sides.len()),
            row: vec![Value::Null; self.width],
        }
    }

    /// The joined rows that the stores' uncommitted changes add and remove. Leaving rows are joined
    /// with the other sides as they were before the change, and entering rows with the other sides
    /// as they are after it.
    pub(crate) fn delta(&self, env: &Env) -> Delta {
        let (after, before) =
            (self.search(env, StoreVersion::Published), self.search(env, StoreVersion::Before));
        let delta = Delta { entered: after.moved(true), left: before.moved(false) };
        after.if_complete(delta)
    }

    /// Every row of the join, with the stores read before or after their changes as `version` says.
    pub(crate) fn all_rows(&self, env: &Env, version: StoreVersion) -> Vec<JoinedRow> {
        let search = self.search(env, version);
        let mut rows = Vec::new();
        for (number, side) in self.sides.iter().enumerate().take(self.links.len().max(1)) {
            for row in search.stores.find(&side.store, env.key, 0, &[], version) {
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

impl JoinSearch<'_> {
    /// Clones a joined row, and charges its size to the rule's allowance.
    fn copy(&self, joined: &JoinedRow) -> JoinedRow {
        let contents = size_of_val(&joined.ids[..]) + size_of_val(&joined.row[..]);
        self.stores.allowance.charge_bytes(size_of::<JoinedRow>() + contents);
        joined.clone()
    }

    /// Returns `found`, or an empty result if the search ran out of budget. Partial results would
    /// be wrong, and the rule is about to be suspended.
    fn if_complete<T: Default>(&self, found: T) -> T {
        if self.stores.allowance.is_exhausted() { T::default() } else { found }
    }

    /// The distinct joined rows that the stores' changes add (if `entering`) or remove (if not).
    fn moved(&self, entering: bool) -> Vec<JoinedRow> {
        let Self { join, env, stores, .. } = self;
        let changes = |side: &Side| stores.changes(&side.store, env.key).filter(|_| side.drives);
        let changes = SmallVec::<[_; 3]>::from_iter(join.sides.iter().map(changes));
        let mut rows = Vec::new();
        for (number, table) in changes.iter().enumerate() {
            for row in table.iter().flat_map(|table| table.moved(entering)) {
                self.containing(number, row, &mut |joined| {
                    let mut earlier = changes[..number].iter().zip(&joined.ids);
                    if !earlier.any(|(it, id)| it.is_some_and(|it| it.has_moved(*id, entering))) {
                        rows.push(self.copy(joined));
                    }
                });
            }
        }
        rows
    }

    /// Calls `on_row` with each joined row that contains this row of a side.
    fn containing(&self, side: usize, row: (u64, &[Value]), on_row: OnRow) {
        let mut joined = self.join.fresh();
        if !self.bind(side, row, &mut joined) {
            return;
        }
        if let Some(probes) = self.join.probe_orders.get(side) {
            return self.probe_all(probes, &mut joined, on_row);
        }
        self.extend_along(side, &self.join.links[side], None, &mut joined, &mut |joined| {
            let mut sides = self.join.sides.iter().zip(&joined.ids);
            if sides.all(|(side, id)| *id != 0 || !side.is_required) {
                on_row(joined);
            }
        })
    }

    /// Extends `joined` by each probe in turn, and calls `on_row` with every complete row.
    fn probe_all(&self, probes: &[Probe], joined: &mut JoinedRow, on_row: OnRow) {
        let Some((probe, rest)) = probes.split_first() else { return on_row(joined) };
        self.probe(probe, joined, &mut |joined| self.probe_all(rest, joined, on_row))
    }

    /// Calls `on_row` with `joined` extended by each row that the probe finds. Afterwards, removes
    /// the probed side's values from `joined` again.
    fn probe(&self, probe: &Probe, joined: &mut JoinedRow, on_row: OnRow) {
        let key = key_of(&probe.key, &Env { row: &joined.row, ..*self.env });
        if key.iter().zip(&probe.finds_null).any(|(part, finds)| part.is_null() && !finds) {
            return;
        }
        let side = &self.join.sides[probe.side];
        for row in self.stores.find(&side.store, self.env.key, probe.index, &key, self.version) {
            if self.bind(probe.side, row, joined)
                && passes(&probe.condition, &Env { row: &joined.row, ..*self.env })
            {
                on_row(joined);
            }
        }
        joined.ids[probe.side] = 0;
        side.bindings.iter().for_each(|binding| joined.row[binding.slot] = Value::Null);
    }

    /// Copies a side's row into `joined`. Returns false if the side's filter refuses the row.
    fn bind(&self, number: usize, (id, row): (u64, &[Value]), joined: &mut JoinedRow) -> bool {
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

    /// For an outer join, extends `joined` with the sides that `links` lead to from `side`, and
    /// calls `on_row` with each result. The link back to the side `from` is skipped.
    fn extend_along(
        &self,
        side: usize,
        links: &[OuterLink],
        from: Option<usize>,
        joined: &mut JoinedRow,
        on_row: OnRow,
    ) {
        let Some((OuterLink { probe, is_optional }, rest)) = links.split_first() else {
            return on_row(joined);
        };
        let is_back = from == Some(probe.side);
        let mut is_found = false;
        if !is_back {
            self.probe(probe, joined, &mut |joined| {
                let onward = &self.join.links[probe.side];
                self.extend_along(probe.side, onward, Some(side), joined, &mut |joined| {
                    is_found = true;
                    self.extend_along(side, rest, from, joined, on_row);
                });
            });
        }
        if is_back || (!is_found && *is_optional) {
            self.extend_along(side, rest, from, joined, on_row);
        }
    }
}
