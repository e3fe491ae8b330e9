//! Whether the process is ready, and if not, why.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// The parts of a process that are not working. It is ready when there are none.
#[derive(Clone, Default)]
pub struct Health(Arc<Mutex<BTreeMap<String, Failure>>>);

struct Failure {
    reason: String,
    until: Option<Instant>,
}

impl Health {
    /// Marks a part as not working until it [passes](Self::pass).
    pub fn fail(&self, part: &str, reason: &str) {
        self.parts().insert(part.to_owned(), Failure { reason: reason.to_owned(), until: None });
    }

    /// Marks a part as not working for a while.
    pub fn fail_for(&self, part: &str, reason: &str, period: Duration) {
        let failure = Failure { reason: reason.to_owned(), until: Some(Instant::now() + period) };
        self.parts().insert(part.to_owned(), failure);
    }

    /// Marks a part as working.
    pub fn pass(&self, part: &str) {
        self.parts().remove(part);
    }

    /// A line for each part that is not working.
    pub fn failures(&self) -> Vec<String> {
        let mut parts = self.parts();
        parts.retain(|_, failure| failure.until.is_none_or(|until| Instant::now() < until));
        parts.iter().map(|(part, failure)| format!("{part}: {}", failure.reason)).collect()
    }

    fn parts(&self) -> MutexGuard<'_, BTreeMap<String, Failure>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
