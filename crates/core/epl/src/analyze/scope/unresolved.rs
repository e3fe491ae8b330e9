//! The errors for names that resolve to nothing.

use crate::analyze::scope::Scope;
use crate::analyze::{Reported, foreign};
use crate::diagnostic::{Diagnostic, Span, nearest};
use crate::syntax::ast::{self, Name};

impl Scope<'_, '_> {
    /// The error for an unprefixed name that cannot be resolved, with the likeliest fix.
    pub(crate) fn unknown_name(&self, name: &str, span: Span) -> Diagnostic {
        let schemas = &self.cx.env.schemas;
        if let Some(owner) = self.find_event(name) {
            let example = self.cx.fields(self.type_of(&owner)).first().map_or("field", |f| &f.name);
            return Diagnostic::unsupported(span, "whole events as values")
                .help(format!("name one of its fields, as in `{name}.{example}`"));
        }
        if self.cx.env.named_stores.iter().any(|it| it.table.is_some() && it.store.label == name) {
            return Diagnostic::unsupported(span, "a table, or its row, as a value")
                .help(format!("name a column, as in `{name}[key].column`, or use a subquery"));
        }
        if let Some(error) = foreign::java_class_error(name, span) {
            return error;
        }
        let types = self.subquery_row.iter().map(|row| row.ty).chain(self.unprefixed_types());
        let fields = Vec::from_iter(types.flat_map(|ty| self.cx.fields(ty)).chain(&self.measures));
        let nested_prefix = format!("{name}.");
        if let Some(inner) = fields.iter().find(|it| it.name.starts_with(&nested_prefix)) {
            return Diagnostic::unsupported(span, "whole events as values")
                .help(format!("name one of its fields, as in `{}`", inner.name));
        }
        let variables = self.cx.env.variables.iter().map(|variable| variable.name);
        let tagged = self.row.tags.iter().find(|tag| schemas[tag.ty].slot(name).is_some());
        let message = match self.event {
            Some((ty, _)) => format!("`{}` has no field `{name}`", schemas[ty].name),
            None if tagged.is_some() => format!("`{name}` does not say which event it belongs to"),
            None if !self.measures.is_empty() => format!("there is no measure `{name}`"),
            None if !fields.is_empty() => format!("no stream has a field `{name}`"),
            None => format!("there is no variable `{name}`"),
        };
        let error = Diagnostic::error("unknown-field", span, message);
        if let Some(tag) = tagged.filter(|tag| !tag.name.is_empty()) {
            return error.help(format!("write `{}.{name}`", tag.name));
        }
        if let Some(value) = self.column_named(name).filter(|value| value.span != span) {
            return error.help(format!("a column's alias cannot be used here; repeat `{value}`"));
        }
        let known: Vec<&str> =
            fields.iter().map(|field| field.name.as_str()).chain(variables).collect();
        if nearest(name, &known).is_some() {
            return error.suggest(name, known);
        }
        let help = match name {
            "math" => "names are case-sensitive: write `Math`".to_owned(),
            "time" | "timestamp" => {
                "use `current_timestamp`, or declare the time column as a field".to_owned()
            }
            _ if self.event.is_none() && self.reads_pattern() => {
                format!("give its step a tag, as in `a=Type`, and write `a.{name}`")
            }
            _ if self.event.is_none() || name.starts_with(char::is_uppercase) => format!(
                "if it is text, write `'{name}'`; if it is a variable, declare it first with \
                 `create constant variable`"
            ),
            _ => {
                let help = format!(
                    "declare it first, as in `create constant variable double {name} = 1;`"
                );
                return error.help(help).suggest(name, known);
            }
        };
        error.help(help)
    }

    /// Whether the statement is a `select` from a pattern.
    fn reads_pattern(&self) -> bool {
        let ast::StatementKind::Select(select) = &self.cx.statement.kind else { return false };
        matches!(select.from.source, ast::StreamSource::Pattern(_))
    }

    /// The expression that the select list gives the alias `name`, if any.
    fn column_named(&self, name: &str) -> Option<&ast::Expr> {
        let ast::StatementKind::Select(select) = &self.cx.statement.kind else { return None };
        select.columns.iter().find_map(|column| match column {
            ast::Column::Value(value, Some(alias)) if alias.text == name => Some(value),
            _ => None,
        })
    }

    /// The error for `owner.field`, where `owner` is a nested event or a context's tagged event
    /// that has no such field. `None` if `owner` is something else.
    pub(crate) fn unknown_nested(&self, owner: &ast::Expr, field: &Name) -> Option<Diagnostic> {
        let types =
            self.event.iter().map(|(ty, _)| *ty).chain(self.row.tags.iter().map(|tag| tag.ty));
        let fields = types
            .flat_map(|ty| self.cx.fields(ty))
            .chain(self.cx.context.iter().flat_map(|it| &it.keys));
        let written = owner.to_string();
        let last = written.split('[').next()?.rsplit('.').next()?;
        let paths = fields.map(|field| field.name.split('.').skip_while(|part| *part != last));
        let siblings = Vec::from_iter(paths.filter_map(|mut parts| parts.nth(1)));
        let message = format!("`{owner}` has no field `{}`", field.text);
        let error = Diagnostic::error("unknown-field", field.span, message);
        (!siblings.is_empty()).then(|| error.suggest(&field.text, siblings))
    }

    pub(crate) fn unknown_event(&self, name: &str, span: Span) -> Reported {
        if self.broken_tags.contains(&name) {
            return Reported;
        }
        if let Some(error) = foreign::java_class_error(name, span) {
            return self.cx.report(error);
        }
        let alias = self.event.and_then(|(_, alias)| alias);
        let known =
            self.row.tags.iter().map(|tag| tag.name).chain(alias).filter(|name| !name.is_empty());
        let message = format!("no event goes by the name `{name}` here");
        let help =
            format!("name one with `{name}=Type` earlier in a pattern, or with `Type as {name}`");
        let error = Diagnostic::error("unknown-tag", span, message).help(help);
        self.cx.report(error.suggest(name, known))
    }
}
