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
mod progress;
pub mod review;
mod sight;
pub mod store;

use std::os::fd::BorrowedFd;

use crate::error::{Context, Result};
use crate::plan::Plan;
use crate::report::Report;
use crate::sys::files::Dir;
use crate::text::{counted, listed, quoted, shown};
use copying::Copying;
use store::{Store, Stored};

/// What was made for one run. Dropping it without `finish` removes the copy, since the command never ran.
#[derive(Default)]
pub struct Prepared {
    copy: Option<Stored>,
    notes: Vec<String>,
}

/// Runs in the supervisor before the sandbox is cloned, and leaves no thread: makes the copy, if the plan has one.
pub fn prepare(plan: &Plan, quiet: bool) -> Result<Prepared> {
    let Some(copy) = &plan.eval.copy else { return Ok(Prepared::default()) };
    let slot = Store::reserve(&copy.state_dir, &copy.id)?;
    let made = progress::with_progress(quiet, |progress| {
        let copying = Copying::new(progress);
        let record = making::make(plan, copy, &slot, &copying)?;
        slot.save(&record)?;
        Ok((record, copying.unreadable()))
    });
    let (record, unreadable) = made.inspect_err(|_| drop(slot.remove()))?;
    let note =
        (!unreadable.is_empty()).then(|| format!("the copy lacks what you cannot read: {}", listed(&unreadable)));
    Ok(Prepared { copy: Some(Stored { slot, record }), notes: note.into_iter().collect() })
}

impl Prepared {
    /// Runs once the tree is gone. `home` is the home as the command saw it, if the plan collects anything.
    /// Fills in `changed` and `collected`, and adds the lines of the closing summary. An error makes the run exit 125.
    pub fn finish(
        mut self,
        plan: &Plan,
        home: Option<BorrowedFd>,
        report: &mut Report,
        summary: &mut Vec<String>,
    ) -> Result<()> {
        summary.append(&mut self.notes);
        // One failure must not cost the user the other results.
        let mut outcome = Ok(());
        for (asked, home) in plan.eval.collect.iter().zip(home.iter().cycle()) {
            let home = Dir::reopen(*home).context("cannot open the home to collect from it");
            outcome =
                outcome.and(home.and_then(|home| collect::run(plan, asked, &home, &mut report.collected, summary)));
        }
        outcome.and(self.copy.take().map_or(Ok(()), |stored| settle(plan, stored, report, summary)))
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        if let Some(stored) = &self.copy {
            // If this fails, the next copy's sweep tries again.
            let _ = stored.slot.remove();
        }
    }
}

/// Reports the changes, or removes a copy that has none.
fn settle(plan: &Plan, mut stored: Stored, report: &mut Report, summary: &mut Vec<String>) -> Result<()> {
    report.copy = Some(stored.slot.id.clone());
    let (tree, mut baseline) = (stored.slot.tree()?, baseline::load(&stored.slot)?);
    let changes = changes::find(&stored, &tree, &mut baseline)?;
    let has_commits = stored.record.repositories.iter().any(|repository| repository.has_moved(&tree));
    if changes.is_empty() && !has_commits {
        report.copy = None;
        return stored.slot.remove();
    }
    report.changed = changes::worth_naming(&changes).map(|change| shown(&change.path)).collect();
    stored.record.changed = Some(report.changed.len());
    // Both only refine what is there, and a command that filled the disk still has a result.
    let _ = baseline::save(&stored.slot, baseline.iter()).and_then(|()| stored.slot.save(&stored.record));

    let (id, paths) = (&stored.slot.id, counted(report.changed.len(), "path"));
    let what = match (report.changed.is_empty(), has_commits) {
        (true, _) => "git's refs".into(),
        (_, true) => format!("{paths} and git's refs"),
        _ => paths,
    };
    let moved = plan.eval.copy.as_ref().filter(|copy| copy.state_is_moved);
    let flag = moved.map(|copy| format!(" --state-dir {}", quoted(&copy.state_dir))).unwrap_or_default();
    summary.push(format!("{what} changed in the copy; next: sandbox-run changes diff|apply|discard {id}{flag}"));
    Ok(())
}
