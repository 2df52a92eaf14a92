//! Records each file that is found, and how far it may be trusted to name more.

use std::path::{Path, PathBuf};

use super::{NamedFile, Namer, Purpose, Search};
use crate::compile::links;
use crate::host::paths::{FileKind, Resolved};
use crate::text::shown;

/// Each file takes a mount.
pub const MAX_FILES: usize = 1000;
/// One more than the agents' own limit on imports.
const MAX_DEPTH: usize = 6;

impl Search<'_> {
    /// `file` as the namer of more files, if those are followed.
    pub(super) fn below(&mut self, file: &Resolved, by: &Namer, is_guarded: bool) -> Option<Namer> {
        let roots = &self.subject.inputs.write_roots;
        let is_writable = links::within(roots, &file.path) || links::planted(roots, file).is_some();
        if is_guarded {
            self.guard(file, by);
        }
        let below = Namer {
            label: shown(&file.path),
            file: Some(file.path.clone()),
            is_trusted: by.is_trusted && !is_writable,
            // Nothing keeps a run in its directory from changing it, so it reaches no further than such a run would.
            confined_to: by
                .confined_to
                .clone()
                .or_else(|| file.path.parent().filter(|_| !is_guarded).map(PathBuf::from)),
            depth: by.depth + 1,
            ..by.clone()
        };
        (below.depth <= MAX_DEPTH).then_some(below)
    }

    pub(super) fn guard(&mut self, file: &Resolved, by: &Namer) {
        if by.is_lasting && links::within(&self.subject.inputs.write_roots, &file.path) {
            self.guarded.push(file.path.clone());
        }
    }

    pub(super) fn add(&mut self, path: &Path, by: &Namer, is_screened: bool) -> bool {
        self.add_at(path, None, by, is_screened)
    }

    /// False if there is nothing new to follow.
    pub(super) fn add_at(&mut self, path: &Path, also_at: Option<PathBuf>, by: &Namer, is_screened: bool) -> bool {
        let resolved = self.resolve(path);
        let system = &self.subject.inputs.defaults.system;
        let is_everywhere =
            |path: &Path| links::within(system, path) || path.starts_with("/dev") || path.starts_with("/proc");
        let is_wanted = matches!(resolved.kind, FileKind::File | FileKind::Directory) || by.purpose == Purpose::Output;
        let is_system = is_everywhere(path) && (by.purpose != Purpose::Safety || path.starts_with("/dev"));
        if !is_wanted || is_system || !self.seen.insert((path.into(), by.purpose, by.is_trusted)) {
            return false;
        } else if self.found.files.len() >= MAX_FILES && by.purpose != Purpose::Safety {
            self.found.is_cut_short = true;
            return false;
        }
        let is_screened = is_screened && !is_everywhere(&resolved.path);
        let by = self.vetted(path, &resolved, by);
        self.found.files.push(NamedFile { path: path.into(), also_at, by, is_screened, holds_secret: false });
        !is_everywhere(&resolved.path)
    }

    /// `by`, untrusted if a run in another workspace may have chosen where `path` leads.
    pub(super) fn vetted(&self, path: &Path, resolved: &Resolved, by: &Namer) -> Namer {
        let is_within = by.confined_to.as_ref().is_none_or(|directory| resolved.path.starts_with(directory));
        // No run writes in the agent's own directory, and the caller answers for the links in an argument.
        let own = self.resolve(&self.subject.host.directory()).path;
        let is_astray = links::astray(self.subject.inputs, path, resolved).any(|link| !link.path.starts_with(&own));
        Namer { is_trusted: by.is_trusted && is_within && !(is_astray && by.file.is_some()), ..by.clone() }
    }
}
