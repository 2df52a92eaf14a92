//! Shows a role's directory where there are no mounts: by a link to each of its names. At exit the role gets what the
//! command has made of those links, and beside them.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::io::Result;
use std::path::{Path, PathBuf};

use crate::plan::view::View;
use crate::sys::files::{Copier, Dir, Stat, Type};

/// A new tree that is deeper than this is not kept.
const DEEPEST_KEPT: usize = 256;

pub struct RoleLinks<'a> {
    view: &'a View,
    /// Where the links are.
    place: &'a Path,
    pub source: &'a Path,
    /// Relative to both.
    linked: Vec<PathBuf>,
    /// A link with an earlier change time is none of ours.
    began: u64,
}

impl<'a> RoleLinks<'a> {
    pub fn make(view: &'a View, place: &'a Path, source: &'a Path) -> Result<Self> {
        let made = Dir::open(place)?;
        let began = Stat::of(made.as_file())?.stamp().changed;
        let mut links = Self { view, place, source, linked: Vec::new(), began };
        links.link(Path::new(""), &Dir::open(source)?, &made).map(|()| links)
    }

    pub fn keep(&self) -> Result<()> {
        let (made, role) = (Dir::open(self.place)?, Dir::open(self.source)?);
        self.follow_moves(&made, &role).and(self.keep_new(Path::new(""), &made, &role))
    }

    /// Passes over a name that something of ours has.
    fn link(&mut self, relative: &Path, role: &Dir, made: &Dir) -> Result<()> {
        for (name, kind) in role.entries()? {
            let relative = relative.join(&name);
            match made.find(&name)? {
                None => {
                    made.make_link(&name, self.source.join(&relative).as_os_str())?;
                    self.linked.push(relative);
                }
                Some(ours) if ours.is_dir() && kind == Type::Directory => {
                    self.link(&relative, &role.dir(&name)?, &made.dir(&name)?)?
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// Moves in the role what the command has moved by its link. After `mv log old/; echo >log`, the new file would
    /// otherwise replace the one that `old/log` leads to.
    fn follow_moves(&self, made: &Dir, role: &Dir) -> Result<()> {
        let is_gone = |old: &&PathBuf| {
            !made.parent(old).and_then(|(dir, name)| dir.link_text(name)).is_ok_and(|it| it == self.source.join(old))
        };
        let mut gone = BTreeSet::from_iter(self.linked.iter().filter(is_gone).map(PathBuf::as_path));
        let mut moves = Vec::new();
        // A link that was moved into a linked directory lies in the role.
        for (tree, is_role) in [(made, false), (role, true)] {
            let mut pending = vec![PathBuf::new()];
            while let Some(directory) = pending.pop().filter(|_| !gone.is_empty()) {
                for (name, kind) in tree.entries_of(&directory).unwrap_or_default() {
                    let new = directory.join(&name);
                    if kind == Type::Directory {
                        pending.push(new);
                    } else if kind == Type::Link
                        && let Some(old) = self.linked_name(tree, &new).and_then(|old| gone.take(&*old))
                        && role.find(old)?.is_some()
                    {
                        let holder = tree.dir(&directory)?;
                        holder.unlink(&name)?;
                        moves.push((old, is_role.then_some(holder), directory.clone(), name));
                    }
                }
            }
        }
        // In two steps, since one may take the name of another.
        let mut parked = Vec::new();
        for (old, ..) in &moves {
            let (from, old) = role.parent(old)?;
            parked.push((rename_aside(&from, old)?, from));
        }
        for ((old, from), (_, holder, directory, name)) in parked.into_iter().zip(moves) {
            let to = holder.map_or_else(|| role.make_dirs(directory, 0o700), Ok)?;
            clear(&to, &name).and_then(|()| from.rename(&old, &to, &name))?;
        }
        Ok(())
    }

    /// What a link of this run's leads to in the role.
    fn linked_name(&self, tree: &Dir, link: &Path) -> Option<PathBuf> {
        let (dir, name) = tree.parent(link).ok()?;
        dir.stat(name).ok().filter(|stat| stat.stamp().changed >= self.began)?;
        Some(Path::new(&dir.link_text(name).ok()?).strip_prefix(self.source).ok()?.into())
    }

    fn keep_new(&self, directory: &Path, made: &Dir, role: &Dir) -> Result<()> {
        let keep_one = |(name, kind): (OsString, Type)| {
            let relative = directory.join(&name);
            let (path, old) = (self.place.join(&relative), role.find(&name)?);
            match kind {
                _ if self.view.holder(&path).is_some_and(|entry| entry.path == path) => Ok(()),
                Type::Directory if directory.iter().count() < DEEPEST_KEPT => {
                    old.filter(|old| !old.is_dir()).map_or(Ok(()), |_| role.unlink(&name))?;
                    self.keep_new(&relative, &made.dir(&name)?, &role.make_dirs(&name, 0o700)?)
                }
                Type::File => {
                    let (file, stat) = made.file(&name)?;
                    old.filter(Stat::is_dir).map_or(Ok(()), |_| clear(role, &name))?;
                    role.replace(&name, stat.permissions(), |copy| Copier::default().copy(&file, &stat, copy))
                }
                Type::Link if made.link_text(&name)? != self.source.join(&relative) => {
                    let text = PathBuf::from(made.link_text(&name)?);
                    // The next run has another place.
                    let up = PathBuf::from_iter(directory.iter().map(|_| "..").chain(["."]));
                    let text = text.strip_prefix(self.place).map_or(text.clone(), |rest| up.join(rest));
                    clear(role, &name).and_then(|()| role.make_link(&name, text.as_os_str()))
                }
                _ => Ok(()),
            }
        };
        // One failure must not cost the role its other files.
        made.entries()?.into_iter().map(keep_one).collect::<Vec<_>>().into_iter().collect()
    }
}

/// Frees a name. A directory is kept, since the command has removed only a link to it.
fn clear(dir: &Dir, name: &OsStr) -> Result<()> {
    match dir.find(name)? {
        Some(old) if old.is_dir() => rename_aside(dir, name).map(drop),
        Some(_) => dir.unlink(name),
        None => Ok(()),
    }
}

/// To `NAME.old-1`, or the first such name that is free.
fn rename_aside(dir: &Dir, name: &OsStr) -> Result<OsString> {
    let mut names = (1..).map(|number| OsString::from_iter([name, format!(".old-{number}").as_ref()]));
    let free = names.find(|it| !matches!(dir.find(it), Ok(Some(_)))).unwrap_or_default();
    dir.rename(name, dir, &free).map(|()| free)
}
