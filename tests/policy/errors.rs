//! A policy that is wrong, or too large, stops the launch and says where.

use crate::support::{CANARY, Host, Run};

fn run(name: &str, text: impl AsRef<[u8]>) -> Run {
    let host = Host::new().file(format!("work/{name}"), text);
    host.run(&format!("--policy {name} -- echo ran"))
}

#[track_caller]
fn assert_refused(name: &str, text: impl AsRef<[u8]>, place: &str, words: &[&str]) {
    let run = run(name, text);
    run.refuses(&format!("from: {name}:{place}")).prints_exactly("");
    words.iter().for_each(|words| _ = run.says(words));
}

#[test]
fn an_unknown_key_gets_its_place_and_the_nearest_one() {
    let words = ["unknown key `denyRaed`", "did you mean `denyRead`?"];
    assert_refused("p.json", "{\n  \"filesystem\": {\n    /* é */ \"denyRaed\": []\n  }\n}", "3:13", &words);
    assert_refused("p.yaml", "# é\nroles:\n  a:\n    filesystem: { denyRaed: [] }", "4:19", &words);
    assert_refused("p.toml", "version = 1\n\n[filesystem]\n  denyRaed = []", "4:3", &words);
    assert_refused("p.yaml", "filesystem:\n  allow_write: []", "2:3", &["did you mean `allowWrite`?"]);
    assert_refused("p.yaml", "filesystem:\n  denyRead: [{ path: a, optinal: true }]", "2:25", &["`optional`?"]);
    assert_refused("p.yaml", "limits: { disk: 1 }", "1:11", &["the keys here are memory, cpus"]);
}

#[test]
fn a_key_in_the_wrong_section_is_told_where_it_goes() {
    assert_refused("p.yaml", "filesystem:\ndenyRead: [a]", "2:1", &["`denyRead` goes inside `filesystem`"]);
    assert_refused("p.yaml", "roles:\n  a: { limits.pids: 9 }", "2:8", &["`pids` goes inside `limits`"]);
    assert_refused("p.toml", "[limits]\npids = 9\nengine = 'mounts'", "3:1", &["`engine` goes at the top"]);
}

#[test]
fn a_duplicate_key_is_never_resolved_silently() {
    let words = ["duplicate key `env`"];
    assert_refused("p.json", "{ \"env\": {},\n  \"env\": {} }", "2:3", &[words[0], "also at p.json:1:3"]);
    assert_refused("p.yaml", "env: {}\nuid: 1\n'env': {}", "3:1", &words);
    assert_refused("p.toml", "[env]\n[env]", "2:2", &words);
    assert_refused("p.yaml", "uid: 1\n---\nuid: 2", "2:1", &["second YAML document"]);
}

#[test]
fn a_wrong_value_says_what_was_expected() {
    for (text, place, words) in [
        ("filesystem:\n  denyRead: secrets", "2:13 (filesystem.denyRead)", "expected a list, found `secrets`"),
        ("filesystem:\n  denyRead:\n    - a\n    -\n", "4:", "found nothing"),
        ("filesystem: { denyRead: [''] }", "1:26", "cannot be empty"),
        ("filesystem: { denyRead: ['!a'] }", "1:26", "cannot negate"),
        ("filesystem: { denyRead: ['*[z-a]'] }", "1:26", "cannot read the glob"),
        ("filesystem: { mounts: [{ source: a }] }", "1:24", "the key `target` is missing"),
        ("network: { mode: alowlist }", "1:18 (network.mode)", "did you mean `allowlist`?"),
        ("network: { hostPorts: [70000] }", "1:24", "from 1 to 65535"),
        ("limits: { memory: plenty }", "1:19 (limits.memory)", "expected a size such as"),
        ("limits: { pids: 0 }", "1:17", "from 1 up"),
        ("nested: maybe", "1:9", "expected true or false"),
        ("home: { files: [{ destination: a }] }", "1:17", "either `source` or `content`"),
        ("roles: { 'a b': {} }", "1:10", "not a valid role name"),
        ("version: 2\nlater: key", "1:10", "the only version is 1"),
        ("- a", "1:1", "expected a mapping, found a list"),
    ] {
        assert_refused("p.yaml", text, place, &[words]);
    }
}

#[test]
fn bad_syntax_gets_its_place() {
    assert_refused("p.json", "{\n  \"uid\": 1\n  \"nested\": true\n}", "", &["invalid JSON"]);
    assert_refused("p.json", "", "1:1", &["the file is empty"]);
    assert_refused("p.yaml", "filesystem:\n  denyRead:\n    - *.pem", "3:7", &["invalid YAML", "in quotes"]);
    assert_refused("p.toml", "uid = 1\nengine = mounts", "2:10", &["invalid TOML"]);
    assert_refused("p.yaml", b"uid: 1\n# caf\xe9\n", "2:6", &["not UTF-8"]);
    assert_refused("p.yaml", "uid: 1\n\0\nnested: true", "2:1", &["not UTF-8"]);
}

#[test]
fn what_pasting_left_behind_is_named() {
    assert_refused("p.yaml", "```yaml\nuid: 1\n```", "1:1", &["line 1 has a Markdown fence"]);
    assert_refused("p.toml", "# “a”\n\nuid\u{a0}= 1", "3:", &["line 3 has a no-break"]);
    assert_refused("p.json", "{\n“uid”: 1 }", "2:1", &["line 2 has curly quotes"]);
}

#[test]
fn a_file_that_is_missing_or_of_no_known_syntax_is_an_error() {
    let host = Host::new().file("work/policy.txt", "{}").dir("work/dir.json");
    host.run("--policy gone.yaml -- true").refuses("cannot read the policy gone.yaml");
    host.run("--policy strcit -- true").refuses("did you mean `strict`?");
    host.run("--policy policy.txt -- true").refuses(".json, .yaml or .toml");
    host.run("--policy dir.json -- true").refuses("Is a directory");
    assert_refused("p.yaml", "\nextends: [gone.yaml]", "2:11", &["cannot read the policy gone.yaml"]);
}

#[test]
fn an_error_repeats_no_secret_and_steers_no_terminal() {
    run("p.yaml", format!("env: {{ pass: [TOKEN={CANARY}] }}")).refuses("env.set").never_prints(CANARY);
    run("p.yaml", format!("network: {{ allow: ['me:{CANARY}@a b'] }}")).refuses("p.yaml:1").never_prints(CANARY);
    run("p.json", r#"{"\u001b[2J": 1}"#).refuses(r"\u{1b}[2J").never_prints("\x1b");
}

#[test]
fn a_file_may_have_8_mib_with_its_aliases_written_out() {
    let padded = |length: usize| format!("{{}}{}", " ".repeat(length - 2));
    run("p.json", padded(8 << 20)).succeeds();
    run("p.json", padded((8 << 20) + 1)).refuses("larger than 8 MiB");
    Host::new().run("--policy /dev/zero -- true").refuses("larger than 8 MiB");
    let doubling = (1..40).map(|n| format!("k{n}: &k{n} {{ a: *k{0}, b: *k{0} }}\n", n - 1));
    run("p.yaml", format!("k0: &k0 text\n{}", doubling.collect::<String>())).refuses("once its aliases are expanded");
}

#[test]
fn nesting_is_refused_past_64() {
    for depth in [65, 200_000] {
        let nested = "[".repeat(depth) + &"]".repeat(depth);
        for (name, text) in [("p.json", nested.clone()), ("p.yaml", nested.clone()), ("p.toml", format!("a={nested}"))]
        {
            run(name, text).refuses("nested more than 64 deep");
        }
        run("p.yaml", "- ".repeat(depth) + "a").refuses("nested more than 64 deep");
        run("p.toml", "a.".repeat(depth) + "a = 1").refuses("nested more than 64 deep");
    }
    run("p.json", "[".repeat(64) + &"]".repeat(64)).refuses("expected a mapping");
}

#[test]
fn the_layers_may_have_50_000_rules_in_all() {
    let rules = |count| format!(r#"{{"env": {{"drop": [{}]}}}}"#, "\"A\",".repeat(count));
    run("p.json", rules(50_001)).refuses("more than 50,000 rules");
    let host = Host::new().file("p.json", rules(50_000));
    host.run("--policy ../p.json -- true").succeeds();
    host.run("--policy ../p.json --env B -- true").refuses("more than 50,000 rules");
}

#[test]
fn a_file_that_many_roles_extend_is_followed_once() {
    let roles: String = (0..10_000).map(|number| format!("  r{number}: {{ extends: base.yaml }}\n")).collect();
    let base = format!("extends: [{}]", "dev,".repeat(40_000));
    let host = Host::new().file("p.yaml", format!("roles:\n{roles}")).file("base.yaml", base);
    host.shell("timeout 20 \"$SR\" --policy ../p.yaml -- true").succeeds();
}

#[test]
fn an_empty_list_of_mutations_is_for_an_allow_rule_alone() {
    let with = |key| Host::new().file("p.yaml", format!("network: {{{key}: [{{host: a.test, mutations: []}}]}}"));
    with("allowRequests").run("check --policy ../p.yaml").succeeds();
    with("denyRequests").run("check --policy ../p.yaml").refuses("denies nothing").says("p.yaml:1");
}

#[test]
fn a_variable_cannot_be_left_out_of_those_that_pass() {
    let host = Host::new().file("p.yaml", "env: {pass: ['APP_*', '!APP_KEY']}");
    host.run("--policy ../p.yaml -- true").refuses("env.drop");
}
