//! A workspace copy of a repository beside `cp -a`, at two sizes. `TMPDIR` chooses the file system.
//!
//!     cargo bench --bench copy [-- FILES]

mod common;

use std::io::Read;
use std::path::Path;
use std::process::Stdio;
use std::time::Instant;

use common::{make_repository, shell};

const ROUNDS: usize = 5;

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

/// Runs `script`, which prints a line when the copy is ready.
fn time(root: &Path, script: &str) -> Times {
    // Otherwise one way would pay for writing out what the one before it left.
    nix::unistd::syncfs(std::fs::File::open(root).unwrap()).unwrap();
    let start = Instant::now();
    let mut child = shell(root, script).stdout(Stdio::piped()).spawn().unwrap();
    let line = child.stdout.take().unwrap().read_exact(&mut [0]);
    let ready = start.elapsed();
    assert!(child.wait().unwrap().success() && line.is_ok(), "{script} failed");
    [ready, start.elapsed()].map(|time| time.as_secs_f64())
}
