//! Refuses a protected file that has a second name in a write root. A mask hides names, not files.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::compile::inputs::Inputs;
use crate::compile::links;
use crate::error::{Error, Result};
use crate::plan::access::{Access, Rule};
use crate::plan::eval::WorkspaceCopy;
use crate::sys::files::in_parallel;
use crate::text::shown;

enum Walked {
    /// A file with more than one name, by its device and inode.
    Linked((u64, u64), PathBuf),
    Unlisted(PathBuf),
}

pub fn refuse(
    inputs: &Inputs,
    access: &Access,
    copy: Option<&WorkspaceCopy>,
    roots: &[&Rule],
    notes: &mut Vec<String>,
) -> Result<()> {
    let workspace = &inputs.workspace;
    let mut linked = |walked: Vec<Walked>| {
        let mut files = Vec::new();
        for found in walked {
            match found {
                Walked::Linked(file, path) => files.push((file, path)),
                Walked::Unlisted(path) => {
                    notes.push(format!("the audit cannot look for hard links in {}", shown(path)))
                }
            }
        }
        files.into_iter()
    };
    let tops = roots.iter().map(|root| root.path.clone()).collect();
    let protected: HashMap<_, _> = linked(search(tops, |path| path != workspace)).collect();
    if protected.is_empty() {
        return Ok(());
    }
    let mut write_roots = links::final_write_roots(inputs, access);
    write_roots.extend(inputs.image.as_ref().map(|image| image.source().into()));
    write_roots.sort();
    write_roots.dedup();

    // A local `git clone` shares its objects by hard link, but these never reach a copy that has `HEAD` alone.
    let head_only = copy.is_some_and(|copy| copy.head_only);
    let is_cut = |path: &Path| head_only && path.ends_with(".git") && path.starts_with(workspace);
    let is_shown = |path: &Path| !is_cut(path) && (access.at(path).is_empty() || access.hiding(path).is_none());
    let exposed = linked(search(write_roots, is_shown)).filter_map(|(file, path)| Some((path, protected.get(&file)?)));
    let Some((link, file)) = exposed.min() else { return Ok(()) };
    let error = Error::new(format!("cannot protect {}: {} is a hard link to it", shown(file), shown(link)));
    let error = error.help("replace the link with a copy, or remove it; git clone takes --no-hardlinks");
    Err(roots.iter().filter(|root| file.starts_with(&root.path)).fold(error, |error, root| error.origin(&root.origin)))
}

/// Walks `roots`, follows no link, and passes over what other runs remove meanwhile.
fn search(roots: Vec<PathBuf>, enters: impl Fn(&Path) -> bool + Sync) -> Vec<Walked> {
    let look = |path: PathBuf, object: std::fs::Metadata, more: &mut Vec<PathBuf>, found: &mut Vec<Walked>| {
        if object.is_dir() && enters(&path) {
            more.push(path);
        } else if object.is_file() && object.nlink() > 1 && enters(&path) {
            found.push(Walked::Linked((object.dev(), object.ino()), path));
        }
    };
    let (mut directories, mut found) = (Vec::new(), Vec::new());
    for (object, root) in roots.into_iter().filter_map(|root| Some((root.symlink_metadata().ok()?, root))) {
        look(root, object, &mut directories, &mut found);
    }
    let Ok(deeper) = in_parallel(directories, |directory, more, found| {
        let is_gone = |error: &io::Error| error.kind() == ErrorKind::NotFound;
        let mut list = || {
            for entry in directory.read_dir()? {
                match entry.and_then(|entry| Ok((entry.path(), entry.metadata()?))) {
                    Err(error) if is_gone(&error) => {}
                    object => object.map(|(path, object)| look(path, object, more, found))?,
                }
            }
            io::Result::Ok(())
        };
        if list().is_err_and(|error| !is_gone(&error)) {
            found.push(Walked::Unlisted(directory));
        }
        Ok::<_, std::convert::Infallible>(())
    });
    found.extend(deeper);
    found
}
