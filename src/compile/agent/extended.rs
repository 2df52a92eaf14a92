//! Directories of plugins that are the role's own, so that what is installed inside lasts, with the host's shown in them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::AgentOnHost;
use super::shared::SHARED;
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::rules::Rules;
use crate::host::git::file;
use crate::host::mounts;
use crate::plan::access::OpensSeals;
use crate::plan::agent::{PluginCache, Role};
use crate::plan::view::{Content, below};

/// With fewer plugins, a mount for each takes less than a millisecond.
const CROWD: usize = 32;

/// The profile's extended directories on the host. The last name of one may be `*`.
pub fn listed(subject: &AgentOnHost) -> Vec<PathBuf> {
    subject.profile.extended.iter().map(|spot| subject.host.locate(spot)).collect()
}

pub fn is_listed(listed: &[PathBuf], path: &Path) -> bool {
    let stands_for = |it: &PathBuf| it.as_os_str().as_encoded_bytes().ends_with(b"/*") && it.parent() == path.parent();
    listed.iter().any(|it| it == path || stands_for(it))
}

/// Shows each entry of `source` in `target`, which the role keeps at `kept`.
pub fn place(
    rules: &Rules,
    subject: &AgentOnHost,
    [source, target, kept]: [&Path; 3],
    role: &mut Role,
    extras: &mut Extras,
) {
    let (paths, listed) = (rules.inputs.paths, listed(subject));
    if listed.contains(&source.join("*")) && fits_one_seed(rules, source, kept) {
        extras.place(target, PlacementKind::SharedSeed(source.into()), SHARED);
        let cache = PluginCache { source: paths.resolve(source).path, inside: target.into(), kept: kept.into() };
        return role.plugin_caches.push(cache);
    }
    let entries = Vec::from_iter(paths.children(source));
    let merged = Vec::from_iter(subject.profile.settings.iter().map(|spec| subject.host.locate(&spec.path)));
    let mut in_use = HashSet::default();
    for (path, kind) in entries.iter().filter(|(path, _)| !merged.contains(path)) {
        let (inside, resolved) = (target.join(name(path)), paths.resolve(path));
        let may_show = || rules.may_show(&resolved, OpensSeals::Stores);
        in_use.extend((kind.is_dir() && may_show()).then(|| name(path)));
        if kind.is_symlink() {
            // `shared::place_all` shows its end, if that may be shown.
            path.read_link().into_iter().for_each(|text| extras.place(&inside, PlacementKind::Link(text), SHARED));
        } else if kind.is_dir() && is_listed(&listed, path) {
            place(rules, subject, [path, &inside, &kept.join(name(path))], role, extras);
        } else if kind.is_dir() {
            extras.place(inside, PlacementKind::SharedSeed(path.clone()), SHARED);
        } else if kind.is_file() && may_show() && file::open(&resolved.path).is_ok() {
            let content = Content::HostFile(resolved.path);
            extras.place(inside, PlacementKind::File { content, writable: true }, SHARED);
        }
    }
    // They may be the mount points of plugins that the host no longer has.
    let stale = file::children(kept).filter(|(path, kind)| kind.is_dir() && !in_use.contains(name(path)));
    role.mount_directories.extend(stale.map(|(path, _)| path));
}

/// Whether a cache is large, and one seed can show it: all of it may be shown, and the role has no plugin there. One
/// for each marketplace would not do, since Claude Code renames a new plugin into that from the cache's top.
fn fits_one_seed(rules: &Rules, source: &Path, kept: &Path) -> bool {
    let (hosts, source) = (contents(source), rules.inputs.paths.resolve(source));
    let is_within = |path: &Path| below(path, &source.path).is_some();
    hosts.len() >= CROWD
        && contents(kept).is_subset(&hosts)
        && rules.may_show(&source, OpensSeals::Stores)
        && !rules.access.rules().any(|rule| rule.effect.hides() && is_within(&rule.path))
        && mounts::read().is_ok_and(|table| !table.iter().any(|mount| is_within(&mount.point)))
}

/// The names of a cache's marketplaces, and of the plugins in each.
fn contents(cache: &Path) -> HashSet<(OsString, Option<OsString>)> {
    let mut found = HashSet::default();
    for (market, kind) in file::children(cache) {
        let plugins = kind.is_dir().then(|| file::children(&market)).into_iter().flatten();
        let names = plugins.map(|(plugin, _)| Some(name(&plugin).into())).chain([None]);
        found.extend(names.map(|plugin| (name(&market).into(), plugin)));
    }
    found
}

fn name(path: &Path) -> &OsStr {
    path.file_name().unwrap_or_default()
}
