//! What the whole process tree may use.

use std::time::Duration;

#[derive(Clone, Debug, Default)]
pub struct Limits {
    /// Bytes.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
    pub timeout: Option<Duration>,
    pub require_cgroup: bool,
}
