//! Why queries: runs one rule over past events, and reports which of its conditions held for one
//! entity.
//!
//! One engine supplies the rule's events, derived ones included. A second engine runs the rule
//! alone, and is inspected before and after each of the entity's events. So the rules that run in
//! production need not record anything.

mod entity;
pub(crate) mod explanation;
mod inspector;
pub(crate) mod query;
mod steps;
mod traced_rule;
