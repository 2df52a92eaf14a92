//! `--trace`: each denial with its rule and its smallest fix, and nothing that was no denial.

use std::os::unix::net::UnixListener;

use serde_json::Value;

use super::{path, report};
use crate::support::{CANARY, Host, Run};

/// The run, and its denials in the made-up host.
fn traced(host: &Host, arguments: &str) -> (Run, Vec<Value>) {
    let run = host.run(&format!("--trace --report ../report.json {arguments}"));
    let mut denials = report(host)["denials"].as_array().unwrap().clone();
    denials.retain(|denial| denial["path"].as_str().unwrap().starts_with(&path(host, "")));
    (run, denials)
}

/// `command` fails under `flags` with just this denial, and succeeds once the suggested flag is added.
#[track_caller]
fn assert_mended(host: &Host, flags: &str, command: &str, [access, denied, rule]: [&str; 3], [flag, on]: [&str; 2]) {
    let (run, denials) = traced(host, &format!("{flags} -- {command}"));
    let (denied, fix) = (path(host, denied), format!("{flag} {}", path(host, on)));
    run.fails().says(&format!("denied: {access} {denied}: ")).says(&format!("to allow it, use {fix}\n"));
    assert_eq!(denials, [serde_json::json!({ "path": denied, "access": access, "rule": rule, "fix": fix })]);
    let (run, denials) = traced(host, &format!("{flags} {fix} -- {command}"));
    run.succeeds();
    assert!(denials.is_empty(), "{denials:?}");
}

const NO_RULE: &str = "no rule grants it";

#[test]
fn a_file_outside_the_view_needs_only_itself() {
    for engine in ["--engine namespaces", "--engine mounts", "--engine landlock"] {
        let host = Host::new().file("data/a", "a").file("data/b", "b");
        assert_mended(&host, engine, "cat ../data/a", ["read", "data/a", NO_RULE], ["--allow-read", "data/a"]);
    }
}

#[test]
fn a_deny_is_named() {
    let host = Host::new().file("work/d/k", "k");
    let denial = ["read", "work/d/k", "--deny-read"];
    assert_mended(&host, "--deny-read d", "cat d/k", denial, ["--allow-read", "work/d/k"]);
    for command in ["cd d", "test -r d"] {
        let (run, _) = traced(&host, &format!("--deny-read d -- sh -c '{command}'"));
        run.fails().says(&format!("denied: read {}: ", path(&host, "work/d")));
    }
    traced(&host, "--deny-read d --allow-read d/k -- sh -c 'cd d; cat k'").0.succeeds().never_prints("work/d");
    let (run, denials) = traced(&host, "--deny-read d/k -- cat d/k");
    run.fails().says("is hidden by --deny-read").never_prints("--allow-read");
    assert!(denials[0]["fix"].is_null(), "no grant beats a deny on the same path");
}

#[test]
fn a_new_name_needs_its_directory_and_a_change_only_its_file() {
    for (command, denied, needs) in [
        ("sh -c 'echo x > ../data/old'", "data/old", "data/old"),
        ("chmod 600 ../data/old", "data/old", "data/old"),
        ("touch ../data/new", "data/new", "data"),
        ("mkdir ../data/new", "data/new", "data"),
        ("ln -s x ../data/new", "data/new", "data"),
        ("rm -f ../data/old", "data/old", "data"),
    ] {
        let host = Host::new().file("data/old", "old");
        let denial = ["write", denied, "--allow-read"];
        assert_mended(&host, "--allow-read ../data", command, denial, ["--allow-write", needs]);
    }
}

#[test]
fn links_are_followed_inside_and_on_the_host() {
    let host = Host::new().file("dotfiles/rc", "rc").link("home/.toolrc", "../dotfiles/rc");
    let command = "sh -c 'ln -s ~/.toolrc /tmp/link; cat /tmp/link'";
    assert_mended(&host, "", command, ["read", "dotfiles/rc", NO_RULE], ["--allow-read", "home/.toolrc"]);
}

#[test]
fn a_host_socket_needs_its_own_flag() {
    let host = Host::new().dir("run");
    let _server = UnixListener::bind(host.path("run/s")).unwrap();
    let command = "python3 -Sc 'import socket; socket.socket(socket.AF_UNIX).connect(\"../run/s\")'";
    assert_mended(&host, "", command, ["read", "run/s", NO_RULE], ["--allow-socket", "run/s"]);
}

#[test]
fn in_a_write_root_only_the_hosts_sockets_are_denials() {
    let script = "from socket import *
own = socket(AF_UNIX); own.bind('own'); own.listen()
for name in ['own', 'hosts']: socket(AF_UNIX).connect(name)";
    let host = Host::new().file("work/connect.py", script);
    let _server = UnixListener::bind(host.path("work/hosts")).unwrap();
    let (run, denials) = traced(&host, "-- python3 -S connect.py");
    run.fails().says(&format!("--allow-socket {}", path(&host, "work/hosts")));
    assert_eq!(denials.len(), 1, "{denials:?}");
}

#[test]
fn a_sealed_path_gets_no_fix() {
    let host = Host::new().file("answers/1", CANARY).file("home/.ssh/key", CANARY).link("data/key", "../home/.ssh/key");
    let (run, denials) =
        traced(&host, "--protect ../answers -- cat ../answers/1 ../answers/guess ~/.ssh/key ../data/key");
    run.fails().says("is protected by --protect").says("is a credential store").never_prints("--allow");
    let paths: Vec<_> = denials.iter().map(|denial| denial["path"].as_str().unwrap()).collect();
    assert_eq!(paths, ["answers/1", "answers/guess", "home/.ssh/key"].map(|name| path(&host, name)));
    let (run, denials) = traced(&host, "--allow-credential ~/.ssh -- touch ~/.ssh/key");
    run.fails().never_prints("--allow-write");
    assert_eq!(denials.len(), 1);
}

#[test]
fn the_whole_host_is_never_suggested() {
    traced(&Host::new(), "-- ls /").0.says("denied: read /: ").never_prints("--allow-read /\n");
}

#[test]
fn what_works_or_is_missing_anyway_is_no_denial() {
    let host = Host::new().file("work/a", "a").dir("home/.cache/tool").file("home/.toolrc", "host's").dir("data");
    let script =
        "set -e; cat a; mkdir -p d/e \"$PWD/f\" ~/.cache/tool; mv a d; rm -r d; echo x > ~/.toolrc; cat ~/.toolrc
                  test -e ../data/missing || cat missing /tmp/missing ~/.ssh/missing 2> /dev/null || ls ~ /tmp /dev";
    let (run, denials) = traced(&host, &format!("-- sh -c '{script}' > /dev/null"));
    run.succeeds();
    assert!(denials.is_empty(), "{denials:?}");
}

#[test]
fn names_that_the_command_chose_are_escaped() {
    let host = Host::new().dir("data").file("data/a b", "x").file("data/*", "x");
    let script =
        r#"cat "../data/a b" "../data/*" 2> /dev/null; touch "../data/$(printf "\033[2J\n\377")" 2> /dev/null"#;
    let (run, _) = traced(&host, &format!("-- sh -c '{script}'"));
    run.says(r"data/\u{1b}[2J\n\xff").never_prints("\x1b");
    run.says(&format!("--allow-read '{}'", path(&host, "data/a b"))).says("data/*: no rule grants it\n");
    assert!(!host.read("report.json").contains("\\u001b"));
}

#[test]
fn a_flood_of_denials_is_cut_short() {
    let host = Host::new().dir("answers");
    let flood = "import os\nfor n in range(10_100): os.access(f\"../answers/{n}\", 0)";
    let run = host.run(&format!("--protect ../answers --trace --report ../report.json -- python3 -Sc '{flood}'"));
    run.succeeds().says("more denials").says("after the first 10000");
    assert!(run.stderr.lines().count() < 12);
    assert_eq!(report(&host)["denials"].as_array().unwrap().len(), 10_000);
}

#[test]
#[ignore = "second tier: needs strace"]
fn a_debugger_works_under_it() {
    Host::new().run("--trace -- strace -e trace=execve true").succeeds().says("execve(");
}

#[test]
fn replacing_a_private_copy_in_the_home_is_no_denial() {
    let host = Host::new().file("home/state", "old");
    let replace = "sh -c 'echo new > ~/new && mv ~/new ~/state'";
    host.run(&format!("--trace --home-file ~/state:state -- {replace}")).succeeds().says_nothing();
}
