//! Reconstructs the entities' catalog attributes from the stream of events, as the matcher does.

use std::collections::HashMap;

use portent_event::{Reading, Text, Timestamp};
use portent_formats::Attributes;
use portent_proto::event::v1::EventEntry;

/// The entities' attributes, as read so far from each partition of the stream of events.
#[derive(Default)]
pub(crate) struct AttributeLog {
    /// Each partition's attributes, by the partition's subject.
    partitions: HashMap<String, PartitionLog>,
}

/// One partition's attributes, as of the last entry read.
#[derive(Default)]
pub(crate) struct PartitionLog {
    /// The attributes of the partition's entities. `None` until an entry has carried any.
    attributes: Option<Attributes>,
    /// The time of each entity's latest event.
    latest_times: HashMap<Text, Timestamp>,
}

impl AttributeLog {
    pub(crate) fn partition(&mut self, subject: &str) -> &mut PartitionLog {
        self.partitions.entry(subject.to_owned()).or_default()
    }

    /// Merges the partitions' attributes, keeping only the entities that were passed to
    /// [`PartitionLog::note_event`].
    pub(crate) fn finish(self) -> Attributes {
        let mut all = Attributes::default();
        for PartitionLog { attributes, latest_times } in self.partitions.into_values() {
            let mut own = attributes.unwrap_or_default();
            own.retain(|entity| latest_times.contains_key(&entity.into()));
            all.merge(own);
        }
        all
    }
}

impl PartitionLog {
    /// Records the time of an entity's latest event. If its attributes change next, the old ones
    /// still apply up to that time.
    pub(crate) fn note_event(&mut self, event: &Reading) {
        let latest = self.latest_times.entry(event.entity.clone()).or_insert(event.time);
        *latest = event.time.max(*latest);
    }

    /// Takes the attributes out of an entry, if it has any, and applies them.
    pub(crate) fn take_attributes(&mut self, entry: &mut EventEntry) {
        // Ignore malformed attributes: the matcher has already stored them as a dead letter.
        let Some(Ok(next)) = entry.attributes.take().map(Attributes::try_from) else { return };
        self.attributes = Some(match self.attributes.take() {
            // An entry with nothing but attributes repeats the attributes already in effect. So if
            // none have been read before, these also hold for the earlier events.
            None if entry.kind.is_none() => next,
            present => present
                .unwrap_or_default()
                .replaced_by(next, self.latest_times.iter().map(|(it, time)| (it, *time))),
        });
    }
}
