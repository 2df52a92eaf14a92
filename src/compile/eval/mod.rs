//! Workspace copies, collection, and the other routes to a protected root.

mod collect;
mod copy;
mod hard_links;
mod objects;
mod twins;

use std::collections::BTreeMap;
use std::path::Path;

use super::draft::{Draft, Inputs};
use crate::error::Result;
use crate::host::git::Repository;
use crate::origin::Origin;
use crate::plan::access::{Access, Effect, Right, Rule};
use crate::plan::eval::Eval;
use crate::policy::or_default;

/// The origin of the seals that keep the rest of the history away from a copy.
const HEAD_ONLY: Origin = Origin::BuiltIn("--git-history head");

/// Protects each protected root's twins: in other worktrees, and on other mounts.
/// `access` holds the workspace and the policy's own rules.
pub fn seal(inputs: &Inputs, access: &Access, draft: &mut Draft) -> Result<()> {
    let roots = protected_roots(access);
    let mut more = twins::in_other_worktrees(inputs, access, &roots);
    let history = copy::other_history(inputs)?;
    let all = roots.iter().map(|root| (&root.path, &root.origin)).chain(more.iter().map(|(path, from)| (path, from)));
    let mounted = twins::on_other_mounts(inputs, all.chain(history.iter().map(|path| (path, &HEAD_ONLY))).collect())?;
    // The copy is made from the workspace's own git directory, so only its twins are sealed.
    let own = |path: &Path| path.starts_with(&inputs.workspace) && copy::is_git_dir_of(inputs, path);
    more.extend(history.into_iter().filter(|path| !own(path)).map(|path| (path, HEAD_ONLY)));
    let rule = |(path, origin): (_, Origin)| match origin == HEAD_ONLY {
        true => Rule::automatic(path, Effect::Protected, &origin),
        false => Rule::user(path, Effect::Protected, &origin),
    };
    draft.protected.extend(more.into_iter().chain(mounted).map(rule));
    Ok(())
}

/// Plans the copy and the collection once `access` is final, and refuses a protected path that git or a hard link
/// exposes.
pub fn finish(inputs: &Inputs, access: &Access, draft: &mut Draft) -> Result<Eval> {
    let roots = protected_roots(access);
    let holders = holders(inputs, &roots);
    let copy = copy::plan(inputs, access, &holders, &mut draft.notes)?;
    objects::refuse_exposed(inputs, access, copy.as_ref(), &roots, &holders)?;
    if or_default(&inputs.policy.audit) {
        hard_links::refuse(inputs, access, copy.as_ref(), &roots, &mut draft.notes)?;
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
struct Holder<'a> {
    repository: Repository,
    roots: Vec<(&'a Path, &'a Rule)>,
}

fn holders<'a>(inputs: &Inputs, roots: &[&'a Rule]) -> Vec<Holder<'a>> {
    let mut by_directory: BTreeMap<&Path, Option<Holder>> = BTreeMap::new();
    for &root in roots {
        for above in root.path.ancestors().skip(1) {
            let find = || Some(Holder { repository: Repository::as_claimed(above, inputs.paths)?, roots: Vec::new() });
            if let (Some(holder), Ok(path)) =
                (by_directory.entry(above).or_insert_with(find), root.path.strip_prefix(above))
            {
                holder.roots.push((path, root));
            }
        }
    }
    by_directory.into_values().flatten().collect()
}

/// The origin of a mount or seed that shows the host's `path` at another place.
fn shown_elsewhere<'a>(inputs: &Inputs<'a>, access: &Access, path: &Path) -> Option<&'a Origin> {
    let mounts = inputs.policy.filesystem.mounts.iter().map(|mount| (&mount.source, &mount.origin));
    let seeds = inputs.policy.home.seed.iter().map(|seed| (&seed.source, &seed.origin));
    mounts.chain(seeds).find_map(|(source, origin)| {
        let source = inputs.resolve(source).path;
        let grant = Rule::user(source, Effect::AllowRead, origin);
        (path.starts_with(&grant.path) && access.decide_with(Some(&grant), path, Right::Read).allowed).then_some(origin)
    })
}
