//! The commands of whoever runs an installation.

pub(crate) mod doctor;
pub(crate) mod maintenance;
pub(crate) mod permissions;
pub(crate) mod status;
mod timeliness;
pub(crate) mod token;

use std::io::Write;
use std::path::Path;

use anyhow::Context;

/// Whoever reads the file meanwhile, or after a crash, finds the old one or the new one whole. It
/// keeps the old one's permissions, and a new one is for its owner alone.
fn replace_file(path: &Path, content: &[u8]) -> anyhow::Result<()> {
    let replace = || {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let mut new = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
        if let Ok(old) = path.metadata() {
            anyhow::ensure!(old.is_file(), "it is not a plain file");
            new.as_file().set_permissions(old.permissions())?;
        }
        new.write_all(content)?;
        new.as_file().sync_all()?;
        Ok(new.persist(path).map(drop)?)
    };
    replace().with_context(|| format!("cannot write {}", path.display()))
}
