//! A restriction is about the file, so it is laid on every path at which the host's mounts show that file.

use std::path::{Path, PathBuf};

use foldhash::HashSet;

use crate::host::second_mounts::SecondMounts;
use crate::origin::Origin;
use crate::plan::access::{Authority, Effect, OpensSeals, Rule};
use crate::text::shown;

pub struct SecondMountRules<'a> {
    mounts: &'a SecondMounts,
    workspace: &'a Path,
    /// Every grant that was asked for, at each of its paths.
    grants: Vec<Rule>,
    laid: HashSet<(PathBuf, Effect, Authority)>,
}

impl<'a> SecondMountRules<'a> {
    pub fn new(mounts: &'a SecondMounts, workspace: &'a Path, grants: impl Iterator<Item = Rule>) -> Self {
        let everywhere = |grant: Rule| mounts.all_paths(&grant.path).into_iter().map(move |path| grant.on(path));
        let grants = grants.take_while(|_| !mounts.is_empty()).flat_map(everywhere).collect();
        Self { mounts, workspace, grants, laid: HashSet::default() }
    }

    /// `rule`, on the other paths of its file and of what it holds.
    pub fn elsewhere(&mut self, rule: &Rule) -> Vec<Rule> {
        let key = |path: &Path| (path.to_owned(), rule.effect, rule.authority);
        if self.mounts.is_empty() || self.laid.contains(&key(&rule.path)) {
            return Vec::new();
        }
        // An overlay that the workspace lies on may keep its layers in a protected root, as one run's slot.
        let overlays = self.mounts.merging_parts(&rule.path).filter(|(_, merged)| !self.workspace.starts_with(merged));
        let parts = self.mounts.showing_parts(&rule.path).chain(overlays);
        let parts = parts.filter(|(part, _)| !self.is_lifted(rule, part)).map(|(_, other)| other.to_owned());
        // WSL mounts `/` below `/mnt`. A deny of either cannot mean that all is denied.
        let is_apart = |other: &PathBuf| !other.starts_with(&rule.path) && !rule.path.starts_with(other);
        let whole = self.mounts.showing_whole(&rule.path);
        let others: Vec<_> = whole.iter().cloned().chain(parts).filter(is_apart).collect();
        self.laid.extend(whole.iter().map(|other| key(other)));
        let origin = || Origin::Text(format!("{}, on another mount of {}", rule.origin, shown(&rule.path)).into());
        others.into_iter().map(|path| Rule { origin: origin(), ..rule.on(path) }).collect()
    }

    /// Whether a grant below `rule` takes `part` out of it. Only the workspace and the system do that to a seal.
    fn is_lifted(&self, rule: &Rule, part: &Path) -> bool {
        let lifts = |grant: &Rule| match rule.effect {
            _ if grant.authority == Authority::System => true,
            Effect::Protected | Effect::Store => grant.opens == OpensSeals::Everything,
            Effect::DenyRead => true,
            _ => grant.effect == Effect::AllowWrite,
        };
        let is_between = |grant: &Rule| part.starts_with(&grant.path) && !rule.path.starts_with(&grant.path);
        self.grants.iter().any(|grant| is_between(grant) && lifts(grant))
    }
}
