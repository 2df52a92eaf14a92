//! The sandbox's own `/proc`.

use std::path::Path;

use nix::mount::{MsFlags, mount};

use super::points::Parent;
use super::staging::{ROOT, Staging};
use crate::error::{Context, Result};
use crate::sys::mount::{attach, freeze};
use crate::walls::channel::Failure;

pub fn mount_fresh(root: &Parent, staging: &Staging, for_root: bool) -> Result<(), Failure> {
    let place = format!("{ROOT}/proc");
    root.make(Path::new("/proc"), true).context("cannot make /proc")?;
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    let mount_with = |flags| mount(Some("proc"), place.as_str(), Some("proc"), flags, None::<&str>);
    // Inside a sandbox of root's, the kernel allows only a read-only one.
    let mounted = mount_with(flags).or_else(|errno| mount_with(flags | MsFlags::MS_RDONLY).map_err(|_| errno));
    mounted.map_err(|errno| Failure::Proc(errno as i32))?;
    if for_root {
        cover_host_entries(staging, &place).context("cannot make the host's part of /proc read-only")?;
    }
    Ok(())
}

/// Root needs no capability to write the files that it owns here, or to change their mode for the whole machine.
fn cover_host_entries(staging: &Staging, place: &str) -> std::io::Result<()> {
    let read_only = Path::new("read-only-proc");
    let clone = staging.clone(place)?;
    freeze(&clone)?;
    std::fs::create_dir(read_only)?;
    attach(clone, nix::fcntl::AT_FDCWD, read_only)?;
    for entry in std::fs::read_dir(read_only)? {
        let entry = entry?;
        let name = entry.file_name();
        if !entry.file_type()?.is_symlink() && !name.as_encoded_bytes().iter().all(u8::is_ascii_digit) {
            mount(Some(&entry.path()), &Path::new(place).join(name), None::<&str>, MsFlags::MS_BIND, None::<&str>)?;
        }
    }
    Ok(())
}
