//! Workspace copies, and collection from the home.

pub mod apply;
mod baseline;
pub mod changes;
mod collect;
mod commits;
mod copying;
mod history;
pub mod journal;
mod making;
mod reuse;
pub mod review;
pub mod select;
pub mod store;
mod visible;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use super::progress;
use crate::error::{Context, Result};
use crate::events::{self, Event, Sink};
use crate::plan::Plan;
use crate::plan::view::below;
use crate::sys;
use crate::sys::files::{Dir, Type};
use crate::text::{quoted, shown};
use copying::TreeCopier;
use store::{Store, StoredCopy};

/// What was made for one run. Dropping it without `finish` leaves no trace, since the command never ran.
#[derive(Default)]
pub struct PreparedCopy {
    copy: Option<StoredCopy>,
    /// What the copy lacks.
    unreadable: Vec<String>,
    is_reused: bool,
}

/// Runs in the supervisor before the sandbox is cloned, and leaves no thread: makes the copy, if the plan has one.
pub fn prepare(plan: &Plan, quiet: bool) -> Result<PreparedCopy> {
    let Some(copy) = &plan.eval.copy else { return Ok(PreparedCopy::default()) };
    if copy.is_kept {
        let mut stored = reuse::open(plan, copy)?;
        let changed = stored.record.changed.take();
        stored.slot.save(&stored.record)?;
        stored.record.changed = changed;
        return Ok(PreparedCopy { copy: Some(stored), unreadable: Vec::new(), is_reused: true });
    }
    let slot = Store::reserve(&copy.state_dir, &copy.id)?;
    let made = progress::with_progress(quiet, |progress| {
        let copying = TreeCopier::new(progress);
        let record = making::make(plan, copy, &slot, &copying)?;
        slot.save(&record)?;
        Ok((record, copying.unreadable()))
    });
    let (record, unreadable) = made.inspect_err(|_| drop(slot.remove()))?;
    let unreadable = unreadable.iter().map(shown).collect();
    Ok(PreparedCopy { copy: Some(StoredCopy { slot, record }), unreadable, is_reused: false })
}

impl PreparedCopy {
    /// Runs once the tree is gone. `root` is the root as the command saw it, if the plan collects anything.
    /// An error makes the run exit 125.
    pub fn finish(mut self, plan: &Plan, root: Option<BorrowedFd>, events: &mut dyn Sink) -> Result<()> {
        if !self.unreadable.is_empty() {
            events.emit(Event::Copy(events::WorkspaceCopy::Lacks { paths: std::mem::take(&mut self.unreadable) }));
        }
        // One failure must not cost the user the other results.
        let mut outcome = Ok(());
        let home = root.zip(below(&plan.home, Path::new("/"))).filter(|_| !plan.eval.collect.is_empty());
        let home = home.and_then(|(root, home)| Some((root, sys::mount::locate(root, home).ok()?)));
        for (asked, (root, home)) in plan.eval.collect.iter().zip(home.iter().cycle()) {
            let open =
                || io::Result::Ok(collect::Home { plan, dir: Dir::reopen(home.as_fd())?, root: Dir::reopen(*root)? });
            let home = open().context("cannot open the home to collect from it");
            outcome = outcome.and(home.and_then(|home| collect::run(plan, asked, &home, events)));
        }
        outcome.and(self.copy.take().map_or(Ok(()), |stored| settle(plan, stored, self.is_reused, events)))
    }
}

impl Drop for PreparedCopy {
    fn drop(&mut self) {
        if let Some(stored) = &self.copy {
            // If a removal fails, the next copy's sweep tries again.
            let _ = if self.is_reused { stored.slot.save(&stored.record) } else { stored.slot.remove() };
        }
    }
}

/// Tells the changes, or removes a new copy that has none.
fn settle(plan: &Plan, mut stored: StoredCopy, is_reused: bool, events: &mut dyn Sink) -> Result<()> {
    let id = stored.slot.id.clone();
    let compare = || {
        let (tree, mut baseline) = (stored.slot.tree()?, baseline::load(&stored)?);
        changes::find(&stored, &tree, &mut baseline).map(|changes| (tree, baseline, changes))
    };
    let (tree, baseline, changes) =
        compare().inspect_err(|_| events.emit(Event::Copy(events::WorkspaceCopy::Kept { id: id.clone() })))?;
    if let Some(place) = plan.moved_workspace() {
        let mut links = changes.iter().filter(|change| change.kinds().1 == Some(Type::Link));
        links.try_for_each(|link| make_relative(&tree, &link.path, place)).context("cannot mend a link")?;
    }
    let has_commits = stored.record.repositories.iter().any(|repository| repository.has_moved(&tree));
    // These never come back, but the next run on the copy may need them.
    let top = stored.slot.tree_path();
    let is_set_up = |it: &commits::Repository| it.has_new_settings(&tree) || it.has_staged(&tree, &top);
    let only_git_state = changes.is_empty() && !has_commits && stored.record.repositories.iter().any(is_set_up);
    if changes.is_empty() && !has_commits && !only_git_state && !is_reused {
        return stored.slot.remove();
    }
    let paths: Vec<_> = changes::worth_naming(&changes).map(|change| shown(&change.path)).collect();
    stored.record.changed = Some(paths.len());
    // Both only refine what is there, and a command that filled the disk still has a result.
    let _ = baseline::save(&stored.slot, baseline.iter()).and_then(|()| stored.slot.save(&stored.record));

    let state_dir = plan.eval.copy.as_ref().filter(|copy| copy.state_is_moved).map(|copy| quoted(&copy.state_dir));
    events.emit(Event::Copy(events::WorkspaceCopy::Changed { id, paths, has_commits, only_git_state, state_dir }));
    Ok(())
}

/// A link that names the copy's own `place` would lead nowhere once it has been applied.
fn make_relative(tree: &Dir, link: &Path, place: &Path) -> io::Result<()> {
    let (parent, name) = tree.parent(link)?;
    let text = PathBuf::from(parent.link_text(name)?);
    let Ok(target) = text.strip_prefix(place) else { return Ok(()) };
    let up: PathBuf = link.iter().skip(1).map(|_| "..").collect();
    let relative = Some(up.join(target)).filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".into());
    parent.unlink(name)?;
    parent.make_link(name, relative.as_os_str())
}
