//! The snapshot of a clean repository beside `git status`, at two sizes. `TMPDIR` chooses the file system.
//!
//!     cargo bench --bench snapshot [-- FILES]

mod common;

use std::path::Path;
use std::time::Instant;

use common::{make_repository, shell};

const ROUNDS: usize = 15;

/// What a snapshot takes is the difference between the last two.
const WAYS: [&str; 3] = ["git status", "\"$SR\" --state-dir ../unused -- true", "\"$SR\" --snapshot -- true"];

fn main() {
    let files = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(100_000);
    let [small, large] = [files / 10, files].map(measure);
    println!(
        "\n{files} files against {}: first {:.1}x, later {:.1}x",
        files / 10,
        large[0] / small[0],
        large[1] / small[1]
    );
}

/// Returns the seconds that the first snapshot takes, and a later one.
fn measure(files: usize) -> [f64; 2] {
    let root = tempfile::tempdir().unwrap();
    let root = root.path();
    make_repository(root, files);
    // The second lets git trust the times in its index.
    run(root, "echo '*.o' >.git/info/exclude; sleep 1; git status");
    let first = run(root, WAYS[2]).0;
    // `du` counts a hard link under the first name that it meets.
    let sizes = run(root, "du -sk . ../home | cut -f1").1;
    let sizes = Vec::from_iter(sizes.lines().map(|size| size.parse::<f64>().unwrap()));
    let mut samples = WAYS.map(|_| Vec::new());
    for round in 0..ROUNDS {
        for way in (round..).take(WAYS.len()).map(|turn| turn % WAYS.len()) {
            samples[way].push(run(root, WAYS[way]).0);
        }
    }
    let [status, plain, later] = samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[ROUNDS / 2]
    });
    let times = [first - plain, later - plain];
    println!("\n{files} files\n{:20} {status:7.3} s", "git status");
    for (name, time) in ["first snapshot", "later snapshot"].into_iter().zip(times) {
        println!("{name:20} {time:7.3} s {:6.2}x", time / status);
    }
    println!("{:20} {:7.1} MiB {:4.1}% of the repository", "on disk", sizes[1] / 1024.0, 100.0 * sizes[1] / sizes[0]);
    times
}

/// Returns the seconds, and what it printed.
fn run(root: &Path, script: &str) -> (f64, String) {
    // Otherwise one way would pay for writing out what the one before it left.
    nix::unistd::syncfs(std::fs::File::open(root).unwrap()).unwrap();
    let start = Instant::now();
    let output = shell(root, script).output().unwrap();
    assert!(output.status.success(), "{script} failed: {output:?}");
    (start.elapsed().as_secs_f64(), String::from_utf8_lossy(&output.stdout).into())
}
