//! Every route to a protected root is sealed, or the launch is refused.

use serde_json::json;

use super::*;
use crate::support::CANARY;

fn with_answers() -> Host {
    Host::new().file("answers/1", CANARY)
}

#[test]
fn links_lead_nowhere() {
    let host = with_answers().link("work/short", "../answers").link("alias", "answers");
    for mode in ["", COPY] {
        for path in ["short/1", "../alias/1", "../answers/1", "/proc/self/cwd/short/1"] {
            host.inside(&format!("{mode} --allow-read .."), &format!("cat {path}")).prints(CANARY);
            host.inside(&format!("{mode} --allow-read .. --protect ../alias"), &format!("cat {path}")).fails();
        }
    }
    host.inside("--allow-read ../alias --protect ../answers", "true").refuses("protected");
}

#[test]
fn slot_sees_none_of_its_peers_not_even_a_later_one() {
    let host = Host::new().file("runs/2/result", CANARY).dir("signals").cwd("runs/1");
    let flags = "--allow-read ../.. --allow-write ../../signals";
    host.inside(flags, "grep -r canary ..").prints(CANARY);
    let script =
        "touch mine ../../signals/ready; until [ -e ../../signals/go ]; do sleep 0.02; done; grep -r canary ..";
    let running = host.start_inside(&format!("{flags} --protect .."), script);
    host.wait_for("signals/ready");
    host.write("runs/3/result", CANARY);
    host.write("signals/go", "");
    running.wait().fails().never_prints(CANARY);
    assert!(host.has("runs/1/mine"));
}

#[test]
fn other_mounts_are_hidden() {
    let host = Host::new().file("data/answers/set/1", CANARY).dir("shown/mount");
    for (source, path) in [("data", "answers/set/1"), ("data/answers", "set/1"), ("data/answers/set", "1")] {
        let setup = format!("mount --bind ../{source} ../shown/mount");
        let read = |flags| {
            host.with_mounts(&setup, &format!("$SR --allow-read ../shown {flags} -- cat ../shown/mount/{path}"))
        };
        read("").prints(CANARY);
        read("--protect ../data/answers").fails();
    }
}

#[test]
fn mount_in_the_workspace_is_not_copied() {
    let host = with_answers().dir("work/mount");
    let read = |flags| host.with_mounts("mount --bind ../answers mount", &format!("$SR {COPY} {flags} -- cat mount/1"));
    read("").prints(CANARY);
    read("--protect ../answers").fails();
}

#[test]
fn overlay_that_has_the_root_in_a_layer_is_hidden() {
    let host = Host::new().file("data/answers/1", CANARY).file("data/open", "fine").dir("top").dir("shown");
    let setup = "mount -t overlay -o lowerdir=$ROOT/top:$ROOT/data layers ../shown";
    let read = |flags| host.with_mounts(setup, &format!("$SR --allow-read ../shown {flags} -- grep -r . ../shown"));
    read("").prints(CANARY);
    read("--protect ../data/answers").prints("fine").never_prints(CANARY);
}

#[test]
fn same_directory_in_another_worktree_is_hidden() {
    let host = Host::new().repository().file("work/answers/1", CANARY);
    host.outside(
        "git worktree add -q ../linked; git worktree add -q inner; cp -r answers ../linked; cp -r answers inner",
    );
    for path in ["../linked/answers/1", "inner/answers/1"] {
        host.inside("--allow-read ../linked", &format!("cat {path}")).prints(CANARY);
        host.inside("--allow-read ../linked --protect answers", &format!("cat {path}")).fails();
    }
}

#[test]
fn path_that_a_visible_repository_tracks_is_refused() {
    let host = Host::new().file("work/answers/1", CANARY).repository();
    host.inside("--deny-read answers", "git show HEAD:answers/1").prints(CANARY);
    for mode in ["", COPY] {
        host.inside(&format!("{mode} --protect answers"), "true").refuses("`git show` would read it").says(HEAD);
    }
    let host = host.cwd("elsewhere");
    host.inside("--protect ../work/answers", "true").succeeds();
    host.inside("--protect ../work/answers --allow-read ../work", "true").refuses("hide that too");
    host.inside("--protect ../work/answers --mount ../work:/project", "true").refuses("hide that too");
    host.inside("--protect ../work/answers --allow-read ../work --protect ../work/.git", "true").succeeds();
}

#[test]
fn answers_in_a_submodule_are_not_left_in_its_git_directory() {
    let host = with_answers().repository();
    host.outside(
        "git init -q ../answers; git -C ../answers add -A; git -C ../answers commit -q -m answers
        git -c protocol.file.allow=always submodule -q add ../answers; git commit -q -m add",
    );
    let search = "GIT_OBJECT_DIRECTORY=.git/modules/answers/objects git cat-file --batch-all-objects --batch";
    host.inside("--deny-read answers", search).prints(CANARY);
    host.inside("--protect answers", search).refuses("`git show` would read it");
    host.inside(&format!("{HEAD} --protect answers"), search).fails().never_prints(CANARY);
}

#[test]
fn peer_worktree_whose_commits_are_visible_is_refused() {
    let host = Host::new().repository();
    host.outside(&format!(
        "git worktree add -q ../runs/1; git worktree add -q ../runs/2; git -C ../runs/2 commit -q --allow-empty -m {CANARY}"
    ));
    let host = host.cwd("runs/1");
    host.inside("", "git log --all").prints(CANARY);
    host.inside("--protect ..", "true").refuses("holds the commits of");
    host.inside(&format!("{HEAD} --protect .."), ALL_OBJECTS).succeeds().never_prints(CANARY);
}

#[test]
fn audit_refuses_a_path_anywhere_in_history() {
    for forget in [
        "git rm -q -r --cached answers; git commit -q -m untrack",
        "git reset -q HEAD~; git reflog expire --expire=all --all",
    ] {
        let host = Host::new().repository().file("work/answers/1", CANARY).dir("work/clean");
        host.outside(&format!("git add -A; git commit -q -m answers; {forget}"));
        host.inside("--protect answers", ALL_OBJECTS).prints(CANARY);
        host.inside("--audit --protect clean", "true").succeeds();
        host.inside("--audit --protect clean --protect answers", "true").refuses("answers: ").says("in its history");
    }
}

#[test]
fn audit_refuses_a_hard_link() {
    let host = with_answers().dir("out");
    host.outside("ln ../answers/1 ../answers/twin");
    host.inside("--audit --protect ../answers", "true").succeeds();
    for (link, flags) in [("link", ""), ("link", COPY), ("../out/link", "--allow-write ../out")] {
        host.outside(&format!("ln ../answers/1 {link}"));
        host.inside(&format!("{flags} --protect ../answers"), &format!("cat {link}")).prints(CANARY);
        host.inside(&format!("{flags} --protect ../answers --audit"), "true").refuses("link is a hard link to it");
        host.outside(&format!("rm {link}"));
    }
}

#[test]
fn report_lists_what_was_proved() {
    let host = with_answers().file("home/.ssh/key", CANARY);
    for engine in ["namespaces", "mounts", "landlock"] {
        host.inside(&format!("--engine {engine} --protect ../answers --report ../report.json"), "true").succeeds();
        let probes = report(&host)["probes"].as_array().unwrap().clone();
        for path in ["answers", "home/.ssh"] {
            assert!(probes.contains(&json!({ "path": host.path(path), "hidden": true })), "{probes:?}");
        }
    }
}

#[test]
fn proof_stops_a_launch_whose_mask_silently_failed() {
    let host = Host::new().file("work/answers/1", CANARY);
    let arguments = "--protect answers --report ../report.json -- cat answers/1";
    let mount = &[libc::SYS_move_mount];
    host.run(arguments).fails();
    // Each mount in turn is left out and reported as made, until it is the mask's turn.
    let is_caught = (1..=host.count_calls(mount, arguments)).rev().any(|nth| {
        let run = host.run_with_fault(mount, Fault::Omit, nth, arguments);
        run.never_prints(CANARY).was_refused() && run.stderr.contains("must be hidden")
    });
    assert!(is_caught);
    assert_eq!(report(&host)["outcome"], "not-started");
    assert_eq!(report(&host)["probes"], json!([{ "path": host.path("work/answers"), "hidden": false }]));
}

#[test]
fn a_separate_git_directory_that_tracks_the_root_is_refused_or_cut() {
    for (place, grant) in [("../apart", "--allow-write ../apart"), (".store", "")] {
        let host = Host::new().file("work/answers/1", CANARY).repository();
        host.outside(&format!("git init -q --separate-git-dir {place}"));
        let probe = format!("git --git-dir {place} show main:answers/1");
        host.inside(grant, &probe).prints(CANARY);
        host.inside(&format!("{grant} --protect answers"), &probe).refuses("tracks it");
        host.inside(&format!("{HEAD} --protect answers"), &probe).fails().never_prints(CANARY);
    }
}
