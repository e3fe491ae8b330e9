//! Tests of the compiler's public interface. They share one test binary, since each binary takes
//! seconds to link.
//!
//! After a deliberate change to a message, `UPDATE_EXPECT=1 cargo test` rewrites `golden/`.

mod alarms;
mod diagnostics;
mod display;
mod groups;
mod limits;
mod mutation;
mod placement;

use std::fs;

/// The repository's `tests` folder.
const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../tests");

/// The text of every rule file among the conformance cases and the examples.
fn sources() -> Vec<String> {
    let list = |folder| fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let groups = list(format!("{CASES}/conformance").into()).filter(|path| path.is_dir());
    let mut paths: Vec<_> = groups.flat_map(list).map(|case| case.join("rules.epl")).collect();
    paths.extend(list(format!("{CASES}/conformance-invalid").into()));
    paths.extend(list(format!("{CASES}/../examples").into()));
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "epl"));
    paths.sort();
    paths.iter().map(|path| fs::read_to_string(path).unwrap()).collect()
}
