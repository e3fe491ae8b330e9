//! Decides when a batch window's batch ends.

use portent_event::{Period, Timestamp};
use portent_plan as plan;
use serde::{Deserialize, Serialize};

use crate::expr::{CompiledExpr, Env};

/// Decides when each batch of a batch window ends, by length or by time.
pub(super) struct BatchSchedule {
    plan: plan::BatchWindow,
    /// For a window that is timed by a field of its events, the expression for that time. `None` if
    /// the engine's clock is used.
    clock: Option<CompiledExpr>,
}

/// When one key's batches begin and end.
#[derive(Serialize, Deserialize)]
pub(super) struct BatchState {
    /// The time that batch boundaries are aligned to. Unless the rule sets it, it is the start of
    /// the first batch.
    origin: Option<Timestamp>,
    /// When the current batch ends. `None` if no timed batch is running.
    end: Option<Timestamp>,
}

impl BatchSchedule {
    pub(super) fn new(plan: &plan::BatchWindow) -> Self {
        Self { plan: plan.clone(), clock: plan.clock.as_ref().map(CompiledExpr::new) }
    }

    /// The state for a new key. With `start_eager`, its first batch begins `now` and not at its
    /// first row.
    pub(super) fn fresh(&self, now: Timestamp) -> BatchState {
        let mut state = BatchState { origin: self.plan.origin, end: None };
        if self.plan.start_eager {
            self.begin(&mut state, now);
        }
        state
    }

    /// Sets the end of a batch that begins at `start`.
    fn begin(&self, state: &mut BatchState, start: Timestamp) {
        let Some(period) = self.plan.period else { return };
        let origin =
            if self.plan.length.is_some() { start } else { *state.origin.get_or_insert(start) };
        let elapsed_ms = (start - origin).millis().rem_euclid(period.millis());
        state.end = Some(start + Period::from_millis(period.millis() - elapsed_ms));
    }

    pub(super) fn next_due(&self, state: &BatchState) -> Option<Timestamp> {
        state.end.filter(|_| self.clock.is_none())
    }

    /// Whether the batch ends before the arriving row is added, because the row's own time is at or
    /// past the batch's end. If so, or if no batch is running, begins a new batch. Always false
    /// unless the window is timed by a field of its events.
    pub(super) fn ends_before(&self, state: &mut BatchState, env: &Env) -> bool {
        let Some(time) = self.clock.as_ref().and_then(|clock| clock.get(env).as_int()) else {
            return false;
        };
        let time = Timestamp::from_millis(time);
        let ended = state.end.is_some_and(|end| end <= time);
        if ended || state.end.is_none() {
            self.begin(state, time);
        }
        ended
    }

    /// Whether the batch ends with the row just added, because its `held` rows fill it. If so, or
    /// if no batch is running, starts a new batch's timer, unless the window is timed by a field of
    /// its events.
    pub(super) fn ends_with(&self, state: &mut BatchState, held: usize, now: Timestamp) -> bool {
        let full = self.plan.length.is_some_and(|length| held >= length);
        if self.clock.is_none() && (full || state.end.is_none()) {
            self.begin(state, now);
        }
        full
    }

    /// Whether the batch's time is up and it must be released, in which case the next batch begins.
    /// `has_rows` says whether this batch or the previous one has rows. If not, nothing is released
    /// (except under `FORCE_UPDATE`), and the timer stays off until the next row.
    pub(super) fn ends_at(&self, state: &mut BatchState, has_rows: bool, now: Timestamp) -> bool {
        if self.next_due(state).is_none_or(|end| end > now) {
            return false;
        }
        state.end = None;
        let delivers = self.plan.force_update || has_rows;
        if delivers {
            self.begin(state, now);
        }
        delivers
    }
}
