//! The last part of a rule: evaluating `having` and the select list, and sending the results.

pub(crate) mod buffer;
pub(crate) mod emitter;
pub(crate) mod projection;
pub(crate) mod scan_cost;
