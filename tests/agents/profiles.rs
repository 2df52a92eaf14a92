//! How a profile is chosen, and profiles that the user writes.

use super::mock::MockModel;
use super::sh;
use crate::support::{CANARY, Host, in_private_network};

const PROFILES: &str = "home/.config/sandbox-run/agents";

/// The example in the manual.
fn example() -> &'static str {
    let manual = include_str!("../../docs/profiles.md");
    manual.split("```yaml\n").find(|block| block.contains("footprint:")).unwrap().split("```").next().unwrap()
}

#[test]
fn a_users_own_profile_does_all_that_a_built_in_one_does() {
    in_private_network(&[], || {
        let model = MockModel::start();
        let agent = "#!/bin/sh\ncd ~/.pilot; cat PILOT.md config.json; echo run >> log; wc -l < log; env\n\
                     curl -s -H \"x-key: $PILOT_API_KEY\" $PILOT_BASE_URL";
        let host = Host::new()
            .file(format!("{PROFILES}/pilot.yaml"), example())
            .executable("home/bin/pilot", agent)
            .file("home/.pilot/PILOT.md", "instructions\n")
            .file("home/.pilot/config.json", format!(r#"{{"colour": "red", "proxyPassword": "{CANARY}"}}"#))
            .env("PILOT_BASE_URL", model.url())
            .env("PILOT_API_KEY", format!("key-{CANARY}"))
            .env("PILOT_SESSION_ID", CANARY);
        host.run("-- ~/bin/pilot").succeeds();
        let run = host.run("--inherit-env -- ~/bin/pilot");
        run.prints("instructions").prints("\"red\"").prints("\"sandbox\": false").prints("\n2\n").never_prints(CANARY);
        assert_eq!(model.requests()[0]["headers"]["x-key"], format!("key-{CANARY}"));
        sh(&host, "--allow-read ~", "cat ~/.pilot/config.json").fails().never_prints(CANARY);
        sh(&host, "--allow-write ~/.config", "echo >> ~/.config/sandbox-run/agents/pilot.yaml").fails();
    });
}

#[test]
fn a_users_profile_replaces_the_built_in_one_of_its_name() {
    let profile = "[footprint]\ncommands = [\"mine\"]\ndirectory = \"~/.mine\"\n[env.set]\nFROM = \"the user\"\n";
    let host = Host::new().file(format!("{PROFILES}/codex.toml"), profile).file("home/.codex/auth.json", CANARY);
    host.run("--agent codex -- printenv FROM").prints_exactly("the user\n");
    sh(&host, "--allow-read ~", "cat ~/.codex/auth.json").fails();
}

#[test]
fn a_faulty_profile_is_named_with_its_fault() {
    let footprint = "footprint: {commands: [pilot], directory: ~/.pilot}\n";
    for (profile, fault) in [
        (format!("{footprint}shraed: []"), "shared"),
        (format!("{footprint}shared: [../.ssh]"), "pilot.yaml:2"),
        (format!("{footprint}version: 2"), "version"),
        (format!("{footprint}apis: [{{hosts: ['not a host']}}]"), "not a host"),
        (format!("{footprint}env: {{set: {{'A=B': c}}}}"), "A=B"),
        ("footprint: {commands: [pilot], directory: ~}".into(), "pilot.yaml:1"),
        ("shared: []".into(), "footprint"),
    ] {
        let host = Host::new().file(format!("{PROFILES}/pilot.yaml"), profile);
        host.run("--agent pilot -- true").refuses(fault).says("pilot.yaml");
    }
}

#[test]
fn the_commands_name_chooses_the_profile_unless_a_flag_does() {
    let host = Host::new().executable("work/claude", "#!/bin/sh\nls -A ~").file("home/.claude/CLAUDE.md", "");
    host.run("-- ./claude").prints(".claude");
    host.run("--agent none -- ./claude").succeeds().never_prints(".claude");
    host.run("--agent codex --ephemeral -- ./claude").prints(".codex").never_prints(".claude");
    host.run("--agent cladue-code -- true").refuses("claude-code");
    host.run("--agent agy -- true").succeeds().says("never been tested");
}

#[test]
fn an_agent_that_is_installed_in_its_own_directory_runs() {
    let agent =
        "#!/bin/sh\ncd \"$(dirname \"$(realpath \"$0\")\")\" && cat ../lib/data; grep -rs can[a]ry ~; touch new";
    for (name, tree, secret) in [
        ("claude", ".claude/local", ".claude/history.jsonl"),
        ("codex", ".codex/packages/standalone/current", ".codex/history.jsonl"),
        ("opencode", ".opencode/bin", ".opencode/other"),
    ] {
        let host = Host::new()
            .executable(&format!("home/{tree}/bin/{name}"), agent)
            .file(format!("home/{tree}/lib/data"), "installed\n")
            .file(format!("home/{secret}"), CANARY)
            .link(&format!("home/.local/bin/{name}"), format!("../../{tree}/bin/{name}"));
        let run = host.shell(&format!("PATH=~/.local/bin:$PATH \"$SR\" -- {name}"));
        run.prints_exactly("installed\n").says("Read-only file system");
    }
}

#[test]
fn only_the_providers_that_the_user_works_with_are_allowed() {
    let host = Host::new();
    let why = |name: &str| host.run(&format!("why --agent opencode --host {name}:443"));
    why("openrouter.ai").exits(1);
    host.write("home/.local/share/opencode/auth.json", r#"{"openrouter": {"type": "api", "key": "made-up"}}"#);
    why("openrouter.ai").succeeds();
    why("api.anthropic.com").exits(1);

    let config = r#"{"provider": {"own": {"options": {"baseURL": "https://models.example.com/v1"}}}}"#;
    host.write("work/opencode.json", config);
    why("models.example.com").exits(1);
    host.write("home/.config/opencode/opencode.json", config);
    why("models.example.com").succeeds();
}
