//! The clock, and the order in which events and timers reach the rules.

use portent_event::{Batch, Event, Record, Timestamp};
use portent_plan::Program;
use serde::{Deserialize, Serialize};

use crate::blind::quietly;
use crate::containers::Timers;
use crate::evidence::Witness;
use crate::index::{FilterIndex, Hit};
use crate::judge::{EventJudge, Watched};
use crate::lanes::Lane;
use crate::look_ahead::LookAhead;
use crate::meter::Usage;
use crate::output::{Fault, Output, Turn};
use crate::rule::Rule;
use crate::ties::{Occasion, Ties};

/// A chain of `insert into` longer than this may be a loop, so its events are counted.
pub(crate) const FREE_GENERATIONS: usize = 16;
pub(crate) const MAX_FEEDBACK_EVENTS: usize = 100_000;

/// Rules may also multiply events too fast for that, so a generation has a limit of its own.
const MAX_GENERATION_EVENTS: usize = 2_000_000;

/// What an engine does besides matching.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// Report what the forecaster needs: advances, outcomes, gauges and firings.
    pub progress: bool,
    /// Give the matches of rules that raise alarms their [`Evidence`](crate::Evidence).
    pub evidence: bool,
    /// Report what readings say of the conditions of the rules that are [watched](Engine::watch).
    pub verdicts: bool,
}

/// A set of rules with their state.
///
/// The rules start at the time of the first record. A timer fires at its due time, before an event
/// with the same time. An event reaches the rules in their written order, and the events that they
/// derive come after that, first in, first out.
pub struct Engine {
    pub(crate) rules: Vec<Rule>,
    pub(crate) clock: Clock,
    pub(crate) index: FilterIndex,
    /// When to look at each rule next. That is never later than its first timer.
    pub(crate) schedule: Timers,
    pub(crate) lanes: Vec<Lane>,
    /// Whether events may be missing from the time that passes.
    pub(crate) is_blind: bool,
    /// As in [`Turn::ordinal`].
    pub(crate) ordinal: u32,
    pub(crate) ties: Ties,
    pub(crate) watched: Watched,
    /// By rule. It is empty without [`Options::verdicts`].
    pub(crate) event_judges: Vec<Option<EventJudge>>,
    hits: Vec<Hit>,
    pub(crate) ahead: LookAhead,
    pub(crate) derived: Batch,
    in_hand: Batch,
    pub(crate) records: u64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Clock {
    pub(crate) now: Option<Timestamp>,
    pub(crate) late_events: u64,
}

impl Engine {
    /// An engine with no state.
    pub fn new(program: &Program, options: &Options) -> Self {
        let rules = program.rules().iter().enumerate().map(|(number, plan)| {
            let mut rule = Rule::new(number, plan, options.progress);
            if options.evidence && plan.raises_alarms() {
                rule.appoint(Witness::new(plan, program.schemas()));
            }
            if options.verdicts && !plan.criteria().is_empty() {
                rule.follow_condition(plan);
            }
            if options.verdicts {
                rule.report_losses(plan);
            }
            rule
        });
        let judged = program.rules().iter().enumerate().filter(|_| options.verdicts);
        let rules = Vec::from_iter(rules);
        Self {
            ties: Ties::new(program, &rules),
            rules,
            clock: Clock::default(),
            index: FilterIndex::new(program),
            schedule: Timers::default(),
            lanes: Vec::new(),
            is_blind: false,
            ordinal: 0,
            watched: Watched::default(),
            event_judges: judged.map(|(number, plan)| EventJudge::new(number, plan)).collect(),
            hits: Vec::new(),
            ahead: LookAhead::default(),
            derived: Batch::default(),
            in_hand: Batch::default(),
            records: 0,
        }
    }

    /// Moves the clock up to the record's time, then processes its event, whose type must be one
    /// of the program's. An event older than the clock is processed at the clock's time.
    #[inline]
    pub fn handle(&mut self, record: Record<'_>, sink: &mut dyn FnMut(Output<'_>)) {
        let now = self.advance(record, sink);
        if let Some(event) = record.event {
            self.dispatch(event, now, sink);
            self.dispatch_derived(now, sink);
        }
    }

    /// Moves the clock for a record. Returns the clock's time.
    #[inline(always)]
    pub(crate) fn advance(
        &mut self,
        record: Record<'_>,
        sink: &mut dyn FnMut(Output<'_>),
    ) -> Timestamp {
        self.records += 1;
        if let Some(now) = self.clock.now.filter(|now| record.time <= *now) {
            self.clock.late_events += u64::from(record.time < now && record.event.is_some());
            return now;
        }
        if self.clock.now.replace(record.time).is_none() {
            self.start_rules();
        }
        if self.schedule.first_due(record.time).is_some() {
            self.fire_timers(record.time, sink);
        }
        record.time
    }

    /// The clock's time, once there has been a record.
    pub fn now(&self) -> Option<Timestamp> {
        self.clock.now
    }

    /// How many events were older than the clock.
    pub fn late_events(&self) -> u64 {
        self.clock.late_events
    }

    /// What a rule has taken, and whether it is suspended.
    pub fn usage(&self, rule: usize) -> Usage {
        self.rules[rule].usage()
    }

    /// Starts the suspended rules afresh, and holds all to their present budgets.
    pub fn resume(&mut self) {
        self.rules.iter_mut().for_each(Rule::resume);
        self.start_rules();
    }

    /// Starts the rules that have no state yet, once there is a time to start them at.
    pub(crate) fn start_rules(&mut self) {
        let Some(now) = self.clock.now else { return };
        if !self.ties.is_empty() {
            return self.start_tied_rules(&mut Occasion::instant((now, now), &mut |_| {}, false));
        }
        for (number, rule) in self.rules.iter_mut().enumerate() {
            rule.start(now, None);
            self.schedule.reset(number, rule.next_due(), number as u64);
        }
    }

    #[inline(never)]
    fn fire_timers(&mut self, until: Timestamp, sink: &mut dyn FnMut(Output<'_>)) {
        while let Some(now) = self.schedule.next_due().filter(|due| *due <= until) {
            self.fire_instant(now, until, sink);
        }
    }

    /// Fires the timers that are due at one time, on the way to another.
    #[inline]
    pub(crate) fn fire_instant(
        &mut self,
        now: Timestamp,
        until: Timestamp,
        sink: &mut dyn FnMut(Output<'_>),
    ) {
        let (record, is_blind) = (self.records, self.is_blind);
        if !self.ties.is_empty() {
            self.fire_tied_timers(&mut Occasion::instant((now, until), sink, is_blind));
            return self.dispatch_derived(now, sink);
        }
        let (derived, orders) = (&mut self.derived, &mut Vec::new());
        let turn = &mut Turn {
            now,
            until,
            ordinal: 0,
            sink,
            derived,
            record,
            is_blind,
            stores: None,
            orders,
            watched: &mut self.watched,
        };
        while let Some(number) = self.schedule.first_due(now) {
            let rule = &mut self.rules[number];
            if self.is_blind && rule.silence.is_some() {
                quietly(turn, |turn| rule.fire_timers(turn));
            } else {
                rule.fire_timers(turn);
            }
            self.schedule.reset(number, rule.next_due(), number as u64);
        }
        self.dispatch_derived(now, sink);
    }

    #[inline]
    fn dispatch(&mut self, event: Event<'_>, now: Timestamp, sink: &mut dyn FnMut(Output<'_>)) {
        self.index.find(event, now, &mut self.hits);
        if !self.hits.is_empty() {
            let mut hits = std::mem::take(&mut self.hits);
            self.deliver(event, &hits, now, sink);
            hits.clear();
            self.hits = hits;
        }
        self.judge(event, now, sink);
    }

    #[inline(always)]
    pub(crate) fn deliver(
        &mut self,
        event: Event<'_>,
        hits: &[Hit],
        now: Timestamp,
        sink: &mut dyn FnMut(Output<'_>),
    ) {
        if !self.ties.is_empty() {
            return self.deliver_tied(event, &mut Occasion::event(now, sink, hits));
        }
        let turn = &mut Turn {
            now,
            until: now,
            ordinal: self.ordinal,
            sink,
            derived: &mut self.derived,
            record: self.records,
            is_blind: false,
            stores: None,
            orders: &mut Vec::new(),
            watched: &mut self.watched,
        };
        for hits in hits.chunk_by(|a, b| a.rule == b.rule) {
            let number = hits[0].rule;
            let rule = &mut self.rules[number];
            if rule.handle(event.values, hits, turn) {
                self.schedule.reset(number, rule.next_due(), number as u64);
            }
        }
    }

    #[inline]
    pub(crate) fn dispatch_derived(&mut self, now: Timestamp, sink: &mut dyn FnMut(Output<'_>)) {
        if !self.derived.is_empty() {
            self.drain_derived(now, sink);
        }
    }

    fn drain_derived(&mut self, now: Timestamp, sink: &mut dyn FnMut(Output<'_>)) {
        let (mut generations, mut fed_back) = (0, 0);
        while !self.derived.is_empty() {
            let mut events =
                std::mem::replace(&mut self.derived, std::mem::take(&mut self.in_hand));
            generations += 1;
            if generations > FREE_GENERATIONS {
                fed_back += events.len();
            }
            for event in events.iter().filter_map(|record| record.event) {
                if fed_back > MAX_FEEDBACK_EVENTS || self.derived.len() > MAX_GENERATION_EVENTS {
                    self.derived = Batch::default();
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
