//! A made-up host to run the real binary on.
#![allow(dead_code)]

mod failing;
mod loopback;
mod mounts;
mod netns;
mod requirements;
mod run;
mod scripts;
mod shell;

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

#[allow(unused_imports)]
pub use failing::{Fault, RENAMES, failing_calls, failing_when};
#[allow(unused_imports)]
pub use mounts::OWN_USER_NAMESPACE;
#[allow(unused_imports)]
pub use netns::{add_hosts, enter_private_network, in_private_network};
pub use run::{Run, Running};
#[allow(unused_imports)]
pub use scripts::{Scripts, word};
pub use shell::watched;

const ENGINE_VARIABLE: &str = "SANDBOX_RUN_TEST_ENGINE";
const BASELINE_VARIABLE: &str = "SANDBOX_RUN_BASELINE";

/// The content of every made-up secret.
pub const CANARY: &str = "canary-7f3a9c";

const PATH: &str = "/usr/local/bin:/usr/bin:/bin";

pub fn binary() -> PathBuf {
    std::env::var_os("SANDBOX_RUN_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_sandbox-run").into(), PathBuf::from)
}

/// Where `scripts/install-test-tools` puts the agent CLIs and other peers.
pub fn tools_dir() -> PathBuf {
    std::env::var_os("SANDBOX_RUN_TOOLS").map_or_else(|| "/opt/sandbox-run-tools".into(), PathBuf::from)
}

/// The engine that the made-up user has chosen, for running tests again under another.
pub fn other_engine() -> Option<String> {
    std::env::var(ENGINE_VARIABLE).ok()
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// For the benchmarks: an earlier build, to measure in the same rounds.
pub fn baseline() -> Option<PathBuf> {
    std::env::var_os(BASELINE_VARIABLE).map(PathBuf::from)
}

/// For the benchmarks.
pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Waits until `condition` holds, and fails the test if it never does.
#[track_caller]
pub fn eventually(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A temporary directory with `home/` and `work/` in it. Commands start in `work/`, with a cleared environment.
/// Relative paths given to its methods start at the directory itself.
pub struct Host {
    root: tempfile::TempDir,
    cwd: PathBuf,
    env: Vec<(String, std::ffi::OsString)>,
}

impl Host {
    pub fn new() -> Self {
        requirements::check();
        let root = tempfile::Builder::new().prefix("sr-").tempdir().unwrap();
        let host = Self { cwd: root.path().join("work"), root, env: Vec::new() }.dir("home").dir("work");
        let home = host.path("home");
        if let Some(engine) = other_engine() {
            host.write("home/.config/sandbox-run/policy.json", format!(r#"{{ "engine": "{engine}" }}"#));
        }
        host.env("HOME", home).env("PATH", PATH).env("LANG", "C.UTF-8")
    }

    pub fn path(&self, relative: impl AsRef<Path>) -> PathBuf {
        self.root.path().join(relative)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    pub fn cwd(mut self, relative: &str) -> Self {
        self.cwd = self.path(relative);
        self.dir(relative)
    }

    pub fn dir(self, relative: &str) -> Self {
        fs::create_dir_all(self.path(relative)).unwrap();
        self
    }

    pub fn file(self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) -> Self {
        self.write(relative, content);
        self
    }

    pub fn executable(self, relative: &str, content: &str) -> Self {
        self.write(relative, content);
        fs::set_permissions(self.path(relative), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub fn link(self, relative: &str, text: impl AsRef<Path>) -> Self {
        std::os::unix::fs::symlink(text, self.with_parents(relative)).unwrap();
        self
    }

    /// Makes `work/` a repository with one commit that holds what is there, and gives the user a git identity.
    pub fn repository(self) -> Self {
        self.write("home/.gitconfig", "[user]\nname = Test User\nemail = test@example.com\n");
        self.shell("git init -q -b main && git add -A && git commit -q --allow-empty -m first").succeeds();
        self
    }

    pub fn write(&self, relative: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        fs::write(self.with_parents(relative), content).unwrap();
    }

    #[track_caller]
    pub fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap_or_else(|error| panic!("cannot read {relative}: {error}"))
    }

    pub fn has(&self, relative: &str) -> bool {
        self.path(relative).symlink_metadata().is_ok()
    }

    pub fn wait_for(&self, relative: &str) {
        eventually(relative, || self.has(relative));
    }

    /// `program`, set up to run on this host, outside any sandbox.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(self.env.iter().cloned()).current_dir(&self.cwd).stdin(Stdio::null());
        command
    }

    /// Runs a shell script outside any sandbox. `$SR` is the binary and `$ROOT` is the temporary directory.
    pub fn shell(&self, script: &str) -> Run {
        self.spawn_shell(script).wait()
    }

    /// Runs the binary. The shell splits `arguments`, so quotes, `~` and redirections work as typed.
    pub fn run(&self, arguments: &str) -> Run {
        self.spawn(arguments).wait()
    }

    pub fn spawn(&self, arguments: &str) -> Running {
        self.spawn_shell(&format!("exec \"$SR\" {arguments}"))
    }

    pub fn spawn_shell(&self, script: &str) -> Running {
        let [shell, arguments @ ..] = shell::watched_words(script);
        Running::start_shell(self.command(shell).args(arguments).env("SR", binary()).env("ROOT", self.root.path()))
    }

    fn with_parents(&self, relative: impl AsRef<Path>) -> PathBuf {
        let path = self.path(relative);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}
