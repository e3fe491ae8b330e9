//! The things that statements declare, as later statements see them.

use std::collections::BTreeSet;

use portent_event::{EventType, Field, Value};
use portent_plan::{ConditionText, Expr, StoreRef};

/// A declared EPL context, which divides the state of the rules in it into context partitions.
pub(crate) struct Context<'a> {
    pub(crate) name: &'a str,
    /// The parts of a context partition's key. A rule reads each as `context.<name>`.
    pub(crate) keys: Vec<Field>,
    /// The event types that a plain `partition by` lists. Such a context creates a partition at the
    /// first event with its key.
    pub(crate) members: Vec<KeyedType>,
    /// Set unless the context is a plain `partition by`.
    pub(crate) dynamic: Option<DynamicContext>,
    /// The names of the key fields of the first type in `members`.
    pub(crate) key_names: Vec<String>,
}

/// One event type of `partition by`.
pub(crate) struct KeyedType {
    pub(crate) ty: EventType,
    pub(crate) key: Vec<usize>,
    /// Conditions that an event must meet to belong to the context.
    pub(crate) filter: Vec<Expr>,
    /// The filter as it was written.
    pub(crate) conditions: Vec<ConditionText>,
}

impl Context<'_> {
    /// How the context keys events of this type, if it lists the type.
    pub(crate) fn member(&self, ty: EventType) -> Option<&KeyedType> {
        self.members.iter().find(|member| member.ty == ty)
    }
}

/// What rules need to know of a dynamic context: one whose partitions begin and end.
#[derive(Clone)]
pub(crate) struct DynamicContext {
    /// The store that holds the open context partitions. In a nested context, those of the
    /// innermost one.
    pub(crate) store: StoreRef,
    /// What an event of a type must meet to belong to a partition.
    pub(crate) conditions: Vec<(EventType, Expr)>,
    /// The fields of the events that began a context partition: each one's name in the context's
    /// own conditions, and its position in the partition's key.
    pub(crate) tagged: Vec<(String, usize)>,
    /// The fields of the events that end a partition.
    pub(crate) ending: Vec<Field>,
}

/// A named window or a table.
pub(crate) struct NamedStore<'a> {
    pub(crate) ty: EventType,
    pub(crate) store: StoreRef,
    /// The name of the context that it was declared in.
    pub(crate) context: Option<&'a str>,
    /// Whether this is a named window that releases its rows in batches, as `#time_batch` does.
    pub(crate) is_batch: bool,
    /// `None` for a named window.
    pub(crate) table: Option<DeclaredTable>,
}

/// The roles of a table's columns. Each column is given by its index in a row.
pub(crate) struct DeclaredTable {
    pub(crate) key: Vec<usize>,
    pub(crate) aggregates: BTreeSet<usize>,
    /// The aggregate columns that an `into table` statement already writes.
    pub(crate) fed: BTreeSet<usize>,
    /// A new row: zero for counts, and otherwise null.
    pub(crate) default: Vec<Value>,
}

/// A declared variable.
pub(crate) struct DeclaredVariable<'a> {
    pub(crate) name: &'a str,
    /// The variable's value until a statement sets it.
    pub(crate) initial: Expr,
    /// If a statement sets the variable: the store that holds its value, and the name of its
    /// context.
    pub(crate) store: Option<(StoreRef, Option<&'a str>)>,
}
