//! One rule: routes events to the state of their key, and keeps each key's timer.

mod budget;
mod entities;
mod guesses;
mod inheritance;
mod inspection;
mod partitions;
mod shares;
mod sliding;
mod stores;

use portent_event::{Period, Timestamp, Value};
use portent_plan::{self as plan, AbsenceKind, Budget, Input, Placement, StepSet};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

pub(crate) use self::entities::SavedKeys;
use self::partitions::Router;
use self::sliding::Addressing;
pub(crate) use self::sliding::Slide;
use crate::attempt_id::AttemptIds;
use crate::containers::{Key, Keyed, Parked, Rows};
use crate::eval::Test;
use crate::index::Hit;
use crate::join::{Delta, Ids, Joined};
use crate::judge::Judge;
use crate::loss::LossReporter;
use crate::meter::Meter;
use crate::openers::Openers;
use crate::output::{Advance, Outcome, Output, Row, Setting, Turn};
use crate::source::{Progress, Scratch, Signal, Source, SourceState, Visit};
use crate::stage::{Happening, Stage, StageState, earliest};
use crate::ties::Stores;
use crate::watch::Gate;

/// The slot of the one instance of a rule that has no key.
const ONLY: usize = 0;

pub(crate) struct Rule {
    pub(crate) state: RuleState,
    pub(crate) silence: Option<AbsenceKind>,
    number: usize,
    keyed: bool,
    /// Whether a key that has nothing to remember is forgotten.
    forgets_idle: bool,
    budget: Budget,
    /// What it may hold whatever its budget says, where its state must fit into checkpoints.
    pub(crate) room_bytes: Option<usize>,
    /// The part of its key that is the entity, if that is known.
    pub(crate) entity_part: Option<usize>,
    /// For where it is not.
    pub(crate) openers: Option<Box<Openers>>,
    /// Whether it has to do with stores, so that it cannot drop a key by itself.
    pub(crate) is_tied: bool,
    /// An entity that it and the rules it is tied to must drop, once the event at hand is done with.
    pub(crate) expelled: Option<Value>,
    inputs: Vec<Input>,
    /// None if an event needs more than its key and the source or the stage.
    addressing: Option<Addressing>,
    /// Whether a key's state is more than one pointer deep.
    is_deep: bool,
    /// One for each input.
    guards: Vec<Option<Test>>,
    /// Present in a context whose partitions begin and end.
    router: Option<Box<Router>>,
    source: Source,
    stage: Stage,
    gate: Option<Box<Gate>>,
    /// Tells of each group's events, watched or not. A key's first never slides, and so is among them.
    arrival_judge: Option<Box<Judge>>,
    follows_attempts: bool,
    rows: Rows,
    signals: Vec<Signal>,
    scratch: Box<Scratch>,
    /// The slots that the event at hand goes to, with the steps that it may take there.
    targets: Vec<(usize, StepSet)>,
    /// For a store, the keys whose rows may have changed since it was last committed.
    changed: Vec<Key>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct RuleState {
    instances: Keyed<Instance>,
    attempt_ids: AttemptIds,
    meter: Meter,
}

/// All that a rule holds for one key, timers included. It shares nothing with any other key's.
#[derive(Serialize, Deserialize)]
pub(crate) struct Instance {
    source: SourceState,
    stage: StageState,
    last_event: Timestamp,
}

impl Instance {
    fn fresh(source: &Source, stage: &Stage, now: Timestamp) -> Self {
        Self { source: source.blank(), stage: stage.fresh(now), last_event: now }
    }

    fn bytes(&self) -> usize {
        self.source.bytes() + self.stage.bytes()
    }
}

const _: () = assert!(size_of::<Instance>() <= 80, "with its key, it fills two cache lines");

impl Rule {
    pub(crate) fn new(number: usize, plan: &plan::Rule, progress: bool) -> Self {
        let follows_attempts = progress && plan.forecast().is_some();
        let is_divided = matches!(plan.placement, Placement::PerKey(_));
        // A store may have to take events that name no key, for each key that there has been.
        let is_broadcast =
            plan.stores.own.is_some() && plan.inputs.iter().any(|it| it.key.is_none());
        let gate = Gate::new(number, plan, progress).map(Box::new);
        let is_plain = gate.is_none() && plan.stores.is_empty() && plan.budget.idle.is_none();
        let addressing = match &*plan.inputs {
            [_] if !is_divided => Some(Addressing::Only),
            [input] if let Some(&[field]) = input.key.as_deref() => {
                Some(Addressing::Field(field as u32))
            }
            _ => None,
        };
        let source = Source::new(plan, follows_attempts);
        let mut stage = Stage::new(number, plan, &source, progress);
        let may_slide = stage.slider().is_some() || matches!(source, Source::Recognize(_));
        Self {
            state: RuleState { meter: Meter::new(&plan.budget), ..RuleState::default() },
            silence: plan.absence_kind(),
            number,
            budget: plan.budget,
            room_bytes: None,
            entity_part: None,
            openers: None,
            is_tied: !plan.stores.is_empty(),
            expelled: None,
            keyed: is_divided || plan.stores.context.is_some(),
            addressing: addressing.filter(|_| is_plain && may_slide),
            is_deep: match &source {
                Source::Pattern(_) => true,
                Source::Recognize(rule) => rule.scan().is_none() || follows_attempts,
                _ => stage.is_deep(),
            },
            forgets_idle: is_divided && !is_broadcast,
            inputs: plan.inputs.clone(),
            guards: plan.inputs.iter().map(|input| Test::of_all(&input.guard)).collect(),
            router: plan.stores.context.is_some().then(|| Box::new(Router::new(&plan.inputs))),
            stage,
            source,
            gate,
            arrival_judge: None,
            follows_attempts,
            rows: Rows::new(plan.windowing.width),
            signals: Vec::new(),
            scratch: Box::default(),
            targets: Vec::new(),
            changed: Vec::new(),
        }
    }

    /// Has it watch itself once it matches, and give verdicts while it is watched.
    pub(crate) fn follow_condition(&mut self, plan: &plan::Rule) {
        self.stage.follow_condition(Judge::of_stage(self.number, plan));
        self.arrival_judge = Judge::of_arrivals(self.number, plan).map(Box::new);
    }

    /// Has it tell of the evictions that bear on its alarms.
    pub(crate) fn report_losses(&mut self, plan: &plan::Rule) {
        self.stage.report_losses(LossReporter::new(self.number, plan));
    }

    /// Gives a rule with no key its one instance, unless it has it.
    pub(crate) fn start(&mut self, now: Timestamp, stores: Option<&Stores>) {
        if !self.keyed && self.state.instances.is_empty() && !self.is_suspended() {
            self.add_instance(&[], Setting { now, ordinal: 0, stores });
            self.settle(ONLY);
            // The review needs a turn, and no event may come for a pattern that is half started.
            if self.state.meter.is_spent() {
                self.state.instances.set_timer(ONLY, Some(now));
            }
        }
    }

    #[inline(always)]
    pub(crate) fn is_suspended(&self) -> bool {
        self.state.meter.suspension.is_some()
    }

    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        self.state.instances.timers().next_due()
    }

    /// Takes out one of its keys' timers, for a lane to keep.
    pub(crate) fn park_next(&mut self) -> Option<Parked> {
        self.state.instances.park_next()
    }

    pub(crate) fn awaits(&self, timer: Parked) -> bool {
        self.state.instances.awaits(timer)
    }

    pub(crate) fn unpark(&mut self, timer: Parked) {
        self.state.instances.unpark(timer);
    }

    /// Puts off the timers of a pattern that waits for an absence. Says whether it is one.
    pub(crate) fn postpone_absence(&mut self, length: Period) -> bool {
        if self.silence != Some(AbsenceKind::Pattern) {
            return false;
        }
        for slot in Vec::from_iter(self.state.instances.timers().ids()) {
            let Instance { source, last_event, .. } = &mut self.state.instances[slot];
            *last_event = *last_event + length;
            if let SourceState::Pattern(state) = source {
                state.postpone(length);
            }
            self.state.instances.set_timer(slot, self.due(slot));
        }
        true
    }

    /// Indexes a pattern's waiting steps again, after its thresholds have changed.
    pub(crate) fn reindex(&mut self) {
        let Source::Pattern(pattern) = &self.source else { return };
        for slot in Vec::from_iter(self.state.instances.slots()) {
            if let (key, Instance { source: SourceState::Pattern(state), .. }) =
                self.state.instances.entry(slot)
            {
                pattern.reindex(state, key);
            }
        }
    }

    /// Processes an event that has passed these inputs' filters. True if a timer came forward.
    #[inline(always)]
    pub(crate) fn handle(&mut self, event: &[Value], hits: &[Hit], turn: &mut Turn) -> bool {
        if self.is_suspended() {
            return false;
        }
        let woken =
            self.slide(event, &hits[0], turn) == Slide::Refused && self.hand_out(event, hits, turn);
        self.state.meter.end_turn();
        self.review_if_due(turn) || woken
    }

    /// Says whether it was, as that may bring a timer forward.
    #[inline(always)]
    pub(crate) fn review_if_due(&mut self, turn: &mut Turn) -> bool {
        let is_due = self.state.meter.is_review_due();
        if is_due {
            self.review(turn);
        }
        is_due
    }

    #[inline(never)]
    fn hand_out(&mut self, event: &[Value], hits: &[Hit], turn: &mut Turn) -> bool {
        let (slot, steps) = match hits {
            _ if self.gate.is_some() => return self.handle_gated(event, hits, turn),
            _ if !self.keyed => (Some(ONLY), hits.iter().fold(0, |set, hit| set | hit.steps)),
            [hit] if self.inputs[hit.input].key.is_some() => {
                (self.route(event, hit, turn), hit.steps)
            }
            _ => return self.handle_many(event, hits, turn),
        };
        slot.is_some_and(|slot| self.deliver(slot, event, steps, turn))
    }

    #[inline(never)]
    fn handle_gated(&mut self, event: &[Value], hits: &[Hit], turn: &mut Turn) -> bool {
        let mut gate = self.gate.take();
        let mut admits = |hit: &&Hit| {
            hit.input != 0 || gate.as_mut().is_some_and(|gate| gate.admits(event, turn))
        };
        let hits: SmallVec<[Hit; 2]> = hits.iter().filter(&mut admits).copied().collect();
        let woken = !hits.is_empty() && self.hand_out(event, &hits, turn);
        self.gate = gate;
        woken
    }

    /// Each input may name another key, or all of them.
    #[inline(never)]
    fn handle_many(&mut self, event: &[Value], hits: &[Hit], turn: &mut Turn) -> bool {
        let mut targets = std::mem::take(&mut self.targets);
        for hit in hits {
            targets.extend(self.route(event, hit, turn).map(|slot| (slot, hit.steps)));
        }
        let instances = &self.state.instances;
        for hit in hits.iter().filter(|hit| self.inputs[hit.input].key.is_none()) {
            let target = |slot| (slot, hit.steps);
            match self.router.as_ref().and_then(|router| router.find(hit.input, event)) {
                Some(slots) => targets.extend(slots.map(target)),
                None => targets.extend(instances.slots().map(target)),
            }
        }
        self.state.meter.spend(targets.len());
        targets.sort_unstable_by_key(|(slot, _)| instances.birth(*slot));
        let mut woken = false;
        for same in targets.chunk_by(|a, b| a.0 == b.0) {
            woken |= self.deliver(
                same[0].0,
                event,
                same.iter().fold(0, |set, (_, step)| set | step),
                turn,
            );
        }
        targets.clear();
        self.targets = targets;
        woken
    }

    #[inline(always)]
    fn route(&mut self, event: &[Value], hit: &Hit, turn: &Turn) -> Option<usize> {
        let input = &self.inputs[hit.input];
        let key = input.key.as_ref()?.iter().map(|slot| &event[*slot]);
        let (instances, guess) = (&self.state.instances, hit.guess as usize);
        let is_right = instances.get(guess).is_some() && instances.has_at(guess, key.clone());
        match if is_right { Some(guess) } else { instances.find(key) } {
            None if input.opens => Some(self.open(event, hit.input, turn)),
            found => found.inspect(|&slot| {
                self.state.instances.touch(slot);
                self.state.instances[slot].last_event = turn.now;
            }),
        }
    }

    #[inline(never)]
    fn open(&mut self, event: &[Value], input: usize, turn: &Turn) -> usize {
        let key: Key =
            self.inputs[input].key.iter().flatten().map(|slot| event[*slot].clone()).collect();
        self.add_instance(&key, turn.setting())
    }

    fn add_instance(&mut self, key: &[Value], setting: Setting) -> usize {
        let now = setting.now;
        let fresh = || Instance::fresh(&self.source, &self.stage, now);
        let slot = self.state.instances.add(key, fresh);
        self.state.instances[slot].last_event = now;
        self.openers.iter_mut().for_each(|openers| openers.note(slot));
        if self.state.instances.len() > self.most_keys() {
            self.state.meter.review_soon();
        }
        self.visit(slot, setting, Source::start);
        // As in Esper, a pattern that holds before any event has come reports nothing.
        self.signals.clear();
        slot
    }

    fn deliver(&mut self, slot: usize, event: &[Value], steps: StepSet, turn: &mut Turn) -> bool {
        let steps =
            if turn.stores.is_some() { self.admit(slot, event, steps, turn) } else { steps };
        match self.source {
            _ if steps == 0 => {}
            Source::Stream => {
                let (key, instance) = self.state.instances.entry(slot);
                if let Some(judge) = &mut self.arrival_judge {
                    judge.judge(&turn.env(key, event), turn.sink);
                }
                self.stage.arrive(&mut instance.stage, key, event, &mut self.state.meter, turn);
            }
            _ => self.offer(slot, event, steps, turn),
        }
        self.report_lost_part(slot, turn);
        self.settle(slot)
    }

    #[inline(never)]
    fn offer(&mut self, slot: usize, event: &[Value], steps: StepSet, turn: &mut Turn) {
        self.visit(slot, turn.setting(), |source, state, visit| {
            source.offer(state, event, steps, visit)
        });
        if self.signals.is_empty() {
            return;
        }
        match self.witness() {
            Some(_) => self.pass_on_witnessed(slot, event, steps, turn),
            None => self.pass_on_signals(slot, event, turn),
        }
    }

    pub(crate) fn fire_timers(&mut self, turn: &mut Turn) {
        while let Some(slot) = self.state.instances.timers().first_due(turn.now) {
            self.note_change(slot);
            let (key, instance) = self.state.instances.entry(slot);
            self.stage.fire_timers(&mut instance.stage, key, &mut self.state.meter, turn);
            self.visit(slot, turn.setting(), Source::fire_timers);
            self.pass_on_signals(slot, &[], turn);
            self.report_lost_part(slot, turn);
            self.state.instances.set_timer(slot, self.due(slot));
            self.settle(slot);
            self.evict_if_idle(slot, turn);
            if self.state.meter.end_turn() {
                self.review(turn);
            }
        }
        // Time enough goes by before the next timers for their keys to load.
        let mut next = self.state.instances.timers().ids();
        next.next().into_iter().for_each(|slot| self.prefetch(slot as u32));
        next.take(4).for_each(|slot| self.state.instances.prefetch(slot));
    }

    #[inline(always)]
    fn due(&self, slot: usize) -> Option<Timestamp> {
        let Instance { source, stage, last_event } = &self.state.instances[slot];
        let due = earliest(source.next_due(), self.stage.next_due(stage));
        self.budget.idle.map_or(due, |idle| earliest(due, Some(*last_event + idle)))
    }

    /// Forgets a key that has nothing to remember, or sees that its timer is early enough.
    #[inline(always)]
    fn settle(&mut self, slot: usize) -> bool {
        let Instance { source, stage, .. } = &self.state.instances[slot];
        if self.forgets_idle && self.stage.is_idle(stage) && self.source.is_idle(source) {
            self.state.instances.remove(slot);
            return false;
        }
        self.state.instances.wake_by(slot, self.due(slot))
    }

    fn visit<T>(
        &mut self,
        slot: usize,
        Setting { now, ordinal, stores }: Setting,
        work: impl FnOnce(&Source, &mut SourceState, &mut Visit) -> T,
    ) -> T {
        let RuleState { instances, attempt_ids, meter } = &mut self.state;
        let (key, instance) = instances.entry(slot);
        let visit = &mut Visit {
            now,
            ordinal,
            key,
            stores,
            attempt_ids: self.follows_attempts.then_some(attempt_ids),
            meter,
            rows: &mut self.rows,
            signals: &mut self.signals,
            scratch: &mut self.scratch,
        };
        let done = work(&self.source, &mut instance.source, visit);
        if meter.attempts > self.budget.attempts {
            meter.review_soon();
        }
        done
    }

    fn pass_on_signals(&mut self, slot: usize, event: &[Value], turn: &mut Turn) {
        let (key, instance) = self.state.instances.entry(slot);
        let (rule, time) = (self.number, turn.now);
        let end = |Progress { id, taken, .. }, values: Option<&[Value]>, turn: &mut Turn| {
            let (fired, values) = (values.is_some(), values.unwrap_or_default());
            let subject = if fired { Row::new(rule, time, key, values).subject() } else { 0 };
            let outcome = Outcome { rule, time, attempt: id, taken, fired, values, subject };
            (turn.sink)(Output::Outcome(outcome))
        };
        // The matches that one row completes in a `match_recognize` are one change.
        let (as_one, mut entered) =
            (matches!(self.source, Source::Recognize(_)) && self.stage.takes_deltas(), Vec::new());
        for signal in self.signals.drain(..) {
            match signal {
                Signal::Complete(row, _) if as_one => {
                    entered.push(Joined { ids: Ids::new(), row: row.to_vec() })
                }
                Signal::Complete(row, progress) => {
                    let meter = &mut self.state.meter;
                    let fired = self.stage.arrive(&mut instance.stage, key, &row, meter, turn);
                    if let Some(progress) = progress.filter(|_| self.follows_attempts) {
                        end(progress, fired.then(|| self.stage.last_result()), turn);
                    }
                    self.rows.give_back(row);
                }
                _ if !self.follows_attempts => {}
                Signal::Advanced(row, Progress { id, taken, deadline }) => {
                    let env = &turn.env(key, &row);
                    let (values, pending) = self.stage.preview(env, taken);
                    (turn.sink)(Output::Advance(Advance {
                        row: Row::new(rule, time, key, values),
                        pending,
                        event,
                        attempt: id,
                        taken,
                        deadline,
                    }));
                    self.rows.give_back(row);
                }
                Signal::Expired(progress) => end(progress, None, turn),
            }
        }
        if !entered.is_empty() {
            let delta = Delta { entered, left: Vec::new() };
            self.stage.apply(
                &mut instance.stage,
                key,
                Happening::Change(delta),
                &mut self.state.meter,
                turn,
            );
        }
    }
}
