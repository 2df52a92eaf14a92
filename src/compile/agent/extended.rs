//! Directories of plugins that are the role's own, so that what is installed inside lasts, with the host's shown in them.

use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::AgentOnHost;
use super::shared::SHARED;
use crate::compile::extras::{Extras, PlacementKind};
use crate::compile::rules::Rules;
use crate::host::git::file;
use crate::plan::access::OpensSeals;
use crate::plan::view::Content;

/// Shows each entry of `source` in `target`. Gives the directories in `kept`, the role's side of `target`, that may
/// be the mount points of plugins which the host no longer has.
pub fn place(
    rules: &Rules,
    subject: &AgentOnHost,
    source: &Path,
    target: &Path,
    kept: Option<PathBuf>,
    extras: &mut Extras,
) -> Vec<PathBuf> {
    let listed = Vec::from_iter(subject.profile.extended.iter().map(|spot| subject.host.locate(spot)));
    let is_listed = |path: &PathBuf| listed.contains(path);
    let are_all_listed = is_listed(&source.join("*"));
    let merged = Vec::from_iter(subject.profile.settings.iter().map(|spec| subject.host.locate(&spec.path)));
    let (mut stale, mut in_use) = (Vec::new(), HashSet::default());
    for (path, kind) in rules.inputs.paths.children(source).filter(|(path, _)| !merged.contains(path)) {
        let name = path.file_name().unwrap_or_default();
        let (inside, resolved) = (target.join(name), rules.inputs.paths.resolve(&path));
        let may_show = || rules.may_show(&resolved, OpensSeals::Stores);
        if kind.is_symlink() {
            // `shared::place_all` shows its end, if that may be shown.
            path.read_link().into_iter().for_each(|text| extras.place(&inside, PlacementKind::Link(text), SHARED));
        } else if kind.is_dir() && (are_all_listed || is_listed(&path)) {
            stale.extend(place(rules, subject, &path, &inside, kept.as_ref().map(|it| it.join(name)), extras));
        } else if kind.is_dir() {
            in_use.extend(may_show().then(|| name.to_owned()));
            extras.place(inside, PlacementKind::SharedSeed(path), SHARED);
        } else if kind.is_file() && may_show() && file::open(&resolved.path).is_ok() {
            let content = Content::HostFile(resolved.path);
            extras.place(inside, PlacementKind::File { content, writable: true }, SHARED);
        }
    }
    let own = kept.iter().flat_map(|kept| file::children(kept)).filter(|(_, kind)| kind.is_dir());
    stale.extend(own.map(|(path, _)| path).filter(|path| !in_use.contains(path.file_name().unwrap_or_default())));
    stale
}
