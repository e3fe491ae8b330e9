//! Keeps one entity from filling state that all entities share, as in a join or a named window.
//!
//! Such state has no keys by which one entity's part could be evicted. So once it nears a limit, an
//! entity that is over its share and adds yet more is paused: its events are skipped for a while.
//! The state is counted in **items**, such as rows and attempts.

use std::collections::BTreeMap;

use portent_alarm::over_share;
use serde::{Deserialize, Serialize};

/// How long a flooding entity's events are skipped the first time. Each further pause is twice as
/// long, so that a continuing flood adds almost no state.
const FIRST_PAUSE_MS: i64 = 60_000;
const LONGEST_PAUSE_MS: i64 = 24 * 3_600_000;

/// Once this many entities are tracked, the half that hold the least state are no longer tracked.
const MAX_ENTITIES: usize = 4_096;

/// The throttle of one rule group. It estimates what each entity holds from the items that its
/// events add and remove. Items that leave in any other way, as by expiry, are deducted from all
/// entities in proportion.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Throttle {
    holdings: BTreeMap<String, Holding>,
    /// The total of `items` over all holdings. It still includes the items that have expired since
    /// the holdings were last scaled down.
    items: usize,
    /// The most items that the rules have held since they came near a limit, or 0 if they are not
    /// near one.
    peak_items: usize,
    /// The total of `bytes` over all holdings.
    bytes: usize,
    /// The bytes of events added since the size of the rules' state was last measured.
    unmeasured_bytes: usize,
}

/// One entity's estimated part of the shared state.
#[derive(Default, Serialize, Deserialize)]
struct Holding {
    items: usize,
    /// For each of the items, the size of the event that added it, summed. Entities' shares are
    /// compared by this.
    bytes: usize,
    /// The end time and the length of the entity's last pause, both in milliseconds.
    pause: Option<(i64, i64)>,
}

impl Holding {
    /// Scales the holding by `parts / whole`. Returns the bytes that it loses.
    fn scale(&mut self, parts: usize, whole: usize) -> usize {
        let scaled = |it: usize| (it as u128 * parts as u128 / whole.max(1) as u128) as usize;
        let before = self.bytes;
        (self.items, self.bytes) = (scaled(self.items), scaled(before));
        before - self.bytes
    }
}

impl Throttle {
    pub(crate) fn is_paused(&self, entity: &str, now_ms: i64) -> bool {
        let pause = self.holdings.get(entity).and_then(|holding| holding.pause);
        pause.is_some_and(|(until_ms, _)| now_ms < until_ms)
    }

    /// Records that an entity's event, of size `event_bytes`, has added `added` items. `before` is
    /// how many items the rules held before it.
    pub(crate) fn note_growth(
        &mut self,
        entity: &str,
        event_bytes: usize,
        before: usize,
        added: usize,
    ) {
        if before < self.items / 8 * 7 {
            self.holdings.values_mut().for_each(|holding| _ = holding.scale(before, self.items));
            self.items = before;
            self.forget_below(1);
        }
        if self.holdings.len() >= MAX_ENTITIES {
            let mut all = Vec::from_iter(self.holdings.values().map(|holding| holding.bytes));
            self.forget_below(*all.select_nth_unstable(MAX_ENTITIES / 2).1 + 1);
        }
        let holding = self.holdings.entry(entity.to_owned()).or_default();
        let bytes = event_bytes * added;
        (holding.items, holding.bytes) = (holding.items + added, holding.bytes + bytes);
        (self.items, self.bytes) = (self.items.max(before) + added, self.bytes + bytes);
        self.unmeasured_bytes += bytes;
    }

    /// Records that an entity's event has removed items. They are assumed to have been that
    /// entity's.
    pub(crate) fn note_removal(&mut self, entity: &str, removed: usize) {
        let Some(holding) = self.holdings.get_mut(entity) else { return };
        let own = removed.min(holding.items);
        self.bytes -= holding.scale(holding.items - own, holding.items);
        self.items = self.items.saturating_sub(own);
    }

    fn forget_below(&mut self, least_bytes: usize) {
        self.holdings.retain(|_, holding| holding.bytes >= least_bytes);
        self.bytes = self.holdings.values().map(|holding| holding.bytes).sum();
    }

    /// Whether to measure the rules' state again, in which case the count of added bytes restarts.
    /// The threshold is far below `spare_bytes`, as an item takes several times its event's size.
    pub(crate) fn take_due_for_measuring(&mut self, spare_bytes: usize) -> bool {
        let is_due = self.unmeasured_bytes > spare_bytes / 32;
        self.unmeasured_bytes *= usize::from(!is_due);
        is_due
    }

    /// Records that the rules hold `items` items. Returns true if they are near a limit
    /// (`is_near`), and hold more than at any time since they came near it. Only such a new peak
    /// can pause an entity, so state that stays level near a limit pauses none.
    pub(crate) fn update_peak(&mut self, items: usize, is_near: bool) -> bool {
        let before = self.peak_items;
        self.peak_items = if is_near { before.max(items) } else { 0 };
        self.peak_items > before
    }

    /// Pauses an entity if it is over its share, and returns whether it did. A lone entity is never
    /// paused.
    pub(crate) fn pause_if_over_share(&mut self, entity: &str, now_ms: i64) -> bool {
        // Leave entities that were already paused out of the comparison. They may hold even more,
        // which would hide that this entity is over its share.
        let rivals =
            self.holdings.iter().filter(|(name, it)| *name == entity || it.pause.is_none());
        let holdings = rivals.map(|(name, holding)| (name == entity, holding.bytes));
        let is_over = self.holdings.get(entity).is_some_and(|it| it.bytes > self.bytes / 64)
            && holdings.clone().count() > 1
            && over_share(holdings).is_some_and(|(is_it, _)| is_it);
        if let Some(holding) = self.holdings.get_mut(entity).filter(|_| is_over) {
            let recent =
                holding.pause.filter(|(until_ms, length_ms)| now_ms - until_ms < *length_ms);
            let length_ms = recent.map_or(FIRST_PAUSE_MS, |(_, ms)| LONGEST_PAUSE_MS.min(2 * ms));
            holding.pause = Some((now_ms.saturating_add(length_ms), length_ms));
        }
        is_over
    }

    /// Lifts all pauses, for a new version of the rules.
    pub(crate) fn end_pauses(&mut self) {
        self.holdings.values_mut().for_each(|holding| holding.pause = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A throttle in which the entity named `n` has added `holdings[n]` items.
    fn with_holdings(holdings: &[usize]) -> Throttle {
        let mut throttle = Throttle::default();
        for (entity, count) in holdings.iter().enumerate() {
            throttle.note_growth(&entity.to_string(), 100, throttle.items, *count);
        }
        throttle
    }

    #[test]
    fn only_an_entity_that_holds_far_more_state_than_the_others_is_paused() {
        assert!(!with_holdings(&[1_000]).pause_if_over_share("0", 0));
        assert!(!with_holdings(&[99, 100, 100, 100, 100, 1, 1, 1]).pause_if_over_share("0", 0));
        let mut throttle = with_holdings(&[1_000, 500, 1, 1, 1]);
        let paused = ["2", "1", "0", "1"].map(|entity| throttle.pause_if_over_share(entity, 0));
        assert_eq!(paused, [false, false, true, true]);
    }

    #[test]
    fn an_entitys_pause_doubles_in_length_while_its_flood_goes_on() {
        let mut throttle = with_holdings(&[1_000, 1, 1]);
        for (now_ms, until_ms) in [(0, 60_000), (60_000, 180_000), (300_000, 360_000)] {
            throttle.pause_if_over_share("0", now_ms);
            let paused = [until_ms - 1, until_ms].map(|ms| throttle.is_paused("0", ms));
            assert_eq!(paused, [true, false]);
        }
    }

    #[test]
    fn removed_and_expired_items_do_not_count_against_an_entity() {
        let mut unloaded = with_holdings(&[1_000, 10, 10]);
        unloaded.note_removal("0", 990);
        assert!(!unloaded.pause_if_over_share("0", 0));

        let mut expired = with_holdings(&[1_000, 10, 10]);
        (0..5_000).for_each(|it| expired.note_growth(&(1 + it % 9).to_string(), 100, 1_019, 1));
        assert!(!expired.pause_if_over_share("0", 0));
    }

    #[test]
    fn a_new_peak_is_reported_only_when_state_grows_near_a_limit() {
        let mut throttle = Throttle::default();
        let steps = [(90, true), (90, true), (89, true), (91, true), (50, false), (90, true)];
        let closing = steps.map(|(items, is_near)| throttle.update_peak(items, is_near));
        assert_eq!(closing, [true, false, false, true, false, true]);
    }
}
