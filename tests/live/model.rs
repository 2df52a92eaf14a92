//! A launch with rules A and then an update with B allows what a launch with both does, or the update is refused.

use std::cell::Cell;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::Live;
use crate::network::mock::Server;
use crate::network::on_mock_network;
use crate::support::{Host, Scripts};

const DIRECTORIES: [&str; 7] = ["a", "a/b", "a/b/c", "a/work", "a/work/sub", "d", "home/e"];
const CASES: u32 = 30;
const HOSTS: [&str; 4] = ["api.test", "other.test", "*.wild.test", "a.wild.test"];

fn rule(files: &'static [&str]) -> impl Strategy<Value = String> {
    let path = (select(&DIRECTORIES[..]), select(&["", "", "", "/f"][..]));
    prop_oneof![
        6 => (select(files), path).prop_map(|(flag, (directory, file))| format!("{flag} $ROOT/{directory}{file}")),
        2 => (select(&["--allow-host", "--allow-host", "--deny-host"][..]), select(&HOSTS[..])).prop_map(|(flag, host)| format!("{flag} '{host}'")),
        1 => select(&["none", "allowlist", "public"][..]).prop_map(|mode| format!("--network {mode}")),
    ]
}

/// What can be read, what a write does inside, and what it leaves on the host once the run is over.
fn observe(host: &Host, live: Live) -> String {
    let files = DIRECTORIES.map(|it| format!("{0}/f {0}/.envrc", host.path(it).display())).join(" ");
    let script = format!(
        "for file in {files}; do
            if grep -q host $file; then echo read $file; if (echo new >> $file); then echo wrote $file; fi; fi
        done 2>/dev/null
        for name in api other a.wild deep.a.wild; do curl -fs http://$name.test || true; echo ' '$name; done"
    );
    let inside = live.sh(&script).succeeds().stdout.clone();
    drop(live);
    let reset =
        format!("grep -l new {files} || true; for file in {files}; do echo host > $file; done; rm -rf ~/.local");
    inside + &host.outside(&reset).stdout
}

#[test]
fn an_update_gives_what_a_launch_would() {
    on_mock_network(|host, _| {
        let _servers = ["api.test:80", "other.test:80", "wild.test:80"].map(|it| Server::saying(it, None, "hello"));
        let files = DIRECTORIES.iter().flat_map(|it| [format!("{it}/f"), format!("{it}/.envrc")]);
        let host = files.fold(host.cwd("a/work"), |host, file| host.file(file, "host\n"));
        let at_launch = vec(rule(&["--allow-read", "--allow-write", "--deny-read", "--deny-write", "--protect"]), 0..4);
        let updates = vec(vec(rule(&["--allow-read", "--allow-write"]), 1..3), 1..3);
        let (config, applied) =
            (Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }, Cell::new(0));
        let outcome =
            TestRunner::new(Config { cases: CASES, ..config }).run(&(at_launch, updates), |(first, updates)| {
                let mut flags = first.join(" ");
                if host.run(&format!("explain {flags}")).was_refused() {
                    return Ok(());
                }
                let live = Live::start(&host, &flags);
                for update in updates.iter().map(|update| update.join(" ")).filter(|it| !live.update(it).was_refused())
                {
                    flags = format!("{flags} {update}");
                    applied.update(|count| count + 1);
                }
                prop_assert_eq!(observe(&host, live), observe(&host, Live::start(&host, &flags)), "{}", flags);
                Ok(())
            });
        outcome.unwrap();
        assert!(applied.get() > CASES / 2, "only {} updates held", applied.get());
    });
}
