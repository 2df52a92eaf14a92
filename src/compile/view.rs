//! Merges the carved host trees and what is placed among them into one view.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::engine::Choice;
use super::env::runtime_dir;
use super::placements::Resolution;
use super::projection::{Carved, Projection};
use super::rules::Rules;
use super::system::SYSTEM;
use crate::error::{Error, Result};
use crate::host::paths::{Entry as OnHost, Kind};
use crate::origin::Origin;
use crate::plan::access::{Effect, Right};
use crate::plan::agent::AgentPlan;
use crate::plan::eval::Eval;
use crate::plan::view::{Entry, GENERATED_DIR, HostTree, Shown, View, below, lineage, moved, tree_order};
use crate::plan::{Engine, Ids};
use crate::text::shown;

const OWN: Origin = Origin::BuiltIn("the sandbox's own");

const DEVICE_LINKS: [(&str, &str); 5] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/ptmx", "pts/ptmx"),
];

pub struct Setting<'a> {
    pub engine: &'a Choice,
    pub eval: &'a Eval,
    pub agent: &'a AgentPlan,
    pub cwd: &'a Path,
}

/// An entry that may yet be covered by another. Of two at one path, the later wins.
struct Candidate {
    entry: Entry,
    /// The projection that it belongs to. What is placed belongs to none.
    tree: Option<usize>,
    stands_alone: bool,
}

pub fn build(rules: &Rules, mut placed: Resolution, setting: &Setting) -> Result<View> {
    let (inputs, engine) = (rules.inputs, setting.engine);
    let has_mounts = engine.engine != Engine::Landlock;
    let real_home = has_mounts && rules.access.allows(&inputs.home, Right::Read);
    if real_home {
        placed.entries.retain(|entry| entry.path != inputs.home);
    }
    let mut rebuilt = if has_mounts { homes_for_mount_points(rules, &placed) } else { Vec::new() };
    rebuilt.extend((real_home && setting.agent.name.is_some()).then(|| inputs.home.clone()));

    let mut candidates = vec![Candidate::placed(own("/", Shown::Frame))];
    let copy = setting.eval.copy.as_ref().map(|copy| copy.tree.as_path());
    let whole = Projection {
        rules,
        grant: None,
        target: Path::new("/"),
        seed: false,
        rebuilt,
        copy,
        masks: has_mounts,
        pins: engine.holds_denies,
    };
    let aliases = placed.aliases.iter().map(|alias| Projection {
        grant: Some(&alias.grant),
        target: &alias.target,
        seed: placed.seeds.contains(&alias.target),
        rebuilt: Vec::new(),
        ..whole
    });
    let aliases: Vec<_> = aliases.collect();
    for (tree, projection) in [&whole].into_iter().chain(&aliases).enumerate() {
        let candidate = |Carved { entry, stands_alone }| Candidate { entry, tree: Some(tree), stands_alone };
        candidates.extend(projection.carve()?.into_iter().map(candidate));
    }
    if let Some(scratch) = &engine.scratch {
        // The host's own directories stay where they are, out of reach.
        candidates.retain(|it| !matches!(it.entry.what, Shown::Private { .. }) || it.entry.path.starts_with(scratch));
        candidates.extend(
            ["home", "tmp", "run"]
                .map(|name| Candidate::placed(own(scratch.join(name), Shown::Private { mode: 0o700 }))),
        );
        placed.entries.retain(|entry| entry.path.starts_with(scratch));
    } else {
        candidates.extend(fixtures(engine).map(Candidate::placed));
    }
    if setting.agent.name.is_some() {
        // An agent keeps lock files at the top of its home.
        for home in
            candidates.iter_mut().filter(|it| it.entry.path == inputs.home && matches!(it.entry.what, Shown::Frame))
        {
            home.entry.what = Shown::Private { mode: 0o700 };
        }
    }
    candidates.extend(std::mem::take(&mut placed.entries).into_iter().map(Candidate::placed));

    let mut entries = merge(rules, candidates)?;
    if has_mounts {
        entries = prune_masks(entries, setting.cwd);
        mirror_links(rules, &mut entries);
        steady_ancestors(rules, setting.cwd, &mut entries);
        find_owners(rules, &mut entries);
    }
    link_parents(&mut entries);
    Ok(View { entries, aliases: placed.aliases, sockets: rules.sockets.clone(), scratch: engine.scratch.clone() })
}

impl Candidate {
    fn placed(entry: Entry) -> Self {
        Self { entry, tree: None, stands_alone: true }
    }
}

fn own(path: impl Into<PathBuf>, what: Shown) -> Entry {
    Entry { path: path.into(), what, origin: OWN, parent: 0 }
}

fn fixtures(engine: &Choice) -> impl Iterator<Item = Entry> {
    let links = DEVICE_LINKS.map(|(path, text)| own(path, Shown::Link { text: text.into() }));
    let directories = [
        own("/dev/pts", Shown::Terminals),
        own(GENERATED_DIR, Shown::Frame),
        own(runtime_dir(engine), Shown::Private { mode: 0o700 }),
    ];
    links.into_iter().chain(directories)
}

/// The host directories that lack a mount point which something placed in them needs.
fn homes_for_mount_points(rules: &Rules, placed: &Resolution) -> Vec<PathBuf> {
    let paths = rules.inputs.paths;
    let aliases =
        placed.aliases.iter().map(|alias| (&alias.target, Some(paths.kind(&alias.grant.path) == Kind::Directory)));
    let entries = placed.entries.iter().map(|entry| {
        (&entry.path, Some(entry.what.is_directory()).filter(|_| !matches!(entry.what, Shown::Link { .. })))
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
            target.ancestors().skip(1).find(|dir| matches!(paths.entry(dir), OnHost::Plain(Kind::Directory)))
        })
        .map(PathBuf::from)
        .collect()
}

/// Whether the host has something at `path` that a directory, or a file, can be mounted on.
fn fits(rules: &Rules, path: &Path, directory: bool) -> bool {
    match rules.inputs.paths.entry(path) {
        OnHost::Link(_) => !directory,
        OnHost::Plain(kind) => kind.exists() && (kind == Kind::Directory) == directory,
    }
}

fn merge(rules: &Rules, mut candidates: Vec<Candidate>) -> Result<Vec<Entry>> {
    candidates.reverse();
    candidates.sort_by(|a, b| tree_order(&a.entry.path, &b.entry.path));
    candidates.dedup_by(|a, b| a.entry.path.as_os_str() == b.entry.path.as_os_str());
    let mut kept: Vec<Candidate> = Vec::with_capacity(candidates.len());
    let mut stack: Vec<usize> = Vec::new();
    for candidate in candidates {
        let Entry { path, what, origin, .. } = &candidate.entry;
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
                Shown::Host(tree) => {
                    !matches!(what, Shown::Link { .. })
                        && fits(
                            rules,
                            &moved(path, &holder.entry.path, host_side(rules, &holder.entry, tree)),
                            what.is_directory(),
                        )
                }
                other => other.is_directory(),
            };
            if !has_room && (matches!(origin, Origin::BuiltIn(_)) && *path != rules.inputs.workspace) {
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
fn host_side<'a>(rules: &Rules, entry: &'a Entry, tree: &'a HostTree) -> &'a Path {
    let in_copy = rules.inputs.state_dir.as_ref().is_some_and(|state| tree.source.starts_with(state));
    if in_copy { &entry.path } else { &tree.source }
}

fn holder_of<'a>(entries: &'a [Entry], path: &Path) -> &'a Entry {
    &entries[lineage(path).find_map(|path| position(entries, path).ok()).unwrap_or(0)]
}

fn position(entries: &[Entry], path: &Path) -> Result<usize, usize> {
    entries.binary_search_by(|entry| tree_order(&entry.path, path))
}

/// Whether an entry stands at `path`, or below it.
fn occupied(entries: &[Entry], path: &Path) -> bool {
    let (Ok(index) | Err(index)) = position(entries, path);
    entries.get(index).is_some_and(|entry| below(&entry.path, path).is_some())
}

fn insert(entries: &mut Vec<Entry>, entry: Entry) {
    if let Err(index) = position(entries, &entry.path) {
        entries.insert(index, entry);
    }
}

/// Drops the masks in places that the view does not have anyway. Making room for them would give names away.
fn prune_masks(mut entries: Vec<Entry>, cwd: &Path) -> Vec<Entry> {
    link_parents(&mut entries);
    let shown: Vec<Entry> =
        entries.iter().filter(|entry| !matches!(entry.what, Shown::Hidden { .. })).cloned().collect();
    let needed = |entry: &Entry| {
        let holder = &entries[entry.parent];
        let has_place = || entry.path.parent().is_some_and(|dir| dir == holder.path || occupied(&shown, dir));
        !matches!(entry.what, Shown::Hidden { .. })
            || holder.what.is_foreign()
            || matches!(holder.what, Shown::Seed { .. })
            || cwd.starts_with(&entry.path)
            || has_place()
    };
    let needed: Vec<bool> = entries.iter().map(needed).collect();
    entries.into_iter().zip(needed).filter_map(|(entry, needed)| needed.then_some(entry)).collect()
}

/// Adds the links that lead to grants, where the view does not show the host's own.
fn mirror_links(rules: &Rules, entries: &mut Vec<Entry>) {
    for route in &rules.routes {
        for link in &route.links {
            let blocked =
                occupied(entries, &link.path) && !matches!(holder_of(entries, &link.path).what, Shown::Link { .. });
            // A directory of ours stands where the link would, so a link in it gives the name its meaning.
            let (path, text) = if blocked {
                (route.named.components().collect(), &route.path)
            } else {
                (link.path.clone(), &link.text)
            };
            let holder = &holder_of(entries, &path).what;
            if holder.is_directory()
                && !holder.is_foreign()
                && !matches!(holder, Shown::Seed { .. })
                && !occupied(entries, &path)
                && !path.iter().any(|part| part == "..")
            {
                insert(
                    entries,
                    Entry { path, what: Shown::Link { text: text.clone() }, origin: route.origin.clone(), parent: 0 },
                );
            }
        }
    }
}

/// Keeps the directories that lead to a host tree in place, since init finds what it guards there by path.
fn steady_ancestors(rules: &Rules, cwd: &Path, entries: &mut Vec<Entry>) {
    let is_private = |entries: &[Entry], dir: &Path| {
        let holder = holder_of(entries, dir);
        holder.path != dir && matches!(holder.what, Shown::Private { .. } | Shown::Role { .. } | Shown::Fixed)
    };
    // Read-only, so that a write to `..` fails and does not vanish. Programs need to write in dot directories.
    let dotted = |dir: &Path| dir.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    if let Some(dir) = rules.inputs.workspace.parent().filter(|dir| is_private(entries, dir) && !dotted(dir)) {
        insert(entries, own(dir, Shown::Frame));
    }
    if matches!(holder_of(entries, cwd), Entry { path, what: Shown::Hidden { .. }, .. } if path != cwd)
        || !rules.access.allows(cwd, Right::Read)
    {
        insert(entries, own(cwd, Shown::Hidden { directory: true, sealed: false }));
    }
    let watched = |(index, entry): (usize, &Entry)| match &entry.what {
        Shown::Host(tree) if !tree.devices && entry.origin != SYSTEM => {
            let holds_more = entries.get(index + 1).is_some_and(|next| below(&next.path, &entry.path).is_some());
            (tree.write || holds_more).then(|| entry.path.clone())
        }
        _ => None,
    };
    for root in entries.iter().enumerate().filter_map(watched).collect::<Vec<_>>() {
        for dir in root.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
            if is_private(entries, dir) {
                insert(entries, own(dir, Shown::Fixed));
            }
        }
    }
}

/// Root has no capabilities inside, so it needs another user's files to look like its own.
fn find_owners(rules: &Rules, entries: &mut [Entry]) {
    if rules.inputs.caller.uid != 0 {
        return;
    }
    for entry in entries {
        let asked = |rule: &crate::plan::access::Rule| {
            matches!(rule.effect, Effect::AllowRead | Effect::AllowWrite) && rule.origin != SYSTEM
        };
        if let Shown::Host(tree) = &mut entry.what
            && !tree.devices
            && (rules.access.at(&tree.source).iter().any(asked) || (tree.source != entry.path && !tree.optional))
        {
            let object = tree
                .source
                .symlink_metadata()
                .ok()
                .filter(|object| object.uid() != 0 && (object.is_dir() || object.is_file()));
            tree.owner = object.map(|object| Ids { uid: object.uid(), gid: object.gid() });
        }
    }
}

fn link_parents(entries: &mut [Entry]) {
    for index in 1..entries.len() {
        let mut parent = index - 1;
        while parent != 0 && below(&entries[index].path, &entries[parent].path).is_none() {
            parent = entries[parent].parent;
        }
        entries[index].parent = parent;
    }
}
