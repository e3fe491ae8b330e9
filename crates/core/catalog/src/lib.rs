//! What each sensor means. `docs/catalog.md` describes the file.
//!
//! A [`Catalog`] is parsed once and shared. An [`Enricher`] applies it to one stream of readings,
//! and remembers the little that this takes: whether each door is open, and what it has reported.

mod catalog;
mod enrich;
mod error;
mod import;
mod meaning;
mod names;
mod parse;
mod roll_call;
#[cfg(test)]
mod tests;
mod units;

pub use catalog::Catalog;
pub use enrich::{Arrival, Enricher, RestoreError, UnknownSensor};
pub use error::CatalogError;
#[doc(hidden)]
pub use roll_call::RollCall;
