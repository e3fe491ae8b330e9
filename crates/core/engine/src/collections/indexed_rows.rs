//! One key's rows in a store, with hash indexes.
//!
//! A *change* is a set of added and removed rows. It stays *uncommitted* while joins run on it, and
//! until then the rows can be read both as they were before it and as they are after it.

use std::collections::{BTreeMap, VecDeque};

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;
use portent_event::Value;
use serde::{Deserialize, Serialize};

use super::keyed::Key;
use super::rows::{SharedRow, rows_bytes};

/// The approximate bytes that each row adds to the map of rows, and to each index.
const BYTES_PER_ENTRY: usize = 96;

/// Maps each index key to the ids of the rows that have it, in ascending order.
type HashIndex = HashMap<Key, VecDeque<u64>>;

/// One key's rows in a store, with their hash indexes and their uncommitted change.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct IndexedRows {
    /// The rows by id. Ids increase in arrival order.
    rows: BTreeMap<u64, StoredRow>,

    /// One hash table for each of the store's indexes. An index without columns stays empty.
    #[serde(skip)]
    indexes: Vec<HashIndex>,
    /// The ids of the rows that the uncommitted change adds. Empty between records.
    #[serde(skip)]
    entered: Vec<u64>,
    /// The ids of the rows that the uncommitted change removes. Empty between records.
    #[serde(skip)]
    left: Vec<u64>,
    /// Whether the key of these rows is already on the store's list of keys to commit.
    #[serde(skip)]
    is_dirty: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredRow {
    row: SharedRow,
    /// Whether the uncommitted change removes this row.
    #[serde(skip)]
    has_left: bool,
}

/// Computes a row's key in one index.
pub(crate) trait IndexKey {
    /// The row's key in this index. `None` for an index without columns, which holds nothing.
    fn key_of(&self, row: &[Value]) -> Option<Key>;
}

impl IndexedRows {
    pub(crate) fn reindex(&mut self, indexes: &[impl IndexKey]) {
        self.indexes = vec![HashMap::new(); indexes.len()];
        for (id, StoredRow { row, .. }) in &self.rows {
            Self::index(&mut self.indexes, indexes, *id, row);
        }
    }

    /// Adds one row to each of the hash tables.
    fn index(tables: &mut [HashIndex], indexes: &[impl IndexKey], id: u64, row: &[Value]) {
        for (table, keys) in tables.iter_mut().zip(indexes) {
            keys.key_of(row).into_iter().for_each(|it| table.entry(it).or_default().push_back(id));
        }
    }

    /// Adds a row, as part of the uncommitted change.
    pub(crate) fn enter(&mut self, id: u64, row: SharedRow, indexes: &[impl IndexKey]) {
        // Create any missing hash tables. They are not saved, and a restore rebuilds them only for
        // the keys in use, so a new key that reuses a removed key's `IndexedRows` may have none.
        self.indexes.resize_with(indexes.len(), HashMap::new);
        Self::index(&mut self.indexes, indexes, id, &row);
        self.rows.insert(id, StoredRow { row, has_left: false });
        self.entered.push(id);
    }

    /// Marks a row as removed by the uncommitted change.
    pub(crate) fn leave(&mut self, id: u64) {
        if self.rows.get_mut(&id).is_some_and(|held| !std::mem::replace(&mut held.has_left, true)) {
            self.left.push(id);
        }
    }

    /// Makes the uncommitted change final. With `keeps_nothing`, for a store that retains no rows,
    /// the added rows are dropped too.
    pub(crate) fn commit(&mut self, indexes: &[impl IndexKey], keeps_nothing: bool) {
        self.is_dirty = false;
        for id in self.left.drain(..).chain(self.entered.drain(..).filter(|_| keeps_nothing)) {
            let Some(StoredRow { row, .. }) = self.rows.remove(&id) else { continue };
            for (table, keys) in self.indexes.iter_mut().zip(indexes) {
                let Some(key) = keys.key_of(&row) else { continue };
                let Entry::Occupied(mut ids) = table.entry(key) else { continue };
                let position = ids.get().partition_point(|other| *other < id);
                ids.get_mut().remove(position);
                if ids.get().is_empty() {
                    ids.remove();
                }
            }
        }
    }

    /// Marks the rows as needing a commit. Returns false if they were already marked.
    pub(crate) fn mark_dirty(&mut self) -> bool {
        !std::mem::replace(&mut self.is_dirty, true)
    }

    /// Whether the uncommitted change adds or removes any row.
    pub(crate) fn has_changed(&self) -> bool {
        !(self.entered.is_empty() && self.left.is_empty())
    }

    /// The rows that the uncommitted change adds (if `entering`) or removes (if not).
    pub(crate) fn moved(&self, entering: bool) -> impl ExactSizeIterator<Item = (u64, &[Value])> {
        let ids = if entering { &self.entered } else { &self.left };
        ids.iter().map(|id| (*id, &*self.rows[id].row))
    }

    /// Whether the uncommitted change adds (if `entering`) or removes (if not) this row.
    pub(crate) fn has_moved(&self, id: u64, entering: bool) -> bool {
        if entering {
            self.entered.first().is_some_and(|first| id >= *first)
        } else {
            self.rows.get(&id).is_some_and(|held| held.has_left)
        }
    }

    /// The row with this id. `None` if it is absent, or the uncommitted change removes it.
    pub(crate) fn row(&self, id: u64) -> Option<&[Value]> {
        self.rows.get(&id).filter(|held| !held.has_left).map(|held| &*held.row)
    }

    /// The rows that have `key` in an index, oldest first. An empty key finds all rows. `is_after`
    /// chooses between the rows after the uncommitted change and those before it.
    pub(crate) fn find<'s>(
        &'s self,
        index: usize,
        key: &[Value],
        is_after: bool,
    ) -> impl DoubleEndedIterator<Item = (u64, &'s [Value])> + use<'s> {
        let all = key.is_empty().then(|| self.rows.iter());
        let ids = all.is_none().then(|| self.indexes.get(index)?.get(key)).flatten();
        let some = ids.into_iter().flatten().map(|id| (id, &self.rows[id]));
        let is_seen = move |(id, held): &(&u64, &StoredRow)| {
            if is_after { !held.has_left } else { !self.has_moved(**id, true) }
        };
        all.into_iter().flatten().chain(some).filter(is_seen).map(|(id, held)| (*id, &*held.row))
    }

    /// The id of the newest row that has `key` in an index, after the uncommitted change.
    pub(crate) fn newest_with(&self, index: usize, key: &[Value]) -> Option<u64> {
        self.find(index, key, true).next_back().map(|(id, _)| id)
    }

    /// The id of the oldest row, after the uncommitted change.
    pub(crate) fn oldest(&self) -> Option<u64> {
        self.find(0, &[], true).next().map(|(id, _)| id)
    }

    pub(crate) fn len(&self) -> usize {
        self.rows.len() - self.left.len()
    }

    /// Whether there are no rows and no commit is pending, so that the key can be dropped.
    pub(crate) fn is_idle(&self) -> bool {
        self.rows.is_empty() && !self.is_dirty
    }

    /// The approximate size, extrapolated from the newest row.
    pub(crate) fn bytes(&self) -> usize {
        let entries = self.rows.len() * BYTES_PER_ENTRY * (1 + self.indexes.len());
        entries + rows_bytes(self.rows.values().map(|held| &*held.row))
    }
}
