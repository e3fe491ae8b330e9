//! A priority queue that picks the next update to send, among those that are due.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::update::UpdatePosition;

/// How to choose among the updates that are due. Ties go to the oldest.
#[derive(Clone, Copy)]
pub(super) enum Order {
    HighestLevel,
    /// Fewest failures, then highest level. This finds an update that is likely to be accepted.
    FewestFailures,
}

/// When an update is next to be sent, and the values that decide its priority.
#[derive(Clone, Copy)]
pub(super) struct ScheduledTry {
    pub(super) due_ms: i64,
    /// The highest level among the queued updates of the same alarm.
    pub(super) level: u32,
    pub(super) failures: u32,
}

/// The next try of each scheduled update, indexed by time and by both orders of priority.
#[derive(Default)]
pub(super) struct Schedule {
    tries: BTreeMap<UpdatePosition, ScheduledTry>,
    /// The updates that are not yet due, by due time. Once due, an update moves to both `by_level`
    /// and `by_failures`.
    by_time: BTreeSet<(i64, UpdatePosition)>,
    /// The due updates, highest level first.
    by_level: BTreeSet<(Reverse<u32>, UpdatePosition)>,
    /// The due updates, fewest failures first, and then highest level first.
    by_failures: BTreeSet<(u32, Reverse<u32>, UpdatePosition)>,
}

impl Schedule {
    pub(super) fn insert(&mut self, position: UpdatePosition, scheduled: ScheduledTry) {
        self.cancel(position);
        self.tries.insert(position, scheduled);
        self.by_time.insert((scheduled.due_ms, position));
    }

    /// Applies `change` to the scheduled try of the update at `position`, if it has one.
    pub(super) fn amend(&mut self, position: UpdatePosition, change: impl Fn(&mut ScheduledTry)) {
        if let Some(mut scheduled) = self.tries.get(&position).copied() {
            change(&mut scheduled);
            self.insert(position, scheduled);
        }
    }

    pub(super) fn cancel(&mut self, position: UpdatePosition) {
        if let Some(ScheduledTry { due_ms, level, failures }) = self.tries.remove(&position) {
            self.by_time.remove(&(due_ms, position));
            self.by_level.remove(&(Reverse(level), position));
            self.by_failures.remove(&(failures, Reverse(level), position));
        }
    }

    /// Marks as due every update whose time has come.
    pub(super) fn advance(&mut self, now_ms: i64) {
        while let Some(&(_, position)) = self.by_time.first().filter(|first| first.0 <= now_ms) {
            let ScheduledTry { level, failures, .. } = self.tries[&position];
            self.by_time.pop_first();
            self.by_level.insert((Reverse(level), position));
            self.by_failures.insert((failures, Reverse(level), position));
        }
    }

    pub(super) fn first_due(&self, order: Order) -> Option<UpdatePosition> {
        match order {
            Order::HighestLevel => self.due().next(),
            Order::FewestFailures => self.by_failures.first().map(|&(.., position)| position),
        }
    }

    /// The updates that are due, highest level first.
    pub(super) fn due(&self) -> impl Iterator<Item = UpdatePosition> {
        self.by_level.iter().map(|&(_, position)| position)
    }

    /// When the next update becomes due. `None` if every scheduled update is already due.
    pub(super) fn next_due_ms(&self) -> Option<i64> {
        self.by_time.first().map(|&(due_ms, _)| due_ms)
    }
}
