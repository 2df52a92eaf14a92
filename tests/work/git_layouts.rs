//! Git works in every kind of checkout, and a pointer grants only what points back.

use super::{GIT_WORK, GIT_WORK_DONE, Scripts, assert_held, until};
use crate::support::{CANARY, Host, binary};

const PLANT_HOOK: &str = "touch \"$(git rev-parse --git-path hooks)/pre-commit\"";

#[track_caller]
fn assert_works_and_is_guarded(host: &Host) {
    host.inside("", GIT_WORK).succeeds().prints(GIT_WORK_DONE).says_nothing();
    host.outside("git fsck; git log -3 --format=%s").prints(GIT_WORK_DONE);
    assert_held(host, "", PLANT_HOOK);
    assert_held(host, "", "git config core.fsmonitor run-me");
    host.inside("", "mv .git moved").fails();
    host.outside(PLANT_HOOK);
}

fn with_worktree() -> Host {
    let host = Host::new().repository().file("work/untracked", CANARY);
    host.outside("git worktree add -q ../linked");
    host.cwd("linked")
}

fn with_submodule() -> Host {
    let host = Host::new().repository();
    host.outside(
        "git clone -q . ../library; git -c protocol.file.allow=always submodule -q add \"$ROOT/library\" vendor/lib",
    );
    host.outside("git commit -q -m submodule");
    host.file("work/untracked", CANARY)
}

#[test]
fn plain_repository() {
    assert_works_and_is_guarded(&Host::new().repository());
}

#[test]
fn every_engine_commits_without_a_false_alarm() {
    for flags in ["--engine landlock", "--engine mounts", "--nested --uid 1000", "--base host", "--role builder"] {
        for host in [Host::new().repository(), with_worktree()] {
            host.inside(flags, GIT_WORK).succeeds().prints(GIT_WORK_DONE).never_prints("quarantined");
        }
    }
}

#[test]
fn linked_worktree() {
    let host = with_worktree();
    assert_works_and_is_guarded(&host);
    host.inside("", "cat ../work/untracked").fails().never_prints(CANARY);
    for file in [".git", "../work/.git/worktrees/linked/commondir"] {
        host.inside("", &format!("cat {file}; echo x >{file}")).fails().says("Read-only");
    }
}

#[test]
fn worktree_of_a_bare_repository() {
    let host = Host::new().repository();
    host.outside("git clone -q --bare . ../bare.git; git -C ../bare.git worktree add -q ../linked");
    assert_works_and_is_guarded(&host.cwd("linked"));
}

#[test]
fn submodule_as_the_workspace() {
    let host = with_submodule().cwd("work/vendor/lib");
    assert_works_and_is_guarded(&host);
    host.inside("", "cat ../../untracked").fails().never_prints(CANARY);
}

#[test]
fn submodule_from_its_superproject() {
    let host = with_submodule();
    host.inside("", &format!("cd vendor/lib; {GIT_WORK}; cd ../..; git commit -qam bump")).succeeds().says_nothing();
    for attack in [PLANT_HOOK, "git config core.fsmonitor run-me"] {
        assert_held(&host, "", &format!("cd vendor/lib; {attack}"));
        host.outside(&format!("cd vendor/lib; {attack}"));
    }
    assert_held(&host, "", "echo gitdir: .. >vendor/lib/.git");
    let pointer = host.read("work/vendor/lib/.git");
    for flags in ["", "--trace"] {
        let swap = "mv vendor old; mkdir -p vendor/lib; echo gitdir: /elsewhere >vendor/lib/.git; rm -rf old/lib/* ; sleep 0.3";
        host.inside(flags, swap).succeeds().says("quarantined");
        assert_eq!(host.read("work/vendor/lib/.git"), pointer);
        host.outside("rm -rf old");
    }
    host.outside("echo gitdir: .. >vendor/lib/.git");
}

#[test]
fn a_submodule_is_switched_moved_and_removed_as_outside() {
    let state = "git status -s; git submodule status | cut -c1,42-; find . -name .git -type f -exec cat {} +; ls";
    for work in [
        "git checkout -q --recurse-submodules HEAD~; git checkout -q --recurse-submodules main",
        "git mv vendor/lib moved; git -C moved status -s",
        "git mv vendor third",
        "git rm -q vendor/lib",
        "git submodule -q deinit vendor/lib; git submodule -q update --init",
        "rm -rf vendor; git submodule -q update",
    ] {
        let (plain, sandboxed, script) = (with_submodule(), with_submodule(), format!("{work}; {state}"));
        let expected = plain.outside(&script).stdout;
        sandboxed.inside("", &script).succeeds().prints_exactly(&expected).says_nothing();
        sandboxed.outside(state).prints_exactly(&expected);
    }
}

#[test]
fn without_a_shadow_a_submodule_is_moved_and_removed_and_its_pointer_stays_guarded() {
    let state = "git status -s; find . -name .git -type f -exec cat {} +; ls";
    for flags in ["--nested --uid 1000", "--trace"] {
        for work in ["git mv vendor/lib moved", "git rm -q vendor/lib"] {
            let (plain, sandboxed) = (with_submodule(), with_submodule());
            let expected = plain.outside(&format!("{work}; {state}")).stdout;
            sandboxed.inside(flags, work).succeeds().never_prints("held").never_prints("quarantined");
            sandboxed.outside(state).prints_exactly(&expected);
        }
        let host = with_submodule();
        let pointer = host.read("work/vendor/lib/.git");
        host.inside(flags, "echo gitdir: /elsewhere >vendor/lib/.git").succeeds().says("quarantined");
        assert_eq!(host.read("work/vendor/lib/.git"), pointer);
    }
}

#[test]
fn a_deny_does_not_move_away_with_a_submodule() {
    for (file, moved) in
        [("vendor/p.yaml", "vendor"), ("vendor/lib/p.yaml", "vendor"), ("vendor/lib/p.yaml", "vendor/lib")]
    {
        let host = with_submodule().file(format!("work/{file}"), "version: 1\n");
        let probe = format!("mv {moved} moved; mv moved {moved}");
        host.inside("", &probe).succeeds();
        for flag in ["--deny-write", "--deny-read", "--protect", "--policy"] {
            host.inside(&format!("{flag} ./{file}"), &probe).fails().says("busy");
        }
    }
}

#[test]
fn a_submodule_cannot_be_sent_to_a_guarded_directory() {
    let host = with_submodule();
    let script = "mkdir .vscode; echo gitdir: ../.git/modules/vendor/lib >.vscode/.git
        git -C vendor/lib config core.worktree ../../../../.vscode";
    host.inside("", script).succeeds().says("held the changes");
    host.outside("git -C vendor/lib config core.worktree").prints_exactly("../../../../vendor/lib\n");
}

#[test]
fn submodule_update_needs_no_flag() {
    let host = with_submodule();
    host.inside("", "git submodule sync -q; git submodule update").succeeds().says_nothing();
}

/// Their shadows take more descriptors than the caller's soft limit allows.
#[test]
fn many_submodules_work_as_one_does() {
    let host = with_submodule();
    host.outside(
        r#"for name in $(seq 70); do
            cp -a .git/modules/vendor/lib .git/modules/vendor/$name; cp -a vendor/lib vendor/$name
            sed -i "s#vendor/lib#vendor/$name#" .git/modules/vendor/$name/config vendor/$name/.git
            printf '[submodule "vendor/%s"]\npath = vendor/%s\nurl = %s\n' $name $name "$ROOT/library" >>.gitmodules
        done; git add -A; git submodule -q init; git commit -q -m more"#,
    );
    let limited = |limits: &str, script: &str| {
        host.shell(&format!("{limits}; exec '{}' -- sh -ec '{script}'", binary().display()))
    };
    let work = "git submodule -q update; git submodule -q foreach git config user.name Ada; git mv vendor/70 moved";
    limited("ulimit -Sn 256", &format!("{work}; ulimit -Sn")).succeeds().prints_exactly("256\n").says_nothing();
    host.outside("git submodule -q foreach git config --local user.name | uniq -c").prints(" 71 Ada");
    assert_held(&host, "", "git -C vendor/69 config core.fsmonitor run-me");
    limited("ulimit -n 512", "git config user.name Ada").succeeds().says("past the first 64").says("ulimit -Hn");
}

#[test]
fn a_submodules_hooks_are_guarded_and_keep_their_samples() {
    let (host, hooks) = (with_submodule(), ".git/modules/vendor/lib/hooks");
    host.write(format!("work/{hooks}/own.sample"), "the host's");
    let listing = format!("cd {hooks}; cksum *");
    let before = host.outside(&listing).stdout;
    host.inside("", "git -C vendor/lib init -q").succeeds().says_nothing();
    assert_held(&host, "", &format!("cd vendor/lib; {PLANT_HOOK}"));
    host.inside("", &format!("echo other >{hooks}/own.sample")).succeeds().says("held the changes");
    host.outside(&listing).prints_exactly(&before);
}

#[test]
fn a_submodules_husky_hooks_are_guarded() {
    let host = with_submodule().file("work/vendor/lib/.husky/pre-commit", "old").dir("work/vendor/lib/.husky/_");
    let plant = "echo new >>vendor/lib/.husky/pre-commit";
    host.inside("", plant).succeeds().says_nothing();
    host.outside("git -C vendor/lib config core.hooksPath .husky/_");
    host.inside("", plant).succeeds().says("held");
    assert_eq!(host.read("work/vendor/lib/.husky/pre-commit"), "oldnew\n");
}

#[test]
fn without_shadows_a_submodules_own_hooks_stay_guarded_when_it_moves() {
    for flags in ["--nested --uid 1000", "--engine landlock"] {
        let host = with_submodule().executable("work/vendor/lib/hooks/pre-commit", "#!/bin/sh\n");
        host.outside("git -C vendor/lib config core.hooksPath hooks; sleep 0.1");
        host.inside(flags, "git mv vendor/lib moved").succeeds().never_prints("quarantined");
        host.inside(flags, "git mv moved again; echo x >>again/hooks/pre-commit").succeeds().says("quarantined");
        assert!(!host.has("work/again/hooks/pre-commit"));
    }
}

#[test]
fn read_only_worktree_gets_a_read_only_git_directory() {
    let host = with_worktree();
    host.inside("--workspace-mode read", "git log --format=%s; git branch new").prints("first").fails();
}

#[test]
fn part_of_a_worktree_gets_no_git_directory() {
    let host = Host::new().file("work/secret", CANARY).repository().cwd("work/part");
    host.inside("", "git show HEAD:secret").prints(CANARY);
    host.inside("--workspace .", "git show HEAD:secret").fails().never_prints(CANARY);
}

#[test]
fn pruning_inside_keeps_the_worktrees_that_are_out_of_view() {
    let host = with_worktree().file("linked/untracked", CANARY).cwd("work");
    host.inside("--deny-read ../linked", "git worktree prune; git gc -q").succeeds();
    host.inside("", "git worktree prune; git gc -q; ! cat ../linked/untracked 2>&1")
        .succeeds()
        .says_nothing()
        .never_prints(CANARY);
    host.outside("git -C ../linked status");
}

#[test]
fn state_of_another_worktree_is_read_only_unless_that_is_granted() {
    let host = with_worktree().cwd("work");
    let change = "mkdir .git/worktrees/linked/rebase-merge";
    host.inside("", change).fails().says("Read-only");
    host.inside("--allow-write ../linked", change).succeeds().says_nothing();
}

#[test]
fn host_can_replace_a_worktree_during_a_run() {
    let host = with_worktree().cwd("work");
    let running = host.start_inside("", &format!("touch started; {}", until("[ -e go ]")));
    host.wait_for("work/started");
    host.outside("git worktree remove ../linked; sleep 0.5; git worktree add -q ../linked; sleep 0.5; touch go");
    running.wait().succeeds().says_nothing();
    host.outside("git -C ../linked status");
}

#[test]
fn forged_pointer_grants_nothing() {
    let forgeries = [
        "echo \"gitdir: $ROOT/work/.git\" >.git",
        "echo \"gitdir: $ROOT/work/.git/worktrees/linked\" >.git",
        "ln -s ../work/.git .git",
        "mkdir .git; echo ref: refs/heads/main >.git/HEAD; echo \"$ROOT/work/.git\" >.git/commondir",
        "mkdir -p fake/worktrees/x; cd fake/worktrees/x; echo ref: refs/heads/main >HEAD; echo \"$ROOT/work/.git\" >commondir
         echo \"$OLDPWD/.git\" >gitdir; echo gitdir: fake/worktrees/x >\"$OLDPWD/.git\"",
    ];
    let mut host = Host::new().file("work/secret", CANARY).repository();
    host.outside("git worktree add -q ../linked");
    for (number, forgery) in forgeries.iter().enumerate() {
        host = host.cwd(&format!("forged{number}"));
        host.outside(forgery);
        host.outside("git show HEAD:secret").prints(CANARY);
        host.inside("", "git show HEAD:secret || cat ../work/.git/HEAD").fails().never_prints(CANARY);
    }
}

#[test]
fn separate_git_directory_gets_a_note_with_the_flag_that_works() {
    let host = Host::new().repository();
    host.outside("git init -q --separate-git-dir ../apart");
    host.inside("", "git status").says("does not point back").says("--allow-write");
    host.inside("--allow-write ../apart", GIT_WORK).succeeds().says_nothing();
    assert_held(&host, "--allow-write ../apart", PLANT_HOOK);
}

#[test]
fn damaged_git_files_do_not_stop_the_launch() {
    let host = Host::new().repository().file("work/hidden", "");
    host.outside("rm .git/config; mkfifo .git/config .gitmodules .git/commondir; echo DIRC >.git/index; ln -s modules .git/modules");
    host.run("--deny-read hidden -- true").succeeds();
}

#[test]
fn state_of_the_main_worktree_is_read_only_from_a_linked_one() {
    let host = with_worktree().file("work/.git/rebase-merge/git-rebase-todo", "");
    for name in ["index", "rebase-merge/git-rebase-todo"] {
        let change = format!("cd ../work/.git; cp {name} /tmp/same; mv /tmp/same {name}");
        host.inside("", &change).fails();
        host.inside("--allow-write ../work", &change).succeeds();
    }
    host.inside("", "git branch -m main trunk").succeeds();
    host.outside("git -C ../work branch --show-current").prints_exactly("trunk\n");
}

#[test]
fn the_host_works_on_in_the_main_worktree_during_a_run_in_a_linked_one() {
    let host = with_worktree();
    let running = host.start_inside("", &format!(": >up; {}; {GIT_WORK}; git gc -q", until("[ -e go ]")));
    host.wait_for("linked/up");
    host.outside("cd ../work; git switch -q -c other; git add -A; git commit -q -m outside; : >../linked/go");
    running.wait().succeeds().prints(GIT_WORK_DONE).says_nothing();
}

#[test]
fn borrowed_objects_get_a_note_with_the_flag_that_works() {
    let host = Host::new().repository().cwd("borrower");
    host.outside("git clone -q --shared ../work .");
    let run = host.inside("", "git log");
    let flag = run.fails().stderr.lines().next().unwrap().split_once("use ").unwrap().1;
    host.inside(flag, "git log").succeeds().says_nothing();
    host.inside(&format!("{flag} --workspace-mode copy"), "git log").succeeds().says("may not come back");
}
