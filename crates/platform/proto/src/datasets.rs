//! The stored form of a data set, and methods on the messages for data sets and tuning jobs.

use bytes::{Buf, BufMut};
use prost::encoding::{DecodeContext, WireType, message};
use prost::{DecodeError, Message};

use crate::Table;
use crate::event::v1::Attributes;
use crate::tuning::v1::{Dataset, Job, JobState, Label};

/// The protobuf field number under which the attributes are stored beside the table's own fields.
const ATTRIBUTES: u32 = 16;

/// What a data set's blob holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DatasetEvents {
    /// The events, in time order.
    pub table: Table,
    /// The attributes of the events' entities.
    pub attributes: Attributes,
}

impl Message for DatasetEvents {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        self.table.encode_raw(buffer);
        message::encode(ATTRIBUTES, &self.attributes, buffer);
    }

    fn merge_field(
        &mut self,
        tag: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        match tag {
            ATTRIBUTES => message::merge(wire_type, &mut self.attributes, buffer, context),
            _ => self.table.merge_field(tag, wire_type, buffer, context),
        }
    }

    fn encoded_len(&self) -> usize {
        self.table.encoded_len() + message::encoded_len(ATTRIBUTES, &self.attributes)
    }

    fn clear(&mut self) {
        *self = Self::default();
    }
}

impl Dataset {
    /// Whether a label overlaps the data set's time range.
    pub fn overlaps(&self, label: &Label) -> bool {
        label.start_ms <= self.last_ms && self.first_ms <= label.end_ms
    }
}

impl Job {
    /// Whether the job is queued or running.
    pub fn is_open(&self) -> bool {
        matches!(self.state(), JobState::Queued | JobState::Running)
    }
}
