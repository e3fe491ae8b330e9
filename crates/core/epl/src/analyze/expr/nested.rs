//! Resolves field names that contain dots, such as those of nested events and of contexts.

use portent_event::{Type, Value};
use portent_plan::{Expr, Op};

use crate::analyze::build::is_null;
use crate::analyze::clause::select_list::Column;
use crate::analyze::scope::EventRef;
use crate::analyze::types::described;
use crate::analyze::{Check, ExprChecker};
use crate::diagnostic::Span;
use crate::syntax::ast::{self, ExprKind, Name};

/// A dotted name, split into its parts. Nested events are flattened, so `truck.wheels[0].pressure`
/// is the field `wheels.pressure` of the event `truck`, indexed by `0`.
struct FieldPath<'e> {
    /// The event that the path starts with. `None` if it starts with a field's name.
    owner: Option<EventRef>,
    name: String,
    indexes: Vec<&'e ast::Expr>,
}

impl ExprChecker<'_, '_> {
    /// Takes a dotted name apart. `None` if the expression is not one.
    fn path<'e>(&mut self, expr: &'e ast::Expr) -> Check<Option<FieldPath<'e>>> {
        if let Some(owner) = self.event_ref(expr)? {
            let is_one = !matches!(owner, EventRef::Tag(tag) if self.scope.is_listed(tag));
            let path = FieldPath { owner: Some(owner), name: String::new(), indexes: Vec::new() };
            return Ok(is_one.then_some(path));
        }
        Ok(match &expr.kind {
            ExprKind::Name(name) => {
                Some(FieldPath { owner: None, name: name.clone(), indexes: Vec::new() })
            }
            ExprKind::Member(outer, field) => self.path(outer)?.map(|path| {
                let dot = if path.name.is_empty() { "" } else { "." };
                FieldPath { name: format!("{}{dot}{}", path.name, field.text), ..path }
            }),
            ExprKind::Index(list, index) if index.len() == 1 => self.path(list)?.map(|mut path| {
                path.indexes.push(&index[0]);
                path
            }),
            _ => None,
        })
    }

    /// Resolves a field whose name has dots. `None` unless the expression names one.
    pub(crate) fn dotted_field(&mut self, expr: &ast::Expr) -> Check<Option<Expr>> {
        let Some(path) = self.path(expr)?.filter(|path| path.name.contains('.')) else {
            return Ok(None);
        };
        self.value_at(&path, &path.name, expr.span)
    }

    /// Reads the field `name` of the path's owner, and applies the path's indexes. `None` if there
    /// is no such field.
    fn value_at(&mut self, path: &FieldPath, name: &str, span: Span) -> Check<Option<Expr>> {
        let value = match &path.owner {
            Some(owner) => {
                let slot = self.cx.env.schemas[self.scope.type_of(owner)].slot(name);
                slot.map(|slot| self.scope.read(owner.clone(), Some(slot)))
            }
            None => self.scope.bare_field(name, span)?.or_else(|| self.scope.context_value(name)),
        };
        let Some(value) = value else { return Ok(None) };
        path.indexes.iter().try_fold(value, |list, index| self.item(list, index, span)).map(Some)
    }

    /// Checks `list[index]`.
    pub(crate) fn item(&mut self, list: Expr, index: &ast::Expr, span: Span) -> Check<Expr> {
        let Type::List(item) = list.ty.clone() else {
            let message = format!("expected a list, but this is {}", described(&list.ty));
            return self.cx.fail("type-mismatch", span, message, "put a list here");
        };
        Ok(Expr::new(Op::Item, vec![list, self.typed(index, &Type::Long)?], *item))
    }

    /// For `nested is null`, where `nested` is a nested event: a null test for each of its fields.
    /// `None` for any other `is`.
    pub(crate) fn nested_is_null(
        &mut self,
        nested: &ast::Expr,
        other: &ast::Expr,
    ) -> Check<Option<Vec<Expr>>> {
        if !matches!(other.kind, ExprKind::Literal(Value::Null, _)) {
            return Ok(None);
        }
        let fields =
            self.nested_columns(nested, &Name { text: String::new(), span: nested.span })?;

        Ok((!fields.is_empty()).then(|| fields.iter().map(|it| is_null(&it.value)).collect()))
    }

    /// A column for each field of the nested event that an expression names, if it names one.
    pub(crate) fn nested_columns(&mut self, expr: &ast::Expr, name: &Name) -> Check<Vec<Column>> {
        let Some(path) = self.path(expr)?.filter(|path| !path.name.is_empty()) else {
            return Ok(Vec::new());
        };
        let types = match &path.owner {
            Some(owner) => vec![self.scope.type_of(owner)],
            None => self.scope.unprefixed_types().collect(),
        };
        let mut columns = Vec::new();
        for field in Vec::from_iter(types.into_iter().flat_map(|ty| self.cx.fields(ty))) {
            if let Some(rest) =
                field.name.strip_prefix(&path.name).filter(|rest| rest.starts_with('.'))
            {
                let name = Name { text: format!("{}{rest}", name.text), span: name.span };
                let value = self.value_at(&path, &field.name, expr.span)?;
                columns.extend(value.map(|value| Column { name, value }));
            }
        }
        Ok(columns)
    }
}
