//! The access tree while it is being built, and what the view needs to know besides.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::expand::{NamedPaths, PathRequest};
use super::inputs::Inputs;
use super::links;
use super::second_mounts::SecondMountRules;
use crate::error::{Error, Result};
use crate::host::paths::{Link, Resolved};
use crate::origin::Origin;
use crate::plan::access::{Access, Authority, Effect, OpensSeals, Right, Rule};
use crate::policy::{WorkspaceMode, or_default};

pub struct Rules<'a> {
    pub inputs: &'a Inputs<'a>,
    pub access: Access,
    /// Where a run may have planted links: the workspace, what this run can write, and our state.
    pub write_roots: Vec<PathBuf>,
    /// Resolved.
    pub agent_stores: Vec<PathBuf>,
    /// The grants that a seal must refuse, each with the path as it was named.
    pub asked_grants: Vec<(PathBuf, Rule)>,
    /// The write grants on paths that do not exist, each with its refusal.
    pub missing_grants: Vec<(PathBuf, Error)>,
    /// The links that lead to grants.
    pub link_chains: Vec<LinkChain>,
    /// The links that lead to restrictions. Replacing one would turn the next run's rule elsewhere.
    pub pinned_links: BTreeSet<PathBuf>,
    /// Seals, and links that name them, which stay hidden even if the host creates or replaces them.
    pub lasting: Vec<Rule>,
    pub sockets: BTreeSet<PathBuf>,
    pub second_mounts: SecondMountRules<'a>,
}

/// How a name leads to a granted path.
pub struct LinkChain {
    pub named: PathBuf,
    pub path: PathBuf,
    pub links: Vec<Link>,
    pub authority: Authority,
    pub origin: Origin,
}

impl<'a> Rules<'a> {
    pub fn new(inputs: &'a Inputs<'a>, named: &NamedPaths) -> Self {
        let origin = Origin::BuiltIn("a grant");
        let written = named.0.iter().filter(|path| path.asked == PathRequest::Rule(Effect::AllowWrite));
        let write_roots = links::write_roots(inputs, written.map(|path| path.resolved.path.clone()));
        let is_read_only = or_default(&inputs.policy.workspace.mode) == WorkspaceMode::Read;
        let effect = if is_read_only { Effect::AllowRead } else { Effect::AllowWrite };
        let workspace = Rule::user(&inputs.workspace, effect, &origin).opening(OpensSeals::Everything);
        let named = named.0.iter().filter_map(|path| match path.asked {
            PathRequest::Rule(effect) if effect.grants() => Some(Rule::user(&path.resolved.path, effect, &origin)),
            _ => None,
        });
        let system = inputs
            .defaults
            .system
            .iter()
            .map(|path| Rule::system(inputs.paths.resolve(path).path, Effect::AllowRead, &origin));
        let aliases = inputs.aliases.iter().map(|alias| alias.grant.clone());
        let grants = [workspace].into_iter().chain(named).chain(system).chain(aliases);
        Self {
            inputs,
            access: Access::default(),
            write_roots,
            agent_stores: Vec::new(),
            asked_grants: Vec::new(),
            missing_grants: Vec::new(),
            link_chains: Vec::new(),
            pinned_links: BTreeSet::new(),
            lasting: Vec::new(),
            sockets: BTreeSet::new(),
            second_mounts: SecondMountRules::new(&inputs.mounts, &inputs.workspace, grants),
        }
    }

    /// Adds the workspace, the policy's own rules and the private home.
    pub fn add_named(&mut self, named: &NamedPaths, notes: &mut Vec<String>) -> Result<()> {
        for path in &named.0 {
            match path.asked {
                PathRequest::Rule(effect) if !effect.grants() => {
                    self.restrict(Rule::user(&path.named, effect, &path.origin), &path.resolved)
                }
                _ => {}
            }
        }
        self.grant_workspace(&self.inputs.named_workspace)?;
        self.grant_named(named, notes)?;
        self.refuse_missing(named)?;
        notes.extend(self.note_on_written_workspace());
        if !self.access.allows(&self.inputs.home, Right::Read) {
            self.access.add(Rule::system(&self.inputs.home, Effect::Private, &Origin::BuiltIn("the private home")));
        }
        Ok(())
    }

    pub fn mirror(&mut self, named: impl Into<PathBuf>, resolved: &Resolved, authority: Authority, origin: &Origin) {
        if !resolved.links.is_empty() {
            let (path, links) = (resolved.path.clone(), resolved.links.clone());
            self.link_chains.push(LinkChain { named: named.into(), path, links, authority, origin: origin.clone() });
        }
    }
}
