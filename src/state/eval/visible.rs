//! Which paths below a directory the command may see.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use crate::plan::access::Access;

/// Paths are relative to the directory.
#[derive(Default)]
pub struct VisiblePaths {
    /// Whether each path that has a rule is shown. The deepest decides.
    marks: HashMap<PathBuf, bool>,
    /// The directories that lead to a shown mark.
    ways: HashSet<PathBuf>,
}

impl VisiblePaths {
    pub fn new(access: &Access, directory: &Path) -> Self {
        let mut visible = Self::default();
        for rule in access.rules().filter(|rule| rule.path != directory) {
            let Ok(path) = rule.path.strip_prefix(directory) else { continue };
            let is_shown = access.hiding(&rule.path).is_none();
            visible.marks.insert(path.into(), is_shown);
            visible.ways.extend(path.ancestors().filter(|_| is_shown).map(PathBuf::from));
        }
        if visible.marks.values().all(|is_shown| *is_shown) { Self::default() } else { visible }
    }

    /// A hidden directory counts if something in it is shown.
    pub fn shows(&self, path: &Path) -> bool {
        let mark = || path.ancestors().find_map(|above| self.marks.get(above));
        self.marks.is_empty() || mark() != Some(&false) || self.ways.contains(path)
    }
}
