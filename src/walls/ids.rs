//! User and group ids inside the user namespace.

use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use nix::fcntl::{AT_FDCWD, OFlag, open};
use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::Pid;

use crate::error::{Error, Result};
use crate::plan::view::EntryKind;
use crate::plan::walls::IdMap;
use crate::plan::{Ids, Plan};
use crate::sys::subordinate::own_ids;
use crate::sys::{clone, mount, process};
use crate::text::shown;

/// A tree that another user owns, cloned so that it looks like root's, and the path that it stands in for.
pub type ForeignTree = (PathBuf, OwnedFd);

/// Maps the caller alone.
pub fn map_caller(plan: &Plan, process: &str) -> nix::Result<()> {
    write(process, "uid_map", &format!("{} {} 1", plan.uid, plan.caller.uid))?;
    map_group(plan, process)
}

fn map_group(plan: &Plan, process: &str) -> nix::Result<()> {
    write(process, "setgroups", "deny")?;
    write(process, "gid_map", &format!("{} {} 1", plan.gid(), plan.caller.gid))
}

/// Writes a map of more ids than the caller's. `tell` gets the reason if lent ones cannot be had.
pub fn map_from_outside(plan: &Plan, init: Pid, tell: fn(String)) -> nix::Result<()> {
    let Some(IdMap::Subordinate(lent)) = plan.walls.id_map else { return map_all(plan, init) };
    lent.map(init).or_else(|why| {
        tell(format!("root is the only user inside, since your subordinate ids cannot be mapped: {}", shown(why)));
        // The uids may have been.
        map_caller(plan, &init.to_string()).or_else(|_| map_group(plan, &init.to_string()))
    })
}

/// Maps every id for root, so that files keep their owners and init can reach what root can.
fn map_all(plan: &Plan, init: Pid) -> nix::Result<()> {
    let init = init.to_string();
    // Root may lack the capabilities, as in a container.
    if write(&init, "uid_map", &whole_map("uid", plan.uid)).is_err() {
        return map_caller(plan, &init);
    }
    write(&init, "gid_map", &whole_map("gid", 0)).or_else(|_| map_group(plan, &init))
}

/// Every id that we have, each as itself, except that 0 and `other` trade places.
fn whole_map(kind: &str, other: u32) -> String {
    let ranges = own_ids(kind);
    let other = u64::from(other);
    let mut map = format!("{other} 0 1\n");
    if other != 0 && ranges.iter().any(|range| range.contains(&other)) {
        map += &format!("0 {other} 1\n");
    }
    for range in ranges {
        let pieces = [range.start.max(1)..range.end.min(other), range.start.max(other + 1)..range.end];
        map.extend(
            pieces
                .iter()
                .filter(|piece| !piece.is_empty())
                .map(|piece| format!("{0} {0} {1}\n", piece.start, piece.end - piece.start)),
        );
    }
    map
}

fn write(process: &str, file: &str, text: &str) -> nix::Result<()> {
    let file = open(format!("/proc/{process}/{file}").as_str(), OFlag::O_WRONLY | OFlag::O_CLOEXEC, Mode::empty())?;
    nix::unistd::write(file, text.as_bytes()).map(drop)
}

/// Runs in the supervisor, since it takes capabilities over the host's mounts.
pub fn foreign_trees(plan: &Plan) -> Result<Vec<ForeignTree>> {
    let mut trees = Vec::new();
    for entry in &plan.view.entries {
        let EntryKind::Host(host) = &entry.what else { continue };
        let Some(owner) = host.owner else { continue };
        let clone = || {
            let tree = mount::clone_tree(mount::locate(AT_FDCWD, &host.source)?, "")?;
            mount::map_owners(tree.as_fd(), trading_namespace(owner)?.as_fd()).map(|()| tree)
        };
        match clone() {
            Ok(tree) => trees.push((host.source.clone(), tree)),
            Err(errno) if host.write && !is_writable_by_all(&host.source) => {
                let message = format!(
                    "cannot let root write in {}, which user {} owns: the mount cannot map owners ({})",
                    shown(&entry.path),
                    owner.uid,
                    errno.desc()
                );
                return Err(Error::new(message).origin(&entry.origin).help("run as that user, or chown the tree"));
            }
            Err(errno) => tracing::debug!(path = ?entry.path, %errno, "shown with its own owners"),
        }
    }
    Ok(trees)
}

fn is_writable_by_all(path: &std::path::Path) -> bool {
    nix::sys::stat::stat(path).is_ok_and(|found| found.st_mode & libc::S_IWOTH != 0)
}

/// A user namespace in which root and `owner` trade places.
fn trading_namespace(owner: Ids) -> nix::Result<OwnedFd> {
    let holder = clone::fork(CloneFlags::CLONE_NEWUSER, || {
        let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
        nix::unistd::pause();
        0
    })?;
    let name = holder.to_string();
    let namespace = write(&name, "uid_map", &whole_map("uid", owner.uid))
        .and_then(|()| write(&name, "gid_map", &whole_map("gid", owner.gid)))
        .and_then(|()| open(format!("/proc/{holder}/ns/user").as_str(), OFlag::O_CLOEXEC, Mode::empty()));
    process::send_signal(holder, libc::SIGKILL);
    let _ = process::wait(Some(holder), 0);
    namespace
}
