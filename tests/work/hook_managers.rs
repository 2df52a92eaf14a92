//! The real programs that install hooks work inside with no flag, and install none on the host.

use super::Scripts;
use crate::support::{Host, in_private_network, tools_dir};

fn project() -> Host {
    let tools = tools_dir().join("hooks");
    let path = format!("{0}/lfs/usr/bin:{0}/node_modules/.bin:/usr/local/bin:/usr/bin:/bin", tools.display());
    Host::new().env("PATH", path)
}

/// `install` and then `work` print inside what they print outside, and a role has to install only once.
#[track_caller]
fn assert_works(project: impl Fn() -> Host, install: &str, work: &str, expected: &str) -> Host {
    let (plain, sandboxed) = (project(), project());
    for script in [format!("{install} >/dev/null; {work}"), work.into()] {
        let outside = plain.outside(&script).prints(expected).stdout.clone();
        sandboxed.inside("--role a", &script).succeeds().prints_exactly(&outside);
    }
    sandboxed.outside("! git config core.hooksPath; ! ls .git/hooks | grep -v sample").prints_exactly("");
    sandboxed
}

#[test]
#[ignore = "second tier: needs Git LFS"]
fn git_lfs_uploads() {
    in_private_network(&[], || {
        let project = || {
            let host = project().repository();
            host.outside("git init -q --bare .git/r.git; git remote add origin \"file://$PWD/.git/r.git\"");
            host
        };
        let work = "git lfs track '*.bin'; git rev-list --count HEAD >>a.bin; git add -A; git commit -q -m large
            git push -qu origin main >&2; find .git/r.git/lfs/objects -type f | wc -l";
        let host = assert_works(project, "git lfs install --local", work, "\n");
        host.outside("find .git/r.git/lfs/objects -type f | wc -l").prints_exactly("2\n");
    });
}

#[test]
#[ignore = "second tier: needs Husky"]
fn husky_runs_the_projects_hook() {
    in_private_network(&[], || {
        let project = || project().file("work/.husky/pre-commit", "echo checked\n").repository();
        let host = assert_works(project, "husky", "git commit -q --allow-empty -m next 2>&1; git status -s", "checked");
        assert!(!host.has("work/.husky/_"));
    });
}

#[test]
#[ignore = "second tier: needs pre-commit"]
fn pre_commit_runs_the_projects_hook() {
    in_private_network(&[], || {
        let config = "repos: [{repo: local, hooks: [{id: a, name: checked, entry: 'true', language: system, always_run: true}]}]";
        let project = || project().file("work/.pre-commit-config.yaml", config).repository();
        assert_works(project, "pre-commit install", "git commit -q --allow-empty -m next 2>&1", "Passed");
    });
}
