//! Content too large for one message. These functions wait out an outage.
//!
//! A blob is named `GROUP.DIGEST.COUNT`, and its chunks are on `blobs.NAME.INDEX`.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_128;

use crate::{Bus, BusError, Headers, MAX_PAYLOAD_BYTES, persist};

/// The stream, which the caller creates.
pub const STREAM: &str = "blobs";

/// A blob that has been stored.
pub struct Stored {
    /// What [`get`] takes.
    pub name: String,
    group: String,
    first_sequence: u64,
}

fn name_of(group: &str, content: &[u8]) -> String {
    format!("{group}.{:032x}.{}", xxh3_128(content), content.len().div_ceil(MAX_PAYLOAD_BYTES))
}

/// Stores content under a group, which is one subject token. The same content is stored once.
pub async fn put(bus: &dyn Bus, group: &str, content: &Bytes) -> Result<Stored, BusError> {
    let (name, headers) = (name_of(group, content), Headers::new());
    let mut first_sequence = u64::MAX;
    for (index, chunk) in content.chunks(MAX_PAYLOAD_BYTES).enumerate() {
        let subject = format!("{STREAM}.{name}.{index}");
        let sequence = persist(|| async {
            match bus.append(&subject, 0, &headers, content.slice_ref(chunk)).await {
                Err(BusError::Conflict) => bus.last(&subject).await?.map_or_else(
                    || Err(BusError::Unavailable(format!("{subject} is being written"))),
                    |message| Ok(message.sequence),
                ),
                result => result,
            }
        });
        first_sequence = first_sequence.min(sequence.await?);
    }
    Ok(Stored { name, group: group.to_owned(), first_sequence })
}

/// The content of a blob, checked against its digest.
pub async fn get(bus: &dyn Bus, name: &str) -> Result<Bytes, BusError> {
    let damaged = || BusError::Refused(format!("the blob {name:?} is missing or damaged"));
    let [group, _, count] = name.split('.').collect::<Vec<_>>()[..] else { return Err(damaged()) };
    let mut content = Vec::new();
    for index in 0..count.parse::<u32>().map_err(|_| damaged())? {
        let subject = format!("{STREAM}.{name}.{index}");
        content.extend(persist(|| bus.last(&subject)).await?.ok_or_else(damaged)?.payload);
    }
    if name_of(group, &content) == name { Ok(content.into()) } else { Err(damaged()) }
}

/// The group that a blob was stored under.
pub fn group_of(name: &str) -> &str {
    name.split_once('.').map_or(name, |(group, _)| group)
}

/// Removes a blob, and every other of its group.
pub async fn remove_group(bus: &dyn Bus, name: &str) -> Result<(), BusError> {
    crate::remove_all(bus, &format!("{STREAM}.{}.>", group_of(name))).await
}

impl Stored {
    /// Removes the blobs of its group that were stored before it.
    pub async fn remove_older(&self, bus: &dyn Bus) -> Result<(), BusError> {
        let filter = format!("{STREAM}.{}.>", self.group);
        persist(|| bus.trim(&filter, self.first_sequence)).await
    }
}
