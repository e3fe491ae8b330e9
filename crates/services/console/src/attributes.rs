//! Follows the attributes of entities through the stream of events, as the matcher does.

use std::collections::HashMap;

use portent_event::{Reading, Text, Timestamp};
use portent_formats::Attributes;
use portent_proto::event::v1::EventEntry;

/// What the partitions have said so far.
#[derive(Default)]
pub(crate) struct AttributeLog {
    /// By subject.
    partitions: HashMap<String, PartitionLog>,
}

#[derive(Default)]
pub(crate) struct PartitionLog {
    attributes: Option<Attributes>,
    /// The time of each entity's latest event.
    reached: HashMap<Text, Timestamp>,
}

impl AttributeLog {
    pub(crate) fn of(&mut self, subject: &str) -> &mut PartitionLog {
        self.partitions.entry(subject.to_owned()).or_default()
    }

    /// Those of all the entities that have been noted.
    pub(crate) fn finish(self) -> Attributes {
        let mut all = Attributes::default();
        for PartitionLog { attributes, reached } in self.partitions.into_values() {
            let mut own = attributes.unwrap_or_default();
            own.retain(|entity| reached.contains_key(&entity.into()));
            all.merge(own);
        }
        all
    }
}

impl PartitionLog {
    pub(crate) fn note_event(&mut self, event: &Reading) {
        let latest = self.reached.entry(event.entity.clone()).or_insert(event.time);
        *latest = event.time.max(*latest);
    }

    /// Takes any attributes out of an entry.
    pub(crate) fn note_entry(&mut self, entry: &mut EventEntry) {
        // The matcher has made dead letters of what is malformed.
        let Some(Ok(next)) = entry.attributes.take().map(Attributes::try_from) else { return };
        self.attributes = Some(match self.attributes.take() {
            // Those that are only sent again also held for the events before.
            None if entry.kind.is_none() => next,
            present => present
                .unwrap_or_default()
                .succeed(next, self.reached.iter().map(|(it, time)| (it, *time))),
        });
    }
}
