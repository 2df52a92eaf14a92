//! The processes of a run.

use std::os::fd::{AsFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::signal::Signal;

use crate::sys::process::signal_by_directory;
use crate::sys::processes::{Process, Table, take_descendants};

pub struct Snapshot {
    /// Without init, and each after its parent.
    pub processes: Vec<Process>,
    /// The CPU time of them all, and of those that are gone.
    pub ticks: u64,
}

pub struct Tree {
    table: Table,
    /// Init's parent, as `table` numbers it.
    supervisor: u32,
}

impl Tree {
    /// `own_proc` is the sandbox's `/proc`, if it has one.
    pub fn new(own_proc: Option<OwnedFd>) -> nix::Result<Self> {
        Ok(match own_proc {
            Some(proc) => Self { table: Table(proc), supervisor: 0 },
            None => Self { table: Table::open()?, supervisor: std::process::id() },
        })
    }

    pub fn snapshot(&self) -> nix::Result<Snapshot> {
        let mut children = self.table.by_parent()?;
        let mut processes = take_descendants(&mut children, self.supervisor);
        // In the sandbox's own `/proc`, one whose parent ended during the listing is still ours.
        if self.supervisor == 0 {
            processes.extend(children.into_values().flatten());
        }
        let reaped: u64 = processes.iter().map(|process| process.reaped_ticks).sum();
        processes.retain(|process| process.parent != self.supervisor);
        Ok(Snapshot { ticks: reaped + processes.iter().map(|process| process.own_ticks).sum::<u64>(), processes })
    }

    /// One of a process's files. `ENOENT` and `ESRCH` mean that it has ended.
    pub fn read(&self, process: &Process, file: &str) -> nix::Result<String> {
        // Once the first thread has exited, only the others show the memory.
        let thread = match process.state {
            'Z' => self.table.numbered(&format!("{}/task", process.pid))?.pop().ok_or(Errno::ESRCH)?,
            _ => process.pid,
        };
        self.table.text(&format!("{thread}/{file}"))
    }

    /// Signals `process`, and never another that has its number by now. One that is missed stays in the throttle's debt.
    pub fn signal(&self, process: &Process, signal: Signal) {
        if let Ok(directory) = self.table.file(&process.pid.to_string())
            && self.table.process(process.pid).ok().flatten().is_some_and(|now| now.started == process.started)
        {
            let _ = signal_by_directory(directory.as_fd(), signal);
        }
    }
}
