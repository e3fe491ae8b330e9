//! A clock for each entity.
//!
//! An entity clock is one entity's time, with the timers of its keys. The timers are *parked* here,
//! and put back in the rules' timer heaps only while that entity runs, so that no other entity's
//! time fires them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

use super::engine::Engine;
use crate::collections::{ParkedTimer, prefetch_line};
use crate::context::Output;

/// The most distinct times at which an entity's timers may fire in one advance of its clock.
const MAX_INSTANTS: usize = 100_000;

/// One entity's time, and its keys' timers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct EntityClock {
    now: Option<Timestamp>,
    /// The parked timers, each with its rule's number. An entry is stale if its timer has since
    /// been moved or cancelled. Stale entries are purged whenever the heap has about doubled.
    timers: BinaryHeap<Reverse<(ParkedTimer, u32)>>,
    /// How many entries `timers` had after stale ones were last purged.
    compacted_len: usize,
}

impl EntityClock {
    /// Updates the timers' rule numbers after an edit. Where `new_number` gives `None`, the rule
    /// has not kept its state, and its timers are dropped.
    pub(crate) fn renumber(&mut self, new_number: impl Fn(usize) -> Option<usize>) {
        let renumber =
            |Reverse((timer, rule))| Some(Reverse((timer, new_number(rule as usize)? as u32)));
        self.timers = self.timers.drain().filter_map(renumber).collect();
    }

    /// Merges in the same entity's clock from another engine. Given a timer and its rule's number,
    /// `moved` returns the equivalent timer in this engine, or `None` if its key has not moved
    /// here.
    pub(crate) fn merge(
        &mut self,
        old: &Self,
        moved: impl Fn(ParkedTimer, u32) -> Option<ParkedTimer>,
    ) {
        self.now = self.now.max(old.now);
        let own = |&Reverse((timer, rule))| Some(Reverse((moved(timer, rule)?, rule)));
        self.timers.extend(old.timers.iter().filter_map(own));
    }

    pub(super) fn prefetch_timers(&self) {
        prefetch_line(self.timers.as_slice().as_ptr());
    }
}

/// # Entity clocks
///
/// The caller numbers the entities densely from 0, and passes that number as `clock`. Every rule
/// must be local to an entity, and all of an entity's events must run on its clock.
impl Engine {
    /// Runs `work` with the engine on one entity's clock, which it must not move past `until`.
    #[inline]
    pub fn with_entity_clock(
        &mut self,
        clock: usize,
        until: Timestamp,
        work: impl FnOnce(&mut Self),
    ) {
        self.entity_clock(clock);
        if self.clock.now.is_none() {
            self.clock.now = Some(until);
            self.start_rules();
        }
        let EntityClock { now, timers, .. } = &mut self.entity_clocks[clock];
        self.clock.now = now.or(Some(until));
        while let Some(&Reverse((timer, rule))) = timers.peek().filter(|it| it.0.0.due <= until) {
            timers.pop();
            self.scheduler.rules[rule as usize].keys.state.keys.unpark(timer);
            self.scheduler.reschedule(rule as usize);
        }

        work(self);

        self.ordinal = 0;
        let EntityClock { now, timers, compacted_len } = &mut self.entity_clocks[clock];
        *now = self.clock.now;
        let rules = &mut self.scheduler.rules;
        while let Some(rule) = self.scheduler.timers.pop() {
            let parked = std::iter::from_fn(|| rules[rule].keys.state.keys.park_next());
            timers.extend(parked.map(|timer| Reverse((timer, rule as u32))));
        }
        if timers.len() > 2 * *compacted_len + 8 {
            let mut live = std::mem::take(timers).into_sorted_vec();
            live.dedup();
            live.retain(|Reverse((timer, rule))| {
                rules[*rule as usize].keys.state.keys.is_current(*timer)
            });
            (*compacted_len, *timers) = (live.len(), live.into());
        }
    }

    /// Declares that the next event is number `ordinal` (from 1) among the entity's events with the
    /// same time. This keeps attempt ids distinct. Call it within [`Self::with_entity_clock`].
    #[inline]
    pub fn set_event_ordinal(&mut self, ordinal: u32) {
        self.ordinal = ordinal;
    }

    /// Advances the entity's time to `until`, firing its timers. Call it within
    /// [`Self::with_entity_clock`].
    ///
    /// Each instant at which timers fire earns work steps as a record does, so that one entity's
    /// long silence suspends no rule. Returns false if timers fired too often to reach `until`. The
    /// caller must then [drop the entity](Self::drop_entity).
    pub fn advance_entity_clock(&mut self, until: Timestamp, sink: &mut dyn FnMut(Output)) -> bool {
        if self.clock.now >= Some(until) {
            return true;
        }
        self.clock.now = Some(until);
        for _ in 0..MAX_INSTANTS {
            let Some(due) = self.scheduler.timers.next_due().filter(|due| *due <= until) else {
                return true;
            };
            self.scheduler.shared.records += 1;
            self.fire_timers(due, until, sink);
        }
        false
    }

    /// A lower bound on when the entity's next timer is due. `None` if it has no timer.
    #[inline]
    pub fn entity_next_due(&self, clock: usize) -> Option<Timestamp> {
        self.entity_clocks.get(clock)?.timers.peek().map(|Reverse((timer, _))| timer.due)
    }

    /// The time on an entity's clock.
    pub fn entity_now(&self, clock: usize) -> Option<Timestamp> {
        self.entity_clocks.get(clock)?.now
    }

    /// Sets an entity's clock back, and leaves its timers as they are.
    pub fn rewind_entity_clock(&mut self, clock: usize, time: Timestamp) {
        self.entity_clock(clock).now = Some(time);
    }

    /// Clears a clock, so that its number can go to another entity.
    pub fn free_entity_clock(&mut self, clock: usize) {
        if let Some(clock) = self.entity_clocks.get_mut(clock) {
            *clock = EntityClock::default();
        }
    }

    /// The clock with this number, which is created if it is new.
    #[inline]
    pub(crate) fn entity_clock(&mut self, clock: usize) -> &mut EntityClock {
        if self.entity_clocks.len() <= clock {
            self.entity_clocks.resize_with(clock + 1, EntityClock::default);
        }
        &mut self.entity_clocks[clock]
    }
}
