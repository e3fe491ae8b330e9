//! Read-only access to a running rule's attempts and window rows, for why queries.

use portent_event::{Timestamp, Value};

use crate::operator::key_context::PendingStep;
use crate::operator::matching::{MatchOperator, MatchState};
use crate::rule::{KeyState, Keys};

/// A read-only view of one rule's keys and their states.
#[derive(Clone, Copy)]
pub(super) struct Inspector<'a>(pub(super) &'a Keys);

impl<'a> Inspector<'a> {
    pub(super) fn has_key(self, key: &[Value]) -> bool {
        self.0.state.keys.find(key).is_some()
    }

    /// The step that opened a key's attempt at a `CONDITION`. `None` if no attempt is open.
    pub(super) fn opening_step(self, key: &[Value]) -> Option<usize> {
        let keys = &self.0.state.keys;
        let MatchState::Steps(open) = &keys[keys.find(key)?].matching else { return None };
        open.as_ref().as_ref().map(|attempt| attempt.opened_by)
    }

    /// The keys that satisfy `is_wanted`, with their states, oldest first.
    fn states(self, is_wanted: impl Fn(&[Value]) -> bool) -> Vec<(&'a [Value], &'a KeyState)> {
        let keys = &self.0.state.keys;
        let mut slots = Vec::from_iter(keys.slots().filter(|slot| is_wanted(keys.key(*slot))));
        slots.sort_unstable_by_key(|slot| keys.creation_order(*slot));
        slots.into_iter().map(|slot| (keys.key(slot), &keys[slot])).collect()
    }

    /// The steps and timers that attempts are waiting for, in the keys that satisfy `is_wanted`.
    pub(super) fn pending_steps(
        self,
        is_wanted: impl Fn(&[Value]) -> bool,
    ) -> Vec<(&'a [Value], PendingStep)> {
        let mut all = Vec::new();
        for (key, state) in self.states(is_wanted) {
            let waits = match (&self.0.pipeline.matching, &state.matching) {
                (MatchOperator::Pattern(pattern), MatchState::Pattern(state)) => {
                    pattern.pending_steps(state, key)
                }
                (MatchOperator::Steps(steps), MatchState::Steps(open)) => steps.pending_steps(open),
                _ => Vec::new(),
            };
            all.extend(waits.into_iter().map(|wait| (key, wait)));
        }
        all
    }

    /// Calls `visit` for each row that is in a window at `now`, with the row's key, time and
    /// values, and the time at which its batch ends, if any.
    pub(super) fn visit_rows(
        self,
        now: Timestamp,
        mut visit: impl FnMut(&[Value], Timestamp, &[Value], Option<Timestamp>),
    ) {
        for (key, state) in self.states(|_| true) {
            let window = &self.0.pipeline.window;
            window.visit_rows(&state.window, now, &mut |time, row, due| visit(key, time, row, due));
        }
    }
}
