//! Whether a repository held a version before any sandboxed command could have put it there.

use std::collections::{HashMap, VecDeque};
use std::path::{Path, PathBuf};

use super::held::HeldChange;
use super::ledger::{self, Author, Ledger};
use crate::guard::version::Version;
use crate::host::git::index::Index;
use crate::host::git::objects::{Commit, ObjectId, Objects, TreeEntry};
use crate::plan::quarantine::KnownRepository;
use crate::sys::files::Stamp;
use crate::text::hexadecimal;

/// No version counts that only commits past these hold.
const MAX_COMMITS: usize = 200_000;

pub struct History<'a> {
    pub repository: &'a KnownRepository,
    pub ledger: Ledger,
    /// What the user's commits have had at a path.
    versions: HashMap<PathBuf, Vec<TreeEntry>>,
    /// Whether the index tracks a path, as of that stamp.
    tracked: HashMap<PathBuf, (Option<Stamp>, bool)>,
}

struct Walk {
    objects: Objects,
    commits: HashMap<ObjectId, Option<Commit>>,
    /// With whether the commit is older than every command's.
    users: Vec<(ObjectId, bool)>,
}

impl<'a> History<'a> {
    pub fn new(repository: &'a KnownRepository, ledger: Ledger) -> Self {
        Self { repository, ledger, versions: HashMap::new(), tracked: HashMap::new() }
    }

    /// `path` is relative to the worktree. A link never counts, since the command may have written what it leads to.
    pub fn holds(&mut self, path: &Path, version: &Version) -> bool {
        if !matches!(version, Version::File { .. }) {
            return false;
        }
        if !self.versions.contains_key(path) {
            self.versions.insert(path.into(), Walk::of(&self.ledger.place(), &self.ledger.text).versions(path));
        }
        // As `core.autocrlf` and `eol` check it out.
        let lines = version.bytes().split_inclusive(|&byte| byte == b'\n');
        let with_newlines = lines.flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |it| [it, b"\n"]));
        let contents = [version.bytes(), &with_newlines.collect::<Vec<_>>().concat()];
        let is_it = |entry: &TreeEntry| contents.iter().any(|content| entry.id.names("blob", content));
        self.versions[path].iter().any(|entry| entry.mode == version.git_mode() && is_it(entry))
    }

    /// The paths of those `changes` whose version the index has.
    pub fn staged<'c>(&self, changes: &[&'c HeldChange]) -> Vec<&'c Path> {
        let KnownRepository { worktree, git_dir, common_dir } = self.repository;
        let git_dir = git_dir.strip_prefix(common_dir).ok().filter(|_| !changes.is_empty());
        let Some(Ok(index)) = git_dir.map(|it| Index::read(&self.ledger.place().join(it))) else { return Vec::new() };
        let is_staged = |change: &HeldChange| {
            let object = hexadecimal(index.object(change.path.strip_prefix(worktree).ok()?)?);
            Some(ObjectId::parse(object.as_bytes())?.names("blob", change.held.bytes()))
        };
        changes.iter().filter(|it| is_staged(it) == Some(true)).map(|it| it.path.as_path()).collect()
    }

    /// An index that cannot be read tracks everything.
    pub fn tracks(&mut self, path: &Path) -> bool {
        let Ok(git_dir) = self.repository.git_dir.strip_prefix(&self.repository.common_dir) else { return true };
        let stamp = self.ledger.common_dir.find(git_dir.join("index")).ok().flatten().map(|stat| stat.stamp());
        if self.tracked.get(path).is_none_or(|(known, _)| *known != stamp) {
            let is_tracked =
                Index::read(&self.ledger.place().join(git_dir)).ok().is_none_or(|index| index.tracks(path));
            self.tracked.insert(path.into(), (stamp, is_tracked));
        }
        self.tracked[path].1
    }
}

impl Walk {
    /// A commit belongs to the author of the first tip that leads to it.
    fn of(common_dir: &Path, ledger: &[u8]) -> Self {
        let mut walk = Self { objects: Objects::open(common_dir), commits: HashMap::new(), users: Vec::new() };
        let (tips, mut is_first) = (Vec::from_iter(ledger::tips(ledger)), true);
        let last_of_users = tips.iter().rposition(|(_, author)| *author == Author::User).map_or(0, |at| at + 1);
        for group in tips[..last_of_users].chunk_by(|a, b| a.1 == b.1) {
            let is_users = group[0].1 == Author::User;
            let mut pending: VecDeque<_> = group.iter().map(|(tip, _)| tip.clone()).collect();
            while let Some(id) = pending.pop_front() {
                if walk.commits.len() == MAX_COMMITS {
                    return walk;
                } else if !walk.commits.contains_key(&id) {
                    let commit = walk.objects.commit(&id);
                    pending.extend(commit.iter().flat_map(|commit| commit.parents.clone()));
                    walk.users.extend(is_users.then(|| (id.clone(), is_first)));
                    walk.commits.insert(id, commit);
                }
            }
            is_first = false;
        }
        walk
    }

    /// A commit on top of a command's holds what that wrote, so a later one counts only for what it changes.
    fn versions(self, path: &Path) -> Vec<TreeEntry> {
        let Self { mut objects, commits, users } = self;
        let mut by_tree = HashMap::new();
        let mut entry = |id: &ObjectId| {
            let tree = commits.get(id)?.as_ref()?.tree.as_ref()?;
            by_tree.entry(tree).or_insert_with(|| objects.entry(tree, path)).clone()
        };
        let mut versions = Vec::new();
        for (id, is_first) in &users {
            let Some(found) = entry(id).flatten().filter(|found| !versions.contains(found)) else { continue };
            let mut parents = commits[id].iter().flat_map(|commit| &commit.parents);
            if *is_first || parents.all(|parent| entry(parent).is_some_and(|old| old.as_ref() != Some(&found))) {
                versions.push(found);
            }
        }
        versions
    }
}
