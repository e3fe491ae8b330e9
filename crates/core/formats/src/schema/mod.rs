//! Matches input to schemas: resolves column names, assembles readings from rows, and binds
//! readings to schemas to make events.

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
