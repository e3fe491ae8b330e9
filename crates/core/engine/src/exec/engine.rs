//! The engine: its clock, and the path that one record takes.

use std::collections::BTreeSet;

use portent_event::{Batch, Event, Period, Record, Timestamp};
use portent_plan::{AbsenceKind, Program};
use serde::{Deserialize, Serialize};

use super::entity_clock::EntityClock;
use super::feedback::FeedbackLimit;
use super::look_ahead::LookAhead;
use super::scheduler::{Scheduler, Trigger};
use crate::context::{Fault, Options, Output, RuleUsage, Sink};
use crate::expr::{StoreAllowance, StoreView};
use crate::filter::{FilterIndex, Hit};
use crate::operator::matching::MatchAlgorithm;
use crate::operator::report::criterion::EventCriterion;
use crate::operator::window::operator::WindowAlgorithm;
use crate::rule::{KeyState, Keys};

/// The most events that rules may derive, with `insert into`, in one round of processing derived
/// events. Exceeding it is treated as an endless loop.
const MAX_GENERATION_EVENTS: usize = 2_000_000;

/// A set of rules with their state.
///
/// The rules start at the time of the first record. A timer fires at its due time, before an event
/// with the same time. An event reaches the rules in their written order, and the events that they
/// derive come after that, first in, first out.
pub struct Engine {
    pub(crate) scheduler: Scheduler,
    pub(crate) clock: Clock,
    pub(crate) entity_clocks: Vec<EntityClock>,
    /// The rules whose state could not be restored from the checkpoint.
    pub(crate) lost_rules: Vec<usize>,
    pub(super) filters: FilterIndex,
    pub(super) look_ahead: LookAhead,
    /// The current event's position among its entity's events of the same time. See
    /// [`RuleContext::ordinal`](crate::context::RuleContext::ordinal).
    pub(super) ordinal: u32,
    /// By rule, the alarm criterion that is evaluated on every event, whether or not it passes the
    /// filter. Empty without [`Options::verdicts`].
    pub(super) event_criteria: Vec<Option<EventCriterion>>,
    /// Whether events may be missing, so that no rule may match for lack of them.
    in_outage: bool,
    /// A reusable buffer for the filters that one event has passed.
    hits: Vec<Hit>,
    /// A reusable buffer for one round of derived events.
    spare_batch: Batch,
}

/// The engine's time, and how many events have been older than it.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Clock {
    pub(crate) now: Option<Timestamp>,
    pub(crate) late_events: u64,
}

impl Engine {
    /// An engine with no state.
    pub fn new(program: &Program, options: &Options) -> Self {
        let rules = program.rules().iter().enumerate().filter(|_| options.verdicts);
        Self {
            scheduler: Scheduler::new(program, options),
            clock: Clock::default(),
            entity_clocks: Vec::new(),
            lost_rules: Vec::new(),
            filters: FilterIndex::new(program),
            look_ahead: LookAhead::default(),
            ordinal: 0,
            event_criteria: rules.map(|(number, plan)| EventCriterion::new(number, plan)).collect(),
            in_outage: false,
            hits: Vec::new(),
            spare_batch: Batch::default(),
        }
    }

    /// Moves the clock up to the record's time, then processes its event, whose type must be one
    /// of the program's. An event older than the clock is processed at the clock's time.
    #[inline]
    pub fn handle(&mut self, record: Record<'_>, sink: &mut dyn FnMut(Output<'_>)) {
        let now = self.advance(record, sink);
        if let Some(event) = record.event {
            self.filter_and_deliver(event, now, sink);
            self.dispatch_derived(now, sink);
        }
    }

    /// The clock's time, once there has been a record.
    pub fn now(&self) -> Option<Timestamp> {
        self.clock.now
    }

    /// How many events were older than the clock.
    pub fn late_events(&self) -> u64 {
        self.clock.late_events
    }

    /// What a rule has used of its budget, and whether it is suspended.
    pub fn usage(&self, rule: usize) -> RuleUsage {
        self.scheduler.rules[rule].keys.state.budget.usage()
    }

    /// The algorithms that a rule's current keys run on. These are the ones in its [physical
    /// plan](crate::PhysicalPlan), unless a key was restored with another or has outgrown its own.
    pub fn algorithms_in_use(&self, rule: usize) -> BTreeSet<(MatchAlgorithm, WindowAlgorithm)> {
        let Keys { state, pipeline, .. } = &self.scheduler.rules[rule].keys;
        let algorithms =
            |it: &KeyState| (pipeline.matching.algorithm_of(&it.matching), it.window.algorithm());
        state.keys.slots().map(|slot| algorithms(&state.keys[slot])).collect()
    }

    /// Restarts each suspended rule from an empty state, and applies each rule's current budget.
    pub fn resume(&mut self) {
        for rule in &mut self.scheduler.rules {
            rule.keys.state.budget.reset(&rule.limits.budget);
        }
        self.start_rules();
    }

    /// Sets the *watched* rules, which output a [verdict](Output::Verdict) on their alarm's
    /// condition for each event. Any other rule becomes watched at its next match. This needs
    /// [`Options::verdicts`], and the set is not saved in a checkpoint.
    #[inline]
    pub fn watch(&mut self, rules: impl IntoIterator<Item = usize>) {
        self.scheduler.shared.watched.0.clear();
        rules.into_iter().for_each(|rule| self.scheduler.shared.watched.add(rule));
    }

    /// Moves the clock to `to` through an outage, when events could not arrive. The timers of
    /// patterns that wait for an absence are postponed by the outage's `length`. Windows and batches
    /// that become empty during the outage give no match.
    pub fn cross_outage(&mut self, length: Period, to: Timestamp, sink: &mut dyn FnMut(Output)) {
        for number in 0..self.scheduler.rules.len() {
            let rule = &mut self.scheduler.rules[number];
            if length > Period::default() && rule.absence == Some(AbsenceKind::Pattern) {
                rule.keys.postpone_timers(length);
                self.scheduler.reschedule(number);
            }
        }
        let was_in_outage = std::mem::replace(&mut self.in_outage, true);
        self.handle(Record { time: to, event: None }, sink);
        self.in_outage = was_in_outage;
    }

    /// Treats all later time as an outage, so that no rule matches on the absence of events. This
    /// is for input that is known to be incomplete, such as a backlog. It cannot be undone.
    pub fn expect_gaps(&mut self) {
        self.in_outage = true;
    }

    /// Starts the rules that have no state yet, and discards any output that this gives. Does
    /// nothing before the first record sets the clock.
    pub(crate) fn start_rules(&mut self) {
        if let Some(now) = self.clock.now {
            self.scheduler.start_rules(&mut Trigger::at(now, &mut |_| {}));
        }
    }

    /// Moves the clock to a record's time, firing timers on the way. Returns the clock's time.
    #[inline(always)]
    pub(super) fn advance(&mut self, record: Record<'_>, sink: Sink) -> Timestamp {
        self.scheduler.shared.records += 1;
        if let Some(now) = self.clock.now.filter(|now| record.time <= *now) {
            self.clock.late_events += u64::from(record.time < now && record.event.is_some());
            return now;
        }
        if self.clock.now.replace(record.time).is_none() {
            self.start_rules();
        }
        while let Some(due) = self.scheduler.timers.next_due().filter(|due| *due <= record.time) {
            self.fire_timers(due, record.time, sink);
        }
        record.time
    }

    /// Fires the timers that are due at `now`, while the clock is on its way to `until`.
    #[inline(never)]
    pub(super) fn fire_timers(&mut self, now: Timestamp, until: Timestamp, sink: Sink) {
        let trigger = &mut Trigger { until, in_outage: self.in_outage, ..Trigger::at(now, sink) };
        self.scheduler.fire_timers(trigger);
        self.dispatch_derived(now, sink);
    }

    #[inline]
    fn filter_and_deliver(&mut self, event: Event<'_>, now: Timestamp, sink: Sink) {
        let mut hits = std::mem::take(&mut self.hits);
        self.filters.find(event, now, &mut hits);
        self.deliver(event, &hits, now, sink);
        hits.clear();
        self.hits = hits;
    }

    /// Gives an event to the rules whose filters it has passed, and then tests it against the alarm
    /// conditions of the watched rules.
    #[inline(always)]
    pub(super) fn deliver(&mut self, event: Event<'_>, hits: &[Hit], now: Timestamp, sink: Sink) {
        if !hits.is_empty() {
            let trigger = &mut Trigger { hits, ordinal: self.ordinal, ..Trigger::at(now, sink) };
            self.scheduler.deliver(event, trigger);
        }
        if !self.scheduler.shared.watched.0.is_empty() {
            self.evaluate_criteria(event, now, sink);
        }
    }

    /// Gives the event's verdict for each watched rule whose condition is tested on every event.
    #[inline(never)]
    fn evaluate_criteria(&mut self, event: Event, now: Timestamp, sink: Sink) {
        let contents = self.scheduler.stores.contents(&self.scheduler.rules);
        let allowance = StoreAllowance::new(usize::MAX, 0);
        for rule in &self.scheduler.shared.watched.0 {
            if let Some(Some(criterion)) = self.event_criteria.get_mut(*rule) {
                criterion.evaluate(event, now, &StoreView::new(&contents, &allowance), sink);
            }
        }
    }

    /// Processes the events that rules have derived, and those that they derive in turn.
    #[inline(always)]
    pub(super) fn dispatch_derived(&mut self, now: Timestamp, sink: Sink) {
        if !self.scheduler.shared.derived.is_empty() {
            self.drain_derived(now, sink);
        }
    }

    /// Processes derived events, round by round, until none is left or they seem to loop for ever.
    #[inline(never)]
    fn drain_derived(&mut self, now: Timestamp, sink: Sink) {
        let mut feedback = FeedbackLimit::new(MAX_GENERATION_EVENTS);
        while !self.scheduler.shared.derived.is_empty() {
            let spare = std::mem::take(&mut self.spare_batch);
            let mut events = std::mem::replace(&mut self.scheduler.shared.derived, spare);
            feedback.begin_generation(events.len());
            for event in events.iter().filter_map(|record| record.event) {
                if feedback.is_exceeded(self.scheduler.shared.derived.len()) {
                    self.scheduler.shared.derived = Batch::default();
                    sink(Output::Fault(Fault::EndlessFeedback { time: now, ty: event.ty }));
                    break;
                }
                self.filter_and_deliver(event, now, sink);
            }
            events.clear();
            self.spare_batch = events;
        }
    }
}
