//! Changes to one of git's config files, setting by setting.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::quarantine::in_roots;
use crate::host::git::config::{self, ConfigEntry};
use crate::host::git::layout;
use crate::plan::quarantine::Quarantine;

/// Harmless in a new repository, and not in the user's: they decide where its objects and files come from or go.
const REDIRECTING: [&str; 6] =
    ["remote.*", "submodule.url", "submodule.update", "core.worktree", "core.bare", "extensions.partialclone"];
const NAMING_A_REMOTE: [&str; 2] = ["branch.remote", "branch.pushremote"];

#[derive(Default)]
pub struct Changes {
    removed: Vec<ConfigEntry>,
    added: Vec<ConfigEntry>,
}

impl Changes {
    /// Unset if either text is malformed.
    pub fn between(old: &[u8], new: &[u8]) -> Option<Self> {
        let (mut removed, mut added) = (config::parse(old)?, config::parse(new)?);
        added.retain(|entry| removed.iter().position(|old| old == entry).map(|at| removed.remove(at)).is_none());
        Some(Self { removed, added })
    }

    pub fn is_empty(&self) -> bool {
        self.removed.is_empty() && self.added.is_empty()
    }

    /// Those that run nothing and redirect nothing in the repository whose config, at `path`, is `host`.
    fn returning(mut self, host: &[ConfigEntry], path: &Path, plan: &Quarantine) -> Self {
        let is_known = |remote: &[u8]| {
            remote == b"." || host.iter().any(|it| it.key == "remote.url" && it.subsection.as_deref() == Some(remote))
        };
        let is_any = |entry: &ConfigEntry, keys: &[&str]| keys.iter().any(|key| entry.is(key));
        let elsewhere = self.added.iter().filter(|entry| is_any(entry, &NAMING_A_REMOTE) && !is_known(&entry.value));
        // Half of an upstream would name a branch of the wrong remote.
        let branches: Vec<_> = elsewhere.map(|entry| entry.subsection.clone()).collect();
        let git_dir = path.parent().unwrap_or(path);
        let mut places = self.added.iter().filter(|entry| entry.is("core.worktree"));
        // As after `git mv` or `git submodule deinit`.
        let has_moved =
            git_dir.iter().any(|name| name == "modules") && places.all(|it| is_checked_out(it, git_dir, plan));
        let returns = |entry: &ConfigEntry| {
            plan.harmless_settings.iter().any(|key| entry.is(key))
                && (!is_any(entry, &REDIRECTING) || has_moved && entry.is("core.worktree"))
                && !(entry.is("branch.*") && branches.contains(&entry.subsection))
        };
        self.removed.retain(returns);
        self.added.retain(returns);
        self
    }

    /// `text` with these changes, and all else as it is written. Unset if it is malformed.
    pub fn applied_to(&self, text: &[u8]) -> Option<Vec<u8>> {
        let present = config::parse(text)?;
        let added: Vec<_> = self.added.iter().filter(|entry| !present.contains(entry)).cloned().collect();
        config::edit(text, &self.removed, &added)
    }
}

/// The host's text at `path`, with what may come back of the changes that make it `new`.
pub fn returned(host: &[u8], new: &[u8], path: &Path, plan: &Quarantine) -> Option<Vec<u8>> {
    Changes::between(host, new)?.returning(&config::parse(host)?, path, plan).applied_to(host)
}

/// Whether `setting` names a directory that points back at `git_dir`, and in which a checkout writes nothing guarded.
fn is_checked_out(setting: &ConfigEntry, git_dir: &Path, plan: &Quarantine) -> bool {
    let Some(worktree) = in_roots(&git_dir.join(OsStr::from_bytes(&setting.value)), git_dir, plan) else {
        return false;
    };
    let back = layout::pointer_target(&worktree.join(".git")).and_then(|it| in_roots(&it, &worktree, plan));
    back.as_deref() == Some(git_dir) && !plan.guards(&worktree, false) && worktree.iter().all(|name| name != ".git")
}

/// Whether the guarded config at `path` is a git directory's own, and not one that is included.
pub fn is_repositorys_own(path: &Path) -> bool {
    (path.ends_with("config") || path.ends_with("config.worktree")) && path.with_file_name("HEAD").exists()
}
