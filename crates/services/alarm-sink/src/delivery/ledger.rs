//! The alarms that one destination has been sent and has not accepted: when each is due again,
//! and when it is given up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use portent_proto::state::v1::Retry;
use prost::Message;

use super::feed::{Parcel, Place};
use super::pace::backoff_ms;
use crate::destination::{Failure, FailureKind};

/// When either is reached, later alarms wait in the stream.
const MAX_ALARMS: usize = 5_000;
const MAX_BYTES: usize = 32 << 20;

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
    accounts: BTreeMap<Place, Account>,
    /// The accounts that have their parcel and no request under way.
    schedule: BTreeSet<(i64, Place)>,
    bytes: usize,
    accepted: u64,
}

impl Ledger {
    pub(super) fn restore(retries: &[Retry], give_up_after: Duration) -> Self {
        let account = |&Retry { place, failures, first_try_ms, due_ms }: &Retry| {
            let account = Account { parcel: None, failures, first_try_ms, due_ms, accepted: 0 };
            (place.unwrap_or_default().into(), account)
        };
        let accounts = retries.iter().map(account).collect();
        Self { give_up_after_ms: give_up_after.as_millis() as i64, accounts, ..Self::default() }
    }

    pub(super) fn save(&self) -> Vec<Retry> {
        let retry = |(&place, account): (&Place, &Account)| {
            let Account { failures, first_try_ms, due_ms, .. } = *account;
            Retry { place: Some(place.into()), failures, first_try_ms, due_ms }
        };
        self.accounts.iter().map(retry).collect()
    }

    /// Gives a restored account its alarm. Any other alarm was finished before the restart.
    pub(super) fn reunite(&mut self, parcel: Arc<Parcel>) {
        if let Some(account) = self.accounts.get_mut(&parcel.place) {
            self.bytes += parcel.alarm.encoded_len();
            self.schedule.insert((account.due_ms, parcel.place));
            account.parcel = Some(parcel);
        }
    }

    /// Closes the restored accounts that reading has passed without finding their alarm.
    pub(super) fn write_off(&mut self, read: u64) {
        self.accounts.retain(|place, account| account.parcel.is_some() || place.0 > read);
    }

    /// Notes an alarm's first try.
    pub(super) fn open(&mut self, parcel: Arc<Parcel>, now_ms: i64) {
        self.bytes += parcel.alarm.encoded_len();
        let (place, parcel, accepted) = (parcel.place, Some(parcel), self.accepted);
        let account = Account { parcel, failures: 0, first_try_ms: now_ms, due_ms: 0, accepted };
        self.accounts.insert(place, account);
    }

    pub(super) fn take_due(&mut self, now_ms: i64) -> Option<Arc<Parcel>> {
        self.next_due_ms().filter(|&due_ms| due_ms <= now_ms)?;
        let (_, place) = self.schedule.pop_first()?;
        self.accounts.get(&place)?.parcel.clone()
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
        self.schedule.insert((account.due_ms, place));
        None
    }

    fn close(&mut self, place: Place) {
        if let Some(Account { parcel: Some(parcel), .. }) = self.accounts.remove(&place) {
            self.bytes -= parcel.alarm.encoded_len();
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
mod tests {
    use super::*;

    const DAY_MS: i64 = 24 * 3_600_000;

    fn failure(kind: FailureKind) -> Failure {
        Failure { kind, reason: String::new(), retry_after: None }
    }

    fn parcel(sequence: u64) -> Arc<Parcel> {
        Arc::new(Parcel { place: Place(sequence, 0), ..Parcel::default() })
    }

    fn ledger_of(count: usize) -> Ledger {
        let mut ledger = Ledger::restore(&[], Duration::from_millis(3 * DAY_MS as u64));
        (0..count as u64).for_each(|sequence| ledger.open(parcel(sequence), 0));
        ledger
    }

    /// When the first alarm is given up, if it always fails and `between` happens between tries.
    fn given_up_ms(mut ledger: Ledger, kind: FailureKind, between: fn(&mut Ledger)) -> i64 {
        let mut now_ms = 0;
        while ledger.fail(Place(0, 0), &failure(kind), now_ms).is_none() {
            between(&mut ledger);
            now_ms = ledger.next_due_ms().unwrap();
            assert!(ledger.take_due(now_ms - 1).is_none() && ledger.take_due(now_ms).is_some());
        }
        now_ms
    }

    fn accept_another(ledger: &mut Ledger) {
        ledger.open(parcel(u64::MAX), 0);
        ledger.accept(Place(u64::MAX, 0));
    }

    #[test]
    fn an_alarm_is_tried_for_days_unless_it_is_rejected_and_in_the_way() {
        use FailureKind::{Rejected, Unavailable};
        assert!(!ledger_of(MAX_ALARMS).has_room());
        assert_eq!(given_up_ms(ledger_of(1), Rejected, accept_another) / DAY_MS, 3);
        assert_eq!(given_up_ms(ledger_of(MAX_ALARMS), Unavailable, accept_another) / DAY_MS, 3);
        assert!(given_up_ms(ledger_of(MAX_ALARMS), Rejected, accept_another) <= 3_000);
        assert_eq!(given_up_ms(ledger_of(MAX_ALARMS), Rejected, |_| ()) / 3_600_000, 1);
    }

    #[test]
    fn a_restart_keeps_each_alarms_schedule() {
        let mut ledger = ledger_of(3);
        let mut busy = failure(FailureKind::Rejected);
        busy.retry_after = Some(Duration::from_secs(90));
        ledger.fail(Place(2, 0), &busy, 0);
        ledger.accept(Place(1, 0));

        let mut ledger = Ledger::restore(&ledger.save(), Duration::from_secs(3_600));
        [1, 2].into_iter().for_each(|sequence| ledger.reunite(parcel(sequence)));
        ledger.write_off(2);
        assert_eq!((ledger.len(), ledger.next_due_ms()), (1, Some(90_000)));
    }
}
