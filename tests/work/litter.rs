//! Nothing is ever created in the user's tree.

use nix::sys::signal::Signal;

use super::{Scripts, until};
use crate::support::{Host, eventually};

const FLAGS: &str = "--allow-write ../signals --deny-read .env --deny-write docs";

/// With each directory's time, which would give away a file that came and went.
const LISTING: &str = "find . \"$HOME\" -printf '%p %y %T@\\n' | sort";

fn project() -> Host {
    let host = Host::new()
        .file("work/docs/a.md", "a")
        .file("work/.claude/settings.json", "{}")
        .file("work/.gitignore", ".env");
    host.repository().file("work/.env", "").file("work/untracked", "").dir("signals")
}

#[test]
fn tree_is_the_same_before_during_and_after_a_run_and_a_kill() {
    let host = project();
    let before = host.outside(LISTING).stdout;
    for (name, is_killed) in [("finished", false), ("killed", true)] {
        let script = format!(
            "exec flock ../signals/lock sh -c 'touch ../signals/{name}; {}'",
            until(&format!("[ ! -e ../signals/{name} ]"))
        );
        let running = host.start_inside(FLAGS, &script);
        host.wait_for(&format!("signals/{name}"));
        assert_eq!(host.outside(LISTING).stdout, before);
        if is_killed {
            running.signal(Signal::SIGKILL);
        } else {
            host.outside(&format!("rm ../signals/{name}"));
        }
        running.wait().exits(if is_killed { -9 } else { 0 });
        eventually("the command ends", || host.shell("flock -n ../signals/lock true").code == 0);
        assert_eq!(host.outside(LISTING).stdout, before);
    }
}

#[test]
fn git_status_says_the_same_inside() {
    let host = project().file("work/docs/a.md", "changed");
    let status = "git status --short --ignored";
    let outside = host.outside(status).prints("?? untracked").stdout.clone();
    host.inside(FLAGS, status).prints_exactly(&outside).says_nothing();
    host.inside(FLAGS, "git add -A").succeeds().says_nothing();
    host.outside("git status --short").prints_exactly("M  docs/a.md\nA  untracked\n");
}

#[test]
fn hundred_runs_at_once_all_succeed() {
    let host = project();
    let before = host.outside(LISTING).stdout;
    // Each waits for the lock, so all hundred are up at the same moment.
    let gate = std::fs::File::create(host.path("signals/gate")).unwrap();
    gate.lock().unwrap();
    let start = |number| {
        host.start_inside(FLAGS, &format!("touch ../signals/{number}; flock -s ../signals/gate cat docs/a.md"))
    };
    let runs: Vec<_> = (0..100).map(start).collect();
    (0..100).for_each(|number| host.wait_for(&format!("signals/{number}")));
    gate.unlock().unwrap();
    for running in runs {
        running.wait().succeeds().prints_exactly("a").says_nothing();
    }
    assert_eq!(host.outside(LISTING).stdout, before);
}
