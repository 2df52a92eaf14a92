//! `--trace` and `--learn`: which file accesses the plan denied.
//!
//! The tracer only watches. Every call goes on to meet the walls, so a command that fools it gains nothing.

mod calls;
mod judge;
mod learn;
mod lookup;

use std::collections::{BTreeMap, HashSet};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;

use crate::error::{Context, Error, Result};
use crate::plan::Plan;
use crate::plan::access::Right;
use crate::report::{Denial, Report};
use crate::sys::notify::{Listener, listen_to};
use crate::text::shown;
use calls::Intent;
use judge::{Denied, Verdict};
use lookup::Inside;

/// The command chooses how many there are, and the runner's memory is not limited.
const MOST_DENIALS: usize = 10_000;
const SUMMARY_LINES: usize = 8;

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
}

impl Tracer {
    pub fn start(listener: OwnedFd, plan: &Plan) -> Result<Self> {
        let seen = Arc::default();
        let (shared, plan) = (Arc::clone(&seen), plan.clone());
        // Never joined: a call is judged before it goes on, and a look at a stalled mount must not hold up our exit.
        let thread = std::thread::Builder::new().name("trace".into());
        thread.spawn(move || watch(&Listener::new(listener), &plan, &shared)).context("cannot start the tracer")?;
        Ok(Self(seen))
    }

    /// Runs once the tree is gone and `report.network` is filled in. Fills in `denials`, and returns the lines of
    /// the closing summary and, as JSON, the smallest policy that would have allowed what was denied.
    pub fn finish(self, plan: &Plan, report: &mut Report) -> (Vec<String>, serde_json::Value) {
        let Seen { denied, overflowed, unread } = std::mem::take(&mut *lock(&self.0));
        let mut denied: Vec<_> = denied.into_values().collect();
        // Programs look for many files that they can do without.
        denied.sort_by_key(|denied| (!denied.protected, denied.only_looked));
        report.denials = denied.iter().map(entry).collect();

        let mut summary: Vec<_> = denied.iter().take(SUMMARY_LINES).map(line).collect();
        if denied.len() > SUMMARY_LINES {
            summary.push(format!("and {} more denials, which --report FILE lists", denied.len() - SUMMARY_LINES));
        }
        if overflowed {
            summary.push(format!("denials after the first {MOST_DENIALS} were not recorded"));
        }
        if unread > 0 {
            summary.push(format!("{unread} calls were not traced, because their process's memory could not be read"));
        }
        (summary, learn::policy(plan, &denied, &report.network))
    }
}

fn watch(listener: &Listener, plan: &Plan, seen: &Mutex<Seen>) {
    let (mut inside, mut bound) = (None, HashSet::new());
    while let Some(call) = listener.next() {
        match calls::attempts(&call) {
            Ok(attempts) => {
                if inside.is_none() {
                    inside = Inside::of(call.thread);
                    // Until its `execve`, the command's process was ours, and kept its memory to itself.
                    lock(seen).unread = 0;
                }
                for attempt in attempts {
                    match inside.as_ref().and_then(|inside| judge::judge(plan, inside, &bound, &attempt)) {
                        Some(Verdict::Denied(denied)) => lock(seen).record(denied),
                        Some(Verdict::MadeItsOwn(path)) => lock(seen).forget(&path, attempt.intent),
                        Some(Verdict::Bound(path)) => bound.extend((bound.len() < MOST_DENIALS).then_some(path)),
                        None => {}
                    }
                }
            }
            Err(Errno::EPERM | Errno::EACCES) => lock(seen).unread += 1,
            Err(_) => {}
        }
        listener.release(&call);
    }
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

fn verb(right: Right) -> &'static str {
    if right == Right::Read { "read" } else { "write" }
}

fn entry(denied: &Denied) -> Denial {
    let (path, access) = (shown(&denied.path), verb(denied.right).into());
    Denial { path, access, rule: denied.rule.clone(), fix: denied.grant.as_ref().and_then(learn::Grant::flag) }
}

fn line(denied: &Denied) -> String {
    let Denial { path, access, fix, .. } = entry(denied);
    let fix = fix.map(|fix| format!("; to allow it, use {fix}")).unwrap_or_default();
    format!("denied: {access} {path}: {}{fix}", denied.reason)
}
