//! Which walls a run has, and the rules that its engine cannot hold.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::rules::Rules;
use crate::error::{Context, Error, Result};
use crate::host::caller::Caller;
use crate::host::diagnose;
use crate::plan::access::{Effect, Rule};
use crate::plan::limits::Limits;
use crate::plan::network::{Mode, Network};
use crate::plan::walls::{EngineName, IdMap, Landlock, Namespace, Seccomp, Walls};
use crate::policy::{Engine, Policy, WorkspaceMode, or_default};
use crate::sys;
use crate::sys::random;
use crate::text::shown;

/// The first Landlock ABI that lets files move between directories.
const OLDEST_ABI: u32 = 2;
/// The first that judges truncation.
const TRUNCATION_ABI: u32 = 3;
const DEVICE_IOCTLS_ABI: u32 = 5;
/// The first that keeps signals and abstract sockets inside.
const SCOPES_ABI: u32 = 6;
/// The first that keeps the host's Unix sockets out of reach.
const SOCKETS_ABI: u32 = 9;

pub const STRONGEST_FIRST: [Engine; 3] = [Engine::Namespaces, Engine::Mounts, Engine::Landlock];
/// Stands in where the host refuses namespaces, if the policy allows that.
pub const FALLBACK: Engine = Engine::Landlock;

/// What an engine is built from. The rest of the compiler asks this, and never which engine it is.
#[derive(Clone, Copy)]
pub struct Capabilities {
    pub name: EngineName,
    namespaces: &'static [Namespace],
    uses_landlock: bool,
}

impl Capabilities {
    pub fn of(engine: Engine) -> Self {
        let (name, namespaces, uses_landlock) = match engine {
            Engine::Namespaces => ("namespaces", &Namespace::ALL[..], true),
            Engine::Mounts => ("mounts", &Namespace::ALL[..], false),
            Engine::Landlock => ("landlock", &[][..], true),
        };
        Self { name: EngineName::new(name), namespaces, uses_landlock }
    }

    pub fn under(policy: &Policy) -> Self {
        Self::of(or_default(&policy.engine))
    }

    /// Whether a path can be masked, or shown at another place.
    pub fn has_mounts(self) -> bool {
        self.namespaces.contains(&Namespace::Mount)
    }

    /// Whether `/proc` shows the sandbox's processes alone.
    pub fn has_own_proc(self) -> bool {
        self.namespaces.contains(&Namespace::Pid)
    }

    fn cannot(self, what: &str) -> Error {
        Error::new(format!("the {} engine cannot {what}", self.name.name()))
    }
}

/// An engine, on this kernel and under this policy.
pub struct EngineChoice {
    pub capabilities: Capabilities,
    landlock_abi: Option<u32>,
    is_nested: bool,
    pub uid: u32,
    /// Whether a path inside a write root can be kept from being replaced.
    pub holds_denies: bool,
    /// Holds the private directories, where there are no mounts.
    pub scratch: Option<PathBuf>,
}

impl EngineChoice {
    pub fn make(policy: &Policy, caller: &Caller, notes: &mut Vec<String>) -> Result<Self> {
        let (capabilities, is_nested) = (Capabilities::under(policy), or_default(&policy.nested));
        let has_mounts = capabilities.has_mounts();
        let uid = policy.uid.as_ref().map_or(caller.uid, |uid| uid.value);
        // Landlock forbids mounting, which an inner sandbox needs.
        let uses_landlock = capabilities.uses_landlock && !(is_nested && has_mounts);
        let landlock_abi = uses_landlock.then(usable_landlock_abi).transpose()?;
        let holds_denies = has_mounts && !is_nested;
        let mut choice = Self { capabilities, landlock_abi, is_nested, uid, holds_denies, scratch: None };
        if !has_mounts {
            choice.refuse_mount_features(policy)?;
            notes.push(choice.weaknesses());
            choice.scratch = Some(scratch_path()?);
        } else if is_nested && uid == 0 {
            notes.push("as uid 0, an inner sandbox cannot map its ids; add --uid 1000".into());
        }
        Ok(choice)
    }

    pub fn walls(&self, caller: &Caller, network: &Network, limits: &Limits) -> Walls {
        let is_wanted = |namespace: &Namespace| match namespace {
            // An outer sandbox of ours has a cgroup namespace already, and may allow no other.
            Namespace::Cgroup => caller.var("SANDBOX_RUN").is_none(),
            Namespace::Network => network.mode != Mode::Host,
            _ => true,
        };
        let namespaces: Vec<_> = self.capabilities.namespaces.iter().copied().filter(is_wanted).collect();
        let (has, is_root) = (|namespace| namespaces.contains(&namespace), caller.uid == 0);
        let seccomp = Seccomp {
            denies_mounting: !self.is_nested,
            denied_namespaces: match self.is_nested {
                false => Namespace::ALL.into(),
                // In a cgroup namespace of its own, the command could mount the cgroup that we are in, and write to it.
                true if is_root || !limits.resources().is_empty() => vec![Namespace::Cgroup],
                true => Vec::new(),
            },
            denies_ipc: !has(Namespace::Ipc),
            // Any file of the caller's could be emptied by its path. Opening it for writing is left, which Landlock judges.
            denies_truncation: !has(Namespace::Mount) && !self.landlock_reaches(TRUNCATION_ABI),
            // Lowering init's limit on descriptors would blind it to the processes that it has to end.
            denies_foreign_rlimits: !has(Namespace::Pid),
            denies_ip_sockets: !has(Namespace::Network) && network.mode != Mode::Host,
            denies_unix_sockets: !has(Namespace::Mount) && !self.landlock_reaches(SOCKETS_ABI),
        };
        let id_map = has(Namespace::User).then_some(if is_root { IdMap::All } else { IdMap::Caller });
        Walls { namespaces, id_map, confines_root: is_root, landlock: self.landlock_abi.map(landlock), seccomp }
    }

    fn landlock_reaches(&self, abi: u32) -> bool {
        self.landlock_abi >= Some(abi)
    }

    pub fn check_network(
        &self,
        policy: &Policy,
        network: &Network,
        is_agent: bool,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        if network.mode == Mode::Host && !self.landlock_reaches(SCOPES_ABI) {
            notes.push("the host's network includes its abstract Unix sockets, such as an X server's".into());
        }
        if self.capabilities.namespaces.contains(&Namespace::Network) || matches!(network.mode, Mode::None | Mode::Host)
        {
            return Ok(());
        }
        let help = if is_agent && policy.network.mode.is_none() {
            "the agent needs its API; to give it the host's whole network, add --network host"
        } else {
            "use --network none or --network host, or the default engine"
        };
        Err(self.capabilities.cannot("filter the network").help(help))
    }

    /// Refuses a restriction inside a write root where the command could move it out of the way.
    pub fn check_rules(&self, rules: &Rules) -> Result<()> {
        if self.holds_denies {
            return Ok(());
        }
        if !self.capabilities.has_mounts() && rules.inputs.caller.uid == 0 {
            let mut written = rules.access.rules().filter(|rule| rule.effect == Effect::AllowWrite);
            written.try_for_each(|rule| self.refuse_foreign_owner(rule))?;
        }
        let exposed = |rule: &&Rule| {
            let counts = rule.effect.seals()
                || (rule.is_explicit() && matches!(rule.effect, Effect::DenyRead | Effect::DenyWrite));
            counts
                && rule.path.parent().is_some_and(|dir| rules.writes_host(dir))
                && rules.inputs.paths.kind(&rule.path).exists()
        };
        let Some(rule) = rules.access.rules().filter(exposed).min() else { return Ok(()) };
        let what = format!("hold a rule on {}, which lies in a write root", shown(&rule.path));
        let (error, or_else) = match self.is_nested {
            true => (Error::new(format!("--nested cannot {what}")), "add --workspace-mode copy"),
            false => (self.capabilities.cannot(&what), "use the default engine"),
        };
        Err(error.origin(&rule.origin).help(format!("move it out of the write root, or {or_else}")))
    }

    /// Whether the host's sockets that are in view need masks, since Landlock cannot keep them out of reach.
    pub fn masks_sockets(&self) -> bool {
        self.capabilities.has_mounts() && !self.landlock_reaches(SOCKETS_ABI)
    }

    /// Root has no capabilities inside, and only a mount can make another user's files look like its own.
    fn refuse_foreign_owner(&self, rule: &Rule) -> Result<()> {
        let is_closed = |object: &Metadata| object.uid() != 0 && object.mode() & libc::S_IWOTH == 0;
        // What root cannot look at, it cannot write inside either.
        let Some(object) = rule.path.metadata().ok().filter(is_closed) else { return Ok(()) };
        let (path, uid, gid) = (shown(&rule.path), object.uid(), object.gid());
        let error = self.capabilities.cannot(&format!("let root write in {path}, which user {uid} owns"));
        let help = format!("run as that user: setpriv --reuid {uid} --regid {gid} --clear-groups sandbox-run ...");
        Err(error.origin(&rule.origin).help(help))
    }

    fn refuse_mount_features(&self, policy: &Policy) -> Result<()> {
        let copy = policy.workspace.mode.as_ref().filter(|mode| mode.value == WorkspaceMode::Copy);
        let socket = policy.filesystem.sockets.first().filter(|_| !self.landlock_reaches(SOCKETS_ABI));
        let needs_mounts = [
            policy.nested.as_ref().filter(|it| it.value).map(|nested| ("start inner sandboxes", &nested.origin)),
            policy.uid.as_ref().map(|uid| ("show another uid", &uid.origin)),
            policy.filesystem.rootfs.as_ref().map(|rootfs| ("run on an image", &rootfs.origin)),
            copy.map(|mode| ("show a workspace copy", &mode.origin)),
            policy.filesystem.mounts.first().map(|mount| ("show a path at another place", &mount.origin)),
            policy.home.seed.iter().find(|seed| !seed.optional).map(|seed| ("seed a directory", &seed.origin)),
            socket.map(|socket| ("grant a single socket on this kernel", &socket.origin)),
        ];
        let Some((what, origin)) = needs_mounts.into_iter().flatten().next() else { return Ok(()) };
        Err(self.capabilities.cannot(what).origin(origin).help("drop the rule, or use the default engine"))
    }

    fn weaknesses(&self) -> String {
        let mut note = format!(
            "the {} engine is weaker: the command sees the host's processes and file names, can change the mode and \
             times of files that you own, and guarded files have no shadows",
            self.capabilities.name.name()
        );
        if !self.landlock_reaches(SCOPES_ABI) {
            note.push_str("; on this kernel it can signal your other processes");
        }
        if !self.landlock_reaches(TRUNCATION_ABI) {
            note.push_str(", and it cannot call truncate(2)");
        }
        note
    }
}

fn usable_landlock_abi() -> Result<u32> {
    match sys::process::landlock_abi() {
        Ok(abi) if abi >= OLDEST_ABI => Ok(abi),
        found => Err(diagnose::landlock_refused(found)),
    }
}

fn landlock(abi: u32) -> Landlock {
    let features = [
        (TRUNCATION_ABI, "truncation"),
        (DEVICE_IOCTLS_ABI, "device ioctls"),
        (SCOPES_ABI, "signal and abstract socket scopes"),
        (SOCKETS_ABI, "Unix socket rights"),
    ];
    let missing = features.into_iter().filter_map(|(since, feature)| (abi < since).then_some(feature)).collect();
    // A later ABI may add a right that ordinary work needs, so it is only used once we know it.
    Landlock { abi, handled_abi: abi.min(SOCKETS_ABI), guards_sockets: abi >= SOCKETS_ABI, missing }
}

fn scratch_path() -> Result<PathBuf> {
    let name = format!("sandbox-run-{:016x}", random::number().context("cannot get random bytes")?);
    Ok(Path::new("/tmp").canonicalize().context("cannot find /tmp")?.join(name))
}
