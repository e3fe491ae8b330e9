//! Reads boards from checkpoints of format version 1. In that version the board derived the start
//! and end of every condition from matches, which the matcher now does for most conditions.
//!
//! Restored alarms stay open. The board goes on deriving their conditions from matches, until the
//! matcher raises the same condition and takes the alarm over.

use std::sync::Arc;

use portent_event::{Period, Timestamp};
use serde::Deserialize;

use super::alarm::{Alarm, Identity, State};
use super::entry::AlarmEntry;
use super::{Board, BoardClock, EpisodeKey};
use crate::conditions::{Condition, Phase};
use crate::signal::{Basis, Policy};
use crate::transition::{Episode, Reason, Subject};

/// A [`Board`] as format 1 saved it.
#[derive(Deserialize)]
pub struct BoardFormat1<T> {
    clock: BoardClock,
    /// The maximum number of alarms.
    capacity: usize,
    entries: Vec<(OldIdentity, OldEntry<T>)>,
}

/// What an alarm is about, as format 1 saved it. See [`Identity`].
#[derive(Deserialize)]
struct OldIdentity {
    rule_set: String,
    rule: String,
    /// Whether the events came from beyond the horizon.
    late: bool,
    entity: String,
    /// What the rule is grouped by besides the entity and the sensor, such as `road=E6`.
    key: String,
    sensor: String,
    quantity: String,
}

/// One condition and its alarm, if it has one, as format 1 saved them.
#[derive(Deserialize)]
struct OldEntry<T> {
    condition: OldCondition<T>,
    /// The on delay (before raising), the off delay (before clearing), and whether the alarm
    /// latches (lasts until a match clears it).
    policy: (Period, Option<Period>, bool),
    /// When the condition's timer started: in event time, and on the board's clock less outages.
    last_match: (Timestamp, Timestamp),
    alarm: Option<OldAlarm<T>>,
    /// When the condition last ended, if it has.
    cleared: Option<Timestamp>,
    /// How many times in a row the condition has come back soon after clearing.
    quick_returns: u32,
}

/// The phase of a condition, as format 1 saved it.
#[derive(Deserialize)]
enum OldCondition<T> {
    /// The condition does not hold.
    Absent,
    /// The condition holds, but not yet for long enough to raise an alarm.
    Waiting { since: Timestamp, id: String, level: u32, detail: T, _shelved: Option<Timestamp> },
    /// The condition holds, and its alarm has been raised.
    Present,
    /// A match has ended the condition, and the delay before the alarm clears is running.
    Returning,
}

/// An [`Alarm`] as format 1 saved it.
#[derive(Deserialize)]
struct OldAlarm<T> {
    id: String,
    revision: u32,
    time: Timestamp,
    state: State,
    level: u32,
    matches: u64,
    is_chattering: bool,
    detail: T,
}

impl<T: Clone + Default> From<BoardFormat1<T>> for Board<T> {
    fn from(BoardFormat1 { clock, capacity, entries }: BoardFormat1<T>) -> Self {
        let mut board = Self { clock, ..Self::with_capacity(capacity) };
        for (OldIdentity { rule_set, rule, late, entity, key, sensor, quantity }, old) in entries {
            let subject = Subject { rule, key, sensor, quantity };
            let identity = Arc::new(Identity { rule_set, entity, subject });
            if let Some(entry) = old.to_entry(late) {
                let (identity, raised) = (identity.clone(), entry.alarm.time);
                board.insert(EpisodeKey { identity, is_backlog: late, raised }, entry);
            }
            let last_match = old.last_match;
            board.untracked.adopt((&identity, late), old.into_condition(), last_match);
        }
        board
    }
}

impl<T: Clone + Default> OldEntry<T> {
    /// Converts the saved alarm to an entry of the current board. `None` if no alarm was saved.
    fn to_entry(&self, is_late: bool) -> Option<AlarmEntry<T>> {
        let old = self.alarm.as_ref()?;
        let holds = matches!(self.condition, OldCondition::Present | OldCondition::Returning);
        let ended = (!holds).then(|| self.cleared.unwrap_or(self.last_match.0));
        let OldAlarm { revision, state, matches, is_chattering, .. } = *old;
        let alarm = Alarm::new(old.id.clone(), old.time, old.level, old.detail.clone());
        let alarm = Alarm { revision, state, matches, is_chattering, is_late, ended, ..alarm };
        let end = ended.map(|time| (time, Reason::Lapsed));
        let entry = AlarmEntry::new(alarm, self.last_match.1, false);
        Some(AlarmEntry { end, last_seen: self.last_match, awaits_match: false, ..entry })
    }

    /// Converts to a current condition, whose detail is a match's id and the caller's data.
    fn into_condition(self) -> Condition<(String, T)> {
        let ((on_delay, off_delay, latches), (time, _)) = (self.policy, self.last_match);
        let policy = Policy { on_delay, off_delay, latches, basis: Basis::Matches };
        let mut condition = Condition::new(policy, time);
        condition.previous = self.cleared.map(|ended| (ended, ended));
        condition.quick_returns = self.quick_returns;
        if let OldCondition::Returning = self.condition {
            condition.false_since = Some((time, Reason::Matched));
        }
        condition.phase = match (self.condition, self.alarm) {
            (OldCondition::Waiting { since, id, level, detail, .. }, _) => {
                Phase::Pending { since, level, detail: (id, detail) }
            }
            (OldCondition::Present | OldCondition::Returning, Some(old)) => {
                let episode = Episode::new(old.time, old.level, (old.id, old.detail));
                let OldAlarm { matches, is_chattering, .. } = old;
                Phase::Raised(Episode { matches, is_chattering, ..episode })
            }
            _ => Phase::Over,
        };
        condition
    }
}
