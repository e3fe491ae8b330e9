//! The state that all of a partition's entities share on the live clock.

use std::collections::{BTreeSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::fleet_delay::FleetDelay;
use super::horizon::Horizon;
use super::lateness::LatenessStats;
use super::shapes::ShapeTable;
use super::wall_clock::WallClock;
use crate::past::PastRules;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct PartitionState {
    pub(super) wall: WallClock,
    /// The combined delays of all entities, which determine the watermark.
    pub(super) fleet: FleetDelay,
    pub(super) horizon: Horizon,
    pub(super) shapes: ShapeTable,
    pub(super) lateness: LatenessStats,
    /// The entities that the catalog marks as out of service. Their silence fires no timers.
    pub(super) retired: BTreeSet<String>,
    /// The earlier versions of the rules that journals still need, oldest first.
    #[serde(skip)]
    pub(super) past: VecDeque<PastRules>,
    /// The total size of all entities' journals.
    #[serde(skip)]
    pub(super) journal_bytes: usize,
    /// The total number of events in all entities' reorder buffers.
    #[serde(skip)]
    pub(super) buffered_events: usize,
}
