//! The format of a backup file: a magic string, a version, and an LZ4 frame of length-prefixed
//! `BackupEntry`s.

use std::io::{Read, Write};

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use lz4_flex::frame::{FrameDecoder, FrameEncoder, FrameInfo};
use portent_proto::alarm::v1::AlarmLog;
use portent_proto::state::v1::backup_entry::Kind;
use portent_proto::state::v1::{BackupEntry, KeptMessage};
use prost::Message;

use crate::streams::CHANGES;

const MAGIC: &[u8] = b"portent-backup";
/// The file's format version, which rises whenever the checkpoints' format does.
const FORMAT: u8 = 2;

const DAMAGED_MESSAGE: &str = "the backup is damaged, or cut short";

/// What a backup holds.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct BackupContents {
    /// When the backup was made, in epoch milliseconds.
    pub time_ms: i64,
    /// The size limit of the stream `readings` in the original installation.
    pub stream_bytes: u64,
    /// The number of versions of the rules and the catalog.
    pub versions: u64,
    /// The number of alarm updates.
    pub alarm_updates: u64,
    /// The number of data sets.
    pub datasets: u64,
    /// The number of saved partition states, which include the forecasting models and open alarms.
    pub states: u64,
}

impl BackupContents {
    /// Adds one entry of a backup to the summary.
    pub(super) fn count(&mut self, entry: &Kind) {
        match entry {
            Kind::Message(KeptMessage { subject, payload, .. }) if subject == "alarms.all" => {
                let log = AlarmLog::decode(payload.clone()).unwrap_or_default();
                self.alarm_updates += log.alarms.len() as u64;
            }
            Kind::Message(KeptMessage { subject, .. }) => {
                self.versions += u64::from(subject == CHANGES);
                self.datasets += u64::from(subject.starts_with("tuning.dataset."));
            }
            Kind::State(_) => self.states += 1,
            Kind::End(end) => (self.time_ms, self.stream_bytes) = (end.time_ms, end.stream_bytes),
            Kind::Blob(_) => {}
        }
    }
}

/// Builds a backup file in memory, entry by entry.
pub(super) struct ArchiveWriter {
    frame: FrameEncoder<Vec<u8>>,
    contents: BackupContents,
}

impl ArchiveWriter {
    pub(super) fn new() -> Self {
        let info = FrameInfo::new().block_checksums(true).content_checksum(true);
        let frame = FrameEncoder::with_frame_info(info, [MAGIC, &[FORMAT]].concat());
        Self { frame, contents: BackupContents::default() }
    }

    pub(super) fn add(&mut self, entry: Kind) -> anyhow::Result<()> {
        self.contents.count(&entry);
        let entry = BackupEntry { kind: Some(entry) }.encode_to_vec();
        self.frame.write_all(&(entry.len() as u64).to_le_bytes())?;
        Ok(self.frame.write_all(&entry)?)
    }

    pub(super) fn add_message(
        &mut self,
        subject: String,
        sequence: u64,
        payload: Bytes,
    ) -> anyhow::Result<()> {
        self.add(Kind::Message(KeptMessage { subject, sequence, payload }))
    }

    pub(super) fn finish(self) -> anyhow::Result<(Vec<u8>, BackupContents)> {
        Ok((self.frame.finish()?, self.contents))
    }
}

/// Reads a file's entries. The last item is [`Kind::End`] or an error.
pub(super) fn entries(file: &[u8]) -> anyhow::Result<impl Iterator<Item = anyhow::Result<Kind>>> {
    let frame = match file.strip_prefix(MAGIC) {
        Some([1..=FORMAT, frame @ ..]) => frame,
        Some([format, ..]) => {
            bail!("the backup has format {format}, and this release reads up to {FORMAT}")
        }
        _ => bail!("that is not a file that `portent backup` wrote"),
    };
    let mut frame = Some(FrameDecoder::new(frame));
    Ok(std::iter::from_fn(move || {
        let entry = next(frame.as_mut()?).ok().context(DAMAGED_MESSAGE);
        frame.take_if(|_| matches!(entry, Ok(Kind::End(_)) | Err(_)));
        Some(entry)
    }))
}

/// Reads one length-prefixed entry.
fn next(frame: &mut impl Read) -> anyhow::Result<Kind> {
    let (mut length, mut entry) = ([0; 8], Vec::new());
    frame.read_exact(&mut length)?;
    let length = u64::from_le_bytes(length);
    ensure!(frame.take(length).read_to_end(&mut entry)? as u64 == length);
    let entry = BackupEntry::decode(Bytes::from(entry))?.kind.context(DAMAGED_MESSAGE)?;
    // Reading to the end makes the decoder verify the frame's checksum.
    ensure!(!matches!(entry, Kind::End(_)) || frame.read(&mut [0])? == 0);
    Ok(entry)
}
