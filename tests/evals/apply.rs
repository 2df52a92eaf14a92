//! `changes apply` writes what the command did, and loses nothing of the host's.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::*;

#[test]
fn result_is_that_of_running_the_command_in_place() {
    let (host, direct) = (mixed_workspace(), mixed_workspace());
    direct.outside(MIXED_CHANGES);
    host.inside(COPY, MIXED_CHANGES).succeeds();
    host.run("changes apply").succeeds();
    assert_eq!(host.files(), direct.files());
    assert!(host.copies().is_empty());
}

/// Steps on a few names, so that they often meet. A step that fails does nothing.
fn scripts() -> impl Strategy<Value = String> {
    let path = || prop::sample::select(&["a", "b", "c", "a/a", "a/b", "b/a", "a/a/a"][..]);
    let forms =
        &["echo N >P", "echo N >>P", "mkdir -p P", "mkdir -p P", "rm -r P", "mv P Q", "ln -s N P", "chmod 700 P"];
    let step = (prop::sample::select(&forms[..]), path(), path(), 0..1000u32)
        .prop_map(|(form, p, q, n)| form.replace('P', p).replace('Q', q).replace('N', &n.to_string()));
    prop::collection::vec(step, 1..12).prop_map(|steps| format!("set +e; {}; touch always", steps.join("; ")))
}

fn runner() -> TestRunner {
    let (cases, max_shrink_iters) = (24, 60);
    let rng_seed = RngSeed::Fixed(1);
    TestRunner::new(Config { cases, max_shrink_iters, rng_seed, failure_persistence: None, ..Config::default() })
}

#[test]
fn random_changes_come_back_exactly() {
    let outcome = runner().run(&(scripts(), scripts()), |(start, work)| {
        let host = Host::new();
        host.outside(&format!("{start}; rm always"));
        host.inside(COPY, &work).succeeds();
        let wanted = listing(host.newest("tree").as_ref());
        host.run("changes apply").succeeds();
        prop_assert_eq!(host.files(), wanted);
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn random_edits_on_both_sides_lose_no_file_of_either() {
    let outcome = runner().run(&(scripts(), scripts(), scripts()), |(start, work, meanwhile)| {
        let host = Host::new();
        host.outside(&format!("{start}; rm always"));
        let original = host.files();
        host.inside(COPY, &work).succeeds();
        let tree = PathBuf::from(host.newest("tree"));
        host.outside(&meanwhile);
        let (theirs, ours) = (host.files(), listing(&tree));
        host.run("changes apply --skip-conflicts").succeeds();
        let (merged, kept) = (host.files(), if tree.exists() { listing(&tree) } else { Listing::new() });
        let is_new =
            |(path, about): &(&PathBuf, &String)| original.get(*path) != Some(about) && !about.starts_with('4');
        for (path, about) in theirs.iter().filter(is_new) {
            prop_assert_eq!(merged.get(path), Some(about));
        }
        for (path, about) in ours.iter().filter(is_new) {
            prop_assert!([&merged, &kept].iter().any(|files| files.get(path) == Some(about)), "{path:?} is lost");
        }
        Ok(())
    });
    outcome.unwrap();
}

#[test]
fn conflict_stops_it_before_any_write() {
    let conflicts = [
        ("echo ours >a", "echo theirs >a"),
        ("echo ours >a", "touch -r a ../time; printf two >a; touch -r ../time a"),
        ("echo ours >a", "rm a"),
        ("echo ours >a", "chmod +x a"),
        ("rm a", "echo theirs >a"),
        ("echo ours >new", "echo theirs >new"),
        ("echo ours >d/new", "rm -r d"),
        ("rm -r d; echo ours >d", "echo theirs >d/new"),
        ("mv a b", "echo theirs >a"),
    ];
    for (ours, theirs) in conflicts {
        let host = Host::new().file("work/a", "one").file("work/d/x", "");
        host.inside(COPY, &format!("{ours}; touch other")).succeeds();
        host.outside(theirs);
        let before = host.files();
        host.run("changes apply").refuses("nothing was written, since the workspace changed too");
        assert_eq!(host.files(), before, "{ours} against {theirs}");
        host.run("changes apply --skip-conflicts").succeeds().says("the copy is kept");
        assert!(host.has("work/other") && host.copies().len() == 1);
    }
}

#[test]
fn host_edits_that_do_not_collide_are_no_conflict() {
    let host = Host::new().file("work/a", "one").file("work/b", "one").file("work/c", "").file("work/d/x", "");
    host.inside(COPY, "printf ours >a; printf same >b; rm -r d").succeeds();
    host.outside("cp a x; mv x a; printf same >b; printf theirs >c; printf theirs >d/new");
    host.run("changes apply").succeeds();
    assert_eq!(
        ["a", "b", "c", "d/new"].map(|name| host.read(&format!("work/{name}"))),
        ["ours", "same", "theirs", "theirs"]
    );
    assert!(!host.has("work/d/x") && host.copies().is_empty());
}

#[test]
fn no_link_is_followed_on_either_side() {
    let host = Host::new().file("outside/x", "kept").file("work/d/x", "").link("work/out", "../outside");
    host.inside(COPY, "rm out; mkdir out; echo ours >out/x; echo ours >d/x; ln -s ../outside/x copied").succeeds();
    host.outside("rm -r d; ln -s ../outside d");
    host.run("changes apply").refuses("d/x");
    host.run("changes apply --skip-conflicts").succeeds();
    assert_eq!([host.read("outside/x"), host.read("work/out/x")], ["kept", "ours\n"]);
    assert!(host.path("work/copied").is_symlink());
}

#[test]
fn files_that_the_host_runs_later_are_held_back() {
    let host = Host::new().file("work/.envrc", "old").repository();
    let script = "echo x >.envrc; echo x >.mcp.json; mkdir d; ln -s d .vscode; git init -q inner; touch plain
        echo x >.git/hooks/pre-commit; git config core.fsmonitor x; touch setid; chmod 6755 setid";
    host.inside(COPY, script).succeeds();
    host.run("changes diff --names").prints("M\t.envrc\t(held back)").prints("A\tplain\n");
    host.run("changes apply").succeeds().says("held back").says(".mcp.json").says("the copy is kept");
    assert!(host.has("work/plain") && host.read("work/.envrc") == "old");
    assert!(!host.read("work/.git/config").contains("fsmonitor"));
    for name in [".mcp.json", ".vscode", "inner/.git", ".git/hooks/pre-commit"] {
        assert!(!host.has(&format!("work/{name}")), "{name}");
    }
    host.outside("stat -c %a setid").prints_exactly("755\n");

    host.inside(&format!("{COPY} --allow-write .envrc"), "printf new >.envrc").succeeds();
    host.run("changes apply").succeeds();
    assert_eq!(host.read("work/.envrc"), "new");
}

#[test]
fn read_only_directories_are_filled_and_stay_read_only() {
    let host = Host::new().file("work/d/x", "old").file("work/gone/x", "");
    host.outside("chmod 555 d gone");
    host.inside(COPY, "echo new >d/x; mkdir e; touch e/y; chmod 500 e; chmod +w gone; rm -r gone").succeeds();
    host.run("changes apply").succeeds();
    host.outside("stat -c %a d e; cat d/x; ls -A . d e; chmod +w d e")
        .prints_exactly("555\n500\nnew\n.:\nd\ne\n\nd:\nx\n\ne:\ny\n");
}

#[test]
fn edited_file_keeps_its_extended_attributes() {
    let host = Host::new().file("work/a", "old");
    xattr::set(host.path("work/a"), "user.tag", b"mine").unwrap();
    host.inside(COPY, "echo new >a").succeeds();
    host.run("changes apply").succeeds();
    assert_eq!(host.read("work/a"), "new\n");
    assert_eq!(xattr::get(host.path("work/a"), "user.tag").unwrap().unwrap(), b"mine");
}

#[test]
fn of_two_applies_at_once_the_second_meets_a_conflict() {
    let host = Host::new().file("work/a", "old");
    let ids = ["one", "two"].map(|text| {
        host.inside(COPY, &format!("printf {text} >a")).succeeds();
        host.newest("id")
    });
    let runs = ids.map(|id| host.spawn(&format!("changes apply {id}"))).map(|running| running.wait());
    let winner = usize::from(host.read("work/a") == "two");
    runs[winner].succeeds();
    runs[1 - winner].exits(125);
    assert_eq!(host.copies().len(), 1);
}

#[test]
fn workspace_that_is_gone_leaves_the_copy() {
    let host = Host::new().dir("case");
    host.inside(&format!("{COPY} --workspace ../case"), "touch a").succeeds();
    host.outside("rmdir ../case");
    host.run(&format!("changes apply {}", host.newest("id"))).refuses(&host.newest("tree"));
}

#[test]
fn mode_that_the_host_gave_a_directory_is_a_conflict() {
    let host = Host::new().dir("work/d");
    host.shell("chmod 755 d; $SR --workspace-mode copy -- chmod 775 d; chmod 700 d").succeeds();
    host.run("changes apply").refuses("changed too");
    host.shell("stat -c %a d").prints_exactly("700\n");
}

#[test]
fn an_undo_brings_back_all_that_was_replaced_or_removed() {
    let host = mixed_workspace().file("work/.gitignore", "data/\nlarge\n").repository();
    let host = host.file("work/notes", "mine").file("work/data/deep/a", "a").file("work/data/b", "b");
    let host = host.file("work/data/kept", "kept").file("work/large", vec![1; 2 << 20]).file("work/key", "key");
    let before = host.files();
    let script = format!("{MIXED_CHANGES}; rm -r notes large data/deep; echo new >data/b");
    for flags in [COPY, HEAD] {
        host.inside(&format!("{flags} --deny-read key"), &script).succeeds();
        host.run("changes apply").succeeds().says("to take this back: sandbox-run undo");
        assert!(!host.has("work/notes") && !host.has("work/data/deep"));
        host.run("undo").succeeds();
        assert!(host.files() == before, "{flags}");
    }
}

#[test]
fn an_undo_removes_the_ignored_files_that_were_added_and_no_others() {
    let host = Host::new().file("work/.gitignore", "data/\nmodules/\n").repository();
    let host = host.file("work/data/old", "old").file("work/data/gone", "gone");
    host.inside(COPY, "mkdir -p modules/deep; touch modules/deep/a data/new; rm data/gone").succeeds();
    host.run("changes apply").succeeds();
    host.write("work/data/mine", "mine");
    let (before, after) =
        ("data data/gone data/mine data/old", "data data/mine data/new data/old modules modules/deep modules/deep/a");
    for expected in [before, after, before] {
        host.outside("$SR -q undo; find * | LC_ALL=C sort | tr '\\n' ' '").prints_exactly(&format!("{expected} "));
    }
}

#[test]
fn nothing_is_written_if_the_snapshot_fails() {
    let host = Host::new().file("work/notes", "mine");
    host.inside(COPY, "rm notes").succeeds();
    host.write(format!("{COPIES}/../snapshots"), "in the way");
    host.run("changes apply").refuses("--no-snapshot");
    assert!(host.has("work/notes"));
    host.run("changes apply --no-snapshot").succeeds().never_prints("undo");
    assert!(!host.has("work/notes"));
}
