//! The alarms that are not closed: the register's checkpoint, and what it has said since.

use std::collections::BTreeMap;

use portent_bus::{BusError, persist};
use portent_proto::alarm::v1::{Alarm, AlarmLog};
use portent_proto::state::v1::{Cursor, RegisterState};
use prost::Message;

use crate::Platform;
use crate::streams::{ALARMS, REGISTER};

/// The last update of each alarm that is not closed, and of each early warning that stands.
#[derive(Default)]
pub struct OpenAlarms(BTreeMap<String, Alarm>);

impl OpenAlarms {
    /// Takes in the next update.
    pub fn note(&mut self, alarm: Alarm) {
        if alarm.is_final() {
            self.0.remove(alarm.thread());
        } else {
            self.0.insert(alarm.thread().to_owned(), alarm);
        }
    }

    /// By [`Alarm::thread`].
    pub fn get(&self, thread: &str) -> Option<&Alarm> {
        self.0.get(thread)
    }

    /// All of them.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Alarm> {
        self.0.values()
    }
}

impl FromIterator<Alarm> for OpenAlarms {
    fn from_iter<I: IntoIterator<Item = Alarm>>(updates: I) -> Self {
        let mut open = Self::default();
        updates.into_iter().for_each(|alarm| open.note(alarm));
        open
    }
}

impl Platform {
    /// The open alarms as of the last message in the stream of alarms, and that message's sequence.
    pub async fn open_alarms(&self) -> Result<(OpenAlarms, u64), BusError> {
        let saved = RegisterState::decode(self.saved_state(REGISTER, 0).await?)
            .map_err(|error| BusError::Refused(format!("a checkpoint is damaged: {error}")))?;
        let (mut open, filter) = (OpenAlarms::from_iter(saved.open), ALARMS.all());
        let Some(last) = persist(|| self.bus().last(&filter)).await? else { return Ok((open, 0)) };
        let after = |sequence| self.read(&filter, Cursor { sequence, ..Cursor::default() });
        // Whoever lists or delivers a malformed message reports it.
        let updates = |payload| AlarmLog::decode(payload).unwrap_or_default().alarms;

        // Each message has an update or more, which bounds how far back the checkpoint is.
        let newest = updates(after(last.sequence - 1).next().await?.payload).pop();
        let unsaved = newest.map_or(u64::MAX, |alarm| alarm.serial.saturating_sub(saved.serial));
        let mut reader = after(last.sequence.saturating_sub(unsaved));
        while reader.cursor().sequence < last.sequence {
            let news = updates(reader.next().await?.payload).into_iter();
            news.filter(|alarm| alarm.serial > saved.serial).for_each(|alarm| open.note(alarm));
        }
        Ok((open, reader.cursor().sequence))
    }
}
