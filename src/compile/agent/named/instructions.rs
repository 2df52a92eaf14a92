//! Follows the `@` imports of instruction files.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::record::MAX_FILES;
use super::{Namer, Purpose, Search, sources};
use crate::host::git::file;
use crate::host::paths::{FileKind, Resolved};

impl Search<'_> {
    pub(super) fn shared_instructions(&mut self) {
        let by = Namer { is_lasting: true, ..Namer::caller("", Purpose::Read) };
        let mut pending: Vec<_> =
            self.subject.profile.instructions.iter().map(|it| self.subject.host.locate(it)).collect();
        let mut listed = BTreeSet::new();
        while let Some(path) = pending.pop() {
            let resolved = self.resolve(&path);
            if resolved.kind != FileKind::Directory {
                self.imports(&path, &resolved, &by);
            } else if listed.len() < MAX_FILES && listed.insert(resolved.path) {
                let is_wanted = |it: &PathBuf| it.is_dir() || it.extension().is_some_and(|ending| ending == "md");
                pending.extend(file::children(&path).map(|(path, _)| path).filter(is_wanted));
            }
        }
    }

    /// A run in one of those directories could have written them, so they are shown and name nothing.
    pub(super) fn inherited_instructions(&mut self) {
        let (inputs, by) = (self.subject.inputs, Namer::caller("the directories above the workspace", Purpose::Read));
        let directories = inputs.workspace.ancestors().skip(1);
        for path in directories.flat_map(|dir| self.subject.profile.inherited.iter().map(|name| dir.join(name))) {
            let resolved = self.resolve(&path);
            if resolved.kind == FileKind::File {
                let by = Namer { is_trusted: resolved.links.is_empty(), ..by.clone() };
                self.add(&path, &by, true);
                self.imports(&path, &resolved, &Namer { is_trusted: false, ..by });
            }
        }
    }

    pub(super) fn instruction(&mut self, path: &Path, also_at: Option<PathBuf>, by: &Namer) {
        let resolved = self.resolve(path);
        let by = &self.vetted(path, &resolved, by);
        if resolved.kind == FileKind::File && self.add_at(path, also_at, by, true) {
            self.imports(path, &resolved, by);
        }
    }

    fn imports(&mut self, path: &Path, resolved: &Resolved, by: &Namer) {
        let (Some(text), Some(by)) = (sources::text_of(resolved), self.below(resolved, by, true)) else { return };
        for name in sources::imports(&text) {
            // Prose has words such as `@team` too.
            let is_path = name.starts_with(['~', '/', '.']) || name.ends_with(".md");
            for (import, also_at) in self.relative(&name, path, resolved) {
                let file = self.resolve(&import);
                if is_path && by.is_trusted && file.kind == FileKind::Missing {
                    self.guard(&file, &by);
                }
                self.instruction(&import, also_at, &by);
            }
        }
    }
}
