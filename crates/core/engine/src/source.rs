//! What turns a rule's events into rows: nothing, a pattern, the steps of a `CONDITION`, or a
//! `match_recognize`. A join has no events, but follows its stores.

use std::sync::Arc;

use portent_event::{Timestamp, Value};
use portent_plan::{self as plan, StepSet};
use serde::{Deserialize, Serialize};

use crate::attempt_id::{AttemptId, AttemptIds};
use crate::containers::{Rows, SharedRow, prefetch};
use crate::eval::Env;
use crate::join::Join;
use crate::meter::Meter;
use crate::pattern::{ChainScratch, Handle, Pattern, PatternState, Satisfied};
use crate::recognize::{Recognize, RecognizeState};
use crate::steps::{OpenAttempt, Steps};
use crate::ties::Stores;

#[repr(u8)]
pub(crate) enum Source {
    Stream,
    Pattern(Box<Pattern>),
    Steps(Steps),
    Join(Arc<Join>),
    Recognize(Box<Recognize>),
}

/// One key's share of a source's state.
#[derive(Serialize, Deserialize)]
pub(crate) enum SourceState {
    Stream,
    Pattern(PatternState),
    Steps(Box<Option<OpenAttempt>>),
    Recognize(RecognizeState),
}

/// An attempt, as far as it has come.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub(crate) id: AttemptId,
    pub(crate) taken: StepSet,
    pub(crate) deadline: Option<Timestamp>,
}

/// A step or a timer that an attempt is waiting for.
#[derive(Clone)]
pub(crate) struct Wait {
    /// None for a timer.
    pub(crate) step: Option<usize>,
    /// What has been bound so far.
    pub(crate) row: SharedRow,
    /// The steps of a `CONDITION` that have been taken.
    pub(crate) taken: StepSet,
    /// Whether it stands under a `not`.
    pub(crate) is_forbidden: bool,
    /// When a timer ends.
    pub(crate) due: Option<Timestamp>,
    /// When it is too late.
    pub(crate) deadline: Option<Timestamp>,
}

impl Wait {
    pub(crate) fn for_step(
        step: usize,
        row: SharedRow,
        taken: StepSet,
        deadline: Option<Timestamp>,
    ) -> Self {
        Self { step: Some(step), row, taken, is_forbidden: false, due: None, deadline }
    }
}

/// What a source tells its rule.
pub(crate) enum Signal {
    Complete(SharedRow, Option<Progress>),
    Advanced(SharedRow, Progress),
    Expired(Progress),
}

/// What a source needs while it works on one key.
pub(crate) struct Visit<'a> {
    pub(crate) now: Timestamp,
    pub(crate) ordinal: u32,
    pub(crate) key: &'a [Value],
    pub(crate) stores: Option<&'a Stores<'a>>,
    /// Absent if nobody follows the rule's attempts.
    pub(crate) attempt_ids: Option<&'a mut AttemptIds>,
    pub(crate) meter: &'a mut Meter,
    pub(crate) rows: &'a mut Rows,
    pub(crate) signals: &'a mut Vec<Signal>,
    pub(crate) scratch: &'a mut Scratch,
}

/// Memory that a source reuses from one key to the next.
#[derive(Default)]
pub(crate) struct Scratch {
    pub(crate) satisfied: Vec<Satisfied>,
    /// The attempts of a pattern that the event at hand has moved.
    pub(crate) advanced: Vec<Handle>,
    pub(crate) chains: ChainScratch,
    /// What `prev` reads in the partition that is being scanned.
    pub(crate) remembered: Vec<Value>,
}

impl<'a> Visit<'a> {
    #[inline(always)]
    pub(crate) fn env(&self) -> Env<'a> {
        Env { now: self.now, key: self.key, stores: self.stores, ..Env::default() }
    }

    pub(crate) fn open_attempt(&mut self) -> AttemptId {
        let Self { key, now, ordinal, .. } = *self;
        self.attempt_ids.as_mut().map(|ids| ids.next(key, now, ordinal.into())).unwrap_or_default()
    }
}

impl Source {
    pub(crate) fn new(rule: &plan::Rule, progress: bool) -> Self {
        match &rule.matching {
            plan::MatchSpec::Stream => Self::Stream,
            plan::MatchSpec::Pattern(pattern) => {
                Self::Pattern(Box::new(Pattern::new(pattern, rule, progress)))
            }
            plan::MatchSpec::Steps(steps) => Self::Steps(Steps::new(steps)),
            plan::MatchSpec::Join(join) => Self::Join(Arc::new(Join::new(join))),
            plan::MatchSpec::Recognize(plan) => {
                Self::Recognize(Box::new(Recognize::new(plan, &rule.budget, progress)))
            }
        }
    }

    /// The state of a key that has not been started.
    pub(crate) fn blank(&self) -> SourceState {
        match self {
            Self::Stream | Self::Join(_) => SourceState::Stream,
            Self::Recognize(rule) => SourceState::Recognize(rule.blank()),
            Self::Pattern(pattern) => SourceState::Pattern(pattern.blank()),
            Self::Steps(_) => SourceState::Steps(Box::default()),
        }
    }

    pub(crate) fn start(&self, state: &mut SourceState, visit: &mut Visit) {
        if let (Self::Pattern(pattern), SourceState::Pattern(state)) = (self, state) {
            pattern.start(state, visit);
        }
    }

    /// Offers an event to the steps whose filters it has passed.
    pub(crate) fn offer(
        &self,
        state: &mut SourceState,
        event: &[Value],
        steps: StepSet,
        visit: &mut Visit,
    ) {
        match (self, state) {
            (Self::Pattern(pattern), SourceState::Pattern(state)) => {
                pattern.offer(state, event, steps, visit)
            }
            (Self::Steps(rule), SourceState::Steps(open)) => rule.offer(open, event, steps, visit),
            (Self::Recognize(rule), SourceState::Recognize(state)) => {
                rule.offer(state, event, visit)
            }
            _ => {}
        }
    }

    pub(crate) fn fire_timers(&self, state: &mut SourceState, visit: &mut Visit) {
        match (self, state) {
            (Self::Pattern(pattern), SourceState::Pattern(state)) => {
                pattern.fire_timers(state, visit)
            }
            (_, SourceState::Steps(open)) => Steps::expire(open, visit),
            (Self::Recognize(rule), SourceState::Recognize(state)) => {
                rule.fire_timers(state, visit)
            }
            _ => {}
        }
    }

    /// Ends all of a key's attempts, and returns their number. The state is of no use afterwards.
    pub(crate) fn abandon(&self, state: &mut SourceState, visit: &mut Visit) -> usize {
        match (self, state) {
            (Self::Pattern(pattern), SourceState::Pattern(state)) => pattern.abandon(state, visit),
            (_, SourceState::Steps(open)) if open.is_some() => {
                Steps::abandon(open, visit);
                1
            }
            (Self::Recognize(rule), SourceState::Recognize(state)) => rule.abandon(state, visit),
            _ => 0,
        }
    }

    /// The attempts that a key's pattern has open.
    pub(crate) fn attempts(&self, state: &SourceState) -> impl Iterator<Item = Handle> {
        let attempts = match (self, state) {
            (Self::Pattern(pattern), SourceState::Pattern(state)) => Some(pattern.attempts(state)),
            _ => None,
        };
        attempts.into_iter().flatten()
    }

    /// Ends one of those, as a time limit would. Says whether that has set a new timer.
    pub(crate) fn evict(
        &self,
        state: &mut SourceState,
        attempt: Handle,
        visit: &mut Visit,
    ) -> bool {
        let (Self::Pattern(pattern), SourceState::Pattern(state)) = (self, state) else {
            return false;
        };
        pattern.evict(state, attempt, visit)
    }

    /// Whether the state is that of a key just started.
    #[inline]
    pub(crate) fn is_idle(&self, state: &SourceState) -> bool {
        match (self, state) {
            (Self::Pattern(pattern), SourceState::Pattern(state)) => pattern.is_idle(state),
            (_, SourceState::Steps(open)) => open.is_none(),
            (_, SourceState::Recognize(state)) => state.is_idle(),
            _ => true,
        }
    }
}

impl SourceState {
    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Stream => 0,
            Self::Pattern(state) => state.bytes(),
            Self::Steps(open) => open.iter().map(OpenAttempt::bytes).sum(),
            Self::Recognize(state) => state.bytes(),
        }
    }

    /// Starts to load what it points to.
    #[inline(always)]
    pub(crate) fn prefetch(&self) {
        match self {
            Self::Stream => {}
            Self::Pattern(state) => state.prefetch(),
            Self::Steps(open) => prefetch(&**open),
            Self::Recognize(state) => state.prefetch(),
        }
    }

    /// Starts to load what that points to in turn.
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
