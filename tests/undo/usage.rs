//! The flags, the list, and what a snapshot costs.

use super::*;

#[test]
fn an_agent_with_a_role_that_works_in_place_gets_a_snapshot() {
    let host = Host::new().file("off.json", r#"{"workspace": {"snapshot": false}}"#);
    for (flags, expected) in [
        ("", false),
        ("--role builder", false),
        ("--agent claude", true),
        ("--agent claude --role builder", true),
        ("--agent claude --ephemeral", false),
        ("--agent claude --workspace-mode copy", false),
        ("--agent claude --workspace-mode copy --allow-write .", false),
        ("--agent claude --policy review", false),
        ("--agent claude --policy review --allow-write ../off.json", false),
        ("--snapshot --policy eval", false),
        ("--snapshot --policy review", true),
        ("--agent claude --no-snapshot", false),
        ("--agent claude --policy ../off.json", false),
        ("--snapshot --policy ../off.json", true),
        ("--snapshot --no-snapshot", false),
        ("--no-snapshot --snapshot", true),
    ] {
        assert_eq!(host.run(&format!("explain --json {flags}")).succeeds().json()["snapshot"], expected, "{flags}");
    }
    assert!(!host.has(SNAPSHOTS));
}

#[test]
fn unpushed_commits_outlast_an_agent_that_removes_everything() {
    for engine in ["", "--engine landlock --network host"] {
        let host = lived_in();
        let before = files(&host, ".");
        host.inside(&format!("--agent claude {engine}"), "rm -rf .git * .env || true").succeeds();
        host.shell("git log").fails();
        host.run("undo").succeeds();
        assert_same(&files(&host, "."), &before, engine);
    }
}

#[test]
fn a_writable_part_of_a_read_only_or_copied_workspace_can_be_put_back() {
    for (flags, path) in [
        ("--policy review --allow-write docs", "docs/plan"),
        ("--policy review --mount docs:/docs:rw", "/docs/plan"),
        ("--workspace-mode copy --mount docs:/docs:rw", "/docs/plan"),
    ] {
        let host = Host::new().file("work/docs/plan", "mine");
        host.run(&format!("--agent claude {flags} -- rm {path}")).succeeds();
        assert!(!host.has("work/docs/plan"), "{flags}");
        host.run("undo").succeeds();
        assert_eq!(host.read("work/docs/plan"), "mine", "{flags}");
    }
}

#[test]
fn a_dry_run_names_the_paths_and_changes_nothing() {
    let host = lived_in();
    host.inside("--snapshot", "rm -r src/deep; echo x >>private; mkdir new; touch new/a; git branch -q extra")
        .succeeds();
    let after = files(&host, ". ../home");
    host.outside("cd src; $SR undo --dry-run").prints_exactly(
        "D\t.git/logs/refs/heads/extra\nD\t.git/refs/heads/extra\nD\tnew/a\nM\tprivate\nA\tsrc/deep/one\n",
    );
    assert_same(&files(&host, ". ../home"), &after, "a dry run");
}

#[test]
fn the_newest_ten_are_kept_and_any_can_be_named() {
    let host = Host::new();
    host.run("undo").refuses("there is no snapshot");
    host.outside("for n in $(seq 12); do echo version-$n >a; $SR --snapshot -- true $n; done");
    let ids = snapshots(&host);
    assert_eq!(ids.len(), 10);
    host.run("undo --list").succeeds().prints(&ids[9]).prints("true 3\n").never_prints("true 2\n");
    host.shell(&format!("grep -rx version-2 ../{SNAPSHOTS}")).exits(1);
    host.run("undo nonsense").refuses("has no snapshot `nonsense`");
    host.outside(&format!("cd ..; rm -r work; $SR undo {} --workspace work; cat work/a", &ids[9][..7]))
        .prints_exactly("version-3\n");
}

#[test]
fn runs_that_change_nothing_push_out_no_other_snapshot() {
    let host = Host::new().file("work/a", "a").repository();
    host.outside("echo staged >a; git add a; echo a >a; echo b >b; git add b");
    host.inside("--snapshot", "git reset -q").succeeds();
    let wanted = snapshots(&host).remove(0);
    // Each round gives the index new bytes.
    host.outside("for n in $(seq 11); do touch -d @$n a; $SR --snapshot -- git status -s; done");
    assert_eq!(snapshots(&host).len(), 10);
    host.outside(&format!("$SR undo {wanted}; git show :a")).prints_exactly("staged\n");
}

#[test]
fn an_undo_in_one_repository_does_not_reach_for_a_workspace_around_it() {
    let host = Host::new();
    host.inside("--snapshot", "git init -q project").succeeds();
    host.shell("cd project; $SR undo").refuses("there is no snapshot");
}

#[test]
fn an_undo_waits_for_no_run_and_disturbs_none() {
    let host = Host::new();
    let running = host.start_inside("--snapshot", "touch started; until test -e stop; do sleep 0.02; done");
    host.wait_for("work/started");
    host.run("undo").refuses("still working in");
    host.write("work/stop", "");
    running.wait().succeeds();
    host.outside("$SR undo; ls").prints_exactly("");
}

#[test]
fn another_format_is_refused_and_left_as_it_is() {
    let host = Host::new().file("work/a", "a");
    host.inside("--snapshot", "rm a").succeeds();
    host.outside(&format!(r#"sed -i 's/"version":1/"version":2/' ../{SNAPSHOTS}/*/catalog.json"#));
    let stored = files(&host, "../home");
    host.run("undo").refuses("have format 2");
    host.run("--snapshot -- true").refuses("have format 2");
    assert_same(&files(&host, "../home"), &stored, "another format");
}

#[test]
fn what_is_committed_takes_no_room_also_after_a_gc() {
    let host = with_large_pack();
    let kibibytes = || {
        let sizes = host.outside(&format!("du -sk . ../{SNAPSHOTS} | tail -1 | cut -f1"));
        sizes.stdout.trim().parse::<u32>().unwrap()
    };
    host.outside("for n in 1 2 3; do echo $n >>large; git commit -qam $n; done; git gc -q; git checkout -q HEAD~2");
    host.inside("--snapshot", "true").succeeds();
    assert!(kibibytes() < 300);
    let before = files(&host, ".");
    host.inside("--snapshot", "rm large").succeeds();
    host.run("undo").succeeds();
    assert_same(&files(&host, "."), &before, "a delta");
    host.outside(
        "git commit -q --allow-empty -m more; git gc -q; for n in $(seq 10); do $SR --snapshot -- touch $n; done",
    );
    assert!(kibibytes() < 300);
}

#[test]
fn after_an_undo_the_role_sees_the_guarded_files_that_it_removed() {
    let host = Host::new().file("work/.vscode/settings.json", "mine").repository();
    host.inside("--role r --snapshot", "rm -r .vscode; echo new >.git/hooks/pre-push").succeeds().says("held");
    host.run("undo").succeeds();
    host.inside("--role r", "cat .vscode/settings.json .git/hooks/pre-push").prints_exactly("minenew\n");
}

#[test]
fn an_undo_disturbs_no_run_below_or_above_its_workspace() {
    let host = Host::new().dir("work/project/part").dir("work/other").cwd("work/project");
    for (flags, is_refused) in [
        ("--workspace part", true),
        ("--workspace ..", true),
        ("--workspace ../other", false),
        ("--workspace part --workspace-mode copy", false),
        ("--workspace part --workspace-mode read", false),
    ] {
        host.inside("--snapshot", "touch new").succeeds();
        let script = format!("$SR --detach --timeout 10m --name a {flags}; trap '$SR stop a' EXIT; $SR undo");
        let undo = host.shell(&script);
        if is_refused {
            undo.refuses("is still working in")
        } else {
            undo.succeeds()
        };
    }
}

#[test]
fn the_commands_in_the_hints_work_where_they_are_given() {
    let (host, state) = (Host::new().file("work/.mcp.json", "{}"), "--state-dir ../state");
    host.inside(&format!("{state} --workspace-mode copy"), "echo new | tee file .mcp.json").succeeds();
    let host = host.cwd("other");
    let follow = |said: &str, start: &str| {
        let words = said.split_once(&format!("sandbox-run {start}")).unwrap().1.split(['`', '\n']).next().unwrap();
        host.run(&format!("{start}{words}")).succeeds().stderr.clone()
    };
    let applied = host.run(&format!("changes apply --workspace ../work {state}")).succeeds().stderr.clone();
    let undone = follow(&applied, "undo");
    assert!(!host.has("work/file"));
    follow(&undone, "undo");
    assert!(host.has("work/file"));
    follow(&applied, "changes discard");
    host.run("guarded accept").succeeds().says("no change is held");
}
