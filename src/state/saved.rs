//! What `update --save` keeps for a workspace: one file for each, in `saved/` of the state directory.

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::sys::files::Dir;
use crate::sys::sha256::Sha256;
use crate::text::input::decode;
use crate::text::{hexadecimal, shown};

pub const DIRECTORY: &str = "saved";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    version: u32,
    /// For whoever reads the file.
    workspace: String,
    changes: Vec<T>,
}

/// Both paths are resolved.
pub fn path(state_dir: &Path, workspace: &Path) -> PathBuf {
    let digest = Sha256::digest(workspace.as_os_str().as_encoded_bytes());
    state_dir.join(DIRECTORY).join(hexadecimal(&digest[..12]) + ".json")
}

pub fn read<T: DeserializeOwned>(file: &Path) -> Result<Vec<T>> {
    let unreadable = |cause: String| {
        Error::new(format!("cannot read the saved changes in {}: {}", shown(file), shown(cause)))
            .help("correct or remove that file")
    };
    let bytes = match Dir::open_parent(file).and_then(|(directory, name)| directory.read(name)) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        read => read.map_err(|error| unreadable(error.to_string()))?,
    };
    let Some(bytes) = bytes else { return Ok(Vec::new()) };
    let text = decode(&bytes).map_err(|_| unreadable("it is not text".into()))?;
    match serde_json::from_str::<Stored<T>>(&text).map_err(|error| unreadable(error.to_string()))? {
        Stored { version: VERSION, changes, .. } => Ok(changes),
        _ => Err(unreadable(format!("it is not in format {VERSION}"))),
    }
}

pub fn add<T: DeserializeOwned + Serialize + PartialEq>(file: &Path, workspace: &Path, change: T) -> Result<()> {
    let step = || format!("cannot write {}", shown(file));
    let directory = Dir::open_or_make(file.parent().unwrap_or(file), 0o700).with_context(step)?;
    directory.as_file().lock().with_context(step)?;
    let mut changes = read(file)?;
    changes.retain(|earlier| *earlier != change);
    changes.push(change);
    let text = serde_json::to_string_pretty(&Stored { version: VERSION, workspace: shown(workspace), changes })
        .with_context(step)?;
    let write = |new: &mut std::fs::File| writeln!(new, "{text}").and_then(|()| new.sync_all());
    directory.replace(file.file_name().unwrap_or_default(), 0o600, write).with_context(step)
}
