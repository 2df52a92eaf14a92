//! The layout of a git repository, read without running git.
//!
//! An earlier run may have written any of these files, so none is believed on its own word.

pub mod config;
pub mod file;
pub mod index;
pub mod layout;
pub mod objects;
pub mod packs;
pub mod refs;
pub mod remotes;
pub mod shell;
mod wildcard;

use std::fs::DirEntry;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::paths::{FileKind, Resolver};
use crate::error::{Context, Result};
use crate::text::shown;
use index::Index;

/// All paths are resolved.
#[derive(Clone, Debug)]
pub struct Repository {
    pub worktree: PathBuf,
    /// Unset if `.git` is a pointer to a directory that does not point back.
    pub git_dir: Option<PathBuf>,
    pub common_dir: Option<PathBuf>,
}

impl Repository {
    /// The repository whose worktree holds the resolved path `directory`.
    pub fn enclosing(directory: &Path, paths: &Resolver) -> Option<Self> {
        // Anyone can leave a `.git` in a directory such as /tmp.
        let is_shared = |dir: &Path| dir.metadata().is_ok_and(|meta| meta.mode() & 0o1002 == 0o1002);
        let found = directory.ancestors().find_map(|dir| Self::at(dir, paths))?;
        (found.worktree == directory || !is_shared(&found.worktree)).then_some(found)
    }

    /// The repository whose worktree is the resolved path `worktree`. A broken `.git` counts too: otherwise a run
    /// could break it, and so give the next run the repository further up.
    pub fn at(worktree: &Path, paths: &Resolver) -> Option<Self> {
        let dot_git = paths.resolve(&worktree.join(".git"));
        let dirs = match dot_git.kind {
            FileKind::Missing | FileKind::Unreachable if dot_git.links.is_empty() => return None,
            FileKind::Directory if dot_git.links.is_empty() => Some((dot_git.path.clone(), dot_git.path)),
            _ => layout::claimed_git_dir(worktree, paths).and_then(|claimed| verified(worktree, claimed.path, paths)),
        };
        let (git_dir, common_dir) = dirs.unzip();
        Some(Self { worktree: worktree.into(), git_dir, common_dir })
    }

    /// As `at`, but any pointer is believed. That is good for a refusal, and never for a grant.
    pub fn as_claimed(worktree: &Path, paths: &Resolver) -> Option<Self> {
        let found = Self::at(worktree, paths)?;
        let claimed = found.git_dir.is_none().then(|| layout::claimed_git_dir(worktree, paths)).flatten();
        let Some(git_dir) = claimed.map(|claimed| claimed.path) else { return Some(found) };
        let common_dir = layout::claimed_common_dir(&git_dir).map_or(git_dir.clone(), |dir| paths.resolve(&dir).path);
        Some(Self { git_dir: Some(git_dir), common_dir: Some(common_dir), ..found })
    }

    /// Where the repository says that its other worktrees are, the main one included. Resolved; they may be gone.
    /// A run can add to this list, so it is no ground for a grant.
    pub fn other_worktrees(&self, paths: &Resolver) -> Vec<PathBuf> {
        let Some(common_dir) = &self.common_dir else { return Vec::new() };
        let main = layout::main_worktree(common_dir);
        let linked = file::children(&common_dir.join("worktrees")).filter_map(|(dir, _)| layout::linked_worktree(&dir));
        let mut worktrees: Vec<_> = main.into_iter().chain(linked).map(|path| paths.resolve(&path).path).collect();
        worktrees.retain(|worktree| *worktree != self.worktree);
        worktrees.sort();
        worktrees.dedup();
        worktrees
    }

    /// Fails if `other_worktrees` would miss one, because a run or the user has locked its record.
    pub fn check_worktree_records(&self) -> Result<()> {
        let Some(records) = self.common_dir.as_ref().map(|dir| dir.join("worktrees")) else { return Ok(()) };
        let is_absent =
            |error: &io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory);
        let readable =
            |result: io::Result<()>| result.or_else(|error| if is_absent(&error) { Ok(()) } else { Err(error) });
        let read =
            |record: io::Result<DirEntry>| readable(layout::read_pointer(&record?.path().join("gitdir")).map(drop));
        readable(records.read_dir().and_then(|mut records| records.try_for_each(read)))
            .with_context(|| format!("cannot find the other worktrees in {}", shown(&records)))
    }

    /// The other linked worktrees that exist and point here.
    pub fn linked_worktrees(&self, paths: &Resolver) -> impl Iterator<Item = PathBuf> {
        let git_dirs = self.common_dir.iter().flat_map(|common_dir| file::children(&common_dir.join("worktrees")));
        git_dirs.filter(|(git_dir, _)| Some(git_dir) != self.git_dir.as_ref()).filter_map(move |(git_dir, _)| {
            let worktree = layout::linked_worktree(&git_dir)?;
            let target = layout::pointer_target(&worktree.join(".git"))?;
            (paths.resolve(&target).path == git_dir).then_some(worktree)
        })
    }

    /// The paths that this worktree tracks. Empty if there is no index yet, or no git directory.
    pub fn index(&self) -> Result<Index> {
        self.git_dir.as_deref().map_or(Ok(Index::default()), Index::read)
    }

    /// The submodules that are checked out, at any depth, each before its own.
    pub fn submodules(&self, paths: &Resolver) -> Result<Vec<Self>> {
        let mut found = Vec::new();
        for gitlink in self.index()?.gitlinks() {
            let place = paths.resolve(&self.worktree.join(gitlink));
            let is_below =
                place.links.is_empty() && place.path != self.worktree && place.path.starts_with(&self.worktree);
            if let Some(submodule) = is_below.then(|| Self::at(&place.path, paths)).flatten() {
                let inner = submodule.submodules(paths)?;
                found.push(submodule);
                found.extend(inner);
            }
        }
        Ok(found)
    }
}

/// The git directory and the common directory, if `git_dir` names `worktree` as its own.
fn verified(worktree: &Path, git_dir: PathBuf, paths: &Resolver) -> Option<(PathBuf, PathBuf)> {
    // A `.git` under another name, such as `.bare`.
    if git_dir.parent() == Some(worktree) && layout::claimed_common_dir(&git_dir).is_none() {
        return layout::is_git_dir(&git_dir).then(|| (git_dir.clone(), git_dir));
    }
    let (back, common_dir) = match layout::linked_worktree(&git_dir) {
        // The place decides which repository this is. A `commondir` file could name any.
        Some(back) => (back, git_dir.parent().filter(|dir| dir.ends_with("worktrees"))?.parent()?.to_owned()),
        None => (layout::configured_worktree(&git_dir)?, git_dir.clone()),
    };
    let back = paths.resolve(&back);
    let points_back = back.path == worktree && !back.links.iter().any(|link| link.path.starts_with(worktree));
    // What lies in the worktree can vouch for nothing outside it.
    let vouches = !git_dir.starts_with(worktree) || common_dir.starts_with(worktree);
    (points_back && vouches && layout::is_git_dir(&common_dir)).then_some((git_dir, common_dir))
}
