//! `--trace` and `--learn`: which file accesses the plan denied.
//!
//! The tracer only watches. Every call goes on to meet the walls, so a command that fools it gains nothing.

pub(super) mod calls;
mod judge;
mod learn;
mod lookup;

use std::collections::{BTreeMap, HashSet};
use std::io::PipeWriter;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::errno::Errno;

use crate::error::{Context, Error, Result};
use crate::events::{Event, Sink, Untraced};
use crate::plan::Plan;
use crate::plan::access::Right;
use crate::plan::live::SPAWNER_NAME;
use crate::report::{Denial, HostUse};
use crate::sys::notify::{Call, Listener, listen_to};
use crate::text::shown;
use calls::Intent;
use judge::{Denied, Verdict};
use lookup::SandboxRoot;

/// The command chooses how many there are, and the runner's memory is not limited.
const MOST_DENIALS: usize = 10_000;
/// A denial can turn out to be none, as when a program makes the directory that it missed.
const SETTLING: Duration = Duration::from_millis(200);

/// The system calls that it looks at.
pub fn numbers() -> Vec<libc::c_long> {
    calls::numbers()
}

/// Runs in the command's process after every wall is up. The descriptor goes to `Tracer::start` by `sendmsg`,
/// and then the process calls `execve`.
pub fn install() -> Result<OwnedFd> {
    listen_to(&calls::numbers()).map_err(|errno| {
        let cause = match errno {
            Errno::EBUSY => "an outer sandbox or container already listens to system calls",
            _ => errno.desc(),
        };
        Error::new(format!("cannot trace the command: {cause}")).help("run without --trace and --learn")
    })
}

/// Lives in the supervisor.
pub struct Tracer {
    seen: Arc<Mutex<Seen>>,
    /// With the pipe that stops it.
    thread: Option<(JoinHandle<Option<Watcher>>, PipeWriter)>,
    /// The denials that the last `tell_news` found, and when it ran.
    settling: (Vec<Key>, Instant),
}

type Key = (PathBuf, Right);

struct Watcher {
    listener: Listener,
    observer: Observer,
}

#[derive(Default)]
struct Observer {
    root: Option<SandboxRoot>,
    bound: HashSet<PathBuf>,
}

#[derive(Default)]
struct Seen {
    new: Vec<Key>,
    denied: BTreeMap<Key, Denied>,
    overflowed: bool,
    /// Calls whose arguments the host did not let us read.
    unread: u64,
    failure: Option<Errno>,
}

impl Tracer {
    pub fn start(listener: OwnedFd, plan: &Plan) -> Result<Self> {
        let mut tracer = Self::new();
        tracer.watch(Watcher { listener: Listener::new(listener), observer: Observer::default() }, plan)?;
        Ok(tracer)
    }

    /// For a run whose listener is the mediator's. Its rules for files never change.
    pub fn observing(plan: &Plan) -> (Self, super::mediator::Observer) {
        let (tracer, mut observer) = (Self::new(), Observer::default());
        let (seen, plan) = (Arc::clone(&tracer.seen), plan.clone());
        (tracer, Box::new(move |call| observer.look(call, &plan, &seen)))
    }

    fn new() -> Self {
        Self { seen: Arc::default(), thread: None, settling: (Vec::new(), Instant::now()) }
    }

    fn watch(&mut self, mut watcher: Watcher, plan: &Plan) -> Result<()> {
        let (stopped, stop) = std::io::pipe().context("cannot start the tracer")?;
        let (seen, plan) = (Arc::clone(&self.seen), plan.clone());
        let trace = move || {
            let failure = watcher.run(stopped.as_fd(), &plan, &seen).err();
            lock(&seen).failure = failure;
            // The calls then fail, and do not hang.
            failure.is_none().then_some(watcher)
        };
        // Not joined at the end: a look at a stalled mount must not hold up our exit.
        let thread = std::thread::Builder::new().name("trace".into()).spawn(trace);
        self.thread = Some((thread.context("cannot start the tracer")?, stop));
        Ok(())
    }

    /// Ends its thread, so that `change` can fork, and goes on with the plan that this leaves. Calls wait meanwhile.
    pub fn around<T>(&mut self, plan: &mut Plan, change: impl FnOnce(&mut Plan) -> T) -> T {
        let watcher = self.thread.take().and_then(|(thread, stop)| {
            drop(stop);
            thread.join().ok()?
        });
        let changed = change(plan);
        if watcher.is_some_and(|watcher| self.watch(watcher, plan).is_err()) {
            lock(&self.seen).failure = Some(Errno::EAGAIN);
        }
        changed
    }

    /// Tells of the denials that have stood for a moment, and gives the time until it should be called again.
    pub fn tell_news(&mut self, events: &mut dyn Sink) -> Duration {
        if self.settling.1.elapsed() >= SETTLING {
            let mut seen = lock(&self.seen);
            let (settled, _) = std::mem::replace(&mut self.settling, (std::mem::take(&mut seen.new), Instant::now()));
            settled.iter().filter_map(|key| seen.denied.get(key)).for_each(|denied| events.emit(news(denied)));
        }
        SETTLING.saturating_sub(self.settling.1.elapsed())
    }

    /// Runs once the tree is gone, since until then a denial can turn out to be none. Returns, as JSON, the smallest
    /// policy that would have allowed what was denied, and the refused `hosts`.
    pub fn finish(self, plan: &Plan, hosts: &[HostUse], events: &mut dyn Sink) -> serde_json::Value {
        let Seen { new, denied, overflowed, unread, failure } = std::mem::take(&mut *lock(&self.seen));
        self.settling.0.iter().chain(&new).filter_map(|key| denied.get(key)).for_each(|it| events.emit(news(it)));
        let mut denied: Vec<_> = denied.into_values().collect();
        // Programs look for many files that they can do without.
        denied.sort_by_key(|denied| (!denied.protected, denied.only_looked));
        denied.iter().for_each(|denied| events.emit(event(denied)));
        if overflowed {
            events.emit(Event::Untraced(Untraced::Overflow { recorded: MOST_DENIALS }));
        }
        if unread > 0 {
            events.emit(Event::Untraced(Untraced::UnreadableMemory { calls: unread }));
        }
        if let Some(errno) = failure {
            events.emit(Event::Untraced(Untraced::Stopped { cause: errno.desc().into() }));
        }
        learn::policy(plan, &denied, hosts)
    }
}

impl Watcher {
    fn run(&mut self, stop: BorrowedFd, plan: &Plan, seen: &Mutex<Seen>) -> nix::Result<()> {
        while let Some(call) = self.listener.next(stop)? {
            self.observer.look(&call, plan, seen);
            self.listener.release(&call);
        }
        Ok(())
    }
}

impl Observer {
    fn look(&mut self, call: &Call, plan: &Plan, seen: &Mutex<Seen>) {
        let Self { root, bound } = self;
        let attempts = calls::attempts(call);
        if root.is_none() && attempts.is_ok() {
            // Until its `execve`, the command's process was ours, and kept its memory to itself.
            *root = SandboxRoot::of(call.thread).inspect(|_| lock(seen).unread = 0);
        }
        match (attempts, &*root) {
            (Ok(attempts), Some(root)) => {
                for attempt in attempts {
                    match judge::judge(plan, root, bound, &attempt) {
                        Some(Verdict::Denied(denied)) => lock(seen).record(denied),
                        Some(Verdict::MadeItsOwn(path)) => lock(seen).forget(&path, attempt.intent),
                        // Past the bound, a connection to a socket of its own is listed as denied.
                        Some(Verdict::Bound(path)) => bound.extend((bound.len() < MOST_DENIALS).then_some(path)),
                        None => {}
                    }
                }
            }
            // The call fails outside too, for a bad address, name or descriptor; or its thread has ended.
            (Err(Errno::EFAULT | Errno::ENAMETOOLONG | Errno::ENOENT | Errno::ESRCH), _) => {}
            _ if is_spawner(call.thread) => {}
            _ => lock(seen).unread += 1,
        }
    }
}

/// It keeps its memory to itself, and so do its children until their `execve`.
fn is_spawner(thread: u32) -> bool {
    std::fs::read(format!("/proc/{thread}/comm")).is_ok_and(|name| name.trim_ascii_end() == SPAWNER_NAME.to_bytes())
}

impl Seen {
    fn record(&mut self, denied: Denied) {
        let key = (denied.path.clone(), denied.right);
        match self.denied.get(&key) {
            None if self.denied.len() == MOST_DENIALS => self.overflowed = true,
            Some(earlier) if !earlier.only_looked => {}
            earlier => {
                self.new.extend((earlier.is_none() && self.new.len() < MOST_DENIALS).then(|| key.clone()));
                self.denied.insert(key, denied);
            }
        }
    }

    /// `mkdir -p` and its like first miss the host's directory, and then do well with one of their own.
    fn forget(&mut self, path: &Path, intent: Intent) {
        let rights = if intent == Intent::Add { &[Right::Write, Right::Read][..] } else { &[Right::Write] };
        rights.iter().for_each(|&right| drop(self.denied.remove(&(path.into(), right))));
    }
}

fn lock(seen: &Mutex<Seen>) -> MutexGuard<'_, Seen> {
    seen.lock().unwrap_or_else(PoisonError::into_inner)
}

fn event(denied: &Denied) -> Event {
    Event::Denied { denial: denial(denied), reason: denied.reason.clone() }
}

fn news(denied: &Denied) -> Event {
    Event::JustDenied { denial: denial(denied), grant: denied.grant.as_ref().and_then(learn::Grant::live) }
}

fn denial(denied: &Denied) -> Denial {
    Denial {
        path: shown(&denied.path),
        access: if denied.right == Right::Read { "read" } else { "write" }.into(),
        rule: denied.rule.clone(),
        fix: denied.grant.as_ref().and_then(learn::Grant::flag),
    }
}
