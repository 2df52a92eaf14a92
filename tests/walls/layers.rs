//! If any one layer cannot be put up, the command never runs.

use libc::c_long;

use super::landlock_abi;
use crate::support::{Host, failing_calls};

#[test]
fn a_failing_layer_means_125_and_no_command() {
    let calls: [(&str, c_long); 14] = [
        ("mount", libc::SYS_mount),
        ("open_tree", libc::SYS_open_tree),
        ("move_mount", libc::SYS_move_mount),
        ("mount_setattr", libc::SYS_mount_setattr),
        ("pivot_root", libc::SYS_pivot_root),
        ("umount2", libc::SYS_umount2),
        ("unshare", libc::SYS_unshare),
        ("capset", libc::SYS_capset),
        ("prctl", libc::SYS_prctl),
        ("close_range", libc::SYS_close_range),
        ("landlock_create_ruleset", libc::SYS_landlock_create_ruleset),
        ("landlock_add_rule", libc::SYS_landlock_add_rule),
        ("landlock_restrict_self", libc::SYS_landlock_restrict_self),
        ("seccomp", libc::SYS_seccomp),
    ];
    let host = Host::new();
    for (name, call) in calls {
        for errno in [libc::EPERM, libc::ENOSYS] {
            failing_calls(&[call], errno, || host.run("--report ../report.json -- touch ran")).refuses("");
            assert!(!host.has("work/ran") && host.read("report.json").contains("not-started"), "{name}");
        }
    }
    failing_calls(&[libc::SYS_acct], libc::EPERM, || host.run("-- touch ran")).succeeds();
}

#[test]
fn the_kernel_has_the_expected_landlock_abi() {
    let expected = std::env::var("SANDBOX_RUN_EXPECTED_ABI").ok().map(|abi| abi.parse().unwrap());
    let abi = landlock_abi();
    assert!(expected.map_or(abi >= 2, |expected: u64| abi == expected), "the ABI is {abi}");
}

/// A descriptor of a file that is open for writing leads past the mounts, so only Landlock keeps it from being read.
#[test]
fn landlock_holds_where_the_mounts_cannot() {
    let host = Host::new().file("log", crate::support::CANARY);
    super::assert_hidden(&host, "--engine mounts --keep-fd 7", "--keep-fd 7", "cat /proc/self/fd/7 7>>../log");
}
