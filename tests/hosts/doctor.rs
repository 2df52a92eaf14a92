//! `doctor` finds out by trying.

use serde_json::Value;

use super::refusals::{MASKED_PROC, NO_USER_NAMESPACES, run_without_landlock};
use super::{run_after, run_sampled};
use crate::support::{Host, Run, tools_dir};

fn failed(run: &Run) -> Vec<String> {
    let checks = run.json()["checks"].as_array().unwrap().clone();
    checks.iter().filter(|check| check["ok"] == false).map(|check| check["name"].as_str().unwrap().into()).collect()
}

fn check(run: &Run, name: &str) -> Value {
    run.json()["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap().clone()
}

#[test]
fn a_good_host_passes_and_is_left_as_it_was() {
    let host = Host::new().dir("tmp");
    let tmp = host.path("tmp");
    let host = host.env("TMPDIR", tmp);
    let run = run_sampled(&host, "doctor --json");
    assert_eq!(failed(run.succeeds()), ["cgroups"], "{}", run.stdout);
    run_sampled(&host, "doctor").succeeds().prints("ok    namespaces").prints("Landlock ABI").prints("sampled");
    host.shell("find ../home ../tmp . -mindepth 1").prints_exactly("");
}

#[test]
fn it_passes_in_a_directory_that_cannot_be_a_workspace() {
    let host = Host::new();
    run_after(&host, "cd /", "-- true").refuses("cannot use / as the workspace");
    run_after(&host, "cd /", "doctor").succeeds().prints("ok    the policy");
    run_after(&host, "cd /", "doctor --workspace .").exits(1).prints("cannot use / as the workspace");
}

#[test]
fn each_refusal_fails_its_own_checks_with_its_own_fix() {
    let host = Host::new();
    for (run, works, fix) in [
        (run_after(&host, NO_USER_NAMESPACES, "doctor --json"), "landlock", "sysctl -w"),
        (run_after(&host, MASKED_PROC, "doctor --json"), "landlock", "systempaths"),
        (run_without_landlock(&host, libc::EOPNOTSUPP, "doctor --json"), "mounts", "lsm="),
    ] {
        assert_eq!(run.exits(1).json()["ok"], false);
        assert!(check(&run, "namespaces")["fix"].as_str().unwrap().contains(fix), "{}", run.stdout);
        assert!(check(&run, works)["ok"] == true && check(&run, "trace")["ok"] == true, "{}", run.stdout);
    }
}

#[test]
fn the_status_follows_what_the_policy_needs() {
    let host = Host::new().file("p.yaml", "limits: { memory: 1G, requireCgroup: true }");
    run_after(&host, NO_USER_NAMESPACES, "doctor").exits(1).prints("FAIL  namespaces").prints("help: ");
    run_after(&host, NO_USER_NAMESPACES, "doctor --engine landlock").succeeds();
    run_after(&host, MASKED_PROC, "doctor --engine auto").succeeds().prints("6 namespaces");
    run_sampled(&host, "doctor --policy ../p.yaml").exits(1).prints("FAIL  cgroups");
}

#[test]
fn each_role_gets_a_row() {
    let policy = "roles:\n  builder: {}\n  snoop: { filesystem: { allowRead: [~/.ssh] } }\n";
    let host = Host::new().file("p.yaml", policy).dir("home/.ssh");
    run_sampled(&host, "doctor --policy ../p.yaml")
        .exits(1)
        .prints("builder")
        .prints("snoop")
        .prints("credential store");
    let roles = run_sampled(&host, "doctor --json --policy ../p.yaml").json()["roles"].as_array().unwrap().clone();
    assert_eq!(roles.iter().filter(|role| role["ok"] == false).count(), 1, "{roles:?}");
    assert!(!host.has("home/.local"));
}

#[test]
#[ignore = "second tier: needs AppArmor's parser"]
fn apparmors_parser_accepts_the_profile_wherever_the_binary_is() {
    let tree = tools_dir().join("hosts/apparmor");
    let host = Host::new().env("TREE", tree).dir("odd \"* {a,b}");
    let parse = "$TREE/lib64/ld-linux-x86-64.so.2 --library-path $TREE/usr/lib/x86_64-linux-gnu \
                 $TREE/usr/sbin/apparmor_parser --config-file /dev/null -QK --base $TREE/etc/apparmor.d";
    let binary = crate::support::binary();
    host.run("doctor --apparmor-profile").succeeds().prints(binary.to_str().unwrap()).prints("userns,");
    host.shell(&format!("\"$SR\" doctor --apparmor-profile > p && {parse} p")).succeeds();
    host.shell(&format!("cp \"$SR\" ../odd*/; ../odd*/sandbox-run doctor --apparmor-profile > p && {parse} p"))
        .succeeds();
    host.shell(&format!("sed s/userns/nonsense/ p | {parse}")).fails();
}
