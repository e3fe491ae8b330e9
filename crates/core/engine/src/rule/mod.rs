//! One running rule.
//!
//! | part | job |
//! | --- | --- |
//! | [`Router`] | takes an event to its keys |
//! | [`Keys`] | adds keys, keeps their timers, and drops them |
//! | [`Pipeline`] | runs one key's state through the operators |
//! | [`BudgetEnforcer`] | holds the rule to its budget |
//! | [`FastPath`] | skips the router for the commonest events |
//! | [`StoreReader`], [`StoreWriter`] | serve the scheduler where there are stores |

mod context_index;
pub(crate) mod fast_path;
mod keys;
mod limits;
mod owners;
mod pipeline;
mod router;
mod state;
mod store;

use portent_event::{Timestamp, Value};
use portent_plan::{AbsenceKind, Program};

use self::fast_path::{FastPath, FastResult, KeyField};
use self::limits::BudgetEnforcer;
use self::pipeline::Pipeline;
use self::router::Router;
use self::store::{StoreReader, StoreWriter};
use crate::collections::Chunk;
use crate::context::{Options, RuleContext};
use crate::filter::Hit;
use crate::operator::join::Join;
use crate::operator::matching::MatchAlgorithm;
use crate::physical::PhysicalPlan;

pub(crate) use self::fast_path::PREFETCH_DISTANCE;
pub(crate) use self::keys::{Keys, ONLY_SLOT};
pub(crate) use self::owners::{Owners, slots_naming};
pub(crate) use self::state::{KeyState, RuleState};

/// A running rule: its operators, its state and its limits.
pub(crate) struct Rule {
    pub(crate) keys: Keys,
    pub(crate) router: Router,
    pub(crate) limits: BudgetEnforcer,
    /// How the rule can match on an absence of events, as with `not` or an emptying window. `None`
    /// if it cannot.
    pub(crate) absence: Option<AbsenceKind>,
    /// Where the fast path finds an event's key. `None` if the rule has no fast path.
    fast_path: Option<KeyField>,
    /// Whether a key's state has nested allocations, which [`Self::prefetch_further`] should fetch.
    has_deep_states: bool,
}

impl Rule {
    pub(crate) fn new(number: usize, program: &Program, options: &Options) -> Self {
        let plan = &program.rules()[number];
        let physical = PhysicalPlan::choose(plan, options);
        let keys = Keys::new(plan, Pipeline::new(number, program, physical, options));
        let fast_path = physical.fast_path.chosen.then(|| match plan.inputs[0].key.as_deref() {
            Some(&[field]) if keys.is_keyed => KeyField::At(field as u32),
            _ => KeyField::None,
        });
        let has_deep_states = match physical.matching.chosen {
            MatchAlgorithm::LinearPattern | MatchAlgorithm::PatternTree => true,
            MatchAlgorithm::Nfa => true,
            MatchAlgorithm::BitsetNfa => false,
            _ => keys.pipeline.window.has_deep_states(),
        };
        Self {
            keys,
            router: Router::new(number, plan, options),
            limits: BudgetEnforcer::new(number, plan),
            absence: plan.absence_kind(),
            fast_path,
            has_deep_states,
        }
    }

    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        self.keys.state.keys.timers().next_due()
    }

    pub(crate) fn join(&self) -> Option<&Join> {
        self.keys.pipeline.matching.join().map(|join| &**join)
    }

    /// Read access to the rows of the store that this rule holds.
    pub(crate) fn store(&self) -> StoreReader<'_> {
        StoreReader(&self.keys)
    }

    /// A handle through which the scheduler applies store and context changes to this rule.
    pub(crate) fn writer(&mut self) -> StoreWriter<'_> {
        StoreWriter { keys: &mut self.keys, limits: &mut self.limits }
    }

    /// Processes an event. `hits` are the rule's filters that it has passed. Returns true if
    /// [`Self::next_due`] may have moved earlier.
    #[inline(always)]
    pub(crate) fn handle(&mut self, event: &[Value], hits: &[Hit], cx: &mut RuleContext) -> bool {
        if self.keys.is_suspended() {
            return false;
        }
        let is_taken = match self.fast_path() {
            Some(mut path) => path.take(event, &hits[0], cx) != FastResult::Declined,
            None => false,
        };
        let is_earlier = !is_taken && self.router.route(&mut self.keys, event, hits, cx);
        self.keys.state.budget.end_event();
        self.enforce_limits_if_due(cx) || is_earlier
    }

    /// Whether [`Self::take_run`] is worth calling: the rule has a fast path, and at least the
    /// first two `hits` (events that passed a filter) are for the same rule.
    #[inline(always)]
    pub(crate) fn may_take_run(&self, hits: &[Hit]) -> bool {
        self.fast_path.is_some() && matches!(hits, [first, next, ..] if first.rule == next.rule)
    }

    /// Processes as many of the leading `hits` as the [fast path](FastPath::take_run) can, and
    /// returns their number. The caller must then call [`Self::enforce_limits_if_due`].
    #[inline(never)]
    pub(crate) fn take_run(
        &mut self,
        hits: &[Hit],
        chunk: &Chunk,
        until: Timestamp,
        cx: &mut RuleContext,
    ) -> usize {
        self.fast_path().map_or(0, |path| path.take_run(hits, chunk, until, cx))
    }

    #[inline(always)]
    fn fast_path(&mut self) -> Option<FastPath<'_>> {
        let key_field = self.fast_path.filter(|_| !self.keys.is_suspended())?;
        FastPath::new(&mut self.keys, key_field)
    }

    /// Enforces the rule's limits if a check is due. Returns true in that case, since an eviction
    /// may have moved a timer earlier.
    #[inline(always)]
    pub(crate) fn enforce_limits_if_due(&mut self, cx: &mut RuleContext) -> bool {
        let is_due = self.keys.state.budget.is_check_due();
        if is_due {
            self.limits.enforce(&mut self.keys, cx);
        }
        is_due
    }

    /// Fires every key's timer that is due by `cx.now`.
    pub(crate) fn fire_timers(&mut self, cx: &mut RuleContext) {
        while let Some(slot) = self.keys.state.keys.timers().first_due(cx.now) {
            self.keys.fire_timers(slot, cx);
            self.keys.state.budget.end_event();
            self.enforce_limits_if_due(cx);
        }
        // Prefetch the keys of the timers at the top of the heap, which are likely to fire next.
        let keys = &self.keys.state.keys;
        let mut next = keys.timers().ids();
        next.next().into_iter().for_each(|slot| self.prefetch(slot as u32));
        next.take(4).for_each(|slot| keys.prefetch(slot));
    }

    /// Prefetches the heap data that the state of the key in `slot_hint` points to directly. A slot
    /// that does not exist is ignored.
    #[inline(always)]
    pub(crate) fn prefetch(&self, slot_hint: u32) {
        if let Some(state) = self.keys.state.keys.get(slot_hint as usize) {
            state.prefetch();
        }
    }

    /// Prefetches the nested data of the key in `slot_hint`, such as a pattern's attempts or a
    /// median's sorted numbers. Call this some time after [`Self::prefetch`], which fetches the
    /// pointers to that data.
    #[inline]
    pub(crate) fn prefetch_further(&self, slot_hint: u32) {
        if self.has_deep_states
            && let Some(state) = self.keys.state.keys.get(slot_hint as usize)
        {
            state.matching.prefetch_further();
            state.window.prefetch_further();
        }
    }
}
