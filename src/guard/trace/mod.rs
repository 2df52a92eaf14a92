//! `--trace` and `--learn`: which file accesses the plan denied.
//!
//! The tracer only watches. Every call goes on to meet the walls, so a command that fools it gains nothing.

pub(super) mod calls;
mod judge;
mod learn;
mod lookup;

use std::collections::{BTreeMap, HashSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;

use crate::error::{Context, Error, Result};
use crate::events::{Event, Sink, Untraced};
use crate::plan::Plan;
use crate::plan::access::Right;
use crate::report::{Denial, HostUse};
use crate::sys::notify::{Listener, listen_to};
use crate::text::shown;
use calls::Intent;
use judge::{Denied, Verdict};
use lookup::SandboxRoot;

/// The command chooses how many there are, and the runner's memory is not limited.
const MOST_DENIALS: usize = 10_000;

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
pub struct Tracer(Arc<Mutex<Seen>>);

#[derive(Default)]
struct Seen {
    denied: BTreeMap<(PathBuf, Right), Denied>,
    overflowed: bool,
    /// Calls whose arguments the host did not let us read.
    unread: u64,
    failure: Option<Errno>,
}

impl Tracer {
    pub fn start(listener: OwnedFd, plan: &Plan) -> Result<Self> {
        let seen = Arc::default();
        let (shared, plan) = (Arc::clone(&seen), plan.clone());
        // Never joined: a call is judged before it goes on, and a look at a stalled mount must not hold up our exit.
        let thread = std::thread::Builder::new().name("trace".into());
        let trace = move || {
            let listener = Listener::new(listener);
            let failure = watch(&listener, &plan, &shared).err();
            lock(&shared).failure = failure;
        };
        thread.spawn(trace).context("cannot start the tracer")?;
        Ok(Self(seen))
    }

    /// Runs once the tree is gone, since until then a denial can turn out to be none. Returns, as JSON, the smallest
    /// policy that would have allowed what was denied, and the refused `hosts`.
    pub fn finish(self, plan: &Plan, hosts: &[HostUse], events: &mut dyn Sink) -> serde_json::Value {
        let Seen { denied, overflowed, unread, failure } = std::mem::take(&mut *lock(&self.0));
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

fn watch(listener: &Listener, plan: &Plan, seen: &Mutex<Seen>) -> nix::Result<()> {
    let (mut root, mut bound) = (None, HashSet::new());
    while let Some(call) = listener.next()? {
        let attempts = calls::attempts(&call);
        if root.is_none() && attempts.is_ok() {
            // Until its `execve`, the command's process was ours, and kept its memory to itself.
            root = SandboxRoot::of(call.thread).inspect(|_| lock(seen).unread = 0);
        }
        match (attempts, &root) {
            (Ok(attempts), Some(root)) => {
                for attempt in attempts {
                    match judge::judge(plan, root, &bound, &attempt) {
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
            _ => lock(seen).unread += 1,
        }
        listener.release(&call);
    }
    Ok(())
}

impl Seen {
    fn record(&mut self, denied: Denied) {
        let key = (denied.path.clone(), denied.right);
        match self.denied.get(&key) {
            None if self.denied.len() == MOST_DENIALS => self.overflowed = true,
            Some(earlier) if !earlier.only_looked => {}
            _ => drop(self.denied.insert(key, denied)),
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
    let denial = Denial {
        path: shown(&denied.path),
        access: if denied.right == Right::Read { "read" } else { "write" }.into(),
        rule: denied.rule.clone(),
        fix: denied.grant.as_ref().and_then(learn::Grant::flag),
    };
    Event::Denied { denial, reason: denied.reason.clone() }
}
