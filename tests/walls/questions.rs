//! `explain` and `why`.

use serde_json::{Value, json};

use crate::support::{CANARY, Host};

fn host() -> Host {
    let policy = "filesystem:\n  allowRead: [../data]\n  denyRead: [k]\n  protected: [../answers]\n";
    Host::new().file("p.yaml", policy).file("work/k", "").dir("data").dir("answers").dir("home/.ssh")
}

#[test]
fn why_names_the_rule_and_the_flag_that_lifts_it() {
    let host = host();
    host.run("why --policy ../p.yaml ../data").succeeds().prints("allowed").prints("p.yaml:2 (filesystem.allowRead)");
    host.run("why --policy ../p.yaml k").exits(1).prints("denied").prints("drop ../p.yaml:3 (filesystem.denyRead)");
    host.run("why --policy ../p.yaml ../answers/1").exits(1).prints("protected").never_prints("--allow");
    host.run("why ~/.ssh/id").exits(1).prints("credential store").prints("--allow-credential");
    host.run("why --write .mcp.json").succeeds().prints("quarantined");
    let denied = host.run("why --policy ../p.yaml --write ../data");
    let fix = denied.exits(1).stdout.split_once("help: add ").unwrap().1.trim();
    host.run(&format!("--policy ../p.yaml {fix} -- touch ../data/x")).succeeds();
}

#[test]
fn why_gives_a_flag_that_works_in_a_mount() {
    let host = host().dir("data/out");
    let flags = "--mount ../data:/m --allow-write ../data/out";
    host.run(&format!("{flags} -- touch /m/out/x")).fails();
    let denied = host.run(&format!("why {flags} --write /m/out"));
    let fix = denied.exits(1).stdout.split_once("help: use ").unwrap().1.trim_end_matches(" instead\n");
    host.run(&format!("{fix} -- touch /m/out/x")).succeeds();
    host.run("why --seed ../data:cache --write ~/cache/x").exits(1).prints("private layer");
}

#[test]
fn why_tells_of_a_directory_that_landlock_cannot_list() {
    let (host, flags) = (host().dir("data/secret"), "--engine landlock --allow-read ../data");
    host.run(&format!("why {flags} ../data")).succeeds().never_prints("listed");
    host.run(&format!("{flags} --deny-read ../data/secret -- ls ../data")).fails();
    host.run(&format!("why {flags} --deny-read ../data/secret ../data")).prints("cannot let it be listed");
}

#[test]
fn the_answers_about_proc_are_what_the_command_meets() {
    let host = Host::new();
    let hosts_process = format!("/proc/{}/status", std::process::id());
    for (flags, path, is_readable) in [
        ("", "/proc/cpuinfo", true),
        ("", "/proc/self/status", true),
        ("", hosts_process.as_str(), false),
        ("--deny-read /proc/cpuinfo", "/proc/cpuinfo", false),
    ] {
        let status = i32::from(!is_readable);
        host.run(&format!("{flags} -- cat {path}")).exits(status);
        host.run(&format!("why {flags} {path}")).exits(status).never_prints("--allow");
        for (key, is_met) in [("read", is_readable), ("denied", !is_readable)] {
            host.write("p.yaml", format!("expect: {{ {key}: [{path}] }}"));
            host.run(&format!("{flags} --policy ../p.yaml -- true")).exits(if is_met { 0 } else { 125 });
        }
    }
}

#[test]
fn explain_shows_each_rule_with_its_source() {
    let tree = host().run("explain --policy ../p.yaml --timeout 5m -- make all");
    let line = |word| {
        tree.succeeds()
            .stdout
            .lines()
            .find(|line| line.contains(word))
            .unwrap()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert!(line("p.yaml:2").contains("data read mounts ../p.yaml"), "{}", tree.stdout);
    assert!(line("p.yaml:3").contains("─ k hidden mounts ../p.yaml"), "{}", tree.stdout);
    assert!(line("p.yaml:4").contains("answers hidden"), "{}", tree.stdout);
    assert!(line("─ usr").contains("usr read mounts+landlock the system"), "{}", tree.stdout);
    tree.prints("make all").prints("5m").prints(".ssh").never_prints("\x1b");
}

#[test]
fn explain_as_json_names_the_layers_and_no_value_of_the_users() {
    let host = host().env("TOKEN", CANARY);
    let run = host.run(&format!("explain --json --engine mounts --policy ../p.yaml --env TOKEN --env SET={CANARY}"));
    let plan = run.never_prints(CANARY).prints("TOKEN").prints("SET").json();
    let is_data = |file: &&Value| file["path"] == json!(host.path("data"));
    let data = plan["files"].as_array().unwrap().iter().find(is_data).unwrap();
    assert_eq!((&data["access"], &data["layers"]), (&json!("read"), &json!(["mounts"])));
}

#[test]
fn asking_creates_nothing() {
    let host = host();
    let before = host.shell("find ..").stdout;
    for question in ["explain", "why .", "check"] {
        host.run(&format!("{question} --role new --workspace-mode copy")).succeeds();
    }
    host.shell("find ..").prints_exactly(&before);
}
