//! Git, toolchains, and the files that the host runs later.

mod authors;
mod differential;
mod failures;
mod git_config;
mod git_layouts;
mod guards;
mod held;
mod hook_managers;
mod idle;
mod indexes;
mod lists;
mod litter;
mod new_repositories;
mod quarantine;
mod real_work;
mod shadows;
mod shims;
mod tool_settings;
mod toolchains;

use crate::support::{Host, Scripts};

/// Prints what a guard could be about, on the host.
const FILES: &str = "find \"$ROOT\" -name state -prune -o -type f ! -name index -exec cksum {} + | sort";

/// `change` works inside, and is held: none of the host's files changes.
#[track_caller]
fn assert_held(host: &Host, flags: &str, change: &str) {
    let before = host.outside(FILES).stdout;
    host.inside(flags, change).succeeds().says("held the changes");
    assert_eq!(host.outside(FILES).stdout, before);
}

/// Commit, branch, stash and rebase. It prints the subjects that it leaves on its branch.
const GIT_WORK: &str = "
    git switch -q -c base && echo 1 >one && git add -A && git commit -q -m one
    git switch -q -c topic HEAD~ && echo 2 >two && git add -A && git commit -q -m two
    echo more >>two && git stash -q && git rebase -q base && git stash pop -q && git commit -q -a -m three
    git log -3 --format=%s";
const GIT_WORK_DONE: &str = "three\ntwo\none\n";

/// A script that waits until `condition` holds.
fn until(condition: &str) -> String {
    format!("until {condition}; do sleep 0.02; done")
}
