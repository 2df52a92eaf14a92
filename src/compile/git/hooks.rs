//! Git skips a hook that it cannot see, and a hook may block a commit. So those that the user's `core.hooksPath` names
//! for every repository enter, or the launch stops.

use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::Configs;
use crate::compile::automatic::{AutomaticGrant, Implied};
use crate::compile::inputs::Inputs;
use crate::compile::links;
use crate::error::{Error, Result};
use crate::host::git::config::{self, ConfigEntry};
use crate::host::git::file;
use crate::host::paths::FileKind;
use crate::origin::Origin;
use crate::plan::access::{Access, OpensSeals, Right, Rule};
use crate::text::{quoted, shown};

const KEY: &str = "core.hookspath";

/// The path as the user's git takes it. A relative one starts at the top of each worktree.
fn named(inputs: &Inputs, configs: &Configs) -> Option<PathBuf> {
    let is_replaced = inputs.set_value("GIT_CONFIG_GLOBAL").is_some();
    let value = config::last(&configs.user.entries, KEY).filter(|_| inputs.shares_config() && !is_replaced)?;
    config::path(value, Path::new(""), inputs.caller)
}

/// The directory, and the links in it, by which a link manager keeps single hooks.
fn parts(inputs: &Inputs, directory: &Path) -> Vec<PathBuf> {
    let directory = inputs.paths.resolve(directory).path;
    let links = file::children(&directory).filter(|(_, kind)| kind.is_symlink()).map(|(path, _)| path);
    links.chain([directory.clone()]).collect()
}

pub fn grant(inputs: &Inputs, configs: &Configs, implied: &mut Implied) {
    let Some(directory) = named(inputs, configs).filter(|path| path.is_absolute()) else { return };
    let is_planted = links::planted(&inputs.write_roots, &inputs.paths.resolve(&directory)).is_some();
    if is_planted || configs.may_be_planted(inputs, KEY) {
        return;
    }
    let origin = Origin::BuiltIn("your global git hooks");
    let grant = |path| AutomaticGrant { path, write: false, opens: OpensSeals::Nothing, origin: origin.clone() };
    implied.grants.extend(parts(inputs, &directory).into_iter().chain([directory]).map(grant));
}

/// The line for the generated config, once `access` is final.
pub fn entry(inputs: &Inputs, access: &Access, configs: &Configs) -> Result<Option<ConfigEntry>> {
    let Some(mut directory) = named(inputs, configs) else { return Ok(None) };
    if directory.is_absolute() {
        directory = inputs.paths.resolve(&directory).path;
        let has_git = inputs.repository.as_ref().is_some_and(|it| access.allows(&it.worktree, Right::Read));
        let are_used = has_git && config::last(&configs.own.entries, KEY).is_none();
        let mut parts = parts(inputs, &directory).into_iter().rev().map(|part| inputs.paths.resolve(&part));
        if let Some(hidden) =
            parts.find(|part| are_used && part.kind.exists() && !access.allows(&part.path, Right::Read))
        {
            let fix = access.decide(&hidden.path, Right::Read).fix(&hidden.path, Right::Read);
            let fix = fix.unwrap_or_else(|| format!("move {} out of what is hidden", quoted(&hidden.path)));
            return Err(Error::new(format!(
                "git would skip your global hooks: {} is out of view",
                shown(&hidden.path)
            ))
            .origin("core.hooksPath")
            .help(format!("{fix}, or set agent.shareConfig to false to run without them")));
        }
    }
    Ok(Some(ConfigEntry::new(KEY, directory.into_os_string().into_vec())))
}

/// A run may have made the repository, so its own hooks earn a note and no grant.
pub fn out_of_view(inputs: &Inputs, access: &Access, configs: &Configs) -> Option<String> {
    let repository = inputs.repository.as_ref().filter(|it| access.allows(&it.worktree, Right::Read))?;
    let common_dir = repository.common_dir.as_ref()?;
    let directory = match config::last(&configs.own.entries, KEY) {
        Some(value) => config::path(value, &repository.worktree, inputs.caller)?,
        None => named(inputs, configs).is_none().then(|| common_dir.join("hooks"))?,
    };
    // A copy of a linked worktree has a `.git` of its own, where relative links lead into the copy.
    let is_copied = |path: &Path| inputs.is_copy() && common_dir.parent().is_some_and(|main| path.starts_with(main));
    let is_asked_for = |path: &Path| access.hiding(path).is_some_and(Rule::is_explicit);
    let parts = parts(inputs, &directory).into_iter().rev().map(|part| inputs.paths.resolve(&part));
    let hook = parts
        .filter(|part| matches!(part.kind, FileKind::File | FileKind::Directory))
        .map(|part| part.path)
        .find(|path| !access.allows(path, Right::Read) && !is_copied(path) && !is_asked_for(path))?;
    Some(format!(
        "git will skip the repository's hooks that are out of view; if you set them up, use --allow-read {}",
        quoted(&hook)
    ))
}
