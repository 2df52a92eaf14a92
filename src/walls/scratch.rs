//! The private directories where there are no mounts: real ones, filled with links and copies.

use std::io::Write;
use std::path::Path;

use super::role_links::RoleLinks;
use crate::error::{Context, Error, Result};
use crate::plan::Staged;
use crate::plan::access::Authority;
use crate::plan::view::{EntryKind, View, ViewEntry, below};
use crate::sys::files::{Dir, Type};
use crate::text::{listed, shown};

pub struct Scratch<'a> {
    view: &'a View,
    path: &'a Path,
    top: Dir,
    roles: Vec<RoleLinks<'a>>,
}

impl<'a> Scratch<'a> {
    pub fn create(view: &'a View) -> Result<Option<Self>> {
        let Some(path) = &view.scratch else { return Ok(None) };
        let made =
            nix::unistd::mkdir(path, nix::sys::stat::Mode::S_IRWXU).map_err(Into::into).and_then(|()| Dir::open(path));
        let top = made.with_context(|| format!("cannot make {}", shown(path)))?;
        Ok(Some(Self { view, path, top, roles: Vec::new() }))
    }

    pub fn fill(&mut self, staged: &Staged) -> Result<()> {
        for (entry, relative) in self.entries() {
            let bytes = if let EntryKind::File { content, .. } = &entry.what {
                super::content(staged, &entry.path, content)?
            } else {
                None
            };
            self.place(&entry.what, relative, bytes)
                .with_context(|| format!("cannot set up {}", shown(&entry.path)))?;
        }
        for (ViewEntry { path, what, .. }, _) in self.entries() {
            let EntryKind::Role { source } = what else { continue };
            let links = RoleLinks::make(self.view, path, source);
            self.roles.push(links.with_context(|| format!("cannot show {}", shown(source)))?);
        }
        Ok(())
    }

    /// Keeps what is new in the role's directories, and removes the rest.
    pub fn remove(self) -> Result<()> {
        let keep =
            |it: &RoleLinks| it.keep().with_context(|| format!("cannot keep the new files of {}", shown(it.source)));
        let kept = self.roles.iter().try_for_each(keep).and(self.rescue());
        let removed = Dir::open(Path::new("/"))
            .and_then(|root| root.parent(self.path))
            .and_then(|(parent, name)| parent.remove_tree(name));
        kept.and(removed.with_context(|| format!("cannot remove {}", shown(self.path))))
    }

    /// Keeps what the command has put in the place of a link to a grant, since it was meant for the host.
    fn rescue(&self) -> Result<()> {
        let links = self
            .entries()
            .filter(|(it, _)| matches!(it.what, EntryKind::Link { .. }) && it.authority == Authority::User);
        let is_replaced = |path: &&Path| self.top.find(path).ok().flatten().is_some_and(|it| it.kind() != Type::Link);
        let (replaced, place) =
            (Vec::from_iter(links.map(|(_, path)| path).filter(is_replaced)), self.path.with_extension("kept"));
        let rescue = |path: &&Path| {
            let (from, name) = self.top.parent(path)?;
            from.rename(name, &Dir::open_or_make(&place.join(path.parent().unwrap_or(path)), 0o700)?, name)
        };
        replaced.iter().try_for_each(rescue).with_context(|| format!("cannot keep files in {}", shown(&place)))?;
        let kept = Vec::from_iter(replaced.iter().map(|path| place.join(path)));
        let message = format!("the command replaced a link in its home, not what you granted; see {}", listed(&kept));
        if kept.is_empty() { Ok(()) } else { Err(Error::new(message)) }
    }

    fn entries(&self) -> impl Iterator<Item = (&'a ViewEntry, &'a Path)> + use<'a> {
        let top = self.path;
        self.view.entries.iter().filter_map(move |entry| Some((entry, below(&entry.path, top)?)))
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
}
