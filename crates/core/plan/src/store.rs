//! Rows that one rule holds for others.
//!
//! A named window, a table, a variable that is set, the partitions of a context, and each stream of
//! a join or a subquery is a rule of its own, which comes before those that use it. So each has the
//! keys, timers, budget and checkpoint of any rule.

use std::collections::BTreeSet;

use portent_event::{EventType, Value};
use serde::Serialize;

use super::{AccumulatorSpec, AggregateFunction, Expr, Rule, StreamSelector};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StoreRef {
    /// Tells it from the program's other stores. An edit may change that, but not its label.
    #[serde(skip)]
    pub id: usize,
    pub label: String,
    /// How many parts of a user's key choose the store's own.
    pub scope: usize,
}

#[derive(Clone, Debug)]
pub struct Store {
    pub id: usize,
    pub kind: StoreKind,
    /// The keys by which its rows are looked up.
    pub indexes: Vec<Vec<Expr>>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum StoreKind {
    /// A stream of a join. The join hears of a change once all of its streams have had the event.
    JoinInput,
    /// Likewise, but its rows are not kept.
    Unidirectional,
    /// Its readers hear of a change once every rule has had the event. So are rows inserted.
    NamedWindow,
    /// A change shows at once. Variables and the streams of subqueries are also of this kind.
    Table,
    /// It has no rows, but its groups' aggregates can be read.
    AggregateTable,
    /// Each row is a partition of a context, whose key is the store's, the row's id and the row.
    Context(ContextSpec),
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ContextSpec {
    /// The partitions that begin with the store, and again as soon as they end.
    pub at_once: Vec<Vec<Value>>,
    /// Where the rows hold their start, and then their end if their length in ms is fixed.
    pub times: usize,
    pub length_ms: Option<i64>,
    /// Whether what begins partitions starts over when one ends.
    pub restarts: bool,
    /// Whether it is `partition by`.
    pub is_keyed: bool,
}

/// A rule's part in stores.
#[derive(Clone, Debug, Default)]
pub struct StoreDeps {
    /// The one that it is.
    pub own: Option<Store>,
    /// The partitions for each of which it has a state.
    pub context: Option<StoreRef>,
    /// Those that its statement reads, and those that it changes.
    pub reads: BTreeSet<usize>,
    pub writes: BTreeSet<usize>,
    /// The table whose rows are its groups, with the slots of their key.
    pub aggregates_into: Option<(usize, Vec<usize>)>,
}

/// What a rule's results do to a store.
#[derive(Clone, Debug)]
pub enum Write {
    Insert(InsertTarget, StreamSelector),
    /// Sets these columns of a table's row, whose key is in the first of them. A new row starts
    /// from the default.
    Upsert {
        table: StoreRef,
        columns: Vec<usize>,
        default: Vec<Value>,
    },
    /// Begins a partition, which may or may not get the event at hand.
    Begin {
        context: StoreRef,
        sees_event: bool,
    },
    /// Ends the partition that it runs in. The result is what the partition's rules see of its end.
    End(StoreRef),
}

/// Where a new row goes.
#[derive(Clone, Debug, Serialize)]
pub struct InsertTarget {
    #[serde(skip)]
    pub ty: EventType,
    /// With none, it is an event.
    pub store: Option<StoreRef>,
}

/// Finds rows by an index. Its arguments are the key, a condition on each row, and what the form
/// takes.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Lookup {
    pub store: StoreRef,
    #[serde(skip)]
    pub index: usize,
    pub keys: usize,
    /// Whether a key with a null in it finds anything.
    pub finds_null: bool,
    pub form: LookupForm,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum LookupForm {
    Exists,
    /// A value of the only row, or else a default.
    Only,
    /// A value of each row.
    List,
    /// An aggregate of the rows. `first` and `last` take their index.
    Aggregate(AccumulatorSpec, AggregateFunction),
    /// The same, from a lane of the group that a [`StoreKind::Tally`] has for the key.
    AggregateTable(usize, AccumulatorSpec, AggregateFunction),
}

impl StoreDeps {
    /// Every store that it has to do with.
    pub fn all(&self) -> impl Iterator<Item = usize> {
        let own = self.own.iter().map(|store| store.id);
        own.chain(self.reads.iter().chain(&self.writes).copied())
    }

    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }
}

impl Rule {
    /// Whether its events or its rows reach another rule directly.
    pub fn feeds(&self, reader: &Self) -> bool {
        let is = |rule: &Self, among: &BTreeSet<usize>| {
            rule.stores.own.as_ref().is_some_and(|store| among.contains(&store.id))
        };
        self.derived_types().any(|ty| reader.inputs.iter().any(|input| input.ty == ty))
            || is(self, &reader.stores.reads)
            || is(reader, &self.stores.writes)
    }

    pub fn derived_types(&self) -> impl Iterator<Item = EventType> {
        let merged = self.matching.as_join().into_iter().flat_map(|join| join.derived_types());
        self.output.insert.map(|insert| insert.ty).into_iter().chain(merged)
    }
}
