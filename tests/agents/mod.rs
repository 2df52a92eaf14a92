//! Agents and roles.
//!
//! A test that needs no real CLI runs a shell under an agent's profile, with `--agent NAME`.

mod arguments;
mod check;
mod config;
mod drivers;
mod editors;
mod engines;
mod headless;
mod home;
mod input;
mod lasting;
mod logins;
pub mod mock;
mod more_agents;
mod named;
mod profiles;
mod project_files;
mod refresh;
mod roles;
mod same;
pub mod screens;
mod secrets;
mod servers;
mod upkeep;

use serde_json::Value;

use crate::support::{Host, Run};

const ROLES: &str = "home/.local/state/sandbox-run/roles";

/// Prints each place in reach that holds a real key or token. All of those start with `real-`.
pub const FIND_SECRETS: &str = r#"grep -rlsaE -D skip 'real-(key|access|refresh|id)' \
    /proc/[0-9]*/environ /proc/[0-9]*/cmdline "$HOME" /run /dev/shm /var/tmp /tmp ."#;

/// Runs a script in a sandbox. It needs no quoting.
fn sh(host: &Host, flags: &str, script: &str) -> Run {
    host.run(&sh_arguments(flags, script))
}

fn sh_arguments(flags: &str, script: &str) -> String {
    format!("{flags} -- sh -c '{}'", script.replace('\'', r"'\''"))
}

/// Lets a script wait for the test: it makes `work/NAME.ready`, and goes on once `work/go` exists.
fn pause(name: &str) -> String {
    format!("touch {name}.ready; until test -e go; do sleep 0.05; done")
}

/// The same for one of many runs, whose polling would starve those that are still starting.
fn pause_in_a_crowd(number: usize) -> String {
    pause(&number.to_string()).replace("0.05", "1")
}

fn json_file(host: &Host, relative: &str) -> Value {
    serde_json::from_str(&host.read(relative)).unwrap()
}
