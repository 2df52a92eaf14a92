//! The cgroup of one run. Nothing here writes to a cgroup that was not made for a run.

use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use nix::unistd::{Pid, geteuid};

use super::hierarchy::{self, CgroupSource};
use super::{Observed, bus, field};
use crate::error::{Context, Result};
use crate::plan::limits::{Limits, Resource};
use crate::sys::random;
use crate::text::shown;

const PREFIX: &str = "sandbox-run-";
/// The processes sit one level below the limits. A nested sandbox can mount its own cgroup, and finds none to raise.
const LEAF: &str = "command";
/// The kernel's default period, its longest, and its shortest quota, in microseconds.
const CPU_PERIOD: f64 = 100_000.0;
const LONGEST_CPU_PERIOD: f64 = 1_000_000.0;
const SHORTEST_CPU_QUOTA: f64 = 1_000.0;
/// The kernel refuses larger values, and no machine reaches them.
const MOST_CPUS: f64 = 65_536.0;
const MOST_PIDS: u64 = 4 << 20;

pub struct Cgroup {
    directory: PathBuf,
    holds: Vec<Resource>,
}

impl Cgroup {
    /// Makes a cgroup that holds as many of `limits` as this host allows, or says why there can be none.
    pub fn create(limits: &Limits) -> Result<Self, String> {
        let wanted = limits.resources();
        let own = hierarchy::own()?;
        let name = format!("{PREFIX}{}-{:08x}", std::process::id(), random::number().unwrap_or_default() as u32);
        let site = hierarchy::site(&own, &wanted)?;
        let mut limits = limits.clone();
        // The command leaves these cgroups, and must not get more than they allowed it.
        let kept = |cgroup: &Path| matches!(&site, CgroupSource::Directory(parent) if parent.starts_with(cgroup));
        for cgroup in hierarchy::lineage(&own).filter(|cgroup| !kept(cgroup)) {
            tighten(&mut limits, cgroup)
                .map_err(|cause| format!("cannot read the limits of {}: {cause}", shown(cgroup)))?;
        }
        let parent = match site {
            CgroupSource::Directory(parent) => parent,
            CgroupSource::Manager(socket) => {
                enter_scope(&socket, &name).map_err(|cause| format!("systemd gave no scope: {}", shown(cause)))?
            }
        };
        remove_abandoned(&parent);
        let failed = |cause| format!("cannot set up a cgroup in {}: {cause}", shown(&parent));
        let directory = parent.join(name);
        fs::create_dir(&directory).map_err(failed)?;
        let available = hierarchy::listed(&directory.join("cgroup.controllers"));
        let mut cgroup = Self { directory, holds: available };
        cgroup.set(&limits).map_err(failed)?;
        cgroup.holds.retain(|resource| wanted.contains(resource));
        Ok(cgroup)
    }

    pub fn holds(&self) -> &[Resource] {
        &self.holds
    }

    pub fn admit(&self, process: Pid) -> Result<()> {
        write(&self.directory.join(LEAF), "cgroup.procs", process)
            .with_context(|| format!("cannot move the command into {}", shown(&self.directory)))
    }

    /// The kernel kills one process when memory runs out. The rest follow at the next check.
    pub fn interval(&self) -> Option<Duration> {
        self.holds.contains(&Resource::Memory).then_some(Duration::from_millis(100))
    }

    pub fn out_of_memory(&self) -> bool {
        let events = self.read("memory.events");
        // `oom_kill` alone also counts a kill for the whole machine's sake.
        self.holds.contains(&Resource::Memory)
            && field(&events, "oom") > Some(0)
            && field(&events, "oom_kill") > Some(0)
    }

    pub fn observed(&self) -> Observed {
        let peak_memory = self.read("memory.peak").trim().parse().ok();
        Observed {
            out_of_memory: self.out_of_memory(),
            refused_a_fork: self.holds.contains(&Resource::Pids) && field(&self.read("pids.events"), "max") > Some(0),
            peak_memory: peak_memory.filter(|_| self.holds.contains(&Resource::Memory)).unwrap_or_default(),
            cpu: Duration::from_micros(field(&self.read("cpu.stat"), "usage_usec").unwrap_or_default()),
            ..Observed::default()
        }
    }

    fn set(&self, limits: &Limits) -> io::Result<()> {
        let directory = &self.directory;
        let held = |resource| self.holds.contains(&resource);
        if let Some(bytes) = limits.memory.filter(|_| held(Resource::Memory)) {
            write(directory, "memory.max", bytes)?;
            match write(directory, "memory.swap.max", 0) {
                // A kernel that does not count swap per cgroup is fine as long as it has none.
                Err(error) if error.kind() == io::ErrorKind::NotFound && !has_swap() => {}
                result => result?,
            }
        }
        if let Some(cpus) = limits.cpus.filter(|_| held(Resource::Cpus)) {
            let period = if cpus * CPU_PERIOD < SHORTEST_CPU_QUOTA { LONGEST_CPU_PERIOD } else { CPU_PERIOD };
            let quota = (cpus.min(MOST_CPUS) * period).max(SHORTEST_CPU_QUOTA);
            write(directory, "cpu.max", format!("{quota:.0} {period:.0}"))?;
        }
        if let Some(count) = limits.pids.filter(|_| held(Resource::Pids)) {
            // One is the spawner.
            write(directory, "pids.max", count.saturating_add(1).min(MOST_PIDS))?;
        }
        fs::create_dir(directory.join(LEAF))
    }

    /// For the report and an early end. The kernel holds the limits whether or not this can be read.
    fn read(&self, file: &str) -> String {
        fs::read_to_string(self.directory.join(file)).unwrap_or_default()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // After a failed launch, the command's process may still be on its way out. A later run removes what stays.
        for _ in 0..100 {
            match remove(&self.directory) {
                Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                    std::thread::sleep(Duration::from_millis(5));
                }
                _ => return,
            }
        }
    }
}

/// Moves this process into a new scope, which systemd removes when we are gone, and returns the scope's cgroup.
fn enter_scope(socket: &Path, name: &str) -> Result<PathBuf, String> {
    let unit = format!("{name}.scope");
    bus::start_scope(socket, &unit).map_err(|cause| cause.to_string())?;
    let scope = hierarchy::own()?;
    if !scope.ends_with(&unit) {
        return Err("it could not move the runner".into());
    }
    let controllers = hierarchy::listed(&scope.join("cgroup.controllers"));
    let enable: Vec<_> =
        controllers.into_iter().map(|resource| format!("+{}", hierarchy::controller(resource))).collect();
    // A cgroup that hands controllers down may hold no process itself.
    let runner = scope.join("runner");
    fs::create_dir(&runner)
        .and_then(|()| write(&runner, "cgroup.procs", 0))
        .and_then(|()| write(&scope, "cgroup.subtree_control", enable.join(" ")))
        .map_err(|cause| cause.to_string())?;
    Ok(scope)
}

/// Lowers `limits` to those of `cgroup`.
fn tighten(limits: &mut Limits, cgroup: &Path) -> io::Result<()> {
    // Without the controller there is no file, and without a limit it says `max`.
    let numbers = |file| match fs::read_to_string(cgroup.join(file)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        text => text.map(|text| text.split_whitespace().map_while(|word| word.parse::<u64>().ok()).collect()),
    };
    limits.memory = numbers("memory.max")?.into_iter().chain(limits.memory).min();
    limits.pids = numbers("pids.max")?.into_iter().chain(limits.pids).min();
    if let [quota, period] = numbers("cpu.max")?[..] {
        limits.cpus = Some(limits.cpus.unwrap_or(f64::INFINITY).min(quota as f64 / period as f64));
    }
    Ok(())
}

/// Removes the empty cgroups that the caller's killed runners left in `parent`.
fn remove_abandoned(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let runner = name.to_str().and_then(|name| {
            let (pid, tag) = name.strip_prefix(PREFIX)?.split_once('-')?;
            u32::from_str_radix(tag, 16).ok().and(pid.parse().ok()).map(Pid::from_raw)
        });
        if runner.is_some_and(|runner| nix::sys::signal::kill(runner, None) == Err(Errno::ESRCH))
            && entry.metadata().is_ok_and(|meta| meta.uid() == geteuid().as_raw())
        {
            let _ = remove(&entry.path());
        }
    }
}

/// Removes a cgroup and its children. The kernel refuses one that holds a process.
fn remove(cgroup: &Path) -> io::Result<()> {
    for entry in fs::read_dir(cgroup)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            remove(&entry.path())?;
        }
    }
    fs::remove_dir(cgroup)
}

fn write(cgroup: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    fs::OpenOptions::new().write(true).open(cgroup.join(file))?.write_all(value.to_string().as_bytes())
}

fn has_swap() -> bool {
    // A kernel that cannot swap has no such file.
    fs::read_to_string("/proc/swaps")
        .map_or_else(|error| error.kind() != io::ErrorKind::NotFound, |table| table.lines().count() > 1)
}
