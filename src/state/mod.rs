//! Role directories, workspace copies and collection. Works through directory descriptors only.

pub mod eval;
pub mod git;
pub mod roles;
pub mod trust;
