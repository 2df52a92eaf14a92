//! Finds what the command changed in a copy. It reads only the files whose stamps have moved.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use super::baseline::{Baseline, BaselineEntry, Digest};
use super::store::StoredCopy;
use crate::error::{Context, Result};
use crate::sys::files::{Dir, Stat, Type, digest, in_parallel};
use crate::text::shown;

/// A directory with a longer path is not entered, so that every path fits in one system call.
const LONGEST_PATH: usize = 3800;

/// A larger original is not read just to tell, later, whether the host has changed it or only touched it.
const LARGEST_REMEMBERED: u64 = 16 << 20;

pub struct Change {
    /// Relative to the workspace.
    pub path: PathBuf,
    /// Unset if the command made the path.
    pub before: Option<BaselineEntry>,
    /// Unset if the command removed it.
    pub after: Option<Stat>,
    /// Whether it was not looked into, and so cannot come back: a new `.git`, or a directory that lies too deep.
    pub is_opaque: bool,
}

impl Change {
    pub fn kinds(&self) -> (Option<Type>, Option<Type>) {
        (self.before.map(|entry| entry.kind()), self.after.map(|stat| stat.kind()))
    }
}

/// The changes, each directory before what is in it. `baseline` learns the digests of the originals, from the host's
/// files, where those are still as they were.
pub fn find(stored: &StoredCopy, tree: &Dir, baseline: &mut Baseline) -> Result<Vec<Change>> {
    let apart: HashSet<_> = stored.record.apart.iter().map(Path::new).collect();
    let step = |path: &Path| format!("cannot read {}", shown(stored.slot.tree_path().join(path)));
    let present = in_parallel(vec![PathBuf::new()], |path, more, present| {
        look(tree, &path, &apart, more, present).with_context(|| step(&path))
    })?;

    let mut unseen: HashSet<_> = baseline.keys().map(|path| path.as_os_str()).collect();
    let mut touched = Vec::new();
    for (path, stat, is_opaque) in present {
        let before = baseline.get(path.as_os_str()).copied();
        unseen.remove(path.as_os_str());
        let is_untouched =
            |before: BaselineEntry| before.mode == stat.mode && (stat.is_dir() || before.copy == stat.stamp());
        if is_opaque || !before.is_some_and(is_untouched) {
            touched.push(Change { path, before, after: Some(stat), is_opaque });
        }
    }
    // What lies in a directory that was not entered is not known to be gone.
    let unentered: Vec<_> =
        touched.iter().filter(|it| it.is_opaque && it.before.is_some()).map(|it| it.path.clone()).collect();
    for path in unseen.into_iter().filter(|path| !unentered.iter().any(|above| Path::new(path).starts_with(above))) {
        touched.push(Change { path: path.into(), before: baseline.get(path).copied(), after: None, is_opaque: false });
    }

    let workspace = stored.workspace().ok();
    let judged = in_parallel(touched, |mut change, _, judged| {
        let differs = judge(&mut change, tree, workspace.as_ref()).with_context(|| step(&change.path))?;
        judged.push((change, differs));
        Ok(())
    })?;
    let mut changes = Vec::new();
    for (change, differs) in judged {
        baseline.extend(change.before.map(|entry| (change.path.clone().into(), entry)));
        changes.extend(differs.then_some(change));
    }
    changes.sort_unstable_by(|a, b| a.path.cmp(&b.path));
    Ok(changes)
}

/// The changes that a person would name: a new or removed directory goes without saying if anything in it is listed.
pub fn worth_naming<T: AsRef<Change>>(changes: &[T]) -> impl Iterator<Item = &T> {
    changes.iter().enumerate().filter_map(|(index, item)| {
        let (change, next) = (item.as_ref(), changes.get(index + 1).map(AsRef::as_ref));
        let comes_or_goes = matches!(change.kinds(), (None, Some(Type::Directory)) | (Some(Type::Directory), None));
        (!comes_or_goes || !next.is_some_and(|next| next.path.starts_with(&change.path))).then_some(item)
    })
}

impl AsRef<Change> for Change {
    fn as_ref(&self) -> &Self {
        self
    }
}

fn look(
    tree: &Dir,
    directory: &Path,
    apart: &HashSet<&Path>,
    more: &mut Vec<PathBuf>,
    present: &mut Vec<(PathBuf, Stat, bool)>,
) -> io::Result<()> {
    let dir = tree.dir(directory)?;
    for (name, kind) in dir.entries()? {
        let path = directory.join(&name);
        // A socket or a FIFO means nothing without the process that made it.
        if kind == Type::Special || apart.contains(path.as_path()) {
            continue;
        }
        let stat = dir.open_up(&name, if kind == Type::Directory { 0o500 } else { 0o400 })?;
        let is_opaque = name.eq_ignore_ascii_case(".git") || stat.is_dir() && path.as_os_str().len() > LONGEST_PATH;
        if stat.is_dir() && !is_opaque {
            more.push(path.clone());
        }
        present.push((path, stat, is_opaque));
    }
    Ok(())
}

/// Whether a touched path really differs from its original.
fn judge(change: &mut Change, tree: &Dir, workspace: Option<&Dir>) -> io::Result<bool> {
    let Some(before) = change.before.as_mut().filter(|before| before.kind() != Type::Directory) else {
        return Ok(true);
    };
    let looks_alike = change.after.is_some_and(|after| after.mode == before.mode && after.size == before.copy.size);
    if before.digest.is_none() && (looks_alike || before.host.size <= LARGEST_REMEMBERED) {
        before.digest = workspace.and_then(|workspace| original_digest(workspace, &change.path, before));
    }
    match before.digest {
        Some(original) if looks_alike => Ok(digest(tree, &change.path, before.kind())? != original),
        _ => Ok(true),
    }
}

fn original_digest(workspace: &Dir, path: &Path, entry: &BaselineEntry) -> Option<Digest> {
    let digest = digest(workspace, path, entry.kind()).ok()?;
    // Looked at after the reading, so that a write during it shows.
    (workspace.find(path).ok()??.stamp() == entry.host).then_some(digest)
}
