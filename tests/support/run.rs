//! A process that a test started, and assertions on how it ended.

use std::fs::File;
use std::io::{Read, Seek};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tempfile::NamedTempFile;

const REFUSED: i32 = 125;

/// Generous, because a real agent on a busy machine is slow. It only turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(600);

/// Killed when dropped.
pub struct Running {
    child: Child,
    line: String,
    stdout: File,
    stderr: File,
    /// Not empty once the script has seen a refusal.
    refusals: Option<NamedTempFile>,
    is_waited_for: bool,
}

impl Running {
    pub(super) fn start_shell(shell: &mut Command) -> Self {
        let refusals = NamedTempFile::new().unwrap();
        let mut running = Self::start(shell.envs([super::shell::watch(refusals.path())]));
        running.refusals = Some(refusals);
        running
    }

    pub fn start(command: &mut Command) -> Self {
        let (stdout, stderr) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        for file in [&stdout, &stderr] {
            nix::fcntl::fcntl(file, nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_APPEND)).unwrap();
        }
        // A group of its own keeps the command away from the terminal that the tests run in.
        command.process_group(0).stdout(stdout.try_clone().unwrap()).stderr(stderr.try_clone().unwrap());
        let line = format!("{:?} {:?}", command.get_program(), command.get_args().collect::<Vec<_>>());
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {line}: {error}"));
        Self { child, line, stdout, stderr, refusals: None, is_waited_for: false }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.child.id() as i32)
    }

    /// How often the threads of the process and of all below it have run so far.
    pub fn wake_ups(&self) -> u64 {
        let read = |path: std::path::PathBuf| std::fs::read_to_string(path.join("status")).unwrap_or_default();
        let field = |status: &str, name: &str| {
            status.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<u64>().ok()).unwrap_or_default()
        };
        let entries = |path: &str| std::fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        let all = Vec::from_iter(entries("/proc").map(read).map(|it| (field(&it, "PPid:"), field(&it, "Pid:"))));
        let (mut pending, mut count) = (vec![self.child.id().into()], 0);
        while let Some(pid) = pending.pop() {
            pending.extend(all.iter().filter(|(parent, _)| *parent == pid).map(|(_, child)| *child));
            let threads = entries(&format!("/proc/{pid}/task")).map(read);
            count += threads.map(|status| field(&status, "voluntary_ctxt_switches:")).sum::<u64>();
        }
        count
    }

    pub fn signal(&self, signal: Signal) {
        kill(self.pid(), signal).unwrap();
    }

    pub fn wait(mut self) -> Run {
        let start = Instant::now();
        let status = loop {
            match self.child.try_wait().unwrap() {
                Some(status) => break status,
                None if start.elapsed() > PATIENCE => panic!("{} hangs: {}", self.line, text(&mut self.stderr)),
                None => std::thread::sleep(Duration::from_millis(2)),
            }
        };
        self.is_waited_for = true;
        self.ended(status)
    }

    fn ended(&mut self, status: ExitStatus) -> Run {
        let code = status.code().unwrap_or_else(|| -status.signal().unwrap());
        let (line, stdout, stderr) = (self.line.clone(), text(&mut self.stdout), text(&mut self.stderr));
        // The tests are written for the default engine, which has no such note.
        let is_kept = |line: &&str| super::other_engine().is_none() || !line.contains(" engine is weaker: ");
        let stderr: String = stderr.split_inclusive('\n').filter(is_kept).collect();
        let script_saw_one = self.refusals.as_ref().is_some_and(|log| log.as_file().metadata().unwrap().len() > 0);
        let refusal = (code == REFUSED || script_saw_one).then(|| Refusal {
            description: format!("{line}\nexit {code}\n--- stderr\n{stderr}"),
            is_expected: AtomicBool::new(false),
        });
        Run { line, code, stdout, stderr, refusal }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        if let (Ok(status), false) = (self.child.wait(), self.is_waited_for) {
            drop(self.ended(status));
        }
    }
}

/// Fails the test when it is dropped, unless the test has said that it expects it. So no check of what a command did
/// not print, or did not change, passes because the command never ran.
struct Refusal {
    description: String,
    is_expected: AtomicBool,
}

impl Drop for Refusal {
    fn drop(&mut self) {
        assert!(
            *self.is_expected.get_mut() || std::thread::panicking(),
            "an exit status 125 that the test does not expect; if it is meant, say so with `refuses`, `exits(125)`, \
             `refuses_in_script` or `was_refused`\n{}",
            self.description
        );
    }
}

fn text(file: &mut File) -> String {
    let mut bytes = Vec::new();
    file.rewind().unwrap();
    file.read_to_end(&mut bytes).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

pub struct Run {
    line: String,
    /// The exit status, or minus the signal.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    refusal: Option<Refusal>,
}

impl Run {
    #[track_caller]
    fn check(&self, holds: bool, expected: &str) -> &Self {
        let Self { line, code, stdout, stderr, .. } = self;
        assert!(holds, "expected: {expected}\n{line}\nexit {code}\n--- stdout\n{stdout}\n--- stderr\n{stderr}");
        self
    }

    /// Whether the run, or a command of its script, exited 125. Asking says that the test deals with either answer.
    #[must_use]
    pub fn was_refused(&self) -> bool {
        self.refusal.as_ref().inspect(|refusal| refusal.is_expected.store(true, Ordering::Relaxed)).is_some()
    }

    #[track_caller]
    pub fn exits(&self, code: i32) -> &Self {
        if code == REFUSED {
            let _ = self.was_refused();
        }
        self.check(self.code == code, &format!("exit {code}"))
    }

    #[track_caller]
    pub fn succeeds(&self) -> &Self {
        self.exits(0)
    }

    /// The command started, and then failed by itself.
    #[track_caller]
    pub fn fails(&self) -> &Self {
        self.check(self.code > 0 && !(125..=127).contains(&self.code), "a command that starts and fails")
    }

    /// The runner refused with a message that holds `text`.
    #[track_caller]
    pub fn refuses(&self, text: &str) -> &Self {
        self.exits(REFUSED).refuses_in_script(text)
    }

    /// The same for some command of the script, which may have gone on after it.
    #[track_caller]
    pub fn refuses_in_script(&self, text: &str) -> &Self {
        self.check(self.was_refused(), "a refusal").says("sandbox-run: ").says(text)
    }

    #[track_caller]
    pub fn prints(&self, text: &str) -> &Self {
        self.check(self.stdout.contains(text), &format!("{text:?} on stdout"))
    }

    #[track_caller]
    pub fn prints_exactly(&self, text: &str) -> &Self {
        self.check(self.stdout == text, &format!("just {text:?} on stdout"))
    }

    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        self.check(self.stderr.contains(text), &format!("{text:?} on stderr"))
    }

    #[track_caller]
    pub fn says_nothing(&self) -> &Self {
        self.check(self.stderr.is_empty(), "nothing on stderr")
    }

    /// Neither on stdout nor on stderr.
    #[track_caller]
    pub fn never_prints(&self, text: &str) -> &Self {
        self.check(!self.stdout.contains(text) && !self.stderr.contains(text), &format!("no {text:?}"))
    }

    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        let parsed = serde_json::from_str(&self.stdout);
        self.check(parsed.is_ok(), "JSON on stdout");
        parsed.unwrap()
    }
}
