//! Expressions that read the rows of a store.

use crate::expr::aggregate::{AccumulatorSpec, AggregateFunction};

/// A reference to a store, from a rule that uses it.
#[derive(Clone, Debug, PartialEq)]
pub struct StoreRef {
    /// The store's number in the program. An edit to the rules may change it.
    pub id: usize,
    /// A name that survives edits: the declared name, or a number within the statement.
    pub label: String,
    /// How many leading parts of the using rule's key select the store's state.
    pub key_prefix_len: usize,
}

/// Finds a store's rows by an index. The expression's arguments are the parts of the key, a
/// condition on each row found, and then any that the [`LookupForm`] takes.
#[derive(Clone, Debug, PartialEq)]
pub struct Lookup {
    /// The store that is searched.
    pub store: StoreRef,
    /// The number of the index in [`Store::indexes`](crate::Store::indexes).
    pub index: usize,
    /// How many of the arguments are parts of the key.
    pub keys: usize,
    /// Whether a key with a null in it finds anything.
    pub finds_null: bool,
    /// What is computed from the rows found.
    pub form: LookupForm,
}

/// What a lookup computes from the rows that it finds.
#[derive(Clone, Debug, PartialEq)]
pub enum LookupForm {
    /// Whether there is any row.
    Exists,
    /// A value of the only row, or else a default. Takes both as arguments.
    Scalar,
    /// A list with a value from each row. Takes the value as argument.
    List,
    /// An aggregate of the rows. For `first` and `last`, takes the wanted row's position as
    /// argument.
    Aggregate(AccumulatorSpec, AggregateFunction),
    /// An aggregate that is kept up incrementally, by the accumulator with this number in a
    /// [`StoreKind::AggregateTable`](crate::StoreKind::AggregateTable).
    AggregateTable(usize, AccumulatorSpec, AggregateFunction),
}
