//! Writes a run's events as they happen, within bounds.

use std::collections::HashSet;
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{ErrorKind, Write};
use std::time::SystemTime;

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::{hosts, summary};
use crate::events::{Ending, Event, GitUse, Limit, Traffic};
use crate::log::{self, Kind};
use crate::report::Denial;

/// Each sort of event has this much room, so that a flood of one hides no other. Its second half takes no repeats.
const ROOM_BYTES: usize = 2 << 20;

#[derive(Clone, Copy, Debug)]
enum Sort {
    Allowed,
    Refused,
    Git,
    Asked,
    Denied,
    Guarded,
    Exec,
}

#[derive(Default)]
pub struct Log {
    pub run: String,
    /// In the state directory, and the one of `--events`.
    streams: [Option<Stream>; 2],
    spent: [usize; 7],
    /// Hashes of the events in the second halves.
    seen: (RandomState, HashSet<u64>),
    is_over_requests: bool,
}

struct Stream {
    file: File,
    /// What a slow reader has yet to take.
    pending: Vec<u8>,
}

pub fn now() -> String {
    humantime::format_rfc3339_millis(SystemTime::now()).to_string()
}

impl Log {
    pub fn keep_in(&mut self, file: File) {
        self.streams[0] = Some(Stream { file, pending: Vec::new() });
    }

    /// Its description must be ours alone.
    pub fn also_in(&mut self, file: File) {
        let _ = fcntl(&file, FcntlArg::F_SETFL(OFlag::O_APPEND | OFlag::O_NONBLOCK));
        self.streams[1] = Some(Stream { file, pending: Vec::new() });
    }

    pub fn add(&mut self, event: &Event) {
        let is_repeat = matches!(event, Event::Network(Traffic::OverLimit { .. }))
            && std::mem::replace(&mut self.is_over_requests, true);
        if !is_repeat && self.streams.iter().any(Option::is_some) {
            kind(event).into_iter().for_each(|kind| self.write(kind));
        }
    }

    pub fn write(&mut self, kind: Kind) {
        let Some(sort) = sort(&kind) else { return self.put(&self.line(kind)) };
        let (spent, hash) = (self.spent[sort as usize], self.seen.0.hash_one(format!("{kind:?}")));
        if spent >= ROOM_BYTES || spent >= ROOM_BYTES / 2 && !self.seen.1.insert(hash) {
            return;
        }
        let line = self.line(kind);
        self.put(&line);
        self.spent[sort as usize] += line.len();
        for (mark, what) in [(ROOM_BYTES / 2, "repeats are"), (ROOM_BYTES, "the rest is")] {
            if (spent + 1..=spent + line.len()).contains(&mark) {
                let message = format!("{sort:?} events have taken {mark} bytes, so {what} left out").to_lowercase();
                self.write(Kind::Limit { resource: "events".into(), message });
            }
        }
    }

    pub fn line(&self, kind: Kind) -> String {
        let event = log::Event { version: 1, time: now(), run: self.run.clone(), kind };
        serde_json::to_string(&event).unwrap_or_default() + "\n"
    }

    /// True while a reader lags.
    pub fn flush(&mut self) -> bool {
        for Stream { file, pending } in self.streams.iter_mut().flatten().filter(|it| !it.pending.is_empty()) {
            match file.write(pending) {
                Ok(count) => drop(pending.drain(..count)),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                Err(_) => pending.clear(),
            }
        }
        self.streams.iter().flatten().any(|stream| !stream.pending.is_empty())
    }

    /// Waits for a reader that lags. False if `--events` was never opened.
    pub fn finish(&mut self) -> bool {
        let finish = |Stream { file, pending }: &mut Stream| {
            let _ = (fcntl(&*file, FcntlArg::F_SETFL(OFlag::O_APPEND)), file.write_all(pending));
        };
        self.streams[1].as_mut().map(finish).is_some()
    }

    fn put(&mut self, line: &str) {
        self.streams.iter_mut().flatten().for_each(|stream| stream.pending.extend(line.bytes()));
        self.flush();
    }
}

/// Unset for what happens only a few times.
fn sort(kind: &Kind) -> Option<Sort> {
    match kind {
        Kind::Connection { allowed, .. } | Kind::Request { allowed, .. } => {
            Some(if *allowed { Sort::Allowed } else { Sort::Refused })
        }
        Kind::Git { allowed, .. } => Some(if *allowed { Sort::Git } else { Sort::Refused }),
        Kind::Asked { .. } => Some(Sort::Asked),
        Kind::Denied { .. } => Some(Sort::Denied),
        Kind::Guarded { .. } => Some(Sort::Guarded),
        Kind::Exec { .. } | Kind::Updated { .. } => Some(Sort::Exec),
        Kind::Started { .. } | Kind::Limit { .. } | Kind::Ended { .. } => None,
    }
}

fn kind(event: &Event) -> Option<Kind> {
    let limit = |resource: &str| Some(Kind::Limit { resource: resource.into(), message: summary::line(event)? });
    match event.clone() {
        Event::Network(traffic) => of_traffic(traffic),
        Event::JustDenied { denial: Denial { path, access, rule, fix }, .. } => {
            Some(Kind::Denied { path, access, rule, fix })
        }
        Event::Git(GitUse { action, remote, refs, refusal }) => {
            Some(Kind::Git { action, remote, refs, allowed: refusal.is_none(), reason: refusal })
        }
        Event::Asked { flags, why } => Some(Kind::Asked { flags, why }),
        Event::Updated { flags } => Some(Kind::Updated { flags }),
        Event::Exec { program } => Some(Kind::Exec { program }),
        Event::Guarded(finding) => Some(Kind::Guarded { path: finding.path().into(), message: summary::line(event)? }),
        Event::Limit(Limit::KilledOverMemory { .. }) => limit("memory"),
        Event::Limit(Limit::ForkRefused { .. } | Limit::KilledOverTasks { .. }) => limit("pids"),
        Event::Ended { ending: Ending::TimedOut(_), .. } => limit("timeout"),
        _ => None,
    }
}

fn of_traffic(traffic: Traffic) -> Option<Kind> {
    let message = hosts::line(&traffic);
    Some(match traffic {
        Traffic::Allowed { target } => {
            Kind::Connection { host: target.host.bare(), port: target.port, allowed: true, reason: None }
        }
        Traffic::Refused { target, reason, .. } => {
            Kind::Connection { host: target.host.bare(), port: target.port, allowed: false, reason: Some(reason) }
        }
        Traffic::Request { target, method, path, is_allowed } => {
            Kind::Request { host: target.host.bare(), port: target.port, allowed: is_allowed, method, path }
        }
        Traffic::OverLimit { .. } => Kind::Limit { resource: "requests".into(), message: message? },
        _ => return None,
    })
}
