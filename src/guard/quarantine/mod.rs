//! Renames files that the host would run later, if they appear during the run.
//!
//! It runs in init, which outlives a killed runner. Init sees each write root at the host's own path.

use std::path::PathBuf;

use crate::plan::quarantine::Quarantine;

pub struct Watch<'a>(&'a Quarantine);

/// A file that was renamed, or the reason why it could not be.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct Finding {
    /// Printable.
    pub path: String,
    /// The line for the closing summary.
    pub summary: String,
}

impl<'a> Watch<'a> {
    /// Runs before the command starts.
    pub fn new(plan: &'a Quarantine) -> Self {
        Self(plan)
    }

    /// Runs a few times a second.
    pub fn poll(&mut self) -> Vec<Finding> {
        let _: Option<PathBuf> = None;
        Vec::new()
    }

    /// Runs once every other process inside is gone.
    pub fn sweep(&mut self) -> Vec<Finding> {
        Vec::new()
    }
}
