//! Reads an edition: the contents of the watched files at one moment.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use xxhash_rust::xxh3::Xxh3;

use crate::changes::Document;

/// What is watched: a folder of rule sets, or the catalog's file. They are watched separately, as
/// they may come from different Kubernetes ConfigMaps.
#[derive(Clone)]
pub(super) enum WatchedPath {
    Rules(PathBuf),
    Catalog(PathBuf),
}

pub(super) struct Edition {
    pub(super) files: BTreeMap<Document, EditionFile>,
    /// A hash of the files' texts. Replicas with identical files have the same digest.
    pub(super) digest: u64,
    /// When a file was last written, added or removed.
    pub(super) written_ms: i64,
}

#[derive(Clone, PartialEq)]
pub(super) struct EditionFile {
    pub(super) path: PathBuf,
    /// The file's text, or why it cannot be read.
    pub(super) text: Result<String, String>,
}

impl WatchedPath {
    pub(super) fn path(&self) -> &Path {
        let (Self::Rules(path) | Self::Catalog(path)) = self;
        path
    }

    pub(super) fn name(&self) -> &'static str {
        if let Self::Rules(_) = self { "rules" } else { "catalog" }
    }

    pub(super) fn read(&self) -> io::Result<Edition> {
        let paths = match self {
            Self::Rules(folder) => rule_files(folder)?,
            Self::Catalog(file) => [(Document::Catalog, file.clone())].into(),
        };
        let (mut files, mut digest) = (BTreeMap::new(), Xxh3::new());
        let mut written_ms = modified_ms(self.path())?;
        for (document, path) in paths {
            let text = portent_formats::read_text(&path, portent_epl::MAX_SOURCE_BYTES);
            let content = text.as_deref().unwrap_or_default();
            digest.update(format!("{document} {} {content}", content.len()).as_bytes());
            written_ms = written_ms.max(modified_ms(&path).unwrap_or_default());
            files.insert(
                document,
                EditionFile { path, text: text.map_err(|error| error.to_string()) },
            );
        }
        Ok(Edition { files, digest: digest.digest(), written_ms })
    }
}

fn modified_ms(path: &Path) -> io::Result<i64> {
    let age = path.metadata()?.modified()?.duration_since(SystemTime::UNIX_EPOCH);
    Ok(age.map_or(0, |age| age.as_millis() as i64))
}

/// The `.epl` files in a folder. Hidden files are skipped, as they belong to an editor or the
/// kubelet.
fn rule_files(folder: &Path) -> io::Result<BTreeMap<Document, PathBuf>> {
    let mut files = BTreeMap::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if path.extension().is_some_and(|it| it.eq_ignore_ascii_case("epl"))
            && !name.starts_with('.')
        {
            let duplicate = || io::Error::other(format!("two files name the set {name:?}"));
            files
                .insert(Document::RuleSet(name.clone()), path)
                .map_or(Ok(()), |_| Err(duplicate()))?;
        }
    }
    Ok(files)
}
