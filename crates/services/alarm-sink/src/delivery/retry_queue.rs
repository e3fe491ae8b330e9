//! The updates that one destination has yet to accept: when each is due, and when it is given up.
//!
//! One alarm's updates are sent in order. Each also waits until the acceptance of the previous one
//! has been saved. Otherwise a replica that takes over could resend the earlier update, and a
//! cleared alarm would fire again.
//!
//! A flood is a burst of one rule's alarms. Its updates may be grouped into one request.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use portent_bus::Backoff;
use portent_proto::state::v1::{AlarmPlaces, Delivery, Retry};

use super::breaker::retry_delay_ms;
use super::schedule::{Order, Schedule, ScheduledTry};
use super::update::{QueuedUpdate, UpdatePosition};
use crate::destination::DeliveryLimits;
use crate::destination::http::{FailureKind, RequestFailure};

/// The most updates in the queue. When it is full, later updates wait in the stream.
const MAX_UPDATES: usize = 50_000;
/// The limit on the total encoded size of the queued updates.
const MAX_BYTES: usize = 32 << 20;

/// The most updates whose retry schedule is saved, so that the saved state fits one message. Any
/// others start afresh after a restart.
const MAX_SAVED_RETRIES: usize = 5_000;
/// The most given-up updates that are remembered for resending. The limit keeps the saved state
/// within one message.
const MAX_ABANDONED: usize = 100_000;

/// The size limit of a request that groups the updates of a flood, not counting its first update.
const FULL_GROUP_BYTES: usize = 128 << 10;

/// The retry delays for an update that the destination rejects while it accepts others.
const REJECTED_ALONE_BACKOFF: Backoff = Backoff::from_millis(1_000, 10 * 60_000);
/// The retry delays for all failures that [`REJECTED_ALONE_BACKOFF`] does not cover. The limit is
/// low, so that delivery resumes soon after an outage.
const BACKOFF: Backoff = Backoff::from_millis(1_000, 30_000);

/// One queued update, with its failures so far and the time of its next try.
#[derive(Default)]
struct RetryEntry {
    /// The update. `None` after a restart, until it has been read from the stream again.
    update: Option<Arc<QueuedUpdate>>,
    failures: u32,
    /// The time of the first failure.
    first_failure_ms: i64,
    due_ms: i64,
    /// The value of [`RetryQueue::accepted`] when this update was added or last failed. It shows
    /// whether the destination has accepted other updates since.
    accepted: u64,
}

/// Every update that has been read for a destination and is not yet accepted or given up.
#[derive(Default)]
pub(super) struct RetryQueue {
    give_up_after_ms: i64,
    /// If set, the updates of a flood (a burst of one rule's alarms) are sent together, at this
    /// interval.
    group_floods_ms: Option<i64>,
    entries: BTreeMap<UpdatePosition, RetryEntry>,
    /// Each alarm's queued updates, in order.
    by_alarm: BTreeMap<Arc<str>, VecDeque<Arc<QueuedUpdate>>>,
    /// The alarms that have had an update accepted or given up since the last save. Their next
    /// updates are held back until the delivery state has been saved.
    unsaved: BTreeSet<Arc<str>>,
    /// Whether any update is held back until the delivery state has been saved.
    awaits_save: bool,
    /// The next try of each alarm's first queued update, unless a request for it is under way.
    schedule: Schedule,
    /// The updates that failed while the destination was accepting nothing. They become due as soon
    /// as it accepts any update.
    failed_in_outage: BTreeSet<UpdatePosition>,
    /// The updates that were given up, which `portent alarms resend` can queue again.
    abandoned: BTreeSet<UpdatePosition>,
    /// When an update was last given up.
    abandoned_ms: i64,
    /// The total encoded size of the queued updates.
    bytes: usize,
    /// How many updates the destination has accepted since the queue was restored.
    accepted: u64,
}

/// The update positions in a saved delivery state's list of unfinished or abandoned updates.
pub(super) fn positions_in(saved: &Option<AlarmPlaces>) -> impl Iterator<Item = UpdatePosition> {
    saved.iter().flat_map(AlarmPlaces::iter).map(UpdatePosition::from)
}

impl RetryQueue {
    pub(super) fn restore(saved: &Delivery, limits: &DeliveryLimits) -> Self {
        let untried =
            positions_in(&saved.unfinished).map(|position| (position, RetryEntry::default()));
        let mut entries = BTreeMap::from_iter(untried);
        for &Retry { place: position, failures, first_try_ms, due_ms } in &saved.retries {
            let entry = RetryEntry {
                failures,
                first_failure_ms: first_try_ms,
                due_ms,
                ..RetryEntry::default()
            };
            entries.insert(position.unwrap_or_default().into(), entry);
        }
        Self {
            give_up_after_ms: limits.give_up_after.as_millis() as i64,
            group_floods_ms: limits.group_floods.map(|every| every.as_millis().max(1) as i64),
            entries,
            abandoned: positions_in(&saved.abandoned).collect(),
            abandoned_ms: saved.abandoned_ms,
            ..Self::default()
        }
    }

    /// Returns a delivery state to save, in which only the queue's own fields are filled in.
    pub(super) fn save(&self) -> Delivery {
        let retry = |(&position, entry): (&UpdatePosition, &RetryEntry)| {
            let RetryEntry { failures, first_failure_ms: first_try_ms, due_ms, .. } = *entry;
            let place = Some(position.into());
            (failures > 0).then_some(Retry { place, failures, first_try_ms, due_ms })
        };
        Delivery {
            unfinished: Some(self.entries.keys().copied().collect()),
            retries: self.entries.iter().filter_map(retry).take(MAX_SAVED_RETRIES).collect(),
            abandoned: Some(self.abandoned.iter().copied().collect()),
            abandoned_ms: self.abandoned_ms,
            ..Delivery::default()
        }
    }

    /// Whether an update is held back until the delivery state has been saved.
    pub(super) fn awaits_save(&self) -> bool {
        self.awaits_save
    }

    /// Called once the state from [`Self::save`] is stored. Releases the updates held back for it.
    pub(super) fn note_saved(&mut self) {
        self.awaits_save = false;
        for alarm_id in std::mem::take(&mut self.unsaved) {
            self.schedule_first_of(&alarm_id);
        }
    }

    pub(super) fn push(&mut self, update: Arc<QueuedUpdate>, now_ms: i64) {
        let entry = RetryEntry { due_ms: now_ms, accepted: self.accepted, ..RetryEntry::default() };
        self.entries.insert(update.position, entry);
        self.attach(&update);
    }

    /// Attaches an update to the entry for its position, and queues it for sending. Returns `false`
    /// if there is no entry, because the update was accepted or given up before a restart.
    pub(super) fn attach(&mut self, update: &Arc<QueuedUpdate>) -> bool {
        let Some(entry) = self.entries.get_mut(&update.position) else { return false };
        entry.update = Some(update.clone());
        self.bytes += update.encoded_len();
        let queued = self.by_alarm.entry(update.alarm_id.clone()).or_default();
        queued.push_back(update.clone());
        if self.unsaved.contains(&update.alarm_id) {
            self.awaits_save = true;
        } else if queued.len() == 1 {
            self.schedule_first_of(&update.alarm_id);
        } else {
            self.schedule.amend(queued[0].position, |it| it.level = it.level.max(update.level));
        }
        true
    }

    /// After a restart, drops the entries whose updates are no longer in the stream. `read` is the
    /// sequence up to which the stream has been read again.
    pub(super) fn drop_missing(&mut self, read: u64) {
        self.entries.retain(|position, entry| entry.update.is_some() || position.0 > read);
    }

    fn update_at(&self, position: UpdatePosition) -> Option<&Arc<QueuedUpdate>> {
        self.entries.get(&position)?.update.as_ref()
    }

    /// The interval at which this update's flood is sent in groups. `None` if it is sent alone.
    fn grouping_ms(&self, update: &QueuedUpdate) -> Option<i64> {
        self.group_floods_ms.filter(|_| !update.flood.is_empty())
    }

    /// Schedules an alarm's first queued update, with the highest level among the alarm's queued
    /// updates as its priority. The updates of a flood are delayed to the same instant so that they
    /// can be grouped, unless the queue is half full.
    fn schedule_first_of(&mut self, alarm_id: &str) {
        let Some(queued) = self.by_alarm.get(alarm_id) else { return };
        let first = &queued[0];
        let level = queued.iter().fold(0, |most, it| it.level.max(most));
        let step_ms = self.grouping_ms(first).filter(|_| self.fill() < 0.5).unwrap_or(1);
        let RetryEntry { due_ms, failures, .. } = self.entries[&first.position];
        let due_ms = due_ms + (-due_ms).rem_euclid(step_ms);
        self.schedule.insert(first.position, ScheduledTry { due_ms, level, failures });
    }

    /// Takes the updates for one request: the first that is due, and if floods are grouped, the
    /// other due updates of the same flood.
    pub(super) fn take_due(&mut self, order: Order, now_ms: i64) -> Option<Vec<Arc<QueuedUpdate>>> {
        self.schedule.advance(now_ms);
        let first = self.update_at(self.schedule.first_due(order)?)?;
        let (mut updates, mut bytes) = (vec![first.clone()], 0);
        if self.grouping_ms(first).is_some() {
            let due = self.schedule.due().filter_map(|position| self.update_at(position));
            let others = due.filter(|it| it.flood == first.flood && it.position != first.position);
            let fits = |update: &&Arc<QueuedUpdate>| {
                bytes += update.encoded_len();
                bytes <= FULL_GROUP_BYTES
            };
            updates.extend(others.take_while(fits).cloned());
        }
        updates.iter().for_each(|update| self.schedule.cancel(update.position));
        Some(updates)
    }

    pub(super) fn next_due_ms(&self) -> Option<i64> {
        self.schedule.next_due_ms()
    }

    /// Removes an update that the destination has accepted. This shows that any outage is over, so
    /// the updates that failed during it become due.
    pub(super) fn accept(&mut self, update: &QueuedUpdate) {
        self.accepted += 1;
        self.remove_finished(update);
        for position in std::mem::take(&mut self.failed_in_outage) {
            self.schedule.amend(position, |it| it.due_ms = i64::MIN);
        }
    }

    /// Notes a failure, and schedules a retry. If the update is given up instead, returns its
    /// number of tries.
    pub(super) fn fail(
        &mut self,
        update: &QueuedUpdate,
        failure: &RequestFailure,
        now_ms: i64,
    ) -> Option<u32> {
        let entry = self.entries.get_mut(&update.position)?;
        if entry.failures == 0 {
            entry.first_failure_ms = now_ms;
        }
        entry.failures = entry.failures.saturating_add(1);
        let tries = entry.failures;
        if now_ms - entry.first_failure_ms >= self.give_up_after_ms {
            self.abandon(update, now_ms);
            return Some(tries);
        }
        let others_accepted = std::mem::replace(&mut entry.accepted, self.accepted) < self.accepted;
        let is_rejected_alone = others_accepted && failure.kind == FailureKind::Rejected;
        let backoff = if is_rejected_alone { REJECTED_ALONE_BACKOFF } else { BACKOFF };
        entry.due_ms = now_ms + retry_delay_ms(tries, backoff, failure);
        if !others_accepted && failure.retry_after.is_none() {
            self.failed_in_outage.insert(update.position);
        }
        self.schedule_first_of(&update.alarm_id);
        None
    }

    fn abandon(&mut self, update: &QueuedUpdate, now_ms: i64) {
        self.remove_finished(update);
        self.abandoned.insert(update.position);
        self.abandoned_ms = now_ms;
        if self.abandoned.len() > MAX_ABANDONED {
            self.abandoned.pop_first();
        }
    }

    /// Removes an accepted or given-up update. The same alarm's next update is held back until the
    /// delivery state has been saved.
    fn remove_finished(&mut self, update: &QueuedUpdate) {
        self.entries.remove(&update.position);
        self.failed_in_outage.remove(&update.position);
        self.bytes -= update.encoded_len();
        let mut queued = self.by_alarm.remove(&update.alarm_id).unwrap_or_default();
        queued.pop_front();
        if !queued.is_empty() {
            self.by_alarm.insert(update.alarm_id.clone(), queued);
            self.awaits_save = true;
        }
        self.unsaved.insert(update.alarm_id.clone());
    }

    /// The fraction of the queue that is in use, by count or by bytes, whichever is greater.
    fn fill(&self) -> f64 {
        (self.len() as f64 / MAX_UPDATES as f64).max(self.bytes as f64 / MAX_BYTES as f64)
    }

    pub(super) fn has_space(&self) -> bool {
        self.fill() < 1.0
    }

    pub(super) fn len(&self) -> usize {
        self.entries.len()
    }

    /// How many given-up updates can be resent, and when the last was given up.
    pub(super) fn abandoned(&self) -> (usize, i64) {
        (self.abandoned.len(), self.abandoned_ms)
    }

    pub(super) fn first_position(&self) -> Option<UpdatePosition> {
        self.entries.keys().next().copied()
    }

    pub(super) fn oldest(&self) -> Option<&QueuedUpdate> {
        self.entries.values().find_map(|entry| entry.update.as_deref())
    }

    /// Whether any queued update of an alarm says that it no longer fires.
    pub(super) fn has_end_of(&self, alarm_id: &str) -> bool {
        self.by_alarm.get(alarm_id).into_iter().flatten().any(|update| !update.is_firing)
    }
}

#[cfg(test)]
mod tests;
