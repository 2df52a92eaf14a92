//! `update --allow-read` and `--allow-write`.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::{Live, until};
use crate::support::{CANARY, Host, Scripts, eventually};

fn with_a_sibling() -> Host {
    let host = Host::new().file("work/own", "own").repository().file("lib/code", "code").file("lib/.env", CANARY);
    host.outside("cd ../lib; mkdir .vscode; echo {} > .vscode/settings.json; git init -q; git add code .vscode; git commit -qm first");
    host
}

#[test]
fn a_sibling_repository_can_be_read_and_then_written_with_its_guards() {
    for engine in ["", "--engine mounts"] {
        let host = with_a_sibling();
        let live = Live::start(&host, engine);
        live.sh("cat ../lib/code").fails();
        live.update("--allow-read ../lib").succeeds().says_nothing();
        live.sh("cat ../lib/code; touch ../lib/new").fails().prints("code");
        live.update("--allow-write ../lib").succeeds().says_nothing();
        let work = "cd ../lib; echo more >> code; git commit -qam second; git remote add evil /x; git remote
            echo evil | tee .git/hooks/pre-commit .vscode/settings.json .mcp.json";
        live.sh(work).succeeds().prints("evil\nevil");
        live.sh("mv ../lib/.git ../lib/moved").fails();
        host.wait_for("lib/.mcp.json.quarantined");
        live.run("stop", "").says("held the changes");
        host.outside("cd ../lib; git log -1 --format=%s; git remote; cat .vscode/*; test ! -e .git/hooks/pre-commit")
            .prints_exactly("second\n{}\n");
    }
}

#[test]
fn the_denies_in_a_granted_tree_hold_while_the_host_changes_it() {
    let host = with_a_sibling().file("lib/deep/kept", "");
    let open = Live::start(&host, "");
    open.update("--allow-write ../lib").succeeds();
    open.sh("cat ../lib/.env; mv ../lib/deep ../lib/x; mv ../lib/x ../lib/deep").succeeds().prints(CANARY);
    drop(open);

    let live = Live::start(&host, "--deny-read ../lib/.env --deny-read ../lib/deep/later");
    live.update("--allow-write ../lib").succeeds();
    live.sh("cat ../lib/.env").fails().never_prints(CANARY);
    host.outside("cd ../lib; cp .env new; mv new .env; cp .env deep/later");
    live.sh(&until("! cat ../lib/.env >/dev/null && ! cat ../lib/deep/later >/dev/null")).succeeds();
    live.sh(&until("! mv ../lib/deep ../lib/x || ! mv ../lib/x ../lib/deep")).succeeds();
    live.sh("ls ../lib/deep").prints("kept");
}

#[test]
fn a_grant_around_the_workspace_leaves_the_command_and_its_guards_in_place() {
    for flag in ["--allow-read", "--allow-write"] {
        let host = Host::new().file("src/lib/code", "code").file("src/app/.env", CANARY).cwd("src/app");
        host.outside("git init -q; echo mine > .envrc");
        let live = Live::start(&host, "--deny-read .env");
        let script = format!(
            "touch up; {}; cat ../lib/code; echo x > .envrc; mv up $PWD/moved; cat ../app/.env",
            until("[ -e go ]")
        );
        let waiting = live.spawn(&script);
        host.wait_for("src/app/up");
        live.update(&format!("{flag} ..")).succeeds();
        host.write("src/app/go", "");
        waiting.wait().fails().prints("code").never_prints(CANARY);
        assert!(host.has("src/app/moved") && host.read("src/app/.envrc") == "mine\n");
        assert_eq!(live.sh("touch ../lib/new").code == 0, flag == "--allow-write");
    }
}

#[test]
fn a_grant_around_a_copy_does_not_show_the_original() {
    let host = Host::new().file("src/lib/code", "code").file("src/app/file", "original").cwd("src/app");
    let live = Live::start(&host, "--workspace-mode copy");
    live.sh("echo copy > file").succeeds();
    live.update("--allow-read ..").succeeds();
    live.sh("cat ../app/file ../lib/code").prints_exactly("copy\ncode");
}

#[test]
fn a_tree_outside_the_home_and_tmp_can_be_granted_though_landlock_cannot_be_widened() {
    let host = Host::new()
        .file("mnt/src/app/a", "")
        .file("mnt/src/lib/b", "b")
        .file("mnt/far/set/c", "c")
        .file("mnt/top/d", "d");
    let script = "cd /mnt/src/app; $SR --detach --timeout 10m >/dev/null; trap '$SR stop' EXIT
        $SR update --allow-write ../lib --allow-write /mnt/far/set
        $SR exec -- sh -ec 'cat ../lib/b /mnt/far/set/c; touch ../lib/new /mnt/far/set/new; ! touch /mnt/far/x 2>/dev/null'
        $SR update --allow-read /mnt/top";
    host.with_mounts("mount --bind ../mnt /mnt", script)
        .refuses("Landlock's rules cannot be widened")
        .prints_exactly("bc");
    assert!(host.has("mnt/src/lib/new") && host.has("mnt/far/set/new"));
}

#[test]
fn what_a_launch_refuses_or_cannot_be_done_live_changes_nothing() {
    let host = with_a_sibling().file("home/.ssh/id", CANARY).file("answers/key", CANARY).link("work/planted", "../lib");
    let live = Live::start(&host, "--protect ../answers");
    live.sh("mkdir -p ~/notes; echo mine > ~/notes/draft").succeeds();
    host.write("home/notes/theirs", "");
    for (flags, why) in [
        ("--allow-read ~/.ssh", "credential store"),
        ("--allow-read ../answers/key", "protected"),
        ("--allow-read planted", "where a sandboxed command can write"),
        ("--allow-read ../missing", "missing"),
        ("--allow-write .git/hooks", "how"),
        ("--allow-read ~/notes", "files of its own"),
        ("--allow-read ~", "cannot grant"),
        ("--network host", "cannot give the host's network"),
    ] {
        live.update(&format!("--allow-read ../lib/code --allow-host a.test {flags}")).refuses(why);
    }
    live.update("").refuses("no change is named");
    live.sh("cat ~/notes/draft; cat ../lib/code").fails().prints_exactly("mine\n");
    assert!(live.events("updated").is_empty());
    Live::start(&host, "--engine landlock").update("--allow-read ../lib").refuses("has no mounts");
}

#[test]
fn a_granted_tree_is_still_checked_when_the_runner_is_killed() {
    let host = with_a_sibling();
    let live = Live::start(&host, "");
    live.update("--allow-write ../lib").succeeds();
    let runner = Pid::from_raw(live.row()["pid"].as_i64().unwrap() as i32);
    live.sh("cd ../lib; git init -q a/b; git -C a/b config core.fsmonitor evil; echo x > .vscode/notes.txt").succeeds();
    kill(runner, Signal::SIGKILL).unwrap();
    host.wait_for("lib/a/b/.git/config.quarantined");
    eventually("the unguarded file arrives", || host.has("lib/.vscode/notes.txt"));
}

#[test]
fn a_traced_denial_can_be_approved() {
    let host = with_a_sibling();
    let live = Live::start(&host, "--trace");
    live.sh("cat ../lib/code").fails();
    eventually("the denial", || {
        live.events("denied").iter().any(|it| it["path"] == host.path("lib/code").to_str().unwrap())
    });
    host.outside("yes once | $SR approve").prints("was refused --allow-read");
    live.sh("cat ../lib/code").prints_exactly("code");
    live.run("stop", "").never_prints("not traced");
}

#[test]
fn a_saved_change_holds_if_the_projects_policy_names_the_workspace() {
    let host = Host::new().file("work/.sandbox-run.yaml", "workspace: {path: sub}").dir("work/sub").repository();
    host.run("trust").succeeds();
    host.run("why --allow-host a.test --host a.test").succeeds();
    Live::start(&host, "--allow-host a.test").update("--deny-host a.test --save").succeeds();
    host.run("why --allow-host a.test --host a.test").exits(1).prints("/saved/");
}

#[test]
fn a_narrower_workspace_is_told_of_the_saved_denies_that_it_lacks() {
    let host = Host::new().dir("work/sub").repository();
    Live::start(&host, "--allow-host a.test").update("--deny-host a.test --save").succeeds();
    host.run("-- true").succeeds().says_nothing();
    host.run("--workspace sub -- true").succeeds().says("the denies saved for");
}

#[test]
fn a_saved_change_holds_for_later_runs_of_that_workspace_alone() {
    let host = with_a_sibling().dir("other");
    Live::start(&host, "")
        .update("--allow-read ../lib --allow-host a.test --save")
        .succeeds()
        .says("saved for this workspace");
    host.outside("git status --short --ignored").prints_exactly("");
    host.run("-- cat ../lib/code").prints_exactly("code").says_nothing();
    host.run("why --host a.test").succeeds().prints("/saved/");
    host.run("--workspace ../other -- cat ../lib/code").fails();
    host.run("--no-user-policy -- cat ../lib/code").fails();
    host.outside("rm -rf ../lib; $SR -- true").says_nothing();
    host.shell("for file in ~/.local/state/sandbox-run/saved/*; do echo { > $file; done; $SR -- true")
        .refuses("correct or remove");
}

#[test]
fn a_grant_in_a_read_only_workspace_says_that_there_is_no_snapshot() {
    let host = Host::new().dir("work/docs").dir("out");
    host.run("--snapshot -- true").succeeds();
    let live = Live::start(&host, "--agent claude --workspace-mode read");
    live.update("--allow-write ../out").succeeds().says_nothing();
    host.run("undo").succeeds();
    live.update("--allow-write docs").succeeds().says("this run has no snapshot");
    host.run("undo").refuses("is still working in");
    let live = Live::start(&host, "--agent claude --workspace-mode read --snapshot");
    live.update("--allow-write docs").succeeds().says_nothing();
}

#[test]
fn a_glob_that_ends_in_a_slash_grants_directories_alone_as_at_launch() {
    let host = Host::new().file("lib/out/file", "wanted").file("lib/out.key", CANARY);
    let live = Live::start(&host, "");
    live.update("--allow-read '../lib/out*/'").succeeds();
    live.sh("cat ../lib/out/file ../lib/out.key").fails().prints_exactly("wanted");
}

#[test]
fn no_file_that_a_run_was_shown_leaves_an_empty_one_in_its_role() {
    let host = Host::new().file("home/notes", "notes").file("home/.npmrc", "fund=false").file("given", "given");
    let live = Live::start(&host, "--role a --home-file ../given:given --collect given:../collected");
    live.update("--allow-read ~/notes").succeeds();
    live.sh("cd; : > own; cat notes given .npmrc").prints_exactly("notesgivenfund=false\n");
    live.run("stop", "").succeeds();
    host.shell("cat ../collected; rm ~/.npmrc").prints_exactly("given");
    host.inside("--role a", "cd; ls -d own notes given .npmrc").prints_exactly("own\n");
}

#[test]
fn an_update_takes_its_variables_from_its_own_caller() {
    let host = Host::new().file("new/file", "wanted").file("old/file", CANARY).file("${DATA}/file", ", plain");
    let host = host.env("DATA", "../old");
    let live = Live::start(&host, "");
    let update =
        |value: &str| host.shell(&format!("DATA={value} $SR update {} --allow-read '${{DATA}}/file'", live.id));
    update("").refuses("not set");
    update("'../o*'").refuses("no plain path");
    update("../new").succeeds();
    live.update("--allow-read '../$${DATA}'").succeeds();
    live.sh("cat ../new/file ../old/file '../${DATA}/file'").fails().prints_exactly("wanted, plain");
}

#[test]
fn a_write_into_the_directory_that_a_grant_has_covered_fails() {
    let host = Host::new().file("home/out/go", "");
    let live = Live::start(&host, "");
    let work = format!("{}; echo lost > result || echo failed > ~/out/result", until("[ -e ~/out/go ]"));
    live.sh(&format!("mkdir -p ~/out/deep; cd ~/out/deep; ({work}) >/dev/null 2>&1 &")).succeeds();
    live.update("--allow-write ~/out").succeeds();
    host.wait_for("home/out/result");
}
