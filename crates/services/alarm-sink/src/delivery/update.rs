//! An alarm's update that waits for delivery, and its position in the stream `alarms`.

use std::sync::Arc;

use portent_proto::alarm::v1::Alarm;
use portent_proto::state::v1::AlarmPlace;
use portent_runtime::{Entry, Provenance};
use prost::Message;

/// An update's position in the stream `alarms`: its message's sequence, and its index there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct UpdatePosition(pub(super) u64, pub(super) u32);

impl From<AlarmPlace> for UpdatePosition {
    fn from(position: AlarmPlace) -> Self {
        Self(position.sequence, position.index)
    }
}

impl From<UpdatePosition> for AlarmPlace {
    fn from(UpdatePosition(sequence, index): UpdatePosition) -> Self {
        Self { sequence, index }
    }
}

/// An update that waits for delivery. A whole alarm storm may be in memory, so the update stays
/// encoded until it is sent.
pub(super) struct QueuedUpdate {
    pub(super) position: UpdatePosition,
    pub(super) stored_ms: i64,
    pub(super) provenance: Provenance,
    /// The id that all updates of the alarm or early warning share.
    pub(super) alarm_id: Arc<str>,
    /// The id of the flood (a burst of one rule's alarms) that the alarm is part of. Empty if none.
    pub(super) flood: Box<str>,
    pub(super) level: u32,
    pub(super) is_firing: bool,
    /// The update as an encoded [`Alarm`].
    encoded: Box<[u8]>,
}

impl QueuedUpdate {
    pub(super) fn new(position: UpdatePosition, alarm: Alarm, entry: &Entry) -> Self {
        Self {
            position,
            stored_ms: entry.stored_ms,
            provenance: entry.provenance.clone(),
            alarm_id: alarm.thread_id().into(),
            flood: alarm.flood.as_str().into(),
            level: alarm.level,
            is_firing: alarm.is_firing(),
            // Drop the evidence: it is most of an update's size, and no destination is sent it.
            encoded: Alarm { evidence: None, ..alarm }.encode_to_vec().into(),
        }
    }

    pub(super) fn alarm(&self) -> Alarm {
        Alarm::decode(&*self.encoded).expect("it was encoded here")
    }

    pub(super) fn encoded_len(&self) -> usize {
        self.encoded.len()
    }
}
