//! Statements other than `select`.

use super::{Parse, Parser, hints};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{
    Annotation, Branch, Condition, Declaration, Filter, Initial, Name, Partition, Split, Statement,
    StatementKind,
};
use crate::syntax::lexer::Kind;

impl Parser<'_> {
    pub(super) fn statement(&mut self) -> Parse<Statement> {
        let (mut annotations, mut declarations) = (Vec::new(), Vec::new());
        loop {
            if self.eat("@") {
                annotations.push(self.shaped(hints::ANNOTATION, Self::annotation)?);
            } else if self.eat("expression") {
                declarations.push(self.shaped(hints::EXPRESSION, Self::declaration)?);
            } else {
                break;
            }
        }
        let context = self.after("context", |p| p.name("the name of a context"))?;
        let keyword = self.peek().span;
        let kind = self.statement_kind()?;
        Ok(Statement { annotations, declarations, context, kind, keyword })
    }

    /// The rest of a statement of the given form, up to its end.
    fn rest<T>(&mut self, form: &str, body: impl FnOnce(&mut Self) -> Parse<T>) -> Parse<T> {
        self.shaped(form, |p| {
            let statement = body(p)?;
            if p.at(";") || p.peek().kind == Kind::End {
                return Ok(statement);
            }
            let error = p.expected("the end of the statement");
            let another_starts = p.at_any(&["@", "create", "select", "insert", "condition"]);
            Err(if another_starts { error.help("put `;` between statements") } else { error })
        })
    }

    fn statement_kind(&mut self) -> Parse<StatementKind> {
        self.refuse(&[
            ("into", "tables"),
            ("update", "`update istream`"),
            ("module", "modules"),
            ("uses", "modules"),
            ("import", "Java imports"),
            ("inlined_class", "Java classes"),
        ])?;
        if self.eat("create") {
            self.create()
        } else if self.eat("on") {
            self.rest(hints::SPLIT, Self::split).map(StatementKind::Split)
        } else if self.eat("condition") {
            self.rest(hints::CONDITION, Self::condition).map(StatementKind::Condition)
        } else {
            let insert = self.after("insert", Self::insert)?;
            if !self.eat("select") {
                let any = "`select`, `insert`, `create`, `on` or `CONDITION`";
                return Err(self.expected(if insert.is_some() { "`select`" } else { any }));
            }
            Ok(StatementKind::Select(Box::new(self.rest(hints::SELECT, |p| p.select(insert))?)))
        }
    }

    /// `@name('x')`, `@tune(min=0, max=1)`
    fn annotation(&mut self) -> Parse<Annotation> {
        let name = self.any_word("the name of an annotation")?;
        if matches!(self.peek().kind, Kind::Text(_)) {
            return Err(self.expected("`(`"));
        }
        let args = self.optional_list(|p| Ok((p.label("=")?, p.expr()?)))?;
        Ok(Annotation { name, args })
    }

    /// The `name` of `name = …` or `name: …`, if that comes next.
    pub(super) fn label(&mut self, separator: &'static str) -> Parse<Option<Name>> {
        if !(self.peek().is_word() && self.ahead(1).is(separator)) {
            return Ok(None);
        }
        let name = self.any_word("a name")?;
        self.expect(separator)?;
        Ok(Some(name))
    }

    /// `notional { t => t.price * t.qty }`
    fn declaration(&mut self) -> Parse<Declaration> {
        if self.ahead(1).is_word() && self.ahead(2).is("{") {
            let error = Diagnostic::unsupported(self.peek().span, "an expression's return type");
            return Err(error.help("remove it; the type is that of the body"));
        }
        let name = self.name("the expression's name")?;
        self.refuse(&[(":", "scripts"), ("[", "scripts"), ("(", "scripts")])?;
        self.eat_all(&["alias", "for"]);
        self.enclosed(["{", "}"], |p| {
            let parameters = if !p.at_lambda() {
                Vec::new()
            } else {
                let parameter = |p: &mut Self| p.name("a parameter");
                let names = if p.at("(") { p.list(parameter)? } else { vec![parameter(p)?] };
                p.expect("=>")?;
                names
            };
            Ok(Declaration { name, parameters, body: p.expr()? })
        })
    }

    fn create(&mut self) -> Parse<StatementKind> {
        self.refuse(&[
            ("window", "named windows"),
            ("table", "tables"),
            ("index", "indexes"),
            ("variant", "variant schemas"),
            ("dataflow", "data flows"),
        ])?;
        // How Esper stores an event changes nothing that a rule can see.
        if self.at_any(&["map", "objectarray", "json"]) {
            self.bump();
        }
        if self.eat("schema") {
            self.rest(hints::SCHEMA, Self::schema)
        } else if self.eat("variable") || self.eat_all(&["constant", "variable"]) {
            self.rest(hints::VARIABLE, Self::variable)
        } else if self.eat("expression") {
            self.rest(hints::EXPRESSION, Self::declaration).map(StatementKind::Expression)
        } else if self.eat("context") {
            self.rest(hints::CONTEXT, Self::context)
        } else {
            Err(self
                .expected("`schema`, `variable`, `constant variable`, `expression` or `context`"))
        }
    }

    fn variable(&mut self) -> Parse<StatementKind> {
        if self.ahead(1).is("[") {
            return self.array_variable();
        }
        let ty = self.type_name()?;
        let name = self.name("the variable's name")?;
        let value = self.after("=", Self::expr)?.map_or(Initial::Absent, Initial::Scalar);
        Ok(StatementKind::Variable { name, ty, value })
    }

    /// `double[] shape = {1, 1, 0}`
    fn array_variable(&mut self) -> Parse<StatementKind> {
        let ty = self.any_word("a type, such as `double` or `string`")?;
        self.enclosed(["[", "]"], |p| Ok(p.eat("primitive")))?;
        let name = self.name("the variable's name")?;
        self.expect("=")?;
        let opening = self.peek().span;
        let items = self.enclosed(["{", "}"], |p| p.separated(",", Self::expr))?;
        let value = Initial::Array(items, opening.to(self.tokens[self.position - 1].span));
        Ok(StatementKind::Variable { name, ty, value })
    }

    fn schema(&mut self) -> Parse<StatementKind> {
        let name = self.name("the event type's name")?;
        self.eat("as");
        let fields = self.list(|p| Ok((p.name("a field's name")?, p.type_name()?)))?;
        self.refuse(&[
            ("inherits", "schema inheritance"),
            ("copyfrom", "`copyfrom`"),
            ("starttimestamp", "interval events"),
            ("endtimestamp", "interval events"),
        ])?;
        Ok(StatementKind::Schema { name, fields })
    }

    pub(super) fn type_name(&mut self) -> Parse<Name> {
        let name = self.any_word("a type, such as `double` or `string`")?;
        self.refuse(&[("[", "arrays"), (".", "Java classes")])?;
        Ok(name)
    }

    /// `PerRoad partition by road from Crash, road from Rain`
    fn context(&mut self) -> Parse<StatementKind> {
        const LIFETIMES: [(&str, &str); 3] = [
            ("start", "contexts that start and end"),
            ("initiated", "contexts that are initiated and terminated"),
            ("terminated", "contexts that are initiated and terminated"),
        ];
        let name = self.name("the context's name")?;
        self.eat("as");
        self.refuse(&LIFETIMES)?;
        self.refuse(&[
            ("group", "category contexts"),
            ("coalesce", "hash contexts"),
            ("context", "nested contexts"),
        ])?;
        self.expect("partition")?;
        self.eat("by");
        let partitions = self.separated(",", |p| {
            let mut keys = vec![p.name("a field")?];
            while p.eat("and") || p.eat(",") {
                keys.push(p.name("a field")?);
            }
            p.expect("from")?;
            Ok(Partition { keys, filter: p.filter()? })
        })?;
        self.refuse(&LIFETIMES)?;
        Ok(StatementKind::Context { name, partitions })
    }

    /// `Type(conditions)`
    pub(super) fn filter(&mut self) -> Parse<Filter> {
        let ty = self.name("an event type")?;
        Ok(Filter { ty, conditions: self.optional_list(Self::expr)?, alias: None })
    }

    fn split(&mut self) -> Parse<Split> {
        self.refuse(&[("pattern", "`on pattern`")])?;
        let mut source = self.filter()?;
        if !self.at_any(&["set", "delete", "update", "merge"]) {
            source.alias = self.alias()?;
        }
        self.refuse(&[
            ("set", "`on … set`"),
            ("delete", "`on … delete`"),
            ("update", "`on … update`"),
            ("merge", "`on … merge`"),
            ("select", "`on … select`"),
        ])?;
        self.expect("insert")?;
        let branches = self.separated("insert", |p| {
            let insert = p.insert()?;
            p.expect("select")?;
            let columns = p.columns()?;
            p.refuse(&[("from", "`on … select`")])?;
            Ok(Branch { insert, columns, filter: p.after("where", Self::expr)? })
        })?;
        let output_all = !self.eat_all(&["output", "first"]) && self.eat_all(&["output", "all"]);
        Ok(Split { source, branches, output_all })
    }

    /// `Door AS d -> Belt PARTITION BY vehicle WITHIN 2 min ACTION new Driver(d.vehicle)`
    fn condition(&mut self) -> Parse<Condition> {
        let start = self.peek().span;
        let stages = self.separated("->", |p| p.separated("and", Self::step))?;
        if self.at("or") {
            return Err(Diagnostic::unsupported(self.peek().span, "`OR` between steps")
                .help("write one rule for each case, with the same ACTION"));
        }
        let (mut keys, mut within) = (Vec::new(), None);
        let span = loop {
            let span = self.since(start);
            if keys.is_empty() && self.eat_all(&["partition", "by"]) {
                keys = self.separated(",", |p| p.name("a field"))?;
            } else if within.is_none() && self.eat("within") {
                within = Some(self.expr()?);
            } else if self.eat("action") {
                break span;
            } else {
                return Err(self.expected("`->`, `AND`, `PARTITION BY`, `WITHIN` or `ACTION`"));
            }
        };
        self.expect("new")?;
        let action = self.name("the derived event's type")?;
        let columns = self.optional_list(Self::column)?;
        Ok(Condition { stages, keys, within, span, action, columns })
    }

    fn step(&mut self) -> Parse<Filter> {
        if self.at("not") {
            return Err(Diagnostic::unsupported(self.peek().span, "`NOT` before a step")
                .help("use a pattern: `every a=A -> (timer:interval(1 min) and not B)`"));
        }
        let filter = self.filter()?;
        Ok(Filter { alias: self.after("as", |p| p.name("the step's name"))?, ..filter })
    }
}
