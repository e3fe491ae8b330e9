//! Simulates a fleet of trucks from a random seed: their sensor events, and labels for the
//! incidents that happen to them.
//!
//! The same options give the same events on every platform: the generator is a portable one, and
//! the arithmetic keeps to operations that IEEE 754 defines exactly, so there is no trigonometry.
//! Each truck draws from its own generator, so its events do not depend on the size of the fleet.

mod active_incident;
mod driver;
mod events;
mod fleet;
mod label;
mod options;
mod random;
mod route;
mod scenario;
mod schedule;
mod sensor;
#[cfg(test)]
mod tests;
mod truck;

pub use fleet::Fleet;
pub use label::{Incident, Label};
pub use options::FleetOptions;
pub use scenario::Scenario;
