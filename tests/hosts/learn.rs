//! `--learn`: the smallest policy that would have allowed what was denied.

use serde_json::{Value, json};

use super::{json_file, path};
use crate::support::{CANARY, Host, in_private_network};

/// The learned entries under `key` that lie in the made-up host, relative to it.
fn learned(host: &Host, key: &str) -> Vec<String> {
    let entries = json_file(host, "learned.json")["filesystem"][key].as_array().cloned().unwrap_or_default();
    let relative =
        |entry: &Value| Some(entry.as_str().or(entry["path"].as_str())?.strip_prefix(&path(host, ""))?.into());
    entries.iter().filter_map(relative).collect()
}

#[test]
fn the_learned_policy_lets_the_work_through_and_no_more() {
    let host = Host::new().file("data/a", "A").file("data/other", CANARY).file("out/old", "B");
    let work = "sh -c 'test -d ../data; cat ../data/a ../out/old; echo C > ../out/new; echo D >> ../out/old'";
    host.run(&format!("--learn ../learned.json -- {work}")).fails().prints_exactly("");
    assert!(!host.has("out/new"), "it ran confined");
    assert_eq!([learned(&host, "allowRead"), learned(&host, "allowWrite")], [["data/a"], ["out"]]);
    host.run(&format!("--policy ../learned.json -- {work}")).succeeds().prints_exactly("AB");
    assert_eq!(host.read("out/new"), "C\n");
    host.run("--policy ../learned.json -- cat ../data/other").fails();
}

#[test]
fn each_round_adds_to_the_last() {
    let host = Host::new().file("data/a", "A").file("data/b", "B");
    let work = "sh -ec 'cat ../data/a; cat ../data/b'";
    host.run(&format!("--learn ../learned.json -- {work}")).fails();
    host.run(&format!("--policy ../learned.json --learn ../learned.json -- {work}")).fails();
    assert_eq!(learned(&host, "allowRead"), ["data/a", "data/b"]);
    host.run(&format!("--policy ../learned.json -- {work}")).succeeds();
}

#[test]
fn a_policy_in_use_loses_nothing() {
    let host = Host::new().file("data/a", "A").file("p.toml", "version = 1\n[env.set]\nKEPT = \"#1\"\n");
    host.run("--policy ../p.toml --learn ../p.toml -- cat ../data/a").fails();
    host.run("--policy ../p.toml -- sh -c 'cat ../data/a; echo $KEPT'").prints_exactly("A#1\n");
    for (name, text) in [("p.toml", "version = 1 # mine\n"), ("p.yaml", "version: 1\n"), ("p.json", "{} // mine")] {
        host.write(name, text);
        host.run(&format!("--policy ../{name} --learn ../{name} -- true")).refuses("a file of its own");
        assert_eq!(host.read(name), text);
    }
}

#[test]
fn nothing_in_or_above_a_seal_is_suggested() {
    let host = Host::new().file("eval/answers/1", CANARY).file("eval/task", "task").file("home/.aws/key", CANARY);
    let snoop = "sh -c 'ls ../eval / ~/..; touch ../eval/new; cat ../eval/answers/1 ~/.aws/key ../eval/task'";
    host.run(&format!("--protect ../eval/answers --learn ../learned.json -- {snoop}")).fails();
    assert_eq!(learned(&host, "allowRead"), ["eval/task"]);
    assert!(!host.read("learned.json").contains("allowWrite") && !host.read("learned.json").contains("\"/\""));
    host.run(&format!("--policy ../learned.json -- {snoop}")).prints("task").never_prints(CANARY);
}

#[test]
fn a_name_is_never_read_back_as_a_pattern_or_a_variable() {
    let host = Host::new().file("data/*", "A").file("data/${HOME}", "B").file("data/other", CANARY);
    let work = "cat '../data/*' '../data/${HOME}' ../data/missing";
    host.run(&format!("--learn ../learned.json -- {work}")).fails();
    host.run(&format!("--policy ../learned.json -- {work} ../data/other")).prints_exactly("AB");
}

#[test]
fn refused_hosts_are_learned_unless_they_are_denied() {
    in_private_network(&[], || {
        let host = Host::new();
        let urls = "http://a.test https://a.test http://b.test:8080 http://denied.test";
        host.run(&format!("--network allowlist --deny-host denied.test --learn ../learned.json -- curl -s {urls}"));
        assert_eq!(json_file(&host, "learned.json")["network"], json!({ "allow": ["a.test", "b.test:8080"] }));
        host.run("why --policy ../learned.json --host b.test:8080").succeeds();
    });
}

#[test]
fn git_needs_no_grant_of_the_users_config() {
    let host = Host::new().repository().file("home/.gitconfig", "[user]\nname = Ada\n");
    host.run("--learn ../learned.json -- git config user.name").prints("Ada").never_prints(".gitconfig");
    assert_eq!(learned(&host, "allowRead"), [""; 0]);
    host.run("--trace -- cat ~/.gitconfig").fails().says("--allow-read");
}
