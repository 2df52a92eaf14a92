//! A run in which nothing happens does not wake, and its guards still hear of the next change.

use std::io::Write;
use std::time::Duration;

use crate::support::{Host, Running, eventually};

/// A shell that waits for lines to run.
struct Idle {
    run: Running,
    orders: std::fs::File,
}

impl Idle {
    fn start(host: &Host) -> Self {
        host.shell("mkfifo ../orders").succeeds();
        let run = host.spawn("-- sh <../orders");
        let mut orders = std::fs::File::options().write(true).open(host.path("orders")).unwrap();
        writeln!(orders, ": >started").unwrap();
        host.wait_for("work/started");
        Self { run, orders }
    }

    /// For longer than lies between two looks of a run that is busy.
    fn wait_until_asleep(&self) {
        eventually("no process of the run wakes", || {
            let before = self.run.wake_ups();
            std::thread::sleep(Duration::from_millis(700));
            self.run.wake_ups() == before
        });
    }

    fn once_asleep(&mut self, line: &str) {
        self.wait_until_asleep();
        writeln!(self.orders, "{line}").unwrap();
    }
}

fn project() -> Host {
    Host::new().file("work/.claude/settings.json", "{}").file("work/.claude/notes", "old").repository()
}

#[test]
fn a_sleeping_run_sets_aside_what_appears() {
    for (directory, file) in [(".", ".mcp.json"), (".vscode", "tasks.json"), (".git/modules/a/b", "config")] {
        let host = project();
        let mut idle = Idle::start(&host);
        host.shell(&format!("mkdir -p {directory}/objects")).succeeds();
        // None of these calls waits for init.
        let head = if file == "config" { "ln -P ../../../HEAD HEAD; cp HEAD commondir;" } else { "" };
        idle.once_asleep(&format!("cd {directory}; printf '[core]\\nfsmonitor = x\\n' >{file}; {head}"));
        host.wait_for(&format!("work/{directory}/{file}.quarantined"));
    }
}

#[test]
fn a_sleeping_run_keeps_its_shadows_in_step() {
    let host = project();
    let mut idle = Idle::start(&host);
    idle.once_asleep("echo new >.claude/notes");
    eventually("the host has the new notes", || host.read("work/.claude/notes") == "new\n");
    for file in [".claude/settings.json", ".git/config"] {
        idle.wait_until_asleep();
        host.shell(&format!("echo '# edited' >>{file}")).succeeds();
        writeln!(idle.orders, "{}; : >seen", super::until(&format!("grep -q edited {file}"))).unwrap();
        eventually("the edit shows inside", || std::fs::remove_file(host.path("work/seen")).is_ok());
    }
}

#[test]
fn a_sleeping_run_records_a_ref_that_moves() {
    let host = project();
    let commit = host.shell("mkdir .git/refs/heads/deep; git commit-tree -m other HEAD^{tree}").stdout;
    let mut idle = Idle::start(&host);
    idle.once_asleep(&format!("echo {} >.git/refs/heads/deep/branch", commit.trim()));
    host.wait_for("home/.local/state/sandbox-run/guarded");
}
