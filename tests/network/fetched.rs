//! Secrets from a file or a command.

use serde_json::{Value, json};

use super::{https, on_mock_network};
use crate::support::{CANARY, Host};

const SEND: &str = r#"curl -sS -H "Key: $KEY" https://api.test/"#;

/// Returns the flag for a policy with the secret `KEY`.
fn policy(host: &Host, mut secret: Value) -> &'static str {
    (secret["env"], secret["hosts"]) = (json!("KEY"), json!(["api.test"]));
    host.write("p.json", json!({ "credentials": { "secrets": [secret] } }).to_string());
    "--policy ../p.json"
}

#[test]
fn a_file_is_read_outside_and_hidden_inside() {
    on_mock_network(|host, authority| {
        let api = https(authority, "api.test");
        let host = host.file("work/key", format!("{CANARY}\r\n"));
        let script = format!("--inherit-env -- sh -c 'cat key; env; {SEND}'");
        host.run(&script).prints(CANARY);
        let flag = policy(&host, json!({ "from": { "file": "key" } }));
        host.run(&format!("{flag} {script}")).prints("hello").never_prints(CANARY);
        assert_eq!(api.requests()[0].header("key"), CANARY);

        let host = host.file("home/private", CANARY).link("work/planted", "../home/private");
        policy(&host, json!({ "from": { "file": "planted" } }));
        host.run(&format!("{flag} -- true")).refuses("a sandboxed command can write there");
    });
}

#[test]
fn a_command_runs_only_for_a_launch_and_again_after_the_ttl() {
    on_mock_network(|host, authority| {
        let api = https(authority, "api.test");
        let host = host.executable("home/token", "#!/bin/sh\necho >> ~/runs; echo value-$(wc -l < ~/runs)-$PWD");
        let flag = policy(&host, json!({ "from": { "command": ["~/token"] }, "ttl": "200ms" }));
        for question in ["check", "explain", "why --host api.test"] {
            host.run(&format!("{question} {flag}")).succeeds();
        }
        assert!(!host.has("home/runs"));
        let script = format!("{SEND}; until test -e go; do sleep 0.05; done; {SEND}");
        let running = host.spawn(&format!("{flag} -- sh -c '{script}'"));
        crate::support::eventually("the first request", || !api.requests().is_empty());
        let runs = host.read("home/runs").len();
        crate::support::eventually("two more runs", || host.read("home/runs").len() > runs + 1);
        host.run("update --allow-write ~/token").refuses("secret KEY");
        host.write("work/go", "");
        running.wait().succeeds();
        let keys: Vec<_> = api.requests().iter().map(|request| request.header("key").to_owned()).collect();
        assert!(
            keys[0] != keys[1] && keys.iter().all(|key| key.starts_with("value-") && key.ends_with("-/")),
            "{keys:?}"
        );
    });
}

#[test]
fn no_command_runs_from_a_write_root() {
    let host = Host::new().executable("work/bin/token", "#!/bin/sh\ntouch ~/ran; echo planted");
    let (planted, bin) = (host.path("work/bin/token"), host.path("work/bin"));
    let host = host.link("home/linked", &planted).env("PATH", format!("{}:bin:/usr/bin:/bin", bin.display()));
    let host = host.executable("home/script", &format!("#!{}\n", planted.display()));
    for command in [
        json!(["token"]),
        json!(["bin/token"]),
        json!(["~/linked"]),
        json!(["~/script"]),
        json!(["sh", planted]),
        json!(["sh", "bin/token"]),
        json!(["sh", "-c", "token"]),
    ] {
        host.run(&format!("{} -- true", policy(&host, json!({ "from": { "command": command } }))))
            .refuses("secret KEY");
    }
    assert!(!host.has("home/ran"));
    host.shell("token").succeeds();
    assert!(host.has("home/ran"));
}

#[test]
fn no_variable_leads_the_command_into_a_write_root() {
    let host = Host::new().file("work/planted", "touch ~/ran");
    let planted = host.path("work/planted");
    let host = host.env("BASH_ENV", planted).env("KEPT", "value");
    let flag = policy(&host, json!({ "from": { "command": ["bash", "-uc", "echo $KEPT"] } }));
    host.run(&format!("{flag} -- true")).succeeds();
    assert!(!host.has("home/ran"));
    host.shell("bash -c :").succeeds();
    assert!(host.has("home/ran"));
}

#[test]
fn a_secret_that_cannot_be_had_stops_the_launch_unless_it_is_optional() {
    let host = Host::new();
    for (from, words) in [
        (json!({ "file": "missing" }), "cannot read"),
        (json!({ "command": ["false"] }), "its command failed"),
        (json!({ "command": ["yes"] }), "not one line"),
        (Value::Null, "is not set"),
    ] {
        host.run(&format!("{} -- true", policy(&host, json!({ "from": from })))).refuses(words);
        let flag = policy(&host, json!({ "from": from, "optional": true }));
        host.run(&format!("{flag} -- sh -c 'echo ${{KEY-unset}}'")).prints_exactly("unset\n");
    }
}
