//! What a run will do, as plain data, and the questions that it answers.
//!
//! A plan names secrets and never holds one.

pub mod access;
pub mod agent;
mod any_path;
pub mod eval;
pub mod late;
pub mod limits;
pub mod login;
pub mod network;
pub mod quarantine;
pub mod routes;
pub mod view;
pub mod walls;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::origin::Origin;
use crate::sys::sha256::Sha256;
use crate::text::hexadecimal;
use access::{Access, Authority, Right, Rule};

#[derive(Clone, Debug)]
pub struct Plan {
    pub command: Vec<OsString>,
    pub cwd: PathBuf,
    pub workspace: PathBuf,
    /// `$HOME` inside.
    pub home: PathBuf,
    pub engine: walls::EngineName,
    pub walls: walls::Walls,
    pub nested: bool,
    /// The rules over the host's resolved paths.
    pub access: Access,
    pub env: Vec<Variable>,
    pub network: network::Network,
    pub agent: agent::AgentPlan,
    pub quarantine: quarantine::Quarantine,
    pub eval: eval::Eval,
    pub limits: limits::Limits,
    pub view: view::View,
    pub caller: Ids,
    /// The uid that the command sees.
    pub uid: u32,
    pub probes: Vec<Probe>,
    pub late_masks: Vec<late::LateMask>,
    /// Output files that the command could otherwise forge. They are made before the launch, and read-only inside.
    pub reserved: Vec<PathBuf>,
    /// Another tool's state directory for the role. It is made at launch if it is missing.
    pub role_state: Option<PathBuf>,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    pub uid: u32,
    pub gid: u32,
}

/// A hidden object on the host, and a place inside where it must not turn up.
#[derive(Clone, Debug)]
pub struct Probe {
    pub path: PathBuf,
    pub inside: PathBuf,
    pub directory: bool,
    pub device: u64,
    pub inode: u64,
}

impl Plan {
    /// Whether a directory can be listed where there are no mounts. Landlock's right covers all below it too.
    pub fn may_list(&self, directory: &Path) -> bool {
        let closed = |rule: &Rule| rule.effect.hides() || rule.effect == access::Effect::Private;
        let is_file = |rule: &Rule| self.probes.iter().any(|probe| probe.path == rule.path && !probe.directory);
        let mut inside = self.access.rules().filter(|rule| view::below(&rule.path, directory).is_some());
        !inside.any(|rule| closed(rule) && !is_file(rule))
    }

    /// A hash of what the run may do. Where the rules were written, and in what order, is no part of it.
    pub fn digest(&self) -> String {
        // Such as the one on a policy file that is out of reach anyway.
        let is_idle = |rule: &Rule| {
            rule.effect == access::Effect::DenyWrite
                && !rule.is_explicit()
                && !rule.path.parent().is_some_and(|parent| self.access.allows(parent, Right::Write))
        };
        let rules = self.access.rules().filter(|rule| !is_idle(rule));
        let rules: BTreeSet<_> = rules.map(|rule| (&rule.path, rule.effect, rule.opens)).collect();
        let copied = self.view.entries.iter().filter_map(|entry| match &entry.what {
            view::Shown::File { content: view::Content::HostFile(source), .. } => Some(source),
            _ => None,
        });
        let real_keys = self.agent.stored_keys.iter().filter(|key| key.brokered_for.is_none()).map(|key| &key.file);
        let logins = self.agent.login_copies.iter().map(|login| &login.source).chain(real_keys);
        let collected = self.eval.collect.iter().map(|it| (&it.source, &it.grant.path));
        let files: (BTreeSet<_>, BTreeSet<_>) = (copied.chain(logins).collect(), collected.collect());
        let agent = (&self.agent.name, self.agent.brokered_login.is_some(), self.agent.role.is_some());
        let aliases: BTreeSet<_> =
            self.view.aliases.iter().map(|alias| (&alias.target, &alias.grant.path, alias.grant.effect)).collect();
        let explicit = self.env.iter().filter(|variable| variable.authority == Authority::User);
        let env: Vec<_> = explicit.map(|variable| (&variable.name, &variable.value)).collect();
        let network: BTreeSet<_> = self.network.describe().into_iter().map(|(what, _)| what).collect();
        let copy = self.eval.copy.as_ref().map(|copy| copy.head_only);
        let process = (self.engine, self.nested, self.uid, &self.limits, agent, copy);
        let hash = Sha256::digest(format!("{:?}", (rules, aliases, files, env, self.network.mode, network, process)));
        format!("sha256:{}", hexadecimal(&hash))
    }
}

#[derive(Clone, Debug)]
pub struct Variable {
    pub name: OsString,
    /// Unset for a variable that is taken from the caller at launch, since it may be a secret.
    pub value: Option<OsString>,
    pub authority: Authority,
    pub origin: Origin,
}

/// What the supervisor works out just before the launch, because a plan may not hold it.
#[derive(Default)]
pub struct Staged {
    /// The bytes for each `Content::Staged` file, by its path inside. The last entry for a path wins.
    pub files: Vec<(PathBuf, Vec<u8>)>,
    /// Set on top of the plan's variables.
    pub env: Vec<(OsString, OsString)>,
}
