//! Stores one partition's checkpoints, and trims the input that they cover.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use lz4_flex::frame::{FrameDecoder, FrameEncoder};
use portent_bus::{Bus, BusError, Record, blob, now_ms, persist};
use portent_proto::state::v1::checkpoint::State;
use portent_proto::state::v1::{Checkpoint, Cursor, SubjectCursor};
use prost::Message;
use tokio::sync::mpsc;

use super::partition::Context;
use crate::Platform;
use crate::log::Stored;
use crate::streams::Keep;

/// It keeps an earlier release from reading a state that it would misunderstand. A stage is not
/// told it: a state shows its own age by the fields that it has, wherever it has been copied to.
const FORMAT: u32 = 2;

/// Larger states go into a blob, compressed.
const MAX_INLINE_BYTES: usize = 32 << 10;

/// How often an idle partition asks whether its input should be trimmed.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

/// What goes at a time from a crowded input is one in this many of its messages. nats-server reads
/// all that it purges by subject, and the stream takes no writes meanwhile.
const TRIMMED_ONE_IN: u64 = 32;

/// A stage's state after one message.
pub(super) struct Snapshot {
    pub(super) cursor: Cursor,
    pub(super) state: Bytes,
    /// Until this output has been stored, a successor must start from the checkpoint before.
    pub(super) outputs: Vec<Stored>,
    /// Subjects that have left the cursor.
    pub(super) forgotten: Vec<(String, SubjectCursor)>,
}

/// Where one partition's checkpoint is stored, and all of it but the state.
pub(crate) struct Shelf {
    bus: Arc<dyn Bus>,
    /// The stage and the partition, as one subject token.
    name: String,
    record: Record,
    pub(crate) stored: Checkpoint,
}

pub(crate) fn key_of(stage: &str, partition: u32) -> String {
    format!("checkpoint.{stage}.{partition}")
}

impl Shelf {
    /// Its `stored` has the state, or the name of its blob, until that is [taken](Self::take_state).
    pub(crate) async fn open(
        platform: &Platform,
        stage: &str,
        partition: u32,
    ) -> Result<Self, BusError> {
        let mut record = platform.record(&key_of(stage, partition));
        let stored =
            Checkpoint::decode(record.read().await?.unwrap_or_default()).map_err(damaged)?;
        if stored.format > FORMAT {
            return Err(BusError::Refused(format!(
                "the checkpoint has format {}, and this release reads up to {FORMAT}",
                stored.format
            )));
        }
        Ok(Self {
            bus: platform.bus().clone(),
            name: format!("{stage}-{partition}"),
            record,
            stored,
        })
    }

    pub(crate) fn cursor(&self) -> Cursor {
        self.stored.cursor.clone().unwrap_or_default()
    }

    /// What the stage had saved. Empty if nothing.
    pub(crate) async fn take_state(&mut self) -> Result<Bytes, BusError> {
        match self.stored.state.take() {
            None => Ok(Bytes::new()),
            Some(State::Inline(state)) => Ok(state),
            Some(State::Blob(name)) => decompress(&blob::get(&*self.bus, &name).await?),
        }
    }

    /// This fails if another owner has checkpointed since, so the position never goes back.
    pub(crate) async fn store(&mut self, cursor: Cursor, state: Bytes) -> anyhow::Result<()> {
        let blob = if state.len() > MAX_INLINE_BYTES {
            let whole = state.clone();
            let compressed = tokio::task::spawn_blocking(move || compress(&whole)).await??;
            Some(blob::put(&*self.bus, &self.name, &compressed).await?)
        } else {
            None
        };
        self.stored.format = FORMAT;
        self.stored.cursor = Some(cursor);
        let state =
            blob.as_ref().map_or(State::Inline(state), |blob| State::Blob(blob.name.clone()));
        let checkpoint = Checkpoint { state: Some(state), ..self.stored.clone() };
        self.record.write(checkpoint.encode_to_vec().into()).await?;
        if let Some(blob) = blob {
            blob.remove_older(&*self.bus).await?;
        }
        Ok(())
    }
}

pub(super) struct Keeper {
    context: Arc<Context>,
    shelf: Shelf,
    /// For each subject, the sequence below which it has been trimmed.
    trimmed: HashMap<String, u64>,
}

impl Keeper {
    /// Also returns the cursor and the state to go on from.
    pub(super) async fn load(
        context: Arc<Context>,
        partition: u32,
    ) -> anyhow::Result<(Self, Cursor, Bytes)> {
        let mut shelf = Shelf::open(&context.platform, context.spec.name, partition).await?;
        let (cursor, state) = (shelf.cursor(), shelf.take_state().await?);
        Ok((Self { context, shelf, trimmed: HashMap::new() }, cursor, state))
    }

    /// Stores snapshots until there are no more.
    pub(super) async fn run(mut self, mut queue: mpsc::Receiver<Snapshot>) -> anyhow::Result<()> {
        loop {
            match tokio::time::timeout(TRIM_INTERVAL, queue.recv()).await {
                Ok(None) => return Ok(()),
                Ok(Some(snapshot)) => self.store(snapshot).await.context("cannot checkpoint")?,
                Err(_) => {}
            }
            if !queue.is_closed() {
                self.trim().await?;
            }
        }
    }

    async fn store(&mut self, snapshot: Snapshot) -> anyhow::Result<()> {
        let Snapshot { cursor, state, outputs, forgotten } = snapshot;
        for output in outputs {
            output.wait().await?;
        }
        self.shelf.store(cursor, state).await?;
        let bus = self.context.platform.bus();
        for (subject, last) in forgotten {
            self.trimmed.remove(&subject);
            persist(|| bus.trim(&subject, last.sequence + 1)).await?;
        }
        Ok(())
    }

    /// The mark moves up twice in a stream's age, so what is kept is between half that and all of it.
    async fn trim(&mut self) -> anyhow::Result<()> {
        let Keep::UntilProcessed(age) = self.context.stream.keep else { return Ok(()) };
        let Checkpoint { cursor, mark, mark_time_ms, .. } = &mut self.shelf.stored;
        let until = if self.context.is_crowded() {
            cursor.clone()
        } else if now_ms() - *mark_time_ms > age.as_millis() as i64 / 2 {
            *mark_time_ms = now_ms();
            std::mem::replace(mark, cursor.clone())
        } else {
            None
        };
        // Plots and captures read what has been processed, so most is spared if it can be.
        let spares_most = self.context.is_crowded() && !self.context.is_nearly_full();
        // Each subject keeps its last message, which is its writer's fence.
        for (subject, last) in until.unwrap_or_default().subjects {
            let done = self.trimmed.get(&subject).copied().unwrap_or_default();
            if done < last.sequence {
                let share = if spares_most { TRIMMED_ONE_IN } else { 1 };
                let until = done + (last.sequence - done).div_ceil(share);
                persist(|| self.context.platform.bus().trim(&subject, until)).await?;
                self.trimmed.insert(subject, until);
            }
        }
        Ok(())
    }
}

/// A hand-over waits for the state to go through NATS twice, which takes longer than LZ4 does.
pub(crate) fn compress(state: &[u8]) -> anyhow::Result<Bytes> {
    let mut encoder = FrameEncoder::new(Vec::new());
    encoder.write_all(state)?;
    Ok(encoder.finish()?.into())
}

pub(crate) fn decompress(compressed: &[u8]) -> Result<Bytes, BusError> {
    let mut state = Vec::new();
    FrameDecoder::new(compressed).read_to_end(&mut state).map_err(damaged)?;
    Ok(state.into())
}

fn damaged(cause: impl std::fmt::Display) -> BusError {
    BusError::Refused(format!("a checkpoint is damaged: {cause}"))
}
