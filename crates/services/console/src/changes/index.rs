//! The in-memory index of the log of changes. The log stores every version of the rule sets and the
//! catalog, each as a numbered change. The index lists every version, but without its text.

use std::collections::BTreeMap;
use std::fmt;

use portent_bus::MAX_PAYLOAD_BYTES;
use portent_proto::console::v1::{ChangeOptions, Version};
use portent_proto::control::v1::Change;
use portent_proto::control::v1::change::Kind;
use prost::Message;
use tonic::{Result, Status};
use xxhash_rust::xxh3::xxh3_128;

use crate::pagination::{PageRequest, ResultPage};

/// Something that has versions: a rule set, or the catalog.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Document {
    RuleSet(String),
    Catalog,
}

/// One version of a document, and where the log holds its text.
#[derive(Clone)]
pub(crate) struct Revision {
    pub(crate) version: Version,
    /// The sequence of the log message that holds the version.
    pub(super) sequence: u64,
    /// A hash of the content, which is equal for versions with equal content.
    pub(super) digest: u128,
}

/// The versions of every rule set and of the catalog, as far as the log has been read.
#[derive(Default)]
pub(crate) struct Index {
    /// The sequence of the last log message that has been indexed.
    pub(super) sequence: u64,
    pub(super) last_change_number: u64,
    /// The time of the last change that made the matcher report every open alarm again.
    pub(super) restated_ms: i64,
    /// Each document's versions, oldest first.
    documents: BTreeMap<Document, Vec<Revision>>,
}

impl Document {
    pub(super) fn of(content: &Kind) -> Self {
        match content {
            Kind::RuleSet(set) => Self::RuleSet(set.name.clone()),
            Kind::Catalog(_) => Self::Catalog,
        }
    }
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RuleSet(name) => write!(f, "rule set {name:?}"),
            Self::Catalog => f.write_str("catalog"),
        }
    }
}

/// A mutable reference to the version number of the rule set or catalog in `content`.
pub(super) fn version_mut(content: &mut Kind) -> &mut u64 {
    match content {
        Kind::RuleSet(set) => &mut set.version,
        Kind::Catalog(catalog) => &mut catalog.version,
    }
}

/// A hash that is equal for versions with equal content. Sets the content's version number to 0.
pub(super) fn digest(content: &mut Kind) -> u128 {
    *version_mut(content) = 0;
    xxh3_128(&match content {
        Kind::RuleSet(set) => set.encode_to_vec(),
        Kind::Catalog(catalog) => catalog.encode_to_vec(),
    })
}

/// Returns `options`, with `note` filled in if the caller gave no note.
pub(crate) fn with_default_note(options: Option<ChangeOptions>, note: String) -> ChangeOptions {
    let options = options.unwrap_or_default();
    if options.note.is_empty() { ChangeOptions { note, ..options } } else { options }
}

impl Revision {
    /// Whether the version has text. A version without text records that its document was removed.
    pub(crate) fn has_text(&self) -> bool {
        self.version.source_bytes > 0
    }

    /// Whether the version is large enough that it may have been stored as a blob. The threshold is
    /// half of a message's limit, to allow for the change's other fields.
    pub(super) fn may_be_in_blob(&self) -> bool {
        self.version.source_bytes > MAX_PAYLOAD_BYTES as u64 / 2
    }

    /// The options for a rollback to this version: `options`, with a default note if it has none.
    pub(crate) fn rollback_options(&self, options: Option<ChangeOptions>) -> ChangeOptions {
        with_default_note(options, format!("back to version {}", self.version.number))
    }
}

impl Index {
    pub(super) fn add(&mut self, sequence: u64, change: Change) {
        if change.restate_since_ms.is_some() {
            self.restated_ms = self.restated_ms.max(change.time_ms);
        }
        let Change { number, time_ms, note, kind, author, from_file, .. } = change;
        (self.sequence, self.last_change_number) = (sequence, self.last_change_number.max(number));
        // Index no version for a change of unknown kind, such as one from a later release.
        let Some(mut content) = kind else { return };
        let source_bytes = match &content {
            Kind::RuleSet(set) => set.source.len(),
            Kind::Catalog(catalog) => catalog.source.len(),
        } as u64;
        let version = Version {
            number: *version_mut(&mut content),
            change: number,
            time_ms,
            note,
            source_bytes,
            author,
            from_file,
        };
        let revision = Revision { version, sequence, digest: digest(&mut content) };
        self.documents.entry(Document::of(&content)).or_default().push(revision);
    }

    /// A document's versions, oldest first.
    pub(super) fn revisions(&self, document: &Document) -> &[Revision] {
        self.documents.get(document).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn latest(&self, document: &Document) -> Option<&Revision> {
        self.revisions(document).last()
    }

    /// The number of a document's latest version, or 0 if it has none.
    pub(crate) fn latest_number(&self, document: &Document) -> u64 {
        self.latest(document).map_or(0, |latest| latest.version.number)
    }

    /// The latest version of each document, even if that version is a removal.
    pub(crate) fn latest_revisions(&self) -> impl Iterator<Item = &Revision> {
        self.documents.values().filter_map(|revisions| revisions.last())
    }

    /// All versions but the latest two of each document.
    pub(super) fn outdated(&self) -> impl Iterator<Item = &Revision> {
        self.documents.values().flat_map(|revisions| revisions.iter().rev().skip(2))
    }

    /// The name and latest version of each rule set that has not been removed.
    pub(crate) fn rule_sets(&self) -> impl Iterator<Item = (&str, &Revision)> {
        self.documents.iter().filter_map(|(document, revisions)| {
            let Document::RuleSet(name) = document else { return None };
            Some((name.as_str(), revisions.last().filter(|latest| latest.has_text())?))
        })
    }

    /// Finds a document's version by number, unless it is a removal. Number 0 means the latest.
    pub(crate) fn find(&self, document: &Document, number: u64) -> Result<Revision> {
        let revisions = self.versions_of(document)?;
        let latest = revisions[revisions.len() - 1].version.number;
        let number = if number == 0 { latest } else { number };
        match revisions.iter().rfind(|revision| revision.version.number == number) {
            Some(revision) if revision.has_text() => Ok(revision.clone()),
            Some(_) => Err(Status::not_found(format!("version {number} removed the {document}"))),
            None => Err(Status::not_found(format!(
                "the {document} has no version {number}; its latest is {latest}"
            ))),
        }
    }

    /// Finds the target of a rollback. As [`Self::find`], but number 0 means the previous version,
    /// skipping removals.
    pub(crate) fn find_earlier(&self, document: &Document, number: u64) -> Result<Revision> {
        if number > 0 {
            return self.find(document, number);
        }
        let mut earlier = self.versions_of(document)?.iter().rev().skip(1);
        let none = || Status::not_found(format!("the {document} has no earlier version"));
        earlier.find(|revision| revision.has_text()).cloned().ok_or_else(none)
    }

    /// One page of a document's versions, newest first.
    pub(crate) fn history(
        &self,
        document: &Document,
        page: PageRequest,
    ) -> Result<ResultPage<Version>> {
        let versions = self.versions_of(document)?.iter().rev().map(|revision| &revision.version);
        let mut older = versions.skip_while(|version| version.number >= page.before.0);
        let items: Vec<_> = older.by_ref().take(page.size).cloned().collect();
        let next = older.next().and(items.last()).map(|last| (last.number, 0));
        Ok(ResultPage::new(items, next))
    }

    /// A document's versions, oldest first, or NOT_FOUND if it has none.
    pub(crate) fn versions_of(&self, document: &Document) -> Result<&[Revision]> {
        match self.revisions(document) {
            [] => Err(Status::not_found(format!("there is no {document}"))),
            revisions => Ok(revisions),
        }
    }
}
