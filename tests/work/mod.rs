//! Git, toolchains, and the files that the host runs later.

mod failures;
mod git_config;
mod git_layouts;
mod guards;
mod indexes;
mod lists;
mod litter;
mod new_repositories;
mod quarantine;
mod real_work;
mod shims;
mod tool_settings;
mod toolchains;

use crate::support::Scripts;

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
