//! The clock, and the order in which events and timers reach the rules.

use portent_epl::Program;
use portent_event::{Batch, Event, Record, Timestamp};
use serde::{Deserialize, Serialize};

use crate::index::{FilterIndex, Hit};
use crate::output::{Fault, Output, Turn};
use crate::rule::Rule;
use crate::store::Timers;

/// A chain of `insert into` longer than this may be a loop, so its events are counted.
const FREE_GENERATIONS: usize = 16;
const MAX_FEEDBACK_EVENTS: usize = 100_000;

/// What an engine does besides matching.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Report [`Output::Advance`] and [`Output::Outcome`] for sequences and intersections.
    pub progress: bool,
}

/// A set of rules with their state.
///
/// The rules start at the time of the first record. A timer fires at its due time, before an event
/// with the same time. An event reaches the rules in their written order, and the events that they
/// derive come after that, first in, first out.
pub struct Engine {
    pub(crate) rules: Vec<Rule>,
    pub(crate) clock: Clock,
    index: FilterIndex,
    /// When to look at each rule next. That is never later than its first timer.
    schedule: Timers,
    hits: Vec<Hit>,
    derived: Batch,
    in_hand: Batch,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Clock {
    now: Option<Timestamp>,
    records: u64,
    late_events: u64,
}

impl Engine {
    /// An engine with no state.
    pub fn new(program: &Program, options: &Options) -> Self {
        let plans = program.plan().iter().enumerate();
        Self {
            rules: plans.map(|(number, plan)| Rule::new(number, plan, options.progress)).collect(),
            clock: Clock::default(),
            index: FilterIndex::new(program),
            schedule: Timers::default(),
            hits: Vec::new(),
            derived: Batch::default(),
            in_hand: Batch::default(),
        }
    }

    /// Moves the clock up to the record's time, then processes its event, whose type must be one
    /// of the program's. An event older than the clock is processed at the clock's time.
    #[inline]
    pub fn handle(&mut self, record: Record<'_>, sink: &mut dyn FnMut(Output<'_>)) {
        self.clock.records += 1;
        let now = match self.clock.now {
            Some(now) if record.time <= now => {
                self.clock.late_events += u64::from(record.time < now && record.event.is_some());
                now
            }
            started => {
                self.clock.now = Some(record.time);
                if started.is_none() {
                    self.start_rules();
                }
                self.fire_timers(record.time, sink);
                record.time
            }
        };
        if let Some(event) = record.event {
            self.dispatch(event, now, sink);
            if !self.derived.is_empty() {
                self.dispatch_derived(now, sink);
            }
        }
    }

    /// How many events were older than the clock.
    pub fn late_events(&self) -> u64 {
        self.clock.late_events
    }

    /// Starts the rules that have no state yet, once there is a time to start them at.
    pub(crate) fn start_rules(&mut self) {
        let Some(now) = self.clock.now else { return };
        for (number, rule) in self.rules.iter_mut().enumerate() {
            rule.start(now);
            self.schedule.reset(number, rule.next_due(), number as u64);
        }
    }

    fn fire_timers(&mut self, until: Timestamp, sink: &mut dyn FnMut(Output<'_>)) {
        while let Some(now) = self.schedule.next_due().filter(|due| *due <= until) {
            let turn =
                &mut Turn { now, record: self.clock.records, sink, derived: &mut self.derived };
            while let Some(number) = self.schedule.first_due(now) {
                let rule = &mut self.rules[number];
                rule.fire_timers(turn);
                self.schedule.reset(number, rule.next_due(), number as u64);
            }
            self.dispatch_derived(now, sink);
        }
    }

    #[inline]
    fn dispatch(&mut self, event: Event<'_>, now: Timestamp, sink: &mut dyn FnMut(Output<'_>)) {
        self.index.find(event, now, &mut self.hits);
        let turn = &mut Turn { now, record: self.clock.records, sink, derived: &mut self.derived };
        for hits in self.hits.chunk_by(|a, b| a.rule == b.rule) {
            let number = hits[0].rule;
            let rule = &mut self.rules[number];
            if rule.handle(event.values, hits, turn) {
                self.schedule.reset(number, rule.next_due(), number as u64);
            }
        }
    }

    fn dispatch_derived(&mut self, now: Timestamp, sink: &mut dyn FnMut(Output<'_>)) {
        let (mut generations, mut fed_back) = (0, 0);
        while !self.derived.is_empty() {
            let mut events =
                std::mem::replace(&mut self.derived, std::mem::take(&mut self.in_hand));
            generations += 1;
            if generations > FREE_GENERATIONS {
                fed_back += events.len();
            }
            for event in events.iter().filter_map(|record| record.event) {
                if fed_back > MAX_FEEDBACK_EVENTS {
                    sink(Output::Fault(Fault::EndlessFeedback { time: now, ty: event.ty }));
                    break;
                }
                self.dispatch(event, now, sink);
            }
            events.clear();
            self.in_hand = events;
        }
    }
}
