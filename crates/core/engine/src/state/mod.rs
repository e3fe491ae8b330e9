//! Saving, restoring and moving an engine's state.
//!
//! docs/internals/stored-state.md has the formats, and what to do when one must change.

pub(crate) mod carryover;
pub(crate) mod checkpoint;
mod encoding;
pub(crate) mod entity;
mod fingerprint;
mod repartition;
