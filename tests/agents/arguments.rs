//! What the agent's arguments and variables name, and its own sandbox.

use serde_json::{Value, json};

use super::sh;
use crate::support::{CANARY, Host};

/// Agents that print their arguments, one a line, and then run `$PROBE`.
fn stand_ins() -> Host {
    let script = "#!/bin/sh\nprintf '%s\\n' \"$@\"\neval \"$PROBE\"\n";
    ["claude", "codex", "gemini", "copilot"]
        .iter()
        .fold(Host::new(), |host, name| host.executable(&format!("bin/{name}"), script))
}

#[test]
fn paths_in_arguments_are_shown_read_only() {
    let host = stand_ins()
        .file("home/plug/a", "plug\n")
        .file("extra/a", "lib\n")
        .file("more/a", "more\n")
        .file("prompt", CANARY);
    let probe = "--env PROBE='cat ~/plug/a ../extra/a ../more/a ../prompt; touch ../extra/b'";
    let run =
        host.run(&format!("{probe} -- ../bin/claude --plugin-dir=$HOME/plug --add-dir ../extra ../more -p ../prompt"));
    run.fails().prints("plug\nlib\nmore\n").never_prints(CANARY).says("add --allow-write");
    host.run("--allow-write ../extra -- ../bin/claude --add-dir ../extra --plugin-dir ~/plug").says_nothing();
    host.run(&format!("{probe} -- ../bin/claude -- --add-dir ../extra")).never_prints("\nlib\nmore").says("../extra/a");
    host.run(&format!("{probe} -- ../bin/gemini --include-directories ../extra,../more")).prints("lib\nmore\n");
    host.run("-- ../bin/codex -C../extra -o ../out").says("add --workspace").says("cannot write");
    host.run("-- ../bin/codex --cd . -o out").says_nothing();
}

#[test]
fn an_argument_opens_no_store_no_home_and_no_planted_link() {
    let host =
        stand_ins().file("home/.ssh/id", CANARY).file("home/notes/a", CANARY).link("work/planted", "../home/notes");
    let probe = "--env PROBE='cat ~/.ssh/id ~/notes/a planted/a'";
    host.run(&format!("{probe} -- ../bin/claude --add-dir ~/notes")).prints(CANARY);
    for path in ["~/.ssh", "~", "/", "planted"] {
        host.run(&format!("{probe} -- ../bin/claude --add-dir {path}")).never_prints(CANARY).says("is left out");
    }
}

#[test]
fn a_base_url_in_an_argument_is_allowed_and_gets_the_key() {
    let host =
        stand_ins().env("CODEX_API_KEY", CANARY).env("OWN_KEY", "other-key").env("ANTHROPIC_API_KEY", "third-key");
    host.write("home/.codex/config.toml", "[model_providers.own]\nenv_key = \"OWN_KEY\"\n");
    for (command, variable) in [
        (r#"codex exec --config 'openai_base_url="https://own.test/v1"'"#, "CODEX_API_KEY"),
        ("codex -c model_providers.own.base_url=https://own.test/v1", "OWN_KEY"),
        (r#"claude --settings '{"env": {"ANTHROPIC_BASE_URL": "https://own.test"}}'"#, "ANTHROPIC_API_KEY"),
    ] {
        let secrets = host.run(&format!("explain --json -- ../bin/{command}")).json()["network"]["secrets"].take();
        let secret = secrets.as_array().unwrap().iter().find(|secret| secret["env"] == variable).unwrap();
        assert!(secret["hosts"].to_string().contains("own.test"), "{command}: {secret}");
    }
    host.write("work/given.json", r#"{"env": {"ANTHROPIC_BASE_URL": "https://own.test"}}"#);
    host.run("explain -- ../bin/claude --settings given.json").succeeds().never_prints("own.test");
}

#[test]
fn settings_in_a_file_that_an_argument_names_lose_their_secrets() {
    let host = stand_ins().file("given.json", json!({"model": "opus", "env": {"DB_PASSWORD": CANARY}}).to_string());
    let run = host.run("--env PROBE='cat $2 ../given.json' -- ../bin/claude --settings ../given.json");
    run.prints("opus").says("env.DB_PASSWORD").never_prints(CANARY);
    let run = host.run("--env PROBE='cat ${2#@}' -- ../bin/copilot --additional-mcp-config @../given.json");
    run.prints("\n@/").prints("opus").never_prints(CANARY);
}

#[test]
fn a_hidden_file_is_not_copied_to_turn_the_inner_sandbox_off() {
    let host = stand_ins()
        .file("work/.claude/settings.json", r#"{"sandbox": {"enabled": true}}"#)
        .file("home/diary.json", json!({"today": CANARY}).to_string())
        .link("work/given.json", "../home/diary.json");
    let claude = "--env PROBE='cat $2' -- ../bin/claude --settings";
    host.run(&format!("{claude} ~/diary.json")).prints(CANARY);
    host.run(&format!("{claude} given.json")).refuses("cannot copy").never_prints(CANARY);
    host.run(&format!("--deny-read ~/diary.json {claude} ~/diary.json")).refuses("cannot copy");
}

#[test]
fn the_agents_variables_pass_less_secrets_and_identity() {
    let settings = json!({"statusLine": {"command": "echo $MY_THEME $MY_HANDLE ${MY_COPY}"}});
    let host = Host::new()
        .file("home/.claude/settings.json", settings.to_string())
        .env("CLAUDE_CODE_EFFORT_LEVEL", "low")
        .env("CLAUDE_CODE_DISABLE_THINKING", "1")
        .env("MY_THEME", "dark")
        .env("CLAUDE_CODE_SESSION_ID", CANARY)
        .env("UNRELATED", CANARY);
    let print = "echo $CLAUDE_CODE_EFFORT_LEVEL $CLAUDE_CODE_DISABLE_THINKING $MY_THEME; env >&2";
    sh(&host, "--agent claude", print)
        .prints_exactly("low 1 dark\n")
        .never_prints(CANARY)
        .never_prints("sandbox-run: ");

    let host = host.env("MY_HANDLE", "9f86d081884c7d659a2feaa0").env("SOME_TOKEN", CANARY).env("MY_COPY", CANARY);
    let host = host.env("CLAUDE_CODE_UNHEARD_OF", "1");
    let run = sh(&host, "--agent claude", "env");
    run.never_prints(CANARY).never_prints("9f86").says("CLAUDE_CODE_UNHEARD_OF, MY_COPY, MY_HANDLE; add --env");
    sh(&host, "--agent claude --env 'MY_*' --env CLAUDE_CODE_UNHEARD_OF", "env").says_nothing().prints("9f86");
}

#[test]
fn an_inner_sandbox_that_an_argument_turns_on_is_turned_off() {
    let host = stand_ins();
    for (given, got) in [
        ("-s workspace-write", "-s\ndanger-full-access\n"),
        ("--sandbox=workspace-write", "--sandbox=danger-full-access\n"),
        ("-c sandbox_mode=workspace-write", "-c\nsandbox_mode=\"danger-full-access\"\n"),
        ("-c model=read-only read-only", "-c\nmodel=read-only\nread-only\n"),
    ] {
        host.run(&format!("-- ../bin/codex {given}")).says_nothing().prints_exactly(got);
    }
    host.run("-- ../bin/codex -s read-only").succeeds().says("add --workspace-mode read");
    host.run("--workspace-mode read -- ../bin/codex -s read-only").succeeds().says_nothing();
    host.run("--nested --uid 1000 -- ../bin/codex -s read-only").says_nothing().prints_exactly("-s\nread-only\n");
    host.run("-- ../bin/codex --approve-for-me").refuses("--nested");

    host.write("work/answers", "");
    let sandbox = |on| json!({"sandbox": {"enabled": on, "filesystem": {"denyRead": ["answers", "~/unseen"]}}});
    let given = format!("-- ../bin/claude --settings '{}'", sandbox(true));
    host.run(&given).prints(&sandbox(false).to_string()).says("work/answers, or use --nested");
}

#[test]
fn an_inner_sandbox_that_the_project_turns_on_is_turned_off_or_stops_the_launch() {
    let host = stand_ins()
        .file("work/.claude/settings.local.json", r#"{"sandbox": {"enabled": true}}"#)
        .file("work/.codex/config.toml", "sandbox_mode = \"workspace-write\"\n")
        .file("work/.gemini/settings.json", r#"{"tools": {"sandbox": true}}"#);
    let off = json!({"sandbox": {"enabled": false}});
    host.run("-- ../bin/claude -p hi").says_nothing().prints_exactly(&format!("--settings\n{off}\n-p\nhi\n"));
    let merged = host.run(r#"-- ../bin/claude --settings '{"model": "opus"}'"#).stdout.replace("--settings", "");
    assert_eq!(serde_json::from_str::<Value>(&merged).unwrap(), json!({"model": "opus", "sandbox": off["sandbox"]}));
    host.run("-- ../bin/codex exec -c a=1")
        .prints_exactly("exec\n--config\nsandbox_mode=\"danger-full-access\"\n-c\na=1\n");
    host.run("-- ../bin/gemini").succeeds().says_nothing();
    sh(&host, "--agent claude", "true").refuses("settings.local.json").says("--nested");
    host.write("work/.claude/settings.local.json", off.to_string());
    sh(&host, "--agent claude", "true").succeeds().says_nothing();
}
