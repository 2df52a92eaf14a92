//! `--trace` and `--learn`: which file accesses the plan denied.

use std::os::fd::OwnedFd;

use crate::error::{Error, Result};
use crate::plan::Plan;
use crate::report::Report;

/// Runs in the command's process after every wall is up. The descriptor goes to `Tracer::start` by `sendmsg`,
/// and then the process calls `execve`.
pub fn install() -> Result<OwnedFd> {
    Err(Error::new("--trace is not built yet"))
}

/// Lives in the supervisor.
pub struct Tracer;

impl Tracer {
    pub fn start(_listener: OwnedFd, _plan: &Plan) -> Result<Self> {
        Ok(Self)
    }

    /// Runs once the tree is gone and `report.network` is filled in. Fills in `denials`, and returns the lines of
    /// the closing summary and, as JSON, the smallest policy that would have allowed what was denied.
    pub fn finish(self, _plan: &Plan, _report: &mut Report) -> (Vec<String>, serde_json::Value) {
        (Vec::new(), serde_json::Value::Null)
    }
}
