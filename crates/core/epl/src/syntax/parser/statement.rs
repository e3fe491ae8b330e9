//! Parses a statement's annotations and dispatches on its first keyword. Also parses `create
//! schema`, `create variable` and `CONDITION` statements.

use super::{Parse, Parser, hints};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{
    Annotation, ConditionRule, ExprDeclaration, Filter, InitialValue, Name, Statement,
    StatementKind, TypeName,
};
use crate::syntax::lexer::TokenKind;

impl Parser<'_> {
    pub(super) fn statement(&mut self) -> Parse<Statement> {
        let (mut annotations, mut declarations) = (Vec::new(), Vec::new());
        loop {
            if self.eat("@") {
                annotations.push(self.with_example(hints::ANNOTATION, Self::annotation)?);
            } else if self.eat("expression") {
                declarations.push(self.with_example(hints::EXPRESSION, Self::declaration)?);
            } else {
                break;
            }
        }
        let context = self.after("context", |p| p.name("the name of a context"))?;
        let keyword = self.peek().span;
        let kind = self.statement_kind()?;
        Ok(Statement { annotations, declarations, context, kind, keyword })
    }

    /// Parses the rest of a statement with `body`, and checks that the statement ends there. `form`
    /// is an example to show beside a syntax error.
    pub(super) fn rest_of_statement<T>(
        &mut self,
        form: &str,
        body: impl FnOnce(&mut Self) -> Parse<T>,
    ) -> Parse<T> {
        self.with_example(form, |p| {
            let statement = body(p)?;
            if p.at(";") || p.peek().kind == TokenKind::End {
                return Ok(statement);
            }
            let error = p.expected("the end of the statement");
            let another_starts = p.at_any(&["@", "create", "select", "insert", "condition"]);
            Err(if another_starts { error.help("put `;` between statements") } else { error })
        })
    }

    /// Parses the part of a statement that follows its annotations and its `context` clause.
    fn statement_kind(&mut self) -> Parse<StatementKind> {
        self.refuse(&[
            ("update", "`update istream`"),
            ("module", "modules"),
            ("uses", "modules"),
            ("import", "Java imports"),
            ("inlined_class", "Java classes"),
        ])?;
        if self.eat("create") {
            self.create()
        } else if self.eat("on") {
            self.on_statement()
        } else if self.eat("condition") {
            self.rest_of_statement(hints::CONDITION, Self::condition_rule)
                .map(StatementKind::Condition)
        } else {
            let into_table = self.eat_all(&["into", "table"]).then(|| self.name("a table"));
            let (into_table, insert) =
                (into_table.transpose()?, self.after("insert", Self::insert)?);
            if !self.eat("select") {
                let any = "`select`, `insert`, `create`, `on` or `CONDITION`";
                return Err(self.expected(if insert.is_some() { "`select`" } else { any }));
            }
            let mut select = self.rest_of_statement(hints::SELECT, |p| p.select(insert))?;
            select.into_table = into_table;
            Ok(StatementKind::Select(select))
        }
    }

    /// Parses an annotation after its `@`, such as `name('x')` or `tune(min=0, max=1)`.
    fn annotation(&mut self) -> Parse<Annotation> {
        let name = self.any_word("the name of an annotation")?;
        if matches!(self.peek().kind, TokenKind::Text(_)) {
            return Err(self.expected("`(`"));
        }
        let args = self.optional_list(|p| Ok((p.name_before("=")?, p.expr()?)))?;
        Ok(Annotation { name, args })
    }

    /// If a name followed by `separator` comes next, as in `a=` or `win:`, consumes both and
    /// returns the name.
    pub(super) fn name_before(&mut self, separator: &'static str) -> Parse<Option<Name>> {
        if !(self.peek().is_word() && self.ahead(1).is(separator)) {
            return Ok(None);
        }
        let name = self.any_word("a name")?;
        self.expect(separator)?;
        Ok(Some(name))
    }

    /// Parses a named expression, such as `notional { t => t.price * t.qty }`.
    fn declaration(&mut self) -> Parse<ExprDeclaration> {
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
            Ok(ExprDeclaration { name, parameters, body: p.expr()? })
        })
    }

    /// Parses what follows `create`.
    fn create(&mut self) -> Parse<StatementKind> {
        self.refuse(&[
            ("unique", "unique indexes"),
            ("variant", "variant schemas"),
            ("dataflow", "data flows"),
        ])?;
        // Skip Esper's keywords for an event's representation, which make no difference to rules.
        if self.at_any(&["map", "objectarray", "json"]) {
            self.bump();
        }
        if self.eat("schema") {
            self.rest_of_statement(hints::SCHEMA, Self::schema)
        } else if self.eat("variable") {
            self.rest_of_statement(hints::VARIABLE, |p| p.variable(false))
        } else if self.eat_all(&["constant", "variable"]) {
            self.rest_of_statement(hints::VARIABLE, |p| p.variable(true))
        } else if self.eat("window") {
            self.rest_of_statement(hints::WINDOW, Self::named_window)
        } else if self.eat("table") {
            self.rest_of_statement(hints::TABLE, Self::table)
        } else if self.eat("index") {
            self.rest_of_statement(hints::INDEX, Self::index)
        } else if self.eat("expression") {
            self.rest_of_statement(hints::EXPRESSION, Self::declaration)
                .map(StatementKind::Expression)
        } else if self.eat("context") {
            self.rest_of_statement(hints::CONTEXT, Self::context)
        } else {
            Err(self.expected("`schema`, `variable`, `expression`, `context`, `window` or `table`"))
        }
    }

    /// Parses what follows `create variable`, such as `double threshold = 10`.
    fn variable(&mut self, is_constant: bool) -> Parse<StatementKind> {
        if self.ahead(1).is("[") {
            return self.array_variable(is_constant);
        }
        let ty = self.scalar_type_name()?;
        let name = self.name("the variable's name")?;
        let value = self.after("=", Self::expr)?.map_or(InitialValue::Absent, InitialValue::Scalar);
        Ok(StatementKind::Variable { name, ty, value, is_constant })
    }

    /// Parses an array variable, such as `double[] shape = {1, 1, 0}`.
    fn array_variable(&mut self, is_constant: bool) -> Parse<StatementKind> {
        let ty = self.any_word("a type, such as `double` or `string`")?;
        self.enclosed(["[", "]"], |p| Ok(p.eat("primitive")))?;
        let name = self.name("the variable's name")?;
        self.expect("=")?;
        let opening = self.peek().span;
        let items = self.enclosed(["{", "}"], |p| p.separated(",", Self::expr))?;
        let value = InitialValue::Array(items, self.span_since(opening));
        Ok(StatementKind::Variable { name, ty, value, is_constant })
    }

    /// Parses what follows `create schema`, such as `Tank(fuel double)`.
    fn schema(&mut self) -> Parse<StatementKind> {
        let name = self.name("the event type's name")?;
        self.eat("as");
        let fields = self.fields()?;
        self.refuse(&[
            ("inherits", "schema inheritance"),
            ("copyfrom", "`copyfrom`"),
            ("starttimestamp", "interval events"),
            ("endtimestamp", "interval events"),
        ])?;
        Ok(StatementKind::Schema { name, fields })
    }

    /// Parses a list of field declarations, such as `(vehicle string, fuel double)`.
    pub(super) fn fields(&mut self) -> Parse<Vec<(Name, TypeName)>> {
        self.list(|p| Ok((p.name("a field's name")?, p.type_name()?)))
    }

    pub(super) fn type_name(&mut self) -> Parse<TypeName> {
        let name = self.any_word("a type, such as `double` or `string`")?;
        self.refuse(&[(".", "Java classes")])?;
        let dimensions = self.nested(|p| {
            let mut dimensions = 0;
            while p.at("[") {
                p.enclosed(["[", "]"], |p| Ok(p.eat("primitive")))?;
                p.deepen()?;
                dimensions += 1;
            }
            Ok(dimensions)
        })?;
        Ok(TypeName { name, dimensions })
    }

    /// Parses the name of a type where an array type is not allowed.
    pub(super) fn scalar_type_name(&mut self) -> Parse<Name> {
        let name = self.any_word("a type, such as `double` or `string`")?;
        self.refuse(&[("[", "arrays here"), (".", "Java classes")])?;
        Ok(name)
    }

    /// Parses a dotted path such as `position.zone` as one name.
    pub(super) fn field_path(&mut self) -> Parse<Name> {
        let mut path = self.name("a field")?;
        while self.eat(".") {
            let part = self.any_word("a field")?;
            path.text.extend([".", &part.text]);
            path.span = path.span.to(part.span);
        }
        Ok(path)
    }

    /// Parses `Type(conditions)`, where the conditions are optional.
    pub(super) fn filter(&mut self) -> Parse<Filter> {
        let ty = self.name("an event type")?;
        Ok(Filter { ty, conditions: self.optional_list(Self::expr)?, alias: None })
    }

    /// Parses what follows `CONDITION`, such as `Door AS d -> Belt PARTITION BY vehicle WITHIN 2
    /// min ACTION new Driver(d.vehicle)`.
    fn condition_rule(&mut self) -> Parse<ConditionRule> {
        let start = self.peek().span;
        let phases = self.separated("->", |p| p.separated("and", Self::step))?;
        if self.at("or") {
            return Err(Diagnostic::unsupported(self.peek().span, "`OR` between steps")
                .help("write one rule for each case, with the same ACTION"));
        }
        let (mut keys, mut within) = (Vec::new(), None);
        let span = loop {
            let span = self.span_since(start);
            if keys.is_empty() && self.eat_all(&["partition", "by"]) {
                keys = self.separated(",", Self::field_path)?;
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
        Ok(ConditionRule { phases, keys, within, span, action, columns })
    }

    /// Parses one step of a `CONDITION`, such as `Door(open) AS d`.
    fn step(&mut self) -> Parse<Filter> {
        if self.at("not") {
            return Err(Diagnostic::unsupported(self.peek().span, "`NOT` before a step")
                .help("use a pattern: `every a=A -> (timer:interval(1 min) and not B)`"));
        }
        let filter = self.filter()?;
        Ok(Filter { alias: self.after("as", |p| p.name("the step's name"))?, ..filter })
    }
}
