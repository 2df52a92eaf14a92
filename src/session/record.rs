//! The one sink of a run. It folds events into the report and the closing summary, and logs them.

use std::ffi::OsString;

use super::control::asks::Asks;
use super::hosts::Hosts;
use super::log::{self, Log};
use super::stderr::note;
use super::summary::{self, Summary, Topic};
use crate::error::{Error, ErrorKind};
use crate::events::{Collection, Ending, Event, Guarded, Limit, Sink, Traffic, WorkspaceCopy};
use crate::plan::network::{Network, Target};
use crate::policy::Change;
use crate::report::{EXIT_REFUSED, Outcome, Probe, Report};
use crate::state::runs::{Entry, Port};
use crate::sys::random;
use crate::text::shown;

/// The command chooses how many files it has quarantined, and the runner's memory has no limit.
pub const MOST_LISTED: usize = 10_000;
const EXIT_TIMEOUT: u8 = 124;
const EXIT_NOT_EXECUTABLE: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;
const EXIT_KILLED: u8 = 128 + libc::SIGKILL as u8;

#[derive(Default)]
pub struct Record {
    pub report: Report,
    pub summary: Summary,
    pub log: Log,
    /// Unset for a run that is not listed.
    pub entry: Option<Entry>,
    /// What follows a subcommand to name this run.
    pub address: Option<String>,
    pub asks: Asks,
    pub ports: Vec<Port>,
    hosts: Hosts,
}

impl Record {
    pub fn new(command: &[OsString]) -> Self {
        // It only has to differ from the user's other runs.
        let number = random::number().unwrap_or_else(|_| std::process::id().into());
        let (id, command) = (format!("{:012x}", number & 0xffff_ffff_ffff), command.iter().map(shown).collect());
        let report =
            Report { version: 1, id, started: log::now(), command, exit_code: EXIT_REFUSED, ..Report::default() };
        let mut record = Self { report, ..Self::default() };
        record.log.run.clone_from(&record.report.id);
        record
    }

    /// For a hint: how the user gives this run a subcommand.
    pub fn command(&self, subcommand: &str) -> Option<String> {
        self.address.as_ref().map(|address| format!("sandbox-run {subcommand} {address}"))
    }

    /// Lists the published ports. Gives a line for each new one that the kernel has chosen.
    pub fn publish(&mut self, ports: impl Iterator<Item = (u16, u16)>, network: &Network) -> Vec<String> {
        let ports: Vec<_> = ports.map(|(outer, inner)| Port { outer, inner }).collect();
        let is_news =
            |port: &&Port| !self.ports.contains(port) && network.publish.iter().all(|it| it.outer != port.outer);
        let line = |Port { outer, inner }: &Port| format!("port {inner} is published at 127.0.0.1:{outer}");
        let lines = ports.iter().filter(is_news).map(line).collect();
        if let Some(entry) = self.entry.as_mut().filter(|entry| entry.run.ports != ports) {
            entry.run.ports.clone_from(&ports);
            // Without room on the disk, `ps` shows the old ones.
            let _ = entry.write();
        }
        self.ports = ports;
        lines
    }

    /// Counts a refusal, and keeps it for `approve` if a flag would lift it.
    fn remember(&mut self, event: &Event) {
        let without_hint = |reason: &str| reason.split("; to allow it").next().unwrap_or_default().to_owned();
        let (change, why) = match event {
            Event::Network(Traffic::Refused { is_telemetry: false, entry, reason, .. }) => {
                (entry.as_ref().map(allowing), without_hint(reason))
            }
            Event::Network(Traffic::RequestRefused { reason, rule, .. }) => (
                rule.clone().map(|rule| Change { allow_request: vec![rule], ..Change::default() }),
                without_hint(reason),
            ),
            Event::JustDenied { denial, grant } => {
                let granting = |(path, write): &(String, bool)| match write {
                    true => Change { allow_write: vec![path.clone()], ..Change::default() },
                    false => Change { allow_read: vec![path.clone()], ..Change::default() },
                };
                (grant.as_ref().map(granting), format!("it could not {} {}", denial.access, denial.path))
            }
            _ => return,
        };
        self.entry.iter_mut().for_each(Entry::count_refusal);
        if let Some(change) = change {
            self.asks.add_refusal(change, why);
        }
    }

    /// Runs once the gateway has ended.
    pub fn sum_up_hosts(&mut self) {
        self.report.network = self.hosts.uses();
        self.report.hosted_tools = self.hosts.hosted_tools.iter().cloned().collect();
        self.hosts.lines().into_iter().for_each(|line| self.summary.add_line(Topic::Network, line));
    }
}

impl Sink for Record {
    fn emit(&mut self, event: Event) {
        self.log.add(&event);
        self.remember(&event);
        match event {
            Event::Network(traffic) => return self.hosts.add(traffic),
            // The user should know these at once.
            Event::Limit(Limit::Sampled { .. }) | Event::GatewayLost { .. } | Event::SecretMissing { .. } => {
                summary::line(&event).into_iter().for_each(note)
            }
            _ => self.summary.add(&event),
        }
        fold(&mut self.report, event);
    }
}

fn allowing(target: &Target) -> Change {
    match target.port {
        port if port != 0 && target.host.is_localhost() => {
            Change { host_port: vec![port.to_string()], ..Change::default() }
        }
        port if port != 0 && !target.is_web() => Change { allow_host: vec![target.to_string()], ..Change::default() },
        _ => Change { allow_host: vec![target.host.to_string()], ..Change::default() },
    }
}

pub fn exit_code(error: &Error) -> u8 {
    match error.kind() {
        ErrorKind::CommandNotFound => EXIT_NOT_FOUND,
        ErrorKind::CommandNotExecutable => EXIT_NOT_EXECUTABLE,
        ErrorKind::NamespacesRefused | ErrorKind::Other => EXIT_REFUSED,
    }
}

fn fold(report: &mut Report, event: Event) {
    match event {
        Event::Planned { engine, role, digest } => {
            (report.engine, report.role, report.policy_digest) = (Some(engine), role, digest);
        }
        Event::Exposed { path } => report.probes = vec![Probe { path, hidden: false }],
        Event::Started { layers, hidden } => {
            report.layers = layers;
            report.probes = hidden.into_iter().map(|path| Probe { path, hidden: true }).collect();
        }
        Event::Guarded(
            Guarded::Quarantined { path, .. } | Guarded::NotQuarantined { path, .. } | Guarded::Commented { path },
        ) => {
            report.quarantined.extend((report.quarantined.len() < MOST_LISTED).then_some(path));
        }
        Event::Guarded(Guarded::Held { path, .. }) => {
            report.held.extend((report.held.len() < MOST_LISTED).then_some(path))
        }
        Event::Denied { denial, .. } => report.denials.extend((report.denials.len() < MOST_LISTED).then_some(denial)),
        Event::Limit(event) => fold_limit(report, event),
        Event::Ended { ending, usage } => {
            report.usage = usage;
            (report.outcome, report.exit_code) = match ending {
                Ending::Exited(code) => (Outcome::Exited, code),
                Ending::Signaled(signal) => (Outcome::Signaled, 128 + signal),
                Ending::TimedOut(_) => (Outcome::Timeout, EXIT_TIMEOUT),
            };
        }
        Event::Copy(WorkspaceCopy::Kept { id }) => report.copy = Some(id),
        Event::Copy(WorkspaceCopy::Changed { id, paths, .. }) => (report.copy, report.changed) = (Some(id), paths),
        Event::Collection(Collection::Collected { path }) => report.collected.push(path),
        Event::Failed { error } => {
            let error = Error(error);
            report.error = Some(error.to_string());
            report.exit_code = exit_code(&error);
        }
        Event::Network(_) | Event::GatewayLost { .. } | Event::SecretMissing { .. } | Event::JustDenied { .. } => {}
        Event::Git(_) | Event::Asked { .. } | Event::Updated { .. } | Event::Exec { .. } => {}
        Event::Guarded(_)
        | Event::Mask(_)
        | Event::Untraced(_)
        | Event::Role(_)
        | Event::Copy(WorkspaceCopy::Lacks { .. })
        | Event::Collection(_) => {}
    }
}

fn fold_limit(report: &mut Report, event: Limit) {
    match event {
        Limit::Held { resource, method } => drop(report.layers.limits.insert(resource, method)),
        Limit::Measured { usage } => {
            report.usage.cpu_ms = report.usage.cpu_ms.max(usage.cpu_ms);
            report.usage.peak_memory_bytes = report.usage.peak_memory_bytes.max(usage.peak_memory_bytes);
        }
        Limit::KilledOverTasks { .. } => (report.outcome, report.exit_code) = (Outcome::Signaled, EXIT_KILLED),
        Limit::KilledOverMemory { .. } => (report.outcome, report.exit_code) = (Outcome::Memory, EXIT_KILLED),
        Limit::KilledUnsampled { .. } => {
            (report.exit_code, report.error) = (EXIT_REFUSED, summary::line(&Event::Limit(event)));
        }
        Limit::Sampled { .. } | Limit::ForkRefused { .. } => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_events_from_another_process_is_counted_and_not_kept() {
        let mut record = Record::new(&[]);
        for index in 0..MOST_LISTED + 5 {
            let event = Event::Guarded(Guarded::NotQuarantined { path: index.to_string(), cause: "busy".into() });
            record.emit(serde_json::from_slice(&serde_json::to_vec(&event).unwrap()).unwrap());
        }
        let lines: Vec<_> = record.summary.lines().collect();
        assert_eq!((record.report.quarantined.len(), lines.len()), (MOST_LISTED, MOST_LISTED + 1));
        assert_eq!(lines[MOST_LISTED], "and 5 more");
    }
}
