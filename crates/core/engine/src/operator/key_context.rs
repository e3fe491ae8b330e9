//! The context in which a match operator works on one key, and the signals that it returns to its
//! rule. *Progress* is an attempt's state as it is reported to the forecaster.

use portent_event::{Timestamp, Value};
use portent_plan::StepSet;
use serde::{Deserialize, Serialize};

use super::pattern::Satisfied;
use super::pattern::list::ListScratch;
use super::pattern::tree::NodeHandle;
use crate::collections::{RowPool, SharedRow};
use crate::context::{AttemptId, AttemptIds, BudgetTracker};
use crate::expr::{Env, StoreView};

/// An attempt's id, the steps that it has taken, and its deadline.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct AttemptProgress {
    pub(crate) id: AttemptId,
    pub(crate) taken: StepSet,
    pub(crate) deadline: Option<Timestamp>,
}

/// A step or a timer that an attempt is waiting for.
#[derive(Clone)]
pub(crate) struct PendingStep {
    /// The step's number, or `None` for a timer.
    pub(crate) step: Option<usize>,
    /// The values that the attempt has bound so far.
    pub(crate) row: SharedRow,
    /// The steps of a `CONDITION` that have been taken.
    pub(crate) taken: StepSet,
    /// Whether the step is under a `not`, so that its event must not occur.
    pub(crate) is_forbidden: bool,
    /// For a timer, when it fires.
    pub(crate) due: Option<Timestamp>,
    /// When the attempt's time limit runs out.
    pub(crate) deadline: Option<Timestamp>,
}

impl PendingStep {
    pub(crate) fn new(step: usize, row: SharedRow, deadline: Option<Timestamp>) -> Self {
        Self { step: Some(step), row, taken: 0, is_forbidden: false, due: None, deadline }
    }
}

/// What a match operator reports to its rule.
pub(crate) enum MatchSignal {
    /// A complete match: its row, and its attempt's progress if that is tracked.
    Complete(SharedRow, Option<AttemptProgress>),
    /// An attempt has taken a step. The row has the values that it has bound so far.
    Advanced(SharedRow, AttemptProgress),
    /// An attempt has ended without a match.
    Failed(AttemptProgress),
}

/// What a match operator needs while it works on one key.
pub(crate) struct KeyContext<'a> {
    pub(crate) now: Timestamp,
    /// The current event's position among its entity's events with the same time, for attempt ids.
    pub(crate) ordinal: u32,
    pub(crate) key: &'a [Value],
    pub(crate) stores: Option<&'a StoreView<'a>>,
    /// Issues the ids of new attempts. `None` unless their progress is reported to the forecaster.
    pub(crate) attempt_ids: Option<&'a mut AttemptIds>,
    pub(crate) budget: &'a mut BudgetTracker,
    pub(crate) rows: &'a mut RowPool,
    /// Collects the operator's signals for its rule.
    pub(crate) signals: &'a mut Vec<MatchSignal>,
    pub(crate) scratch: &'a mut Scratch,
}

/// Buffers that a match operator reuses for all keys, to avoid allocating.
#[derive(Default)]
pub(crate) struct Scratch {
    /// The steps that the current event satisfies.
    pub(crate) satisfied: Vec<Satisfied>,
    /// The attempts of a pattern that the current event has advanced.
    pub(crate) advanced: Vec<NodeHandle>,
    pub(crate) lists: ListScratch,
    /// For `match_recognize` with the bit-set NFA: the current key's earlier values, which `prev`
    /// reads.
    pub(crate) remembered: Vec<Value>,
}

impl<'a> KeyContext<'a> {
    #[inline(always)]
    pub(crate) fn env(&self) -> Env<'a> {
        Env { now: self.now, key: self.key, stores: self.stores, ..Env::default() }
    }

    /// The id for a new attempt, or the default id if progress is not reported.
    pub(crate) fn open_attempt(&mut self) -> AttemptId {
        let Self { key, now, ordinal, .. } = *self;
        self.attempt_ids.as_mut().map(|ids| ids.next(key, now, ordinal.into())).unwrap_or_default()
    }
}
