//! Holds a run to its share of the CPUs by pausing it.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::tree::{Snapshot, Tree};
use crate::sys::processes::Process;

/// The unit of the times in `/proc`, on every architecture that we build for.
pub const TICK: Duration = Duration::from_millis(10);
/// How many seconds of its share an idle run may save up.
const BURST: f64 = 0.1;
/// Longer pauses are cut up, so that a signal's handler gets to run.
const LONGEST_PAUSE: f64 = 1.0;

pub struct Throttle {
    cpus: f64,
    /// CPU seconds that the run may still use. Negative when it is over.
    credit: f64,
    settled: Instant,
    charged_ticks: u64,
    /// Whether the last snapshot's total was below `charged_ticks`.
    dipped: bool,
    paused: Vec<Process>,
}

impl Throttle {
    pub fn new(cpus: f64) -> Self {
        let settled = Instant::now();
        Self { cpus, credit: cpus * BURST, settled, charged_ticks: 0, dipped: false, paused: Vec::new() }
    }

    /// Charges what was used since the last call. If that is too much, pauses the run and says for how long.
    pub fn charge(&mut self, tree: &Tree, snapshot: &Snapshot) -> Option<Duration> {
        let used = snapshot.ticks.saturating_sub(self.charged_ticks) as f64 * TICK.as_secs_f64();
        // A child that is reaped during a listing is missing from that one total. One that nobody waits for stays so.
        self.dipped = snapshot.ticks < self.charged_ticks && !self.dipped;
        if !self.dipped {
            self.charged_ticks = snapshot.ticks;
        }
        let earned = std::mem::replace(&mut self.settled, Instant::now()).elapsed().as_secs_f64() * self.cpus;
        self.credit = (self.credit + earned - used).min(self.cpus * BURST);
        if self.credit >= 0.0 {
            return None;
        }
        // Parents stop first and go on last, so a shell never sees its job stopped.
        self.paused = snapshot.processes.iter().filter(|process| process.state != 'T').cloned().collect();
        self.paused.iter().for_each(|process| tree.signal(process, Signal::SIGSTOP));
        Some(Duration::from_secs_f64((-self.credit / self.cpus).min(LONGEST_PAUSE)))
    }

    pub fn is_pausing(&self) -> bool {
        !self.paused.is_empty()
    }

    /// Ends a pause. False if there was none.
    pub fn resume(&mut self, tree: &Tree) -> bool {
        let paused = std::mem::take(&mut self.paused);
        for process in paused.iter().rev() {
            // SIGCONT discards a Ctrl-Z that came during the pause.
            let suspended = awaits(tree, process, Signal::SIGTSTP);
            tree.signal(process, Signal::SIGCONT);
            if suspended {
                tree.signal(process, Signal::SIGTSTP);
            }
        }
        !paused.is_empty()
    }
}

fn awaits(tree: &Tree, process: &Process, signal: Signal) -> bool {
    let status = tree.read(process, "status").unwrap_or_default();
    let pending = status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("ShdPnd:")?.trim(), 16).ok());
    pending.is_some_and(|mask| mask & (1 << (signal as u32 - 1)) != 0)
}
