//! What a search starts from, and the questions that need nothing it has found.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::script::Script;
use super::{Catalog, expand};
use crate::host::caller::Caller;
use crate::host::paths::{FileKind, Resolved, Resolver};

#[derive(Clone, Copy)]
pub struct SearchScope<'a> {
    pub catalog: &'a Catalog,
    pub caller: &'a Caller,
    pub paths: &'a Resolver,
    /// The absolute entries of `PATH`.
    pub path: &'a [PathBuf],
    /// What every sandbox shows anyway.
    pub system: &'a [PathBuf],
    pub write_roots: &'a [PathBuf],
}

/// A script on `PATH` that starts a program of its own name in a sandbox.
pub struct Shim {
    pub file: PathBuf,
    /// The next one of that name.
    pub program: Option<PathBuf>,
}

impl SearchScope<'_> {
    pub(super) fn look_up(&self, name: &OsStr) -> Option<PathBuf> {
        if name.as_bytes().contains(&b'/') {
            return Some(self.caller.cwd.join(name));
        }
        programs(self.path, name, self.paths).next()
    }

    /// Set if the first program of this name is a shim.
    pub(super) fn shim(&self, name: &OsStr) -> Option<Shim> {
        let is_shim = |file: &PathBuf| is_shim(file, self.paths);
        let mut programs = programs(self.path, name, self.paths);
        let file = (!name.as_bytes().contains(&b'/')).then(|| programs.next()).flatten().filter(is_shim)?;
        Some(Shim { file, program: programs.find(|file| !is_shim(file)) })
    }

    /// Judged by the link's text alone, which spares a walk down every such path on every launch.
    pub(super) fn links_into_system(&self, link: &Path) -> bool {
        let system = self.system;
        self.paths.link_text(link).is_some_and(|text| {
            within(system, &text) || within(system, link) && !text.is_absolute() && !text.starts_with("../../..")
        })
    }

    pub(super) fn is_planted(&self, resolved: &Resolved) -> bool {
        resolved.links.iter().any(|link| within(self.write_roots, &link.path))
    }

    /// The homes and the directories that hold everyone's files, wherever links and variables put them.
    pub(super) fn shared_places(&self) -> Vec<PathBuf> {
        let Self { catalog, caller, paths, .. } = self;
        let in_homes = catalog.shared.iter().filter_map(|path| path.strip_prefix("~").ok());
        let usual = in_homes.flat_map(|rest| caller.homes().map(move |home| home.join(rest)));
        let moved = catalog.shared.iter().filter_map(|path| expand(path, caller));
        caller.homes().cloned().chain(usual).chain(moved).map(|place| paths.resolve(&place).path).collect()
    }
}

/// Each program of this name in the directories of `path`.
pub fn programs(path: &[PathBuf], name: &OsStr, paths: &Resolver) -> impl Iterator<Item = PathBuf> {
    let files = path.iter().map(move |directory| directory.join(name));
    files.filter(|file| paths.kind(file) == FileKind::File && is_executable(file))
}

pub fn is_shim(file: &Path, paths: &Resolver) -> bool {
    Script::read(&paths.resolve(file).path).zip(file.file_name()).is_some_and(|(script, name)| script.is_shim(name))
}

pub fn is_executable(path: &Path) -> bool {
    access(path, AccessFlags::X_OK).is_ok()
}

pub fn within(roots: &[PathBuf], path: &Path) -> bool {
    roots.iter().any(|root| is_in(path, root))
}

/// Comparing the bytes first rejects most pairs far faster than comparing components.
pub fn is_in(path: &Path, root: &Path) -> bool {
    let front = root.as_os_str().as_bytes();
    path.as_os_str().as_bytes().starts_with(front.strip_suffix(b"/").unwrap_or(front)) && path.starts_with(root)
}
