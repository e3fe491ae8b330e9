//! The updates that one destination has yet to accept: when each is due, and when it is given up.
//!
//! One alarm's updates are sent in order. Each also waits until the acceptance of the previous one
//! has been saved. Otherwise a successor could resend the earlier update, and a cleared alarm would
//! fire again.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use portent_proto::state::v1::{AlarmPlaces, Delivery, Retry};

use super::pace::backoff_ms;
use super::parcel::{Parcel, Place};
use super::schedule::{Booking, Order, Schedule};
use crate::destination::{Failure, FailureKind, Limits};

/// Limits on the queue. When either is reached, later updates wait in the stream.
const MAX_UPDATES: usize = 50_000;
const MAX_BYTES: usize = 32 << 20;

/// These two limits make the saved state fit one message. An update whose retries are not saved
/// starts afresh.
const MAX_SAVED_RETRIES: usize = 5_000;
const MAX_ABANDONED: usize = 100_000;

/// The most bytes of further updates that one request for a flood takes.
const FULL_GROUP_BYTES: usize = 128 << 10;

const FIRST_PAUSE_MS: i64 = 1_000;
/// The longest delay for an update that is rejected while others are accepted.
const LONGEST_PAUSE_IF_SINGLED_OUT_MS: i64 = 10 * 60_000;
/// The longest delay otherwise. It is short, so that delivery resumes soon after an outage.
const LONGEST_PAUSE_MS: i64 = 30_000;

#[derive(Default)]
struct Account {
    /// `None` after a restart, until the update has been read from the stream again.
    parcel: Option<Arc<Parcel>>,
    failures: u32,
    /// The time of the first failure.
    first_try_ms: i64,
    due_ms: i64,
    /// The queue's count of accepted updates when this one was added or last failed.
    accepted: u64,
}

#[derive(Default)]
pub(super) struct Ledger {
    give_up_after_ms: i64,
    group_floods_ms: Option<i64>,
    accounts: BTreeMap<Place, Account>,
    /// Each alarm's queued updates, in order.
    lines: BTreeMap<Arc<str>, VecDeque<Arc<Parcel>>>,
    /// The alarms that have had an update accepted or given up since the last save.
    unsaved: BTreeSet<Arc<str>>,
    /// Whether any update is waiting for the next save.
    is_held_up: bool,
    /// Each alarm's first update, unless a request for it is under way.
    schedule: Schedule,
    /// The updates that failed while nothing else was accepted. They are due as soon as anything
    /// is.
    blameless: BTreeSet<Place>,
    abandoned: BTreeSet<Place>,
    abandoned_ms: i64,
    bytes: usize,
    accepted: u64,
}

pub(super) fn places_in(saved: &Option<AlarmPlaces>) -> impl Iterator<Item = Place> {
    saved.iter().flat_map(AlarmPlaces::iter).map(Place::from)
}

impl Ledger {
    pub(super) fn restore(saved: &Delivery, limits: &Limits) -> Self {
        let untried = places_in(&saved.unfinished).map(|place| (place, Account::default()));
        let mut accounts = BTreeMap::from_iter(untried);
        for &Retry { place, failures, first_try_ms, due_ms } in &saved.retries {
            let account = Account { failures, first_try_ms, due_ms, ..Account::default() };
            accounts.insert(place.unwrap_or_default().into(), account);
        }
        Self {
            give_up_after_ms: limits.give_up_after.as_millis() as i64,
            group_floods_ms: limits.group_floods.map(|every| every.as_millis().max(1) as i64),
            accounts,
            abandoned: places_in(&saved.abandoned).collect(),
            abandoned_ms: saved.abandoned_ms,
            ..Self::default()
        }
    }

    /// A delivery state with only the queue's fields filled in.
    pub(super) fn save(&self) -> Delivery {
        let retry = |(&place, account): (&Place, &Account)| {
            let Account { failures, first_try_ms, due_ms, .. } = *account;
            (failures > 0).then(|| Retry {
                place: Some(place.into()),
                failures,
                first_try_ms,
                due_ms,
            })
        };
        Delivery {
            unfinished: Some(self.accounts.keys().copied().collect()),
            retries: self.accounts.iter().filter_map(retry).take(MAX_SAVED_RETRIES).collect(),
            abandoned: Some(self.abandoned.iter().copied().collect()),
            abandoned_ms: self.abandoned_ms,
            ..Delivery::default()
        }
    }

    pub(super) fn is_held_up(&self) -> bool {
        self.is_held_up
    }

    /// Releases the updates that were waiting for the result of [`Self::save`] to be stored.
    pub(super) fn note_saved(&mut self) {
        self.is_held_up = false;
        for thread in std::mem::take(&mut self.unsaved) {
            self.book_first_of(&thread);
        }
    }

    /// Adds a new update.
    pub(super) fn open(&mut self, parcel: Arc<Parcel>, now_ms: i64) {
        let account = Account { due_ms: now_ms, accepted: self.accepted, ..Account::default() };
        self.accounts.insert(parcel.place, account);
        self.reunite(&parcel);
    }

    /// Attaches an update to its entry. Returns `false` if there is no entry, because the update
    /// was finished before a restart.
    pub(super) fn reunite(&mut self, parcel: &Arc<Parcel>) -> bool {
        let Some(account) = self.accounts.get_mut(&parcel.place) else { return false };
        account.parcel = Some(parcel.clone());
        self.bytes += parcel.bytes();
        let line = self.lines.entry(parcel.thread.clone()).or_default();
        line.push_back(parcel.clone());
        if self.unsaved.contains(&parcel.thread) {
            self.is_held_up = true;
        } else if line.len() == 1 {
            self.book_first_of(&parcel.thread);
        } else {
            let raise = |it: Booking| Booking { level: it.level.max(parcel.level), ..it };
            self.schedule.amend(line[0].place, raise);
        }
        true
    }

    /// Drops the restored entries up to the sequence `read` whose updates were not found in the
    /// stream.
    pub(super) fn write_off(&mut self, read: u64) {
        self.accounts.retain(|place, account| account.parcel.is_some() || place.0 > read);
    }

    fn parcel(&self, place: Place) -> Option<&Arc<Parcel>> {
        self.accounts.get(&place)?.parcel.as_ref()
    }

    /// The interval between requests for an update's flood. `None` if the update is sent alone.
    fn grouping_ms(&self, parcel: &Parcel) -> Option<i64> {
        self.group_floods_ms.filter(|_| !parcel.flood.is_empty())
    }

    /// Schedules an alarm's first update, with the highest level among the alarm's queued updates.
    /// A flood's updates are aligned to fall due together, unless the queue is half full.
    fn book_first_of(&mut self, thread: &str) {
        let Some(line) = self.lines.get(thread) else { return };
        let (first, level) = (&line[0], line.iter().fold(0, |most, it| it.level.max(most)));
        let step_ms = self.grouping_ms(first).filter(|_| self.fill() < 0.5).unwrap_or(1);
        let Account { due_ms, failures, .. } = self.accounts[&first.place];
        let due_ms = due_ms + (-due_ms).rem_euclid(step_ms);
        self.schedule.book(first.place, Booking { due_ms, level, failures });
    }

    /// Takes the first update that is due, with any other due updates of its flood.
    pub(super) fn take_due(&mut self, order: Order, now_ms: i64) -> Option<Vec<Arc<Parcel>>> {
        self.schedule.advance(now_ms);
        let first = self.parcel(self.schedule.first_due(order)?)?;
        let (mut parcels, mut bytes) = (vec![first.clone()], 0);
        if self.grouping_ms(first).is_some() {
            let due = self.schedule.due().filter_map(|place| self.parcel(place));
            let others = due.filter(|it| it.flood == first.flood && it.place != first.place);
            let fits = |parcel: &&Arc<Parcel>| {
                bytes += parcel.bytes();
                bytes <= FULL_GROUP_BYTES
            };
            parcels.extend(others.take_while(fits).cloned());
        }
        parcels.iter().for_each(|parcel| self.schedule.cancel(parcel.place));
        Some(parcels)
    }

    pub(super) fn next_due_ms(&self) -> Option<i64> {
        self.schedule.next_due_ms()
    }

    pub(super) fn accept(&mut self, parcel: &Parcel) {
        self.accepted += 1;
        self.close(parcel);
        for place in std::mem::take(&mut self.blameless) {
            self.schedule.amend(place, |it| Booking { due_ms: i64::MIN, ..it });
        }
    }

    /// Notes a failure, and schedules a retry. If the update is given up instead, returns its
    /// number of tries.
    pub(super) fn fail(&mut self, parcel: &Parcel, failure: &Failure, now_ms: i64) -> Option<u32> {
        let account = self.accounts.get_mut(&parcel.place)?;
        if account.failures == 0 {
            account.first_try_ms = now_ms;
        }
        account.failures = account.failures.saturating_add(1);
        let tries = account.failures;
        if now_ms - account.first_try_ms >= self.give_up_after_ms {
            self.abandon(parcel, now_ms);
            return Some(tries);
        }
        let others_pass = std::mem::replace(&mut account.accepted, self.accepted) < self.accepted;
        let is_singled_out = others_pass && failure.kind == FailureKind::Rejected;
        let longest_ms =
            if is_singled_out { LONGEST_PAUSE_IF_SINGLED_OUT_MS } else { LONGEST_PAUSE_MS };
        account.due_ms = now_ms + backoff_ms(tries, FIRST_PAUSE_MS..=longest_ms, failure);
        if !others_pass && failure.retry_after.is_none() {
            self.blameless.insert(parcel.place);
        }
        self.book_first_of(&parcel.thread);
        None
    }

    fn abandon(&mut self, parcel: &Parcel, now_ms: i64) {
        self.close(parcel);
        self.abandoned.insert(parcel.place);
        self.abandoned_ms = now_ms;
        if self.abandoned.len() > MAX_ABANDONED {
            self.abandoned.pop_first();
        }
    }

    fn close(&mut self, parcel: &Parcel) {
        self.accounts.remove(&parcel.place);
        self.blameless.remove(&parcel.place);
        self.bytes -= parcel.bytes();
        let mut line = self.lines.remove(&parcel.thread).unwrap_or_default();
        line.pop_front();
        if !line.is_empty() {
            self.lines.insert(parcel.thread.clone(), line);
            self.is_held_up = true;
        }
        self.unsaved.insert(parcel.thread.clone());
    }

    fn fill(&self) -> f64 {
        (self.len() as f64 / MAX_UPDATES as f64).max(self.bytes as f64 / MAX_BYTES as f64)
    }

    pub(super) fn has_room(&self) -> bool {
        self.fill() < 1.0
    }

    pub(super) fn len(&self) -> usize {
        self.accounts.len()
    }

    /// How many updates can be resent, and when the last was given up.
    pub(super) fn abandoned(&self) -> (usize, i64) {
        (self.abandoned.len(), self.abandoned_ms)
    }

    pub(super) fn first_place(&self) -> Option<Place> {
        self.accounts.keys().next().copied()
    }

    pub(super) fn oldest(&self) -> Option<&Parcel> {
        self.accounts.values().find_map(|account| account.parcel.as_deref())
    }

    /// Whether any queued update of an alarm says that it no longer fires.
    pub(super) fn has_end_of(&self, thread: &str) -> bool {
        self.lines.get(thread).is_some_and(|line| line.iter().any(|parcel| !parcel.is_firing))
    }
}

#[cfg(test)]
mod tests;
