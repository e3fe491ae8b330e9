//! What a running rule can read of the stores: named windows, tables, variables and join inputs.

use std::cell::Cell;

use portent_event::Value;
use portent_plan::StoreRef;

use crate::aggregate::AccumulatorState;
use crate::collections::IndexedRows;

/// Read access to the stores' contents. The scheduler implements it by asking the rule that holds
/// each store.
pub(crate) trait StoreAccess {
    /// A store's rows under one of its keys.
    fn rows(&self, store: &StoreRef, key: &[Value]) -> Option<&IndexedRows>;

    /// The accumulators of one group of an aggregate table.
    fn group(&self, store: usize, key: &[Value], group: &[Value]) -> Option<&[AccumulatorState]>;

    /// Whether readers may see the store's uncommitted change. A named window hides its change
    /// until every rule has handled the current event.
    fn is_published(&self, store: &StoreRef) -> bool;
}

/// The work that a rule may still do in reading stores. Once either limit runs out, lookups find
/// nothing, and the rule is suspended.
pub(crate) struct StoreAllowance {
    /// How many more rows the rule may scan.
    pub(crate) rows: Cell<usize>,
    /// How many more bytes of joined rows the rule may build. `None` once that is exceeded.
    pub(crate) bytes: Cell<Option<usize>>,
}

/// One rule's access to the stores.
#[derive(Clone, Copy)]
pub(crate) struct StoreView<'a> {
    pub(crate) access: &'a dyn StoreAccess,
    pub(crate) allowance: &'a StoreAllowance,
    /// The stored row that the innermost subquery or table lookup is currently examining.
    pub(crate) found: &'a [Value],
    /// While a context partition is being ended, the fields of the event that ends it.
    pub(crate) ending: &'a [Value],
}

/// Whether a store is read as it is before its uncommitted change, or after it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum StoreVersion {
    /// Reads the store as it was before the change.
    Before,
    /// Reads the store as it is after the change.
    After,
    /// Reads the store after the change if the change [is published](StoreAccess::is_published),
    /// and otherwise before it.
    Published,
}

impl StoreAllowance {
    pub(crate) fn new(rows: usize, bytes: usize) -> Self {
        Self { rows: Cell::new(rows), bytes: Cell::new(Some(bytes)) }
    }

    pub(crate) fn charge_bytes(&self, bytes: usize) {
        self.bytes.set(self.bytes.get().and_then(|left| left.checked_sub(bytes)));
    }

    /// Whether either limit has run out, so that a lookup may have missed rows.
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
    pub(crate) fn new(access: &'a dyn StoreAccess, allowance: &'a StoreAllowance) -> Self {
        Self { access, allowance, found: &[], ending: &[] }
    }

    pub(crate) fn rows(&self, store: &StoreRef, key: &[Value]) -> Option<&'a IndexedRows> {
        self.access.rows(store, &key[..store.key_prefix_len])
    }

    /// The store's rows, if they have an uncommitted change that readers may see. A join runs on
    /// that change.
    pub(crate) fn changes(&self, store: &StoreRef, key: &[Value]) -> Option<&'a IndexedRows> {
        self.rows(store, key).filter(|rows| rows.has_changed() && self.access.is_published(store))
    }

    /// The rows whose key in the store's index number `index` is `wanted`, each with its id. An
    /// empty `wanted` finds all rows.
    pub(crate) fn find(
        &self,
        store: &StoreRef,
        key: &[Value],
        index: usize,
        wanted: &[Value],
        version: StoreVersion,
    ) -> impl Iterator<Item = (u64, &'a [Value])> + use<'a> {
        let is_after = version == StoreVersion::After
            || (version == StoreVersion::Published && self.access.is_published(store));
        let rows = self.rows(store, key).map(|rows| rows.find(index, wanted, is_after));
        let allowance = self.allowance;
        rows.into_iter().flatten().take_while(|_| allowance.charge_row())
    }
}
