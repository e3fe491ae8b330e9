//! Runs one partition of a stage: reads its input, passes each message to the stage, writes the
//! output, and takes periodic checkpoints.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context as _, Result};
use bytes::Bytes;
use portent_bus::now_ms;
use portent_proto::reading::v1::Loss;
use portent_proto::state::v1::{Checkpoint, Cursor, SubjectCursor};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

use super::checkpoint_storage::CheckpointStorage;
use super::checkpointer::{Checkpointer, StageSnapshot};
use super::{Outbox, PartitionInfo, Stage, StageSpec};
use crate::components::partitions_of;
use crate::health::{HealthCondition, INCIDENT_PERIOD, Indicator};
use crate::lease::Lease;
use crate::log::{Entry, Position, Provenance, ReadOutcome, Reader, Writers};
use crate::platform::Platform;
use crate::status::PartitionStats;
use crate::streams::{
    CHANGE_WRITER, IDLE_WRITER_TIMEOUT, MATCHES, READINGS, RetentionPolicy, STATE, Stream,
};
use crate::telemetry::{PartitionMetrics, Span};

/// Large checkpoints are taken less often, to write about this many bytes a second.
const CHECKPOINT_BYTES_PER_SECOND: f64 = 500e3;
/// The shortest and the longest time between checkpoints, unless the input stream is nearly full.
const CHECKPOINT_INTERVALS: (Duration, Duration) =
    (Duration::from_secs(5), Duration::from_secs(30));

/// Replaces [`CHECKPOINT_BYTES_PER_SECOND`] while the input stream is nearly full, so that input
/// can be trimmed sooner. A higher rate would keep the stage from catching up.
const URGENT_BYTES_PER_SECOND: f64 = 8.0 * CHECKPOINT_BYTES_PER_SECOND;

/// A state larger than this is serialised on a blocking thread. Serialising this much takes a
/// fraction of a millisecond.
const LARGE_STATE_BYTES: usize = 32 << 10;

/// How often a partition checks its writers, and whether a checkpoint is due.
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_millis(500);

/// A partition that starts this many times from one checkpoint is assumed to crash on its input.
const CRASH_LOOP_STARTS: u32 = 4;

/// A write that has been failing for this long is reported.
const REPORT_BLOCKED_AFTER: Duration = Duration::from_secs(10);

/// The state that all partitions of one stage share within this process.
pub(super) struct StageContext {
    pub(super) platform: Platform,
    pub(super) spec: StageSpec,
    /// The stream that the stage reads.
    pub(super) stream: Stream,
    /// The fraction of the input stream's size limit that is in use.
    fill: watch::Receiver<f64>,
}

impl StageContext {
    pub(super) fn new(platform: Platform, spec: StageSpec) -> Result<Self> {
        let stream =
            Stream::of_subject(&(spec.input)(0)).context("a stage reads no known stream")?;
        Ok(Self { fill: platform.watch_fill(stream), platform, spec, stream })
    }

    /// Whether the input stream is over half full, so that processed input is trimmed early.
    pub(super) fn is_over_half_full(&self) -> bool {
        self.stream.has_backpressure() && *self.fill.borrow() > 0.5
    }

    /// Whether the input stream is over three quarters full, so that checkpoints and trimming
    /// become urgent.
    pub(super) fn is_nearly_full(&self) -> bool {
        *self.fill.borrow() > 0.75
    }

    /// Opens a partition's stage, and returns it with the size of its state. If the checkpoint is
    /// lost, reports the loss and starts afresh on the input that is left.
    async fn open(
        &self,
        number: u32,
        storage: &mut CheckpointStorage,
    ) -> Result<(Box<dyn Stage>, usize)> {
        let open = |state| (self.spec.open)(self.platform.partition_info(number), state);
        let problem = match storage.recover().await?.map(|state| (state.len(), open(state))) {
            Some((bytes, Ok(stage))) => return Ok((stage, bytes)),
            Some((_, Err(error))) if !self.platform.accept_gaps => {
                let hint = "cannot restore the checkpoint, which --accept-gaps would discard";
                return Err(error.context(hint));
            }
            Some((_, Err(error))) => format!("is unusable ({error:#})"),
            None => "is missing or damaged".to_owned(),
        };
        let symptom =
            format!("the checkpoint of partition {number} {problem}, with its windows and alarms");
        let loss = self.platform.possible_loss(STATE.name, 0);
        self.platform.report_loss(self.spec.name, &symptom, loss).await?;
        storage.stored = Checkpoint::default();
        Ok((open(Bytes::new())?, 0))
    }

    /// Lets a stage that keeps crashing look ahead in its input for a fix, such as a rule's
    /// removal. Applying a fix early changes the stage's output, and the writers may drop some of
    /// the new output as repeats, so a possible loss is reported.
    async fn recover_from_crash_loop(
        &self,
        number: u32,
        stage: &mut dyn Stage,
        cursor: Cursor,
    ) -> Result<()> {
        let filter = (self.spec.input)(number);
        let end = self.platform.end_of(&filter).await?;
        let mut reader = self.platform.read(&filter, cursor);
        let mut first_ms = None;
        let mut has_remedy = false;
        while reader.cursor().sequence < end {
            let ReadOutcome::Entry(entry) = reader.read().await? else { break };
            first_ms.get_or_insert(entry.provenance.arrival_ms.unwrap_or(entry.stored_ms));
            let Some(is_remedy) = stage.scan_for_remedy(entry.payload) else { break };
            has_remedy |= is_remedy;
        }
        let Some(first_ms) = first_ms.filter(|_| has_remedy) else { return Ok(()) };
        let symptom = format!(
            "partition {number} kept crashing, so it removed a rule set before the input that was waiting"
        );
        let loss = self.platform.possible_loss(MATCHES.name, first_ms);
        Ok(self.platform.report_loss(self.spec.name, &symptom, loss).await?)
    }
}

/// A partition's stage, with its reader and writers.
struct RunningPartition {
    number: u32,
    stage: Box<dyn Stage>,
    reader: Reader,
    writers: Writers,
    outbox: Outbox,
    metrics: PartitionMetrics,
    stats: PartitionStats,
    /// Raised while the partition cannot store its output.
    blocked: Indicator,
    /// The last time at which none of the partition's output writers was failing.
    last_unblocked: Instant,
    /// Whether a new checkpoint is needed, usually because input has been read since the last.
    is_dirty: bool,
    /// Whether the state was over [`LARGE_STATE_BYTES`] at the last checkpoint.
    is_large: bool,
    next_checkpoint: Instant,
    /// When the next checkpoint is due if the input stream is nearly full.
    next_urgent_checkpoint: Instant,
}

/// Runs one partition from its checkpoint until it is asked to stop, and then checkpoints it.
async fn run(context: Arc<StageContext>, number: u32, lease: Lease) -> Result<()> {
    let context = &context;
    let StageContext { platform, spec, .. } = &**context;
    let mut storage = CheckpointStorage::new(platform, spec.name, number);
    let (mut stage, state_bytes) = context.open(number, &mut storage).await?;
    if storage.stored.starts >= CRASH_LOOP_STARTS {
        context.recover_from_crash_loop(number, &mut *stage, storage.cursor()).await?;
    }
    let metrics = PartitionMetrics::new(spec.name, number);
    metrics.record_state(state_bytes);
    let mut writers = Writers::new(platform.bus().clone(), lease.clone());
    for (subject, stored) in &storage.stored.outputs {
        writers.resume(subject, (*stored).into());
    }
    let subject = format!("{} {number}", spec.name);
    let mut partition = RunningPartition {
        number,
        is_large: state_bytes > LARGE_STATE_BYTES,
        stage,
        // If the partition has already been started from this checkpoint, take a new one even
        // without input. That resets `starts`, the count that is used to detect a crash loop.
        is_dirty: storage.stored.starts > 1,
        reader: platform.read(&(spec.input)(number), storage.cursor()).expect_whole_log(),
        writers,
        outbox: Outbox::of(spec.name, number),
        metrics,
        stats: platform.stats.partition(spec.name, number),
        blocked: platform.health.indicator(HealthCondition::Lagging, subject),
        last_unblocked: Instant::now(),
        // Jitter, so that partitions that start together do not all checkpoint together.
        next_checkpoint: Instant::now() + CHECKPOINT_INTERVALS.0.mul_f64(fastrand::f64()),
        next_urgent_checkpoint: Instant::now(),
    };
    tracing::info!(
        stage = spec.name,
        partition = number,
        from = storage.cursor().sequence,
        "running"
    );

    let (snapshots, queue) = mpsc::channel(1);
    let checkpointer = Checkpointer::new(context.clone(), number, storage, lease.clone());
    let wants_snapshot = checkpointer.wants_snapshot.clone();
    let mut checkpointer = AbortOnDropHandle::new(tokio::spawn(checkpointer.run(queue)));
    let mut housekeeping = tokio::time::interval(HOUSEKEEPING_INTERVAL);
    housekeeping.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            () = lease.stop_requested() => break,
            result = &mut checkpointer => return result?,
            _ = housekeeping.tick() => {
                partition.check_writers();
                partition.is_dirty |= wants_snapshot.swap(false, Ordering::Relaxed);
                let is_due = platform.is_draining || Instant::now() >= partition.checkpoint_due(context);
                if is_due && partition.is_dirty && let Ok(permit) = snapshots.try_reserve() {
                    let snapshot;
                    (partition, snapshot) = partition.take_snapshot(context).await?;
                    permit.send(snapshot);
                }
            }
            outcome = partition.reader.read() => match outcome? {
                ReadOutcome::Entry(entry) => partition.process(context, entry).await?,
                ReadOutcome::BookmarkLost { since_ms } => partition.handle_lost_bookmark(context, since_ms).await?,
            },
        }
    }
    if partition.is_dirty {
        // Sending fails only if the checkpointer has failed. Its error is returned below.
        _ = snapshots.send(partition.take_snapshot(context).await?.1).await;
    }
    drop(snapshots);
    checkpointer.await?
}

impl RunningPartition {
    async fn process(&mut self, context: &StageContext, entry: Entry) -> Result<()> {
        let Entry { serial, follows_gap, ref subject, .. } = entry;
        self.is_dirty = true;
        self.stats.begin_message(&entry);
        if follows_gap {
            self.metrics.count_gap();
            let (stream, from_ms) = (context.stream.name.to_owned(), entry.previous_ms);
            let loss = Loss { stream, from_ms, to_ms: entry.stored_ms, is_certain: true };
            let symptom = format!("messages on {subject} had gone before they were processed");
            context.platform.report_loss(context.spec.name, &symptom, loss).await?;
        }

        let mut span = Span::child_of(entry.provenance.trace.as_ref(), context.spec.name);
        span.set("messaging.destination.name", subject.clone());
        let stage = (context.spec.name, &mut *self.stage);
        let items = self.outbox.run_handler(stage, &entry, context.platform.id_base)?;
        self.metrics.record_message(&entry, items);
        let provenance = Provenance { trace: span.trace(), ..entry.provenance };
        drop(span);
        for (condition, subject, text) in self.outbox.drain_conditions() {
            context.platform.health().raise_for(condition, subject, text, INCIDENT_PERIOD);
        }

        for (part, (subject, payload)) in (0..).zip(self.outbox.drain()) {
            let position = Position { input: serial, part };
            self.writers.writer(&subject).write(position, payload, provenance.clone()).await;
        }
        self.stats.end_message(&entry, items);
        // While more input is waiting, yield, so that lease renewals and other partitions can run.
        if entry.pending > 0 {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn checkpoint_due(&self, context: &StageContext) -> Instant {
        let is_urgent = context.stream.has_backpressure() && context.is_nearly_full();
        if is_urgent { self.next_urgent_checkpoint } else { self.next_checkpoint }
    }

    /// Handles the loss of the last message read from the input stream. Schedules a checkpoint at
    /// once, and reports a possible loss unless the stream's messages normally expire.
    async fn handle_lost_bookmark(&mut self, context: &StageContext, since_ms: i64) -> Result<()> {
        // Checkpoint at once: with input lost, a replay could not rebuild the present state.
        (self.is_dirty, self.next_checkpoint) = (true, Instant::now());
        let Stream { name, retention, .. } = context.stream;
        if matches!(retention, RetentionPolicy::For(_)) {
            return Ok(());
        }
        let number = self.number;
        let symptom = format!(
            "the stream `{name}` has lost the last message that partition {number} had read"
        );
        let loss = context.platform.possible_loss(name, since_ms);
        Ok(context.platform.report_loss(context.spec.name, &symptom, loss).await?)
    }

    /// Raises a health condition while a write has been failing for [`REPORT_BLOCKED_AFTER`].
    fn check_writers(&mut self) {
        let error = self.writers.last_error();
        if error.is_none() {
            self.last_unblocked = Instant::now();
        }
        let lasting = error.filter(|_| self.last_unblocked.elapsed() > REPORT_BLOCKED_AFTER);
        self.blocked.set(lasting.map(|error| format!("cannot store its output: {error}")));
    }

    /// Saves the stage's state. A large state is saved on a blocking thread, so as not to hold up
    /// other partitions.
    async fn take_snapshot(mut self, context: &StageContext) -> Result<(Self, StageSnapshot)> {
        let stage = self.stage;
        let save = move || (stage.save(), stage);
        let state;
        (state, self.stage) =
            if self.is_large { tokio::task::spawn_blocking(save).await? } else { save() };
        let snapshot = self.snapshot_of(state.into(), context);
        Ok((self, snapshot))
    }

    /// Bundles saved state with the cursor and pending output, and schedules the next checkpoint.
    /// Also removes the subjects of long-idle ingest processes from the cursor.
    fn snapshot_of(&mut self, state: Bytes, context: &StageContext) -> StageSnapshot {
        self.metrics.record_state(state.len());
        self.is_large = state.len() > LARGE_STATE_BYTES;
        self.is_dirty = false;
        let (shortest, longest) = CHECKPOINT_INTERVALS;
        let at_rate =
            |bytes_per_second| Duration::from_secs_f64(state.len() as f64 / bytes_per_second);
        let now = Instant::now();
        self.next_checkpoint = now + at_rate(CHECKPOINT_BYTES_PER_SECOND).clamp(shortest, longest);
        self.next_urgent_checkpoint = now + at_rate(URGENT_BYTES_PER_SECOND).min(shortest);
        let is_of_ingest = context.stream.name == READINGS.name;
        let idle_since_ms = now_ms() - IDLE_WRITER_TIMEOUT.as_millis() as i64;
        let is_over = |subject: &str, last: &SubjectCursor| {
            is_of_ingest && !subject.ends_with(CHANGE_WRITER) && last.stored_ms < idle_since_ms
        };
        let forgotten = self.reader.forget(is_over);
        let positions = self.writers.positions().map(|(subject, at)| (subject.clone(), at.into()));
        let (cursor, positions) = (self.reader.cursor().clone(), positions.collect());
        StageSnapshot { cursor, state, outputs: self.writers.barriers(), positions, forgotten }
    }
}

impl Platform {
    /// Runs the partitions of a stage that this replica leases, until shutdown.
    pub async fn run_stage(&self, spec: StageSpec) -> Result<()> {
        let context = Arc::new(StageContext::new(self.clone(), spec)?);
        let partitions = partitions_of(spec.name, self.partitions());
        let job = move |partition, lease| run(context.clone(), partition, lease);
        self.run_leased(spec.name, partitions, job).await
    }

    pub(crate) fn partition_info(&self, partition: u32) -> PartitionInfo {
        let installation = self.installation().to_owned();
        PartitionInfo { installation, partition, partitions: self.partitions() }
    }
}
