//! Workspace copies, collection, and the other routes to a protected root.

mod collect;
mod copy;
mod hard_links;
mod objects;

use std::collections::BTreeMap;
use std::path::Path;

use super::extras::Extras;
use super::inputs::Inputs;
use super::rules::Rules;
use crate::error::Result;
use crate::host::git::Repository;
use crate::origin::Origin;
use crate::plan::access::{Access, Effect, Right, Rule};
use crate::plan::eval::Eval;
use crate::plan::routes::RouteKind;
use crate::policy::or_default;

/// The origin of the seals that keep the rest of the history away from a copy.
const HEAD_ONLY: Origin = Origin::BuiltIn("--git-history head");

/// Protects each protected root in the other worktrees too, and the history that a copy must not have.
pub fn seal(rules: &mut Rules) -> Result<()> {
    let (inputs, access) = (rules.inputs, &rules.access);
    let mut seals = Vec::new();
    for holder in holders(inputs, &protected_roots(access)) {
        for worktree in holder.repository.other_worktrees(inputs.paths) {
            seals.extend(holder.roots.iter().map(|(path, root)| root.on(worktree.join(path))));
        }
    }
    // Where the command cannot write, one is kept hidden even if a checkout on the host creates it later.
    let may_come = |path: &Path| access.allows(path, Right::Read) && !access.allows(path, Right::Write);
    seals.retain(|seal| inputs.paths.kind(&seal.path).exists() || may_come(&seal.path));
    for path in copy::other_history(inputs)? {
        let seal = Rule::automatic(&path, Effect::Protected, &HEAD_ONLY);
        if path.starts_with(&inputs.workspace) && copy::is_git_dir_of(inputs, &path) {
            // The copy is made from it.
            rules.restrict_elsewhere(&seal);
        } else {
            seals.push(seal);
        }
    }
    for seal in seals {
        let resolved = inputs.paths.resolve(&seal.path);
        rules.restrict(seal, &resolved);
    }
    Ok(())
}

/// Plans the copy and the collection once `access` is final, and refuses a protected path that git or a hard link
/// exposes.
pub fn finish(inputs: &Inputs, access: &Access, extras: &mut Extras) -> Result<Eval> {
    let roots = protected_roots(access);
    let holders = holders(inputs, &roots);
    let copy = copy::plan(inputs, access, &holders, &mut extras.notes)?;
    objects::refuse_exposed(inputs, access, copy.as_ref(), &roots, &holders)?;
    if or_default(&inputs.policy.audit) {
        hard_links::refuse(inputs, access, copy.as_ref(), &roots, &mut extras.notes)?;
    }
    Ok(Eval { copy, collect: collect::plan(inputs, access)? })
}

fn protected_roots(access: &Access) -> Vec<&Rule> {
    let mut roots: Vec<_> =
        access.rules().filter(|rule| rule.effect == Effect::Protected && rule.is_explicit()).collect();
    roots.sort();
    roots
}

/// A repository, and the protected roots that lie strictly inside its worktree, each with its path from the top.
struct RepositoryWithRoots<'a> {
    repository: Repository,
    roots: Vec<(&'a Path, &'a Rule)>,
}

fn holders<'a>(inputs: &Inputs, roots: &[&'a Rule]) -> Vec<RepositoryWithRoots<'a>> {
    let mut by_directory: BTreeMap<&Path, Option<RepositoryWithRoots>> = BTreeMap::new();
    for &root in roots {
        for above in root.path.ancestors().skip(1) {
            let find = || {
                Some(RepositoryWithRoots {
                    repository: Repository::as_claimed(above, inputs.paths)?,
                    roots: Vec::new(),
                })
            };
            if let (Some(holder), Ok(path)) =
                (by_directory.entry(above).or_insert_with(find), root.path.strip_prefix(above))
            {
                holder.roots.push((path, root));
            }
        }
    }
    by_directory.into_values().flatten().collect()
}

/// The origin of the rule that shows the host's own `path` at another place.
fn shown_elsewhere<'a>(inputs: &'a Inputs, access: &'a Access, path: &Path) -> Option<&'a Origin> {
    let routes = inputs.routes(access, path, Right::Read);
    let elsewhere = routes.iter().find(|route| matches!(route.by, RouteKind::Alias(_)) || route.inside != path)?;
    match elsewhere.by {
        RouteKind::Alias(alias) => Some(&alias.grant.origin),
        _ => elsewhere.decision.rule.map(|rule| &rule.origin),
    }
}
