//! Real restrictions on user namespaces. These run as root, and start the binary as another user.

use super::guest;
use crate::support::{Host, Run};

const BINARY: &str = "$ROOT/'odd * place'/sandbox-run";
const AS_USER: &str = "setpriv --reuid 1000 --regid 1000 --clear-groups";

fn host() -> Host {
    let host = guest().dir("odd * place").dir("odd other place");
    host.shell(&format!("ln \"$SR\" {BINARY} && ln \"$SR\" ../odd\\ other*/ && chown 1000 .. . ../home")).succeeds();
    host
}

fn as_user(host: &Host, command: &str) -> Run {
    host.shell(&format!("{AS_USER} {command}"))
}

#[test]
#[ignore = "second tier: needs a guest"]
fn debians_sysctl_is_named_and_its_fix_works() {
    let host = host();
    host.shell("/sbin/sysctl -w kernel.unprivileged_userns_clone=0").succeeds();
    let (default, landlock) = (as_user(&host, "$SR -- true"), as_user(&host, "$SR --engine auto -- true"));
    let fix = "sysctl -w kernel.unprivileged_userns_clone=1";
    host.shell(&format!("/sbin/{fix}")).succeeds();
    default.refuses("the sysctl kernel.unprivileged_userns_clone is 0").says(fix);
    landlock.succeeds();
    as_user(&host, "$SR -- true").succeeds();
}

/// Loads what `source` prints into the kernel.
fn load_profile(host: &Host, source: &str) {
    host.shell(&format!("PATH=$PATH:/usr/sbin; {source} | chroot /guest/apparmor apparmor_parser -rK")).succeeds();
}

/// Confines every program in the test's directory to `rules`, and checks the refusal and the fix that it offers.
fn assert_our_profile_lifts(name: &str, rules: &str, launcher: &str, cause: &str) {
    let host = host();
    let rules = format!("file, network, signal, ptrace, unix, mount, umount, pivot_root, {rules}");
    let root = host.path("");
    host.write("work/others", format!("abi <abi/4.0>,\nprofile {name} {}** {{ {rules} }}\n", root.display()));
    let run = |command: &str| host.shell(&format!("{launcher} {AS_USER} {command}"));
    run(&format!("{BINARY} -- true")).succeeds();

    load_profile(&host, "cat others");
    run(&format!("{BINARY} -- true")).refuses(cause).says("--apparmor-profile");
    run(&format!("{BINARY} --engine auto -- true")).succeeds().says("only the landlock engine");

    load_profile(&host, &format!("{BINARY} doctor --apparmor-profile"));
    run("../odd\\ other*/sandbox-run -- true").refuses(cause);
    run(&format!("{BINARY} -- true")).succeeds();
}

#[test]
#[ignore = "second tier: needs a guest"]
fn apparmor_is_named_and_our_profile_lifts_it_for_this_binary_alone() {
    assert_our_profile_lifts("others", "capability,", "", "the AppArmor profile others");
}

// Ubuntu lets a program make a user namespace, and then denies it every capability there. Debian's kernels lack the
// sysctl that does so, so a profile of the same name and effect stands in, and the binary alone sees a made-up sysctl.
#[test]
#[ignore = "second tier: needs a guest"]
fn apparmor_as_ubuntu_has_it_is_named_too() {
    // With a whole `/proc` somewhere else, the cover does not count as a mask.
    let launcher = "unshare --mount sh -ec 'mount --mkdir -t proc proc /mnt; mount -t tmpfs none /proc/sys/kernel; \
                    echo 1 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns; exec \"$@\"' sh";
    assert_our_profile_lifts("unprivileged_userns", "userns, deny capability,", launcher, "AppArmor restricts them");
}
