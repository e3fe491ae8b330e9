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
use portent_runtime::{Lease, Platform, Position, Provenance, Stored, Writers};
use prost::Message;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::time::{Instant, MissedTickBehavior};

use super::split::Splitter;
use super::{Job, QUEUE_BYTES, Refusal};
use crate::metrics;
use crate::run::{Row, Run};

/// Input is refused above this fill of the stream. The rest is for what replicas have queued, and
/// for rule changes.
const FULL_STREAM: f64 = 0.9;
const FULL_WRITERS: f64 = 0.8;

/// The target rate of messages over all partitions, unless they are full. Each message costs about
/// as much as a hundred readings, here and at every later stage.
const MESSAGES_A_SECOND: u32 = 2_400;

/// Each reading adds this to the wait between writes: the more readings, the less processor time is
/// left for messages.
const LINGER_A_READING: Duration = Duration::from_micros(1);
const LONGEST_LINGER: Duration = Duration::from_millis(25);

const TICK_MS: i64 = 1_000;
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const JOBS_AT_A_TIME: usize = 1_024;
const HEALTH_PART: &str = "ingest's writers";

pub(super) struct Store {
    platform: Platform,
    splitter: Splitter,
    missing_links: Arc<AtomicI32>,
    writers: Writers,
    position: Position,
    /// The subjects that the current job has written to.
    touched: BTreeSet<String>,
    /// For each partition, the arrival time of its last batch.
    written_ms: Vec<i64>,
    /// How many batches, and below how many readings, have been written since the last linger.
    batches: u32,
    readings: usize,
    letters: u64,
    stream_fill: watch::Receiver<f64>,
    room: Arc<Semaphore>,
    refusal: watch::Sender<Option<Refusal>>,
}

impl Store {
    pub(super) fn new(
        platform: Platform,
        blank: ReadingBatch,
        missing_links: Arc<AtomicI32>,
        room: Arc<Semaphore>,
        refusal: watch::Sender<Option<Refusal>>,
    ) -> Self {
        Self {
            splitter: Splitter::new(blank, platform.replica(), platform.partitions()),
            missing_links,
            writers: Writers::new(platform.bus().clone(), Lease::permanent()).without_linger(),
            position: Position::default(),
            touched: BTreeSet::new(),
            written_ms: vec![0; platform.partitions() as usize],
            batches: 0,
            readings: 0,
            letters: 0,
            stream_fill: platform.watch_fill(READINGS),
            room,
            refusal,
            platform,
        }
    }

    pub(super) async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Job>) {
        let mut reports = tokio::time::interval(REPORT_INTERVAL);
        reports.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut jobs, mut next_cut) = (Vec::new(), Instant::now());
        loop {
            let more = async {
                if next_cut > Instant::now() {
                    tokio::time::sleep_until(next_cut).await;
                }
                queue.recv_many(&mut jobs, JOBS_AT_A_TIME).await
            };
            tokio::select! {
                _ = reports.tick() => self.report(),
                count = more => {
                    if count == 0 {
                        return;
                    }
                    let began = Instant::now();
                    self.work(std::mem::take(&mut jobs)).await;
                    let linger = self.take_linger();
                    next_cut = if count < JOBS_AT_A_TIME { began + linger } else { began };
                }
            }
        }
    }

    /// How long to wait after the writes just made, so that input which arrives meanwhile is
    /// batched together.
    fn take_linger(&mut self) -> Duration {
        let messages = std::mem::take(&mut self.batches).min(self.platform.partitions());
        let readings = u32::try_from(std::mem::take(&mut self.readings)).unwrap_or(u32::MAX);
        (Duration::from_secs(1) * messages / MESSAGES_A_SECOND + LINGER_A_READING * readings)
            .min(LONGEST_LINGER)
    }

    async fn work(&mut self, jobs: Vec<Job>) {
        let mut jobs = jobs.into_iter().peekable();
        while let Some(job) = jobs.next() {
            match job {
                Job::Run(mut run, mut room, done) => {
                    // Small inputs that are waiting together are written together.
                    let (mut waiting, mut later) = (vec![done], Vec::new());
                    while let Some(Job::Run(mut next, more_room, done)) = jobs
                        .next_if(|job| matches!(job, Job::Run(next, ..) if can_join(&run, next)))
                    {
                        run.letters.append(&mut next.letters);
                        later.push(*next);
                        room.merge(more_room);
                        waiting.push(done);
                    }
                    self.write_run(*run, &later, waiting).await;
                }
                Job::Tick(now_ms, done) => {
                    self.write_ticks(now_ms).await;
                    tokio::spawn(answer(self.take_touched(), vec![done]));
                }
                Job::Flush(done) => _ = tokio::spawn(answer(self.writers.stored(), vec![done])),
            }
        }
    }

    /// Writes `input`, together with the inputs in `later` that were joined to it.
    async fn write_run(&mut self, mut run: Run, later: &[Run], waiting: Vec<oneshot::Sender<()>>) {
        let mut span = Span::entering(run.trace.as_ref(), "ingest");
        span.set("protocol", run.protocol);
        let count = run.readings.len() + later.iter().map(|run| run.readings.len()).sum::<usize>();
        span.set("readings", count as i64);
        self.readings += count;
        let provenance = Provenance { arrival_ms: Some(run.arrival.millis()), trace: span.trace() };

        for mut letter in std::mem::take(&mut run.letters) {
            self.letters += 1;
            if letter.id.is_empty() {
                letter.id = format!("{}-{}", self.platform.replica(), self.letters);
            }
            count_dead_letter(&letter.source);
            let subject = format!("{}.{}", DEAD.name, self.platform.replica());
            self.write(subject, DeadLetterLog { letters: vec![letter] }, &provenance).await;
        }
        let mut readings = joined(&run, later);
        while let batches = self.splitter.cut(&run, &mut readings)
            && !batches.is_empty()
        {
            for (partition, batch) in batches {
                self.write_batch(partition, batch, &provenance).await;
            }
        }

        let (stored, arrival) = (self.take_touched(), run.arrival);
        let clock = self.platform.clock().clone();
        tokio::spawn(async move {
            answer(stored, waiting).await;
            metrics::record_stored(clock.now_ms() - arrival.millis());
            drop(span);
        });
    }

    async fn write_ticks(&mut self, now_ms: i64) {
        for partition in 0..self.platform.partitions() {
            // The wall clock may have been set back.
            if (now_ms - self.written_ms[partition as usize]).abs() >= TICK_MS {
                let tick = ReadingBatch { arrival_ms: now_ms, ..self.splitter.blank.clone() };
                let provenance = Provenance { arrival_ms: Some(now_ms), trace: None };
                self.write_batch(partition, tick, &provenance).await;
            }
        }
    }

    async fn write_batch(
        &mut self,
        partition: u32,
        mut batch: ReadingBatch,
        provenance: &Provenance,
    ) {
        batch.is_cut_off = self.missing_links.load(Ordering::Relaxed) > 0;
        self.written_ms[partition as usize] = batch.arrival_ms;
        self.batches += 1;
        let log = ReadingLog { entries: vec![ReadingEntry { kind: Some(Kind::Batch(batch)) }] };
        self.write(READINGS.subject(partition, self.platform.replica()), log, provenance).await;
    }

    async fn write(&mut self, subject: String, log: impl Message, provenance: &Provenance) {
        // Wait here and not in `Writer::write`, so that senders are told why they are held back.
        while self.writers.fill() > FULL_WRITERS {
            self.report();
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
        self.position.input += 1;
        let payload = log.encode_to_vec().into();
        self.writers.to(&subject).write(self.position, payload, provenance.clone()).await;
        self.touched.insert(subject);
    }

    fn take_touched(&mut self) -> Vec<Stored> {
        let subjects = std::mem::take(&mut self.touched);
        subjects.iter().map(|subject| self.writers.to(subject).stored()).collect()
    }

    fn report(&self) {
        metrics::record_queue_fill(1.0 - self.room.available_permits() as f64 / QUEUE_BYTES as f64);
        let nearly_full = || BusError::Full(READINGS.name.to_owned());
        let obstacle = self.writers.obstacle();
        let obstacle =
            obstacle.or_else(|| (*self.stream_fill.borrow() > FULL_STREAM).then(nearly_full));
        let refusal = obstacle.map(|obstacle| match obstacle {
            BusError::Full(_) => Refusal::Full(obstacle.to_string()),
            _ => Refusal::Unavailable(obstacle.to_string()),
        });
        if refusal == *self.refusal.borrow() {
            return;
        }
        match &refusal {
            Some(refusal) => tracing::warn!("holding senders back: {refusal}"),
            None => tracing::info!("taking input again"),
        }
        // A full replica stays ready: the others are just as full, and senders should be told why.
        match &refusal {
            Some(Refusal::Unavailable(reason)) => self.platform.health().fail(HEALTH_PART, reason),
            _ => self.platform.health().pass(HEALTH_PART),
        }
        self.refusal.send_replace(refusal);
    }
}

fn joined<'a>(first: &'a Run, later: &'a [Run]) -> impl Iterator<Item = Row<'a>> + Send {
    [first].into_iter().chain(later).flat_map(Run::rows)
}

fn can_join(run: &Run, next: &Run) -> bool {
    let is_plain = |run: &Run| run.sender.is_empty() && run.trace.is_none();
    // A stored batch has one arrival time, by which the live clock measures silence and lateness.
    let is_close =
        (next.arrival - run.arrival).millis().unsigned_abs() <= LONGEST_LINGER.as_millis() as u64;
    is_plain(run) && is_plain(next) && run.protocol == next.protocol && is_close
}

async fn answer(stored: Vec<Stored>, waiting: Vec<oneshot::Sender<()>>) {
    if try_join_all(stored.into_iter().map(Stored::wait)).await.is_ok() {
        waiting.into_iter().for_each(|done| _ = done.send(()));
    }
}
