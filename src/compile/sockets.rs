//! Masks the host's sockets that are in view.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::placements::ResolvedPlacements;
use super::rules::Rules;
use crate::error::{Context, Result};
use crate::host::globs::{self, MatchKind, Search};
use crate::host::paths::FileKind;
use crate::host::sockets;
use crate::origin::Origin;
use crate::plan::access::{Effect, Right, Rule};

pub fn hide(rules: &mut Rules, placed: &ResolvedPlacements) -> Result<()> {
    let bound = sockets::bound().context("cannot list the host's sockets in /proc/net/unix")?;
    let (absolute, relative): (Vec<_>, Vec<_>) = bound.into_iter().partition(|name| name.is_absolute());
    let aliased = || placed.aliases.iter().map(|alias| &alias.grant);
    let is_shown =
        |path: &PathBuf| rules.access.allows(path, Right::Read) || aliased().any(|grant| path.starts_with(&grant.path));
    let in_view = |path: &Path| rules.inputs.mounts.all_paths(path).iter().any(is_shown);
    // Judged by name first: resolving every socket on the machine could wake a stalled mount.
    let near = |name: &&PathBuf| in_view(name) || name.starts_with("/var/run") || name.starts_with("/home");
    let mut found: Vec<_> = absolute.iter().filter(near).map(|name| rules.inputs.paths.resolve(name)).collect();
    if !relative.is_empty() {
        // The table does not say where a relative name starts, so the user's trees are searched.
        let roots = rules.asked_grants.iter().map(|(_, rule)| rule).chain(aliased()).map(|rule| &rule.path);
        let roots =
            roots.chain([&rules.inputs.workspace]).filter(|root| rules.inputs.paths.kind(root) == FileKind::Directory);
        let names: Vec<_> = relative.iter().filter_map(|name| name.file_name()).collect();
        let patterns: Vec<_> = names.iter().copied().map(at_any_depth).collect();
        let searches = roots.flat_map(|root| {
            patterns.iter().map(|pattern| Search { base: root.clone(), pattern, except: &[], grants: false })
        });
        let matches = globs::find(&searches.collect::<Vec<_>>()).map_err(|(_, cause)| cause);
        for matched in matches.context("cannot search for the host's sockets")? {
            let places = match matched.kind {
                MatchKind::Plain(FileKind::Socket) => vec![matched.path],
                MatchKind::Unlistable => names.iter().map(|name| matched.path.join(name)).collect(),
                _ => continue,
            };
            found.extend(places.iter().map(|place| rules.inputs.paths.resolve(place)));
        }
    }
    found.retain(|socket| socket.kind == FileKind::Socket && in_view(&socket.path));
    let is_granted = |path: &PathBuf| rules.sockets.iter().any(|granted| path.starts_with(granted));
    found.retain(|socket| !rules.inputs.mounts.all_paths(&socket.path).iter().any(is_granted));
    for socket in found {
        rules.add_restriction(Rule::automatic(socket.path, Effect::DenyRead, &Origin::BuiltIn("a host socket")));
    }
    Ok(())
}

/// What a pattern cannot spell becomes a wildcard. That can only find more of the host's sockets.
fn at_any_depth(name: &OsStr) -> String {
    format!("**/{}", globset::escape(&name.to_string_lossy()).replace(['\\', char::REPLACEMENT_CHARACTER], "?*"))
}
