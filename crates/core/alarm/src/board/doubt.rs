//! Marks alarms as in doubt: their rule has lost state, so they may seem to end when they have not.

use portent_event::Timestamp;

use super::input::Origin;
use super::{Board, EpisodeKey};
use crate::transition::Subject;

impl<T> Board<T> {
    /// Marks a rule's open alarms as in doubt. They stay open, but end as closed and not as
    /// cleared. Given an entity, marks only that entity's alarms and those that have no entity.
    pub fn mark_in_doubt(&mut self, rule_set: &str, rule: &str, entity: Option<&str>) {
        for entity in entity.map_or(vec![None], |entity| vec![Some(entity), Some("")]) {
            let origin = Origin {
                rule_set: rule_set.to_owned(),
                entity: entity.unwrap_or_default().to_owned(),
                ..Origin::default()
            };
            let first =
                EpisodeKey::of(&origin, &Subject::default(), Timestamp::from_millis(i64::MIN));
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
