//! The `create` statements.

use portent_event::{EventType, Field, Schema, Type, Value};

use super::scope::{Place, Scope};
use super::types::{described, is_type_name};
use super::{Check, Checker, all};
use crate::diagnostic::Diagnostic;
use crate::plan::{Expr, Op};
use crate::syntax::ast::{self, Declaration, Name, Partition, Statement};

/// A `partition by` context.
pub(super) struct Context<'a> {
    pub(super) name: &'a str,
    pub(super) keys: Vec<Field>,
    pub(super) members: Vec<Member>,
}

/// One event type of a context.
pub(super) struct Member {
    pub(super) ty: EventType,
    pub(super) key: Vec<usize>,
    pub(super) filter: Vec<Expr>,
}

impl Context<'_> {
    pub(super) fn member(&self, ty: EventType) -> Option<&Member> {
        self.members.iter().find(|member| member.ty == ty)
    }
}

impl<'a> Checker<'a> {
    pub(super) fn schema(&mut self, name: &Name, fields: &[(Name, Name)]) -> Check<()> {
        if self.schemas.find(&name.text).is_some() {
            return Err(self.duplicate("an event type", name));
        }
        if let Some((ty, name)) =
            fields.iter().find(|(name, ty)| is_type_name(&name.text) && !is_type_name(&ty.text))
        {
            let error =
                Diagnostic::error("syntax", ty.span, "a field's name comes before its type");
            return Err(self.report(error.help(format!("write `{} {}`", name.text, ty.text))));
        }
        let unique = self.refuse_duplicates("a field", fields.iter().map(|(name, _)| name));
        let fields =
            all(fields.iter().map(|(name, ty)| Ok(Field::new(&name.text, self.named_type(ty)?))));
        self.schemas.add(Schema::new(&name.text, unique.and(fields)?));
        Ok(())
    }

    pub(super) fn variable(
        &mut self,
        statement: &'a Statement,
        name: &'a Name,
        ty: &Name,
        value: Option<&'a ast::Expr>,
    ) -> Check<()> {
        if self.variables.iter().any(|(known, _)| *known == name.text) {
            return Err(self.duplicate("a variable", name));
        }
        let ty = self.named_type(ty)?;
        let mut value = match value {
            Some(value) => {
                Scope::new(self, statement)?.constant(value, &ty, "a variable's value")?
            }
            None => Value::Null,
        };
        if let Some((_, text)) = self.options.variables.iter().rfind(|(set, _)| *set == name.text) {
            value = Op::Cast.apply(&ty, &[text.as_str().into()]);
            if value.is_null() {
                let message =
                    format!("`{}` is {}, and cannot be set to `{text}`", name.text, described(&ty));
                return Err(self.report(Diagnostic::unplaced("setting", message)));
            }
        }
        self.variables.push((&name.text, Expr::constant(value, ty)));
        Ok(())
    }

    pub(super) fn refuse_unknown_settings(&self) {
        let known = || self.variables.iter().map(|(name, _)| *name);
        for (name, _) in &self.options.variables {
            if !known().any(|known| known == name) {
                let message = format!("there is no variable `{name}` to set");
                self.unknown(name, Diagnostic::unplaced("setting", message).suggest(name, known()));
            }
        }
    }

    /// The body is checked at each use, where its parameters have types.
    pub(super) fn declaration(&mut self, declaration: &'a Declaration) -> Check<()> {
        if self.declarations.iter().any(|known| known.name.text == declaration.name.text) {
            return Err(self.duplicate("an expression", &declaration.name));
        }
        self.declarations.push(declaration);
        Ok(())
    }

    pub(super) fn context(
        &mut self,
        statement: &'a Statement,
        name: &'a Name,
        partitions: &'a [Partition],
    ) -> Check<()> {
        if self.contexts.iter().any(|known| known.name == name.text) {
            return Err(self.duplicate("a context", name));
        }
        self.refuse_duplicates(
            "a member",
            partitions.iter().map(|partition| &partition.filter.ty),
        )?;
        let members = all(partitions.iter().map(|Partition { keys, filter }| {
            let mut scope = Scope::new(self, statement)?;
            let ty = scope.enter_stream(filter)?;
            let key = self.key_slots(ty, keys);
            Ok(Member {
                ty,
                filter: scope.conjuncts(&filter.conditions, Place::Filter)?,
                key: key?,
            })
        }))?;
        let keyed = members.iter().zip(partitions);
        let keys = self.common_key(keyed.map(|(m, p)| (m.ty, m.key.as_slice(), &p.filter.ty)))?;
        self.contexts.push(Context { name: &name.text, keys, members });
        Ok(())
    }

    pub(super) fn key_slots(&self, ty: EventType, keys: &[Name]) -> Check<Vec<usize>> {
        all(keys.iter().map(|key| self.field_slot(ty, &key.text, key.span)))
    }

    /// The first type's key fields, provided that the other types' keys can equal them.
    pub(super) fn common_key<'k>(
        &self,
        keyed: impl Iterator<Item = (EventType, &'k [usize], &'k Name)>,
    ) -> Check<Vec<Field>> {
        let kind =
            |field: &Field| if field.ty == Type::Int { Type::Long } else { field.ty.clone() };
        let types =
            |key: &[Field]| key.iter().map(|f| f.ty.to_string()).collect::<Vec<_>>().join(", ");
        let mut first: Option<Vec<Field>> = None;
        for (ty, slots, name) in keyed {
            let key: Vec<Field> =
                slots.iter().map(|&s| self.schemas[ty].fields[s].clone()).collect();
            let first = first.get_or_insert_with(|| key.clone());
            if !first.iter().map(kind).eq(key.iter().map(kind)) {
                let message = format!(
                    "the key of `{}` is ({}), but the first type's is ({})",
                    name.text,
                    types(&key),
                    types(first)
                );
                return Err(self.report(
                    Diagnostic::error("type-mismatch", name.span, message)
                        .help("give the key fields the same types in every schema"),
                ));
            }
        }
        Ok(first.unwrap_or_default())
    }
}
