//! What a rule sees of the stores before it, and the changes that it asks of them.

use std::cell::Cell;

use portent_event::{EventType, Value};
use portent_plan::{InsertTarget, StoreKind, StoreRef, StreamSelector, Write};

use super::Store;
use crate::aggregate::LaneState;
use crate::containers::Key;
use crate::output::Turn;
use crate::rule::Rule;
use crate::stage::ShelfState;

#[derive(Clone, Copy)]
pub(crate) struct Stores<'a> {
    pub(super) rules: &'a [Rule],
    /// By id.
    pub(super) stores: &'a [Store],
    /// Whether the named windows' changes are being passed on. Until then they do not show.
    pub(super) is_publishing: bool,
    /// How many more rows the rule may look at. Beyond that it finds none, and will be suspended.
    pub(super) allowance: &'a Cell<usize>,
    /// How many more bytes of joined rows it may build. None if it has needed more, to the same end.
    pub(super) room: &'a Cell<Option<usize>>,
    /// The row that a lookup has found.
    pub(crate) found: &'a [Value],
    /// While a partition ends, the fields of the event that ends it.
    pub(crate) ending: &'a [Value],
}

/// A store as it was before the change under way, or as it is after it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Moment {
    Before,
    After,
    /// After, but for a named window whose change has yet to be passed on.
    Published,
}

impl<'a> Stores<'a> {
    pub(crate) fn having_found(self, found: &'a [Value]) -> Self {
        Self { found, ..self }
    }

    pub(crate) fn occupy(&self, bytes: usize) {
        self.room.set(self.room.get().and_then(|room| room.checked_sub(bytes)));
    }

    /// Whether rows may have gone unfound.
    pub(crate) fn has_run_out(&self) -> bool {
        self.room.get().is_none() || self.allowance.get() == 0
    }

    fn holder(&self, store: &StoreRef) -> Option<&'a Rule> {
        self.rules.get(self.stores[store.id].rule)
    }

    fn is_published(&self, store: &StoreRef) -> bool {
        self.is_publishing || self.stores[store.id].kind != StoreKind::NamedWindow
    }

    pub(crate) fn shelf(&self, store: &StoreRef, key: &[Value]) -> Option<&'a ShelfState> {
        self.holder(store)?.shelf(&key[..store.scope])
    }

    /// The shelf, if it has a change to follow.
    pub(crate) fn changes(&self, store: &StoreRef, key: &[Value]) -> Option<&'a ShelfState> {
        self.shelf(store, key).filter(|shelf| shelf.has_changed() && self.is_published(store))
    }

    /// The rows that have `wanted` in an index, each with its id. With an empty key, all of them.
    pub(crate) fn find(
        &self,
        store: &StoreRef,
        key: &[Value],
        index: usize,
        wanted: &[Value],
        moment: Moment,
    ) -> impl Iterator<Item = (u64, &'a [Value])> + use<'a> {
        let is_after =
            moment == Moment::After || (moment == Moment::Published && self.is_published(store));
        let rows = self.shelf(store, key).map(|shelf| shelf.find(index, wanted, is_after));
        let Self { allowance, room, .. } = *self;
        rows.into_iter().flatten().take_while(|_| {
            room.get().is_some() && allowance.replace(allowance.get().saturating_sub(1)) > 0
        })
    }

    pub(crate) fn tally(
        &self,
        store: &StoreRef,
        key: &[Value],
        group: &[Value],
    ) -> Option<&'a [LaneState]> {
        self.holder(store)?.tally(&key[..store.scope], group)
    }
}

pub(crate) enum Order {
    Edit(Edit),
    /// A row for `insert into`, with its type.
    Insert(Edit, EventType),
    /// The edit adds a whole row, of which only these columns count if its key has one already.
    Upsert(Edit, Vec<usize>),
    /// With whether the partition gets the event at hand.
    Begin(Edit, bool),
    /// With the fields of the event that ends it.
    End(Edit, Vec<Value>),
}

/// Removes rows of one key of a store, and then adds others.
pub(crate) struct Edit {
    pub(super) store: usize,
    pub(super) key: Key,
    pub(crate) removed: Vec<u64>,
    pub(crate) added: Vec<Vec<Value>>,
}

impl Edit {
    /// `key` is that of the rule that asks.
    pub(crate) fn new(store: &StoreRef, key: &[Value]) -> Self {
        Self {
            store: store.id,
            key: key[..store.scope].into(),
            removed: Vec::new(),
            added: Vec::new(),
        }
    }

    pub(crate) fn removing(store: &StoreRef, key: &[Value], removed: Vec<u64>) -> Self {
        Self { removed, ..Self::new(store, key) }
    }

    pub(crate) fn adding(store: &StoreRef, key: &[Value], row: &[Value]) -> Self {
        Self { added: vec![row.to_vec()], ..Self::new(store, key) }
    }
}

impl Turn<'_> {
    pub(crate) fn insert(
        &mut self,
        InsertTarget { ty, store }: &InsertTarget,
        key: &[Value],
        row: &[Value],
    ) {
        match store {
            Some(store) => self.orders.push(Order::Insert(Edit::adding(store, key, row), *ty)),
            None => self.derived.push_event(self.now, *ty, row.iter().cloned()),
        }
    }

    /// Asks for what a result of this stream does to a store.
    #[inline(never)]
    pub(crate) fn write(
        &mut self,
        write: &Write,
        stream: StreamSelector,
        key: &[Value],
        values: &[Value],
    ) {
        let order = match write {
            Write::Insert(target, streams) if [stream, StreamSelector::Both].contains(streams) => {
                return self.insert(target, key, values);
            }
            Write::Insert(..) => return,
            Write::Upsert { table, columns, default } => {
                let mut edit = Edit::adding(table, key, default);
                columns
                    .iter()
                    .zip(values)
                    .for_each(|(slot, value)| edit.added[0][*slot] = value.clone());
                Order::Upsert(edit, columns.clone())
            }
            Write::Begin { context, sees_event } => {
                Order::Begin(Edit::adding(context, key, values), *sees_event)
            }
            Write::End(context) => {
                let id = key[context.scope].as_int().map(|id| id as u64);
                Order::End(Edit::removing(context, key, Vec::from_iter(id)), values.to_vec())
            }
        };
        self.orders.push(order);
    }
}
