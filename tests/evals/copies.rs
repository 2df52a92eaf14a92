//! What a command finds in a workspace copy.

use serde_json::json;

use super::*;
use crate::support::CANARY;

#[test]
fn command_works_at_the_same_path_and_the_workspace_stays_as_it_is() {
    let host = mixed_workspace().repository();
    let before = host.files();
    host.inside(COPY, &format!("pwd; {MIXED_CHANGES}"))
        .succeeds()
        .prints_exactly(&format!("{}\n", host.path("work").display()))
        .says(&format!("changes diff|apply|discard {}", host.newest("id")));
    assert_eq!(host.files(), before);
    host.inside("", MIXED_CHANGES).succeeds();
    assert_ne!(host.files(), before);
}

#[test]
fn copy_has_the_modes_times_links_and_holes_of_the_original() {
    let host = mixed_workspace();
    host.outside("truncate -s 1G holes; echo end >>holes; touch -h -d 2001-02-03 kept sub from-link; chmod 750 sub");
    let describe = "find . -mindepth 1 -printf '%p %y %m %T@ %l\\n' | sort; tail -c 4 holes; du -m holes";
    host.inside(COPY, describe).succeeds().prints_exactly(&host.outside(describe).stdout);
}

#[test]
fn unchanged_copy_is_removed_without_a_word() {
    let host = mixed_workspace().repository();
    let harmless = "git status -s; touch kept; cp edited x; mv x edited; mkfifo pipe";
    host.inside(&format!("{COPY} --report ../report.json"), harmless).succeeds().says_nothing();
    assert_eq!(listing(&host.path(COPIES)), Listing::new());
    assert_eq!((&report(&host)["copy"], &report(&host)["changed"]), (&Value::Null, &json!([])));
    host.run("changes diff").refuses("an unchanged one is not kept");
}

#[test]
fn copy_is_removed_if_the_command_never_starts() {
    let host = mixed_workspace();
    host.run(&format!("{COPY} -- ./missing")).exits(127);
    assert_eq!(listing(&host.path(COPIES)), Listing::new());
}

#[test]
fn change_that_keeps_size_and_time_is_found() {
    let host = Host::new().file("work/a", "one");
    let script = "touch -r a /tmp/time; printf two >a; touch -r /tmp/time a; exit 3";
    host.inside(&format!("{COPY} --report ../report.json"), script).exits(3);
    assert_eq!((&report(&host)["copy"], &report(&host)["changed"]), (&json!(host.newest("id")), &json!(["a"])));
}

#[test]
fn hidden_paths_are_not_copied_and_apply_leaves_them_alone() {
    let host = Host::new().file("work/data/key", CANARY).file("work/data/open", "").file("work/answers/1", CANARY);
    host.inside(COPY, "cat data/key answers/1").succeeds().prints(CANARY);
    let flags = format!("{COPY} --deny-read data/key --protect answers");
    host.inside(&flags, "grep -r canary . || ls -R; rm -r data; mkdir answers; echo mine >answers/1")
        .succeeds()
        .prints("open")
        .never_prints(CANARY);
    host.shell(&format!("grep -r {CANARY} ../{COPIES}")).exits(1);
    host.run("changes diff").succeeds().prints("answers/1: held back").never_prints(CANARY);
    host.run("changes apply").succeeds().says("held back");
    assert_eq!([host.read("work/data/key"), host.read("work/answers/1")], [CANARY; 2]);
    assert!(!host.has("work/data/open"));
}

#[test]
fn hidden_tracked_file_does_not_look_deleted() {
    let host = Host::new().file("work/key", CANARY).file("work/a", "").repository();
    for flags in [COPY, HEAD] {
        host.inside(&format!("{flags} --deny-read key"), "ls; git status -s")
            .succeeds()
            .prints_exactly("a\n")
            .says("hidden, but tracked by git: key");
    }
}

#[test]
fn denied_write_fails_in_a_copy_too() {
    let host = Host::new().file("work/tests/t", "old");
    host.inside(COPY, "echo new >tests/t; mv tests x").succeeds();
    host.inside(&format!("{COPY} --deny-write tests/t"), "echo new >tests/t").fails();
    host.inside(&format!("{COPY} --deny-write tests/t"), "mv tests x").fails();
}

#[test]
fn state_and_report_may_lie_in_the_workspace() {
    let host = Host::new().file("work/a", "");
    for name in ["b", "c"] {
        host.inside(&format!("{COPY} --state-dir state --report r.json"), &format!("ls state || touch {name}"))
            .succeeds()
            .says(&format!("--state-dir {}", host.path("work/state").display()));
    }
    host.run("changes apply --state-dir state").succeeds().says("applied 1 change ");
    assert!(host.has("work/c") && !host.has("work/b"));
}

#[test]
fn unreadable_file_is_left_out_with_a_note() {
    let host = Host::new().file("work/closed", "x").file("work/a", "");
    host.outside("chmod 0 closed");
    let run = host.inside(COPY, "cat closed || echo absent; touch b");
    if is_root() {
        run.prints_exactly("x");
    } else {
        run.prints("absent").says("the copy lacks what you cannot read");
    }
    host.run("changes apply").succeeds().says("applied 1 change ");
    assert!(host.has("work/closed"));
}

#[test]
fn copy_runs_under_each_engine() {
    let host = Host::new().file("work/a", "").file("work/answers/1", CANARY).repository();
    for flags in ["--engine mounts", "--engine landlock", "--nested", "--uid 4242"] {
        // Two commits with one message, made in one second, would be the same commit.
        let script = format!("{ALL_OBJECTS}; git commit -q --allow-empty -m \"{flags}\"");
        host.inside(&format!("{HEAD} --protect answers {flags}"), &script).succeeds().never_prints(CANARY);
        host.run("changes apply").succeeds().says("commits are at");
    }
}

#[test]
fn progress_bar_shows_when_the_copy_is_slow_and_only_on_a_terminal() {
    let slow = "#!/bin/sh\ncase $* in *read-tree*) sleep 1; esac\nPATH=${PATH#*:} exec git \"$@\"";
    let host = Host::new().file("work/a", "").repository().executable("slow/git", slow);
    let path = format!("{}:/usr/local/bin:/usr/bin:/bin", host.path("slow").display());
    let host = host.env("PATH", path);
    host.on_terminal(&format!("{HEAD} -- true")).succeeds().prints("sandbox-run: copying git's history");
    host.on_terminal(&format!("-q {HEAD} -- true")).succeeds().prints_exactly("");
    host.run(&format!("{HEAD} -- true")).succeeds().says_nothing();
}

#[test]
#[ignore = "second tier: needs root"]
fn root_copies_another_users_checkout_and_what_comes_back_is_theirs() {
    for flags in [COPY, HEAD] {
        let host = mixed_workspace().repository();
        host.outside("chmod 700 .; chown -Rh 4242:4343 .");
        host.inside(flags, &format!("{MIXED_CHANGES}; git add -A; git commit -q -m second")).succeeds();
        let id = host.newest("id");
        host.run("changes apply").succeeds();
        host.outside("find . ! -uid 4242 -o ! -gid 4343").prints_exactly("");
        host.outside(&format!("git -c safe.directory='*' show refs/sandbox-run/{id}:new/deep/file")).prints("new");
        assert_eq!(host.read("work/new/deep/file"), "new\n");
    }
}
