//! The plan of the init that builds and guards the trees of one change.

use std::path::{Path, PathBuf};

use super::insert;
use crate::compile::links::within;
use crate::compile::system::OWN;
use crate::compile::view::link_parents;
use crate::plan::Plan;
use crate::plan::access::Authority;
use crate::plan::quarantine::Quarantine;
use crate::plan::view::{EntryKind, HostTree, ViewEntry, below, tree_order};

/// `after`, cut down to what lies in `tops` and not in `carried`.
pub fn plan(after: &Plan, tops: &[PathBuf], carried: &[PathBuf], running: &Plan) -> Plan {
    let is_own = |path: &Path| within(tops, path) && !within(carried, path);
    let mut part = Plan { cwd: "/".into(), ..after.clone() };
    part.view.entries.retain(|entry| is_own(&entry.path) || matches!(entry.what, EntryKind::Proc));
    part.late_masks.retain(|late| is_own(&late.path));
    part.probes.retain(|probe| is_own(&probe.inside));

    let Quarantine {
        files,
        roots,
        git_dirs,
        lifted,
        patterns,
        dot_env,
        shadows,
        directories,
        repositories,
        granted,
        ..
    } = &mut part.quarantine;
    for paths in [roots, git_dirs, lifted, &mut dot_env.files, shadows, directories, granted] {
        paths.retain(|path| is_own(path));
    }
    files.retain(|file| is_own(&file.path));
    patterns.retain(|pattern| is_own(&pattern.directory));
    repositories.retain(|repository| is_own(&repository.worktree) || is_own(&repository.common_dir));

    for entry in &mut part.view.entries {
        if let EntryKind::Host(tree @ HostTree { write: true, .. }) = &mut entry.what {
            let parents =
                carried.iter().filter_map(|path| below(path, &entry.path)).flat_map(|it| it.ancestors().skip(1));
            tree.pins.extend(parents.filter(|pin| !pin.as_os_str().is_empty()).map(PathBuf::from));
            tree.pins.retain(|pin| is_own(&entry.path.join(pin)));
            tree.pins.sort_by(|a, b| tree_order(a, b));
            tree.pins.dedup();
        }
    }
    let mut add = |path: &Path, what| insert(&mut part.view, ViewEntry::new(path, what, Authority::System, &OWN));
    add(Path::new("/"), EntryKind::Frame);
    // So that the host's own files there are never in view without their guards.
    for entry in carried.iter().filter_map(|path| running.view.holder(path)) {
        add(&entry.path, EntryKind::Hidden { directory: entry.what.is_directory(), sealed: false });
    }
    let numbered = (2..).map(|number| after.quarantine.shadows_dir.with_extension(number.to_string()));
    let is_free = |path: &PathBuf| running.view.entries_below(path).is_empty();
    part.quarantine.shadows_dir = numbered.take(running.view.entries.len()).find(is_free).unwrap_or_default();
    if part.quarantine.may_shadow && !part.quarantine.files.is_empty() {
        add(&part.quarantine.shadows_dir, EntryKind::Private { mode: 0o700 });
    }
    link_parents(&mut part.view.entries);
    part
}
