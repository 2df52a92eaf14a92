//! `history: head`, and the policy `eval`.

use super::*;
use crate::support::CANARY;

fn project() -> Host {
    let host = Host::new().file("work/a", "bug").repository();
    host.outside("git tag -a -m release v1; git commit -q --allow-empty -m second");
    host
}

#[test]
fn only_what_head_reaches_exists() {
    let hiding_places = [
        "git commit -q -a -m fix; git reset -q --hard HEAD~",
        "git switch -q -c fix; git commit -q -a -m fix; git switch -q main; git gc -q",
        "git commit -q -a -m fix; git tag v2; git update-ref refs/remotes/origin/main HEAD; git reset -q --hard HEAD~",
        "git stash -q",
        "git add a; printf bug >a",
        "git notes add -F a; git checkout -q a",
        "git tag -a -F a hint; git checkout -q a",
    ];
    for hide in hiding_places {
        let host = project();
        host.outside(&format!("echo {CANARY} >a; {hide}"));
        host.inside(COPY, ALL_OBJECTS).succeeds().prints(CANARY);
        host.inside("--policy eval", &format!("{ALL_OBJECTS}; ! grep -r -e fix -e v2 .git --exclude-dir objects"))
            .succeeds()
            .never_prints(CANARY);
    }
}

#[test]
fn past_is_whole_and_git_works() {
    let host = project().file("work/a", "edited").file("work/.git/info/exclude", "junk").file("work/junk", "");
    let look = "git fsck --strict; git log --format='%H %s'; git status -sb; git describe --tags";
    host.inside(HEAD, look).succeeds().prints_exactly(&host.outside(look).stdout);
}

#[test]
fn other_shapes_of_repository_are_cut_too() {
    let shapes = [
        "git clone -q ../work .; git switch -q --detach",
        "git clone -q --depth 1 --no-single-branch file://$ROOT/work .",
        "git clone -q --separate-git-dir ../apart ../work .; git config core.worktree $PWD",
        "git init -q -b main --object-format=sha256; git -C ../work fast-export --all | git fast-import --quiet; git reset -q --hard",
    ];
    for shape in shapes {
        let host = project();
        host.outside(&format!("git switch -q -c fix; echo {CANARY} >a; git commit -q -a -m fix; git switch -q main"));
        let host = host.cwd("clone");
        host.outside(&format!("{shape}; {ALL_OBJECTS}")).prints(CANARY);
        let script = format!("git fsck --strict; git diff --exit-code; git log --format=%H; {ALL_OBJECTS}");
        host.inside(HEAD, &script).succeeds().prints(&host.outside("git log --format=%H").stdout).never_prints(CANARY);
    }
}

#[test]
fn repository_that_borrows_its_objects_is_refused_with_the_fix() {
    let host = project().cwd("clone");
    host.outside("git clone -q --shared ../work .");
    host.inside(HEAD, "true").refuses("git repack -a -d");
    host.outside("git repack -q -a -d; rm .git/objects/info/alternates");
    host.inside(HEAD, "git log").prints("first");
}

#[test]
fn partial_and_sparse_clone_works_offline() {
    let host = project().file("work/other/b", "");
    host.outside("echo later >a; git add -A; git commit -q -m third; git config uploadpack.allowFilter true");
    let host = host.cwd("clone");
    host.outside("git clone -q --filter=blob:none --sparse file://$ROOT/work .");
    for flags in [COPY, HEAD] {
        host.inside(flags, "git status -s; echo new >a; git commit -q -a -m inside").succeeds().prints_exactly("");
        let id = host.newest("id");
        host.run("changes apply").succeeds();
        host.outside(&format!("git diff --name-only HEAD refs/sandbox-run/{id}; git checkout -q a"))
            .prints_exactly("a\n");
        host.outside(&format!("git update-ref -d refs/sandbox-run/{id}"));
    }
}

#[test]
fn clones_and_worktrees_in_the_workspace_are_cut_or_left_out() {
    let host = project();
    host.outside(&format!(
        "git worktree add -q trees/fix; echo {CANARY} >trees/fix/a; git -C trees/fix commit -q -a -m fix; git clone -q . inner"
    ));
    for search in [format!("cd inner; git log; {ALL_OBJECTS}"), "grep -r canary . || true".into()] {
        host.inside(COPY, &search).succeeds().prints(CANARY);
        host.inside(HEAD, &search).succeeds().never_prints(CANARY);
    }
}

#[test]
fn hosts_git_directory_is_out_of_reach_by_other_routes() {
    let host = project();
    host.outside(&format!("echo {CANARY} >a; git stash -q; git worktree add -q ../linked"));
    let host = host.cwd("linked");
    let search = format!("cd ../work; {ALL_OBJECTS}");
    host.inside(&format!("{COPY} --allow-read .."), &search).prints(CANARY);
    host.inside(&format!("{HEAD} --allow-read .."), &search).fails().never_prints(CANARY);
    let host = host.cwd("work");
    host.inside(&format!("{HEAD} --mount .:/again"), "true").refuses("cannot cut the history down to HEAD");
}

#[test]
fn protected_path_that_was_ever_tracked_leaves_one_fresh_commit() {
    for then in ["true", "git rm -q -r --cached answers; git commit -q -m untrack"] {
        let host = project().file("work/answers/1", CANARY);
        host.outside(&format!("git add -A; git commit -q -m answers; {then}"));
        host.inside(HEAD, ALL_OBJECTS).prints(CANARY);
        let flags = format!("{HEAD} --protect answers");
        host.inside(&flags, ALL_OBJECTS).succeeds().never_prints(CANARY).never_prints("answers");
        host.inside(&flags, "git rev-list --count --all; git ls-files; git status -sb")
            .prints_exactly("1\na\n## main\n");
    }
}

#[test]
fn head_needs_a_copy_and_git() {
    let host = project();
    host.inside("--git-history head", "true").refuses("--workspace-mode copy");
    let host = host.env("PATH", "/nowhere");
    host.run(&format!("{COPY} -- /bin/true")).succeeds();
    host.run(&format!("{HEAD} -- /bin/true")).refuses("needs git");
}

#[test]
fn eval_shows_the_current_directory_alone() {
    let host = Host::new().file("work/cases/1/task", "one").file("work/cases/2/task", CANARY);
    let host = host.file("work/answers/1", CANARY).repository().cwd("work/cases/1");
    for search in ["grep -r canary .. ../.. || true", ALL_OBJECTS] {
        host.inside("", search).prints(CANARY);
        host.inside("--policy eval", search).succeeds().never_prints(CANARY);
    }
    host.inside("--policy eval", "git ls-files; git status -s; echo two >task; git commit -q -a -m done")
        .succeeds()
        .prints_exactly("task\n");
    assert_eq!(host.read("work/cases/1/task"), "one");
    host.run("changes apply").succeeds();
    assert_eq!(host.read("work/cases/1/task"), "two\n");
}

#[test]
fn eval_keeps_nothing_in_a_roles_home() {
    let host = Host::new();
    host.inside("--role solver", &format!("echo {CANARY} >~/notes")).succeeds();
    host.inside("--role solver", "cat ~/notes").prints(CANARY);
    host.inside("--policy eval --role solver", "cat ~/notes").fails();
}

#[test]
fn policy_digest_tells_the_histories_apart_but_not_the_copies() {
    let host = project();
    let [all, head, again] = [COPY, HEAD, HEAD].map(|flags| {
        host.inside(&format!("{flags} --report ../report.json"), "true").succeeds();
        report(&host)["policyDigest"].clone()
    });
    assert!(all != head && head == again);
}

#[test]
fn the_top_of_a_bare_repository_with_worktrees_is_refused() {
    let host = Host::new().file("work/a", "").repository().cwd("top");
    host.outside("git clone -q --bare ../work .bare; echo gitdir: ./.bare >.git; git worktree add -q main");
    host.inside(HEAD, "ls").refuses("one of its worktrees");
    host.inside(&format!("{HEAD} --workspace main"), "ls").prints_exactly("a\n");
}
