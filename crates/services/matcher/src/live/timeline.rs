//! An entity's state, besides its keys in the engines.

use serde::{Deserialize, Serialize};

use super::journal::Journal;
use super::position::Position;
use crate::entity_clock::Alarms;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Timeline {
    pub(super) position: Position,
    pub(super) alarms: Alarms,
    pub(super) journal: Journal,
}
