//! The job that delivers the stream `alarms` to one destination, at least once. It works alike for
//! every kind of destination.

mod audience;
mod feed;
mod health;
mod ledger;
mod linger;
mod metrics;
mod pace;
mod parcel;
mod realign;
mod resend;
mod schedule;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use portent_bus::{BusError, Record, persist};
use portent_proto::reading::v1::{DeadLetter, DeadLetterLog};
use portent_proto::state::v1::{Delivery, LastRead};
use portent_runtime::streams::{ALARMS, DEAD, delivery_key};
use portent_runtime::telemetry::{Span, count_dead_letter};
use portent_runtime::{Lease, Platform, now_ms};
use prost::Message;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, sleep_until, timeout_at};

use self::audience::Audience;
use self::feed::{Feed, Intake};
use self::health::Conditions;
use self::ledger::Ledger;
use self::linger::Lingering;
use self::metrics::{Metrics, Standing};
use self::pace::Pace;
use self::parcel::{Parcel, Place};
use crate::NAME;
use crate::destination::{CLOUD_EVENT, Destination, Failure, FailureKind, cloud_event};

const FORMAT: u32 = 2;

/// How often the delivery state is saved. After a crash, updates accepted since the last save are
/// sent again.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

/// The least time between two saves while updates wait for one. Each byte of state adds
/// [`SAVE_INTERVAL_PER_BYTE`].
const HURRIED_SAVE_INTERVAL: Duration = Duration::from_millis(20);
const SAVE_INTERVAL_PER_BYTE: Duration = Duration::from_micros(2);

const ALARMS_IN_A_REMINDER: usize = 200;

/// How long a hand-over waits for the requests that are under way.
const FAREWELL: Duration = Duration::from_secs(1);

const COMPLAINT_INTERVAL_MS: i64 = 30_000;

/// This many dead letters of the largest size fit in one message.
const LETTERS_IN_A_MESSAGE: usize = 10;
const MAX_LETTER_BYTES: usize = 64 << 10;

fn record_of(platform: &Platform, destination: &Destination) -> Record {
    platform.record(&delivery_key(&destination.name))
}

/// Starts a destination at the end of the stream, unless it has been registered before.
pub(crate) async fn register(platform: &Platform, destination: &Destination) -> anyhow::Result<()> {
    let last = persist(|| platform.bus().usage(ALARMS.name)).await?.last_sequence;
    let mut record = record_of(platform, destination);
    if record.read().await?.is_some() {
        return Ok(());
    }
    tracing::info!(destination = destination.name, after = last, "a new destination");
    let next = Some(Place(last + 1, 0).into());
    let start = Delivery { format: FORMAT, next, ..Delivery::default() };
    match record.write(start.encode_to_vec().into()).await {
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
        async move { Courier::load(platform, destination).await?.run(lease).await }
    };
    platform.lead(&name, 1, job).await
}

struct Courier {
    platform: Platform,
    destination: Arc<Destination>,
    audience: Audience,
    record: Record,
    saved: Delivery,
    feed: Feed,
    ledger: Ledger,
    pace: Pace,
    lingering: Lingering,
    /// The time of the last resend request that has been carried out.
    resend_asked_ms: i64,
    last_read: Option<LastRead>,
    requests: JoinSet<Attempt>,
    /// Dead letters for abandoned updates. They are stored before the state that drops those
    /// updates.
    dead_letters: Vec<DeadLetter>,
    metrics: Metrics,
    next_complaint_ms: i64,
    conditions: Conditions,
}

struct Attempt {
    parcels: Vec<Arc<Parcel>>,
    sent_ms: i64,
    failure: Option<Failure>,
}

impl Courier {
    async fn load(platform: Platform, destination: Arc<Destination>) -> anyhow::Result<Self> {
        let mut record = record_of(&platform, &destination);
        let saved = match record.read().await?.and_then(|it| Delivery::decode(it).ok()) {
            Some(saved) => saved,
            None => realign::afresh(&platform, &destination.name).await?,
        };
        let format = saved.format;
        ensure!(format <= FORMAT, "its state has format {format}, and this release reads {FORMAT}");
        let (mut state, mut audience) = (saved.clone(), Audience::new(destination.clone()));
        realign::realign(&platform, &destination.name, &mut state).await?;
        if let Some(asked_ms) = resend::asked(&platform, &destination.name, &saved).await? {
            tracing::info!(destination = destination.name, "resending what was given up");
            audience.learn_clock(&platform).await?;
            resend::revive(&platform, &audience, &mut state).await?;
            state.resend_asked_ms = asked_ms;
        }
        let ledger = Ledger::restore(&state, &destination.limits);
        let next = state.next.unwrap_or_default().into();
        Ok(Self {
            feed: Feed::open(&platform, ledger.first_place().unwrap_or(next), next),
            pace: Pace::resuming_at(saved.resume_ms),
            lingering: Lingering::new(destination.resolve_after()),
            resend_asked_ms: state.resend_asked_ms,
            last_read: state.last_read,
            requests: JoinSet::new(),
            dead_letters: Vec::new(),
            metrics: Metrics::new(&destination.name),
            next_complaint_ms: 0,
            conditions: Conditions::new(platform.health(), &destination),
            audience,
            platform,
            destination,
            record,
            saved,
            ledger,
        })
    }

    /// Delivers until a hand-over. Also returns, to be loaded again, after a resend request or a
    /// lost bookmark.
    async fn run(mut self, mut lease: Lease) -> anyhow::Result<()> {
        if let Some(intake) = self.feed.skip_if_emptied(&self.platform).await? {
            self.take_in(intake);
        }
        let mut housekeeping = interval(SAVE_INTERVAL);
        housekeeping.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut next_save, mut next_reminder) = (Instant::now(), Instant::now());
        let reminder_interval = self.destination.resolve_after().map(|period| period / 4);
        loop {
            lease.held().await;
            let now_ms = now_ms();
            self.admit(now_ms);
            while let Some(parcels) = self.next_to_send(now_ms) {
                self.send(parcels, now_ms, lease.clone());
            }
            let wakings = [Some(self.pace.resume_ms()), self.ledger.next_due_ms()];
            let waking = wakings.into_iter().flatten().filter(|&at_ms| at_ms > now_ms).min();
            let pause = waking.map(|at_ms| Duration::from_millis(at_ms.abs_diff(now_ms)));
            tokio::select! {
                biased;
                () = lease.handing_over() => break,
                _ = housekeeping.tick() => {
                    self.lingering.forget_past(now_ms);
                    self.save().await?;
                    let name = &self.destination.name;
                    if resend::asked(&self.platform, name, &self.saved).await?.is_some() {
                        break;
                    }
                }
                () = sleep_until(next_save), if self.ledger.is_held_up() => {
                    self.save().await?;
                    let more = SAVE_INTERVAL_PER_BYTE * self.saved.encoded_len() as u32;
                    next_save = Instant::now() + HURRIED_SAVE_INTERVAL + more;
                }
                () = sleep_until(next_reminder), if reminder_interval.is_some() => {
                    self.remind(lease.clone()).await?;
                    next_reminder = Instant::now() + reminder_interval.unwrap_or_default();
                }
                // Reading comes before responses, so that a high level is found however deep it is
                // in the backlog.
                intake = self.feed.read(), if self.feed.peek().is_none() => {
                    let Some(mut intake) = intake? else { break };
                    if let Some(cut) = intake.cut.take() {
                        let evidence = "updates had gone from `alarms` before they were delivered";
                        self.platform.report_loss(NAME, evidence, cut).await?;
                    }
                    self.take_in(intake);
                    self.audience.learn_clock(&self.platform).await?;
                }
                Some(attempt) = self.requests.join_next() => self.settle(attempt?),
                () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
            }
        }
        let deadline = Instant::now() + FAREWELL;
        while let Ok(Some(attempt)) = timeout_at(deadline, self.requests.join_next()).await {
            self.settle(attempt?);
        }
        self.save().await
    }

    fn take_in(&mut self, Intake { taken, loss, .. }: Intake) {
        for parcel in taken.iter().filter(|parcel| self.ledger.reunite(parcel)) {
            self.lingering.note_inherited(parcel, now_ms());
        }
        if let Some(loss) = loss {
            tracing::error!(destination = self.destination.name, "{loss}");
            self.metrics.count_gap();
            self.conditions.note_loss(&loss);
            self.ledger.write_off(self.feed.sequence());
        }
    }

    /// Resends every firing alarm, to a destination that would otherwise resolve it. No request
    /// starts meanwhile, so a reminder cannot overtake an update.
    async fn remind(&mut self, mut lease: Lease) -> anyhow::Result<()> {
        if !self.pace.is_up() {
            return Ok(());
        }
        let (open, _) = self.platform.open_alarms().await?;
        self.audience.learn_clock(&self.platform).await?;
        let firing =
            Vec::from_iter(open.iter().filter(|alarm| self.audience.is_reminded_of(alarm)));
        for alarms in firing.chunks(ALARMS_IN_A_REMINDER) {
            lease.held().await;
            let sending = self.destination.send(self.platform.installation(), alarms, None, None);
            let failure = sending.await.err();
            self.conditions.note(failure.as_ref(), now_ms());
            if let Some(Failure { kind, reason, .. }) = failure {
                self.metrics.count_failure();
                tracing::warn!(destination = self.destination.name, "a reminder failed: {reason}");
                if kind != FailureKind::Rejected {
                    break;
                }
            }
        }
        Ok(())
    }

    fn next_to_send(&mut self, now_ms: i64) -> Option<Vec<Arc<Parcel>>> {
        if self.requests.len() >= self.pace.allowance(self.destination.limits.concurrency, now_ms) {
            return None;
        }
        self.ledger.take_due(self.pace.order(), now_ms)
    }

    /// Moves the updates that have been read into the retry queue, until it is full.
    fn admit(&mut self, now_ms: i64) {
        while self.ledger.has_room()
            && let Some(parcel) = self.feed.take()
        {
            if self.audience.wants(&parcel.alarm()) {
                self.ledger.open(parcel, now_ms);
            }
        }
    }

    /// Starts one request. `updates` must not be empty.
    fn send(&mut self, parcels: Vec<Arc<Parcel>>, sent_ms: i64, mut lease: Lease) {
        let (platform, destination) = (self.platform.clone(), self.destination.clone());
        let alarms = Vec::from_iter(parcels.iter().map(|parcel| parcel.alarm()));
        let lingers_ms = self.lingering.until_ms(&alarms[0]);
        self.requests.spawn(async move {
            let mut span = Span::within(parcels[0].provenance.trace.as_ref(), "deliver");
            span.set("portent.destination", destination.name.clone());
            span.set("portent.alarm.id", alarms[0].id.clone());
            let alarms = Vec::from_iter(&alarms);
            // A process that was suspended may have lost its lease, and must not send what its
            // successor has passed.
            lease.held().await;
            let sending =
                destination.send(platform.installation(), &alarms, lingers_ms, span.trace());
            let failure = sending.await.err().inspect(|failure| span.fail(&failure.reason));
            Attempt { parcels, sent_ms, failure }
        });
    }

    fn settle(&mut self, Attempt { parcels, sent_ms, failure }: Attempt) {
        let (now_ms, was_up) = (now_ms(), self.pace.is_up());
        self.pace.note(failure.as_ref(), sent_ms, now_ms);
        if self.pace.is_up() && !was_up {
            tracing::info!(destination = self.destination.name, "it answers again");
        }
        self.conditions.note(failure.as_ref(), now_ms);
        let Some(failure) = failure else {
            for parcel in parcels {
                self.ledger.accept(&parcel);
                let has_ended = self.ledger.has_end_of(&parcel.thread);
                self.lingering.note_accepted(&parcel, has_ended, now_ms);
                self.metrics.count_delivery(&parcel);
            }
            return;
        };
        self.metrics.count_failure();
        self.complain(&parcels[0], &failure, now_ms);
        for parcel in parcels {
            if let Some(tries) = self.ledger.fail(&parcel, &failure, now_ms) {
                self.abandon(&parcel, &failure, tries);
            }
        }
    }

    fn complain(&mut self, parcel: &Parcel, Failure { kind, reason, .. }: &Failure, now_ms: i64) {
        let (destination, alarm) = (&self.destination.name, &*parcel.thread);
        if *kind == FailureKind::Gone {
            tracing::error!(destination, "{reason}, so it is sent nothing until the sink restarts");
        } else if now_ms >= self.next_complaint_ms {
            tracing::warn!(destination, alarm, "a delivery failed: {reason}");
            self.next_complaint_ms = now_ms + COMPLAINT_INTERVAL_MS;
        }
    }

    fn abandon(&mut self, parcel: &Parcel, failure: &Failure, tries: u32) {
        let (name, alarm) = (&self.destination.name, &parcel.alarm());
        let mut payload = cloud_event(self.platform.installation(), alarm);
        let truncated = payload.len() > MAX_LETTER_BYTES;
        payload.truncate(MAX_LETTER_BYTES);
        self.dead_letters.push(DeadLetter {
            id: format!("{name}-{}", alarm.update_id()),
            time_ms: now_ms(),
            reason: format!("not delivered to `{name}` in {tries} tries: {}", failure.reason),
            source: NAME.to_owned(),
            content_type: CLOUD_EVENT.to_owned(),
            payload: payload.into(),
            truncated,
            ..DeadLetter::default()
        });
        self.metrics.count_abandoned();
        count_dead_letter(NAME);
    }

    async fn save(&mut self) -> anyhow::Result<()> {
        let oldest_ms = self.ledger.oldest().or(self.feed.peek()).map(|parcel| parcel.stored_ms);
        self.metrics.record(&Standing {
            is_down: self.conditions.report(oldest_ms, self.ledger.abandoned(), now_ms()),
            unfinished: self.ledger.len(),
            waiting_messages: self.feed.waiting_messages(),
            oldest_ms,
        });
        self.post_dead_letters().await?;
        let reads = self.last_read.into_iter().chain(self.feed.last_read());
        self.last_read = reads.max_by_key(|read| read.sequence);
        let state = Delivery {
            format: FORMAT,
            last_read: self.last_read,
            next: Some(self.feed.next_place().into()),
            resume_ms: self.pace.resume_ms(),
            resend_asked_ms: self.resend_asked_ms,
            ..self.ledger.save()
        };
        if state != self.saved {
            let bytes = Bytes::from(state.encode_to_vec());
            let mut written = self.record.write(bytes.clone()).await;
            // If the entry is missing or damaged, the conflict did not come from another replica,
            // so write again.
            if written == Err(BusError::Conflict)
                && self.record.read().await?.is_none_or(|it| Delivery::decode(it).is_err())
            {
                written = self.record.write(bytes).await;
            }
            written.context("cannot save its state")?;
            self.saved = state;
        }
        self.ledger.note_saved();
        Ok(())
    }

    /// Stores the dead letters. Which updates are given up depends on the clock, so this output
    /// cannot be replayed and uses no fenced writer.
    async fn post_dead_letters(&mut self) -> Result<(), BusError> {
        let (destination, letters) =
            (&self.destination.name, std::mem::take(&mut self.dead_letters));
        let Some(DeadLetter { reason, .. }) = letters.first() else { return Ok(()) };
        tracing::error!(destination, count = letters.len(), "gave up on alarms: {reason}");
        let subject = format!("{}.deliver-{destination}", DEAD.name);
        let mut log = Record::new(self.platform.bus().clone(), subject);
        log.read().await?;
        for letters in letters.chunks(LETTERS_IN_A_MESSAGE) {
            log.write(DeadLetterLog { letters: letters.to_vec() }.encode_to_vec().into()).await?;
        }
        Ok(())
    }
}
