//! Tells apart the reasons why a host refuses a sandbox, and knows the fix for each.
//!
//! The run is refused already, so a sign that cannot be read only makes the message less exact.

use std::path::Path;

use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};

use super::mounts;
use crate::error::{Error, ErrorKind};
use crate::sys;
use crate::text::{quoted, shown};

const WEAKER_ENGINE: &str = "or use --engine auto, which takes the strongest walls that this host allows";
const NAMESPACE_KINDS: [&str; 7] = ["user", "mnt", "pid", "ipc", "uts", "cgroup", "net"];

/// What the host shows of its reasons.
#[derive(Default)]
struct HostSymptoms {
    in_our_sandbox: bool,
    no_kernel_support: bool,
    /// A sysctl that is 0, and a value that would do.
    switched_off: Option<(String, u32)>,
    seccomp_refuses: bool,
    /// Ubuntu's restriction on programs that have no profile.
    apparmor_restricts: bool,
    /// The profile that confines this process.
    apparmor_profile: Option<String>,
}

/// Why creating a user namespace, mapping its ids or making the first mount in it failed with `errno`.
pub fn namespaces_refused(errno: Errno) -> Error {
    HostSymptoms::read(errno).explain(errno).of_kind(ErrorKind::NamespacesRefused)
}

impl HostSymptoms {
    fn read(errno: Errno) -> Self {
        let sysctl = |name: &str| line(&format!("/proc/sys/{}", name.replace('.', "/")));
        let switches: Vec<_> = match errno {
            Errno::ENOSPC => NAMESPACE_KINDS.map(|kind| (format!("user.max_{kind}_namespaces"), 15_000)).into(),
            _ => vec![("kernel.unprivileged_userns_clone".into(), 1)],
        };
        let enforced = |label: String| label.strip_suffix(" (enforce)").map(shown);
        Self {
            in_our_sandbox: std::env::var_os("SANDBOX_RUN").is_some(),
            no_kernel_support: Path::new("/proc/self/ns/mnt").exists() && !Path::new("/proc/self/ns/user").exists(),
            switched_off: switches.into_iter().find(|(name, _)| sysctl(name).is_some_and(|value| value == "0")),
            // The kernel rejects the second flag before it asks for any right, so another answer is a filter's.
            seccomp_refuses: has_seccomp_filter()
                && unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_PTRACE) != Err(Errno::EINVAL),
            apparmor_restricts: sysctl("kernel.apparmor_restrict_unprivileged_userns").is_some_and(|on| on == "1"),
            apparmor_profile: line("/proc/self/attr/apparmor/current").and_then(enforced),
        }
    }

    fn explain(self, errno: Errno) -> Error {
        let binary = std::env::current_exe().map_or_else(|_| "sandbox-run".into(), quoted);
        let install_profile = format!(
            "allow them for this binary alone:\n    {binary} doctor --apparmor-profile | sudo tee \
             /etc/apparmor.d/sandbox-run\n    sudo apparmor_parser -r /etc/apparmor.d/sandbox-run"
        );
        let denied = matches!(errno, Errno::EPERM | Errno::EACCES);
        // Ubuntu moves a restricted program to this profile once it has made the namespace.
        let profile = self.apparmor_profile.as_deref().filter(|profile| !profile.ends_with("unprivileged_userns"));
        let (cause, fix): (String, String) = match &self.switched_off {
            _ if self.no_kernel_support => {
                ("this kernel was built without them".into(), "boot a kernel with CONFIG_USER_NS=y".into())
            }
            Some((name, value)) => (
                format!("the sysctl {name} is 0"),
                format!("run `sudo sysctl -w {name}={value}`, and keep it in a file in /etc/sysctl.d"),
            ),
            None if self.seccomp_refuses && self.in_our_sandbox => {
                ("this is already a sandbox-run sandbox".into(), "start the outer one with --nested".into())
            }
            None if self.seccomp_refuses => (
                "a seccomp filter blocks them, as a container's default profile does".into(),
                "for Docker, add --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt \
                 systempaths=unconfined; for Kubernetes, set hostUsers: false and an Unconfined seccompProfile; in a \
                 systemd unit, drop RestrictNamespaces= and SystemCallFilter="
                    .into(),
            ),
            None if denied && profile.is_some() => (
                format!("the AppArmor profile {} forbids them", profile.unwrap_or_default()),
                format!("for Docker, add --security-opt apparmor=unconfined; elsewhere, {install_profile}"),
            ),
            None if denied && self.apparmor_restricts => (
                "AppArmor restricts them to programs that have a profile".into(),
                format!("{install_profile}\n  an unconfined container has none either: it needs one on its node"),
            ),
            None if errno == Errno::ENOSPC => (
                "too many exist, or they are nested too deeply".into(),
                "raise the sysctls user.max_*_namespaces, on the host if this is a container".into(),
            ),
            None if denied => (
                format!("{}, as in a chroot or under a security module's rule", errno.desc()),
                "run outside the chroot, or look for a denial in the kernel's log".into(),
            ),
            None => return Error::new(format!("cannot use namespaces: {}", errno.desc())),
        };
        Error::new(format!("cannot use namespaces: {cause}")).help(format!("{fix}\n  {WEAKER_ENGINE}"))
    }
}

/// Why mounting a fresh `/proc` failed with `errno`.
pub fn proc_refused(errno: Errno) -> Error {
    // The kernel keeps these directories empty, so a mount on one hides nothing.
    let harmless = ["/proc", "/proc/sys/fs/binfmt_misc", "/proc/fs/nfsd"].map(Path::new);
    let mut points = mounts::read().unwrap_or_default().into_iter().map(|mount| mount.point);
    let cause = match points.find(|point| point.starts_with("/proc") && !harmless.contains(&point.as_path())) {
        Some(point) => format!("this one is masked, as in a container: a mount covers {}", shown(point)),
        None if errno == Errno::EPERM => "this one is masked, as in a container".into(),
        None => return namespaces_refused(errno),
    };
    Error::new(format!("cannot mount a fresh /proc: {cause}")).of_kind(ErrorKind::NamespacesRefused).help(format!(
        "for Docker, add --security-opt systempaths=unconfined; for Podman, --security-opt unmask=ALL; for Kubernetes, \
         set procMount: Unmasked, which needs hostUsers: false; in a systemd unit, drop ProtectKernelTunables=, ProtectKernelLogs= and ProtectHostname=\n  {WEAKER_ENGINE}"
    ))
}

/// Why Landlock cannot be used, given its ABI version or the error from asking for it.
pub fn landlock_refused(abi: Result<u32, Errno>) -> Error {
    let (cause, fix) = match abi {
        Ok(abi) => (format!("this kernel has ABI {abi}, and 2 is needed"), "upgrade to Linux 5.19 or newer"),
        Err(Errno::EOPNOTSUPP) => {
            ("it was switched off at boot".into(), "add landlock to lsm= on the kernel's command line")
        }
        Err(_) if has_seccomp_filter() => (
            "this kernel lacks it, or a container's seccomp profile hides it".into(),
            "allow the three landlock_* system calls, on Linux 5.19 or newer",
        ),
        Err(_) => ("this kernel lacks it".into(), "boot Linux 5.19 or newer, with CONFIG_SECURITY_LANDLOCK=y"),
    };
    Error::new(format!("cannot use Landlock: {cause}")).help(format!(
        "{fix}\n  or use --engine auto, which then has namespaces and seccomp alone, as --engine mounts does"
    ))
}

/// Why the supervisor could not make the command's system calls for it. Unset if it can.
pub fn no_mediation() -> Option<&'static str> {
    if line("/proc/sys/kernel/yama/ptrace_scope").is_some_and(|scope| scope != "0" && scope != "1") {
        return Some("the sysctl kernel.yama.ptrace_scope is above 1");
    }
    (has_seccomp_filter() && !sys::trials::can_listen())
        .then_some("an outer sandbox or container already listens to system calls, or forbids that")
}

fn has_seccomp_filter() -> bool {
    line("/proc/self/status").is_some_and(|status| status.lines().any(|line| line == "Seccomp:\t2"))
}

fn line(file: &str) -> Option<String> {
    std::fs::read(file).ok().map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    // Only Ubuntu's kernels have this sysctl, so no guest can show it.
    #[test]
    fn ubuntus_restriction_gets_the_profile_as_its_fix() {
        for apparmor_profile in [None, Some("unprivileged_userns".into())] {
            let signs = HostSymptoms { apparmor_restricts: true, apparmor_profile, ..HostSymptoms::default() };
            let error = signs.explain(Errno::EPERM).to_string();
            assert!(error.contains("AppArmor restricts") && error.contains("doctor --apparmor-profile"), "{error}");
        }
    }

    #[test]
    fn a_container_on_such_a_host_is_not_told_to_install_a_profile() {
        let apparmor_profile = Some("docker-default".into());
        let signs = HostSymptoms {
            apparmor_restricts: true,
            apparmor_profile,
            seccomp_refuses: true,
            ..HostSymptoms::default()
        };
        let error = signs.explain(Errno::EPERM).to_string();
        assert!(error.contains("seccomp=unconfined") && !error.contains("--apparmor-profile"), "{error}");
    }
}
