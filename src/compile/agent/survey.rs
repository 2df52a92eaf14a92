//! One walk over the user's shared config, for its links and its `.env` files.

use std::path::{Path, PathBuf};

use super::{AgentOnHost, extended};
use crate::host::git::file;
use crate::host::paths::FileKind;

/// How deep a link manager's links are looked for.
const MAX_DEPTH: usize = 4;
const DOT_ENV: &str = ".env";

#[derive(Default)]
pub struct Survey {
    pub links: Vec<FoundLink>,
    /// Not all of them exist.
    pub dot_envs: Vec<PathBuf>,
}

pub struct FoundLink {
    /// The shared directory, and the link's path in it.
    pub top: PathBuf,
    pub name: PathBuf,
    pub text: PathBuf,
    /// Whether it stands for a whole skill or plugin, or is a link manager's. Any other may be a stranger's.
    pub is_users: bool,
}

impl Survey {
    /// Does `other_work` meanwhile, since there may be hundreds of skills.
    pub fn make<T>(subject: &AgentOnHost, other_work: impl FnOnce() -> T) -> (Self, T) {
        let (inputs, profile) = (subject.inputs, subject.profile);
        let tops = profile.shown().filter(|_| inputs.shares_config()).map(|spot| subject.host.locate(spot));
        let tops: Vec<_> = tops.filter(|top| inputs.paths.kind(top) == FileKind::Directory).collect();
        if tops.is_empty() {
            return (Self::default(), other_work());
        }
        let listed = extended::listed(subject);
        let walk = || tops.iter().fold(Self::default(), |survey, top| survey.with(top, &listed));
        std::thread::scope(|scope| {
            let (thread, done) = (std::thread::Builder::new().spawn_scoped(scope, walk), other_work());
            // Under a tight process limit a thread may not start.
            (thread.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(walk), done)
        })
    }

    /// Of an extended directory, only those that hold plugins are entered.
    fn with(mut self, top: &Path, listed: &[PathBuf]) -> Self {
        let (is_extended, mut pending) = (extended::is_listed(listed, top), vec![(top.to_owned(), 1)]);
        self.dot_envs.push(top.join(DOT_ENV));
        while let Some((directory, level)) = pending.pop() {
            let mut is_empty = true;
            // What cannot be listed here cannot be listed inside either.
            for (path, kind) in file::children(&directory) {
                is_empty = false;
                let name = path.file_name().unwrap_or_default();
                let is_plain = level < MAX_DEPTH && name != ".git" && name != "node_modules";
                let is_entered = kind.is_dir() && is_plain && (!is_extended || extended::is_listed(listed, &path));
                if level == 1 && !is_entered && !kind.is_file() {
                    self.dot_envs.push(path.join(DOT_ENV));
                } else if level > 1 && name.eq_ignore_ascii_case(DOT_ENV) {
                    self.dot_envs.push(path.clone());
                }
                if is_entered {
                    pending.push((path, level + 1));
                } else if let Some(text) = kind.is_symlink().then(|| path.read_link().ok()).flatten() {
                    let name = path.strip_prefix(top).unwrap_or(&path).to_owned();
                    let is_mirrored = text.ends_with(Path::new(top.file_name().unwrap_or_default()).join(&name));
                    let is_users = level == 1 || is_extended || is_mirrored;
                    self.links.push(FoundLink { top: top.into(), name, text, is_users });
                }
            }
            // A file can still be opened by its name where the listing fails.
            self.dot_envs.extend((is_empty && level == 2).then(|| directory.join(DOT_ENV)));
        }
        self
    }
}
