//! Finds the new files that a listed name with a `*` stands for.

use std::io::ErrorKind;
use std::path::Path;

use super::disk::{self, ChangeTime};
use super::git::Inspection;
use crate::host::paths::{FileKind, Resolver};
use crate::plan::quarantine::{GuardReason, Pattern, Quarantine};

/// A mark takes a look into each entry, and there may be hundreds of skills.
pub fn is_due(pattern: &Pattern, at_exit: bool) -> bool {
    at_exit || pattern.mark.is_none()
}

/// Judges each as a new listed file.
pub fn inspect<'a>(
    patterns: impl Iterator<Item = &'a Pattern>,
    plan: &Quarantine,
    started: ChangeTime,
    inspection: &mut Inspection,
) {
    let paths = Resolver::default();
    let is_old = |path: &Path| path.symlink_metadata().is_ok_and(|meta| ChangeTime::of(&meta) < started);
    for pattern @ Pattern { directory, name, mark, at_launch } in patterns {
        // A write root cannot be replaced, so it has no new entry unless it has changed.
        if mark.is_none() && plan.roots.contains(directory) && is_old(directory) || disk::is_missing(directory) {
            continue;
        }
        let entries = directory.read_dir().inspect_err(|cause| {
            if cause.kind() == ErrorKind::PermissionDenied && directory.exists() && !is_old(directory) {
                inspection.cannot_check(directory, "it cannot be listed");
            }
        });
        let entries = entries.into_iter().flatten().flatten().map(|entry| entry.file_name());
        let new = entries.filter(|entry| pattern.fits(entry) && !at_launch.contains(entry));
        // The name with its `*` finds a link that stands in for the directory.
        for entry in new.chain([name.into()]).filter(|entry| !plan.lifted.contains(&directory.join(entry))) {
            inspection.has_met_any |= entry != name.as_str();
            let path = pattern.below(entry);
            let target = paths.resolve(&path);
            let links = || target.links.iter().map(|link| &*link.path);
            // Skills are often linked into place, which is harmless as long as the host ends where we do.
            let is_harmless = match plan.holds(links().chain([&*target.path])) {
                true => target.kind == FileKind::Missing && !path.is_symlink(),
                false => links().all(|link| !plan.holds([link]) || is_old(link)),
            };
            if !is_harmless {
                inspection.new_file(&path, GuardReason::Listed, None);
            }
        }
    }
}
