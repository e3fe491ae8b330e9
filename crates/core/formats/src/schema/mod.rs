//! Rows and readings against schemas: resolving names, assembling readings, and binding them.

pub(crate) mod assemble;
pub(crate) mod attributes;
pub(crate) mod binder;
pub(crate) mod field_faults;
pub(crate) mod inference;
pub(crate) mod layout;
pub(crate) mod nested;
pub(crate) mod required;
pub(crate) mod resolver;
pub(crate) mod stats;
pub(crate) mod write;
