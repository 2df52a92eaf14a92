//! One file system in memory behind all that is not the host's: private directories, masks, generated files.
//!
//! It ends up under the sandbox's root, where no path leads to it. It is init's working directory until then.

use std::cell::OnceCell;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use caps::{CapSet, Capability};
use nix::errno::Errno;
use nix::fcntl::AT_FDCWD;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::stat::{Mode, SFlag, fstat, mknodat};
use nix::unistd::{chroot, fchdir, pivot_root};

use super::layer::Layer;
use super::points::{make, write_new};
use crate::sys::mount::{attach, clone_tree, freeze, locate};
use crate::walls::channel::Failure;

pub const ROOT: &str = "root";
/// Older kernels only clone attached mounts, so it needs a place. Nothing is ever taken from the host's `/proc`.
const PLACE: &str = "/proc";
const HARMLESS: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV);

pub fn mask_name(directory: bool) -> &'static str {
    if directory { "masks/directory" } else { "masks/file" }
}

pub struct Staging {
    top: OwnedFd,
    host_proc: OwnedFd,
    masks: OnceCell<nix::Result<()>>,
    /// The command can override modes, so a mask needs more than its mode.
    pub resists_root: bool,
}

impl Staging {
    pub fn new() -> Result<Self, Failure> {
        let place = Path::new(PLACE);
        let create = || {
            let host_proc = locate(AT_FDCWD, place)?;
            mount(Some("tmpfs"), place, Some("tmpfs"), HARMLESS, Some("mode=700"))?;
            let top = locate(AT_FDCWD, place)?;
            fchdir(&top).map(|()| Self { top, host_proc, masks: OnceCell::new(), resists_root: false })
        };
        create().map_err(Failure::namespaces)
    }

    /// Where the view's `path` is until `enter`.
    pub fn path_of(path: &str) -> PathBuf {
        format!("{PLACE}/{ROOT}{path}").into()
    }

    pub fn root(&self) -> nix::Result<OwnedFd> {
        let root = self.directory(ROOT, 0o755)?;
        attach(&root, &self.top, Path::new(ROOT)).map(|()| root)
    }

    /// As `root`, but it is the image under its layer.
    pub fn image_root(&self, Layer { lower, upper, work, .. }: &Layer) -> nix::Result<OwnedFd> {
        let [lower, upper, work] = [lower, upper, work].map(|part| format!("self/fd/{}", part.as_file().as_raw_fd()));
        self.make_directory(ROOT)?;
        self.mount_overlay(ROOT, &format!("lowerdir={lower},upperdir={upper},workdir={work},userxattr,volatile"))
    }

    pub fn clone(&self, name: &str) -> nix::Result<OwnedFd> {
        clone_tree(&self.top, name)
    }

    pub fn make_directory(&self, name: &str) -> nix::Result<()> {
        make(self.top.as_fd(), Path::new(name), true, 0o700)
    }

    pub fn directory(&self, name: &str, mode: u32) -> nix::Result<OwnedFd> {
        make(self.top.as_fd(), Path::new(name), true, mode).and_then(|()| self.clone(name))
    }

    pub fn file(&self, name: &str, bytes: &[u8], mode: u32, write: bool) -> nix::Result<OwnedFd> {
        write_new(self.top.as_fd(), Path::new(name), bytes, mode)?;
        let file = self.clone(name)?;
        if write { Ok(file) } else { freeze(&file).map(|()| file) }
    }

    /// The name of a file or directory that nobody can open, on a read-only mount.
    pub fn mask(&self, directory: bool) -> nix::Result<&'static str> {
        let create = || {
            let masks = self.directory("masks", 0o700)?;
            make(self.top.as_fd(), Path::new(mask_name(false)), false, 0)?;
            make(self.top.as_fd(), Path::new(mask_name(true)), true, 0)?;
            if self.resists_root {
                return self.close_masks_to_root();
            }
            freeze(&masks).and_then(|()| attach(masks, &self.top, Path::new("masks")))
        };
        self.masks.get_or_init(create).map(|()| mask_name(directory))
    }

    /// A mask that root could open would pass for an empty file, and git would commit that. Overlayfs checks each access
    /// with the capabilities of whoever mounted it too.
    fn close_masks_to_root(&self) -> nix::Result<()> {
        self.make_directory("no-masks")?;
        let top = format!("self/fd/{}", self.top.as_raw_fd());
        let all = caps::read(None, CapSet::Effective).map_err(|_| Errno::EPERM)?;
        let set = |effective| caps::set(None, CapSet::Effective, effective).map_err(|_| Errno::EPERM);
        let for_mounting = [Capability::CAP_SYS_ADMIN].into();
        set(&for_mounting)?;
        let mounted = self.mount_overlay("masks", &format!("lowerdir={top}/no-masks:{top}/masks"));
        set(&all).and(mounted).and_then(freeze)
    }

    /// Keeps `pins` from being renamed or removed.
    ///
    /// The kernel refuses that for a mount point anywhere in the namespace. So they are mounted on in `unseen`, a second
    /// mount of their tree that nobody sees, and files still move freely between the directories of the first.
    pub fn pin(&self, name: &str, unseen: OwnedFd, pins: &[PathBuf]) -> nix::Result<()> {
        self.make_directory(name)?;
        attach(&unseen, &self.top, Path::new(name))?;
        let empty = format!("{name}-pin");
        self.make_directory(&empty)?;
        for pin in pins.iter().rev() {
            let point = match locate(&unseen, pin) {
                Err(Errno::ENOENT) => continue,
                point => point?,
            };
            let is_directory = fstat(&point)?.st_mode & libc::S_IFMT == libc::S_IFDIR;
            // Any mount will do, and most launches need no mask.
            let cover = if is_directory { self.clone(&empty)? } else { self.clone(self.mask(false)?)? };
            attach(cover, point, Path::new(""))?;
        }
        Ok(())
    }

    /// `lower`, under a layer that takes the writes.
    pub fn overlay(&self, name: &str, lower: OwnedFd, absent: &[PathBuf]) -> nix::Result<OwnedFd> {
        self.make_directory(name)?;
        for part in ["upper", "work", "merged"] {
            self.make_directory(&format!("{name}/{part}"))?;
        }
        let upper = Path::new(name).join("upper");
        for path in absent {
            for parent in path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev().skip(1) {
                let _ = make(self.top.as_fd(), &upper.join(parent), true, 0o700);
            }
            // Overlayfs takes this device for a deleted name.
            mknodat(&self.top, &upper.join(path), SFlag::S_IFCHR, Mode::empty(), 0)?;
        }
        // By descriptor, so that no name needs escaping and no link is followed.
        let own = format!("self/fd/{}/{name}", self.top.as_raw_fd());
        let options = format!(
            "lowerdir=self/fd/{},upperdir={own}/upper,workdir={own}/work,userxattr,volatile",
            lower.as_raw_fd()
        );
        self.mount_overlay(&format!("{name}/merged"), &options)
    }

    /// The paths in `options` start at the host's `/proc`.
    fn mount_overlay(&self, name: &str, options: &str) -> nix::Result<OwnedFd> {
        let place = format!("self/fd/{}/{name}", self.top.as_raw_fd());
        fchdir(&self.host_proc)?;
        let mounted = mount(Some("overlay"), place.as_str(), Some("overlay"), HARMLESS, Some(options));
        fchdir(&self.top).and(mounted).and_then(|()| locate(&self.top, Path::new(name)))
    }

    pub fn terminals(&self) -> nix::Result<OwnedFd> {
        self.make_directory("pts")?;
        mount(
            Some("devpts"),
            "pts",
            Some("devpts"),
            MsFlags::MS_NOSUID | MsFlags::MS_NOEXEC,
            Some("ptmxmode=0666,mode=0620"),
        )?;
        locate(&self.top, Path::new("pts"))
    }

    /// Drops the host's tree, and makes the view the root. Gives the only handle on what lies under it.
    pub fn enter(self) -> nix::Result<OwnedFd> {
        let root = locate(&self.top, Path::new(ROOT))?;
        pivot_root(".", ".")?;
        umount2(".", MntFlags::MNT_DETACH)?;
        // On top, because a process whose root is not the namespace's cannot make a user namespace.
        attach(&root, &self.top, Path::new(""))?;
        fchdir(root)?;
        chroot(".").map(|()| self.top)
    }
}
