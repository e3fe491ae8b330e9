//! Runs one rule over past events, and says what held and what did not for one entity.
//!
//! One engine supplies the rule's events, derived ones included. Another runs the rule alone, and
//! is looked into before and after each of the entity's events. So the rules that run for real
//! need not record anything.

mod entity;
pub(crate) mod explanation;
mod inspector;
pub(crate) mod query;
mod steps;
mod traced_rule;
