//! Changes that rules ask of stores. The scheduler applies them once the rule has returned.

use portent_event::{EventType, Value};
use portent_plan::StoreRef;

use crate::collections::Key;

/// One change that a rule asks of a store.
pub(crate) enum StoreMutation {
    /// Removes and adds rows directly.
    Edit(StoreEdit),
    /// Adds a row, of the given event type, for `insert into`.
    Insert(StoreEdit, EventType),
    /// Adds a row to a table. If a row with its primary key exists, only the columns at the given
    /// positions are updated.
    Upsert(StoreEdit, Vec<usize>),
    /// Begins a context partition. The flag says whether the partition gets the current event.
    Begin(StoreEdit, bool),
    /// Ends a context partition. The `Vec` has the fields of the event that ends it.
    End(StoreEdit, Vec<Value>),
}

/// An edit to a store's rows under one key: some rows are removed, and then others are added.
pub(crate) struct StoreEdit {
    /// The store's id.
    pub(crate) store: usize,
    pub(crate) key: Key,
    /// The ids of the rows to remove.
    pub(crate) removed: Vec<u64>,
    pub(crate) added: Vec<Vec<Value>>,
}

impl StoreEdit {
    /// An empty edit. `key` is the requesting rule's key, of which the store's key is a prefix.
    pub(crate) fn new(store: &StoreRef, key: &[Value]) -> Self {
        let key = key[..store.key_prefix_len].into();
        Self { store: store.id, key, removed: Vec::new(), added: Vec::new() }
    }

    pub(crate) fn removing(store: &StoreRef, key: &[Value], removed: Vec<u64>) -> Self {
        Self { removed, ..Self::new(store, key) }
    }

    pub(crate) fn adding(store: &StoreRef, key: &[Value], row: &[Value]) -> Self {
        Self { added: vec![row.to_vec()], ..Self::new(store, key) }
    }
}
