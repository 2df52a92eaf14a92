//! A repository's other worktrees share its git directory. Work that was done in them since a snapshot is not the
//! command's, so an undo leaves their state and the branches that they moved alone, with their upstreams. So it does new
//! objects, branches, tags and stashes, which may be theirs.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::differences::{Difference, is_dir};
use super::listing::Listing;
use super::store::{Snapshot, Store};
use crate::host::git::config::{self, ConfigEntry};
use crate::host::git::{file, layout};
use crate::host::paths::Resolver;
use crate::sys::files::Dir;

/// What all worktrees share at the top of a git directory. The rest there is the main worktree's own.
const SHARED: &str = "objects refs logs packed-refs reftable config hooks info worktrees shallow lfs rr-cache \
    branches remotes description";

const CONFIG: &str = "config";
const PACKED: &str = "packed-refs";
const SHALLOW: &str = "shallow";
const STASH: &str = "refs/stash";
const STASH_LOG: &str = "logs/refs/stash";

const LARGEST_FILE: u64 = 1 << 30;

/// By name, as in `refs/heads/main`, with the ID of the object.
type PackedRefs = BTreeMap<PathBuf, Vec<u8>>;

/// What an undo leaves alone in one repository.
#[derive(Default)]
pub struct OthersWork {
    pub busy: Vec<BusyWorktree>,
    common_dir: PathBuf,
    /// The refs of the snapshot that stay as they are now, and `shallow` if their history may end there.
    refs: BTreeSet<PathBuf>,
    /// The snapshot's. A file for one of these is no new ref.
    packed_then: PackedRefs,
    /// Files of the common directory that the work needs once the snapshot is back.
    to_write: Vec<(PathBuf, Vec<u8>)>,
    /// The permissions of the snapshot's config, if it comes back with other upstreams.
    merged_config: Option<u32>,
    /// Whether the config has other changes, which may be theirs and go back all the same.
    pub loses_settings: bool,
}

/// A worktree that the snapshot does not hold, in which someone has worked.
pub struct BusyWorktree {
    pub worktree: PathBuf,
    git_dir: PathBuf,
}

/// The common directory, now and in the snapshot. A name is relative to it, or a whole path.
struct Versions<'a> {
    store: &'a Store,
    snapshot: &'a Snapshot,
    common_dir: &'a Path,
    present: &'a Listing,
    target: &'a Listing,
}

impl OthersWork {
    /// In the workspace's repository, and in each submodule or other repository in it.
    pub fn find_all(store: &Store, snapshot: &Snapshot, present: &Listing, target: &Listing) -> Vec<Self> {
        let outside = target.roots().find(|root| *root != store.workspace);
        let directories = present.directories.keys().chain(target.directories.keys()).map(Path::new);
        let common_dirs = directories.filter(|it| it.ends_with("worktrees")).filter_map(Path::parent);
        let common_dirs = common_dirs.filter(|it| target.file(&it.join("HEAD")).is_some());
        let mut found = Vec::<Self>::new();
        for common_dir in BTreeSet::from_iter(common_dirs.chain(outside)) {
            if !found.iter().any(|outer| outer.is_worktrees_own(common_dir)) {
                let versions = Versions { store, snapshot, common_dir, present, target };
                found.extend(Self::find(&versions, outside == Some(common_dir)));
            }
        }
        found
    }

    fn find(versions: &Versions, is_outside: bool) -> Option<Self> {
        let Versions { common_dir, present, .. } = *versions;
        let (mut busy, removed) = (versions.busy_worktrees(is_outside), versions.removed_worktrees());
        if busy.is_empty() && removed.is_empty() {
            return None;
        }
        let mut refs = versions.branches_of(&busy);
        for (worktree, branch) in removed {
            busy.push(worktree);
            refs.insert(branch);
        }
        let (packed_now, packed_then) = (parse_packed(&versions.now(PACKED)), parse_packed(&versions.then(PACKED)));
        let has_file = |name: &Path| present.file(&common_dir.join(name)).is_some();
        let exists = |name: &Path| has_file(name) || packed_now.contains_key(name);
        refs.retain(|name| exists(name));
        let mut to_write = Vec::new();
        if exists(STASH.as_ref()) && !versions.new_entries(STASH_LOG).is_empty() {
            refs.insert(STASH.into());
            to_write.extend(versions.with_dropped_stashes().map(|log| (STASH_LOG.into(), log)));
        }
        if versions.differs(SHALLOW) {
            let both = [versions.now(SHALLOW), versions.then(SHALLOW)].concat();
            let ends = BTreeSet::from_iter(both.split_inclusive(|&byte| byte == b'\n'));
            refs.insert(SHALLOW.into());
            to_write.push((SHALLOW.into(), Vec::from_iter(ends).concat()));
        }
        let mut work = Self { busy, common_dir: common_dir.into(), refs, packed_then, to_write, ..Self::default() };
        work.keep_upstreams(versions, exists);
        for (name, object) in packed_now {
            // A file of its own outlasts the return of the old `packed-refs`.
            if !has_file(&name) && work.has_ref(&name, versions.had_file(&name)) {
                work.to_write.push((name, [&object[..], b"\n"].concat()));
            }
        }
        Some(work)
    }

    /// Gives each branch that stays its present settings, and the remote's branch that it follows. A new remote does not
    /// stay, since it may be the command's.
    fn keep_upstreams(&mut self, versions: &Versions, exists: impl Fn(&Path) -> bool) -> Option<()> {
        let (text_now, text_then) = (versions.now(CONFIG), versions.then(CONFIG));
        let (now, then) = (config::parse(&text_now)?, config::parse(&text_then)?);
        let is_known = |remote: &[u8]| {
            remote == b"." || then.iter().any(|it| it.is("remote.url") && it.subsection.as_deref() == Some(remote))
        };
        let named = |start: &str, rest: &[u8]| PathBuf::from(OsStr::from_bytes(&[start.as_bytes(), rest].concat()));
        let stays = |entry: &&ConfigEntry| {
            let is_elsewhere = |it: &ConfigEntry| {
                it.subsection == entry.subsection && it.key.ends_with("remote") && !is_known(&it.value)
            };
            let name = entry.subsection.as_ref().filter(|_| entry.is("branch.*")).map(|it| named("refs/heads/", it));
            name.is_some_and(|name| exists(&name) && self.has_ref(&name, versions.had_file(&name)))
                && !now.iter().any(is_elsewhere)
        };
        let (kept, old) = (Vec::from_iter(now.iter().filter(stays)), Vec::from_iter(then.iter().filter(stays)));
        self.loses_settings =
            !now.iter().filter(|it| !kept.contains(it)).eq(then.iter().filter(|it| !old.contains(it)));
        let followed = kept.iter().filter(|it| it.is("branch.merge")).filter_map(|merge| {
            let remote = kept.iter().rfind(|it| it.is("branch.remote") && it.subsection == merge.subsection)?;
            Some(named("refs/remotes/", &[&remote.value, merge.value.strip_prefix(b"refs/heads")?].concat()))
        });
        self.refs.extend(followed.filter(|name| exists(name)));
        if kept != old && versions.differs(CONFIG) {
            let [old, kept] = [old, kept].map(|entries| Vec::from_iter(entries.into_iter().cloned()));
            let merged = config::edit(&text_then, &old, &kept)?;
            self.merged_config = Some(versions.target.file(&self.common_dir.join(CONFIG))?.permissions);
            self.to_write.extend(self.loses_settings.then(|| (CONFIG.into(), merged)));
        }
        Some(())
    }

    /// Whether `change` takes back refs that another worktree may have moved. A reftable holds them all in one.
    pub fn loses_refs(&self, change: &Difference) -> bool {
        change.path.starts_with(self.common_dir.join("reftable"))
    }

    pub fn holds(&self, change: &Difference) -> bool {
        let Ok(path) = change.path.strip_prefix(&self.common_dir) else { return false };
        let holds_objects =
            change.is_object_file() || path.iter().any(|name| name == "objects") && is_dir(change.present);
        let name = path.strip_prefix("logs").unwrap_or(path);
        // After a rename between `a` and `a/b`, the old name has no room beside the new one.
        let holds_refs = is_dir(change.present) && self.refs.iter().any(|it| it.starts_with(name));
        let is_below_ref = name.ancestors().any(|above| self.refs.contains(above));
        self.is_worktrees_own(&change.path)
            || self.merged_config.is_some() && path == Path::new(CONFIG)
            || self.has_ref(name, change.target.is_some())
            || change.target.is_none() && holds_objects
            || !is_dir(change.target) && holds_refs
            || is_below_ref
    }

    fn is_worktrees_own(&self, path: &Path) -> bool {
        self.busy.iter().any(|BusyWorktree { git_dir, .. }| {
            path.strip_prefix(git_dir).is_ok_and(|rest| {
                *git_dir != self.common_dir
                    || rest == Path::new("logs/HEAD")
                    || !rest.as_os_str().is_empty() && !SHARED.split(' ').any(|it| rest.starts_with(it))
            })
        })
    }

    fn has_ref(&self, name: &Path, had_a_file: bool) -> bool {
        let is_new = !had_a_file && !self.packed_then.contains_key(name);
        is_new && ["refs/heads", "refs/tags", "refs/sandbox-run"].iter().any(|it| name.starts_with(it))
            || self.refs.contains(name)
    }

    /// The files into which `keep` brings back a part of the snapshot.
    pub fn merged(&self) -> impl Iterator<Item = PathBuf> {
        let names = self.to_write.iter().map(|(name, _)| name);
        names
            .filter(|name| *name == Path::new(STASH_LOG) || *name == Path::new(CONFIG))
            .map(|it| self.common_dir.join(it))
    }

    /// Runs before the snapshot is put back.
    pub fn keep(&self) -> io::Result<()> {
        self.to_write.iter().try_for_each(|(name, bytes)| {
            let dir = Dir::open(&self.common_dir)?.make_dirs(name.parent().unwrap_or(name), 0o777)?;
            let permissions = self.merged_config.filter(|_| name == Path::new(CONFIG)).unwrap_or(0o666);
            dir.replace(name.file_name().unwrap_or_default(), permissions, |file| file.write_all(bytes))
        })
    }
}

impl Versions<'_> {
    /// Empty if it is missing, like `then`.
    fn now(&self, name: impl AsRef<Path>) -> Vec<u8> {
        let path = self.common_dir.join(name);
        self.present.file(&path).and_then(|_| file::read(&path, LARGEST_FILE).ok()).unwrap_or_default()
    }

    fn then(&self, name: impl AsRef<Path>) -> Vec<u8> {
        let file = self.target.file(&self.common_dir.join(name));
        file.and_then(|file| self.store.pool.read(&file.digest)).unwrap_or_default()
    }

    fn had_file(&self, name: &Path) -> bool {
        self.target.file(&self.common_dir.join(name)).is_some()
    }

    /// Whether a file is there now, and the snapshot has another or none.
    fn differs(&self, name: impl AsRef<Path>) -> bool {
        let path = self.common_dir.join(name);
        let [now, then] = [self.present, self.target].map(|listing| listing.file(&path).map(|file| file.digest));
        now.is_some() && now != then
    }

    /// What has been added to a reflog. Its size does not tell, since a `gc` anywhere may shorten it.
    fn new_entries(&self, log: impl AsRef<Path>) -> BTreeSet<Vec<u8>> {
        if !self.differs(&log) {
            return BTreeSet::new();
        }
        let (now, then) = (self.now(&log), self.then(&log));
        let old = BTreeSet::from_iter(reflog(&then));
        reflog(&now).filter(|entry| !old.contains(entry)).map(Vec::from).collect()
    }

    /// Whether a git directory at any depth below `directory` has another `HEAD`, log of it, or index.
    fn has_work_below(&self, directory: &Path) -> bool {
        self.present.entries(directory).iter().any(|entry| match is_dir(Some(&entry.node)) {
            true => entry.name != "objects" && self.has_work_below(&directory.join(&entry.name)),
            false => (entry.name == "HEAD" || entry.name == "index") && self.differs(directory.join(&entry.name)),
        })
    }

    /// `is_outside` says that the workspace does not hold the common directory.
    fn busy_worktrees(&self, is_outside: bool) -> Vec<BusyWorktree> {
        let paths = Resolver::default();
        let main = is_outside.then(|| layout::main_worktree(self.common_dir)).flatten();
        let main = main.map(|worktree| (worktree, self.common_dir.into()));
        let linked = self.linked_git_dirs(self.present).into_iter().filter_map(|git_dir| {
            let worktree = layout::linked_worktree(&git_dir)?;
            let points_back = paths.resolve(&layout::pointer_target(&worktree.join(".git"))?).path == git_dir;
            points_back.then_some((worktree, git_dir))
        });
        let is_busy = |BusyWorktree { worktree, git_dir }: &BusyWorktree| {
            let has_worked = ["HEAD", "index", "gitdir"].iter().any(|name| self.differs(git_dir.join(name)))
                || !self.new_entries(git_dir.join("logs/HEAD")).is_empty()
                || git_dir != self.common_dir && self.differs(git_dir.join("reftable/tables.list"))
                || self.has_work_below(&git_dir.join("modules"))
                || self.store.has_applied_elsewhere(worktree, self.snapshot);
            !is_dir(self.present.get(worktree)) && self.present.file(&git_dir.join("HEAD")).is_some() && has_worked
        };
        let others = main.into_iter().chain(linked);
        let others = others.map(|(path, git_dir)| BusyWorktree { worktree: paths.resolve(&path).path, git_dir });
        others.filter(is_busy).collect()
    }

    /// Those that were removed after a commit, each with its branch. Their own logs have gone with them.
    fn removed_worktrees(&self) -> Vec<(BusyWorktree, PathBuf)> {
        let removed = |git_dir: PathBuf| {
            let branch = branch_in(&self.then(git_dir.join("HEAD")))?;
            let worktree = git_dir.join(layout::parse_pointer(&self.then(git_dir.join("gitdir")), "")?.parent()?);
            let worktree = Resolver::default().resolve(&worktree).path;
            let is_others = !worktree.exists() && !is_dir(self.target.get(&worktree));
            let has_commits = !self.new_entries(Path::new("logs").join(&branch)).is_empty();
            (is_others && has_commits).then_some((BusyWorktree { worktree, git_dir }, branch))
        };
        let gone = self.linked_git_dirs(self.target).into_iter().filter(|it| self.present.get(it).is_none());
        gone.filter_map(removed).collect()
    }

    fn linked_git_dirs(&self, listing: &Listing) -> Vec<PathBuf> {
        let records = self.common_dir.join("worktrees");
        listing.entries(&records).iter().map(|entry| records.join(&entry.name)).collect()
    }

    /// The branches that these worktrees are on, or have moved. Git logs a move alike for `HEAD` and for its branch,
    /// except that the end of a rebase names the branch.
    fn branches_of(&self, worktrees: &[BusyWorktree]) -> BTreeSet<PathBuf> {
        let moves = BTreeSet::from_iter(worktrees.iter().flat_map(|it| self.new_entries(it.git_dir.join("logs/HEAD"))));
        let rebased = moves.iter().filter_map(|entry| {
            let at = memchr::memmem::rfind(entry, b"(finish): returning to ")?;
            layout::parse_pointer(&entry[at..], "(finish): returning to ").map(PathBuf::from)
        });
        let logs = self.common_dir.join("logs");
        let directories = self.present.directories.iter().map(|(path, entries)| (Path::new(path), entries));
        let of_branches = directories
            .filter(|(path, _)| path.strip_prefix(&logs).is_ok_and(|it| it.starts_with("refs/heads")))
            .flat_map(|(path, entries)| entries.iter().map(|entry| path.join(&entry.name)));
        let moved = of_branches.filter(|log| !self.new_entries(log).is_disjoint(&moves));
        let moved = moved.filter_map(|log| log.strip_prefix(&logs).ok().map(PathBuf::from));
        let current = worktrees.iter().filter_map(|it| branch_in(&self.now(it.git_dir.join("HEAD"))));
        current.chain(rebased).chain(moved).collect()
    }

    /// The present log of stashes, on top of those that only the snapshot has. Unset if it has no such.
    fn with_dropped_stashes(&self) -> Option<Vec<u8>> {
        let (now, then) = (self.now(STASH_LOG), self.then(STASH_LOG));
        let kept = BTreeSet::from_iter(reflog(&now));
        let dropped = Vec::from_iter(reflog(&then).filter(|entry| !kept.contains(entry)));
        let id = |entry: &[u8]| Vec::from_iter(entry.iter().copied().take_while(|&byte| byte != b' '));
        let (mut log, mut previous) = (Vec::new(), vec![b'0'; id(dropped.first()?).len()]);
        for entry in dropped.into_iter().chain(reflog(&now)) {
            log.extend([&previous[..], b" ", entry, b"\n"].concat());
            previous = id(entry);
        }
        Some(log)
    }
}

/// Each line less its first ID, which git rewrites when it drops the line before.
fn reflog(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|&byte| byte == b'\n').filter_map(|line| line.splitn(2, |&byte| byte == b' ').nth(1))
}

fn branch_in(head: &[u8]) -> Option<PathBuf> {
    layout::parse_pointer(head, "ref: ").filter(|it| it.starts_with("refs/heads")).map(PathBuf::from)
}

fn parse_packed(text: &[u8]) -> PackedRefs {
    let entry = |line: &[u8]| {
        let (object, name) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
        let name = Path::new(OsStr::from_bytes(&name[1..]));
        name.components().all(|part| matches!(part, Component::Normal(_))).then(|| (name.into(), object.into()))
    };
    text.split(|&byte| byte == b'\n').filter_map(entry).collect()
}
