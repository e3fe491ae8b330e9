//! `select` and its clauses.

use super::{Parse, Parser, hints};
use crate::plan::Streams;
use crate::syntax::ast::{Column, Expr, Grouping, Insert, Name, Select, Source, Window, WindowArg};

/// What opens a join. After `as`, these words are names.
const JOINS: [&str; 7] = [",", "join", "inner", "left", "right", "full", "unidirectional"];

impl Parser<'_> {
    /// What follows `insert`.
    pub(super) fn insert(&mut self) -> Parse<Insert> {
        let streams = self.streams();
        self.expect("into")?;
        let ty = self.name("an event type")?;
        Ok(Insert { streams, ty, columns: self.optional_list(|p| p.name("a column's name"))? })
    }

    /// What follows `select`.
    pub(super) fn select(&mut self, insert: Option<Insert>) -> Parse<Select> {
        let streams = self.streams();
        self.refuse(&[("distinct", "`select distinct`")])?;
        let columns = self.columns()?;
        self.expect("from")?;
        let mut source = self.source()?;
        let windows = self.windows()?;
        let alias = self.alias()?;
        if let Source::Stream(filter) = &mut source {
            filter.alias = alias;
        }
        let retain_union = self.eat_all(&["retain", "-", "union"]);
        self.eat_all(&["retain", "-", "intersection"]);
        self.refuse(&JOINS.map(|keyword| (keyword, "joins")))?;
        self.refuse(&[("match_recognize", "`match_recognize`")])?;
        let filter = self.after("where", Self::expr)?;
        let group_by = self.after("group", |p| {
            p.expect("by")?;
            p.separated(",", Self::grouping)
        })?;
        let having = self.after("having", Self::expr)?;
        self.refuse(&[
            ("output", "`output` clauses"),
            ("order", "`order by`"),
            ("limit", "`limit`"),
            ("for", "`for` delivery clauses"),
        ])?;
        let group_by = group_by.unwrap_or_default();
        Ok(Select {
            insert,
            streams,
            columns,
            source,
            windows,
            retain_union,
            filter,
            group_by,
            having,
        })
    }

    fn streams(&mut self) -> Streams {
        if self.eat("irstream") {
            Streams::Both
        } else if self.eat("rstream") {
            Streams::Remove
        } else {
            self.eat("istream");
            Streams::Insert
        }
    }

    pub(super) fn columns(&mut self) -> Parse<Vec<Column>> {
        self.separated(",", Self::column)
    }

    pub(super) fn column(&mut self) -> Parse<Column> {
        let start = self.peek().span;
        let owner = if self.ahead(2).is("*") { self.label(".")? } else { None };
        if self.eat("*") {
            return Ok(Column::Wildcard(owner, self.since(start)));
        }
        Ok(Column::Value(self.expr()?, self.alias()?))
    }

    /// `as name`, or the name alone.
    pub(super) fn alias(&mut self) -> Parse<Option<Name>> {
        if self.at("as") && JOINS.iter().any(|word| self.ahead(1).is(word)) {
            self.bump();
            return self.any_word("a name").map(Some);
        }
        // Two words in a row are more likely a misspelt keyword than an alias and a keyword.
        let bare = self.at_name() && {
            let next = self.ahead(1);
            !next.is_word() || next.is_reserved() || next.is("set")
        };
        (self.eat("as") || bare).then(|| self.name("a name")).transpose()
    }

    fn source(&mut self) -> Parse<Source> {
        if self.ahead(1).is(":") {
            self.refuse(&[("sql", "database queries"), ("method", "Java methods as streams")])?;
        }
        if self.eat("pattern") {
            self.refuse(&[("@", "pattern annotations")])?;
            let pattern = self.shaped(hints::PATTERN, |p| p.enclosed(["[", "]"], Self::pattern));
            return pattern.map(Source::Pattern);
        }
        let filter = self.filter()?;
        self.refuse(&[("[", "contained-event selection")])?;
        Ok(Source::Stream(filter))
    }

    /// `#length(5)`, or the older `.win:length(5)`
    fn windows(&mut self) -> Parse<Vec<Window>> {
        let mut windows = Vec::new();
        while self.eat("#") || self.eat(".") {
            self.label(":")?;
            let name = self.any_word("the name of a window")?;
            let args = self.optional_list(|p| {
                Ok(WindowArg { value: p.expr()?, descending: !p.eat("asc") && p.eat("desc") })
            })?;
            windows.push(Window { span: self.since(name.span), name, args });
        }
        Ok(windows)
    }

    fn grouping(&mut self) -> Parse<Grouping> {
        Ok(if self.eat("rollup") {
            Grouping::Rollup(self.list(Self::key_set)?)
        } else if self.eat("cube") {
            Grouping::Cube(self.list(Self::key_set)?)
        } else if self.eat_all(&["grouping", "sets"]) {
            Grouping::Sets(self.list(Self::key_set)?)
        } else {
            Grouping::Key(self.expr()?)
        })
    }

    fn key_set(&mut self) -> Parse<Vec<Expr>> {
        if self.at("(") { self.list(Self::expr) } else { Ok(vec![self.expr()?]) }
    }
}
