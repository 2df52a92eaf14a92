//! Lists the processes of a run from `/proc`.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};

use nix::dir::Dir;
use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat};
use nix::sys::signal::Signal;
use nix::sys::stat::Mode;

use crate::sys::limits::signal_process;

const READ: OFlag = OFlag::O_RDONLY.union(OFlag::O_CLOEXEC);

/// One line of `/proc/PID/stat`.
#[derive(Clone, Debug, PartialEq)]
pub struct Process {
    pub pid: u32,
    pub parent: u32,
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
    fn parse(pid: u32, stat: &str) -> Option<Self> {
        // The name in front is the command's choice, and may hold anything.
        let fields: Vec<_> = stat.rsplit_once(") ")?.1.split(' ').collect();
        // Numbered as in proc_pid_stat(5).
        let number = |position: usize| fields.get(position - 3)?.parse::<u64>().ok();
        Some(Self {
            pid,
            state: fields.first()?.chars().next()?,
            parent: number(4)? as u32,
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

pub struct Snapshot {
    /// Without init, and each after its parent.
    pub processes: Vec<Process>,
    /// The CPU time of them all, and of those that are gone.
    pub ticks: u64,
}

pub struct Tree {
    proc: OwnedFd,
    /// Init's parent, as `proc` numbers it.
    supervisor: u32,
}

impl Tree {
    /// `own_proc` is the sandbox's `/proc`, if it has one.
    pub fn new(own_proc: Option<OwnedFd>) -> nix::Result<Self> {
        Ok(match own_proc {
            Some(proc) => Self { proc, supervisor: 0 },
            None => Self { proc: open("/proc", READ, Mode::empty())?, supervisor: std::process::id() },
        })
    }

    pub fn snapshot(&self) -> nix::Result<Snapshot> {
        let mut children: HashMap<u32, Vec<Process>> = HashMap::new();
        for pid in self.numbered(".")? {
            if let Some(process) = self.process(pid)? {
                children.entry(process.parent).or_default().push(process);
            }
        }
        let mut processes = children.remove(&self.supervisor).unwrap_or_default();
        let inits = processes.len();
        let mut next = 0;
        while let Some(parent) = processes.get(next) {
            processes.extend(children.remove(&parent.pid).unwrap_or_default());
            next += 1;
        }
        // In the sandbox's own `/proc`, one whose parent ended during the listing is still ours.
        if self.supervisor == 0 {
            processes.extend(children.into_values().flatten());
        }
        let reaped: u64 = processes.iter().map(|process| process.reaped_ticks).sum();
        processes.drain(..inits);
        Ok(Snapshot { ticks: reaped + processes.iter().map(|process| process.own_ticks).sum::<u64>(), processes })
    }

    /// One of a process's files, or `None` if it has ended or may not be read.
    pub fn read(&self, process: &Process, file: &str) -> Option<String> {
        // Once the first thread has exited, only the others show the memory.
        let thread = match process.state {
            'Z' => self.numbered(&format!("{}/task", process.pid)).ok()?.pop()?,
            _ => process.pid,
        };
        self.text(&format!("{thread}/{file}")).ok()
    }

    /// Signals `process`, and never another that has its number by now.
    pub fn signal(&self, process: &Process, signal: Signal) {
        if let Ok(directory) = openat(&self.proc, process.pid.to_string().as_str(), READ, Mode::empty())
            && self.process(process.pid).ok().flatten().is_some_and(|now| now.started == process.started)
        {
            let _ = signal_process(directory.as_fd(), signal);
        }
    }

    fn process(&self, pid: u32) -> nix::Result<Option<Process>> {
        match self.text(&format!("{pid}/stat")) {
            Ok(stat) => Ok(Process::parse(pid, &stat)),
            // It has ended, or it is another user's on a host that hides those.
            Err(Errno::ENOENT | Errno::ESRCH | Errno::EPERM | Errno::EACCES) => Ok(None),
            Err(errno) => Err(errno),
        }
    }

    fn numbered(&self, directory: &str) -> nix::Result<Vec<u32>> {
        let entries = Dir::openat(&self.proc, directory, READ, Mode::empty())?.into_iter();
        Ok(entries.flatten().filter_map(|entry| entry.file_name().to_str().ok()?.parse().ok()).collect())
    }

    fn text(&self, path: &str) -> nix::Result<String> {
        let mut bytes = Vec::with_capacity(2048);
        let file = File::from(openat(&self.proc, path, READ, Mode::empty())?);
        // Through `take`, because a plain `File` would first ask for a size that `/proc` does not know.
        file.take(u64::MAX).read_to_end(&mut bytes).map_err(|_| Errno::ESRCH)?;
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
