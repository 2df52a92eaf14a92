//! Role directories, workspace copies, snapshots and collection. Works through directory descriptors only.

pub mod eval;
pub mod git;
pub mod progress;
pub mod roles;
pub mod snapshots;
pub mod trust;
