//! Resynchronises a board with the matcher's conditions, after transitions may have been lost.

use std::collections::BTreeSet;

use portent_event::Timestamp;

use super::{Board, Change, Key, Listener, Origin, State};
use crate::{Reason, Transition};

impl<T: Clone + Default> Board<T> {
    /// Takes the matcher's full list of open episodes. Raises those that the board lacks, and
    /// closes tracked alarms that are not listed. The board's own updates may have been lost too,
    /// so this also repeats every alarm that is firing or has cleared after `since`.
    pub fn restate(
        &mut self,
        lasting: Vec<(Origin, Transition<T>)>,
        since: Timestamp,
        listener: Listener<T>,
    ) {
        let key_of = |(origin, news): &(Origin, Transition<T>)| {
            Key::of(origin, &news.subject, news.episode.raised)
        };
        let (keys, running) = (BTreeSet::from_iter(lasting.iter().map(key_of)), self.clock.running);
        for key in self.open.clone() {
            let record = &self.records[&key];
            if record.is_tracked && record.holds() && !keys.contains(&key) {
                self.dismiss(&key, Reason::Lost, listener);
                continue;
            }
            let (time, change) = match (record.alarm.state, record.end) {
                (State::Raised | State::Acknowledged, _) => {
                    (record.event_time(running), Change::Repeated)
                }
                (State::Cleared, Some((end, why))) if end >= since => (end, Change::Cleared(why)),
                _ => continue,
            };
            self.edit(&key, listener, |it, voice| {
                it.announce(it.alarm.state, change, time, false, voice)
            });
        }
        for episode in lasting {
            if self.records.get(&key_of(&episode)).is_none_or(|record| !record.holds()) {
                self.handle_transition(episode.0, episode.1, listener);
            }
        }
    }
}
