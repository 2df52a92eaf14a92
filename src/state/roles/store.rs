//! The directory of roles. A command can write below a role's own directory, and never in it.

use std::ffi::OsStr;
use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::plan::agent::Role;
use crate::sys::files::{Dir, Type};
use crate::sys::random;
use crate::text::shown;

const VERSION: u32 = 1;
const RECORD: &str = "role.json";
/// Every run holds it shared. Its modification time is that of the last launch.
const LOCK: &str = "lock";

#[derive(Default, Deserialize, Serialize)]
struct Record {
    version: u32,
    /// Escaped. Set for an automatic role.
    workspace: Option<String>,
}

/// A role that exists, and that nobody can remove.
pub struct Held {
    // Not the directory: a descriptor of that would lead out of the sandbox, were one ever to leak in.
    lock: File,
}

impl Held {
    /// Lets go of the role. `while_alone` runs if no other run has it.
    pub fn release(self, while_alone: impl FnOnce()) {
        if self.lock.try_lock().is_ok() {
            while_alone();
        }
    }
}

/// Makes the role if it is new. `while_alone` runs if no other run has it.
pub fn hold(role: &Role, while_alone: impl Fn()) -> Result<Held> {
    let failed = |cause: io::Error| {
        Error::new(format!("cannot keep the role {} in {}: {cause}", role.name, shown(&role.directory)))
            .help("choose another place with --state-dir DIR, or keep nothing with --ephemeral")
    };
    loop {
        let (dir, lock) = match open_or_make(role) {
            // It is being removed.
            Err(cause) if cause.kind() == ErrorKind::NotFound && role.directory.parent().is_some_and(Path::is_dir) => {
                continue;
            }
            opened => opened.map_err(failed)?,
        };
        let record = read_record(&dir, &role.name)?;
        if lock.try_lock().is_ok() {
            while_alone();
        }
        lock.lock_shared().map_err(failed)?;
        let inode = lock.metadata().map_err(failed)?.ino();
        if !role.directory.join(LOCK).symlink_metadata().is_ok_and(|current| current.ino() == inode) {
            continue;
        }
        if record.is_none() {
            let record = serde_json::json!(Record { version: VERSION, workspace: role.workspace.as_ref().map(shown) });
            dir.replace(RECORD.as_ref(), 0o600, |file| writeln!(file, "{record}")).map_err(failed)?;
        }
        let _ = lock.set_modified(SystemTime::now());
        return Ok(Held { lock });
    }
}

fn open_or_make(role: &Role) -> io::Result<(Dir, File)> {
    let roles = Dir::open_or_make(role.directory.parent().unwrap_or(&role.directory), 0o700)?;
    roles.make_dir(role.name.as_ref(), 0o700)?;
    let dir = roles.dir(&role.name)?;
    if dir.stat(".")?.owner.0 != nix::unistd::geteuid().as_raw() {
        return Err(io::Error::other("it belongs to another user"));
    }
    let lock = dir.lock_file(LOCK.as_ref())?;
    Ok((dir, lock))
}

fn read_record(dir: &Dir, name: &str) -> Result<Option<Record>> {
    let bytes = dir.read(RECORD).with_context(|| format!("cannot read the role {name}"))?;
    // A crash of the machine can leave a new file empty.
    let Some(bytes) = bytes.filter(|bytes| !bytes.is_empty()) else { return Ok(None) };
    match serde_json::from_slice::<Record>(&bytes) {
        Ok(record) if record.version == VERSION => Ok(Some(record)),
        _ => Err(Error::new(format!("the role {name} is not in format {VERSION}, the one that this version reads"))
            .help(format!("use a newer sandbox-run, or start afresh with: sandbox-run roles remove {name}"))),
    }
}

pub struct Listed {
    pub name: String,
    pub directory: PathBuf,
    pub workspace: Option<String>,
    pub last_used: Option<SystemTime>,
    pub is_in_use: bool,
}

/// The roles in the resolved directory `roles`, by name.
pub fn list(roles: &Path) -> Result<Vec<Listed>> {
    let listed = Dir::open(roles).and_then(|dir| Ok((dir.entries()?, dir)));
    let (mut entries, parent) = match listed {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        listed => listed.with_context(|| format!("cannot list the roles in {}", shown(roles)))?,
    };
    entries.retain(|(name, kind)| *kind == Type::Directory && !name.as_encoded_bytes().starts_with(b"."));
    entries.sort_by(|a, b| a.0.cmp(&b.0));
    let describe = |name: &OsStr| {
        let dir = parent.dir(name).ok();
        let lock = dir.as_ref().and_then(|dir| dir.file(LOCK).ok()).map(|(lock, _)| lock);
        Listed {
            name: shown(name),
            directory: roles.join(name),
            workspace: dir.and_then(|dir| read_record(&dir, "").ok()??.workspace),
            last_used: lock.as_ref().and_then(|lock| lock.metadata().ok()?.modified().ok()),
            is_in_use: lock.is_some_and(|lock| matches!(lock.try_lock(), Err(TryLockError::WouldBlock))),
        }
    };
    Ok(entries.iter().map(|(name, _)| describe(name)).collect())
}

/// Removes a role that is not in use. It vanishes in one step, so no run ever finds half of it.
pub fn remove(roles: &Path, name: &str) -> Result<()> {
    let step = || format!("cannot remove the role {name}");
    let parent = Dir::open(roles).with_context(step)?;
    let lock = parent.dir(name).and_then(|dir| dir.lock_file(LOCK.as_ref())).with_context(step)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => {
            return Err(Error::new(format!("{}: it is in use", step())).help("end its runs first"));
        }
        locked => locked.with_context(step)?,
    }
    let doomed = format!(".removed-{:016x}", random::number().with_context(step)?);
    parent.rename(name.as_ref(), &parent, doomed.as_ref()).with_context(step)?;
    parent.remove_tree(doomed.as_ref()).with_context(step)?;
    // What a removal that was cut off left behind.
    for (left, _) in parent.entries().unwrap_or_default() {
        let is_held = || parent.file(Path::new(&left).join(LOCK)).is_ok_and(|(lock, _)| lock.try_lock().is_err());
        if left.as_encoded_bytes().starts_with(b".removed-") && !is_held() {
            let _ = parent.remove_tree(&left);
        }
    }
    Ok(())
}
