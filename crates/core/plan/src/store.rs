//! Stores: rows that one rule holds for others.
//!
//! Each of these is compiled to a rule of its own, placed before the rules that use it: a named
//! window, a table, a variable that rules change, the partitions of a context, and each stream of a
//! join or a subquery. So each has the keys, timers, budget and checkpoint of any rule.

use std::collections::BTreeSet;

use portent_event::{EventType, Value};

use crate::expr::Expr;
use crate::expr::lookup::StoreRef;
use crate::output::StreamSelector;

/// The part of a rule that lets other rules look up its rows.
#[derive(Clone, Debug)]
pub struct Store {
    /// The store's number in the program.
    pub id: usize,
    /// What the store holds, and when its readers see a change.
    pub kind: StoreKind,
    /// The key of each hash index, as expressions on a stored row.
    pub indexes: Vec<Vec<Expr>>,
}

/// What a store holds, and when its readers see a change.
#[derive(Clone, Debug, PartialEq)]
pub enum StoreKind {
    /// One input stream of a join. The join sees a change only after all of its inputs have
    /// processed the event.
    JoinInput,
    /// The `unidirectional` input of a join: like `JoinInput`, but the rows are not kept.
    Unidirectional,
    /// A named window. Rows are inserted, and readers see the change, only after every rule has
    /// processed the event.
    NamedWindow,
    /// A table, whose changes are visible at once. Variables and the streams of subqueries are also
    /// of this kind.
    Table,
    /// Holds no rows, but the aggregates of its groups can be looked up.
    AggregateTable,
    /// Each row is a context partition. A partition's key consists of the enclosing context's key,
    /// the row's id and the row's values, in that order.
    Context(ContextSpec),
}

/// A context whose partitions start and end at run time, or one level of such a nested context.
#[derive(Clone, Debug, PartialEq)]
pub struct ContextSpec {
    /// A row for each context partition that exists from the start, and restarts whenever it ends.
    pub initial: Vec<Vec<Value>>,
    /// The slot with a partition's start time. If `length_ms` is set, the next has its end time.
    pub start_slot: usize,
    /// How long each partition lasts, if that is fixed.
    pub length_ms: Option<i64>,
    /// Whether the rules that begin partitions are restarted when a partition ends. True for a
    /// context that has one partition at a time.
    pub restarts: bool,
    /// Whether this level of the context is a `partition by`.
    pub is_keyed: bool,
}

/// The stores that a rule holds, reads and writes.
#[derive(Clone, Debug, Default)]
pub struct StoreDeps {
    /// The store that the rule holds, if the rule is itself a store.
    pub own: Option<Store>,
    /// The store that lists the context partitions, if the rule runs in a dynamic context.
    pub context: Option<StoreRef>,
    /// The ids of the stores that the rule's statement reads.
    pub reads: BTreeSet<usize>,
    /// The ids of the stores that the rule's statement changes.
    pub writes: BTreeSet<usize>,
    /// For `into table`, where each of the rule's groups is a row of a table: that table's id, and
    /// the slots of its primary key.
    pub aggregates_into: Option<(usize, Vec<usize>)>,
}

/// What a rule's results do to a store.
#[derive(Clone, Debug)]
pub enum Write {
    /// Inserts the rule's results as rows. The selector picks the insert stream, the remove stream
    /// or both.
    Insert(InsertTarget, StreamSelector),
    /// Updates a table's row, or inserts it if it is missing.
    Upsert {
        /// The table that is written to.
        table: StoreRef,
        /// The table's slot that each result column is written to. The key's columns come first.
        columns: Vec<usize>,
        /// The values that a new row starts with.
        default: Vec<Value>,
    },
    /// Begins a context partition. The rule's result becomes the partition's row in the context's
    /// store.
    Begin {
        /// The store that lists the context's partitions.
        context: StoreRef,
        /// Whether the new partition also gets the event that began it.
        sees_event: bool,
    },
    /// Ends the context partition that the rule runs in. The partition's other rules read the
    /// result through [`Op::TerminatingField`](crate::Op::TerminatingField).
    End(StoreRef),
}

/// Where an inserted row goes: into a store, or into the stream of a derived event type.
#[derive(Clone, Debug)]
pub struct InsertTarget {
    /// The row's type.
    pub ty: EventType,
    /// The named window or table. With `None`, the row is a derived event.
    pub store: Option<StoreRef>,
}

impl StoreDeps {
    /// The ids of all stores that the rule holds, reads or writes.
    pub fn all(&self) -> impl Iterator<Item = usize> {
        let own = self.own.iter().map(|store| store.id);
        own.chain(self.reads.iter().chain(&self.writes).copied())
    }

    /// Whether the rule uses no store.
    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }
}
