//! Stores and loads one partition's checkpoint: a key-value entry, plus a blob for a large state.

use std::io::{Read, Write};
use std::sync::Arc;

use bytes::Bytes;
use lz4_flex::frame::{FrameDecoder, FrameEncoder};
use portent_bus::{Bus, BusError, BusResult, KvEntry, blob, retry_while_unavailable};
use portent_proto::state::v1::checkpoint::State;
use portent_proto::state::v1::{Checkpoint, Cursor};
use prost::Message;

use crate::platform::Platform;

/// The checkpoint's format version, which keeps an earlier release from misreading a state. Stages
/// are not told the version, and a backup does not keep it: a stage recognises an older state by
/// the fields that it has.
const FORMAT: u32 = 2;

/// The largest state that is stored in the key-value entry itself. A larger one is compressed and
/// stored as a blob.
const MAX_INLINE_BYTES: usize = 32 << 10;

/// The place on the bus where one partition's checkpoint is kept.
pub(crate) struct CheckpointStorage {
    bus: Arc<dyn Bus>,
    /// The name of the partition's blob group, `STAGE-PARTITION`.
    name: String,
    entry: KvEntry,
    /// The checkpoint as last read, without its state once that has been [taken](Self::take_state).
    /// Callers edit it, for example its cursor, before [`Self::store`] writes it.
    pub(crate) stored: Checkpoint,
    /// Whether blobs of earlier checkpoints may still exist, and so need to be removed.
    may_have_blobs: bool,
    /// The name of the blob that held the state when it was last taken or stored.
    blob: Option<String>,
}

/// The key of the entry that holds a partition's checkpoint.
pub(crate) fn key_of(stage: &str, partition: u32) -> String {
    format!("checkpoint.{stage}.{partition}")
}

/// Orders checkpoints from oldest to newest.
fn sort_key(checkpoint: &Checkpoint) -> (u64, u64) {
    checkpoint.cursor.as_ref().map_or((0, 0), |cursor| (cursor.serial, cursor.sequence))
}

/// Decodes a stored checkpoint. Returns `None` if the bytes are malformed, and an error if the
/// format is too new.
fn decode(stored: Bytes) -> BusResult<Option<Checkpoint>> {
    match Checkpoint::decode(stored).ok() {
        Some(Checkpoint { format, .. }) if format > FORMAT => Err(BusError::Refused(format!(
            "the checkpoint has format {format}, and this release reads up to {FORMAT}"
        ))),
        checkpoint => Ok(checkpoint),
    }
}

impl CheckpointStorage {
    pub(super) fn new(platform: &Platform, stage: &str, partition: u32) -> Self {
        Self {
            bus: platform.bus().clone(),
            name: format!("{stage}-{partition}"),
            entry: platform.kv_entry(&key_of(stage, partition)),
            stored: Checkpoint::default(),
            may_have_blobs: true,
            blob: None,
        }
    }

    /// Reads a partition's checkpoint without claiming the partition. Fails if it is undecodable.
    pub(crate) async fn open(platform: &Platform, stage: &str, partition: u32) -> BusResult<Self> {
        let mut storage = Self::new(platform, stage, partition);
        storage.stored =
            storage.read().await?.ok_or_else(|| damaged_checkpoint("it cannot be decoded"))?;
        Ok(storage)
    }

    /// Reads the checkpoint from the key-value entry. Returns an empty checkpoint if the entry is
    /// missing, and `None` if it cannot be decoded.
    async fn read(&mut self) -> BusResult<Option<Checkpoint>> {
        decode(self.entry.read().await?.unwrap_or_default())
    }

    pub(crate) fn cursor(&self) -> Cursor {
        self.stored.cursor.clone().unwrap_or_default()
    }

    /// Takes the stage's saved state out of the checkpoint. Empty if there is none.
    pub(crate) async fn take_state(&mut self) -> BusResult<Bytes> {
        match self.stored.state.take() {
            None => Ok(Bytes::new()),
            Some(State::Inline(state)) => Ok(state),
            Some(State::Blob(name)) => {
                let state = decompress(&blob::get(&*self.bus, &name).await?)?;
                self.blob = Some(name);
                Ok(state)
            }
        }
    }

    /// Claims the partition for a new owner. Returns the state of the latest complete checkpoint,
    /// or `None` if all are lost. A power loss may have reverted the entry and the blobs to
    /// different moments, so the copy of the checkpoint that is attached to the last blob is
    /// considered too.
    pub(super) async fn recover(&mut self) -> BusResult<Option<Bytes>> {
        'reading: loop {
            let in_entry = self.read().await?;
            let metadata = blob::last_metadata(&*self.bus, &self.name).await?;
            let in_blob = metadata.map(decode).transpose()?.flatten();
            let mut candidates = Vec::from_iter(in_blob.into_iter().chain(in_entry.clone()));
            candidates.sort_by_key(sort_key);
            while let Some(checkpoint) = candidates.pop() {
                let starts = checkpoint.starts.saturating_add(1);
                self.stored = Checkpoint { format: FORMAT, starts, ..checkpoint };
                let claim = self.stored.encode_to_vec();
                let Ok(state) = self.take_state().await else { continue };
                // Claim the partition by rewriting its entry. Writing the current format version
                // also keeps out an earlier release, which would misread this release's output.
                match self.entry.write(claim.into()).await {
                    Ok(()) | Err(BusError::Full(_)) => {}
                    Err(BusError::Conflict) => continue 'reading,
                    Err(error) => return Err(error),
                }
                return Ok(Some(state));
            }
            // No complete checkpoint was found. The previous owner may have just replaced it, so
            // give up only if the entry is unchanged.
            if self.read().await? == in_entry {
                self.stored = Checkpoint::default();
                return Ok(None);
            }
        }
    }

    /// Stores a checkpoint made of `state` and `self.stored`, and removes the blobs of earlier
    /// ones. Fails if a stream is full, or another process has written the entry meanwhile.
    pub(crate) async fn store(&mut self, state: Bytes) -> anyhow::Result<()> {
        let mut checkpoint = Checkpoint { format: FORMAT, starts: 0, ..self.stored.clone() };
        if state.len() <= MAX_INLINE_BYTES {
            checkpoint.state = Some(State::Inline(state));
            return Ok(self.store_inline(checkpoint).await?);
        }
        let compressed = tokio::task::spawn_blocking(move || compress(&state)).await??;
        // Check for space first: a partial blob would keep other partitions from storing their
        // checkpoints.
        let usage = retry_while_unavailable(|| self.bus.usage(blob::STREAM)).await?;
        if usage.bytes + compressed.len() as u64 > usage.max_bytes {
            return Err(BusError::Full(blob::STREAM.to_owned()).into());
        }
        self.may_have_blobs = true;
        let blob = blob::put(&*self.bus, &self.name, &compressed).await?;
        checkpoint.state = Some(State::Blob(blob.name.clone()));
        let checkpoint = Bytes::from(checkpoint.encode_to_vec());
        blob.attach_metadata(&*self.bus, checkpoint.clone()).await?;
        self.entry.write(checkpoint).await?;
        self.blob = Some(blob.name.clone());
        Ok(blob.remove_older(&*self.bus).await?)
    }

    /// As [`Self::store`], for a state that needs no blob.
    async fn store_inline(&mut self, checkpoint: Checkpoint) -> BusResult<()> {
        let blobs = format!("{}.{}.>", blob::STREAM, self.name);
        let stale = match self.may_have_blobs {
            true => retry_while_unavailable(|| self.bus.last(&blobs)).await?,
            false => None,
        };
        self.entry.write(checkpoint.encode_to_vec().into()).await?;
        if let Some(last) = stale {
            retry_while_unavailable(|| self.bus.trim(&blobs, last.sequence + 1)).await?;
        }
        (self.may_have_blobs, self.blob) = (false, None);
        Ok(())
    }

    /// Reads the entry again. Returns `true` if it is older than `self.stored` or damaged, in which
    /// case the caller may overwrite it: NATS has lost the latest checkpoint, or another NATS
    /// client has written there.
    pub(super) async fn entry_is_outdated(&mut self) -> BusResult<bool> {
        Ok(self.read().await?.is_none_or(|other| sort_key(&other) < sort_key(&self.stored)))
    }

    /// Whether NATS has lost the checkpoint's blob.
    pub(super) async fn lacks_blob(&self) -> BusResult<bool> {
        let Some(name) = &self.blob else { return Ok(false) };
        Ok(!blob::has_last_chunk(&*self.bus, name).await?)
    }

    /// Removes the blobs that an unfinished checkpoint has left.
    pub(super) async fn remove_unfinished_blobs(&mut self) -> BusResult<()> {
        let in_entry = self.read().await?.and_then(|checkpoint| checkpoint.state);
        let kept = match &in_entry {
            Some(State::Blob(name)) => Some(name.as_str()),
            _ => None,
        };
        blob::remove_newer(&*self.bus, &self.name, kept).await
    }
}

/// Compresses a state. When a partition moves to another replica, its state is written to NATS and
/// read back, so compressing saves time.
pub(crate) fn compress(state: &[u8]) -> anyhow::Result<Bytes> {
    let mut encoder = FrameEncoder::new(Vec::new());
    encoder.write_all(state)?;
    Ok(encoder.finish()?.into())
}

pub(crate) fn decompress(compressed: &[u8]) -> BusResult<Bytes> {
    let mut state = Vec::new();
    FrameDecoder::new(compressed).read_to_end(&mut state).map_err(damaged_checkpoint)?;
    Ok(state.into())
}

fn damaged_checkpoint(cause: impl std::fmt::Display) -> BusError {
    BusError::Refused(format!("a checkpoint is damaged: {cause}"))
}

// These methods read checkpoints without owning their partitions.
impl Platform {
    /// The state that a stage's partition last [saved](crate::Stage::save). Empty if there is none.
    pub async fn saved_state(&self, stage: &str, partition: u32) -> BusResult<Bytes> {
        Ok(self.checkpoint(stage, partition).await?.1)
    }

    /// When the last message covered by a partition's checkpoint was stored, or 0 if there is none.
    pub async fn saved_until_ms(&self, stage: &str, partition: u32) -> BusResult<i64> {
        let cursor = CheckpointStorage::open(self, stage, partition).await?.cursor();
        Ok(cursor.subjects.values().map(|last| last.stored_ms).max().unwrap_or_default())
    }

    /// The input cursor and the saved state in a partition's checkpoint.
    pub(crate) async fn checkpoint(
        &self,
        stage: &str,
        partition: u32,
    ) -> BusResult<(Cursor, Bytes)> {
        let mut tried = None;
        loop {
            let mut storage = CheckpointStorage::open(self, stage, partition).await?;
            let state = storage.stored.state.clone();
            match storage.take_state().await {
                // A newer checkpoint may have removed the blob meanwhile, so read again.
                Err(_) if tried != state => tried = state,
                found => return Ok((storage.cursor(), found?)),
            }
        }
    }
}
