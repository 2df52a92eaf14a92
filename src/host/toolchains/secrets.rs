//! Finds credentials in the settings that some tools keep inside their own trees.

use std::path::{Path, PathBuf};
use std::slice;

use super::Catalog;
use crate::host::git::file;
use crate::host::paths::{FileKind, Resolver};

const MAX_BYTES: u64 = 1 << 20;

/// Those of the `settings` in `tree` that look as if they hold one. They are resolved.
pub fn find(tree: &Path, settings: &[String], catalog: &Catalog, paths: &Resolver) -> Vec<PathBuf> {
    let matches = |pattern: &String| match pattern.split_once("/*/") {
        Some((above, _)) if paths.kind(&tree.join(above)) != FileKind::Directory => Vec::new(),
        Some((above, below)) => file::children(&tree.join(above)).map(|(child, _)| child.join(below)).collect(),
        None => vec![tree.join(pattern)],
    };
    let is_secret = |path: &PathBuf| match file::read(path, MAX_BYTES) {
        Ok(bytes) => {
            let text = String::from_utf8_lossy(&bytes).to_lowercase();
            match catalog.judged_by_urls.iter().any(|name| path.ends_with(name)) {
                true => has_login_in_url(&text),
                false => catalog.signs.iter().any(|sign| text.contains(sign)),
            }
        }
        // It may hold one.
        Err(_) => true,
    };
    let patterns =
        settings.iter().flat_map(|name| catalog.setting_groups.get(name).map_or(slice::from_ref(name), Vec::as_slice));
    let files = patterns.flat_map(matches).map(|path| paths.resolve(&path));
    files.filter(|file| file.kind == FileKind::File).map(|file| file.path).filter(is_secret).collect()
}

/// A token may stand in place of the user's name, so any name counts. That of `ssh://git@` is no secret.
fn has_login_in_url(text: &str) -> bool {
    let addresses = ["http://", "https://"].into_iter().flat_map(|scheme| text.split(scheme).skip(1));
    addresses.filter_map(|rest| rest.split(['/', '"', ' ', '\n']).next()).any(|authority| authority.contains('@'))
}
