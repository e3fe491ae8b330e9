//! A priority queue that picks the next update to send, among those that are due.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::parcel::Place;

/// How to choose among the updates that are due. Ties go to the oldest.
#[derive(Clone, Copy)]
pub(super) enum Order {
    HighestLevel,
    /// Then by highest level. This finds an update that the destination is likely to accept.
    FewestFailures,
}

#[derive(Clone, Copy)]
pub(super) struct Booking {
    pub(super) due_ms: i64,
    pub(super) level: u32,
    pub(super) failures: u32,
}

#[derive(Default)]
pub(super) struct Schedule {
    bookings: BTreeMap<Place, Booking>,
    /// The updates that are not yet due. A due update moves from here to both of the indexes below.
    by_time: BTreeSet<(i64, Place)>,
    by_level: BTreeSet<(Reverse<u32>, Place)>,
    by_failures: BTreeSet<(u32, Reverse<u32>, Place)>,
}

impl Schedule {
    pub(super) fn book(&mut self, place: Place, booking: Booking) {
        self.cancel(place);
        self.bookings.insert(place, booking);
        self.by_time.insert((booking.due_ms, place));
    }

    /// Changes an update's entry, if it is scheduled.
    pub(super) fn amend(&mut self, place: Place, change: impl FnOnce(Booking) -> Booking) {
        if let Some(&booking) = self.bookings.get(&place) {
            self.book(place, change(booking));
        }
    }

    pub(super) fn cancel(&mut self, place: Place) {
        if let Some(Booking { due_ms, level, failures }) = self.bookings.remove(&place) {
            self.by_time.remove(&(due_ms, place));
            self.by_level.remove(&(Reverse(level), place));
            self.by_failures.remove(&(failures, Reverse(level), place));
        }
    }

    /// Marks as due every update whose time has come.
    pub(super) fn advance(&mut self, now_ms: i64) {
        while let Some(&(_, place)) = self.by_time.first().filter(|(due_ms, _)| *due_ms <= now_ms) {
            let Booking { level, failures, .. } = self.bookings[&place];
            self.by_time.pop_first();
            self.by_level.insert((Reverse(level), place));
            self.by_failures.insert((failures, Reverse(level), place));
        }
    }

    pub(super) fn first_due(&self, order: Order) -> Option<Place> {
        match order {
            Order::HighestLevel => self.due().next(),
            Order::FewestFailures => self.by_failures.first().map(|&(.., place)| place),
        }
    }

    /// The updates that are due, highest level first.
    pub(super) fn due(&self) -> impl Iterator<Item = Place> {
        self.by_level.iter().map(|&(_, place)| place)
    }

    /// When the next update falls due.
    pub(super) fn next_due_ms(&self) -> Option<i64> {
        self.by_time.first().map(|&(due_ms, _)| due_ms)
    }
}
