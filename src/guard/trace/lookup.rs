//! Follows a path through the sandbox's own file system, as far as it leads.

use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use nix::fcntl::{AtFlags, OFlag, OpenHow, ResolveFlag, open, openat2, readlinkat};
use nix::sys::stat::{Mode, fstatat};

/// The kernel's own limit for one lookup.
const MOST_LINKS: usize = 40;

/// The root directory that the command sees.
pub struct SandboxRoot(OwnedFd);

pub struct Destination {
    /// Free of links as far as it exists inside.
    pub path: PathBuf,
    /// How many names at its end do not exist inside.
    pub missing: usize,
}

impl SandboxRoot {
    pub fn of(thread: u32) -> Option<Self> {
        open(format!("/proc/{thread}/root").as_str(), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty()).ok().map(Self)
    }

    /// Unset for a loop of links, and for a path through `/proc`, whose links mean something else to us.
    pub fn find(&self, path: &Path, follows: bool) -> Option<Destination> {
        let plain: PathBuf = path.components().collect();
        if self.is_direct(&plain, follows) {
            return Some(Destination { path: plain, missing: 0 });
        }
        let mut found = Destination { path: "/".into(), missing: 0 };
        self.walk(path, follows, &mut found, &mut 0)?;
        Some(found)
    }

    /// Whether the mode of `path`, which is free of links, allows anything at all.
    pub fn is_open(&self, path: &Path) -> bool {
        let relative = path.strip_prefix("/").unwrap_or(path);
        fstatat(&self.0, relative, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok_and(|stat| stat.st_mode & 0o777 != 0)
    }

    /// Whether `path` exists, with no link or `..` on the way. Most do, and one system call tells.
    fn is_direct(&self, path: &Path, follows: bool) -> bool {
        let flags = OFlag::O_PATH | OFlag::O_CLOEXEC | if follows { OFlag::empty() } else { OFlag::O_NOFOLLOW };
        let how = OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS);
        let is_plain = |relative: &&Path| !relative.starts_with("proc") && relative.iter().all(|name| name != "..");
        path.strip_prefix("/").ok().filter(is_plain).is_some_and(|relative| openat2(&self.0, relative, how).is_ok())
    }

    fn walk(&self, path: &Path, follows: bool, at: &mut Destination, links: &mut usize) -> Option<()> {
        let mut components = path.components().peekable();
        while let Some(component) = components.next() {
            match component {
                Component::CurDir => continue,
                Component::ParentDir => {
                    at.path.pop();
                    at.missing = at.missing.saturating_sub(1);
                    continue;
                }
                _ => at.path.push(component),
            }
            let relative = at.path.strip_prefix("/").ok().filter(|relative| !relative.starts_with("proc"))?;
            let flags = AtFlags::AT_SYMLINK_NOFOLLOW | AtFlags::AT_EMPTY_PATH;
            match (at.missing == 0).then(|| fstatat(&self.0, relative, flags).ok()).flatten() {
                None => at.missing += 1,
                Some(stat) if stat.st_mode & libc::S_IFMT != libc::S_IFLNK => {}
                Some(_) if !follows && components.peek().is_none() => {}
                Some(_) if *links == MOST_LINKS => return None,
                Some(_) => {
                    let text = readlinkat(&self.0, relative).ok()?;
                    *links += 1;
                    at.path.pop();
                    self.walk(Path::new(&text), true, at, links)?;
                }
            }
        }
        Some(())
    }
}
