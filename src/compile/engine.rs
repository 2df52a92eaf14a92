//! Which walls a run has, and the rules that its engine cannot hold.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, eaccess};

use super::rules::Rules;
use crate::error::{Context, Error, Result};
use crate::host::caller::Caller;
use crate::host::diagnose;
use crate::plan::access::{Effect, Right, Rule};
use crate::plan::limits::Limits;
use crate::plan::network::{Mode, Network};
use crate::plan::walls::{EngineName, IdMap, Landlock, Mediation, Namespace, Seccomp, Walls};
use crate::policy::{Engine, NetworkMode, Policy, or_default};
use crate::sys;
use crate::sys::random;
use crate::sys::trials::{self, Namespaces};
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

/// Of the directory that holds the private ones, where there are no mounts. Sixteen hexadecimal digits follow.
pub const SCRATCH_PREFIX: &str = "sandbox-run-";

pub const STRONGEST_FIRST: [Engine; 3] = [Engine::Namespaces, Engine::Mounts, Engine::Landlock];
pub const AUTOMATIC: Engine = Engine::Auto;
/// Stands in where the host refuses namespaces, if the policy allows that.
pub const FALLBACK: Engine = Engine::Landlock;

/// Where `/proc` is masked. A PID namespace would need a fresh one, or programs would find strangers at their own ids.
const WITHOUT_PID: [Namespace; 6] =
    [Namespace::User, Namespace::Mount, Namespace::Ipc, Namespace::Uts, Namespace::Cgroup, Namespace::Network];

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
            Engine::Auto => return Self::strongest(),
        };
        Self { name: EngineName::new(name, name), namespaces, uses_landlock }
    }

    /// Each holds every rule that a weaker one does, so a rule that this one refuses has no other to turn to.
    fn strongest() -> Self {
        let full = Self::of(if usable_landlock_abi().is_ok() { Engine::Namespaces } else { Engine::Mounts });
        match trials::namespaces() {
            Namespaces::All => full,
            Namespaces::WithoutProc => {
                Self { name: EngineName::new(full.name.name(), "auto"), namespaces: &WITHOUT_PID, ..full }
            }
            Namespaces::Refused => Self::of(Engine::Landlock),
        }
    }

    pub fn under(policy: &Policy) -> Self {
        Self::of(or_default(&policy.engine))
    }

    /// Whether a path can be masked, or shown at another place.
    pub fn has_mounts(self) -> bool {
        self.namespaces.contains(&Namespace::Mount)
    }

    fn cannot(self, what: &str) -> Error {
        Error::new(format!("the {} engine cannot {what}", self.name.name()))
    }
}

/// An engine, on this kernel and under this policy.
pub struct EngineChoice {
    pub capabilities: Capabilities,
    landlock_abi: Option<u32>,
    pub is_nested: bool,
    pub uid: u32,
    /// Whether a path inside a write root can be kept from being replaced.
    pub holds_denies: bool,
    /// Holds the private directories, where there are no mounts.
    pub scratch: Option<PathBuf>,
    pub mediation: Option<Mediation>,
    /// Why there is none, where there are no namespaces either.
    no_mediation: Option<&'static str>,
    /// The user left the choice to us.
    pub is_automatic: bool,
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
        let no_mediation = if has_mounts { None } else { diagnose::no_mediation() };
        let has_hosts_network = policy.network.mode.as_ref().is_some_and(|mode| mode.value == NetworkMode::Host);
        let mediation = if has_hosts_network { Mediation::Metadata } else { Mediation::MetadataAndSockets };
        let choice = Self {
            capabilities,
            landlock_abi,
            is_nested,
            uid,
            holds_denies,
            scratch: (!has_mounts).then(|| scratch_path(caller)).transpose()?,
            mediation: (!has_mounts && no_mediation.is_none()).then_some(mediation),
            no_mediation,
            is_automatic: or_default(&policy.engine) == Engine::Auto,
        };
        if !has_mounts {
            choice.refuse_mount_features(policy)?;
        } else if let Some(nested) =
            policy.nested.as_ref().filter(|_| is_nested && capabilities.namespaces == WITHOUT_PID)
        {
            let error = capabilities.cannot("start inner sandboxes where /proc is masked").origin(&nested.origin);
            return Err(error.help("drop the rule, or unmask it: `sandbox-run doctor` says how"));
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
            denies_ip_sockets: !self.has_own_sockets() && network.mode != Mode::Host,
            denies_unix_sockets: !self.has_own_sockets() && !self.landlock_reaches(SOCKETS_ABI),
            denies_datagram_pairs: !has(Namespace::Mount) && !self.landlock_reaches(SOCKETS_ABI),
        };
        let id_map = has(Namespace::User).then_some(if is_root { IdMap::All } else { IdMap::Caller });
        let (landlock, mediation) = (self.landlock_abi.map(landlock), self.mediation);
        Walls { namespaces, id_map, confines_root: is_root, landlock, seccomp, mediation }
    }

    /// Whether the command can be led to sockets of ours, and kept from the host's.
    pub fn has_own_sockets(&self) -> bool {
        self.capabilities.has_mounts() || self.mediation == Some(Mediation::MetadataAndSockets)
    }

    pub fn check_own_sockets(&self) -> Result<()> {
        let cannot = |why| self.capabilities.cannot(&format!("fetch, push or sign for the command{why}"));
        match self.no_mediation {
            _ if self.has_own_sockets() => Ok(()),
            Some(why) => Err(cannot(format!(": {why}")).help("use the default engine")),
            None => Err(cannot(" on the host's network".into()).help("use --network public, or the default engine")),
        }
    }

    pub fn keeps_signals_inside(&self) -> bool {
        self.capabilities.namespaces.contains(&Namespace::Pid) || self.landlock_reaches(SCOPES_ABI)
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
        let Some(why) = self.no_mediation.filter(|_| network.mode.has_gateway()) else { return Ok(()) };
        let help = if is_agent && policy.network.mode.is_none() {
            "the agent needs its API; to give it the host's whole network, add --network host"
        } else {
            "use --network none or --network host, or the default engine"
        };
        Err(self.capabilities.cannot(&format!("filter the network: {why}")).help(help))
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
        if !self.capabilities.has_mounts() && rules.inputs.is_copy() {
            self.check_moved_copy(rules)?;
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

    /// Landlock's rules only add up, so nothing in a writable tree can be kept from being written.
    fn check_moved_copy(&self, Rules { inputs, access, .. }: &Rules) -> Result<()> {
        let unheld = |rule: &&Rule| match rule.effect {
            Effect::AllowWrite => rule.path != inputs.workspace && inputs.workspace.starts_with(&rule.path),
            Effect::DenyWrite | Effect::AllowRead if rule.is_explicit() => {
                let mut above = rule.path.ancestors().skip(1).take_while(|it| it.starts_with(&inputs.workspace));
                above.any(|it| access.allows(it, Right::Write)) && !access.allows(&rule.path, Right::Write)
            }
            _ => false,
        };
        let Some(rule) = access.rules().filter(unheld).min() else { return Ok(()) };
        let error = self.capabilities.cannot(&format!("hold a rule on {} beside a workspace copy", shown(&rule.path)));
        Err(error.origin(&rule.origin).help("drop the rule, or use the default engine"))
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
        let is_unheld = !self.has_own_sockets() && !self.landlock_reaches(SOCKETS_ABI);
        let socket = policy.filesystem.sockets.first().filter(|_| is_unheld);
        let needs_mounts = [
            policy.nested.as_ref().filter(|it| it.value).map(|nested| ("start inner sandboxes", &nested.origin)),
            policy.uid.as_ref().map(|uid| ("show another uid", &uid.origin)),
            policy.filesystem.rootfs.as_ref().map(|rootfs| ("run on an image", &rootfs.origin)),
            policy.filesystem.mounts.first().map(|mount| ("show a path at another place", &mount.origin)),
            policy.home.seed.iter().find(|seed| !seed.optional).map(|seed| ("seed a directory", &seed.origin)),
            socket.map(|socket| ("grant a single socket on this kernel", &socket.origin)),
        ];
        let Some((what, origin)) = needs_mounts.into_iter().flatten().next() else { return Ok(()) };
        Err(self.capabilities.cannot(what).origin(origin).help("drop the rule, or use the default engine"))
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

/// Where runs without mounts have their private directories. `/tmp` comes last, since such runs are often granted it.
pub fn scratch_parent(caller: &Caller) -> &Path {
    let usual = || if eaccess("/var/tmp", AccessFlags::W_OK | AccessFlags::X_OK).is_ok() { "/var/tmp" } else { "/tmp" };
    // An outer sandbox of ours may let us write in neither.
    caller.var("SANDBOX_RUN").and(caller.var("TMPDIR")).map_or_else(|| Path::new(usual()), Path::new)
}

fn scratch_path(caller: &Caller) -> Result<PathBuf> {
    let parent = scratch_parent(caller);
    let name = format!("{SCRATCH_PREFIX}{:016x}", random::number().context("cannot get random bytes")?);
    Ok(parent.canonicalize().with_context(|| format!("cannot find {}", shown(parent)))?.join(name))
}
