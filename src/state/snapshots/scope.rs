//! What git thinks of the paths in one directory: which it tracks, and which it ignores. Git itself never runs.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::host::caller::Caller;
use crate::host::git::config::{self, Loader};
use crate::host::git::index::Index;
use crate::host::git::{Repository, file};
use crate::host::paths::Resolver;

/// A larger file of patterns ignores nothing, so more is recorded.
const LARGEST_PATTERNS: u64 = 1 << 20;

#[derive(Clone, Default)]
pub struct Scope {
    pub checkout: Option<Arc<Checkout>>,
    /// The outermost first.
    pub patterns: Vec<Arc<Patterns>>,
    /// Whether the directory is, or lies in, an ignored one.
    pub is_ignored: bool,
    /// Whether it is, or lies in, a git directory.
    pub is_git: bool,
}

pub struct Checkout {
    pub repository: Repository,
    index: OnceLock<Index>,
}

pub struct Patterns {
    base: PathBuf,
    text: Vec<u8>,
    compiled: OnceLock<Gitignore>,
}

impl Scope {
    pub fn add_patterns(&mut self, base: &Path, text: &[u8]) {
        let patterns = || Arc::new(Patterns { base: base.into(), text: text.into(), compiled: OnceLock::new() });
        self.patterns.extend((!text.is_empty()).then(patterns));
    }

    pub fn ignores(&self, path: &Path, is_dir: bool) -> bool {
        let mut matches = self.patterns.iter().rev().map(|patterns| patterns.compiled().matched(path, is_dir));
        self.is_ignored || matches.find(|found| !found.is_none()).is_some_and(|found| found.is_ignore())
    }

    pub fn tracks(&self, path: &Path) -> bool {
        self.checkout.as_ref().is_some_and(|it| it.relative(path).is_some_and(|path| it.index().tracks(path)))
    }

    /// Whether `path` is a git directory, by its name or because a pointer leads to it.
    pub fn is_git_dir(&self, path: &Path) -> bool {
        path.ends_with(".git") || self.checkout.iter().any(|it| it.repository.common_dir.as_deref() == Some(path))
    }
}

impl Checkout {
    pub fn new(repository: Repository) -> Arc<Self> {
        Arc::new(Self { repository, index: OnceLock::new() })
    }

    /// The object that the index names for `path`. It is only a hint of where to look.
    pub fn object(&self, path: &Path) -> Option<&[u8]> {
        self.index().object(self.relative(path)?)
    }

    fn relative<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        path.strip_prefix(&self.repository.worktree).ok()
    }

    fn index(&self) -> &Index {
        self.index.get_or_init(|| self.repository.index().unwrap_or_default())
    }
}

impl Patterns {
    fn compiled(&self) -> &Gitignore {
        self.compiled.get_or_init(|| {
            let mut builder = GitignoreBuilder::new(&self.base);
            for line in String::from_utf8_lossy(&self.text).lines() {
                // To git, a brace is a character like any other. It passes over a malformed pattern too.
                let line = line.trim_start_matches('\u{feff}').replace('{', "[{]").replace('}', "[}]");
                let _ = builder.add_line(None, &line);
            }
            builder.build().unwrap_or_else(|_| Gitignore::empty())
        })
    }
}

/// The patterns that start at `directory`, the weakest first. At the top of a `repository`, those are the user's too.
pub fn read_patterns(directory: &Path, repository: Option<&Repository>, caller: &Caller) -> Vec<u8> {
    let paths = Resolver::default();
    let shared = repository.into_iter().flat_map(|Repository { git_dir, common_dir, .. }| {
        let loader = Loader { caller, paths: &paths, git_dir: git_dir.as_deref(), common_dir: common_dir.as_deref() };
        let entries: Vec<_> = loader.load_shared().entries.into_iter().chain(loader.load_own().entries).collect();
        let users = match config::last(&entries, "core.excludesfile") {
            Some(named) => config::path(named, directory, caller),
            None => caller.xdg_dir("XDG_CONFIG_HOME", ".config").map(|dir| dir.join("git/ignore")),
        };
        users.into_iter().chain(common_dir.as_ref().map(|dir| dir.join("info/exclude")))
    });
    let files = shared.map(|path| paths.resolve(&path).path).chain([directory.join(".gitignore")]);
    Vec::from_iter(files.flat_map(|path| file::read(&path, LARGEST_PATTERNS))).join(&b'\n')
}
