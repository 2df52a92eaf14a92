//! `prune`.

use super::Live;
use crate::support::{Host, Scripts};

#[test]
fn it_removes_what_is_old_or_orphaned_and_nothing_in_use() {
    let host = Host::new().file("work/file", "text").dir("gone").dir("busy");
    host.outside(
        "$SR --agent claude -- true; $SR --role named -- true; (cd ../gone; $SR --agent claude --no-snapshot -- true); rmdir ../gone",
    );
    let busy = Live::start(&host, "--workspace ../busy --snapshot");
    let state = "cd ~/.local/state/sandbox-run; find . -type f | sort";
    let before = host.outside(state).stdout.clone();
    host.run("prune --older-than 0 --dry-run")
        .prints("1 snapshot of")
        .prints("would free")
        .prints("KiB")
        .never_prints(&busy.id);
    assert_eq!(host.outside(state).stdout, before);

    host.run("prune").succeeds().prints("claude-code-gone").never_prints("snapshot").never_prints("log");
    host.run("roles list").prints("claude-code-work").prints("named").never_prints("gone");
    host.run("prune --older-than 0s").succeeds().prints("freed");
    host.run("undo --list --json").prints("\"snapshots\": []");
    host.run("logs").refuses("no run with events");
    busy.run("logs", "").prints("started");
    host.run("undo --list --workspace ../busy --json").prints("\"id\"");
    host.run("prune --older-than 0").says("nothing to remove");
}

#[test]
fn an_orphaned_roles_held_changes_stay() {
    let host = Host::new().file("gone/.vscode/tasks.json", "mine");
    host.outside("cd ../gone; $SR --agent claude -- sh -c 'echo theirs >.vscode/tasks.json'; mv ../gone ../moved");
    host.run("prune").succeeds().prints("claude-code-gone").says("kept 1 held change");
    host.run("guarded diff --workspace ../gone").prints("+theirs");
}
