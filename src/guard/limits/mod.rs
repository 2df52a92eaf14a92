//! Memory, CPU and process limits: by cgroup v2, or else by sampling.

use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::unistd::Pid;

use crate::error::Result;
use crate::plan::limits::Limits;
use crate::report::Report;

/// Lives in the supervisor. Dropping it removes what it made.
pub struct Limiter;

/// What init hands out for sampling.
pub struct Window {
    /// The sandbox's own `/proc`. Unset under the Landlock engine, where the tree is init's descendants.
    pub proc: Option<OwnedFd>,
    /// The root of each private tmpfs.
    pub private: Vec<OwnedFd>,
}

impl Limiter {
    /// Runs before the sandbox is cloned, and leaves no thread. `None` if there is nothing to limit.
    pub fn prepare(_limits: &Limits, _notes: &mut Vec<String>) -> Result<Option<Self>> {
        Ok(None)
    }

    /// Runs while init waits, before it enters its cgroup namespace or starts a child.
    pub fn attach(&mut self, _init: Pid) -> Result<()> {
        Ok(())
    }

    /// Runs just before the command starts.
    pub fn watch(&mut self, _window: Window) {}

    /// How long the supervisor may sleep before the next `check`.
    pub fn interval(&self) -> Option<Duration> {
        None
    }

    /// True if the run is over a limit. The supervisor then kills the tree.
    pub fn check(&mut self) -> bool {
        false
    }

    /// Runs once the tree is gone and `report` has its outcome. Corrects that for a memory kill, fills in
    /// `layers.limits` and `usage`, and returns the lines of the closing summary.
    pub fn finish(self, _report: &mut Report) -> Vec<String> {
        Vec::new()
    }
}
