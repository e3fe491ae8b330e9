//! Window operators: data windows, `where`, grouping and aggregation.
//!
//! [`general`] runs any window with any aggregates. [`sliding`] and [`tumbling`] give the same
//! results for common rules from far less memory. [`operator`] dispatches to them.

mod batch;
mod buffer;
mod data_window;
mod extended;
mod general;
mod group_rows;
mod groups;
pub(crate) mod operator;
mod output_clause;
pub(crate) mod sliding;
pub(crate) mod table;
pub(crate) mod tumbling;
