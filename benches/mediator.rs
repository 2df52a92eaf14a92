//! Work under `--engine landlock`, beside the same work bare. `cargo bench --bench proxy` has its downloads.
//!
//! `cargo bench --bench mediator [-- ROUNDS]`

mod common;
#[path = "../tests/support/mod.rs"]
#[allow(unused_imports)]
mod support;

use std::time::Instant;

use support::{Host, median};

const FILES: usize = 10_000;
const CONNECTIONS: &str = "import socket
server = socket.create_server(('127.0.0.1', 0))
for _ in range(2000): socket.create_connection(server.getsockname()).close(), server.accept()";

fn main() {
    let rounds = std::env::args().find_map(|argument| argument.parse().ok()).unwrap_or(7);
    let host = Host::new().dir("out").file("out/connect.py", CONNECTIONS);
    let root = host.path("");
    common::make_repository(&root, FILES);
    let time = |script: &str| {
        let began = Instant::now();
        assert!(common::shell(&root, script).status().unwrap().success(), "{script}");
        began.elapsed().as_secs_f64()
    };
    time("git archive -o ../out/all.tar HEAD");
    println!("{FILES} files, medians of {rounds} rounds, each with the sandbox's start");
    for (name, work) in [
        ("grep -r, ten times", "for n in 1 2 3 4 5 6 7 8 9 10; do grep -rc line . > /dev/null; done"),
        ("git checkout", "git checkout-index -a --prefix=../out/new/"),
        ("cp -r", "cp -r [0-9]* ../out/new"),
        ("tar -x, which sets modes and times", "tar -xf ../out/all.tar -C ../out/new"),
        ("2,000 connections to itself", "python3 -S ../out/connect.py"),
    ] {
        let once = |runner| {
            time("rm -rf ../out/new; mkdir ../out/new; sync -f .");
            time(&format!("{runner} sh -c '{work}'"))
        };
        let times =
            Vec::from_iter((0..rounds).map(|_| ["", "$SR -q --engine landlock --allow-write ../out --"].map(once)));
        let (seconds, ratio) = (median(times.iter().map(|it| it[1])), median(times.iter().map(|it| it[1] / it[0])));
        println!("  {name:<36} {seconds:6.2} s {ratio:6.2} x bare");
    }
}
