//! A repository's other worktrees share its git directory. Work that was done in them since a snapshot is not the
//! command's, so an undo leaves their state and their branches alone. So it does new objects, branches, tags and
//! stashes, which may be theirs.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::differences::{Difference, is_dir};
use super::listing::{Listing, Node};
use crate::host::git::{file, layout};
use crate::host::paths::Resolver;
use crate::sys::files::Dir;

/// What all worktrees share at the top of a git directory. The rest there is the main worktree's own.
const SHARED: &str = "objects refs logs packed-refs reftable config hooks info worktrees shallow lfs rr-cache \
    branches remotes description";

const STASH: &str = "refs/stash";
const STASH_LOG: &str = "logs/refs/stash";

const LARGEST_PACKED_REFS: u64 = 1 << 30;

/// A worktree that the snapshot does not hold, in which someone has worked.
pub struct BusyWorktree {
    pub worktree: PathBuf,
    common_dir: PathBuf,
    git_dir: PathBuf,
    /// As in `refs/heads/main`, if it exists.
    branch: Option<PathBuf>,
    /// Its commit, if only `packed-refs` has it.
    packed: Option<Vec<u8>>,
    has_stash_grown: bool,
}

pub fn busy(workspace: &Path, present: &Listing, target: &Listing) -> Vec<BusyWorktree> {
    let paths = Resolver::default();
    let outside = target.roots().find(|root| *root != workspace);
    let common_dir = outside.map_or_else(|| workspace.join(".git"), PathBuf::from);
    let main = outside.and_then(layout::main_worktree).map(|worktree| (worktree, common_dir.clone()));
    let records = common_dir.join("worktrees");
    let linked = present.entries(&records).iter().map(|entry| records.join(&entry.name)).filter_map(|git_dir| {
        let worktree = layout::linked_worktree(&git_dir)?;
        let points_back = paths.resolve(&layout::pointer_target(&worktree.join(".git"))?).path == git_dir;
        points_back.then_some((worktree, git_dir))
    });
    let others = main.into_iter().chain(linked).map(|(worktree, git_dir)| (paths.resolve(&worktree).path, git_dir));
    let others = others.filter(|(worktree, dir)| !is_dir(present.get(worktree)) && has_moved(dir, present, target));
    others.map(|(worktree, git_dir)| BusyWorktree::new(worktree, git_dir, &common_dir, present, target)).collect()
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

impl BusyWorktree {
    fn new(worktree: PathBuf, git_dir: PathBuf, common_dir: &Path, present: &Listing, target: &Listing) -> Self {
        let head = layout::read_pointer(&git_dir.join("HEAD")).unwrap_or_default();
        let is_plain = |name: &&Path| name.components().all(|part| matches!(part, Component::Normal(_)));
        let named =
            layout::parse_pointer(&head, "ref: ").filter(|name| name.starts_with("refs/heads")).filter(is_plain);
        let is_loose = named.is_some_and(|name| matches!(present.get(&common_dir.join(name)), Some(Node::File(_))));
        let packed = named.filter(|_| !is_loose).and_then(|name| packed_commit(common_dir, name.as_os_str()));
        let branch = named.filter(|_| is_loose || packed.is_some()).map(PathBuf::from);
        let size = |listing: &Listing, name| match listing.get(&common_dir.join(name)) {
            Some(Node::File(file)) => file.stamp.size,
            _ => 0,
        };
        let has_stash_grown = size(present, STASH) > 0 && size(present, STASH_LOG) > size(target, STASH_LOG);
        Self { worktree, common_dir: common_dir.into(), git_dir, branch, packed, has_stash_grown }
    }

    pub fn spares(&self, change: &Difference) -> bool {
        let Ok(path) = change.path.strip_prefix(&self.common_dir) else { return false };
        let is_own = match self.git_dir == self.common_dir {
            true => {
                path == Path::new("logs/HEAD")
                    || !path.as_os_str().is_empty() && !SHARED.split(' ').any(|it| path.starts_with(it))
            }
            false => change.path.starts_with(&self.git_dir),
        };
        let name = path.strip_prefix("logs").unwrap_or(path);
        let is_branch = self.branch.as_deref() == Some(name);
        let is_named = name.starts_with("refs/heads") || name.starts_with("refs/tags");
        let is_stash = self.has_stash_grown && name == Path::new(STASH);
        let holds_objects =
            change.is_object_file() || path.iter().any(|name| name == "objects") && is_dir(change.present);
        is_own || is_branch || is_stash || change.target.is_none() && (holds_objects || is_named)
    }

    /// Gives a packed branch a file of its own, which outlasts the return of the old `packed-refs`.
    pub fn unpack_branch(&self) -> io::Result<()> {
        let Some((branch, commit)) = self.branch.as_ref().zip(self.packed.as_ref()) else { return Ok(()) };
        let dir = Dir::open(&self.common_dir)?.make_dirs(branch.parent().unwrap_or(branch), 0o777)?;
        dir.replace(branch.file_name().unwrap_or_default(), 0o666, |file| {
            file.write_all(&[commit, &b"\n"[..]].concat())
        })
    }
}

fn packed_commit(common_dir: &Path, name: &OsStr) -> Option<Vec<u8>> {
    let refs = file::read(&common_dir.join("packed-refs"), LARGEST_PACKED_REFS).ok()?;
    let mut lines = refs.split(|&byte| byte == b'\n');
    lines.find_map(|line| line.strip_suffix(name.as_bytes())?.strip_suffix(b" ")).map(Vec::from)
}
