//! Holds limits without a cgroup, by looking at the run many times a second.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use nix::time::ClockId;

use super::memory::MemoryMeter;
use super::throttle::{TICK, Throttle};
use super::tree::Tree;
use super::{Observed, SamplerInputs};
use crate::plan::limits::Limits;
use crate::sys::processes::Process;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(25);
const LONGEST_INTERVAL: Duration = Duration::from_millis(500);
/// A large tree is sampled less often, so that looking takes about a tenth of one CPU.
const REST_PER_WORK: u32 = 10;

pub struct Sampler {
    limits: Limits,
    /// An error ends the run at the first sample, and so does one in `meter`.
    tree: nix::Result<Tree>,
    /// Init's other children, which do not count against the limit on processes.
    helpers: u64,
    meter: nix::Result<MemoryMeter>,
    throttle: Option<Throttle>,
    due: Instant,
    /// The upper bound at which the peak is next measured exactly.
    next_peak: u64,
    observed: Observed,
}

impl Sampler {
    pub fn new(limits: Limits, inputs: SamplerInputs) -> Self {
        let tree = Tree::new(inputs.proc);
        // If they cannot be counted, the limit is only stricter.
        let waiting = tree.as_ref().ok().and_then(|tree| tree.snapshot().ok()).map_or(0, |now| now.processes.len());
        Self {
            tree,
            // The command is among them, and the spawner is not yet.
            helpers: waiting as u64,
            meter: MemoryMeter::new(inputs.private),
            throttle: limits.cpus.map(Throttle::new),
            due: Instant::now() + SHORTEST_INTERVAL,
            next_peak: 0,
            observed: Observed::default(),
            limits,
        }
    }

    pub fn count(&mut self, private: OwnedFd) {
        if let Ok(Err(errno)) = self.meter.as_mut().map(|meter| meter.count(private)) {
            self.meter = Err(errno);
        }
    }

    pub fn interval(&self) -> Duration {
        // At least a millisecond, which is the least that `poll` can wait.
        self.due.saturating_duration_since(Instant::now()).max(Duration::from_millis(1))
    }

    /// True if the run must end.
    pub fn check(&mut self) -> bool {
        if Instant::now() >= self.due {
            let rest = if self.must_end() { Ok(LONGEST_INTERVAL) } else { self.sample() };
            self.observed.sampling_error =
                self.observed.sampling_error.take().or(rest.err().map(|errno| errno.to_string()));
            self.due = Instant::now() + rest.unwrap_or(LONGEST_INTERVAL);
        }
        self.must_end()
    }

    pub fn is_pausing(&self) -> bool {
        self.throttle.as_ref().is_some_and(Throttle::is_pausing)
    }

    pub fn end(self) -> Observed {
        self.observed
    }

    fn must_end(&self) -> bool {
        self.observed.out_of_memory || self.observed.too_many_tasks || self.observed.sampling_error.is_some()
    }

    /// Returns the time until the next sample.
    fn sample(&mut self) -> nix::Result<Duration> {
        let clock = || ClockId::CLOCK_THREAD_CPUTIME_ID.now().map(Duration::from);
        let start = clock()?;
        let tree = self.tree.as_ref().map_err(|errno| *errno)?;
        if self.throttle.as_mut().is_some_and(|throttle| throttle.resume(tree)) {
            return Ok(SHORTEST_INTERVAL);
        }
        let snapshot = tree.snapshot()?;
        self.observed.cpu = self.observed.cpu.max(TICK.mul_f64(snapshot.ticks as f64));
        let tasks: u64 = snapshot.processes.iter().map(|process| process.threads).sum();
        self.observed.too_many_tasks = self.limits.pids.is_some_and(|limit| tasks.saturating_sub(self.helpers) > limit);
        if let Some(limit) = self.limits.memory {
            let meter = self.meter.as_ref().map_err(|errno| *errno)?;
            let bound = meter.upper_bound(tree, &snapshot.processes)?;
            if bound > limit.min(self.next_peak) {
                let used = settled_use(meter, tree, &snapshot.processes, limit)?;
                self.observed.peak_memory = self.observed.peak_memory.max(used);
                self.observed.out_of_memory = used > limit;
                self.next_peak = self.next_peak.max(bound + bound / 16);
            }
        }
        let pause = self.throttle.as_mut().and_then(|throttle| throttle.charge(tree, &snapshot));
        let rest = (clock()?.saturating_sub(start) * REST_PER_WORK).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        Ok(pause.unwrap_or(rest))
    }
}

/// A sum taken while processes fork and end can count a page twice, so one that is over `limit` is taken again.
fn settled_use(meter: &MemoryMeter, tree: &Tree, processes: &[Process], limit: u64) -> nix::Result<u64> {
    let used = meter.exact(tree, processes)?;
    Ok(if used > limit { used.min(meter.exact(tree, &tree.snapshot()?.processes)?) } else { used })
}
