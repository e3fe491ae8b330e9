//! One partition of the service.

use std::sync::{Arc, LazyLock};

use anyhow::Context;
use bytes::Bytes;
use opentelemetry::metrics::Counter;
use portent_catalog::{Catalog, Enricher};
use portent_event::Readings;
use portent_proto::TableWriter;
use portent_proto::control::v1::{self as control, Change, change};
use portent_proto::event::v1::{Clock, EventBatch, EventEntry, EventLog, Stamp, event_entry};
use portent_proto::reading::v1::{
    DeviceLog, ReadingBatch, ReadingLog, UnknownDevice, reading_entry,
};
use portent_proto::state::v1::SemanticState;
use portent_runtime::streams::{DEVICES, EVENTS};
use portent_runtime::{Input, Outbox, Stage, StageError, telemetry};
use prost::Message;

use crate::ids::Ids;
use crate::order::Order;

/// Keeps a batch well within a message, however many events the catalog makes of a reading.
const MAX_BATCH_EVENTS: usize = 2_000;

static RETRIES: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter("portent.retries", "Readings that were left out as repeats")
});
static IDS_FORGOTTEN: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter("portent.ids_forgotten", "Message ids that were forgotten early for room")
});

static OVERFLOWS: LazyLock<Counter<u64>> = LazyLock::new(|| {
    telemetry::counter("portent.sensor_overflows", "Readings that found a table of sensors full")
});

pub(crate) struct Semantic {
    partition: u32,
    arrival_ms: i64,
    order: Order,
    ids: Ids,
    catalog: control::Catalog,
    enricher: Enricher,
    /// Readings that have not been sent on yet, and the clock of their batches.
    admitted: Readings,
    clock: Option<Clock>,
    scratch: Readings,
}

fn parse(catalog: &control::Catalog) -> anyhow::Result<Arc<Catalog>> {
    let parsed = if catalog.source.is_empty() {
        Ok(Catalog::default())
    } else {
        Catalog::parse(&catalog.source)
    };
    Ok(Arc::new(parsed.with_context(|| format!("version {} of the catalog", catalog.version))?))
}

impl Semantic {
    pub(crate) fn open(partition: u32, saved: Bytes) -> anyhow::Result<Self> {
        let SemanticState { arrival_ms, watermark, senders, seen, catalog, sensors } =
            SemanticState::decode(saved)?;
        let catalog = catalog.unwrap_or_default();
        Ok(Self {
            partition,
            arrival_ms,
            order: Order { senders, watermark },
            ids: Ids::restore(&seen),
            enricher: Enricher::restore(parse(&catalog)?, &sensors)?,
            catalog,
            admitted: Readings::default(),
            clock: None,
            scratch: Readings::default(),
        })
    }

    /// Returns how many readings the batch had.
    fn admit(&mut self, mut batch: ReadingBatch, outbox: &mut Outbox) -> Result<usize, StageError> {
        self.scratch.clear();
        batch.readings.take().unwrap_or_default().read_into(&mut self.scratch)?;
        self.arrival_ms = self.arrival_ms.max(batch.arrival_ms);
        self.clock = Some(batch.clock());
        if let Some(start) = self.order.start(&batch) {
            self.send_batch(&mut TableWriter::default(), Some(start), outbox);
        }
        if let forgotten @ 1.. = self.ids.forget_old(self.arrival_ms) {
            IDS_FORGOTTEN.add(forgotten as u64, &[]);
        }
        let run = self.order.admit(&batch);
        for (reading, values) in self.scratch.iter() {
            match run.place(reading).filter(|placed| self.ids.is_new(placed, self.arrival_ms)) {
                Some(mut placed) => {
                    placed.id = Default::default();
                    self.admitted.push(placed, values.iter().cloned());
                }
                None => RETRIES.add(1, &[]),
            }
        }
        Ok(self.scratch.len())
    }

    /// Sends on what has been admitted, with the time that has passed.
    fn flush(&mut self, outbox: &mut Outbox) {
        if self.clock.is_none() {
            return;
        }
        let mut unknown = Vec::new();
        self.scratch.clear();
        self.enricher.apply(&self.admitted, &mut self.scratch, &mut unknown);
        self.admitted.clear();
        if let overflows @ 1.. = self.enricher.take_overflows() {
            OVERFLOWS.add(overflows, &[]);
        }

        let mut table = TableWriter::default();
        for (index, (event, values)) in self.scratch.iter().enumerate() {
            if index > 0 && index % MAX_BATCH_EVENTS == 0 {
                self.send_batch(&mut table, None, outbox);
            }
            table.push(event, values);
        }
        self.send_batch(&mut table, self.order.watermark, outbox);
        self.clock = None;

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

    fn send_batch(&self, table: &mut TableWriter, watermark: Option<Stamp>, outbox: &mut Outbox) {
        let batch = EventBatch {
            events: Some(table.take()),
            clock: self.clock.unwrap_or_default().into(),
            arrival_ms: self.arrival_ms,
            watermark,
        };
        self.send(event_entry::Kind::Batch(batch), outbox);
    }

    fn send(&self, kind: event_entry::Kind, outbox: &mut Outbox) {
        let log = EventLog { entries: vec![EventEntry { kind: Some(kind) }] };
        outbox.send(EVENTS.subject(self.partition, "semantic"), &log);
    }

    fn apply(&mut self, mut change: Change, outbox: &mut Outbox) -> anyhow::Result<()> {
        self.flush(outbox);
        let is_catalog = |kind: &mut _| matches!(kind, change::Kind::Catalog(_));
        if let Some(change::Kind::Catalog(catalog)) = change.kind.take_if(is_catalog) {
            self.enricher.set_catalog(parse(&catalog)?);
            self.catalog = catalog;
        }
        self.send(event_entry::Kind::Change(change), outbox);
        Ok(())
    }
}

impl Stage for Semantic {
    fn handle(&mut self, input: &Input, outbox: &mut Outbox) -> Result<usize, StageError> {
        let entries = ReadingLog::decode(input.payload.clone())?.entries;
        let counts = entries.into_iter().filter_map(|entry| entry.kind).map(|kind| match kind {
            reading_entry::Kind::Batch(batch) => self.admit(batch, outbox),
            reading_entry::Kind::Change(change) => Ok(self.apply(change, outbox).map(|()| 0)?),
        });
        let readings = counts.sum();
        self.flush(outbox);
        readings
    }

    fn save(&self) -> Vec<u8> {
        let state = SemanticState {
            arrival_ms: self.arrival_ms,
            watermark: self.order.watermark,
            senders: self.order.senders.clone(),
            seen: self.ids.save(),
            catalog: Some(self.catalog.clone()),
            sensors: self.enricher.save().into(),
        };
        state.encode_to_vec()
    }
}
