//! Takes a consistent copy of an installation while it runs.
//!
//! Every stored message was caused by one that was stored earlier, further upstream. So the
//! checkpoints are read first, and then each stream's last sequence, from downstream to upstream.
//! The copy then holds no message without the message that caused it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use portent_bus::{Bus, blob, now_ms, retry_while_unavailable, stream_of};
use portent_proto::state::v1::backup_entry::Kind;
use portent_proto::state::v1::{BackupEnd, Cursor, KeptBlob};
use portent_proto::tuning::v1::{Dataset, Job};
use prost::Message;
use tokio::time::timeout;

use super::archive::{ArchiveWriter, BackupContents};
use super::offline_run::OfflineRun;
use super::{MAINTENANCE, every_partition};
use crate::log::{Entry, Reader};
use crate::platform::Platform;
use crate::stage::StageSpec;
use crate::streams::{ALARMS, CONTROL, DEAD, DEVICES, READINGS, STATE, Stream, TUNING};

/// How many times to try the backup. A try fails if data is trimmed or replaced while being copied.
const TRIES: usize = 3;
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// The subjects of the stream `state` that a backup copies as they are.
const STATE_FILTERS: [&str; 3] = ["state.setting.*", "state.delivery.*", "state.mqtt-filters.>"];

/// Copies an installation. Returns the backup file's bytes, and a summary of them.
pub async fn back_up(bus: Arc<dyn Bus>, stages: &[StageSpec]) -> Result<(Vec<u8>, BackupContents)> {
    let platform = Platform::existing(bus).await?;
    if let Some(command) = platform.unfinished_maintenance().await? {
        bail!("`portent {command}` has not finished; run it again first");
    }
    for _ in 1..TRIES {
        match copy(&platform, stages).await {
            Ok(copy) => return Ok(copy),
            Err(error) => tracing::warn!("starting again: {error:#}"),
        }
    }
    copy(&platform, stages).await
}

/// Makes one try at a backup, and returns the file's bytes and their summary.
async fn copy(platform: &Platform, stages: &[StageSpec]) -> Result<(Vec<u8>, BackupContents)> {
    let mut values = BTreeMap::new();
    for filter in STATE_FILTERS {
        values.extend(latest(platform, filter).await?);
    }
    values.remove(&format!("{}.{MAINTENANCE}", STATE.name));
    let mut checkpoints = Vec::new();
    for (spec, number) in every_partition(stages, platform.partitions()) {
        checkpoints.push((spec, number, platform.checkpoint(spec.name, number).await?));
    }
    let inputs = Vec::from_iter(stages.iter().rev().map(|spec| (spec.input)(0)));
    let mut ends = BTreeMap::new();
    let logs = [ALARMS.name, DEAD.name, DEVICES.name];
    for stream in logs.into_iter().chain(inputs.iter().map(|input| stream_of(input))) {
        let usage = retry_while_unavailable(|| platform.bus().usage(stream)).await?;
        ends.insert(stream, usage.last_sequence);
    }

    let mut offline = OfflineRun::new(platform, ends.values().copied().max().unwrap_or_default());
    for (spec, number, (cursor, state)) in checkpoints {
        let filter = (spec.input)(number);
        let mut input = Vec::new();
        let may_skip = !Stream::of_subject(&filter).is_some_and(|it| it.has_backpressure());
        let cursor = read(platform, &filter, cursor, ends[stream_of(&filter)], |entry| {
            ensure!(may_skip || !entry.follows_gap, "messages on {filter} were removed unread");
            input.push(entry);
            Ok(())
        });
        offline.mark_covered(cursor.await?);
        let stage = (spec.open)(platform.partition_info(number), state)?;
        offline.add(spec, number, stage, input);
    }

    let mut file = ArchiveWriter::new();
    for stream in [CONTROL, ALARMS, DEAD, DEVICES] {
        let keep = |Entry { subject, sequence, payload, .. }| match payload.is_empty() {
            true => Ok(()),
            false => file.add_message(subject, sequence, payload),
        };
        let end = read(platform, &stream.all(), Cursor::default(), ends[stream.name], keep).await?;
        offline.mark_covered(end);
    }
    let last_id = offline.run_to_end(|subject, sequence, payload| {
        let is_kept = logs.contains(&stream_of(&subject));
        if is_kept { file.add_message(subject, sequence, payload) } else { Ok(()) }
    })?;
    offline.states().try_for_each(|state| file.add(Kind::State(state)))?;
    let tuning = latest(platform, &TUNING.all()).await?;
    for name in blobs_of(&tuning) {
        let content = blob::get(&**platform.bus(), &name).await?;
        file.add(Kind::Blob(KeptBlob { name, content }))?;
    }
    for (subject, payload) in tuning.into_iter().chain(values) {
        file.add_message(subject, 0, payload)?;
    }
    let stream_bytes = platform.usage_of(READINGS).await?.max_bytes;
    file.add(Kind::End(BackupEnd { time_ms: now_ms(), last_id, stream_bytes }))?;
    file.finish()
}

/// Passes `take` the messages that match `filter`, from a cursor up to the sequence `end`. Returns
/// the cursor at that point.
async fn read(
    platform: &Platform,
    filter: &str,
    mut cursor: Cursor,
    end: u64,
    mut take: impl FnMut(Entry) -> Result<()>,
) -> Result<Cursor> {
    let mut reader = platform.read(filter, cursor.clone());
    // Read to the current end twice. If messages are trimmed during the first pass, only a later
    // message on their subject reveals the gap.
    for _ in 0..2 {
        let last = platform.end_of(filter).await?;
        while reader.cursor().sequence < last {
            let entry = next(&mut reader, filter).await?;
            if entry.sequence > end {
                ensure!(!entry.follows_gap, "messages on {filter} were removed unread");
                continue;
            }
            (cursor.sequence, cursor.serial) = (entry.sequence, reader.cursor().serial);
            cursor.subjects.insert(entry.subject.clone(), reader.cursor().subjects[&entry.subject]);
            take(entry)?;
        }
    }
    Ok(cursor)
}

async fn next(reader: &mut Reader, filter: &str) -> Result<Entry> {
    let entry = timeout(READ_TIMEOUT, reader.next()).await;
    Ok(entry.with_context(|| format!("cannot read {filter}"))??)
}

/// The latest value on each subject that matches. A value that is replaced meanwhile is read again
/// at its new sequence.
async fn latest(platform: &Platform, filter: &str) -> Result<BTreeMap<String, Bytes>> {
    let mut values = BTreeMap::new();
    let mut reader = platform.read(filter, Cursor::default());
    let mut has_more = platform.end_of(filter).await? > 0;
    while has_more {
        let entry = next(&mut reader, filter).await?;
        has_more = entry.pending > 0;
        values.insert(entry.subject, entry.payload);
    }
    Ok(values)
}

/// The names of the blobs that these data sets and tuning jobs refer to.
fn blobs_of(tuning: &BTreeMap<String, Bytes>) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for (subject, value) in tuning {
        if subject.starts_with("tuning.dataset.") {
            names.insert(Dataset::decode(value.clone()).unwrap_or_default().blob);
        } else if subject.starts_with("tuning.job.") {
            let job = Job::decode(value.clone()).unwrap_or_default();
            names.extend([job.input_blob, job.result_blob]);
        }
    }
    names.remove("");
    names
}
