//! Finds the new files that a listed name with a `*` stands for.

use std::path::{Path, PathBuf};

use super::disk::{self, ChangeTime};
use crate::host::git::file;
use crate::host::paths::{Kind, Resolver};
use crate::plan::quarantine::{Pattern, Quarantine};

/// The paths to judge as new listed files.
pub fn candidates(plan: &Quarantine, started: ChangeTime) -> Vec<PathBuf> {
    let (paths, mut found) = (Resolver::default(), Vec::new());
    let is_old = |path: &Path| path.symlink_metadata().is_ok_and(|meta| ChangeTime::of(&meta) < started);
    for pattern @ Pattern { directory, name, mark, at_launch } in &plan.patterns {
        // A write root cannot be replaced, so it has no new entry unless it has changed.
        if mark.is_none() && plan.roots.contains(directory) && is_old(directory) || disk::is_missing(directory) {
            continue;
        }
        let entries = file::children(directory).filter_map(|(entry, _)| Some(entry.file_name()?.to_owned()));
        let new = entries.filter(|entry| pattern.fits(entry) && !at_launch.contains(entry));
        // The name with its `*` finds a link that stands in for the directory.
        for entry in new.chain([name.into()]).filter(|entry| !plan.lifted.contains(&directory.join(entry))) {
            let path = pattern.below(entry);
            let target = paths.resolve(&path);
            let links = || target.links.iter().map(|link| &*link.path);
            // Skills are often linked into place, which is harmless as long as the host ends where we do.
            let is_harmless = match plan.holds(links().chain([&*target.path])) {
                true => target.kind == Kind::Missing && !path.is_symlink(),
                false => links().all(|link| !plan.holds([link]) || is_old(link)),
            };
            found.extend((!is_harmless).then_some(path));
        }
    }
    found
}
