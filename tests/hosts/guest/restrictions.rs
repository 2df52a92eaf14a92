//! Real restrictions on user namespaces. These run as root, and start the binary as another user.

use super::guest;
use crate::support::{Host, Run};

const BINARY: &str = "$ROOT/'odd * place'/sandbox-run";

fn host() -> Host {
    let host = guest().dir("odd * place").dir("odd other place");
    host.shell(&format!("ln \"$SR\" {BINARY} && ln \"$SR\" ../odd\\ other*/ && chown 1000 .. . ../home")).succeeds();
    host
}

fn as_user(host: &Host, command: &str) -> Run {
    host.shell(&format!("setpriv --reuid 1000 --regid 1000 --clear-groups {command}"))
}

#[test]
#[ignore = "needs a guest"]
fn debians_sysctl_is_named_and_its_fix_works() {
    let host = host();
    host.shell("/sbin/sysctl -w kernel.unprivileged_userns_clone=0").succeeds();
    let (default, landlock) = (as_user(&host, "$SR -- true"), as_user(&host, "$SR --engine landlock -- true"));
    let fix = "sysctl -w kernel.unprivileged_userns_clone=1";
    host.shell(&format!("/sbin/{fix}")).succeeds();
    default.refuses("the sysctl kernel.unprivileged_userns_clone is 0").says(fix);
    landlock.succeeds();
    as_user(&host, "$SR -- true").succeeds();
}

// Ubuntu's sysctl is not in Debian's kernels, so a profile on every program in the test's directory stands in for it.
#[test]
#[ignore = "needs a guest"]
fn apparmor_is_named_and_our_profile_lifts_it_for_this_binary_alone() {
    let host = host();
    let rules = "file, capability, network, signal, ptrace, unix, mount, umount, pivot_root,";
    let root = host.path("");
    host.write("work/others", format!("abi <abi/4.0>,\nprofile others {}** {{ {rules} }}\n", root.display()));
    let load = "| chroot /guest/apparmor apparmor_parser -rK";
    host.shell(&format!("PATH=$PATH:/usr/sbin; cat others {load}")).succeeds();
    as_user(&host, &format!("{BINARY} -- true")).refuses("the AppArmor profile others").says("--apparmor-profile");
    as_user(&host, &format!("{BINARY} --engine landlock -- true")).succeeds();

    host.shell(&format!("PATH=$PATH:/usr/sbin; {BINARY} doctor --apparmor-profile {load}")).succeeds();
    as_user(&host, &format!("{BINARY} -- true")).succeeds();
    as_user(&host, "../odd\\ other*/sandbox-run -- true").refuses("AppArmor");
}
