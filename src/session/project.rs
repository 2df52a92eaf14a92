//! Finds the policy at the top of the workspace, and what the user has trusted of it.

use std::path::{Path, PathBuf};

use crate::compile::workspace;
use crate::error::Result;
use crate::host::caller::Caller;
use crate::host::paths::Resolver;
use crate::host::second_mounts::SecondMounts;
use crate::policy::ProjectPolicy;
use crate::state::trust::{self, Record};
use crate::text::{quoted, shown};

const NAMES: [&str; 4] = [".sandbox-run.yaml", ".sandbox-run.yml", ".sandbox-run.json", ".sandbox-run.toml"];

pub fn files(workspace: &Path) -> impl Iterator<Item = PathBuf> {
    NAMES.iter().map(|name| workspace.join(name)).filter(|file| file.symlink_metadata().is_ok())
}

/// Resolved.
pub fn workspace(named: Option<&Path>, caller: &Caller) -> Result<PathBuf> {
    let paths = Resolver::default();
    match named {
        Some(named) => Ok(paths.resolve(&caller.locate(named)).path),
        None => Ok(workspace::default_for(caller, &paths, &SecondMounts::read(&paths)?)),
    }
}

/// `--state-dir` does not move the record: a run that was given another one could write it.
pub fn record<'a>(workspace: &'a Path, caller: &Caller) -> Option<Record<'a>> {
    caller.state_dir(None).map(|state_dir| Record::of(workspace, &state_dir))
}

/// `named` is the workspace, if any other layer names one.
pub fn find(named: Option<&Path>, caller: &Caller) -> Result<Option<ProjectPolicy>> {
    // Most runs have none, and need not look for the repository.
    if named.is_none() && caller.cwd.ancestors().flat_map(files).next().is_none() {
        return Ok(None);
    }
    let workspace = workspace(named, caller)?;
    let Some(file) = files(&workspace).next() else { return Ok(None) };
    let trusted = record(&workspace, caller).map(|record| record.read()).unwrap_or_default();
    Ok(Some(ProjectPolicy { file, trusted }))
}

/// A note on a policy that the user may count on, and that is not the one `found`.
pub fn passed_over(found: Option<&ProjectPolicy>, named: Option<&Path>, caller: &Caller) -> Result<Option<String>> {
    if let Some(ProjectPolicy { file, .. }) = found {
        let second = file.parent().and_then(|workspace| files(workspace).nth(1));
        return Ok(second.map(|it| format!("the policy {} is not loaded, since there is {}", shown(it), shown(file))));
    }
    let place = if named.is_some() { &workspace(named, caller)? } else { &caller.cwd };
    let Some(project) = caller.state_dir(None).and_then(|state_dir| trust::around(place, &state_dir)) else {
        return Ok(None);
    };
    let workspace = workspace(named, caller)?;
    Ok(match files(project).next() {
        Some(file) => {
            Some(format!("the policy {} is not loaded, since the workspace is {}", shown(file), shown(workspace)))
        }
        None => (project == workspace).then(|| {
            let revoke = format!("sandbox-run trust --revoke --workspace {}", quoted(project));
            format!("the policy that you trusted in {} is gone; if that is meant, run `{revoke}`", shown(project))
        }),
    })
}
