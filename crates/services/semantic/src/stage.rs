//! The state machine of one partition of the semantic service. It drops retries from batches of
//! readings, applies the catalog, and sends the resulting events to the matcher.

use std::sync::{Arc, LazyLock};

use anyhow::Context;
use bytes::Bytes;
use opentelemetry::metrics::Counter;
use portent_catalog::{Arrival, Catalog, Enricher, LivenessTracker};
use portent_event::{Readings, Timestamp};
use portent_proto::control::v1::{self as control, Change, change};
use portent_proto::event::v1::{
    Attributes, Clock, EventBatch, EventEntry, EventLog, Retired, event_entry,
};
use portent_proto::reading::v1::{
    DeviceLog, ReadingBatch, ReadingLog, UnknownDevice, reading_entry,
};
use portent_proto::state::v1::SemanticState;
use portent_proto::{Table, TableWriter};
use portent_runtime::streams::{DEVICES, EVENTS, partition_of};
use portent_runtime::{Outbox, PartitionInfo, Stage, StageError, StageInput, telemetry};
use prost::Message;

use crate::retries::RetryFilter;
use crate::sequence::Sequencer;
use crate::uptime::{Outage, Uptime};

/// The most events in one output batch, so that it fits in a NATS message however many events the
/// catalog derives from a reading.
const MAX_BATCH_EVENTS: usize = 2_000;

/// The most bytes of past on/off readings that the catalog keeps, so that it can derive events
/// again after a late reading. This default applies until ingest has sent `--journal-size`.
const DEFAULT_JOURNAL_BYTES: usize = 16 << 20;

/// The entities' attributes are resent periodically, for a matcher that has missed them or runs an
/// older release. The period is this long for every [`RESEND_BYTES`] of attributes.
const RESEND_MS: i64 = 20_000;
/// The size of encoded attributes that adds [`RESEND_MS`] to the period between resends.
const RESEND_BYTES: usize = 20_000;
/// The longest period between resends of the attributes. It is short enough that they are sent
/// twice within the time for which the stream of events keeps messages.
const MAX_RESEND_MS: i64 = 25 * 60_000;

static RETRIES: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter("portent.retries", "Readings that were dropped as retries")
});
static IDS_FORGOTTEN: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter("portent.ids_forgotten", "Reading ids evicted early from the retry filter")
});

static SENSOR_OVERFLOWS: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter(
        "portent.sensor_overflows",
        "Readings that exceeded a catalog limit, or came too late to correct a change of state",
    )
});

pub(crate) struct SemanticStage {
    partition: u32,
    partitions: u32,
    /// The latest arrival time, and the time that has passed without outages.
    time: Uptime,
    grace_ms: Option<i64>,
    /// The bytes of history that all partitions together may keep for corrections.
    journal_bytes: Option<u64>,
    /// The name of the field that names a reading's entity.
    key_field: String,
    sequencer: Sequencer,
    retries: RetryFilter,
    catalog: control::Catalog,
    /// The attributes of this partition's entities.
    attributes: Attributes,
    /// When `attributes` is next sent, by the storage times of input messages.
    attributes_due_ms: i64,
    /// Applies the catalog to readings.
    enricher: Enricher,
    /// Tracks when entities were last heard, to report those that are silent.
    liveness: LivenessTracker,
    /// The outage to report with the next batch.
    outage: Outage,
    /// The readings that were not retries, and have not been sent yet.
    accepted: Readings,
    /// The clock mode of the batches in `accepted`. `None` if no batch is waiting to be flushed.
    clock: Option<Clock>,
    /// Whether the readings in `accepted` came through the MQTT broker.
    is_from_broker: bool,
    /// Derived events that late readings have disproved. The next batch withdraws them.
    voided: Readings,
    /// How many of the events being sent were derived only now from readings of earlier batches.
    /// They come last.
    late_derived: usize,
    /// A reusable buffer for decoded readings and for the events made from them.
    scratch: Readings,
}

/// Parses a version of the catalog. Empty text gives an empty catalog.
fn parse_catalog(catalog: &control::Catalog) -> anyhow::Result<Arc<Catalog>> {
    if catalog.source.is_empty() {
        return Ok(Arc::default());
    }
    let parsed = Catalog::parse(&catalog.source).map(Arc::new);
    parsed.with_context(|| format!("version {} of the catalog", catalog.version))
}

/// The catalog's attributes for the entities of one partition.
fn attributes_in(catalog: &Catalog, partition: u32, partitions: u32) -> Attributes {
    (&catalog.attributes(|entity| partition_of(entity, partitions) == partition)).into()
}

impl SemanticStage {
    pub(crate) fn open(place: PartitionInfo, saved: Bytes) -> anyhow::Result<Self> {
        let PartitionInfo { partition, partitions, .. } = place;
        let saved = SemanticState::decode(saved)?;
        let retries = RetryFilter::restore(&saved);
        let SemanticState { arrival_ms, linked_ms, uptime_ms, watermark, senders, .. } = saved;
        let catalog = saved.catalog.unwrap_or_default();
        let parsed = parse_catalog(&catalog)?;
        Ok(Self {
            partition,
            partitions,
            time: Uptime { arrival_ms, linked_ms, uptime_ms },
            grace_ms: saved.grace_ms,
            journal_bytes: saved.journal_bytes,
            key_field: saved.key_field,
            sequencer: Sequencer { senders, watermark },
            retries,
            attributes: attributes_in(&parsed, partition, partitions),
            attributes_due_ms: saved.attributes_due_ms,
            enricher: Enricher::restore(parsed.clone(), &saved.sensors)?,
            liveness: LivenessTracker::restore(parsed, &saved.roll)?,
            catalog,
            outage: Outage::default(),
            accepted: Readings::default(),
            clock: None,
            is_from_broker: false,
            voided: Readings::default(),
            late_derived: 0,
            scratch: Readings::default(),
        })
    }

    /// Notes a batch's settings and any outage before it, drops its retries, and queues or sends
    /// the rest. Returns how many readings the batch had.
    fn accept(
        &mut self,
        mut batch: ReadingBatch,
        stored_ms: i64,
        outbox: &mut Outbox,
    ) -> Result<usize, StageError> {
        let mut time = self.time;
        let outage = time.advance(batch.arrival_ms, stored_ms, batch.is_cut_off);
        if outage.millis > 0 && batch.clock() != Clock::Replay {
            // Send the readings from before the outage first, since a batch reports the outage as
            // preceding its events.
            self.flush(outbox);
            self.outage = outage;
            self.liveness.add_broker_downtime(outage.broker_only_ms);
        } else if batch.is_from_broker != self.is_from_broker && !self.accepted.is_empty() {
            self.flush(outbox);
        }
        self.is_from_broker = batch.is_from_broker;
        (self.time, self.clock, batch.arrival_ms) = (time, Some(batch.clock()), time.arrival_ms);
        self.grace_ms = batch.grace_ms.or(self.grace_ms);
        self.journal_bytes = batch.journal_bytes.or(self.journal_bytes);
        if !batch.key_field.is_empty() {
            self.key_field = std::mem::take(&mut batch.key_field);
        }
        if let forgotten @ 1.. = self.retries.begin_batch(time.uptime_ms) {
            IDS_FORGOTTEN.add(forgotten as u64, &[]);
        }
        let table = batch.readings.take().unwrap_or_default();
        if let Some(rows) = self.can_pass_through(&batch).then(|| table.count_if_no_ids()).flatten()
        {
            self.send_table(table, true, false, outbox);
            self.clock = None;
            return Ok(rows);
        }
        self.scratch.clear();
        table.read_into(&mut self.scratch)?;
        if self.sequencer.start(&batch) {
            self.send_events(&Readings::default(), false, outbox);
        }
        let mut undated = batch.undated_rows.iter().peekable();
        let are_dated = (0..).map(move |row| undated.next_if_eq(&&row).is_none());
        let rows = self.scratch.iter().zip(are_dated);
        let dated = rows.clone().filter_map(|((reading, _), is_dated)| is_dated.then_some(reading));
        let numbering = self.sequencer.accept(&batch, dated);
        for ((reading, values), is_dated) in rows {
            let is_new = |_: &_| self.retries.insert((reading, values), is_dated, time.uptime_ms);
            match numbering.renumber(reading).filter(is_new) {
                Some(mut placed) => {
                    placed.id = Default::default();
                    self.accepted.push(placed, values.iter().cloned());
                }
                None => RETRIES.add(1, &[]),
            }
        }
        Ok(self.scratch.len())
    }

    /// Whether the batch, provided that its readings have no ids, would be sent on unchanged, and
    /// so need not be decoded.
    fn can_pass_through(&self, batch: &ReadingBatch) -> bool {
        let is_unnumbered = batch.clock() == Clock::Live && batch.sender.is_empty();
        let is_idle = self.enricher.is_passthrough() && self.liveness.is_idle();
        is_unnumbered && self.accepted.is_empty() && is_idle
    }

    /// Applies the catalog to the accepted readings, and sends the events and any reports of silent
    /// entities and unknown sensors.
    fn flush(&mut self, outbox: &mut Outbox) {
        let Some(clock) = self.clock else { return };
        let (mut events, mut unknown) = (std::mem::take(&mut self.scratch), Vec::new());
        events.clear();
        if clock == Clock::Replay {
            self.enricher.apply(&self.accepted, &mut events, &mut unknown);
        } else {
            let journal_bytes = self.own_journal_bytes();
            let max_history_bytes = journal_bytes.map_or(DEFAULT_JOURNAL_BYTES, |it| it as usize);
            let arrival = Arrival { uptime_ms: self.time.uptime_ms, max_history_bytes };
            let Self { enricher, accepted, voided, .. } = self;
            self.late_derived =
                enricher.apply_by_time(accepted, arrival, &mut events, voided, &mut unknown);
        }
        self.accepted.clear();
        self.send_events(&events, false, outbox);
        if clock != Clock::Replay {
            self.liveness.record_activity(&events, self.time.uptime_ms, self.is_from_broker);
            events.clear();
            let Uptime { arrival_ms, uptime_ms, .. } = self.time;
            let now = Timestamp::from_millis(arrival_ms);
            self.liveness.emit_silence_events(uptime_ms, now, &self.key_field, &mut events);
            if !events.is_empty() {
                self.send_events(&events, true, outbox);
            }
        }
        if let overflows @ 1.. = self.enricher.take_overflows() + self.liveness.take_overflows() {
            SENSOR_OVERFLOWS.add(overflows, &[]);
        }
        (self.scratch, self.clock) = (events, None);

        for sensors in unknown.chunks(MAX_BATCH_EVENTS) {
            let devices = sensors.iter().map(|sensor| UnknownDevice {
                entity: sensor.entity.to_string(),
                mac: sensor.mac.to_string(),
                time_ms: sensor.time.millis(),
                catalog_version: self.catalog.version,
            });
            let subject = format!("{}.{}", DEVICES.name, self.partition);
            outbox.send(subject, &DeviceLog { devices: devices.collect() });
        }
    }

    /// This partition's part of `journal_bytes`.
    fn own_journal_bytes(&self) -> Option<u64> {
        self.journal_bytes.map(|all| all / u64::from(self.partitions))
    }

    /// Sends events in one or more batches, with the watermark in the last. `is_roll_call` is true
    /// if the events are the catalog's reports of silent entities, which carry no watermark.
    fn send_events(&mut self, events: &Readings, is_roll_call: bool, outbox: &mut Outbox) {
        let mut events = events.iter();
        loop {
            let mut table = TableWriter::default();
            let piece = events.by_ref().take(MAX_BATCH_EVENTS);
            piece.for_each(|(event, values)| table.push(event, values));
            let is_last = events.len() == 0;
            let later = self.late_derived.min(events.len());
            self.late_derived -= later;
            self.send_table(table.finish(), is_last, is_roll_call, outbox);
            self.late_derived = later;
            if is_last {
                return;
            }
        }
    }

    /// Sends one batch of events, with any pending outage and voided events. `is_last` and
    /// `is_roll_call` decide whether it carries the watermark, as in [`Self::send_events`].
    fn send_table(&mut self, table: Table, is_last: bool, is_roll_call: bool, outbox: &mut Outbox) {
        let voided = (!self.voided.is_empty()).then(|| {
            let mut table = TableWriter::default();
            std::mem::take(&mut self.voided).iter().for_each(|(it, values)| table.push(it, values));
            table.finish()
        });
        let outage = std::mem::take(&mut self.outage);
        let batch = EventBatch {
            events: Some(table),
            clock: self.clock.unwrap_or_default().into(),
            arrival_ms: self.time.arrival_ms,
            watermark: self.sequencer.watermark.filter(|_| is_last && !is_roll_call),
            grace_ms: self.grace_ms,
            paused_ms: outage.millis,
            broker_only_ms: outage.broker_only_ms,
            is_from_broker: self.is_from_broker,
            is_roll_call,
            journal_bytes: self.own_journal_bytes(),
            voided,
            belated_rows: self.late_derived as u32,
        };
        let kind = Some(event_entry::Kind::Batch(batch));
        self.send(EventEntry { kind, ..EventEntry::default() }, outbox);
    }

    fn send(&self, entry: EventEntry, outbox: &mut Outbox) {
        outbox.send(EVENTS.subject(self.partition, "semantic"), &EventLog { entries: vec![entry] });
    }

    /// Returns the entities' attributes, to be sent now, and schedules when they are next sent.
    fn renew_attributes(&mut self, stored_ms: i64) -> Option<Attributes> {
        let periods = self.attributes.encoded_len().div_ceil(RESEND_BYTES) as i64;
        self.attributes_due_ms = stored_ms + (periods * RESEND_MS).min(MAX_RESEND_MS);
        Some(self.attributes.clone())
    }

    /// Passes a change of the rules or the catalog on to the matcher. A new catalog takes effect
    /// here first.
    fn apply(
        &mut self,
        mut change: Change,
        stored_ms: i64,
        outbox: &mut Outbox,
    ) -> anyhow::Result<()> {
        self.flush(outbox);
        let mut entry = EventEntry::default();
        let is_catalog = |kind: &mut _| matches!(kind, change::Kind::Catalog(_));
        if let Some(change::Kind::Catalog(catalog)) = change.kind.take_if(is_catalog) {
            let parsed = parse_catalog(&catalog)?;
            let is_here = |entity: &str| partition_of(entity, self.partitions) == self.partition;
            let mut entities =
                Vec::from_iter(parsed.retired().filter(|name| is_here(name)).map(str::to_owned));
            entities.sort_unstable();
            entry.retired = Some(Retired { entities });
            self.attributes = attributes_in(&parsed, self.partition, self.partitions);
            self.liveness.set_catalog(parsed.clone(), self.time.uptime_ms, is_here);
            self.enricher.set_catalog(parsed);
            self.catalog = catalog;
            entry.attributes = self.renew_attributes(stored_ms);
        }
        self.send(EventEntry { kind: Some(event_entry::Kind::Change(change)), ..entry }, outbox);
        Ok(())
    }
}

impl Stage for SemanticStage {
    fn handle(&mut self, input: &StageInput, outbox: &mut Outbox) -> Result<usize, StageError> {
        let entries = ReadingLog::decode(input.payload.clone())?.entries;
        if input.stored_ms >= self.attributes_due_ms && self.attributes != Attributes::default() {
            let attributes = self.renew_attributes(input.stored_ms);
            self.send(EventEntry { attributes, ..EventEntry::default() }, outbox);
        }
        let counts = entries.into_iter().filter_map(|entry| entry.kind).map(|kind| match kind {
            reading_entry::Kind::Batch(batch) => self.accept(batch, input.stored_ms, outbox),
            reading_entry::Kind::Change(change) => {
                Ok(self.apply(change, input.stored_ms, outbox).map(|()| 0)?)
            }
        });
        let readings = counts.sum();
        self.flush(outbox);
        readings
    }

    fn save(&self) -> Vec<u8> {
        let Uptime { arrival_ms, linked_ms, uptime_ms } = self.time;
        let state = SemanticState {
            arrival_ms,
            linked_ms,
            uptime_ms,
            grace_ms: self.grace_ms,
            journal_bytes: self.journal_bytes,
            key_field: self.key_field.clone(),
            roll: self.liveness.save().into(),
            watermark: self.sequencer.watermark,
            senders: self.sequencer.senders.clone(),
            retries: Some(self.retries.save()),
            seen: Vec::new(),
            catalog: Some(self.catalog.clone()),
            attributes_due_ms: self.attributes_due_ms,
            sensors: self.enricher.save().into(),
        };
        state.encode_to_vec()
    }
}
