//! Resolves `name`, `tag.field`, `tag[0].field` and `context.key1`.

use portent_event::Type;

use super::scope::{Argument, Owner, Scope};
use super::{Check, Reported, foreign};
use crate::diagnostic::{Diagnostic, Span, nearest};
use crate::plan::{Expr, Form, Function, Op};
use crate::syntax::ast::{self, Call, ExprKind, Name};

impl Scope<'_, '_> {
    /// The event that an expression stands for, if it stands for one.
    pub(super) fn owner(&mut self, expr: &ast::Expr) -> Check<Option<Owner>> {
        let (list, pick, index) = match &expr.kind {
            ExprKind::Name(name) => return Ok(self.named_event(name)),
            ExprKind::Index(list, index) => (list, Op::Item, Some(index)),
            ExprKind::Call(Call { receiver: Some(list), name, args, .. })
                if args.is_empty() && ["firstOf", "lastOf"].contains(&name.text.as_str()) =>
            {
                let function = Function::all(Form::Method).find(|f| f.name() == name.text);
                (list, Op::Call(function.expect("both are in the table")), None)
            }
            _ => return Ok(None),
        };
        match self.owner(list)? {
            Some(Owner::Tag(tag)) if self.tags[tag].listed_by.is_some() => {
                let index = index.map(|index| self.typed(index, &Type::Long)).transpose()?;
                Ok(Some(Owner::Item(tag, pick, index.into_iter().collect())))
            }
            _ => Ok(None),
        }
    }

    pub(super) fn named_event(&self, name: &str) -> Option<Owner> {
        if let Some((_, argument)) = self.parameters.iter().find(|(known, _)| *known == name) {
            return if let Argument::Event(owner) = argument { Some(owner.clone()) } else { None };
        }
        let tag = self.tags.iter().position(|tag| tag.name == name).map(Owner::Tag);
        let Some((ty, alias)) = self.event else { return tag };
        let schema = &self.checker.schemas[ty];
        if schema.slot(name).is_some() && alias != Some(name) {
            None
        } else if alias == Some(name) || (tag.is_none() && schema.name == name) {
            Some(Owner::Event(ty))
        } else {
            tag
        }
    }

    pub(super) fn name(&mut self, name: &str, span: Span) -> Check<Expr> {
        let checker = self.checker;
        if let Some((_, Argument::Value(value))) =
            self.parameters.iter().find(|(known, _)| *known == name)
        {
            let value = value.clone();
            return self.grow(value.walk().count(), span).map(|()| value);
        }
        if let Some((ty, _)) = self.event
            && let Some(slot) = checker.schemas[ty].slot(name)
        {
            return Ok(self.read(Owner::Event(ty), Some(slot)));
        }
        if let Some(position) = self.keys.iter().position(|key| key.name == name) {
            return Ok(Expr::leaf(Op::Key(position), self.keys[position].ty.clone()));
        }
        if let Some((_, value)) = checker.variables.iter().find(|(known, _)| *known == name) {
            return Ok(value.clone());
        }
        if let Some(declaration) = self.declared(name) {
            return self.expand(declaration, &[], span);
        }
        if name.eq_ignore_ascii_case("current_timestamp") {
            return Ok(Expr::leaf(Op::Now, Type::Long));
        }
        Err(checker.unknown(name, self.unknown_name(name, span)))
    }

    fn unknown_name(&self, name: &str, span: Span) -> Diagnostic {
        let schemas = &self.checker.schemas;
        if let Some(owner) = self.named_event(name) {
            let example = self.fields(self.type_of(&owner)).first().map_or("field", |f| &f.name);
            return Diagnostic::unsupported(span, "whole events as values")
                .help(format!("name one of its fields, as in `{name}.{example}`"));
        }
        if let Some(error) = foreign::class(name, span) {
            return error;
        }
        let variables = self.checker.variables.iter().map(|(name, _)| *name);
        let tagged = self.tags.iter().find(|tag| schemas[tag.ty].slot(name).is_some());
        let message = match self.event {
            Some((ty, _)) => format!("`{}` has no field `{name}`", schemas[ty].name),
            None if tagged.is_some() => format!("`{name}` does not say which event it belongs to"),
            None => format!("there is no variable `{name}`"),
        };
        let error = Diagnostic::error("unknown-field", span, message);
        if let Some(tag) = tagged.filter(|tag| !tag.name.is_empty()) {
            return error.help(format!("write `{}.{name}`", tag.name));
        }
        if let Some(value) = self.column_named(name).filter(|value| value.span != span) {
            return error.help(format!("a column's alias cannot be used here; repeat `{value}`"));
        }
        let fields = self.event.iter().flat_map(|(ty, _)| self.fields(*ty));
        let known: Vec<&str> = fields.map(|field| field.name.as_str()).chain(variables).collect();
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

    fn reads_pattern(&self) -> bool {
        let ast::StatementKind::Select(select) = &self.statement.kind else { return false };
        matches!(select.source, ast::Source::Pattern(_))
    }

    fn column_named(&self, name: &str) -> Option<&ast::Expr> {
        let ast::StatementKind::Select(select) = &self.statement.kind else { return None };
        select.columns.iter().find_map(|column| match column {
            ast::Column::Value(value, Some(alias)) if alias.text == name => Some(value),
            _ => None,
        })
    }

    /// `owner.field`
    pub(super) fn member(&mut self, owner: &ast::Expr, field: &Name) -> Check<Expr> {
        if let Some(event) = self.owner(owner)? {
            if matches!(event, Owner::Tag(tag) if self.tags[tag].listed_by.is_some()) {
                let help = format!("pick one of its events, as in `{owner}[0].{}`", field.text);
                return self.fail(
                    "type-mismatch",
                    owner.span,
                    format!("`{owner}` is repeated"),
                    &help,
                );
            }
            let slot = self.checker.field_slot(self.type_of(&event), &field.text, field.span)?;
            return Ok(self.read(event, Some(slot)));
        }
        // A type derived from a pattern's `*` has fields named `tag.field`.
        if let Some((ty, _)) = self.event
            && let Some(slot) = self.checker.schemas[ty].slot(&format!("{owner}.{}", field.text))
        {
            return Ok(self.read(Owner::Event(ty), Some(slot)));
        }
        match (&owner.kind, field.text.as_str()) {
            (ExprKind::Name(name), "PI") if name == "Math" => {
                Ok(Expr::constant(std::f64::consts::PI, Type::Double))
            }
            (ExprKind::Name(name), "E") if name == "Math" => {
                Ok(Expr::constant(std::f64::consts::E, Type::Double))
            }
            (ExprKind::Name(name), _) if name.eq_ignore_ascii_case("context") => {
                self.context_property(field)
            }
            (ExprKind::Name(name), _) => Err(self.unknown_event(name, owner.span)),
            (ExprKind::Call(call), _)
                if let Some(picked) = self.picked_event_field(call, field, owner.span) =>
            {
                picked
            }
            _ => {
                let ty = super::types::described(&self.expr(owner)?.ty);
                let message = format!("`{owner}` is {ty}, and has no fields");
                self.fail(
                    "type-mismatch",
                    field.span,
                    message,
                    "a method needs parentheses, as in `.length()`",
                )
            }
        }
    }

    pub(super) fn unknown_event(&self, name: &str, span: Span) -> Reported {
        if self.broken_tags.contains(&name) {
            return Reported;
        }
        if let Some(error) = foreign::class(name, span) {
            return self.report(error);
        }
        let alias = self.event.and_then(|(_, alias)| alias);
        let known =
            self.tags.iter().map(|tag| tag.name).chain(alias).filter(|name| !name.is_empty());
        self.report(
            Diagnostic::error(
                "unknown-tag",
                span,
                format!("no event goes by the name `{name}` here"),
            )
            .help(format!(
                "name one with `{name}=Type` earlier in a pattern, or with `Type as {name}`"
            ))
            .suggest(name, known),
        )
    }

    fn context_property(&self, Name { text, span }: &Name) -> Check<Expr> {
        let Some(context) = self.context else {
            let help = "put `context Name` before `select`";
            return self.fail(
                "unknown-context",
                *span,
                "this rule has no context".to_owned(),
                help,
            );
        };
        let keys: Vec<String> = (1..=context.keys.len()).map(|n| format!("key{n}")).collect();
        match keys.iter().position(|key| key == text) {
            Some(position) => Ok(Expr::leaf(Op::Key(position), context.keys[position].ty.clone())),
            None if text == "name" => Ok(Expr::constant(context.name, Type::Text)),
            None if text == "id" => Err(self
                .report(Diagnostic::unsupported(*span, "`context.id`").help("use `context.key1`"))),
            None => Err(self.report(
                Diagnostic::error("unknown-field", *span, format!("the context has no `{text}`"))
                    .suggest(text, keys.iter().map(String::as_str).chain(["name"])),
            )),
        }
    }
}
