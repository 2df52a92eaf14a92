//! Held changes last in the role, and `sandbox-run guarded` deals with them.

use super::Scripts;
use crate::support::Host;

const CHANGE: &str = "printf '#!/bin/sh\\necho hooked\\n' >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit
    git remote add fork ../fork; echo new >.envrc; rm .vscode/tasks.json";
const LOOK: &str = "git commit -q --allow-empty -m next 2>&1; git remote; cat .envrc; ls .vscode";
const BEFORE: &str = "old\ntasks.json\n";
const AFTER: &str = "hooked\nfork\nnew\n";

fn project() -> Host {
    Host::new().file("work/.envrc", "old\n").file("work/.vscode/tasks.json", "").repository()
}

#[test]
fn a_role_sees_its_own_changes_again_and_is_told_once() {
    let host = project();
    let first = host.inside("--role a --report ../report.json", CHANGE);
    assert_eq!(first.succeeds().says("sandbox-run guarded").stderr.lines().count(), 1);
    assert_eq!(host.outside("cat ../report.json").json()["held"].as_array().unwrap().len(), 4);
    host.outside("git config core.editor vi");
    host.inside("--role a", &format!("{LOOK}; git config pull.ff only"))
        .succeeds()
        .prints_exactly(AFTER)
        .says_nothing();
    host.inside("--role b", LOOK).prints_exactly(BEFORE);
    host.inside("", LOOK).prints_exactly(BEFORE);
    host.outside(LOOK).prints_exactly(BEFORE);
    assert_eq!(host.run("guarded list").stdout.lines().count(), 4);

    host.inside("--role a", "git checkout -q .; git remote remove fork; rm .git/hooks/pre-commit")
        .succeeds()
        .says_nothing();
    host.run("guarded list").prints_exactly("");
}

#[test]
fn a_file_in_a_directory_that_the_command_made_lasts_too() {
    for wait in ["", "sleep 1"] {
        let host = Host::new().repository();
        let script =
            format!("mkdir .claude; echo allow >.claude/settings.local.json; {wait}\ncat .claude/settings.local.json");
        host.inside("--role a", &script).succeeds().prints_exactly("allow\n").says("quarantined");
        assert!(!host.has("work/.claude/settings.local.json"));
        host.inside("--role a", "cat .claude/settings.local.json").prints_exactly("allow\n").says_nothing();
        host.run("guarded accept").succeeds();
        host.outside("ls .claude; cat .claude/*").prints_exactly("settings.local.json\nallow\n");
    }
}

#[test]
fn list_diff_accept_and_discard() {
    for flags in ["", "--role a"] {
        let host = project();
        host.inside(flags, CHANGE).succeeds();
        host.run("guarded list").prints("M\t.envrc").prints("A\t.git/hooks/pre-commit").prints("D\t.vscode/tasks.json");
        host.run("guarded diff").prints("-old\n+new\n").prints("+[remote \"fork\"]").prints("mode 755");
        host.outside("git config core.editor vi");
        host.run("guarded accept .git").succeeds();
        host.outside(&format!("{LOOK}; git config core.editor")).prints_exactly(&format!("hooked\nfork\n{BEFORE}vi\n"));
        host.run("guarded accept nothing").refuses("no change to");
        host.shell("cd .vscode; $SR guarded discard ../.envrc").succeeds();
        host.run("guarded accept").succeeds();
        host.inside(flags, LOOK).prints_exactly("hooked\nfork\nold\n").says_nothing();
        host.run("guarded list").prints_exactly("");
    }
}

#[test]
fn an_accepted_version_is_the_users_from_then_on() {
    let host = project();
    host.inside("", "git switch -q -c f; echo new >.vscode/tasks.json; git commit -qam f").says("held");
    host.run("guarded accept").succeeds();
    host.inside("", "git switch -q main").succeeds().says_nothing();
    host.inside("", "git switch -q f").succeeds().says_nothing();
    host.outside("git status -s").prints_exactly("");
}

#[test]
fn one_runs_change_never_replaces_anothers() {
    let host = project();
    host.inside("", "echo one >.envrc").succeeds();
    host.inside("--role a", "echo two >.envrc").succeeds();
    host.run("guarded diff").prints("+one").prints("+two");
    host.run("guarded accept").refuses("several runs");
    host.run("guarded accept --role a").succeeds();
    assert_eq!(host.read("work/.envrc"), "two\n");
}

#[test]
fn a_roles_change_stays_held_if_a_later_run_could_not_see_it() {
    for flags in ["--nested --uid 1000", "--engine landlock", "--trace"] {
        let host = project();
        host.inside("--role a", "echo first >>.envrc").succeeds();
        host.inside(&format!("--role a {flags}"), "cat .envrc; echo second >>.envrc").prints_exactly("old\n");
        host.run("guarded diff").prints("+first").prints("+second");
    }
}

#[test]
fn one_of_two_changes_to_a_file_is_chosen_by_its_id() {
    let host = project();
    host.inside("", "echo one >.envrc").succeeds();
    host.inside("", "echo two >.envrc").succeeds();
    let list = host.run("guarded list").stdout.clone();
    let ids = Vec::from_iter(list.lines().filter_map(|row| row.rsplit('\t').next()));
    host.run("guarded accept").refuses(&format!("--id {} or --id {}", ids[0], ids[1]));
    host.run("guarded discard --id nonsense").refuses("no change with the ID");
    let shows_two = |id: &&str| host.run(&format!("guarded diff --id {id}")).stdout.contains("+two");
    let (two, one): (Vec<&str>, Vec<&str>) = ids.into_iter().partition(shows_two);
    host.run(&format!("guarded accept --id {}", two[0])).succeeds();
    assert_eq!(host.read("work/.envrc"), "two\n");
    host.run("guarded list").prints(one[0]).never_prints(two[0]);
}

#[test]
fn a_diff_cannot_steer_the_terminal_and_another_workspace_has_none() {
    let host = project();
    host.inside("--state-dir ../state", r"printf 'evil\r\033[2Kfine\n' >.envrc").says("--state-dir");
    host.run("guarded diff --state-dir ../state").prints(r"+evil\r\u{1b}[2Kfine");
    host.cwd("other").run("guarded list --state-dir ../state").succeeds().prints_exactly("");
}

#[test]
fn a_change_in_a_newer_format_is_named_and_left() {
    let host = project().file("home/.local/state/sandbox-run/held/a.json", r#"{"version": 2}"#);
    host.run("guarded discard").succeeds().says("a.json").says("not in format 1");
    assert!(host.has("home/.local/state/sandbox-run/held/a.json"));
}

#[test]
fn no_more_is_held_than_init_has_room_for() {
    let host = Host::new().repository();
    host.inside("", "cd .git/hooks; seq 4100 | xargs touch").succeeds().says("too many changes are held");
    host.outside("ls .git/hooks | grep -cv sample || true; ls ~/.local/state/sandbox-run/held | wc -l")
        .prints_exactly("0\n4096\n");
}
