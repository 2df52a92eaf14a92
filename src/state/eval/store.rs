//! The copies on disk. `copies/ID/` holds:
//!
//! - `tree/`, which the command sees as its workspace;
//! - `baseline`, what each path was when it was copied;
//! - `record.json`, written last and removed first, so a directory without it is litter;
//! - `journal.json`, while an `apply` has left anything in the workspace;
//! - `applied`, what each path was before and after each `apply` that has kept the copy.
//!
//! Whoever runs in a copy, applies it or removes it holds an exclusive lock on its directory.

use std::ffi::{OsStr, OsString};
use std::fs::TryLockError;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::commits::Repository;
use super::journal::Journal;
use crate::error::{Context, Error, Result};
use crate::plan::eval::{COPIES, TREE};
use crate::plan::quarantine::HeldBack;
use crate::sys::files::{Dir, Type};
use crate::text::shown;

/// Of the record, the baseline and the journal together.
pub const VERSION: u32 = 1;

const RECORD: &str = "record.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    pub workspace: OsString,
    /// Since the Unix epoch.
    pub created_ms: u64,
    /// Ready to print.
    pub command: String,
    /// The engine that git's own sandboxes use.
    pub engine: String,
    pub held_back: HeldBack,
    #[serde(default)]
    pub withheld: Withheld,
    /// The git directories and pointers in the tree, which are not compared file by file.
    pub apart: Vec<OsString>,
    pub repositories: Vec<Repository>,
    /// How many paths had changed when the run ended. Unset while it goes on, or if the runner was killed.
    pub changed: Option<usize>,
}

/// What a copy was made without. The lists are sorted.
#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Withheld {
    pub head_only: bool,
    /// Relative to the workspace.
    pub paths: Vec<OsString>,
    /// The protected roots that a history which is cut down to `HEAD` does not hold.
    pub from_history: Vec<OsString>,
}

pub struct Store {
    path: PathBuf,
    dir: Dir,
}

/// The directory of one copy.
pub struct CopyDir {
    pub id: String,
    pub path: PathBuf,
    pub dir: Dir,
}

/// A copy that was made in full.
pub struct StoredCopy {
    pub slot: CopyDir,
    pub record: Record,
}

impl Store {
    /// `state_dir` is resolved. Makes nothing.
    pub fn open(state_dir: &Path) -> Result<Option<Self>> {
        let path = state_dir.join(COPIES);
        match Dir::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            dir => Ok(Some(Self { dir: dir.with_context(|| format!("cannot open {}", shown(&path)))?, path })),
        }
    }

    /// Makes an empty slot, locked.
    pub fn reserve(state_dir: &Path, id: &str) -> Result<CopyDir> {
        let path = state_dir.join(COPIES);
        let reserve = || {
            let store = Self { dir: Dir::open_or_make(&path, 0o700)?, path: path.clone() };
            store.sweep();
            // Keeps a sweep away from the new directory until that has its own lock.
            store.dir.as_file().lock_shared()?;
            if !store.dir.make_dir(id.as_ref(), 0o700)? {
                return Err(ErrorKind::AlreadyExists.into());
            }
            let slot = store.slot(id)?;
            slot.dir.as_file().lock()?;
            std::io::Result::Ok(slot)
        };
        let reserved = reserve().with_context(|| format!("cannot make a workspace copy in {}", shown(&path)));
        reserved.map_err(|error| error.help("name another place with --state-dir DIR"))
    }

    /// Every ID, in no order. Some may belong to copies that are still being made.
    pub fn ids(&self) -> Result<Vec<String>> {
        let entries = self.dir.entries().with_context(|| format!("cannot list {}", shown(&self.path)))?;
        let names =
            entries.into_iter().filter(|(_, kind)| *kind == Type::Directory).flat_map(|(name, _)| name.into_string());
        Ok(names.filter(|name| name.bytes().all(|byte| byte.is_ascii_hexdigit())).collect())
    }

    pub fn slot(&self, id: &str) -> std::io::Result<CopyDir> {
        Ok(CopyDir { id: id.into(), path: self.path.join(id), dir: self.dir.dir(id)? })
    }

    /// Removes what a killed runner left half made or half removed.
    pub fn sweep(&self) {
        let unfinished = |id: &String| matches!(self.dir.find(Path::new(id).join(RECORD)), Ok(None));
        let ids: Vec<_> = self.ids().into_iter().flatten().filter(unfinished).collect();
        if ids.is_empty() || self.dir.as_file().try_lock().is_err() {
            return;
        }
        let is_litter = |slot: &CopyDir| slot.dir.as_file().try_lock().is_ok() && unfinished(&slot.id);
        let litter: Vec<_> = ids.iter().flat_map(|id| self.slot(id)).filter(is_litter).collect();
        let _ = self.dir.as_file().unlock();
        for slot in litter {
            // Whoever comes next tries again.
            let _ = slot.remove();
        }
    }

    /// Waits until no other `apply` runs, since two would not see each other's writes as conflicts.
    pub fn take_turn(&self) -> Result<Dir> {
        let turn = self.dir.make_dirs("turn", 0o700).and_then(|turn| turn.as_file().lock().map(|()| turn));
        turn.with_context(|| format!("cannot lock {}", shown(&self.path)))
    }
}

impl CopyDir {
    pub fn tree_path(&self) -> PathBuf {
        self.path.join(TREE)
    }

    pub fn tree(&self) -> Result<Dir> {
        let tree = self.dir.open_up(TREE.as_ref(), 0o700).and_then(|_| self.dir.dir(TREE));
        tree.with_context(|| format!("cannot open {}", shown(self.tree_path())))
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.dir.read(name).with_context(|| format!("cannot read {}", shown(self.path.join(name))))
    }

    pub fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        self.dir.write(name, bytes).with_context(|| format!("cannot write {}", shown(self.path.join(name))))
    }

    pub fn write_json(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, &serde_json::to_vec(value).context(name)?)
    }

    pub fn save(&self, record: &Record) -> Result<()> {
        self.write_json(RECORD, record)
    }

    /// Nothing while the copy is being made, or once it is being removed.
    pub fn record(&self) -> Result<Option<Record>> {
        let Some(bytes) = self.read(RECORD)? else { return Ok(None) };
        let value: serde_json::Value = serde_json::from_slice(&bytes).map_err(|_| self.damaged(RECORD))?;
        self.refuse_other_format(&value)?;
        serde_json::from_value(value).map_err(|_| self.damaged(RECORD))
    }

    fn refuse_other_format(&self, record: &serde_json::Value) -> Result<()> {
        let Some(version) = record["version"].as_u64().filter(|&it| it != u64::from(VERSION)) else { return Ok(()) };
        let message = format!("copy {} has format {version}, and this sandbox-run reads {VERSION}", self.id);
        Err(Error::new(message).help("use the sandbox-run that made it"))
    }

    pub fn last_written(&self) -> Option<SystemTime> {
        self.dir.as_file().metadata().and_then(|directory| directory.modified()).ok()
    }

    pub fn damaged(&self, name: &str) -> Error {
        Error::new(format!("{} is damaged", shown(self.path.join(name)))).help(format!(
            "take what you need from {}, then run `sandbox-run changes discard {}`",
            shown(self.tree_path()),
            self.id
        ))
    }

    /// Whether a run, an `apply` or a `discard` has the copy.
    pub fn is_in_use(&self) -> bool {
        let in_use = matches!(self.dir.as_file().try_lock_shared(), Err(TryLockError::WouldBlock));
        let _ = self.dir.as_file().unlock();
        in_use
    }

    pub fn refuse_in_use(&self) -> Result<()> {
        if self.is_in_use() {
            return Err(Error::new(format!("copy {} is in use", self.id)).help("wait until its run has ended"));
        }
        Ok(())
    }

    pub fn lock(&self) -> Result<()> {
        self.refuse_in_use()?;
        self.dir.as_file().lock().with_context(|| format!("cannot lock {}", shown(&self.path)))?;
        // The holder before us may have removed it.
        match self.dir.find(RECORD) {
            Ok(None) => Err(Error::new(format!("copy {} is gone", self.id))),
            _ => Ok(()),
        }
    }

    /// Removes the copy, and whatever an interrupted `apply` of it left in the workspace.
    pub fn discard(&self) -> Result<()> {
        self.lock()?;
        if let Ok(Some(bytes)) = self.read(RECORD) {
            self.refuse_other_format(&serde_json::from_slice(&bytes).unwrap_or_default())?;
        }
        if let Ok(Some(record)) = self.record() {
            Journal::recover(self, record.workspace.as_ref())?;
        }
        self.remove()
    }

    /// The caller holds the lock.
    pub fn remove(&self) -> Result<()> {
        let _ = self.dir.unlink(OsStr::new(RECORD));
        Dir::open_parent(&self.path)
            .and_then(|(store, name)| store.remove_tree(name))
            .with_context(|| format!("cannot remove {}", shown(&self.path)))
    }
}

impl StoredCopy {
    pub fn workspace_path(&self) -> &Path {
        self.record.workspace.as_ref()
    }

    pub fn workspace(&self) -> Result<Dir> {
        let path = self.workspace_path();
        let opened = Dir::open(path).with_context(|| format!("cannot open the workspace {}", shown(path)));
        opened.map_err(|error| error.help(format!("the copy's files are in {}", shown(self.slot.tree_path()))))
    }
}
