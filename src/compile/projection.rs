//! Carves one host tree into the entries that show it: a mount wherever the access tree's answer changes.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use foldhash::HashSet;

use super::rules::Rules;
use crate::error::{Error, Result};
use crate::host::paths::{FileKind, Lstat};
use crate::plan::access::{Decision, Effect, Right, Rule};
use crate::plan::view::{EntryKind, HostTree, ViewEntry, below, is_among_devices, lineage, moved, tree_order};
use crate::text::shown;

/// Above this many entries a directory is not rebuilt, and its masks are watched instead.
const LARGEST_REBUILD: usize = 4096;

pub struct Projection<'a> {
    pub rules: &'a Rules<'a>,
    /// The grant of an alias. Unset for the host's tree at its own place.
    pub grant: Option<&'a Rule>,
    pub target: &'a Path,
    pub seed: bool,
    /// Host directories that must hold an entry of ours, which the host's cannot.
    pub rebuilt: Vec<PathBuf>,
    /// The workspace's copy, which stands in for it.
    pub copy: Option<&'a Path>,
    /// Whether mounts can make exceptions inside a tree. Landlock alone can only list what is allowed.
    pub masks: bool,
    pub pins: bool,
    /// False if no rule stands on the tree or in it, which spares hundreds of small ones a look at each rule.
    pub has_rules: bool,
}

/// An entry, and whether it still makes sense if something else covers the entries above it.
pub struct ProjectedEntry {
    pub entry: ViewEntry,
    pub stands_alone: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Enclosing {
    /// Nothing of the host's is shown.
    Absent,
    Hidden,
    Rebuilt,
    Host {
        write: bool,
        index: usize,
    },
    /// A seed, or `/proc`.
    Layer,
}

impl Enclosing {
    /// For the points below the entry at `index`.
    fn of(what: &EntryKind, is_rebuilt: bool, index: usize) -> Self {
        match what {
            EntryKind::Host(tree) => Self::Host { write: tree.write, index },
            EntryKind::Seed { .. } | EntryKind::Proc => Self::Layer,
            EntryKind::Hidden { .. } => Self::Hidden,
            EntryKind::Frame if is_rebuilt => Self::Rebuilt,
            _ => Self::Absent,
        }
    }
}

fn private_directory(path: &Path) -> EntryKind {
    match path.to_str() {
        Some("/proc") => EntryKind::Proc,
        Some("/dev") => EntryKind::Frame,
        Some("/tmp" | "/var/tmp" | "/dev/shm") => EntryKind::Private { mode: 0o1777 },
        Some("/run") => EntryKind::Private { mode: 0o755 },
        _ => EntryKind::Private { mode: 0o700 },
    }
}

impl Projection<'_> {
    pub fn carve(&self) -> Result<Vec<ProjectedEntry>> {
        let rebuilt = self.directories_to_rebuild()?;
        let mut points: Vec<&Path> =
            rebuilt.iter().flat_map(|(dir, names)| names.iter().chain([dir])).map(PathBuf::as_path).collect();
        let rules = self.own_rules().filter(|rule| self.matters(rule));
        points.extend(rules.map(|rule| rule.path.as_path()).chain([self.source()]));
        points.sort_unstable_by(|a, b| tree_order(a, b));
        points.dedup_by(|a, b| a.as_os_str() == b.as_os_str());
        let rebuilt: HashSet<&OsStr> = rebuilt.iter().map(|(dir, _)| dir.as_os_str()).collect();

        let mut carved: Vec<ProjectedEntry> = Vec::new();
        let mut stack: Vec<(&Path, Enclosing)> = Vec::new();
        for point in points {
            while stack.last().is_some_and(|(above, _)| below(point, above).is_none()) {
                stack.pop();
            }
            let within = stack.last().map_or(Enclosing::Absent, |&(_, within)| within);
            let is_rebuilt = rebuilt.contains(point.as_os_str());
            let Some(entry) = self.entry_at(point, within, is_rebuilt, carved.is_empty()) else { continue };
            if let (Enclosing::Host { write: true, index }, Some(&(root, _)), Some(dir)) =
                (within, stack.last(), point.parent())
            {
                self.pin(&mut carved[index].entry, root, dir);
            }
            let granted = |rule: &Rule| rule.effect.grants() || rule.effect == Effect::Private;
            let stands_alone =
                stack.is_empty() || (self.grant.is_none() && self.rules.access.at(point).iter().any(granted));
            stack.push((point, Enclosing::of(&entry.what, is_rebuilt, carved.len())));
            carved.push(ProjectedEntry { entry, stands_alone });
        }
        self.pin_links(&mut carved);
        Ok(carved)
    }

    fn source(&self) -> &Path {
        self.grant.map_or(Path::new("/"), |grant| &grant.path)
    }

    fn own_rules(&self) -> impl Iterator<Item = &Rule> {
        let rules = self.has_rules.then(|| self.rules.access.rules()).into_iter().flatten();
        rules.filter(|rule| below(&rule.path, self.source()).is_some())
    }

    fn decide(&self, path: &Path, right: Right) -> Decision<'_> {
        self.rules.access.decide_with(self.grant, path, right)
    }

    /// Most stores do not exist, and need no further look.
    fn matters(&self, rule: &Rule) -> bool {
        let absent = || matches!(self.rules.inputs.paths.entry(&rule.path), Lstat::Plain(kind) if !kind.exists());
        rule.effect == Effect::Private || !absent()
    }

    /// What stands at `point`. Nothing if the entry above says it all.
    fn entry_at(&self, point: &Path, within: Enclosing, is_rebuilt: bool, is_first: bool) -> Option<ViewEntry> {
        let entry = |what, rule: &Rule| {
            ViewEntry::new(moved(point, self.source(), self.target), what, rule.authority, &rule.origin)
        };
        let read = self.decide(point, Right::Read);
        let private = self.rules.access.at(point).iter().find(|rule| rule.effect == Effect::Private);
        if let Some(rule) = private.filter(|_| self.grant.is_none() && !read.allowed) {
            return Some(entry(private_directory(point), rule));
        }
        let rule = read.rule?;
        let directory = match self.rules.inputs.paths.entry(point) {
            Lstat::Link(text) => {
                return (within == Enclosing::Rebuilt && read.allowed).then(|| entry(EntryKind::Link { text }, rule));
            }
            Lstat::Plain(kind) => kind.exists().then_some(kind == FileKind::Directory)?,
        };
        if !read.allowed {
            let mask = EntryKind::Hidden { directory, sealed: rule.effect.seals() };
            return self.needs_mask(point, within, rule, is_first).then(|| entry(mask, rule));
        } else if is_rebuilt {
            return Some(entry(EntryKind::Frame, rule));
        }
        let write = self.decide(point, Right::Write);
        let decides_writing = write.allowed || matches!(within, Enclosing::Host { write: true, .. });
        let what = self.host_tree(point, within, directory, write.allowed)?;
        Some(entry(what, write.rule.filter(|_| decides_writing).unwrap_or(rule)))
    }

    fn needs_mask(&self, point: &Path, within: Enclosing, rule: &Rule, is_first: bool) -> bool {
        let is_in_reach = match within {
            Enclosing::Host { .. } | Enclosing::Layer => self.in_copy(point).is_none(),
            // A write to a path that the user denied should fail, not land in a private directory.
            Enclosing::Absent | Enclosing::Rebuilt => {
                rule.is_explicit() && rule.effect.hides() && (rule.path == point || is_first)
            }
            Enclosing::Hidden => false,
        };
        is_in_reach && point.parent().is_some()
    }

    /// How the host's readable `point` is mounted, if it needs a mount of its own.
    fn host_tree(&self, point: &Path, within: Enclosing, directory: bool, is_writable: bool) -> Option<EntryKind> {
        // What another rule lets the command write at its own place stays read-only in an alias that is.
        let write = is_writable && self.grant.is_none_or(|grant| grant.effect == Effect::AllowWrite);
        let in_copy = self.in_copy(point);
        let is_top_of_copy = in_copy.is_some() && point == self.rules.inputs.workspace;
        match within {
            Enclosing::Layer => None,
            Enclosing::Host { write: above, .. } if above == write && !is_top_of_copy => None,
            _ if self.seed && directory => {
                Some(EntryKind::Seed { source: point.into(), absent: self.absent_seals(point), shares_layer: false })
            }
            _ => Some(EntryKind::Host(HostTree {
                // An entry of a rebuilt directory may be gone by launch.
                optional: within == Enclosing::Rebuilt || (in_copy.is_some() && !is_top_of_copy),
                source: in_copy.unwrap_or_else(|| point.into()),
                directory,
                write,
                devices: is_among_devices(point),
                restricts: matches!(within, Enclosing::Host { write: true, .. }) && !write,
                owner: None,
                pins: Vec::new(),
            })),
        }
    }

    /// What stands in for `point`, if that is a part of a workspace copy.
    fn in_copy(&self, point: &Path) -> Option<PathBuf> {
        let workspace = &self.rules.inputs.workspace;
        let copy = self.copy.filter(|_| self.grant.is_none() && below(point, workspace).is_some())?;
        Some(moved(point, workspace, copy))
    }

    /// In a seed, the first missing name on the way to each hidden path that the host could create later.
    fn absent_seals(&self, seed: &Path) -> Vec<PathBuf> {
        let paths = self.rules.inputs.paths;
        let seals = self.own_rules().filter(|rule| rule.effect.hides() && below(&rule.path, seed).is_some());
        let seals = seals.filter(|seal| !self.decide(&seal.path, Right::Read).allowed);
        let first_missing = |seal: &'_ Rule| {
            let missing = lineage(&seal.path).take_while(|path| paths.kind(path) == FileKind::Missing).last()?;
            missing
                .parent()
                .filter(|dir| paths.kind(dir) == FileKind::Directory)
                .and(below(missing, seed))
                .map(PathBuf::from)
        };
        seals.filter_map(first_missing).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Without these pins, `mv .git x` would carry the read-only hooks away, and leave their place free.
    fn pin(&self, entry: &mut ViewEntry, root: &Path, path: &Path) {
        if let (EntryKind::Host(tree), Some(relative), true) = (&mut entry.what, below(path, root), self.pins)
            && tree.pins.last().is_none_or(|last| last != relative)
        {
            let chain = relative.ancestors().filter(|pin| !pin.as_os_str().is_empty());
            tree.pins.extend(chain.collect::<Vec<_>>().into_iter().rev().map(PathBuf::from));
        }
    }

    fn pin_links(&self, carved: &mut [ProjectedEntry]) {
        for link in self.rules.pinned_links.iter().filter(|link| below(link, self.source()).is_some()) {
            let inside = moved(link, self.source(), self.target);
            if let Some(ProjectedEntry { entry, .. }) =
                carved.iter_mut().rev().find(|holder| below(&inside, &holder.entry.path).is_some())
                && matches!(entry.what, EntryKind::Host(HostTree { write: true, .. }))
            {
                self.pin(entry, &entry.path.clone(), &inside);
            }
        }
        for ProjectedEntry { entry, .. } in carved {
            if let EntryKind::Host(tree) = &mut entry.what {
                tree.pins.sort_unstable_by(|a, b| tree_order(a, b));
                tree.pins.dedup();
            }
        }
    }

    /// The read-only directories that are shown as the entries seen now, with those entries.
    ///
    /// The kernel drops a mask when the host replaces what is under it, and nothing can mask a path that does not
    /// exist yet. A directory of ours is immune to both.
    fn directories_to_rebuild(&self) -> Result<Vec<(PathBuf, Vec<PathBuf>)>> {
        if self.seed || !self.has_rules {
            return Ok(Vec::new());
        }
        let paths = self.rules.inputs.paths;
        let shown_read_only = |dir: &Path| {
            let writable = || {
                self.grant.is_none_or(|grant| grant.effect == Effect::AllowWrite)
                    && self.decide(dir, Right::Write).allowed
            };
            below(dir, self.source()).is_some() && self.decide(dir, Right::Read).allowed && !writable()
        };
        let is_copied = |rule: &Rule| self.copy.is_some() && rule.path == self.rules.inputs.workspace;
        let holes =
            self.rules.access.rules().filter(|rule| {
                !self.masks && (rule.effect.hides() || rule.effect == Effect::Private || is_copied(rule))
            });

        let mut wanted: BTreeSet<&Path> =
            self.rebuilt.iter().map(PathBuf::as_path).filter(|dir| shown_read_only(dir)).collect();
        let mut seen = HashSet::default();
        let mut required = Vec::new();
        for rule @ Rule { path, origin, .. } in self.rules.lasting.iter().chain(holes) {
            let Some(parent) = lineage(path).nth(1).filter(|parent| seen.insert(parent.as_os_str())) else { continue };
            let existing =
                lineage(parent).skip_while(|dir| !matches!(paths.entry(dir), Lstat::Plain(FileKind::Directory)));
            let chain: Vec<_> = existing.take_while(|dir| shown_read_only(dir)).collect();
            // Under a write root the command's own changes have to show, so a mask has to do.
            if !self.masks
                || !chain.last().and_then(|top| top.parent()).is_some_and(|dir| self.decide(dir, Right::Write).allowed)
            {
                if !self.masks || (rule.is_explicit() && !paths.kind(path).exists()) {
                    required.extend(chain.iter().map(|dir| (*dir, path, origin)));
                }
                wanted.extend(chain);
            }
        }
        // The sandbox's root is built on top of the host's, so that is never mounted whole.
        wanted.extend(
            Some(self.source()).filter(|source| source.parent().is_none() && self.decide(source, Right::Read).allowed),
        );

        let mut rebuilt = Vec::new();
        for dir in wanted {
            let limit = if self.masks { LARGEST_REBUILD } else { usize::MAX - 1 };
            let names = dir.read_dir().map(|names| names.flatten().take(limit + 1).collect::<Vec<_>>());
            match (names, required.iter().find(|(needed, ..)| *needed == dir)) {
                (Ok(names), _) if names.len() <= limit => {
                    for name in &names {
                        // Known from the listing, since a look at a stalled mount would hang.
                        if let Some(file_type) = name.file_type().ok().filter(|file_type| !file_type.is_symlink()) {
                            paths.assume(&name.path(), FileKind::of(file_type));
                        }
                    }
                    rebuilt.push((dir.into(), names.iter().map(std::fs::DirEntry::path).collect()));
                }
                (Err(_), _) if !self.masks => rebuilt.push((dir.into(), Vec::new())),
                (_, Some((_, path, origin))) => {
                    let message = format!(
                        "cannot keep {} hidden: {} is too large to rebuild, or cannot be listed",
                        shown(path),
                        shown(dir)
                    );
                    return Err(Error::new(message).origin(origin).help("create the path first"));
                }
                (_, None) => {}
            }
        }
        Ok(rebuilt)
    }
}
