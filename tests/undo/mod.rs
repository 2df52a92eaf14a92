//! Snapshots, and `sandbox-run undo`.

mod exact;
mod faults;
mod hostile;
mod usage;

use crate::support::{Host, Scripts};

const SNAPSHOTS: &str = "home/.local/state/sandbox-run/snapshots";

/// Files of every kind, some of which git ignores.
const FILES: &str = r#"
    mkdir -p src/deep empty locked; seq 2000 >src/long; echo one >src/deep/one; echo odd >"$(printf 'caf\351 \n"-')"
    echo run >script; chmod 755 script; echo private >private; chmod 600 private; echo in >locked/in; chmod 750 locked
    ln -s src/long link; ln -s /nowhere dangling; printf '.env\n*.o\n' >.gitignore; echo KEY=1 >.env"#;

/// A history with packed and loose objects, deltas, a branch, a tag and a stash, and work that is not committed.
const HISTORY: &str = "
    git add -A; git commit -qm files; seq 2001 >src/long; git commit -qam longer; git tag -a v1 -m v1; git gc -q
    git checkout -qb topic; echo topic >topic; git add topic; git commit -qm topic; git checkout -q -
    echo stashed >>script; git stash -q; seq 1999 >src/long; git commit -qam shorter; git reset -q --hard HEAD~2
    echo staged >>src/deep/one; git add src/deep/one; echo unstaged >>src/deep/one; echo new >untracked";

/// Every path below the places given, with its kind, mode, link text and checksum.
fn files(host: &Host, places: &str) -> String {
    let list =
        format!("find {places} -printf '%p %y %m %l\\n' | sort; find {places} -type f -exec cksum {{}} + | sort");
    host.outside(&list).stdout.clone()
}

fn lived_in() -> Host {
    let host = Host::new().repository();
    host.outside(&format!("{FILES}\n{HISTORY}"));
    host
}

fn snapshots(host: &Host) -> Vec<String> {
    let list = host.run("undo --list --json").succeeds().json();
    list["snapshots"].as_array().unwrap().iter().map(|row| row["id"].as_str().unwrap().into()).collect()
}

/// A repository whose one pack is too large to be copied, so a snapshot links it.
fn with_large_pack() -> Host {
    let host = Host::new().repository();
    host.outside("head -c 1200K /dev/urandom >large; echo small >small; git add -A; git commit -qm large; git gc -q");
    host
}

/// Fails with the lines that differ.
#[track_caller]
fn assert_same(now: &str, then: &str, when: &str) {
    let only = |one: &str, other: &str| {
        Vec::from_iter(one.lines().filter(|line| other.lines().all(|it| it != *line))).join("\n")
    };
    assert!(now == then, "{when}\n--- only now\n{}\n--- only then\n{}", only(now, then), only(then, now));
}
