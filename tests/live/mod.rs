//! A sandbox that is running: seeing it, changing it and entering it.

mod agent;
mod asking;
mod channel;
mod events;
mod exec;
mod files;
mod hosts;
mod model;
mod prune;
mod runs;

use serde_json::Value;

use crate::support::{Host, Run, Running, eventually, word};

/// A detached run with no command, which is stopped when this is dropped.
struct Live<'a> {
    host: &'a Host,
    id: String,
}

impl<'a> Live<'a> {
    #[track_caller]
    fn start(host: &'a Host, flags: &str) -> Self {
        Self::with(host, flags, "")
    }

    #[track_caller]
    fn with(host: &'a Host, flags: &str, command: &str) -> Self {
        let started = host.run(&format!("--detach --timeout 10m {flags} -- {command}"));
        Self { host, id: started.succeeds().stdout.trim().into() }
    }

    /// Runs a subcommand on it.
    fn run(&self, subcommand: &str, arguments: &str) -> Run {
        self.host.run(&format!("{subcommand} {} {arguments}", self.id))
    }

    fn update(&self, flags: &str) -> Run {
        self.run("update", flags)
    }

    fn spawn(&self, script: &str) -> Running {
        self.host.spawn(&format!("exec {} -- sh -ec {}", self.id, word(script)))
    }

    fn sh(&self, script: &str) -> Run {
        self.spawn(script).wait()
    }

    fn events(&self, kind: &str) -> Vec<Value> {
        of_kind(&self.run("logs", "--json").succeeds().stdout, kind)
    }

    #[track_caller]
    fn wait_for_events(&self, kind: &str, count: usize) {
        eventually(kind, || self.events(kind).len() >= count);
    }

    fn row(&self) -> Value {
        listed(self.host).into_iter().find(|run| run["id"] == *self.id).unwrap()
    }
}

impl Drop for Live<'_> {
    fn drop(&mut self) {
        let _ = self.run("stop", "").was_refused();
    }
}

fn listed(host: &Host) -> Vec<Value> {
    host.run("ps --json").succeeds().json()["runs"].as_array().unwrap().clone()
}

fn of_kind(lines: &str, kind: &str) -> Vec<Value> {
    lines
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter(|event| event["kind"] == kind)
        .collect()
}

/// A script that waits until `condition` holds.
fn until(condition: &str) -> String {
    format!("timeout 60 sh -c {}", word(&format!("until {condition}; do sleep 0.02; done")))
}
