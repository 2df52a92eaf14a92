//! What the mediator makes possible without namespaces, and what is left where there can be none.

use super::ENGINE;
use crate::network::{CURLS, https, on_mock_network};
use crate::support::{CANARY, Host, eventually, failing_when};

#[test]
fn a_host_is_asked_for_and_granted_while_it_runs() {
    on_mock_network(|host, authority| {
        let _server = https(authority, "api.test");
        for start in ["", "--allow-host other.test"] {
            let fetch = format!("{} https://api.test", CURLS[1]);
            let script = format!("! {fetch}; touch began; sandbox-run ask --allow-host api.test --why docs; {fetch}");
            let run = host.spawn(&format!("{ENGINE} {start} --name job -- sh -ec \"{script}\""));
            host.wait_for("work/began");
            host.shell("rm began").succeeds();
            eventually("the request", || host.run("approve").stdout.contains("docs"));
            host.run("approve --yes").succeeds();
            run.wait().succeeds().prints_exactly("hello");
        }
    });
}

#[test]
fn an_eval_works_on_a_copy_at_another_path() {
    let host = Host::new().file("work/a", "old\n").repository().file("work/answers/key", CANARY);
    let work = host.path("work").display().to_string();
    let script =
        format!("echo new > a; git commit -qam second; cat answers/key {work}/answers/key {work}/a; ls {work}");
    host.shell(&format!("cat {work}/answers/key")).prints(CANARY);
    // The second grant holds the original.
    for flags in ["", "--allow-read .."] {
        let run = host.run(&format!("--engine landlock {flags} --policy eval --protect answers -- sh -c '{script}'"));
        run.fails().prints_exactly("").says("the copy is at");
    }
    assert_eq!(host.read("work/a"), "old\n");
    let id = host.run("changes list --json").json()["copies"][0]["id"].as_str().unwrap().to_owned();
    host.run(&format!("changes apply {id}")).succeeds().says("commits are at");
    assert_eq!(host.read("work/a"), "new\n");
}

#[test]
fn exec_enters_the_copy_where_the_caller_stands() {
    let host = Host::new().file("work/sub/a", "A").repository().cwd("work/sub");
    let script = format!(
        "$SR {ENGINE} --workspace-mode copy --detach --name job >&2; trap '$SR stop job' EXIT; $SR exec job -- cat a"
    );
    host.shell(&script).succeeds().prints("A");
}

#[test]
fn the_policy_for_development_runs() {
    on_mock_network(|host, authority| {
        let _server = https(authority, "api.test");
        let host = host.dir("home/.cache/pip");
        host.run(&format!("{ENGINE} --policy dev -- curl -sS https://api.test")).succeeds().prints_exactly("hello");
    });
}

#[test]
fn where_no_listener_can_be_had_the_network_is_refused_and_the_rest_is_named() {
    use seccompiler::{SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompRule};
    let flag = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let asks = SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::MaskedEq(flag), flag).unwrap();
    let host = Host::new();
    let run = |flags: &str| host.run(&format!("--engine landlock {flags} -- true"));
    assert!(!run("--allow-host a.test").succeeds().stderr.contains("mode and times"));
    failing_when([(libc::SYS_seccomp, vec![SeccompRule::new(vec![asks]).unwrap()])].into(), libc::EBUSY, || {
        run("--allow-host a.test").refuses("cannot filter the network: an outer sandbox or container");
        run("").succeeds().says("mode and times").says("no loopback");
    });
}

#[test]
fn the_note_says_when_the_agent_has_its_real_key() {
    let run = |flags: &str| Host::new().run(&format!("explain --engine landlock --agent claude {flags}"));
    run("--network host").succeeds().prints("real key");
    run("").succeeds().prints("is weaker").never_prints("real key");
}
