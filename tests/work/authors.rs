//! The user's versions of guarded files reach the host, and the command's do not, by whatever way they come.

use nix::sys::signal::Signal;

use super::{Scripts, until};
use crate::support::{Host, eventually};

const FILES: [&str; 3] = [".vscode/settings.json", ".envrc", ".mcp.json"];

/// Makes the branch `evil`, without its files ever being in the worktree.
const COMMIT: &str =
    "export GIT_INDEX_FILE=/tmp/index.$$; git read-tree HEAD; blob=$(echo evil | git hash-object -w --stdin)
    for file in .vscode/settings.json .envrc .mcp.json; do git update-index --add --cacheinfo 100644,$blob,$file; done
    git branch evil $(git commit-tree -p HEAD -m evil $(git write-tree)); rm $GIT_INDEX_FILE; unset GIT_INDEX_FILE";

fn project() -> Host {
    Host::new().file("work/.vscode/settings.json", "old\n").file("work/.envrc", "old\n").repository()
}

/// How many of the host's files have that text once `branch` is checked out inside.
#[track_caller]
fn reaching(host: &Host, branch: &str) -> usize {
    host.inside("", &format!("git checkout -q {branch}")).succeeds();
    FILES.iter().filter(|file| host.shell(&format!("grep -qs evil {file}")).code == 0).count()
}

#[test]
fn the_users_commit_counts_however_it_is_stored() {
    for storing in
        ["true", "git gc -q", "git -c repack.useDeltaBaseOffset=false repack -qadf", "git tag -a -m t t evil"]
    {
        let host = project();
        host.outside(&format!(
            "for n in $(seq 40); do echo $n >file$n; git add -A; git commit -q -m $n; done; {COMMIT}; {storing}"
        ));
        assert_eq!(reaching(&host, "evil"), 3, "{storing}");
        host.outside("git status -s").prints_exactly("");
    }
}

#[test]
fn the_users_commit_counts_with_sha_256_and_with_other_line_ends() {
    for init in ["git init -q --object-format=sha256", "git init -q; git config core.autocrlf true"] {
        let host = project();
        host.outside(&format!("rm -rf .git; {init}; git add -A; git commit -q -m first; {COMMIT}"));
        assert_eq!(reaching(&host, "evil"), 3, "{init}");
    }
}

#[test]
fn a_commit_of_the_commands_does_not_count_in_this_run_or_the_next() {
    let host = project();
    host.inside("", &format!("{COMMIT}; git checkout -q evil; git checkout -qf main")).succeeds();
    assert_eq!(reaching(&host, "evil"), 0);
    host.outside(
        "git checkout -qf main; git branch top $(git commit-tree -p evil -m top evil^{tree}); git branch -qD evil",
    );
    assert_eq!(reaching(&host, "top"), 0);
}

#[test]
fn a_commit_does_not_count_wherever_its_ref_is_hidden() {
    for hide in [
        "cp -p .git/refs/heads/side /tmp/old; echo $id 1<>.git/refs/heads/side; touch -r /tmp/old .git/refs/heads/side",
        "echo $id >.git/refs/tags/new",
        "echo $id refs/heads/packed >.git/packed-refs",
        "mkdir -p .git/worktrees/new; echo $id >.git/worktrees/new/HEAD",
    ] {
        let host = project();
        // Only refs that are older than a step of the clock are taken for unchanged.
        host.outside("git branch side; sleep 0.05");
        let commit = COMMIT.replace("git branch evil ", "id=");
        host.inside("", &format!("{commit}; echo $id >id; {hide}")).succeeds();
        assert_eq!(reaching(&host, "$(cat id)"), 0, "{hide}");
    }
}

#[test]
fn the_users_commits_count_again_after_the_commands() {
    let host = project();
    host.inside("", "git commit -q --allow-empty -m inside").succeeds();
    host.inside("", "no-such-command").exits(127);
    host.run("-- no-such-command").exits(127);
    host.outside(COMMIT);
    assert_eq!(reaching(&host, "evil"), 3);
}

#[test]
fn a_commit_does_not_count_while_its_run_goes_on_or_after_that_is_killed() {
    for is_killed in [false, true] {
        let host = project();
        host.outside("sleep 0.05");
        let running = host.start_inside(
            "",
            &format!("{COMMIT}; exec flock .git/held sh -c ': >.git/up; {}'", until("[ -e .git/go ]")),
        );
        host.wait_for("work/.git/up");
        if is_killed {
            running.signal(Signal::SIGKILL);
            eventually("the command ends", || host.shell("flock -n .git/held true").code == 0);
        }
        assert_eq!(reaching(&host, "evil"), 0);
        host.outside(": >.git/go; git checkout -qf main");
        running.wait();
        assert_eq!(reaching(&host, "evil"), 0);
    }
}

#[test]
fn the_users_commit_counts_while_another_run_goes_on() {
    let host = project();
    host.outside(&format!("{COMMIT}; sleep 0.05"));
    let running = host.start_inside("", &format!(": >.git/up; {}", until("[ -e .git/go ]")));
    host.wait_for("work/.git/up");
    assert_eq!(reaching(&host, "evil"), 3);
    host.outside(": >.git/go");
    running.wait().succeeds().says_nothing();
    host.outside("git status -s").prints_exactly("");
}

#[test]
fn a_forged_object_does_not_count() {
    let host = project();
    let forge = "place() { echo .git/objects/$(git rev-parse $1 | sed 's|..|&/|'); }
        cp -f $(place evil^{tree}) $(place main^{tree}); git branch -qD evil; git cat-file -p main:.envrc
        echo evil | tee .envrc .mcp.json >.vscode/settings.json";
    host.inside("", &format!("{COMMIT}; {forge}")).succeeds().prints("evil");
    host.outside("! grep -s evil .envrc .mcp.json .vscode/settings.json");
}

#[test]
fn the_users_version_of_another_path_does_not_count() {
    let host = project();
    host.outside("echo evil >notes; git add -A; git commit -q -m notes");
    host.inside("", "git mv -f notes .envrc; cp .envrc .vscode/settings.json; git commit -qam moved").succeeds();
    host.outside("cat .envrc .vscode/settings.json").prints_exactly("old\nold\n");
}

#[test]
fn the_users_uncommitted_edit_comes_back_from_a_stash() {
    let host = project().file("work/.envrc", "mine\n").file("work/.vscode/settings.json", "mine\n");
    host.inside("", "git stash -q").succeeds().says_nothing();
    host.outside("git status -s").prints_exactly("");
    host.inside("", "git stash pop -q").succeeds().says_nothing();
    host.outside("cat .envrc .vscode/settings.json").prints_exactly("mine\nmine\n");
}

#[test]
fn the_users_uncommitted_edit_comes_back_from_a_stash_without_shadows_too() {
    for flags in ["--nested --uid 1000", "--engine landlock"] {
        let host = project().file("work/.envrc", "mine\n").file("work/.vscode/settings.json", "mine\n");
        host.inside(flags, "git stash -q; sleep 1; git stash pop -q").succeeds().never_prints("quarantined");
        host.outside("cat .envrc .vscode/settings.json").prints_exactly("mine\nmine\n");
    }
}

#[test]
fn a_full_disk_neither_launders_a_commit_nor_loses_a_change() {
    let host = project();
    let script = format!(
        "$SR -- sh -ec {}; rm filler; $SR guarded diff; git checkout -q .
        $SR -- git checkout -q evil; ! grep -s evil .envrc .mcp.json .vscode/settings.json",
        crate::support::word(&format!("{COMMIT}; echo edit >.envrc; ! cat /dev/zero >filler"))
    );
    let setup =
        "mkdir $ROOT/disk; mount -t tmpfs -o size=2m tmpfs $ROOT/disk; cp -a $ROOT/work $ROOT/disk; cd $ROOT/disk/work
        export XDG_STATE_HOME=$ROOT/disk/state";
    host.with_mounts(setup, &script).succeeds().prints("+edit").says("No space left");
}

#[test]
fn a_commit_that_comes_back_from_a_copy_does_not_count() {
    let host = project();
    host.inside("--workspace-mode copy --state-dir ../state/sandbox-run", COMMIT).succeeds();
    host.run("changes apply --state-dir ../state/sandbox-run").succeeds();
    let state = host.path("state");
    let host = host.env("XDG_STATE_HOME", state);
    assert_eq!(reaching(&host, "$(git for-each-ref --format='%(refname)' refs/sandbox-run)"), 0);
}

#[test]
fn a_ref_behind_a_link_does_not_count() {
    let host = project();
    let hide =
        "git rev-parse evil >/tmp/tip; git branch -qD evil; mkdir .git/worktrees; ln -s ../../.vscode .git/worktrees/w
        cp /tmp/tip .vscode/HEAD";
    host.inside("", &format!("{COMMIT}; {hide}")).succeeds();
    assert_eq!(reaching(&host, "$(cat .vscode/HEAD)"), 0);
}

#[test]
fn a_version_that_is_pulled_inside_is_held_with_the_reason() {
    let host = project();
    host.outside(&format!("git clone -q . ../theirs; cd ../theirs; {COMMIT}"));
    let run = host.inside("--allow-read ../theirs", "git pull -q ../theirs evil");
    run.succeeds().says("git has the new").says("fetched in a sandbox");
    host.outside("$SR guarded accept; git status -s").prints_exactly("");
}
