//! What a running rule can read of the stores: named windows, tables, variables and join inputs.

use std::cell::Cell;

use portent_event::Value;
use portent_plan::StoreRef;

use crate::aggregate::AccumulatorState;
use crate::collections::IndexedRows;

/// The stores' contents. The scheduler implements this over the rules that hold them.
pub(crate) trait StoreSource {
    /// A store's rows under one of its keys.
    fn rows(&self, store: &StoreRef, key: &[Value]) -> Option<&IndexedRows>;

    /// The accumulators of one group of an aggregate table.
    fn group(&self, store: usize, key: &[Value], group: &[Value]) -> Option<&[AccumulatorState]>;

    /// Whether readers may see the store's uncommitted change. A named window hides it until every
    /// rule has had the event.
    fn is_published(&self, store: &StoreRef) -> bool;
}

/// How much more a rule may do in the stores. Once either amount runs out, lookups find nothing,
/// and the rule is suspended.
pub(crate) struct StoreAllowance {
    /// Rows that it may still scan.
    pub(crate) rows: Cell<usize>,
    /// Bytes of joined rows that it may still build. `None` once it has needed more.
    pub(crate) bytes: Cell<Option<usize>>,
}

/// One rule's access to the stores.
#[derive(Clone, Copy)]
pub(crate) struct StoreView<'a> {
    pub(crate) source: &'a dyn StoreSource,
    pub(crate) allowance: &'a StoreAllowance,
    /// The row that the innermost lookup has found.
    pub(crate) found: &'a [Value],
    /// While a context partition ends, the fields of the event that ends it.
    pub(crate) ending: &'a [Value],
}

/// Whether a store is read as it is before its uncommitted change, or after it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StoreVersion {
    Before,
    After,
    /// After if the change [is published](StoreSource::is_published), and otherwise before.
    Published,
}

impl StoreAllowance {
    pub(crate) fn new(rows: usize, bytes: usize) -> Self {
        Self { rows: Cell::new(rows), bytes: Cell::new(Some(bytes)) }
    }

    pub(crate) fn charge_bytes(&self, bytes: usize) {
        self.bytes.set(self.bytes.get().and_then(|left| left.checked_sub(bytes)));
    }

    /// Whether a lookup may have missed rows because an amount ran out.
    pub(crate) fn is_exhausted(&self) -> bool {
        self.bytes.get().is_none() || self.rows.get() == 0
    }

    /// Charges for scanning one row. Returns false if the allowance has run out.
    fn charge_row(&self) -> bool {
        self.bytes.get().is_some() && self.rows.replace(self.rows.get().saturating_sub(1)) > 0
    }
}

// In these methods `key` is the reading rule's key, of which the store's own key is a prefix.
impl<'a> StoreView<'a> {
    pub(crate) fn new(source: &'a dyn StoreSource, allowance: &'a StoreAllowance) -> Self {
        Self { source, allowance, found: &[], ending: &[] }
    }

    pub(crate) fn rows(&self, store: &StoreRef, key: &[Value]) -> Option<&'a IndexedRows> {
        self.source.rows(store, &key[..store.key_prefix_len])
    }

    /// The store's rows, if they have a published change for a join to take.
    pub(crate) fn changes(&self, store: &StoreRef, key: &[Value]) -> Option<&'a IndexedRows> {
        self.rows(store, key).filter(|rows| rows.has_changed() && self.source.is_published(store))
    }

    /// The rows that have `wanted` in an index, each with its id. An empty `wanted` finds all rows.
    pub(crate) fn find(
        &self,
        store: &StoreRef,
        key: &[Value],
        index: usize,
        wanted: &[Value],
        version: StoreVersion,
    ) -> impl Iterator<Item = (u64, &'a [Value])> + use<'a> {
        let is_after = version == StoreVersion::After
            || (version == StoreVersion::Published && self.source.is_published(store));
        let rows = self.rows(store, key).map(|rows| rows.find(index, wanted, is_after));
        let allowance = self.allowance;
        rows.into_iter().flatten().take_while(|_| allowance.charge_row())
    }
}
