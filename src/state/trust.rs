//! Which project's policy the user has trusted: one record for each workspace.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::error::{Context, Result};
use crate::host::paths::Resolver;
use crate::sys::files::Dir;
use crate::sys::sha256::Sha256;
use crate::text::{hexadecimal, shown};

const VERSION: u32 = 1;
const DIRECTORY: &str = "trusted";

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    /// For whoever reads the file.
    workspace: String,
    digests: BTreeSet<String>,
}

pub struct Record<'a> {
    workspace: &'a Path,
    directory: PathBuf,
    name: String,
}

impl<'a> Record<'a> {
    /// `workspace` is resolved.
    pub fn of(workspace: &'a Path, state_dir: &Path) -> Self {
        Self {
            workspace,
            directory: Resolver::default().resolve(state_dir).path.join(DIRECTORY),
            name: name(workspace),
        }
    }

    /// A record that cannot be read trusts nothing.
    pub fn read(&self) -> BTreeSet<String> {
        let bytes = Dir::open(&self.directory).and_then(|dir| dir.read(&self.name)).ok().flatten();
        let stored = bytes.and_then(|bytes| serde_json::from_slice::<Stored>(&bytes).ok());
        stored.filter(|stored| stored.version == VERSION).map(|stored| stored.digests).unwrap_or_default()
    }

    pub fn write(&self, digests: BTreeSet<String>) -> Result<()> {
        let stored = Stored { version: VERSION, workspace: shown(self.workspace), digests };
        let fill = |file: &mut std::fs::File| file.write_all(&serde_json::to_vec(&stored)?);
        let written =
            Dir::open_or_make(&self.directory, 0o700).and_then(|dir| dir.replace(self.name.as_ref(), 0o600, fill));
        written.with_context(|| format!("cannot write in {}", shown(&self.directory)))
    }

    /// Whether there was one.
    pub fn remove(&self) -> Result<bool> {
        match Dir::open(&self.directory).and_then(|dir| dir.unlink(self.name.as_ref())) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
            removed => removed.map(|()| true).with_context(|| format!("cannot write in {}", shown(&self.directory))),
        }
    }
}

/// The nearest workspace that has a record, at or above the resolved `place`. Without records it costs one system call.
pub fn around<'a>(place: &'a Path, state_dir: &Path) -> Option<&'a Path> {
    let directory = Some(state_dir.join(DIRECTORY)).filter(|directory| directory.exists())?;
    place.ancestors().find(|workspace| directory.join(name(workspace)).exists())
}

fn name(workspace: &Path) -> String {
    hexadecimal(&Sha256::digest(workspace.as_os_str().as_encoded_bytes())) + ".json"
}
