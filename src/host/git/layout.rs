//! The small files that tie worktrees and git directories together. What they claim is not checked here.
//!
//! One that cannot be read claims nothing: it earns no grant, and the quarantine does not count it as harmless.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::{config, file};
use crate::host::paths::{FileKind, Resolved, Resolver};

const MAX_POINTER_BYTES: u64 = 8192;

/// How many directories deep a submodule's name may be.
const MAX_NAME_DEPTH: usize = 16;

/// Where in a git directory others lie, and how deep.
const INNER: [(&str, usize); 2] = [("worktrees", 1), ("modules", MAX_NAME_DEPTH)];

/// The path in a pointer file, behind `prefix`.
pub fn parse_pointer<'a>(text: &'a [u8], prefix: &str) -> Option<&'a Path> {
    let mut path = text.strip_prefix(prefix.as_bytes())?;
    while let [rest @ .., b'\n' | b'\r'] = path {
        path = rest;
    }
    (!path.is_empty() && !path.contains(&0)).then(|| Path::new(OsStr::from_bytes(path)))
}

pub fn read_pointer(file: &Path) -> std::io::Result<Vec<u8>> {
    file::read(file, MAX_POINTER_BYTES)
}

fn pointer(file: &Path, prefix: &str, base: &Path) -> Option<PathBuf> {
    Some(base.join(parse_pointer(&read_pointer(file).ok()?, prefix)?))
}

/// The git directory that the pointer file `dot_git` names.
pub fn pointer_target(dot_git: &Path) -> Option<PathBuf> {
    pointer(dot_git, "gitdir: ", dot_git.parent()?)
}

/// Where the `.git` of `worktree` leads, be it a directory, a link or a pointer.
pub fn claimed_git_dir(worktree: &Path, paths: &Resolver) -> Option<Resolved> {
    let dot_git = paths.resolve(&worktree.join(".git"));
    match dot_git.kind {
        FileKind::Directory => Some(dot_git),
        FileKind::File => Some(paths.resolve(&pointer(&dot_git.path, "gitdir: ", worktree)?)),
        _ => None,
    }
}

/// Where a linked worktree's git directory says that the config, the hooks and the objects are.
pub fn claimed_common_dir(git_dir: &Path) -> Option<PathBuf> {
    pointer(&git_dir.join("commondir"), "", git_dir)
}

/// The worktree that a directory under `worktrees/` names.
pub fn linked_worktree(git_dir: &Path) -> Option<PathBuf> {
    let dot_git = pointer(&git_dir.join("gitdir"), "", git_dir)?;
    dot_git.parent().filter(|_| dot_git.ends_with(".git")).map(PathBuf::from)
}

/// The worktree that `core.worktree` names, as in a submodule. Git takes it from no included file.
pub fn configured_worktree(git_dir: &Path) -> Option<PathBuf> {
    let named =
        |name| config::last(&config::read(&git_dir.join(name))?, "core.worktree").map(|path| git_dir.join(path));
    named("config.worktree").or_else(|| named("config"))
}

/// The worktree whose own git directory is `common_dir`.
pub fn main_worktree(common_dir: &Path) -> Option<PathBuf> {
    let beside = || common_dir.parent().filter(|_| common_dir.ends_with(".git")).map(PathBuf::from);
    configured_worktree(common_dir).or_else(beside)
}

/// The file that lists the object directories which a repository borrows from.
pub fn alternates_file(common_dir: &Path) -> PathBuf {
    common_dir.join("objects/info/alternates")
}

/// The directories that it lists, as after `git clone --shared`.
pub fn alternates(common_dir: &Path) -> Vec<PathBuf> {
    let text = read_pointer(&alternates_file(common_dir)).unwrap_or_default();
    let lines = text.split(|&byte| byte == b'\n').filter(|line| !line.starts_with(b"#"));
    lines.filter_map(|line| Some(common_dir.join("objects").join(parse_pointer(line, "")?))).collect()
}

/// Whether git would take `directory` for a git directory.
pub fn is_git_dir(directory: &Path) -> bool {
    let has = |name| directory.join(name).symlink_metadata().is_ok();
    has("HEAD") && (has("objects") && has("refs") || has("commondir"))
}

/// The git directories of linked worktrees and submodules that lie in `git_dir`, and any link that stands in for one.
pub fn inner_git_dirs(git_dir: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for (name, depth) in INNER {
        let directory = git_dir.join(name);
        match directory.symlink_metadata() {
            Ok(meta) if meta.is_symlink() => found.push(directory),
            Ok(meta) if meta.is_dir() => collect_git_dirs(&directory, depth, &mut found),
            _ => {}
        }
    }
    found
}

/// Whether `inner_git_dirs` may look into `directory`, which is relative to the git directory.
pub fn may_hold_git_dirs(directory: &Path) -> bool {
    INNER.iter().any(|(name, _)| directory.starts_with(name))
}

fn collect_git_dirs(directory: &Path, depth: usize, found: &mut Vec<PathBuf>) {
    for (child, kind) in file::children(directory) {
        if kind.is_dir() && depth > 1 && !is_git_dir(&child) {
            collect_git_dirs(&child, depth - 1, found);
        } else if kind.is_dir() || kind.is_symlink() {
            found.push(child);
        }
    }
}
