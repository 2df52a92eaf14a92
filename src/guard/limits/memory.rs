//! Measures the memory of a run that the kernel could not simply drop: anonymous, shared, swapped and in a tmpfs.

use std::collections::{BTreeMap, HashMap};
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::sys::stat::{fstat, major, minor};
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};

use super::field;
use super::tree::Tree;
use crate::sys::processes::Process;

const KIB: u64 = 1024;
/// What tmpfs itself reckons for an inode.
const INODE_BYTES: u64 = KIB;

pub struct MemoryMeter {
    /// Each private tmpfs once, by its device number as `smaps` prints it.
    private: BTreeMap<String, OwnedFd>,
}

impl MemoryMeter {
    pub fn new(private: Vec<OwnedFd>) -> nix::Result<Self> {
        let mut meter = Self { private: BTreeMap::new() };
        private.into_iter().try_for_each(|root| meter.count(root)).map(|()| meter)
    }

    pub fn count(&mut self, root: OwnedFd) -> nix::Result<()> {
        let device = fstat(&root)?.st_dev;
        if fstatfs(&root)?.filesystem_type() == TMPFS_MAGIC {
            self.private.insert(format!("{:02x}:{:02x}", major(device), minor(device)), root);
        }
        Ok(())
    }

    /// Quick, and too high where processes share pages.
    pub fn upper_bound(&self, tree: &Tree, processes: &[Process]) -> nix::Result<u64> {
        Ok(self.files()? + processes.iter().map(|process| resident(tree, process)).sum::<nix::Result<u64>>()?)
    }

    /// Counts each page once, for which the kernel walks every page table.
    pub fn exact(&self, tree: &Tree, processes: &[Process]) -> nix::Result<u64> {
        let sizes = |process: &Process| (process.virtual_size, process.resident_pages);
        let by_pid: HashMap<_, _> = processes.iter().map(|process| (process.pid, sizes(process))).collect();
        // Between `vfork` and `execve`, a child shows all of its parent's memory as its own.
        let borrows = |process: &Process| process.forked && by_pid.get(&process.parent) == Some(&sizes(process));
        let owners = processes.iter().filter(|process| process.state == 'Z' || !borrows(process));
        let shares = owners.map(|process| self.share(tree, process).map_or_else(|| resident(tree, process), Ok));
        Ok(self.files()? + shares.sum::<nix::Result<u64>>()?)
    }

    fn files(&self) -> nix::Result<u64> {
        let used = self.private.values().map(|root| {
            let usage = fstatfs(root)?;
            Ok(usage.blocks().saturating_sub(usage.blocks_free()) * usage.block_size() as u64
                + usage.files().saturating_sub(usage.files_free()) * INODE_BYTES)
        });
        used.sum()
    }

    /// Unset for a process that hides its mappings. It is charged all that is resident.
    fn share(&self, tree: &Tree, process: &Process) -> Option<u64> {
        let totals = tree.read(process, "smaps_rollup").ok()?;
        let mut shared = field(&totals, "Pss_Shmem:")?;
        if shared > 0 {
            shared = shared.saturating_sub(self.mapped_files(&tree.read(process, "smaps").ok()?));
        }
        Some((field(&totals, "Pss_Anon:")? + field(&totals, "SwapPss:")? + shared) * KIB)
    }

    /// The KiB that a process maps of the files that `files` has counted.
    fn mapped_files(&self, smaps: &str) -> u64 {
        let (mut counted, mut total) = (false, 0);
        for line in smaps.lines() {
            let mut words = line.split_whitespace();
            match words.next() {
                Some("Pss:") if counted => total += field(line, "Pss:").unwrap_or_default(),
                Some(name) if name.ends_with(':') => {}
                _ => counted = words.nth(2).is_some_and(|device| self.private.contains_key(device)),
            }
        }
        total
    }
}

fn resident(tree: &Tree, process: &Process) -> nix::Result<u64> {
    let status = match tree.read(process, "status") {
        Err(Errno::ENOENT | Errno::ESRCH) => return Ok(0),
        status => status?,
    };
    Ok(["RssAnon:", "RssShmem:", "VmSwap:"].iter().filter_map(|name| field(&status, name)).sum::<u64>() * KIB)
}
