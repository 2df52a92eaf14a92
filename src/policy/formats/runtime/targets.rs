//! The paths that the runtime's entries stand for at this moment.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::Written;
use crate::error::Result;
use crate::policy::At;
use crate::policy::document::List;
use crate::policy::formats::Translation;
use crate::text::shown;

/// One path that an entry stands for.
pub struct Target<'a> {
    pub entry: &'a At<Written>,
    pub named: PathBuf,
    pub real: PathBuf,
}

pub type Set<'a> = HashSet<&'a Path>;

/// The paths that an entry names now.
pub fn named(entry: &At<Written>, denies: bool, to: &mut Translation) -> Result<Vec<PathBuf>> {
    let (literal, front) = (entry.literal(), to.real(&entry.front));
    let mut paths = Vec::from_iter((entry.parts.is_empty() || to.absolute(&literal).exists()).then(|| literal.clone()));
    if !entry.parts.is_empty() && front.parent().is_none() {
        let why = "a glob that starts at the root has no effect on Linux in this format";
        to.note(&entry.place, format!("{} is skipped: {why}", shown(literal)));
    } else if !entry.parts.is_empty() {
        let matches = entry.find(front, denies).map_err(|error| error.origin(&entry.place))?;
        paths.extend(matches.paths.into_iter().chain(matches.unlistable.into_iter().filter(|_| denies)));
    }
    Ok(paths)
}

pub fn denied<'a>(entries: &'a List<Written>, to: &mut Translation) -> Result<Vec<Target<'a>>> {
    let mut targets = Vec::new();
    for entry in entries {
        let found = named(entry, true, to)?.into_iter().map(|named| Target { entry, real: to.real(&named), named });
        // A match that is a link to the root must not hide everything.
        targets.extend(found.filter(|target| entry.parts.is_empty() || target.real.parent().is_some()));
    }
    Ok(targets)
}

pub fn reals<'a>(targets: impl IntoIterator<Item = &'a Target<'a>>) -> Set<'a> {
    targets.into_iter().map(|target| &*target.real).collect()
}

pub fn lies_in(roots: &Set, path: &Path) -> bool {
    path.ancestors().any(|dir| roots.contains(dir))
}
