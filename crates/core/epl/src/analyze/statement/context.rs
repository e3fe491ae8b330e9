//! Checks `create context`, and the keys of `partition by`.

use portent_event::{EventType, Field, Type};
use portent_plan::{Clause, Expr};

use crate::analyze::scope::ClauseKind;
use crate::analyze::symbols::{Context, KeyedType};
use crate::analyze::{Analyzer, Check, Environment, RulePlanner, try_all};
use crate::syntax::ast::{ContextLevel, Name, PartitionItem, Partitioning, Statement};

/// Whether a level of a context is a `partition by` and nothing more, so that it needs no store.
fn is_plain(level: &ContextLevel, partitions: &[PartitionItem]) -> bool {
    let has_boundary = !level.starts.is_empty() || level.end.is_some();
    level.name.is_none() && !has_boundary && partitions.iter().all(|it| it.filter.alias.is_none())
}

/// Renames key fields to `key1`, `key2` and so on, which rules read as `context.key1`.
pub(crate) fn numbered_keys(keys: &[Field]) -> Vec<Field> {
    keys.iter().zip(1..).map(|(key, n)| Field::new(format!("key{n}"), key.ty.clone())).collect()
}

impl<'a> Analyzer<'a> {
    pub(crate) fn create_context(
        &mut self,
        statement: &'a Statement,
        name: &'a Name,
        levels: &'a [ContextLevel],
    ) -> Check<()> {
        if self.env.contexts.iter().any(|known| known.name == name.text) {
            return Err(self.env.report_duplicate("a context", name));
        }
        let context = match levels {
            [level @ ContextLevel { partitioning: Partitioning::Keys(partitions), .. }]
                if is_plain(level, partitions) =>
            {
                let (members, keys) = self.env.keyed_types(statement, None, partitions)?;
                let key_names = keys.iter().map(|key| key.name.clone()).collect();
                let keys = numbered_keys(&keys);
                Context { name: &name.text, keys, members, dynamic: None, key_names }
            }
            _ => self.dynamic_context(statement, name, levels)?,
        };
        self.env.contexts.push(context);
        Ok(())
    }
}

impl<'a> Environment<'a> {
    /// Checks each event type of a `partition by`, with its keys and filter. Also returns the first
    /// type's key fields.
    pub(crate) fn keyed_types(
        &self,
        statement: &'a Statement,
        outer: Option<&Context<'a>>,
        partitions: &'a [PartitionItem],
    ) -> Check<(Vec<KeyedType>, Vec<Field>)> {
        self.refuse_duplicates("a member", partitions.iter().map(|it| &it.filter.ty))?;
        let members = try_all(partitions.iter().map(|PartitionItem { keys, filter }| {
            let mut planner = RulePlanner::within(self, statement, outer);
            let ty = planner.exprs.scope.enter_stream(filter)?;
            let key = self.key_slots(ty, keys);
            let conditions = planner.exprs.conjuncts(&filter.conditions, ClauseKind::Filter)?;
            if self.named_store(ty).is_some() || conditions.iter().any(Expr::reads_stores) {
                let feature = "partitioning by what is stored in a window, a table or a variable";
                return planner.cx.unsupported(filter.ty.span, feature);
            }
            let texts = planner.exprs.condition_texts(&filter.conditions, Clause::Filter);
            Ok(KeyedType { ty, filter: conditions, conditions: texts, key: key? })
        }))?;
        let keyed = members.iter().zip(partitions);
        let keys = self.common_key(keyed.map(|(m, p)| (m.ty, m.key.as_slice(), &p.filter.ty)))?;
        Ok((members, keys))
    }

    pub(crate) fn key_slots(&self, ty: EventType, keys: &[Name]) -> Check<Vec<usize>> {
        try_all(keys.iter().map(|key| self.field_slot(ty, &key.text, key.span)))
    }

    /// Returns the first type's key fields, after checking that all types' keys are compatible.
    pub(crate) fn common_key<'k>(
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
                let (name, span) = (&name.text, name.span);
                let (own, first) = (types(&key), types(first));
                let message =
                    format!("the key of `{name}` is ({own}), but the first type's is ({first})");
                let help = "give the key fields the same types in every schema";
                return self.fail("type-mismatch", span, message, help);
            }
        }
        Ok(first.unwrap_or_default())
    }
}
