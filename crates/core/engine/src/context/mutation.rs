//! Changes that rules ask of stores. The scheduler applies them once the rule has returned.

use portent_event::{EventType, Value};
use portent_plan::StoreRef;

use crate::collections::Key;

pub(crate) enum StoreMutation {
    Edit(StoreEdit),
    /// A row for `insert into`, with its type.
    Insert(StoreEdit, EventType),
    /// The edit adds a whole row, of which only these columns count if its key has one already.
    Upsert(StoreEdit, Vec<usize>),
    /// With whether the partition gets the event at hand.
    Begin(StoreEdit, bool),
    /// With the fields of the event that ends it.
    End(StoreEdit, Vec<Value>),
}

/// Removes rows of one key of a store, and then adds others.
pub(crate) struct StoreEdit {
    pub(crate) store: usize,
    pub(crate) key: Key,
    pub(crate) removed: Vec<u64>,
    pub(crate) added: Vec<Vec<Value>>,
}

impl StoreEdit {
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
