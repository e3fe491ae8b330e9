//! The scheduler: runs rules for an event or for their timers, in written order.
//!
//! In a program that has stores, the steps in [`stores`](super::stores) come before and after each
//! rule's run.

use portent_event::{Batch, Event, Timestamp};
use portent_plan::Program;

use super::look_ahead::LookAhead;
use super::stores::graph::StoreGraph;
use crate::collections::{Chunk, NEVER, Timers};
use crate::context::{Options, RuleContext, Sink, StoreMutation, WatchedRules};
use crate::expr::{StoreAllowance, StoreView};
use crate::filter::Hit;
use crate::rule::Rule;

/// An engine's rules, with their timers and the links between their stores.
pub(crate) struct Scheduler {
    pub(crate) rules: Vec<Rule>,
    /// For each rule, when to wake it: at its first timer, or earlier.
    pub(crate) timers: Timers,
    pub(super) shared: SharedContext,
    pub(super) stores: StoreGraph,
}

/// The parts of a [`RuleContext`] that outlast one rule's run.
#[derive(Default)]
pub(super) struct SharedContext {
    /// The events from `insert into` that wait to be processed.
    pub(super) derived: Batch,
    pub(super) watched: WatchedRules,
    /// The changes to stores that the running rule has asked for. Empty between runs.
    mutations: Vec<StoreMutation>,
    /// How many records the engine has processed.
    pub(super) records: u64,
}

/// What makes rules run: one event, or the timers of one instant. The fields without comments are
/// copied to the [`RuleContext`] of each rule that runs, and are described there.
pub(super) struct Trigger<'a> {
    pub(super) now: Timestamp,
    pub(super) until: Timestamp,
    pub(super) ordinal: u32,
    pub(super) in_outage: bool,
    /// The filters that the event has passed. Empty for timers.
    pub(super) hits: &'a [Hit],
    pub(super) sink: Sink<'a>,
}

impl<'a> Trigger<'a> {
    #[inline(always)]
    pub(super) fn at(now: Timestamp, sink: Sink<'a>) -> Self {
        Self { now, until: now, ordinal: 0, in_outage: false, hits: &[], sink }
    }
}

impl SharedContext {
    #[inline(always)]
    fn context<'a>(
        &'a mut self,
        trigger: &'a mut Trigger,
        stores: Option<&'a StoreView<'a>>,
    ) -> RuleContext<'a> {
        let Trigger { now, until, ordinal, in_outage, ref mut sink, .. } = *trigger;
        let Self { derived, watched, mutations, records } = self;
        RuleContext {
            now,
            until,
            ordinal,
            in_outage,
            sink: &mut **sink,
            derived,
            watched,
            record: *records,
            stores,
            mutations,
        }
    }
}

impl Scheduler {
    pub(super) fn new(program: &Program, options: &Options) -> Self {
        let rules = (0..program.rules().len()).map(|number| Rule::new(number, program, options));
        Self {
            rules: rules.collect(),
            timers: Timers::default(),
            shared: SharedContext::default(),
            stores: StoreGraph::new(program),
        }
    }

    /// Brings [`Self::timers`] up to date for one rule.
    #[inline(always)]
    pub(crate) fn reschedule(&mut self, number: usize) {
        self.timers.reset(number, self.rules[number].next_due(), number as u64);
    }

    /// Starts the rules and contexts that have no state yet. After an edit, the others have theirs.
    pub(super) fn start_rules(&mut self, trigger: &mut Trigger) {
        for number in 0..self.rules.len() {
            let keys = self.keys_to_prime(number);
            self.run(number, trigger, |rule, cx| {
                rule.keys.start(cx);
                keys.iter().for_each(|key| rule.writer().prime_join(key, cx));
            });
        }
        self.start_contexts(trigger);
    }

    /// Gives an event to each rule whose filter it has passed, in written order.
    #[inline(always)]
    pub(super) fn deliver(&mut self, event: Event, trigger: &mut Trigger) {
        let admitted;
        let mut hits = trigger.hits;
        if !self.stores.is_empty() {
            admitted = self.test_guards(event, trigger);
            hits = &admitted;
        }
        for hits in hits.chunk_by(|a, b| a.rule == b.rule) {
            self.activate(
                hits[0].rule,
                trigger,
                #[inline(always)]
                |rule, cx| rule.handle(event.values, hits, cx),
            );
        }
        self.finish(trigger);
    }

    #[inline(always)]
    pub(super) fn fire_timers(&mut self, trigger: &mut Trigger) {
        while let Some(number) = self.timers.first_due(trigger.now) {
            self.activate(number, trigger, |rule, cx| {
                cx.suppress_output_if(cx.in_outage && rule.absence.is_some(), |cx| {
                    rule.fire_timers(cx)
                });
                true
            });
        }
        self.finish(trigger);
    }

    /// Delivers a run of a chunk's events, given their `hits`: the rule filters that they passed.
    /// The clock must have reached the first event's time. Returns how many hits were delivered.
    ///
    /// In a program with stores, the run is one event. Otherwise it lasts until a timer is due or an
    /// event is derived, so that all its events share one context and can take the fast path.
    #[inline(always)]
    pub(super) fn deliver_run(&mut self, hits: &[Hit], chunk: &Chunk, sink: Sink) -> usize {
        let index_of = |hit: &Hit| usize::from(hit.index);
        let first = index_of(&hits[0]);
        if !self.stores.is_empty() {
            let hits = &hits[..hits.iter().take_while(|hit| index_of(hit) == first).count()];
            self.deliver(
                chunk.event(first),
                &mut Trigger { hits, ..Trigger::at(chunk.clocks[first], sink) },
            );
            return hits.len();
        }
        let first_record = self.shared.records;
        let trigger = &mut Trigger::at(chunk.clocks[first], sink);
        let cx = &mut self.shared.context(trigger, None);
        let mut until = self.timers.next_due().unwrap_or(NEVER);
        let (mut rest, mut index) = (hits, first);
        while let [hit, later @ ..] = rest
            && (index_of(hit) == index || chunk.clocks[index_of(hit)] < until)
        {
            LookAhead::prefetch(later, &self.rules);
            let rule = &mut self.rules[hit.rule];
            let taken =
                if rule.may_take_run(rest) { rule.take_run(rest, chunk, until, cx) } else { 0 };
            let is_alike = |other: &&Hit| (other.index, other.rule) == (hit.index, hit.rule);
            let count =
                if taken > 0 { taken } else { 1 + later.iter().take_while(is_alike).count() };
            let own;
            (own, rest) = rest.split_at(count);
            index = index_of(&own[count - 1]);
            (cx.now, cx.record) = (chunk.clocks[index], first_record + (index - first) as u64);
            let is_earlier = match taken {
                0 => rule.handle(chunk.values[index], own, cx),
                _ => rule.enforce_limits_if_due(cx),
            };
            if is_earlier {
                self.timers.reset(hit.rule, rule.next_due(), hit.rule as u64);
                until = until.min(self.timers.next_due().unwrap_or(NEVER));
            }
            if !cx.derived.is_empty() {
                until = cx.now;
            }
        }
        self.shared.records = cx.record;
        hits.len() - rest.len()
    }

    /// Calls `work`, which gives a rule the event or fires its timers. `work` returns true if the
    /// rule must be rescheduled. With stores, an earlier join that is waiting runs first, and any
    /// change to the rule's own store is passed on to its readers afterwards.
    #[inline(always)]
    fn activate(
        &mut self,
        number: usize,
        trigger: &mut Trigger,
        work: impl FnOnce(&mut Rule, &mut RuleContext) -> bool,
    ) {
        if self.stores.is_empty() {
            if work(&mut self.rules[number], &mut self.shared.context(trigger, None)) {
                self.reschedule(number);
            }
            return;
        }
        self.run_waiting_join(number, trigger);
        self.run_with_stores(number, trigger, |rule, cx| _ = work(rule, cx));
        if let Some(id) = self.stores.held_by(number) {
            self.announce_change(id, trigger);
        }
    }

    /// Passes deferred store changes to their readers, after all rules have handled the trigger.
    #[inline(always)]
    pub(super) fn finish(&mut self, trigger: &mut Trigger) {
        if !self.stores.is_empty() {
            self.propagate_changes(trigger);
        }
    }

    /// Calls `work` on a rule with its context, applies the changes to stores that the rule asks
    /// for, and reschedules the rule.
    pub(super) fn run(
        &mut self,
        number: usize,
        trigger: &mut Trigger,
        work: impl FnOnce(&mut Rule, &mut RuleContext),
    ) {
        if self.stores.is_empty() {
            work(&mut self.rules[number], &mut self.shared.context(trigger, None));
            self.reschedule(number);
        } else {
            self.run_with_stores(number, trigger, work);
        }
    }

    /// Runs `work` on a rule with read access to the stores of earlier rules, the only ones that it
    /// can use. Then charges the rule for the rows that it read, reschedules it, and applies the
    /// changes that it asked for. If the rule is suspended, so are the readers of its store.
    #[inline(never)]
    fn run_with_stores(
        &mut self,
        number: usize,
        trigger: &mut Trigger,
        work: impl FnOnce(&mut Rule, &mut RuleContext),
    ) {
        let (earlier, [rule, ..]) = self.rules.split_at_mut(number) else { return };
        let was_suspended = rule.keys.is_suspended();
        let max_rows = rule.keys.state.budget.steps_left().saturating_add(1);
        let (max_bytes, limit) = rule.limits.max_joined_bytes();
        let allowance = StoreAllowance::new(max_rows, max_bytes);
        let contents = self.stores.contents(earlier);
        let stores =
            StoreView { ending: &self.stores.ending, ..StoreView::new(&contents, &allowance) };

        let cx = &mut self.shared.context(trigger, Some(&stores));
        work(rule, cx);
        if allowance.bytes.get().is_none() && !rule.keys.is_suspended() {
            rule.limits.suspend(&mut rule.keys, limit, cx);
        }
        rule.writer().charge_rows(max_rows - allowance.rows.get(), cx);
        if rule.limits.pending_eviction.is_some() {
            self.stores.eviction_requests.insert(number);
        }
        let mutations = std::mem::take(&mut self.shared.mutations);
        let new_suspension = rule.keys.state.budget.suspension.filter(|_| !was_suspended);
        self.reschedule(number);
        if let Some((suspension, id)) = new_suspension.zip(self.stores.held_by(number)) {
            self.suspend_readers(id, suspension.exceeded, trigger);
        }
        mutations.into_iter().for_each(|mutation| self.apply(mutation, trigger));
    }
}
