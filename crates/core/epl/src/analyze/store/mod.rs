//! Stores: creating them, recording which a statement uses, and adding their rules.

mod named_window;
pub(crate) mod registry;
mod table;

use std::collections::BTreeSet;

use portent_event::{EventType, Field, Schema};
use portent_plan::{
    DataWindows, Expr, Input, Insert, InsertTarget, MatchSpec, OutputSpec, Rule, Store, StoreKind,
    StoreRef, StreamSelector, WindowSpec,
};

use crate::analyze::store::registry::StoreUsage;
use crate::analyze::{Analyzer, Check, Environment, RulePlanner, StatementContext};
use crate::diagnostic::Span;
use crate::syntax::ast::Name;

/// The most indexes on one store. Each is updated for every row.
const MAX_INDEXES: usize = 64;

impl Analyzer<'_> {
    /// Called at the end of a statement. Records the stores that it reads and writes on each of its
    /// rules, which are `self.rules[first..]`.
    pub(crate) fn record_store_usage(&mut self, first: usize) {
        let StoreUsage { reads, writes, .. } =
            std::mem::take(&mut self.env.stores.get_mut().statement);
        for rule in &mut self.rules[first..] {
            (rule.stores.reads, rule.stores.writes) = (reads.clone(), writes.clone());
        }
    }

    /// Gives each store the indexes that lookups need. Also makes a named window emit its new rows
    /// as events, if any rule has them as an input.
    pub(crate) fn complete_stores(&mut self) {
        let read = BTreeSet::from_iter(self.rules.iter().flat_map(|r| &r.inputs).map(|i| i.ty));
        for rule in &mut self.rules {
            let Some(store) = &mut rule.stores.own else { continue };
            store.indexes = std::mem::take(&mut self.env.stores.get_mut().indexes[store.id]);
            // Patterns and `on` statements read a named window's new rows as a stream of events.
            let named = self.env.named_stores.iter().find(|named| named.store.id == store.id);
            let ty = named.map(|named| named.ty).filter(|ty| read.contains(ty));
            rule.output.insert = ty.map(|ty| Insert { streams: StreamSelector::Insert, ty });
        }
    }

    /// Declares the type of a named window's or a table's rows.
    pub(crate) fn declare_rows(&mut self, name: &Name, fields: Vec<Field>) -> Check<EventType> {
        if self.env.schemas.find(&name.text).is_some() {
            return Err(self.env.report_duplicate("an event type", name));
        }
        let ty = self.env.schemas.add(Schema::new(&name.text, fields));
        self.env.schemas.mark_derived(ty);
        Ok(ty)
    }

    /// Checks `create index`. It has no effect, since lookups get their indexes automatically.
    pub(crate) fn create_index(&self, store: &Name, fields: &[Name]) -> Check<()> {
        let ty = self.env.find_store(store)?.ty;
        self.env.key_slots(ty, fields).map(drop)
    }
}

impl StatementContext<'_, '_> {
    /// Registers a new store. If the statement is in a context, the store has separate rows for
    /// each context partition.
    fn new_store(&self, label: String) -> StoreRef {
        let indexes = &mut self.env.stores.borrow_mut().indexes;
        indexes.push(Vec::new());
        let key_prefix_len = self.context.map_or(0, |context| context.keys.len());
        StoreRef { id: indexes.len() - 1, label, key_prefix_len }
    }

    /// Records that the statement reads a store. Fails if the store belongs to a context, `home`,
    /// that the statement is not in.
    pub(crate) fn record_read(
        &self,
        store: &StoreRef,
        home: Option<&str>,
        span: Span,
    ) -> Check<StoreRef> {
        if let Some(home) = home.filter(|home| self.context.is_none_or(|own| own.name != *home)) {
            let message = format!("`{}` belongs to the context `{home}`", store.label);
            let help = format!("put `context {home}` before this statement");
            return self.fail("unknown-context", span, message, &help);
        }
        self.env.stores.borrow_mut().statement.reads.insert(store.id);
        Ok(store.clone())
    }

    pub(crate) fn record_write(&self, store: &StoreRef) {
        self.env.stores.borrow_mut().statement.writes.insert(store.id);
    }

    /// Resolves the target of `insert into`: the named window or table of type `ty`, which is
    /// recorded as read and written, or else a stream of events.
    pub(crate) fn insert_target(&self, ty: EventType, span: Span) -> Check<InsertTarget> {
        let named = self.env.named_store(ty);
        let store =
            named.map(|named| self.record_read(&named.store, named.context, span)).transpose()?;
        store.iter().for_each(|store| self.record_write(store));
        Ok(InsertTarget { ty, store })
    }
}

impl RulePlanner<'_, '_> {
    /// Creates the store of a named window, a table, a variable or a context, and plans the rule
    /// that holds it. That rule has no inputs: other rules write the rows.
    pub(crate) fn named_store_rule(
        &self,
        name: &Name,
        kind: StoreKind,
        fields: &[Field],
        windows: DataWindows,
    ) -> (StoreRef, Rule) {
        let store = self.cx.new_store(name.text.clone());
        let windowing = WindowSpec { width: fields.len(), windows, ..WindowSpec::default() };
        let mut draft =
            self.draft(Vec::new(), MatchSpec::Stream, windowing, OutputSpec::of_fields(fields));
        draft.stores.own = Some(Store { id: store.id, kind, indexes: Vec::new() });
        self.placer().place_store(&mut draft);
        (store, draft)
    }

    /// Creates a store for the statement's own use, with a helper rule that holds it.
    pub(crate) fn helper_store(
        &self,
        kind: StoreKind,
        inputs: Vec<Input>,
        matching: MatchSpec,
        windowing: WindowSpec,
    ) -> StoreRef {
        let label = (self.cx.env.stores.borrow().statement.helper_count + 1).to_string();
        let store = self.cx.new_store(label.clone());
        let per_group = kind == StoreKind::AggregateTable;
        let output = OutputSpec { per_group, ..OutputSpec::default() };
        let mut draft = self.draft(inputs, matching, windowing, output);
        draft.stores.own = Some(Store { id: store.id, kind, indexes: Vec::new() });
        self.placer().place_store(&mut draft);
        let usage = &mut self.cx.env.stores.borrow_mut().statement;
        usage.helpers.push((label, draft));
        usage.helper_count += 1;
        usage.reads.insert(store.id);
        store
    }
}

impl Environment<'_> {
    /// Returns the number of the store's index on these keys, adding the index if it is new.
    pub(crate) fn index_on(&self, store: &StoreRef, keys: Vec<Expr>, span: Span) -> Check<usize> {
        let indexes = &mut self.stores.borrow_mut().indexes[store.id];
        if let Some(known) = indexes.iter().position(|known| *known == keys) {
            return Ok(known);
        } else if indexes.len() == MAX_INDEXES {
            let message = format!("rows may be looked up by {MAX_INDEXES} different keys at most");
            return self.fail("limit", span, message, "look them up by a key that is in use");
        }
        indexes.push(keys);
        Ok(indexes.len() - 1)
    }
}
