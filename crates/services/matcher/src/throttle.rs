//! Keeps one entity from filling the state that all share, as in a join or a named window.
//!
//! Such state has no keys that the entity could lose. So once it nears a limit, an entity that is
//! over its share and adds yet more is not heard for a while.

use std::collections::BTreeMap;

use portent_alarm::over_share;
use serde::{Deserialize, Serialize};

/// Each further pause is twice as long, so that a flood which goes on adds next to nothing.
const FIRST_PAUSE_MS: i64 = 60_000;
const LONGEST_PAUSE_MS: i64 = 24 * 3_600_000;

/// Beyond so many entities, the half that holds least is forgotten.
const MAX_HOLDERS: usize = 4_096;

/// One group's. It estimates what each entity holds from what its events have added and removed.
/// What leaves in any other way is taken from all in proportion.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Throttle {
    holders: BTreeMap<String, Holder>,
    /// How many items the rules would hold if none had left in another way since that was last counted.
    items: usize,
    /// The most that they have held since a limit came near.
    peak_items: usize,
    /// The sum of the holdings.
    bytes: usize,
    /// What has been added since the rules were last weighed.
    unweighed_bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Holder {
    items: usize,
    bytes: usize,
    /// When its last pause ends, and how long that is.
    pause: Option<(i64, i64)>,
}

impl Holder {
    /// Keeps so many parts of its holding, and returns the bytes that it loses.
    fn scale(&mut self, parts: usize, whole: usize) -> usize {
        let scaled = |it: usize| (it as u128 * parts as u128 / whole.max(1) as u128) as usize;
        let before = self.bytes;
        (self.items, self.bytes) = (scaled(self.items), scaled(before));
        before - self.bytes
    }
}

impl Throttle {
    pub(crate) fn is_paused(&self, entity: &str, now_ms: i64) -> bool {
        let pause = self.holders.get(entity).and_then(|holder| holder.pause);
        pause.is_some_and(|(until_ms, _)| now_ms < until_ms)
    }

    /// Takes note of an event of so many bytes that has added items, to those that were held before.
    pub(crate) fn note_growth(
        &mut self,
        entity: &str,
        event_bytes: usize,
        before: usize,
        added: usize,
    ) {
        if before < self.items / 8 * 7 {
            self.holders.values_mut().for_each(|holder| _ = holder.scale(before, self.items));
            self.items = before;
            self.forget_below(1);
        }
        if self.holders.len() >= MAX_HOLDERS {
            let mut all = Vec::from_iter(self.holders.values().map(|holder| holder.bytes));
            self.forget_below(*all.select_nth_unstable(MAX_HOLDERS / 2).1 + 1);
        }
        let (holder, bytes) =
            (self.holders.entry(entity.to_owned()).or_default(), event_bytes * added);
        (holder.items, holder.bytes) = (holder.items + added, holder.bytes + bytes);
        (self.items, self.bytes) = (self.items.max(before) + added, self.bytes + bytes);
        self.unweighed_bytes += bytes;
    }

    /// Takes note of an event that has removed items, which are taken to be its entity's own.
    pub(crate) fn note_removal(&mut self, entity: &str, removed: usize) {
        let Some(holder) = self.holders.get_mut(entity) else { return };
        let own = removed.min(holder.items);
        self.bytes -= holder.scale(holder.items - own, holder.items);
        self.items = self.items.saturating_sub(own);
    }

    fn forget_below(&mut self, least_bytes: usize) {
        self.holders.retain(|_, holder| holder.bytes >= least_bytes);
        self.bytes = self.holders.values().map(|holder| holder.bytes).sum();
    }

    /// Whether the rules may have grown by a good part of so many bytes, and must be weighed again.
    /// An item takes several times its event's size.
    pub(crate) fn is_due_for_weighing(&mut self, spare_bytes: usize) -> bool {
        let is_due = self.unweighed_bytes > spare_bytes / 32;
        self.unweighed_bytes *= usize::from(!is_due);
        is_due
    }

    /// Says whether the rules, with so many items, are near a limit and have never been nearer.
    pub(crate) fn is_closing_in(&mut self, items: usize, is_near: bool) -> bool {
        let before = self.peak_items;
        self.peak_items = if is_near { before.max(items) } else { 0 };
        self.peak_items > before
    }

    /// Pauses an entity if it is over its share, and says whether it is. One that is alone harms no other.
    pub(crate) fn pause_if_over_share(&mut self, entity: &str, now_ms: i64) -> bool {
        // One that has been paused may hold more, and must not shield the next.
        let rivals = self.holders.iter().filter(|(name, it)| *name == entity || it.pause.is_none());
        let holdings = rivals.map(|(name, holder)| (name == entity, holder.bytes));
        let is_over = self.holders.get(entity).is_some_and(|it| it.bytes > self.bytes / 64)
            && holdings.clone().count() > 1
            && over_share(holdings).is_some_and(|(is_it, _)| is_it);
        if let Some(holder) = self.holders.get_mut(entity).filter(|_| is_over) {
            let recent =
                holder.pause.filter(|(until_ms, length_ms)| now_ms - until_ms < *length_ms);
            let length_ms = recent.map_or(FIRST_PAUSE_MS, |(_, ms)| LONGEST_PAUSE_MS.min(2 * ms));
            holder.pause = Some((now_ms.saturating_add(length_ms), length_ms));
        }
        is_over
    }

    /// For a new version of the rules.
    pub(crate) fn end_pauses(&mut self) {
        self.holders.values_mut().for_each(|holder| holder.pause = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One in which each entity, by its number, has added so many items.
    fn with(holdings: &[usize]) -> Throttle {
        let mut throttle = Throttle::default();
        for (entity, count) in holdings.iter().enumerate() {
            throttle.note_growth(&entity.to_string(), 100, throttle.items, *count);
        }
        throttle
    }

    #[test]
    fn only_an_entity_that_stands_out_among_others_is_paused() {
        assert!(!with(&[1_000]).pause_if_over_share("0", 0));
        assert!(!with(&[99, 100, 100, 100, 100, 1, 1, 1]).pause_if_over_share("0", 0));
        let mut throttle = with(&[1_000, 500, 1, 1, 1]);
        let paused = ["2", "1", "0", "1"].map(|entity| throttle.pause_if_over_share(entity, 0));
        assert_eq!(paused, [false, false, true, true]);
    }

    #[test]
    fn a_pause_doubles_while_the_flood_goes_on() {
        let mut throttle = with(&[1_000, 1, 1]);
        for (now_ms, until_ms) in [(0, 60_000), (60_000, 180_000), (300_000, 360_000)] {
            throttle.pause_if_over_share("0", now_ms);
            let paused = [until_ms - 1, until_ms].map(|ms| throttle.is_paused("0", ms));
            assert_eq!(paused, [true, false]);
        }
    }

    #[test]
    fn what_has_left_does_not_count_against_an_entity() {
        let mut unloaded = with(&[1_000, 10, 10]);
        unloaded.note_removal("0", 990);
        assert!(!unloaded.pause_if_over_share("0", 0));

        let mut expired = with(&[1_000, 10, 10]);
        (0..5_000).for_each(|it| expired.note_growth(&(1 + it % 9).to_string(), 100, 1_019, 1));
        assert!(!expired.pause_if_over_share("0", 0));
    }

    #[test]
    fn state_that_is_level_closes_in_on_no_limit() {
        let mut throttle = Throttle::default();
        let steps = [(90, true), (90, true), (89, true), (91, true), (50, false), (90, true)];
        let closing = steps.map(|(items, is_near)| throttle.is_closing_in(items, is_near));
        assert_eq!(closing, [true, false, false, true, false, true]);
    }
}
