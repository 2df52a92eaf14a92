//! No policy key is forgotten by the digest or by `explain`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::{CANARY, Host};

/// Keys that change nothing of what a run may do: they shape the policy itself, or only check it.
const WITHOUT_EFFECT: &str = "$schema version extends roles audit expect.read expect.write expect.hosts expect.denied";

/// The members of list entries that only decide which paths a rule has, or whether a missing one is an error.
const OF_PATHS: [&str; 5] = ["path", "optional", "literal", "except", "bestEffort"];

/// For each key, two values that differ in it alone, under the flags given. Null leaves the key out.
fn samples() -> Vec<(&'static str, &'static str, Value, Value)> {
    let (data, hidden, none) = (|| json!(["../data"]), || json!(["file"]), || Value::Null);
    let entry = |key, base: Value, member: &str, other: Value| {
        let mut changed = base.clone();
        changed[member] = other;
        (key, "", json!([base]), json!([changed]))
    };
    let public = |key, base, member, other| {
        let (key, _, one, other) = entry(key, base, member, other);
        (key, "--network public", one, other)
    };
    let mount = || json!({ "source": "../data", "target": "/m" });
    let seed = || json!({ "source": "../data", "target": "cache" });
    let collect = || json!({ "source": "out", "destination": "../data" });
    let file = || json!({ "source": "file", "destination": "a" });
    let secret = || json!({ "env": "TOKEN", "hosts": ["a.test"] });
    let fetched = |from| json!({ "env": "TOKEN", "hosts": ["a.test"], "from": from });
    let rule = || json!({ "host": "a.test" });
    vec![
        ("workspace.path", "", none(), json!("../data")),
        ("workspace.mode", "", none(), json!("copy")),
        ("workspace.history", "--workspace-mode copy", none(), json!("head")),
        ("workspace.snapshot", "", none(), json!(true)),
        ("filesystem.base", "", none(), json!("host")),
        ("filesystem.rootfs", "", none(), json!("../image")),
        ("filesystem.allowRead", "", none(), data()),
        ("filesystem.allowWrite", "--allow-read ../data", none(), data()),
        ("filesystem.denyRead", "", none(), hidden()),
        ("filesystem.denyWrite", "", none(), hidden()),
        ("filesystem.protected", "", none(), data()),
        entry("filesystem.mounts.source", mount(), "source", json!("../other")),
        entry("filesystem.mounts.target", mount(), "target", json!("/n")),
        entry("filesystem.mounts.write", mount(), "write", json!(true)),
        ("filesystem.sockets", "--allow-read ../data", none(), data()),
        ("filesystem.devices", "", none(), json!(["/dev/null"])),
        ("credentials.stores", "", none(), data()),
        ("credentials.allow", "", none(), json!(["~/.ssh"])),
        entry("credentials.secrets.env", secret(), "env", json!("OTHER_TOKEN")),
        entry("credentials.secrets.hosts", secret(), "hosts", json!(["b.test"])),
        entry("credentials.secrets.from.file", fetched(json!({ "file": "/a" })), "from", json!({ "file": "/b" })),
        entry("credentials.secrets.from.command", secret(), "from", json!({ "command": ["true"] })),
        entry("credentials.secrets.ttl", fetched(json!({ "file": "/a" })), "ttl", json!("1m")),
        entry("home.files.source", file(), "source", json!("../data/file")),
        entry("home.files.destination", file(), "destination", json!("b")),
        entry("home.files.content", json!({ "content": "a", "destination": "a" }), "content", json!("b")),
        entry("home.seed.source", seed(), "source", json!("../other")),
        entry("home.seed.target", seed(), "target", json!("store")),
        entry("home.collect.source", collect(), "source", json!("results")),
        entry("home.collect.destination", collect(), "destination", json!("../other")),
        entry("home.collect.maxFiles", collect(), "maxFiles", json!(7)),
        entry("home.collect.maxBytes", collect(), "maxBytes", json!("1M")),
        ("home.ephemeral", "--agent claude", none(), json!(true)),
        ("env.pass", "", none(), json!(["TOKEN"])),
        ("env.set", "", none(), json!({ "A": "1" })),
        ("env.drop", "", none(), json!(["LANG"])),
        ("env.inherit", "", none(), json!(true)),
        ("network.mode", "", none(), json!("public")),
        ("network.allow", "", json!(["a.test"]), json!(["b.test"])),
        ("network.deny", "--network public", none(), json!(["a.test"])),
        entry("network.allowRequests.host", rule(), "host", json!("b.test")),
        entry("network.allowRequests.methods", rule(), "methods", json!(["GET"])),
        entry("network.allowRequests.mutations", rule(), "mutations", json!([])),
        public("network.denyRequests.host", rule(), "host", json!("b.test")),
        public("network.denyRequests.methods", rule(), "methods", json!(["GET"])),
        public("network.denyRequests.mutations", rule(), "mutations", json!(["merge"])),
        ("network.hostPorts", "", json!([8001]), json!(["8002:8001"])),
        ("network.publish", "", json!([48001]), json!([48002])),
        ("network.localByAddress", "--network public", none(), json!(true)),
        ("git.fetch", "", none(), json!(true)),
        ("git.push", "", json!(true), json!(["agent/*"])),
        ("git.forge", "--workspace ../clone", none(), json!("github")),
        ("git.sign", "", none(), json!(true)),
        ("limits.memory", "", none(), json!("1G")),
        ("limits.cpus", "", none(), json!(1.5)),
        ("limits.pids", "", none(), json!(99)),
        ("limits.timeout", "", none(), json!("1m")),
        ("limits.requests", "--secret TOKEN=a.test", none(), json!(7)),
        ("limits.requireCgroup", "--pids 99", none(), json!(true)),
        ("agent.name", "", none(), json!("claude")),
        ("agent.login", "--agent claude", json!("copy"), json!("own")),
        ("agent.shareConfig", "--agent claude", none(), json!(false)),
        ("agent.trustWorkspace", "--agent claude", json!(false), json!(true)),
        ("agent.mcp", "--agent claude", none(), json!(["all"])),
        ("agent.shareHistory", "--agent claude", none(), json!(true)),
        ("agent.briefing", "--agent claude", none(), json!(true)),
        ("agent.hostedTools", "--agent claude", none(), json!(false)),
        ("engine", "", none(), json!("mounts")),
        ("nested", "--engine mounts", none(), json!(true)),
        ("uid", "", none(), json!(4321)),
    ]
}

/// The dotted keys below `schema`. A list's entries count as the list.
fn keys(root: &Value, schema: &Value, key: &str, found: &mut BTreeSet<String>) {
    let referred = schema["$ref"].as_str().and_then(|pointer| root.pointer(&pointer[1..]));
    let choices = ["anyOf", "oneOf", "allOf"].into_iter().flat_map(|word| schema[word].as_array()).flatten();
    referred.into_iter().chain(choices).chain(schema.get("items")).for_each(|inner| keys(root, inner, key, found));
    for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
        if key.contains('.') && OF_PATHS.contains(&name.as_str()) {
            continue;
        }
        let inner_key = [key, name].join(".").trim_start_matches('.').to_owned();
        found.remove(key);
        found.insert(inner_key.clone());
        keys(root, inner, &inner_key, found);
    }
}

fn host() -> Host {
    let host = Host::new().file("work/file", "").file("data/file", "").dir("other").dir("image/etc").dir("home/.ssh");
    let host = host.file("home/.claude/CLAUDE.md", "").file("home/.claude/.credentials.json", "{}");
    let host = host.file("clone/.git/config", "[remote \"origin\"]\nurl = git@a.test:b/c\n");
    let host = host.file("home/.gitconfig", "[user]\nsigningKey = ABCD\n");
    host.env("TOKEN", CANARY).env("OTHER_TOKEN", CANARY)
}

fn digest(host: &Host, flags: &str) -> Value {
    host.run(&format!("explain --json {flags}")).succeeds().json()["policyDigest"].clone()
}

#[test]
fn every_key_has_a_sample() {
    let (schema, mut found) = (Host::new().run("schema").succeeds().json(), BTreeSet::new());
    keys(&schema, &schema, "", &mut found);
    let known = samples().into_iter().map(|(key, ..)| key).chain(WITHOUT_EFFECT.split(' '));
    assert_eq!(found, known.map(String::from).collect());
}

#[test]
fn every_key_changes_the_digest_and_what_explain_says() {
    let (host, mut forgotten) = (host(), Vec::new());
    for (key, flags, one, other) in samples() {
        let [one, other] = [one, other].map(|value| {
            let path: Vec<_> = key.split('.').take(2).collect();
            let nest = |value, name: &&str| json!({ *name: value });
            let policy = if value.is_null() { json!({}) } else { path.iter().rev().fold(value, nest) };
            host.write("work/p.json", policy.to_string());
            let mut plan = host.run(&format!("explain --json --policy p.json {flags}")).succeeds().json();
            let text = host.run(&format!("explain --policy p.json {flags}")).succeeds().stdout.clone();
            [plan["policyDigest"].take(), plan, text.into()]
        });
        // `explain` prints nothing of the user's that may be a secret.
        let outputs = &["the digest", "explain --json", "explain"][..if key == "home.files.content" { 1 } else { 3 }];
        let alike = outputs.iter().zip(one.iter().zip(&other)).filter(|(_, (one, other))| one == other);
        forgotten.extend(alike.map(|(output, _)| format!("{output} forgets {key}")));
    }
    assert!(forgotten.is_empty(), "{forgotten:#?}");
}

#[test]
fn the_digest_tells_apart_what_shows_the_same_files() {
    let host = host();
    assert_ne!(digest(&host, "--allow-read ../data"), digest(&host, "--allow-socket ../data"));
    assert_ne!(digest(&host, "--mount ../data:/m"), digest(&host, "--seed ../data:/m"));
    assert_ne!(digest(&host, "--env A=xy"), digest(&host, "--env A=yx"));
}

#[test]
fn the_digest_is_the_same_for_the_same_rules() {
    let host = host();
    let secret = |hosts| json!({ "credentials": { "secrets": [{ "env": "TOKEN", "hosts": hosts }] } }).to_string();
    host.write("ab.json", secret(["a.test", "b.test"]));
    host.write("ba.json", secret(["b.test", "a.test"]));
    for (one, other) in [
        ("--engine landlock --agent claude --network host", "--engine landlock --agent claude --network host"),
        ("--policy eval --agent claude", "--policy eval --agent claude"),
        ("--policy ../ab.json", "--policy ../ba.json"),
        ("--allow-socket ../data --allow-socket ../other", "--allow-socket ../other --allow-socket ../data"),
        ("--mount ../data:/m --mount ../other:/n", "--mount ../other:/n --mount ../data:/m"),
        ("--allow-host a.test,b.test --allow-host a.test", "--allow-host b.test,a.test"),
        ("-- true", "--workspace . -- false"),
    ] {
        assert_eq!(digest(&host, one), digest(&host, other), "{one}");
    }
}

#[test]
fn a_plan_whose_paths_are_not_utf8_has_a_digest() {
    let script = r#"odd=$ROOT/$(printf 'a\377'); mkdir "$odd"; mv ../home ../data ../work "$odd"; cd "$odd/work"
        export HOME=$odd/home; git init -q; cp /dev/null ../ca.pem; export SSL_CERT_FILE=$odd/ca.pem
        $SR explain --json --policy eval --agent claude --login copy --seed ../data:cache --allow-socket ../data \
            --collect out:../data --home-file file:copy --deny-read missing --env "A=$odd" --secret TOKEN=a.test"#;
    host().shell(script).succeeds().prints("sha256:");
}
