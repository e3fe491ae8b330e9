//! Stores content that is too large for one message. These functions retry while the bus is
//! unavailable.
//!
//! A blob is named `GROUP.DIGEST.COUNT`, and its `COUNT` chunks are on the subjects
//! `blobs.NAME.INDEX`. A *group* is a name for related blobs, such as one partition's checkpoints.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_128;

use crate::bus::{Bus, remove_all};
use crate::error::{BusError, BusResult};
use crate::message::{Headers, MAX_PAYLOAD_BYTES};
use crate::retry::retry_while_unavailable;

/// The name of the stream that holds blobs. The caller creates the stream.
pub const STREAM: &str = "blobs";

/// The last token of the subject that holds a blob's [metadata](StoredBlob::attach_metadata).
const METADATA_TOKEN: &str = "label";

/// A blob that has been stored.
pub struct StoredBlob {
    /// The name to pass to [`get`].
    pub name: String,
    group: String,
    /// The lowest stream sequence among the blob's chunks.
    first_sequence: u64,
}

/// The name of the blob that holds `content`.
fn name_of(group: &str, content: &[u8]) -> String {
    format!("{group}.{:032x}.{}", xxh3_128(content), content.len().div_ceil(MAX_PAYLOAD_BYTES))
}

/// Stores content under a group, which is one subject token. The same content is stored once.
pub async fn put(bus: &dyn Bus, group: &str, content: &Bytes) -> BusResult<StoredBlob> {
    let name = name_of(group, content);
    let headers = Headers::new();
    let mut first_sequence = u64::MAX;
    for (index, chunk) in content.chunks(MAX_PAYLOAD_BYTES).enumerate() {
        let subject = format!("{STREAM}.{name}.{index}");
        let sequence = retry_while_unavailable(|| async {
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
    Ok(StoredBlob { name, group: group.to_owned(), first_sequence })
}

/// The content of a blob, checked against its digest.
pub async fn get(bus: &dyn Bus, name: &str) -> BusResult<Bytes> {
    let damaged = || BusError::Refused(format!("the blob {name:?} is missing or damaged"));
    find(bus, name).await?.ok_or_else(damaged)
}

/// As [`get`], but returns `None` if the blob is missing or damaged.
pub async fn find(bus: &dyn Bus, name: &str) -> BusResult<Option<Bytes>> {
    let is_token = |token: &str| {
        !token.is_empty() && token.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
    };
    let tokens = Vec::from_iter(name.split('.'));
    let ([group, _, count], true) = (&tokens[..], tokens.iter().all(|it| is_token(it))) else {
        return Ok(None);
    };
    let mut content = Vec::new();
    for index in 0..count.parse().unwrap_or(0_u32) {
        let subject = format!("{STREAM}.{name}.{index}");
        let Some(chunk) = retry_while_unavailable(|| bus.last(&subject)).await? else {
            return Ok(None);
        };
        content.extend(chunk.payload);
    }
    Ok((name_of(group, &content) == name).then(|| content.into()))
}

/// Removes a group's blobs, complete or not, that were stored after the blob named `kept`. With
/// `None`, removes all of the group's blobs.
pub async fn remove_newer(bus: &dyn Bus, group: &str, kept: Option<&str>) -> BusResult<()> {
    let filter = format!("{STREAM}.{group}.*.*.*");
    while let Some(last) = retry_while_unavailable(|| bus.last(&filter)).await?
        && let Some((blob, _)) = last.subject.rsplit_once('.')
        && kept.is_none_or(|kept| blob != format!("{STREAM}.{kept}"))
    {
        let chunks = format!("{blob}.*");
        retry_while_unavailable(|| bus.trim(&chunks, last.sequence + 1)).await?;
    }
    Ok(())
}

/// The latest [metadata](StoredBlob::attach_metadata) of any blob in a group, if there is any.
pub async fn last_metadata(bus: &dyn Bus, group: &str) -> BusResult<Option<Bytes>> {
    let filter = format!("{STREAM}.{group}.*.*.{METADATA_TOKEN}");
    Ok(retry_while_unavailable(|| bus.last(&filter)).await?.map(|last| last.payload))
}

/// The group that a blob was stored under.
pub fn group_of(name: &str) -> &str {
    name.split_once('.').map_or(name, |(group, _)| group)
}

/// Whether a blob's last chunk exists. A power loss removes a stream's newest messages, so this
/// shows whether the blob has survived one.
pub async fn has_last_chunk(bus: &dyn Bus, name: &str) -> BusResult<bool> {
    let count = name.rsplit('.').next().and_then(|count| count.parse::<u32>().ok());
    let subject = format!("{STREAM}.{name}.{}", count.unwrap_or(0).saturating_sub(1));
    Ok(retry_while_unavailable(|| bus.last(&subject)).await?.is_some())
}

/// Removes one blob. The name goes into a subject filter, so it must be one that [`find`] has
/// accepted, which has no wildcards.
pub async fn remove(bus: &dyn Bus, name: &str) -> BusResult<()> {
    remove_all(bus, &format!("{STREAM}.{name}.*")).await
}

/// Removes every blob in the group of the blob `name`.
pub async fn remove_group(bus: &dyn Bus, name: &str) -> BusResult<()> {
    remove_all(bus, &format!("{STREAM}.{}.>", group_of(name))).await
}

impl StoredBlob {
    /// Sets the blob's metadata, which is stored after the content in the same stream, so a
    /// power loss never leaves metadata without its content.
    pub async fn attach_metadata(&self, bus: &dyn Bus, metadata: Bytes) -> BusResult<()> {
        let subject = format!("{STREAM}.{}.{METADATA_TOKEN}", self.name);
        let headers = Headers::new();
        let append = || async {
            let after = bus.last(&subject).await?.map_or(0, |last| last.sequence);
            match bus.append(&subject, after, &headers, metadata.clone()).await {
                Err(BusError::Conflict) => Err(BusError::Unavailable(format!("{subject} is busy"))),
                stored => Ok((after, stored?)),
            }
        };
        match retry_while_unavailable(append).await? {
            (0, _) => Ok(()),
            (_, sequence) => retry_while_unavailable(|| bus.trim(&subject, sequence)).await,
        }
    }

    /// Removes the blobs of the same group that were stored before this one.
    pub async fn remove_older(&self, bus: &dyn Bus) -> BusResult<()> {
        let filter = format!("{STREAM}.{}.>", self.group);
        retry_while_unavailable(|| bus.trim(&filter, self.first_sequence)).await
    }
}
