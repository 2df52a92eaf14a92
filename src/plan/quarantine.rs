//! The files that the host would run later, and that are renamed if they appear.

#[derive(Clone, Debug, Default)]
pub struct Quarantine {}
