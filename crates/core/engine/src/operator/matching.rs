//! The match operator, which turns a rule's events into rows: directly, or by a pattern, a
//! `CONDITION` or a `match_recognize`. A join is a match operator too, but reads the changes in its
//! stores instead of events.

use std::sync::Arc;

use portent_event::{Timestamp, Value};
use portent_plan::{self as plan, StepSet};
use serde::{Deserialize, Serialize};

use super::condition::{ConditionOperator, OpenAttempt};
use super::join::Join;
use super::key_context::KeyContext;
use super::pattern::Pattern;
use super::pattern::state::PatternState;
use super::pattern::tree::NodeHandle;
use super::recognize::{Recognize, RecognizeState};
use crate::collections::prefetch;

/// How a rule's events become rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum MatchAlgorithm {
    /// Each event is passed on unchanged as a row.
    Passthrough,
    /// A sequence of steps, with a short list of attempts for each key. A key that has more than 32
    /// attempts changes to a [tree](Self::PatternTree).
    LinearPattern,
    /// Any pattern, as a tree of running pattern operators, with indexes on the steps that are
    /// awaited.
    PatternTree,
    /// A `CONDITION`, with at most one attempt for each key.
    Condition,
    /// A join, which probes the hash indexes of its stores when one of them changes.
    HashJoin,
    /// `match_recognize`, with all of a key's attempts in one bit set of automaton states.
    BitsetNfa,
    /// Any `match_recognize`, as an automaton that tracks each attempt separately.
    Nfa,
}

/// The panic message for a key's state whose variant does not match its operator's.
const MISMATCH: &str = "a restored state was not checked with `can_run`";

/// A rule's compiled match operator. The variant depends on what the rule selects from.
#[repr(u8)]
pub(crate) enum MatchOperator {
    /// A plain stream, in which each event is a row.
    Stream,
    Pattern(Box<Pattern>),
    /// A `CONDITION` rule.
    Steps(ConditionOperator),
    Join(Arc<Join>),
    Recognize(Box<Recognize>),
}

/// One key's state in the match operator.
#[derive(Serialize, Deserialize)]
pub(crate) enum MatchState {
    /// No state, for a plain stream or a join.
    Stream,
    Pattern(PatternState),
    /// A `CONDITION` rule's open attempt, if it has one.
    Steps(Box<Option<OpenAttempt>>),
    Recognize(RecognizeState),
}

impl MatchOperator {
    pub(crate) fn new(rule: &plan::Rule, algorithm: MatchAlgorithm, progress: bool) -> Self {
        match &rule.matching {
            plan::MatchSpec::Stream => Self::Stream,
            plan::MatchSpec::Pattern(pattern) => {
                let is_linear = algorithm == MatchAlgorithm::LinearPattern;
                Self::Pattern(Box::new(Pattern::new(pattern, rule, is_linear, progress)))
            }
            plan::MatchSpec::Steps(steps) => Self::Steps(ConditionOperator::new(steps)),
            plan::MatchSpec::Join(join) => Self::Join(Arc::new(Join::new(join))),
            plan::MatchSpec::Recognize(plan) => {
                let is_bitset = algorithm == MatchAlgorithm::BitsetNfa;
                Self::Recognize(Box::new(Recognize::new(plan, &rule.budget, is_bitset)))
            }
        }
    }

    pub(crate) fn join(&self) -> Option<&Arc<Join>> {
        if let Self::Join(join) = self { Some(join) } else { None }
    }

    /// Whether this operator can continue from a restored state, whichever algorithm made it.
    pub(crate) fn can_run(&self, state: &MatchState) -> bool {
        match (self, state) {
            (Self::Pattern(pattern), MatchState::Pattern(state)) => pattern.can_run(state),
            (Self::Recognize(rule), MatchState::Recognize(state)) => rule.can_run(state),
            (Self::Stream | Self::Join(_), MatchState::Stream)
            | (Self::Steps(_), MatchState::Steps(_)) => true,
            _ => false,
        }
    }

    /// The algorithm that a key is currently using, judging by its state.
    pub(crate) fn algorithm_of(&self, state: &MatchState) -> MatchAlgorithm {
        match state {
            MatchState::Stream if self.join().is_some() => MatchAlgorithm::HashJoin,
            MatchState::Stream => MatchAlgorithm::Passthrough,
            MatchState::Pattern(PatternState::List(_)) => MatchAlgorithm::LinearPattern,
            MatchState::Pattern(PatternState::Tree(_)) => MatchAlgorithm::PatternTree,
            MatchState::Steps(_) => MatchAlgorithm::Condition,
            MatchState::Recognize(RecognizeState::Bitset(_)) => MatchAlgorithm::BitsetNfa,
            MatchState::Recognize(RecognizeState::Attempts(_)) => MatchAlgorithm::Nfa,
        }
    }

    /// The state of a key that has not been started.
    pub(crate) fn fresh(&self) -> MatchState {
        match self {
            Self::Stream | Self::Join(_) => MatchState::Stream,
            Self::Recognize(rule) => MatchState::Recognize(rule.fresh()),
            Self::Pattern(pattern) => MatchState::Pattern(pattern.fresh()),
            Self::Steps(_) => MatchState::Steps(Box::default()),
        }
    }

    /// Starts the pattern for a new key. Does nothing for the other kinds of operator.
    pub(crate) fn start(&self, state: &mut MatchState, cx: &mut KeyContext) {
        if let (Self::Pattern(pattern), MatchState::Pattern(state)) = (self, state) {
            pattern.start(state, cx);
        }
    }

    /// Offers an event to the steps whose filters it has passed.
    pub(crate) fn offer(
        &self,
        state: &mut MatchState,
        event: &[Value],
        steps: StepSet,
        cx: &mut KeyContext,
    ) {
        match (self, state) {
            (Self::Pattern(pattern), MatchState::Pattern(state)) => {
                pattern.offer(state, event, steps, cx)
            }
            (Self::Steps(rule), MatchState::Steps(open)) => rule.offer(open, event, steps, cx),
            (Self::Recognize(rule), MatchState::Recognize(state)) => rule.offer(state, event, cx),
            (Self::Stream | Self::Join(_), _) => unreachable!("no event is offered to these"),
            _ => unreachable!("{MISMATCH}"),
        }
    }

    pub(crate) fn fire_timers(&self, state: &mut MatchState, cx: &mut KeyContext) {
        match (self, state) {
            (Self::Pattern(pattern), MatchState::Pattern(state)) => pattern.fire_timers(state, cx),
            (_, MatchState::Steps(open)) => ConditionOperator::time_out(open, cx),
            (Self::Recognize(rule), MatchState::Recognize(state)) => rule.fire_timers(state, cx),
            (_, MatchState::Stream) => {}
            _ => unreachable!("{MISMATCH}"),
        }
    }

    /// Ends all of a key's attempts, and returns their number. The state is of no use afterwards.
    pub(crate) fn abandon(&self, state: &mut MatchState, cx: &mut KeyContext) -> usize {
        match (self, state) {
            (Self::Pattern(pattern), MatchState::Pattern(state)) => pattern.abandon(state, cx),
            (_, MatchState::Steps(open)) if open.is_some() => {
                ConditionOperator::abandon(open, cx);
                1
            }
            (Self::Recognize(rule), MatchState::Recognize(state)) => rule.abandon(state, cx),
            _ => 0,
        }
    }

    /// The attempts that a key's pattern has open.
    pub(crate) fn attempts(&self, state: &MatchState) -> impl Iterator<Item = NodeHandle> {
        let attempts = match (self, state) {
            (Self::Pattern(pattern), MatchState::Pattern(state)) => Some(pattern.attempts(state)),
            _ => None,
        };
        attempts.into_iter().flatten()
    }

    /// Ends one attempt as if its time limit had run out. Returns true if that set a new timer, as
    /// when an enclosing `every` restarts. The caller must know, because the timer counts from
    /// `cx.now`, which may be the time on another entity's clock.
    pub(crate) fn evict(
        &self,
        state: &mut MatchState,
        attempt: NodeHandle,
        cx: &mut KeyContext,
    ) -> bool {
        let (Self::Pattern(pattern), MatchState::Pattern(state)) = (self, state) else {
            return false;
        };
        pattern.evict(state, attempt, cx)
    }

    /// Whether the state equals that of a newly started key, so that the key can be dropped.
    #[inline]
    pub(crate) fn is_idle(&self, state: &MatchState) -> bool {
        match (self, state) {
            (Self::Pattern(pattern), MatchState::Pattern(state)) => pattern.is_idle(state),
            (_, MatchState::Steps(open)) => open.is_none(),
            (_, MatchState::Recognize(state)) => state.is_idle(),
            _ => true,
        }
    }
}

impl MatchState {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Stream => 0,
            Self::Pattern(state) => state.bytes(),
            Self::Steps(open) => open.iter().map(OpenAttempt::bytes).sum(),
            Self::Recognize(state) => state.bytes(),
        }
    }

    /// Prefetches the heap allocation that the state points to directly, such as a pattern's tree.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        match self {
            Self::Stream => {}
            Self::Pattern(state) => state.prefetch(),
            Self::Steps(open) => prefetch(&**open),
            Self::Recognize(state) => state.prefetch(),
        }
    }

    /// Prefetches the data that is reached through what [`Self::prefetch`] has loaded, such as the
    /// nodes of a pattern's tree. Call it a little later.
    #[inline]
    pub(crate) fn prefetch_further(&self) {
        match self {
            Self::Stream | Self::Steps(_) => {}
            Self::Pattern(state) => state.prefetch_further(),
            Self::Recognize(state) => state.prefetch_further(),
        }
    }

    #[inline]
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        match self {
            Self::Stream => None,
            Self::Pattern(state) => state.next_due(),
            Self::Steps(open) => open.as_ref().as_ref()?.progress.deadline,
            Self::Recognize(state) => state.next_due(),
        }
    }
}
