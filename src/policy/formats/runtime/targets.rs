//! The paths that the runtime's entries stand for at this moment.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::PathPattern;
use crate::error::Result;
use crate::policy::At;
use crate::policy::document::List;
use crate::policy::formats::Translation;
use crate::policy::paths::shell_expansion;
use crate::text::shown;

/// One path that an entry stands for.
pub struct Target<'a> {
    pub entry: &'a At<PathPattern>,
    pub named: PathBuf,
    pub real: PathBuf,
}

pub type PathSet<'a> = HashSet<&'a Path>;

/// The paths that an entry names now.
pub fn named(entry: &At<PathPattern>, denies: bool, to: &mut Translation) -> Result<Vec<PathBuf>> {
    // The runtime reads a leading `[id]` as a name too, if something has it. A grant does not take a link for that.
    let is_named = |reading: &PathPattern, name: &String| {
        let found = to.absolute(&reading.front.join(name)).symlink_metadata();
        found
            .map_or_else(|cause| denies && cause.kind() == ErrorKind::PermissionDenied, |it| denies || !it.is_symlink())
    };
    let next = |reading: &PathPattern| reading.past_first_wildcard().filter(|_| is_named(reading, &reading.parts[0]));
    let readings: Vec<_> = std::iter::successors(Some(entry.value.clone()), next).collect();
    if denies && shell_expansion(entry.front.as_os_str().as_bytes()).is_some() && !to.absolute(&entry.front).exists() {
        to.note(&entry.place, format!("{} matches nothing: this format expands only ~/", shown(entry.literal())));
    }
    let mut paths = Vec::new();
    for reading in &readings {
        let front = to.real(&reading.front);
        if reading.parts.is_empty() {
            paths.push(reading.front.clone());
        } else if front.parent().is_some() {
            let matches = reading.find(front, denies).map_err(|error| error.origin(&entry.place))?;
            paths.extend(matches.paths.into_iter().chain(matches.unlistable.into_iter().filter(|_| denies)));
        } else if readings.len() == 1 {
            let why = "a glob that starts at the root has no effect on Linux in this format";
            to.note(&entry.place, format!("{} is skipped: {why}", shown(entry.literal())));
        }
    }
    Ok(paths)
}

pub fn denied<'a>(entries: &'a List<PathPattern>, to: &mut Translation) -> Result<Vec<Target<'a>>> {
    let mut targets = Vec::new();
    for entry in entries {
        let found = named(entry, true, to)?.into_iter().map(|named| Target { entry, real: to.real(&named), named });
        // A match that is a link to the root must not hide everything.
        targets.extend(found.filter(|target| entry.parts.is_empty() || target.real.parent().is_some()));
    }
    Ok(targets)
}

pub fn reals<'a>(targets: impl IntoIterator<Item = &'a Target<'a>>) -> PathSet<'a> {
    targets.into_iter().map(|target| &*target.real).collect()
}

pub fn lies_in(roots: &PathSet, path: &Path) -> bool {
    path.ancestors().any(|dir| roots.contains(dir))
}
