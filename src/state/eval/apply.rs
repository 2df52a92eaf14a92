//! Writes a copy's changes into the workspace.
//!
//! Every new file is first written in full, under a temporary name near its place, so a full disk changes nothing.
//! Then come removals and renames, each of which leaves a path with its old content or its new. The copy stays until
//! all of it is on disk, so running again after a crash does the rest.

use std::collections::BTreeSet;
use std::fs::Permissions;
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::baseline::{self, BaselineEntry};
use super::journal::Journal;
use super::review::{ApplyStatus, Review, ReviewedChange, is_dir};
use super::store::StoredCopy;
use crate::error::{Error, Result};
use crate::sys::files::{Copier, Dir, Stamp, Stat, Type, copy_attributes, digest, in_parallel};
use crate::text::shown;

/// Writes what is `Ready`. The caller holds the copy's lock.
pub fn write(stored: &StoredCopy, review: &Review) -> Result<()> {
    let writing = ChangeWriter { stored, review };
    let ready: Vec<_> = review.items.iter().filter(|item| item.standing == ApplyStatus::Ready).collect();
    let (mut journal, mut steps, mut directories) = (Journal::default(), Vec::new(), BTreeSet::new());
    for item in ready {
        let (directory, stat) =
            writing.step(&item.change.path, || nearest_directory(&review.workspace, &item.change.path))?;
        let name = format!(".sandbox-run-{}-{}", stored.slot.id, steps.len());
        let staged = item.change.after.filter(|after| !after.is_dir()).map(|_| directory.join(name));
        journal.staged.extend(staged.clone().map(Into::into));
        if directories.insert(directory) && stat.permissions() & 0o700 != 0o700 {
            journal.opened.push((directory.into(), stat.permissions()));
        }
        steps.push((item, staged));
    }
    journal.begin(&stored.slot)?;
    let written = writing
        .stage(&journal, &steps)
        .map_err(|error| error.help("the workspace is unchanged and the copy is kept; mend that, and apply again"))
        .and_then(|()| {
            let committed = writing.commit(&steps);
            committed
                .map_err(|error| error.help("some changes are written and the copy is kept; apply again for the rest"))
        });
    let recovered = Journal::recover(&stored.slot, stored.workspace_path());
    written.and(recovered)?;
    directories.extend(steps.iter().filter(|(item, _)| is_dir(&item.change.after)).map(|(item, _)| &*item.change.path));
    writing.flush(directories.into_iter().collect())
}

/// For a copy that is kept: its later changes start from what both sides have now.
pub fn remember(stored: &StoredCopy) -> Result<()> {
    let Review { tree, items, .. } = Review::of(stored)?;
    let versions = |ReviewedChange { change, on_host, .. }| {
        let after = change.after.zip(on_host).map(|(copy, host)| {
            let digest = (!copy.is_dir()).then(|| digest(&tree, &change.path, copy.kind()).ok()).flatten();
            BaselineEntry { mode: copy.mode, host: host.stamp(), copy: copy.stamp(), digest }
        });
        [change.before, after].map(|version| (change.path.clone().into(), version))
    };
    let done = items.into_iter().filter(|item| item.standing == ApplyStatus::Done);
    baseline::add_applied(&stored.slot, done.flat_map(versions))
}

/// A change, and the temporary name of its new content.
type Step<'a> = (&'a ReviewedChange, Option<PathBuf>);

struct ChangeWriter<'a> {
    stored: &'a StoredCopy,
    review: &'a Review,
}

impl ChangeWriter<'_> {
    fn step<T>(&self, path: &Path, work: impl FnOnce() -> io::Result<T>) -> Result<T> {
        work().map_err(|cause| {
            Error::new(format!("cannot write {}: {cause}", shown(self.stored.workspace_path().join(path))))
        })
    }

    fn stage(&self, journal: &Journal, steps: &[Step]) -> Result<()> {
        let Review { workspace, tree, .. } = self.review;
        for (path, _) in &journal.opened {
            self.step(path.as_ref(), || {
                workspace.parent(path.as_ref()).and_then(|(dir, name)| dir.open_up(name, 0o700))
            })?;
        }
        let copier = Copier::default();
        let jobs: Vec<_> = steps.iter().filter_map(|(item, staged)| Some((*item, staged.as_deref()?))).collect();
        let files = in_parallel(jobs, |(ReviewedChange { change, on_host, .. }, staged), _, files| {
            self.step(&change.path, || {
                let ((from, name), (to, temporary)) = (tree.parent(&change.path)?, workspace.parent(staged)?);
                if change.kinds().1 == Some(Type::Link) {
                    to.make_link(temporary, &from.link_text(name)?)?;
                } else {
                    let ((source, stat), target) = (from.file(name)?, to.create(temporary, 0o600)?);
                    copier.copy(&source, &stat, &target)?;
                    if on_host.is_some_and(|old| old.kind() == Type::File) {
                        workspace.file(&change.path).iter().try_for_each(|(old, _)| copy_attributes(old, &target))?;
                    }
                    target.set_permissions(Permissions::from_mode(stat.permissions()))?;
                    files.push(staged);
                }
                on_host.map_or_else(|| to.adopt(temporary), |old| to.hand_over(temporary, old.owner))
            })
        })?;
        self.flush(files)
    }

    fn commit(&self, steps: &[Step]) -> Result<()> {
        let workspace = &self.review.workspace;
        let makes_way =
            |item: &ReviewedChange| item.change.after.is_none() || is_dir(&item.on_host) != is_dir(&item.change.after);
        for (item, _) in steps.iter().rev().filter(|(item, _)| item.on_host.is_some() && makes_way(item)) {
            self.step(&item.change.path, || {
                let (dir, name) = workspace.parent(&item.change.path)?;
                expect(&dir, name.as_ref(), item.on_host)?;
                if is_dir(&item.on_host) { dir.remove_dir(name) } else { dir.unlink(name) }
            })?;
        }
        for (item, staged) in steps {
            let Some(after) = item.change.after else { continue };
            self.step(&item.change.path, || {
                let (dir, name) = workspace.parent(&item.change.path)?;
                if let Some(staged) = staged {
                    expect(&dir, name.as_ref(), item.on_host.filter(|_| !makes_way(item)))?;
                    let (from, temporary) = workspace.parent(staged)?;
                    from.rename(temporary, &dir, name)?;
                } else if dir.make_dir(name, after.permissions() | 0o700)? {
                    dir.adopt(name)?;
                    dir.dir(name)?.set_own_permissions(after.permissions() | 0o700)?;
                }
                Ok(())
            })?;
        }
        // Last, since a directory may lose the permission that filling it needs.
        for (ReviewedChange { change, .. }, _) in steps.iter().rev() {
            if let Some(after) = change.after.filter(Stat::is_dir) {
                self.step(&change.path, || workspace.dir(&change.path)?.set_own_permissions(after.permissions()))?;
            }
        }
        Ok(())
    }

    fn flush(&self, paths: Vec<&Path>) -> Result<()> {
        self.step(Path::new(""), || self.review.workspace.flush_all(&paths))
    }
}

/// The deepest directory above `path` that exists.
fn nearest_directory<'a>(workspace: &Dir, path: &'a Path) -> io::Result<(&'a Path, Stat)> {
    for above in path.ancestors().skip(1) {
        if let Some(stat) = workspace.find(above)?.filter(Stat::is_dir) {
            return Ok((above, stat));
        }
    }
    Err(ErrorKind::NotFound.into())
}

/// Fails if the host has changed a file since the review.
fn expect(dir: &Dir, name: &Path, reviewed: Option<Stat>) -> io::Result<()> {
    // Replacing one name of a file moves the change time of its other names, and emptying a directory moves it all.
    let mark = |stat: Stat| (!stat.is_dir()).then(|| Stamp { changed: 0, ..stat.stamp() });
    if dir.find(name)?.map(mark) == reviewed.map(mark) { Ok(()) } else { Err(io::Error::other("it has just changed")) }
}
