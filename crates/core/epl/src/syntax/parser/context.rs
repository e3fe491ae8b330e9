//! Parses `create context` statements.

use super::{Parse, Parser};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{
    Boundary, ContextLevel, Filter, Name, PartitionItem, Partitioning, Pattern, PatternKind,
    StatementKind, StreamSource,
};

impl Parser<'_> {
    /// Parses what follows `create context`.
    pub(super) fn context(&mut self) -> Parse<StatementKind> {
        let name = self.name("the context's name")?;
        self.eat("as");
        let nested = |p: &mut Self| {
            p.expect("context")?;
            let name = p.name("the name of a nested context")?;
            p.eat("as");
            p.level(Some(name))
        };
        let levels =
            if self.at("context") { self.separated(",", nested)? } else { vec![self.level(None)?] };
        Ok(StatementKind::Context { name, levels })
    }

    /// Parses the definition of a context, or of one part of a nested context.
    fn level(&mut self, name: Option<Name>) -> Parse<ContextLevel> {
        let span = self.peek().span;
        let partitioning = Partitioning::OneAtATime;
        let (starts, starts_now, end) = Default::default();
        let mut level = ContextLevel { name, partitioning, starts, starts_now, end, span };
        if self.eat("start") {
            level.starts_now = self.eat_all(&["@", "now"]);
            if !level.starts_now {
                level.starts.push(self.boundary()?);
            }
            level.end = self.after("end", Self::boundary)?;
            return Ok(level);
        } else if self.eat_by("initiated") {
            let distinct = self.after("distinct", |p| p.list(Self::expr))?;
            level.partitioning = Partitioning::Overlapping(distinct.unwrap_or_default());
            level.starts_now = self.eat_all(&["@", "now", "and"]);
            level.starts.push(self.boundary()?);
        } else if self.at("group") {
            level.partitioning = self.categories()?;
        } else if self.eat_by("coalesce") {
            level.partitioning = self.hashes()?;
        } else if self.eat_by("partition") {
            level.partitioning = Partitioning::Keys(self.members(Self::partition_item)?);
            if self.eat_by("initiated") {
                level.starts = self.members(Self::boundary)?;
            }
        } else {
            return Err(self.expected("`partition`, `start`, `initiated`, `group` or `coalesce`"));
        }
        level.end = self.eat_by("terminated").then(|| self.boundary()).transpose()?;
        Ok(level)
    }

    /// Consumes `keyword`, and the optional `by` after it. Returns whether `keyword` was there.
    fn eat_by(&mut self, keyword: &'static str) -> bool {
        let is_found = self.eat(keyword);
        _ = is_found && self.eat("by");
        is_found
    }

    /// Parses comma-separated items, and stops at a comma that begins the next nested context.
    fn members<T>(&mut self, item: impl Fn(&mut Self) -> Parse<T>) -> Parse<Vec<T>> {
        let mut items = vec![item(self)?];
        while !self.ahead(1).is("context") && self.eat(",") {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Parses one item of `partition by`, such as `road, lane from Crash`.
    fn partition_item(&mut self) -> Parse<PartitionItem> {
        let mut keys = vec![self.field_path()?];
        while self.eat("and") || self.eat(",") {
            keys.push(self.field_path()?);
        }
        self.expect("from")?;
        Ok(PartitionItem { keys, filter: self.named_filter()? })
    }

    /// Parses `Type(conditions)` and its optional alias.
    fn named_filter(&mut self) -> Parse<Filter> {
        let filter = self.filter()?;
        let is_bare = self.at_name() && !self.at_any(&["end", "initiated", "terminated"]);
        let alias = (self.eat("as") || is_bare).then(|| self.name("a name")).transpose()?;
        Ok(Filter { alias, ..filter })
    }

    /// Parses a category context, such as `group x < 5 as low, group x >= 5 as high from A`.
    fn categories(&mut self) -> Parse<Partitioning> {
        let categories = self.separated(",", |p| {
            if !p.eat_by("group") {
                return Err(p.expected("`group`"));
            }
            let condition = p.expr()?;
            p.expect("as")?;
            Ok((p.any_word("a label")?, condition))
        })?;
        self.expect("from")?;
        Ok(Partitioning::Categories(self.filter()?, categories))
    }

    /// Parses what follows `coalesce by`, such as `hash_code(key) from A granularity 16`.
    fn hashes(&mut self) -> Parse<Partitioning> {
        let members = self.members(|p| {
            let hash = p.expr()?;
            p.expect("from")?;
            Ok((hash, p.filter()?))
        })?;
        self.expect("granularity")?;
        Ok(Partitioning::Hashes(members, self.unary()?, self.eat("preallocate")))
    }

    /// Parses what begins or ends a context partition: an event, a pattern, or `after` a period.
    fn boundary(&mut self) -> Parse<Boundary> {
        let span = self.peek().span;
        let source = if self.at("(") {
            return Err(Diagnostic::unsupported(span, "contexts by the calendar"));
        } else if self.eat("after") {
            let kind = PatternKind::Interval(self.unary()?);
            StreamSource::Pattern(Pattern { kind, span: self.span_since(span) })
        } else if self.at("pattern") {
            self.stream_source()?
        } else {
            return Ok(Boundary {
                source: StreamSource::Stream(self.named_filter()?),
                inclusive: None,
            });
        };
        let start = self.peek().span;
        let inclusive = self.eat_all(&["@", "inclusive"]).then(|| self.span_since(start));
        Ok(Boundary { source, inclusive })
    }
}
