//! A start with `--rootfs` on a small image and on a large one. It fails if the start grows with the image.
//! `TMPDIR` chooses the file system.
//!
//!     cargo bench --bench image [-- FILES]

#[allow(dead_code)]
mod common;

use std::path::Path;
use std::time::Instant;

use common::shell;

const ROUNDS: usize = 101;
const FILES_PER_DIRECTORY: usize = 20;
/// Noise, and no more.
const MOST_GROWTH: f64 = 1.25;

const WAYS: [(&str, &str); 5] = [
    ("no image", ""),
    ("small image", "--rootfs ../small"),
    ("large image", "--rootfs ../large"),
    ("small image, as root", "--rootfs ../small --uid 0"),
    ("large image, as root", "--rootfs ../large --uid 0"),
];

fn main() {
    let files = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(200_000);
    let root = tempfile::tempdir().unwrap();
    std::fs::create_dir(root.path().join("work")).unwrap();
    make_image(root.path(), "small", 0);
    make_image(root.path(), "large", files);
    nix::unistd::syncfs(std::fs::File::open(root.path()).unwrap()).unwrap();

    // The ways take turns, so that they meet the same noise.
    let mut samples = WAYS.map(|_| Vec::new());
    for way in (0..ROUNDS).flat_map(|round| (round..).take(WAYS.len())).map(|turn| turn % WAYS.len()) {
        let start = Instant::now();
        assert!(
            shell(root.path(), &format!("exec \"$SR\" -q {} -- /bin/true", WAYS[way].1)).status().unwrap().success()
        );
        samples[way].push(start.elapsed());
    }
    let medians = samples.map(|mut times| times.select_nth_unstable(ROUNDS / 2).1.as_secs_f64() * 1000.0);
    for ((name, _), median) in WAYS.iter().zip(medians) {
        println!("{name:22} {median:6.2} ms");
    }
    let growth = (medians[2] / medians[1]).max(medians[4] / medians[3]);
    println!("{files} more files: {growth:.2} times as long");
    assert!(growth <= MOST_GROWTH, "the start grows with the image");
}

/// This machine's `true`, and empty files in the directories that a start looks into.
fn make_image(root: &Path, name: &str, files: usize) {
    let script = format!("mkdir ../{name}; cp -L --parents /bin/true $(ldd /bin/true | grep -o '/.* ') ../{name}");
    assert!(shell(root, &script).status().unwrap().success());
    let tops = ["etc", "usr", "var", "tmp", "run"].map(|top| root.join(name).join(top));
    tops.iter().for_each(|top| std::fs::create_dir_all(top).unwrap());
    for file in 0..files {
        let leaf = file / FILES_PER_DIRECTORY;
        let directory = tops[leaf % tops.len()].join(leaf.to_string());
        std::fs::create_dir_all(&directory).unwrap();
        std::fs::write(directory.join(file.to_string()), "").unwrap();
    }
}
