//! Inside, a guarded file is an ordinary one. The host's does not change, and its neighbours do.

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use nix::sys::signal::Signal;

use super::{Scripts, until};
use crate::support::{CANARY, Host, binary, eventually, is_root, word};

fn project() -> Host {
    let host = Host::new().file("work/.vscode/settings.json", "old\n").file("work/.mcp.json", "old\n");
    host.file("work/.claude/commands/a.md", "a\n")
        .file("work/.claude/notes", "a\n")
        .repository()
        .file("work/.envrc", "old\n")
}

/// The names in the project's guarded places that a watcher on the host is told of while `script` runs.
fn seen_on_the_host(host: &Host, flags: &str, script: &str) -> Vec<String> {
    let inotify = Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).unwrap();
    let changes = AddWatchFlags::IN_ALL_EVENTS
        - AddWatchFlags::IN_ACCESS
        - AddWatchFlags::IN_OPEN
        - AddWatchFlags::IN_CLOSE_NOWRITE;
    for directory in ["", ".vscode", ".git", ".git/hooks"] {
        inotify.add_watch(&host.path("work").join(directory), changes).unwrap();
    }
    host.inside(flags, script).succeeds();
    let events = std::iter::from_fn(|| inotify.read_events().ok()).flatten();
    events.filter_map(|event| event.name?.into_string().ok()).collect()
}

#[test]
fn a_watcher_on_the_host_never_sees_a_shadowed_file_change() {
    let ways = "echo 1 >$file; echo 2 >>$file; chmod +x $file; sed -i s/2/3/ $file; sleep 0.3; test \"$(cat $file)\" = \"$(printf '1\\n3')\"
        echo 4 >new; mv new $file; test $(cat $file) = 4; test ! -e new";
    let removal =
        "rm $file; test ! -e $file; echo 5 >$file; sleep 0.3; mv $file new; test $(cat new) = 5; test ! -e $file";
    for (file, more) in [
        (".vscode/settings.json", removal),
        (".vscode/tasks.json", "rm $file; ln -s ../new $file"),
        (".git/hooks/pre-commit", removal),
        (".envrc", removal),
        (".mcp.json", ""),
    ] {
        let (script, name) = (format!("file={file}; {ways}; {more}"), file.rsplit('/').next().unwrap().to_owned());
        assert!(
            seen_on_the_host(&project(), &format!("--allow-write {file}"), &format!("echo 1 >{file}")).contains(&name)
        );
        assert!(!seen_on_the_host(&project(), "", &script).contains(&name), "{file}");
    }
    let config = "git config core.fsmonitor run-me; git remote add origin x; sleep 0.3; git remote get-url origin";
    assert!(!seen_on_the_host(&project(), "", config).iter().any(|name| name.starts_with("config")));
}

#[test]
fn neighbours_are_as_after_the_same_work_outside() {
    let work = "cd .claude; echo b >>notes; mkdir -p new/deep; echo c >new/deep/c; ln -s notes link; chmod +x notes
        git mv commands/a.md b.md; git mv b.md ../c.md; git mv ../c.md new; rmdir commands; mv new moved; mv moved ../out
        mkdir ../in; echo d >../in/d; mv ../in .; head -c 5000000 /dev/zero >large; git worktree add -q worktrees/w; cd ..";
    let state = "find . -name .git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} ';' | sort; git status -s";
    let (plain, sandboxed) = (project(), project());
    let expected = plain.outside(&format!("{work}; {state}")).stdout;
    sandboxed.inside("", &format!("{work}; {state}")).succeeds().prints_exactly(&expected).says_nothing();
    sandboxed.outside(state).prints_exactly(&expected);
}

#[test]
fn without_a_listener_a_checkout_and_the_neighbours_work_too() {
    let host = project();
    host.outside(
        "git switch -q -c f; echo new | tee .mcp.json >.vscode/settings.json; git commit -qam f; git switch -q main",
    );
    host.inside("--trace", "git switch -q f; mkdir -p .claude/a/b; echo c >.claude/a/b/c")
        .succeeds()
        .never_prints("quarantined");
    host.outside("git status -s -uall").prints_exactly("?? .claude/a/b/c\n?? .envrc\n");
}

#[test]
fn a_killed_runner_loses_neither_a_neighbour_nor_a_held_change() {
    let host = project();
    let running = host.start_inside("", "echo b >.claude/notes; echo new >.vscode/settings.json; touch up; sleep 600");
    host.wait_for("work/up");
    running.signal(Signal::SIGKILL);
    eventually("it is held", || host.run("guarded diff").stdout.contains("+new"));
    eventually("it comes back", || host.read("work/.claude/notes") == "b\n");
    assert_eq!(host.read("work/.vscode/settings.json"), "old\n");
}

#[test]
fn the_users_edits_during_a_run_show_inside_and_stay() {
    let host = project();
    let files = ".envrc .mcp.json .vscode/settings.json .vscode/tasks.json .git/hooks/pre-commit .git/config";
    let script = format!(
        "git remote add inner x; touch up; for file in {files}; do {}; done; {}; git remote; echo evil >>.mcp.json",
        until("grep -qs mine $file"),
        // Each time that the host replaces a file, its own shows until the shadow is back.
        until(
            "[ -e edited ] && grep -qs inner .git/config && [ $(grep -c ' /.*/.mcp.json ' /proc/self/mountinfo) = 2 ]"
        )
    );
    let running = host.start_inside("", &script);
    host.wait_for("work/up");
    host.outside(
        "echo mine | tee .envrc .vscode/settings.json .vscode/tasks.json .git/hooks/pre-commit >next; mv next .mcp.json
        git remote add mine y; touch edited",
    );
    running.wait().succeeds().prints("inner\nmine\n").says("held the changes").never_prints("quarantined");
    host.outside(&format!("git remote; cat {}", files.replace(" .git/config", ""))).prints_exactly(&"mine\n".repeat(6));
}

#[test]
fn when_both_change_a_file_the_host_keeps_its_own_and_the_commands_is_held() {
    let host = project();
    let running = host.start_inside(
        "",
        &format!("echo theirs | tee .envrc >.vscode/settings.json; touch up; {}", until("[ -e go ]")),
    );
    host.wait_for("work/up");
    host.outside("echo mine | tee .envrc >.vscode/settings.json; touch go");
    running.wait().succeeds().says("held the changes");
    host.outside("cat .envrc .vscode/settings.json").prints_exactly("mine\nmine\n");
    assert_eq!(host.run("guarded diff").stdout.matches("+theirs").count(), 2);
    host.run("guarded accept").refuses("has changed since");
}

#[test]
fn after_git_has_replaced_a_file_the_command_keeps_its_edit_and_the_host_the_original() {
    let host = project();
    let script = format!(
        "rm .mcp.json; git checkout -q .mcp.json; echo new >.mcp.json; touch up; {}; cat .mcp.json",
        until("[ -e go ]")
    );
    let running = host.start_inside("", &script);
    host.wait_for("work/up");
    eventually("it is put back", || host.shell("cat .mcp.json && ! ls .mcp.json.*").stdout == "old\n");
    host.outside("sleep 0.1; touch go");
    running.wait().succeeds().prints_exactly("new\n").says("held the changes");
    assert_eq!(host.read("work/.mcp.json"), "old\n");
}

#[test]
fn a_link_cannot_stand_in_for_a_directory_on_the_way() {
    let host = project().dir("work/.github");
    let script = "mkdir made; echo {} >made/settings.json; ln -s ../made .github/copilot; ln -s ../made link; mv link .claude/hooks";
    host.inside("", script).succeeds().says("held the changes");
    assert!(!host.has("work/.github/copilot") && !host.has("work/.claude/hooks"));
}

#[test]
fn a_hidden_neighbour_is_in_no_copy() {
    let host = project().file("work/.vscode/secret", CANARY);
    let search = "grep -rs canary .vscode /run; echo new >.vscode/settings.json";
    host.inside("", &format!("set +e; {search}")).prints(CANARY);
    host.inside("--deny-read .vscode/secret", &format!("set +e; {search}")).succeeds().never_prints(CANARY);
    assert_eq!(host.read("work/.vscode/settings.json"), "old\n");
}

#[test]
fn from_gits_config_only_what_runs_and_redirects_nothing_comes_back() {
    let host = project();
    host.outside("git clone -q --bare . .git/r.git; git remote add origin .git/r.git; echo '# mine' >>.git/config");
    let script = "git switch -q -c a; git push -qu origin a; git branch -m b; git switch -q -c c; git remote add other .git/r.git
        git push -qu other c; git remote set-url origin elsewhere; git config core.hooksPath hk; git config url.x.insteadOf y";
    host.inside("", script).succeeds().says(".git/config");
    let settings = "git config --local --get-regexp '^(branch|remote|url|core.hooks)'; grep '#' .git/config";
    let expected = "remote.origin.url .git/r.git\nremote.origin.fetch +refs/heads/*:refs/remotes/origin/*\n";
    host.outside(settings)
        .prints_exactly(&format!("{expected}branch.b.remote origin\nbranch.b.merge refs/heads/a\n# mine\n"));
}

#[test]
fn a_shadow_that_comes_late_hides_none_of_the_commands_files_from_the_quarantine() {
    let host = project();
    let script = format!(
        "mkdir new; echo 1 | tee new/settings.json >new/tasks.json; cd new; mv ../new ../.zed; {}; {}
        echo 2 >settings.json; cd $OLDPWD; touch up; {}; cat .zed/*.json",
        until("[ -e tasks.json.quarantined ]"),
        until("[ -e $OLDPWD/.zed/tasks.json ]"),
        until("[ -e go ]")
    );
    let running = host.start_inside("", &script);
    host.wait_for("work/up");
    eventually("both are gone", || !host.has("work/.zed/settings.json") && !host.has("work/.zed/tasks.json"));
    host.outside("sleep 0.1; touch go");
    running.wait().succeeds().prints_exactly("2\n1\n");
}

#[test]
fn a_directory_that_is_moved_into_a_crowded_shadow_is_not_taken_for_the_users() {
    let host = project();
    host.outside("mkdir .github; cd .github; mkdir $(seq 64)");
    let script = "mkdir made; echo {} >made/settings.json; mv made .github/copilot";
    host.inside("", script).succeeds().says("settings.json");
    assert!(!host.has("work/.github/copilot/settings.json"));
}

#[test]
fn a_copy_of_the_repository_has_a_config_of_its_own() {
    for project in [project, || Host::new().repository()] {
        let host = project();
        let script =
            "cp -a . /tmp/copy; cp -r /tmp/copy kept; git -C /tmp/copy config user.name Copy; git config user.name";
        host.inside("", script).succeeds().prints_exactly("Test User\n").says_nothing();
        assert_eq!(host.read("work/kept/.git/config"), host.read("work/.git/config"));
    }
}

#[test]
fn moves_modes_and_refusals_are_as_outside() {
    let work = "git mv .vscode editor; (umask 077; mkdir .claude/private); echo new >$TMPDIR/new; mv $TMPDIR/new .envrc; cat .envrc
        mkdir locked; touch locked/a; chmod 555 locked; mv locked/a .claude || mv locked/a .envrc || chmod 755 locked
        stat -c %a .claude/private; ls locked editor; git status -s";
    let (plain, sandboxed) = (project(), project());
    let as_user = format!("setpriv --bounding-set -all --inh-caps -all sh -ec {}", word(work));
    let expected = plain.outside(&format!("export TMPDIR=$ROOT; {}", if is_root() { &as_user } else { work })).stdout;
    sandboxed.inside("", work).succeeds().prints_exactly(&expected);
    sandboxed.outside("cat .envrc; test ! -e .vscode; cat editor/settings.json").prints_exactly("old\nold\n");
}

#[test]
fn in_an_inner_sandbox_git_works_and_init_does_nothing_that_is_denied_there() {
    let host = project().file("work/src/a", "");
    let inner = |flags: &str, script: &str| {
        let sandbox = binary().display().to_string();
        let script = format!("{sandbox} --engine landlock {flags} -- sh -ec {}", word(script));
        host.inside(&format!("--allow-read {sandbox}"), &script)
    };
    inner("--workspace-mode read", "git status -s; mv src .vscode || mkdir .vscode/new || rm .envrc || echo denied")
        .prints("?? src/\ndenied");
    inner("", "git branch a; git branch -u a; mv src .vscode").succeeds();
    host.outside("test -e .vscode/src/a; git config branch.main.merge").prints_exactly("refs/heads/a\n");
}

#[test]
fn a_second_git_init_changes_no_setting() {
    let host = Host::new().repository();
    let before = host.read("work/.git/config");
    host.inside("", "git init -q; git config core.filemode").prints_exactly("true\n").says_nothing();
    host.inside("--trace", "git init -q").succeeds();
    assert_eq!(host.read("work/.git/config"), before);
    host.inside("", "git init -q; git config core.filemode false").succeeds();
    host.outside("git config core.filemode").prints_exactly("false\n");
}

#[test]
fn a_log_beside_a_guarded_file_loses_no_line_while_both_sides_have_it_open() {
    let host = Host::new().file("work/.claude/settings.json", "{}").file("work/.claude/log", "");
    let turns = "await() { for _ in $(seq 1000); do grep -q $1 .claude/log && break; sleep 0.02; done; }
        exec 3>>.claude/log";
    host.write("work/inside", format!("{turns}; echo one >&3; await two; echo three >&3; await four"));
    let outside = "await one; echo two >&3; await three; echo four >&3";
    host.shell(&format!("{turns}; $SR -- sh inside & {outside}; wait $!")).succeeds().says_nothing();
    assert_eq!(host.read("work/.claude/log"), "one\ntwo\nthree\nfour\n");
}

#[test]
fn a_file_is_not_taken_from_under_its_writer() {
    for change in ["echo cleared >.claude/notes", "mv .claude/notes .claude/old"] {
        let host = project();
        // The second file shows that the sides have met since the change.
        host.write("work/inside", format!("{change}; touch .claude/seen; {}", until("[ -e done ]")));
        let outside = format!("{}; echo later >&3; touch done", until("[ -e .claude/seen ]"));
        let run = host.shell(&format!("exec 3>>.claude/notes; $SR -- sh inside & {outside}; wait $!"));
        run.succeeds().says("held");
        assert_eq!(host.read("work/.claude/notes"), "a\nlater\n");
    }
}

#[test]
fn a_reader_on_the_host_sees_a_log_grow() {
    project().outside("exec 3<.claude/notes; $SR -- sh -c 'echo b >>.claude/notes'; cat <&3").prints_exactly("a\nb\n");
}

#[test]
fn a_file_that_is_renamed_into_a_shadow_before_it_is_written_arrives_whole() {
    for path in [".mcp.json", ".vscode/settings.json"] {
        let host = project();
        let save =
            format!("exec 3>new; mv new {path}; echo one >&3; {}; echo two >&3", until(&format!("grep -q one {path}")));
        host.inside("", &save).succeeds().says("held");
        host.run("guarded accept").succeeds();
        assert_eq!(host.read(&format!("work/{path}")), "one\ntwo\n");
    }
}
