//! One entity's time series for plotting, from the stream of events or from a data set.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use portent_catalog::Catalog;
use portent_event::{Reading, Readings, Value};
use portent_proto::console::v1::{ReadSeriesRequest, ReadSeriesResponse};
use portent_proto::state::v1::Cursor;
use portent_proto::{DatasetEvents, Table};
use portent_runtime::Platform;
use portent_runtime::streams::{EVENTS, partition_of};
use tokio::time::{Instant, timeout_at};
use tonic::{Result, Status};

use super::entities::batches_in;
use super::plotter::Plotter;
use crate::limits::WorkPermit;
use crate::replica::Console;
use crate::rules::key_field;
use crate::status::{from_bus, last_sequence};
use crate::tuning::datasets;

/// How often a response is sent even if there are no new points.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(2);

/// New points are batched for this long, which is too short to notice.
const BATCHING_DELAY: Duration = Duration::from_millis(50);

/// The most entity names of a data set that a response lists.
const MAX_ENTITIES: usize = 10_000;

pub(super) type Responses = BoxStream<'static, Result<ReadSeriesResponse>>;

/// Answers `ReadSeries`, from the named data set or else from the stream of events.
pub(super) async fn read(console: &Console, request: ReadSeriesRequest) -> Result<Responses> {
    let platform = &console.platform;
    let catalog = console.catalogs.current().await?;
    let key_field = key_field(platform).await?;
    if request.dataset.is_empty() {
        let entity = request.entity.unwrap_or_default();
        let plotter = plotter(&catalog, key_field, &entity);
        return live(platform.clone(), entity, request.cursor, plotter).await;
    }
    let permit = WorkPermit::for_dataset().await;
    let (_, DatasetEvents { table, .. }) = datasets::events_of(platform, &request.dataset).await?;
    let responses = permit.run(move || from_dataset(table, request.entity, &catalog, key_field));
    Ok(stream::iter(responses.await??).map(Ok).boxed())
}

/// Creates a plotter that leaves out the key field and the entity's attributes.
fn plotter(catalog: &Catalog, key_field: String, entity: &str) -> Plotter {
    let attributes = catalog.attributes_of(entity).map(|(name, _)| name.to_owned());
    Plotter::new(attributes.chain([key_field]).collect())
}

/// Streams an entity's series from the stored events after `sequence`, and then from new ones.
async fn live(
    platform: Platform,
    entity: String,
    sequence: u64,
    mut plotter: Plotter,
) -> Result<Responses> {
    let filter = EVENTS.partition(partition_of(&entity, platform.partitions()));
    let end = last_sequence(&platform, &filter).await?;
    if sequence > end {
        return Err(Status::out_of_range("the cursor is from another installation"));
    }
    let mut reader = platform.read(&filter, Cursor { sequence, ..Cursor::default() });
    Ok(Box::pin(async_stream::try_stream! {
    let mut due = Instant::now() + BATCHING_DELAY;
    let mut caught_up = end == sequence;
            while let Some(read) =
                platform.shutdown().run_until_cancelled(timeout_at(due, reader.next())).await
            {
                if let Ok(entry) = read {
                    for batch in batches_in(entry.map_err(from_bus)?) {
                        visit(batch.voided, &entity, |event, values| plotter.void(event, values));
                        visit(batch.events, &entity, |event, values| plotter.add(event, values));
                    }
                    tokio::task::yield_now().await;
                }
                let has_just_caught_up = !caught_up && reader.cursor().sequence >= end;
                caught_up |= has_just_caught_up;
                if has_just_caught_up || plotter.is_full() || due <= Instant::now() {
                    let cursor = reader.cursor().sequence;
                    yield ReadSeriesResponse { cursor, ..plotter.take(caught_up) };
                    due = Instant::now() + KEEP_ALIVE_INTERVAL;
                } else if caught_up && plotter.has_unsent() {
                    due = due.min(Instant::now() + BATCHING_DELAY);
                }
            }
            Err(Status::unavailable("the console is stopping"))?;
        }))
}

/// Calls `take` with each of a table's rows that belong to `entity`.
fn visit(table: Option<Table>, entity: &str, mut take: impl FnMut(&Reading, &[Value])) {
    let mut rows = Readings::default();
    _ = table.unwrap_or_default().read_into(&mut rows);
    let own = rows.iter().filter(|(row, _)| row.entity.as_str() == entity);
    own.for_each(|(row, values)| take(row, values));
}

/// Builds all the responses for one entity of a data set, by default the first by name.
fn from_dataset(
    table: Table,
    entity: Option<String>,
    catalog: &Catalog,
    key_field: String,
) -> Result<Vec<ReadSeriesResponse>> {
    let mut events = Readings::default();
    table.read_into(&mut events).map_err(|error| Status::data_loss(error.to_string()))?;
    let names = BTreeSet::from_iter(events.iter().map(|(event, _)| event.entity.as_str()));
    let entities = Vec::from_iter(names.into_iter().take(MAX_ENTITIES).map(str::to_owned));
    let entity = entity.or_else(|| entities.first().cloned()).unwrap_or_default();

    let mut plotter = plotter(catalog, key_field, &entity);
    let mut responses = Vec::new();
    for (event, values) in events.iter().filter(|(event, _)| event.entity.as_str() == entity) {
        plotter.add(event, values);
        responses.extend(plotter.is_full().then(|| plotter.take(false)));
    }
    responses.push(plotter.take(true));
    (responses[0].entity, responses[0].entities) = (entity, entities);
    Ok(responses)
}
