//! A file means the same in each syntax, and however an editor saved it.

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;

use super::{host_with, plan};
use crate::support::Host;

const JSON: &str = r#"// A comment.
{
  "filesystem": { "allowRead": ["../données"], "denyRead": ["*.pem",], }, /* another */
  "network": { "allow": ["api.test"] },
  "env": { "set": { "TEXT": "a\nb\n" } },
  "limits": { "memory": "2G" },
}
"#;

const YAML: &str = "---
# A comment.
filesystem:
  allowRead:
    - ../données/
  denyRead: ['*.pem']
  denyWrite:
network: { allow: [API.Test] }
env:
  set:
    TEXT: |
      a
      b
limits:
  memory: 2 GB
...
";

const TOML: &str = r#"# A comment.
network.allow = ["api.test."]
limits = { memory = "2GiB" }
env.set.TEXT = """
a
b
"""

[filesystem]
allowRead = ['./../données']
denyRead = ["*.pem"]
"#;

/// `text` as editors on each system save it.
pub fn savings(text: &str) -> Vec<Vec<u8>> {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
    vec![
        text.trim_end().into(),
        format!("\n\n{text}\n\n").into(),
        windows.clone().into(),
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(text, u16::to_le_bytes),
    ]
}

#[test]
fn every_saving_of_every_syntax_gives_one_plan() {
    let host = host_with("données/f work/a.pem");
    let flags = "--allow-read ../données --deny-read '*.pem' --allow-host api.test --env 'TEXT=a\nb\n' --memory 2g";
    for (name, text, empty) in [("p.json", JSON, "{}"), ("P.YML", YAML, ""), ("p.toml", TOML, "")] {
        host.write(name, empty);
        let expected = plan(&host, &format!("--policy ../{name} {flags}"));
        for bytes in savings(text) {
            host.write(name, bytes);
            assert_eq!(plan(&host, &format!("--policy ../{name}")), expected, "{name}");
        }
    }
}

#[test]
fn an_error_has_the_same_place_in_every_saving() {
    for bytes in savings("env:\n  set: { É: é }\nlimits: { é: 1 }").into_iter().skip(2) {
        Host::new().file("work/p.yaml", bytes).run("check --policy p.yaml").refuses("p.yaml:3:11");
    }
}

#[test]
fn a_file_with_only_comments_has_no_rules() {
    for (name, text) in [("p.yaml", "# none\n"), ("p.toml", "# none"), ("p.json", "// none\n{}")] {
        Host::new().file(name, text).run(&format!("--policy ../{name} -- true")).succeeds().says_nothing();
    }
    Host::new().file("p.yaml", "").run("--policy ../p.yaml -- true").succeeds().says("p.yaml is empty");
}

#[test]
fn yaml_leaves_a_value_as_it_was_spelled() {
    let text = "env:\n  set: &all { A: 1.10, B: no, C: 010, D: 12:30, E: ~ }\nroles: { r: { env: { set: { <<: *all, B: 0x1f } } } }";
    let host = Host::new().file("p.yaml", text);
    host.run("--policy ../p.yaml -- printenv A B C D E").prints_exactly("1.10\nno\n010\n12:30\n~\n");
    host.run("--policy ../p.yaml --role r -- printenv A B").prints_exactly("1.10\n0x1f\n");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 24, failure_persistence: None, ..Default::default() })]

    #[test]
    fn any_text_reaches_the_command_as_written(
        values in btree_map("V[A-Z]{1,4}", vec(any::<char>().prop_filter("NUL", |&c| c != '\0'), 0..12), 1..6),
        saving in 0..6usize,
    ) {
        let values: Vec<(String, String)> = values.into_iter().map(|(name, text)| (name, String::from_iter(text))).collect();
        let document = json!({ "env": { "set": values.iter().cloned().collect::<serde_json::Value>() } });
        let escaped = |text: &str| text.chars().map(|c| format!("\\U{:08x}", c as u32)).collect::<String>();
        let yaml: String = values.iter().map(|(name, text)| format!("    {name}: \"{}\"\n", escaped(text))).collect();
        let names: Vec<_> = values.iter().map(|(name, _)| name.as_str()).collect();
        let expected: String = values.iter().map(|(_, text)| format!("{text}\0")).collect();
        for (name, text) in [
            ("p.json", format!("{document:#}")),
            ("p.yaml", format!("env:\n  set:\n{yaml}")),
            ("p.toml", toml::to_string(&document).unwrap()),
        ] {
            let host = Host::new().file(name, &savings(&text)[saving]);
            host.run(&format!("--policy ../{name} -- printenv -0 {}", names.join(" "))).prints_exactly(&expected);
        }
    }
}
