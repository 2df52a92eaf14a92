//! Finds credentials in the settings that some tools keep inside their own trees.

use std::path::{Path, PathBuf};

use super::Catalog;
use crate::host::git::file;
use crate::host::paths::{Kind, Resolver};

const MAX_BYTES: u64 = 1 << 20;

/// The settings files in `tree` that look as if they hold one. They are resolved.
pub fn find(tree: &Path, catalog: &Catalog, paths: &Resolver) -> Vec<PathBuf> {
    // One listing costs less than a look for each name.
    let names: Vec<_> = file::children(tree).filter_map(|(child, _)| Some(child.file_name()?.to_owned())).collect();
    let may_exist = |pattern: &&String| names.iter().any(|name| Path::new(pattern).starts_with(name));
    let matches = |pattern: &String| match pattern.split_once("/*/") {
        Some((above, below)) => file::children(&tree.join(above)).map(|(child, _)| child.join(below)).collect(),
        None => vec![tree.join(pattern)],
    };
    let is_secret = |path: &PathBuf| match file::read(path, MAX_BYTES) {
        Ok(bytes) => {
            let text = String::from_utf8_lossy(&bytes).to_lowercase();
            catalog.signs.iter().any(|sign| text.contains(sign))
        }
        Err(_) => true,
    };
    let files = catalog.settings.iter().filter(may_exist).flat_map(matches).map(|path| paths.resolve(&path));
    files.filter(|file| file.kind == Kind::File).map(|file| file.path).filter(is_secret).collect()
}
