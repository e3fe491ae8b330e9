//! Fields whose names have dots: those of nested events, of a pattern's `*`, and of a context.

use portent_event::{Type, Value};
use portent_plan::{Expr, Op};

use super::Check;
use super::output::Column;
use super::scope::{Owner, Scope};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, ExprKind, Name, StatementKind};

/// `truck.wheels[0].pressure` is the field `wheels.pressure` of `truck`, and then an index.
struct Path<'e> {
    owner: Option<Owner>,
    name: String,
    indexes: Vec<&'e ast::Expr>,
}

impl Scope<'_, '_> {
    fn path<'e>(&mut self, expr: &'e ast::Expr) -> Check<Option<Path<'e>>> {
        if let Some(owner) = self.owner(expr)? {
            let is_one = !matches!(owner, Owner::Tag(tag) if self.is_listed(tag));
            return Ok(is_one.then(|| Path {
                owner: Some(owner),
                name: String::new(),
                indexes: Vec::new(),
            }));
        }
        Ok(match &expr.kind {
            ExprKind::Name(name) => {
                Some(Path { owner: None, name: name.clone(), indexes: Vec::new() })
            }
            ExprKind::Member(outer, field) => self.path(outer)?.map(|path| {
                let dot = if path.name.is_empty() { "" } else { "." };
                Path { name: format!("{}{dot}{}", path.name, field.text), ..path }
            }),
            ExprKind::Index(list, index) if index.len() == 1 => self.path(list)?.map(|mut path| {
                path.indexes.push(&index[0]);
                path
            }),
            _ => None,
        })
    }

    /// None unless the expression names such a field.
    pub(super) fn dotted(&mut self, expr: &ast::Expr) -> Check<Option<Expr>> {
        let Some(path) = self.path(expr)?.filter(|path| path.name.contains('.')) else {
            return Ok(None);
        };
        self.value_at(&path, &path.name, expr.span)
    }

    fn value_at(&mut self, path: &Path, name: &str, span: Span) -> Check<Option<Expr>> {
        let value = match &path.owner {
            Some(owner) => {
                let slot = self.checker.schemas[self.type_of(owner)].slot(name);
                slot.map(|slot| self.read(owner.clone(), Some(slot)))
            }
            None => self.bare_field(name, span)?.or_else(|| self.context_value(name)),
        };
        value
            .map(|value| {
                path.indexes.iter().try_fold(value, |list, index| self.item(list, index, span))
            })
            .transpose()
    }

    pub(super) fn item(&mut self, list: Expr, index: &ast::Expr, span: Span) -> Check<Expr> {
        let Type::List(item) = list.ty.clone() else {
            let message =
                format!("expected a list, but this is {}", super::types::described(&list.ty));
            return self.fail("type-mismatch", span, message, "put a list here");
        };
        Ok(Expr::new(Op::Item, vec![list, self.typed(index, &Type::Long)?], *item))
    }

    /// `context.a.id`. The context's own conditions may also write `a.id`.
    fn context_value(&self, name: &str) -> Option<Expr> {
        let context = self.context?;
        let part = match name.split_once('.') {
            Some((first, rest)) if first.eq_ignore_ascii_case("context") => {
                let ending = context.lifetimes.as_ref().map_or(&[][..], |it| &it.ending);
                if let Some(slot) = ending.iter().position(|field| field.name == rest) {
                    return Some(Expr::leaf(Op::TerminatingField(slot), ending[slot].ty.clone()));
                }
                context.keys.iter().position(|key| key.name == rest)
            }
            _ if matches!(self.statement.kind, StatementKind::Context { .. }) => {
                let tagged = &context.lifetimes.as_ref()?.tagged;
                tagged.iter().rfind(|(known, _)| known == name).map(|(_, part)| *part)
            }
            _ => None,
        }?;
        Some(Expr::leaf(Op::Key(part), context.keys[part].ty.clone()))
    }

    /// For `nested is null`, the conditions that each of its fields is.
    pub(super) fn is_absent(
        &mut self,
        nested: &ast::Expr,
        other: &ast::Expr,
    ) -> Check<Option<Vec<Expr>>> {
        if !matches!(other.kind, ExprKind::Literal(Value::Null, _)) {
            return Ok(None);
        }
        let fields =
            self.nested_columns(nested, &Name { text: String::new(), span: nested.span })?;
        let is_null = |Column { value, .. }| {
            let null = Expr::constant(Value::Null, value.ty.clone());
            Expr::new(Op::Is, vec![value, null], Type::Bool)
        };
        Ok((!fields.is_empty()).then(|| fields.into_iter().map(is_null).collect()))
    }

    /// A column for each field of the nested event that an expression names, if it names one.
    pub(super) fn nested_columns(&mut self, expr: &ast::Expr, name: &Name) -> Check<Vec<Column>> {
        let Some(path) = self.path(expr)?.filter(|path| !path.name.is_empty()) else {
            return Ok(Vec::new());
        };
        let types = match &path.owner {
            Some(owner) => vec![self.type_of(owner)],
            None => self
                .event
                .iter()
                .map(|(ty, _)| *ty)
                .chain(self.sides.iter().map(|tag| self.tags[*tag].ty))
                .collect(),
        };
        let mut columns = Vec::new();
        for field in Vec::from_iter(types.into_iter().flat_map(|ty| self.fields(ty))) {
            if let Some(rest) =
                field.name.strip_prefix(&path.name).filter(|rest| rest.starts_with('.'))
            {
                let name = Name { text: format!("{}{rest}", name.text), span: name.span };
                columns.extend(
                    self.value_at(&path, &field.name, expr.span)?
                        .map(|value| Column { name, value }),
                );
            }
        }
        Ok(columns)
    }
}
