//! Named windows, and what all stores have in common: ids, indexes and the rules that hold them.

use std::collections::BTreeSet;

use portent_event::{EventType, Field, Schema};
use portent_plan::{
    DataWindows, Expr, Input, Insert, InsertTarget, MatchSpec, Op, OutputSpec, Store, StoreKind,
    StoreRef, StreamSelector, WindowSpec,
};

use super::scope::Scope;
use super::subquery::Planned;
use super::table::Table;
use super::{Check, Checker, Draft, all};
use crate::diagnostic::{Diagnostic, Span};
use crate::syntax::ast::{Name, NamedWindow, Statement, WindowFields};

/// Each is kept up for every row.
const MAX_INDEXES: usize = 64;

/// A named window or a table.
pub(super) struct Named<'a> {
    pub(super) ty: EventType,
    pub(super) store: StoreRef,
    pub(super) context: Option<&'a str>,
    pub(super) is_batch: bool,
    pub(super) table: Option<Table>,
}

#[derive(Default)]
pub(super) struct Stores {
    /// By id.
    indexes: Vec<Vec<Vec<Expr>>>,
    pub(super) statement: Needs,
}

/// What the statement at hand has to do with stores.
#[derive(Default)]
pub(super) struct Needs {
    pub(super) reads: BTreeSet<usize>,
    pub(super) writes: BTreeSet<usize>,
    pub(super) subqueries: Vec<Planned>,
    /// The rules that must come before its own, each with its label.
    helpers: Vec<(String, Draft)>,
    helper_count: usize,
}

/// A row for each of a store's.
pub(super) fn every_field(fields: &[Field]) -> OutputSpec {
    let value = |(slot, field): (usize, &Field)| Expr::leaf(Op::Field(slot), field.ty.clone());
    OutputSpec::plain(fields.to_vec(), fields.iter().enumerate().map(value).collect())
}

impl<'a> Checker<'a> {
    pub(super) fn named(&self, ty: EventType) -> Option<&Named<'a>> {
        self.named.iter().find(|named| named.ty == ty)
    }

    /// The number of a store's index with these keys.
    pub(super) fn index_on(&self, store: &StoreRef, keys: Vec<Expr>, span: Span) -> Check<usize> {
        let indexes = &mut self.stores.borrow_mut().indexes[store.id];
        if let Some(known) = indexes.iter().position(|known| *known == keys) {
            return Ok(known);
        } else if indexes.len() == MAX_INDEXES {
            let message = format!("rows may be looked up by {MAX_INDEXES} different keys at most");
            let error = Diagnostic::error("limit", span, message);
            return Err(self.report(error.help("look them up by a key that is in use")));
        }
        indexes.push(keys);
        Ok(indexes.len() - 1)
    }

    pub(super) fn add_helpers(&mut self, owner: &str, span: Span) -> Check<()> {
        for (label, draft) in std::mem::take(&mut self.stores.get_mut().statement.helpers) {
            self.push_hidden(format!("{owner}#{label}"), draft, span)?;
        }
        Ok(())
    }

    /// Adds a rule that stands for no rule of the file's.
    pub(super) fn add_hidden(&mut self, name: String, draft: Draft, span: Span) -> Check<()> {
        self.add_helpers(&name, span)?;
        self.push_hidden(name, draft, span)
    }

    fn push_hidden(&mut self, mut name: String, draft: Draft, span: Span) -> Check<()> {
        while !self.rule_names.insert(name.clone()) {
            name.push('_');
        }
        let rule = draft.into_rule(name);
        self.spend_on_copies(&rule, span)?;
        self.rules.push(rule);
        self.hidden_rules += 1;
        Ok(())
    }

    /// Ends a statement, whose rules are those from the `first` on.
    pub(super) fn tie_rules(&mut self, first: usize) {
        let Needs { reads, writes, .. } = std::mem::take(&mut self.stores.get_mut().statement);
        for rule in &mut self.rules[first..] {
            (rule.stores.reads, rule.stores.writes) = (reads.clone(), writes.clone());
        }
    }

    /// Gives each store what its users have asked of it.
    pub(super) fn complete_stores(&mut self) {
        let read = BTreeSet::from_iter(self.rules.iter().flat_map(|r| &r.inputs).map(|i| i.ty));
        for rule in &mut self.rules {
            let Some(store) = &mut rule.stores.own else { continue };
            store.indexes = std::mem::take(&mut self.stores.get_mut().indexes[store.id]);
            // Patterns and `on` statements take a named window's new rows as events.
            let named = self.named.iter().find(|named| named.store.id == store.id);
            let ty = named.map(|named| named.ty).filter(|ty| read.contains(ty));
            rule.output.insert = ty.map(|ty| Insert { streams: StreamSelector::Insert, ty });
        }
    }

    pub(super) fn named_window(
        &mut self,
        statement: &'a Statement,
        window: &'a NamedWindow,
    ) -> Check<()> {
        let NamedWindow { name, windows, fields } = window;
        let fields = match fields {
            WindowFields::Declared(fields) => self.declared_fields(fields, name.span)?,
            WindowFields::Selected(columns, like) => {
                let mut scope = Scope::without_context(self, statement);
                scope.enter_stream(like)?;
                let columns = scope.columns(columns)?;
                scope.output(columns, None)?.columns
            }
        };
        let ty = self.declare_rows(name, fields)?;
        let mut scope = Scope::new(self, statement)?;
        if windows.parts.is_empty() {
            let message = "a named window must say which rows it holds".to_owned();
            let help = format!("write `{}#keepall`, or another window", name.text);
            return scope.fail("window-required", name.span, message, &help);
        }
        scope.event = Some((ty, None));
        let windows = scope.windows(windows)?;
        let is_batch = windows.batch().is_some();
        let (store, draft) =
            scope.named_store(name, StoreKind::NamedWindow, scope.fields(ty), windows);
        let context = statement.context.as_ref().map(|context| context.text.as_str());
        self.named.push(Named { ty, store, context, is_batch, table: None });
        self.add_hidden(format!("window:{}", name.text), draft, statement.keyword)
    }

    /// The type of a named window's or a table's rows.
    pub(super) fn declare_rows(&mut self, name: &Name, fields: Vec<Field>) -> Check<EventType> {
        if self.schemas.find(&name.text).is_some() {
            return Err(self.duplicate("an event type", name));
        }
        let ty = self.schemas.add(Schema::new(&name.text, fields));
        self.schemas.mark_derived(ty);
        Ok(ty)
    }

    /// Every lookup gets the index that it needs anyway.
    pub(super) fn index(&self, store: &Name, fields: &[Name]) -> Check<()> {
        let ty = self.store_called(store)?.ty;
        all(fields.iter().map(|field| self.field_slot(ty, &field.text, field.span))).map(drop)
    }

    pub(super) fn store_called(&self, name: &Name) -> Check<&Named<'a>> {
        self.named(self.event_type(name)?).ok_or_else(|| {
            let message = format!("`{}` is neither a named window nor a table", name.text);
            let help =
                format!("keep its events in one: `create window W#keepall as {};`", name.text);
            self.report(Diagnostic::error("type-mismatch", name.span, message).help(help))
        })
    }
}

impl Scope<'_, '_> {
    /// One with a state for each partition of the statement's context.
    pub(super) fn new_store(&self, label: String) -> StoreRef {
        let indexes = &mut self.checker.stores.borrow_mut().indexes;
        indexes.push(Vec::new());
        let scope = self.context.map_or(0, |context| context.keys.len());
        StoreRef { id: indexes.len() - 1, label, scope }
    }

    /// A store that only other statements put rows in.
    pub(super) fn named_store(
        &self,
        name: &Name,
        kind: StoreKind,
        fields: &[Field],
        windows: DataWindows,
    ) -> (StoreRef, Draft) {
        let store = self.new_store(name.text.clone());
        let stage = WindowSpec { width: fields.len(), windows, ..WindowSpec::default() };
        let mut draft = self.draft(Vec::new(), MatchSpec::Stream, stage, every_field(fields));
        draft.ties.own = Some(Store { id: store.id, kind, indexes: Vec::new() });
        self.place_store(&mut draft);
        (store, draft)
    }

    /// A store for the statement's own use.
    pub(super) fn helper(
        &self,
        kind: StoreKind,
        inputs: Vec<Input>,
        source: MatchSpec,
        stage: WindowSpec,
    ) -> StoreRef {
        let label = (self.checker.stores.borrow().statement.helper_count + 1).to_string();
        let store = self.new_store(label.clone());
        let per_group = kind == StoreKind::AggregateTable;
        let mut draft =
            self.draft(inputs, source, stage, OutputSpec { per_group, ..every_field(&[]) });
        draft.ties.own = Some(Store { id: store.id, kind, indexes: Vec::new() });
        self.place_store(&mut draft);
        let needs = &mut self.checker.stores.borrow_mut().statement;
        needs.helpers.push((label, draft));
        needs.helper_count += 1;
        needs.reads.insert(store.id);
        store
    }

    /// Records that the statement reads a store of the given context, if it may.
    pub(super) fn reach(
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
        self.checker.stores.borrow_mut().statement.reads.insert(store.id);
        Ok(store.clone())
    }

    pub(super) fn will_change(&self, store: &StoreRef) {
        self.checker.stores.borrow_mut().statement.writes.insert(store.id);
    }

    /// Where rows of this type go.
    pub(super) fn target(&self, ty: EventType, span: Span) -> Check<InsertTarget> {
        let named = self.checker.named(ty);
        let store = named.map(|named| self.reach(&named.store, named.context, span)).transpose()?;
        store.iter().for_each(|store| self.will_change(store));
        Ok(InsertTarget { ty, store })
    }
}
