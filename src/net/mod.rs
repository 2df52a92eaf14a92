//! The proxy, the name relay, port forwards and the secret broker.

mod client;
mod login;
mod swap;

use std::os::fd::BorrowedFd;

use client::Client;
use swap::Swap;

use crate::error::Result;
use crate::plan::{Plan, Staged};
use crate::report::HostUse;

/// The supervisor's half.
pub struct Outside;

/// Init's half.
pub struct Inside;

pub struct Running;

/// Runs in the supervisor before the sandbox is cloned, so it starts no thread. `None` if the plan needs no gateway.
pub fn prepare(_plan: &Plan, _staged: &mut Staged) -> Result<Option<(Outside, Inside)>> {
    Ok(None)
}

impl Inside {
    /// Runs in init, in the new network namespace, with `lo` up and every capability.
    pub fn listen(&mut self) -> Result<()> {
        Ok(())
    }

    /// Init calls `serve` whenever this is readable.
    pub fn requests(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    pub fn serve(&mut self) {}
}

impl Outside {
    /// Runs in the supervisor after `Inside::listen`, and before the command starts.
    pub fn start(self) -> Result<Running> {
        Ok(Running)
    }
}

impl Running {
    /// Runs once every process inside is gone. Returns the hosts that were tried, and the lines of the closing summary.
    pub fn finish(self) -> (Vec<HostUse>, Vec<String>) {
        (Vec::new(), Vec::new())
    }
}
