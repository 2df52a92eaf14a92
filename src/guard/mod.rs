//! What watches a run.

pub mod files;
pub mod limits;
pub mod mediator;
pub mod quarantine;
pub mod records;
pub mod settings;
mod shadows;
pub mod trace;
pub mod version;
