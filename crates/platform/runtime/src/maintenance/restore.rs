//! Restores an installation from a backup file.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::ensure;
use bytes::Bytes;
use portent_bus::{Bus, blob, now_ms, remove_all, retry_while_unavailable, stream_of};
use portent_proto::state::v1::backup_entry::Kind;
use portent_proto::state::v1::{AlarmPlace, Delivery, KeptMessage, PartitionState};
use prost::Message;

use super::MAINTENANCE;
use super::archive::{self, BackupContents};
use crate::creation::create_streams;
use crate::log::serial_after;
use crate::platform::{Platform, PlatformOptions};
use crate::settings::ID_BASE;
use crate::stage::StageSpec;
use crate::streams::{self, ALARMS, CONTROL, READINGS, STATE, TUNING};

/// The command's name, as it is stored in the maintenance lock.
pub(super) const COMMAND: &str = "restore";

/// Restores a backup. Without `replace`, refuses an installation that holds any data. New streams
/// get the size `stream_bytes`, or else the original's size.
pub async fn restore(
    bus: Arc<dyn Bus>,
    stream_bytes: Option<u64>,
    stages: &[StageSpec],
    file: &[u8],
    replace: bool,
) -> anyhow::Result<BackupContents> {
    // Verify the whole file before changing anything.
    let mut contents = BackupContents::default();
    archive::entries(file)?.try_for_each(|entry| entry.map(|entry| contents.count(&entry)))?;

    let stream_bytes = stream_bytes.unwrap_or(contents.stream_bytes);
    create_streams(&*bus, &PlatformOptions { stream_bytes, ..Default::default() }).await?;
    let platform = Platform::without_settings(bus);
    if !replace && platform.unfinished_maintenance().await? != Some(COMMAND) {
        for stream in [CONTROL, READINGS, ALARMS, TUNING] {
            ensure!(
                platform.end_of(&stream.all()).await? == 0,
                "there is an installation with this prefix; use another --prefix, or pass \
                 --replace to remove all that it holds"
            );
        }
    }
    platform.begin_maintenance(COMMAND).await?;
    let state = STATE.all();
    let lock = platform.end_of(&format!("{}.{MAINTENANCE}", STATE.name)).await?;
    retry_while_unavailable(|| platform.bus().trim(&state, lock)).await?;
    for stream in streams::ALL.iter().filter(|stream| stream.name != STATE.name) {
        remove_all(&**platform.bus(), &stream.all()).await?;
    }

    let states = write_all(&platform, file).await?;
    let platform = platform.load_settings(None).await?;
    for state in states {
        platform.install_checkpoint(stages, state).await?;
    }
    platform.set_maintenance("").await?;
    Ok(contents)
}

/// Writes the backup's messages and blobs. Returns the stages' states, which can be opened only
/// once the settings are loaded.
async fn write_all(platform: &Platform, file: &[u8]) -> anyhow::Result<Vec<PartitionState>> {
    let (mut states, mut last_sequences) = (Vec::new(), HashMap::new());
    let end = platform.usage_of(ALARMS).await?.last_sequence;
    let mut alarms = AlarmSequenceMap { moved: BTreeMap::new(), end };
    for entry in archive::entries(file)? {
        match entry? {
            Kind::Message(KeptMessage { subject, sequence, mut payload }) => {
                if subject.starts_with("state.delivery.") {
                    payload = alarms.redirect(Delivery::decode(payload)?);
                }
                let after = last_sequences.entry(subject.clone()).or_default();
                *after = platform.put(&subject, *after, payload).await?;
                if stream_of(&subject) == ALARMS.name {
                    alarms.moved.insert(sequence, *after);
                    alarms.end = *after;
                }
            }
            Kind::Blob(kept) => {
                blob::put(&**platform.bus(), blob::group_of(&kept.name), &kept.content).await?;
            }
            Kind::State(state) => states.push(state),
            Kind::End(end) => {
                let base = serial_after(end.last_id, now_ms()).to_string();
                platform.store_setting(ID_BASE, &base).await?;
            }
        }
    }
    Ok(states)
}

/// Maps the old sequences of the stream `alarms` to the new ones, for rewriting delivery states.
struct AlarmSequenceMap {
    /// For each restored message's sequence in the backup, its sequence in the new stream.
    moved: BTreeMap<u64, u64>,
    /// The last sequence of the new stream.
    end: u64,
}

impl AlarmSequenceMap {
    /// Rewrites a delivery state to the new sequences, dropping updates that were not restored, and
    /// encodes it.
    fn redirect(&self, mut delivery: Delivery) -> Bytes {
        let exactly =
            |old: AlarmPlace| Some(AlarmPlace { sequence: *self.moved.get(&old.sequence)?, ..old });
        let next = delivery.next.unwrap_or_default();
        let later = self.moved.range(next.sequence..).next().map_or(self.end + 1, |(_, new)| *new);
        delivery.next = exactly(next).or(Some(AlarmPlace { sequence: later, index: 0 }));
        delivery.retries.iter_mut().for_each(|retry| retry.place = retry.place.and_then(exactly));
        delivery.retries.retain(|retry| retry.place.is_some());
        for places in [&mut delivery.unfinished, &mut delivery.abandoned].into_iter().flatten() {
            *places = places.iter().filter_map(exactly).collect();
        }
        delivery.last_read = None;
        delivery.encode_to_vec().into()
    }
}
