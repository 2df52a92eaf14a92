//! Where one role can change what another reads.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::host::second_mounts::SecondMounts;
use crate::plan::Plan;
use crate::plan::access::{Effect, Right, Rule};
use crate::plan::view::below;
use crate::text::{counted, listed, shown};

pub struct Overlaps<'a> {
    roles: Vec<Role<'a>>,
    /// Each path that some role is granted.
    places: BTreeMap<&'a Path, Place>,
}

struct Role<'a> {
    name: &'a str,
    plan: &'a Plan,
    /// No route is open unless one of these is at or above its end.
    grants: Vec<&'a Rule>,
}

/// Roles are given by their index.
struct Place {
    /// Every path that it has on the host.
    paths: Vec<PathBuf>,
    granted_to: BTreeSet<usize>,
    readers: OnceCell<Vec<usize>>,
}

impl<'a> Overlaps<'a> {
    pub fn new(peers: &[(&'a str, &'a Plan)], mounts: &SecondMounts) -> Self {
        let (mut roles, mut places) = (Vec::new(), BTreeMap::new());
        for (index, &(name, plan)) in peers.iter().enumerate() {
            let rules = plan.access.rules().chain(plan.view.aliases.iter().map(|alias| &alias.grant));
            let mut grants = Vec::from_iter(rules.filter(|rule| rule.effect.grants()));
            for rule in grants.iter().filter(|it| it.effect != Effect::Automatic && !it.path.starts_with("/dev")) {
                let (granted_to, readers) = Default::default();
                let new = || Place { paths: mounts.all_paths(&rule.path), granted_to, readers };
                places.entry(rule.path.as_path()).or_insert_with(new).granted_to.insert(index);
            }
            grants.extend(plan.eval.collect.iter().map(|collect| &collect.grant));
            roles.push(Role { name, plan, grants });
        }
        Self { roles, places }
    }

    /// The notes for the role `name`, as a writer.
    pub fn of(&self, name: &str) -> Vec<String> {
        let Some(writer) = self.roles.iter().position(|role| role.name == name) else { return Vec::new() };
        // For each reader, the last path that was told of. What lies below that is no news.
        let (mut notes, mut told) = (Vec::new(), vec![None; self.roles.len()]);
        for (&path, place) in self.places.iter().filter(|(_, place)| self.roles[writer].can(Right::Write, place)) {
            let may_read = |role: &usize| self.roles[*role].can(Right::Read, place);
            let mut names = Vec::new();
            for &reader in place.readers.get_or_init(|| (0..self.roles.len()).filter(may_read).collect()) {
                let is_theirs = reader != writer && [writer, reader].iter().any(|it| place.granted_to.contains(it));
                if is_theirs && told[reader].is_none_or(|above| below(path, above).is_none()) {
                    told[reader] = Some(path);
                    names.push(self.roles[reader].name);
                }
            }
            if !names.is_empty() {
                let count = counted(names.len(), "other role");
                notes.push(format!("writes {}, which {count} can read: {}", shown(path), listed(&names)));
            }
        }
        notes
    }
}

impl Role<'_> {
    fn can(&self, right: Right, Place { paths, .. }: &Place) -> bool {
        let is_near = self.grants.iter().any(|grant| paths.iter().any(|path| below(path, &grant.path).is_some()));
        let route = is_near.then(|| self.plan.open_route(paths, right)).flatten();
        route.is_some_and(|route| right == Right::Read || route.reaches_host())
    }
}
