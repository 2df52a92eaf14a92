//! Builds the view out of mounts, and moves into it.

mod layer;
pub mod live;
mod points;
mod proc;
mod staging;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::mount::{MsFlags, mount};
use nix::sys::stat::{Mode, umask};

use super::channel::Failure;
use super::ids::ForeignTree;
use crate::error::{Context, Error, Result};
use crate::plan::access::Authority;
use crate::plan::image::Image;
use crate::plan::live::spare_name;
use crate::plan::view::{Content, EntryKind, GENERATED_DIR, HostTree, ViewEntry, below};
use crate::plan::walls::Namespace;
use crate::plan::{Plan, Staged};
use crate::sys::mount::{NO_DEVICES, NO_SET_ID, READ_ONLY, attach, clone_tree, freeze, locate, restrict_tree, thaw};
use crate::sys::sockets;
use crate::text::shown;
use crate::walls::masks::{Cover, Masks};
use layer::Layer;
use points::{Parent, ParentKind};
use staging::Staging;
pub use staging::mask_name;

/// Cuts our mounts off from the host's, in both directions.
pub fn leave_host(foreign_trees: Vec<ForeignTree>) -> Result<(), Failure> {
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
        .map_err(Failure::namespaces)?;
    for (path, tree) in foreign_trees {
        let cover = locate(AT_FDCWD, &path).and_then(|place| attach(tree, place, Path::new("")));
        cover.with_context(|| format!("cannot show {} as root's", shown(&path)))?;
    }
    Ok(())
}

pub fn build<'a>(
    plan: &'a Plan,
    staged: &Staged,
    terminal: Option<BorrowedFd>,
    listeners: &[(BorrowedFd, &str)],
) -> Result<Masks<'a>, Failure> {
    let callers_mask = umask(Mode::empty());
    // Before the staging file system covers it.
    let hosts_proc =
        (!plan.walls.has(Namespace::Pid)).then(|| bind(Path::new("/proc"), NO_SET_ID | NO_DEVICES | READ_ONLY));
    let hosts_proc = hosts_proc.transpose().context("cannot show the host's /proc")?;
    let mut builder = Builder {
        plan,
        staged,
        hosts_proc,
        staging: Staging::new()?,
        parents: Vec::new(),
        watched: Vec::new(),
        layer: None,
    };
    builder.staging.resists_root = plan.root().is_some();
    match (&plan.image, &plan.view.entries[0].what) {
        (Some(image), &EntryKind::Image { write, .. }) => builder.push_image(image, write)?,
        _ => builder.push_root().context("cannot make the sandbox's root")?,
    }
    for (index, entry) in plan.view.entries.iter().enumerate().skip(1) {
        builder.leave_parents(Some(&entry.path))?;
        builder.add(index, entry)?;
        if let Some(terminal) = terminal.filter(|_| entry.path.as_os_str() == "/dev") {
            // `ttyname` finds it here, since the sandbox's /dev/pts is its own.
            builder.parent().mount(terminal, Path::new("/dev/console"), false).context("cannot show the terminal")?;
        }
        for &(socket, path) in listeners.iter().filter(|_| entry.path.as_os_str() == GENERATED_DIR) {
            sockets::listen(socket, &Staging::path_of(path)).context("cannot listen for requests")?;
        }
    }
    for number in 0..plan.live.spare_directories {
        builder.staging.make_directory(&spare_name(number)).context("cannot make a directory")?;
    }
    builder.leave_parents(None)?;
    if !plan.late_masks.is_empty() {
        builder.staging.mask(false).context("cannot make the masks")?;
    }
    umask(callers_mask);
    let staging = builder.staging.enter().context("cannot enter the sandbox's root")?;
    Ok(Masks::new(plan, staging, builder.watched)?)
}

struct Builder<'a> {
    plan: &'a Plan,
    staged: &'a Staged,
    staging: Staging,
    /// Read-only, where the sandbox has no processes of its own to show.
    hosts_proc: Option<OwnedFd>,
    /// The directories that hold the entry in hand, outermost first.
    parents: Vec<Parent<'a>>,
    watched: Vec<(std::path::PathBuf, Cover)>,
    /// The last that seeds share, with the directories that hold them inside and on the host.
    layer: Option<([&'a Path; 2], Option<OwnedFd>)>,
}

impl<'a> Builder<'a> {
    fn push_root(&mut self) -> nix::Result<()> {
        let mount = self.staging.root()?;
        self.parents.push(Parent { path: Path::new("/"), mount: Some(mount), kind: ParentKind::Frame { mode: 0o755 } });
        Ok(())
    }

    fn push_image(&mut self, image: &Image, write: bool) -> Result<()> {
        let layer = Layer::fill(image, &self.plan.view, self.staged)?;
        let mount = self.staging.image_root(&layer).and_then(|root| set_writable(root, write)).map_err(|errno| {
            let (source, state_dir) = (shown(&image.source), shown(&image.state_dir));
            Error::new(format!("cannot put a layer in {state_dir} over {source}: {}", errno.desc())).help(
                "it takes overlayfs, an image with no mount in it, and a --state-dir that is not on overlayfs or NFS",
            )
        })?;
        self.parents.push(Parent { path: Path::new("/"), mount: Some(mount), kind: ParentKind::Untrusted });
        Ok(())
    }

    fn parent(&self) -> &Parent<'a> {
        &self.parents[self.parents.len() - 1]
    }

    /// Finishes the parents that `next` does not lie in.
    fn leave_parents(&mut self, next: Option<&Path>) -> Result<()> {
        while let Some(parent) =
            self.parents.pop_if(|parent| next.is_none_or(|next| below(next, parent.path).is_none()))
        {
            if let (ParentKind::Frame { .. }, Some(mount)) = (parent.kind, parent.mount) {
                freeze(mount).with_context(|| format!("cannot make {} read-only", shown(parent.path)))?;
            }
        }
        Ok(())
    }

    fn add(&mut self, index: usize, entry: &'a ViewEntry) -> Result<(), Failure> {
        if self.parent().mount.is_none() {
            return Ok(());
        }
        let on_host = self.parent().kind == ParentKind::Host;
        let added = match &entry.what {
            EntryKind::Proc => match &self.hosts_proc {
                Some(proc) => self.parent().mount(proc.as_fd(), &entry.path, true),
                None => return proc::mount_fresh(self.parent(), &self.staging, self.plan.walls.confines_root),
            },
            EntryKind::File { write: false, .. }
                if self.plan.view.is_in_image(entry) && entry.authority != Authority::User =>
            {
                return Ok(());
            }
            EntryKind::File { content, write } => return Ok(self.add_file(index, entry, content, *write)?),
            _ => self.add_mount(index, entry),
        };
        match added {
            // A denied path that is gone needs no mask, and a guarded one is watched in case it comes back.
            Err(errno) if is_optional(entry) || (errno == Errno::ENOENT && on_host && restricts(entry)) => {
                tracing::debug!(path = ?entry.path, %errno, "left out");
                self.parents.push(Parent { path: &entry.path, mount: None, kind: ParentKind::Host });
                Ok(())
            }
            added => Ok(added.map_err(|errno| failed(entry, errno))?),
        }
    }

    fn add_mount(&mut self, index: usize, entry: &'a ViewEntry) -> nix::Result<()> {
        let (path, kind, name) = (entry.path.as_path(), self.parent().kind, index.to_string());
        let holds_more =
            self.plan.view.entries.get(index + 1).is_some_and(|next| next.parent == index) || self.plan.cwd == path;
        let (mount, kind) = match &entry.what {
            EntryKind::Link { text } => return self.parent().link(path, text),
            EntryKind::Frame if kind == (ParentKind::Frame { mode: 0o755 }) => return self.parent().make(path, true),
            EntryKind::Frame => (self.in_memory(entry, name, 0o755)?, ParentKind::Frame { mode: 0o755 }),
            EntryKind::Private { mode } => (self.in_memory(entry, name, *mode)?, ParentKind::Private),
            EntryKind::Hidden { directory: true, .. } if holds_more => {
                (self.in_memory(entry, name, 0o111)?, ParentKind::Frame { mode: 0o111 })
            }
            EntryKind::Hidden { directory, .. } => {
                let mask = self.staging.mask(*directory)?;
                self.watch(entry, Cover::Hidden);
                return self.parent().mount(self.staging.clone(mask)?.as_fd(), path, *directory);
            }
            EntryKind::Fixed => (self.parent().clone_directory(path)?, kind),
            EntryKind::Image { directory, write } => {
                let part = if *directory { Parent::clone_directory } else { Parent::clone_file };
                (set_writable(part(self.parent(), path)?, *write)?, ParentKind::Untrusted)
            }
            EntryKind::Host(tree) => (self.host_tree(entry, tree, &name)?, ParentKind::Host),
            EntryKind::Role { source } => (bind(source, NO_SET_ID | NO_DEVICES)?, ParentKind::Untrusted),
            EntryKind::Seed { source, absent, shares_layer } => {
                let own = |staging: &Staging| staging.overlay(&name, locate(AT_FDCWD, source)?, absent);
                let shared = shares_layer.then(|| self.part_of_layer(&name, path, source)).flatten();
                (shared.map_or_else(|| own(&self.staging), Ok)?, ParentKind::Untrusted)
            }
            EntryKind::Terminals => (self.staging.terminals()?, ParentKind::Host),
            EntryKind::Proc | EntryKind::File { .. } => return Err(Errno::EINVAL),
        };
        self.parent().mount(mount.as_fd(), path, entry.what.is_directory())?;
        self.parents.push(Parent { path, mount: Some(mount), kind });
        Ok(())
    }

    /// Unset if the directory that holds `source` takes no layer, as when something is mounted in it.
    fn part_of_layer(&mut self, name: &str, path: &'a Path, source: &'a Path) -> Option<OwnedFd> {
        let holders = [path.parent()?, source.parent()?];
        if self.layer.as_ref().is_none_or(|(known, _)| *known != holders) {
            let cover = |lower| self.staging.overlay(&format!("{name}-shared"), lower, &[]);
            self.layer = Some((holders, locate(AT_FDCWD, holders[1]).and_then(cover).ok()));
        }
        let part = locate(self.layer.as_ref()?.1.as_ref()?, source.file_name()?.as_ref());
        part.and_then(|part| clone_tree(part, "")).ok()
    }

    fn in_memory(&mut self, entry: &ViewEntry, name: String, mode: u32) -> nix::Result<OwnedFd> {
        let mount = self.staging.directory(&name, mode)?;
        self.watch(entry, Cover::Staged { name, write: matches!(entry.what, EntryKind::Private { .. }) });
        Ok(mount)
    }

    fn host_tree(&mut self, entry: &ViewEntry, tree: &HostTree, name: &str) -> nix::Result<OwnedFd> {
        if tree.restricts {
            self.watch(entry, Cover::ReadOnly);
        }
        // A device takes writes on a read-only mount too, and then root cannot change the host's node.
        // Any other user can only `touch /dev/null`, as scripts do to a log that is turned off.
        let attributes = if tree.devices {
            if self.plan.walls.confines_root || entry.path.as_os_str() != "/dev/null" { READ_ONLY } else { 0 }
        } else if tree.write {
            NO_DEVICES
        } else {
            NO_DEVICES | READ_ONLY
        };
        let mount = bind(&tree.source, NO_SET_ID | attributes)?;
        if !tree.pins.is_empty() {
            self.staging.pin(name, bind(&tree.source, NO_SET_ID | NO_DEVICES | READ_ONLY)?, &tree.pins)?;
        }
        Ok(mount)
    }

    fn add_file(&mut self, index: usize, entry: &ViewEntry, content: &Content, write: bool) -> Result<()> {
        let Some(bytes) =
            super::content(self.staged, &entry.path, content).map_err(|error| error.origin(&entry.origin))?
        else {
            return Ok(());
        };
        let name = index.to_string();
        let mode = if self.plan.image.is_some() && !write { content.public_mode() } else { content.mode() };
        let added = match self.parent().kind {
            // In place, so that it can be replaced as any file can.
            ParentKind::Private if write => self.parent().write(&entry.path, &bytes, mode),
            ParentKind::Frame { .. } if !write => self.parent().write(&entry.path, &bytes, mode),
            _ => {
                self.watch(entry, Cover::Staged { name: name.clone(), write });
                self.staging
                    .file(&name, &bytes, mode, write)
                    .and_then(|mount| self.parent().mount(mount.as_fd(), &entry.path, false))
            }
        };
        added.map_err(|errno| failed(entry, errno))
    }

    /// The kernel drops a mount when the host replaces what is under it.
    fn watch(&mut self, entry: &ViewEntry, cover: Cover) {
        if self.parent().kind == ParentKind::Host {
            let sealed = matches!(entry.what, EntryKind::Hidden { sealed: true, .. });
            self.watched.push((entry.path.clone(), if sealed { Cover::Seal } else { cover }));
        }
    }
}

fn bind(source: &Path, attributes: u64) -> nix::Result<OwnedFd> {
    let tree = clone_tree(locate(AT_FDCWD, source)?, "")?;
    restrict_tree(&tree, attributes).map(|()| tree)
}

fn set_writable(mount: OwnedFd, write: bool) -> nix::Result<OwnedFd> {
    if write { thaw(&mount) } else { freeze(&mount) }.map(|()| mount)
}

fn is_optional(entry: &ViewEntry) -> bool {
    matches!(&entry.what, EntryKind::Host(tree) if tree.optional && !restricts(entry))
}

/// Whether the entry only takes something away from the host tree that holds it.
fn restricts(entry: &ViewEntry) -> bool {
    match &entry.what {
        EntryKind::Hidden { sealed, .. } => !sealed,
        EntryKind::Host(tree) => tree.restricts,
        _ => false,
    }
}

fn failed(entry: &ViewEntry, errno: Errno) -> Error {
    let error = Error::new(format!("cannot set up {} in the sandbox: {}", shown(&entry.path), errno.desc()))
        .origin(&entry.origin);
    match (&entry.what, errno) {
        (EntryKind::Seed { .. }, _) => {
            error.help("a seed needs overlayfs, and no other mount inside it; --allow-read shows it read-only")
        }
        (_, Errno::ENOSPC) => {
            error.help("the kernel allows no more mounts (fs.mount-max); deny a directory in place of its files")
        }
        (_, Errno::ELOOP | Errno::ENOENT | Errno::ENOTDIR) => {
            error.help("the path changed during the launch; try again")
        }
        _ => error,
    }
}
