//! The `create` statements.

use portent_event::{EventType, Field, Schema, Type};

use super::scope::{Place, Scope};
use super::types::is_type_name;
use super::{Check, Checker, all};
use crate::diagnostic::Diagnostic;
use crate::plan::{Clause, Condition, Expr};
use crate::syntax::ast::{Declaration, Name, Partition, Statement};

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
    /// The filter as it was written.
    pub(super) conditions: Vec<Condition>,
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
        self.refuse_extra_fields(fields.len(), name.span)?;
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
                conditions: scope.word(&filter.conditions, Clause::Filter),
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
