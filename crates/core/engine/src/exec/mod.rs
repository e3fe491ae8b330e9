//! Drives the rules: moves the clock, filters events, and decides which rule runs when.
//!
//! Records come in one by one or in [batches](batch). Either way the [`engine`] moves the clock and
//! finds the filters that the event passes, and the [`scheduler`] runs the rules.

mod batch;
pub(crate) mod engine;
pub(crate) mod entity_clock;
mod feedback;
mod look_ahead;
pub(crate) mod output_budget;
pub(crate) mod prefilter;
mod room;
pub(crate) mod scheduler;
mod stores;
