//! A file that the host runs later is renamed if it appears.

use nix::sys::signal::Signal;

use super::{Scripts, until};
use crate::support::Host;

const UNHELD: [&str; 2] = ["--engine landlock", "--nested --uid 1000"];

#[test]
fn new_file_is_renamed_and_reported() {
    let host = Host::new();
    let run = host.inside(
        "--report ../report.json",
        "echo new >.mcp.json; mkdir -p .opencode/plugin; touch .opencode/plugin/a.js; exit 7",
    );
    run.exits(7).says("quarantined").says(".mcp.json").says("--allow-write");
    assert_eq!(host.read("work/.mcp.json.quarantined"), "new\n");
    assert!(!host.has("work/.mcp.json") && host.has("work/.opencode/plugin.quarantined/a.js"));
    assert_eq!(host.outside("cat ../report.json").json()["quarantined"].as_array().unwrap().len(), 2);
}

#[test]
fn earlier_quarantined_file_is_not_overwritten() {
    let host = Host::new().file("work/.envrc.quarantined", "first");
    host.inside("", "printf second >.envrc").succeeds().says(".envrc.quarantined.2");
    assert_eq!([host.read("work/.envrc.quarantined"), host.read("work/.envrc.quarantined.2")], ["first", "second"]);
}

#[test]
fn optional_grant_lets_a_new_file_stay() {
    let host = Host::new().file("p.json", r#"{"filesystem": {"allowWrite": [{"path": ".envrc", "optional": true}]}}"#);
    host.inside("--policy ../p.json", "touch .envrc").succeeds().says_nothing();
    assert!(host.has("work/.envrc"));
}

#[test]
fn optional_deny_is_quarantined() {
    let host = Host::new().file("p.json", r#"{"filesystem": {"denyWrite": [{"path": "out/lock", "optional": true}]}}"#);
    host.inside("--policy ../p.json", "mkdir out; touch out/lock").succeeds().says("denyWrite");
    assert!(host.has("work/out/lock.quarantined") && !host.has("work/out/lock"));
}

#[test]
fn gits_files_go_while_the_command_still_runs() {
    let host = Host::new().repository();
    host.outside("rm -r .git/hooks; git config core.hooksPath hk");
    for (plant, path) in [
        ("echo /tmp >.git/commondir", ".git/commondir"),
        ("printf '[core]\\nfsmonitor = run-me\\n' >.git/config.worktree", ".git/config.worktree"),
        ("mkdir .git/hooks; touch .git/hooks/pre-commit", ".git/hooks/pre-commit"),
        ("mkdir hk; touch hk/pre-commit", "hk/pre-commit"),
    ] {
        host.inside("", &format!("{plant}; {}", until(&format!("[ -e {path}.quarantined ]")))).succeeds().says(path);
        assert!(!host.has(&format!("work/{path}")));
    }
}

#[test]
fn killing_the_runner_does_not_save_a_file() {
    for flags in ["", UNHELD[0], UNHELD[1]] {
        let host = Host::new();
        let running = host.start_inside(flags, "touch .mcp.json; sleep 600");
        host.wait_for("work/.mcp.json");
        running.signal(Signal::SIGKILL);
        host.wait_for("work/.mcp.json.quarantined");
    }
}

#[test]
fn timeout_does_not_save_a_file() {
    let host = Host::new();
    host.inside("--timeout 3s", "touch .envrc; sleep 600").exits(124);
    assert!(!host.has("work/.envrc") && host.has("work/.envrc.quarantined"));
}

#[test]
fn link_is_renamed_and_never_followed() {
    let host = Host::new().file("other/tasks.json", "theirs");
    host.inside("--allow-write ../other", "ln -s ../other .vscode; ln -s missing .envrc").succeeds();
    assert!(host.has("work/.vscode.quarantined") && host.has("work/.envrc.quarantined"));
    assert_eq!(host.read("other/tasks.json"), "theirs");
}

#[test]
fn locking_a_directory_does_not_save_a_file() {
    for flags in ["", UNHELD[0]] {
        let host = Host::new();
        host.inside(flags, "mkdir .vscode; touch .vscode/tasks.json .envrc; chmod 0 .vscode; chmod 500 .").succeeds();
        host.outside("chmod 700 . .vscode; test -e .vscode/tasks.json.quarantined; test -e .envrc.quarantined");
    }
}

#[test]
fn file_that_the_host_edits_during_the_run_is_left_alone() {
    let host = Host::new().repository().file("work/.envrc", "old");
    let running = host.start_inside("", &format!("touch started; {}", until("[ -e go ]")));
    host.wait_for("work/started");
    host.outside("git config core.editor vi; echo new >next; mv next .envrc; touch go");
    running.wait().succeeds().never_prints("quarantined");
    host.outside("git config core.editor; cat .envrc").prints_exactly("vi\nnew\n");
}

#[test]
fn file_that_the_host_removes_may_come_back_only_as_it_was() {
    let host = Host::new().file("work/.envrc", "old").file("work/.mcp.json", "old");
    let wait = |condition| until(&format!("[ {condition} ]"));
    let script = format!("touch started; {}; sleep 0.6; printf old >.envrc; printf new >.mcp.json", wait("-e go"));
    let running = host.start_inside("", &script);
    host.wait_for("work/started");
    host.outside("rm .envrc .mcp.json; touch go");
    running.wait().succeeds().says(".mcp.json").never_prints(".envrc");
    host.outside("cat .envrc; ! grep -s new .mcp.json").prints_exactly("old");
}

#[test]
fn a_listed_file_goes_while_the_command_still_runs_and_is_not_committed() {
    for flags in ["", UNHELD[0], UNHELD[1]] {
        let host = Host::new().repository();
        let script = format!(
            "echo x | tee .mcp.json >mise.ci.toml; {}; git add -A; git status -s",
            until("[ ! -e .mcp.json -a ! -e mise.ci.toml ]")
        );
        host.inside(flags, &script).succeeds().prints_exactly("").says(".mcp.json.quarantined");
    }
}

#[test]
fn what_the_host_checks_out_during_a_run_is_left_alone() {
    for flags in ["", UNHELD[0], UNHELD[1]] {
        let host = Host::new().file("work/.envrc", "old").file("work/.vscode/tasks.json", "old").repository();
        host.outside(
            "git switch -q -c f; mkdir .husky .claude; echo new | tee .mcp.json .envrc .vscode/tasks.json .husky/pre-push .claude/settings.json
            git add -A; git commit -q -m f; git switch -q main",
        );
        let running = host.start_inside(
            flags,
            &format!(": >.git/up; {}; cat .envrc .vscode/*", until("grep -qs new .vscode/tasks.json")),
        );
        host.wait_for("work/.git/up");
        host.outside("git switch -q f");
        running.wait().succeeds().never_prints("quarantined").never_prints("held");
        host.outside("git status -s --ignored").prints_exactly("");
    }
}

#[test]
fn what_another_run_is_granted_is_left_alone() {
    for (flags, is_kept) in [("", false), ("--allow-write .mcp.json", true)] {
        let host = Host::new();
        let running = host.start_inside("", &format!("touch up; {}", until("[ -e go ]")));
        host.wait_for("work/up");
        host.inside(flags, "echo {} >.mcp.json").succeeds();
        host.outside("touch go");
        running.wait().succeeds();
        assert_eq!(host.has("work/.mcp.json"), is_kept);
    }
}

#[test]
fn changing_the_modes_of_a_clone_is_not_changing_its_hooks() {
    let host = Host::new().repository();
    host.outside(
        "git init -q vendor/a; cd vendor/a; git config core.editor vi; echo true >.git/hooks/pre-commit; sleep 0.05",
    );
    host.inside("", "chmod -R u+w vendor").succeeds().says_nothing();
    host.inside("", "chmod -R u+w vendor; echo false >vendor/a/.git/hooks/pre-commit").says("pre-commit.quarantined");
}

#[test]
fn without_mounts_a_changed_file_is_set_aside_and_restored() {
    let host = Host::new().repository().file("work/.envrc", "old");
    let before = host.read("work/.git/config");
    let script = "echo new >.envrc; git config core.fsmonitor run-me; touch .git/hooks/pre-commit";
    host.inside(UNHELD[0], script).succeeds().says("restored");
    assert_eq!([host.read("work/.envrc"), host.read("work/.envrc.quarantined")], ["old", "new\n"]);
    assert_eq!(host.read("work/.git/config"), before);
    assert!(!host.has("work/.git/hooks/pre-commit"));
}

#[test]
fn without_mounts_a_harmless_setting_stays() {
    let host = Host::new().repository();
    let upstream = "git branch other; git branch -q -u other";
    host.inside(UNHELD[0], upstream).succeeds().never_prints("quarantined");
    let remote = "git remote add origin https://example.com/r.git; sleep 0.6; git remote; git config pull.rebase true";
    host.inside(UNHELD[0], remote).succeeds().prints("origin").says("config.quarantined");
    host.outside("git remote; git config branch.main.merge; git config pull.rebase")
        .prints_exactly("refs/heads/other\ntrue\n");
}

#[test]
fn replacing_the_directory_around_a_guarded_file_is_caught_at_exit() {
    let script = "mv .vscode old; mkdir .vscode; echo new >.vscode/tasks.json
        mv .git old.git; cp -r old.git .git; git config core.fsmonitor run-me";
    for flags in UNHELD {
        let host = Host::new().repository().file("work/.vscode/tasks.json", "old");
        host.inside(flags, script).succeeds().says("quarantined");
        assert_eq!(host.read("work/.vscode/tasks.json"), "old");
        host.outside("git status; ! git config core.fsmonitor");
    }
}
