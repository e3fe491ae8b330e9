//! The alarms that are open.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use portent_proto::alarm::v1::{Alarm, AlarmLog, AlarmState};
use portent_proto::console::v1::Trouble;
use portent_proto::state::v1::Cursor;
use portent_runtime::streams::ALARMS;
use portent_runtime::{OpenAlarms, Platform};
use prost::Message;
use tonic::Status;

use super::MAX_LISTED;
use super::view::{Shared, View};
use crate::status::{from_bus, patiently};

#[derive(Default)]
pub(super) struct Alarms {
    /// Without their evidence.
    open: OpenAlarms,
    pub(super) sequence: u64,
}

impl Alarms {
    fn real(&self) -> impl Iterator<Item = &Alarm> {
        self.open.iter().filter(|alarm| alarm.warning.is_none())
    }

    /// How many wait for an operator, and their highest level.
    pub(super) fn raised(&self) -> (u32, u32) {
        let raised = self.real().filter(|alarm| alarm.state() == AlarmState::Raised);
        raised.fold((0, 0), |(count, worst), alarm| (count + 1, worst.max(alarm.level)))
    }

    pub(super) fn troubles(&self) -> Vec<Trouble> {
        let mut worst = BTreeMap::<&str, (u32, &Alarm)>::new();
        for alarm in self.real().filter(|alarm| alarm.is_firing()) {
            let (count, worst) = worst.entry(&alarm.entity).or_insert((0, alarm));
            *count += 1;
            *worst = std::cmp::max_by_key(*worst, alarm, |alarm| (alarm.level, alarm.time_ms));
        }
        let trouble = |(alarms, worst): (u32, &Alarm)| Trouble {
            entity: worst.entity.clone(),
            alarms,
            level: worst.level,
            rule: worst.rule.clone(),
        };
        worst.into_values().map(trouble).collect()
    }

    pub(super) fn of(&self, entity: &str) -> Vec<Alarm> {
        let mut own = Vec::from_iter(self.real().filter(|alarm| alarm.entity == entity));
        own.sort_by_key(|alarm| Reverse(alarm.time_ms));
        own.into_iter().take(MAX_LISTED).cloned().collect()
    }

    fn note(&mut self, updates: impl IntoIterator<Item = Alarm>, sequence: u64) {
        updates.into_iter().for_each(|alarm| self.open.note(Alarm { evidence: None, ..alarm }));
        self.sequence = sequence;
    }
}

impl View for Alarms {
    async fn follow(platform: &Platform, shared: &Shared<Self>) -> Result<(), Status> {
        let (open, sequence) = patiently(platform.open_alarms()).await?;
        shared.view().note(open.iter().cloned(), sequence);
        drop(open);
        shared.set_loaded();
        let mut reader = platform.read(&ALARMS.all(), Cursor { sequence, ..Cursor::default() });
        loop {
            let entry = reader.next().await.map_err(from_bus)?;
            // Whoever lists or delivers a malformed message reports it.
            let log = AlarmLog::decode(entry.payload).unwrap_or_default();
            shared.view().note(log.alarms, entry.sequence);
        }
    }
}
