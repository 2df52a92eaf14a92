//! Which walls stand around the command. The engine is only a name for a set of these choices.

use serde::Serialize;

use crate::sys::subordinate::Subordinate;

#[derive(Clone, Debug, Serialize)]
pub struct Walls {
    /// The fresh ones.
    pub namespaces: Vec<Namespace>,
    /// Unset without a user namespace.
    pub id_map: Option<IdMap>,
    /// The caller is the host's root, who can change `/proc` and device nodes with no capability.
    pub confines_root: bool,
    pub landlock: Option<Landlock>,
    pub seccomp: Seccomp,
    /// The calls that the supervisor makes for the command, where no namespace confines them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mediation: Option<Mediation>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Mediation {
    /// Changes of mode, owner, times and extended attributes.
    Metadata,
    MetadataAndSockets,
}

impl Walls {
    pub fn has(&self, namespace: Namespace) -> bool {
        self.namespaces.contains(&namespace)
    }

    /// Whether the view is made of mounts. If not, the command sees every name on the host.
    pub fn has_mounts(&self) -> bool {
        self.has(Namespace::Mount)
    }

    pub fn maps_ids_from_outside(&self) -> bool {
        self.id_map.is_some_and(|map| map != IdMap::Caller)
    }

    pub fn mediates_sockets(&self) -> bool {
        self.mediation == Some(Mediation::MetadataAndSockets)
    }

    /// Whether a gateway can be the command's only way out.
    pub fn can_filter_network(&self) -> bool {
        self.has(Namespace::Network) || self.mediates_sockets()
    }

    pub fn namespace_names(&self) -> Vec<&'static str> {
        self.namespaces.iter().map(|namespace| namespace.name()).collect()
    }

    pub fn landlock_abi(&self) -> Option<u32> {
        self.landlock.as_ref().map(|landlock| landlock.abi)
    }
}

/// For the report, `explain` and stored copies. It cannot be compared, so that nothing is decided by it.
#[derive(Clone, Copy, Debug, Serialize)]
#[serde(transparent)]
pub struct EngineName {
    name: &'static str,
    #[serde(skip)]
    flag: &'static str,
}

impl EngineName {
    pub const fn new(name: &'static str, flag: &'static str) -> Self {
        Self { name, flag }
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    /// What `--engine` must say for another sandbox to have the same walls.
    pub fn flag(self) -> &'static str {
        self.flag
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Namespace {
    User,
    Mount,
    Pid,
    Ipc,
    Uts,
    Cgroup,
    Network,
}

impl Namespace {
    pub const ALL: [Self; 7] = [Self::User, Self::Mount, Self::Pid, Self::Ipc, Self::Uts, Self::Cgroup, Self::Network];

    fn name(self) -> &'static str {
        ["user", "mount", "pid", "ipc", "uts", "cgroup", "network"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum IdMap {
    /// Every other user's files look like nobody's.
    Caller,
    /// For root, so that files keep their owners. Only a process outside the namespace can write such a map.
    All,
    /// The caller as root, and the ids that the caller has been lent. It too is written from outside.
    Subordinate(Subordinate),
}

#[derive(Clone, Debug, Serialize)]
pub struct Landlock {
    /// The kernel's.
    pub abi: u32,
    /// Every right and scope of this ABI is handled.
    pub handled_abi: u32,
    /// Whether that keeps the host's Unix sockets out of reach, also in a write root.
    pub guards_sockets: bool,
    /// What the kernel's ABI cannot do.
    pub missing: Vec<&'static str>,
}

/// What the filter denies, besides what it always does.
#[derive(Clone, Debug, Serialize)]
pub struct Seccomp {
    /// What an inner sandbox is built with.
    pub denies_mounting: bool,
    /// Those that the command cannot make.
    pub denied_namespaces: Vec<Namespace>,
    /// System V objects and message queues.
    pub denies_ipc: bool,
    /// Emptying a file without opening it for writing.
    pub denies_truncation: bool,
    /// Setting another process's resource limits.
    pub denies_foreign_rlimits: bool,
    pub denies_ip_sockets: bool,
    pub denies_unix_sockets: bool,
    /// One end of such a pair can send to any address.
    pub denies_datagram_pairs: bool,
}
