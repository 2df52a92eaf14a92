//! Commits made in a copy come back as refs.

use super::*;

const COMMIT: &str = "echo new >a; git add -A; git commit -q -m inside";

/// Applies the newest copy, and returns the ref that its `HEAD` gets.
fn apply(host: &Host) -> String {
    let name = format!("refs/sandbox-run/{}", host.newest("id"));
    host.run("changes apply").succeeds().says(&format!("commits are at {name}"));
    name
}

#[test]
fn commits_arrive_as_a_ref_and_no_branch_moves() {
    for flags in [COPY, HEAD] {
        let host = Host::new().file("work/a", "old").repository();
        host.inside(flags, COMMIT).succeeds().says("and git's refs");
        host.outside("git log --all --format=%s").prints_exactly("first\n");
        let name = apply(&host);
        host.outside(&format!("git fsck --strict; git log --format=%s,%an main..{name}; git log --format=%s; cat a"))
            .prints_exactly("inside,Test User\nfirst\nnew\n");
        host.outside(&format!("git reset -q {name}; git status -s")).prints_exactly("");
    }
}

#[test]
fn other_branches_and_stashes_are_not_lost() {
    let host = Host::new().file("work/a", "old").repository();
    host.outside("git branch older $(git commit-tree -m older HEAD^{tree})");
    host.inside(COPY, &format!("git switch -q -c side; {COMMIT}; git switch -q main; echo x >a; git stash -q"))
        .succeeds();
    let name = apply(&host);
    host.outside("git for-each-ref --format='%(refname)' refs/sandbox-run")
        .prints_exactly(&format!("{name}-heads/side\n{name}-stash/0\n"));
    host.outside(&format!("git show {name}-heads/side:a {name}-stash/0:a")).prints_exactly("new\nx\n");
}

#[test]
fn new_tags_and_notes_come_back_with_their_messages() {
    for (flags, commit) in [(COPY, COMMIT), (HEAD, COMMIT), (HEAD, "true")] {
        let host = Host::new().file("work/a", "old").repository();
        host.outside("git tag -am older v1");
        host.inside(flags, &format!("git tag light; {commit}; git tag -am release v2; git notes add -m noted"))
            .succeeds();
        let name = format!("refs/sandbox-run/{}", host.newest("id"));
        host.run("changes apply").succeeds().says(&format!("{name}-tags/v2")).never_prints("tags/v1");
        host.outside(&format!("git fsck --strict; git for-each-ref --format='%(subject)' {name}-tags; git tag"))
            .prints_exactly("first\nrelease\nv1\n");
        host.outside(&format!("git show {name}-notes/commits")).prints("+noted");
    }
}

#[test]
fn the_objects_of_git_lfs_come_back_if_they_are_what_their_names_say() {
    let host = Host::new().file("work/a", "old").repository();
    let store =
        "store() { name=$(echo $1 | sha256sum | cut -c1-64); place=$(echo $name | sed -E 's|(..)(..).*|\\1/\\2|')
        mkdir -p .git/lfs/objects/$place; echo $2 >.git/lfs/objects/$place/$name; }";
    host.inside(COPY, &format!("{store}; store large large; store other forged; {COMMIT}")).succeeds();
    apply(&host);
    host.outside("cat .git/lfs/objects/*/*/*").prints_exactly("large\n");
}

#[test]
fn what_is_only_staged_before_the_first_commit_keeps_the_copy() {
    let host = Host::new();
    host.outside("git init -q");
    host.inside(COPY, "echo one >a; git add a; echo two >a").succeeds();
    host.run("changes apply").succeeds().says("another version is staged").says("the copy is kept");
}

#[test]
fn linked_worktree_gets_a_git_directory_of_its_own() {
    for flags in [COPY, HEAD] {
        let host = Host::new().file("work/a", "old").repository();
        host.outside("git worktree add -q ../linked -b topic");
        let host = host.cwd("linked");
        host.inside(flags, &format!("git status -sb; {COMMIT}; ! ls ../work/.git"))
            .succeeds()
            .prints_exactly("## topic\n");
        host.outside("git log --all --format=%s").prints_exactly("first\n");
        host.outside(&format!("git log --format=%s {}", apply(&host))).prints_exactly("inside\nfirst\n");
    }
}

#[test]
fn git_can_change_the_config_in_a_copy_of_a_linked_worktree() {
    let host = Host::new().repository();
    host.outside(
        r#"git config --global protocol.file.allow always; git clone -q . ../lib; git submodule -q add "$ROOT/lib"
        git commit -qm lib; git worktree add -q ../linked; git -C ../linked submodule -q update --init"#,
    );
    let (host, work) =
        (host.cwd("linked"), "git submodule update --init; git init -q; git status -s; git -C lib status -s");
    host.inside(COPY, work).succeeds().prints_exactly(&host.outside(work).stdout);
}

#[test]
fn a_tag_that_got_a_message_comes_back_and_one_past_a_shallow_historys_end_does_not() {
    let host = Host::new().repository();
    host.outside(
        r#"git tag -a old -m old; git commit -q --allow-empty -m second; git tag v1
        git clone -q --depth 1 "file://$ROOT/work" ../shallow"#,
    );
    let host = host.cwd("shallow");
    let work = format!("git fetch -q --unshallow --tags; git tag -fa v1 -m notes; {COMMIT}");
    host.inside(&format!("{COPY} --allow-read ../work"), &work).succeeds();
    apply(&host);
    host.outside("git for-each-ref --format='%(subject)' refs/sandbox-run").prints_exactly("inside\nnotes\n");
}

#[test]
fn submodule_commits_go_to_the_submodule() {
    for (flags, start) in [(COPY, "work"), (HEAD, "work"), (COPY, "work/lib"), (HEAD, "work/lib")] {
        let host = Host::new().repository();
        host.outside(
            "git init -q ../lib; git -C ../lib commit -q --allow-empty -m library
            git -c protocol.file.allow=always submodule -q add ../lib; git commit -q -m add",
        );
        let (lib, host) = (host.path("work/lib"), host.cwd(start));
        host.inside(flags, &format!("git status -s; cd {}; {COMMIT}", lib.display())).succeeds().prints_exactly("");
        host.outside(&format!("git -C {lib:?} log --format=%s {}", apply(&host))).prints_exactly("inside\nlibrary\n");
    }
}

#[test]
fn a_submodules_commit_that_only_a_branch_of_the_superproject_names_comes_back() {
    for flags in [COPY, HEAD] {
        let host = Host::new().repository();
        host.outside(
            "git init -q ../lib; git -C ../lib commit -q --allow-empty -m library
            git -c protocol.file.allow=always submodule -q add ../lib; git commit -q -m add; git -C lib checkout -q --detach",
        );
        let work = "git checkout -qb fix; git -C lib commit -q --allow-empty -m inside; git commit -qam bump
            git checkout -q -; git -C lib checkout -q HEAD~";
        host.inside(flags, work).succeeds();
        host.run("changes apply").succeeds();
        let named = "$(git rev-parse $(git for-each-ref --format='%(refname)' refs/sandbox-run):lib)";
        host.outside(&format!("git -C lib gc -q --prune=now; git -C lib log -1 --format=%s {named}"))
            .prints_exactly("inside\n");
    }
}

#[test]
fn a_copy_is_kept_for_the_commits_of_a_submodule_that_is_checked_out_on_neither_side() {
    for (inside, copies) in [("git -C lib commit -q --allow-empty -m inside", 1), (":", 0)] {
        let host = Host::new().repository();
        host.outside(
            "git init -q ../lib; git -C ../lib commit -q --allow-empty -m library; git checkout -qb side
            git -c protocol.file.allow=always submodule -q add ../lib; git commit -q -m add
            git checkout -q --recurse-submodules -",
        );
        let switch = "git checkout -q --recurse-submodules -";
        host.inside(COPY, &format!("{switch}; {inside}; git commit -qam bump --allow-empty; {switch}")).succeeds();
        let applied = host.run("changes apply");
        assert_eq!(applied.succeeds().stderr.contains("modules/lib"), copies == 1);
        assert_eq!(host.run("changes list --json").json()["copies"].as_array().unwrap().len(), copies);
    }
}

#[test]
fn a_commit_that_was_left_on_a_detached_head_comes_back() {
    for flags in [COPY, HEAD] {
        let host = Host::new().repository();
        let (away, back) = ("git checkout -q --detach", "git checkout -q -");
        host.outside(&format!("{away}; git commit -q --allow-empty -m earlier; {back}"));
        host.inside(flags, &format!("{away}; {back}")).succeeds().says_nothing();
        host.inside(flags, &format!("{away}; git commit -q --allow-empty -m inside; {back}")).succeeds();
        host.run("changes apply").succeeds();
        host.outside("git for-each-ref --format='%(subject)' refs/sandbox-run").prints_exactly("inside\n");
    }
}

#[test]
fn first_commit_of_an_empty_repository_comes_back() {
    for (flags, format) in [(COPY, "sha1"), (HEAD, "sha1"), (HEAD, "sha256")] {
        let host = Host::new().repository();
        host.outside(&format!("rm -rf .git; git init -q --object-format={format}"));
        host.inside(flags, COMMIT).succeeds();
        host.outside(&format!("git log --format=%s {}", apply(&host))).prints_exactly("inside\n");
    }
}

#[test]
fn programs_that_the_copys_config_names_do_not_run_on_the_host() {
    let host = Host::new().repository();
    let marker = host.path("marker");
    let script = format!("{COMMIT}; git config core.fsmonitor 'touch {} #'", marker.display());
    host.inside(COPY, &script).succeeds();
    host.outside(&format!("git -C {} status; rm ../marker", host.newest("tree")));
    host.run("changes diff").succeeds();
    apply(&host);
    assert!(!marker.exists());
}

#[test]
fn broken_repository_in_the_copy_costs_no_file() {
    let host = Host::new().repository();
    host.inside(COPY, &format!("{COMMIT}; rm -rf .git/objects/??")).succeeds();
    host.run("changes apply").refuses("the commits are still in");
    host.outside("cat a; git fsck --strict").prints_exactly("new\n");
    assert_eq!(host.copies().len(), 1);
}

#[test]
fn lock_that_the_hosts_git_holds_is_not_copied() {
    let host = Host::new().file("work/Cargo.lock", "").repository().file("work/.git/index.lock", "");
    host.inside(COPY, &format!("{COMMIT}; ls")).succeeds().prints("Cargo.lock");
}

#[test]
fn commit_in_a_detached_worktree_comes_back() {
    let host = Host::new().repository();
    let work = "git worktree add -q --detach /tmp/w; cd /tmp/w; git commit -q --allow-empty -m apart";
    host.run(&format!("--workspace-mode copy -- sh -ec '{work}'")).succeeds();
    host.run("changes apply").succeeds().says("-worktree/1");
    host.shell("git log --all --format=%s").prints("apart");
}

#[test]
fn commits_in_a_nested_clones_submodule_come_back() {
    for flags in [COPY, HEAD] {
        let host = Host::new().repository();
        host.outside(
            "git init -q ../lib; git -C ../lib commit -q --allow-empty -m library; git init -q app; cd app
            git -c protocol.file.allow=always submodule -q add $ROOT/lib; git commit -q -m add",
        );
        host.inside(flags, &format!("cd app/lib; git switch -q -c side; {COMMIT}; git switch -q -")).succeeds();
        let name = apply(&host);
        host.outside(&format!("git -C app/lib log --format=%s {name}-heads/side")).prints_exactly("inside\nlibrary\n");
    }
}

#[test]
fn a_git_directory_under_another_name_moves_no_branch() {
    for flags in [COPY, HEAD] {
        let host = Host::new().file("work/.gitignore", ".store").repository();
        host.outside("git init -q --separate-git-dir .store");
        host.inside(flags, COMMIT).succeeds();
        host.outside(&format!("git log --format=%s main..{}", apply(&host))).prints_exactly("inside\n");
    }
}

#[test]
fn commits_can_get_a_branch() {
    for flags in [COPY, HEAD] {
        let host = Host::new().file("work/a", "old").repository();
        host.inside(flags, COMMIT).succeeds();
        for (name, why) in [("main", "clashes"), ("main/x", "clashes"), ("'a b'", "cannot be"), ("a..b", "cannot be")] {
            host.run(&format!("changes apply --branch {name}")).refuses(why);
        }
        assert_eq!(host.read("work/a"), "old");
        host.run("changes apply --branch fix/it").succeeds().says("commits are at refs/heads/fix/it");
        host.outside("git for-each-ref --format='%(refname) %(subject)'")
            .prints_exactly("refs/heads/fix/it inside\nrefs/heads/main first\n");
        host.outside("git symbolic-ref HEAD refs/heads/fix/it && git reset; git status -s").prints_exactly("");
    }
}

#[test]
fn a_kept_copy_can_get_its_branch_later_and_one_without_commits_gets_none() {
    let host = Host::new().file("work/a", "old").repository();
    host.inside(COPY, &format!("{COMMIT}; echo {{}} >.mcp.json")).succeeds();
    apply(&host);
    for _ in 0..2 {
        host.run("changes apply --branch late").succeeds().says("commits are at refs/heads/late");
    }
    host.inside(COPY, "echo b >b").succeeds();
    host.run("changes apply --branch none").succeeds().says("no branch was made");
    host.outside("git branch --format='%(refname:short)'; cat b").prints_exactly("late\nmain\nb\n");
}

#[test]
fn what_an_unfinished_rebase_or_merge_put_aside_is_not_lost() {
    for command in ["rebase", "merge"] {
        let host = Host::new().file("work/a", "old").file("work/b", "old").repository();
        host.outside(
            "git switch -qc side; echo 1 >b; git commit -qam 1; git switch -q main; echo 2 >b; git commit -qam 2",
        );
        host.inside(COPY, &format!("echo work >a; ! git {command} --autostash side")).succeeds();
        let id = host.newest("id");
        host.run("changes apply").succeeds().says("-autostash/0");
        host.outside(&format!("git show refs/sandbox-run/{id}-autostash/0:a")).prints_exactly("work\n");
    }
}

#[test]
fn a_copy_with_work_that_is_only_staged_outlasts_its_apply() {
    let host = Host::new().file("work/a", "old").repository();
    host.inside(COPY, "echo new >a; ln -s a link; git add -A").succeeds();
    host.run("changes apply").succeeds().never_prints("kept");
    host.inside(COPY, "echo work >n; git add n; rm n; echo newer >a").succeeds();
    host.run("changes apply").succeeds().says("another version is staged").says("the copy is kept");
    host.run("--copy last -- git show :n").prints_exactly("work\n");
}

#[test]
fn an_undo_takes_adopted_commits_back_in_a_linked_worktree_too() {
    let host = Host::new().file("work/a", "old").repository();
    host.outside("git worktree add -q ../linked -b topic");
    let host = host.cwd("linked");
    host.inside(COPY, COMMIT).succeeds();
    host.outside(&format!("git reset -q {}", apply(&host)));
    host.run("undo").succeeds();
    host.outside("git log --format=%s; git status -s").prints_exactly("first\n");
}
