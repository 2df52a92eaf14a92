//! The snapshots of one workspace on disk. `snapshots/NAME/` holds `catalog.json` and the pool.
//!
//! A snapshot exists once the catalog names it, and whatever else lies in the pool is litter. Whoever reads or changes
//! them holds a lock on the directory. Each run holds a shared lock on `running`, which keeps an undo away.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::listing::Listing;
use super::pool::{self, Digest, Pool};
use crate::error::{Context, Error, Result};
use crate::sys::files::Dir;
use crate::sys::random;
use crate::text::{hexadecimal, shown};

/// Of the catalog, the listings and the pool together.
const VERSION: u32 = 1;
pub(super) const CATALOG: &str = "catalog.json";
const KEPT: usize = 10;
/// How the `command` of an apply's snapshot starts.
pub const APPLY: &str = "changes apply";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Catalog {
    version: u32,
    workspace: OsString,
    /// The newest first.
    pub snapshots: Vec<Snapshot>,
    /// The snapshot that an undo has begun to put back.
    pub unfinished: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Snapshot {
    pub id: String,
    /// Since the Unix epoch.
    pub created_ms: u64,
    /// What was about to run. Ready to print.
    pub command: String,
    /// Whether it shows an undo half-way.
    pub is_half_way: bool,
    /// Whether the next one holds the same, since what ran has changed nothing.
    #[serde(default)]
    pub is_repeated: bool,
    listing: Digest,
    /// The digests of the files that the listing needs, end to end.
    needs: Digest,
    /// The paths that were about to be made, each with a NUL after it. An undo removes them even if git ignores them.
    #[serde(default)]
    coming: Option<Digest>,
}

impl Snapshot {
    /// No file that was written after it has an earlier time, though those come from a coarser clock.
    pub fn file_time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.created_ms.saturating_sub(10))
    }
}

impl Catalog {
    /// The snapshot that a plain `undo` means.
    pub fn latest(&self) -> Option<&Snapshot> {
        let unfinished = self.snapshots.iter().find(|it| Some(&it.id) == self.unfinished.as_ref());
        unfinished.or_else(|| self.snapshots.iter().find(|it| !it.is_half_way))
    }
}

pub struct Store {
    pub workspace: PathBuf,
    path: PathBuf,
    dir: Dir,
    pub pool: Pool,
}

impl Store {
    /// Nothing if the workspace never had a snapshot. Both paths are resolved.
    pub fn find(state_dir: &Path, workspace: &Path) -> Result<Option<Self>> {
        match Self::open(state_dir, workspace, Dir::open) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
            store => store.map(Some).with_context(|| format!("cannot open the snapshots in {}", shown(state_dir))),
        }
    }

    pub fn make(state_dir: &Path, workspace: &Path) -> Result<Self> {
        let made = Self::open(state_dir, workspace, |path| Dir::open_or_make(path, 0o700));
        made.with_context(|| format!("cannot keep a snapshot in {}", shown(state_dir)))
    }

    fn open(state_dir: &Path, workspace: &Path, open: fn(&Path) -> io::Result<Dir>) -> io::Result<Self> {
        let path = state_dir.join("snapshots").join(name_for(workspace));
        let dir = open(&path)?;
        Ok(Self { workspace: workspace.into(), pool: Pool::open(&dir)?, path, dir })
    }

    /// Whether a copy has been applied to another `workspace` since `snapshot`. It takes no lock, since an undo there
    /// may be asking the same of us.
    pub fn has_applied_elsewhere(&self, workspace: &Path, snapshot: &Snapshot) -> bool {
        let bytes = Dir::open(&self.path.with_file_name(name_for(workspace))).and_then(|dir| dir.read(CATALOG));
        let catalog = serde_json::from_slice::<Catalog>(&bytes.ok().flatten().unwrap_or_default());
        let is_since = |it: &Snapshot| it.created_ms >= snapshot.created_ms && it.command.starts_with(APPLY);
        catalog.is_ok_and(|catalog| catalog.snapshots.iter().any(is_since))
    }

    /// Waits for an undo to end, and keeps the next away until the result is dropped.
    pub fn mark_running(&self) -> Result<File> {
        let running = self.dir.lock_file("running".as_ref()).and_then(|file| file.lock_shared().map(|()| file));
        running.with_context(|| self.cannot("lock"))
    }

    /// Makes new runs wait until the result is dropped.
    pub fn exclude_runs(&self) -> Result<File> {
        let running = self.dir.lock_file("running".as_ref()).with_context(|| self.cannot("lock"))?;
        let busy = || Error::new(format!("a sandbox, or another undo, is still working in {}", shown(&self.workspace)));
        running.try_lock().map_err(|_| busy().help("end it first"))?;
        Ok(running)
    }

    /// The catalog, and a lock that keeps it true.
    pub fn take_turn(&self) -> Result<(Catalog, Dir)> {
        let turn = self.dir.dir("").and_then(|turn| turn.as_file().lock().map(|()| turn));
        let turn = turn.with_context(|| self.cannot("lock"))?;
        let Some(bytes) = self.dir.read(CATALOG).with_context(|| self.cannot("read"))? else {
            let workspace = self.workspace.clone().into();
            return Ok((Catalog { version: VERSION, workspace, snapshots: Vec::new(), unfinished: None }, turn));
        };
        let value: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let path = shown(&self.path);
        if let Some(version) = value["version"].as_u64().filter(|&version| version != u64::from(VERSION)) {
            let message =
                format!("the snapshots in {path} have format {version}, and this sandbox-run reads {VERSION}");
            return Err(Error::new(message).help("use the sandbox-run that made them"));
        }
        let damaged = |_| Error::new(format!("{path}/{CATALOG} is damaged")).help("remove that directory");
        Ok((serde_json::from_value(value).map_err(damaged)?, turn))
    }

    pub fn listing(&self, snapshot: &Snapshot) -> Result<Listing> {
        let listing = self.pool.read(&snapshot.listing).and_then(|bytes| Listing::decode(&bytes));
        listing.ok_or_else(|| {
            Error::new(format!("snapshot {} is damaged", snapshot.id))
                .help("`sandbox-run undo --list` shows the others")
        })
    }

    /// The paths that an apply or an undo went on to make.
    pub fn coming(&self, snapshot: &Snapshot) -> Vec<PathBuf> {
        let bytes = snapshot.coming.and_then(|list| self.pool.read(&list)).unwrap_or_default();
        let paths = bytes.split(|&byte| byte == 0).filter(|path| !path.is_empty());
        paths.map(|path| OsStr::from_bytes(path).into()).collect()
    }

    /// Puts a snapshot at the head of the catalog, which is still to be saved.
    pub fn add(&self, catalog: &mut Catalog, listing: &Listing, coming: &[&Path], command: String) -> Result<()> {
        let coming = Vec::from_iter(coming.iter().flat_map(|path| [path.as_os_str().as_bytes(), b"\0"])).concat();
        let add = || {
            io::Result::Ok(Snapshot {
                id: format!("{:08x}", random::number()? >> 32),
                created_ms: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
                command,
                is_half_way: catalog.unfinished.is_some(),
                is_repeated: false,
                listing: self.pool.add_bytes(&listing.encode())?,
                needs: self.pool.add_bytes(Vec::from_iter(listing.needs()).as_flattened())?,
                coming: (!coming.is_empty()).then(|| self.pool.add_bytes(&coming)).transpose()?,
            })
        };
        let snapshot = add().with_context(|| self.cannot("write"))?;
        catalog.snapshots.insert(0, snapshot);
        Ok(())
    }

    /// Drops the oldest snapshots, the repeated ones first, unless an undo may still need them.
    pub fn save(&self, catalog: &mut Catalog) -> Result<()> {
        while catalog.unfinished.is_none() && catalog.snapshots.len() > KEPT {
            let latest = catalog.latest().map(|latest| latest.id.clone());
            let repeated = catalog.snapshots.iter().rposition(|it| it.is_repeated && it.coming.is_none());
            let oldest = catalog.snapshots.iter().rposition(|it| Some(&it.id) != latest.as_ref());
            catalog.snapshots.remove(repeated.or(oldest).unwrap_or_default());
        }
        let bytes = serde_json::to_vec(catalog).context(CATALOG)?;
        let write = |file: &mut File| file.write_all(&bytes).and_then(|()| file.sync_all());
        let saved = self.pool.flush().and_then(|()| self.dir.replace(CATALOG.as_ref(), 0o600, write));
        saved.with_context(|| self.cannot("write"))
    }

    /// Removes what no snapshot of the saved catalog needs. If that fails, the next sweep tries again.
    pub fn sweep(&self) {
        let Ok((catalog, _turn)) = self.take_turn() else { return };
        let mut needed: BTreeSet<_> = catalog.snapshots.iter().map(|it| it.needs).collect();
        let Some(lists) = needed.iter().map(|list| self.pool.read(list)).collect::<Option<Vec<_>>>() else { return };
        needed.extend(lists.iter().flat_map(|list| list.as_chunks().0));
        needed.extend(catalog.snapshots.iter().flat_map(|it| it.coming.into_iter().chain([it.listing])));
        let _ = self.pool.remove_all_but(&needed);
    }

    fn cannot(&self, verb: &str) -> String {
        format!("cannot {verb} the snapshots in {}", shown(&self.path))
    }
}

fn name_for(workspace: &Path) -> String {
    hexadecimal(&pool::digest(workspace.as_os_str().as_bytes()))
}
