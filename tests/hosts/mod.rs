//! Limits, tracing, the report, and hosts that refuse a sandbox.

mod containers;
mod doctor;
mod guest;
mod learn;
mod loads;
mod refusals;
mod report;
mod sampling;
mod trace;

use serde_json::Value;

use crate::support::{Host, OWN_USER_NAMESPACE, Run, Running};

/// With this done, the binary finds no cgroup to use, whatever the machine has.
const HIDE_CGROUPS: &str = "mount -t tmpfs none /sys/fs/cgroup";

/// Every run with a limit goes through here or `run_after`, so that no test touches the machine's cgroups.
fn spawn_sampled(host: &Host, arguments: &str) -> Running {
    host.spawn_with_mounts(HIDE_CGROUPS, &format!("exec $SR {arguments}"))
}

pub fn run_sampled(host: &Host, arguments: &str) -> Run {
    spawn_sampled(host, arguments).wait()
}

/// Runs the binary after `setup` has changed user and mount namespaces that are its own.
fn run_after(host: &Host, setup: &str, arguments: &str) -> Run {
    host.spawn_unshared(OWN_USER_NAMESPACE, &format!("{HIDE_CGROUPS}; {setup}"), &format!("exec $SR {arguments}"))
        .wait()
}

fn json_file(host: &Host, relative: &str) -> Value {
    serde_json::from_str(&host.read(relative)).unwrap()
}

/// What `--report ../report.json` wrote.
fn report(host: &Host) -> Value {
    json_file(host, "report.json")
}

/// The path as the binary prints it.
fn path(host: &Host, relative: &str) -> String {
    host.path(relative).to_str().unwrap().into()
}
