//! The console's in-memory view of the open alarms, kept current from the stream `alarms`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use portent_proto::alarm::v1::{Alarm, AlarmLog, AlarmState};
use portent_proto::console::v1::Trouble;
use portent_proto::state::v1::Cursor;
use portent_runtime::streams::ALARMS;
use portent_runtime::{OpenAlarms, Platform};
use prost::Message;
use tonic::Result;

use super::view::{MAX_LISTED, SharedView, View};
use crate::status::{from_bus, with_timeout};

#[derive(Default)]
pub(super) struct AlarmsView {
    /// The open alarms, without their evidence.
    open: OpenAlarms,
    /// The sequence of the last message of the stream `alarms` that has been applied.
    pub(super) sequence: u64,
}

impl AlarmsView {
    /// The open alarms, leaving out early warnings.
    fn without_warnings(&self) -> impl Iterator<Item = &Alarm> {
        self.open.iter().filter(|alarm| alarm.warning.is_none())
    }

    /// How many alarms are raised and not acknowledged, and their highest level.
    pub(super) fn raised_summary(&self) -> (u32, u32) {
        let raised = self.without_warnings().filter(|alarm| alarm.state() == AlarmState::Raised);
        raised.fold((0, 0), |(count, worst), alarm| (count + 1, worst.max(alarm.level)))
    }

    /// For each entity with firing alarms: how many it has, and the worst one's level and rule.
    pub(super) fn firing_by_entity(&self) -> Vec<Trouble> {
        let mut worst = BTreeMap::<&str, (u32, &Alarm)>::new();
        for alarm in self.without_warnings().filter(|alarm| alarm.is_firing()) {
            let (count, worst) = worst.entry(&alarm.entity).or_insert((0, alarm));
            *count += 1;
            *worst = std::cmp::max_by_key(*worst, alarm, |alarm| (alarm.level, alarm.time_ms));
        }
        let summary = |(alarms, worst): (u32, &Alarm)| Trouble {
            entity: worst.entity.clone(),
            alarms,
            level: worst.level,
            rule: worst.rule.clone(),
        };
        worst.into_values().map(summary).collect()
    }

    /// An entity's newest open alarms, newest first.
    pub(super) fn of_entity(&self, entity: &str) -> Vec<Alarm> {
        let mut own =
            Vec::from_iter(self.without_warnings().filter(|alarm| alarm.entity == entity));
        own.sort_by_key(|alarm| Reverse(alarm.time_ms));
        own.into_iter().take(MAX_LISTED).cloned().collect()
    }

    fn apply(&mut self, updates: impl IntoIterator<Item = Alarm>, sequence: u64) {
        updates.into_iter().for_each(|alarm| self.open.apply(Alarm { evidence: None, ..alarm }));
        self.sequence = sequence;
    }
}

impl View for AlarmsView {
    async fn follow(platform: &Platform, shared: &SharedView<Self>) -> Result<()> {
        let (open, sequence) = with_timeout(platform.open_alarms()).await?;
        shared.view().apply(open.iter().cloned(), sequence);
        drop(open);
        shared.set_loaded();
        let mut reader = platform.read(&ALARMS.all(), Cursor { sequence, ..Cursor::default() });
        loop {
            let entry = reader.next().await.map_err(from_bus)?;
            // Skip a malformed message. It is reported when alarms are listed or delivered.
            let log = AlarmLog::decode(entry.payload).unwrap_or_default();
            shared.view().apply(log.alarms, entry.sequence);
        }
    }
}
