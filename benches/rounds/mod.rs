//! Times commands in turn, so that they meet the same noise.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::support::{Host, binary, median};

/// It has a line in `/etc/passwd`, as most users do.
const UNPRIVILEGED: u32 = 65534;

pub type Case = (&'static str, fn());

/// Runs the cases that the command line names, or else all.
pub fn run(cases: &[Case]) {
    let asked: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    println!("\nas uid {}", nix::unistd::geteuid());
    for (_, case) in cases.iter().filter(|(name, _)| asked.is_empty() || asked.iter().any(|word| word == name)) {
        case();
    }
}

/// For root.
pub fn run_again_unprivileged() {
    // Copies, because another user may be unable to reach the checkout.
    let copies = Host::new().env("BENCH", std::env::current_exe().unwrap());
    copies.shell("chmod 755 ..; cp $BENCH bench; cp $SR sandbox-run").succeeds();
    let mut again = Command::new(copies.path("work/bench"));
    again.env("SANDBOX_RUN_BINARY", copies.path("work/sandbox-run")).uid(UNPRIVILEGED).gid(UNPRIVILEGED);
    assert!(again.args(std::env::args().skip(1)).current_dir("/").status().unwrap().success());
}

/// Files of 2 kB, twenty to a directory, and a few `.env` among them.
pub fn tree(files: usize) -> Host {
    let host = Host::new().repository();
    for file in 0..files {
        let name = if file % 10_000 == 0 { ".env".into() } else { format!("{file}.txt") };
        host.write(format!("work/{}/{}/{name}", file / 400, file / 20), "some line of text\n".repeat(110));
    }
    host
}

pub fn line(host: &Host, program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> Command {
    let mut command = host.command(program);
    command.args(arguments).stdout(Stdio::null());
    command
}

pub fn ours(host: &Host, flags: &[&str], command: &[&str]) -> Command {
    line(host, binary(), &[flags, &["--"], command].concat())
}

/// Prints each way's median time, and its median ratio to the first way within a round.
pub fn compare(title: &str, mut ways: Vec<(&str, Command)>, rounds: usize) {
    let mut times = vec![Vec::new(); ways.len()];
    for round in 0..=rounds {
        // The order turns, because the kernel is still tearing one sandbox down when the next starts.
        for way in (round..).take(ways.len()).map(|turn| turn % ways.len()).collect::<Vec<_>>() {
            let start = Instant::now();
            assert!(ways[way].1.status().unwrap().success(), "{} failed", ways[way].0);
            times[way].extend((round > 0).then(|| start.elapsed().as_secs_f64()));
        }
    }
    println!("\n{title}, medians of {rounds} rounds");
    for ((name, _), own) in ways.iter().zip(&times) {
        let ratio = median(own.iter().zip(&times[0]).map(|(own, first)| own / first));
        println!("  {name:<16} {:9.2} ms {ratio:7.3} x {}", median(own.iter().copied()) * 1000., ways[0].0);
    }
}
