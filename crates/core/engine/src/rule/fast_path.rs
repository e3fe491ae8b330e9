//! The fast path, for events that only update the state of a key that exists, as most do.
//!
//! Such an event sets no timer, and adds or removes no key. So a *run* of consecutive such events
//! for one rule is processed in a tight loop, without returning to the scheduler in between. A
//! *hit* is an event that has passed a rule's filter.

use portent_event::{Timestamp, Value};

use super::keys::{Keys, ONLY_SLOT};
use super::state::RuleState;
use crate::collections::Chunk;
use crate::context::RuleContext;
use crate::expr::Env;
use crate::filter::Hit;
use crate::operator::matching::{MatchOperator, MatchState};
use crate::operator::output::projection::Projection;
use crate::operator::recognize::bitset::BitsetNfa;
use crate::operator::window::operator::WindowState;
use crate::operator::window::sliding::SlidingAggregate;

/// How many hits are processed between issuing a prefetch and needing its data.
pub(crate) const PREFETCH_DISTANCE: usize = 3;

/// Where the fast path finds an event's key.
#[derive(Clone, Copy)]
pub(super) enum KeyField {
    /// The rule has no key.
    None,
    /// The key is the single field at this position in the event.
    At(u32),
}

/// The outcome of offering an event to the fast path.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FastResult {
    /// Nothing has been done. The event must be routed as usual.
    Declined,
    /// The state is updated, and there was no result.
    Absorbed,
    /// The state is updated and `having` was evaluated, so there may have been a result.
    Evaluated,
}

/// The parts of a rule that the fast path touches, borrowed once for a whole run of events.
pub(super) struct FastPath<'r> {
    state: &'r mut RuleState,
    key_field: KeyField,
    operator: FastOperator<'r>,
}

/// The operators that have a fast path.
enum FastOperator<'r> {
    Sliding(&'r SlidingAggregate, &'r mut Projection),
    /// A `match_recognize` that runs as a bit-set NFA, with a buffer for the values of `prev`.
    Bitset(&'r BitsetNfa, &'r mut Vec<Value>),
}

impl<'r> FastPath<'r> {
    #[inline(always)]
    pub(super) fn new(
        Keys { state, pipeline, .. }: &'r mut Keys,
        key_field: KeyField,
    ) -> Option<Self> {
        let operator = match &pipeline.matching {
            MatchOperator::Recognize(rule) => {
                FastOperator::Bitset(rule.bitset()?, &mut pipeline.scratch.remembered)
            }
            _ => pipeline
                .window
                .sliding()
                .map(|(sliding, out)| FastOperator::Sliding(sliding, out))?,
        };
        Some(Self { state, key_field, operator })
    }

    /// Offers one event to the fast path. The caller counts the event against the budget.
    #[inline(always)]
    pub(super) fn take(&mut self, event: &[Value], hit: &Hit, cx: &mut RuleContext) -> FastResult {
        let RuleState { keys, budget, .. } = &mut *self.state;
        let found = match self.key_field {
            KeyField::None => keys.confirm_hint(ONLY_SLOT, None),
            KeyField::At(field) => {
                keys.confirm_hint(hit.slot_hint as usize, Some(&event[field as usize]))
            }
        };
        let Some((key, state)) = found else { return FastResult::Declined };
        state.last_event = cx.now;
        match (&mut self.operator, &mut state.matching, &mut state.window) {
            // Decline if the window is empty: its first row needs a timer, which the fast path does
            // not set.
            (FastOperator::Sliding(sliding, out), _, WindowState::Sliding(state))
                if !state.is_empty() =>
            {
                let is_evaluated = sliding.update(state, (key, event), out, cx);
                if is_evaluated { FastResult::Evaluated } else { FastResult::Absorbed }
            }
            (FastOperator::Bitset(nfa, remembered), MatchState::Recognize(state), _) => {
                let env = Env { now: cx.now, key, row: event, ..Env::default() };
                let is_taken = state.try_fast_path(nfa, env, remembered, budget);
                if is_taken { FastResult::Absorbed } else { FastResult::Declined }
            }
            _ => FastResult::Declined,
        }
    }

    /// Processes the leading `hits` for as long as they are for this rule and earlier than `until`.
    /// Stops at a declined hit, and after one that may have given a result or made a budget check
    /// due. Returns how many were processed, and leaves `cx.now` at the last hit examined.
    #[inline(always)]
    pub(super) fn take_run(
        mut self,
        hits: &[Hit],
        chunk: &Chunk,
        until: Timestamp,
        cx: &mut RuleContext,
    ) -> usize {
        let mut hit = &hits[0];
        let mut count = 0;
        cx.now = chunk.clocks[usize::from(hit.index)];
        loop {
            let result = self.take(chunk.values[usize::from(hit.index)], hit, cx);
            if result == FastResult::Declined {
                return count;
            }
            count += 1;
            let may_go_on = !self.state.budget.end_event() && result == FastResult::Absorbed;
            hit = match hits.get(count) {
                Some(next) if may_go_on && next.rule == hit.rule => next,
                _ => return count,
            };
            cx.now = chunk.clocks[usize::from(hit.index)];
            if cx.now >= until {
                return count;
            }
            if let Some(later) =
                hits.get(count + 2 * PREFETCH_DISTANCE).filter(|it| it.rule == hit.rule)
                && let Some(state) = self.state.keys.get(later.slot_hint as usize)
            {
                state.prefetch();
            }
        }
    }
}
