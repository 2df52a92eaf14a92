//! Which hosts were asked for, and what became of each: the fold of the gateway's events.

use std::collections::{BTreeMap, BTreeSet};

use crate::events::Traffic;
use crate::plan::network::Target;
use crate::report::HostUse;
use crate::text::listed;

/// For the allowed and the refused each, so that a flood of one cannot hide the other.
const MAX_HOSTS: usize = 2000;
const MAX_SUMMARY_LINES: usize = 10;

#[derive(Default)]
pub struct Hosts {
    allowed: BTreeMap<Target, Attempts>,
    refused: BTreeMap<Target, Attempts>,
    /// Attempts that found their table full.
    unlisted: u64,
    /// The summary has a line for the last of each.
    unreadable: Option<String>,
    unswapped: Option<String>,
    over_limit: Option<String>,
    /// The lines for refused requests.
    requests: BTreeSet<String>,
    pub hosted_tools: BTreeSet<String>,
}

#[derive(Default)]
struct Attempts {
    count: u64,
    /// What the summary says of the last one.
    trouble: Option<String>,
}

impl Hosts {
    pub fn add(&mut self, event: Traffic) {
        let line = line(&event);
        let (table, target, count) = match event {
            Traffic::Allowed { target } => (&mut self.allowed, target, 1),
            Traffic::Failed { target, .. } => (&mut self.allowed, target, 0),
            Traffic::Refused { target, .. } => (&mut self.refused, target, 1),
            Traffic::Unreadable { .. } => return self.unreadable = line,
            Traffic::Unswapped { .. } => return self.unswapped = line,
            Traffic::OverLimit { .. } => return self.over_limit = line,
            Traffic::RequestRefused { .. } => {
                return self.requests.extend(line.filter(|_| self.requests.len() < MAX_HOSTS));
            }
            Traffic::HostedTool { name } => {
                return self.hosted_tools.extend((self.hosted_tools.len() < MAX_HOSTS).then_some(name));
            }
            Traffic::Request { .. } | Traffic::RulesReplaced => return,
        };
        if table.len() >= MAX_HOSTS && !table.contains_key(&target) {
            return self.unlisted += count;
        }
        let attempts = table.entry(target).or_default();
        *attempts = Attempts { count: attempts.count + count, trouble: line };
    }

    pub fn uses(&self) -> Vec<HostUse> {
        let all = self.allowed.iter().map(|row| (row, true)).chain(self.refused.iter().map(|row| (row, false)));
        let row = |((target, attempts), allowed): ((&Target, &Attempts), bool)| HostUse {
            host: target.host.bare(),
            port: target.port,
            allowed,
            connections: attempts.count,
        };
        all.map(row).collect()
    }

    pub fn lines(&self) -> Vec<String> {
        // A refused connection says all that the refused lookup of its name would.
        let is_repeat = |target: &Target| {
            target.port == 0 && self.refused.range(target..).nth(1).is_some_and(|(next, _)| next.host == target.host)
        };
        let rows = self.refused.iter().filter(|(target, _)| !is_repeat(target)).chain(&self.allowed);
        let mut troubles =
            rows.map(|(_, attempts)| &attempts.trouble).chain([&self.unreadable]).flatten().chain(&self.requests);
        let mut lines: Vec<_> = troubles.by_ref().take(MAX_SUMMARY_LINES).cloned().collect();
        if let more @ 1.. = troubles.count() {
            lines.push(format!("and {more} more; --report FILE lists the hosts"));
        }
        if self.unlisted > 0 {
            lines.push(format!("{} attempts went unrecorded, past the first {MAX_HOSTS} hosts", self.unlisted));
        }
        if !self.hosted_tools.is_empty() {
            let names = listed(&Vec::from_iter(&self.hosted_tools));
            lines.push(format!("kept from the model's provider: {names}; agent.hostedTools: true allows hosted tools"));
        }
        lines.extend(self.unswapped.iter().chain(&self.over_limit).cloned());
        lines
    }
}

pub fn line(event: &Traffic) -> Option<String> {
    Some(match event {
        Traffic::Allowed { .. } | Traffic::Refused { is_telemetry: true, .. } => return None,
        Traffic::Request { .. } | Traffic::HostedTool { .. } | Traffic::RulesReplaced => return None,
        Traffic::RequestRefused { request, reason, .. } => format!("refused {request}: {reason}"),
        Traffic::OverLimit { limit } => {
            format!("refused requests past the {limit} that may carry a key; raise that with --max-requests")
        }
        Traffic::Refused { target: Target { host, port: 0 }, reason, .. } => format!("refused {host}: {reason}"),
        Traffic::Refused { target, reason, .. } => format!("refused {target}: {reason}"),
        Traffic::Failed { target, reason } => format!("could not reach {target}: {reason}"),
        Traffic::Unreadable { reason } => format!("refused an HTTP request that cannot be read: {reason}"),
        Traffic::Unswapped { target, reason } => format!("a placeholder was not swapped for {target}: {reason}"),
    })
}
