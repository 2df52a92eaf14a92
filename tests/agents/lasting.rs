//! The host's sessions in a role, and what a role keeps of plugins and of earlier processes.

use serde_json::json;

use super::sh;
use crate::support::{CANARY, Host};

#[test]
fn a_role_reads_this_projects_sessions_only_while_they_are_shared() {
    let host = Host::new();
    let name = host.path("work").to_str().unwrap().replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    let own = format!("home/.claude/projects/{name}");
    let host = host
        .file(format!("{own}/a.jsonl"), "a\n")
        .file(format!("{own}/b.jsonl"), "b\n")
        .file(format!("{own}/memory/MEMORY.md"), "memory\n")
        .file("home/.claude/projects/-other/a.jsonl", CANARY)
        .link(&format!("{own}/link.jsonl"), "../-other/a.jsonl");
    let read = "cat ~/.claude/projects/*/*.jsonl ~/.claude/projects/*/memory/*";
    sh(&host, "--agent claude", read).prints_exactly("");
    let resume = format!("{read}; echo resumed >> ~/.claude/projects/{name}/a.jsonl");
    sh(&host, "--agent claude --share-history", &resume).says_nothing().prints_exactly("a\nb\nmemory\n");
    assert_eq!(host.read(&format!("{own}/a.jsonl")), "a\n");

    ["a", "b"].iter().for_each(|session| host.write(format!("{own}/{session}.jsonl"), "newer\n"));
    sh(&host, "--agent claude --share-history", read).prints_exactly("a\nresumed\nnewer\nmemory\n");
    sh(&host, "--agent claude", read).prints_exactly("a\nresumed\n");
    sh(&host, "--agent claude --role r --share-history", read).prints("memory");
    sh(&host, "--agent claude --role r --share-history --protect ~/.claude/projects", read).prints_exactly("");
    sh(&host, "--agent opencode --share-history", "true").says("has no effect");
}

#[test]
fn sessions_are_told_apart_by_the_project_that_they_name() {
    let host = Host::new();
    let work = host.path("work").to_str().unwrap().to_owned();
    let host = host
        .file("home/.codex/sessions/2025/a.jsonl", format!("{}\nours\n", json!({"payload": {"cwd": work}})))
        .file("home/.codex/sessions/2025/b.jsonl", format!("{}\ntheirs\n", json!({"payload": {"cwd": "/other"}})))
        .file("home/.gemini/tmp/work/.project_root", &work)
        .file("home/.gemini/tmp/work/chats/a", "ours\n")
        .file("home/.gemini/tmp/other/.project_root", "/other")
        .file("home/.gemini/tmp/other/chats/a", "theirs\n");
    for agent in ["codex", "gemini"] {
        sh(&host, &format!("--agent {agent} --share-history"), "grep -rhx -e ours -e theirs ~")
            .prints_exactly("ours\n");
    }
}

#[test]
fn a_plugin_that_is_installed_inside_lasts_beside_the_hosts() {
    let host = Host::new()
        .file("home/.claude/plugins/cache/market/old/1/file", "old\n")
        .file("home/.claude/plugins/installed_plugins.json", r#"{"plugins": {"old": 1}}"#)
        .file("home/.claude/settings.json", r#"{"enabledPlugins": {"old": true}}"#);
    let install = r#"cd ~/.claude; mkdir -p plugins/cache/market/new/1; echo new > plugins/cache/market/new/1/file
        echo changed > plugins/cache/market/old/1/file
        echo '{"plugins": {"new": 1}}' > new; mv new plugins/installed_plugins.json
        echo '{"enabledPlugins": {"old": true, "new": true}}' > settings.json"#;
    sh(&host, "--agent claude", install).succeeds().says_nothing();
    let print = |file: &str| sh(&host, "--agent claude", &format!("cat ~/.claude/{file}"));
    print("plugins/cache/*/*/1/file").prints_exactly("new\nold\n");
    assert_eq!(print("plugins/installed_plugins.json").json()["plugins"], json!({"new": 1, "old": 1}));
    assert_eq!(print("settings.json").json()["enabledPlugins"], json!({"new": true, "old": true}));
    host.shell("cd ~/.claude/plugins/cache/market; ls; rm -r old").prints_exactly("old\n");
    sh(&host, "--agent claude", "ls ~/.claude/plugins/cache/market").prints_exactly("new\n");
}

#[test]
fn each_of_many_plugins_is_shown_by_itself() {
    let market = "~/.claude/plugins/cache/market";
    let host = Host::new().file("home/.claude/plugins/cache/market/zz/file", CANARY);
    (0..10).for_each(|index| host.write(format!("home/.claude/plugins/cache/market/{index}/file"), index.to_string()));
    let read = format!("cd {market}; cat */file 0/../zz/file || true");
    sh(&host, "--agent claude", &read).prints("0123456789").prints(CANARY);
    let flags = format!("--agent claude --deny-read {market}/zz");
    let change = format!("cd {market}; printf x >3/file; rm 4/file; mkdir new; printf n >new/file; {read}");
    sh(&host, &flags, &change).prints_exactly("012x56789n");
    host.shell(&format!("cd {market}; rm -r 9; cat ?/file")).prints_exactly("012345678");
    sh(&host, &flags, &format!("test ! -e {market}/9 && {{ {read}; }}")).prints_exactly("012345678n");
}

#[test]
fn settings_and_secrets_are_found_beside_a_long_history() {
    let host = Host::new();
    let (work, history) = (host.path("work").to_str().unwrap().to_owned(), vec![json!({"display": CANARY}); 5000]);
    let other = json!({"mcpServers": {"db": {"command": "true", "env": {"API_TOKEN": "made-up-4f9a8b7c6d5e"}}}});
    let own = json!({"history": history, "allowedTools": ["Read"], "disabledMcpServers": ["made-up-4f9a8b7c6d5e"]});
    let print = |state: String| {
        host.write("home/.claude.json", state);
        sh(&host, "--agent claude --ephemeral", "cat ~/.claude.json").never_prints(CANARY).never_prints("4f9a").json()
    };
    let state = json!({"theme": "dark", "projects": {&work: own, "/other": other}});
    // A comment makes it read all of the file.
    let (part, whole) = (print(state.to_string()), print(format!("{state} // comment")));
    assert_eq!((&part["theme"], &part["projects"][&work]["allowedTools"]), (&json!("dark"), &json!(["Read"])));
    assert_eq!(part, whole);
}

#[test]
fn a_launch_does_not_take_another_runs_start_for_a_crash() {
    let host = Host::new();
    let state = json!({"fullscreenBootPending": {"2": {}}, "numStartups": 7});
    sh(&host, "--agent claude", &format!("echo '{state}' > ~/.claude.json")).succeeds();
    let found = sh(&host, "--agent claude", "cat ~/.claude.json").json();
    assert!(found["fullscreenBootPending"].is_null() && found["numStartups"] == 7, "{found}");
}

fn large_marketplace() -> Host {
    let plugin = |host: Host, index| host.file(format!("home/.claude/plugins/cache/market/{index}/file"), "host's\n");
    (0..40).fold(Host::new(), plugin)
}

#[test]
fn a_large_marketplace_takes_one_mount_and_still_keeps_what_is_installed() {
    let host = large_marketplace().file("data/file", CANARY);
    let run = |flags: &str, script: &str| {
        sh(&host, &format!("--agent claude {flags}"), &format!("set -e; cd ~/.claude/plugins/cache/market; {script}"))
    };
    let mounts = "grep -c /plugins/cache /proc/self/mountinfo";
    run("", &format!("{mounts}; echo changed >1/file; rm -r 2")).prints_exactly("1\n").says_nothing();
    run("--deny-read ~/.claude/plugins/cache/market/3", "cat [1-3]/file || :").prints_exactly("host's\nhost's\n");
    // As Claude Code does it, with a rename that cannot cross a mount.
    let install = "mkdir -p new ../staged ../other/plugin; echo 'echo new' >../staged/run; chmod +x ../staged/run
        python3 -c \"import os; os.rename('../staged', 'new/1')\"; ln -s 1/run new/link; mkfifo pipe";
    run("--mount ../data:$HOME/.claude/plugins/cache/market/data", &format!("{install}; cat data/file; {mounts}"))
        .prints_exactly(&format!("{CANARY}2\n"))
        .says_nothing();
    run("", "new/link; cat 1/file; ls -A | grep -v '^[0-9]'; rmdir ../other/plugin ../other; mv new old; rm -r old")
        .prints_exactly("new\nhost's\nnew\n");
    run("", &format!("ls -A | wc -l; {mounts}")).prints_exactly("40\n1\n");
    assert!(!host.has("home/.claude/plugins/cache/market/new"));
}

#[test]
fn a_plugin_or_a_marketplace_may_be_a_link_to_its_checkout() {
    let host = large_marketplace().file("home/src/plugin/file", "plugin\n").file("home/src/market/file", "market\n");
    let host = host.link("home/.claude/plugins/cache/market/mine", "../../../../src/plugin");
    let host = host.link("home/.claude/plugins/marketplaces/mine", "../../../src/market");
    for flags in ["--agent claude", "--agent claude --ephemeral"] {
        let read = "cd ~/.claude/plugins; cat cache/market/mine/file marketplaces/mine/file";
        sh(&host, flags, read).prints_exactly("plugin\nmarket\n");
    }
}

#[test]
fn a_file_among_the_plugins_that_the_host_removes_leaves_no_empty_one() {
    let host = Host::new().file("home/.claude/plugins/blocklist.json", "{}");
    sh(&host, "--agent claude", "ls ~/.claude/plugins").prints_exactly("blocklist.json\n");
    host.shell("rm ~/.claude/plugins/blocklist.json").succeeds();
    sh(&host, "--agent claude", "ls ~/.claude/plugins").prints_exactly("");
}
