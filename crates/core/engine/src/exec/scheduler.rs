//! The scheduler: runs rules for an event or for their timers, in written order.
//!
//! Every rule runs through [`Scheduler::run`]. In a program that has stores, the steps in
//! [`stores`](super::stores) come before and after.

use portent_event::{Batch, Event, Timestamp};
use portent_plan::Program;

use super::stores::graph::StoreGraph;
use crate::collections::{Chunk, NEVER, Timers};
use crate::context::{Options, RuleContext, Sink, StoreMutation, WatchedRules};
use crate::expr::{StoreAllowance, StoreView};
use crate::filter::Hit;
use crate::rule::Rule;

/// An engine's rules, with their timers and the links between their stores.
pub(crate) struct Scheduler {
    pub(crate) rules: Vec<Rule>,
    /// For each rule, a time that is no later than its first timer.
    pub(crate) timers: Timers,
    pub(super) shared: Shared,
    pub(super) stores: StoreGraph,
}

/// The parts of a [`RuleContext`] that outlast one rule's run.
#[derive(Default)]
pub(super) struct Shared {
    pub(super) derived: Batch,
    pub(super) watched: WatchedRules,
    /// Empty except while a rule runs.
    mutations: Vec<StoreMutation>,
    /// How many records there have been.
    pub(super) records: u64,
}

/// What makes rules run: one event, or the timers of one instant. See [`RuleContext`] for the
/// fields.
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

impl Shared {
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
            shared: Shared::default(),
            stores: StoreGraph::new(program),
        }
    }

    /// Brings [`Self::timers`] up to date for one rule.
    #[inline(always)]
    pub(crate) fn reschedule(&mut self, number: usize) {
        self.timers.reset(number, self.rules[number].next_due(), number as u64);
    }

    /// Starts whatever has no state yet. After an edit, that may be only some of the rules.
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

    /// Lets the rule of the first hit process consecutive hits on its [fast
    /// path](crate::rule::fast_path), up to the next timer. Returns how many it took. The clock
    /// must be at the first hit's time.
    #[inline(always)]
    pub(super) fn take_run(&mut self, hits: &[Hit], chunk: &Chunk, sink: Sink) -> usize {
        let Hit { rule: number, index: first, .. } = hits[0];
        if !self.rules[number].may_take_run(hits) || !self.stores.is_empty() {
            return 0;
        }
        let until = self.timers.next_due().unwrap_or(NEVER);
        let (mut taken, mut records) = (0, self.shared.records);
        self.run_and_check(
            number,
            &mut Trigger::at(chunk.clocks[usize::from(first)], sink),
            |rule, cx| {
                taken = rule.take_run(hits, chunk, until, cx);
                let Some(last) = hits[..taken].last() else { return false };
                records += u64::from(last.index - first);
                (cx.now, cx.record) = (chunk.clocks[usize::from(last.index)], records);
                rule.enforce_limits_if_due(cx)
            },
        );
        self.shared.records = records;
        taken
    }

    /// Runs `work` to give a rule the event or its timers. With stores, an earlier join that is
    /// waiting runs first, and any change to the rule's own store is passed on afterwards.
    #[inline(always)]
    fn activate(
        &mut self,
        number: usize,
        trigger: &mut Trigger,
        work: impl FnOnce(&mut Rule, &mut RuleContext) -> bool,
    ) {
        if self.stores.is_empty() {
            return self.run_and_check(number, trigger, work);
        }
        self.run_waiting_join(number, trigger);
        self.run_with_stores(number, trigger, work);
        if let Some(id) = self.stores.held_by(number) {
            self.announce_change(id, trigger);
        }
    }

    /// Passes on the changes to stores that waited until every rule had had the event or timers.
    #[inline(always)]
    pub(super) fn finish(&mut self, trigger: &mut Trigger) {
        if !self.stores.is_empty() {
            self.propagate_changes(trigger);
        }
    }

    /// Calls `work` on a rule with its context, and then applies what it has asked of stores.
    pub(super) fn run(
        &mut self,
        number: usize,
        trigger: &mut Trigger,
        work: impl FnOnce(&mut Rule, &mut RuleContext),
    ) {
        self.run_and_check(number, trigger, |rule, cx| {
            work(rule, cx);
            true
        });
    }

    /// As [`Self::run`], but `work` may return false to say that no timer has moved earlier.
    #[inline(always)]
    fn run_and_check(
        &mut self,
        number: usize,
        trigger: &mut Trigger,
        work: impl FnOnce(&mut Rule, &mut RuleContext) -> bool,
    ) {
        if !self.stores.is_empty() {
            self.run_with_stores(number, trigger, work);
        } else if work(&mut self.rules[number], &mut self.shared.context(trigger, None)) {
            self.reschedule(number);
        }
    }

    /// Runs `work` on a rule with access to the stores before it, which are all that it uses. Then
    /// charges for the rows that it read, and applies the changes that it asked for.
    #[inline(never)]
    fn run_with_stores(
        &mut self,
        number: usize,
        trigger: &mut Trigger,
        work: impl FnOnce(&mut Rule, &mut RuleContext) -> bool,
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
            self.stores.evicting.insert(number);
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
