//! The commands for administering an installation: status, checks, tokens, permissions and backups.

pub(crate) mod doctor;
pub(crate) mod maintenance;
pub(crate) mod permissions;
pub(crate) mod status;
mod timeliness;
pub(crate) mod token;

use std::io::Write;
use std::path::Path;

use anyhow::Context;

/// Replaces a file atomically: a reader, or a crash, sees the old file or the new one whole. The
/// old file's permissions are kept, and a new file is readable only by its owner.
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
