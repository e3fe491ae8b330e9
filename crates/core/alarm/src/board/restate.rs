//! Resynchronises a board with the matcher's conditions, after transitions may have been lost.

use std::collections::BTreeSet;

use portent_event::Timestamp;

use super::alarm::{Change, State};
use super::input::Origin;
use super::{Board, EpisodeKey, Listener};
use crate::transition::{Reason, Transition};

impl<T: Clone + Default> Board<T> {
    /// Takes the matcher's full list of open episodes. Raises those that the board lacks, and
    /// closes tracked alarms that are not listed. The board's own updates may have been lost too,
    /// so this also repeats every alarm that is firing or has cleared after `since`.
    pub fn restate(
        &mut self,
        open_episodes: Vec<(Origin, Transition<T>)>,
        since: Timestamp,
        listener: Listener<T>,
    ) {
        let key_of = |(origin, transition): &(Origin, Transition<T>)| {
            EpisodeKey::of(origin, &transition.subject, transition.episode.raised)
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
}
