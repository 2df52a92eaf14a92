//! Full disks, and kills half-way.

use libc::c_long;

use super::*;
use crate::support::{Fault, RENAMES};

const WRECK: &str = "rm -r src link .git/refs/heads/topic; echo x >src; mkdir -p link/new; echo y >link/new/y
    git add -A; chmod a-w locked";

/// Strikes an undo at each of its `calls` in turn. Undone again, it must give the state before it.
fn undo_survives(calls: &[c_long], fault: Fault) {
    let host = lived_in();
    let before = files(&host, ".");
    host.inside("--snapshot", WRECK).succeeds();
    let (after, mut half_done) = (files(&host, "."), 0);
    for nth in 1.. {
        let struck = host.run_with_fault(calls, fault, nth, "undo");
        if !struck.was_refused() && struck.code != 137 {
            struck.succeeds();
            break;
        }
        let now = files(&host, ".");
        half_done += usize::from(now != before && now != after);
        // It may have been struck while it cleared up, with all done.
        if now != before || host.run("undo --dry-run").succeeds().stdout.is_empty() {
            host.run("undo").succeeds();
        }
        assert_same(&files(&host, "."), &before, &format!("after call {nth}"));
        host.run("undo").succeeds();
        assert_same(&files(&host, "."), &after, &format!("taken back after call {nth}"));
    }
    assert!(half_done > 0);
}

#[test]
fn an_undo_killed_at_any_rename_can_be_run_again() {
    undo_survives(RENAMES, Fault::Kill);
}

#[test]
fn an_undo_killed_at_any_removal_can_be_run_again() {
    undo_survives(&[libc::SYS_unlinkat], Fault::Kill);
}

#[test]
fn an_undo_with_no_room_for_any_one_file_can_be_run_again() {
    undo_survives(RENAMES, Fault::Error(libc::ENOSPC));
}

#[test]
fn a_snapshot_killed_half_way_leaves_the_earlier_ones_and_no_litter() {
    let host = Host::new().file("work/a", "first");
    host.inside("--snapshot", "echo second >a; echo third >b").succeeds();
    host.run_with_fault(RENAMES, Fault::Kill, 2, "--snapshot -- true").exits(137);
    host.run("undo").succeeds();
    host.outside(&format!("cat *; find ../{SNAPSHOTS} -name 'new-*'")).prints_exactly("first");
}

#[test]
fn an_undo_into_a_full_workspace_can_be_run_again() {
    let script = "mkdir ../small/work; cd ../small/work; head -c 600K /dev/urandom >large; sum=$(cksum large)
        $SR --snapshot -- sh -c 'rm large; echo new >new'; head -c 700K /dev/zero >../ballast
        $SR undo || ls -A; rm ../ballast; $SR undo; test \"$sum\" = \"$(cksum large)\"; ls -A; $SR undo; ls -A";
    Host::new()
        .dir("small")
        .with_mounts("mount -t tmpfs -o size=1M small ../small", script)
        .succeeds()
        .refuses_in_script("No space left on device")
        .prints_exactly("large\nnew\n");
}

#[test]
fn a_full_state_directory_changes_nothing() {
    let script = "echo old >a; $SR --snapshot --state-dir ../small -- sh -c 'rm a; head -c 2M /dev/urandom >large'
        $SR undo --state-dir ../small || ls; $SR --snapshot --state-dir ../small -- echo ran || echo $?
        $SR --agent claude --state-dir ../small -- echo agent; rm large; $SR undo --state-dir ../small; cat a";
    Host::new()
        .dir("small")
        .with_mounts("mount -t tmpfs -o size=1M small ../small", script)
        .succeeds()
        .refuses_in_script("nothing was changed")
        .says("add --no-snapshot")
        .says("this run cannot be undone")
        .prints_exactly("large\n125\nagent\nold\n");
}
