//! Applies the list of guarded files to one directory.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::host::paths::{FileKind, Resolver, joined};
use crate::plan::quarantine::Pattern;

#[derive(Default)]
pub struct Listed {
    /// The names without a `*`, whether or not they exist, and what the others match.
    pub paths: Vec<PathBuf>,
    /// With the host's directories, resolved.
    pub patterns: Vec<Pattern>,
    /// The directories that the list names files in.
    pub directories: Vec<PathBuf>,
    /// The directories whose entries are unknown.
    pub unlisted: Vec<PathBuf>,
}

impl Listed {
    pub fn in_project(project: &Path, list: &[String], paths: &Resolver) -> Self {
        let mut listed = Self::default();
        let mut unlisted = Vec::new();
        let mut entries_of = |directory: &Path, names: &[String]| {
            paths
                .list(directory, names.iter().map(String::as_str))
                .inspect_err(|_| unlisted.push(directory.into()))
                .ok()
        };
        let entries = entries_of(project, list);
        let mut directories: Vec<_> = list.iter().filter_map(|name| Some(name.rsplit_once('/')?.0)).collect();
        directories.retain(|directory| !directory.contains('*'));
        directories.sort_unstable();
        directories.dedup();
        listed.directories = directories.into_iter().map(|directory| joined(project, directory)).collect();
        for name in list {
            let Some(star) = name.find('*') else {
                listed.paths.push(joined(project, name));
                continue;
            };
            let (above, name) = name.split_at(name[..star].rfind('/').map_or(0, |slash| slash + 1));
            let directory = joined(project, above);
            let entries = match paths.kind(&directory) {
                _ if above.is_empty() => &entries,
                FileKind::Directory => &entries_of(&directory, &[]),
                _ => &None,
            };
            listed.add_pattern(&directory, name, entries.as_deref().unwrap_or_default(), paths);
        }
        Self { unlisted, ..listed }
    }

    /// In `*/mark`, the mark makes a directory a plugin, and then all of that is guarded.
    fn add_pattern(&mut self, directory: &Path, name: &str, entries: &[OsString], paths: &Resolver) {
        let (name, mark) = name.split_once('/').map_or((name, None), |(name, mark)| (name, Some(mark.into())));
        let (resolved, at_launch) = (paths.resolve(directory).path, Default::default());
        let mut pattern = Pattern { directory: resolved, name: name.into(), mark, at_launch };
        let is_marked = |entry: &&OsString| pattern.mark.is_none() || paths.kind(&pattern.below(entry)).exists();
        pattern.at_launch = entries.iter().filter(|entry| pattern.fits(entry)).filter(is_marked).cloned().collect();
        self.paths.extend(pattern.at_launch.iter().map(|entry| directory.join(entry)));
        // A name below the directory, so that a link on the way to it is guarded.
        if pattern.directory != directory {
            self.paths.push(directory.join(name));
        }
        self.patterns.push(pattern);
    }
}
