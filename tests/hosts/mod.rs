//! Limits, tracing, the report, and hosts that refuse a sandbox.

mod doctor;
mod guest;
mod learn;
mod loads;
mod refusals;
mod report;
mod sampling;
mod trace;

use serde_json::Value;

use crate::support::{Host, Run, Running, is_root};

/// With this done, the binary finds no cgroup to use, whatever the machine has.
const HIDE_CGROUPS: &str = "mount -t tmpfs none /sys/fs/cgroup";
const OWN_USER_NAMESPACE: &str = "--user --map-current-user --keep-caps";

fn spawn_unshared(host: &Host, namespaces: &str, setup: &str, arguments: &str) -> Running {
    let script = format!("{HIDE_CGROUPS}; {setup}; exec setpriv --ambient-caps -all --inh-caps -all \"$@\"");
    host.spawn_shell(&format!("exec unshare {namespaces} --mount sh -ec '{script}' sh \"$SR\" {arguments}"))
}

/// Every run with a limit goes through here or `run_after`, so that no test touches the machine's cgroups.
fn spawn_sampled(host: &Host, arguments: &str) -> Running {
    spawn_unshared(host, if is_root() { "" } else { OWN_USER_NAMESPACE }, "true", arguments)
}

pub fn run_sampled(host: &Host, arguments: &str) -> Run {
    spawn_sampled(host, arguments).wait()
}

/// Runs the binary after `setup` has changed user and mount namespaces that are its own.
fn run_after(host: &Host, setup: &str, arguments: &str) -> Run {
    spawn_unshared(host, OWN_USER_NAMESPACE, setup, arguments).wait()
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
