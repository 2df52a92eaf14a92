//! The grants and guards that nobody asked for. A grant that would cross a line is dropped, never refused.

use std::path::{Path, PathBuf};

use super::links;
use super::rules::Rules;
use crate::host::paths::Resolved;
use crate::origin::Origin;
use crate::plan::access::{Authority, Effect, OpensSeals, Rule};

/// The rules that follow from the agent, the toolchains and git. Paths are absolute, and may go through links.
#[derive(Default)]
pub struct Implied {
    pub grants: Vec<AutomaticGrant>,
    /// Existing files that the host runs later. They become read-only, and cannot be moved.
    pub guards: Vec<(PathBuf, Origin)>,
    /// Agents' config that a link leads to, in a write root.
    pub agent_config: Vec<PathBuf>,
    /// Agents' directories and logins: credential stores that the workspace may lie strictly inside.
    pub agent_stores: Vec<PathBuf>,
    /// More credential stores.
    pub stores: Vec<PathBuf>,
}

/// A host path shown at its own place, with the links that lead to it.
///
/// It is dropped if it is missing or denied, or if a link in a write root leads to it.
pub struct AutomaticGrant {
    pub path: PathBuf,
    pub write: bool,
    /// `OpensSeals::Stores` for the agent's own installation.
    pub opens: OpensSeals,
    pub origin: Origin,
}

impl Rules<'_> {
    pub fn add_implied(&mut self, implied: Implied) {
        for (path, origin) in &implied.guards {
            self.restrict(Rule::automatic(path, Effect::Guard, origin), &self.inputs.paths.resolve(path));
        }
        for grant in &implied.grants {
            self.grant_automatically(grant);
        }
    }

    pub fn grant_automatically(&mut self, AutomaticGrant { path: named, write, opens, origin }: &AutomaticGrant) {
        let resolved = self.inputs.paths.resolve(named);
        let path = &resolved.path;
        let holds_home = self.inputs.homes.iter().any(|home| home.starts_with(path));
        let own_tree =
            self.access.at(path).iter().any(|rule| rule.effect == Effect::Private) || path.starts_with("/proc");
        let is_images = self
            .inputs
            .image
            .as_ref()
            .is_some_and(|image| links::within(&image.facts.relocated, named) && image.has(named));
        if holds_home || own_tree || is_images || !self.may_show(&resolved, *opens) {
            return tracing::debug!(path = ?named, "dropped an automatic grant");
        }
        let mut rule = Rule::automatic(path, Effect::Automatic, origin);
        if self.access.seal(path).is_some() {
            rule = rule.opening(OpensSeals::Stores);
            self.access.add(Rule::automatic(path, Effect::Guard, origin));
        } else if *write && !self.denied(path, |effect| effect == Effect::DenyWrite) {
            rule.effect = Effect::AllowWrite;
            self.write_roots.extend(self.inputs.mounts.all_paths(path));
        }
        self.access.add(rule);
        self.mirror(named, &resolved, Authority::Automatic, origin);
    }

    /// Whether we may show a path on our own account. `OpensSeals::Stores` lets it lie in an agent's directory.
    pub fn may_show(&self, resolved: &Resolved, opens: OpensSeals) -> bool {
        let opened = |seal: &Rule| opens != OpensSeals::Nothing && self.is_agent_store(seal);
        let seals_allow =
            || self.access.covering(None, &resolved.path).iter().all(|rule| !rule.effect.seals() || opened(rule));
        let hidden = |path| self.denied(path, |effect| effect == Effect::DenyRead);
        resolved.kind.exists()
            && links::planted(&self.write_roots, resolved).is_none()
            && (self.access.seal(&resolved.path).is_none() || seals_allow())
            && !hidden(&resolved.path)
            && !resolved.links.iter().any(|link| hidden(&link.path))
    }

    pub fn is_agent_store(&self, seal: &Rule) -> bool {
        let mut paths = self.inputs.mounts.all_paths(&seal.path).into_iter();
        seal.effect == Effect::Store && paths.any(|path| self.agent_stores.contains(&path))
    }

    /// Whether such a deny covers `path`, with no grant of the user's between them.
    fn denied(&self, path: &Path, denies: impl Fn(Effect) -> bool) -> bool {
        let covering = self.access.covering(None, path);
        let Some(deny) = covering.iter().find(|rule| denies(rule.effect)) else { return false };
        let lifts = |rule: &Rule| {
            rule.effect == Effect::AllowWrite || (rule.effect == Effect::AllowRead && deny.effect == Effect::DenyRead)
        };
        !covering.iter().any(|rule| lifts(rule) && rule.path.as_os_str().len() > deny.path.as_os_str().len())
    }
}
