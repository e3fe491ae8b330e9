//! The options of a simulated fleet.

use portent_event::Timestamp;

use crate::scenario::Scenario;

/// Everything that decides a fleet's events.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct FleetOptions {
    /// Which incidents happen to the trucks.
    pub scenario: Scenario,
    /// How many trucks there are. By default, ten.
    pub trucks: u32,
    /// The random seed. The same seed gives the same events. By default, 1.
    pub seed: u64,
    /// When the first step begins. By default, 2025-03-03 at 07:00 UTC.
    pub start: Timestamp,
}

impl Default for FleetOptions {
    fn default() -> Self {
        let start = Timestamp::from_millis(1_740_985_200_000);
        Self { scenario: Scenario::default(), trucks: 10, seed: 1, start }
    }
}
