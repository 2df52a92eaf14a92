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

#[test]
fn a_new_terminal_works_and_the_hosts_stay_closed() {
    let program = "import os, sys
master, slave = os.openpty()
os.write(slave, b'own'); print(os.read(master, 9), os.isatty(slave))
try: os.open(sys.argv[1], os.O_RDWR | os.O_NOCTTY); print('other')
except OSError: pass";
    let (host, other) = (Host::new().file("work/probe.py", program), nix::pty::openpty(None, None).unwrap());
    let probe = format!("python3 -S probe.py {}", nix::unistd::ttyname(&other.slave).unwrap().display());
    host.shell(&probe).prints_exactly("b'own' True\nother\n");
    host.run(&format!("{ENGINE} -- {probe}")).prints_exactly("b'own' True\n");
}

#[test]
fn paths_into_the_workspace_follow_its_copy_there_and_back() {
    let host = Host::new().executable("work/bin/tool", "#!/bin/sh\nln -s $PWD/a sub/link; cat $1").file("work/a", "A");
    let host = host.dir("work/sub");
    host.shell(&format!("PATH=$PWD/bin:$PATH $SR {ENGINE} --workspace-mode copy -- tool $PWD/a")).prints_exactly("A");
    host.run(&format!("{ENGINE} --copy last --workspace-mode read -- sh -c 'cat sub/link; ! touch a'"))
        .succeeds()
        .prints("A");
    host.run("changes apply").succeeds();
    assert_eq!(host.read("work/sub/link"), "A");
}

#[test]
fn a_grant_of_tmp_does_not_show_another_runs_home() {
    let host = Host::new();
    let script = format!("echo {CANARY} > ~/key; echo ~ > up; until [ -e done ]; do sleep 0.02; done");
    // In a `/tmp` of their own, which other tests' runs leave alone.
    let runs = format!(
        "$SR {ENGINE} -- sh -c '{script}' & until [ -s up ]; do sleep 0.02; done; cat $(cat up)/key
        for engine in namespaces landlock; do $SR --engine $engine --allow-read /tmp -- cat $(cat up)/key || :; done >&2
        $SR --engine landlock --allow-write /tmp -- touch done; wait"
    );
    let set_up = "mount --bind $ROOT /mnt; cp $SR /mnt/runner; mount -t tmpfs none /tmp; cd /mnt/work";
    let run = host.spawn_with_mounts(set_up, &format!("cd /mnt/work; HOME=/mnt/home SR=/mnt/runner; {runs}")).wait();
    assert!(!run.succeeds().prints(CANARY).says("private homes of other runs").stderr.contains(CANARY));
}

#[test]
#[ignore = "second tier: needs Java and tmux"]
fn programs_that_ignore_tmpdir_find_the_private_one() {
    let source = r#"class T { public static void main(String[] a) throws Exception { java.io.File.createTempFile("abc", ""); } }"#;
    let host = Host::new().file("work/T.java", source);
    let script = "java T.java; tmux new -d 'echo inside > seen; tmux wait -S done' \\; wait done; cat seen";
    host.run(&format!("{ENGINE} --env SHELL=/bin/sh -- sh -ec \"{script}\"")).succeeds().prints_exactly("inside\n");
}
