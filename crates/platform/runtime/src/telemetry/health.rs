//! Whether the process is ready, and if not, why.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;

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

    /// `/healthz` and `/readyz`. From now on a metric says the same.
    pub fn routes(&self) -> Router {
        let (health, observed) = (self.clone(), self.clone());
        super::meter()
            .u64_observable_gauge("portent.failures")
            .with_description("Parts of the process that keep it from being ready")
            .with_callback(move |gauge| gauge.observe(observed.failures().len() as u64, &[]))
            .build();
        let ready = async move || match health.failures() {
            failures if failures.is_empty() => (StatusCode::OK, "ready\n".to_owned()),
            failures => (StatusCode::SERVICE_UNAVAILABLE, failures.join("\n") + "\n"),
        };
        Router::new().route("/healthz", get(async || "alive\n")).route("/readyz", get(ready))
    }

    fn parts(&self) -> MutexGuard<'_, BTreeMap<String, Failure>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
