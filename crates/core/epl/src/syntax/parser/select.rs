//! Parses `select` statements and their clauses.

use portent_plan::StreamSelector;

use super::{Parse, Parser, hints};
use crate::syntax::ast::{
    Column, Expr, Grouping, Insert, Name, Select, SortKey, Stream, StreamSource, Window, Windows,
};

/// The words and symbols that begin a join. Directly after `as`, the words are aliases instead.
const JOINS: [&str; 7] = [",", "join", "inner", "left", "right", "full", "unidirectional"];

/// Unreserved keywords that may follow an alias that is written without `as`.
const AFTER_ALIAS: [&str; 4] = ["set", "delete", "update", "merge"];

impl Parser<'_> {
    /// Parses what follows `insert`.
    pub(super) fn insert(&mut self) -> Parse<Insert> {
        let streams = self.streams();
        self.expect("into")?;
        let ty = self.name("an event type")?;
        Ok(Insert { streams, ty, columns: self.optional_list(|p| p.name("a column's name"))? })
    }

    /// Parses what follows `select`.
    pub(super) fn select(&mut self, insert: Option<Insert>) -> Parse<Box<Select>> {
        let (streams, distinct) = (self.streams(), self.eat("distinct"));
        let columns = self.columns()?;
        self.expect("from")?;
        let mut select = Select::new(insert, columns, self.stream()?);
        (select.streams, select.distinct) = (streams, distinct);
        while let Some(stream) = self.joined()? {
            select.joined.push(stream);
        }
        select.recognize =
            self.after("match_recognize", |p| p.with_example(hints::RECOGNIZE, Self::recognize))?;
        self.clauses(select)
    }

    /// Parses any `where`, `group by`, `having` and output clauses, and adds them to `select`.
    pub(super) fn clauses(&mut self, mut select: Box<Select>) -> Parse<Box<Select>> {
        select.filter = self.after("where", Self::expr)?;
        if self.eat("group") {
            self.expect("by")?;
            select.group_by = self.separated(",", Self::grouping)?;
        }
        select.having = self.after("having", Self::expr)?;
        select.output = self.output_clause()?;
        self.refuse(&[("for", "`for` delivery clauses")])?;
        Ok(select)
    }

    /// Parses one item of `from`, with its windows and alias.
    fn stream(&mut self) -> Parse<Stream> {
        let start = self.peek().span;
        let (source, mut windows) = (self.stream_source()?, self.windows()?);
        let mut stream = Stream::new(source, self.span_since(start));
        stream.set_alias(self.alias()?);
        stream.is_unidirectional = self.eat("unidirectional");
        windows.retain_union |= self.retains_union();
        Ok(Stream { windows, ..stream })
    }

    /// Parses the next stream of a join, with its join keywords and `on`. `None` if there is none.
    fn joined(&mut self) -> Parse<Option<Stream>> {
        if self.eat(",") {
            return self.stream().map(Some);
        }
        let kinds = [("left", (true, false)), ("right", (false, true)), ("full", (true, true))];
        let outer = kinds.into_iter().find(|(word, _)| self.eat(word));
        if outer.is_some() {
            self.expect("outer")?;
        } else if !self.eat("inner") && !self.at("join") {
            return Ok(None);
        }
        self.expect("join")?;
        let (stream, keeps_unmatched) = (self.stream()?, outer.unwrap_or_default().1);
        Ok(Some(Stream { keeps_unmatched, on: self.after("on", Self::expr)?, ..stream }))
    }

    /// Parses the optional `istream`, `rstream` or `irstream`, which chooses matches, retractions
    /// or both.
    fn streams(&mut self) -> StreamSelector {
        if self.eat("irstream") {
            StreamSelector::Both
        } else if self.eat("rstream") {
            StreamSelector::Remove
        } else {
            self.eat("istream");
            StreamSelector::Insert
        }
    }

    pub(super) fn columns(&mut self) -> Parse<Vec<Column>> {
        self.separated(",", Self::column)
    }

    /// Parses one item of a select list: `*`, `stream.*`, or an expression with an optional alias.
    pub(super) fn column(&mut self) -> Parse<Column> {
        let start = self.peek().span;
        let owner = if self.ahead(2).is("*") { self.name_before(".")? } else { None };
        if self.eat("*") {
            return Ok(Column::Wildcard(owner, self.span_since(start)));
        }
        Ok(Column::Value(self.expr()?, self.alias()?))
    }

    /// Parses an optional alias: `as name`, or the name alone.
    pub(super) fn alias(&mut self) -> Parse<Option<Name>> {
        if self.at("as") && JOINS.iter().any(|word| self.ahead(1).is(word)) {
            self.bump();
            return self.any_word("a name").map(Some);
        }
        // A name without `as` is an alias only if no ordinary word follows it. Otherwise it is more
        // likely a misspelt keyword.
        let bare = self.at_name() && {
            let next = self.ahead(1);
            !next.is_word() || next.is_reserved() || AFTER_ALIAS.iter().any(|word| next.is(word))
        };
        (self.eat("as") || bare).then(|| self.name("a name")).transpose()
    }

    /// Parses `pattern [...]` or `Type(conditions)`.
    pub(super) fn stream_source(&mut self) -> Parse<StreamSource> {
        if self.ahead(1).is(":") {
            self.refuse(&[("sql", "database queries"), ("method", "Java methods as streams")])?;
        }
        if self.eat("pattern") {
            self.refuse(&[("@", "pattern annotations")])?;
            let pattern =
                self.with_example(hints::PATTERN, |p| p.enclosed(["[", "]"], Self::pattern));
            return pattern.map(StreamSource::Pattern);
        }
        let filter = self.filter()?;
        self.refuse(&[("[", "contained-event selection")])?;
        Ok(StreamSource::Stream(filter))
    }

    /// Parses any data windows, written as `#length(5)` or the older `.win:length(5)`.
    pub(super) fn windows(&mut self) -> Parse<Windows> {
        let mut parts = Vec::new();
        while self.eat("#") || self.eat(".") {
            self.name_before(":")?;
            let name = self.any_word("the name of a window")?;
            // In `create window W#keepall (a int)`, the parentheses hold the named window's fields,
            // so do not parse them as arguments of `#keepall`.
            let takes_none =
                ["keepall", "firstevent", "lastevent"].contains(&&*name.text.to_lowercase());
            let args = if takes_none && self.ahead(1).is_word() && self.ahead(2).is_word() {
                Vec::new()
            } else {
                self.optional_list(Self::sort_key)?
            };
            parts.push(Window { span: self.span_since(name.span), name, args });
        }
        Ok(Windows { parts, retain_union: self.retains_union() })
    }

    /// Consumes an optional `retain-union` or `retain-intersection`. Returns true for the former.
    fn retains_union(&mut self) -> bool {
        !self.eat_all(&["retain", "-", "intersection"]) && self.eat_all(&["retain", "-", "union"])
    }

    /// Parses an expression with an optional `asc` or `desc`.
    pub(super) fn sort_key(&mut self) -> Parse<SortKey> {
        Ok(SortKey { value: self.expr()?, descending: !self.eat("asc") && self.eat("desc") })
    }

    /// Parses one item of `group by`: an expression, `rollup`, `cube` or `grouping sets`.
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

    /// Parses one grouping key, or several in parentheses.
    fn key_set(&mut self) -> Parse<Vec<Expr>> {
        if self.at("(") { self.list(Self::expr) } else { Ok(vec![self.expr()?]) }
    }
}
