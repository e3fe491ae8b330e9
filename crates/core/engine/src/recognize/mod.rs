//! `match_recognize`
//!
//! A partition keeps its rows from the beginning of its oldest attempt. Each row may begin an
//! attempt, which has a run for each way in which the rows since then fit the pattern. Where
//! nobody follows the attempts, most patterns take the [`scan`] instead.

mod arrivals;
mod attempt;
mod partition;
mod scan;

use portent_event::{Timestamp, Value};
use portent_plan::{self as plan, Budget, RemovalOrder, Skip};
use serde::{Deserialize, Serialize};

use self::partition::Partition;
pub(crate) use self::scan::Scan;
use self::scan::Tape;
use crate::aggregate::Lane;
use crate::containers::{Divided, prefetch};
use crate::eval::{Env, Getter, Test, key_of};
use crate::meter::Meter;
use crate::rule::Slide;
use crate::source::Visit;

pub(crate) struct Recognize {
    plan: plan::Recognize,
    partition: Vec<Getter>,
    definitions: Vec<Definition>,
    previous: Vec<Getter>,
    /// How many rows back `prev` reads.
    remembered: usize,
    lanes: Vec<(usize, Lane)>,
    measures: Vec<Getter>,
    /// The captures that the measures read.
    measured: Vec<plan::Capture>,
    /// Whether two runs at one position go on alike, whatever they have taken.
    is_memoryless: bool,
    /// Whether, of two such runs, the one that began later can then never be reported.
    earliest_wins: bool,
    scan: Option<Scan>,
    follows_attempts: bool,
    most_keys: usize,
}

struct Definition {
    condition: Option<Test>,
    /// Those that it reads.
    captures: Vec<plan::Capture>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum RecognizeState {
    Scanned(Tape),
    Followed(Box<Partitions>),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Partitions {
    /// Numbers the rows of all partitions.
    arrivals: u64,
    partitions: Divided<Partition>,
}

impl Recognize {
    pub(crate) fn new(plan: &plan::Recognize, budget: &Budget, follows_attempts: bool) -> Self {
        let captures = |slots: Vec<usize>| {
            Vec::from_iter(plan.captures.iter().copied().filter(|it| slots.contains(&it.slot)))
        };
        let definitions = Vec::from_iter(plan.conditions.iter().map(|condition| Definition {
            condition: Test::of_all(condition),
            captures: captures(condition.iter().flat_map(plan::Expr::bound_slots).collect()),
        }));
        let is_memoryless =
            !plan.all_matches && definitions.iter().all(|it| it.captures.is_empty());
        let is_unlimited =
            plan.interval.is_none() && plan.within.is_none() && plan.length.is_none();
        let earliest_wins = is_memoryless && is_unlimited && plan.skip == Skip::PastLastRow;
        let measured = captures(plan.measures.iter().flat_map(plan::Expr::fields).collect());
        Self {
            scan: earliest_wins.then(|| Scan::new(plan, &measured)).flatten(),
            follows_attempts,
            partition: Getter::all(&plan.partition),
            definitions,
            previous: Getter::all(plan.previous.iter().map(|previous| &previous.value)),
            remembered: plan.previous.iter().map(|previous| previous.back).max().unwrap_or(0),
            lanes: plan
                .accumulators
                .iter()
                .map(|(of, lane)| (*of, Lane::new(lane, RemovalOrder::Never)))
                .collect(),
            measures: Getter::all(&plan.measures),
            measured,
            is_memoryless,
            earliest_wins,
            most_keys: budget.keys,
            plan: plan.clone(),
        }
    }

    #[inline]
    pub(crate) fn scan(&self) -> Option<&Scan> {
        self.scan.as_ref()
    }

    pub(crate) fn blank(&self) -> RecognizeState {
        if self.scan.is_some() && !self.follows_attempts {
            return RecognizeState::Scanned(Tape::default());
        }
        let partitions = Divided::new(&self.partition, Partition::default);
        RecognizeState::Followed(Box::new(Partitions { arrivals: 0, partitions }))
    }

    #[inline]
    pub(crate) fn offer(&self, state: &mut RecognizeState, event: &[Value], visit: &mut Visit) {
        match state {
            // It has been restored from an engine that followed none.
            RecognizeState::Scanned(tape) if self.follows_attempts && tape.is_idle() => {
                *state = self.blank();
                self.offer(state, event, visit)
            }
            RecognizeState::Scanned(tape) => {
                self.offer_scan(self.scan().expect("only a scan has tapes"), tape, event, visit)
            }
            RecognizeState::Followed(state) => self.follow(state, event, visit),
        }
    }

    #[inline(never)]
    fn follow(&self, state: &mut Partitions, event: &[Value], visit: &mut Visit) {
        state.arrivals += 1;
        let all = match &mut state.partitions {
            Divided::Whole(partition) => return self.take(partition, event, state.arrivals, visit),
            Divided::ByKey(all) => all,
        };
        let key = key_of(&self.partition, &Env { row: event, ..visit.env() });
        let slot = all.find_or_add(&key, Partition::default);
        self.take(&mut all[slot], event, state.arrivals, visit);
        all.set_timer(slot, all[slot].due);
        if all[slot].is_idle() {
            all.remove(slot);
        }
        for slot in all.beyond(self.most_keys) {
            let attempts = all[slot].abandon(visit);
            all.evict(slot);
            visit.meter.count_evicted_parts(1);
            visit.meter.count_evicted_attempts(attempts);
        }
    }

    /// Ends every attempt, and returns their number.
    pub(crate) fn abandon(&self, state: &mut RecognizeState, visit: &mut Visit) -> usize {
        let state = match state {
            RecognizeState::Scanned(tape) => {
                return self.scan().map_or(0, |scan| scan.attempts(&std::mem::take(tape)));
            }
            RecognizeState::Followed(state) => state,
        };
        match &mut state.partitions {
            Divided::Whole(partition) => partition.abandon(visit),
            Divided::ByKey(all) => {
                all.oldest_first().into_iter().map(|slot| all[slot].abandon(visit)).sum()
            }
        }
    }

    pub(crate) fn fire_timers(&self, state: &mut RecognizeState, visit: &mut Visit) {
        let RecognizeState::Followed(state) = state else { return };
        match &mut state.partitions {
            Divided::Whole(partition) => self.pass_time(partition, state.arrivals, visit),
            Divided::ByKey(all) => {
                while let Some(slot) = all.timers().first_due(visit.now) {
                    self.pass_time(&mut all[slot], state.arrivals, visit);
                    all.set_timer(slot, all[slot].due);
                    if all[slot].is_idle() {
                        all.remove(slot);
                    }
                }
            }
        }
    }
}

impl RecognizeState {
    /// Takes a row that neither ends a match nor may leave the state idle.
    #[inline(always)]
    pub(crate) fn slide(
        &mut self,
        scan: &Scan,
        env: Env,
        remembered: &mut Vec<Value>,
        meter: &mut Meter,
    ) -> Slide {
        let Self::Scanned(tape) = self else { return Slide::Refused };
        let is_taken = scan.remembers() && scan.step(tape, env, remembered, meter).is_none();
        if is_taken { Slide::Silent } else { Slide::Refused }
    }

    #[inline]
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        let Self::Followed(state) = self else { return None };
        match &state.partitions {
            Divided::Whole(partition) => partition.due,
            Divided::ByKey(all) => all.timers().next_due(),
        }
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        match self {
            Self::Scanned(tape) => tape.is_idle(),
            Self::Followed(state) => state.partitions.all(Partition::is_idle),
        }
    }

    #[inline]
    pub(crate) fn prefetch(&self) {
        match self {
            Self::Scanned(tape) => tape.prefetch(),
            Self::Followed(state) => prefetch(&**state),
        }
    }

    #[inline]
    pub(crate) fn prefetch_further(&self) {
        if let Self::Followed(state) = self
            && let Divided::Whole(partition) = &state.partitions
        {
            partition.prefetch();
        }
    }

    pub(crate) fn partitions(&self) -> usize {
        if let Self::Followed(state) = self { state.partitions.items(|_| 0) } else { 0 }
    }

    pub(crate) fn bytes(&self) -> usize {
        match self {
            Self::Scanned(tape) => tape.bytes(),
            Self::Followed(state) => state.partitions.bytes(Partition::bytes),
        }
    }
}
