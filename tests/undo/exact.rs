//! An undo brings back the exact state, and so does the undo of that.

use super::*;

/// A guard may keep some of it from going, and then `rm` fails.
const WIPE: &str = "rm -rf .git * .env .gitignore 2>/dev/null || true";

const WRECKS: [&str; 6] = [
    WIPE,
    "git reset -q --hard HEAD~",
    "git clean -qfdx",
    "git branch -qD topic; git tag -d v1; git stash drop -q",
    "git branch -qD topic; git stash clear; git reset -q --hard; git reflog expire --expire=now --all
     git gc -q --prune=now",
    "echo x >>private; chmod 644 script; mkdir -p new/deep; echo x >new/deep/x.o; rm link; mkdir link; rm -r src
     ln -s new src; git add -A; git commit -qm mess; chmod 0 locked private; chmod a-w . new",
];

/// What git says, which must not refresh the index.
const GIT: &str = "export GIT_OPTIONAL_LOCKS=0; git status --porcelain --ignored -b; git ls-files -s; git for-each-ref
    git stash list; git reflog; git cat-file --batch-all-objects --batch-check; git fsck --full 2>&1";

fn survives(host: &Host, places: &str, queries: &str, wrecks: &[&str]) {
    let state = || files(host, places) + &host.outside(queries).stdout;
    let before = state();
    for wreck in wrecks {
        host.inside("--snapshot", wreck).succeeds();
        host.run("undo").succeeds().says("to take this back");
        assert_same(&state(), &before, wreck);
    }
}

#[test]
fn in_a_plain_repository() {
    survives(&lived_in(), ".", GIT, &WRECKS);
}

#[test]
fn in_a_linked_worktree() {
    let host = Host::new().repository();
    host.outside("git worktree add -q ../linked");
    let host = host.cwd("linked");
    host.outside(&format!("{FILES}\n{HISTORY}"));
    survives(&host, ". ../work", GIT, &WRECKS);
    survives(&host, ". ../work", GIT, &["rm -rf ../work/.git/* 2>/dev/null || true"]);
}

#[test]
fn with_a_submodule() {
    let host = lived_in();
    host.outside(&format!(
        "git init -q ../library; git -C ../library commit -q --allow-empty -m first
        git -c protocol.file.allow=always submodule -q add ../library sub; git commit -qm sub sub .gitmodules
        cd sub; {FILES}\n{HISTORY}"
    ));
    let queries = format!("{GIT}; git submodule status; cd sub; {GIT}");
    let in_both = WRECKS.map(|wreck| format!("(cd sub; {wreck}); {wreck}"));
    survives(&host, ".", &queries, &in_both.each_ref().map(String::as_str)[..5]);
    survives(&host.cwd("work/sub"), "..", GIT, &WRECKS[..2]);
}

#[test]
fn with_no_repository() {
    let host = Host::new();
    host.outside(FILES);
    survives(&host, ".", "true", &[WIPE, "git init -q; git add -A; echo x >>private; chmod -R a-w ."]);
}

#[test]
fn with_sha256_a_reftable_and_a_split_index() {
    let host = Host::new().repository();
    // Git before 2.45 has no reftable, and passes over the variable.
    let init = "rm -rf .git; GIT_DEFAULT_REF_FORMAT=reftable git init -q --object-format=sha256
        git config core.splitIndex true; git config index.version 4; git commit -q --allow-empty -m first";
    host.outside(&format!("{init}; {FILES}\n{HISTORY}"));
    survives(&host, ".", GIT, &[WIPE, WRECKS[4]]);
}

#[test]
fn an_undo_can_be_undone() {
    let host = lived_in();
    let before = files(&host, ".");
    host.inside("--snapshot", "echo work >new; git add -A; git commit -qm work; git gc -q --prune=now; rm .env")
        .succeeds();
    host.outside("echo mine >>private");
    let after = files(&host, ".");
    for state in [&before, &after, &before] {
        host.run("undo").succeeds();
        assert_same(&files(&host, "."), state, "an undo");
    }
}

#[test]
fn a_filtered_file_comes_back_as_it_was_and_not_as_git_has_it() {
    let host =
        Host::new().file("work/.gitattributes", "* text eol=crlf\n").file("work/text", "a\r\nb\r\n").repository();
    host.outside(
        "git config filter.up.clean 'tr a-z A-Z'; echo 'low filter=up' >>.gitattributes; echo low >low; git add -A",
    );
    survives(&host, ".", "true", &[WIPE]);
}

#[test]
fn what_is_left_out_is_left_alone_and_named_when_it_is_gone() {
    let host =
        Host::new().file("work/.gitignore", "build/\n*.bin\n").file("home/.config/git/ignore", "cache\n").repository();
    host.outside(
        "mkdir build cache; echo 1 >build/out; echo 1 >cache/x; echo 1 >build/kept; git add -f build/kept
        head -c 1024K /dev/zero >small.bin; head -c 1025K /dev/zero | tee large.bin >untracked",
    );
    let wreck = "echo 2 | tee build/out build/kept build/new; rm -r cache .gitignore *.bin untracked";
    host.inside("--snapshot", wreck).succeeds();
    host.run("undo").succeeds().says("not in the snapshot").says(": cache, large.bin\n");
    host.outside("cat build/kept build/new build/out; wc -c <small.bin; wc -c <untracked")
        .prints_exactly("1\n2\n2\n1048576\n1049600\n");
}

#[test]
fn work_in_another_worktree_is_left_alone() {
    for (own, other) in [("work", "linked"), ("linked", "work"), ("work", "work/ignored")] {
        let host = Host::new().file("work/a", "a").repository();
        host.outside("git worktree add -q ../linked; echo ignored >.git/info/exclude; git worktree add -q ignored");
        let host = host.cwd(own);
        let before = host.outside("git log; git status -s").stdout.clone();
        host.inside("--snapshot", "echo b >a; git commit -qam bad").succeeds();
        let theirs = format!("cd ../{other}; git log; git status -s; git fsck --no-dangling");
        host.outside(&format!(
            "cd ../{other}; echo c >c; git add c; git commit -qm good; echo d >d; git add d; git gc -q"
        ));
        let expected = host.outside(&theirs).stdout.clone();
        host.run("undo").succeeds().says("left alone");
        host.outside("git log; git status -s").prints_exactly(&before);
        host.outside(&theirs).prints_exactly(&expected).prints("good");
    }
}

#[test]
fn work_in_another_worktree_of_a_submodule_or_an_inner_repository_is_left_alone() {
    let cases = [("work", "linked/lib"), ("linked", "work/lib"), ("work", "of-lib"), ("work", "of-inner")];
    for (own, other) in cases {
        let host = Host::new().file("work/a", "a\n").repository();
        host.outside(
            r#"git config --global protocol.file.allow always; git clone -q . ../lib; git submodule -q add "$ROOT/lib"
            git commit -qm lib; git worktree add -q ../linked; git -C ../linked submodule -q update --init
            git -C lib worktree add -q ../../of-lib; git clone -q ../lib inner; git -C inner worktree add -q ../../of-inner"#,
        );
        let host = host.cwd(own);
        host.inside("--snapshot", "echo bad >a").succeeds();
        host.outside(&format!("cd ../{other}; git checkout -qb fix; echo b >a; git commit -qam good"));
        host.run("undo").succeeds().says("left alone");
        host.outside(&format!("cat a; cd ../{other}; git log --format=%s fix; git status -s; git fsck --no-dangling"))
            .prints_exactly("a\ngood\nfirst\n");
    }
}

#[test]
fn another_worktree_keeps_a_renamed_branch_and_a_shallow_history() {
    for (start, work) in [
        ("feat", "git branch -m feat/x"),
        ("feat/x", "git branch -m feat"),
        ("feat", r#"git fetch -q --depth 1 "file://$ROOT/up" main:cut; git checkout -q cut"#),
    ] {
        let host = Host::new().file("work/a", "a").repository();
        host.outside(&format!(
            "git worktree add -q ../linked -b {start}; git clone -q . ../up; cd ../up
            for n in 1 2; do git commit -q --allow-empty -m $n; done"
        ));
        host.inside("--snapshot", "echo bad >a").succeeds();
        host.outside(&format!("cd ../linked; {work}; git commit -q --allow-empty -m good"));
        let theirs = "cd ../linked; git status -sb; git log; git branch";
        let expected = host.outside(theirs).stdout.clone();
        host.run("undo").succeeds().says("left alone").never_prints("in the way");
        host.outside(theirs).prints_exactly(&expected);
    }
}

#[test]
fn a_stash_and_a_branch_from_another_worktree_are_left_alone() {
    for (earlier, later) in [
        ("", ""),
        ("echo old >a; git stash -q", ""),
        ("", "git gc -q"),
        ("echo old >a; git stash -q; git gc -q", "git gc -q"),
        ("git gc -q", ""),
    ] {
        let host = Host::new().file("work/a", "a").repository();
        host.outside(&format!("git worktree add -q ../linked; {earlier}"));
        let host = host.cwd("linked");
        host.inside("--snapshot", "echo b >a; git commit -qam bad").succeeds();
        host.outside("cd ../work; git switch -qc side/one; git commit -q --allow-empty -m good; git switch -q main");
        host.outside(&format!("cd ../work; git tag -a v2 -m v2 side/one; echo c >a; git stash -q; {later}"));
        let theirs = "git log side/one; git show v2; git stash list -p; git fsck --no-dangling";
        let expected = host.outside(theirs).stdout.clone();
        host.run("undo").succeeds();
        host.outside(theirs).prints_exactly(&expected).prints("good").prints("+c");
        host.outside("git log").never_prints("bad");
    }
}

#[test]
fn a_branch_stays_that_another_worktree_has_worked_on_and_left() {
    const COMMIT: &str = "git commit -q --allow-empty -m good";
    for work in [
        format!("git switch -q topic; {COMMIT}; git switch -q linked; git merge -q main"),
        format!("{COMMIT}; git rebase -q linked topic; git switch -q --detach main; git gc -q"),
        format!("{COMMIT}; git branch -q -c linked copied; cd ../work; git worktree remove ../linked"),
        format!("{COMMIT}; cd ../work; git worktree move ../linked ../moved"),
    ] {
        let host = Host::new().file("work/a", "a").repository();
        host.outside("git branch topic; git branch old; git worktree add -q ../linked");
        host.inside("--snapshot", "echo b >a; git commit -qam bad; git branch -qf old").succeeds();
        host.outside(&format!("cd ../linked; {work}"));
        let theirs = "git log linked; git log topic; git worktree list | tail -n +2; git fsck --no-dangling";
        let expected = host.outside(theirs).stdout.clone();
        host.run("undo").succeeds().says("left alone");
        host.outside(theirs).prints_exactly(&expected).prints("good");
        host.outside("git log main old").never_prints("bad");
    }
}

#[test]
fn another_worktree_keeps_its_upstream() {
    for (command, note) in [("true", "has been worked in"), ("git config pull.rebase true", "settings go back")] {
        let host = Host::new().file("work/a", "a").repository();
        host.outside("git init -q --bare ../far; git remote add origin ../far; git worktree add -q ../linked");
        host.outside("chmod 600 .git/config");
        host.inside("--snapshot", "echo b >a").succeeds();
        host.outside(&format!(
            "{command}; cd ../linked; git commit -q --allow-empty -m good; git push -qu origin linked"
        ));
        host.run("undo").succeeds().says(note);
        host.run(&format!("undo {}", super::snapshots(&host)[1])).succeeds().says("nothing to change");
        host.outside("cat a; git -C ../linked status -sb; git config --local pull.rebase || stat -c %a .git/config")
            .prints_exactly("a## linked...origin/linked\n600\n");
    }
}

#[test]
fn a_reftable_that_another_worktree_has_written_goes_back_only_on_request() {
    let host = Host::new().file("work/a", "a").repository();
    // Git before 2.45 has no reftable, so a file stands in for one.
    host.outside("git worktree add -q ../linked; mkdir .git/reftable; echo old >.git/reftable/tables.list");
    host.inside("--snapshot", "echo b >a").succeeds();
    host.outside("git -C ../linked commit -q --allow-empty -m good; echo new >.git/reftable/tables.list");
    let (id, state) = (super::snapshots(&host).remove(0), "cat a .git/reftable/tables.list");
    host.run("undo").refuses(&format!("add the ID {id}"));
    host.outside(state).prints_exactly("b\nnew\n");
    host.run(&format!("undo {id}")).succeeds().says("its refs go back too");
    host.outside(state).prints_exactly("aold\n");
    host.outside(&format!("$SR undo; {state}")).prints_exactly("b\nnew\n");
}

#[test]
fn the_commits_stay_that_an_apply_has_brought_to_another_worktree() {
    for flags in ["", "--branch new"] {
        let host = Host::new().file("work/a", "a").repository();
        host.outside("git worktree add -q ../linked");
        host.inside("--snapshot", "echo b >a").succeeds();
        let commit = "$SR --workspace-mode copy -- sh -c 'echo c >a; git commit -qam good'";
        host.outside(&format!("cd ../linked; {commit}; $SR changes apply {flags}"));
        host.run("undo").succeeds().says("left alone");
        host.outside("cat a; git log --all -1 --format=%s --grep good").prints_exactly("agood\n");
    }
}

#[test]
fn another_worktrees_stash_joins_those_that_the_command_dropped() {
    let host = Host::new().file("work/a", "a").repository();
    host.outside("git worktree add -q ../linked; for n in one two; do echo $n >a; git stash push -qm $n; done");
    host.inside("--snapshot", "git stash clear").succeeds();
    host.outside("cd ../linked; echo three >a; git stash push -qm three");
    host.run("undo").succeeds();
    host.outside("git stash list --format=%s; git show stash@{0}:a stash@{2}:a 2>&1")
        .prints_exactly("On linked: three\nOn main: two\nOn main: one\nthree\none\n");
}

#[test]
fn a_large_ignored_file_that_has_changed_is_named() {
    let host = Host::new().file("work/.gitignore", "*.db\n").file("work/app.db", vec![1; 2 << 20]).repository();
    host.outside("cp app.db same.db; touch -d yesterday *.db");
    host.inside("--snapshot", "echo row >>app.db").succeeds();
    host.run("undo").succeeds().says("changed since").says(": app.db\n");
}

#[test]
fn an_ignored_directory_that_was_emptied_is_named() {
    let host =
        Host::new().file("work/.gitignore", "/out\n/kept").repository().file("work/out/a", "").file("work/kept/a", "");
    host.outside("touch -d yesterday out kept");
    host.inside("--snapshot", "rm out/*").succeeds();
    host.run("undo").succeeds().says("leaves these ignored files out: out\n");
}

#[test]
fn a_new_directory_stays_for_what_is_ignored_in_it() {
    let host = Host::new().file("work/.gitignore", "cache/\n").repository();
    host.inside("--snapshot", "mkdir -p new/cache; touch new/a new/cache/b").succeeds();
    host.outside(
        "$SR undo; $SR undo --dry-run $($SR undo --list | tail -1 | cut -c1-8); git status -s; find new -type f",
    )
    .prints_exactly("new/cache/b\n");
}

#[test]
fn in_a_part_of_a_repository() {
    let host = lived_in().file("work/.gitignore", "cache/\n").file("work/src/cache/a", "ignored").cwd("work/src");
    host.inside("--snapshot --workspace .", "rm -r long deep; echo changed >cache/a").succeeds();
    host.outside("echo mine >../private; $SR undo; cat deep/one cache/a ../private")
        .prints_exactly("one\nstaged\nunstaged\nchanged\nmine\n");
}
