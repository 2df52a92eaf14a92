//! The event stream.

use std::collections::BTreeSet;

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::{Live, of_kind, until};
use crate::network::{https, on_mock_network};
use crate::support::{CANARY, Host, Scripts, eventually};

#[test]
fn every_kind_fits_the_schema_and_none_holds_a_secret_a_query_or_a_body() {
    on_mock_network(|host, authority| {
        let (_api, host) = (https(authority, "api.test"), host.file("data/file", ""));
        let live = Live::start(&host, "--secret TOKEN=api.test --max-requests 1 --trace --events ../events");
        let following = host.spawn(&format!("logs {} -f --json", live.id));
        let curl = r#"curl -sS -H "X-Key: $TOKEN" -d private-body 'https://api.test/v1/x?private=query'"#;
        let script = format!("{curl}; {curl}; curl -s http://other.test; cat ../data/file || echo {{}} > .mcp.json");
        live.sh(&format!("{script}; sandbox-run ask --allow-host b.test --why x --wait 0.1")).exits(1);
        live.update("--allow-host a.test").succeeds();
        live.run("stop", "").succeeds();

        let text = following.wait().succeeds().never_prints(CANARY).never_prints("private").stdout.clone();
        assert_eq!(text, host.read("events"));
        let schema = jsonschema::validator_for(&host.run("schema events").json()).unwrap();
        let events: Vec<Value> = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(events.iter().all(|event| schema.is_valid(event) && event["run"] == *live.id && event["version"] == 1));
        assert!(!schema.is_valid(&json!({ "version": 1, "time": "", "run": "", "kind": "connection" })));
        let kinds = "started connection request denied asked updated exec guarded limit ended".split(' ');
        assert_eq!(BTreeSet::from_iter(events.iter().map(|event| event["kind"].as_str().unwrap())), kinds.collect());
        let requests =
            of_kind(&text, "request").into_iter().map(|it| json!([it["host"], it["port"], it["path"], it["allowed"]]));
        assert_eq!(
            json!(Vec::from_iter(requests)),
            json!([["api.test", 443, "/v1/x", true], ["api.test", 443, "/v1/x", false]])
        );
    });
}

#[test]
fn the_command_cannot_forge_them_and_they_survive_a_kill() {
    let host = Host::new();
    let forge = "echo forged >> events || rm events || mv events x || echo held";
    host.inside("", &format!("touch events; {forge}")).prints_exactly("");
    let running = host.start_inside("--events events --role builder", &format!("{forge} > result; {}", until("false")));
    eventually("the start", || host.has("work/result") && host.read("work/events").contains("started"));
    running.signal(Signal::SIGKILL);
    running.wait();
    assert_eq!(host.run("logs --json").says("was killed").stdout, host.read("work/events"));
    host.run("--engine landlock --events events -- true").refuses("forging");
}

#[test]
fn a_refused_launch_has_an_end_and_replaces_no_input() {
    let host = Host::new().file("p.yaml", "{}").file("events", "old\n");
    host.run("--events ../events --allow-read ../missing -- true").refuses("missing");
    assert_eq!(of_kind(&host.read("events"), "ended")[0]["outcome"], "not-started");
    host.run("--events ../p.yaml --policy ../p.yaml -- true").refuses("the run uses that file");
    host.run("--events ../same --report ../same -- true").refuses("the run uses that file");
    assert_eq!(host.read("p.yaml"), "{}");
    host.outside("$SR --events /dev/fd/3 -- true 3>&1 | cat").prints(r#""kind":"ended""#);
}

#[test]
fn logs_means_the_newest_run_of_the_workspace() {
    let host = Host::new();
    host.run("logs").refuses("a run keeps its events if");
    host.shell("$SR --name job -- true; $SR --name job -- false; $SR -- sh -c 'exit 3'");
    for named in ["", "job"] {
        host.run(&format!("logs {named}")).succeeds().prints("with status 1");
    }
}
