//! Each flag means what its key does.

use super::{host_with, plan};
use crate::support::{CANARY, Host};

#[test]
fn a_flag_and_its_key_give_the_same_plan() {
    let host = host_with("work/sub/f data/f home/.netrc").env("TOKEN", CANARY).env("APP_A", "a").repository();
    let _socket = std::os::unix::net::UnixListener::bind(host.path("db.sock")).unwrap();
    // A file in use is read-only, which is part of the plan.
    let with = |keys: &str, flags: &str| {
        host.write("keys.yaml", keys);
        plan(&host, &format!("--policy ../keys.yaml {flags}"))
    };
    let plain = with("", "");
    for (flags, keys) in [
        ("--workspace sub", "workspace: { path: sub }"),
        ("--workspace-mode read", "workspace: { mode: read }"),
        ("--base host", "filesystem: { base: host }"),
        ("--allow-read ../data", "filesystem: { allowRead: [../data] }"),
        ("--allow-write ../data", "filesystem: { allowWrite: [../data] }"),
        ("--deny-read 'su*'", "filesystem: { denyRead: ['su*'] }"),
        ("--deny-write sub", "filesystem: { denyWrite: [sub] }"),
        ("--protect ../data", "filesystem: { protected: [../data] }"),
        ("--mount ../data:/data", "filesystem: { mounts: [{ source: ../data, target: /data }] }"),
        ("--mount ../data:/data:rw", "filesystem: { mounts: [{ source: ../data, target: /data, write: true }] }"),
        ("--allow-socket ../db.sock", "filesystem: { sockets: [../db.sock] }"),
        ("--allow-credential ~/.netrc", "credentials: { allow: [~/.netrc] }"),
        ("--secret TOKEN=a.test,b.test", "credentials: { secrets: [{ env: TOKEN, hosts: [a.test, b.test] }] }"),
        ("--home-file ../data/f:.rc", "home: { files: [{ source: ../data/f, destination: .rc }] }"),
        ("--seed ../data", "home: { seed: [../data] }"),
        ("--seed ../data:cache", "home: { seed: [{ source: ../data, target: cache }] }"),
        ("--env 'APP_*' --env B=c=d", "env: { pass: ['APP_*'], set: { B: c=d } }"),
        ("--inherit-env", "env: { inherit: true }"),
        ("--network public --deny-host a.test", "network: { mode: public, deny: [a.test] }"),
        ("--allow-host A.Test,b.test:22", "network: { allow: [a.test, 'b.test:22'] }"),
        ("--host-port 5432 --publish 8080:80", "network: { hostPorts: [5432], publish: ['8080:80'] }"),
        (
            "--memory 2g --cpus 1.5 --pids 9 --timeout 30m",
            "limits: { memory: 2 GB, cpus: 1.5, pids: 9, timeout: 1800 }",
        ),
        ("--agent codex --login copy --ephemeral", "agent: { name: codex, login: copy }\nhome: { ephemeral: true }"),
        ("--engine mounts", "engine: mounts"),
        ("--nested --uid 1234", "nested: true\nuid: 1234"),
    ] {
        let by_flag = with("", flags);
        assert_eq!(by_flag, with(keys, ""), "{flags}");
        assert_ne!(by_flag, plain, "{flags} changes nothing");
    }
}

#[test]
fn keys_that_act_around_the_run_work_from_a_file() {
    let keys =
        "home:\n  files: [{ destination: a/rc, content: text }]\n  collect: [{ source: a, destination: ../out }]";
    let host = Host::new().env("APP_A", "a").env("APP_KEY", CANARY);
    host.write("keys.yaml", format!("{keys}\nenv: {{ pass: ['APP_*'], drop: ['*_KEY'] }}"));
    host.run("--policy ../keys.yaml -- env").succeeds().prints("APP_A=a").never_prints(CANARY);
    host.shell("cat $(find ../out -name rc)").prints_exactly("text");
}

#[test]
fn an_unmet_expectation_stops_the_launch() {
    let host = host_with("data/f work/key");
    for (expect, flags) in [
        ("read: [../data/f]", "--allow-read ../data"),
        ("write: [../data]", "--allow-write ../data"),
        ("hosts: [a.test]", "--allow-host a.test"),
        ("denied: [key]", "--deny-read key"),
    ] {
        host.write("expect.yaml", format!("expect:\n  {expect}"));
        host.run("--policy ../expect.yaml -- echo ran").refuses("expect.yaml:2").prints_exactly("");
        host.run(&format!("check --policy ../expect.yaml {flags}")).succeeds();
    }
}

#[test]
fn no_grant_gets_past_an_expected_deny() {
    let host = host_with("data/f work/graders/public/f").file("expect.yaml", "expect: {denied: [graders, ../data]}");
    let flags = "--policy ../expect.yaml --deny-read graders";
    host.run(&format!("{flags} --allow-read graders/public -- true")).refuses("to be denied");
    host.run(&format!("{flags} --detach --timeout 10m")).succeeds();
    host.run("update --allow-read ../data").refuses("to be denied");
    host.run("stop").succeeds();
}

#[test]
fn the_last_of_a_repeated_scalar_flag_wins() {
    Host::new().run("--workspace-mode read --workspace-mode write -- touch f").succeeds();
}

#[test]
fn a_malformed_flag_says_what_it_takes() {
    let host = Host::new();
    for (flags, words) in [
        ("--mount data", "--mount takes SRC:DST"),
        ("--mount data:rw", "--mount takes SRC:DST"),
        ("--home-file a:", "--home-file takes SRC:DEST"),
        ("--home-file a:../b", "not inside the home"),
        ("--collect /etc:out", "not inside the home"),
        ("--secret TOKEN", "--secret takes NAME=HOST"),
        ("--memory lots", "expected a size such as"),
        ("--timeout 0", "must be more than 0"),
        ("--publish 1:2:3", "expected PORT or OUTER:INNER"),
        ("--network open", "none, allowlist, public, host"),
        ("--allow-host 'a b'", "not a host pattern"),
        ("--env =x", "not a variable's name"),
        ("--env A,B", "one name at a time"),
        ("--deny-raed x", "--deny-read"),
    ] {
        host.run(&format!("{flags} -- echo ran")).refuses(words).prints_exactly("");
    }
}

#[test]
fn a_tilde_that_the_shell_leaves_is_the_home_in_every_flag() {
    let host = Host::new().file("home/app/a", "");
    let flags = "--workspace=~/app --state-dir=~/state";
    host.run(&format!("{flags} --snapshot --report=~/report.json -- rm a")).succeeds();
    host.run(&format!("undo {flags}")).succeeds();
    host.run("why '~/app/a'").exits(1);
    assert!(["home/app/a", "home/state", "home/report.json"].iter().all(|path| host.has(path)) && !host.has("work/~"));
}

#[test]
fn an_agents_flag_without_an_agent_gets_a_note() {
    let host = Host::new().file("p.yaml", "agent: {login: own, mcp: [docs], shareHistory: true}");
    for flag in ["--login own", "--mcp docs", "--share-history"] {
        host.run(&format!("{flag} -- true")).succeeds().says("has no effect").says("--agent");
    }
    // One policy serves agents and plain commands.
    host.run("--policy ../p.yaml -- true").succeeds().says_nothing();
}
