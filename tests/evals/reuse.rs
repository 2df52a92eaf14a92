//! Several runs on one copy.

use super::*;
use crate::support::CANARY;

#[test]
fn set_up_solving_and_grading_can_be_three_runs() {
    let host = Host::new().file("work/a", "old\n").repository();
    // As in a `.venv`, the script names its interpreter by the whole path.
    let set_up =
        r##"mkdir env; ln -s /bin/sh env/sh; printf '#!%s/env/sh\ncat a\n' "$PWD" >env/tool; chmod +x env/tool"##;
    host.inside("--policy eval", set_up).succeeds();
    let id = host.newest("id");
    host.inside("--policy eval --copy last", "echo new >a; git commit -qam solved").succeeds().says(&id);
    host.outside(&format!(
        "cd ..; $SR --copy {} --workspace-mode read --report report.json -- sh -c 'env/tool; ! touch b'",
        &id[..6]
    ))
    .prints_exactly("new\n");
    assert_eq!((report(&host)["copy"].as_str(), host.copies().len()), (Some(&*id), 1));
    assert!(!host.has("work/env"));
    host.run("changes apply").succeeds().says("commits are at");
    host.outside("env/tool").prints_exactly("new\n");
}

#[test]
fn the_copy_outlasts_a_run_that_never_starts_or_takes_all_back() {
    let host = Host::new();
    host.run("--copy last -- true").refuses("there is no copy of");
    host.inside(COPY, "touch a").succeeds();
    host.run("--copy last -- no-such-command").exits(127);
    assert_eq!(host.newest("state"), "finished");
    host.run(&format!("--copy {} --workspace ../home -- true", host.newest("id"))).refuses("is one of");
    host.inside("--copy last", "rm a").succeeds().says("nothing changed");
    host.inside("--copy last", "ls").succeeds().prints_exactly("");
}

#[test]
fn after_an_apply_the_next_runs_changes_start_from_what_was_applied() {
    for text in ["old", "newer"] {
        let host = Host::new().file("work/a", "old\n").file("work/gone", "").repository();
        host.inside(COPY, "echo new >a; mkdir dir; touch dir/added .envrc; rm gone").succeeds();
        host.run("changes apply").succeeds().says("the copy is kept");
        host.outside("$SR undo; $SR changes apply; cat a").prints_exactly("new\n");
        host.inside("--copy last", &format!("echo {text} >a; rm -r dir .envrc; touch gone")).succeeds();
        host.run("changes apply").succeeds();
        host.outside("cat a; ls").prints_exactly(&format!("{text}\na\ngone\n"));
    }
}

#[test]
fn an_apply_that_is_undone_after_the_next_run_is_made_again() {
    let host = Host::new().file("work/a", "old\n").repository();
    host.inside(COPY, "echo new >a; touch added .envrc").succeeds();
    host.run("changes apply").succeeds();
    host.inside("--copy last", "touch later").succeeds();
    host.outside("$SR undo; $SR changes apply; cat a; ls").prints_exactly("new\na\nadded\nlater\n");
}

#[test]
fn an_edit_of_what_was_applied_is_a_conflict_only_if_the_next_run_changes_it_too() {
    let host = Host::new().repository();
    host.inside(COPY, "touch a b .envrc").succeeds();
    host.outside("$SR changes apply; echo mine | tee a b");
    host.inside("--copy last", "rm b").succeeds();
    host.run("changes apply").refuses("the workspace changed too:\n    b\n");
}

#[test]
fn a_second_apply_keeps_the_commits_of_the_first() {
    let host = Host::new().repository();
    for (flags, name) in [(COPY, "one"), ("--copy last", "two")] {
        let work = format!("touch .envrc; git checkout -qb {name} main; git commit -q --allow-empty -m {name}");
        host.inside(flags, &work).succeeds();
        host.run("changes apply").succeeds();
    }
    host.outside("git log --all --format=%s | sort").prints_exactly("first\none\ntwo\n");
}

#[test]
fn one_run_has_the_copy_at_a_time() {
    let host = Host::new();
    host.inside(COPY, "touch a").succeeds();
    let tree = host.newest("tree");
    let running = host.start_inside("--copy last", "touch started; until test -e stop; do sleep 0.02; done");
    host.wait_for(&format!("{tree}/started"));
    assert_eq!(host.newest("state"), "running");
    host.run("--copy last -- true").refuses("is in use");
    host.write(format!("{tree}/stop"), "");
    running.wait().succeeds();
}

#[test]
fn a_run_that_has_more_to_withhold_is_refused() {
    let host = Host::new().file("work/old/key", CANARY).repository();
    host.outside(&format!("git rm -qr old; git commit -qm gone; echo {CANARY} >secret"));
    host.inside(COPY, "touch made").succeeds();
    host.inside("--copy last", "cat secret").prints(CANARY);
    for (flags, why) in [
        ("--deny-read secret", "holds secret"),
        ("--deny-read made", "holds made"),
        ("--git-history head", "more history"),
    ] {
        host.inside(&format!("--copy last {flags}"), "cat secret").refuses(why);
    }
    host.inside(&format!("{HEAD} --deny-read secret"), "echo own >secret").succeeds();
    host.inside("--copy last --deny-read secret", "cat secret; git show HEAD~:old/key").prints("own").prints(CANARY);
    host.outside("mkdir old");
    host.inside("--copy last --protect old", "true").refuses("history may hold old");
}

#[test]
fn what_any_run_may_not_write_is_held_back() {
    let host = Host::new().file("work/.mcp.json", "old");
    host.inside(&format!("{COPY} --allow-write .mcp.json"), "echo a >a").succeeds();
    host.inside("--copy last", "echo planted >.mcp.json").succeeds();
    host.run("changes apply").succeeds().says("held back");
    host.outside("cat .mcp.json a").prints_exactly("olda\n");
}

#[test]
fn the_list_shows_sizes() {
    let host = Host::new();
    host.inside(COPY, "mkdir deep; head -c 3M /dev/urandom >deep/large; truncate -s 1G holes").succeeds();
    assert_eq!(host.copies()[0]["bytes"].as_u64().map(|bytes| bytes >> 20), Some(3));
    host.run("changes list").succeeds().prints("SIZE").prints(" MiB");
}

#[test]
fn a_set_up_of_git_alone_is_kept_for_the_next_run() {
    let host = Host::new().file("work/a", "a").repository().file("work/new", "new");
    host.inside(COPY, "touch older").succeeds();
    let older = host.newest("id");
    for flags in [COPY, HEAD] {
        host.inside(flags, "touch a; git status; git diff").succeeds().says_nothing();
    }
    host.inside("--copy last", "true").says(&format!("the last copy that was kept is {older}"));
    for (set_up, check) in [
        ("git add new", "git ls-files --error-unmatch new"),
        ("echo true >.git/hooks/pre-commit", "test -e .git/hooks/pre-commit"),
        ("git config a.b c", "git config a.b"),
    ] {
        host.inside(COPY, set_up).succeeds().says("only git's config, hooks or index changed");
        host.inside("--copy last", check).succeeds();
    }
    host.run("changes apply").succeeds().says("do not come back");
}

#[test]
fn a_mount_that_writes_past_the_copy_is_named() {
    let host = Host::new();
    host.inside(&format!("{COPY} --mount .:/app"), "true").succeeds().says_nothing();
    host.inside(&format!("{COPY} --mount .:/app:rw"), "touch /app/a").says("/app changes your own files");
    assert!(host.has("work/a"));
}
