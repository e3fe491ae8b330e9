//! Lists the alarms that are not closed, from the checkpoint of the register (the stage that stores
//! all alarm updates) and the updates stored after it. An amendment is a correction of a closed
//! alarm.

use std::collections::BTreeMap;

use portent_bus::{BusError, BusResult, retry_while_unavailable};
use portent_proto::alarm::v1::{Alarm, AlarmLog};
use portent_proto::state::v1::{Amendment, Cursor, RegisterState};
use prost::Message;

use crate::platform::Platform;
use crate::streams::{ALARMS, REGISTER};

/// How many corrections of closed alarms are kept. At twice as many, the older half is dropped.
const KEPT_AMENDMENTS: usize = 10_000;

/// The last update of each alarm that is not closed, and of each early warning that is still open.
#[derive(Default)]
pub struct OpenAlarms {
    /// The last update of each open alarm and early warning, by [`Alarm::thread_id`].
    open: BTreeMap<String, Alarm>,
    /// For each closed alarm that has been corrected, the update that now counts as its end.
    amended: BTreeMap<String, Amendment>,
}

impl OpenAlarms {
    /// Takes the open alarms and the amendments out of the register stage's saved state.
    pub fn restore(saved: &mut RegisterState) -> Self {
        let amended = std::mem::take(&mut saved.amended).into_iter().collect();
        Self { amended, ..Self::from_iter(saved.open.drain(..)) }
    }

    /// Returns a state for the register stage, with only the open alarms and amendments filled in.
    pub fn save(&self) -> RegisterState {
        let amended = self.amended.clone().into_iter().collect();
        RegisterState { open: self.iter().cloned().collect(), amended, ..RegisterState::default() }
    }

    /// Applies the next update from the stream `alarms`, which opens, changes or closes an alarm.
    pub fn apply(&mut self, alarm: Alarm) {
        if !alarm.is_final() {
            self.open.insert(alarm.thread_id().to_owned(), alarm);
            return;
        }
        self.open.remove(alarm.thread_id());
        if alarm.amended {
            let amendment = Amendment { revision: alarm.end_revision, serial: alarm.serial };
            self.amended.insert(alarm.id, amendment);
        }
        if self.amended.len() >= 2 * KEPT_AMENDMENTS {
            let mut serials = Vec::from_iter(self.amended.values().map(|it| it.serial));
            let oldest = *serials.select_nth_unstable(KEPT_AMENDMENTS).1;
            self.amended.retain(|_, it| it.serial >= oldest);
        }
    }

    /// The revision (update number) that decides where `update`'s alarm stands in a list of alarms,
    /// so that it is listed only once. It is the latest revision until the alarm ends, and then the
    /// one that ended it or last corrected its end.
    pub fn listed_revision(&self, update: &Alarm) -> u32 {
        match (self.get(&update.id), self.amended.get(&update.id)) {
            (Some(latest), _) if latest.end_revision == 0 => latest.revision,
            (Some(latest), _) => latest.end_revision,
            (None, Some(amendment)) => amendment.revision,
            (None, None) => update.end_revision,
        }
    }

    /// The last update of an open alarm or early warning, by the id that all its updates share.
    pub fn get(&self, thread: &str) -> Option<&Alarm> {
        self.open.get(thread)
    }

    /// The last update of every open alarm and early warning.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Alarm> {
        self.open.values()
    }
}

impl FromIterator<Alarm> for OpenAlarms {
    fn from_iter<I: IntoIterator<Item = Alarm>>(updates: I) -> Self {
        let mut open = Self::default();
        updates.into_iter().for_each(|alarm| open.apply(alarm));
        open
    }
}

impl Platform {
    /// The open alarms as of the last message in the stream of alarms, and that message's sequence.
    pub async fn open_alarms(&self) -> BusResult<(OpenAlarms, u64)> {
        let mut saved = RegisterState::decode(self.saved_state(REGISTER, 0).await?)
            .map_err(|error| BusError::Refused(format!("a checkpoint is damaged: {error}")))?;
        let mut open = OpenAlarms::restore(&mut saved);
        let filter = ALARMS.all();
        let Some(last) = retry_while_unavailable(|| self.bus().last(&filter)).await? else {
            return Ok((open, 0));
        };
        let after = |sequence| self.read(&filter, Cursor { sequence, ..Cursor::default() });
        // Skip a malformed message silently. The code that lists or delivers alarms reports it.
        let updates = |payload| AlarmLog::decode(payload).unwrap_or_default().alarms;

        // Find where to start reading. Each message has at least one update, so the number of
        // updates since the checkpoint bounds the number of messages since then.
        let newest = updates(after(last.sequence - 1).next().await?.payload).pop();
        let unsaved = newest.map_or(u64::MAX, |alarm| alarm.serial.saturating_sub(saved.serial));
        let mut reader = after(last.sequence.saturating_sub(unsaved));
        while reader.cursor().sequence < last.sequence {
            let later = updates(reader.next().await?.payload).into_iter();
            later.filter(|alarm| alarm.serial > saved.serial).for_each(|alarm| open.apply(alarm));
        }
        Ok((open, reader.cursor().sequence))
    }
}
