//! What watches a run.

pub mod limits;
pub mod masks;
pub mod probes;
pub mod quarantine;
pub mod trace;
