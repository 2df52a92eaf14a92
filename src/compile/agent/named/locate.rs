//! Turns the text of a name into the paths that it stands for on the host.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Search;
use crate::compile::agent::references;
use crate::host::git::file;
use crate::host::paths::Resolved;

impl Search<'_> {
    /// A name in a file that is reached by a link may start at either end of the link.
    pub(super) fn relative(&self, name: &str, file: &Path, resolved: &Resolved) -> Vec<(PathBuf, Option<PathBuf>)> {
        let [by_link, by_target] = [file, &resolved.path].map(|file| self.locate(name, file.parent()));
        let also_at = by_link.clone().filter(|path| !self.resolve(path).kind.exists());
        let by_link = by_link.filter(|path| Some(path) != by_target.as_ref());
        by_target.map(|path| (path, also_at)).into_iter().chain(by_link.map(|path| (path, None))).collect()
    }

    /// The paths that `text` stands for, which may be a glob.
    pub(super) fn matches(&self, text: &str, base: &Path) -> Vec<PathBuf> {
        let Some(path) = self.locate(text.strip_prefix("file://").unwrap_or(text), Some(base)) else {
            return Vec::new();
        };
        let name = path.file_name().and_then(|name| name.to_str()).filter(|name| name.contains('*'));
        let Some(glob) = name.and_then(|name| globset::Glob::new(name).ok()) else { return vec![path] };
        let (glob, entries) = (glob.compile_matcher(), file::children(path.parent().unwrap_or(&path)));
        entries.map(|(path, _)| path).filter(|path| glob.is_match(path.file_name().unwrap_or_default())).collect()
    }

    /// Nothing if the path depends on the project, or on a value that only the running shell knows.
    pub(super) fn locate(&self, text: &str, base: Option<&Path>) -> Option<PathBuf> {
        let text = self.expand(text).filter(|text| !text.is_empty() && !text.contains('\0'))?;
        let path = match text.strip_prefix("~/") {
            Some(rest) => self.subject.inputs.caller.homes().next()?.join(rest),
            None if text.starts_with('/') => text.into(),
            None => base?.join(text),
        };
        Some(path.components().collect())
    }

    pub fn expand(&self, text: &str) -> Option<String> {
        let value = |name: &str| self.environment[name].as_str().or_else(|| self.subject.text(name));
        references::expand(text, &|name| value(name).filter(|_| name != "PWD").map(String::from))
    }

    pub(super) fn resolve(&self, path: &Path) -> Resolved {
        self.subject.inputs.paths.resolve(path)
    }

    /// The program that a shell would run for `name`, if that is the host's.
    pub(super) fn on_path(&self, name: &str) -> Option<PathBuf> {
        let inputs = self.subject.inputs;
        if inputs.image.as_ref().is_some_and(|image| image.has_program(inputs, name.as_ref())) {
            return None;
        }
        // One that is set for an image says nothing of the host.
        let path = if inputs.image.is_some() { inputs.caller.var("PATH") } else { self.subject.var("PATH") };
        let directories = std::env::split_paths(path?).filter(|it| it.is_absolute());
        directories.map(|directory| directory.join(name)).find(|path| is_executable(path))
    }
}

pub fn is_executable(path: &Path) -> bool {
    path.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0)
}
