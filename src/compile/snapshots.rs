//! Decides whether a run starts with a snapshot, and of what.

use std::path::{Path, PathBuf};

use super::inputs::Inputs;
use crate::error::{Error, Result};
use crate::plan::access::{Access, Authority, Effect, Right};
use crate::plan::agent::AgentPlan;
use crate::plan::routes::Routes;
use crate::plan::snapshots::{NewSnapshot, Snapshots};
use crate::policy::{WorkspaceMode, or_default};

/// A run that cannot change the workspace gets none. A read-only one does if asked, since `update` can let it write.
pub fn plan(inputs: &Inputs, routes: Routes, agent: &AgentPlan) -> Result<Option<Snapshots>> {
    let (workspace, access) = (&inputs.policy.workspace, routes.access);
    let asked = workspace.snapshot.as_ref().filter(|setting| setting.value);
    let is_needed = match routes.copied {
        None if asked.is_some() || or_default(&workspace.mode) == WorkspaceMode::Write => true,
        _ => can_change(&inputs.workspace, routes),
    };
    if !is_needed {
        return Ok(None);
    }
    let Some(state_dir) = inputs.state_dir.clone() else {
        let error = Error::new("a snapshot needs a state directory, and there is no home");
        return asked.map_or(Ok(None), |it| Err(error.origin(&it.origin).help("name one with --state-dir DIR")));
    };
    let is_default = workspace.snapshot.is_none() && agent.name.is_some() && agent.role.is_some();
    let new = (asked.is_some() || is_default).then(|| {
        let common_dir = inputs.repository.as_ref().and_then(|repository| repository.common_dir.clone());
        let git_dir = common_dir.filter(|dir| !dir.starts_with(&inputs.workspace) && access.allows(dir, Right::Write));
        let roots: Vec<_> = git_dir.iter().chain([&inputs.workspace]).map(PathBuf::as_path).collect();
        let authority = if is_default { Authority::Automatic } else { Authority::User };
        NewSnapshot { authority, hidden: hidden(access, &roots, &state_dir), git_dir }
    });
    Ok(Some(Snapshots { state_dir, new }))
}

/// A grant or a mount can open a part of a workspace that is read-only or copied.
fn can_change(workspace: &Path, routes: Routes) -> bool {
    let rules = routes.access.rules().chain(routes.aliases.iter().map(|alias| &alias.grant));
    let granted = rules.filter(|rule| rule.effect == Effect::AllowWrite).map(|rule| &*rule.path);
    let mut places = granted.filter(|path| path.starts_with(workspace)).chain([workspace]);
    places.any(|path| routes.to(path, Right::Write).any(|route| route.reaches_host()))
}

/// A hidden directory with something writable in it is recorded after all. Our own state never is.
fn hidden(access: &Access, roots: &[&Path], state_dir: &Path) -> Vec<PathBuf> {
    let within = || access.rules().filter(|rule| roots.iter().any(|root| rule.path.starts_with(root)));
    let written: Vec<_> = within().filter(|rule| rule.effect == Effect::AllowWrite).collect();
    let hidden = within().filter(|rule| rule.effect.hides() && access.hiding(&rule.path).is_some());
    let closed = hidden.map(|rule| &*rule.path).filter(|path| !written.iter().any(|it| it.path.starts_with(path)));
    let mut paths: Vec<_> = closed.chain([state_dir]).map(PathBuf::from).collect();
    paths.sort();
    paths.dedup();
    paths
}
