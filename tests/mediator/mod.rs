//! `--engine landlock`, whose supervisor makes the calls that Landlock cannot judge.

mod metadata;
mod sockets;
mod uses;

use crate::support::{Host, Run};

const ENGINE: &str = "-q --engine landlock";

/// Runs a Python program outside, and gives what it printed there and what it does inside.
fn outside_and_inside(host: &Host, flags: &str, program: &str) -> (String, Run) {
    host.write("work/probe.py", program);
    let outside = host.shell("python3 -S probe.py").succeeds().stdout.clone();
    (outside, host.run(&format!("{ENGINE} {flags} -- python3 -S probe.py")))
}
