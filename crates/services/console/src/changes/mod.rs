//! The log of changes, which is the only record of versions.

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
use portent_bus::{Backoff, BusError, persist};
use portent_proto::console::v1::{ChangeOptions, Receipt};
use portent_proto::control::v1::Change;
use portent_proto::control::v1::change::Kind;
use portent_proto::state::v1::Cursor;
use portent_runtime::streams::{BLOBS, CHANGES, CONTROL};
use portent_runtime::telemetry::{Span, meter};
use portent_runtime::{Entry, Platform, Provenance, Reader, Step, now_ms};
use prost::Message;
use tokio::sync::watch;
use tonic::Status;

pub(crate) use self::index::{Document, Index, Revision};
pub(crate) use self::rollout::{last_applied, limited_rules, reports};
use crate::roles::Authorship;
use crate::status::{from_bus, patiently};

const MAX_NOTE_BYTES: usize = 1_024;
const DEFAULT_WAIT_MS: u32 = 60_000;

/// How long a change may take to store, outages and rivals included.
const STORE_TIMEOUT: Duration = Duration::from_secs(20);

/// How often the follower looks whether the large versions are still there.
const AUDIT_INTERVAL: Duration = Duration::from_secs(10);

/// Reads and extends the log.
#[derive(Clone)]
pub(crate) struct Changes {
    platform: Platform,
    index: watch::Receiver<Index>,
}

/// Keeps the index up to date.
pub(crate) struct Follower {
    platform: Platform,
    index: watch::Sender<Index>,
}

/// A change that is ready to follow one message of the log.
struct Proposal {
    after: u64,
    number: u64,
    payload: Bytes,
}

impl Follower {
    /// Ends only if the log cannot be read.
    pub(crate) async fn run(self) -> anyhow::Error {
        let gauge = |name, about| meter().u64_gauge(name).with_description::<&str>(about).build();
        let sets = gauge("portent.console.rule_sets", "Rule sets that have not been removed");
        let changes = gauge("portent.console.changes", "The number of the last change");
        let mut reader = self.platform.read(CHANGES, Cursor::default());
        loop {
            sets.record(self.index.borrow().rule_sets().count() as u64, &[]);
            changes.record(self.index.borrow().change, &[]);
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

    /// Nothing if NATS has lost some of what has been read, so that the log must be read again.
    async fn next_entry(&self, reader: &mut Reader) -> Result<Option<Entry>, BusError> {
        loop {
            if let Ok(step) = tokio::time::timeout(AUDIT_INTERVAL, reader.step()).await {
                return Ok(if let Step::Entry(entry) = step? { Some(entry) } else { None });
            }
            let is_large = |revision: &&Revision| revision.may_be_in_blob();
            let large = Vec::from_iter(self.index.borrow().present().filter(is_large).cloned());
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
    /// Nothing is read until the follower runs.
    pub(crate) fn open(platform: Platform) -> (Self, Follower) {
        let (sender, index) = watch::channel(Index::default());
        (Self { platform: platform.clone(), index }, Follower { platform, index: sender })
    }

    /// Waits until the index has every change that any replica had stored by now.
    pub(crate) async fn catch_up(&self) -> Result<(), BusError> {
        let last = persist(|| self.platform.bus().last(CHANGES)).await?;
        self.reach(last.map_or(0, |last| last.sequence)).await
    }

    async fn reach(&self, sequence: u64) -> Result<(), BusError> {
        let mut index = self.index.clone();
        let reached = index.wait_for(|index| index.sequence >= sequence).await.map(drop);
        reached.map_err(|_| BusError::Unavailable("the console is stopping".to_owned()))
    }

    /// The number of the last change that has been read.
    pub(crate) fn last_number(&self) -> u64 {
        self.index.borrow().change
    }

    /// Asks the index, once it has caught up.
    pub(crate) async fn ask<T>(
        &self,
        question: impl FnOnce(&Index) -> Result<T, Status>,
    ) -> Result<T, Status> {
        patiently(self.catch_up()).await?;
        question(&self.index.borrow())
    }

    /// Reads a version's text from the log.
    pub(crate) async fn content(&self, revision: &Revision) -> Result<Kind, Status> {
        let cursor = Cursor { sequence: revision.sequence - 1, ..Cursor::default() };
        let entry = patiently(self.platform.read(CHANGES, cursor).next()).await?;
        let change =
            Change::decode(entry.payload).ok().filter(|_| entry.sequence == revision.sequence);
        let gone = || Status::data_loss("that version has been removed from the log of changes");
        change.and_then(|change| change.kind).ok_or_else(gone)
    }

    /// Stores content as the next version of its document, unless the present one says the same,
    /// and waits for it to take effect. `allow` sees the index that the change would follow.
    pub(crate) async fn make(
        &self,
        content: Kind,
        options: ChangeOptions,
        by: Authorship,
        allow: impl Fn(&Index) -> Result<(), Status>,
    ) -> Result<Receipt, Status> {
        self.make_after(0, content, options, by, allow).await
    }

    /// Stores the present version again, unless another has come meanwhile.
    pub(crate) async fn renew(
        &self,
        present: &Revision,
        options: ChangeOptions,
        author: String,
    ) -> Result<Receipt, Status> {
        let by = Authorship { author, from_file: present.version.from_file };
        let content = self.content(present).await?;
        let document = Document::of(&content);
        let is_present = |index: &Index| match index.latest(&document) {
            Some(latest) if latest.sequence == present.sequence => Ok(()),
            _ => Err(Status::aborted(format!("the {document} has just been changed"))),
        };
        self.make_after(present.version.number, content, options, by, is_present).await
    }

    /// Has every open alarm told again, unless that has been done since a loss that lasted so long.
    pub(crate) async fn restate(&self, loss_ms: RangeInclusive<i64>) -> Result<(), BusError> {
        let applied = last_applied(&self.platform).await?;
        self.catch_up().await?;
        loop {
            let proposal = {
                let index = self.index.borrow();
                if index.restated_ms >= *loss_ms.end() {
                    return Ok(());
                }
                let change = Change {
                    number: index.change.max(applied) + 1,
                    time_ms: now_ms().max(*loss_ms.end()),
                    restate_since_ms: Some(*loss_ms.start()),
                    ..Change::default()
                };
                let payload = change.encode_to_vec().into();
                Proposal { after: index.sequence, number: change.number, payload }
            };
            self.contest(&proposal).await?;
        }
    }

    /// As [`Self::make`], but the new version is beyond `stale`, even if an earlier says the same.
    async fn make_after(
        &self,
        stale: u64,
        content: Kind,
        options: ChangeOptions,
        by: Authorship,
        allow: impl Fn(&Index) -> Result<(), Status>,
    ) -> Result<Receipt, Status> {
        if options.note.len() > MAX_NOTE_BYTES {
            let refusal = format!("a note may have at most {MAX_NOTE_BYTES} bytes");
            return Err(Status::invalid_argument(refusal));
        }
        let in_doubt = |_| {
            Status::unavailable(
                "the console gets no answer from NATS, so the change may or may not be stored",
            )
        };
        let stored = tokio::time::timeout(
            STORE_TIMEOUT,
            self.store(stale, content, options.note, by, allow),
        );
        let mut receipt = stored.await.map_err(in_doubt)??;
        if let Err(status) = patiently(self.prune()).await {
            tracing::warn!("cannot remove old versions: {}", status.message());
        }
        let wait = Duration::from_millis(options.wait_ms.unwrap_or(DEFAULT_WAIT_MS).into());
        if let Some(version) = receipt.version.as_ref().filter(|_| !wait.is_zero()) {
            receipt.behind = rollout::wait(&self.platform, version.change, wait).await;
        }
        Ok(receipt)
    }

    async fn store(
        &self,
        stale: u64,
        mut content: Kind,
        note: String,
        Authorship { author, from_file }: Authorship,
        allow: impl Fn(&Index) -> Result<(), Status>,
    ) -> Result<Receipt, Status> {
        let (document, digest) = (Document::of(&content), index::digest(&mut content));
        let receipt = |revision: &Revision, unchanged| Receipt {
            version: Some(revision.version.clone()),
            unchanged,
            behind: Vec::new(),
        };
        // If the log has lost its end, the matcher knows of later numbers.
        let applied = last_applied(&self.platform).await.map_err(from_bus)?;
        self.catch_up().await.map_err(from_bus)?;
        let blobs = persist(|| self.platform.bus().usage(BLOBS.name)).await;
        let blobs_bytes = blobs.map_err(from_bus)?.max_bytes;
        loop {
            let proposal = {
                let index = self.index.borrow();
                let latest = index.latest(&document);
                // A file takes a document over even if it says the same.
                let says_the_same = |latest: &&Revision| {
                    latest.digest == digest
                        && latest.version.number > stale
                        && (latest.version.from_file || !from_file)
                };
                if let Some(latest) = latest.filter(says_the_same) {
                    return Ok(receipt(latest, true));
                }
                allow(&index)?;
                *index::number_of(&mut content) =
                    latest.map_or(0, |last| last.version.number).max(stale) + 1;
                let (number, kind) = (index.change.max(applied) + 1, Some(content.clone()));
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
            self.contest(&proposal).await.map_err(from_bus)?;

            // An answer may have been lost, so only the log can tell whose change took the place.
            let is_ours = |revision: &&Revision| {
                (revision.version.change, revision.digest) == (proposal.number, digest)
            };
            if let Some(ours) = self.index.borrow().revisions(&document).iter().rfind(is_ours) {
                tracing::info!(
                    change = proposal.number,
                    version = ours.version.number,
                    author,
                    "stored the {document}"
                );
                return Ok(receipt(ours, false));
            }
        }
    }

    /// Offers a change until the index shows that it, or another, has taken its place in the log.
    /// From then on no earlier offer can be stored, however late it arrives.
    async fn contest(&self, proposal: &Proposal) -> Result<(), BusError> {
        let Proposal { after, ref payload, .. } = *proposal;
        let span = Span::entering(None, "console");
        let provenance = Provenance { trace: span.trace(), ..Provenance::default() };
        let mut backoff = Backoff::default();
        loop {
            let offer = self.platform.append(CHANGES, after, payload.clone(), provenance.clone());
            match offer.await {
                Ok(sequence) => return self.reach(sequence).await,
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
