//! Copies of the host's sessions in a role. One that the agent has gone on with is the role's own from then on.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::untrusted;
use crate::error::{Context, Result};
use crate::plan::agent::Role;
use crate::sys::files::Dir;
use crate::text::shown;

const VERSION: u32 = 1;
const RECORD: &str = "borrowed.json";

/// A file's size and modification time. A copy gets its original's.
type Stamp = (u64, SystemTime);

#[derive(Default, Deserialize, Serialize)]
struct Record {
    version: u32,
    copies: BTreeMap<String, Stamp>,
}

/// Without a record that can be read, every copy counts as the role's own, and nothing is lost.
fn read(role: &Role) -> Record {
    let bytes = Dir::open(&role.directory).and_then(|dir| dir.read(RECORD)).ok().flatten();
    let record = bytes.and_then(|bytes| serde_json::from_slice::<Record>(&bytes).ok());
    record.filter(|record| record.version == VERSION).unwrap_or_default()
}

fn open(path: &Path) -> io::Result<(File, Stamp)> {
    let (file, stat) = Dir::open_parent(path).and_then(|(dir, name)| dir.file(name))?;
    let modified = file.metadata()?.modified()?;
    Ok((file, (stat.size, modified)))
}

/// Brings in the files that the role lacks, and those that have changed on the host alone.
pub fn copy(role: &Role, files: &[(PathBuf, PathBuf)]) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let mut record = Record { version: VERSION, ..read(role) };
    let copied = files.iter().try_for_each(|(source, target)| {
        copy_one(role, source, target, &mut record).with_context(|| format!("cannot copy {}", shown(source)))
    });
    let write = |file: &mut File| writeln!(file, "{}", serde_json::json!(record));
    let recorded = Dir::open(&role.directory).and_then(|dir| dir.replace(RECORD.as_ref(), 0o600, write));
    copied.and(recorded.with_context(|| format!("cannot keep the sessions in the role {}", role.name)))
}

fn copy_one(role: &Role, source: &Path, target: &Path, record: &mut Record) -> io::Result<()> {
    let (mut original, stamp) = match open(source) {
        // The agent outside has just removed it.
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        opened => opened?,
    };
    let name = target.to_string_lossy().into_owned();
    let (dir, file_name) =
        (untrusted::directory(role, target.parent().unwrap_or(target))?, target.file_name().unwrap_or_default());
    let is_outdated = |(_, copy): (File, Stamp)| copy != stamp && record.copies.get(&name) == Some(&copy);
    if dir.find(file_name)?.is_none() || open(target).is_ok_and(is_outdated) {
        dir.replace(file_name, 0o600, |copy| io::copy(&mut original, copy).and_then(|_| copy.set_modified(stamp.1)))?;
        record.copies.insert(name, open(target)?.1);
    }
    Ok(())
}

/// Removes the copies that are as they came, but for those of `wanted`. Only safe while no other run has the role.
pub fn give_back(role: &Role, wanted: &[(PathBuf, PathBuf)]) {
    let (copies, wanted) = (read(role).copies, BTreeSet::from_iter(wanted.iter().map(|(_, target)| target.as_path())));
    for (path, stamp) in copies.iter().map(|(path, stamp)| (Path::new(path), stamp)) {
        if !wanted.contains(path) && open(path).is_ok_and(|(_, copy)| copy == *stamp) {
            let _ = Dir::open_parent(path).map(|(dir, name)| dir.unlink(name));
        }
    }
    if !copies.is_empty() && wanted.is_empty() {
        let _ = Dir::open(&role.directory).map(|dir| dir.unlink(RECORD.as_ref()));
    }
}
