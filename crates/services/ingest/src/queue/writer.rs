//! The task that writes queued batches to the streams, and decides when to refuse input.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering};
use std::time::Duration;

use futures_util::future::try_join_all;
use portent_bus::BusError;
use portent_proto::reading::v1::reading_entry::Kind;
use portent_proto::reading::v1::{DeadLetterLog, ReadingBatch, ReadingEntry, ReadingLog};
use portent_runtime::streams::{DEAD, READINGS};
use portent_runtime::telemetry::{Span, count_dead_letter};
use portent_runtime::{Lease, Platform, Position, Provenance, WriteBarrier, Writers};
use prost::Message;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior};

use super::partitioner::Partitioner;
use super::{QUEUE_BYTES, Refusal, WriterJob};
use crate::batch::IngestBatch;
use crate::metrics;

/// Input is refused while the stream of readings is fuller than this fraction. The rest is reserved
/// for input that replicas have already queued, and for rule changes.
const MAX_STREAM_FILL: f64 = 0.9;
/// Writing pauses while the NATS writers' buffers are fuller than this fraction.
const MAX_WRITERS_FILL: f64 = 0.8;

/// The rate of NATS messages, over all partitions, that the wait between writes aims for. Full
/// messages may be written faster. Each message costs about as much CPU as a hundred readings, here
/// and in every later stage.
const MESSAGES_PER_SECOND: u32 = 2_400;

/// How much each reading adds to the linger, the wait between writes. Under a heavier load less CPU
/// is left for per-message costs, so messages should be fewer and larger.
const LINGER_PER_READING: Duration = Duration::from_micros(1);
/// The longest wait between writes.
const LONGEST_LINGER: Duration = Duration::from_millis(25);

/// A partition that has had no batch for this long gets a tick.
const TICK_MS: i64 = 1_000;
/// How often [`QueueWriter::update_status`] runs.
const STATUS_INTERVAL: Duration = Duration::from_millis(100);
const MAX_JOBS_PER_WRITE: usize = 1_024;
/// The name under which this task reports its readiness to the replica's health checks.
const HEALTH_NAME: &str = "ingest's writers";

/// Takes jobs from the queue, and writes their readings and dead letters.
pub(super) struct QueueWriter {
    platform: Platform,
    partitioner: Partitioner,
    /// Positive while ingest lacks its MQTT subscription. Shared with `IngestQueue`.
    pub(super) missing_subscriptions: Arc<AtomicI32>,
    writers: Writers,
    /// The position of the last write. `Writer::write` needs a higher one for each write.
    position: Position,
    /// The subjects that the current job has written to.
    written_subjects: BTreeSet<String>,
    /// For each partition, the arrival time of its last batch.
    written_ms: Vec<i64>,
    /// How many batches have been written since the last wait between writes.
    batch_count: u32,
    /// How many readings have been written since the last wait between writes.
    reading_count: usize,
    /// How many dead letters have been written. It supplies the id of a dead letter that has none.
    letter_count: u64,
    /// The fraction of the stream of readings that is in use.
    stream_fill: watch::Receiver<f64>,
    /// The queue's free space, as a semaphore with one permit per byte.
    pub(super) queue_space: Arc<Semaphore>,
    /// Publishes why input is currently refused, if it is.
    pub(super) refusal: watch::Sender<Option<Refusal>>,
}

impl QueueWriter {
    pub(super) fn new(platform: Platform, template: ReadingBatch, needs_broker: bool) -> Self {
        Self {
            partitioner: Partitioner::new(template, platform.replica(), platform.partitions()),
            missing_subscriptions: Arc::new(AtomicI32::new(needs_broker.into())),
            writers: Writers::new(platform.bus().clone(), Lease::permanent()).without_linger(),
            position: Position::default(),
            written_subjects: BTreeSet::new(),
            written_ms: vec![0; platform.partitions() as usize],
            batch_count: 0,
            reading_count: 0,
            letter_count: 0,
            stream_fill: platform.watch_fill(READINGS),
            queue_space: Arc::new(Semaphore::new(QUEUE_BYTES)),
            refusal: watch::Sender::new(None),
            platform,
        }
    }

    pub(super) async fn run(mut self, mut queue: mpsc::UnboundedReceiver<WriterJob>) {
        let mut reports = tokio::time::interval(STATUS_INTERVAL);
        reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut jobs, mut next_write) = (Vec::new(), Instant::now());
        loop {
            let more = async {
                if next_write > Instant::now() {
                    tokio::time::sleep_until(next_write).await;
                }
                queue.recv_many(&mut jobs, MAX_JOBS_PER_WRITE).await
            };
            tokio::select! {
                _ = reports.tick() => self.update_status(),
                count = more => {
                    if count == 0 {
                        return;
                    }
                    let began = Instant::now();
                    self.process_jobs(std::mem::take(&mut jobs)).await;
                    let linger = self.take_linger();
                    next_write = if count < MAX_JOBS_PER_WRITE { began + linger } else { began };
                }
            }
        }
    }

    /// How long to wait after the writes just made, so that input which arrives meanwhile is
    /// batched together. Resets the counts of those writes.
    fn take_linger(&mut self) -> Duration {
        let messages = std::mem::take(&mut self.batch_count).min(self.platform.partitions());
        let readings = u32::try_from(std::mem::take(&mut self.reading_count)).unwrap_or(u32::MAX);
        (Duration::from_secs(1) * messages / MESSAGES_PER_SECOND + LINGER_PER_READING * readings)
            .min(LONGEST_LINGER)
    }

    async fn process_jobs(&mut self, jobs: Vec<WriterJob>) {
        let mut jobs = jobs.into_iter().peekable();
        while let Some(job) = jobs.next() {
            match job {
                WriterJob::Write(mut input, mut queue_space, done) => {
                    // Join the batches that wait next in the queue to this one where possible, to
                    // write fewer messages.
                    let (mut waiting, mut later) = (vec![done], Vec::new());
                    while let Some(WriterJob::Write(mut next, more_space, done)) = jobs.next_if(
                        |job| matches!(job, WriterJob::Write(next, ..) if can_join(&input, next)),
                    ) {
                        input.letters.append(&mut next.letters);
                        later.push(*next);
                        queue_space.merge(more_space);
                        waiting.push(done);
                    }
                    self.write_input(*input, &later, waiting).await;
                }
                WriterJob::Tick(now_ms, done) => {
                    self.write_ticks(now_ms).await;
                    tokio::spawn(notify_when_stored(self.take_barriers(), vec![done]));
                }
                WriterJob::Flush(done) => {
                    _ = tokio::spawn(notify_when_stored(self.writers.barriers(), vec![done]))
                }
            }
        }
    }

    /// Writes `input` and the inputs in `later` that were joined to it, and signals `waiting` once
    /// they are stored.
    async fn write_input(
        &mut self,
        mut input: IngestBatch,
        later: &[IngestBatch],
        waiting: Vec<oneshot::Sender<()>>,
    ) {
        let mut span = Span::child_or_root(input.trace.as_ref(), "ingest");
        span.set("protocol", input.protocol);
        let count =
            input.readings.len() + later.iter().map(|input| input.readings.len()).sum::<usize>();
        span.set("readings", count as i64);
        self.reading_count += count;
        let provenance =
            Provenance { arrival_ms: Some(input.arrival.millis()), trace: span.trace() };

        for mut letter in std::mem::take(&mut input.letters) {
            self.letter_count += 1;
            if letter.id.is_empty() {
                letter.id = format!("{}-{}", self.platform.replica(), self.letter_count);
            }
            count_dead_letter(&letter.source);
            let subject = format!("{}.{}", DEAD.name, self.platform.replica());
            self.write(subject, DeadLetterLog { letters: vec![letter] }, &provenance).await;
        }
        let mut readings = [&input].into_iter().chain(later).flat_map(IngestBatch::items);
        while let batches = self.partitioner.next_batches(&input, &mut readings)
            && !batches.is_empty()
        {
            for (partition, batch) in batches {
                self.write_to(partition, batch, &provenance).await;
            }
        }

        let stored = self.take_barriers();
        let arrival = input.arrival;
        let clock = self.platform.clock().clone();
        tokio::spawn(async move {
            notify_when_stored(stored, waiting).await;
            metrics::record_stored(clock.now_ms() - arrival.millis());
            drop(span);
        });
    }

    async fn write_ticks(&mut self, now_ms: i64) {
        for partition in 0..self.platform.partitions() {
            // Use the absolute difference, since the wall clock may have been set back.
            if (now_ms - self.written_ms[partition as usize]).abs() >= TICK_MS {
                let tick = ReadingBatch { arrival_ms: now_ms, ..self.partitioner.template.clone() };
                let provenance = Provenance { arrival_ms: Some(now_ms), trace: None };
                self.write_to(partition, tick, &provenance).await;
            }
        }
    }

    /// Writes a batch to a partition's log of readings, flagged if the MQTT broker is unreachable.
    async fn write_to(&mut self, partition: u32, mut batch: ReadingBatch, provenance: &Provenance) {
        batch.is_cut_off = self.missing_subscriptions.load(Ordering::Relaxed) > 0;
        self.written_ms[partition as usize] = batch.arrival_ms;
        self.batch_count += 1;
        let log = ReadingLog { entries: vec![ReadingEntry { kind: Some(Kind::Batch(batch)) }] };
        self.write(READINGS.subject(partition, self.platform.replica()), log, provenance).await;
    }

    async fn write(&mut self, subject: String, log: impl Message, provenance: &Provenance) {
        // Wait for space in the writers' buffers here instead of in `Writer::write`, so that
        // `update_status` keeps running, and senders learn why their input is refused.
        while self.writers.fill() > MAX_WRITERS_FILL {
            self.update_status();
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.position.input += 1;
        let payload = log.encode_to_vec().into();
        self.writers.writer(&subject).write(self.position, payload, provenance.clone()).await;
        self.written_subjects.insert(subject);
    }

    /// For each subject written since the last call, a barrier that waits for those writes.
    fn take_barriers(&mut self) -> Vec<WriteBarrier> {
        let subjects = std::mem::take(&mut self.written_subjects);
        subjects.iter().map(|subject| self.writers.writer(subject).barrier()).collect()
    }

    /// Updates the queue's metric, whether input is refused, and the replica's readiness.
    fn update_status(&self) {
        let free = self.queue_space.available_permits() as f64 / QUEUE_BYTES as f64;
        metrics::record_queue_fill(1.0 - free);
        let nearly_full = || BusError::Full(READINGS.name.to_owned());
        let error = self.writers.last_error();
        let error =
            error.or_else(|| (*self.stream_fill.borrow() > MAX_STREAM_FILL).then(nearly_full));
        let refusal = error.map(|error| match error {
            BusError::Full(_) => Refusal::Full(error.to_string()),
            _ => Refusal::Unavailable(error.to_string()),
        });
        if refusal == *self.refusal.borrow() {
            return;
        }
        match &refusal {
            Some(refusal) => tracing::warn!("holding senders back: {refusal}"),
            None => tracing::info!("taking input again"),
        }
        // Stay ready when input is refused because the stream is full. Other replicas could not
        // accept it either, and senders should get the reason instead of no answer.
        let health = self.platform.health();
        match &refusal {
            Some(Refusal::Unavailable(reason)) => health.mark_unready(HEALTH_NAME, reason),
            _ => health.mark_ready(HEALTH_NAME),
        }
        self.refusal.send_replace(refusal);
    }
}

/// Whether `next` may be written as part of the same stored batches as `input`.
fn can_join(input: &IngestBatch, next: &IngestBatch) -> bool {
    let is_plain = |input: &IngestBatch| input.sender.is_empty() && input.trace.is_none();
    // Join only inputs that arrived close together: a stored batch has a single arrival time, by
    // which the live clock measures silence and lateness.
    let is_close =
        (next.arrival - input.arrival).millis().unsigned_abs() <= LONGEST_LINGER.as_millis() as u64;
    is_plain(input) && is_plain(next) && input.protocol == next.protocol && is_close
}

async fn notify_when_stored(stored: Vec<WriteBarrier>, waiting: Vec<oneshot::Sender<()>>) {
    if try_join_all(stored.into_iter().map(WriteBarrier::wait)).await.is_ok() {
        waiting.into_iter().for_each(|done| _ = done.send(()));
    }
}
