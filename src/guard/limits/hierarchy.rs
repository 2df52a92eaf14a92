//! Finds where the caller may make a cgroup. It only reads.
//!
//! What cannot be read offers nothing. The limit is then sampled, and the user is told.

use std::fs;
use std::path::{Path, PathBuf};

use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use nix::unistd::{AccessFlags, eaccess, geteuid};

use crate::plan::limits::Resource;

/// Where cgroup v2 is mounted when it has the controllers. Beside v1, it is mounted elsewhere and has none.
const MOUNT: &str = "/sys/fs/cgroup";

pub enum CgroupSource {
    /// A cgroup that hands its controllers down, and that the caller may make a child in.
    Directory(PathBuf),
    /// The socket of the systemd that owns this part of the tree, and must be asked.
    Manager(PathBuf),
}

pub fn controller(resource: Resource) -> &'static str {
    match resource {
        Resource::Cpus => "cpu",
        other => other.key(),
    }
}

/// The resources whose controllers the file `list` names.
pub fn listed(list: &Path) -> Vec<Resource> {
    let text = fs::read_to_string(list).unwrap_or_default();
    let named = |resource: &Resource| text.split_whitespace().any(|name| name == controller(*resource));
    Resource::ALL.into_iter().filter(named).collect()
}

/// The directory of this process's cgroup.
pub fn own() -> Result<PathBuf, String> {
    if !statfs(MOUNT).is_ok_and(|mounted| mounted.filesystem_type() == CGROUP2_SUPER_MAGIC) {
        return Err(format!("{MOUNT} is not cgroup v2"));
    }
    let memberships = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let path = memberships.lines().find_map(|line| line.strip_prefix("0::/")).filter(|path| !path.starts_with(".."));
    // A cgroup namespace can give a path that means another cgroup in this mount.
    let holds_us = |directory: &PathBuf| {
        let pid = std::process::id().to_string();
        fs::read_to_string(directory.join("cgroup.procs")).is_ok_and(|pids| pids.lines().any(|line| line == pid))
    };
    let directory = path.map(|path| Path::new(MOUNT).join(path).components().collect());
    directory.filter(holds_us).ok_or_else(|| format!("the caller's cgroup is not under {MOUNT}"))
}

/// `cgroup` and its ancestors, nearest first.
pub fn lineage(cgroup: &Path) -> impl Iterator<Item = &Path> {
    cgroup.ancestors().take_while(|ancestor| ancestor.starts_with(MOUNT))
}

/// Where a process in `own` can get a cgroup for one of `wanted`, or the reason why there is no such place.
pub fn site(own: &Path, wanted: &[Resource]) -> Result<CgroupSource, String> {
    let offers = |list: PathBuf| listed(&list).iter().any(|resource| wanted.contains(resource));
    let booted_by_systemd = Path::new("/run/systemd/system").exists();
    // Only the root cgroup may both hold processes and hand controllers down, so this is mostly the parent.
    let delegated =
        lineage(own).take_while(|cgroup| !(booted_by_systemd && belongs_to_systemd(cgroup))).find(|cgroup| {
            offers(cgroup.join("cgroup.subtree_control"))
                && eaccess(*cgroup, AccessFlags::W_OK).is_ok()
                && eaccess(&cgroup.join("cgroup.procs"), AccessFlags::W_OK).is_ok()
        });
    if let Some(directory) = delegated {
        return Ok(CgroupSource::Directory(directory.into()));
    }
    // A service's own cgroup can carry address and device filters, which a move to a scope would shed.
    if booted_by_systemd && lineage(own).any(is_system_service) {
        return Err("the caller is a system service whose cgroup hands no controller down".into());
    }
    let socket = match geteuid().as_raw() {
        0 => PathBuf::from("/run/systemd/private"),
        uid => format!("/run/user/{uid}/systemd/private").into(),
    };
    if booted_by_systemd && socket.exists() {
        return Ok(CgroupSource::Manager(socket));
    }
    Err("the caller has no delegated cgroup and no systemd user manager".into())
}

fn name(cgroup: &Path) -> &str {
    cgroup.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

/// Whether systemd alone may make children in `cgroup`.
fn belongs_to_systemd(cgroup: &Path) -> bool {
    cgroup == Path::new(MOUNT) || name(cgroup).ends_with(".slice") || name(cgroup).starts_with("user@")
}

fn is_system_service(cgroup: &Path) -> bool {
    name(cgroup).ends_with(".service") && !lineage(cgroup).any(|above| name(above).starts_with("user@"))
}
