//! `match_recognize`, run as a nondeterministic finite automaton (NFA).
//!
//! A partition keeps its rows from the start of its oldest attempt. Each row may begin an attempt,
//! which has a thread for each way in which the rows since then fit the pattern. Where progress is
//! not reported, most patterns run on the [`bitset`] NFA instead.

mod attempt;
pub(crate) mod bitset;
mod partition;
mod row_buffer;

use portent_event::{Timestamp, Value};
use portent_plan::{self as plan, Budget, RemovalOrder};
use serde::{Deserialize, Serialize};

use self::bitset::{BitsetNfa, RowLog, check_earliest_wins};
use self::partition::RecognizePartition;
use super::key_context::KeyContext;
use crate::collections::{Keyed, MaybeKeyed, prefetch};
use crate::context::BudgetTracker;
use crate::expr::{Accumulator, CompiledExpr, Env, Predicate, key_of};

/// A compiled `match_recognize`.
pub(crate) struct Recognize {
    plan: plan::Recognize,
    /// The expressions of `partition by`.
    partition: Vec<CompiledExpr>,
    definitions: Vec<Definition>,
    /// The expressions that `prev` reads from earlier rows.
    previous: Vec<CompiledExpr>,
    /// The furthest that any `prev` reads back, in rows.
    max_prev_rows: usize,
    /// Each accumulator, with the number of the pattern variable whose rows it aggregates.
    accumulators: Vec<(usize, Accumulator)>,
    measures: Vec<CompiledExpr>,
    /// The values of matched rows, such as `A.level`, that the `measures` clause reads.
    measured: Vec<plan::Capture>,
    /// Whether threads at the same automaton position behave alike, whatever rows they have taken.
    is_memoryless: bool,
    /// Whether, of two threads at the same position in the pattern, the one that began later can
    /// never be reported, and so can be dropped.
    earliest_wins: bool,
    bitset: Option<BitsetNfa>,
    /// Whether a new key runs on the bit-set automaton.
    starts_as_bitset: bool,
    /// The most `partition by` partitions that one key may have.
    max_keys: usize,
}

/// A pattern variable's condition from the `define` clause.
struct Definition {
    condition: Option<Predicate>,
    /// The values of the attempt's earlier rows, such as `A.level`, that the condition reads.
    captures: Vec<plan::Capture>,
}

/// One key's state: a log for the bit-set NFA, or attempts that are tracked one by one.
#[derive(Serialize, Deserialize)]
pub(crate) enum RecognizeState {
    Bitset(RowLog),
    Attempts(Box<Partitions>),
}

/// One key's attempts, divided by `partition by`.
#[derive(Serialize, Deserialize)]
pub(crate) struct Partitions {
    /// How many rows all partitions have received. It gives each row its sequence number.
    arrivals: u64,
    partitions: MaybeKeyed<RecognizePartition>,
}

impl Recognize {
    pub(crate) fn new(plan: &plan::Recognize, budget: &Budget, starts_as_bitset: bool) -> Self {
        let captures = |slots: Vec<usize>| {
            Vec::from_iter(plan.captures.iter().copied().filter(|it| slots.contains(&it.slot)))
        };
        let definitions = Vec::from_iter(plan.conditions.iter().map(|condition| Definition {
            condition: Predicate::of_all(condition),
            captures: captures(condition.iter().flat_map(plan::Expr::bound_slots).collect()),
        }));
        let is_memoryless =
            !plan.all_matches && definitions.iter().all(|it| it.captures.is_empty());
        let measured = captures(plan.measures.iter().flat_map(plan::Expr::fields).collect());
        let accumulator =
            |(of, spec): &(usize, _)| (*of, Accumulator::new(spec, RemovalOrder::Never));
        Self {
            bitset: BitsetNfa::new(plan).ok(),
            starts_as_bitset,
            partition: CompiledExpr::all(&plan.partition),
            definitions,
            previous: CompiledExpr::all(plan.previous.iter().map(|previous| &previous.value)),
            max_prev_rows: plan.previous.iter().map(|previous| previous.back).max().unwrap_or(0),
            accumulators: plan.accumulators.iter().map(accumulator).collect(),
            measures: CompiledExpr::all(&plan.measures),
            measured,
            is_memoryless,
            earliest_wins: check_earliest_wins(plan).is_ok(),
            max_keys: budget.keys,
            plan: plan.clone(),
        }
    }

    /// The bit-set NFA. `None` if the pattern does not fit one.
    #[inline]
    pub(crate) fn bitset(&self) -> Option<&BitsetNfa> {
        self.bitset.as_ref()
    }

    /// Whether this operator can continue from a restored state.
    pub(crate) fn can_run(&self, state: &RecognizeState) -> bool {
        matches!(state, RecognizeState::Attempts(_)) || self.bitset.is_some()
    }

    pub(crate) fn fresh(&self) -> RecognizeState {
        if self.starts_as_bitset {
            return RecognizeState::Bitset(RowLog::default());
        }
        let partitions = MaybeKeyed::new(&self.partition, RecognizePartition::default);
        RecognizeState::Attempts(Box::new(Partitions { arrivals: 0, partitions }))
    }

    /// Gives an event to a key's open attempts, and lets it begin a new one.
    #[inline]
    pub(crate) fn offer(&self, state: &mut RecognizeState, event: &[Value], cx: &mut KeyContext) {
        match state {
            // This state was restored from an engine that ran the rule on the bit-set NFA, but new
            // keys here use a list of attempts. The state is now idle, so switch to that.
            RecognizeState::Bitset(log) if !self.starts_as_bitset && log.is_idle() => {
                *state = self.fresh();
                self.offer(state, event, cx)
            }
            RecognizeState::Bitset(log) => {
                let nfa = self.bitset().expect("only a bit-set NFA has a row log");
                self.offer_bitset(nfa, log, event, cx)
            }
            RecognizeState::Attempts(state) => self.offer_attempts(state, event, cx),
        }
    }

    /// Offers an event to the attempts of its partition. Then evicts partitions, if there are more
    /// than the rule's limit on keys.
    #[inline(never)]
    fn offer_attempts(&self, state: &mut Partitions, event: &[Value], cx: &mut KeyContext) {
        state.arrivals += 1;
        let all = match &mut state.partitions {
            MaybeKeyed::Single(partition) => {
                return self.take_row(partition, event, state.arrivals, cx);
            }
            MaybeKeyed::ByKey(all) => all,
        };
        let key = key_of(&self.partition, &Env { row: event, ..cx.env() });
        let slot = all.find_or_add(&key, RecognizePartition::default);
        self.take_row(&mut all[slot], event, state.arrivals, cx);
        reschedule(all, slot);
        for slot in all.eviction_candidates(self.max_keys) {
            let attempts = all[slot].abandon(cx);
            all.force_remove(slot);
            cx.budget.count_evicted_parts(1);
            cx.budget.count_evicted_attempts(attempts);
        }
    }

    /// Ends every attempt, and returns their number.
    pub(crate) fn abandon(&self, state: &mut RecognizeState, cx: &mut KeyContext) -> usize {
        match state {
            RecognizeState::Bitset(log) => {
                self.bitset().map_or(0, |nfa| nfa.attempt_count(&std::mem::take(log)))
            }
            RecognizeState::Attempts(state) => match &mut state.partitions {
                MaybeKeyed::Single(partition) => partition.abandon(cx),
                MaybeKeyed::ByKey(all) => {
                    all.oldest_first().into_iter().map(|slot| all[slot].abandon(cx)).sum()
                }
            },
        }
    }

    pub(crate) fn fire_timers(&self, state: &mut RecognizeState, cx: &mut KeyContext) {
        let RecognizeState::Attempts(state) = state else { return };
        match &mut state.partitions {
            MaybeKeyed::Single(partition) => self.time_out(partition, state.arrivals, cx),
            MaybeKeyed::ByKey(all) => {
                while let Some(slot) = all.timers().first_due(cx.now) {
                    self.time_out(&mut all[slot], state.arrivals, cx);
                    reschedule(all, slot);
                }
            }
        }
    }
}

/// Sets a partition's timer, or drops the partition if it holds nothing.
#[inline]
fn reschedule(all: &mut Keyed<RecognizePartition>, slot: usize) {
    all.set_timer(slot, all[slot].due);
    if all[slot].is_idle() {
        all.remove(slot);
    }
}

impl RecognizeState {
    /// Processes a row on the fast path. Returns false, having done nothing, if the row ends a
    /// match or could leave the state idle.
    #[inline(always)]
    pub(crate) fn try_fast_path(
        &mut self,
        nfa: &BitsetNfa,
        env: Env,
        remembered: &mut Vec<Value>,
        budget: &mut BudgetTracker,
    ) -> bool {
        let Self::Bitset(log) = self else { return false };
        nfa.remembers() && nfa.take_row(log, env, remembered, budget).is_none()
    }

    #[inline]
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        let Self::Attempts(state) = self else { return None };
        match &state.partitions {
            MaybeKeyed::Single(partition) => partition.due,
            MaybeKeyed::ByKey(all) => all.timers().next_due(),
        }
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        match self {
            Self::Bitset(log) => log.is_idle(),
            Self::Attempts(state) => state.partitions.is_idle(RecognizePartition::is_idle),
        }
    }

    #[inline]
    pub(crate) fn prefetch(&self) {
        match self {
            Self::Bitset(log) => log.prefetch(),
            Self::Attempts(state) => prefetch(&**state),
        }
    }

    /// Prefetches the partition's attempts and rows, once [`Self::prefetch`] has loaded the
    /// pointers to them.
    #[inline]
    pub(crate) fn prefetch_further(&self) {
        if let Self::Attempts(state) = self
            && let MaybeKeyed::Single(partition) = &state.partitions
        {
            partition.prefetch();
        }
    }

    /// How many `partition by` partitions the key holds. 0 if it is not divided.
    pub(crate) fn partition_count(&self) -> usize {
        if let Self::Attempts(state) = self { state.partitions.items(|_| 0) } else { 0 }
    }

    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Bitset(log) => log.bytes(),
            Self::Attempts(state) => state.partitions.bytes(RecognizePartition::bytes),
        }
    }
}
