//! The ways from the command to one of the host's files: its own place, a mount or a seed, a copy, and collection.
//!
//! The host's own mounts may give a file several paths. The caller supplies those, and the compiler has laid each
//! restriction on all of them.

use std::path::{Path, PathBuf};

use super::Plan;
use super::access::{Access, Decision, Effect, Right, Rule};
use super::eval::Collect;
use super::view::{Alias, below, moved, process_in_proc};

pub struct Route<'a> {
    /// The path that the command uses. For collection, the host's.
    pub inside: PathBuf,
    pub by: RouteKind<'a>,
    pub decision: Decision<'a>,
}

#[derive(Clone, Copy)]
pub enum RouteKind<'a> {
    OwnPlace,
    Alias(&'a Alias),
    Collection(&'a Collect),
    /// A write this way does not change the host's file.
    WorkspaceCopy,
}

/// What is known of the routes before the view is.
#[derive(Clone, Copy)]
pub struct Routes<'a> {
    pub access: &'a Access,
    pub aliases: &'a [Alias],
    /// The workspace, if a copy stands in for it.
    pub copied: Option<&'a Path>,
}

impl<'a> Routes<'a> {
    /// The route at the own place of the host's `path`, and one for each alias that holds it.
    pub fn to(self, path: &Path, right: Right) -> impl Iterator<Item = Route<'a>> {
        let aliases = self.aliases.iter().filter(|alias| below(path, &alias.grant.path).is_some());
        [None].into_iter().chain(aliases.map(Some)).map(move |alias| self.through(alias, path, right))
    }

    fn through(self, alias: Option<&'a Alias>, path: &Path, right: Right) -> Route<'a> {
        let mut decision = self.access.decide_with(alias.map(|alias| &alias.grant), path, right);
        let Some(alias) = alias else {
            let is_copied = self.copied.is_some_and(|workspace| below(path, workspace).is_some());
            return Route {
                inside: path.into(),
                by: if is_copied { RouteKind::WorkspaceCopy } else { RouteKind::OwnPlace },
                decision,
            };
        };
        // A write grant on the source does not reach into a read-only alias.
        if decision.allowed && right == Right::Write && alias.grant.effect != Effect::AllowWrite {
            decision = Decision { allowed: false, rule: Some(&alias.grant) };
        }
        Route { inside: moved(path, &alias.grant.path, &alias.target), by: RouteKind::Alias(alias), decision }
    }
}

impl Route<'_> {
    /// Whether it is open, and ends at the host's own file.
    pub fn reaches_host(&self) -> bool {
        self.decision.allowed && !matches!(self.by, RouteKind::WorkspaceCopy)
    }
}

impl Plan {
    fn routes(&self) -> Routes<'_> {
        let copied = self.eval.copy.as_ref().map(|_| self.workspace.as_path());
        Routes { access: &self.access, aliases: &self.view.aliases, copied }
    }

    /// What happens when the command uses the resolved path `inside`.
    pub fn decide(&self, inside: &Path, right: Right) -> Decision<'_> {
        self.route_from(inside, right).decision
    }

    /// The open route to the file that has the resolved `paths`, or else the closed one at the first of them.
    /// If an alias shows another file at that first path, the answer is about that file.
    pub fn best_route(&self, paths: &[PathBuf], right: Right) -> Route<'_> {
        let direct = self.route_from(&paths[0], right);
        if direct.reaches_host() || matches!(direct.by, RouteKind::Alias(alias) if alias.target != alias.grant.path) {
            return direct;
        }
        self.open_route(paths, right).unwrap_or(direct)
    }

    /// A way to use the host's file that has the resolved `paths`. One that ends in the copy comes last.
    pub fn open_route(&self, paths: &[PathBuf], right: Right) -> Option<Route<'_>> {
        let shown = paths.iter().flat_map(|path| {
            let is_covered = move |route: &Route| self.host_path(&route.inside) != *path;
            let places = self.routes().to(path, right).filter(move |route| !is_covered(route));
            places.map(|route| self.route_from(&route.inside, right))
        });
        let collections = self.eval.collect.iter().filter(|_| right == Right::Write);
        let collected = collections.flat_map(|collect| paths.iter().filter_map(|path| self.collection(collect, path)));
        let open = shown.chain(collected).filter(|route| route.decision.allowed);
        open.min_by_key(|route| right == Right::Write && !route.reaches_host())
    }

    /// How `collect` would write the host's `path`, if that lies in its destination. The command chooses the names,
    /// so it is held to every rule below the destination, and to ours wherever they stand.
    pub fn collection<'a>(&'a self, collect: &'a Collect, path: &Path) -> Option<Route<'a>> {
        let destination = &collect.grant.path;
        below(path, destination)?;
        let mut rules = self.access.covering(None, path);
        rules.retain(|rule| !(rule.is_explicit() && rule.effect.restricts() && destination.starts_with(&rule.path)));
        let restriction = Decision::among(&rules, None, Right::Write).rule.filter(|rule| rule.effect.restricts());
        let allowed = restriction.is_none() && !self.host_would_run(path);
        let decision = Decision { allowed, rule: restriction.or(Some(&collect.grant)) };
        Some(Route { inside: path.into(), by: RouteKind::Collection(collect), decision })
    }

    /// A destination need not be a write root, so the plan may have no guard in it.
    fn host_would_run(&self, path: &Path) -> bool {
        let quarantine = &self.quarantine;
        let places: Vec<_> = self.routes().to(path, Right::Write).map(|route| route.inside).collect();
        let is_listed = |path: &Path| quarantine.lists(path) && !quarantine.lifted.iter().any(|it| it == path);
        path.iter().any(|name| name.eq_ignore_ascii_case(".git"))
            || path.ancestors().any(is_listed)
            || quarantine.files.iter().any(|watched| places.iter().any(|place| place.starts_with(&watched.path)))
            || below(path, &self.workspace).is_some_and(|path| quarantine.held_back.covers(path))
    }

    fn route_from(&self, inside: &Path, right: Right) -> Route<'_> {
        let route = self.routes().through(self.alias_showing(inside), &self.host_path(inside), right);
        let own_proc = self.own_proc(inside).filter(|_| right == Right::Read);
        Route { decision: own_proc.unwrap_or(route.decision), ..route }
    }

    /// The host's file that the command finds at `inside`.
    pub fn host_path(&self, inside: &Path) -> PathBuf {
        self.alias_showing(inside).map_or_else(|| inside.into(), |alias| alias.on_host(inside))
    }

    /// The alias that holds `inside`, unless a deeper grant has the host's own tree mounted there.
    fn alias_showing(&self, inside: &Path) -> Option<&Alias> {
        let alias = self.view.alias_at(inside)?;
        let is_mounted = |rule: &Rule| self.view.holder(&rule.path).is_some_and(|entry| entry.path == rule.path);
        let mut deeper = self.access.covering(None, inside);
        deeper.retain(|rule| rule.effect.grants() && !alias.target.starts_with(&rule.path));
        (!deeper.into_iter().any(is_mounted)).then_some(alias)
    }

    /// The decision to read `path`, if the sandbox's `/proc` shows it. That leaves out only the host's processes.
    fn own_proc(&self, path: &Path) -> Option<Decision<'_>> {
        below(path, Path::new("/proc"))?;
        // `/proc/self` has been resolved to our own id.
        let is_own = |id| id == std::process::id() || !self.walls.has(super::walls::Namespace::Pid);
        let is_shown = process_in_proc(path).is_none_or(is_own);
        let rule = self.access.decide(path, Right::Read).rule.filter(|rule| rule.effect == Effect::Private);
        (is_shown && rule.is_some()).then_some(Decision { allowed: true, rule })
    }
}
