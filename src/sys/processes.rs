//! Lists processes from `/proc`.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::stat::Mode;

const READ: OFlag = OFlag::O_RDONLY.union(OFlag::O_CLOEXEC);

/// One line of `/proc/PID/stat`.
#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
    pub group: u32,
    pub state: char,
    /// It has not called `execve` since it was forked.
    pub forked: bool,
    pub own_ticks: u64,
    /// Of the children that it has waited for.
    pub reaped_ticks: u64,
    pub threads: u64,
    pub started: u64,
    pub virtual_size: u64,
    pub resident_pages: u64,
}

impl Process {
    /// Unset for a process that is being reaped, which has -1 in some fields.
    fn parse(pid: u32, stat: &str) -> Option<Self> {
        // The name in front is the command's choice, and may hold anything.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // Numbered as in proc_pid_stat(5).
        let number = |position: usize| fields.get(position - 3)?.parse::<u64>().ok();
        Some(Self {
            pid,
            state: fields.first()?.chars().next()?,
            parent: number(4)? as u32,
            group: number(5)? as u32,
            forked: number(9)? & libc::PF_FORKNOEXEC as u64 != 0,
            own_ticks: number(14)? + number(15)?,
            reaped_ticks: number(16)? + number(17)?,
            threads: number(20)?,
            started: number(22)?,
            virtual_size: number(23)?,
            resident_pages: number(24)?,
        })
    }
}

/// The processes below this one, each after its parent. None if `/proc` fails, and init then waits for them to end.
pub fn descendants() -> Vec<Process> {
    let children = Table::open().and_then(|table| table.by_parent());
    take_descendants(&mut children.unwrap_or_default(), std::process::id())
}

/// Each comes after its parent.
pub fn take_descendants(children: &mut HashMap<u32, Vec<Process>>, ancestor: u32) -> Vec<Process> {
    let mut found = children.remove(&ancestor).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// A mount of `/proc`.
pub struct Table(pub OwnedFd);

impl Table {
    pub fn open() -> nix::Result<Self> {
        open("/proc", READ, Mode::empty()).map(Self)
    }

    pub fn by_parent(&self) -> nix::Result<HashMap<u32, Vec<Process>>> {
        let mut children: HashMap<u32, Vec<Process>> = HashMap::new();
        for pid in self.numbered(".")? {
            if let Some(process) = self.process(pid)? {
                children.entry(process.parent).or_default().push(process);
            }
        }
        Ok(children)
    }

    pub fn file(&self, path: &str) -> nix::Result<File> {
        openat(&self.0, path, READ, Mode::empty()).map(File::from)
    }

    pub fn process(&self, pid: u32) -> nix::Result<Option<Process>> {
        match self.text(&format!("{pid}/stat")) {
            Ok(stat) => Ok(Process::parse(pid, &stat)),
            // It has ended, or it is another user's on a host that hides those.
            Err(Errno::ENOENT | Errno::ESRCH | Errno::EPERM | Errno::EACCES) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    pub fn numbered(&self, directory: &str) -> nix::Result<Vec<u32>> {
        let entries = Dir::openat(&self.0, directory, READ, Mode::empty())?.into_iter();
        entries
            .filter_map(|entry| entry.map(|entry| entry.file_name().to_str().ok()?.parse().ok()).transpose())
            .collect()
    }

    pub fn text(&self, path: &str) -> nix::Result<String> {
        let mut bytes = Vec::with_capacity(2048);
        let file = self.file(path)?;
        // Through `take`, because a plain `File` would first ask for a size that `/proc` does not know.
        file.take(u64::MAX).read_to_end(&mut bytes).map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO))?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_process_cannot_forge_its_line_with_its_name() {
        let stat = "7 (a) Z 1 1 1\n) S 3 7 7 0 -1 64 0 0 0 0 10 20 1 2 20 0 5 0 900 4096 12 0";
        let process = Process::parse(7, stat).unwrap();
        assert_eq!((process.state, process.parent, process.forked), ('S', 3, true));
        assert_eq!((process.own_ticks, process.reaped_ticks, process.threads), (30, 3, 5));
    }
}
