//! Every form of git's index is read, and one that cannot be read is not taken for an empty one.

use super::Scripts;
use crate::support::{CANARY, Host};

/// Replaces the tracked file `1/2/3/4/5/f` by a repository whose config makes `git status` create `ran`.
const PLANT: &str = "d=1/2/3/4/5/f; rm $d; git init -q $d; git -C $d commit -q --allow-empty -m x
    git update-index --add --cacheinfo 160000,$(git -C $d rev-parse HEAD),$d";
const ARM: &str = "git -C 1/2/3/4/5/f config core.fsmonitor 'touch ran #'";

fn repository(format: &str, setup: &str) -> Host {
    let host = Host::new().env("GIT_DEFAULT_HASH", format).file("work/1/2/3/4/5/f", "old");
    // Enough that one change stays in a split index, and that its bitmaps have runs. It is too long for one read.
    (0..300).for_each(|index| host.write(format!("work/0/{index:x<240}"), ""));
    let host = host.repository();
    host.outside(setup);
    host
}

/// After `script`, and `repair` on the host, `git status` runs a command, but not if `script` ran in a sandbox.
#[track_caller]
fn assert_disarmed(format: &str, setup: &str, script: &str, repair: &str) {
    let script = format!("export GIT_DEFAULT_HASH={format}; {PLANT}; {script}");
    let status = format!("{repair}; find . -name ran -delete; git status || true; find . -name ran");
    let bare = repository(format, setup);
    bare.outside(&script);
    bare.outside(&status).prints("/ran");
    let host = repository(format, setup);
    host.inside("", &script).succeeds().says("quarantined");
    host.outside(&status).never_prints("/ran");
}

#[test]
fn a_split_index_names_its_gitlinks() {
    for format in ["sha1", "sha256"] {
        for form in ["", "--index-version 4", "--split-index", "--split-index --index-version 4"] {
            assert_disarmed(format, &format!("git update-index {form}"), ARM, "true");
        }
    }
}

#[test]
fn an_index_that_cannot_be_read_earns_a_full_look() {
    for damage in [
        "echo junk >.git/index",
        "truncate -s 600M .git/index",
        "rm .git/sharedindex.*",
        "ln -sf kept/index .git/index",
    ] {
        let script = format!("{ARM}; mkdir .git/kept; cp .git/*index* .git/kept; {damage}");
        assert_disarmed("sha1", "git update-index --split-index", &script, "rm .git/index; cp .git/kept/* .git");
    }
}

#[test]
fn a_folded_directory_of_a_sparse_index_earns_a_full_look() {
    let host =
        repository("sha1", "git sparse-checkout set --cone --sparse-index 0; git ls-files --sparse | grep -x 1/");
    host.inside("", &format!("git init -q 1/2/3/4/5/f; {ARM}"))
        .succeeds()
        .says("5/f/.git/config as config.quarantined");
}

#[test]
fn a_protected_root_is_tracked_as_the_split_index_says() {
    for format in ["sha1", "sha256"] {
        let host = repository(format, "git update-index --split-index");
        host.run("--protect 1 -- true").refuses("tracks it");
        host.outside("git rm -rq --cached 1");
        host.run("--protect 1 -- true").succeeds();
        host.outside("rm .git/sharedindex.*");
        host.run("--protect 1 -- true").refuses("cannot read the git index");
        host.run("--workspace-mode copy -- true").refuses("cannot read the git index");
    }
}

#[test]
fn a_deny_says_so_if_the_index_cannot_be_read() {
    let host = Host::new().file("work/k", CANARY).repository().file("work/.git/index", "junk");
    host.run("--deny-read k -- cat k").fails().says("cannot tell whether git tracks").says("damaged");
}

#[test]
fn a_repository_that_cannot_be_looked_at_is_named() {
    // Git reaches it from the worktree, while its full path is too long for the kernel.
    let path = format!("{}x", format!("{}/", "d".repeat(203)).repeat(20));
    let script = format!("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),{path}; mkdir -p {path}");
    Host::new().repository().inside("", &script).succeeds().says("cannot check").says("too long");
}
