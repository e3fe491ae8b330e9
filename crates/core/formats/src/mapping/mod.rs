//! Mappings, which describe devices' own message layouts. `docs/guides/ingest.md#mappings`
//! describes the file.

pub(crate) mod selector;
pub(crate) mod sources;
pub(crate) mod topic;
pub(crate) mod unmatched;
