//! Walks a workspace on every core, and decides what a snapshot holds. It reads no file that it lists.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::listing::{Listed, ListedFile, Listing, Node, Source};
use super::scope::{Checkout, Scope, read_patterns};
use crate::error::{Context, Result};
use crate::host::caller::Caller;
use crate::host::git::Repository;
use crate::host::paths::Resolver;
use crate::sys::files::{Dir, Stat, Type, in_parallel};
use crate::text::shown;

const LARGEST_IGNORED: u64 = 1 << 20;

/// A directory with a longer path is left out, so that every path fits in one system call.
const LONGEST_PATH: usize = 3800;

/// Why the workspace is looked at.
#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    Launch,
    /// The target's ignore patterns count, and not those that the command has left.
    Undo {
        target: &'a Listing,
    },
    /// As `Undo`, but nothing is written.
    DryRun {
        target: &'a Listing,
    },
}

impl<'a> Occasion<'a> {
    pub fn target(self) -> Option<&'a Listing> {
        match self {
            Self::Launch => None,
            Self::Undo { target } | Self::DryRun { target } => Some(target),
        }
    }

    /// Tries `open`. An undo is about to replace what it cannot read, so it gives the owner the `needed` permissions.
    pub fn insist<T>(self, path: &Path, needed: u32, open: impl Fn() -> io::Result<T>) -> io::Result<T> {
        match open() {
            Err(denied) if denied.kind() == ErrorKind::PermissionDenied && matches!(self, Self::Undo { .. }) => {
                Dir::open_parent(path).and_then(|(dir, name)| dir.open_up(name, needed)).map_err(|_| denied)?;
                open()
            }
            opened => opened,
        }
    }
}

pub struct Scan<'a> {
    pub workspace: &'a Path,
    pub git_dir: Option<&'a Path>,
    pub hidden: &'a BTreeSet<OsString>,
    /// Recorded even if git ignores them. It has the directories above each too.
    pub needed: &'a BTreeSet<&'a Path>,
    pub occasion: Occasion<'a>,
    /// A file that has kept its stamp since then is not read again.
    pub previous: &'a Listing,
    pub caller: &'a Caller,
}

pub struct ScannedDirectory {
    pub path: PathBuf,
    pub entries: Vec<Listed>,
    pub checkout: Option<Arc<Checkout>>,
    pub is_git: bool,
    patterns: Vec<u8>,
}

#[derive(Default)]
pub struct Scanned {
    pub directories: Vec<ScannedDirectory>,
    pub ignores: BTreeMap<OsString, Vec<u8>>,
    /// Left out, though the user would expect them.
    pub lacking: Vec<PathBuf>,
}

type Job = (PathBuf, Scope);

impl Scan<'_> {
    pub fn run(&self) -> Result<Scanned> {
        let mut scanned = Scanned::default();
        let mut jobs = vec![(self.workspace.to_owned(), self.scope_around(&mut scanned))];
        jobs.extend(self.git_dir.map(|dir| (dir.into(), Scope { is_git: true, ..Scope::default() })));
        let mut roots = Vec::new();
        for (path, _) in &jobs {
            let stat = match self.occasion.insist(path, 0o500, || Dir::open(path)?.stat(".")) {
                Err(gone) if gone.kind() == ErrorKind::NotFound => continue,
                stat => stat.with_context(|| format!("cannot open {}", shown(path)))?,
            };
            roots.push(Listed { name: path.into(), node: Node::Directory { permissions: stat.permissions() } });
        }
        roots.sort_by(|a, b| a.name.cmp(&b.name));
        scanned.directories = in_parallel(jobs, |(path, scope), more, found| {
            match self.directory(&path, scope, more) {
                Err(error) if is_out_of_reach(&error) => {}
                listed => found.push(listed.with_context(|| format!("cannot read {}", shown(&path)))?),
            }
            Ok(())
        })?;
        scanned.settle();
        let (path, patterns) = Default::default();
        scanned.directories.push(ScannedDirectory { path, entries: roots, checkout: None, is_git: false, patterns });
        Ok(scanned)
    }

    /// A workspace that is a part of a repository is under the patterns of the directories above it.
    fn scope_around(&self, scanned: &mut Scanned) -> Scope {
        let enclosing = Repository::enclosing(self.workspace, &Resolver::default());
        let Some(repository) = enclosing.filter(|it| it.worktree != self.workspace) else { return Scope::default() };
        let above = self.workspace.ancestors().skip(1).take_while(|dir| dir.starts_with(&repository.worktree));
        let mut scope = Scope::default();
        for directory in Vec::from_iter(above).into_iter().rev() {
            let patterns = self.patterns(directory, Some(&repository).filter(|it| it.worktree == directory));
            scope.add_patterns(directory, &patterns);
            scanned.ignores.insert(directory.into(), patterns);
        }
        Scope { checkout: Some(Checkout::new(repository)), ..scope }
    }

    fn patterns(&self, directory: &Path, repository: Option<&Repository>) -> Vec<u8> {
        match self.occasion.target() {
            Some(target) => target.ignores.get(directory.as_os_str()).cloned().unwrap_or_default(),
            None => read_patterns(directory, repository, self.caller),
        }
    }

    fn directory(&self, path: &Path, mut scope: Scope, more: &mut Vec<Job>) -> io::Result<ScannedDirectory> {
        let dir = self.occasion.insist(path, 0o500, || Dir::open(path)?.dir(""))?;
        let mut names = dir.entries()?;
        names.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let patterns = if scope.is_git { Vec::new() } else { self.enter(path, &names, &mut scope) };
        let (previous, wanted) = (self.previous.entries(path), self.occasion.target().map(|it| it.entries(path)));
        let hides_any = self.holds_hidden(path);
        let mut entries = Vec::with_capacity(names.len());
        for (name, _) in names {
            // A lock of the host's git would never be released once it was put back.
            if scope.is_git && wanted.is_none() && name.as_bytes().ends_with(b".lock") {
                continue;
            }
            let stat = match dir.stat(&name) {
                Err(gone) if gone.kind() == ErrorKind::NotFound => continue,
                stat => stat?,
            };
            let wanted = wanted.and_then(|entries| Listed::among(entries, &name));
            let is_left_out = wanted == Some(&Node::LeftOut)
                || hides_any && self.hidden.contains(path.join(&name).as_os_str())
                || wanted.is_none()
                    && is_ignored(&scope, path, &name, &stat)
                    && !self.needed.contains(&*path.join(&name));
            let node = match stat.kind() {
                _ if is_left_out => Node::LeftOut,
                Type::Special => Node::LeftOut,
                Type::Link => dir.link_text(&name).map_or(Node::LeftOut, Node::Link),
                Type::File => Node::File(file(&stat, Listed::among(previous, &name))),
                Type::Directory => {
                    more.extend(descend(&scope, path.join(&name)));
                    Node::Directory { permissions: stat.permissions() }
                }
            };
            entries.push(Listed { name, node });
        }
        Ok(ScannedDirectory { path: path.into(), entries, checkout: scope.checkout, is_git: scope.is_git, patterns })
    }

    /// Takes in a repository that starts here, and the patterns that do, which it returns.
    fn enter(&self, path: &Path, names: &[(OsString, Type)], scope: &mut Scope) -> Vec<u8> {
        let has = |wanted: &str| names.binary_search_by(|(name, _)| name.as_os_str().cmp(wanted.as_ref())).is_ok();
        let repository = has(".git").then(|| Repository::at(path, &Resolver::default())).flatten();
        let target = self.occasion.target();
        if target.map_or(repository.is_some(), |it| Listed::among(it.entries(path), ".git".as_ref()).is_some()) {
            *scope = Scope::default();
        }
        let may_have_patterns = target.is_some() || repository.is_some() || has(".gitignore");
        let patterns = if may_have_patterns { self.patterns(path, repository.as_ref()) } else { Vec::new() };
        scope.add_patterns(path, &patterns);
        scope.checkout = repository.map(Checkout::new).or(scope.checkout.take());
        patterns
    }

    fn holds_hidden(&self, directory: &Path) -> bool {
        let prefix = directory.join("").into_os_string();
        self.hidden
            .range::<OsString, _>(&prefix..)
            .next()
            .is_some_and(|it| it.as_bytes().starts_with(prefix.as_bytes()))
    }
}

impl Scanned {
    /// Leaves out the directories that could not be entered.
    fn settle(&mut self) {
        let entered: foldhash::HashSet<OsString> = self.directories.iter().map(|it| it.path.clone().into()).collect();
        for ScannedDirectory { path, entries, patterns, .. } in &mut self.directories {
            self.ignores.extend((!patterns.is_empty()).then(|| (path.clone().into(), std::mem::take(patterns))));
            for entry in entries.iter_mut().filter(|entry| matches!(entry.node, Node::Directory { .. })) {
                let path = path.join(&entry.name);
                if !entered.contains(path.as_os_str()) {
                    entry.node = Node::LeftOut;
                    self.lacking.push(path);
                }
            }
        }
    }
}

/// The host goes on working meanwhile, so a path may be gone by the time its turn comes.
pub fn is_out_of_reach(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied)
}

fn is_ignored(scope: &Scope, directory: &Path, name: &OsStr, stat: &Stat) -> bool {
    if scope.is_git || !scope.is_ignored && !stat.is_dir() && stat.size <= LARGEST_IGNORED {
        return false;
    }
    let path = directory.join(name);
    scope.ignores(&path, stat.is_dir()) && !scope.tracks(&path) && (scope.is_ignored || !scope.is_git_dir(&path))
}

fn descend(scope: &Scope, path: PathBuf) -> Option<Job> {
    let inner = match scope.is_git || scope.is_git_dir(&path) {
        true => Scope { is_git: true, ..Scope::default() },
        false => Scope { is_ignored: scope.ignores(&path, true), ..scope.clone() },
    };
    (path.as_os_str().len() <= LONGEST_PATH).then_some((path, inner))
}

fn file(stat: &Stat, previous: Option<&Node>) -> ListedFile {
    let (permissions, stamp) = (stat.permissions(), stat.stamp());
    match previous {
        Some(Node::File(previous)) if previous.stamp == stamp => ListedFile { permissions, ..*previous },
        _ => ListedFile { permissions, stamp, digest: Default::default(), source: Source::Unread },
    }
}
