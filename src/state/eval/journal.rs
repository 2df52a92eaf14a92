//! What an `apply` is about to leave in the workspace for a while. It is on disk first, so a crash can be undone.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::store::CopyDir;
use crate::error::{Context, Result};
use crate::sys::files::Dir;
use crate::text::shown;

const FILE: &str = "journal.json";

/// Paths are relative to the workspace.
#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    /// New files, under temporary names.
    pub staged: Vec<OsString>,
    /// Read-only directories that are made writable, with the permissions that they get back.
    pub opened: Vec<(OsString, u32)>,
}

impl Journal {
    pub fn begin(&self, slot: &CopyDir) -> Result<()> {
        let help = || {
            format!(
                "nothing was written; to make room, delete new files that you do not need from {}",
                shown(slot.tree_path())
            )
        };
        slot.write_json(FILE, self).map_err(|error| error.help(help()))
    }

    /// Clears up after the last `apply`, however that ended.
    pub fn recover(slot: &CopyDir, workspace: &Path) -> Result<()> {
        let Some(bytes) = slot.read(FILE)? else { return Ok(()) };
        // Only a power cut can tear it, and then the worst outcome is a stray temporary file.
        let journal: Self = serde_json::from_slice(&bytes).unwrap_or_default();
        unless_gone(Dir::open(workspace).and_then(|dir| journal.undo(&dir)))
            .and_then(|()| slot.dir.unlink(FILE.as_ref()))
            .with_context(|| format!("cannot clear temporary files out of {}", shown(workspace)))
    }

    fn undo(&self, workspace: &Dir) -> io::Result<()> {
        for path in self.staged.iter().map(Path::new) {
            if workspace.find(path)?.is_some() {
                workspace.parent(path).and_then(|(dir, name)| dir.unlink(name))?;
            }
        }
        for (path, permissions) in &self.opened {
            // Anything else is the mode that the change itself gave it.
            if workspace.find(path)?.is_some_and(|stat| stat.is_dir() && stat.permissions() == permissions | 0o700) {
                workspace.parent(path.as_ref()).and_then(|(dir, name)| dir.set_permissions(name, *permissions))?;
            }
        }
        Ok(())
    }
}

fn unless_gone(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(()),
        result => result,
    }
}
