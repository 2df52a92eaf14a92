//! Sets a copy's changes against the workspace as it is now.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use super::baseline;
use super::changes::{self, Change};
use super::store::StoredCopy;
use crate::error::{Context, Result};
use crate::sys::files::{Dir, Stat, Type, digest, in_parallel};
use crate::text::shown;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApplyStatus {
    /// The workspace has the original, so nothing is lost by writing over it.
    Ready,
    /// The workspace has the result already.
    Done,
    /// The workspace has something else.
    Conflict,
    /// The host would run it later, or the policy keeps the command from writing it.
    HeldBack,
}

pub struct ReviewedChange {
    pub change: Change,
    pub standing: ApplyStatus,
    /// What the workspace has at the path.
    pub on_host: Option<Stat>,
}

pub struct Review {
    pub workspace: Dir,
    pub tree: Dir,
    /// Each directory before what is in it.
    pub items: Vec<ReviewedChange>,
}

impl AsRef<Change> for ReviewedChange {
    fn as_ref(&self) -> &Change {
        &self.change
    }
}

impl Review {
    pub fn of(stored: &StoredCopy) -> Result<Self> {
        let (workspace, tree) = (stored.workspace()?, stored.slot.tree()?);
        let changes = changes::find(stored, &tree, &mut baseline::load(stored)?)?;
        let step = |path: &Path| format!("cannot read {}", shown(stored.workspace_path().join(path)));
        let mut items = in_parallel(changes, |change, _, items| {
            let (standing, on_host) = weigh(stored, &change, &workspace, &tree).with_context(|| step(&change.path))?;
            items.push(ReviewedChange { change, standing, on_host });
            Ok(())
        })?;
        items.sort_unstable_by(|a, b| a.change.path.cmp(&b.change.path));
        let mut review = Self { workspace, tree, items };
        review.weigh_directories(step)?;
        Ok(review)
    }

    /// The paths with this standing that are worth naming.
    pub fn paths(&self, standing: ApplyStatus) -> Vec<PathBuf> {
        let items = changes::worth_naming(&self.items).filter(|item| item.standing == standing);
        items.map(|item| item.change.path.clone()).collect()
    }

    /// A directory can go only once it is empty, and a path can come only into a directory.
    fn weigh_directories(&mut self, step: impl Fn(&Path) -> String) -> Result<()> {
        let position: HashMap<_, _> = self.items.iter().map(|item| item.change.path.clone()).zip(0..).collect();
        for index in (0..self.items.len()).rev() {
            let ReviewedChange { change, standing, on_host } = &self.items[index];
            if *standing != ApplyStatus::Ready || !is_dir(on_host) || is_dir(&change.after) {
                continue;
            }
            let names =
                self.workspace.dir(&change.path).and_then(|dir| dir.entries()).with_context(|| step(&change.path))?;
            let goes = |path: PathBuf| {
                position.get(&path).is_some_and(|&at: &usize| self.items[at].standing == ApplyStatus::Ready)
            };
            if !names.into_iter().all(|(name, _)| goes(change.path.join(name))) {
                // What the command never saw stays, and its directory with it.
                self.items[index].standing =
                    if change.after.is_some() { ApplyStatus::Conflict } else { ApplyStatus::Done };
            }
        }
        for index in 0..self.items.len() {
            let ReviewedChange { change, standing, on_host } = &self.items[index];
            let Some(parent) = change.path.parent().filter(|_| *standing == ApplyStatus::Ready && on_host.is_none())
            else {
                continue;
            };
            self.items[index].standing = match position.get(parent).map(|&at| &self.items[at]) {
                Some(above) if is_dir(&above.on_host) => ApplyStatus::Ready,
                Some(above) => above.standing,
                None if is_dir(&self.workspace.find(parent).with_context(|| step(parent))?) => ApplyStatus::Ready,
                None => ApplyStatus::Conflict,
            };
        }
        Ok(())
    }
}

pub fn is_dir(stat: &Option<Stat>) -> bool {
    stat.is_some_and(|stat| stat.is_dir())
}

pub fn is_held_back(stored: &StoredCopy, change: &Change) -> bool {
    let held = &stored.record.held_back;
    let is_link = |kind| kind == Some(Type::Link);
    let (before, after) = change.kinds();
    change.is_opaque
        || if is_link(before) || is_link(after) { held.covers_link(&change.path) } else { held.covers(&change.path) }
}

fn weigh(stored: &StoredCopy, change: &Change, workspace: &Dir, tree: &Dir) -> io::Result<(ApplyStatus, Option<Stat>)> {
    let Change { path, before, after, .. } = change;
    let on_host = workspace.find(path)?;
    let content = |stat: &Stat| digest(workspace, path, stat.kind()).ok();
    let has_result = match (on_host, after) {
        _ if change.is_opaque => false,
        (Some(host), Some(after)) if host.is_dir() && after.is_dir() => {
            // A directory that both sides made keeps the host's mode. Ours differs by the owner's bits until it is full.
            host.mode == after.mode || before.is_none() && host.mode != after.mode | 0o700
        }
        (Some(host), Some(after)) => {
            (host.mode, host.size) == (after.mode, after.size)
                && content(&host) == Some(digest(tree, path, after.kind())?)
        }
        (host, after) => host.is_none() && after.is_none(),
    };
    let was_dir = before.is_some_and(|before| before.kind() == Type::Directory);
    let has_original = match (on_host, before) {
        // An apply that crashed may have left the owner's bits set.
        (Some(host), Some(before)) if host.is_dir() && was_dir && is_dir(after) => {
            after.iter().map(|after| after.mode).chain([before.mode]).any(|mode| mode | 0o700 == host.mode | 0o700)
        }
        (Some(host), _) if host.is_dir() => was_dir || is_dir(after),
        (Some(host), Some(before)) => {
            let same_content = || before.digest.is_some() && content(&host) == before.digest;
            host.stamp() == before.host || (host.mode, host.size) == (before.mode, before.host.size) && same_content()
        }
        (Some(_), None) => false,
        // Between a file and a directory there is a moment with neither, and a crash may have fallen into it.
        (None, before) => before.is_none() || was_dir != is_dir(after),
    };
    let standing = match () {
        () if has_result => ApplyStatus::Done,
        () if is_held_back(stored, change) => ApplyStatus::HeldBack,
        () if has_original => ApplyStatus::Ready,
        () => ApplyStatus::Conflict,
    };
    Ok((standing, on_host))
}
