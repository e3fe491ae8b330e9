//! The sensor catalog, which says what each sensor measures. `docs/guides/catalog.md` describes the
//! file.
//!
//! A [`Catalog`] is parsed once and shared. An [`Enricher`] applies it to one stream of readings:
//! it turns raw readings into observations, and emits an event when a switch such as a door changes
//! state. A [`LivenessTracker`] reports entities and sensors that fall silent.

mod catalog;
mod enrich;
mod error;
mod import;
mod liveness;
mod names;
mod parse;
mod saved;
mod spec;
#[cfg(test)]
mod tests;
mod units;

pub use catalog::Catalog;
pub use enrich::observation::UnknownSensor;
pub use enrich::{Arrival, Enricher};
pub use error::CatalogError;
pub use liveness::LivenessTracker;
pub use saved::RestoreError;
