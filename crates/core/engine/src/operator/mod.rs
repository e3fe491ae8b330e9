//! The operators that a rule is made of.
//!
//! Each rule has two. Its [match operator](matching) turns events into rows, and its
//! [window operator](window) windows and aggregates the rows and selects results. An operator holds
//! only compiled code. Its state is a separate value for each key, which the rule passes in.

pub(crate) mod condition;
pub(crate) mod join;
pub(crate) mod key_context;
pub(crate) mod matching;
pub(crate) mod output;
pub(crate) mod pattern;
pub(crate) mod recognize;
pub(crate) mod report;
pub(crate) mod window;
