//! Keeps a link that one run planted from widening the next.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::inputs::Inputs;
use crate::error::{Error, Result};
use crate::host::paths::{Link, Resolved};
use crate::origin::Origin;
use crate::plan::access::{Access, Effect, Right};
use crate::plan::view::below;
use crate::text::{quoted, shown};

/// `granted`, and the other places that this run or an earlier one can write.
pub fn write_roots(inputs: &Inputs, granted: impl Iterator<Item = PathBuf>) -> Vec<PathBuf> {
    let mounts = inputs.aliases.iter().filter(|alias| alias.grant.effect == Effect::AllowWrite);
    let mounts = mounts.map(|alias| alias.grant.path.clone());
    let own = [Some(&inputs.workspace), inputs.state_dir.as_ref(), inputs.policy.harness_root.as_ref()];
    let roots = granted.chain(mounts).chain(own.into_iter().flatten().cloned());
    roots.flat_map(|root| inputs.mounts.all_paths(&root)).collect()
}

/// With the git directory, and all else that `access` has come to grant for writing.
pub fn final_write_roots(inputs: &Inputs, access: &Access) -> Vec<PathBuf> {
    write_roots(inputs, access.rules().filter(|rule| rule.effect == Effect::AllowWrite).map(|rule| rule.path.clone()))
}

pub fn within(roots: &[PathBuf], path: &Path) -> bool {
    roots.iter().any(|root| below(path, root).is_some())
}

/// The caller's variables that a program outside must not get, since they name a place for which `is_written` holds.
pub fn variables_naming(inputs: &Inputs, is_written: impl Fn(&Path) -> bool) -> Vec<OsString> {
    let names_written = |value: &OsStr| {
        let parts = value.as_bytes().split(|byte| b":= \"'".contains(byte)).map(OsStr::from_bytes).chain([value]);
        parts.map(Path::new).any(|path| path.is_absolute() && is_written(path))
    };
    // Always, so that where the user's shell has been does not stand in the way of an update.
    let is_directory = |name: &OsStr| name == "PWD" || name == "OLDPWD";
    let found = inputs.caller.env.iter().filter(|(name, value)| is_directory(name) || names_written(value));
    found.map(|(name, _)| name.clone()).collect()
}

/// The first link on the way that a sandboxed command could have made.
pub fn planted<'a>(roots: &[PathBuf], resolved: &'a Resolved) -> Option<&'a Link> {
    resolved.links.iter().find(|link| within(roots, &link.path))
}

/// The links that take `named` out of a project, to a file of another name. A run in that project may have made one.
/// A link manager's links lie outside projects, or keep the name.
pub fn astray<'a>(inputs: &'a Inputs, named: &'a Path, resolved: &'a Resolved) -> impl Iterator<Item = &'a Link> {
    resolved.links.iter().filter(move |link| {
        let end = inputs.paths.resolve(&link.path).path;
        !keeps_name(named, &resolved.path)
            && !keeps_name(&link.path, &end)
            && link.path.parent().and_then(|parent| project(inputs, parent)).is_some_and(|top| !end.starts_with(top))
    })
}

/// As `python` does with `python3.12`, and `.npmrc` with `work.npmrc`.
fn keeps_name(link: &Path, end: &Path) -> bool {
    let (stem, name) = (link.file_stem().unwrap_or_default(), end.file_name().unwrap_or_default());
    name.to_string_lossy().contains(stem.to_string_lossy().trim_start_matches('.'))
        && link.extension().is_none_or(|ending| end.extension() == Some(ending))
}

/// The checkout around `directory`, or else that itself, unless it is where programs and their settings are installed.
fn project<'a>(inputs: &Inputs, directory: &'a Path) -> Option<&'a Path> {
    let own: Vec<_> =
        directory.ancestors().take_while(|it| !inputs.homes.iter().any(|home| home.starts_with(it))).collect();
    let top = own.last()?.file_name()?;
    let is_installed =
        top == "bin" || top.as_encoded_bytes().starts_with(b".") || within(&inputs.defaults.system, directory);
    let checkout = own.iter().find(|it| inputs.paths.kind(&it.join(".git")).exists());
    checkout.or(own.iter().find(|it| !is_installed && !it.ends_with(".bin"))).copied()
}

/// Refuses a path that goes through a planted link to something that the command could not use anyway.
pub fn refuse_planted(
    roots: &[PathBuf],
    access: &Access,
    resolved: &Resolved,
    right: Right,
    origin: &Origin,
) -> Result<()> {
    match planted(roots, resolved) {
        Some(link) if !access.allows(&resolved.path, right) => Err(Error::new(format!(
            "cannot follow {} to {}: the link lies where a sandboxed command can write",
            shown(&link.path),
            shown(&resolved.path)
        ))
        .origin(origin)
        .help(format!("if you trust the link, name its target: {}", quoted(&resolved.path)))),
        _ => Ok(()),
    }
}

/// Resolves a path that the runner itself will write.
pub fn checked(inputs: &Inputs, access: &Access, path: &Path, origin: &Origin) -> Result<Resolved> {
    let resolved = inputs.resolve(path);
    refuse_planted(&final_write_roots(inputs, access), access, &resolved, Right::Write, origin)?;
    Ok(resolved)
}
