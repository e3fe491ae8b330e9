//! One destination's health conditions.

use std::time::Duration;

use portent_runtime::health::{Health, HealthCondition, INCIDENT_PERIOD, Indicator};

use super::retry_queue::RetryQueue;
use crate::destination::Destination;
use crate::destination::http::{FailureKind, RequestFailure};

/// A destination counts as down once it has rejected every request for this long.
const DOWN_AFTER_REJECTING_MS: i64 = 5_000;

pub(super) struct DestinationHealth {
    name: String,
    /// An update that waits longer than this counts as lag. It is one request's timeout, plus the
    /// interval at which a flood (a burst of one rule's alarms) is sent in groups.
    lagging_after: Duration,
    /// While requests keep failing: the time from which the destination counts as down, and why.
    failing: Option<(i64, String)>,
    health: Health,
    /// The health condition that is raised while the destination accepts nothing.
    down: Indicator,
    /// The health condition that is raised while an update has waited over `lagging_after`.
    lagging: Indicator,
    /// The health condition that is raised for a while after an update has been given up.
    abandoned: Indicator,
}

impl DestinationHealth {
    pub(super) fn new(health: &Health, Destination { name, limits, .. }: &Destination) -> Self {
        Self {
            name: name.clone(),
            lagging_after: limits.timeout + limits.group_floods.unwrap_or_default(),
            failing: None,
            health: health.clone(),
            down: health.indicator(HealthCondition::DestinationDown, name),
            lagging: health.indicator(HealthCondition::DestinationLagging, name),
            abandoned: health.indicator(HealthCondition::AlarmsAbandoned, name),
        }
    }

    /// Notes the outcome of a request. `None` is a success.
    pub(super) fn note_outcome(&mut self, failure: Option<&RequestFailure>, now_ms: i64) {
        let before_ms = self.failing.take().map_or(i64::MAX, |(down_ms, _)| down_ms);
        self.failing = failure.map(|RequestFailure { kind, reason, .. }| {
            let wait_ms = if *kind == FailureKind::Rejected { DOWN_AFTER_REJECTING_MS } else { 0 };
            (before_ms.min(now_ms + wait_ms), reason.clone())
        });
    }

    /// Raises the health condition for updates removed before delivery, which `loss` describes.
    pub(super) fn note_loss(&self, loss: &str) {
        let text = format!(
            "has lost updates for `{}`: {loss}. Raise that stream's limit, and see `portent alarms \
             --open` for what it may have missed",
            self.name
        );
        self.health.raise_for(HealthCondition::MessagesLost, &self.name, text, INCIDENT_PERIOD);
    }

    /// Raises and clears the health conditions, and returns whether the destination is down.
    /// `oldest_ms` is when the oldest waiting update was stored.
    pub(super) fn report(&self, oldest_ms: Option<i64>, queue: &RetryQueue, now_ms: i64) -> bool {
        let name = &self.name;
        let since = |ms: i64| Duration::from_millis((now_ms - ms).max(0) as u64);
        let down = self.failing.as_ref().filter(|(down_ms, _)| *down_ms <= now_ms);
        self.down.set(down.map(|(_, reason)| {
            format!("cannot deliver to `{name}`: {reason}. `portent doctor alarm-sink` tries it")
        }));
        let lag = oldest_ms.map(since).filter(|lag| *lag > self.lagging_after && down.is_none());
        self.lagging.set(lag.map(|lag| {
            format!(
                "has an update that has waited {} for `{name}`, which is slow or rejects it; see \
                 the sink's log, or raise `concurrency`",
                humantime::format_duration(Duration::from_secs(lag.as_secs()))
            )
        }));
        let (count, last_ms) = queue.abandoned();
        self.abandoned.set((count > 0 && since(last_ms) < INCIDENT_PERIOD).then(|| {
            format!(
                "has given up {count} of the updates for `{name}`; the dead letters say why, and \
                 `portent alarms resend {name}` sends them again"
            )
        }));
        down.is_some()
    }
}
