//! Tracks which health conditions are raised in this process.
//!
//! The readiness probe, the metric `portent_condition` and the replica's status reports all read
//! this state. `portent status`, `portent doctor`, the console and the Helm chart's alerts are
//! derived from those three.

mod condition;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use opentelemetry::KeyValue;
use portent_proto::status::v1::Finding;
use tokio::time::Instant;

pub use self::condition::HealthCondition;
use crate::telemetry::meter;

/// How long a one-off incident stays raised, so that somebody gets to see it.
pub const INCIDENT_PERIOD: Duration = Duration::from_secs(3_600);

/// The health conditions of a process. A handle raises them for one component, or for the whole
/// process.
#[derive(Clone, Default)]
pub struct Health {
    raised: Arc<Mutex<BTreeMap<ConditionKey, Raised>>>,
    /// The component that this handle reports for. `None` for the whole process.
    component: Option<Arc<str>>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct ConditionKey {
    condition: HealthCondition,
    /// What the condition is about, such as a destination or a stream.
    subject: String,
    /// The component that raised the condition. `None` for the whole process.
    component: Option<Arc<str>>,
}

/// The details of a raised health condition.
struct Raised {
    /// The cause and the remedy, for the user.
    text: String,
    /// When the condition clears by itself. `None` if it stays until it is cleared explicitly.
    until: Option<Instant>,
}

/// Raises and clears one health condition for one subject. Dropping it clears the condition.
pub struct Indicator {
    health: Health,
    key: ConditionKey,
}

impl Health {
    /// A handle for one of the process's components.
    #[must_use]
    pub fn of_component(&self, name: &str) -> Self {
        Self { raised: self.raised.clone(), component: Some(name.into()) }
    }

    /// A handle for conditions that concern the whole process.
    pub(crate) fn of_process(&self) -> Self {
        Self { raised: self.raised.clone(), component: None }
    }

    /// The component's name. Empty for a handle of the whole process.
    pub(crate) fn component(&self) -> &str {
        self.component.as_deref().unwrap_or_default()
    }

    /// An indicator for a condition. `subject` is what the condition is about, such as a
    /// destination or a stream. Subjects become metric labels, so there must be few.
    pub fn indicator(&self, condition: HealthCondition, subject: impl Into<String>) -> Indicator {
        Indicator { health: self.clone(), key: self.key(condition, subject) }
    }

    /// Raises a condition for `period`. `text` is as for [`Indicator::set`].
    pub fn raise_for(
        &self,
        condition: HealthCondition,
        subject: impl Into<String>,
        text: String,
        period: Duration,
    ) {
        let state = Raised { text, until: Some(Instant::now() + period) };
        self.raised().insert(self.key(condition, subject), state);
    }

    /// Fails the readiness probe until [`Self::mark_ready`] is called for the same `part`.
    pub fn mark_unready(&self, part: &str, reason: &str) {
        let state = Raised { text: reason.to_owned(), until: None };
        self.raised().insert(self.key(HealthCondition::NotReady, part), state);
    }

    /// Fails the readiness probe for `period`, because `part` of the process does not work.
    pub fn mark_unready_for(&self, part: &str, reason: &str, period: Duration) {
        self.raise_for(HealthCondition::NotReady, part, reason.to_owned(), period);
    }

    /// Marks a part of the process as working, which undoes [`Self::mark_unready`].
    pub fn mark_ready(&self, part: &str) {
        self.raised().remove(&self.key(HealthCondition::NotReady, part));
    }

    /// A line for each part of the process that is not working.
    pub fn failures(&self) -> Vec<String> {
        let raised = self.current();
        let failures = raised.iter().filter(|(key, _)| key.condition == HealthCondition::NotReady);
        failures.map(|(key, state)| format!("{}: {}", key.subject, state.text)).collect()
    }

    /// The raised health conditions of this handle's component, and those of the whole process.
    pub fn findings(&self) -> Vec<Finding> {
        let is_own =
            |key: &ConditionKey| key.component.is_none() || key.component == self.component;
        let finding = |(key, Raised { text, .. }): (&ConditionKey, &Raised)| Finding {
            condition: key.condition.name().to_owned(),
            subject: key.subject.clone(),
            text: match key.condition {
                HealthCondition::NotReady => format!("is not ready: {}: {text}", key.subject),
                _ => text.clone(),
            },
            is_of_process: key.component.is_none(),
        };
        self.current().iter().filter(|(key, _)| is_own(key)).map(finding).collect()
    }

    /// Fails with the texts of the [raised conditions](Self::findings), if there are any.
    pub fn check(&self) -> anyhow::Result<()> {
        let texts = Vec::from_iter(self.findings().into_iter().map(|finding| finding.text));
        anyhow::ensure!(texts.is_empty(), "it {}", texts.join("; it "));
        Ok(())
    }

    /// The HTTP routes `/healthz` and `/readyz`.
    pub fn routes(&self) -> Router {
        let health = self.clone();
        let ready = async move || match health.failures() {
            failures if failures.is_empty() => (StatusCode::OK, "ready\n".to_owned()),
            failures => (StatusCode::SERVICE_UNAVAILABLE, failures.join("\n") + "\n"),
        };
        Router::new().route("/healthz", get(async || "alive\n")).route("/readyz", get(ready))
    }

    /// Registers the gauges that show the process's health conditions.
    pub fn export(&self) {
        let health = self.clone();
        meter()
            .u64_observable_gauge("portent.failures")
            .with_description("How many parts of the process are failing its readiness probe")
            .with_callback(move |gauge| gauge.observe(health.failures().len() as u64, &[]))
            .build();
        let health = self.clone();
        meter()
            .u64_observable_gauge("portent.condition")
            .with_description("1 while the health condition is raised, and otherwise 0")
            .with_callback(move |gauge| {
                let raised = health.current();
                let raised = raised.keys().map(|key| ((key.condition, key.subject.as_str()), 1));
                let cleared = HealthCondition::all().map(|condition| ((condition, ""), 0));
                for ((condition, subject), value) in BTreeMap::from_iter(cleared.chain(raised)) {
                    let subject = KeyValue::new("subject", subject.to_owned());
                    gauge.observe(value, &[KeyValue::new("condition", condition.name()), subject]);
                }
            })
            .build();
    }

    fn key(&self, condition: HealthCondition, subject: impl Into<String>) -> ConditionKey {
        ConditionKey { condition, subject: subject.into(), component: self.component.clone() }
    }

    /// Locks the raised conditions, after removing those whose period is over.
    fn current(&self) -> MutexGuard<'_, BTreeMap<ConditionKey, Raised>> {
        let mut raised = self.raised();
        raised.retain(|_, state| state.until.is_none_or(|until| Instant::now() < until));
        raised
    }

    fn raised(&self) -> MutexGuard<'_, BTreeMap<ConditionKey, Raised>> {
        self.raised.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Indicator {
    /// Raises the condition, or with `None` clears it. `text` gives the cause and the remedy, as
    /// the rest of a sentence that starts with the component's name ("cannot deliver to …").
    pub fn set(&self, text: Option<String>) {
        let raised = &mut self.health.raised();
        match text {
            Some(text) => raised.insert(self.key.clone(), Raised { text, until: None }),
            None => raised.remove(&self.key),
        };
    }
}

impl Drop for Indicator {
    fn drop(&mut self) {
        self.set(None);
    }
}
