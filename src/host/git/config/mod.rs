//! Git's settings, as the host's git would see them.

mod scopes;
mod syntax;

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use syntax::{ConfigEntry, edit, parse, quote, render};

use super::{file, wildcard};
use crate::host::caller::Caller;
use crate::host::paths::{FileKind, Resolver};

pub const MAX_BYTES: u64 = 4 << 20;

/// Ends a loop of includes.
const MAX_FILES: usize = 128;

/// The entries of one file, without its includes. Nothing if it is missing, malformed or no regular file.
pub fn read(path: &Path) -> Option<Vec<ConfigEntry>> {
    try_read(path).ok()
}

pub fn try_read(path: &Path) -> io::Result<Vec<ConfigEntry>> {
    parse(&file::read(path, MAX_BYTES)?).ok_or_else(|| io::Error::other("it is malformed"))
}

/// The value of `key` that wins.
pub fn last<'a>(entries: &'a [ConfigEntry], key: &str) -> Option<&'a OsStr> {
    let entry = entries.iter().rfind(|entry| entry.key == key && entry.subsection.is_none())?;
    Some(OsStr::from_bytes(&entry.value))
}

pub fn is_true(value: &OsStr) -> bool {
    !["false", "no", "off", "0", ""].iter().any(|no| value.eq_ignore_ascii_case(no))
}

/// A value that is a path, with `~` and the caller's own `~name` expanded. A relative one starts at `base`.
pub fn path(value: &OsStr, base: &Path, caller: &Caller) -> Option<PathBuf> {
    let value = value.as_bytes();
    let value = Path::new(OsStr::from_bytes(value.strip_prefix(b":(optional)").unwrap_or(value)));
    let mut names = value.iter();
    match names.next()?.as_bytes().strip_prefix(b"~").map(OsStr::from_bytes) {
        Some(user) if user.is_empty() => Some(caller.homes().next()?.join(names.as_path())),
        Some(user) => {
            let is_caller = caller.var("USER") == Some(user);
            Some(caller.homes().filter(|home| is_caller || home.ends_with(user)).last()?.join(names.as_path()))
        }
        None => Some(base.join(value)),
    }
}

/// Config files with their includes.
#[derive(Default)]
pub struct Config {
    pub entries: Vec<ConfigEntry>,
    /// Every file that is named, also if it is missing or its condition does not hold today.
    pub files: Vec<PathBuf>,
    /// The entries that came from an included file.
    pub included: Vec<ConfigEntry>,
    /// The entries that hold only on another branch, in another repository or in another environment.
    pub inactive: Vec<ConfigEntry>,
    /// The files whose entries are unknown, each with the reason.
    pub unread: Vec<(PathBuf, io::Error)>,
    files_read: usize,
}

/// How the entries of a file count.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Main,
    Included,
    Inactive,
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
        files.into_iter().for_each(|file| self.add(&file, Role::Main, &mut config));
        config
    }

    /// The repository's own config.
    pub fn load_own(&self) -> Config {
        let common = self.common_dir.map(|dir| dir.join("config"));
        self.load(common.into_iter().chain(self.git_dir.map(|dir| dir.join("config.worktree"))))
    }

    fn add(&self, file: &Path, role: Role, config: &mut Config) {
        // Conditions on several directories often share one file.
        if role == Role::Inactive && config.files.iter().any(|known| known == file) {
            return;
        }
        config.files.push(file.into());
        // What the caller cannot reach, their git cannot read either.
        let resolved = self.paths.resolve(file);
        if resolved.kind != FileKind::File {
            return;
        }
        config.files_read += 1;
        let is_too_many = config.files_read > MAX_FILES;
        let too_many = || io::Error::other(format!("more than {MAX_FILES} files are included"));
        match if is_too_many { Err(too_many()) } else { try_read(&resolved.path) } {
            Ok(entries) => self.add_entries(entries, file, role, config),
            Err(cause) => config.unread.push((file.into(), cause)),
        }
    }

    fn add_entries(&self, entries: Vec<ConfigEntry>, file: &Path, role: Role, config: &mut Config) {
        for entry in entries {
            let applies = match (entry.key.as_str(), &entry.subsection) {
                ("include.path", None) => true,
                ("includeif.path", Some(condition)) => self.holds(condition, &self.paths.resolve(file).path),
                _ if role == Role::Inactive => {
                    config.inactive.push(entry);
                    continue;
                }
                _ => {
                    config.included.extend((role == Role::Included).then(|| entry.clone()));
                    config.entries.push(entry);
                    continue;
                }
            };
            let role = if applies && role != Role::Inactive { Role::Included } else { Role::Inactive };
            match path(OsStr::from_bytes(&entry.value), file.parent().unwrap_or(file), self.caller) {
                Some(included) => self.add(&included, role, config),
                None if entry.value.is_empty() => {}
                None => config
                    .unread
                    .push((OsStr::from_bytes(&entry.value).into(), io::Error::other("its home is unknown"))),
            }
        }
    }

    /// A condition that cannot be tested is false. That only keeps a file's preferences outside: it is guarded anyway.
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
