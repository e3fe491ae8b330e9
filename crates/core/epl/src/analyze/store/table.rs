//! Plans tables: `create table`, `into table`, and `Table[key].column`.

use std::collections::BTreeSet;

use portent_event::{Field, Type};
use portent_plan::{ExpiryPolicy, Expr, Op, OutputSpec, Rule, StoreKind, Write};

use crate::analyze::build::{field_value, null, row_value, single_window};
use crate::analyze::symbols::{DeclaredTable, NamedStore};
use crate::analyze::types::widens;
use crate::analyze::{Analyzer, Check, ExprChecker, RulePlanner, try_all};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{self, ExprKind, Name, Select, Statement, TableColumn};

/// The expressions that read a row's primary key. `key` has the indexes of the key's columns.
fn key_of(fields: &[Field], key: &[usize]) -> Vec<Expr> {
    key.iter().map(|&slot| field_value(slot, &fields[slot]).into_key()).collect()
}

fn key_names(fields: &[Field], key: &[usize]) -> String {
    Vec::from_iter(key.iter().map(|slot| &*fields[*slot].name)).join(", ")
}

impl<'a> Analyzer<'a> {
    pub(crate) fn create_table(
        &mut self,
        statement: &'a Statement,
        name: &Name,
        columns: &[TableColumn],
    ) -> Check<()> {
        self.env.refuse_extra_fields(columns.len(), name.span)?;
        self.env.refuse_duplicates("a column", columns.iter().map(|column| &column.name))?;
        let fields =
            try_all(columns.iter().map(|it| Ok(Field::new(&it.name.text, self.column_type(it)?))))?;
        let slots = |is: fn(&TableColumn) -> bool| {
            (0..columns.len()).filter(move |&slot| is(&columns[slot]))
        };
        let table = DeclaredTable {
            key: slots(|column| column.is_key).collect(),
            aggregates: slots(|column| column.argument.is_some()).collect(),
            written_aggregates: BTreeSet::new(),
            default: columns.iter().map(|column| is_count(column).then_some(0).into()).collect(),
        };
        let windows = single_window(ExpiryPolicy::FirstUnique(key_of(&fields, &table.key)));
        let (store, draft) =
            self.planner(statement)?.named_store_rule(name, StoreKind::Table, &fields, windows);
        let ty = self.declare_rows(name, fields)?;
        let context = statement.context.as_ref().map(|context| context.text.as_str());
        let named = NamedStore { ty, store, context, is_batch: false, table: Some(table) };
        self.env.named_stores.push(named);
        self.add_hidden(format!("table:{}", name.text), draft, statement.keyword)
    }

    fn column_type(&self, column: &TableColumn) -> Check<Type> {
        let Some(argument) = &column.argument else { return self.array_type(&column.ty) };
        let Name { text, span } = &column.ty.name;
        match text.to_lowercase().as_str() {
            _ if column.is_key => {
                let message = "an aggregate cannot be a key";
                self.env.fail("misplaced", *span, message, "remove `primary key`")
            }
            _ if is_count(column) => Ok(Type::Long),
            "avg" | "avedev" | "median" | "stddev" => Ok(Type::Double),
            "sum" | "min" | "max" | "minever" | "maxever" | "firstever" | "lastever" => {
                self.env.named_type(argument)
            }
            other => {
                let feature = format!("`{other}` in a table");
                Err(self.env.report(Diagnostic::unsupported(*span, &feature)))
            }
        }
    }

    /// Plans `into table`, as a rule that writes a group's aggregates to the table as they change.
    pub(crate) fn aggregate_into(
        &mut self,
        statement: &'a Statement,
        name: &Name,
        select: &'a Select,
    ) -> Check<()> {
        let mut planner = self.planner(statement)?;
        let mut draft = planner.select_unplaced(select)?;
        let (named, DeclaredTable { key, aggregates, written_aggregates: fed, default }) =
            planner.place_with_table(name, &mut draft)?;
        let Rule { windowing, output, .. } = &draft;
        let fields = &self.env.schemas[named.ty].fields;
        let wrong =
            |message: &str, help: &str| planner.cx.fail("arguments", name.span, message, help);
        let (mut columns, mut values) = (key.clone(), windowing.group_by.clone());
        let selected = output.columns.iter().zip(&output.values);
        for (column, value) in selected.filter(|(_, it)| matches!(it.op, Op::Aggregate { .. })) {
            let slot = self.env.field_slot(named.ty, &column.name, name.span)?;
            if !aggregates.contains(&slot) || !widens(&value.ty, &fields[slot].ty) {
                let (column, table) = (&column.name, &name.text);
                let message = format!("`{column}` is not an aggregate of this kind in `{table}`");
                return wrong(&message, "select what the table declares, as in `sum(x) as total`");
            } else if fed.contains(&slot) {
                let feature = "two statements for one aggregate of a table";
                let help = "`insert into` one stream from both, and aggregate that";
                return planner.cx.unsupported_with(name.span, feature, help);
            }
            columns.push(slot);
            values.push(value.clone().cast(&fields[slot].ty));
        }
        if columns.len() == key.len() {
            let help = "write `sum(x) as total`, or use `insert into`";
            return wrong("this selects no aggregate", help);
        }
        let written = Vec::from_iter(columns.iter().map(|slot| fields[*slot].clone()));
        let write = Some(Write::Upsert {
            table: named.store.clone(),
            columns: columns.clone(),
            default: default.clone(),
        });
        draft.output = OutputSpec { per_group: true, write, ..OutputSpec::plain(written, values) };
        (draft.forecast_spec, draft.text) = Default::default();

        let ty = named.ty;
        let tables = self.env.named_stores.iter_mut().filter(|named| named.ty == ty);
        tables
            .flat_map(|named| &mut named.table)
            .for_each(|table| table.written_aggregates.extend(&columns));
        let rule = self.name_feeder(name.text.clone());
        self.add_hidden(rule, draft, statement.keyword)
    }
}

impl<'c, 'a> RulePlanner<'c, 'a> {
    /// Checks an `into table` rule's `group by` against the table's primary key, and casts it to
    /// fit. Records the table's use, places the rule with it, and returns its store and columns.
    pub(crate) fn place_with_table(
        &self,
        name: &Name,
        draft: &mut Rule,
    ) -> Check<(&'c NamedStore<'a>, &'c DeclaredTable)> {
        let named = self.cx.env.find_store(name)?;
        let Some(table @ DeclaredTable { key, .. }) = &named.table else {
            let message = format!("`{}` is not a table", name.text);
            return self.cx.fail("arguments", name.span, message, "write `insert into`");
        };
        self.cx.record_write(&self.cx.record_read(&named.store, named.context, name.span)?);
        if self.cx.context.is_some() && named.context.is_none() {
            let feature = "`into table` for a table outside its context";
            let help = "`insert into` a stream here, and aggregate that outside the context";
            return self.cx.unsupported_with(name.span, feature, help);
        }
        let (windowing, fields) = (&mut draft.windowing, self.cx.fields(named.ty));
        let fits = |(value, slot): (&Expr, &usize)| widens(&value.ty, &fields[*slot].ty);
        if windowing.group_by.len() != key.len()
            || !windowing.rollup_levels.is_empty()
            || !windowing.group_by.iter().zip(key).all(fits)
        {
            let group_by_key = format!("group by values for ({})", key_names(fields, key));
            let help = if key.is_empty() { "remove it" } else { &group_by_key };
            let message = format!("`group by` does not give the key of `{}`", name.text);
            return self.cx.fail("arguments", name.span, message, help);
        }
        for (value, slot) in windowing.group_by.iter_mut().zip(key) {
            *value = value.clone().cast(&fields[*slot].ty).into_key();
        }
        draft.stores.aggregates_into = Some((named.store.id, key.clone()));
        self.placer().place_store(draft);
        Ok((named, table))
    }
}

impl ExprChecker<'_, '_> {
    /// Checks `Table[key].column`, or `Table.column` for a table with no key. `None` if `owner` is
    /// not a table.
    pub(crate) fn table_value(&mut self, owner: &ast::Expr, column: &Name) -> Check<Option<Expr>> {
        let (name, written) = match &owner.kind {
            ExprKind::Index(name, key) => (&name.kind, &key[..]),
            other => (other, &[][..]),
        };
        let (ExprKind::Name(name), env) = (name, self.cx.env) else { return Ok(None) };
        let named = env.named_stores.iter().find(|named| named.store.label == *name);
        let Some(named @ NamedStore { table: Some(table), .. }) = named else { return Ok(None) };
        let (fields, span) = (self.cx.fields(named.ty), owner.span);
        if written.len() != table.key.len() {
            let names = key_names(fields, &table.key);
            let key = if table.key.is_empty() { String::new() } else { format!("[{names}]") };
            let help = format!("write `{name}{key}.{}`", column.text);
            let message = format!("this is not the key of `{name}`");
            return self.cx.fail("arguments", span, message, &help);
        }
        let parts = written.iter().zip(&table.key);
        let key =
            try_all(parts.map(|(part, slot)| Ok(self.typed(part, &fields[*slot].ty)?.into_key())))?;
        let slot = env.field_slot(named.ty, &column.text, column.span)?;
        let store = self.cx.record_read(&named.store, named.context, span)?;
        let index = env.index_on(&store, key_of(fields, &table.key), span)?;
        Ok(Some(row_value(store, index, key, slot, null(&fields[slot].ty))))
    }
}

/// Whether a column is a `count` or a `countever`.
fn is_count(column: &TableColumn) -> bool {
    column.argument.is_some() && column.ty.name.text.to_lowercase().starts_with("count")
}
