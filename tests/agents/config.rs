//! The user's own instructions, settings and extensions, as an agent finds them inside.

use serde_json::json;

use super::{json_file, sh};
use crate::support::{CANARY, Host};

fn claude_user() -> Host {
    Host::new()
        .file("home/.claude/CLAUDE.md", "instructions\n")
        .file("home/.claude/skills/dig/SKILL.md", "skill\n")
        .file("home/.claude/plugins/installed.json", "plugins\n")
        .file("home/.claude/settings.json", r#"{"model": "opus", "permissions": {"defaultMode": "plan"}}"#)
        .file("private.json", r#"{"agent": {"shareConfig": false}}"#)
}

const READ_SHARED: &str = "cd ~/.claude; cat CLAUDE.md skills/dig/SKILL.md plugins/installed.json";

#[test]
fn shared_config_appears_and_the_hosts_copy_cannot_change() {
    let host = claude_user();
    let snapshot = || host.shell("find ~/.claude -printf '%p %s %T@\n'").stdout;
    let before = snapshot();
    for flags in ["--agent claude", "--agent claude --ephemeral", "--agent claude --engine landlock --network host"] {
        sh(&host, flags, READ_SHARED).prints_exactly("instructions\nskill\nplugins\n");
        sh(&host, flags, "echo x >> ~/.claude/CLAUDE.md || touch ~/.claude/skills/new").fails();
        sh(&host, flags, "cd ~/.claude; echo {} > plugins/installed.json; echo {} > settings.json").succeeds();
        assert_eq!(snapshot(), before);
    }
    sh(&host, "--agent claude", READ_SHARED).prints("plugins");
}

#[test]
fn shared_config_can_be_left_out_or_deleted_later() {
    let host = claude_user();
    sh(&host, "--agent claude", READ_SHARED).succeeds();
    let private = "--agent claude --policy ../private.json";
    sh(&host, private, READ_SHARED).fails().prints_exactly("");
    assert_eq!(sh(&host, private, "cat ~/.claude/settings.json").json(), json!({"sandbox": {"enabled": false}}));
    sh(&host, "--agent claude", READ_SHARED).succeeds();
    host.shell("rm ~/.claude/CLAUDE.md").succeeds();
    sh(&host, "--agent claude", "test -e ~/.claude/CLAUDE.md").fails();
}

#[test]
fn settings_lose_their_secrets_and_their_sandbox_and_nothing_else() {
    let permissions = json!({"defaultMode": "plan", "deny": ["Bash(rm *)"]});
    let env = json!({"EDITOR": "vi", "GITHUB_TOKEN": CANARY, "DB_PASSWORD": 123456, "OTHER_TOKEN": "${OTHER_TOKEN}"});
    let settings = json!({"permissions": permissions, "env": env, "sandbox": {"enabled": true}});
    let host = Host::new().file("home/.claude/settings.json", format!("\u{feff}// mine\r\n{settings}\r\n"));
    let run = sh(&host, "--agent claude", "cat ~/.claude/settings.json");
    run.says("env.GITHUB_TOKEN").never_prints(CANARY);
    let env = json!({"EDITOR": "vi", "OTHER_TOKEN": "${OTHER_TOKEN}"});
    assert_eq!(run.json(), json!({"permissions": permissions, "env": env, "sandbox": {"enabled": false}}));
    let nested = sh(&host, "--agent claude --nested", "cat ~/.claude/settings.json").json();
    assert_eq!(nested["sandbox"]["enabled"], true);
}

#[test]
fn codexs_settings_keep_their_approval_policy_and_their_types() {
    let config = format!(
        "approval_policy = \"untrusted\"\nsandbox_mode = \"workspace-write\"\nseen = 2025-01-02\nratio = 1.0\n\
         [mcp_servers.db]\ncommand = \"db\"\nenv = {{ PASSWORD = \"{CANARY}\" }}\n"
    );
    let host = Host::new().file("home/.codex/config.toml", config);
    let run = sh(&host, "--agent codex", "cat ~/.codex/config.toml");
    run.prints("approval_policy = \"untrusted\"").prints("sandbox_mode = \"danger-full-access\"").never_prints(CANARY);
    run.prints("command = \"db\"").prints("seen = 2025-01-02\n").prints("ratio = 1.0\n");
}

#[test]
fn broken_settings_stop_the_launch_without_being_quoted() {
    let host = claude_user().file("home/.claude/settings.json", format!("{{\n\"key\": {CANARY}}}"));
    sh(&host, "--agent claude", "true").refuses("settings.json").says("line 2").never_prints(CANARY);
    sh(&host, "--agent claude --policy ../private.json", "true").succeeds();
}

#[test]
fn trust_comes_from_the_host_or_from_the_policy() {
    let host = Host::new().file("trust.json", r#"{"agent": {"trustWorkspace": true}}"#);
    let work = host.path("work").to_str().unwrap().to_owned();
    let projects = |flags: &str| {
        sh(&host, &format!("--agent claude --ephemeral {flags}"), "cat ~/.claude.json").json()["projects"].clone()
    };
    let trusted = json!({&work: {"hasTrustDialogAccepted": true}});
    assert!(projects("").is_null());
    assert_eq!(projects("--policy ../trust.json"), trusted);

    let known = json!({"hasTrustDialogAccepted": true, "history": [CANARY]});
    host.write("home/.claude.json", json!({"projects": {&work: known, "/another/project": known}}).to_string());
    assert_eq!(projects(""), trusted);
}

#[test]
fn a_role_remembers_answers_and_no_other_change_to_its_settings() {
    let host = claude_user();
    let change = r#"echo '{"theme": "light", "hooks": {"Stop": []}}' > ~/.claude/settings.json"#;
    sh(&host, "--agent claude", change).succeeds();
    let settings = sh(&host, "--agent claude", "cat ~/.claude/settings.json").json();
    assert_eq!((&settings["theme"], &settings["permissions"]["defaultMode"]), (&json!("light"), &json!("plan")));
    assert!(settings["hooks"].is_null() && json_file(&host, "home/.claude/settings.json")["theme"].is_null());
}

#[test]
fn config_that_a_link_manager_keeps_is_followed() {
    let host = Host::new()
        .file("home/dotfiles/claude/CLAUDE.md", "instructions\n")
        .file("home/dotfiles/claude/projects/session", CANARY)
        .file("home/dotfiles/other", CANARY)
        .file("home/skills/dig/SKILL.md", "skill\n")
        .file("home/.codex/skills/fly/SKILL.md", "codex's\n")
        .link("home/.claude", "dotfiles/claude")
        .link("home/dotfiles/claude/skills/dig", "../../../skills/dig")
        .link("home/dotfiles/claude/commands", "missing");
    let host = {
        let fly = host.path("home/.codex/skills/fly");
        host.link("home/dotfiles/claude/skills/fly", fly)
    };
    let shared = "cd ~/.claude; cat CLAUDE.md skills/fly/SKILL.md skills/dig/SKILL.md";
    sh(&host, "--agent claude", shared).prints_exactly("instructions\ncodex's\nskill\n");
    sh(&host, "--agent claude", "grep -Rs canary ~").never_prints(CANARY);
}

#[test]
fn a_link_in_shared_config_opens_no_credential_store() {
    let host = Host::new()
        .file("home/.ssh/id", CANARY)
        .file("home/.codex/auth.json", CANARY)
        .file("home/.claude/projects/session", CANARY)
        .link("home/.claude/commands/keys", "../../.ssh")
        .link("home/.claude/commands/key.md", "../../.ssh/id")
        .link("home/.claude/commands/codex.md", "../../.codex/auth.json")
        .link("home/.claude/commands/sessions", "../projects")
        .link("home/.claude/skills", "../.ssh");
    let probe = "grep -Rs canary ~/.claude/";
    host.shell(probe).prints(CANARY);
    sh(&host, "--agent claude", probe).fails().never_prints(CANARY).says("commands/codex.md is left out");
}

#[test]
fn a_moved_directory_is_shared_and_hidden_where_it_is() {
    for place in ["home/profiles/work", "elsewhere"] {
        let host =
            Host::new().file(format!("{place}/CLAUDE.md"), "moved\n").file(format!("{place}/projects/s"), CANARY);
        let directory = host.path(place);
        let host = host.env("CLAUDE_CONFIG_DIR", &directory);
        sh(&host, "--agent claude", "cat ${CLAUDE_CONFIG_DIR:-~/.claude}/CLAUDE.md").prints_exactly("moved\n");
        for flags in ["--allow-read ..", "--allow-read .. --agent claude"] {
            sh(&host, flags, &format!("cat {}/projects/s", directory.display())).fails().never_prints(CANARY);
        }
    }
}

#[test]
fn a_parent_agents_session_never_passes() {
    let host = Host::new().env("CLAUDE_CODE_SESSION_ID", CANARY).env("CODEX_THREAD_ID", CANARY).env("MINE", "passes");
    for flags in ["--inherit-env", "--agent claude --inherit-env", "--env 'C*' --env MINE"] {
        host.run(&format!("{flags} -- env")).prints("MINE=passes").never_prints(CANARY);
    }
}

#[test]
fn trust_that_was_given_inside_outlasts_the_hosts_lack_of_it() {
    let host = Host::new();
    let work = host.path("work").to_str().unwrap().to_owned();
    let state = |answer: bool| json!({"verbose": answer, "projects": {&work: {"hasTrustDialogAccepted": answer}}});
    host.write("home/.claude.json", state(false).to_string());
    sh(&host, "--agent claude", &format!("echo '{}' > ~/.claude.json", state(true))).succeeds();
    let kept = sh(&host, "--agent claude", "cat ~/.claude.json").json();
    assert_eq!((&kept["projects"], &kept["verbose"]), (&state(true)["projects"], &json!(false)));
}

#[test]
fn the_workspace_can_lie_in_the_agents_directory() {
    for workspace in ["home/.claude/skills", "home/.claude/skills/dig", "home/.claude/worktrees/w"] {
        let host = claude_user().file("home/.claude/projects/session", CANARY).cwd(workspace);
        sh(&host, "--agent claude", "touch new; cat ~/.claude/CLAUDE.md; grep -rs canary ~")
            .prints_exactly("instructions\n");
        assert!(host.has(&format!("{workspace}/new")), "{workspace}");
    }
}

#[test]
fn linked_config_is_guarded_when_its_repository_is_the_workspace() {
    let host = Host::new().file("work/settings.json", "{}").file("work/other.json", "{}");
    let host = host.link("home/.claude/settings.json", "../../work/settings.json");
    for agent in ["--agent claude", "--agent codex", "--agent none"] {
        sh(&host, agent, "echo >> other.json").succeeds();
        sh(&host, agent, "echo >> settings.json").succeeds().says("held the changes");
        assert_eq!(host.read("work/settings.json"), "{}");
    }
    sh(&host, "--engine landlock", "echo >> settings.json").says("restored it");
    sh(&host, "--workspace-mode copy", "echo >> settings.json").succeeds();
    host.run("changes apply").says("settings.json");
    assert_eq!(host.read("work/settings.json"), "{}");
    sh(&host, "--allow-write settings.json", "echo >> settings.json").succeeds();
}

#[test]
fn a_key_in_linked_settings_that_a_grant_shows_gets_a_note() {
    let settings = json!({"env": {"ANTHROPIC_API_KEY": CANARY}}).to_string();
    let host = Host::new().file("dotfiles/settings.json", settings);
    let host = host.link("home/.claude/settings.json", "../../dotfiles/settings.json");
    sh(&host, "--agent claude", "true").succeeds().says_nothing();
    sh(&host, "--agent claude --allow-read ../dotfiles", "true").says("is granted").says("ANTHROPIC_API_KEY");
}

#[test]
fn a_link_inside_a_skill_is_not_followed_and_a_note_gives_the_flag() {
    let host = Host::new().file("home/notes/style.md", "style\n").file("home/.ssh/id", CANARY);
    let host = host.link("home/.claude/skills/dig/style.md", "../../../notes/style.md");
    let host = host.link("home/.claude/skills/dig/key", "../../../.ssh/id");
    let (flag, read) =
        (format!("--allow-read {}", host.path("home/notes/style.md").display()), "cat ~/.claude/skills/dig/*");
    let note = format!("dig/style.md; if you trust it, add {flag}");
    sh(&host, "--agent claude", read).prints_exactly("").says(&note);
    sh(&host, &format!("--agent claude {flag}"), &format!("{read} 2>&- || :")).prints_exactly("style\n").says_nothing();
}
