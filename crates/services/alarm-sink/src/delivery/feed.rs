//! The stream of alarms, one alarm at a time.

use std::collections::VecDeque;
use std::sync::Arc;

use portent_bus::BusError;
use portent_proto::alarm::v1::{Alarm, AlarmLog};
use portent_proto::state::v1::{AlarmPlace, Cursor};
use portent_runtime::streams::ALARMS;
use portent_runtime::{Platform, Provenance, Reader};
use prost::Message;

/// A message's sequence, and an alarm's index in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place(pub(super) u64, pub(super) u32);

impl From<AlarmPlace> for Place {
    fn from(place: AlarmPlace) -> Self {
        Self(place.sequence, place.index)
    }
}

impl From<Place> for AlarmPlace {
    fn from(Place(sequence, index): Place) -> Self {
        Self { sequence, index }
    }
}

/// An alarm on its way.
#[derive(Default)]
pub(super) struct Parcel {
    pub(super) place: Place,
    pub(super) alarm: Alarm,
    pub(super) stored_ms: i64,
    pub(super) provenance: Provenance,
}

/// What one message of the stream held.
pub(super) struct Intake {
    /// The alarms that had been tried before this feed was opened.
    pub(super) tried: Vec<Arc<Parcel>>,
    /// Why alarms before or in it are lost, if any are.
    pub(super) loss: Option<String>,
}

pub(super) struct Feed {
    reader: Reader,
    /// What is left of the last message.
    untried: VecDeque<Arc<Parcel>>,
    /// The first place after all that has been read or tried.
    end: Place,
    waiting_messages: u64,
}

impl Feed {
    /// Reads from the message of `from` on, and offers the alarms from `next` on.
    pub(super) fn open(platform: &Platform, from: Place, next: Place) -> Self {
        let cursor = Cursor { sequence: from.0.saturating_sub(1), ..Cursor::default() };
        let reader = platform.read(&ALARMS.all(), cursor);
        Self { reader, untried: VecDeque::new(), end: next, waiting_messages: 0 }
    }

    /// Waits for the next message. Dropping the future loses nothing.
    pub(super) async fn read(&mut self) -> Result<Intake, BusError> {
        let expected = self.sequence() + 1;
        let entry = self.reader.next().await?;
        let sequence = entry.sequence;
        self.waiting_messages = entry.pending;
        // The whole stream is read, so sequences show a gap at once, whichever subject it is on.
        let mut loss = (sequence > expected).then(|| {
            format!(
                "there is a gap in the stream `alarms`: messages {expected} to {} were removed \
                 before they were delivered",
                sequence - 1
            )
        });
        let log = AlarmLog::decode(entry.payload).unwrap_or_else(|error| {
            loss = Some(format!("message {sequence} of the stream `alarms` is malformed: {error}"));
            AlarmLog::default()
        });
        let parcels = (0..).zip(log.alarms).map(|(index, alarm)| {
            let (place, provenance) = (Place(sequence, index), entry.provenance.clone());
            Arc::new(Parcel { place, alarm, stored_ms: entry.stored_ms, provenance })
        });
        let (tried, untried): (_, Vec<_>) = parcels.partition(|parcel| parcel.place < self.end);
        self.untried.extend(untried);
        self.end = self.end.max(Place(sequence + 1, 0));
        Ok(Intake { tried, loss })
    }

    /// That of the last message read.
    pub(super) fn sequence(&self) -> u64 {
        self.reader.cursor().sequence
    }

    pub(super) fn peek(&self) -> Option<&Parcel> {
        self.untried.front().map(|parcel| &**parcel)
    }

    pub(super) fn take(&mut self) -> Option<Arc<Parcel>> {
        self.untried.pop_front()
    }

    /// The first place that has not been taken.
    pub(super) fn next_place(&self) -> Place {
        self.peek().map_or(self.end, |parcel| parcel.place)
    }

    /// How many messages were waiting when the last was read.
    pub(super) fn waiting_messages(&self) -> u64 {
        self.waiting_messages
    }
}
