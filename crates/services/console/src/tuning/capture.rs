//! Captures a data set from the stream of events, which holds the events as the rules saw them.

use std::collections::HashSet;

use bytes::Bytes;
use portent_event::{Reading, Readings};
use portent_formats::Attributes;
use portent_proto::console::v1::CaptureDatasetRequest;
use portent_proto::event::v1::{EventLog, event_entry};
use portent_proto::state::v1::Cursor;
use portent_proto::tuning::v1::Dataset;
use portent_proto::{DatasetEvents, TableWriter};
use portent_runtime::Platform;
use portent_runtime::streams::EVENTS;
use prost::Message;
use tonic::{Result, Status};

use crate::attributes::AttributeLog;
use crate::limits::WorkPermit;
use crate::status::{last_sequence, with_timeout};
use crate::voided::Voided;

/// The most events in one data set.
pub(super) const MAX_EVENTS: usize = 2_000_000;

/// Reads the events that the request selects. Returns a `Dataset` with their count and time
/// range, and the encoded events in time order.
pub(super) async fn capture(
    platform: &Platform,
    request: &CaptureDatasetRequest,
) -> Result<(Dataset, Bytes)> {
    let (entities, types): (HashSet<_>, HashSet<_>) = (
        request.entities.iter().map(String::as_str).collect(),
        request.types.iter().map(|ty| ty.to_lowercase()).collect(),
    );
    let range = request.since_ms.unwrap_or(i64::MIN)..request.until_ms.unwrap_or(i64::MAX);
    let permit = WorkPermit::for_dataset().await;
    let filter = EVENTS.all();
    let end = last_sequence(platform, &filter).await?;
    let mut reader = platform.read(&filter, Cursor::default());
    let (mut kept, mut events) = (Readings::default(), Readings::default());
    let (mut voided, mut attributes) = (Voided::default(), AttributeLog::default());
    let is_wanted = |event: &Reading| {
        let ty = event.shape.as_ref().map_or("", |shape| &shape.ty);
        range.contains(&event.time.millis())
            && (entities.is_empty() || entities.contains(event.entity.as_str()))
            && (types.is_empty() || types.contains(&ty.to_lowercase()))
    };
    // Each partition deletes its old events separately. `complete_from_ms` is the time from which
    // all partitions still have theirs, or `None` if none were deleted.
    let mut complete_from_ms = None;
    let mut trimmed = HashSet::new();
    while reader.cursor().sequence < end {
        let entry = with_timeout(reader.next()).await?;
        if entry.follows_gap {
            trimmed.insert(entry.subject.clone());
        }
        let log = attributes.partition(&entry.subject);
        // Skip a malformed message: the matcher has already stored it as a dead letter.
        for mut logged in EventLog::decode(entry.payload).unwrap_or_default().entries {
            log.take_attributes(&mut logged);
            let Some(event_entry::Kind::Batch(batch)) = logged.kind else { continue };
            voided.add(batch.voided.unwrap_or_default(), kept.len(), is_wanted);
            events.clear();
            _ = batch.events.unwrap_or_default().read_into(&mut events);
            for (event, values) in events.iter() {
                if trimmed.remove(&entry.subject) {
                    complete_from_ms = complete_from_ms.max(Some(event.time.millis()));
                }
                if is_wanted(event) {
                    log.note_event(event);
                    kept.push(event.clone(), values.iter().cloned());
                }
            }
        }
        if kept.len() > MAX_EVENTS {
            return Err(Status::resource_exhausted(format!(
                "a data set may have {MAX_EVENTS} events; choose less time, or some entities or types"
            )));
        }
    }
    let complete_from_ms = complete_from_ms.filter(|from_ms| *from_ms > range.start);
    permit
        .run(move || encode_in_order(&kept, &attributes.finish(), &voided, complete_from_ms))
        .await?
}

/// Sorts and encodes events as a data set, leaving out those that late readings have disproved, and
/// those before `complete_from_ms`.
pub(super) fn encode_in_order(
    events: &Readings,
    attributes: &Attributes,
    voided: &Voided,
    complete_from_ms: Option<i64>,
) -> Result<(Dataset, Bytes)> {
    let is_kept =
        |event: &Reading| event.shape.is_some() && complete_from_ms <= Some(event.time.millis());
    let real = events
        .iter()
        .enumerate()
        .filter(|(at, (event, values))| !voided.contains(*at, event, values));
    let mut sorted: Vec<_> = real.map(|(_, row)| row).filter(|(event, _)| is_kept(event)).collect();
    sorted.sort_by_key(|(event, _)| (event.time, event.number));
    let (Some((first, _)), Some((last, _))) = (sorted.first(), sorted.last()) else {
        return Err(Status::failed_precondition(
            "no stored event has those times, entities and types; events are kept for up to an hour",
        ));
    };
    let mut table = TableWriter::default();
    sorted.iter().for_each(|(event, values)| table.push(event, values));
    let dataset = Dataset {
        events: sorted.len() as u64,
        first_ms: first.time.millis(),
        last_ms: last.time.millis(),
        starts_late: complete_from_ms.is_some(),
        ..Dataset::default()
    };
    let events = DatasetEvents { table: table.finish(), attributes: attributes.into() };
    Ok((dataset, events.encode_to_vec().into()))
}
