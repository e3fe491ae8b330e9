//! The updates that one destination has yet to accept: when each is due, and when it is given up.
//!
//! One alarm's updates go in order. Each also waits until the state without the one before it has
//! been saved, or a successor would send that again, and an alarm that has cleared would fire.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use portent_proto::state::v1::Retry;
use prost::Message;

use super::feed::{Parcel, Place};
use super::pace::backoff_ms;
use crate::destination::{Failure, FailureKind, Limits};

/// When either is reached, later alarms wait in the stream.
const MAX_ALARMS: usize = 5_000;
const MAX_BYTES: usize = 32 << 20;

/// A request takes no more of a flood once it has this much.
const FULL_GROUP_BYTES: usize = 128 << 10;

const FIRST_PAUSE_MS: i64 = 1_000;
const LONGEST_PAUSE_IF_REJECTED_MS: i64 = 10 * 60_000;
/// Short, so that an alarm is not left waiting long after an outage has ended.
const LONGEST_PAUSE_IF_UNAVAILABLE_MS: i64 = 30_000;

/// A crowded ledger gives up a rejected alarm after this many tries if others are being accepted,
const TRIES_IF_CROWDED: u32 = 3;
/// and after this long even if none is: the alarms behind it may be the ones that would be.
const PATIENCE_IF_CROWDED_MS: i64 = 3_600_000;

struct Account {
    /// Absent after a restart, until the stream has been read this far.
    parcel: Option<Arc<Parcel>>,
    failures: u32,
    first_try_ms: i64,
    due_ms: i64,
    /// The ledger's count of acceptances when this last failed.
    accepted: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    give_up_after_ms: i64,
    group_floods_ms: Option<i64>,
    accounts: BTreeMap<Place, Account>,
    /// For each alarm, its accounts that have their parcel, in order.
    lines: BTreeMap<String, VecDeque<Place>>,
    /// The alarms that have had an account closed since the last save.
    unsaved: BTreeSet<String>,
    /// Whether an account waits for the next save.
    is_held_up: bool,
    /// The accounts whose turn it is, and that have no request under way.
    schedule: BTreeSet<(i64, Place)>,
    bytes: usize,
    accepted: u64,
}

impl Ledger {
    pub(super) fn restore(retries: &[Retry], limits: &Limits) -> Self {
        let account = |&Retry { place, failures, first_try_ms, due_ms }: &Retry| {
            let account = Account { parcel: None, failures, first_try_ms, due_ms, accepted: 0 };
            (place.unwrap_or_default().into(), account)
        };
        let accounts = retries.iter().map(account).collect();
        Self {
            give_up_after_ms: limits.give_up_after.as_millis() as i64,
            group_floods_ms: limits.group_floods.map(|every| every.as_millis().max(1) as i64),
            accounts,
            ..Self::default()
        }
    }

    pub(super) fn save(&self) -> Vec<Retry> {
        let retry = |(&place, account): (&Place, &Account)| {
            let Account { failures, first_try_ms, due_ms, .. } = *account;
            Retry { place: Some(place.into()), failures, first_try_ms, due_ms }
        };
        self.accounts.iter().map(retry).collect()
    }

    pub(super) fn is_held_up(&self) -> bool {
        self.is_held_up
    }

    /// Lets those go on that waited for what [`Self::save`] has just given to be stored.
    pub(super) fn note_saved(&mut self) {
        self.is_held_up = false;
        for thread in std::mem::take(&mut self.unsaved) {
            if let Some(&next) = self.lines.get(&thread).and_then(VecDeque::front) {
                self.book(next);
            }
        }
    }

    /// Gives an account its update. A restored ledger has none for what was finished before.
    pub(super) fn reunite(&mut self, parcel: Arc<Parcel>) {
        let Some(account) = self.accounts.get_mut(&parcel.place) else { return };
        account.parcel = Some(parcel.clone());
        self.bytes += parcel.alarm.encoded_len();
        let line = self.lines.entry(parcel.alarm.thread().to_owned()).or_default();
        line.push_back(parcel.place);
        if self.unsaved.contains(parcel.alarm.thread()) {
            self.is_held_up = true;
        } else if line.len() == 1 {
            self.book(parcel.place);
        }
    }

    /// The flood with which an account is sent, if it is not sent alone.
    fn group_of(&self, place: Place) -> Option<(&Arc<Parcel>, &str)> {
        let parcel = self.accounts.get(&place)?.parcel.as_ref()?;
        let flood = self.group_floods_ms.map(|_| &*parcel.alarm.flood);
        Some(parcel).zip(flood.filter(|flood| !flood.is_empty()))
    }

    /// Schedules an account's next try. Those of a flood fall due together, unless they are
    /// so many that other alarms would wait behind them.
    fn book(&mut self, place: Place) {
        let step_ms = self.group_of(place).and(self.group_floods_ms);
        let step_ms = step_ms.filter(|_| self.fill() < 0.5).unwrap_or(1);
        if let Some(Account { due_ms, .. }) = self.accounts.get(&place) {
            self.schedule.insert((due_ms + (-due_ms).rem_euclid(step_ms), place));
        }
    }

    /// Closes the restored accounts that reading has passed without finding their alarm.
    pub(super) fn write_off(&mut self, read: u64) {
        self.accounts.retain(|place, account| account.parcel.is_some() || place.0 > read);
    }

    /// Takes in a new update. Returns it if it is to be sent at once.
    pub(super) fn open(&mut self, parcel: Arc<Parcel>, now_ms: i64) -> Option<Arc<Parcel>> {
        let (first_try_ms, due_ms, accepted) = (now_ms, now_ms, self.accepted);
        let account = Account { parcel: None, failures: 0, first_try_ms, due_ms, accepted };
        self.accounts.insert(parcel.place, account);
        self.reunite(parcel.clone());
        let is_alone = self.group_of(parcel.place).is_none();
        (is_alone && self.schedule.remove(&(now_ms, parcel.place))).then_some(parcel)
    }

    /// What is due first, with what else of its flood is due.
    pub(super) fn take_due(&mut self, now_ms: i64) -> Option<Vec<Arc<Parcel>>> {
        let (due_ms, first) = *self.schedule.first().filter(|(due_ms, _)| *due_ms <= now_ms)?;
        let (mut slots, mut bytes) = (vec![(due_ms, first)], 0);
        if let Some((_, flood)) = self.group_of(first) {
            for slot in self.schedule.iter().skip(1).take_while(|(due_ms, _)| *due_ms <= now_ms) {
                if let Some((parcel, _)) = self.group_of(slot.1).filter(|(_, own)| *own == flood) {
                    slots.push(*slot);
                    bytes += parcel.alarm.encoded_len();
                }
                if bytes >= FULL_GROUP_BYTES {
                    break;
                }
            }
        }
        slots.retain(|slot| self.schedule.remove(slot));
        slots.iter().map(|(_, place)| self.accounts.get(place)?.parcel.clone()).collect()
    }

    pub(super) fn next_due_ms(&self) -> Option<i64> {
        self.schedule.first().map(|&(due_ms, _)| due_ms)
    }

    pub(super) fn accept(&mut self, place: Place) {
        self.accepted += 1;
        self.close(place);
    }

    /// Schedules another try, or gives the alarm up and returns how many tries it had.
    pub(super) fn fail(&mut self, place: Place, failure: &Failure, now_ms: i64) -> Option<u32> {
        let is_crowded = self.fill() >= 0.5;
        let account = self.accounts.get_mut(&place)?;
        account.failures = account.failures.saturating_add(1);
        let (tries, age_ms) = (account.failures, now_ms - account.first_try_ms);
        let others_pass = std::mem::replace(&mut account.accepted, self.accepted) < self.accepted;
        let is_rejected = failure.kind == FailureKind::Rejected;
        let is_hopeless =
            others_pass && tries >= TRIES_IF_CROWDED || age_ms >= PATIENCE_IF_CROWDED_MS;
        if age_ms >= self.give_up_after_ms || is_crowded && is_rejected && is_hopeless {
            self.close(place);
            return Some(tries);
        }
        let longest_ms = if is_rejected {
            LONGEST_PAUSE_IF_REJECTED_MS
        } else {
            LONGEST_PAUSE_IF_UNAVAILABLE_MS
        };
        account.due_ms = now_ms + backoff_ms(tries, FIRST_PAUSE_MS..=longest_ms, failure);
        self.book(place);
        None
    }

    fn close(&mut self, place: Place) {
        if let Some(Account { parcel: Some(parcel), .. }) = self.accounts.remove(&place) {
            self.bytes -= parcel.alarm.encoded_len();
            let thread = parcel.alarm.thread();
            let mut line = self.lines.remove(thread).unwrap_or_default();
            line.pop_front();
            if !line.is_empty() {
                self.lines.insert(thread.to_owned(), line);
                self.is_held_up = true;
            }
            self.unsaved.insert(thread.to_owned());
        }
    }

    fn fill(&self) -> f64 {
        (self.len() as f64 / MAX_ALARMS as f64).max(self.bytes as f64 / MAX_BYTES as f64)
    }

    pub(super) fn has_room(&self) -> bool {
        self.fill() < 1.0
    }

    pub(super) fn len(&self) -> usize {
        self.accounts.len()
    }

    pub(super) fn first_place(&self) -> Option<Place> {
        self.accounts.keys().next().copied()
    }

    pub(super) fn oldest(&self) -> Option<&Parcel> {
        self.accounts.values().find_map(|account| account.parcel.as_deref())
    }
}

#[cfg(test)]
mod tests;
