//! Drives one partition of a stage: read, handle, write, and now and then checkpoint.

use std::time::Duration;

use anyhow::{Context as _, bail};
use bytes::Bytes;
use portent_bus::now_ms;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, MissedTickBehavior};
use tokio_util::task::AbortOnDropHandle;

use super::checkpoint::{Keeper, Snapshot};
use super::{Outbox, Stage, StageSpec};
use crate::log::{Entry, Position, Provenance, Reader, Writers};
use crate::streams::{Keep, READINGS, Stream};
use crate::telemetry::{PartitionMetrics, Span};
use crate::vitals::PartitionVitals;
use crate::{Lease, Platform};

/// Checkpoints are further apart when they are large, so that they cost about this much.
const CHECKPOINT_BYTES_A_SECOND: f64 = 500e3;
const CHECKPOINT_INTERVALS: (Duration, Duration) =
    (Duration::from_secs(5), Duration::from_secs(30));

/// For input that is nearly full. Any more often, and they would keep the stage from catching up.
const HURRIED_BYTES_A_SECOND: f64 = 8.0 * CHECKPOINT_BYTES_A_SECOND;

/// Saving this much takes a fraction of a millisecond.
const LARGE_STATE_BYTES: usize = 32 << 10;

const HOUSEKEEPING_INTERVAL: Duration = Duration::from_millis(500);

/// Every ingest process writes to subjects of its own, which are forgotten this long after it.
const IDLE_WRITER_MS: i64 = 24 * 3_600_000;

/// What a stage's partitions share.
pub(super) struct Context {
    pub(super) platform: Platform,
    pub(super) spec: StageSpec,
    pub(super) stream: Stream,
    fill: watch::Receiver<f64>,
}

impl Context {
    pub(super) fn new(platform: Platform, spec: StageSpec) -> anyhow::Result<Self> {
        let stream = Stream::holding(&(spec.input)(0)).context("a stage reads no known stream")?;
        Ok(Self { fill: platform.watch_fill(stream), platform, spec, stream })
    }

    /// Whether the input should let go of what has been checkpointed.
    pub(super) fn is_crowded(&self) -> bool {
        self.stream.pushes_back() && *self.fill.borrow() > 0.5
    }

    pub(super) fn is_nearly_full(&self) -> bool {
        *self.fill.borrow() > 0.75
    }
}

struct Partition {
    stage: Box<dyn Stage>,
    reader: Reader,
    writers: Writers,
    outbox: Outbox,
    metrics: PartitionMetrics,
    vitals: PartitionVitals,
    /// The input's sequence at the last checkpoint.
    saved: u64,
    /// Whether the state was then.
    is_large: bool,
    next_checkpoint: Instant,
    next_hurried_checkpoint: Instant,
}

pub(super) async fn run(
    context: std::sync::Arc<Context>,
    number: u32,
    lease: Lease,
) -> anyhow::Result<()> {
    let context = &context;
    let Context { platform, spec, .. } = &**context;
    let (keeper, cursor, state) = Keeper::load(context.clone(), number).await?;
    let metrics = PartitionMetrics::new(spec.name, number);
    metrics.record_state(state.len());
    let mut partition = Partition {
        is_large: state.len() > LARGE_STATE_BYTES,
        stage: (spec.open)(platform.place(number), state)
            .context("cannot restore the checkpoint")?,
        saved: cursor.sequence,
        reader: platform.read(&(spec.input)(number), cursor),
        writers: Writers::new(platform.bus().clone(), lease.clone()),
        outbox: Outbox::of(spec.name, number),
        metrics,
        vitals: platform.vitals.partition(spec.name, number),
        // Partitions that start together should not all pause together.
        next_checkpoint: Instant::now() + CHECKPOINT_INTERVALS.0.mul_f64(fastrand::f64()),
        next_hurried_checkpoint: Instant::now(),
    };
    tracing::info!(stage = spec.name, partition = number, from = partition.saved, "running");

    let (snapshots, queue) = mpsc::channel(1);
    let mut keeper = AbortOnDropHandle::new(tokio::spawn(keeper.run(queue)));
    let mut housekeeping = tokio::time::interval(HOUSEKEEPING_INTERVAL);
    housekeeping.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            biased;
            () = lease.handing_over() => break,
            result = &mut keeper => return result?,
            _ = housekeeping.tick() => {
                let is_due = platform.is_draining || Instant::now() >= partition.checkpoint_due(context);
                if is_due && partition.has_news() && let Ok(slot) = snapshots.try_reserve() {
                    let snapshot;
                    (partition, snapshot) = partition.take_snapshot(context).await?;
                    slot.send(snapshot);
                }
            }
            entry = partition.reader.next() => partition.process(context, entry?).await?,
        }
    }
    if partition.has_news() {
        // If the keeper has failed, its result says why.
        _ = snapshots.send(partition.take_snapshot(context).await?.1).await;
    }
    drop(snapshots);
    keeper.await?
}

impl Partition {
    async fn process(&mut self, context: &Context, entry: Entry) -> anyhow::Result<()> {
        let Entry { sequence, follows_gap, ref subject, .. } = entry;
        if follows_gap {
            self.metrics.count_gap();
            let gap = format!(
                "there is a gap in the stream `{}`: messages before {sequence} on {subject} were \
                 removed before they were processed",
                context.stream.name
            );
            if !(context.platform.accept_gaps || matches!(context.stream.keep, Keep::For(_))) {
                bail!("{gap}; restore the stream, or pass --accept-gaps to go on without them");
            }
            tracing::error!(stage = context.spec.name, "{gap}");
        }

        let mut span = Span::within(entry.provenance.trace.as_ref(), context.spec.name);
        span.set("messaging.destination.name", subject.clone());
        let stage = (context.spec.name, &mut *self.stage);
        if let Some(items) = self.outbox.fill(stage, &entry, context.platform.id_base)? {
            self.metrics.record_message(&entry, items);
            self.vitals.record_message(&entry, items);
        }
        let provenance = Provenance { trace: span.trace(), ..entry.provenance };
        drop(span);

        for (part, (subject, payload)) in (0..).zip(self.outbox.drain()) {
            let position = Position { input: sequence, part };
            self.writers.to(&subject).write(position, payload, provenance.clone()).await;
        }
        // A partition that is catching up must leave room for heartbeats and for the others.
        if entry.pending > 0 {
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    fn checkpoint_due(&self, context: &Context) -> Instant {
        let is_hurried = context.stream.pushes_back() && context.is_nearly_full();
        if is_hurried { self.next_hurried_checkpoint } else { self.next_checkpoint }
    }

    fn has_news(&self) -> bool {
        self.reader.cursor().sequence > self.saved
    }

    /// A large state takes long enough to hold up the other partitions, so it has another thread.
    async fn take_snapshot(mut self, context: &Context) -> anyhow::Result<(Self, Snapshot)> {
        let stage = self.stage;
        let save = move || (stage.save(), stage);
        let state;
        (state, self.stage) =
            if self.is_large { tokio::task::spawn_blocking(save).await? } else { save() };
        let snapshot = self.snapshot_of(state.into(), context);
        Ok((self, snapshot))
    }

    fn snapshot_of(&mut self, state: Bytes, context: &Context) -> Snapshot {
        self.metrics.record_state(state.len());
        self.is_large = state.len() > LARGE_STATE_BYTES;
        self.saved = self.reader.cursor().sequence;
        let (shortest, longest) = CHECKPOINT_INTERVALS;
        let at_rate = |bytes_a_second| Duration::from_secs_f64(state.len() as f64 / bytes_a_second);
        let now = Instant::now();
        self.next_checkpoint = now + at_rate(CHECKPOINT_BYTES_A_SECOND).clamp(shortest, longest);
        self.next_hurried_checkpoint = now + at_rate(HURRIED_BYTES_A_SECOND).min(shortest);
        let forgotten = if context.stream.name == READINGS.name {
            self.reader.forget_idle(now_ms() - IDLE_WRITER_MS)
        } else {
            Vec::new()
        };
        let cursor = self.reader.cursor().clone();
        Snapshot { cursor, state, outputs: self.writers.stored(), forgotten }
    }
}
