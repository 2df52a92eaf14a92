//! Hosts that refuse a layer: each cause gets its own message and fix, and the command never runs.

use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};

use super::{path, report, run_after, run_sampled};
use crate::agents::mock::{MockModel, host_with_agents};
use crate::support::{CANARY, Host, OWN_USER_NAMESPACE, Run, failing_calls, failing_when, in_private_network};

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

/// The default is refused with `words`, and `auto`, which the message offers, works and says `note`.
#[track_caller]
fn assert_refused(run: impl Fn(&Host, &str) -> Run, words: [&str; 2], note: &str) {
    let host = Host::new();
    run(&host, "-- touch ran").refuses(words[0]).says(words[1]).says("--engine auto");
    assert!(!host.has("work/ran"));
    run(&host, "--engine auto -- touch ran").succeeds().says(note);
    assert!(host.has("work/ran"));
}

#[test]
fn a_sysctl_is_named() {
    run_after(&Host::new(), "true", "-- true").succeeds();
    let words = ["the sysctl user.max_user_namespaces is 0", "sysctl -w user.max_user_namespaces="];
    assert_refused(|host, arguments| run_after(host, NO_USER_NAMESPACES, arguments), words, "only the landlock engine");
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
        run("").refuses("user.max_user_namespaces").says("--engine auto");
        run("--engine auto").succeeds();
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
    assert_refused(
        run_in_container,
        ["a seccomp filter blocks them", "seccomp=unconfined"],
        "only the landlock engine",
    );
}

#[test]
fn a_masked_proc_is_named() {
    let words = ["cannot mount a fresh /proc: this one is masked", "systempaths=unconfined"];
    assert_refused(|host, arguments| run_after(host, MASKED_PROC, arguments), words, "/proc is masked");
}

#[test]
fn auto_is_the_default_engine_where_that_works() {
    let host = Host::new();
    let run = host.run("--engine auto --report ../report.json -- true");
    assert_eq!((&*run.succeeds().stderr, &report(&host)["engine"]), ("", &"namespaces".into()));
}

#[test]
fn with_a_masked_proc_the_other_namespaces_hold() {
    let host = Host::new().file("work/key", CANARY).file("work/.envrc", "old\n").file("data/a", "A");
    let run = |flags: &str, script: &str| {
        run_after(&host, MASKED_PROC, &format!("--engine auto --report ../report.json {flags} -- sh -c '{script}'"))
    };
    run("", "cat key").prints(CANARY);
    let own_id = "read id rest < /proc/self/stat; test $id = $$";
    let script =
        format!("cat key /proc/*/cwd/key /proc/*/environ; echo new > .envrc; sleep 999 & {own_id} && cat /in/a");
    let host_env = run("--deny-read key --mount ../data:/in", &script);
    assert!(host_env.succeeds().never_prints(CANARY).never_prints("ROOT=").stdout.ends_with('A'));
    assert_eq!(host.read("work/.envrc"), "old\n");
    let namespaces = report(&host)["layers"]["namespaces"].to_string();
    assert!(namespaces.contains("network") && !namespaces.contains("pid"), "{namespaces}");
    run("", "echo 0 > /proc/self/oom_score_adj").fails();
    run("--nested", "true").refuses("where /proc is masked");
    let live = "$SR --engine auto --detach --name a >&2; trap '$SR stop a' EXIT
        $SR update a --allow-read ../data; $SR exec a -- cat ../data/a";
    host.spawn_unshared(OWN_USER_NAMESPACE, MASKED_PROC, live).wait().succeeds().prints("A");
}

#[test]
fn a_missing_landlock_is_named() {
    for (errno, words) in [(libc::ENOSYS, ["this kernel lacks it", "5.19"]), (libc::EOPNOTSUPP, ["at boot", "lsm="])] {
        assert_refused(|host, arguments| run_without_landlock(host, errno, arguments), words, "only the mounts engine");
    }
}

#[test]
fn our_own_sandbox_is_named() {
    let host = Host::new();
    let inner = "--allow-read \"$SR\" --uid 1000 -- \"$SR\" -- true";
    host.run(inner).refuses("already a sandbox-run sandbox").says("--nested");
    host.run(&format!("--nested {inner}")).succeeds();
}
