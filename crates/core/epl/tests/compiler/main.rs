//! The compiler, tested through its interface. One binary, since each takes seconds to link.
//!
//! After a deliberate change to a message, `UPDATE_EXPECT=1 cargo test` rewrites `golden/`.

mod alarms;
mod diagnostics;
mod groups;
mod limits;
mod mutation;
mod placement;

/// The repository's `tests` folder.
const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../tests");
