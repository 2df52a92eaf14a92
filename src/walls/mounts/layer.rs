//! Fills the layer of an image before it is mounted.
//!
//! A name in the layer beats the image's. So each mount point is made here, whoever owns the image and whatever it has
//! in that place, and none of its links is ever followed.

use std::collections::HashSet;
use std::fs::Permissions;
use std::io::{ErrorKind, Result, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use nix::sys::stat::{Mode, SFlag, mknodat};
use xattr::FileExt;

use crate::error::{self, Context};
use crate::plan::Staged;
use crate::plan::image::Image;
use crate::plan::view::{EntryKind, View, ViewEntry};
use crate::sys::files::{Copier, Dir, Type};
use crate::text::shown;

pub struct Layer<'a> {
    image: &'a Image,
    pub lower: Dir,
    pub upper: Dir,
    pub work: Dir,
    /// The directories so far, relative to the top.
    made: HashSet<PathBuf>,
}

impl<'a> Layer<'a> {
    pub fn fill(image: &'a Image, view: &View, staged: &Staged) -> error::Result<Self> {
        let open = || {
            let top = Dir::open(staged.layer.as_deref().ok_or(ErrorKind::NotFound)?)?;
            let part = |name: &str| top.make_dir(name.as_ref(), 0o755).and_then(|_| top.dir(name));
            let (lower, made) = (Dir::open(&image.source)?, HashSet::from([PathBuf::new()]));
            Result::Ok(Self { image, lower, upper: part("upper")?, work: part("work")?, made })
        };
        let mut layer = open().with_context(|| format!("cannot open {} and its layer", shown(&image.source)))?;
        for entry in view.entries[1..].iter().filter(|entry| view.is_in_image(entry)) {
            let bytes = match &entry.what {
                EntryKind::File { content, write: false } => crate::walls::content(staged, &entry.path, content)?,
                _ => None,
            };
            layer.add(entry, bytes).with_context(|| format!("cannot set up {} in the image", shown(&entry.path)))?;
        }
        if image.is_foreign {
            layer.take_over().context("cannot make the image writable")?;
        }
        Ok(layer)
    }

    fn add(&mut self, entry: &ViewEntry, bytes: Option<Vec<u8>>) -> Result<()> {
        let path = entry.path.strip_prefix("/").unwrap_or(&entry.path);
        self.make_directories(if entry.what.is_directory() { path } else { path.parent().unwrap_or(path) })?;
        let (parent, name) = self.upper.parent(path)?;
        match &entry.what {
            what if what.is_directory() => Ok(()),
            EntryKind::Image { .. } => Ok(()),
            EntryKind::Link { text } => parent.make_link(name, text.as_os_str()),
            // A plain file, so that a package can replace it.
            EntryKind::File { content, write: false } => {
                bytes.map_or(Ok(()), |bytes| parent.create(name, content.public_mode())?.write_all(&bytes))
            }
            _ => parent.create(name, 0o644).map(drop),
        }
    }

    /// Each looks as it does in the image.
    fn make_directories(&mut self, path: &Path) -> Result<()> {
        for path in Vec::from_iter(path.ancestors().take_while(|path| !self.made.contains(*path))).into_iter().rev() {
            let (parent, name) = self.upper.parent(path)?;
            parent.make_dir(name, 0o755)?;
            let made = parent.dir(name)?;
            let mut mode = match self.lower.dir(path).and_then(|original| original.as_file().metadata()) {
                Ok(original) if self.image.is_foreign => original.mode() | 0o700,
                Ok(original) => {
                    // It stays ours if its owner has no id inside.
                    let _ = fchown(made.as_file(), Some(original.uid()), Some(original.gid()));
                    original.mode() | if self.image.root.is_some() { 0 } else { 0o111 }
                }
                // Every lookup in it would fail, so it starts empty.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                    made.as_file().set_xattr("user.overlay.opaque", b"y").map(|()| 0o755)?
                }
                Err(_) => 0o755,
            };
            if self.image.open_to_all.contains(&Path::new("/").join(path)) {
                mode = 0o1777;
            }
            made.as_file().set_permissions(Permissions::from_mode(mode & 0o7777))?;
            self.made.insert(path.into());
        }
        Ok(())
    }

    /// Nothing can be made in a directory whose owner has no id inside. So the layer gets its own: all of them for root,
    /// and otherwise those at the top, for the mount points of later grants.
    fn take_over(&mut self) -> Result<()> {
        let (root, mut pending, copier) = (self.image.root.as_ref(), vec![PathBuf::new()], Copier::default());
        let in_place: Vec<_> =
            root.iter().flat_map(|root| &root.changed_in_place).filter_map(|it| it.strip_prefix("/").ok()).collect();
        while let Some(directory) = pending.pop() {
            let (Ok(lower), Ok(upper)) = (self.lower.dir(&directory), self.upper.dir(&directory)) else { continue };
            for (name, kind) in lower.entries()? {
                let (path, is_free) = (directory.join(&name), || upper.stat(&name).is_err());
                if kind == Type::Directory && (self.made.contains(&path) || is_free()) {
                    self.make_directories(&path)?;
                    pending.extend(root.and(Some(path)));
                } else if kind == Type::File && in_place.iter().any(|top| path.starts_with(top)) && is_free() {
                    match lower.file(&name) {
                        Ok((file, stat)) => copier.copy(&file, &stat, &upper.create(&name, stat.permissions())?)?,
                        // Such as a lock. Overlayfs takes this device for a deleted name, which can then be made again.
                        Err(_) => mknodat(upper.as_file(), name.as_os_str(), SFlag::S_IFCHR, Mode::empty(), 0)?,
                    }
                }
            }
        }
        Ok(())
    }
}
