//! Parses the statements that begin with `on`, which act on each event of a triggering stream.

use portent_event::Type;
use portent_plan::StreamSelector;

use super::{Parse, Parser, hints};
use crate::syntax::ast::{
    Action, Assignment, Column, Expr, ExprKind, Filter, Insert, MergeBranch, Modify, Name, Select,
    Split, SplitBranch, StatementKind, Stream, StreamSource,
};

impl Parser<'_> {
    pub(super) fn on_statement(&mut self) -> Parse<StatementKind> {
        let (start, source) = (self.peek().span, self.stream_source()?);
        let mut trigger = Stream::new(source, self.span_since(start));
        trigger.is_unidirectional = true;
        if !self.at_any(&["set", "delete", "update", "merge"]) {
            trigger.set_alias(self.alias()?);
        }
        if self.eat("set") {
            let assignments = self.rest_of_statement(hints::SET, Self::assignments)?;
            Ok(StatementKind::Set(Box::new(trigger), assignments))
        } else if self.at("delete") || self.at("update") {
            self.rest_of_statement(hints::MODIFY, |p| p.delete_or_update(trigger))
        } else if self.eat("merge") {
            self.rest_of_statement(hints::MERGE, |p| p.merge(trigger))
        } else {
            self.rest_of_statement(hints::SPLIT, |p| p.select_or_split(trigger))
        }
    }

    /// Parses the named window or table that an `on` statement acts on, such as `Window as w`.
    fn target(&mut self) -> Parse<Stream> {
        let ty = self.name("a named window or a table")?;
        let span = ty.span;
        let alias = if self.at("set") { None } else { self.alias()? };
        Ok(Stream::new(StreamSource::Stream(Filter { ty, conditions: Vec::new(), alias }), span))
    }

    /// Parses the assignments after `set`, such as `a = 1, w.b = 2`.
    fn assignments(&mut self) -> Parse<Vec<Assignment>> {
        self.separated(",", |p| {
            let name = p.field_path()?;
            p.refuse(&[("(", "methods in `set`, such as `reset()`")])?;
            p.expect("=")?;
            Ok(Assignment { name, value: p.expr()? })
        })
    }

    fn delete_or_update(&mut self, trigger: Stream) -> Parse<StatementKind> {
        let is_delete = self.eat("delete");
        self.expect(if is_delete { "from" } else { "update" })?;
        let target = self.target()?;
        let action = if is_delete { Action::Delete } else { self.update()? };
        let target = Stream { on: self.after("where", Self::expr)?, ..target };
        let actions = vec![(action, None)];
        let branches = vec![MergeBranch { is_matched: true, condition: None, actions }];
        Ok(StatementKind::Modify(Box::new(Modify { trigger, target, branches, is_delete })))
    }

    /// Parses the `set …` part of an `update`.
    fn update(&mut self) -> Parse<Action> {
        self.expect("set")?;
        self.assignments().map(Action::Update)
    }

    /// Parses the rest of `on … merge`, after `merge`.
    fn merge(&mut self, trigger: Stream) -> Parse<StatementKind> {
        self.eat("into");
        let own = Name { text: self.peek().text.trim_matches('`').into(), span: self.peek().span };
        let (target, on) = (self.target()?, self.after("where", Self::expr)?);
        let mut target = Stream { on, keeps_unmatched: (true, false), ..target };
        let branches = if self.at("insert") {
            target.on =
                Some(Expr { kind: ExprKind::Literal(false.into(), Type::Bool), span: own.span });
            let actions = vec![self.action(&own, false)?];
            vec![MergeBranch { is_matched: false, condition: None, actions }]
        } else {
            self.expect("when")?;
            self.separated("when", |p| {
                let is_matched = !p.eat("not");
                p.expect("matched")?;
                let condition = p.after("and", Self::expr)?;
                p.expect("then")?;
                let actions = p.separated("then", |p| p.action(&own, is_matched))?;
                Ok(MergeBranch { is_matched, condition, actions })
            })?
        };
        Ok(StatementKind::Modify(Box::new(Modify { trigger, target, branches, is_delete: false })))
    }

    /// Parses one action of a `merge` branch, and its optional `where`. `own` is the name of the
    /// window or table that is merged into.
    fn action(&mut self, own: &Name, is_matched: bool) -> Parse<(Action, Option<Expr>)> {
        let action = if is_matched && self.eat("delete") {
            Action::Delete
        } else if is_matched && self.eat("update") {
            self.update()?
        } else {
            self.expect("insert")?;
            let insert = if self.at("into") {
                self.insert()?
            } else {
                let columns = self.optional_list(|p| p.name("a column's name"))?;
                Insert { streams: StreamSelector::Insert, ty: own.clone(), columns }
            };
            self.expect("select")?;
            Action::Insert(insert, self.columns()?)
        };
        Ok((action, self.after("where", Self::expr)?))
    }

    /// Parses `on … select … from`, or a split: an `on` statement that routes each event with
    /// `insert into` branches.
    fn select_or_split(&mut self, trigger: Stream) -> Parse<StatementKind> {
        let insert = self.after("insert", Self::insert)?;
        if !self.eat("select") {
            let any = "`select`, `insert`, `set`, `delete`, `update` or `merge`";
            return Err(self.expected(if insert.is_some() { "`select`" } else { any }));
        }
        let deletes = self.eat_all(&["and", "delete"]) || self.eat("delete");
        let (distinct, columns) = (self.eat("distinct"), self.columns()?);
        match insert {
            Some(insert) if !self.at("from") && !deletes && !distinct => {
                self.split(trigger.source, insert, columns).map(Box::new).map(StatementKind::Split)
            }
            insert => {
                self.expect("from")?;
                let mut select = Select::new(insert, columns, trigger);
                (select.deletes, select.distinct) = (Some(deletes), distinct);
                select.joined.push(self.target()?);
                self.clauses(select).map(StatementKind::Select)
            }
        }
    }

    /// Parses the rest of an `on` statement with `insert into` branches. The caller has parsed the
    /// first branch up to its `where`.
    fn split(
        &mut self,
        source: StreamSource,
        insert: Insert,
        columns: Vec<Column>,
    ) -> Parse<Split> {
        let mut branches =
            vec![SplitBranch { insert, columns, filter: self.after("where", Self::expr)? }];
        while let Some(insert) = self.after("insert", Self::insert)? {
            self.expect("select")?;
            let columns = self.columns()?;
            self.refuse(&[("from", "contained-event selection")])?;
            branches.push(SplitBranch {
                insert,
                columns,
                filter: self.after("where", Self::expr)?,
            });
        }
        let output_all = !self.eat_all(&["output", "first"]) && self.eat_all(&["output", "all"]);
        Ok(Split { source, branches, output_all })
    }
}
