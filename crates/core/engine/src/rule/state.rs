//! A rule's state. Checkpoints serialise these types with postcard, so do not reorder their fields.

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

use crate::collections::Keyed;
use crate::context::{AttemptIds, BudgetTracker};
use crate::operator::matching::MatchState;
use crate::operator::window::operator::WindowState;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RuleState {
    pub(crate) keys: Keyed<KeyState>,
    /// Generates the ids by which attempts are reported.
    pub(crate) attempt_ids: AttemptIds,
    pub(crate) budget: BudgetTracker,
}

/// All that a rule holds for one key. It shares nothing with any other key's state.
#[derive(Serialize, Deserialize)]
pub(crate) struct KeyState {
    pub(crate) matching: MatchState,
    pub(crate) window: WindowState,
    /// When the key last had an event, for `@limit(idle)`.
    pub(crate) last_event: Timestamp,
}

const _: () = assert!(size_of::<KeyState>() <= 80, "with its key, it fills two cache lines");

impl KeyState {
    pub(crate) fn bytes(&self) -> usize {
        self.matching.bytes() + self.window.bytes()
    }

    /// Prefetches the state that an event visits first: the match state if any, or else the window.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        match self.matching {
            MatchState::Stream => self.window.prefetch(),
            _ => self.matching.prefetch(),
        }
    }
}
