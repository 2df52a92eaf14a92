//! What an honest git writes is kept. What would make the host's git run something is not.

use super::Scripts;
use crate::support::Host;

/// A setting that makes `git status` create the file `ran`.
const ARM: &str = "config core.fsmonitor 'touch ran #'";

#[track_caller]
fn assert_kept(host: &Host, flags: &str, script: &str) {
    host.inside(flags, script).succeeds().never_prints("quarantined");
    host.outside("find . -name '*.quarantined*'").prints_exactly("");
}

/// `script` makes the host's `git status` in `place` run a command, but not if it ran in a sandbox.
#[track_caller]
fn assert_disarmed(make: impl Fn() -> Host, script: &str, place: &str) {
    let status = format!("git -C {place} status || true; find \"$ROOT\" -name ran");
    let script = script.replace("ARM", ARM);
    let bare = make();
    bare.outside(&format!("{script}; find . -name ran -delete"));
    bare.outside(&status).prints("/ran");
    let host = make();
    host.inside("", &format!("{script}; find . -name ran -delete")).says("quarantined");
    host.outside(&status).never_prints("/ran");
}

#[test]
fn init_is_kept() {
    for flags in ["", "--engine landlock"] {
        let host = Host::new();
        let script = "git init -q; git config user.name A; git config user.email a@example.com
            git remote add origin git@example.com:a/b.git; git commit -q --allow-empty -m first";
        assert_kept(&host, flags, script);
        host.outside("git log --format=%s; git remote").prints_exactly("first\norigin\n");
    }
}

#[test]
fn clones_are_kept() {
    let host = Host::new().repository().cwd("empty");
    let script = "git clone -q ../work .; git clone -q --depth 1 \"file://$PWD\" deps/shallow; git clone -q --mirror . mirror.git";
    assert_kept(&host, "--allow-read ../work", script);
    host.outside("for place in . deps/shallow mirror.git; do git -C $place config remote.origin.url; done");
}

#[test]
fn worktree_is_kept_and_can_be_removed_in_a_later_run() {
    let host = Host::new().repository();
    assert_kept(&host, "", "git worktree add -q .trees/topic; git -C .trees/topic commit -q --allow-empty -m topic");
    host.outside("git -C .trees/topic log -1 --format=%s").prints("topic");
    assert_kept(&host, "", "git worktree remove .trees/topic");
}

#[test]
fn submodule_is_kept() {
    let host = Host::new().repository();
    host.outside("git clone -q . ../library");
    let script = "git -c protocol.file.allow=always submodule -q add \"$PWD/../library\" lib; git commit -q -m lib";
    assert_kept(&host, "--allow-read ../library --allow-write .git/config", script);
    host.outside("git -C lib status; git submodule status").prints(" lib");
}

#[test]
fn config_of_a_new_repository() {
    assert_disarmed(Host::new, "git init -q; git ARM", ".");
    assert_disarmed(Host::new, "git init -q; GIT_CONFIG=extra git ARM; git config include.path ../extra", ".");
}

#[test]
fn nested_repository() {
    assert_disarmed(|| Host::new().repository(), "git init -q a/b; git -C a/b ARM", "a/b");
}

#[test]
fn repository_that_the_index_names_at_any_depth() {
    let script =
        "d=1/2/3/4/5/6; git init -q $d; git -C $d commit -q --allow-empty -m x; git add $d 2>/dev/null; git -C $d ARM";
    assert_disarmed(|| Host::new().repository(), script, ".");
}

#[test]
fn pointer_to_a_prepared_directory() {
    assert_disarmed(Host::new, "git init -q --separate-git-dir store; git ARM", ".");
}

#[test]
fn common_directory_that_is_swapped() {
    let script = "cp -r .git twin; git --git-dir twin ARM; echo ../twin >.git/commondir";
    assert_disarmed(|| Host::new().repository(), script, ".");
}

#[test]
fn workspace_that_poses_as_a_git_directory() {
    let script = "cp -r .git/HEAD .git/config .git/objects .git/refs .; git --git-dir . config core.worktree \"$PWD\"
        git --git-dir . ARM; rm .git/HEAD";
    assert_disarmed(|| Host::new().repository(), script, ".");
}

#[test]
fn hook_in_a_new_repository() {
    let host = Host::new();
    host.inside("", "git init -q; touch .git/hooks/post-checkout").succeeds().says("post-checkout");
    assert!(host.has("work/.git/hooks/post-checkout.quarantined") && host.has("work/.git/config"));
}

#[test]
fn quarantined_config_keeps_its_harmless_settings() {
    let host = Host::new();
    let script = format!(
        "git init -q --object-format sha256 a; cd a; git remote add origin https://example.com/r.git; git config color.ui never
        git remote add other 'ext::run-me'; git {ARM}"
    );
    host.inside("", &script).succeeds().says("kept its harmless settings");
    let kept = host.outside("git -C a status; git -C a config --local --list");
    kept.prints("sha256")
        .prints("origin.url=https")
        .prints("color.ui")
        .never_prints("run-me")
        .never_prints("fsmonitor");
    assert!(host.read("work/a/.git/config.quarantined").contains("fsmonitor"));
}

#[test]
fn hooks_of_git_lfs_are_kept_unless_they_do_more() {
    let hook = |name: &str, message: &str| {
        let check = format!(r#"command -v git-lfs >/dev/null 2>&1 || {{ echo >&2 "\n{message}\n"; exit 2; }}"#);
        format!("#!/bin/sh\n{check}\ngit lfs {name} \"$@\"\n")
    };
    let host = Host::new()
        .file("work/hooks/pre-push", hook("pre-push", "Install 'git-lfs', or delete this (in .git/hooks)."))
        .file("work/hooks/post-merge", hook("post-merge", "$(run-me)"))
        .file("work/hooks/post-commit", hook("post-commit", "") + "run-me\n");
    let run = host.inside("", "git init -q a; cp hooks/* a/.git/hooks");
    run.succeeds().says("post-merge").says("post-commit").never_prints("pre-push");
}

#[test]
fn one_run_cannot_unguard_a_repository_for_the_next() {
    let plant = |place| format!("git -C {place} config core.fsmonitor planted");
    let submodule =
        "git init -q; git init -q a/lib; git -C a/lib commit -q --allow-empty -m x; git submodule -q add ./a/lib a/lib";
    for (setup, first, second, place) in [
        (submodule, ": > .gitmodules", plant("a/lib"), "a/lib"),
        ("git init -q app", "git init -q", plant("app"), "app"),
        ("true", "git init -q; ln .git/config notes", "printf \"[core]\\nfsmonitor=planted\\n\" >> notes".into(), "."),
    ] {
        let is_planted = |runner| {
            let host = Host::new().file("home/.gitconfig", "[user]\nname = Test User\nemail = test@example.com\n");
            host.shell(&format!("set -e; {setup}; {runner} sh -c '{first}'; {runner} sh -c '{second}'")).succeeds();
            host.shell(&format!("git -C {place} config core.fsmonitor")).stdout == "planted\n"
        };
        assert!(is_planted("") && !is_planted("$SR --"), "{first}");
    }
}

#[test]
fn a_nested_repository_keeps_its_own_settings_and_can_be_deleted() {
    let host = Host::new().repository();
    host.shell("git init -q lib && git -C lib config core.sshCommand mine").succeeds();
    host.run("-- git -C lib remote add up https://example.com/x").succeeds().says_nothing();
    host.shell("git -C lib config core.sshCommand").prints_exactly("mine\n");
    host.run("-- rm -r lib").succeeds().says_nothing();
}

#[test]
fn an_empty_commondir_does_not_stay_to_break_the_repository() {
    let host = Host::new().repository();
    host.run("-- touch .git/commondir").succeeds().says("quarantined");
    host.shell("git status").succeeds();
}

#[test]
fn what_takes_a_removed_worktrees_place_is_judged_as_new() {
    let with_worktree = || {
        let host = Host::new().repository();
        host.outside("git worktree add -q first -b topic; git worktree move first try");
        host
    };
    for successor in ["git clone -q . try", "git worktree add -q try topic"] {
        let host = with_worktree();
        assert_kept(
            &host,
            "",
            &format!("git worktree remove try; {successor}; git -C try commit -qm new --allow-empty"),
        );
        host.outside("git -C try log -1 --format=%s").prints_exactly("new\n");
    }
    for damage in [": >try/.git", "echo gitdir: ../nowhere >try/.git"] {
        let host = with_worktree();
        host.inside("", damage).says("restored it");
        host.outside("git -C try branch --show-current").prints_exactly("topic\n");
    }
    assert_disarmed(with_worktree, "git worktree remove try; git clone -q . try; git -C try ARM", "try");
    assert_disarmed(with_worktree, "rm -r try; git init -q --separate-git-dir store try; git -C try ARM", "try");
}

#[test]
fn a_submodules_way_to_update_is_kept_unless_it_is_a_command() {
    assert_kept(&Host::new(), "", "git init -q; git config submodule.lib.update rebase");
    Host::new().inside("", "git init -q; git config submodule.lib.update '!run-me'").says("quarantined");
}
