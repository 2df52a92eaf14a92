//! What a role keeps, who sees it, and `sandbox-run roles`.

use std::os::unix::fs::PermissionsExt;

use super::{ROLES, json_file, pause, sh, sh_arguments};
use crate::hosts::run_sampled;
use crate::support::{CANARY, Host};

#[test]
fn a_role_keeps_its_home_and_its_harness_dir() {
    let (host, flags) = (Host::new(), "--role writer --agent claude");
    sh(&host, flags, "echo home > ~/note; echo harness > ~/.claude/history.jsonl").succeeds().says_nothing();
    sh(&host, flags, "cat ~/note ~/.claude/history.jsonl").prints_exactly("home\nharness\n");

    assert_eq!(host.read(&format!("{ROLES}/writer/home/note")), "home\n");
    assert_eq!(host.read(&format!("{ROLES}/writer/harness/claude-code/history.jsonl")), "harness\n");
    assert_eq!(host.path(ROLES).join("writer").metadata().unwrap().permissions().mode() & 0o777, 0o700);
    host.shell("ls -A ~").prints_exactly(".local\n");
}

#[test]
fn nobody_else_sees_a_roles_files() {
    let host = Host::new();
    sh(&host, "--role a --agent claude", &format!("echo {CANARY} | tee ~/note ~/.claude/note")).succeeds();
    let probe = format!("cat ~/note ~/.claude/note; grep -r canary {}", host.path(ROLES).display());
    host.shell(&probe).prints(CANARY);
    for flags in ["", "--agent claude", "--role b --agent claude", "--role b --allow-read .."] {
        sh(&host, flags, &probe).fails().never_prints(CANARY);
    }
    sh(&host, "--role a --agent codex", "cat ~/.claude/note").fails().never_prints(CANARY);
    host.run(&format!("--role b --allow-read ../{ROLES}/a/home -- true")).refuses("credential store");
}

#[test]
fn an_agent_gets_a_role_for_each_workspace() {
    let host = Host::new().dir("other/work").dir("work/sub").repository();
    sh(&host, "--agent claude", "echo first > ~/note").succeeds();
    host.shell("cd sub && \"$SR\" --agent claude -- cat ~/note").prints("first");
    host.shell("cd ../other/work && \"$SR\" --agent claude -- cat ~/note").fails();
    let listed = host.run("roles list");
    listed.prints("claude-code-work-").prints(host.path("other/work").to_str().unwrap());
    assert_eq!(listed.stdout.lines().count(), 2);
}

#[test]
fn a_throwaway_home_never_touches_the_disk() {
    let host = Host::new();
    for flags in ["", "--ephemeral --agent claude", "--ephemeral --agent codex --role r"] {
        sh(&host, flags, "! test -e ~/note && touch ~/note && stat -f -c %T ~").prints_exactly("tmpfs\n");
        host.shell("ls -A ~").prints_exactly("");
    }
}

#[test]
fn claudes_state_file_can_be_locked_and_replaced() {
    let host = Host::new().file("home/.claude.json", r#"{"theme": "dark"}"#);
    let save =
        r#"cd; mkdir .claude.json.lock; echo '{"mine": 1}' > .claude.json.tmp; mv .claude.json.tmp .claude.json"#;
    sh(&host, "--agent claude", &format!("set -e; {save}; rmdir .claude.json.lock")).succeeds();
    let state = sh(&host, "--agent claude", "cat ~/.claude.json").json();
    assert_eq!(state, serde_json::json!({"mine": 1, "theme": "dark", "hasCompletedOnboarding": true}));
    assert_eq!(host.read("home/.claude.json"), r#"{"theme": "dark"}"#);
}

#[test]
fn the_real_sessions_stay_hidden_with_the_workspace_in_the_home() {
    let host = Host::new().file("home/.claude/projects/p/session.jsonl", CANARY).cwd("home/project");
    let probe = "grep -r canary ~/.claude/projects ..";
    host.shell(probe).prints(CANARY);
    for flags in ["", "--ephemeral", "--allow-read ~"] {
        sh(&host, &format!("--agent claude {flags}"), probe).fails().never_prints(CANARY);
    }
}

#[test]
fn an_agent_keeps_its_sessions_when_the_real_home_is_shown() {
    let host = Host::new().file("home/visible", "real\n").file("home/.claude/CLAUDE.md", "shared\n");
    let flags = "--agent claude --allow-read ~";
    sh(&host, flags, "echo kept > ~/.claude/note && touch ~/.claude.json.lock").succeeds();
    sh(&host, flags, "cat ~/visible ~/.claude/CLAUDE.md ~/.claude/note").prints_exactly("real\nshared\nkept\n");
    host.shell("ls -A ~ ~/.claude | grep -c -e note -e lock").prints_exactly("0\n");
}

#[test]
fn each_declared_role_has_its_own_policy() {
    let policy = "roles:\n  writer: {}\n  reviewer: {workspace: {mode: read}}\n";
    let host = Host::new().file("team.yaml", policy);
    host.run("--policy ../team.yaml --role writer -- touch a").succeeds();
    host.run("--policy ../team.yaml --role reviewer -- touch b").fails();
    host.run("--policy ../team.yaml --role reveiwer -- true").refuses("reveiwer").says("reviewer");
    host.shell(&format!("ls ../{ROLES}")).prints_exactly("reviewer\nwriter\n");
}

#[test]
fn a_refused_launch_creates_no_state() {
    let host = Host::new().file("typo.json", r#"{"filesystem": {"denyRaed": []}}"#).file("home/.ssh/id", CANARY);
    let host = host.file("unmet.json", r#"{"expect": {"write": ["/usr"]}}"#);
    for flags in ["--policy ../typo.json", "--policy ../unmet.json", "--allow-read ~/.ssh", "--allow-read missing"] {
        host.run(&format!("--role r --agent claude {flags} -- true")).exits(125);
    }
    for name in ["../r", "a/b", ".r", "''", "'a b'", &"r".repeat(300)] {
        host.run(&format!("--role {name} -- true")).refuses("role");
    }
    for question in ["check", "explain", "why .", "doctor"] {
        run_sampled(&host, &format!("{question} --role r --agent none")).succeeds();
    }
    host.run("roles list").succeeds().prints_exactly("");
    host.shell("ls -A ~").prints_exactly(".ssh\n");
}

#[test]
fn roles_are_listed_found_and_removed() {
    let host = Host::new();
    sh(&host, "--role b", "mkdir -p ~/locked/deep && chmod 0 ~/locked ~").succeeds();
    host.run("--role a -- true").succeeds();
    host.run("roles list | cut -d ' ' -f 1").prints_exactly("a\nb\n");
    host.run("roles path a").prints_exactly(&format!("{}\n", host.path(ROLES).join("a").display()));
    host.run("roles path c").refuses("there is no role `c`");
    host.run("roles remove a ..").refuses("there is no role `..`");
    host.run("roles remove a b").succeeds().says_nothing();
    host.shell(&format!("ls -A ../{ROLES}")).succeeds().prints_exactly("");
}

#[test]
fn a_role_in_use_is_not_removed() {
    let host = Host::new();
    let run = host.spawn(&sh_arguments("--role r", &format!("echo kept > ~/note; {}; cat ~/note", pause("run"))));
    host.wait_for("work/run.ready");
    host.run("roles list").prints("in use");
    host.run("roles remove r").refuses("it is in use");
    host.write("work/go", "");
    run.wait().prints_exactly("kept\n");
    host.run("roles remove r").succeeds();
}

#[test]
fn the_state_can_live_elsewhere() {
    let host = Host::new();
    sh(&host, "--state-dir ../flag --role r", "touch ~/note").succeeds();
    host.shell("XDG_STATE_HOME=$ROOT/xdg \"$SR\" --role r -- touch ~/note").succeeds();
    assert!(host.has("flag/roles/r/home/note") && host.has("xdg/sandbox-run/roles/r/home/note") && !host.has(ROLES));
    host.run("roles --state-dir ../flag path r").prints("flag/roles/r");
    host.write("file", "");
    host.run("--state-dir ../file --role r -- true").refuses("--state-dir");
}

#[test]
fn a_role_of_another_format_is_left_alone() {
    let (host, record) = (Host::new(), format!("{ROLES}/r/role.json"));
    host.run("--role r -- true").succeeds();
    assert_eq!(json_file(&host, &record)["version"], 1);
    host.write(&record, r#"{"version": 2}"#);
    host.run("--role r -- true").refuses("is not in format 1").says("roles remove r");
    assert_eq!(json_file(&host, &record)["version"], 2);
    host.run("roles remove r").succeeds();
}

#[test]
fn an_agent_gets_no_role_that_would_lie_in_the_workspace() {
    let host = Host::new();
    host.with_mounts(&host.passwd_home("home"), "HOME=$PWD $SR --agent claude -- true")
        .succeeds()
        .says("will not be kept");
    host.shell("ls -A").prints_exactly("");
}

#[test]
fn held_changes_outlast_their_role() {
    let host = Host::new().file("work/.envrc", "mine\n");
    host.run("--role r -- sh -c 'echo new > .envrc'").succeeds().says("held");
    host.run("roles remove r").succeeds().says("kept 1 held change of the role r");
    host.run("guarded accept").succeeds();
    assert_eq!(host.read("work/.envrc"), "new\n");
}
