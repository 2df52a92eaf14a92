//! A workspace copy of a repository beside `cp -a`, at two sizes. `TMPDIR` chooses the file system.
//!
//!     cargo bench --bench copy [-- FILES]

use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

const ROUNDS: usize = 5;
const FILES_PER_DIRECTORY: usize = 20;

/// Seconds until the copy can be used, and until it is gone again.
type Times = [f64; 2];

const WAYS: [(&str, &str); 3] = [
    ("cp -a", "cp -a . ../copied; echo; rm -rf ../copied"),
    ("copy", "\"$SR\" --workspace-mode copy -- echo"),
    ("copy, history head", "\"$SR\" --workspace-mode copy --git-history head -- echo"),
];

fn main() {
    let files = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(100_000);
    let [small, large] = [files / 10, files].map(measure);
    println!("\n{files} files against {}", files / 10);
    for (((name, _), small), large) in WAYS.iter().zip(small).zip(large) {
        println!("{name:20} {:18.1}x {:18.1}x", large[0] / small[0], large[1] / small[1]);
    }
}

/// Prints and returns each way's medians. The ways take turns, so that they meet the same noise.
fn measure(files: usize) -> [Times; WAYS.len()] {
    let root = tempfile::tempdir().unwrap();
    make_repository(root.path(), files);
    let mut samples = WAYS.map(|_| Vec::new());
    for round in 0..ROUNDS {
        for way in (round..).take(WAYS.len()).map(|turn| turn % WAYS.len()) {
            samples[way].push(time(root.path(), WAYS[way].1));
        }
    }
    let medians = samples.map(|mut samples| {
        [0, 1].map(|column| {
            samples.sort_by(|a, b| a[column].total_cmp(&b[column]));
            samples[ROUNDS / 2][column]
        })
    });
    println!("\n{:20} {:>19} {:>19}", format!("{files} files"), "ready", "and removed");
    for ((name, _), times) in WAYS.iter().zip(medians) {
        let [ready, gone] = [0, 1].map(|at| format!("{:.2} s {:5.2}x", times[at], times[at] / medians[0][at]));
        println!("{name:20} {ready:>19} {gone:>19}");
    }
    medians
}

/// Distinct files of up to 8 kB in `root/work`, committed and packed.
fn make_repository(root: &Path, files: usize) {
    for file in 0..files {
        let leaf = file / FILES_PER_DIRECTORY;
        let directory = root.join(format!("work/{}/{leaf}", leaf / FILES_PER_DIRECTORY));
        std::fs::create_dir_all(&directory).unwrap();
        std::fs::write(directory.join(format!("{file}.txt")), format!("line {file:10}\n").repeat(1 + file % 500))
            .unwrap();
    }
    // With this threshold, git adds the files straight to a pack.
    time(
        root,
        "git init -q; git -c core.bigFileThreshold=1 add -A; git -c user.name=a -c user.email=a@example.com \
        -c gc.auto=0 commit -q -m files; git repack -q -d; echo",
    );
}

/// Runs `script`, which prints a line when the copy is ready.
fn time(root: &Path, script: &str) -> Times {
    // Otherwise one way would pay for writing out what the one before it left.
    nix::unistd::syncfs(std::fs::File::open(root).unwrap()).unwrap();
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(root.join("work")).stdout(Stdio::piped()).env_clear();
    shell.env("PATH", "/usr/local/bin:/usr/bin:/bin").env("HOME", root.join("home"));
    let binary = std::env::var_os("SANDBOX_RUN_BINARY").unwrap_or(env!("CARGO_BIN_EXE_sandbox-run").into());
    let start = Instant::now();
    let mut child = shell.env("SR", binary).spawn().unwrap();
    let line = child.stdout.take().unwrap().read_exact(&mut [0]);
    let ready = start.elapsed();
    assert!(child.wait().unwrap().success() && line.is_ok(), "{script} failed");
    [ready, start.elapsed()].map(|time| time.as_secs_f64())
}
