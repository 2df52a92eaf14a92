//! Claude Code's settings files.

use serde_json::json;

use crate::policy::{assert_access, host_with, run};
use crate::support::{CANARY, Host};

const PROJECT: &str = "work/.claude/settings.json";
const USER: &str = "home/.claude/settings.json";
const OPTIONS: &str = "--format claude --policy .claude/settings.json";
const BOTH: &str = "--format claude --policy ~/.claude/settings.json --policy .claude/settings.json";

fn allows_host(host: &Host, options: &str, name: &str) -> bool {
    let why = run(host, &format!("why {options} --host {name}"));
    why.exits(i32::from(why.code != 0)).code == 0
}

#[test]
fn the_block_and_the_permission_rules_both_count() {
    let host = host_with(
        "work/f work/.env work/a/.env work/a/f work/b/f work/c/f work/.claude/skills/f out/f more/f home/cache/f home/f",
    );
    for (settings, expected) in [
        (json!({ "model": "any" }), "rw:f r:.claude/skills/f r:../home/f r:../out/f"),
        (
            json!({ "sandbox": { "filesystem": { "allowWrite": ["~/cache", "../out"] } } }),
            "rw:../home/cache/f rw:../out/f",
        ),
        (
            json!({ "sandbox": { "filesystem": { "deny": ["a", { "path": ["b"], "access": "write" }], "ask": ["c"] } } }),
            "rw:f -:a/f r:b/f -:c/f",
        ),
        (json!({ "permissions": { "deny": ["Read(./.env)", "Edit(/b/**)", "Bash(rm:*)"] } }), "-:.env rw:a/.env r:b/f"),
        (json!({ "permissions": { "deny": ["Read(.env)", "Read(~/f)"] } }), "-:.env -:a/.env -:../home/f"),
        (
            json!({ "permissions": { "allow": ["Edit(//mnt/out/**)", "Edit"], "additionalDirectories": ["../more"] } }),
            "rw:../out/f rw:../more/f r:../home/f",
        ),
        (json!({ "sandbox": { "enabled": false, "excludedCommands": ["sh"] } }), "r:../out/f"),
    ] {
        host.write(PROJECT, settings.to_string());
        assert_access(&host, OPTIONS, expected);
    }
}

#[test]
fn files_add_up_and_each_has_its_own_start() {
    let host = host_with("work/a/f work/b/f home/notes/f");
    let settings = |path, name| {
        json!({ "sandbox": { "filesystem": { "denyRead": [path] }, "network": { "allowedDomains": [name] } } })
            .to_string()
    };
    let host = host.file(USER, settings("../notes", "a.test")).file(PROJECT, settings("a", "b.test"));
    assert_access(&host, BOTH, "-:a/f rw:b/f -:../home/notes/f");
    assert_eq!(["a.test", "b.test:22", "c.test"].map(|name| allows_host(&host, BOTH, name)), [true, true, false]);
    host.write(USER, json!({ "sandbox": { "network": { "allowManagedDomainsOnly": true } } }).to_string());
    assert!(!allows_host(&host, BOTH, "b.test"));
}

#[test]
fn hosts_come_from_the_block_and_from_web_fetch_rules() {
    let network =
        json!({ "allowedDomains": ["*.a.test"], "deny": ["x.a.test", { "domain": "y.a.test", "path": "/p" }] });
    let permissions = json!({ "allow": ["WebFetch(domain:b.test)"], "deny": ["WebFetch(domain:z.a.test)"] });
    let host =
        Host::new().file(PROJECT, json!({ "sandbox": { "network": network }, "permissions": permissions }).to_string());
    let allowed =
        ["b.test", "y.a.test", "x.a.test", "z.a.test:22", "a.test"].map(|name| allows_host(&host, OPTIONS, name));
    assert_eq!(allowed, [true, true, false, false, false]);
    run(&host, &format!("{OPTIONS} -- true")).succeeds().says("only a deny of a whole domain");
}

#[test]
fn other_settings_are_passed_over_but_a_typo_gets_a_note() {
    let host = Host::new().file(PROJECT, json!({ "hooks": {}, "env": {}, "permissions": { "ask": [] } }).to_string());
    run(&host, &format!("{OPTIONS} -- true")).succeeds().says_nothing();
    host.write(PROJECT, json!({ "sandbx": {} }).to_string());
    run(&host, &format!("{OPTIONS} -- true")).succeeds().says("did you mean `sandbox`?");
}

#[test]
fn around_the_agent_itself_its_profile_adds_its_api_and_state() {
    let host = Host::new().file(PROJECT, "{}").file("home/.claude/projects/other/f", "another project's session");
    assert!(allows_host(&host, &format!("{OPTIONS} --agent claude"), "api.anthropic.com"));
    let script = "test ! -e ~/.claude/projects/other && echo mine >~/.claude/own";
    run(&host, &format!("{OPTIONS} --agent claude -- sh -c '{script}'")).succeeds();
    assert!(!host.has("home/.claude/own"));
}

#[test]
fn a_read_deny_wins_a_tie() {
    let host = host_with("work/f work/.env work/secrets/a/k");
    let edit = |deny, allow| json!({ "permissions": { "deny": [deny], "allow": [allow] } });
    let read = json!({
        "permissions": { "deny": ["Read(./.env)"] }, "sandbox": { "filesystem": { "allowRead": ["/mnt/work/**/*"] } },
    });
    for (settings, expected) in [
        (edit("Read(./secrets/**)", "Edit(./secrets/**)"), "rw:f -:secrets/a/k"),
        (edit("Read(**/secrets/**)", "Edit(./secrets/a/k)"), "rw:f -:secrets/a/k"),
        (read, "rw:f -:.env"),
    ] {
        host.write(PROJECT, settings.to_string());
        assert_access(&host, OPTIONS, expected);
    }
}

#[test]
fn only_a_managed_file_reopens_what_it_hides() {
    let host = host_with("work/f home/sec/a/k home/sec/open/f");
    let managed = json!({ "denyRead": ["~/sec"], "allowRead": ["~/sec/open"], "allowManagedReadPathsOnly": true });
    host.write(USER, json!({ "sandbox": { "filesystem": managed } }).to_string());
    for (rule, open) in [("Edit(~/sec/**)", "r"), ("Edit(~/sec/a/**)", "r"), ("Edit(~/sec/open/**)", "rw")] {
        host.write(PROJECT, json!({ "permissions": { "allow": [rule] } }).to_string());
        assert_access(&host, BOTH, &format!("rw:f -:../home/sec/a/k {open}:../home/sec/open/f"));
    }
}

#[test]
fn one_files_deny_of_a_variable_beats_anothers_mask() {
    let settings = |mode| {
        let credentials = json!({ "envVars": [{ "name": "TOKEN", "mode": mode }] });
        json!({ "sandbox": { "network": { "allowedDomains": ["a.test"] }, "credentials": credentials } }).to_string()
    };
    let host = Host::new().env("TOKEN", CANARY).file(USER, settings("deny")).file(PROJECT, settings("mask"));
    run(&host, &format!("{OPTIONS} -- printenv TOKEN")).succeeds();
    run(&host, &format!("{BOTH} -- printenv TOKEN")).exits(1);
}

#[test]
fn a_deny_that_would_do_nothing_is_refused_or_noted() {
    let host = Host::new();
    let denying = |rule: &str| {
        host.write(PROJECT, json!({ "permissions": { "deny": [rule] } }).to_string());
        run(&host, &format!("{OPTIONS} -- true"))
    };
    denying("Read(./.env").refuses("end it with )");
    for rule in ["Edit", "Write(./f)", "WebFetch(a.test)"] {
        denying(rule).succeeds().says(&format!("`{rule}` has no effect"));
    }
    denying("Bash(rm:*)").succeeds().says_nothing();
}

#[test]
fn the_read_block_hides_what_lies_outside_the_working_directories() {
    let host = host_with("work/f more/f data/f mine/f theirs/f home/f home/.npm/_logs/f");
    let grant = |path: &str| json!({ "filesystem": { "allowRead": [path] } });
    let project = json!({ "permissions": { "additionalDirectories": ["../more"] }, "sandbox": grant("/mnt/theirs") });
    host.write(PROJECT, project.to_string());
    for (blocks, outside) in [(false, "r"), (true, "-")] {
        let permissions = json!({ "blockReadsOutsideWorkingDirectories": blocks });
        host.write(USER, json!({ "permissions": permissions, "sandbox": grant("/mnt/mine") }).to_string());
        let expected = "rw:f rw:../more/f r:../mine/f X:../data/f X:../home/f X:../theirs/f".replace('X', outside);
        assert_access(&host, BOTH, &expected);
    }
    assert_access(&host, BOTH, "-:../home/.npm/_logs/f");
    run(&host, &format!("{BOTH} -- true")).succeeds().says("a project's grant does not count");
}

#[test]
fn managed_permission_rules_leave_no_other_files_grants() {
    let host = host_with("work/f out/f").file(USER, "{}");
    host.write(PROJECT, json!({ "permissions": { "allow": ["Edit(//mnt/out/**)"], "deny": ["Read(f)"] } }).to_string());
    assert_access(&host, BOTH, "-:f rw:../out/f");
    host.write(USER, json!({ "allowManagedPermissionRulesOnly": true }).to_string());
    assert_access(&host, BOTH, "-:f r:../out/f");
}

#[test]
fn what_looks_like_a_restriction_and_is_none_is_refused_or_noted() {
    let host = Host::new();
    let with = |settings: serde_json::Value| {
        host.write(PROJECT, settings.to_string());
        run(&host, &format!("{OPTIONS} -- true"))
    };
    let allowing = |entry| with(json!({ "sandbox": { "filesystem": { "allow": [entry] } } }));
    allowing(json!({ "path": "a", "access": "readonly" })).refuses("unknown access `readonly`");
    allowing(json!({ "path": "a", "acess": "read" })).refuses("did you mean `access`?");
    let masked = json!({ "envVars": [{ "name": "A", "mode": "mask", "injectHost": ["a.test"] }] });
    for (settings, words) in [
        (json!({ "permissions": { "blockEverything": true } }), "`permissions.blockEverything` is ignored"),
        (json!({ "permissions.deny": ["Read(f)"] }), "`permissions.deny` is ignored"),
        (json!({ "permissions": { "ask": ["Read(./.env)"] } }), "binds no command"),
        (json!({ "sandbox": { "credentials": masked } }), "did you mean `injectHosts`?"),
        (json!({ "sandbox": { "filesystem": { "denyRead": ["$HOME/notes"] } } }), "expands only ~/"),
    ] {
        with(settings).succeeds().says(words);
    }
}

#[test]
fn half_an_emoji_does_not_stop_the_rules() {
    let host = host_with("work/f").file(PROJECT, r#"{"tip": "\ud83d", "permissions": {"deny": ["Read(f)"]}}"#);
    assert_access(&host, OPTIONS, "-:f");
}

#[test]
fn a_projects_denies_hold_from_a_subdirectory() {
    let settings = json!({ "permissions": { "deny": ["Read(./secrets/**)", "Read(*.key)"] } }).to_string();
    let host = Host::new().file("work/secrets/a", CANARY).file("work/b.key", CANARY).dir("work/sub").cwd("work/sub");
    let read =
        "--format claude --policy ../.claude/settings.json --allow-read \"$ROOT/work\" -- cat ../secrets/a ../b.key";
    host.write(PROJECT, "{}");
    host.run(read).succeeds();
    host.write(PROJECT, settings);
    host.run(read).fails().never_prints(CANARY);
}
