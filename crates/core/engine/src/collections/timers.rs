//! A heap of timers.

use portent_event::{Period, Timestamp};
use serde::{Deserialize, Serialize};

/// The due time that means "no timer". It is the latest timestamp, at which arithmetic saturates.
pub(crate) const NEVER: Timestamp = Timestamp::from_millis(i64::MAX);

/// The heap position of an id that has no timer.
const UNSET: u32 = u32::MAX;

/// The number of children of each heap node. Four are faster than two, because each level of the
/// heap costs a cache miss, while siblings are compared in parallel.
const CHILDREN: usize = 4;

/// An indexed min-heap of timers, with at most one timer per id. Ids must be small integers.
/// Cancelling a timer removes it from the heap at once, in logarithmic time.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Timers {
    heap: Vec<Timer>,
    /// For each id, its timer's position in `heap`, or [`UNSET`].
    positions: Vec<u32>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Timer {
    due: Timestamp,
    /// The tie-breaker among timers with the same due time. Lower values fire first.
    order: u64,
    id: u32,
}

impl Timer {
    /// Whether this timer fires before `other`. To avoid a branch, `due` and `order` are compared
    /// as one 128-bit integer.
    #[inline]
    fn precedes(&self, other: &Self) -> bool {
        let rank = |timer: &Self| i128::from(timer.due.millis()) << 64 | i128::from(timer.order);
        rank(self) < rank(other)
    }
}

impl Timers {
    #[inline]
    pub(crate) fn next_due(&self) -> Option<Timestamp> {
        self.heap.first().map(|timer| timer.due)
    }

    /// When the timer of `id` is due. `None` if it has no timer.
    pub(crate) fn due(&self, id: usize) -> Option<Timestamp> {
        Some(self.heap.get(*self.positions.get(id)? as usize)?.due)
    }

    pub(crate) fn prefetch(&self) {
        super::prefetch(&*self.heap);
        super::prefetch(&*self.positions);
    }

    /// The id of the earliest timer, if it is due. The timer stays until it is reset or cancelled.
    #[inline]
    pub(crate) fn first_due(&self, now: Timestamp) -> Option<usize> {
        self.heap.first().filter(|timer| timer.due <= now).map(|timer| timer.id as usize)
    }

    /// Sets or moves the timer of `id`, or cancels it if `due` is `None`. A due time of [`NEVER`]
    /// also cancels it, since time saturates there and a periodic timer would keep firing.
    pub(crate) fn reset(&mut self, id: usize, due: Option<Timestamp>, order: u64) {
        let Some(due) = due.filter(|due| *due < NEVER) else { return self.cancel(id) };
        if self.positions.len() <= id {
            self.positions.resize(id + 1, UNSET);
        }
        let timer = Timer { due, order, id: id as u32 };
        if self.positions[id] == UNSET {
            self.positions[id] = self.heap.len() as u32;
            self.heap.push(timer);
        }
        self.sift(self.positions[id] as usize, timer);
    }

    /// Removes the earliest timer, and returns its id.
    pub(crate) fn pop(&mut self) -> Option<usize> {
        let id = self.heap.first()?.id as usize;
        self.cancel(id);
        Some(id)
    }

    /// The ids that have a timer, in the heap's storage order. The earliest timer comes first, and
    /// the second earliest is among the next [`CHILDREN`].
    pub(crate) fn ids(&self) -> impl Iterator<Item = usize> {
        self.heap.iter().map(|timer| timer.id as usize)
    }

    pub(crate) fn postpone(&mut self, length: Period) {
        self.heap.iter_mut().for_each(|timer| timer.due = timer.due + length);
    }

    pub(crate) fn cancel(&mut self, id: usize) {
        let Some(position) = self.positions.get_mut(id).filter(|at| **at != UNSET) else { return };
        let hole = std::mem::replace(position, UNSET) as usize;
        if let Some(last) = self.heap.pop().filter(|_| hole < self.heap.len()) {
            self.sift(hole, last);
        }
    }

    /// Puts `timer` in the heap, starting at the vacant position `hole` and moving up or down to
    /// where it belongs.
    fn sift(&mut self, mut hole: usize, timer: Timer) {
        while hole > 0 && timer.precedes(&self.heap[(hole - 1) / CHILDREN]) {
            self.put(hole, self.heap[(hole - 1) / CHILDREN]);
            hole = (hole - 1) / CHILDREN;
        }
        loop {
            let first = CHILDREN * hole + 1;
            let children = self.heap.get(first..).unwrap_or_default();
            let earlier = |a: usize, b: usize| {
                std::hint::select_unpredictable(children[b].precedes(&children[a]), b, a)
            };
            let child = first
                + match children.len() {
                    0 => break,
                    CHILDREN.. => earlier(earlier(0, 1), earlier(2, 3)),
                    count => (1..count).fold(0, earlier),
                };
            if !self.heap[child].precedes(&timer) {
                break;
            }
            self.put(hole, self.heap[child]);
            hole = child;
        }
        self.put(hole, timer);
    }

    /// Stores `timer` at `position` in the heap, and records that position for its id.
    fn put(&mut self, position: usize, timer: Timer) {
        self.heap[position] = timer;
        self.positions[timer.id as usize] = position as u32;
    }
}

/// The earlier of two timers, either of which may be unset.
#[inline]
pub(crate) fn earliest(a: Option<Timestamp>, b: Option<Timestamp>) -> Option<Timestamp> {
    match (a, b) {
        (Some(a), Some(b)) => Some(a.min(b)),
        _ => a.or(b),
    }
}
