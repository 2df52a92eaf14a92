//! The files that the host would run later: which get a shadow, and which are set aside if they change.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::any_path;

/// The name of `shadows_dir`. That of an update has a number after a dot.
pub const SHADOWS: &str = "shadows";

const SET_ASIDE_SUFFIX: &str = ".quarantined";

/// Paths are as the command sees them, and were free of links at launch, their last name aside.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Quarantine {
    pub files: Vec<Watched>,
    /// The directories that the command can write to, where new repositories are looked for.
    #[serde(with = "any_path")]
    pub roots: Vec<PathBuf>,
    /// The git directories that were there at launch. Their own files are in `files`.
    #[serde(with = "any_path")]
    pub git_dirs: Vec<PathBuf>,
    /// Paths with an `allowWrite` of their own.
    #[serde(with = "any_path")]
    pub lifted: Vec<PathBuf>,
    /// The list in `policies/guarded.json`, relative to a project.
    pub listed: Vec<String>,
    /// The listed names that hold a `*`, in each project. What they matched at launch is in `files`.
    pub patterns: Vec<Pattern>,
    pub dot_env: DotEnv,
    /// The git settings that make git run nothing, as `section.name`.
    pub harmless_settings: Vec<String>,
    /// For a workspace that is a copy, where nothing is guarded or renamed.
    pub held_back: HeldBack,
    /// Whether a mount is sure to stay where it is put.
    pub may_shadow: bool,
    /// The files and directories that start with a shadow, in `tree_order`.
    #[serde(with = "any_path")]
    pub shadows: Vec<PathBuf>,
    /// Holds their copies. It is in view, because a mounted link has to lead somewhere.
    #[serde(with = "any_path")]
    pub shadows_dir: PathBuf,
    /// The directories that the list names files in, whether or not they exist.
    #[serde(with = "any_path")]
    pub directories: Vec<PathBuf>,
    pub repositories: Vec<KnownRepository>,
    /// The host's paths that would be guarded, but for an `allowWrite`.
    #[serde(with = "any_path")]
    pub granted: Vec<PathBuf>,
    /// On the host. Unset if the run has nothing to record, or nowhere to.
    #[serde(with = "any_path")]
    pub state_dir: Option<PathBuf>,
    pub state_is_moved: bool,
}

/// One whose files or commits the command can write. The paths are the host's.
#[derive(Clone, Debug, Serialize)]
pub struct KnownRepository {
    #[serde(with = "any_path")]
    pub worktree: PathBuf,
    #[serde(with = "any_path")]
    pub git_dir: PathBuf,
    #[serde(with = "any_path")]
    pub common_dir: PathBuf,
}

impl Quarantine {
    /// Whether all of `paths` lie in the roots.
    pub fn holds<'a>(&self, paths: impl IntoIterator<Item = &'a Path>) -> bool {
        paths.into_iter().all(|path| self.roots.iter().any(|root| path.starts_with(root)))
    }

    /// Whether the host would run what the command puts at `path`. A link can stand in for a directory on the way too.
    pub fn guards(&self, path: &Path, is_directory: bool) -> bool {
        let is_lifted = |path: &Path| self.lifted.iter().any(|lifted| lifted == path);
        let is_guarded = |path: &Path| self.files.iter().any(|file| file.path == path) || self.lists(path);
        let deciding = path.ancestors().find(|above| is_lifted(above) || is_guarded(above));
        let mut deeper = self.files.iter().map(|file| &file.path).chain(self.patterns.iter().map(|it| &it.directory));
        deciding.is_some_and(|above| !is_lifted(above) && (is_directory || above == path || !is_inert(path)))
            || !is_directory && deeper.any(|deeper| deeper.starts_with(path))
    }

    /// Whether `path` is a listed file of any project.
    pub fn lists(&self, path: &Path) -> bool {
        self.listed.iter().any(|name| {
            let mut names = path.iter().rev();
            name.rsplit('/').all(|wanted| names.next().is_some_and(|name| fits(wanted.as_bytes(), name.as_bytes())))
        })
    }
}

/// Whether a file in a guarded directory is one that nothing runs: git's sample, or what was set aside.
pub fn is_inert(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    is_sample(path) || name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.').ends_with(SET_ASIDE_SUFFIX)
}

pub fn is_sample(path: &Path) -> bool {
    path.as_os_str().as_bytes().ends_with(b".sample")
}

/// `NAME.quarantined`, `NAME.quarantined.2` and so on.
pub fn set_aside_names(name: &OsStr) -> impl Iterator<Item = OsString> {
    (1..=u32::MAX).map(move |number| {
        let mut new_name = name.to_owned();
        new_name.push(if number == 1 { SET_ASIDE_SUFFIX.into() } else { format!("{SET_ASIDE_SUFFIX}.{number}") });
        new_name
    })
}

/// The entries of `directory` that fit `name`, or the `mark` in each.
#[derive(Clone, Debug, Serialize)]
pub struct Pattern {
    #[serde(with = "any_path")]
    pub directory: PathBuf,
    pub name: String,
    pub mark: Option<String>,
    pub at_launch: BTreeSet<OsString>,
}

impl Pattern {
    pub fn fits(&self, name: &OsStr) -> bool {
        fits(self.name.as_bytes(), name.as_bytes())
    }

    /// The path that it stands for in one entry.
    pub fn below(&self, entry: impl AsRef<Path>) -> PathBuf {
        self.directory.join(entry).iter().chain(self.mark.as_deref().map(OsStr::new)).collect()
    }
}

/// Whether `name` is `pattern`, in which one `*` stands for any text.
pub fn fits(pattern: &[u8], name: &[u8]) -> bool {
    match pattern.iter().position(|&byte| byte == b'*') {
        Some(star) => name.strip_prefix(&pattern[..star]).is_some_and(|rest| rest.ends_with(&pattern[star + 1..])),
        None => pattern == name,
    }
}

/// The projects' `.env` files, which are judged by what they set. `policies/guarded.json` has the lists.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct DotEnv {
    #[serde(serialize_with = "any_path::serialize")]
    pub files: Vec<PathBuf>,
    /// The directory of the agent that loads them, and whether this host has it.
    pub loaded_by: String,
    pub is_loaded: bool,
    pub variables: Vec<String>,
    /// What counts where that agent is not in use.
    pub always: Vec<String>,
    pub harmless: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Watched {
    #[serde(with = "any_path")]
    pub path: PathBuf,
    pub purpose: GuardReason,
    pub at_launch: AtLaunch,
    /// Ordinary work removes it and makes it again, so it is judged only when the run ends.
    pub waits_for_exit: bool,
}

/// Why a path matters. It decides which content is harmless.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum GuardReason {
    /// On the list in `policies/guarded.json`.
    Listed,
    /// An optional `denyWrite`.
    Denied,
    /// A `.git`, be it a directory or a pointer.
    DotGit,
    GitConfig,
    GitHooks,
    GitCommonDir,
    /// The `gitdir` file of a linked worktree, through which protected roots are found there. Any new one is harmless.
    WorktreePlace,
    /// A link on the way to a guarded path, or what a link in a guarded directory leads to.
    Linked,
}

impl GuardReason {
    /// The names in a git directory that decide what git runs.
    pub const IN_GIT_DIR: [(&str, Self); 4] = [
        ("config", Self::GitConfig),
        ("config.worktree", Self::GitConfig),
        ("commondir", Self::GitCommonDir),
        ("hooks", Self::GitHooks),
    ];

    /// Git's pointers stay read-only, and so does what a rule denies.
    pub fn may_have_shadow(self) -> bool {
        matches!(self, Self::Listed | Self::GitConfig | Self::GitHooks | Self::Linked)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum AtLaunch {
    Missing,
    /// It exists, and a read-only mount holds it.
    Held,
    /// It exists, and the command gets a copy.
    Shadowed,
    /// It exists and nothing is sure to hold it, so it is compared with what it was.
    Unheld,
}

/// The paths that must not come back from a workspace copy. All are relative to the workspace.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct HeldBack {
    pub paths: Vec<OsString>,
    pub lifted: Vec<OsString>,
    /// Paths with a `*`.
    #[serde(default)]
    pub patterns: Vec<OsString>,
}

impl HeldBack {
    /// Whether the host would run the file at `path` later. Everything in a `.git` counts.
    pub fn covers(&self, path: &Path) -> bool {
        let is_in = |list: &[OsString], path: &Path| list.iter().any(|other| path == other);
        let is_held = |path: &Path| {
            is_in(&self.paths, path) || self.patterns_through(path).any(|it| it.iter().count() == path.iter().count())
        };
        let deciding = path.ancestors().find(|above| is_in(&self.lifted, above) || is_held(above));
        deciding.is_some_and(|deciding| !is_in(&self.lifted, deciding)) || path.iter().any(|name| name == ".git")
    }

    /// The same for a link, which can also stand in for a directory above such a file.
    pub fn covers_link(&self, path: &Path) -> bool {
        let is_above = |pattern: &Path| pattern.iter().count() > path.iter().count();
        self.covers(path)
            || self.paths.iter().any(|below| Path::new(below).starts_with(path))
            || self.patterns_through(path).any(is_above)
    }

    /// The patterns that agree with `path` as far as both go.
    fn patterns_through(&self, path: &Path) -> impl Iterator<Item = &Path> {
        let agrees = move |pattern: &&Path| pattern.iter().zip(path).all(|(a, b)| fits(a.as_bytes(), b.as_bytes()));
        self.patterns.iter().map(Path::new).filter(agrees)
    }
}
