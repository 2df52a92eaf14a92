//! Full disks, and kills half-way.

use libc::c_long;

use super::*;
use crate::support::RENAMES;

/// Strikes an `apply` at each of its `calls` in turn.
fn apply_survives(calls: &[c_long], fault: Fault) {
    let direct = mixed_workspace();
    let before = direct.files();
    direct.outside(MIXED_CHANGES);
    let (after, mut half_done) = (direct.files(), 0);
    for nth in 1.. {
        let host = mixed_workspace();
        host.inside(COPY, MIXED_CHANGES).succeeds();
        let struck = host.run_with_fault(calls, fault, nth, "changes apply --no-snapshot");
        let now = host.files();
        if host.copies().is_empty() {
            assert_eq!(now, after);
            break;
        }
        struck.exits(if matches!(fault, Fault::Kill) { 137 } else { 125 });
        half_done += usize::from(now != before && now != after);
        for (path, about) in now.iter().filter(|(path, _)| !path.to_string_lossy().contains(".sandbox-run-")) {
            assert!([&before, &after].iter().any(|files| files.get(path) == Some(about)), "{path:?} is torn");
        }
        host.run("changes apply --no-snapshot").succeeds();
        assert_eq!(host.files(), after, "after call {nth}");
    }
    assert!(half_done > 0);
}

#[test]
fn apply_killed_at_any_rename_can_be_run_again() {
    apply_survives(RENAMES, Fault::Kill);
}

#[test]
fn apply_killed_at_any_removal_can_be_run_again() {
    apply_survives(&[libc::SYS_unlinkat], Fault::Kill);
}

#[test]
fn apply_killed_at_any_change_of_mode_can_be_run_again() {
    apply_survives(&[libc::SYS_fchmod], Fault::Kill);
}

#[test]
fn apply_with_no_room_for_a_directory_can_be_run_again() {
    apply_survives(&[libc::SYS_mkdirat], Fault::Error(libc::ENOSPC));
}

#[test]
fn discard_clears_up_after_a_killed_apply() {
    let host = mixed_workspace();
    let before = host.files();
    host.inside(COPY, MIXED_CHANGES).succeeds();
    host.run_with_fault(&[libc::SYS_fchmod], Fault::Kill, 2, "changes apply --no-snapshot").exits(137);
    assert_ne!(host.files(), before);
    host.run("changes discard").succeeds();
    assert_eq!(host.files(), before);
}

#[test]
fn half_made_copy_is_swept_away() {
    let host = mixed_workspace();
    host.run_with_fault(&[libc::SYS_utimensat], Fault::Kill, 2, &format!("{COPY} -- true")).exits(137);
    assert_ne!(listing(&host.path(COPIES)), Listing::new());
    host.inside(COPY, "true").succeeds();
    assert_eq!(listing(&host.path(COPIES)), Listing::new());
}

#[test]
fn full_workspace_is_left_unchanged() {
    let script = format!(
        "cd ../small; echo old >a; echo old >b; head -c 700K /dev/zero >ballast
        $SR {COPY} -- sh -c 'echo new >a; rm b; head -c 600K /dev/urandom >large'
        $SR changes apply || echo $?; ls -A; cat a
        rm ballast; $SR changes apply; ls -A; cat a; wc -c <large"
    );
    Host::new()
        .dir("small")
        .with_mounts("mount -t tmpfs -o size=1M small ../small", &script)
        .succeeds()
        .refuses_in_script("No space left on device")
        .says("the workspace is unchanged")
        .prints_exactly("125\na\nb\nballast\nold\na\nlarge\nnew\n614400\n");
}

#[test]
fn full_state_directory_stops_the_launch_and_is_emptied_again() {
    let host = Host::new().dir("small").file("work/large", vec![1; 2 << 20]);
    let script = format!("$SR {COPY} --state-dir ../small -- echo ran || echo $?; ls -A ../small/copies");
    host.with_mounts("mount -t tmpfs -o size=1M small ../small", &script)
        .prints_exactly("125\n")
        .refuses_in_script("make room");
}

#[test]
fn command_that_fills_the_disk_still_has_a_result() {
    let host = Host::new().dir("small").file("work/a", "old");
    let script = format!(
        "$SR {COPY} --state-dir ../small -- sh -c 'echo new >a; cat /dev/zero >large' || echo $?
        $SR changes diff --names --state-dir ../small; $SR changes apply --state-dir ../small || cat a
        rm ../small/copies/*/tree/large; $SR changes apply --state-dir ../small; cat a"
    );
    host.with_mounts("mount -t tmpfs -o size=1M small ../small", &script)
        .succeeds()
        .refuses_in_script("to make room")
        .prints_exactly("1\nM\ta\nA\tlarge\noldnew\n");
}
