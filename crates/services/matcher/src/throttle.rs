//! Keeps one entity from filling the state that all share, as in a join or a named window.
//!
//! Such state has no keys that the entity could lose. So once it nears a limit, an entity that is
//! over its share and adds yet more is not heard for a while.

use std::collections::BTreeMap;

use portent_alarm::over_share;
use serde::{Deserialize, Serialize};

/// Each further pause is twice as long, so that a flood which goes on adds next to nothing.
const FIRST_PAUSE_MS: i64 = 60_000;
const MOST_DOUBLINGS: u32 = 16;

/// Beyond so many entities, the half that holds least is forgotten.
const MAX_HOLDERS: usize = 4_096;

/// One group's. It estimates what each entity holds from what its events have added. What leaves
/// is taken from all in proportion.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Throttle {
    holders: BTreeMap<String, Holder>,
    /// How many items the rules held when the holdings were last brought up to date, with all that
    /// has been added since.
    items: usize,
    /// The sum of the holdings.
    bytes: usize,
    /// What has been added since the rules were last weighed.
    unweighed_bytes: usize,
}

#[derive(Default, Serialize, Deserialize)]
struct Holder {
    bytes: usize,
    pauses: u32,
    paused_until_ms: Option<i64>,
}

impl Throttle {
    pub(crate) fn is_paused(&self, entity: &str, now_ms: i64) -> bool {
        self.bytes > 0
            && self.holders.get(entity).is_some_and(|it| it.paused_until_ms > Some(now_ms))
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
            let shrunk =
                |bytes: usize| (bytes as u128 * before as u128 / self.items as u128) as usize;
            self.holders.values_mut().for_each(|holder| holder.bytes = shrunk(holder.bytes));
            self.items = before;
            self.forget_below(1);
        } else if self.holders.len() >= MAX_HOLDERS {
            let mut all = Vec::from_iter(self.holders.values().map(|holder| holder.bytes));
            self.forget_below(*all.select_nth_unstable(MAX_HOLDERS / 2).1 + 1);
        }
        let bytes = event_bytes.saturating_mul(added);
        (self.items, self.bytes) = (self.items.max(before) + added, self.bytes + bytes);
        self.unweighed_bytes += bytes;
        match self.holders.get_mut(entity) {
            Some(holder) => holder.bytes += bytes,
            None => {
                _ = self.holders.insert(entity.to_owned(), Holder { bytes, ..Holder::default() })
            }
        }
    }

    /// Whether rules that weighed so much may have grown enough to be weighed again, as they then must be.
    pub(crate) fn is_due_for_weighing(&mut self, weight_bytes: usize) -> bool {
        let is_due = self.unweighed_bytes > weight_bytes / 64;
        self.unweighed_bytes *= usize::from(!is_due);
        is_due
    }

    fn forget_below(&mut self, least_bytes: usize) {
        self.holders.retain(|_, holder| holder.bytes >= least_bytes);
        self.bytes = self.holders.values().map(|holder| holder.bytes).sum();
    }

    /// Pauses an entity if it is over its share, and says whether it is. One that is alone harms no other.
    pub(crate) fn pause_if_over_share(&mut self, entity: &str, now_ms: i64) -> bool {
        let own = self.holders.get(entity).map_or(0, |holder| holder.bytes);
        // Those that hold more have had their turn.
        let lesser = self.holders.iter().map(|(name, it)| (name == entity, it.bytes));
        let lesser = lesser.filter(|(_, bytes)| *bytes <= own);
        let is_over = own > self.bytes / 64
            && lesser.clone().count() > 1
            && over_share(lesser).is_some_and(|(is_it, _)| is_it);
        if let Some(holder) = self.holders.get_mut(entity).filter(|_| is_over) {
            holder.paused_until_ms = Some(now_ms.saturating_add(FIRST_PAUSE_MS << holder.pauses));
            holder.pauses = MOST_DOUBLINGS.min(holder.pauses + 1);
        }
        is_over
    }

    /// For a new version of the rules.
    pub(crate) fn end_pauses(&mut self) {
        self.holders.values_mut().for_each(|it| (it.pauses, it.paused_until_ms) = (0, None));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_an_entity_still_holds_counts_against_it() {
        let (mut throttle, mut items) = (Throttle::default(), 0);
        let mut add = |throttle: &mut Throttle, entity: &str, count: usize| {
            throttle.note_growth(entity, 100, items, count);
            items = 1_000.min(items + count);
        };
        add(&mut throttle, "BAD", 1_000);
        assert!(!throttle.pause_if_over_share("BAD", 0), "it is alone");
        (0..10).for_each(|truck| add(&mut throttle, &truck.to_string(), 1));
        assert!(!throttle.pause_if_over_share("7", 0));

        let pauses = [0, 60_000].map(|now_ms| throttle.pause_if_over_share("BAD", now_ms));
        assert_eq!(pauses, [true; 2]);
        assert_eq!([179_999, 180_000].map(|ms| throttle.is_paused("BAD", ms)), [true, false]);

        (0..5_000).for_each(|truck| add(&mut throttle, &(truck % 10).to_string(), 1));
        assert!(!throttle.pause_if_over_share("BAD", 0));
    }
}
