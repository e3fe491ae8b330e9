//! The job that delivers the alarm updates in the stream `alarms` to one destination, at least
//! once. It is the same for every kind of destination. Its progress is saved as the *delivery
//! state*.

mod alert_extensions;
mod breaker;
mod filter;
mod health;
mod metrics;
mod reader;
mod realign;
mod resend;
mod retry_queue;
mod schedule;
mod update;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use portent_bus::{BusError, BusResult, KvEntry};
use portent_proto::reading::v1::{DeadLetter, DeadLetterLog};
use portent_proto::state::v1::{Delivery, LastRead};
use portent_runtime::streams::{ALARMS, DEAD, SINK, delivery_key};
use portent_runtime::telemetry::{Span, count_dead_letter};
use portent_runtime::{Lease, Platform, now_ms};
use prost::Message;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until, timeout_at};

use self::alert_extensions::AlertExtensions;
use self::breaker::CircuitBreaker;
use self::filter::UpdateFilter;
use self::health::DestinationHealth;
use self::metrics::{GaugeValues, Metrics};
use self::reader::{AlarmReader, ReadResult};
use self::retry_queue::RetryQueue;
use self::update::{QueuedUpdate, UpdatePosition};
use crate::destination::cloud_event::{CLOUD_EVENT_CONTENT_TYPE, cloud_event};
use crate::destination::http::{FailureKind, RequestFailure};
use crate::destination::{Destination, Notification};

/// The format version of the saved delivery state.
const FORMAT: u32 = 2;

/// How often the delivery state is saved. After a crash, updates accepted since the last save are
/// sent again.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// The minimum time between two saves of the delivery state, while updates are waiting for a save.
const MIN_SAVE_INTERVAL: Duration = Duration::from_millis(20);
/// Added to [`MIN_SAVE_INTERVAL`] for each byte of the delivery state.
const SAVE_INTERVAL_PER_BYTE: Duration = Duration::from_micros(2);

/// The most alarms in one reminder: a request that resends firing alarms, so that they stay firing.
const ALARMS_PER_REMINDER: usize = 200;

/// How long a delivery job that is asked to stop waits for its requests in flight.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(1);

const FAILURE_LOG_INTERVAL_MS: i64 = 30_000;

/// The most dead letters per message, so that they fit even at [`MAX_DEAD_LETTER_BYTES`] each.
const LETTERS_PER_MESSAGE: usize = 10;
const MAX_DEAD_LETTER_BYTES: usize = 64 << 10;

/// The key-value entry that holds a destination's delivery state (its saved progress).
fn state_entry(platform: &Platform, destination: &Destination) -> KvEntry {
    platform.kv_entry(&delivery_key(&destination.name))
}

/// Stores a new destination's first delivery state, so that it gets only alarms from now on. Does
/// nothing if it already has one.
pub(crate) async fn register(platform: &Platform, destination: &Destination) -> anyhow::Result<()> {
    let last = platform.usage_of(ALARMS).await?.last_sequence;
    let mut entry = state_entry(platform, destination);
    if entry.read().await?.is_some() {
        return Ok(());
    }
    tracing::info!(destination = destination.name, after = last, "a new destination");
    let next = Some(UpdatePosition(last + 1, 0).into());
    let start = Delivery { format: FORMAT, next, ..Delivery::default() };
    match entry.write(start.encode_to_vec().into()).await {
        Ok(()) | Err(BusError::Conflict) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// Delivers to a destination whenever this replica holds its lease, until shutdown.
pub(crate) async fn serve(platform: Platform, destination: Destination) -> anyhow::Result<()> {
    let name = format!("deliver.{}", destination.name);
    let (shared, destination) = (platform.clone(), Arc::new(destination));
    let job = move |_, lease| {
        let (platform, destination) = (shared.clone(), destination.clone());
        async move { DeliveryJob::load(platform, destination).await?.run(lease).await }
    };
    platform.run_leased(&name, 1, job).await
}

/// Reads updates, sends them to one destination, retries failures and saves its progress.
struct DeliveryJob {
    platform: Platform,
    destination: Arc<Destination>,
    filter: UpdateFilter,
    /// The key-value entry that holds the delivery state.
    entry: KvEntry,
    /// The delivery state as it was last loaded or stored.
    saved: Delivery,
    reader: AlarmReader,
    queue: RetryQueue,
    breaker: CircuitBreaker,
    alert_extensions: AlertExtensions,
    /// The timestamp of the last `portent alarms resend` request that has been carried out.
    resend_asked_ms: i64,
    /// The latest message of `alarms` that this job or an earlier run has read.
    last_read: Option<LastRead>,
    requests: JoinSet<RequestOutcome>,
    /// Dead letters for updates that were given up. They are stored before the delivery state that
    /// no longer lists those updates, so that a crash cannot lose them.
    dead_letters: Vec<DeadLetter>,
    metrics: Metrics,
    next_failure_log_ms: i64,
    health: DestinationHealth,
}

struct RequestOutcome {
    updates: Vec<Arc<QueuedUpdate>>,
    sent_ms: i64,
    failure: Option<RequestFailure>,
}

impl DeliveryJob {
    /// Loads the delivery state, repairs it after any loss in NATS, and applies a resend request.
    async fn load(platform: Platform, destination: Arc<Destination>) -> anyhow::Result<Self> {
        let mut entry = state_entry(&platform, &destination);
        let saved = match entry.read().await?.and_then(|it| Delivery::decode(it).ok()) {
            Some(saved) => saved,
            None => realign::start_afresh(&platform, &destination.name).await?,
        };
        let format = saved.format;
        ensure!(format <= FORMAT, "its state has format {format}, and this release reads {FORMAT}");
        let mut state = saved.clone();
        let mut filter = UpdateFilter::new(destination.clone());
        realign::realign(&platform, &destination.name, &mut state).await?;
        if let Some(asked_ms) = resend::requested(&platform, &destination.name, &saved).await? {
            tracing::info!(destination = destination.name, "resending what was given up");
            filter.load_clock_setting(&platform).await?;
            resend::requeue_abandoned(&platform, &filter, &mut state).await?;
            state.resend_asked_ms = asked_ms;
        }
        let queue = RetryQueue::restore(&state, &destination.limits);
        let next = state.next.unwrap_or_default().into();
        Ok(Self {
            reader: AlarmReader::open(&platform, queue.first_position().unwrap_or(next), next),
            breaker: CircuitBreaker::resuming_at(saved.resume_ms),
            alert_extensions: AlertExtensions::new(destination.resolve_after()),
            resend_asked_ms: state.resend_asked_ms,
            last_read: state.last_read,
            requests: JoinSet::new(),
            dead_letters: Vec::new(),
            metrics: Metrics::new(&destination.name),
            next_failure_log_ms: 0,
            health: DestinationHealth::new(platform.health(), &destination),
            filter,
            platform,
            destination,
            entry,
            saved,
            queue,
        })
    }

    /// Delivers until asked to stop. Also returns after a resend request, or if the stream has lost
    /// the last message read, so that the job restarts from its saved state.
    async fn run(mut self, mut lease: Lease) -> anyhow::Result<()> {
        if let Some(result) = self.reader.skip_if_emptied(&self.platform).await? {
            self.handle_read(result);
        }
        let mut housekeeping = interval(SAVE_INTERVAL);
        housekeeping.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut next_save, mut next_reminder) = (Instant::now(), Instant::now());
        let reminder_interval = self.destination.resolve_after().map(|period| period / 4);
        loop {
            lease.wait_until_valid().await;
            let now_ms = now_ms();
            self.admit(now_ms);
            while let Some(updates) = self.next_to_send(now_ms) {
                self.send(updates, now_ms, lease.clone());
            }
            let deadlines = [Some(self.breaker.resume_ms), self.queue.next_due_ms()];
            let deadline_ms = deadlines.into_iter().flatten().filter(|&at_ms| at_ms > now_ms).min();
            let pause = deadline_ms.map(|at_ms| Duration::from_millis(at_ms.abs_diff(now_ms)));
            tokio::select! {
                biased;
                () = lease.stop_requested() => break,
                _ = housekeeping.tick() => {
                    self.alert_extensions.forget_past(now_ms);
                    self.save().await?;
                    let name = &self.destination.name;
                    if resend::requested(&self.platform, name, &self.saved).await?.is_some() {
                        break;
                    }
                }
                () = sleep_until(next_save), if self.queue.awaits_save() => {
                    self.save().await?;
                    let more = SAVE_INTERVAL_PER_BYTE * self.saved.encoded_len() as u32;
                    next_save = Instant::now() + MIN_SAVE_INTERVAL + more;
                }
                () = sleep_until(next_reminder), if reminder_interval.is_some() => {
                    self.remind(lease.clone()).await?;
                    next_reminder = Instant::now() + reminder_interval.unwrap_or_default();
                }
                // Prefer reading to handling responses, so that a high-level alarm reaches the
                // queue even if many updates are ahead of it in the stream.
                result = self.reader.read(), if self.reader.peek().is_none() => {
                    let Some(mut result) = result? else { break };
                    if let Some(lost_end) = result.unexpected_loss.take() {
                        let symptom = "updates had gone from `alarms` before they were delivered";
                        self.platform.report_loss(SINK, symptom, lost_end).await?;
                    }
                    self.handle_read(result);
                    self.filter.load_clock_setting(&self.platform).await?;
                }
                Some(outcome) = self.requests.join_next() => self.handle_outcome(outcome?),
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            }
        }
        let deadline = Instant::now() + HANDOVER_TIMEOUT;
        while let Ok(Some(outcome)) = timeout_at(deadline, self.requests.join_next()).await {
            self.handle_outcome(outcome?);
        }
        self.save().await
    }

    /// Attaches the updates that were read again after a restart to their entries in the retry
    /// queue. After a gap in the stream, reports it and drops the entries whose updates are gone.
    fn handle_read(&mut self, ReadResult { already_read, expiry_notice: loss, .. }: ReadResult) {
        for update in already_read.iter().filter(|update| self.queue.attach(update)) {
            self.alert_extensions.note_inherited(update, now_ms());
        }
        if let Some(loss) = loss {
            tracing::error!(destination = self.destination.name, "{loss}");
            self.metrics.count_gap();
            self.health.note_loss(&loss);
            self.queue.drop_missing(self.reader.sequence());
        }
    }

    /// Resends every firing alarm, to a destination that would otherwise mark it as resolved. No
    /// other request starts meanwhile, so a reminder cannot overtake an update.
    async fn remind(&mut self, mut lease: Lease) -> anyhow::Result<()> {
        if !self.breaker.is_up() {
            return Ok(());
        }
        let (open, _) = self.platform.open_alarms().await?;
        self.filter.load_clock_setting(&self.platform).await?;
        let firing = Vec::from_iter(open.iter().filter(|alarm| self.filter.needs_reminder(alarm)));
        let installation = self.platform.installation();
        for alarms in firing.chunks(ALARMS_PER_REMINDER) {
            lease.wait_until_valid().await;
            let notification = Notification { installation, alarms, min_end_ms: None };
            let failure = self.destination.send(notification, None).await.err();
            self.health.note_outcome(failure.as_ref(), now_ms());
            if let Some(RequestFailure { kind, reason, .. }) = failure {
                self.metrics.count_failure();
                tracing::warn!(destination = self.destination.name, "a reminder failed: {reason}");
                if kind != FailureKind::Rejected {
                    break;
                }
            }
        }
        Ok(())
    }

    /// The updates for the next request. `None` if none is due, or no more requests may start now.
    fn next_to_send(&mut self, now_ms: i64) -> Option<Vec<Arc<QueuedUpdate>>> {
        let concurrency = self.destination.limits.concurrency;
        if self.requests.len() >= self.breaker.max_in_flight(concurrency, now_ms) {
            return None;
        }
        self.queue.take_due(self.breaker.order(), now_ms)
    }

    /// Moves the updates that have been read into the retry queue, until it is full. Drops those
    /// that the destination does not want.
    fn admit(&mut self, now_ms: i64) {
        while self.queue.has_space()
            && let Some(update) = self.reader.take()
        {
            if self.filter.wants(&update.alarm()) {
                self.queue.push(update, now_ms);
            }
        }
    }

    /// Starts one request. `updates` must not be empty.
    fn send(&mut self, updates: Vec<Arc<QueuedUpdate>>, sent_ms: i64, mut lease: Lease) {
        let (platform, destination) = (self.platform.clone(), self.destination.clone());
        let alarms = Vec::from_iter(updates.iter().map(|update| update.alarm()));
        let min_end_ms = self.alert_extensions.until_ms(&alarms[0]);
        self.requests.spawn(async move {
            let mut span = Span::child_of(updates[0].provenance.trace.as_ref(), "deliver");
            span.set("portent.destination", destination.name.clone());
            span.set("portent.alarm.id", alarms[0].id.clone());
            let (installation, alarms) = (platform.installation(), &Vec::from_iter(&alarms));
            // A process that was suspended may have lost its lease. It must not send an update
            // after the new owner has sent later ones.
            lease.wait_until_valid().await;
            let notification = Notification { installation, alarms, min_end_ms };
            let sending = destination.send(notification, span.trace());
            let failure = sending.await.err().inspect(|failure| span.fail(&failure.reason));
            RequestOutcome { updates, sent_ms, failure }
        });
    }

    /// Applies a request's result to the circuit breaker, the retry queue, health and metrics.
    fn handle_outcome(&mut self, RequestOutcome { updates, sent_ms, failure }: RequestOutcome) {
        let now_ms = now_ms();
        let was_up = self.breaker.is_up();
        self.breaker.note_outcome(failure.as_ref(), sent_ms, now_ms);
        if self.breaker.is_up() && !was_up {
            tracing::info!(destination = self.destination.name, "it answers again");
        }
        self.health.note_outcome(failure.as_ref(), now_ms);
        let Some(failure) = failure else {
            for update in updates {
                self.queue.accept(&update);
                let has_ended = self.queue.has_end_of(&update.alarm_id);
                self.alert_extensions.note_accepted(&update, has_ended, now_ms);
                self.metrics.count_delivery(&update);
            }
            return;
        };
        self.metrics.count_failure();
        self.log_failure(&updates[0], &failure, now_ms);
        for update in updates {
            if let Some(tries) = self.queue.fail(&update, &failure, now_ms) {
                self.abandon(&update, &failure, tries);
            }
        }
    }

    fn log_failure(&mut self, update: &QueuedUpdate, failure: &RequestFailure, now_ms: i64) {
        let RequestFailure { kind, reason, .. } = failure;
        let (destination, alarm) = (&self.destination.name, &*update.alarm_id);
        if *kind == FailureKind::Gone {
            tracing::error!(destination, "{reason}, so it is sent nothing until the sink restarts");
        } else if now_ms >= self.next_failure_log_ms {
            tracing::warn!(destination, alarm, "a delivery failed: {reason}");
            self.next_failure_log_ms = now_ms + FAILURE_LOG_INTERVAL_MS;
        }
    }

    /// Queues a dead letter for an update that has been given up.
    fn abandon(&mut self, update: &QueuedUpdate, failure: &RequestFailure, tries: u32) {
        let (name, alarm) = (&self.destination.name, &update.alarm());
        let mut payload = cloud_event(self.platform.installation(), alarm);
        let truncated = payload.len() > MAX_DEAD_LETTER_BYTES;
        payload.truncate(MAX_DEAD_LETTER_BYTES);
        self.dead_letters.push(DeadLetter {
            id: format!("{name}-{}", alarm.update_id()),
            time_ms: now_ms(),
            reason: format!("not delivered to `{name}` in {tries} tries: {}", failure.reason),
            source: SINK.to_owned(),
            content_type: CLOUD_EVENT_CONTENT_TYPE.to_owned(),
            payload: payload.into(),
            truncated,
            ..DeadLetter::default()
        });
        self.metrics.count_abandoned();
        count_dead_letter(SINK);
    }

    /// Updates health and metrics, stores the dead letters and any changed delivery state, and
    /// releases the updates that were waiting for that save.
    async fn save(&mut self) -> anyhow::Result<()> {
        let oldest_ms = self.queue.oldest().or(self.reader.peek()).map(|update| update.stored_ms);
        self.metrics.record(&GaugeValues {
            is_down: self.health.report(oldest_ms, &self.queue, now_ms()),
            unfinished: self.queue.len(),
            waiting_messages: self.reader.waiting_messages,
            oldest_ms,
        });
        self.post_dead_letters().await?;
        let reads = self.last_read.into_iter().chain(self.reader.last_read);
        self.last_read = reads.max_by_key(|read| read.sequence);
        let state = Delivery {
            format: FORMAT,
            last_read: self.last_read,
            next: Some(self.reader.next_position().into()),
            resume_ms: self.breaker.resume_ms,
            resend_asked_ms: self.resend_asked_ms,
            ..self.queue.save()
        };
        if state != self.saved {
            let bytes = Bytes::from(state.encode_to_vec());
            let mut written = self.entry.write(bytes.clone()).await;
            // A conflict normally means that another replica has taken over. If the stored state is
            // missing or damaged, that is not the cause, so write again.
            if written == Err(BusError::Conflict)
                && self.entry.read().await?.is_none_or(|it| Delivery::decode(it).is_err())
            {
                written = self.entry.write(bytes).await;
            }
            written.context("cannot save its state")?;
            self.saved = state;
        }
        self.queue.note_saved();
        Ok(())
    }

    /// Stores the dead letters. Which updates are given up depends on the clock, so a replay would
    /// not give the same output, and the runtime's exactly-once `Writer` cannot be used.
    async fn post_dead_letters(&mut self) -> BusResult<()> {
        let destination = &self.destination.name;
        let letters = std::mem::take(&mut self.dead_letters);
        let Some(DeadLetter { reason, .. }) = letters.first() else { return Ok(()) };
        tracing::error!(destination, count = letters.len(), "gave up on alarms: {reason}");
        let subject = format!("{}.deliver-{destination}", DEAD.name);
        let mut log = KvEntry::new(self.platform.bus().clone(), subject);
        log.read().await?;
        for letters in letters.chunks(LETTERS_PER_MESSAGE) {
            log.write(DeadLetterLog { letters: letters.to_vec() }.encode_to_vec().into()).await?;
        }
        Ok(())
    }
}
