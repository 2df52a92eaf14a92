//! `--engine landlock`, `--nested` and `--uid`.

use super::{assert_hidden, assert_stopped};
use crate::support::{CANARY, Host};

#[test]
fn the_landlock_engine_confines_and_says_what_is_weaker() {
    let host = Host::new().file("data/k", CANARY);
    assert_hidden(&host, "--engine landlock --allow-read ../data", "--engine landlock", "cat ../data/k");
    assert_stopped(
        &host,
        "--engine landlock --allow-write ../data",
        "--engine landlock --allow-read ../data",
        "mkdir ../data/x",
    );
    let run = host.run("--engine landlock -- sh -c 'touch made ~/x && mktemp > /dev/null && printf %s ~'");
    run.succeeds().says("weaker").never_prints(host.path("home").to_str().unwrap());
    assert!(host.has("work/made") && !std::path::Path::new(&run.stdout).exists());
}

/// Before ABI 3 this is seccomp's to hold.
#[test]
fn the_landlock_engine_lets_no_other_file_be_emptied() {
    let script = "import os, sys
ways = [lambda path: os.truncate(path, 0)] + [lambda path, m=m: os.open(path, m | os.O_TRUNC) for m in range(4)]
for path in sys.argv[1:]:
    for way in ways:
        try: way(path); print(end='x')
        except OSError: pass";
    let host = Host::new().file("work/empty.py", script).file("data/shown", "A").file("data/hidden", "B");
    let probe = "python3 -S empty.py ../data/shown ../data/hidden";
    host.run(&format!("--engine landlock --allow-read ../data/shown -- {probe}")).succeeds().prints_exactly("");
    assert_eq!([host.read("data/shown"), host.read("data/hidden")], ["A", "B"]);
    host.shell(probe).prints_exactly("xxxxxxxxxx");
    host.run("--engine landlock -- sh -c 'echo long > own; echo ab > own; truncate -s 1 own'").succeeds();
    assert_eq!(host.read("work/own"), "a");
}

#[test]
fn the_landlock_engine_carves_a_read_grant() {
    let host = Host::new().file("data/in/k", CANARY).file("data/in/a", "A");
    let open = "--engine landlock --allow-read ../data";
    assert_hidden(&host, open, &format!("{open} --deny-read ../data/in/k"), "cat ../data/in/k");
    host.run(&format!("{open} --deny-read ../data/in/k -- cat ../data/in/a")).prints_exactly("A");
}

#[test]
fn the_landlock_engine_refuses_what_it_cannot_hold() {
    let host = Host::new().file("work/k", CANARY).file("work/d/x", "").dir("data");
    for flags in [
        "--deny-read k",
        "--deny-write k",
        "--protect k",
        "--mount ../data:/in",
        "--seed ../data",
        "--uid 7",
        "--nested",
        "--workspace-mode copy --deny-write k",
        "--workspace-mode copy --allow-write ..",
        "--workspace-mode copy --deny-read d --allow-read d/x",
    ] {
        host.run(&format!("--engine landlock {flags} -- touch ran")).refuses("landlock engine cannot");
    }
    assert!(!host.has("work/ran"));
}

#[test]
fn uid_shows_the_caller_as_another() {
    let host = Host::new();
    host.run("--uid 4321 -- sh -c 'touch made; id -u; stat -c %u made ~'").prints_exactly("4321\n4321\n4321\n");
    host.shell("test -O made").succeeds();
}

#[test]
fn nested_lets_a_sandbox_start_inside() {
    let host = Host::new();
    assert_stopped(&host, "--nested --uid 1000", "--uid 1000", "unshare -rm mount -t tmpfs none /tmp");
    host.run("--nested --uid 1000 -- $SR -- echo inner").succeeds().prints_exactly("inner\n");
}

/// Under a limit, as for root, the outer sandbox allows no cgroup namespace. The git that makes the copy has to know.
#[test]
fn an_eval_starts_inside_a_nested_sandbox() {
    let host = Host::new().file("work/a", "A").repository();
    let inner = "$SR --policy eval -- git log --format=tformat:x";
    host.run(&format!("--nested --uid 1000 --pids 1000 -- {inner}")).succeeds().prints_exactly("x\n");
}

#[test]
fn a_child_with_its_own_namespaces_uncovers_nothing() {
    let script = "d=../data; umount $d/k; umount -l $d; mkdir /tmp/x; mount --bind $d /tmp/x; mount --move $d/k /tmp/x
mount -o remount,rw,bind $d; touch $d/new; cat $d/k /tmp/x/k /proc/1/root/$PWD/$d/k /../$PWD/$d/k; test -e $d/new";
    let host = Host::new().file("data/k", CANARY).file("work/attack", script);
    let probe = "unshare -rm sh attack";
    host.run(&format!("--nested --uid 1000 --allow-read ../data --deny-read ../data/k -- {probe}"))
        .fails()
        .never_prints(CANARY);
    host.run(&format!("--nested --uid 1000 --allow-write ../data -- {probe}")).succeeds().prints(CANARY);
}

#[test]
fn nested_refuses_a_deny_in_a_write_root_unless_it_is_a_copy() {
    let host = Host::new().file("work/k", CANARY);
    host.run("--nested --deny-read k -- true").refuses("--workspace-mode copy");
    assert_hidden(&host, "--nested --workspace-mode copy", "--nested --workspace-mode copy --deny-read k", "cat k");
}

#[test]
fn the_landlock_engine_lets_no_other_process_have_its_limits_changed() {
    let (host, probe) = (Host::new(), "sh -c 'ulimit -n 99 || exit 0; sleep 1 & prlimit --pid $! --core=0:0'");
    host.shell(probe).succeeds();
    host.run(&format!("--engine landlock -- {probe}")).fails().says("prlimit");
}

#[test]
fn the_landlock_engine_keeps_a_roles_files_when_one_becomes_a_directory() {
    let (host, role) = (Host::new(), "-q --engine landlock --role r --");
    host.run(&format!("{role} sh -c 'echo file > ~/a'")).succeeds();
    host.run(&format!("{role} sh -c 'cd; rm a; mkdir a; echo 1 > a/b; echo 2 > z'")).succeeds();
    host.run(&format!("{role} sh -c 'cat ~/a/b ~/z'")).prints_exactly("1\n2\n");
}
