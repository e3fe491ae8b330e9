//! Keeps the rules of some engines within a room that they share.

use crate::engine::Engine;
use crate::output::{Output, Turn};
use crate::rule::Rule;
use crate::ties::Occasion;

/// Five sixths is just short of the seven eighths beyond which rules must give room back.
pub(crate) fn is_near(used: usize, limit: usize) -> bool {
    used > limit / 6 * 5
}

// Shared with the services. They change freely and are no part of the interface.
#[doc(hidden)]
impl Engine {
    /// Lets no rule hold more than this, whatever its budget. It is no part of a checkpoint.
    pub fn set_room(&mut self, bytes: Option<usize>) {
        self.rules.iter_mut().for_each(|rule| rule.room_bytes = bytes);
    }

    /// For each rule, what its state weighed last, and what it may have gained since.
    pub fn weights(&self) -> impl Iterator<Item = (usize, usize)> {
        self.rules.iter().map(Rule::weight)
    }

    /// Estimates a rule's state anew.
    pub fn weigh(&mut self, rule: usize) -> usize {
        self.rules[rule].weigh()
    }

    /// What a rule holds for an entity that is over its share, if one is.
    pub fn bytes_over_share(&self, rule: usize) -> usize {
        self.rules[rule].bytes_over_share()
    }

    /// The rules in which a limit would cost all entities alike.
    pub fn common_rules(&self) -> impl Iterator<Item = usize> {
        (0..self.rules.len()).filter(|rule| self.rules[*rule].is_common())
    }

    /// How many keys, rows, groups and attempts a rule holds. Unlike a weight, it is quick to tell.
    pub fn items(&self, rule: usize) -> usize {
        let (items, attempts) = self.rules[rule].items();
        items + attempts
    }

    /// The name of a limit that a rule is near. `room_used` is what all the rules in its room weigh.
    pub fn near_limit(&self, rule: usize, room_used: usize) -> Option<&'static str> {
        let rule = &self.rules[rule];
        let crowds = |room: &usize| is_near(room_used, *room) && rule.weight().0 > room / 8;
        let room =
            rule.room_bytes.filter(crowds).map(|_| "its room, which the limit of `blobs` sets");
        rule.near_limit().or(room)
    }

    /// Has a rule evict keys until it holds at most so much. One that cannot is suspended.
    pub fn shrink(&mut self, rule: usize, bytes: usize, sink: &mut dyn FnMut(Output)) {
        self.between_records(rule, sink, |rule, turn| rule.give_room(bytes, turn));
    }

    /// Keeps a rule of a new engine from ever running.
    pub fn halt(&mut self, rule: usize) {
        self.rules[rule].halt();
    }

    pub(crate) fn between_records(
        &mut self,
        rule: usize,
        sink: &mut dyn FnMut(Output),
        work: impl FnOnce(&mut Rule, &mut Turn),
    ) {
        if !self.rules[rule].is_suspended() {
            let now = self.clock.now.unwrap_or_default();
            let occasion = &mut Occasion::instant((now, now), sink, false);
            self.take_turn(rule, occasion, work);
            self.finish(occasion);
        }
    }
}
