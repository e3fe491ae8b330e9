//! The end of a rule: `having`, the select list, and sending the results on.

pub(crate) mod buffer;
pub(crate) mod emitter;
pub(crate) mod projection;
pub(crate) mod scan_cost;
