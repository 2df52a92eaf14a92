//! Workspace copies, and collection from the home.

use std::os::fd::BorrowedFd;

use crate::error::Result;
use crate::plan::Plan;
use crate::report::Report;

/// What was made for one run. Dropping it without `finish` removes the copy, since the command never ran.
pub struct Prepared;

/// Runs in the supervisor before the sandbox is cloned, and leaves no thread: makes the copy, if the plan has one.
pub fn prepare(_plan: &Plan, _quiet: bool) -> Result<Prepared> {
    Ok(Prepared)
}

impl Prepared {
    /// Runs once the tree is gone. `home` is the home as the command saw it, if the plan collects anything.
    /// Fills in `changed` and `collected`, and adds the lines of the closing summary. An error makes the run exit 125.
    pub fn finish(
        self,
        _plan: &Plan,
        _home: Option<BorrowedFd>,
        _report: &mut Report,
        _summary: &mut Vec<String>,
    ) -> Result<()> {
        Ok(())
    }
}
