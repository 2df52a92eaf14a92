//! A repository's other worktrees share its git directory. Work that was done in them since a snapshot is not the
//! command's, so an undo leaves their state and their branches alone. So it does new objects, branches, tags and
//! stashes, which may be theirs.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::differences::{Difference, is_dir};
use super::listing::{Listing, Node};
use super::store::Store;
use crate::host::git::{file, layout};
use crate::host::paths::Resolver;
use crate::sys::files::Dir;

/// What all worktrees share at the top of a git directory. The rest there is the main worktree's own.
const SHARED: &str = "objects refs logs packed-refs reftable config hooks info worktrees shallow lfs rr-cache \
    branches remotes description";

const PACKED: &str = "packed-refs";
const STASH: &str = "refs/stash";
const STASH_LOG: &str = "logs/refs/stash";

const LARGEST_PACKED_REFS: u64 = 1 << 30;

/// By name, as in `refs/heads/main`, with the ID of the object.
type PackedRefs = BTreeMap<PathBuf, Vec<u8>>;

/// What an undo leaves alone.
#[derive(Default)]
pub struct OthersWork {
    pub busy: Vec<BusyWorktree>,
    common_dir: PathBuf,
    has_stash_grown: bool,
    /// The snapshot's. A file for one of these is no new ref.
    packed_then: PackedRefs,
    /// Those to keep that only `packed-refs` has.
    to_unpack: PackedRefs,
}

/// A worktree that the snapshot does not hold, in which someone has worked.
pub struct BusyWorktree {
    pub worktree: PathBuf,
    git_dir: PathBuf,
    /// If it exists.
    branch: Option<PathBuf>,
}

impl OthersWork {
    pub fn find(store: &Store, present: &Listing, target: &Listing) -> Self {
        let outside = target.roots().find(|root| *root != store.workspace);
        let common_dir = outside.map_or_else(|| store.workspace.join(".git"), PathBuf::from);
        let worktrees = busy_worktrees(&common_dir, outside, present, target);
        if worktrees.is_empty() {
            return Self::default();
        }
        let file_in = |listing: &Listing, name: &Path| match listing.get(&common_dir.join(name)) {
            Some(Node::File(file)) => Some((file.stamp.size, file.digest)),
            _ => None,
        };
        let packed_now = parse_packed(file::read(&common_dir.join(PACKED), LARGEST_PACKED_REFS).ok());
        let packed_then = parse_packed(file_in(target, PACKED.as_ref()).and_then(|(_, it)| store.pool.read(&it)));
        let exists = |name: &Path| file_in(present, name).is_some() || packed_now.contains_key(name);
        let with_branch = |(worktree, git_dir): (PathBuf, PathBuf)| {
            let head = layout::read_pointer(&git_dir.join("HEAD")).unwrap_or_default();
            let branch = layout::parse_pointer(&head, "ref: ").filter(|it| it.starts_with("refs/heads") && exists(it));
            BusyWorktree { branch: branch.map(PathBuf::from), worktree, git_dir }
        };
        let busy = worktrees.into_iter().map(with_branch).collect();
        let log_size = |listing| file_in(listing, STASH_LOG.as_ref()).map_or(0, |(size, _)| size);
        let has_stash_grown = exists(STASH.as_ref()) && log_size(present) > log_size(target);
        let mut work = Self { busy, common_dir: common_dir.clone(), has_stash_grown, packed_then, ..Self::default() };
        let is_kept =
            |name: &Path| file_in(present, name).is_none() && work.has_ref(name, file_in(target, name).is_some());
        work.to_unpack = packed_now.into_iter().filter(|(name, _)| is_kept(name)).collect();
        work
    }

    pub fn holds(&self, change: &Difference) -> bool {
        let Some(path) = change.path.strip_prefix(&self.common_dir).ok().filter(|_| !self.busy.is_empty()) else {
            return false;
        };
        let is_own = |BusyWorktree { git_dir, .. }: &BusyWorktree| match *git_dir == self.common_dir {
            true => {
                path == Path::new("logs/HEAD")
                    || !path.as_os_str().is_empty() && !SHARED.split(' ').any(|it| path.starts_with(it))
            }
            false => change.path.starts_with(git_dir),
        };
        let holds_objects =
            change.is_object_file() || path.iter().any(|name| name == "objects") && is_dir(change.present);
        self.busy.iter().any(is_own)
            || self.has_ref(path.strip_prefix("logs").unwrap_or(path), change.target.is_some())
            || change.target.is_none() && holds_objects
    }

    fn has_ref(&self, name: &Path, had_a_file: bool) -> bool {
        let is_new = !had_a_file && !self.packed_then.contains_key(name);
        is_new && (name.starts_with("refs/heads") || name.starts_with("refs/tags"))
            || self.has_stash_grown && name == Path::new(STASH)
            || self.busy.iter().any(|worktree| worktree.branch.as_deref() == Some(name))
    }

    /// Gives each packed ref a file of its own, which outlasts the return of the old `packed-refs`.
    pub fn unpack_refs(&self) -> io::Result<()> {
        self.to_unpack.iter().try_for_each(|(name, object)| {
            let dir = Dir::open(&self.common_dir)?.make_dirs(name.parent().unwrap_or(name), 0o777)?;
            dir.replace(name.file_name().unwrap_or_default(), 0o666, |file| {
                file.write_all(&[object, &b"\n"[..]].concat())
            })
        })
    }
}

/// Each with its git directory. `outside` is the common directory, if the workspace does not hold it.
fn busy_worktrees(
    common_dir: &Path,
    outside: Option<&Path>,
    present: &Listing,
    target: &Listing,
) -> Vec<(PathBuf, PathBuf)> {
    let paths = Resolver::default();
    let main = outside.and_then(layout::main_worktree).map(|worktree| (worktree, common_dir.into()));
    let records = common_dir.join("worktrees");
    let linked = present.entries(&records).iter().map(|entry| records.join(&entry.name)).filter_map(|git_dir| {
        let worktree = layout::linked_worktree(&git_dir)?;
        let points_back = paths.resolve(&layout::pointer_target(&worktree.join(".git"))?).path == git_dir;
        points_back.then_some((worktree, git_dir))
    });
    let others = main.into_iter().chain(linked).map(|(worktree, git_dir)| (paths.resolve(&worktree).path, git_dir));
    others.filter(|(worktree, dir)| !is_dir(present.get(worktree)) && has_moved(dir, present, target)).collect()
}

fn has_moved(git_dir: &Path, present: &Listing, target: &Listing) -> bool {
    let versions = |name| {
        [present, target].map(|listing| match listing.get(&git_dir.join(name)) {
            Some(Node::File(file)) => Some((file.stamp.size, file.digest)),
            _ => None,
        })
    };
    let differs = |name| matches!(versions(name), [now @ Some(_), then] if now != then);
    // A `gc` anywhere may shorten the log.
    let [log_now, log_then] = versions("logs/HEAD").map(|log| log.map_or(0, |(size, _)| size));
    versions("HEAD")[0].is_some() && (differs("HEAD") || differs("index") || log_now > log_then)
}

fn parse_packed(text: Option<Vec<u8>>) -> PackedRefs {
    let entry = |line: &[u8]| {
        let (object, name) = line.split_at(line.iter().position(|&byte| byte == b' ')?);
        let name = Path::new(OsStr::from_bytes(&name[1..]));
        name.components().all(|part| matches!(part, Component::Normal(_))).then(|| (name.into(), object.into()))
    };
    text.unwrap_or_default().split(|&byte| byte == b'\n').filter_map(entry).collect()
}
