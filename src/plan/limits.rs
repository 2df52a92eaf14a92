//! What the whole process tree may use.

use std::time::Duration;

use serde::Serialize;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Limits {
    /// Bytes.
    pub memory: Option<u64>,
    pub cpus: Option<f64>,
    pub pids: Option<u64>,
    pub timeout: Option<Duration>,
    pub require_cgroup: bool,
}

/// What a cgroup can limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Memory,
    Cpus,
    Pids,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Cpus, Self::Pids];

    /// Its name in a policy, a flag and the report.
    pub fn key(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Cpus => "cpus",
            Self::Pids => "pids",
        }
    }
}

impl Limits {
    /// The resources that have a limit.
    pub fn resources(&self) -> Vec<Resource> {
        let limited = |resource: &Resource| match resource {
            Resource::Memory => self.memory.is_some(),
            Resource::Cpus => self.cpus.is_some(),
            Resource::Pids => self.pids.is_some(),
        };
        Resource::ALL.into_iter().filter(limited).collect()
    }

    /// These limits, less those on `resources`.
    pub fn without(&self, resources: &[Resource]) -> Self {
        Self {
            memory: self.memory.filter(|_| !resources.contains(&Resource::Memory)),
            cpus: self.cpus.filter(|_| !resources.contains(&Resource::Cpus)),
            pids: self.pids.filter(|_| !resources.contains(&Resource::Pids)),
            ..self.clone()
        }
    }
}
