//! The layer of a policy that `update --save` makes.

use std::path::{Path, PathBuf};

use super::project;
use crate::error::{Error, Result};
use crate::host::caller::Caller;
use crate::host::paths::Resolver;
use crate::policy::document::Document;
use crate::policy::{Change, Place};
use crate::state::saved;
use crate::text::shown;

/// `--state-dir` does not move it: a run that was given another one could write it.
fn file(workspace: &Path, caller: &Caller) -> Option<PathBuf> {
    Some(saved::path(&Resolver::default().resolve(&caller.state_dir(None)?).path, workspace))
}

/// Most users have none, and need not look for the repository.
fn workspace_if_any_are_saved(named: Option<&Path>, caller: &Caller) -> Result<Option<PathBuf>> {
    let has_any = caller.state_dir(None).is_some_and(|state_dir| state_dir.join(saved::DIRECTORY).exists());
    has_any.then(|| project::workspace(named, caller)).transpose()
}

/// `named` is the workspace, if any other layer names one.
pub fn find(named: Option<&Path>, caller: &Caller) -> Result<Vec<Document>> {
    let Some(file) = workspace_if_any_are_saved(named, caller)?.and_then(|it| file(&it, caller)) else {
        return Ok(Vec::new());
    };
    let place = |key| Place::File { file: shown(&file).into(), line: 1, column: 1, key };
    saved::read::<Change>(&file)?.iter().map(|change| change.document(place, true)).collect()
}

/// A note on the denies that were saved for a directory around the workspace.
pub fn passed_over(named: Option<&Path>, caller: &Caller) -> Option<String> {
    let workspace = workspace_if_any_are_saved(named, caller).ok()??;
    let denies = |change: &Change| !change.deny_host.is_empty() || !change.deny_request.is_empty();
    let changes = |directory: &Path| saved::read::<Change>(&file(directory, caller)?).ok();
    let around = workspace.ancestors().skip(1).find(|it| changes(it).is_some_and(|all| all.iter().any(denies)))?;
    Some(format!("the denies saved for {} are not loaded, since the workspace is {}", shown(around), shown(&workspace)))
}

pub fn add(workspace: &Path, change: &Change, caller: &Caller) -> Result<PathBuf> {
    let file = file(workspace, caller).ok_or_else(|| Error::new("the run has no home"))?;
    saved::add(&file, workspace, change.clone()).map(|()| file)
}
