//! A role's persistent home and harness runtime dirs.

use crate::error::Result;
use crate::plan::{Plan, Staged};

/// Marks the role as in use until it is dropped.
pub struct Lease;

/// Runs in the supervisor before the sandbox is cloned: makes the role's directories and stages the agent's files.
pub fn prepare(_plan: &Plan, _staged: &mut Staged) -> Result<Lease> {
    Ok(Lease)
}

impl Lease {
    /// Runs once the tree is gone. `root` is the sandbox's `/`, if the plan has an agent. Returns notes.
    pub fn finish(self, _plan: &Plan, _root: Option<std::os::fd::BorrowedFd>) -> Vec<String> {
        Vec::new()
    }
}
