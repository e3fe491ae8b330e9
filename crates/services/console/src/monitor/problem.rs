//! Health conditions that the console derives for the whole installation.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use portent_runtime::Platform;
use portent_runtime::health::{HealthCondition, Indicator};

/// A health condition that the console has derived.
#[derive(Debug)]
pub(super) struct HealthProblem {
    pub(super) condition: HealthCondition,
    /// What the condition is about, such as a stream, a stage or `set/rule`.
    pub(super) subject: String,
    /// The description, worded to follow the component's name, as in "is not running".
    pub(super) text: String,
}

impl HealthProblem {
    pub(super) fn new(condition: HealthCondition, subject: &str, text: String) -> Self {
        Self { condition, subject: subject.to_owned(), text }
    }

    pub(super) fn of_rule(condition: HealthCondition, set: &str, rule: &str, text: String) -> Self {
        Self { condition, subject: format!("{set}/{rule}"), text }
    }
}

/// Exports the derived conditions in the console's metrics.
#[derive(Default)]
pub(super) struct ProblemMetrics(Mutex<BTreeMap<(HealthCondition, String), Indicator>>);

impl ProblemMetrics {
    /// Raises exactly these problems' health conditions in the metrics, and clears all others.
    pub(super) fn export(&self, platform: &Platform, problems: &[(&str, HealthProblem)]) {
        // Report under the component "installation", since the problems are not this replica's.
        let health = platform.health().of_component("installation");
        let mut raised = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let mut stale = std::mem::take(&mut *raised);
        for (_, HealthProblem { condition, subject, text }) in problems {
            let indicator = raised.entry((*condition, subject.clone())).or_insert_with_key(|key| {
                stale.remove(key).unwrap_or_else(|| health.indicator(*condition, subject))
            });
            indicator.set(Some(text.clone()));
        }
    }
}
