//! What the guards know beyond one run: which versions are the user's, and which changes are held.
//!
//! Without a state directory no commit vouches for a version, and nothing can be held.

pub mod held;
mod history;
mod ledger;
mod store;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::quarantine::reserve;
use super::version::Version;
use crate::events::{Event, Guarded};
use crate::plan::Plan;
use crate::plan::view::moved;
use crate::sys::descriptors::proc_path;
use crate::sys::files::Alarm;
use crate::text::shown;
use held::HeldChange;
use history::History;
use ledger::Ledger;
pub use store::Store;
use store::name;

/// Whose commits are told apart by author. Each costs two descriptors.
const MAX_REPOSITORIES: usize = 64;

/// For a ledger and some held changes.
const RESERVED_BYTES: usize = 256 << 10;

/// Of one run. Init keeps them in memory.
const MAX_HELD: usize = 4096;
const MAX_HELD_BYTES: usize = 64 << 20;

pub struct Records<'a> {
    plan: &'a Plan,
    /// Whether it is asked with the host's paths, and not with the command's.
    pub is_outside: bool,
    opened: SystemTime,
    store: Option<Store>,
    /// Room in the store, in case the command fills the disk.
    reserve: Option<OwnedFd>,
    histories: Vec<History<'a>>,
    /// A shared lock for each guarded path that is granted. Other runs leave what appears there alone.
    grants: Vec<File>,
    /// The names of the versions that the host was seen to have.
    vouched: HashSet<OsString>,
    /// The role's and this run's, by path, with the names of their files.
    earlier: BTreeMap<PathBuf, Vec<(OsString, HeldChange)>>,
    newly_held: BTreeSet<PathBuf>,
    /// Of all that this run has held, less what it has replaced.
    held_bytes: usize,
}

/// Runs `bring`, which gives the host's repository commits that a command has made, and records them as such.
pub fn importing<T>(state_dir: &Path, common_dir: &Path, bring: impl FnOnce() -> T) -> io::Result<T> {
    let store = Store::open(state_dir).ok_or(io::ErrorKind::PermissionDenied)?;
    let mut ledger = Ledger::begin(common_dir, name("tips", common_dir, &Version::Missing), Some(&store))?;
    if !ledger.is_written {
        ledger.write(&store)?;
    }
    let brought = bring();
    ledger.end(&store).map(|()| brought)
}

impl<'a> Records<'a> {
    /// Runs outside, before the command starts. Whatever cannot be opened vouches for nothing.
    pub fn open(plan: &'a Plan) -> Self {
        let quarantine = &plan.quarantine;
        let store = quarantine.state_dir.as_deref().and_then(Store::open);
        let histories = quarantine.repositories.iter().take(MAX_REPOSITORIES).filter_map(|repository| {
            let name = name("tips", &repository.common_dir, &Version::Missing);
            Some(History::new(repository, Ledger::begin(&repository.common_dir, name, store.as_ref()).ok()?))
        });
        let grant = |path: &PathBuf| store.as_ref()?.file(&name("grant", path, &Version::Missing)).ok();
        let grants = quarantine.granted.iter().filter_map(grant).filter(|it| it.lock_shared().is_ok()).collect();
        let mut records = Self {
            plan,
            is_outside: false,
            opened: SystemTime::now(),
            histories: histories.collect(),
            store,
            reserve: None,
            grants,
            vouched: HashSet::new(),
            earlier: BTreeMap::new(),
            newly_held: BTreeSet::new(),
            held_bytes: 0,
        };
        let of_role = records.store.as_ref().filter(|_| plan.agent.role.is_some());
        if let Some(Ok(directory)) = of_role.map(|store| store.existing(&records.place())) {
            let load = |name: OsString| HeldChange::load(&directory, &name).ok().map(|change| (name, change));
            for (name, change) in held::names(&directory).unwrap_or_default().into_iter().filter_map(load) {
                records.earlier.entry(change.path.clone()).or_default().push((name, change));
            }
        }
        records
    }

    pub fn descriptors(&self) -> Vec<RawFd> {
        let files = self.histories.iter().map(|history| history.ledger.common_dir.as_file()).chain(&self.grants);
        files.map(AsRawFd::as_raw_fd).chain(self.store.iter().map(Store::descriptor)).collect()
    }

    /// Runs in init once the command has started, which then need not wait for it.
    pub fn reserve_room(&mut self) {
        let place = self.store.as_ref().map(|store| proc_path(&store.descriptor()));
        self.reserve = place.and_then(|place| reserve(&place, [RESERVED_BYTES].into_iter()));
    }

    /// Runs a few times a second.
    pub fn poll(&mut self) {
        if let (Some(history), Some(store)) = (self.histories.first_mut(), &self.store) {
            history.ledger.poll(store);
        }
    }

    /// Has `alarm` ring when `poll` may have something to do.
    pub fn watch(&self, alarm: &mut Alarm) -> io::Result<()> {
        self.histories.first().filter(|_| self.store.is_some()).map_or(Ok(()), |it| it.ledger.watch(alarm))
    }

    /// After `end`: the reserved room, unless a write has needed it. Dropping it frees the room.
    pub fn unused_room(&self) -> Option<OwnedFd> {
        self.store.as_ref()?.room.take()
    }

    /// Runs once every process inside is gone, before anything is held.
    pub fn end(&mut self) -> Vec<Event> {
        self.store.iter().for_each(|store| store.room.set(self.reserve.take()));
        self.grants.iter().for_each(|grant| _ = grant.set_modified(SystemTime::now()));
        let Some(store) = &self.store else { return Vec::new() };
        let failure = |history: &mut History| {
            let cause = history.ledger.end(store).err()?.to_string();
            Some(Event::Guarded(Guarded::Unrecorded { path: shown(&history.repository.worktree), cause }))
        };
        self.histories.iter_mut().filter_map(failure).collect()
    }

    pub fn on_host(&self, path: &Path) -> PathBuf {
        if self.is_outside { path.into() } else { self.plan.host_path(path) }
    }

    /// Whether the host had `version` at `path`, or a commit of the user's does.
    pub fn is_users(&mut self, path: &Path, version: &Version) -> bool {
        let name = name("version", &self.on_host(path), version);
        let is_vouched = self.vouched.contains(&name) || self.store.as_ref().is_some_and(|store| store.has(&name));
        matches!(version, Version::File { .. }) && is_vouched || self.is_committed(path, version)
    }

    /// Records that the host has this version, which is about to be replaced. A stash or a checkout may bring it back.
    pub fn vouch(&mut self, path: &Path, version: &Version) {
        let path = self.on_host(path);
        let disowned = self.store.as_ref().and_then(|store| store.modified(&name("disowned", &path, version)));
        if disowned.is_some_and(|time| time >= self.opened) {
            return;
        }
        if matches!(version, Version::File { .. }) && self.vouched.insert(name("version", &path, version)) {
            // If not, a later run holds it when it comes back.
            self.store.iter().for_each(|store| _ = store.vouch(&path, version));
        }
    }

    /// Runs before `version` is set aside. An overlapping run may have taken it for the user's edit, and must not vouch.
    pub fn disown(&self, path: &Path, version: &Version) {
        let name = name("disowned", &self.on_host(path), version);
        self.store.iter().for_each(|store| _ = store.file(&name).and_then(|it| it.set_modified(SystemTime::now())));
    }

    /// Whether a commit of the user's holds `version`, so that removing it loses nothing.
    pub fn is_committed(&mut self, path: &Path, version: &Version) -> bool {
        self.history(&self.on_host(path)).is_some_and(|(history, path)| history.holds(path, version))
    }

    pub fn is_tracked(&mut self, path: &Path) -> bool {
        self.history(&self.on_host(path)).is_some_and(|(history, path)| history.tracks(path))
    }

    /// Whether another run that may write `path` is going, or ended after `changed`.
    pub fn was_granted(&self, path: &Path, changed: SystemTime) -> bool {
        let name = name("grant", &self.on_host(path), &Version::Missing);
        let Some(Ok(grant)) = self.store.as_ref().filter(|it| it.has(&name)).map(|it| it.file(&name)) else {
            return false;
        };
        let ended = || grant.metadata().and_then(|meta| meta.modified());
        grant.try_lock().is_err() || ended().is_ok_and(|ended| ended >= changed)
    }

    /// The paths at or below `top` at which the role holds a change.
    pub fn held_below(&self, top: &Path) -> Vec<PathBuf> {
        let on_host = self.on_host(top);
        let paths = self.earlier.keys().filter(|path| path.starts_with(&on_host));
        paths.map(|path| moved(path, &on_host, top)).collect()
    }

    /// The host's `version` with the role's changes. One that no longer fits stays held, and is not shown.
    pub fn with_held(&mut self, path: &Path, mut version: Version) -> Version {
        if let Some(changes) = self.earlier.get_mut(&self.on_host(path)) {
            changes.retain(|(_, change)| change.applied_to(&version).map(|changed| version = changed).is_some());
        }
        version
    }

    /// The command has written the host's file, and so has not seen the role's changes to it. They stay held.
    pub fn leave_unseen(&mut self, path: &Path) {
        let path = self.on_host(path);
        if !self.newly_held.contains(&path) {
            self.earlier.remove(&path);
        }
    }

    /// Replaces what the role was shown at `path` by the change from `base` to `held`, if they differ.
    pub fn settle(&mut self, path: &Path, base: &Version, held: &Version, is_git_config: bool) -> io::Result<()> {
        let (path, place) = (self.on_host(path), self.place());
        let no_store = || io::Error::other("the state directory cannot be written; name another with --state-dir DIR");
        let directory = || self.store.as_ref().ok_or_else(no_store)?.made(&place);
        let (workspace, base, held) = (self.plan.workspace.clone(), base.clone(), held.clone());
        let change = HeldChange { version: held::FORMAT, path, workspace, base, held, is_git_config };
        let is_full = self.newly_held.len() >= MAX_HELD || self.held_bytes >= MAX_HELD_BYTES;
        let differs = change.base != change.held;
        if differs && is_full {
            return Err(io::Error::other("too many changes are held already"));
        } else if differs && [&change.base, &change.held].iter().any(|it| matches!(it, Version::Unread(_))) {
            return Err(io::Error::other("it is larger than 4 MiB, or no regular file"));
        }
        let saved = differs.then(|| change.save(&directory()?)).transpose()?;
        let replaced = self.earlier.remove(&change.path).unwrap_or_default();
        for (name, _) in replaced.iter().filter(|(name, _)| Some(name) != saved.as_ref()) {
            // Another run of the role may have been faster.
            let _ = directory()?.unlink(name);
        }
        if saved.as_ref().is_some_and(|saved| replaced.iter().all(|(name, _)| name != saved)) {
            self.newly_held.insert(change.path.clone());
        }
        let size = |change: &HeldChange| change.base.bytes().len() + change.held.bytes().len();
        let added = if saved.is_some() { size(&change) } else { 0 };
        self.held_bytes = (self.held_bytes + added).saturating_sub(replaced.iter().map(|(_, old)| size(old)).sum());
        self.earlier.extend(saved.map(|name| (change.path.clone(), vec![(name, change)])));
        Ok(())
    }

    /// Tells of the newly held versions that git has in its index, as after a pull. They would be a puzzle otherwise.
    pub fn held_though_staged(&self) -> Vec<Event> {
        let held = self.newly_held.iter().filter_map(|path| self.earlier.get(path)?.last());
        let held = Vec::from_iter(held.map(|(_, change)| change).filter(|it| it.held != Version::Missing));
        let paths = Vec::from_iter(self.histories.iter().flat_map(|it| it.staged(&held)).map(shown));
        Vec::from_iter((!paths.is_empty()).then_some(Event::Guarded(Guarded::Staged { paths })))
    }

    /// Of the held changes, in the state directory.
    fn place(&self) -> PathBuf {
        let role = self.plan.agent.role.as_ref().map(|role| Path::new("roles").join(&role.name));
        role.unwrap_or_default().join(held::DIRECTORY)
    }

    /// The innermost repository around the host's `path`, and the path in it.
    fn history<'p>(&mut self, path: &'p Path) -> Option<(&mut History<'a>, &'p Path)> {
        let around = self.histories.iter_mut().filter_map(|history| {
            let rest = path.strip_prefix(&history.repository.worktree).ok()?;
            Some((history, rest))
        });
        around.filter(|(_, rest)| !rest.starts_with(".git")).min_by_key(|(_, rest)| rest.as_os_str().len())
    }
}
