//! Extends Alertmanager alerts that were delivered late, so that they fire long enough to notify
//! someone.
//!
//! Alertmanager sends notifications at intervals, and only for the alerts that are firing at that
//! moment. An alarm whose start and end arrive together, as after an outage, would page nobody.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use portent_proto::alarm::v1::{Alarm, AlarmState};

use super::update::QueuedUpdate;

/// An update that has waited longer than this counts as late.
const LATE_AFTER_MS: i64 = 5_000;

/// The Alertmanager alerts that are being kept firing, because they were delivered late.
pub(super) struct AlertExtensions {
    /// How long a late alert is extended. `None` for a destination that passes on every update,
    /// such as a webhook.
    period: Option<Duration>,
    /// For each alarm's id, the time before which its alert must not end.
    until_ms: HashMap<Arc<str>, i64>,
}

impl AlertExtensions {
    pub(super) fn new(period: Option<Duration>) -> Self {
        Self { period, until_ms: HashMap::new() }
    }

    /// Keeps the update's alert from ending for one `period` from now.
    fn begin(&mut self, update: &QueuedUpdate, now_ms: i64) {
        if let Some(period) = self.period {
            self.until_ms.insert(update.alarm_id.clone(), now_ms + period.as_millis() as i64);
        }
    }

    /// Called when the destination has accepted an update. Extends a raised alarm's alert if the
    /// update was delivered late, or if `has_ended` says that the alarm's end is already queued.
    pub(super) fn note_accepted(&mut self, update: &QueuedUpdate, has_ended: bool, now_ms: i64) {
        let is_late = has_ended || now_ms - update.stored_ms > LATE_AFTER_MS;
        if is_late && self.period.is_some() && update.alarm().state() == AlarmState::Raised {
            self.begin(update, now_ms);
        }
    }

    /// Called for an update that the job's previous run left queued. If the update ends an alarm,
    /// extends the alert, since that run may only just have delivered the alarm's start.
    pub(super) fn note_inherited(&mut self, update: &QueuedUpdate, now_ms: i64) {
        if !update.is_firing && update.alarm().warning.is_none() {
            self.begin(update, now_ms);
        }
    }

    /// The earliest time at which an alarm's alert may end. `None` if it is not extended. A
    /// cancellation or an operator's action drops the extension, as nobody then needs to be
    /// notified.
    pub(super) fn until_ms(&mut self, alarm: &Alarm) -> Option<i64> {
        let is_action = alarm.update.as_ref().is_some_and(|it| !it.action_id.is_empty());
        if is_action || alarm.is_cancelled() {
            self.until_ms.remove(alarm.thread_id());
        }
        self.until_ms.get(alarm.thread_id()).copied()
    }

    /// Drops the extensions that have run out.
    pub(super) fn forget_past(&mut self, now_ms: i64) {
        self.until_ms.retain(|_, until_ms| *until_ms > now_ms);
    }
}

#[cfg(test)]
mod tests {
    use portent_proto::alarm::v1::{Change, Update};

    use super::*;

    #[test]
    fn a_late_alert_is_extended_unless_it_is_cancelled_or_an_operator_acts_on_it() {
        let until_ms = |accepted_ms, has_ended, end: Update| {
            let mut extensions = AlertExtensions::new(Some(Duration::from_secs(300)));
            let raised = Alarm { state: AlarmState::Raised.into(), ..Alarm::default() };
            let update = QueuedUpdate::new(Default::default(), raised, &Default::default());
            extensions.note_accepted(&update, has_ended, accepted_ms);
            extensions.until_ms(&Alarm { update: Some(end), ..Alarm::default() })
        };
        let end = |change: Change| Update { change: change.into(), ..Update::default() };
        assert_eq!(until_ms(10, false, end(Change::Cleared)), None);
        assert_eq!(until_ms(10, true, end(Change::Cleared)), Some(300_010));
        assert_eq!(until_ms(60_000, false, end(Change::Cleared)), Some(360_000));
        assert_eq!(until_ms(60_000, true, end(Change::Cancelled)), None);
        let shelving = Update { action_id: "a".to_owned(), ..end(Change::Shelved) };
        assert_eq!(until_ms(60_000, true, shelving), None);
    }
}
