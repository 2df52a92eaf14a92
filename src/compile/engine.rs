//! Which walls a run has, and the rules that its engine cannot hold.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::placements::Resolution;
use super::rules::Rules;
use crate::error::{Context, Error, Result};
use crate::host::caller::Caller;
use crate::host::globs::{self, Found, Search};
use crate::host::paths::Kind;
use crate::host::{diagnose, sockets};
use crate::origin::Origin;
use crate::plan::access::{Effect, Right, Rule};
use crate::plan::network::{Mode, Network};
use crate::plan::{Engine, SCOPES_ABI, SOCKETS_ABI, TRUNCATION_ABI};
use crate::policy::{self, Policy, WorkspaceMode, or_default};
use crate::sys;
use crate::sys::random;
use crate::text::shown;

/// The first ABI that lets files move between directories.
const OLDEST_ABI: u32 = 2;

pub struct Choice {
    pub engine: Engine,
    pub landlock_abi: Option<u32>,
    pub uid: u32,
    /// Whether a path inside a write root can be kept from being replaced.
    pub holds_denies: bool,
    pub scratch: Option<PathBuf>,
}

pub fn named(policy: &Policy) -> Engine {
    match or_default(&policy.engine) {
        policy::Engine::Namespaces => Engine::Namespaces,
        policy::Engine::Landlock => Engine::Landlock,
        policy::Engine::Mounts => Engine::Mounts,
    }
}

impl Choice {
    pub fn make(policy: &Policy, caller: &Caller, notes: &mut Vec<String>) -> Result<Self> {
        let engine = named(policy);
        let nested = or_default(&policy.nested);
        let uid = policy.uid.as_ref().map_or(caller.uid, |uid| uid.value);
        let landlock_abi = match engine {
            Engine::Mounts => None,
            Engine::Namespaces if nested => None,
            _ => match sys::process::landlock_abi() {
                Ok(abi) if abi >= OLDEST_ABI => Some(abi),
                found => return Err(diagnose::landlock_refused(found)),
            },
        };
        let mut scratch = None;
        if let (Engine::Landlock, Some(abi)) = (engine, landlock_abi) {
            refuse_mount_features(policy)?;
            notes.push(weaker(abi));
            scratch = Some(scratch_path()?);
        } else if nested && uid == 0 {
            notes.push("as uid 0, an inner sandbox cannot map its ids; add --uid 1000".into());
        }
        Ok(Self { engine, landlock_abi, uid, holds_denies: engine != Engine::Landlock && !nested, scratch })
    }

    pub fn check_network(
        &self,
        policy: &Policy,
        network: &Network,
        is_agent: bool,
        notes: &mut Vec<String>,
    ) -> Result<()> {
        if network.mode == Mode::Host && self.landlock_abi.is_none_or(|abi| abi < SCOPES_ABI) {
            notes.push("the host's network includes its abstract Unix sockets, such as an X server's".into());
        }
        if self.engine != Engine::Landlock || matches!(network.mode, Mode::None | Mode::Host) {
            return Ok(());
        }
        let help = if is_agent && policy.network.mode.is_none() {
            "the agent needs its API; to give it the host's whole network, add --network host"
        } else {
            "use --network none or --network host, or the default engine"
        };
        Err(Error::new("the landlock engine cannot filter the network").help(help))
    }

    /// Refuses a restriction inside a write root where the command could move it out of the way.
    pub fn check_rules(&self, rules: &Rules) -> Result<()> {
        if self.holds_denies {
            return Ok(());
        }
        if self.engine == Engine::Landlock && rules.inputs.caller.uid == 0 {
            rules.access.rules().filter(|rule| rule.effect == Effect::AllowWrite).try_for_each(refuse_foreign_owner)?;
        }
        let exposed = |rule: &&Rule| {
            let counts = rule.effect.seals()
                || (rule.is_explicit() && matches!(rule.effect, Effect::DenyRead | Effect::DenyWrite));
            counts
                && rule.path.parent().is_some_and(|dir| rules.writes_host(dir))
                && rules.inputs.paths.kind(&rule.path).exists()
        };
        let Some(rule) = rules.access.rules().filter(exposed).min() else { return Ok(()) };
        let (with, help) = match self.engine {
            Engine::Landlock => ("the landlock engine", "move it out of the write root, or use the default engine"),
            _ => ("--nested", "move it out of the write root, or add --workspace-mode copy"),
        };
        let message = format!("{with} cannot hold a rule on {}, which lies in a write root", shown(&rule.path));
        Err(Error::new(message).origin(&rule.origin).help(help))
    }

    /// Masks the host's sockets that are in view, where Landlock cannot keep them out of reach.
    pub fn hide_sockets(&self, rules: &mut Rules, placed: &Resolution) -> Result<()> {
        if self.engine == Engine::Landlock || self.landlock_abi.is_some_and(|abi| abi >= SOCKETS_ABI) {
            return Ok(());
        }
        let bound = sockets::bound().context("cannot list the host's sockets in /proc/net/unix")?;
        let (absolute, relative): (Vec<_>, Vec<_>) = bound.into_iter().partition(|name| name.is_absolute());
        let aliased = || placed.aliases.iter().map(|alias| &alias.grant);
        let in_view = |path: &Path| {
            rules.access.allows(path, Right::Read) || aliased().any(|grant| path.starts_with(&grant.path))
        };
        // Judged by name first: resolving every socket on the machine could wake a stalled mount.
        let near = |name: &&PathBuf| in_view(name) || name.starts_with("/var/run") || name.starts_with("/home");
        let mut found: Vec<_> = absolute.iter().filter(near).map(|name| rules.inputs.paths.resolve(name)).collect();
        if !relative.is_empty() {
            // The table does not say where a relative name starts, so the user's trees are searched.
            let roots = rules.asked_grants.iter().map(|(_, rule)| rule).chain(aliased()).map(|rule| &rule.path);
            let roots =
                roots.chain([&rules.inputs.workspace]).filter(|root| rules.inputs.paths.kind(root) == Kind::Directory);
            let names = relative.iter().filter_map(|name| name.file_name()?.to_str());
            let patterns: Vec<_> = names.map(|name| format!("**/{}", globset::escape(name))).collect();
            let searches = roots.flat_map(|root| {
                patterns.iter().map(|pattern| Search { base: root.clone(), pattern, except: &[], grants: false })
            });
            let matches = globs::find(&searches.collect::<Vec<_>>()).unwrap_or_default();
            let matches = matches.iter().filter(|found| found.found == Found::Plain(Kind::Socket));
            found.extend(matches.map(|found| rules.inputs.paths.resolve(&found.path)));
        }
        found.retain(|socket| socket.kind == Kind::Socket && in_view(&socket.path));
        found.retain(|socket| !rules.sockets.iter().any(|granted| socket.path.starts_with(granted)));
        for socket in found {
            rules.access.add(Rule::automatic(socket.path, Effect::DenyRead, &Origin::BuiltIn("a host socket")));
        }
        Ok(())
    }
}

/// Root has no capabilities inside, and only a mount can make another user's files look like its own.
fn refuse_foreign_owner(rule: &Rule) -> Result<()> {
    let is_closed = |object: &Metadata| object.uid() != 0 && object.mode() & libc::S_IWOTH == 0;
    let Some(object) = rule.path.metadata().ok().filter(is_closed) else { return Ok(()) };
    let (path, uid, gid) = (shown(&rule.path), object.uid(), object.gid());
    Err(Error::new(format!("the landlock engine cannot let root write in {path}, which user {uid} owns"))
        .origin(&rule.origin)
        .help(format!("run as that user: setpriv --reuid {uid} --regid {gid} --clear-groups sandbox-run ...")))
}

fn refuse_mount_features(policy: &Policy) -> Result<()> {
    let copy = policy.workspace.mode.as_ref().filter(|mode| mode.value == WorkspaceMode::Copy);
    let needs_namespaces = [
        policy.nested.as_ref().filter(|nested| nested.value).map(|nested| ("start inner sandboxes", &nested.origin)),
        policy.uid.as_ref().map(|uid| ("show another uid", &uid.origin)),
        copy.map(|mode| ("show a workspace copy", &mode.origin)),
        policy.filesystem.mounts.first().map(|mount| ("show a path at another place", &mount.origin)),
        policy.home.seed.iter().find(|seed| !seed.optional).map(|seed| ("seed a directory", &seed.origin)),
        policy
            .filesystem
            .sockets
            .first()
            .filter(|_| sys::process::landlock_abi().is_ok_and(|abi| abi < SOCKETS_ABI))
            .map(|socket| ("grant a single socket on this kernel", &socket.origin)),
    ];
    match needs_namespaces.into_iter().flatten().next() {
        Some((what, origin)) => Err(Error::new(format!("the landlock engine cannot {what}"))
            .origin(origin)
            .help("drop the rule, or use the default engine")),
        None => Ok(()),
    }
}

fn weaker(abi: u32) -> String {
    let mut note =
        "the landlock engine is weaker: the command sees the host's processes and file names, can change the mode and \
                    times of files that you own, and guarded files are only checked at exit"
            .to_owned();
    if abi < SCOPES_ABI {
        note.push_str("; on this kernel it can signal your other processes");
    }
    if abi < TRUNCATION_ABI {
        note.push_str(", and it cannot call truncate(2)");
    }
    note
}

fn scratch_path() -> Result<PathBuf> {
    let name = format!("sandbox-run-{:016x}", random::number().context("cannot get random bytes")?);
    Ok(Path::new("/tmp").canonicalize().context("cannot find /tmp")?.join(name))
}
