//! Resolves `name`, `tag.field`, `tag[0].field` and `context.key1`.

use portent_event::Type;
use portent_plan::{Expr, Form, Function, Op};

use super::scope::{Argument, Found, Owner, Scope};
use super::{Check, Reported, foreign};
use crate::diagnostic::{Diagnostic, Span, nearest};
use crate::syntax::ast::{self, Call, ExprKind, Name};

impl Scope<'_, '_> {
    /// The event that an expression stands for, if it stands for one.
    pub(super) fn owner(&mut self, expr: &ast::Expr) -> Check<Option<Owner>> {
        let (list, pick, index) = match &expr.kind {
            ExprKind::Name(name) => return Ok(self.named_event(name)),
            ExprKind::Member(pattern, tag) => {
                let is_pattern = matches!(&pattern.kind, ExprKind::Name(name) if self.pattern_aliases.contains(&&**name));
                return Ok(self.tag_called(&tag.text).filter(|_| is_pattern));
            }
            ExprKind::Index(list, index) if index.len() == 1 => (list, Op::Item, index.first()),
            ExprKind::Call(Call { receiver: Some(list), name, args, .. })
                if args.is_empty() && ["firstOf", "lastOf"].contains(&name.text.as_str()) =>
            {
                (list, Op::Call(Function::named(Form::Method, &name.text)), None)
            }
            _ => return Ok(None),
        };
        let owner = match &list.kind {
            // In its own `define`, a variable alone is the row at hand.
            ExprKind::Name(name) if self.recognizes => self.tag_called(name),
            _ => self.owner(list)?,
        };
        match owner {
            Some(Owner::Tag(tag)) if self.tags[tag].listed_by.is_some() => {
                let index = index.map(|index| self.typed(index, &Type::Long)).transpose()?;
                Ok(Some(Owner::Item(tag, pick, index.into_iter().collect())))
            }
            _ => Ok(None),
        }
    }

    fn tag_called(&self, name: &str) -> Option<Owner> {
        self.tags.iter().position(|tag| tag.name == name).map(Owner::Tag)
    }

    pub(super) fn named_event(&self, name: &str) -> Option<Owner> {
        if let Some((_, argument)) = self.parameters.iter().find(|(known, _)| *known == name) {
            return if let Argument::Event(owner) = argument { Some(owner.clone()) } else { None };
        }
        if let Some(Found { ty, alias, .. }) = &self.found
            && alias.as_ref().unwrap_or(&self.checker.schemas[*ty].name) == name
        {
            return Some(Owner::Found(*ty));
        }
        let of_type = |tag: &&usize| self.checker.schemas[self.tags[**tag].ty].name == name;
        let tag = self
            .tag_called(name)
            .or_else(|| self.sides.iter().find(of_type).map(|tag| Owner::Tag(*tag)));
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
        if let Some(value) = self.bare_field(name, span)? {
            return Ok(value);
        }
        if let Some((_, value)) = self.aliases.iter().find(|(known, _)| known == name) {
            let value = value.clone();
            return self.grow(value.walk().count(), span).map(|()| value);
        }
        if let Some(position) = self.keys.iter().position(|key| key.name == name) {
            return Ok(Expr::leaf(Op::Key(position), self.keys[position].ty.clone()));
        }
        if let Some(value) = self.variable(name, span) {
            return value;
        }
        if let Some(declaration) = self.declared(name) {
            return self.expand(declaration, &[], span);
        }
        if name.eq_ignore_ascii_case("current_timestamp") {
            return Ok(Expr::leaf(Op::Now, Type::Long));
        }
        Err(checker.unknown(name, self.unknown_name(name, span)))
    }

    /// A field that is named without its event.
    pub(super) fn bare_field(&mut self, name: &str, span: Span) -> Check<Option<Expr>> {
        let schemas = &self.checker.schemas;
        let found = self.found.as_ref().map(|found| Owner::Found(found.ty));
        let first =
            [found, self.event.map(|(ty, _)| Owner::Event(ty)), self.preferred.map(Owner::Tag)];
        let slot = |owner: Owner| Some((schemas[self.type_of(&owner)].slot(name)?, owner));
        let sides = Vec::from_iter(self.sides.iter().filter_map(|tag| slot(Owner::Tag(*tag))));
        let (slot, owner) = match (first.into_iter().flatten().find_map(slot), &sides[..]) {
            (Some(field), _) => field,
            (None, [field]) => field.clone(),
            (None, [(_, Owner::Tag(a)), (_, Owner::Tag(b)), ..]) => {
                let help = format!(
                    "write `{}.{name}` or `{}.{name}`",
                    self.tags[*a].name, self.tags[*b].name
                );
                let message = format!("more than one stream has a field `{name}`");
                return self.fail("ambiguous-field", span, message, &help);
            }
            _ => {
                let measure = self.measures.iter().position(|measure| measure.name == name);
                return Ok(
                    measure.map(|slot| Expr::leaf(Op::Field(slot), self.measures[slot].ty.clone()))
                );
            }
        };
        Ok(Some(self.read(owner, Some(slot))))
    }

    fn unknown_name(&self, name: &str, span: Span) -> Diagnostic {
        let schemas = &self.checker.schemas;
        if let Some(owner) = self.named_event(name) {
            let example = self.fields(self.type_of(&owner)).first().map_or("field", |f| &f.name);
            return Diagnostic::unsupported(span, "whole events as values")
                .help(format!("name one of its fields, as in `{name}.{example}`"));
        }
        if self.checker.named.iter().any(|it| it.table.is_some() && it.store.label == name) {
            return Diagnostic::unsupported(span, "a table, or its row, as a value")
                .help(format!("name a column, as in `{name}[key].column`, or use a subquery"));
        }
        if let Some(error) = foreign::class(name, span) {
            return error;
        }
        let types = self.found.iter().map(|found| found.ty).chain(self.event.map(|(ty, _)| ty));
        let types = types.chain(self.sides.iter().map(|tag| self.tags[*tag].ty));
        let fields = Vec::from_iter(types.flat_map(|ty| self.fields(ty)).chain(&self.measures));
        if let Some(inner) = fields
            .iter()
            .find(|it| it.name.strip_prefix(name).is_some_and(|rest| rest.starts_with('.')))
        {
            return Diagnostic::unsupported(span, "whole events as values")
                .help(format!("name one of its fields, as in `{}`", inner.name));
        }
        let variables = self.checker.variables.iter().map(|variable| variable.name);
        let tagged = self.tags.iter().find(|tag| schemas[tag.ty].slot(name).is_some());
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

    fn reads_pattern(&self) -> bool {
        let ast::StatementKind::Select(select) = &self.statement.kind else { return false };
        matches!(select.from.source, ast::Source::Pattern(_))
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
            if matches!(event, Owner::Tag(tag) if self.is_listed(tag)) {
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
        if let Some(value) = self.table_value(owner, field)? {
            return Ok(value);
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
            _ if let Some(error) = self.unknown_nested(owner, field) => Err(self.report(error)),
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

    /// For a field that a nested event, or an event of the context, does not have.
    fn unknown_nested(&self, owner: &ast::Expr, field: &Name) -> Option<Diagnostic> {
        let types = self.event.iter().map(|(ty, _)| *ty).chain(self.tags.iter().map(|tag| tag.ty));
        let fields =
            types.flat_map(|ty| self.fields(ty)).chain(self.context.iter().flat_map(|it| &it.keys));
        let written = owner.to_string();
        let last = written.split('[').next()?.rsplit('.').next()?;
        let siblings =
            fields.filter_map(|it| it.name.split('.').skip_while(|part| *part != last).nth(1));
        let siblings = Vec::from_iter(siblings);
        let error = Diagnostic::error(
            "unknown-field",
            field.span,
            format!("`{owner}` has no field `{}`", field.text),
        );
        (!siblings.is_empty()).then(|| error.suggest(&field.text, siblings))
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
        let keys = context.keys.iter().map(|key| key.name.as_str()).filter(|key| !key.is_empty());
        match text.as_str() {
            "name" => Ok(Expr::constant(context.name, Type::Text)),
            "id" => Err(self
                .report(Diagnostic::unsupported(*span, "`context.id`").help("use `context.key1`"))),
            _ => Err(self.report(
                Diagnostic::error("unknown-field", *span, format!("the context has no `{text}`"))
                    .suggest(text, keys.chain(["name"])),
            )),
        }
    }
}
