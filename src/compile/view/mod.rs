//! Merges the carved host trees and what is placed among them into one view.

mod refine;

use std::cell::LazyCell;
use std::path::{Path, PathBuf};

use super::engine::EngineChoice;
use super::env::runtime_dir;
use super::inputs::Inputs;
use super::placements::ResolvedPlacements;
use super::projection::{ProjectedEntry, Projection};
use super::rules::Rules;
use super::system::OWN;
use crate::error::{Error, Result};
use crate::host::paths::{FileKind, Lstat};
use crate::plan::access::{Authority, Effect, Right};
use crate::plan::agent::AgentPlan;
use crate::plan::eval::Eval;
use crate::plan::view::{EntryKind, GENERATED_DIR, HostTree, View, ViewEntry, below, lineage, moved, tree_order};
use crate::text::shown;

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

/// An entry that may yet be covered by another. Of two at one path, the later wins.
struct Candidate {
    entry: ViewEntry,
    /// The projection that it belongs to. What is placed belongs to none.
    tree: Option<usize>,
    stands_alone: bool,
}

pub fn build(
    rules: &Rules,
    mut placed: ResolvedPlacements,
    eval: &Eval,
    agent: &AgentPlan,
    cwd: &Path,
) -> Result<View> {
    let (inputs, engine) = (rules.inputs, &rules.inputs.engine);
    let has_mounts = engine.capabilities.has_mounts();
    let real_home = has_mounts && rules.access.allows(&inputs.home, Right::Read);
    if real_home {
        placed.entries.retain(|entry| entry.path != inputs.home);
    }
    let mut rebuilt = if has_mounts { lacking_mount_points(rules, &placed) } else { Vec::new() };
    rebuilt.extend((real_home && agent.name.is_some()).then(|| inputs.home.clone()));

    let mut candidates = vec![Candidate::placed(own("/", EntryKind::Frame))];
    let copy = eval.copy.as_ref().map(|copy| copy.tree.as_path());
    let whole = Projection {
        rules,
        grant: None,
        target: Path::new("/"),
        seed: false,
        rebuilt,
        copy,
        masks: has_mounts,
        pins: engine.holds_denies,
        has_rules: true,
    };
    let ruled = LazyCell::new(|| {
        let paths = rules.access.rules().chain(&rules.lasting).flat_map(|rule| lineage(&rule.path));
        paths.map(Path::as_os_str).collect::<foldhash::HashSet<_>>()
    });
    let aliases = placed.aliases.iter().map(|alias| Projection {
        grant: Some(&alias.grant),
        target: &alias.target,
        seed: alias.is_seed,
        rebuilt: Vec::new(),
        has_rules: ruled.contains(alias.grant.path.as_os_str()),
        ..whole
    });
    let aliases: Vec<_> = aliases.collect();
    for (tree, projection) in [&whole].into_iter().chain(&aliases).enumerate() {
        let candidate = |ProjectedEntry { entry, stands_alone }| Candidate { entry, tree: Some(tree), stands_alone };
        candidates.extend(projection.carve()?.into_iter().map(candidate));
    }
    if let Some(scratch) = &engine.scratch {
        // The host's own directories stay where they are, out of reach.
        candidates
            .retain(|it| !matches!(it.entry.what, EntryKind::Private { .. }) || it.entry.path.starts_with(scratch));
        candidates.extend(
            ["home", "tmp", "run"]
                .map(|name| Candidate::placed(own(scratch.join(name), EntryKind::Private { mode: 0o700 }))),
        );
        placed.entries.retain(|entry| entry.path.starts_with(scratch));
    } else {
        candidates.extend(fixtures(engine).map(Candidate::placed));
    }
    if agent.name.is_some() {
        // An agent keeps lock files at the top of its home.
        for home in
            candidates.iter_mut().filter(|it| it.entry.path == inputs.home && matches!(it.entry.what, EntryKind::Frame))
        {
            home.entry.what = EntryKind::Private { mode: 0o700 };
        }
    }
    candidates.extend(std::mem::take(&mut placed.entries).into_iter().map(Candidate::placed));

    let mut entries = merge(rules, candidates)?;
    if has_mounts {
        entries = refine::prune_masks(entries, cwd);
        inputs.image.iter().for_each(|it| super::image::view::add(it, rules, &mut entries));
        refine::mirror_links(rules, &mut entries);
        refine::fix_ancestors(rules, cwd, &mut entries);
        refine::find_owners(rules, &mut entries);
        refine::share_layers(&mut entries);
    } else {
        use_role_as_home(&inputs.home, &mut entries);
    }
    link_parents(&mut entries);
    let sockets = rules.sockets.iter().cloned().collect();
    Ok(View { entries, aliases: placed.aliases, sockets, scratch: engine.scratch.clone() })
}

/// Without mounts, a role's directory can only be shown through links. If nothing of ours has to stand in the home, that
/// directory is the home itself, at the same path in every run.
fn use_role_as_home(home: &Path, entries: &mut Vec<ViewEntry>) {
    let mut in_home = entries.iter_mut().filter(|entry| entry.path.starts_with(home));
    let (Some(entry), None) = (in_home.next(), in_home.next()) else { return };
    let EntryKind::Role { source } = entry.what.clone() else { return };
    let link = EntryKind::Link { text: source.clone() };
    let role = ViewEntry::new(source, std::mem::replace(&mut entry.what, link), entry.authority, &entry.origin);
    entries.insert(entries.partition_point(|entry| tree_order(&entry.path, &role.path).is_le()), role);
}

/// `$HOME` inside, resolved.
pub fn home(inputs: &Inputs, view: &View) -> PathBuf {
    match view.scratch.as_ref().and_then(|_| view.holder(&inputs.home)).map(|entry| &entry.what) {
        Some(EntryKind::Link { text }) => text.clone(),
        _ => inputs.home.clone(),
    }
}

impl Candidate {
    fn placed(entry: ViewEntry) -> Self {
        Self { entry, tree: None, stands_alone: true }
    }
}

fn own(path: impl Into<PathBuf>, what: EntryKind) -> ViewEntry {
    ViewEntry::new(path, what, Authority::System, &OWN)
}

fn fixtures(engine: &EngineChoice) -> impl Iterator<Item = ViewEntry> {
    let links = DEVICE_LINKS.map(|(path, text)| own(path, EntryKind::Link { text: text.into() }));
    let directories = [
        own("/dev/pts", EntryKind::Terminals),
        own(GENERATED_DIR, EntryKind::Frame),
        own(runtime_dir(engine), EntryKind::Private { mode: 0o700 }),
    ];
    links.into_iter().chain(directories)
}

/// The host directories that lack a mount point which something placed in them needs.
fn lacking_mount_points(rules: &Rules, placed: &ResolvedPlacements) -> Vec<PathBuf> {
    let paths = rules.inputs.paths;
    let aliases =
        placed.aliases.iter().map(|alias| (&alias.target, Some(paths.kind(&alias.grant.path) == FileKind::Directory)));
    let entries = placed.entries.iter().map(|entry| {
        (&entry.path, Some(entry.what.is_directory()).filter(|_| !matches!(entry.what, EntryKind::Link { .. })))
    });
    let private =
        rules.access.rules().filter(|rule| rule.effect == Effect::Private).map(|rule| (&rule.path, Some(true)));
    let run = Path::new(GENERATED_DIR).to_path_buf();
    let wanted = aliases.chain(entries).chain(private).chain([(&run, Some(true))]);
    let in_host_tree = |target: &Path| target.parent().is_some_and(|dir| rules.access.allows(dir, Right::Read));
    let lacking = wanted.filter(|(target, directory)| {
        in_host_tree(target) && directory.is_none_or(|directory| !fits(rules, target, directory))
    });
    lacking
        .filter_map(|(target, _)| {
            target.ancestors().skip(1).find(|dir| matches!(paths.entry(dir), Lstat::Plain(FileKind::Directory)))
        })
        .map(PathBuf::from)
        .collect()
}

/// Whether the host has something at `path` that a directory, or a file, can be mounted on.
fn fits(rules: &Rules, path: &Path, directory: bool) -> bool {
    match rules.inputs.paths.entry(path) {
        Lstat::Link(_) => !directory,
        Lstat::Plain(kind) => kind.exists() && (kind == FileKind::Directory) == directory,
    }
}

fn merge(rules: &Rules, mut candidates: Vec<Candidate>) -> Result<Vec<ViewEntry>> {
    candidates.reverse();
    candidates.sort_by(|a, b| tree_order(&a.entry.path, &b.entry.path));
    let mut kept: Vec<Candidate> = Vec::with_capacity(candidates.len());
    let mut stack: Vec<usize> = Vec::new();
    for candidate in candidates {
        let ViewEntry { path, what, authority, origin, .. } = &candidate.entry;
        // Only one that has been kept beats the others: a covered tree's mask must not displace the shown tree's.
        if kept.last().is_some_and(|last| last.entry.path.as_os_str() == path.as_os_str()) {
            continue;
        }
        while stack.last().is_some_and(|&above| below(path, &kept[above].entry.path).is_none()) {
            stack.pop();
        }
        if let Some(holder) = stack
            .last()
            .map(|&above| &kept[above])
            .filter(|holder| holder.tree != candidate.tree || candidate.tree.is_none())
        {
            // A role's home stands where the private one did, and takes over its masks.
            let inherits = holder.entry.path == rules.inputs.home || holder.entry.path.parent().is_none();
            if !(candidate.stands_alone || (inherits && holder.tree.is_none())) {
                continue;
            }
            let has_room = match &holder.entry.what {
                EntryKind::Host(tree) => {
                    !matches!(what, EntryKind::Link { .. })
                        && fits(
                            rules,
                            &moved(path, &holder.entry.path, host_side(rules, &holder.entry, tree)),
                            what.is_directory(),
                        )
                }
                other => other.is_directory(),
            };
            if !has_room && *authority != Authority::User {
                continue;
            } else if !has_room {
                let kind = if what.is_directory() { "directory" } else { "file" };
                let message = format!(
                    "cannot show anything at {}: {} has no such {kind}, and nothing is ever created in your tree",
                    shown(path),
                    shown(&holder.entry.path)
                );
                return Err(Error::new(message)
                    .origin(origin)
                    .help(format!("create the {kind} first, or choose another target")));
            }
        }
        stack.push(kept.len());
        kept.push(candidate);
    }
    Ok(kept.into_iter().map(|candidate| candidate.entry).collect())
}

/// The tree to look at for what `entry` will hold. A workspace copy does not exist yet.
fn host_side<'a>(rules: &Rules, entry: &'a ViewEntry, tree: &'a HostTree) -> &'a Path {
    let in_copy = rules.inputs.state_dir.as_ref().is_some_and(|state| tree.source.starts_with(state));
    if in_copy { &entry.path } else { &tree.source }
}

pub fn link_parents(entries: &mut [ViewEntry]) {
    for index in 1..entries.len() {
        let mut parent = index - 1;
        while parent != 0 && below(&entries[index].path, &entries[parent].path).is_none() {
            parent = entries[parent].parent;
        }
        entries[index].parent = parent;
    }
}
