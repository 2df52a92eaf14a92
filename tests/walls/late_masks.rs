//! A denied path is covered whenever it appears or comes back.

use nix::sys::signal::Signal;

use super::after_host_change;
use crate::support::{CANARY, Host, Run, Scripts, failing_calls};

/// Ends once `probe` has failed, and prints whether it ever does.
fn until_refused(probe: &str) -> String {
    format!(
        "n=0; while {probe} >/dev/null 2>&1; do n=$((n+1)); [ $n = 1500 ] && exit 1; sleep 0.02; done; echo refused"
    )
}

/// After `change` on the host, `probe` works under the flags `open`, and comes to fail under `guarded`.
#[track_caller]
fn assert_covered(make: impl Fn() -> Host, open: &str, guarded: &str, change: &str, probe: &str) -> Run {
    after_host_change(&make(), open, change, probe).succeeds();
    let run = after_host_change(&make(), guarded, change, &until_refused(probe));
    run.succeeds().prints("refused");
    run
}

#[test]
fn a_denied_file_that_the_host_creates_is_hidden() {
    // At once, and when only events tell of it.
    for pause in ["", "sleep 1.5;"] {
        for flags in ["--deny-read .env", "--deny-read '**/.env'", "--engine mounts --deny-read .env"] {
            let run = assert_covered(Host::new, "", flags, &format!("{pause} echo {CANARY} > .env"), "cat .env");
            run.says("hid ").says(".env, which appeared during the run");
        }
    }
}

#[test]
fn every_kind_of_deny_holds_with_missing_parents_and_through_a_mount() {
    let make = || {
        let rule = |key| format!(r#"[{{"path": "../data/a/b/{key}", "optional": true}}]"#);
        let (denied, protected, store) = (rule("denied"), rule("protected"), rule("store"));
        let files = format!(r#""filesystem": {{"denyRead": {denied}, "protected": {protected}}}"#);
        Host::new().dir("data").file("p.json", format!(r#"{{{files}, "credentials": {{"stores": {store}}}}}"#))
    };
    for (shown, place) in [("--allow-write ../data", "../data"), ("--mount ../data:/m:rw", "/m")] {
        for name in ["denied", "protected", "store"] {
            let change = format!("mkdir -p ../data/a/b/{name}; echo {CANARY} > ../data/a/b/{name}/k");
            let guarded = format!("{shown} --policy ../p.json");
            assert_covered(make, shown, &guarded, &change, &format!("cat {place}/a/b/{name}/k"));
        }
    }
}

#[test]
fn a_read_only_tree_and_a_seed_hide_it_too() {
    for (shown, place) in
        [("--allow-read ../data", "../data"), ("--mount ../data:/m", "/m"), ("--seed ../data", "../data")]
    {
        let (guarded, change) = (format!("{shown} --deny-read ../data/k"), format!("echo {CANARY} > ../data/k"));
        assert_covered(|| Host::new().dir("data"), shown, &guarded, &change, &format!("cat {place}/k"));
    }
}

#[test]
fn a_mask_comes_back_however_the_host_replaces_its_path() {
    let make = || Host::new().file("work/a/b/k", "old");
    for change in [
        "rm a/b/k; sleep 0.1; echo new > a/b/k",
        "mv a/b/k a/b/k~; echo new > a/b/k",
        "mv a old; mkdir -p a/b; echo new > a/b/k",
        "mkdir -p new/b; echo new > new/b/k; rm -r a; mv new a",
        "mkdir -p new/b; echo new > new/b/k; mv a old; ln -s new a",
        "rm a/b/k; mkdir a/b/k",
    ] {
        let change = format!("sleep 1; {change}");
        assert_covered(make, "", "--deny-read '**/k'", &change, "test -r a/b/k");
        assert_covered(make, "", "--deny-write a/b/k", &change, "test -w a/b/k");
    }
}

#[test]
fn what_a_new_link_leads_to_is_hidden_too() {
    let change = format!("ln -s real/env .env; sleep 0.1; mkdir real; echo {CANARY} > real/env");
    assert_covered(Host::new, "", "--deny-read .env", &change, "cat real/env");
}

#[test]
fn a_new_mask_cannot_be_carried_away() {
    let change = format!("mkdir -p a/b; echo {CANARY} > a/b/k");
    assert_covered(Host::new, "", "--deny-read a/b/k", &change, "sh -c 'mv a c && mv c a'");
}

#[test]
fn a_missing_deny_write_becomes_read_only() {
    let policy = r#"{"filesystem": {"denyWrite": [{"path": "out/lock", "optional": true}]}}"#;
    let make = || Host::new().file("p.json", policy);
    let run = assert_covered(make, "", "--policy ../p.json", "mkdir out; : > out/lock", "test -w out/lock");
    run.says("lock.quarantined");
}

#[test]
fn a_file_that_the_command_creates_at_a_denied_name_is_kept() {
    let host = Host::new().repository();
    let script = format!("exec 3> .env; echo first >&3; {}; echo second >&3; git add -A", until_refused("cat .env"));
    host.inside("--deny-read .env", &script).succeeds().says(".env, which appeared");
    assert_eq!(host.read("work/.env"), "first\nsecond\n");
}

#[test]
fn a_new_mask_hides_nothing_from_the_quarantine() {
    let script = format!(
        "git init -q new; git -C new config core.fsmonitor run-me; mv new secrets; {}",
        until_refused("ls secrets")
    );
    Host::new().inside("--deny-read secrets", &script).succeeds().says("secrets/.git/config as config.quarantined");
}

#[test]
fn without_inotify_it_is_hidden_later_and_the_run_says_so() {
    let change = format!("sleep 1.5; echo {CANARY} > .env");
    let run = || assert_covered(Host::new, "", "--deny-read .env", &change, "cat .env");
    failing_calls(&[libc::SYS_inotify_init1], libc::EMFILE, run).says("periodic check").says("max_user_instances");
}

#[test]
fn an_engine_that_cannot_hide_it_says_so() {
    let host = Host::new();
    host.run("--engine landlock --deny-read .env -- true").succeeds().says("landlock engine does not hide");
    host.run("--nested --uid 1000 --deny-read .env -- true").succeeds().says("an inner sandbox");
    host.run("--deny-read .env -- true").succeeds().never_prints("does not hide");
}

#[test]
fn a_second_mount_of_the_host_hides_it_too() {
    let run = |flags: &str, probe: &str| {
        let host = Host::new().dir("data").dir("second");
        host.write("work/probe", format!(": > waiting; until [ -e changed ]; do sleep 0.02; done; {probe}"));
        let script = format!("$SR --allow-read ../second {flags} -- sh probe");
        let running = host.spawn_with_mounts("mount --bind ../data ../second", &script);
        host.wait_for("work/waiting");
        host.outside(&format!("echo {CANARY} > ../data/k; : > changed"));
        running.wait()
    };
    run("", "cat ../second/k").prints(CANARY);
    run("--deny-read ../data/k", &until_refused("cat ../second/k")).succeeds();
}

#[test]
fn a_mask_comes_back_while_the_quarantine_is_stuck() {
    let host = Host::new().repository().file("work/k", "old");
    host.outside("rm -r .git/hooks; mkdir many; cd many; seq 3000 | xargs touch");
    let wait = |name| format!("until [ -e {name} ]; do sleep 0.02; done");
    let script = format!(
        ": >waiting; {}; mv many .git/hooks; {}; {}; : >hidden",
        wait("go"),
        wait("changed"),
        until_refused("cat k")
    );
    let running = host.start_inside("--deny-read k", &script);
    host.wait_for("work/waiting");
    // Init cannot tell a stopped runner of so many files.
    running.signal(Signal::SIGSTOP);
    host.write("work/go", "");
    host.wait_for("work/.git/hooks/3000.quarantined");
    host.outside(&format!("echo {CANARY} > new; mv new k; : > changed"));
    host.wait_for("work/hidden");
    running.signal(Signal::SIGCONT);
    running.wait().succeeds();
}

#[test]
fn the_state_directory_that_a_launch_makes_is_hidden_from_the_start() {
    let host = Host::new().dir("data");
    let run = |flags| host.run(&format!("--workspace-mode copy --allow-write ../data {flags} -- ls ../data/state"));
    run("--state-dir ../data/state").fails();
    run("").succeeds().prints("copies");
}

#[test]
fn what_was_hidden_late_is_not_collected() {
    let run = |deny: &str, probe: &str| {
        let host = Host::new().dir("home/res");
        let flags = format!("--allow-write ~/res --collect res:../out {deny}");
        after_host_change(&host, &flags, &format!("echo {CANARY} > ~/res/k"), probe).succeeds();
        host.shell("grep -r canary ../out").stdout
    };
    assert!(run("", "true").contains(CANARY));
    assert_eq!(run("--deny-read ~/res/k", &until_refused("cat ~/res/k")), "");
}
