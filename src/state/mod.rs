//! Roles, workspace copies, snapshots, collection and the list of runs. Works through directory descriptors only.

pub mod eval;
pub mod git;
pub mod layers;
pub mod logs;
pub mod progress;
pub mod roles;
pub mod runs;
pub mod saved;
pub mod snapshots;
pub mod trust;
