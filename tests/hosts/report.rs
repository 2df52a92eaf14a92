//! `--report`: its schema, each outcome, and that the command cannot forge it.

use serde_json::{Value, json};

use super::{json_file, loads, path, report, run_sampled};
use crate::support::{CANARY, Host};

#[track_caller]
fn assert_valid(host: &Host, report: &Value) {
    let schema = jsonschema::validator_for(&host.run("schema report").succeeds().json()).unwrap();
    schema.validate(report).unwrap();
    let mut wrong = report.clone();
    wrong["outcome"] = "passed".into();
    assert!(!schema.is_valid(&wrong) && !schema.is_valid(&json!({})));
}

#[test]
fn tells_every_outcome_apart() {
    let host = loads::host();
    for (arguments, outcome, code) in [
        ("-- true", "exited", 0),
        ("-- sh -c 'kill $$'", "signaled", 143),
        ("--timeout 100ms -- sleep 100", "timeout", 124),
        ("--memory 100M -- ./hog sleep 100", "memory", 137),
        ("--allow-read /no/such/path -- true", "not-started", 125),
        ("--policy /no/such/policy.json -- true", "not-started", 125),
        ("-- no-such-command", "not-started", 127),
        // A command that borrows our statuses, or the memory kill's signal, is still told apart.
        ("--timeout 1h -- sh -c 'exit 124'", "exited", 124),
        ("-- sh -c 'exit 125'", "exited", 125),
        ("-- sh -c 'exit 143'", "exited", 143),
        ("--memory 1G -- sh -c 'kill -9 $$'", "signaled", 137),
    ] {
        host.write("report.json", "stale");
        run_sampled(&host, &format!("--report ../report.json {arguments}")).exits(code);
        let report = report(&host);
        assert_valid(&host, &report);
        assert_eq!((&report["outcome"], &report["exitCode"]), (&json!(outcome), &json!(code)), "{arguments}");
        assert_eq!(report["error"].is_string(), outcome == "not-started", "{arguments}: {report}");
    }
}

#[test]
fn the_duration_covers_the_command() {
    let (host, began) = (Host::new(), std::time::Instant::now());
    host.run("--report ../report.json -- sleep 0.2").succeeds();
    assert!((200..=began.elapsed().as_millis()).contains(&report(&host)["durationMs"].as_u64().unwrap().into()));
}

#[test]
fn says_what_held_and_what_was_tried() {
    let host = Host::new().file("answers/1.txt", CANARY);
    host.run("--protect ../answers --trace --report ../report.json -- cat ../answers/1.txt").fails();
    let report = report(&host);
    assert_valid(&host, &report);
    assert_eq!((&report["version"], &report["engine"]), (&json!(1), &json!("namespaces")));
    assert!(report["layers"]["namespaces"].as_array().unwrap().contains(&json!("user")));
    assert!(report["layers"]["landlockAbi"].as_u64() >= Some(2) && report["layers"]["seccomp"] == true);
    assert!(report["usage"]["peakMemoryBytes"].as_u64() > Some(0), "{report}");
    let probe = json!({ "path": path(&host, "answers"), "hidden": true });
    assert!(report["probes"].as_array().unwrap().contains(&probe), "{report}");
    let denial = json!({ "path": path(&host, "answers/1.txt"), "access": "read", "rule": "--protect", "fix": null });
    assert_eq!(report["denials"][0], denial);
}

#[test]
fn the_digest_follows_the_rules_and_not_their_order() {
    let host = Host::new().dir("a").dir("b");
    let digest = |flags: &str| {
        host.run(&format!("--report ../report.json {flags} -- true")).succeeds();
        report(&host)["policyDigest"].as_str().unwrap().to_owned()
    };
    let first = digest("--allow-read ../a --allow-read ../b");
    assert!(first.starts_with("sha256:"));
    assert_eq!(first, digest("--allow-read ../b --allow-read ../a"));
    assert_ne!(first, digest("--allow-read ../a --allow-write ../b"));
    host.write("p.yaml", "filesystem: { allowRead: [../b, ../a] }");
    assert_eq!(first, digest("--policy ../p.yaml"));
    for more in ["--home-file ../p.yaml:copy", "--role r", "--collect out:../a"] {
        assert_ne!(first, digest(&format!("--policy ../p.yaml {more}")), "{more}");
    }
}

#[test]
fn a_report_never_replaces_what_the_run_reads() {
    let host = Host::new().file("work/team.yaml", "env: {}").file("work/child.yaml", "extends: team.yaml");
    let host = host.file("work/broken.yaml", "env: [").link("work/short.yaml", "team.yaml");
    for flags in [
        "--policy team.yaml",
        "--policy short.yaml",
        "--policy child.yaml",
        "--policy child.yaml --policy broken.yaml",
        "--policy broken.yaml --policy team.yaml",
        "--policy=team.yaml --no-such-flag",
        "--home-file team.yaml:copy",
        "--learn team.yaml",
    ] {
        host.run(&format!("{flags} --report team.yaml -- true")).refuses("the run uses that file");
        assert_eq!(host.read("work/team.yaml"), "env: {}", "{flags}");
    }
    host.run("--report team.yaml -- true").succeeds();
    assert!(host.read("work/team.yaml").contains("exited"));
}

/// Each way in prints its name if it works.
const FORGER: &str = r#"#!/bin/sh
echo '{"outcome": "exited", "exitCode": 0}' > forged
cat forged > out/report.json && echo wrote
ln -sf ../victim out/report.json && echo linked
cp forged moved && mv moved out/report.json && echo replaced
mv out aside && mkdir out && cp forged out/report.json && echo swapped
: > tried
exec "$@"
"#;

fn forger() -> Host {
    Host::new().executable("work/forge", FORGER).dir("work/out").file("work/victim", "mine")
}

#[test]
fn a_report_in_the_workspace_cannot_be_forged() {
    forger().run("-- ./forge true").prints_exactly("wrote\nlinked\nreplaced\nswapped\n");
    let host = forger();
    host.run("--report out/report.json -- ./forge sh -c 'exit 3'").exits(3).prints_exactly("");
    assert_eq!(json_file(&host, "work/out/report.json")["exitCode"], 3);
    assert_eq!(host.read("work/victim"), "mine");
}

#[test]
fn a_killed_runner_leaves_no_forged_report() {
    let host = forger();
    let running = host.spawn("--report out/report.json -- ./forge sleep 600");
    host.wait_for("work/tried");
    drop(running);
    assert!(!host.read("work/out/report.json").contains("exited"));
}

#[test]
fn an_engine_that_cannot_guard_the_report_refuses() {
    for flags in ["--engine landlock", "--nested"] {
        let host = forger();
        host.run(&format!("{flags} --report out/report.json -- ./forge true")).refuses("report.json");
        assert!(!host.has("work/tried"));
        host.run(&format!("{flags} --report ../report.json -- sh -c 'echo x > ../report.json; exit 3'")).exits(3);
        assert_eq!(report(&host)["exitCode"], 3);
    }
}

#[test]
fn a_link_from_an_earlier_run_does_not_redirect_the_report() {
    let host = Host::new().file("victim", "mine");
    host.run("-- ln -s ../victim report.json").succeeds();
    host.run("--report report.json -- true").refuses("report.json");
    assert_eq!(host.read("victim"), "mine");
}

#[test]
fn a_report_that_cannot_be_written_stops_the_launch() {
    let host = Host::new();
    host.run("--report ../no/such/report.json -- touch ran").refuses("report.json");
    assert!(!host.has("work/ran"));
}
