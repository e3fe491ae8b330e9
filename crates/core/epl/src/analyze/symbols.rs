//! Symbol table entries: the contexts, stores and variables that statements have declared.

use std::collections::BTreeSet;

use portent_event::{EventType, Field, Value};
use portent_plan::{ConditionText, Expr, StoreRef};

/// A declared EPL context, which divides the state of the rules in it into context partitions.
pub(crate) struct Context<'a> {
    pub(crate) name: &'a str,
    /// The parts of a context partition's key. A rule reads each as `context.<name>`. In a dynamic
    /// context the key holds all that is known of a partition: for each level, an unnamed id, the
    /// identifying fields, the start and end times, and the tagged events' fields.
    pub(crate) keys: Vec<Field>,
    /// For a context that is just `partition by`: the event types that it lists. Such a context
    /// creates a partition when the first event with that key arrives.
    pub(crate) members: Vec<KeyedType>,
    /// Set unless the context is a plain `partition by`.
    pub(crate) dynamic: Option<DynamicContext>,
    /// The names of the key fields of the first type in `members`. The placement of the context's
    /// rules names its key by them.
    pub(crate) key_names: Vec<String>,
}

/// An event type that a context's `partition by` lists, with its key and filter.
pub(crate) struct KeyedType {
    pub(crate) ty: EventType,
    /// The slots of the type's key fields.
    pub(crate) key: Vec<usize>,
    /// Conditions that an event must meet to belong to the context.
    pub(crate) filter: Vec<Expr>,
    /// The source text of `filter`, for evidence.
    pub(crate) conditions: Vec<ConditionText>,
}

impl Context<'_> {
    /// The key and filter that the context declares for events of this type, if it lists the type.
    pub(crate) fn member(&self, ty: EventType) -> Option<&KeyedType> {
        self.members.iter().find(|member| member.ty == ty)
    }
}

/// What rules need to know of a dynamic context: one whose partitions begin and end.
#[derive(Clone)]
pub(crate) struct DynamicContext {
    /// The store that holds the open context partitions. In a nested context, the store of the
    /// innermost level.
    pub(crate) store: StoreRef,
    /// The conditions for an event to belong to a partition, each with its event type.
    pub(crate) conditions: Vec<(EventType, Expr)>,
    /// The fields of the tagged events that began a context partition. Each has its name, such as
    /// `a.id`, and its position in the partition's key.
    pub(crate) tagged: Vec<(String, usize)>,
    /// The fields of the tagged events that end a partition. A rule reads each as `context.<name>`.
    pub(crate) ending: Vec<Field>,
}

/// A named window or a table.
pub(crate) struct NamedStore<'a> {
    pub(crate) ty: EventType,
    pub(crate) store: StoreRef,
    /// The name of the context that the store was declared in, if any.
    pub(crate) context: Option<&'a str>,
    /// Whether this is a named window that releases its rows in batches, as `#time_batch` does.
    pub(crate) is_batch: bool,
    /// The roles of the columns if this is a table, or `None` for a named window.
    pub(crate) table: Option<DeclaredTable>,
}

/// The roles of a table's columns. Each column is given by its index in a row.
pub(crate) struct DeclaredTable {
    /// The columns of the primary key.
    pub(crate) key: Vec<usize>,
    /// The columns that are aggregates.
    pub(crate) aggregates: BTreeSet<usize>,
    /// The aggregate columns that an `into table` statement already writes.
    pub(crate) written_aggregates: BTreeSet<usize>,
    /// The values of a new row: zero for counts, and otherwise null.
    pub(crate) default: Vec<Value>,
}

pub(crate) struct DeclaredVariable<'a> {
    pub(crate) name: &'a str,
    /// The variable's value until a statement sets it.
    pub(crate) initial: Expr,
    /// For a variable that a statement sets: the store of its value, and the name of its context.
    pub(crate) store: Option<(StoreRef, Option<&'a str>)>,
}
