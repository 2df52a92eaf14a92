//! What watches a run.

pub mod limits;
pub mod quarantine;
pub mod trace;
