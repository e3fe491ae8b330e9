//! Errors in a catalog or in a file to import.

use std::fmt;

const MAX_FAULTS_SHOWN: usize = 100;

/// All the faults in a catalog or in a file to import. `Display` writes one fault per line, with
/// advice on fixing it.
#[derive(Clone, Debug)]
pub struct CatalogError {
    pub(crate) faults: Vec<CatalogFault>,
    file: Option<String>,
}

/// One mistake in a catalog or in a file to import, with its line.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct CatalogFault {
    pub(crate) line: u64,
    pub(crate) message: String,
    pub(crate) owner: FaultOwner,
}

/// The entity and the sensor that a fault is in, by which an import finds the CSV row to blame.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FaultOwner {
    pub(crate) entity: Option<String>,
    pub(crate) sensor: Option<String>,
}

impl CatalogFault {
    pub(crate) fn new(line: u64, message: impl Into<String>) -> Self {
        Self { line, message: message.into(), owner: FaultOwner::default() }
    }
}

impl CatalogError {
    pub(crate) fn new(mut faults: Vec<CatalogFault>) -> Self {
        faults.sort();
        faults.dedup_by(|a, b| (a.line, &a.message) == (b.line, &b.message));
        Self { faults, file: None }
    }

    /// Makes the error display `FILE:7:` in place of `line 7:`.
    #[must_use]
    pub fn in_file(self, name: impl fmt::Display) -> Self {
        Self { file: Some(name.to_string()), ..self }
    }
}

impl fmt::Display for CatalogError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.file.as_ref().map_or("line ".to_owned(), |file| format!("{file}:"));
        let shown = self.faults.iter().take(MAX_FAULTS_SHOWN);
        let mut lines: Vec<_> = shown
            .map(|CatalogFault { line, message, .. }| format!("{place}{line}: {message}"))
            .collect();
        if self.faults.len() > lines.len() {
            lines.push(format!("and {} more", self.faults.len() - lines.len()));
        }
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for CatalogError {}
