//! How a board recovers when transitions (the matcher's reports of changes in conditions) are lost,
//! or rules have lost state.

use std::collections::BTreeSet;
use std::sync::Arc;

use portent_event::Timestamp;

use super::alarm::{Change, Identity, Origin, State};
use super::{Board, EpisodeKey, UpdateListener};
use crate::transition::{Reason, Transition};

impl<T: Clone + Default> Board<T> {
    /// Reconciles the board with `open_episodes`, the matcher's full list of the conditions that
    /// hold. Raises the alarms that the board lacks, and closes the firing alarms of
    /// matcher-tracked conditions that are not listed. The board's own updates may have been lost
    /// too, so this also emits again every alarm that is firing or has cleared after `since`.
    pub fn restate(
        &mut self,
        open_episodes: Vec<(Origin, Transition<T>)>,
        since: Timestamp,
        listener: UpdateListener<T>,
    ) {
        let key_of = |(origin, transition): &(Origin, Transition<T>)| {
            EpisodeKey::new(origin, &transition.subject, transition.episode.raised)
        };
        let keys = BTreeSet::from_iter(open_episodes.iter().map(key_of));
        let running = self.clock.running;
        for key in self.open.clone() {
            let entry = &self.entries[&key];
            if entry.is_tracked && entry.holds() && !keys.contains(&key) {
                self.dismiss(&key, Reason::Lost, listener);
                continue;
            }
            let (time, change) = match (entry.alarm.state, entry.end) {
                (State::Raised | State::Acknowledged, _) => {
                    (entry.event_time(running), Change::Repeated)
                }
                (State::Cleared, Some((end, why))) if end >= since => (end, Change::Cleared(why)),
                _ => continue,
            };
            self.edit(&key, listener, |it, out| it.emit(it.alarm.state, change, time, false, out));
        }
        for episode in open_episodes {
            if self.entries.get(&key_of(&episode)).is_none_or(|entry| !entry.holds()) {
                self.handle_transition(episode.0, episode.1, listener);
            }
        }
    }

    /// Marks a rule's open alarms as in doubt, because the rule has lost state. They stay open, but
    /// end as closed and not as cleared. Given an entity, marks only that entity's alarms and those
    /// that have no entity.
    pub fn mark_in_doubt(&mut self, rule_set: &str, rule: &str, entity: Option<&str>) {
        for entity in entity.map_or(vec![None], |entity| vec![Some(entity), Some("")]) {
            let mut least = Identity { rule_set: rule_set.to_owned(), ..Identity::default() };
            least.entity = entity.unwrap_or_default().to_owned();
            let (first, _) = EpisodeKey::range(&Arc::new(least)).into_inner();
            let is_in_scope = |EpisodeKey { identity, .. }: &&EpisodeKey| {
                identity.rule_set == rule_set && entity.is_none_or(|it| it == identity.entity)
            };
            let in_scope = self.open.range(first..).take_while(is_in_scope);
            for key in in_scope.filter(|key| key.identity.subject.rule == rule) {
                self.entries.get_mut(key).into_iter().for_each(|it| it.is_in_doubt = true);
            }
        }
    }
}
