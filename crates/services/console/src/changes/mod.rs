//! Reads and appends to the log of changes, which is the only record of the versions of rule sets
//! and the catalog. A *change* is one numbered entry of that log. A *document* is a rule set or the
//! catalog.

mod index;
mod prune;
mod restore;
mod rollout;
#[cfg(test)]
mod tests;

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use portent_bus::{Backoff, BusError, retry_while_unavailable};
use portent_proto::console::v1::{ChangeOptions, Receipt};
use portent_proto::control::v1::Change;
use portent_proto::control::v1::change::Kind;
use portent_proto::state::v1::Cursor;
use portent_runtime::streams::{BLOBS, CHANGES, CONTROL};
use portent_runtime::telemetry::{Span, meter};
use portent_runtime::{Entry, Platform, Provenance, ReadOutcome, Reader, now_ms};
use prost::Message;
use tokio::sync::watch;
use tonic::{Result, Status};

pub(crate) use self::index::{Document, Index, Revision, with_default_note};
pub(crate) use self::rollout::{last_applied, limited_rules, reports};
use crate::roles::Authorship;
use crate::status::{from_bus, with_timeout};

const MAX_NOTE_BYTES: usize = 1_024;
/// How long a call waits for its change to take effect, if the request sets no `wait_ms`.
const DEFAULT_WAIT_MS: u32 = 60_000;

/// How long a change may take to store, including outages and conflicts with other replicas.
const STORE_TIMEOUT: Duration = Duration::from_secs(20);

/// How often [`IndexFollower`] checks that the blobs of large versions still exist.
const BLOB_CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// A handle on the log of changes, and on this replica's index of it.
#[derive(Clone)]
pub(crate) struct Changes {
    platform: Platform,
    index: watch::Receiver<Index>,
}

/// The task that reads the log, and keeps the index up to date.
pub(crate) struct IndexFollower {
    platform: Platform,
    index: watch::Sender<Index>,
}

/// An encoded change, to be appended by compare-and-set right after the sequence `after`.
struct Proposal {
    after: u64,
    /// The number that the change will have in the log.
    number: u64,
    payload: Bytes,
}

impl IndexFollower {
    /// Keeps the index up to date. Ends only if the log cannot be read.
    pub(crate) async fn run(self) -> anyhow::Error {
        let gauge = |name, about| meter().u64_gauge(name).with_description::<&str>(about).build();
        let sets = gauge("portent.console.rule_sets", "Rule sets that have not been removed");
        let changes = gauge("portent.console.changes", "The last rule or catalog change's number");
        let mut reader = self.platform.read(CHANGES, Cursor::default());
        loop {
            sets.record(self.index.borrow().rule_sets().count() as u64, &[]);
            changes.record(self.index.borrow().last_change_number, &[]);
            let entry = match self.next_entry(&mut reader).await {
                Ok(Some(entry)) => entry,
                Ok(None) => {
                    self.index.send_replace(Index::default());
                    reader = self.platform.read(CHANGES, Cursor::default());
                    continue;
                }
                Err(error) => return anyhow!(error).context("cannot read the log of changes"),
            };
            if entry.follows_gap {
                tracing::info!(entry.sequence, "a version has been removed from {CHANGES}");
            }
            let change = Change::decode(entry.payload).unwrap_or_else(|error| {
                tracing::error!(entry.sequence, "a message on {CHANGES} is malformed: {error}");
                Change::default()
            });
            self.index.send_modify(|index| index.add(entry.sequence, change));
        }
    }

    /// Waits for the log's next entry. Returns `None` if NATS has lost entries or blobs that were
    /// already indexed, so that the index must be rebuilt.
    async fn next_entry(&self, reader: &mut Reader) -> Result<Option<Entry>, BusError> {
        loop {
            if let Ok(outcome) = tokio::time::timeout(BLOB_CHECK_INTERVAL, reader.read()).await {
                return Ok(if let ReadOutcome::Entry(entry) = outcome? {
                    Some(entry)
                } else {
                    None
                });
            }
            let is_large = |revision: &&Revision| revision.may_be_in_blob();
            let large =
                Vec::from_iter(self.index.borrow().latest_revisions().filter(is_large).cloned());
            for Revision { version, sequence, .. } in large {
                if self.platform.lacks_blob_of(CONTROL, sequence).await? {
                    let evidence = format!("the text of change {} is missing", version.change);
                    let loss = self.platform.possible_loss(CONTROL.name, version.time_ms);
                    self.platform.report_loss("console", &evidence, loss).await?;
                    return Ok(None);
                }
            }
        }
    }
}

impl Changes {
    /// Creates a [`Changes`] and the task that fills its index. Nothing is read until that task
    /// runs.
    pub(crate) fn open(platform: Platform) -> (Self, IndexFollower) {
        let (sender, index) = watch::channel(Index::default());
        (Self { platform: platform.clone(), index }, IndexFollower { platform, index: sender })
    }

    /// Waits until the index has every change that any replica had stored by now.
    pub(crate) async fn catch_up(&self) -> Result<(), BusError> {
        let last = retry_while_unavailable(|| self.platform.bus().last(CHANGES)).await?;
        self.wait_for_sequence(last.map_or(0, |last| last.sequence)).await
    }

    async fn wait_for_sequence(&self, sequence: u64) -> Result<(), BusError> {
        let mut index = self.index.clone();
        let reached = index.wait_for(|index| index.sequence >= sequence).await.map(drop);
        reached.map_err(|_| BusError::Unavailable("the console is stopping".to_owned()))
    }

    pub(crate) fn last_number(&self) -> u64 {
        self.index.borrow().last_change_number
    }

    /// Runs `read` on the index, once that has caught up with the log.
    pub(crate) async fn query<T>(&self, read: impl FnOnce(&Index) -> Result<T>) -> Result<T> {
        with_timeout(self.catch_up()).await?;
        read(&self.index.borrow())
    }

    /// Reads a version's text from the log.
    pub(crate) async fn content(&self, revision: &Revision) -> Result<Kind> {
        let cursor = Cursor { sequence: revision.sequence - 1, ..Cursor::default() };
        let entry = with_timeout(self.platform.read(CHANGES, cursor).next()).await?;
        let change =
            Change::decode(entry.payload).ok().filter(|_| entry.sequence == revision.sequence);
        let gone = || Status::data_loss("that version has been removed from the log of changes");
        change.and_then(|change| change.kind).ok_or_else(gone)
    }

    /// Stores `content` as the next version of its document, unless it equals the latest version.
    /// Then prunes old versions, and waits for the change to take effect. `allow` sees the current
    /// index before each attempt to store, and can refuse the change with an error.
    pub(crate) async fn commit(
        &self,
        content: Kind,
        options: ChangeOptions,
        by: Authorship,
        allow: impl Fn(&Index) -> Result<()>,
    ) -> Result<Receipt> {
        self.commit_above(0, content, options, by, allow).await
    }

    /// Stores `present`, a document's latest version, again under a new version number, so that the
    /// stages apply it anew. Fails with ABORTED if the document has changed meanwhile.
    pub(crate) async fn renew(
        &self,
        present: &Revision,
        options: ChangeOptions,
        author: String,
    ) -> Result<Receipt> {
        let by = Authorship { author, from_file: present.version.from_file };
        let content = self.content(present).await?;
        let document = Document::of(&content);
        let is_present = |index: &Index| match index.latest(&document) {
            Some(latest) if latest.sequence == present.sequence => Ok(()),
            _ => Err(Status::aborted(format!("the {document} has just been changed"))),
        };
        self.commit_above(present.version.number, content, options, by, is_present).await
    }

    /// Stores a change that makes the matcher report every open alarm again, after a loss of
    /// messages in the period `loss_ms`. Does nothing if such a change has been stored since the
    /// loss ended.
    pub(crate) async fn request_open_alarms(
        &self,
        loss_ms: RangeInclusive<i64>,
    ) -> Result<(), BusError> {
        let applied = last_applied(&self.platform).await?;
        self.catch_up().await?;
        loop {
            let proposal = {
                let index = self.index.borrow();
                if index.restated_ms >= *loss_ms.end() {
                    return Ok(());
                }
                let change = Change {
                    number: index.last_change_number.max(applied) + 1,
                    time_ms: now_ms().max(*loss_ms.end()),
                    restate_since_ms: Some(*loss_ms.start()),
                    ..Change::default()
                };
                let payload = change.encode_to_vec().into();
                Proposal { after: index.sequence, number: change.number, payload }
            };
            self.append_until_decided(&proposal).await?;
        }
    }

    /// As [`Self::commit`], but the resulting version number is always above `floor`: equal content
    /// is stored again if its latest version is numbered `floor` or less.
    async fn commit_above(
        &self,
        floor: u64,
        content: Kind,
        options: ChangeOptions,
        by: Authorship,
        allow: impl Fn(&Index) -> Result<()>,
    ) -> Result<Receipt> {
        if options.note.len() > MAX_NOTE_BYTES {
            let refusal = format!("a note may have at most {MAX_NOTE_BYTES} bytes");
            return Err(Status::invalid_argument(refusal));
        }
        let unconfirmed = |_| {
            Status::unavailable(
                "the console gets no answer from NATS, so the change may or may not be stored",
            )
        };
        let stored = self.store(floor, content, options.note, by, allow);
        let mut receipt =
            tokio::time::timeout(STORE_TIMEOUT, stored).await.map_err(unconfirmed)??;
        if let Err(status) = with_timeout(self.prune()).await {
            tracing::warn!("cannot remove old versions: {}", status.message());
        }
        let wait = Duration::from_millis(options.wait_ms.unwrap_or(DEFAULT_WAIT_MS).into());
        if let Some(version) = receipt.version.as_ref().filter(|_| !wait.is_zero()) {
            receipt.behind = rollout::wait(&self.platform, version.change, wait).await;
        }
        Ok(receipt)
    }

    /// Appends `content` as a version numbered above `floor`, retrying if another change comes
    /// first. Stores nothing if the latest version is already above `floor` and has the same
    /// content.
    async fn store(
        &self,
        floor: u64,
        mut content: Kind,
        note: String,
        Authorship { author, from_file }: Authorship,
        allow: impl Fn(&Index) -> Result<()>,
    ) -> Result<Receipt> {
        let (document, digest) = (Document::of(&content), index::digest(&mut content));
        let receipt = |revision: &Revision, unchanged| Receipt {
            version: Some(revision.version.clone()),
            unchanged,
            behind: Vec::new(),
        };
        // If NATS has lost the log's last entries, the matcher has already applied change numbers
        // that the log lacks. Those numbers must not be reused.
        let applied = last_applied(&self.platform).await.map_err(from_bus)?;
        self.catch_up().await.map_err(from_bus)?;
        let blobs = retry_while_unavailable(|| self.platform.bus().usage(BLOBS.name)).await;
        let blobs_bytes = blobs.map_err(from_bus)?.max_bytes;
        loop {
            let proposal = {
                let index = self.index.borrow();
                let latest = index.latest(&document);
                // A version from a watched file replaces an equal one that came through the API, so
                // that the document becomes read-only.
                let is_same = |latest: &&Revision| {
                    latest.digest == digest
                        && latest.version.number > floor
                        && (latest.version.from_file || !from_file)
                };
                if let Some(latest) = latest.filter(is_same) {
                    return Ok(receipt(latest, true));
                }
                allow(&index)?;
                *index::version_mut(&mut content) =
                    latest.map_or(0, |last| last.version.number).max(floor) + 1;
                let number = index.last_change_number.max(applied) + 1;
                let kind = Some(content.clone());
                let (note, author) = (note.clone(), author.clone());
                let change = Change {
                    number,
                    time_ms: now_ms(),
                    note,
                    kind,
                    author,
                    from_file,
                    blobs_bytes,
                    restate_since_ms: None,
                };
                Proposal { after: index.sequence, number, payload: change.encode_to_vec().into() }
            };
            self.append_until_decided(&proposal).await.map_err(from_bus)?;

            // An acknowledgement may be lost, so read the log to see whose change was stored.
            let is_ours = |revision: &&Revision| {
                (revision.version.change, revision.digest) == (proposal.number, digest)
            };
            if let Some(ours) = self.index.borrow().revisions(&document).iter().rfind(is_ours) {
                let version = ours.version.number;
                tracing::info!(change = proposal.number, version, author, "stored the {document}");
                return Ok(receipt(ours, false));
            }
        }
    }

    /// Retries a compare-and-set append until the index has a change after `proposal.after`,
    /// whether this one or a competing one. After that, a delayed earlier attempt can no longer
    /// succeed.
    async fn append_until_decided(&self, proposal: &Proposal) -> Result<(), BusError> {
        let Proposal { after, ref payload, .. } = *proposal;
        let span = Span::child_or_root(None, "console");
        let provenance = Provenance { trace: span.trace(), ..Provenance::default() };
        let mut backoff = Backoff::default();
        loop {
            let appending =
                self.platform.append(CHANGES, after, payload.clone(), provenance.clone());
            match appending.await {
                Ok(sequence) => return self.wait_for_sequence(sequence).await,
                Err(error @ (BusError::Conflict | BusError::Unavailable(_))) => {
                    self.catch_up().await?;
                    if self.index.borrow().sequence != after {
                        return Ok(());
                    }
                    backoff.pause(&error).await;
                }
                Err(error) => return Err(error),
            }
        }
    }
}
