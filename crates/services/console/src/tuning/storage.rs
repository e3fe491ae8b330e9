//! Stores data sets, jobs and marks as key-value entries, with their large parts in blobs.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::TryStreamExt;
use portent_bus::{BusError, KvEntry, blob, retry_while_unavailable};
use portent_runtime::Platform;
use prost::Message;
use tonic::{Result, Status};

use crate::status::with_timeout;

fn decode<T: Message + Default>(stored: Bytes) -> Result<T> {
    T::decode(stored).map_err(|error| Status::data_loss(format!("a record is damaged: {error}")))
}

/// The latest entry on each subject that matches `filter`.
pub(super) async fn all<T: Message + Default>(platform: &Platform, filter: &str) -> Result<Vec<T>> {
    let read = async {
        let last = retry_while_unavailable(|| platform.bus().last(filter)).await?;
        let end = last.map_or(0, |last| last.sequence);
        let mut messages = platform.bus().read(filter, Default::default());
        let mut latest = BTreeMap::new();
        let mut reached = 0;
        while reached < end
            && let Some(message) = messages.try_next().await?
        {
            reached = message.sequence;
            latest.insert(message.subject, message.payload);
        }
        Ok(latest)
    };
    with_timeout(read).await?.into_values().map(decode).collect()
}

/// The latest entry on one subject. `None` if it has none.
pub(super) async fn find<T: Message + Default>(
    platform: &Platform,
    subject: &str,
) -> Result<Option<T>> {
    let last = with_timeout(retry_while_unavailable(|| platform.bus().last(subject))).await?;
    last.map(|last| decode(last.payload)).transpose()
}

/// Replaces an entry with what `change` makes of it, retrying if another writer gets there first.
pub(super) async fn update<T: Message + Default>(
    platform: &Platform,
    subject: String,
    change: impl Fn(Option<T>) -> Result<T>,
) -> Result<T> {
    let mut entry = KvEntry::new(platform.bus().clone(), subject);
    loop {
        let changed = change(with_timeout(entry.read()).await?.map(decode).transpose()?)?;
        let write = async {
            match entry.write(changed.encode_to_vec().into()).await {
                Err(BusError::Conflict) => Ok(false),
                other => other.map(|()| true),
            }
        };
        if with_timeout(write).await? {
            return Ok(changed);
        }
    }
}

/// Stores a blob in a new, randomly named group, and returns the blob's name. Fails if the stream
/// `blobs` would be over half full: the rest is reserved for checkpoints, which alarms depend on.
pub(super) async fn put_blob(platform: &Platform, content: &Bytes) -> Result<String> {
    let usage =
        with_timeout(retry_while_unavailable(|| platform.bus().usage(blob::STREAM))).await?;
    if usage.bytes + content.len() as u64 > usage.max_bytes / 2 {
        return Err(Status::resource_exhausted("there is no room for that; remove a data set"));
    }
    let group = format!("tuning-{:016x}", fastrand::u64(..));
    Ok(with_timeout(blob::put(&**platform.bus(), &group, content)).await?.name)
}

pub(super) async fn get_blob<T: Message + Default>(platform: &Platform, name: &str) -> Result<T> {
    decode(with_timeout(blob::get(&**platform.bus(), name)).await?)
}

/// Removes the named blob and the others in its group (see [`put_blob`]), such as a job's input and
/// its result.
pub(super) async fn remove_blobs(platform: &Platform, name: &str) -> Result<()> {
    with_timeout(blob::remove_group(&**platform.bus(), name)).await
}

/// Removes an entry and its blobs.
pub(super) async fn remove(platform: &Platform, subject: &str, blob: &str) -> Result<()> {
    remove_blobs(platform, blob).await?;
    remove_entry(platform, subject).await
}

pub(super) async fn remove_entry(platform: &Platform, subject: &str) -> Result<()> {
    with_timeout(portent_bus::remove_all(&**platform.bus(), subject)).await
}
