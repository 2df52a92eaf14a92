//! Mounts and seeds that overlap other rules take none of them away.

use super::{after_host_change, assert_hidden, assert_stopped};
use crate::support::{CANARY, Host};

#[test]
fn a_mount_or_a_seed_around_a_grant_keeps_its_denies_and_guards() {
    let host = Host::new().file("p/ws/k", CANARY).cwd("p/ws").repository();
    for around in ["--seed $ROOT/p", "--mount $ROOT/p:$ROOT/p", "--mount $ROOT/p:$ROOT/p:rw"] {
        assert_hidden(&host, around, &format!("{around} --deny-read k"), "cat k");
        assert_stopped(&host, around, &format!("{around} --deny-write k"), "touch k");
        let (before, change) = (host.read("p/ws/.git/config"), "-- sh -c 'echo [a]b >> .git/config'");
        host.run(&format!("{around} {change}")).succeeds().says("held the changes");
        assert_eq!(host.read("p/ws/.git/config"), before);
        host.run(&format!("{around} --allow-write .git/config {change}")).succeeds();
        assert_ne!(host.read("p/ws/.git/config"), before);
        host.write("p/ws/.git/config", before);
    }
}

#[test]
fn a_mount_in_a_mount_keeps_its_denies_in_either_order() {
    let host = Host::new().file("data/b/k", CANARY);
    for mounts in ["--mount ../data/b:/m/b:rw --mount ../data:/m", "--mount ../data:/m --mount ../data/b:/m/b:rw"] {
        assert_hidden(&host, mounts, &format!("{mounts} --deny-read ../data/b/k"), "cat /m/b/k");
    }
}

#[test]
fn a_rule_on_a_target_holds_for_what_is_shown_there() {
    let host = Host::new().file("data/.env", CANARY).dir("work/m");
    for (shown, deny, path) in [
        ("--seed ../data:cache", "--deny-read ~/cache/.env", "~/cache"),
        ("--seed ../data:cache", "--protect ~/cache/.env", "~/cache"),
        ("--mount ../data:m", "--policy strict", "m"),
        ("--mount ../data:m", "--deny-read '*/.env'", "m"),
        ("--mount ../data:/m", "--deny-read '/m/.e*'", "/m"),
        ("--mount ../data:m", "--deny-read '**/m'", "m"),
        ("--mount ../data:m", "--protect '**/m/.e*'", "m"),
        ("--mount ../data:m", "--deny-read './m*'", "m"),
        ("--mount ../data:../shown", "--deny-read $ROOT/shown/.env", "../shown"),
    ] {
        assert_hidden(&host, shown, &format!("{shown} {deny}"), &format!("cat {path}/.env"));
    }
    host.run("--mount ../data:/m --deny-read /m/.env -- true").succeeds().says_nothing();
    host.run("--mount ../data:/m:rw --protect /m/absent -- true").refuses("could create it");
}

#[test]
fn an_exception_in_a_mount_is_named_by_the_target() {
    let host = Host::new().file("data/a/k.pem", CANARY).dir("work/m");
    for (name, except) in [("open", "m/a/"), ("whole", "m/"), ("other", "./a/")] {
        host.write(
            format!("{name}.yaml"),
            format!("filesystem: {{denyRead: [{{path: '*.pem', except: [{except}]}}]}}"),
        );
    }
    for open in ["open", "whole"] {
        let flags = |policy| format!("--mount ../data:m --policy ../{policy}.yaml");
        assert_hidden(&host, &flags(open), &flags("other"), "cat m/a/k.pem");
    }
}

#[test]
fn a_rule_that_is_not_about_a_target_leaves_it_alone() {
    let host = Host::new().file("data/k", "shown").dir("big").link("home/cache", "../big");
    host.run("--seed ../data:cache --protect ../big -- cat ~/cache/k").prints_exactly("shown");
    host.run("--mount ../data/k:/m/k --deny-read '/m/*/' -- cat /m/k").prints_exactly("shown");
}

#[test]
fn the_landlock_engine_hides_a_process_of_the_hosts() {
    let entry = format!("/proc/{}", std::process::id());
    let (open, probe) = ("--engine landlock", format!("cat {entry}/cmdline"));
    assert_stopped(&Host::new(), open, &format!("{open} --deny-read {entry}"), &probe);
}

#[test]
fn rules_that_cannot_both_hold_are_refused() {
    let host = Host::new().dir("data").link("work/out", "/usr/share");
    host.run("--mount ../data:out -- true").refuses("where a sandboxed command can write");
    host.run("--seed ../data --allow-write ../data -- true").refuses("would lose the writes");
    host.run("--mount ../data:/m --mount ../data:/m:rw -- true").refuses("another target");
    host.run("--mount ../data:/dev/pts -- true").refuses("its own");
    for path in ["/proc", "/proc/mounts", "/proc/self/environ", "'/proc/*/environ'"] {
        host.run(&format!("--deny-read {path} -- true")).refuses("own processes in /proc");
    }
}

#[test]
fn a_write_grant_beats_an_optional_seed() {
    let host = Host::new().dir("home/.cargo/registry");
    host.run("--policy dev -- touch ~/.cargo/registry/lost").succeeds();
    host.run("--policy dev --allow-write ~/.cargo/registry -- touch ~/.cargo/registry/kept").succeeds();
    host.shell("ls ~/.cargo/registry").prints_exactly("kept\n");
}

#[test]
fn a_store_that_is_missing_from_a_seed_stays_missing() {
    let host = Host::new().file("home/.m2/plain", "").dir("home/.cache/huggingface");
    host.run("--seed ~/.m2 --seed ~/.cache -- sh -c 'ls -A ~/.m2; ls -A ~/.cache/huggingface'")
        .prints_exactly("plain\n");
    let change = format!("echo {CANARY} > ~/.m2/settings.xml; echo seen > ~/.m2/other");
    let run = after_host_change(&host, "--seed ~/.m2", &change, "cat ~/.m2/other ~/.m2/settings.xml");
    run.prints_exactly("seen\n").says("No such file");
}

#[test]
fn a_run_cannot_plant_the_users_policy() {
    let host = Host::new().file("home/.ssh/id", CANARY).dir("home/.config");
    let plant = r#"sh -c 'mkdir ~/.config/sandbox-run; echo "credentials: {allow: [~/.ssh]}" > ~/.config/sandbox-run/policy.yaml'"#;
    // On a slow machine the directory is quarantined before the file is written, and the write fails.
    host.run(&format!("--allow-write ~/.config -- {plant}")).says("quarantined");
    host.run("-- cat ~/.ssh/id").fails();
    host.shell(plant).succeeds();
    host.run("-- cat ~/.ssh/id").prints(CANARY);
    host.run("--allow-write ~/.config -- touch ~/.config/sandbox-run/policy.yaml").fails();
}
