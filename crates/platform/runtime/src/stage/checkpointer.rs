//! Stores one partition's checkpoints, and trims the input that they cover.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result};
use bytes::Bytes;
use portent_bus::{BusError, now_ms, retry_while_unavailable};
use portent_proto::state::v1::{Checkpoint, Cursor, Position, SubjectCursor};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use super::checkpoint_storage::CheckpointStorage;
use super::partition::StageContext;
use crate::health::{HealthCondition, Indicator};
use crate::lease::Lease;
use crate::log::{WriteBarrier, bookmark_of};
use crate::streams::RetentionPolicy;

/// How soon to retry a snapshot that did not fit in its stream, if no newer snapshot comes.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// How often an idle partition checks whether its input should be trimmed.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

/// How often an idle partition checks that its checkpoint's blob still exists.
const BLOB_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// An input stream that is over half full is trimmed by `1 / TRIM_DIVISOR` of its processed
/// messages at a time. Large trims are slow, as nats-server reads every message that it purges by
/// subject, and the stream accepts no writes meanwhile.
const TRIM_DIVISOR: u64 = 32;

/// A stage's saved state, with the input position that it reflects. Storing it makes a checkpoint.
pub(super) struct StageSnapshot {
    pub(super) cursor: Cursor,
    pub(super) state: Bytes,
    /// Barriers that complete once all output up to this state is stored. The snapshot must not
    /// become a checkpoint before then, or a crash could lose that output.
    pub(super) outputs: Vec<WriteBarrier>,
    /// For each output subject, the position of the last output up to this state.
    pub(super) positions: BTreeMap<String, Position>,
    /// The subjects of long-idle ingest processes, which were removed from the cursor. All their
    /// messages can be trimmed once this snapshot is stored.
    pub(super) forgotten: Vec<(String, SubjectCursor)>,
}

/// The background task that turns one partition's snapshots into checkpoints.
pub(super) struct Checkpointer {
    context: Arc<StageContext>,
    storage: CheckpointStorage,
    lease: Lease,
    /// For each subject, the sequence below which messages have been trimmed.
    trimmed: HashMap<String, u64>,
    /// Raised while a full stream keeps checkpoints from being stored.
    failing: Indicator,
    /// Set when NATS has lost the checkpoint's blob, to ask the partition for a new snapshot even
    /// if it has read nothing new.
    pub(super) wants_snapshot: Arc<AtomicBool>,
}

impl Checkpointer {
    pub(super) fn new(
        context: Arc<StageContext>,
        partition: u32,
        storage: CheckpointStorage,
        lease: Lease,
    ) -> Self {
        let subject = format!("{} {partition}", context.spec.name);
        let failing =
            context.platform.health.indicator(HealthCondition::CheckpointFailing, subject);
        let wants_snapshot = Arc::default();
        Self { context, storage, lease, trimmed: HashMap::new(), failing, wants_snapshot }
    }

    /// Stores snapshots until the queue closes. A snapshot that does not fit in its stream is
    /// retried later, while the stage keeps running.
    pub(super) async fn run(mut self, mut queue: mpsc::Receiver<StageSnapshot>) -> Result<()> {
        let mut unstored: Option<(StageSnapshot, Instant)> = None;
        let mut blob_checked = Instant::now();
        loop {
            let snapshot = match timeout(TRIM_INTERVAL, queue.recv()).await {
                Ok(None) => return Ok(()),
                Ok(Some(newer)) => Some(newer),
                Err(_) => unstored.take_if(|(_, due)| *due <= Instant::now()).map(|(it, _)| it),
            };
            if let Some(mut snapshot) = snapshot {
                if let Some((older, _)) = unstored.take() {
                    snapshot.forgotten.extend(older.forgotten);
                }
                if !self.store(&mut snapshot).await.context("cannot checkpoint")? {
                    unstored = Some((snapshot, Instant::now() + RETRY_INTERVAL));
                }
                blob_checked = Instant::now();
            } else if blob_checked.elapsed() > BLOB_CHECK_INTERVAL {
                self.wants_snapshot.store(self.storage.lacks_blob().await?, Ordering::Relaxed);
                blob_checked = Instant::now();
            }
            if !queue.is_closed() {
                self.trim().await?;
            }
        }
    }

    /// Waits for a snapshot's output, stores the snapshot, and trims its forgotten subjects.
    /// Returns `false` if the stream is full, and the caller should retry later.
    async fn store(&mut self, snapshot: &mut StageSnapshot) -> Result<bool> {
        for output in snapshot.outputs.drain(..) {
            output.wait().await?;
        }
        let stored_cursor = self.storage.stored.cursor.replace(snapshot.cursor.clone());
        self.storage.stored.outputs = snapshot.positions.clone();
        while let Err(error) = self.storage.store(snapshot.state.clone()).await {
            self.lease.wait_until_valid().await;
            match error.downcast_ref() {
                Some(BusError::Conflict) if self.storage.entry_is_outdated().await? => {}
                Some(BusError::Full(stream)) if !self.context.platform.is_draining => {
                    self.failing.set(Some(format!(
                        "cannot store a checkpoint of `{}`, as the stream `{stream}` is full: it \
                         goes on until its input is full too; remove data sets or large rules, or \
                         raise that limit",
                        self.context.spec.name
                    )));
                    self.storage.stored.cursor = stored_cursor;
                    self.storage.remove_unfinished_blobs().await?;
                    return Ok(false);
                }
                _ => return Err(error),
            }
        }
        self.failing.set(None);
        let bus = self.context.platform.bus();
        for (subject, last) in snapshot.forgotten.drain(..) {
            self.trimmed.remove(&subject);
            retry_while_unavailable(|| bus.trim(&subject, last.sequence + 1)).await?;
        }
        Ok(true)
    }

    /// Removes input that the checkpoint covers. Normally it trims up to `mark`, an earlier cursor
    /// that is renewed every half retention period, so between half and a whole period of input is
    /// kept. A stream that is over half full is trimmed towards the checkpoint's own cursor.
    async fn trim(&mut self) -> Result<()> {
        let RetentionPolicy::UntilProcessed(age) = self.context.stream.retention else {
            return Ok(());
        };
        let Checkpoint { cursor, mark, mark_time_ms, .. } = &mut self.storage.stored;
        let until = if self.context.is_over_half_full() {
            cursor.clone()
        } else if now_ms() - *mark_time_ms > age.as_millis() as i64 / 2 {
            *mark_time_ms = now_ms();
            std::mem::replace(mark, cursor.clone())
        } else {
            None
        };
        // A stream that is over half full is trimmed early, but the console still reads processed
        // input, for plots and to capture data sets. So trim it gradually unless it is nearly full.
        let is_gradual = self.context.is_over_half_full() && !self.context.is_nearly_full();
        let Some(cursor) = until else { return Ok(()) };
        let bus = self.context.platform.bus();
        let stream = self.context.stream.name;
        // Keep each subject's last message: its writer's next compare-and-set needs that sequence.
        let trims = cursor.subjects.iter().filter_map(|(subject, last)| {
            let end = last.first_fragment.unwrap_or(last.sequence);
            let done = self.trimmed.get(subject).copied().filter(|done| *done <= end).unwrap_or(0);
            let divisor = if is_gradual { TRIM_DIVISOR } else { 1 };
            (done < end).then(|| (subject, done + (end - done).div_ceil(divisor)))
        });
        let trims = Vec::from_iter(trims);
        // Trim only if the cursor's last message still exists. After a power loss, NATS may have
        // reused the cursor's sequences for messages that are not yet processed.
        let has_bookmark = || bus.has_bookmark(stream, bookmark_of(&cursor));
        if trims.is_empty() || !retry_while_unavailable(has_bookmark).await? {
            return Ok(());
        }
        for (subject, until) in trims {
            retry_while_unavailable(|| bus.trim(subject, until)).await?;
            self.trimmed.insert(subject.clone(), until);
        }
        Ok(())
    }
}
