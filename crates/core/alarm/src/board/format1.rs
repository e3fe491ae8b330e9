//! Reads boards from checkpoints of format 1, where the board followed every condition from matches
//! alone.
//!
//! Restored alarms stay open as untracked alarms, until the matcher raises the same condition and
//! so takes them over.

use std::sync::Arc;

use portent_event::{Period, Timestamp};
use serde::Deserialize;

use super::record::Record;
use super::{Alarm, Board, Clock, Identity, Key, State};
use crate::conditions::{Condition, Phase};
use crate::{Basis, Episode, Policy, Reason, Subject};

/// A [`Board`] as format 1 saved it.
#[derive(Deserialize)]
pub struct Format1<T> {
    clock: Clock,
    capacity: usize,
    points: Vec<(OldIdentity, Point<T>)>,
}

#[derive(Deserialize)]
struct OldIdentity {
    rule_set: String,
    rule: String,
    late: bool,
    entity: String,
    key: String,
    sensor: String,
    quantity: String,
}

#[derive(Deserialize)]
struct Point<T> {
    condition: OldCondition<T>,
    /// The on delay, the off delay and whether the alarm latches.
    policy: (Period, Option<Period>, bool),
    /// When the condition's timer started, in event time and in running time.
    mark: (Timestamp, Timestamp),
    alarm: Option<OldAlarm<T>>,
    cleared: Option<Timestamp>,
    quick_returns: u32,
}

#[derive(Deserialize)]
enum OldCondition<T> {
    Absent,
    Waiting { since: Timestamp, id: String, level: u32, detail: T, _shelf: Option<Timestamp> },
    Present,
    Returning,
}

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

impl<T: Clone> From<Format1<T>> for Board<T> {
    fn from(Format1 { clock, capacity, points }: Format1<T>) -> Self {
        let mut board = Self { clock, ..Self::with_capacity(capacity) };
        for (OldIdentity { rule_set, rule, late, entity, key, sensor, quantity }, point) in points {
            let subject = Subject { rule, key, sensor, quantity };
            let identity = Arc::new(Identity { rule_set, entity, subject });
            if let Some(record) = point.record(late) {
                let raised = record.alarm.time;
                board.insert(Key { identity: identity.clone(), is_apart: late, raised }, record);
            }
            let mark = point.mark;
            board.untracked.adopt((&identity, late), point.into_condition(), mark);
        }
        board
    }
}

impl<T: Clone> Point<T> {
    fn record(&self, is_late: bool) -> Option<Record<T>> {
        let old = self.alarm.as_ref()?;
        let holds = matches!(self.condition, OldCondition::Present | OldCondition::Returning);
        let ended = (!holds).then(|| self.cleared.unwrap_or(self.mark.0));
        let OldAlarm { revision, state, matches, is_chattering, .. } = *old;
        let alarm = Alarm::new(old.id.clone(), old.time, old.level, old.detail.clone());
        let alarm = Alarm { revision, state, matches, is_chattering, is_late, ended, ..alarm };
        Some(Record {
            end: ended.map(|time| (time, Reason::Lapsed)),
            heard: self.mark,
            awaits_match: false,
            ..Record::new(alarm, self.mark.1, false)
        })
    }

    fn into_condition(self) -> Condition<(String, T)> {
        let ((on_delay, off_delay, latches), (time, _)) = (self.policy, self.mark);
        let policy = Policy { on_delay, off_delay, latches, basis: Basis::Matches };
        let mut condition = Condition::new(policy, time);
        condition.previous = self.cleared.map(|ended| (ended, ended));
        condition.quick_returns = self.quick_returns;
        if let OldCondition::Returning = self.condition {
            condition.falsified = Some((time, Reason::Matched));
        }
        condition.phase = match (self.condition, self.alarm) {
            (OldCondition::Waiting { since, id, level, detail, .. }, _) => {
                Phase::Pending { since, level, detail: (id, detail) }
            }
            (OldCondition::Present | OldCondition::Returning, Some(old)) => {
                Phase::Raised(Episode {
                    raised: old.time,
                    level: old.level,
                    matches: old.matches,
                    is_stale: false,
                    is_chattering: old.is_chattering,
                    end: None,
                    detail: (old.id, old.detail),
                })
            }
            _ => Phase::Over,
        };
        condition
    }
}
