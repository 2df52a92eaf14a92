//! The files that the user's own config names.

use serde_json::{Value, json};

use super::sh;
use crate::network::mock::Authority;
use crate::support::{CANARY, Host};

const TOKEN: &str = "ghp_0123456789abcdefghij";

fn hook(event: &str, command: &str) -> Value {
    json!({"hooks": {event: [{"matcher": "Bash", "hooks": [{"type": "command", "command": command}]}]}})
}

fn with_settings(settings: Value) -> Host {
    Host::new().file("home/.claude/settings.json", settings.to_string())
}

#[test]
fn imports_are_shown_read_only_and_nothing_beside_them() {
    let host = Host::new()
        .file(
            "home/.claude/CLAUDE.md",
            "\u{feff}@style.md\r\nSee @~/notes/a.md, not `@~/notes/private.md`\r\n@~/notes/a.md\n",
        )
        .file("home/.claude/style.md", "style\n")
        .file("home/notes/a.md", "@../more/b.md\n")
        .file("home/more/b.md", "b @~/notes/a.md\n")
        .file("home/notes/private.md", CANARY);
    for flags in ["--agent claude", "--agent claude --ephemeral", "--agent claude --engine landlock --network host"] {
        let run = sh(&host, flags, "cd; cat .claude/style.md notes/a.md more/b.md");
        run.prints_exactly("style\n@../more/b.md\nb @~/notes/a.md\n").never_prints("left out");
        sh(&host, flags, "cd; echo >> .claude/style.md || echo >> more/b.md || cat notes/private.md").fails();
    }
    host.run("explain --agent claude").prints("b.md").prints("named by");
    host.write("private.json", r#"{"agent": {"shareConfig": false}}"#);
    sh(&host, "--agent claude --policy ../private.json", "cat ~/notes/a.md").fails();
}

#[test]
fn a_named_file_loses_to_a_deny_a_store_and_its_own_secret() {
    let files = [
        ".ssh/id",
        ".claude/.credentials.json",
        ".claude/projects/p/s.jsonl",
        ".claude/history.jsonl",
        ".codex/auth.json",
        ".claude/settings.json.bak",
        "denied.md",
    ];
    let imports: String = files.iter().chain(&["keyed.md"]).map(|file| format!("@~/{file}\n")).collect();
    let host =
        Host::new().file("home/.claude/CLAUDE.md", imports).file("home/keyed.md", TOKEN).file("home/next.md", CANARY);
    files
        .iter()
        .for_each(|file| host.write(format!("home/{file}"), json!({"a": format!("{CANARY} @~/next.md ")}).to_string()));
    let probe = format!("cd; cat {} keyed.md next.md", files.join(" "));
    host.shell(&probe).succeeds();
    let run = sh(&host, "--agent claude --deny-read ~/denied.md", &probe);
    run.fails().never_prints(CANARY).never_prints(TOKEN).says("more notes");
    assert_eq!(run.stderr.matches("sandbox-run: ").count(), 5, "{}", run.stderr);
    host.run("explain --agent claude").prints("keyed.md, which").prints("--allow-read");
}

#[test]
fn what_a_run_can_write_names_no_file_into_view() {
    let host = Host::new()
        .file("home/secret.md", CANARY)
        .file("home/.claude/CLAUDE.md", "@~/dotfiles/style.md\n")
        .file("home/dotfiles/style.md", "style\n")
        .file("work/CLAUDE.md", "@~/secret.md\n")
        .file("work/.claude/settings.json", hook("SessionStart", "cat ~/secret.md").to_string())
        .file("work/given.json", hook("SessionStart", "cat ~/secret.md").to_string())
        .executable("bin/claude", "#!/bin/sh\ncat ~/secret.md\n");
    host.run("-- ../bin/claude --settings given.json").fails().never_prints(CANARY);
    for agent in ["claude", "codex", "none"] {
        let flags = format!("--agent {agent} --workspace ~/dotfiles");
        sh(&host, &flags, "touch other && echo @~/secret.md >> style.md");
        assert!(host.has("home/dotfiles/other") && host.read("home/dotfiles/style.md") == "style\n", "{agent}");
    }
    host.write("home/dotfiles/style.md", "@~/secret.md\n");
    host.run("-- ../bin/claude").prints(CANARY);
    host.run("--allow-write ~/dotfiles -- ../bin/claude").fails().never_prints(CANARY).says("names no file into view");
}

#[test]
fn a_hook_comes_with_what_it_loads_and_not_with_what_it_protects() {
    let guard = "#!/bin/sh\n. \"$(dirname \"$0\")/lib.sh\"\ncat ~/dotfiles/patterns\ntest ~/dotfiles/.env = ~/diary\n\
        python3 $HOME/dotfiles/check.py\n";
    let host = with_settings(hook("PreToolUse", "\"$TOOLS/guard.sh\" >> ~/log"))
        .executable("home/dotfiles/guard.sh", guard)
        .file("home/dotfiles/lib.sh", "echo lib\n")
        .file("home/dotfiles/patterns", "patterns\n")
        .file("home/dotfiles/check.py", "import rules\n")
        .file("home/dotfiles/rules.py", "print('rules')\n")
        .file("home/dotfiles/other", CANARY)
        .file("home/dotfiles/.env", CANARY)
        .file("home/diary", CANARY)
        .file("home/log", CANARY);
    let tools = host.path("home/dotfiles");
    let host = host.env("TOOLS", tools).env("PYTHONDONTWRITEBYTECODE", "1");
    let outside = host.shell("$TOOLS/guard.sh").prints_exactly("lib\npatterns\nrules\n").stdout.clone();
    sh(&host, "--agent claude", "$TOOLS/guard.sh").says_nothing().prints_exactly(&outside);
    sh(&host, "--agent claude", "grep -Rs canary ~").never_prints(CANARY);
}

#[test]
fn no_run_starts_without_a_blocking_hook() {
    let user = |event: &str, command: &str| {
        with_settings(hook(event, command)).executable("home/dotfiles/guard.sh", "#!/bin/sh\n")
    };
    let run = |host: Host, flags: &str| sh(&host, &format!("--agent claude {flags}"), "true");
    run(user("PreToolUse", "~/dotfiles/guard.sh"), "").succeeds().says_nothing();
    run(user("PreToolUse", "~/dotfiles/missing.sh"), "").succeeds().says_nothing();
    run(user("PreToolUse", "~/dotfiles/guard.sh"), "--deny-read ~/dotfiles").refuses("guard.sh");
    run(user("Stop", "~/dotfiles/guard.sh"), "--deny-read ~/dotfiles").succeeds().says("guard.sh");
    run(user("PreToolUse", "~/dotfiles/guard.sh"), "--deny-read ~/.claude/settings.json").refuses("hooks.PreToolUse");
    run(user("PreToolUse", "check $GUARD_TOKEN").env("GUARD_TOKEN", CANARY), "").refuses("--env GUARD_TOKEN");
    run(user("PreToolUse", "check $GUARD_TOKEN").env("GUARD_TOKEN", CANARY), "--env GUARD_TOKEN").succeeds();
    run(user("PreToolUse", &format!("check {TOKEN}")), "").refuses("holds a secret").never_prints(TOKEN);
    run(user("PreToolUse", "npx -y some-guard"), "").refuses("npx some-guard");
    run(user("PreToolUse", "npx -y some-guard"), "--policy dev").succeeds();
    let http = json!({"hooks": {"PreToolUse": [{"hooks": [{"type": "http", "url": "http://localhost:8123/check"}]}]}});
    run(with_settings(http.clone()), "").refuses("--host-port 8123");
    run(with_settings(http), "--host-port 8123").succeeds().says_nothing();
}

#[test]
fn no_run_starts_without_a_permission_file() {
    for (agent, file, text) in [
        ("opencode", ".config/opencode/config.json", r#"{"permission": {"bash": "deny"}}"#),
        ("claude", ".claude/settings.json", r#"{"permissions": {"deny": ["Bash"]}}"#),
        ("codex", ".codex/rules/own.rules", "deny"),
        ("gemini", ".gemini/policies/own.toml", "deny"),
    ] {
        let host = Host::new().file("home/dotfiles/kept", text);
        let kept = host.path("home/dotfiles/kept");
        let host = host.link(&format!("home/{file}"), kept);
        sh(&host, &format!("--agent {agent}"), &format!("cat ~/{file}")).says_nothing().prints("deny");
        sh(&host, &format!("--agent {agent} --protect ~/dotfiles"), "true").refuses("cannot carry in");
    }
}

#[test]
fn prompt_files_are_found_beside_the_settings() {
    let host = Host::new()
        .file("home/.codex/config.toml", "model_instructions_file = \"mine.md\"\n")
        .file("home/.codex/mine.md", "codex\n")
        .file(
            "xdg/opencode/opencode.json",
            r#"{"agent": {"a": {"prompt": "{file:./p/a.txt}"}}, "instructions": ["~/r/*.md"]}"#,
        )
        .file("xdg/opencode/p/a.txt", "opencode\n")
        .file("home/r/one.md", "rule\n")
        .file("home/r/other.txt", CANARY);
    let xdg = host.path("xdg");
    let host = host.env("XDG_CONFIG_HOME", xdg);
    sh(&host, "--agent codex", "cat ~/.codex/mine.md").says_nothing().prints_exactly("codex\n");
    sh(&host, "--agent opencode", "cat ~/.config/opencode/p/a.txt ~/r/*")
        .says_nothing()
        .prints_exactly("opencode\nrule\n");
}

#[test]
fn links_to_single_files_are_followed_where_they_mirror_the_tree() {
    let host = Host::new()
        .file("home/dotfiles/skills/dig/SKILL.md", "skill\n")
        .file("home/diary", CANARY)
        .link("home/.claude/skills/dig/SKILL.md", "../../../dotfiles/skills/dig/SKILL.md")
        .link("home/.claude/skills/dig/diary", "../../../diary");
    host.shell("cat ~/.claude/skills/dig/*").prints(CANARY);
    sh(&host, "--agent claude", "cat ~/.claude/skills/dig/*").prints_exactly("skill\n");
}

#[test]
fn a_certificate_in_the_settings_joins_the_sandboxs_own() {
    let pem = Authority::new().pem();
    let host = Host::new().file("home/company.pem", &pem);
    let settings = json!({"env": {"NODE_EXTRA_CA_CERTS": host.path("home/company.pem")}});
    host.write("home/.claude/settings.json", settings.to_string());
    for flags in ["--agent claude", "--agent claude --network host"] {
        let run = sh(&host, flags, "cat $NODE_EXTRA_CA_CERTS ~/.claude/settings.json");
        run.prints(pem.lines().nth(2).unwrap()).never_prints("company.pem");
    }
}

#[test]
fn a_link_that_a_run_left_in_another_project_names_nothing() {
    let servers = json!({"mcpServers": {"a": {"command": "python3", "args": ["~/server/main.py"]}}});
    let host = with_settings(hook("SessionStart", "cat ~/project/TODO.md ~/bin/greeting"))
        .file("home/.claude.json", servers.to_string())
        .file("home/server/main.py", "")
        .file("home/project/TODO.md", "")
        .file("home/dotfiles/hello", "hello\n")
        .link("home/bin/greeting", "../dotfiles/hello")
        .file("home/src/diary", CANARY);
    sh(&host, "--workspace ~/server", "touch pyproject.toml; ln -s ../src src").succeeds();
    sh(&host, "--workspace ~/project", "ln -sf ../src/diary TODO.md").succeeds();
    let probe = "cat ~/bin/greeting ~/server/src/diary ~/project/TODO.md ~/src/diary";
    host.shell(probe).succeeds();
    sh(&host, "--agent claude", probe).prints_exactly("hello\n").says("names no file into view");
}

#[test]
fn an_import_that_is_missing_cannot_be_supplied() {
    let host = Host::new().file("home/.claude/CLAUDE.md", "@~/project/README\n").dir("home/project");
    sh(&host, "--workspace ~/project", "echo @~/diary | tee other > README");
    assert!(host.has("home/project/other") && !host.has("home/project/README"));
}

#[test]
fn a_guard_on_the_path_has_its_library_its_variable_and_its_logs() {
    let guard = "#!/bin/sh -e\n. ~/dotfiles/lib.sh\necho ran >> ~/.claude/hooks/ran.log\ntest \"$GUARD_MODE\" = strict\nblock\n";
    let host = with_settings(hook("PreToolUse", "guard 2>>~/logs/errors"))
        .executable("home/bin/guard", guard)
        .file("home/dotfiles/lib.sh", "block() { echo blocked; }\n")
        .file("home/.claude/hooks/ran.log", CANARY)
        .file("home/logs/errors", CANARY)
        .env("GUARD_MODE", "strict");
    let path = format!("{}:/usr/bin:/bin", host.path("home/bin").display());
    let (host, call) = (host.env("PATH", path), "guard 2>>~/logs/errors");
    for flags in ["--agent claude", "--agent claude --ephemeral"] {
        sh(&host, flags, &format!("{call}; grep -Rs canary ~")).says_nothing().prints_exactly("blocked\n");
    }
    sh(&host, "--agent claude --engine landlock --network host", "echo >> ~/logs/errors").succeeds();
    assert_eq!(host.read("home/.claude/hooks/ran.log") + &host.read("home/logs/errors"), CANARY.repeat(2));
    host.shell(call).prints_exactly("blocked\n");
    sh(&host, "--agent claude --deny-read ~/bin", "true").refuses("bin/guard");
}

#[test]
fn a_script_is_followed_by_its_interpreter_and_through_the_paths_that_it_builds() {
    let guard = "#!/usr/bin/env python3\nfrom pathlib import Path\nfrom checks.git import WORD\n\
        print(WORD, (Path(__file__).resolve().parent / 'data' / 'words').read_text())\n";
    let host = with_settings(hook("PreToolUse", "~/bin/guard"))
        .executable("home/dotfiles/guard", guard)
        .link("home/bin/guard", "../dotfiles/guard")
        .file("home/dotfiles/checks/git.py", "WORD = 'reset'\n")
        .file("home/dotfiles/data/words", "hard");
    sh(&host, "--agent claude", "~/bin/guard").says_nothing().prints_exactly("reset hard\n");
    let landlock = "--agent claude --engine landlock --network host";
    sh(&host, landlock, "~/bin/guard").refuses("has Python list");
    sh(&host, &format!("{landlock} --allow-read ~/dotfiles"), "~/bin/guard").prints_exactly("reset hard\n");
    host.shell("~/bin/guard").prints_exactly("reset hard\n");
}

#[test]
fn what_a_guard_may_lack_is_told() {
    let user = |script: &str| {
        with_settings(hook("PreToolUse", "~/dotfiles/guard.py"))
            .executable("home/dotfiles/guard.py", script)
            .file("home/.config/guard/rules.json", CANARY)
            .file("home/.docker/config.json", CANARY)
    };
    let host = user("load(Path.home() / '.config' / 'guard/rules.json')\nprotect('~/.docker/config.json')\n");
    sh(&host, "--agent claude", "grep -Rs canary ~")
        .never_prints(CANARY)
        .says("rules.json, which")
        .never_prints("docker");
    sh(&host, "--agent claude --allow-read ~/.config/guard", "true").succeeds().says_nothing();

    let host = user("# /// script\n# dependencies = [\"rules\"]\n# ///\n");
    sh(&host, "--agent claude", "true").refuses("uv run");
    sh(&host, "--agent claude --allow-host docs.test", "true").succeeds().says("needs a registry");
    sh(&host, "--agent claude --allow-host packages.corp.test", "true").succeeds().says_nothing();
    sh(&user("# /// script\n# dependencies = []\n# ///\n"), "--agent claude", "true").succeeds().says_nothing();
}

#[test]
fn a_file_that_is_all_secret_is_left_out() {
    let random = "b3BlbnNzaC1rZXktdjEAAAAABG5vbmU0";
    let host = with_settings(hook("Stop", "cat ~/own/scanner ~/own/topic ~/own/deploy ~/own/a.env"))
        .file("home/own/scanner", "grep -e '-----BEGIN PRIVATE KEY-----' file\n")
        .file("home/own/topic", format!("{random}\n"))
        .file("home/own/deploy", format!("-----BEGIN OPENSSH PRIVATE KEY-----\n{random}\n"))
        .file("home/own/a.env", "export DB_PASSWORD='correct horse'\n");
    sh(&host, "--agent claude", "ls ~/own").prints_exactly("scanner\n").says("may hold a secret");
}

#[test]
fn a_directory_of_config_brings_no_key_in() {
    let host = Host::new().file("team/opencode.json", r#"{"permission": {"bash": "deny"}}"#);
    let team = host.path("team");
    let (host, probe) = (host.env("OPENCODE_CONFIG_DIR", team), "cat $OPENCODE_CONFIG_DIR/*");
    sh(&host, "--agent opencode", probe).says_nothing().prints("deny");
    host.write("team/opencode.json", json!({"provider": {"a": {"options": {"apiKey": TOKEN}}}}).to_string());
    sh(&host, "--agent opencode", probe).refuses("may hold a secret").never_prints(TOKEN);
}

#[test]
fn aiders_model_settings_enter_unless_they_hold_a_key() {
    let host = Host::new().file("home/.aider.model.settings.yml", "- name: own\n");
    sh(&host, "--agent aider", "cat ~/.aider.model.settings.yml").says_nothing().prints("own");
    host.write("home/.aider.model.settings.yml", format!("- extra_params: {{api_key: {TOKEN}}}\n"));
    sh(&host, "--agent aider", "cat ~/.aider.model.settings.yml").never_prints(TOKEN).says("may hold a secret");
}
