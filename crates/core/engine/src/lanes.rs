//! A clock for each entity.
//!
//! A lane is one entity's time, with the timers of its keys. Those are put among the rules' own
//! only while the lane has its turn, so no other lane's time can fire them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use portent_event::Timestamp;
use serde::{Deserialize, Serialize};

use crate::containers::{Parked, prefetch, prefetch_line};
use crate::engine::Engine;
use crate::output::Output;

/// At how many instants one lane's timers may fire between two of its events.
const MAX_INSTANTS: usize = 100_000;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Lane {
    now: Option<Timestamp>,
    /// With their rules' numbers. One that has since been moved or cancelled stays for a while.
    timers: BinaryHeap<Reverse<(Parked, u32)>>,
    /// How many there were when those were last weeded out.
    weeded: usize,
}

impl Lane {
    /// `renumbered` gives a rule's new number, if it has kept its state.
    pub(crate) fn renumber(&mut self, renumbered: &[Option<u32>]) {
        let renumber = |Reverse((timer, rule)): Reverse<(Parked, u32)>| {
            Some(Reverse((timer, (*renumbered.get(rule as usize)?)?)))
        };
        self.timers = self.timers.drain().filter_map(renumber).collect();
    }

    /// Goes on with the clock of another engine's lane, and with those of its timers that are here.
    pub(crate) fn take_over(&mut self, old: &Self, moved: impl Fn(Parked, u32) -> Option<Parked>) {
        self.now = self.now.max(old.now);
        let own = |&Reverse((timer, rule))| Some(Reverse((moved(timer, rule)?, rule)));
        self.timers.extend(old.timers.iter().filter_map(own));
    }
}

impl Engine {
    #[inline]
    pub(crate) fn lane(&mut self, lane: usize) -> &mut Lane {
        if self.lanes.len() <= lane {
            self.lanes.resize_with(lane + 1, Lane::default);
        }
        &mut self.lanes[lane]
    }

    pub(crate) fn prefetch_lanes(&self, lanes: impl Iterator<Item = usize>) {
        lanes.filter_map(|lane| self.lanes.get(lane)).for_each(prefetch);
    }

    pub(crate) fn prefetch_timers_of(&self, lanes: impl Iterator<Item = usize>) {
        let lanes = lanes.filter_map(|lane| self.lanes.get(lane));
        lanes.for_each(|lane| prefetch_line(lane.timers.as_slice().as_ptr()));
    }
}

// Shared with the matcher. They change freely and are no part of the interface.
#[doc(hidden)]
impl Engine {
    /// Does `work`, which takes the clock no further than `until`, on the clock of one lane.
    ///
    /// Every rule must be local to an entity, and an entity's events must keep to one lane.
    #[inline]
    pub fn in_lane(&mut self, lane: usize, until: Timestamp, work: impl FnOnce(&mut Self)) {
        self.lane(lane);
        if self.clock.now.is_none() {
            self.clock.now = Some(until);
            self.start_rules();
        }
        let Lane { now, timers, .. } = &mut self.lanes[lane];
        self.clock.now = now.or(Some(until));
        while let Some(&Reverse((timer, number))) = timers.peek().filter(|t| t.0.0.due <= until) {
            timers.pop();
            let (rule, number) = (&mut self.rules[number as usize], number as usize);
            rule.unpark(timer);
            self.schedule.reset(number, rule.next_due(), number as u64);
        }

        work(self);

        self.ordinal = 0;
        let Lane { now, timers, weeded } = &mut self.lanes[lane];
        *now = self.clock.now;
        while let Some(number) = self.schedule.pop() {
            let parked = std::iter::from_fn(|| self.rules[number].park_next());
            timers.extend(parked.map(|timer| Reverse((timer, number as u32))));
        }
        if timers.len() > 2 * *weeded + 8 {
            let mut live = std::mem::take(timers).into_sorted_vec();
            live.dedup();
            live.retain(|Reverse((timer, rule))| self.rules[*rule as usize].awaits(*timer));
            (*weeded, *timers) = (live.len(), live.into());
        }
    }

    /// Within a lane, says that the coming event is its `ordinal`th of that instant, from 1.
    #[inline]
    pub fn number_event(&mut self, ordinal: u32) {
        self.ordinal = ordinal;
    }

    /// Within a lane, moves its clock on. Each instant has a budget of its own, so one entity's long
    /// gap suspends no rule. Returns false if it has given up, and the lane's state must be dropped.
    pub fn pass_time(&mut self, until: Timestamp, sink: &mut dyn FnMut(Output)) -> bool {
        if self.clock.now >= Some(until) {
            return true;
        }
        self.clock.now = Some(until);
        for _ in 0..MAX_INSTANTS {
            let Some(due) = self.schedule.next_due().filter(|due| *due <= until) else {
                return true;
            };
            self.records += 1;
            self.fire_instant(due, until, sink);
        }
        false
    }

    /// No timer of the lane is due before this.
    #[inline]
    pub fn next_due_in(&self, lane: usize) -> Option<Timestamp> {
        self.lanes.get(lane)?.timers.peek().map(|Reverse((timer, _))| timer.due)
    }

    /// The time of a lane's clock.
    pub fn now_in(&self, lane: usize) -> Option<Timestamp> {
        self.lanes.get(lane)?.now
    }

    /// Sets a lane's clock back, and leaves its timers where they are.
    pub fn rewind_lane(&mut self, lane: usize, time: Timestamp) {
        self.lane(lane).now = Some(time);
    }

    /// Frees a lane, for another entity.
    pub fn forget_lane(&mut self, lane: usize) {
        if let Some(lane) = self.lanes.get_mut(lane) {
            *lane = Lane::default();
        }
    }
}
