//! Directories of plugins that are the role's own, so that what is installed inside lasts, with the host's shown in them.

use std::path::{Path, PathBuf};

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
    let is_listed = |path: &Path| {
        let mut listed = subject.profile.extended.iter().map(|spot| subject.host.locate(spot));
        listed.any(|it| it == path || it == path.with_file_name("*"))
    };
    let is_merged = |path: &Path| subject.profile.settings.iter().any(|spec| subject.host.locate(&spec.path) == path);
    let own = kept.iter().flat_map(|kept| file::children(kept));
    let mut stale: Vec<_> = own.filter(|(_, kind)| kind.is_dir()).map(|(path, _)| path).collect();
    for (path, kind) in file::children(source).filter(|(path, _)| !is_merged(path)) {
        let name = path.file_name().unwrap_or_default();
        let (inside, resolved) = (target.join(name), rules.inputs.paths.resolve(&path));
        if kind.is_symlink() {
            // `shared::place_all` shows its end, if that may be shown.
            path.read_link().into_iter().for_each(|text| extras.place(&inside, PlacementKind::Link(text), SHARED));
        } else if kind.is_dir() && is_listed(&path) {
            stale.splice(0..0, place(rules, subject, &path, &inside, kept.as_ref().map(|it| it.join(name)), extras));
        } else if kind.is_dir() {
            extras.place(inside, PlacementKind::SharedSeed(path), SHARED);
        } else if kind.is_file() && rules.may_show(&resolved, OpensSeals::Stores) && file::open(&resolved.path).is_ok()
        {
            let content = Content::HostFile(resolved.path);
            extras.place(inside, PlacementKind::File { content, writable: true }, SHARED);
        }
    }
    stale
}
