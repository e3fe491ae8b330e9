//! Expressions that read the rows of a store.

use crate::expr::aggregate::{AccumulatorSpec, AggregateFunction};

/// A reference to a store, from a rule that uses it.
#[derive(Clone, Debug, PartialEq)]
pub struct StoreRef {
    /// The store's number in the program. An edit to the rules may change it.
    pub id: usize,
    /// A name for the store that survives edits to the rules: its declared name, or else its number
    /// within its statement.
    pub label: String,
    /// How many leading parts of the referring rule's key make up the store's own key. A store in a
    /// context has separate rows for each context partition; outside one, this is zero.
    pub key_prefix_len: usize,
}

/// Finds a store's rows by an index. The expression's arguments are the parts of the index key,
/// then a condition on each row found, and then any extra arguments that the [`LookupForm`] needs.
#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    /// The store that is searched.
    pub store: StoreRef,
    /// The number of the index in [`Store::indexes`](crate::Store::indexes).
    pub index: usize,
    /// How many of the expression's leading arguments are parts of the index key.
    pub keys: usize,
    /// Whether a null in the index key matches a stored null. If not, such a key finds nothing.
    pub finds_null: bool,
    /// What is computed from the rows found.
    pub form: LookupForm,
}

/// What a lookup computes from the rows that it finds.
#[derive(Clone, Debug, PartialEq)]
pub enum LookupForm {
    /// Whether any row was found.
    Exists,
    /// A value from the only row found, or else a default. Takes two extra arguments: the value's
    /// expression and the default.
    Scalar,
    /// A list with a value from each row found. The value's expression is an extra argument.
    List,
    /// An aggregate of the rows found. `first` and `last` take the row's position as extra
    /// argument.
    Aggregate(AccumulatorSpec, AggregateFunction),
    /// An aggregate that is maintained incrementally, by the accumulator with this number in a
    /// [`StoreKind::AggregateTable`](crate::StoreKind::AggregateTable).
    AggregateTable(usize, AccumulatorSpec, AggregateFunction),
}
