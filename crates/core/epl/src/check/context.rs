//! Contexts, and the keys of `partition by`.

use portent_event::{EventType, Field, Type};
use portent_plan::{Clause, ConditionText, Expr};

use super::lifetimes::Lifetimes;
use super::scope::{Place, Scope};
use super::{Check, Checker, all};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{Division, Level, Name, Partition, Statement};

pub(super) struct Context<'a> {
    pub(super) name: &'a str,
    /// The parts of a partition's key, each named as a rule reads it after `context.`
    pub(super) keys: Vec<Field>,
    /// For one that is just `partition by`, whose partitions come with their first events.
    pub(super) members: Vec<Member>,
    /// For any other.
    pub(super) lifetimes: Option<Lifetimes>,
    /// The fields that the first member is partitioned by.
    pub(super) key_names: Vec<String>,
}

/// One event type of `partition by`.
pub(super) struct Member {
    pub(super) ty: EventType,
    pub(super) key: Vec<usize>,
    pub(super) filter: Vec<Expr>,
    /// The filter as it was written.
    pub(super) conditions: Vec<ConditionText>,
}

impl Context<'_> {
    pub(super) fn member(&self, ty: EventType) -> Option<&Member> {
        self.members.iter().find(|member| member.ty == ty)
    }
}

/// `key1`, `key2` and so on.
pub(super) fn numbered(keys: &[Field]) -> Vec<Field> {
    keys.iter().zip(1..).map(|(key, n)| Field::new(format!("key{n}"), key.ty.clone())).collect()
}

impl<'a> Checker<'a> {
    pub(super) fn context(
        &mut self,
        statement: &'a Statement,
        name: &'a Name,
        levels: &'a [Level],
    ) -> Check<()> {
        if self.contexts.iter().any(|known| known.name == name.text) {
            return Err(self.duplicate("a context", name));
        }
        let context = match levels {
            [
                Level {
                    name: None, division: Division::Keys(partitions), starts, end: None, ..
                },
            ] if starts.is_empty() && partitions.iter().all(|it| it.filter.alias.is_none()) => {
                let (members, keys) = self.members(statement, None, partitions)?;
                let key_names = keys.iter().map(|key| key.name.clone()).collect();
                Context {
                    name: &name.text,
                    keys: numbered(&keys),
                    members,
                    lifetimes: None,
                    key_names,
                }
            }
            _ => self.with_lifetimes(statement, name, levels)?,
        };
        self.contexts.push(context);
        Ok(())
    }

    /// Also gives the first one's key fields.
    pub(super) fn members(
        &self,
        statement: &'a Statement,
        outer: Option<&Context<'a>>,
        partitions: &'a [Partition],
    ) -> Check<(Vec<Member>, Vec<Field>)> {
        self.refuse_duplicates(
            "a member",
            partitions.iter().map(|partition| &partition.filter.ty),
        )?;
        let members = all(partitions.iter().map(|Partition { keys, filter }| {
            let mut scope = Scope::within(self, statement, outer);
            let ty = scope.enter_stream(filter)?;
            let (key, conditions) =
                (self.key_slots(ty, keys), scope.conjuncts(&filter.conditions, Place::Filter)?);
            if self.named(ty).is_some() || conditions.iter().any(Expr::reads_stores) {
                let feature = "partitioning by what is stored in a window, a table or a variable";
                return Err(self.report(Diagnostic::unsupported(filter.ty.span, feature)));
            }
            Ok(Member {
                ty,
                filter: conditions,
                conditions: scope.word(&filter.conditions, Clause::Filter),
                key: key?,
            })
        }))?;
        let keyed = members.iter().zip(partitions);
        let keys = self.common_key(keyed.map(|(m, p)| (m.ty, m.key.as_slice(), &p.filter.ty)))?;
        Ok((members, keys))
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
