//! Tracks readers that make no progress. Readers retry for ever, so their callers never see the
//! errors.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use tokio::time::Instant;

use crate::bus::Stall;
use crate::error::BusError;
use crate::message::stream_of;

/// How long a reader must keep failing to count as stalled. This is longer than a NATS cluster
/// takes to elect a leader.
const STALLED_AFTER: Duration = Duration::from_secs(10);

/// Since when one reader has been failing, and why. `None` while it makes progress.
type StallState = Mutex<Option<(Instant, Stall)>>;

/// The stall state of all readers on one connection.
#[derive(Clone, Default)]
pub(super) struct Stalls(Arc<Mutex<Vec<Weak<StallState>>>>);

/// One reader's handle for reporting failure and progress.
pub(super) struct ProgressReporter {
    stream: String,
    state: Arc<StallState>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Stalls {
    /// Starts tracking a reader of `filter`, until the returned handle is dropped.
    pub(super) fn watch(&self, filter: &str) -> ProgressReporter {
        let state = Arc::default();
        let mut states = lock(&self.0);
        states.retain(|state| state.strong_count() > 0);
        states.push(Arc::downgrade(&state));
        ProgressReporter { stream: stream_of(filter).to_owned(), state }
    }

    /// The readers that have been failing for longer than [`STALLED_AFTER`].
    pub(super) fn current(&self) -> Vec<Stall> {
        let states = lock(&self.0);
        let stalls = states.iter().filter_map(|state| lock(&*state.upgrade()?).clone());
        let lasting = stalls.filter(|(since, _)| since.elapsed() > STALLED_AFTER);
        lasting.map(|(_, stall)| stall).collect()
    }
}

impl ProgressReporter {
    pub(super) fn note_failure(&self, cause: &BusError) {
        let mut state = lock(&self.state);
        let since = state.take().map_or_else(Instant::now, |(since, _)| since);
        *state = Some((since, Stall { stream: self.stream.clone(), cause: cause.clone() }));
    }

    pub(super) fn note_progress(&self) {
        *lock(&self.state) = None;
    }
}
