//! What every sandbox holds: files, environment, processes, system calls and the terminal.

mod command_line;
mod engines;
mod environment;
mod facilities;
mod files;
mod host_changes;
mod late_masks;
mod layers;
mod library;
mod links;
mod model;
mod overlaps;
mod process;
mod questions;
mod root;
mod routes;
mod scale;
mod seals;
mod sockets;
mod stores;
mod system_calls;
mod terminal;

use crate::support::{CANARY, Host, Run};

/// The ways to build a sandbox with mounts. Each has to hide what the others hide.
const MOUNTING: [&str; 3] = ["--engine namespaces", "--engine mounts", "--nested"];

/// `probe` prints the canary under the flags `open`, and starts but fails under `guarded`.
#[track_caller]
fn assert_hidden(host: &Host, open: &str, guarded: &str, probe: &str) {
    host.run(&format!("{open} -- {probe}")).succeeds().prints(CANARY);
    host.run(&format!("{guarded} -- {probe}")).fails().never_prints(CANARY);
}

/// `probe` starts but fails under the flags `guarded`, and then succeeds under `open`.
#[track_caller]
fn assert_stopped(host: &Host, open: &str, guarded: &str, probe: &str) {
    host.run(&format!("{guarded} -- {probe}")).fails();
    host.run(&format!("{open} -- {probe}")).succeeds();
}

/// Runs `change` on the host while the sandbox waits, and then `probe` inside.
fn after_host_change(host: &Host, flags: &str, change: &str, probe: &str) -> Run {
    host.shell("rm -f waiting changed").succeeds();
    host.write("work/probe", format!(": > waiting; until [ -e changed ]; do sleep 0.02; done; {probe}"));
    let running = host.spawn(&format!("{flags} -- sh probe"));
    host.wait_for("work/waiting");
    host.shell(&format!("set -e; {change}; : > changed")).succeeds();
    running.wait()
}

/// This kernel's Landlock ABI, as a run reports it.
fn landlock_abi() -> u64 {
    Host::new().run("explain --json").json()["layers"]["landlockAbi"].as_u64().unwrap()
}

/// Runs `script` where the made-up host is at `/mnt`, outside every private directory, and `home/` is the passwd home.
fn outside_tmp(host: &Host, script: &str) -> Run {
    host.write("passwd", format!("user:x:{}:0::/mnt/home:/bin/sh\n", nix::unistd::geteuid()));
    let setup = "mount --bind $ROOT /mnt; mount --bind /mnt/passwd /etc/passwd";
    host.spawn_with_mounts(setup, &format!("cd /mnt/work; HOME=/mnt/home; {script}")).wait()
}
