//! Git's settings, as the host's git would see them.

mod syntax;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use syntax::{Entry, parse, quote, render};

use super::{file, wildcard};
use crate::host::caller::Caller;
use crate::host::paths::{Kind, Resolver};

pub const MAX_BYTES: u64 = 4 << 20;

/// Ends a loop of includes.
const MAX_FILES: usize = 64;

/// The entries of one file, without its includes. Nothing if it is missing, malformed or no regular file.
pub fn read(path: &Path) -> Option<Vec<Entry>> {
    parse(&file::read(path, MAX_BYTES).ok()?)
}

/// The value of `key` that wins.
pub fn last<'a>(entries: &'a [Entry], key: &str) -> Option<&'a OsStr> {
    let entry = entries.iter().rfind(|entry| entry.key == key && entry.subsection.is_none())?;
    Some(OsStr::from_bytes(&entry.value))
}

/// A value that is a path, with `~/` expanded. A relative one starts at `base`.
pub fn path(value: &OsStr, base: &Path, caller: &Caller) -> Option<PathBuf> {
    match value.as_bytes() {
        [] => None,
        [b'~', b'/', rest @ ..] => Some(caller.homes().next()?.join(OsStr::from_bytes(rest))),
        _ => Some(base.join(value)),
    }
}

/// The user's own config files, the weakest first.
pub fn user_files(caller: &Caller) -> Vec<PathBuf> {
    if let Some(file) = caller.var("GIT_CONFIG_GLOBAL") {
        return vec![caller.cwd.join(file)];
    }
    let in_xdg = caller.xdg_dir("XDG_CONFIG_HOME", ".config").map(|dir| dir.join("git/config"));
    in_xdg.into_iter().chain(caller.homes().next().map(|home| home.join(".gitconfig"))).collect()
}

/// Config files with their includes.
#[derive(Default)]
pub struct Config {
    pub entries: Vec<Entry>,
    /// Every file that is named, also if it is missing or its condition does not hold today.
    pub files: Vec<PathBuf>,
    /// The entries that came from an included file.
    pub included: Vec<Entry>,
}

/// What the conditions of `includeIf` are tested against.
pub struct Loader<'a> {
    pub caller: &'a Caller,
    pub paths: &'a Resolver,
    pub git_dir: Option<&'a Path>,
    pub common_dir: Option<&'a Path>,
}

impl Loader<'_> {
    pub fn load(&self, files: impl IntoIterator<Item = PathBuf>) -> Config {
        let mut config = Config::default();
        files.into_iter().for_each(|file| self.add(&file, false, &mut config));
        config
    }

    /// The repository's own config.
    pub fn load_own(&self) -> Config {
        let common = self.common_dir.map(|dir| dir.join("config"));
        self.load(common.into_iter().chain(self.git_dir.map(|dir| dir.join("config.worktree"))))
    }

    fn add(&self, file: &Path, is_included: bool, config: &mut Config) {
        config.files.push(file.into());
        let resolved = self.paths.resolve(file);
        if resolved.kind != Kind::File || config.files.len() > MAX_FILES {
            return;
        }
        let directory = file.parent().unwrap_or(file);
        for entry in read(&resolved.path).unwrap_or_default() {
            let applies = match (entry.key.as_str(), &entry.subsection) {
                ("include.path", None) => true,
                ("includeif.path", Some(condition)) => self.holds(condition, &resolved.path),
                _ => {
                    config.included.extend(is_included.then(|| entry.clone()));
                    config.entries.push(entry);
                    continue;
                }
            };
            match path(OsStr::from_bytes(&entry.value), directory, self.caller) {
                Some(included) if applies => self.add(&included, true, config),
                included => config.files.extend(included),
            }
        }
    }

    fn holds(&self, condition: &[u8], file: &Path) -> bool {
        let (Some(git_dir), Some(common_dir)) = (self.git_dir, self.common_dir) else { return false };
        if condition.len() > libc::PATH_MAX as usize {
            return false;
        }
        // Git also tries the path by which the shell got there, links and all.
        let spelled = self.caller.var("PWD").map(|cwd| Path::new(cwd).join(".git"));
        let spelled = spelled.filter(|spelled| spelled.is_absolute() && self.paths.resolve(spelled).path == git_dir);
        let mut spellings = [git_dir].into_iter().chain(spelled.as_deref()).map(|path| path.as_os_str().as_bytes());
        if let Some(pattern) = condition.strip_prefix(b"gitdir:") {
            let pattern = self.git_dir_pattern(pattern, file);
            spellings.any(|path| wildcard::matches(&pattern, path))
        } else if let Some(pattern) = condition.strip_prefix(b"gitdir/i:") {
            let pattern = self.git_dir_pattern(pattern, file).to_ascii_lowercase();
            spellings.any(|path| wildcard::matches(&pattern, &path.to_ascii_lowercase()))
        } else if let Some(pattern) = condition.strip_prefix(b"onbranch:") {
            let head = file::read(&git_dir.join("HEAD"), 4096).unwrap_or_default();
            let branch = head.trim_ascii_end().strip_prefix(b"ref: refs/heads/");
            branch.is_some_and(|branch| wildcard::matches(&with_contents(pattern.into()), branch))
        } else if let Some(pattern) = condition.strip_prefix(b"hasconfig:remote.*.url:") {
            let entries = read(&common_dir.join("config")).unwrap_or_default();
            entries.iter().any(|entry| entry.key == "remote.url" && wildcard::matches(pattern, &entry.value))
        } else {
            false
        }
    }

    fn git_dir_pattern(&self, pattern: &[u8], file: &Path) -> Vec<u8> {
        let below = |directory: Option<&Path>, rest: &[u8]| {
            let directory = directory.map(|directory| self.paths.resolve(directory).path).unwrap_or_default();
            [directory.as_os_str().as_bytes(), b"/", rest].concat()
        };
        with_contents(match pattern {
            [b'~', b'/', rest @ ..] => below(self.caller.homes().next().map(PathBuf::as_path), rest),
            [b'.', b'/', rest @ ..] => below(file.parent(), rest),
            [b'/', ..] => pattern.into(),
            _ => [b"**/", pattern].concat(),
        })
    }
}

/// A pattern that ends in a slash matches everything below.
fn with_contents(mut pattern: Vec<u8>) -> Vec<u8> {
    if pattern.ends_with(b"/") {
        pattern.extend(b"**");
    }
    pattern
}
