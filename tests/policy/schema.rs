//! `sandbox-run schema` agrees with the parser, and the manual with both.

use serde_json::{Value, json};

use crate::support::Host;

fn schema() -> Value {
    Host::new().run("schema").succeeds().json()
}

/// Calls `visit` with each key that the schema names, and that key's own schema.
fn each_key(schema: &Value, visit: &mut impl FnMut(&str, &Value)) {
    for (key, own) in schema["properties"].as_object().into_iter().flatten() {
        visit(key, own);
    }
    let inner = schema.as_object().into_iter().flat_map(|entries| entries.values());
    inner.chain(schema.as_array().into_iter().flatten()).for_each(|inner| each_key(inner, visit));
}

#[test]
fn an_editor_accepts_and_rejects_what_the_parser_does() {
    let (validator, host) = (jsonschema::validator_for(&schema()).unwrap(), Host::new());
    for (valid, policy) in [
        (true, json!({ "$schema": "./schema.json", "version": 1, "extends": "review" })),
        (
            true,
            json!({ "extends": ["strict"], "filesystem": { "denyRead": ["a", { "path": "b", "optional": true }] } }),
        ),
        (true, json!({ "limits": { "memory": "2 GB", "cpus": 1.5, "pids": 9, "timeout": 90 } })),
        (true, json!({ "network": { "publish": [8080, "8081:80"] }, "env": { "set": { "A": 1, "B": true } } })),
        (true, json!({ "roles": { "a": { "workspace": { "mode": "read" } } } })),
        // What YAML makes of a key whose entries are commented out.
        (true, json!({ "env": null, "filesystem": { "denyRead": null }, "roles": { "a": null } })),
        (false, json!({ "version": 2 })),
        (false, json!({ "filesystem": { "denyRaed": [] } })),
        (false, json!({ "filesystem": { "denyRead": "a" } })),
        (false, json!({ "filesystem": { "denyRead": [{ "optional": true }] } })),
        (false, json!({ "network": { "mode": "open" } })),
        (false, json!({ "network": { "hostPorts": [0] } })),
        (false, json!({ "home": { "files": [{ "destination": "a" }] } })),
        (false, json!({ "roles": { "a": { "uid": -1 } } })),
    ] {
        assert_eq!(validator.is_valid(&policy), valid, "{policy}");
        host.write("p.json", policy.to_string());
        host.run("check --policy ../p.json").exits(if valid { 0 } else { 125 });
    }
}

#[test]
fn every_key_has_a_description_and_is_in_the_manual() {
    let (manual, mut count) = (include_str!("../../docs/policy.md"), 0);
    each_key(&schema(), &mut |key, own| {
        count += 1;
        assert!(own["description"].as_str().is_some_and(|text| !text.is_empty()), "{key} has no description");
        assert!(
            [format!("{key}`"), format!("`{key}.")].iter().any(|named| manual.contains(named)),
            "{key} is not in docs/policy.md"
        );
    });
    assert!(count > 70);
}

#[test]
fn every_policy_flag_is_in_the_manual() {
    let (manual, help) = (include_str!("../../docs/policy.md"), Host::new().run("check --help"));
    let flags: Vec<_> =
        help.stdout.lines().filter_map(|line| line.strip_prefix("      --")?.split([' ', '[']).next()).collect();
    assert!(flags.len() > 30);
    flags.iter().for_each(|flag| assert!(manual.contains(&format!("`--{flag}")), "--{flag} is not in docs/policy.md"));
}

#[test]
fn the_examples_in_the_manual_are_valid() {
    let examples = include_str!("../../docs/policy.md").split("```").skip(1).step_by(2);
    let examples = examples.filter_map(|example| example.split_once('\n'));
    let examples: Vec<_> = examples.filter(|(syntax, _)| ["json", "yaml", "toml"].contains(syntax)).collect();
    assert!(!examples.is_empty());
    for (syntax, text) in examples {
        let host = Host::new().dir("home/datasets").dir("work/migrations").file(format!("p.{syntax}"), text);
        host.run(&format!("check --policy ../p.{syntax}")).succeeds();
    }
}
