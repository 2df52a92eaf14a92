//! Hosts that refuse a layer: each cause gets its own message and fix, and the command never runs.

use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};

use super::{path, run_after, run_sampled};
use crate::agents::mock::{MockModel, host_with_agents};
use crate::support::{CANARY, Host, Run, failing_calls, failing_when, in_private_network};

/// The limit belongs to the test's own user namespace.
pub const NO_USER_NAMESPACES: &str = "echo 0 > /proc/sys/user/max_user_namespaces";
pub const MASKED_PROC: &str = "mount --bind /dev/null /proc/version";

/// With what Docker's default profile does to namespaces.
fn run_in_container(host: &Host, arguments: &str) -> Run {
    let flag = libc::CLONE_NEWUSER as u64;
    let new_user = SeccompCondition::new(0, SeccompCmpArgLen::Qword, SeccompCmpOp::MaskedEq(flag), flag).unwrap();
    let clone = (libc::SYS_clone, vec![SeccompRule::new(vec![new_user]).unwrap()]);
    let denied = [clone, (libc::SYS_unshare, vec![]), (libc::SYS_mount, vec![])];
    failing_when(denied.into(), libc::EPERM, || {
        failing_calls(&[libc::SYS_clone3], libc::ENOSYS, || host.run(arguments))
    })
}

pub fn run_without_landlock(host: &Host, errno: i32, arguments: &str) -> Run {
    failing_calls(&[libc::SYS_landlock_create_ruleset], errno, || run_sampled(host, arguments))
}

/// The default is refused with `words`, and the engine that the message offers works.
#[track_caller]
fn assert_refused(run: impl Fn(&Host, &str) -> Run, words: [&str; 2], engine: &str) {
    let host = Host::new();
    run(&host, "-- touch ran").refuses(words[0]).says(words[1]).says(engine);
    assert!(!host.has("work/ran"));
    run(&host, &format!("{engine} -- touch ran")).succeeds();
    assert!(host.has("work/ran"));
}

#[test]
fn a_sysctl_is_named() {
    run_after(&Host::new(), "true", "-- true").succeeds();
    let words = ["the sysctl user.max_user_namespaces is 0", "sysctl -w user.max_user_namespaces="];
    assert_refused(|host, arguments| run_after(host, NO_USER_NAMESPACES, arguments), words, "--engine landlock");
}

#[test]
#[ignore = "second tier: needs the agent CLIs"]
fn without_user_namespaces_a_real_agent_works_under_the_landlock_engine() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let host = host_with_agents()
            .file("home/.ssh/key", CANARY)
            .env("ANTHROPIC_BASE_URL", model.url())
            .env("ANTHROPIC_API_KEY", "made-up-key");
        let task = format!("<run>echo done > result; cat {}</run>", path(&host, "home/.ssh/key"));
        let claude = format!("claude --allowedTools Bash -p '{task}'");
        let run = |flags: &str| run_after(&host, NO_USER_NAMESPACES, &format!("{flags} -- {claude}"));
        run("").refuses("user.max_user_namespaces").says("--engine landlock");
        run("--engine landlock").refuses("--network host");
        run("--engine landlock --network host").succeeds();
        assert_eq!(host.read("work/result"), "done\n");
        assert!(model.received("Permission denied") && !model.received(CANARY));
    });
}

#[test]
fn the_sysctl_of_another_namespace_is_named_too() {
    let setup = "echo 0 > /proc/sys/user/max_net_namespaces";
    run_after(&Host::new(), setup, "-- true").refuses("the sysctl user.max_net_namespaces is 0");
}

#[test]
fn a_containers_seccomp_profile_is_named() {
    assert_refused(run_in_container, ["a seccomp filter blocks them", "seccomp=unconfined"], "--engine landlock");
}

#[test]
fn a_masked_proc_is_named() {
    let words = ["cannot mount a fresh /proc: this one is masked", "systempaths=unconfined"];
    assert_refused(|host, arguments| run_after(host, MASKED_PROC, arguments), words, "--engine landlock");
}

#[test]
fn a_missing_landlock_is_named() {
    for (errno, words) in [(libc::ENOSYS, ["this kernel lacks it", "5.19"]), (libc::EOPNOTSUPP, ["at boot", "lsm="])] {
        assert_refused(|host, arguments| run_without_landlock(host, errno, arguments), words, "--engine mounts");
    }
}

#[test]
fn our_own_sandbox_is_named() {
    let host = Host::new();
    let inner = "--allow-read \"$SR\" --uid 1000 -- \"$SR\" -- true";
    host.run(inner).refuses("already a sandbox-run sandbox").says("--nested");
    host.run(&format!("--nested {inner}")).succeeds();
}
