//! Turns readings into events as the services do: applies the catalog, and then binds them to the
//! rules' schemas.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use portent_catalog::{Catalog, Enricher, UnknownSensor};
use portent_event::{Batch, Readings, Schemas};
use portent_formats::{Binder, read_text};

use super::faults::{FaultReporter, InputSummary, message_with_flag_hint};
use crate::report::{printable, timestamp};

/// Reads and parses a catalog file. Also returns its text.
pub(crate) fn load_catalog(path: &Path) -> anyhow::Result<(Catalog, String)> {
    let text = read_text(path, Catalog::MAX_BYTES);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    let catalog = Catalog::parse(&text).map_err(|error| anyhow!(error.in_file(path.display())))?;
    Ok((catalog, text))
}

/// Converts readings to events. It keeps its buffers between batches, and counts the faults.
pub(super) struct ReadingConverter {
    /// Applies the catalog to readings.
    enricher: Enricher,
    /// Converts the catalog's observations to events of the rules' schemas.
    binder: Binder,
    /// A buffer for the readings after the catalog has been applied.
    observations: Readings,
    /// A buffer for the resulting events.
    batch: Batch,
    unknown_sensors: Vec<UnknownSensor>,
    reporter: FaultReporter,
}

impl ReadingConverter {
    pub(super) fn new(catalog: Catalog, schemas: &Schemas, reporter: FaultReporter) -> Self {
        let mut binder = Binder::for_whole_input(schemas);
        binder.set_attributes(Arc::new(catalog.attributes(|_| true)));
        let (observations, batch, unknown_sensors) = Default::default();
        let enricher = Enricher::new(Arc::new(catalog));
        Self { enricher, binder, observations, batch, unknown_sensors, reporter }
    }

    /// Converts a batch of readings to events, and reports faults on standard error. A reading that
    /// does not fit its schema only advances the clock, and a bad value becomes null.
    pub(super) fn bind(&mut self, readings: &Readings) -> &Batch {
        let Self { enricher, binder, observations, batch, unknown_sensors, reporter } = self;
        observations.clear();
        batch.clear();
        enricher.apply(readings, observations, unknown_sensors);
        for (reading, values) in observations.iter() {
            let place = || {
                printable(format!("at {} {}", timestamp(reading.time), reading.entity).trim_end())
            };
            if let Err(mismatch) = binder.bind_into(reading, values, batch) {
                reporter.report_fault(&place(), &mismatch.to_string(), true);
            }
            for bad in binder.bad_values().iter().filter(|bad| !bad.is_marker) {
                reporter.report_fault(&place(), &message_with_flag_hint(&bad.problem), false);
            }
        }
        binder
            .take_warnings()
            .iter()
            .for_each(|it| eprintln!("warning: {}", message_with_flag_hint(it)));
        batch
    }

    /// Returns `read`, the summary of reading the input, extended with the faults and statistics of
    /// converting it to events.
    pub(super) fn extend_summary(self, read: InputSummary) -> InputSummary {
        InputSummary {
            skipped_lines: read.skipped_lines + self.reporter.skipped_lines,
            stats: self.binder.stats().clone(),
            unknown_sensors: self.unknown_sensors,
            absences: read.absences,
        }
    }
}
