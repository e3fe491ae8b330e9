//! Parses `create window`, `create table` and `create index` statements.

use super::{Parse, Parser};
use crate::diagnostic::Span;
use crate::syntax::ast::{Column, NamedWindow, StatementKind, TableColumn, WindowFields};

impl Parser<'_> {
    /// Parses what follows `create window`, such as `Latest#unique(key) as A`.
    pub(super) fn named_window(&mut self) -> Parse<StatementKind> {
        let (name, windows) = (self.name("the window's name")?, self.windows()?);
        self.eat("as");
        let fields = if self.at("(") {
            WindowFields::Declared(self.fields()?)
        } else if self.eat("select") {
            let columns = self.columns()?;
            self.expect("from")?;
            WindowFields::Selected(columns, self.filter()?)
        } else {
            WindowFields::Selected(vec![Column::Wildcard(None, Span::default())], self.filter()?)
        };
        self.refuse(&[("insert", "filling a window from another as it is made")])?;
        Ok(StatementKind::Window(Box::new(NamedWindow { name, windows, fields })))
    }

    /// Parses what follows `create table`, such as `Totals(key string primary key, total
    /// sum(double))`.
    pub(super) fn table(&mut self) -> Parse<StatementKind> {
        let name = self.name("the table's name")?;
        self.eat("as");
        let columns = self.list(|p| {
            let (name, ty) = (p.name("a column's name")?, p.type_name()?);
            let mut arguments = p.optional_list(|p| {
                p.eat("distinct");
                if p.eat("*") { Ok(ty.name.clone()) } else { p.scalar_type_name() }
            })?;
            p.refuse(&[("@", "whole events in a table")])?;
            let (argument, is_key) = (arguments.drain(..).next(), p.eat_all(&["primary", "key"]));
            Ok(TableColumn { name, ty, argument, is_key })
        })?;
        Ok(StatementKind::Table { name, columns })
    }

    /// Parses what follows `create index`, such as `ByKey on W(key, x btree)`.
    pub(super) fn index(&mut self) -> Parse<StatementKind> {
        self.name("the index's name")?;
        self.expect("on")?;
        let store = self.name("a named window or a table")?;
        let fields = self.list(|p| {
            let field = p.field_path()?;
            _ = p.eat("hash") || p.eat("btree");
            Ok(field)
        })?;
        Ok(StatementKind::Index { store, fields })
    }
}
