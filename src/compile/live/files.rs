//! Finds the trees that a change brings into view, and whether mounts alone can show them.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::path::{Path, PathBuf};

use super::{insert, not_live, trees};
use crate::compile::links::within;
use crate::compile::system::OWN;
use crate::error::{Error, Result};
use crate::host::git::file;
use crate::host::paths::Resolver;
use crate::plan::Plan;
use crate::plan::access::{Authority, Right};
use crate::plan::late::Restriction;
use crate::plan::live::{Added, Addition, Carried, Owner, Update};
use crate::plan::view::{EntryKind, HostTree, LandlockRights, ViewEntry, lineage, moved};
use crate::text::shown;

/// Their mounts travel in one message.
const MOST_TREES: usize = 200;

/// What two compilations agree on. A workspace copy has another source in each.
type Shape<'a> = (&'a Path, Discriminant<EntryKind>, LandlockRights);

fn shape(entry: &ViewEntry) -> Shape<'_> {
    (&entry.path, discriminant(&entry.what), entry.what.landlock_rights())
}

fn is_in_host_tree(plan: &Plan, entry: &ViewEntry) -> bool {
    entry.path.parent().and_then(|parent| plan.view.holder(parent)).is_some_and(|holder| holder.what.is_foreign())
}

fn refuse(path: &Path, why: impl AsRef<str>) -> Error {
    not_live(format!("grant {}", shown(path)), why)
}

/// `asked` has the paths that were named, less the globs.
pub fn change(update: &mut Update, before: &Plan, after: Plan, asked: &[(Vec<PathBuf>, Right)]) -> Result<()> {
    if !update.next.walls.has_mounts() {
        return Err(not_live("grant a path", "Landlock's rules cannot be widened, and this engine has no mounts"));
    }
    let roots = roots(before, &after)?;
    if roots.len() > MOST_TREES {
        return Err(not_live(format!("grant {} paths at once", roots.len()), "name the directory that holds them"));
    }
    let mut carried = Vec::new();
    for root in &roots {
        carried.extend(add(update, before, &after, root)?);
    }
    let tops: Vec<_> =
        roots.iter().filter(|it| !matches!(it.what, EntryKind::Link { .. })).map(|it| it.path.clone()).collect();
    refuse_other_changes(before, &after, &tops, &carried)?;
    if !tops.is_empty() {
        let part = trees::plan(&after, &tops, &carried, &update.next);
        let shadows = &part.quarantine.shadows_dir;
        if let Some(entry) = part.view.entries.iter().find(|entry| entry.path == *shadows) {
            add(update, &part, &part, entry)?;
        }
        update.trees = Some(part);
    }
    update.next.access = after.access;
    asked.iter().try_for_each(|(paths, right)| paths.iter().try_for_each(|path| confirm(&update.next, path, *right)))
}

/// The highest entries that are new.
fn roots<'a>(before: &Plan, after: &'a Plan) -> Result<Vec<&'a ViewEntry>> {
    let known: HashSet<_> = before.view.entries.iter().map(shape).collect();
    let mut roots: Vec<&ViewEntry> = Vec::new();
    for entry in after.view.entries.iter().filter(|entry| !known.contains(&shape(entry))) {
        match &entry.what {
            _ if roots.last().is_some_and(|root| entry.path.starts_with(&root.path)) => {}
            EntryKind::Host(HostTree { restricts: false, .. }) | EntryKind::Link { .. } => roots.push(entry),
            EntryKind::Frame if after.access.allows(&entry.path, Right::Read) => roots.push(entry),
            // These only serve what the launch's own init guards, or is missing anyway.
            EntryKind::Fixed | EntryKind::Frame | EntryKind::Hidden { .. } if !is_in_host_tree(after, entry) => {}
            EntryKind::Image { write: true, .. } => {}
            _ if entry.path == after.quarantine.shadows_dir => {}
            _ => return Err(not_live("grant that", format!("it would change what {} is", shown(&entry.path)))),
        }
    }
    Ok(roots)
}

/// What lies outside the new trees stays as it is, so it must be right as it is.
fn refuse_other_changes(before: &Plan, after: &Plan, tops: &[PathBuf], carried: &[PathBuf]) -> Result<()> {
    let held = |plan: &Plan| -> HashSet<PathBuf> {
        let is_rule = |entry: &&ViewEntry| {
            matches!(entry.what, EntryKind::Host(_) | EntryKind::Hidden { .. }) && is_in_host_tree(plan, entry)
        };
        let mounted =
            plan.view.entries.iter().filter(is_rule).map(|entry| &entry.path).filter(|it| !carried.contains(it));
        let guarded = plan.quarantine.files.iter().map(|file| &file.path);
        let late = plan.late_masks.iter().map(|late| &late.path);
        mounted
            .chain(guarded)
            .chain(late)
            .filter(|path| !within(tops, path) || within(carried, path))
            .cloned()
            .collect()
    };
    match held(before).symmetric_difference(&held(after)).min() {
        Some(path) => Err(not_live("grant that", format!("it would change how {} is guarded", shown(path)))),
        None => Ok(()),
    }
}

/// The host may have changed since the launch, so that the compiler takes a path for shown which is not.
fn confirm(next: &Plan, named: &Path, right: Right) -> Result<()> {
    let path = Resolver::default().resolve(named).path;
    let decision = next.access.decide(&path, right);
    let is_shown = match next.view.holder(&path).map(|holder| &holder.what) {
        Some(EntryKind::Host(tree)) => tree.write || right == Right::Read,
        Some(EntryKind::Frame) => right == Right::Read && !next.view.entries_below(&path).is_empty(),
        what => matches!(what, Some(EntryKind::Seed { .. })) && right == Right::Read,
    };
    match (decision.allowed, is_shown) {
        (true, true) => Ok(()),
        (true, false) => Err(refuse(&path, "the launch found something else there")),
        (false, _) => Err(Error::new(format!("cannot grant {}: {}", shown(&path), decision.reason()))),
    }
}

/// Adds one root to the view. Gives the mounts that it takes over.
fn add(update: &mut Update, before: &Plan, after: &Plan, root: &ViewEntry) -> Result<Vec<PathBuf>> {
    let entries = after.view.entries_below(&root.path);
    let carried = carried(&update.next, before, after, &root.path)?;
    if shows_image_files(&update.next, &root.path) {
        return Err(refuse(&root.path, "it would cover files of the image's"));
    }
    let needed = entries.iter().map(|entry| entry.what.landlock_rights()).max().unwrap_or(LandlockRights::Nothing);
    if update.next.walls.landlock.is_some() && inherited_rights(&update.next, &root.path) < needed {
        use_spare(update, &root.path)?;
    }
    let what = match &root.what {
        EntryKind::Link { text } => Added::Link(text.clone()),
        what => Added::Tree { directory: what.is_directory(), carried: carried.iter().cloned().map(Carried).collect() },
    };
    let (parent, owner) = owner_of(&update.next, &root.path)?;
    update.additions.push(Addition { path: root.path.clone(), what, parent, owner });

    let (next, is_new) = (&mut update.next, |path: &Path| path.starts_with(&root.path) && !within(&carried, path));
    next.view.entries.retain(|entry| !is_new(&entry.path));
    entries.iter().filter(|entry| is_new(&entry.path)).for_each(|entry| insert(&mut next.view, entry.clone()));
    next.late_masks.extend(after.late_masks.iter().filter(|late| is_new(&late.path)).cloned());
    Ok(carried)
}

/// Init cannot tell these from files that the command has made, which it will not cover.
fn shows_image_files(running: &Plan, root: &Path) -> bool {
    let Some(image) = &running.image else { return false };
    let (paths, mut pending) = (Resolver::within(&image.source), vec![root.to_owned()]);
    while let Some(path) = pending.pop() {
        let is_images = running.view.holder(&path).is_some_and(|it| matches!(it.what, EntryKind::Image { .. }));
        let on_host = moved(&path, Path::new("/"), &image.source);
        match (is_images && paths.resolve(&path).links.is_empty()).then(|| on_host.symlink_metadata()) {
            Some(Ok(found)) if found.is_file() && found.len() > 0 => return true,
            Some(Ok(_)) => pending.extend(file::children(&on_host).map(|(it, _)| moved(&it, &on_host, &path))),
            _ => {}
        }
    }
    false
}

/// The mounts below `root` that have to stay in view. They are moved, since processes work in them and init guards them.
fn carried(running: &Plan, before: &Plan, after: &Plan, root: &Path) -> Result<Vec<PathBuf>> {
    let is_unchanged = |entry: &ViewEntry| {
        let is_inner = |inner: &&ViewEntry| inner.path != entry.path;
        let [old, new] =
            [before, after].map(|plan| plan.view.entries_below(&entry.path).iter().filter(is_inner).map(shape));
        let rights = after.view.holder(&entry.path).map(|holder| holder.what.landlock_rights());
        old.eq(new) && rights == Some(entry.what.landlock_rights())
    };
    let mut carried = Vec::new();
    for entry in running.view.entries_below(root) {
        match &entry.what {
            _ if within(&carried, &entry.path) => {}
            EntryKind::Host(tree) if entry.path != root && !tree.restricts && is_unchanged(entry) => {
                carried.push(entry.path.clone());
            }
            EntryKind::Host(HostTree { write: false, restricts: false, devices: false, .. })
            | EntryKind::Frame
            | EntryKind::Fixed
            | EntryKind::Image { write: true, .. }
            | EntryKind::Link { .. } => {}
            EntryKind::Hidden { .. } if entry.path != root && !is_in_host_tree(running, entry) => {}
            _ if entry.path == root => return Err(refuse(root, "a rule of the launch has a mount there")),
            _ => return Err(refuse(root, format!("it holds {}, which has a mount of its own", shown(&entry.path)))),
        }
    }
    // A process that stands in the covered tree keeps it, and no mask would be put there.
    let late = running.late_masks.iter().filter(|late| late.restriction == Restriction::Hidden).map(|late| &late.path);
    match late.filter(|path| path.starts_with(root)).find(|path| !within(&carried, path)) {
        Some(path) => Err(refuse(root, format!("it holds {}, which has to stay hidden", shown(path)))),
        None => Ok(carried),
    }
}

/// Landlock walks up from a file until it meets a rule, and passes over what a mount covers.
fn inherited_rights(running: &Plan, path: &Path) -> LandlockRights {
    let at = |directory| {
        let entry = running.view.holder(directory).filter(|entry| entry.path == directory);
        let open = running.live.open_directories.iter().filter(move |(open, _)| open == directory);
        entry.map(|entry| entry.what.landlock_rights()).into_iter().chain(open.map(|(_, rights)| *rights))
    };
    lineage(path).skip(1).flat_map(at).max().unwrap_or(LandlockRights::Nothing)
}

/// Puts a directory that has a rule on the way to `path`, where the view has none of its own yet.
fn use_spare(Update { next, additions, .. }: &mut Update, path: &Path) -> Result<()> {
    let is_missing = |directory: &&Path| {
        let holder = next.view.holder(directory).filter(|holder| matches!(holder.what, EntryKind::Frame));
        holder.is_some() && next.view.entries_below(directory).is_empty()
    };
    let place = lineage(path).skip(1).take_while(is_missing).last();
    let Some((place, left)) = place.zip(next.live.spare_directories.checked_sub(1)) else {
        return Err(refuse(path, "Landlock's rules cannot be widened, and none of them reaches there"));
    };
    let (parent, owner) = owner_of(next, place)?;
    additions.push(Addition { path: place.into(), what: Added::Spare(left), parent, owner });
    insert(&mut next.view, ViewEntry::new(place, EntryKind::Frame, Authority::System, &OWN));
    next.live.open_directories.push((place.into(), LandlockRights::Write));
    next.live.spare_directories = left;
    Ok(())
}

/// The entry that holds `path`, and whose it is.
pub fn owner_of(running: &Plan, path: &Path) -> Result<(PathBuf, Owner)> {
    let holder = path.parent().and_then(|parent| running.view.holder(parent));
    let Some(ViewEntry { path: parent, what, .. }) = holder else { return Err(refuse(path, "it holds everything")) };
    let owner = match what {
        EntryKind::Frame => Owner::Runner,
        EntryKind::Private { .. }
        | EntryKind::Role { .. }
        | EntryKind::Fixed
        | EntryKind::Image { write: true, .. } => Owner::Command,
        EntryKind::Host(HostTree { write: false, restricts: false, .. }) => Owner::Host,
        _ => return Err(refuse(path, format!("a rule of the launch decides what {} holds", shown(parent)))),
    };
    Ok((parent.clone(), owner))
}
