//! What is hidden stays hidden when the host changes it during the run.

use super::after_host_change;
use crate::support::{CANARY, Host};

#[test]
fn a_peer_that_appears_under_a_protected_root_is_hidden() {
    let change = format!("mkdir ../runs/2; echo {CANARY} > ../runs/2/result");
    let run = |flags| after_host_change(&Host::new().dir("runs/1"), flags, &change, "cat ../runs/2/result");
    run("--allow-read ..").prints(CANARY);
    run("--allow-read .. --protect ../runs").fails().never_prints(CANARY);
}

#[test]
fn a_seal_that_the_host_creates_or_replaces_stays_hidden() {
    let change = format!(
        "cd ~; echo {CANARY} > new; mv new .netrc; rm -r eval; mkdir .aws eval; cp .netrc .aws/k; cp .netrc eval/k; cd $ROOT/work"
    );
    let run = |flags, probe| {
        after_host_change(&Host::new().file("home/.netrc", "old").dir("home/eval"), flags, &change, probe)
    };
    run("--allow-read ~", "cat ~/.netrc ~/.aws/k").fails().never_prints(CANARY);
    run("--allow-read ~ --protect ~/eval", "cat ~/eval/k").fails().never_prints(CANARY);
    let plain = after_host_change(
        &Host::new().dir("data"),
        "--allow-read ../data",
        &format!("echo {CANARY} > ../data/k"),
        "cat ../data/k",
    );
    plain.prints(CANARY);
}

#[test]
fn a_dropped_mask_is_put_back() {
    let change = format!("echo {CANARY} > new; mv new k");
    for (flags, works) in [("--deny-read k", "cat k > /dev/null"), ("--deny-write k", "touch k")] {
        let host = Host::new().file("work/k", "old");
        after_host_change(&host, "", &change, works).succeeds();
        after_host_change(
            &host,
            &format!("--timeout 1m {flags}"),
            &change,
            &format!("while {works}; do sleep 0.02; done"),
        )
        .succeeds();
    }
}

#[test]
fn a_replaced_seal_in_a_write_root_ends_the_run() {
    let host = Host::new().dir("work/answers");
    let run = after_host_change(&host, "--timeout 1m --protect answers", "rmdir answers; mkdir answers", "sleep 100");
    run.refuses("the host replaced").says("answers");
}

#[test]
fn writes_to_a_granted_file_that_the_host_has_replaced_are_kept() {
    let run = |probe| {
        let host = Host::new().file("home/plan", "one\n");
        let run = after_host_change(&host, "--allow-write ~/plan", "sleep 0.1; sed -i s/one/two/ ~/plan", probe);
        (host.shell("cat ~/plan ~/plan.*").stdout, run)
    };
    let (files, written) = run("echo work >> ~/plan; sleep 0.1; chmod 600 ~/plan");
    written.succeeds().says("was replaced during the run");
    assert_eq!(files, "two\none\nwork\n");
    let (files, read) = run("cat ~/plan");
    read.succeeds().says_nothing();
    assert_eq!(files, "two\n");
}

#[test]
fn a_worktree_that_ends_with_the_run_is_named() {
    let host = Host::new().repository();
    host.run("-- git worktree add -q inner").succeeds().says_nothing();
    host.run("-- git worktree add -q ~/outer").succeeds().says("you have only its commits").says("outer");
    host.run("-- git worktree add -q second").succeeds().says_nothing();
    host.run("-- sh -c 'git worktree add -q third; mv third moved'").succeeds().says_nothing();
    host.run("--role r -- git worktree add -q ~/kept").succeeds().says_nothing();
}

#[test]
fn a_database_whose_log_would_end_with_the_run_is_named() {
    let host = Host::new().dir("home/data");
    let make =
        "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript('pragma journal_mode=wal; create table t(a)')";
    host.shell(&format!("python3 -c \"{make}\" ~/data/db")).succeeds();
    host.run("--allow-write ~/data/db -- true").succeeds().says("grant its directory");
    host.run("--allow-write ~/data -- true").succeeds().says_nothing();
}
