//! The host keeps its own version of a file that it runs later.

use super::{Scripts, assert_held};
use crate::support::Host;

/// `change` is held, and is not once `lifted` is granted.
#[track_caller]
fn assert_guarded(host: &Host, change: &str, lifted: &str) {
    assert_held(host, "", change);
    host.inside(&format!("--allow-write {lifted}"), change).succeeds().says_nothing();
}

#[test]
fn listed_files_are_guarded_until_that_path_is_granted() {
    for name in
        [".envrc", ".mcp.json", ".claude/settings.json", ".codex/config.toml", ".vscode/tasks.json", "opencode.json"]
    {
        let host = Host::new().file(format!("work/{name}"), "old");
        assert_held(&host, "--allow-write .", &format!("rm {name}; test ! -e {name}"));
        assert_guarded(&host, &format!("echo new >{name}"), name);
        assert_eq!(host.read(&format!("work/{name}")), "new\n");
    }
}

#[test]
fn neighbours_of_a_guarded_file_stay_writable() {
    let host = Host::new().file("work/.claude/settings.json", "{}");
    host.inside("", "cat .claude/settings.json; echo 1 >.claude/notes.md").succeeds().says_nothing();
    assert_eq!(host.read("work/.claude/notes.md"), "1\n");
}

#[test]
fn guarded_file_cannot_be_carried_away_with_its_parent() {
    let host = Host::new().file("work/.claude/settings.json", "{}");
    host.outside("ln .claude/settings.json alias; rm alias");
    host.inside("", "ln .claude/settings.json alias").fails();
    host.inside("", "mv .claude other; mkdir .claude; echo new | tee other/settings.json >.claude/settings.json")
        .succeeds();
    assert_eq!([host.read("work/.claude/settings.json"), host.read("work/other/settings.json")], ["{}", "new\n"]);
}

#[test]
fn git_hooks_and_config() {
    let host = Host::new().repository();
    assert_guarded(&host, "touch .git/hooks/pre-commit", ".git/hooks");
    assert_guarded(&host, "git remote add origin https://example.com/r.git", ".git/config");
    assert_held(&host, "--allow-write .git", "touch .git/hooks/pre-push");
}

#[test]
fn hooks_path_of_the_repository_or_of_the_user() {
    for scope in ["--local", "--global"] {
        let host = Host::new().repository().dir("work/hk");
        host.inside("", "touch hk/pre-commit; rm hk/pre-commit").succeeds();
        host.outside(&format!("git config {scope} core.hooksPath hk"));
        assert_guarded(&host, "touch hk/pre-commit", "hk");
    }
}

#[test]
fn included_config_and_linked_hook_script() {
    let host = Host::new().file("work/shared.conf", "").executable("work/scripts/check", "#!/bin/sh\n").repository();
    host.outside("git config include.path ../shared.conf; ln -s ../../scripts/check .git/hooks/pre-commit");
    assert_guarded(&host, "echo '# new' >>shared.conf", "shared.conf");
    assert_guarded(&host, "echo true >>scripts/check", "scripts/check");
}

#[test]
fn guard_holds_on_a_link_and_on_its_target() {
    let host = Host::new().file("work/env/shared", "old").link("work/.envrc", "env/shared");
    host.inside("", "rm .envrc").fails();
    assert_guarded(&host, "echo new >env/shared", ".envrc");
}

#[test]
fn other_write_roots_and_the_projects_in_them() {
    let host = Host::new().file("other/.envrc", "");
    host.outside("git init -q ../other/project");
    for flags in ["--allow-write ../other", "--mount ../other:\"$ROOT/other\":rw"] {
        host.inside(flags, "touch ../other/project/file").succeeds();
        assert_held(&host, flags, "echo x >../other/.envrc");
        assert_held(&host, flags, "touch ../other/project/.git/hooks/pre-commit");
    }
}

#[test]
fn directory_that_the_caller_stands_in() {
    let host = Host::new().repository().file("work/app/.envrc", "").cwd("work/app");
    host.inside("", "touch new").succeeds();
    assert_held(&host, "", "echo x >.envrc");
}

#[test]
fn an_explicit_deny_stays_read_only() {
    let host = Host::new().file("work/.vscode/tasks.json", "").file("work/.envrc", "").repository();
    host.write("work/.git/hooks/pre-commit", "");
    for path in [".vscode/tasks.json", ".envrc", ".git/config", ".git/hooks/pre-commit"] {
        let change = format!("echo '[a]b' >>{path}");
        assert_held(&host, "", &change);
        host.inside(&format!("--deny-write {path}"), &change).fails().says("Read-only");
    }
}

#[test]
fn an_exact_grant_lifts_the_guard_of_a_missing_file() {
    for path in [".mcp.json", ".claude/settings.local.json", ".vscode/tasks.json", ".git/hooks/pre-commit"] {
        let (host, make) =
            (Host::new().dir("work/.claude").repository(), format!("mkdir -p $(dirname {path}); echo x >{path}"));
        host.inside("", &make).succeeds();
        assert!(!host.has(&format!("work/{path}")));
        host.inside(&format!("--allow-write {path}"), &make).succeeds().says_nothing();
        assert_eq!(host.read(&format!("work/{path}")), "x\n");
    }
}

#[test]
fn why_names_the_flag_that_lifts_a_guard() {
    let host = Host::new().repository();
    host.run("why --write .git/config").exits(1).prints("the host runs later").prints("--allow-write");
}
