//! Readings to events, as the services do it: through the catalog, and then to the schemas.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, anyhow};
use portent_catalog::{Catalog, Enricher};
use portent_event::{Batch, Readings, Schemas, Value};
use portent_formats::{Binder, read_text};

use super::{InputSummary, MAX_BAD_LINES_SHOWN};
use crate::report::{printable, timestamp};

/// A catalog with its text.
pub(crate) fn load_catalog(path: &Path) -> anyhow::Result<(Catalog, String)> {
    let text = read_text(path, Catalog::MAX_BYTES);
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    let catalog = Catalog::parse(&text).map_err(|error| anyhow!(error.in_file(path.display())))?;
    Ok((catalog, text))
}

pub(super) struct Binding {
    enricher: Enricher,
    binder: Binder,
    observations: Readings,
    values: Vec<Value>,
    batch: Batch,
    pub(super) summary: InputSummary,
}

impl Binding {
    pub(super) fn new(catalog: Catalog, schemas: &Schemas) -> Self {
        let (enricher, binder) = (Enricher::new(Arc::new(catalog)), Binder::new(schemas));
        let (observations, values, batch, summary) = Default::default();
        Self { enricher, binder, observations, values, batch, summary }
    }

    /// Reports what does not fit on standard error. That still moves the clock.
    pub(super) fn bind(&mut self, readings: &Readings) -> &Batch {
        let Self { enricher, binder, observations, values, batch, summary } = self;
        observations.clear();
        batch.clear();
        enricher.apply(readings, observations, &mut summary.unknown_sensors);
        for (reading, fields) in observations.iter() {
            match (binder.bind(reading, fields, values), &reading.shape) {
                (Ok(Some(ty)), _) => {
                    batch.push_event(reading.time, ty, values.drain(..));
                    continue;
                }
                (Ok(None), None) => {}
                (Ok(None), Some(shape)) => summary.unknown_types.count(&shape.ty),
                (Err(mismatch), _) => {
                    summary.bad_lines += 1;
                    if summary.bad_lines <= MAX_BAD_LINES_SHOWN {
                        let place = format!("{} {}", timestamp(reading.time), reading.entity);
                        eprintln!("at {}: {mismatch}", printable(place.trim_end()));
                    }
                }
            }
            batch.push_tick(reading.time);
        }
        binder.take_warnings().iter().for_each(|warning| eprintln!("warning: {warning}"));
        batch
    }
}
