//! The private directories where there are no mounts: real ones, filled with links and copies.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::path::Path;

use crate::error::{Context, Result};
use crate::plan::Staged;
use crate::plan::view::{EntryKind, View, ViewEntry, below};
use crate::sys::files::{Copier, Dir, Type};
use crate::text::shown;

/// A new tree that is deeper than this is not kept.
const DEEPEST_KEPT: usize = 256;

pub struct Scratch<'a> {
    view: &'a View,
    path: &'a Path,
    top: Dir,
}

impl<'a> Scratch<'a> {
    pub fn create(view: &'a View) -> Result<Option<Self>> {
        let Some(path) = &view.scratch else { return Ok(None) };
        let made =
            nix::unistd::mkdir(path, nix::sys::stat::Mode::S_IRWXU).map_err(Into::into).and_then(|()| Dir::open(path));
        Ok(Some(Self { view, path, top: made.with_context(|| format!("cannot make {}", shown(path)))? }))
    }

    pub fn fill(&self, staged: &Staged) -> Result<()> {
        for (entry, relative) in self.entries() {
            let bytes = if let EntryKind::File { content, .. } = &entry.what {
                super::content(staged, &entry.path, content)?
            } else {
                None
            };
            self.place(&entry.what, relative, bytes)
                .with_context(|| format!("cannot set up {}", shown(&entry.path)))?;
        }
        for (source, relative) in self.roles() {
            let mirror = || mirror(source, &Dir::open(source)?, &self.top.dir(relative)?);
            mirror().with_context(|| format!("cannot show {}", shown(source)))?;
        }
        Ok(())
    }

    /// Keeps what is new in the role's directories, and removes the rest.
    pub fn remove(self) -> Result<()> {
        let kept = self.roles().try_for_each(|(source, relative)| {
            let keep =
                || self.keep(&self.path.join(relative), &self.top.dir(relative)?, &Dir::open(source)?, source, 0);
            keep().with_context(|| format!("cannot keep the new files of {}", shown(source)))
        });
        let removed = Dir::open(Path::new("/"))
            .and_then(|root| root.parent(self.path))
            .and_then(|(parent, name)| parent.remove_tree(name));
        kept.and(removed.with_context(|| format!("cannot remove {}", shown(self.path))))
    }

    fn entries(&self) -> impl Iterator<Item = (&ViewEntry, &Path)> {
        self.view.entries.iter().filter_map(|entry| Some((entry, below(&entry.path, self.path)?)))
    }

    fn roles(&self) -> impl Iterator<Item = (&Path, &Path)> {
        self.entries().filter_map(|(entry, relative)| {
            if let EntryKind::Role { source } = &entry.what { Some((source.as_path(), relative)) } else { None }
        })
    }

    fn place(&self, what: &EntryKind, relative: &Path, bytes: Option<Vec<u8>>) -> std::io::Result<()> {
        let (Some(parent), Some(name)) = (relative.parent(), relative.file_name()) else { return Ok(()) };
        let parent = self.top.make_dirs(parent, 0o700)?;
        match what {
            EntryKind::Host(tree) => parent.make_link(name, tree.source.as_os_str()),
            EntryKind::Link { text } => parent.make_link(name, text.as_os_str()),
            EntryKind::File { content, .. } => {
                bytes.map_or(Ok(()), |bytes| parent.create(name, content.mode())?.write_all(&bytes))
            }
            EntryKind::Hidden { .. } => Ok(()),
            _ => parent.make_dir(name, 0o700).map(drop),
        }
    }

    /// Copies what the command made in `made`, which is at `path`, to the role's directory `role`, which is at `source`.
    fn keep(&self, path: &Path, made: &Dir, role: &Dir, source: &Path, depth: usize) -> std::io::Result<()> {
        let renamed = follow_renames(made, role, source);
        let keep_one = |(name, kind): (OsString, Type)| {
            let (path, source) = (path.join(&name), source.join(&name));
            match kind {
                _ if self.view.holder(&path).is_some_and(|entry| entry.path == path) => Ok(()),
                Type::Directory if depth < DEEPEST_KEPT => {
                    // The command removed our link to a file, and made a directory of that name.
                    if role.find(&name)?.is_some_and(|old| !old.is_dir()) {
                        role.unlink(&name)?;
                    }
                    self.keep(&path, &made.dir(&name)?, &role.make_dirs(&name, 0o700)?, &source, depth + 1)
                }
                Type::File => {
                    let (file, stat) = made.file(&name)?;
                    role.replace(&name, stat.permissions(), |copy| Copier::default().copy(&file, &stat, copy))
                }
                Type::Link if made.link_text(&name)? != source && role.find(&name)?.is_none() => {
                    role.make_link(&name, &made.link_text(&name)?)
                }
                _ => Ok(()),
            }
        };
        // One failure must not cost the role its other files.
        made.entries()?.into_iter().map(keep_one).chain([renamed]).collect::<Vec<_>>().into_iter().collect()
    }
}

/// Renames in the role's directory what the command renamed in `made`. After `mv log log.1; echo > log`, the new file
/// would otherwise replace the one that `log.1` leads to.
fn follow_renames(made: &Dir, role: &Dir, source: &Path) -> std::io::Result<()> {
    let original = |name: &OsStr| Some(Path::new(&made.link_text(name).ok()?).strip_prefix(source).ok()?.to_owned());
    let moved = |(name, _): (OsString, Type)| {
        let old = original(&name).filter(|old| old.file_name() == Some(old.as_os_str()))?;
        (original(old.as_os_str()).as_ref() != Some(&old)).then(|| (old.into_os_string(), name))
    };
    let mut pending = Vec::from_iter(made.entries()?.into_iter().filter_map(moved));
    // A name is only taken once its own file has moved on.
    while let Some(next) = pending.iter().position(|(_, new)| pending.iter().all(|(old, _)| old != new)) {
        let (old, new) = pending.swap_remove(next);
        if role.find(&old)?.is_some() {
            role.rename(&old, role, &new)?;
        }
    }
    Ok(())
}

/// Links each name of the role's directory into `mirror`, unless something of ours has that name.
fn mirror(source: &Path, role: &Dir, into: &Dir) -> std::io::Result<()> {
    for (name, kind) in role.entries()? {
        match into.find(&name)? {
            None => into.make_link(&name, OsStr::new(&source.join(&name)))?,
            Some(ours) if ours.is_dir() && kind == Type::Directory => {
                mirror(&source.join(&name), &role.dir(&name)?, &into.dir(&name)?)?
            }
            Some(_) => {}
        }
    }
    Ok(())
}
