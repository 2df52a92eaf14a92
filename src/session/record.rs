//! The one sink of a run. It folds events into the report and the closing summary.

use super::hosts::Hosts;
use super::stderr::note;
use super::summary::{self, Summary, Topic};
use crate::error::{Error, ErrorKind};
use crate::events::{Collection, Ending, Event, Guarded, Limit, Sink, WorkspaceCopy};
use crate::report::{EXIT_REFUSED, Outcome, Probe, Report};

/// The command chooses how many files it has quarantined, and the runner's memory has no limit.
pub const MOST_LISTED: usize = 10_000;
const EXIT_TIMEOUT: u8 = 124;
const EXIT_NOT_EXECUTABLE: u8 = 126;
const EXIT_NOT_FOUND: u8 = 127;
const EXIT_KILLED: u8 = 128 + libc::SIGKILL as u8;

pub struct Record {
    pub report: Report,
    pub summary: Summary,
    hosts: Hosts,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            report: Report { version: 1, exit_code: EXIT_REFUSED, ..Report::default() },
            summary: Summary::default(),
            hosts: Hosts::default(),
        }
    }
}

impl Record {
    /// Runs once the gateway has ended.
    pub fn sum_up_hosts(&mut self) {
        self.report.network = self.hosts.uses();
        self.hosts.lines().into_iter().for_each(|line| self.summary.add_line(Topic::Network, line));
    }
}

impl Sink for Record {
    fn emit(&mut self, event: Event) {
        match event {
            Event::Network(traffic) => return self.hosts.add(traffic),
            // The user should know these at once.
            Event::Limit(Limit::Sampled { .. }) | Event::GatewayLost { .. } => {
                summary::line(&event).into_iter().for_each(note)
            }
            _ => self.summary.add(&event),
        }
        fold(&mut self.report, event);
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
            report.exit_code = match error.kind() {
                ErrorKind::CommandNotFound => EXIT_NOT_FOUND,
                ErrorKind::CommandNotExecutable => EXIT_NOT_EXECUTABLE,
                ErrorKind::NamespacesRefused | ErrorKind::Other => EXIT_REFUSED,
            };
        }
        Event::Network(_) | Event::GatewayLost { .. } => {}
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
        let mut record = Record::default();
        for index in 0..MOST_LISTED + 5 {
            let event = Event::Guarded(Guarded::NotQuarantined { path: index.to_string(), cause: "busy".into() });
            record.emit(serde_json::from_slice(&serde_json::to_vec(&event).unwrap()).unwrap());
        }
        let lines: Vec<_> = record.summary.lines().collect();
        assert_eq!((record.report.quarantined.len(), lines.len()), (MOST_LISTED, MOST_LISTED + 1));
        assert_eq!(lines[MOST_LISTED], "and 5 more");
    }
}
