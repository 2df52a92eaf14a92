//! Which hosts were asked for, and what became of each.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::plan::network::Target;
use crate::report::HostUse;
use crate::text::shown;

/// For the allowed and the refused each, so that a flood of one cannot hide the other.
const MAX_HOSTS: usize = 2000;
const MAX_SUMMARY_LINES: usize = 10;

#[derive(Default)]
pub struct Log {
    allowed: Mutex<Table>,
    refused: Mutex<Table>,
    /// What the summary says of the last request that could not be read, and so names no host.
    unreadable: Mutex<Option<String>>,
    unswapped: Mutex<Option<String>>,
}

#[derive(Default)]
struct Table {
    hosts: BTreeMap<Target, Entry>,
    /// Attempts that found the table full.
    unlisted: u64,
}

#[derive(Default)]
struct Entry {
    connections: u64,
    /// What the summary says of it.
    trouble: Option<String>,
}

impl Table {
    fn note(&mut self, target: &Target, connections: u64, trouble: Option<String>) {
        if self.hosts.len() >= MAX_HOSTS && !self.hosts.contains_key(target) {
            self.unlisted += connections;
            return;
        }
        let entry = self.hosts.entry(target.clone()).or_default();
        *entry = Entry { connections: entry.connections + connections, trouble };
    }
}

impl Log {
    /// Also forgets an earlier failure.
    pub fn allowed(&self, target: &Target) {
        tracing::debug!("allowed {target}");
        self.allowed.lock().unwrap().note(target, 1, None);
    }

    /// An allowed host could not be reached, or was not trusted.
    pub fn failed(&self, target: &Target, reason: &str) {
        let line = format!("could not reach {target}: {}", shown(reason));
        tracing::debug!("{line}");
        self.allowed.lock().unwrap().note(target, 0, Some(line));
    }

    /// Port 0 stands for a lookup. With no `reason`, the summary leaves it out.
    pub fn refused(&self, target: &Target, reason: Option<String>) {
        let what = if target.port == 0 { target.host.to_string() } else { target.to_string() };
        tracing::debug!("refused {what}");
        self.refused.lock().unwrap().note(target, 1, reason.map(|reason| format!("refused {what}: {reason}")));
    }

    pub fn unreadable(&self, reason: &str) {
        let line = format!("refused an HTTP request that cannot be read: {reason}");
        tracing::debug!("{line}");
        *self.unreadable.lock().unwrap() = Some(line);
    }

    pub fn unswapped(&self, target: &Target, reason: &str) {
        *self.unswapped.lock().unwrap() = Some(format!("a placeholder was not swapped for {target}: {reason}"));
    }

    pub fn uses(&self) -> Vec<HostUse> {
        let mut uses = Vec::new();
        for (table, allowed) in [(&self.allowed, true), (&self.refused, false)] {
            uses.extend(table.lock().unwrap().hosts.iter().map(|(Target { host, port }, entry)| HostUse {
                host: host.bare(),
                port: *port,
                allowed,
                connections: entry.connections,
            }));
        }
        uses
    }

    pub fn summary(&self) -> Vec<String> {
        let (allowed, refused) = (self.allowed.lock().unwrap(), self.refused.lock().unwrap());
        // A refused connection says all that the refused lookup of its name would.
        let is_repeat = |target: &Target| {
            target.port == 0 && refused.hosts.range(target..).nth(1).is_some_and(|(next, _)| next.host == target.host)
        };
        let entries = refused.hosts.iter().filter(|(target, _)| !is_repeat(target)).chain(&allowed.hosts);
        let mut troubles = entries
            .filter_map(|(_, entry)| entry.trouble.clone())
            .chain([&self.unreadable, &self.unswapped].into_iter().flat_map(|line| line.lock().unwrap().clone()));
        let mut lines: Vec<_> = troubles.by_ref().take(MAX_SUMMARY_LINES).collect();
        if let more @ 1.. = troubles.count() {
            lines.push(format!("and {more} more; --report FILE lists the hosts"));
        }
        if let unlisted @ 1.. = allowed.unlisted + refused.unlisted {
            lines.push(format!("{unlisted} attempts went unrecorded, past the first {MAX_HOSTS} hosts"));
        }
        lines
    }
}
