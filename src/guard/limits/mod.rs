//! Memory, CPU and process limits: by cgroup v2, or else by sampling.

mod bus;
mod cgroup;
mod hierarchy;
mod memory;
mod sampler;
mod throttle;
mod tree;

use std::os::fd::OwnedFd;
use std::time::Duration;

use nix::unistd::Pid;

use crate::error::{Error, Result};
use crate::events::{Event, Limit, Sink};
use crate::plan::limits::{Limits, Resource};
use crate::report::Usage;
use crate::sys::processes::Table;
use cgroup::Cgroup;
use sampler::Sampler;

/// Lives in the supervisor. Dropping it removes what it made.
pub struct Limiter {
    limits: Limits,
    cgroup: Option<Cgroup>,
    /// The limits that the cgroup does not hold.
    sampled: Limits,
    sampler: Option<Sampler>,
    command: Option<Pid>,
}

/// What init hands out for sampling.
pub struct SamplerInputs {
    /// The sandbox's own `/proc`. Unset under the Landlock engine, where the tree is init's descendants.
    pub proc: Option<OwnedFd>,
    /// The root of each private tmpfs.
    pub private: Vec<OwnedFd>,
}

/// What a cgroup or the sampler saw of a run.
#[derive(Default)]
struct Observed {
    out_of_memory: bool,
    refused_a_fork: bool,
    too_many_tasks: bool,
    /// Why the sampler could no longer see the tree.
    sampling_error: Option<String>,
    peak_memory: u64,
    cpu: Duration,
}

impl Limiter {
    /// Runs before the sandbox is cloned, and leaves no thread. `None` if there is nothing to limit.
    pub fn prepare(limits: &Limits, events: &mut dyn Sink) -> Result<Option<Self>> {
        if limits.resources().is_empty() {
            return Ok(None);
        }
        let cgroup = Cgroup::create(limits);
        let sampled = limits.without(cgroup.as_ref().map_or(&[], Cgroup::holds));
        let keys: Vec<_> = sampled.resources().into_iter().map(Resource::key).collect();
        if !keys.is_empty() {
            let reason =
                cgroup.as_ref().err().map_or("the caller was not given that cgroup controller", String::as_str);
            if limits.require_cgroup {
                let keys = keys.join(", ");
                return Err(Error::new(format!("no cgroup can hold the limit on {keys}: {reason}"))
                    .origin("limits.requireCgroup")
                    .help("run in a systemd user session or a delegated cgroup v2 subtree, or drop requireCgroup"));
            }
            let resources = keys.into_iter().map(String::from).collect();
            events.emit(Event::Limit(Limit::Sampled { resources, reason: reason.into() }));
        }
        Ok(Some(Self { limits: limits.clone(), cgroup: cgroup.ok(), sampled, sampler: None, command: None }))
    }

    /// Runs while the command's process waits to call `execve`. Init stays outside, so that it survives a memory kill.
    pub fn attach(&mut self, command: Pid) -> Result<()> {
        self.command = Some(command);
        self.cgroup.as_ref().map_or(Ok(()), |cgroup| cgroup.admit(command))
    }

    /// Runs just before the command starts.
    pub fn watch(&mut self, inputs: SamplerInputs) {
        self.sampler = (!self.sampled.resources().is_empty()).then(|| Sampler::new(self.sampled.clone(), inputs));
    }

    /// Adds a file system in memory that the command can now write to.
    pub fn count(&mut self, private: OwnedFd) {
        if let Some(sampler) = &mut self.sampler {
            sampler.count(private);
        }
    }

    /// How long the supervisor may sleep before the next `check`.
    pub fn interval(&self) -> Option<Duration> {
        let cgroup = self.cgroup.as_ref().and_then(Cgroup::interval);
        cgroup.into_iter().chain(self.sampler.as_ref().map(Sampler::interval)).min()
    }

    /// True if the run is over a limit. The supervisor then kills the tree.
    pub fn check(&mut self) -> bool {
        self.cgroup.as_ref().is_some_and(Cgroup::out_of_memory) || self.sampler.as_mut().is_some_and(Sampler::check)
    }

    /// Whether a SIGSTOP that the command got was the throttle's: its pause goes on, or has ended since.
    pub fn has_stopped_command(&self) -> bool {
        let command = || Table::open().ok()?.process(self.command?.as_raw() as u32).ok()?;
        self.sampled.cpus.is_some()
            && (self.sampler.as_ref().is_some_and(Sampler::is_pausing) || command().is_none_or(|now| now.state != 'T'))
    }

    /// Runs once the tree is gone and its end has been told, which a kill at a limit corrects.
    pub fn finish(self, events: &mut dyn Sink) {
        let sampled = self.sampled.resources();
        for resource in self.limits.resources() {
            let method = if sampled.contains(&resource) { "sampled" } else { "cgroup" };
            events.emit(Event::Limit(Limit::Held { resource: resource.key().into(), method: method.into() }));
        }
        let observations = self.cgroup.as_ref().map(Cgroup::observed).into_iter().chain(self.sampler.map(Sampler::end));
        observations.flat_map(|seen| seen.events(&self.limits)).for_each(|event| events.emit(Event::Limit(event)));
    }
}

impl Observed {
    fn events(self, limits: &Limits) -> impl Iterator<Item = Limit> {
        let usage = Usage { cpu_ms: self.cpu.as_millis() as u64, peak_memory_bytes: self.peak_memory };
        let (pids, memory) = (limits.pids.unwrap_or_default(), limits.memory.unwrap_or_default());
        let events = [
            Some(Limit::Measured { usage }),
            self.refused_a_fork.then_some(Limit::ForkRefused { limit: pids }),
            self.too_many_tasks.then_some(Limit::KilledOverTasks { limit: pids }),
            self.out_of_memory.then_some(Limit::KilledOverMemory { limit: memory }),
            self.sampling_error.map(|cause| Limit::KilledUnsampled { cause }),
        ];
        events.into_iter().flatten()
    }
}

/// The first number after `name` in a file of `name value` lines, as `/proc` and cgroups have them.
fn field(text: &str, name: &str) -> Option<u64> {
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| (words.next()? == name).then(|| words.next()?.parse().ok())?)
}
