//! Shell scripts, inside the sandbox and outside.

use super::{Host, Run, Running};

/// Shell scripts that need no quoting, and stop at their first error.
pub trait Scripts {
    fn start_inside(&self, flags: &str, script: &str) -> Running;
    fn outside(&self, script: &str) -> Run;

    fn inside(&self, flags: &str, script: &str) -> Run {
        self.start_inside(flags, script).wait()
    }
}

impl Scripts for Host {
    fn start_inside(&self, flags: &str, script: &str) -> Running {
        self.spawn(&format!("{flags} -- sh -ec {}", word(script)))
    }

    #[track_caller]
    fn outside(&self, script: &str) -> Run {
        let run = self.shell(&format!("set -e\n{script}"));
        run.succeeds();
        run
    }
}

/// `text` as one shell word.
pub fn word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}
