//! The gateway reads hostile bytes outside the sandbox, so it first gives up what it does not need.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use caps::{CapSet, Capability, CapsHashSet};
use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, Scope, make_bitflags, path_beneath_rules,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use crate::error::{Context, Result};

/// The resolver's settings and modules. Whole directories, because a rule on a file ends when the host replaces it.
const READABLE: [&str; 6] = ["/etc", "/lib", "/lib64", "/usr/lib", "/usr/lib64", "/nix/store"];
const RESOLVER_FILES: [&str; 3] = ["/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf"];
const RESOLVER_SOCKETS: [&str; 4] = ["/run/systemd/resolve", "/run/nscd", "/run/avahi-daemon", "/var/lib/sss/pipes"];

/// Root needs these to save a login that another user owns.
const FILE_CAPABILITIES: [Capability; 3] =
    [Capability::CAP_DAC_OVERRIDE, Capability::CAP_FOWNER, Capability::CAP_CHOWN];

#[rustfmt::skip]
const SYSCALLS: &[libc::c_long] = {
    use libc::*;
    &[
        // Connections.
        SYS_read, SYS_readv, SYS_write, SYS_writev, SYS_recvfrom, SYS_recvmsg, SYS_sendto, SYS_sendmsg, SYS_sendmmsg,
        SYS_splice, SYS_pipe2, SYS_accept4, SYS_bind, SYS_listen, SYS_connect, SYS_shutdown, SYS_close, SYS_fcntl,
        SYS_getsockname, SYS_getpeername, SYS_getsockopt, SYS_setsockopt,
        SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_eventfd2, SYS_ppoll,
        // Memory, threads and time.
        SYS_brk, SYS_mmap, SYS_mremap, SYS_munmap, SYS_mprotect, SYS_madvise, SYS_futex, SYS_sched_yield,
        SYS_sched_getaffinity, SYS_set_robust_list, SYS_rseq, SYS_sigaltstack, SYS_rt_sigprocmask, SYS_rt_sigreturn,
        SYS_restart_syscall, SYS_exit, SYS_exit_group, SYS_clock_gettime, SYS_gettimeofday, SYS_clock_nanosleep,
        SYS_nanosleep, SYS_getrandom, SYS_getpid, SYS_gettid, SYS_getuid, SYS_geteuid, SYS_getgid, SYS_getegid, SYS_uname,
        // Reading files.
        SYS_openat, SYS_fstat, SYS_newfstatat, SYS_statx, SYS_lseek, SYS_pread64, SYS_readlinkat, SYS_faccessat,
    ]
};

#[rustfmt::skip]
const LOGIN_SYSCALLS: &[libc::c_long] = {
    use libc::*;
    &[
        SYS_openat2, SYS_mkdirat, SYS_unlinkat, SYS_renameat2, SYS_flock, SYS_fsync, SYS_fdatasync, SYS_fchmod,
        SYS_fchown, SYS_ftruncate, SYS_utimensat, SYS_getdents64, SYS_getcwd,
        #[cfg(target_arch = "x86_64")] SYS_renameat,
        #[cfg(target_arch = "x86_64")] SYS_rename,
        #[cfg(target_arch = "x86_64")] SYS_mkdir,
        #[cfg(target_arch = "x86_64")] SYS_rmdir,
        #[cfg(target_arch = "x86_64")] SYS_unlink,
        // `renameat`, which the `libc` crate does not name there.
        #[cfg(target_arch = "aarch64")] 38,
    ]
};

/// Calls that newer architectures do without.
#[cfg(target_arch = "x86_64")]
const OLDER_SYSCALLS: &[libc::c_long] = &[
    libc::SYS_poll,
    libc::SYS_epoll_wait,
    libc::SYS_open,
    libc::SYS_stat,
    libc::SYS_lstat,
    libc::SYS_readlink,
    libc::SYS_access,
];
#[cfg(not(target_arch = "x86_64"))]
const OLDER_SYSCALLS: &[libc::c_long] = &[];

/// The threads that this one starts inherit all of it.
pub fn this_thread(roots: Option<&Path>, logins: &[PathBuf]) -> Result<()> {
    // Only the C library's resolver modules have a use for Unix sockets.
    let unix = (!crate::sys::net::pin_resolvers()).then_some(libc::AF_UNIX);
    let families: Vec<_> =
        [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].into_iter().chain(unix).map(|it| it as u64).collect();
    restrict_files(roots, logins).context("the gateway cannot restrict its own file access")?;
    drop_capabilities(!logins.is_empty()).context("the gateway cannot drop its capabilities")?;
    restrict_syscalls(!logins.is_empty(), &families).context("the gateway cannot filter its own system calls")
}

/// Takes what this kernel's Landlock has, which under `--engine mounts` may be nothing.
fn restrict_files(roots: Option<&Path>, logins: &[PathBuf]) -> Result<(), landlock::RulesetError> {
    let abi = ABI::V9;
    let linked = RESOLVER_FILES.iter().flat_map(std::fs::canonicalize).chain(roots.map(PathBuf::from));
    let linked = linked.map(|file| file.parent().filter(|dir| dir.parent().is_some()).unwrap_or(&file).to_owned());
    let saving = make_bitflags!(AccessFs::{ReadFile | ReadDir | WriteFile | Truncate | MakeReg | MakeDir | RemoveFile | RemoveDir});
    Ruleset::default()
        .handle_access(AccessFs::from_all(abi))?
        .scope(Scope::from_all(abi))?
        .create()?
        .add_rules(path_beneath_rules(READABLE.map(PathBuf::from).into_iter().chain(linked), AccessFs::ReadFile))?
        .add_rules(path_beneath_rules(RESOLVER_SOCKETS, AccessFs::ResolveUnix))?
        .add_rules(path_beneath_rules(logins, saving))?
        .restrict_self()
        .map(drop)
}

fn drop_capabilities(saves_logins: bool) -> Result<(), caps::errors::CapsError> {
    let mut kept: CapsHashSet = caps::read(None, CapSet::Effective)?;
    kept.retain(|capability| saves_logins && FILE_CAPABILITIES.contains(capability));
    caps::set(None, CapSet::Effective, &kept)?;
    caps::set(None, CapSet::Permitted, &kept)
}

/// Anything else fails with ENOSYS, which also turns the C library from `clone3` to `clone`.
fn restrict_syscalls(saves_logins: bool, families: &[u64]) -> Result<(), seccompiler::Error> {
    let plain = SYSCALLS.iter().chain(OLDER_SYSCALLS).chain(LOGIN_SYSCALLS.iter().filter(|_| saves_logins));
    let mut rules: BTreeMap<_, _> = plain.map(|&number| (number, Vec::new())).collect();
    let mut allow_if = |number, argument, operation: SeccompCmpOp, values: &[u64]| {
        let condition = |&value| SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operation.clone(), value);
        let any = values.iter().map(|value| SeccompRule::new(vec![condition(value)?])).collect::<Result<_, _>>();
        any.map(|any| drop(rules.insert(number, any)))
    };
    let thread = libc::CLONE_THREAD as u64;
    allow_if(libc::SYS_socket, 0, SeccompCmpOp::Eq, families)?;
    allow_if(libc::SYS_clone, 0, SeccompCmpOp::MaskedEq(thread), &[thread])?;
    allow_if(libc::SYS_ioctl, 1, SeccompCmpOp::Eq, &[libc::FIONBIO as _, libc::FIONREAD as _])?;
    allow_if(libc::SYS_prctl, 0, SeccompCmpOp::Eq, &[libc::PR_SET_NAME as u64])?;
    let denied = SeccompAction::Errno(libc::ENOSYS as u32);
    let filter = SeccompFilter::new(rules, denied, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    #[test]
    fn a_confined_thread_reaches_only_its_login_directory_and_starts_no_program() {
        let root = tempfile::tempdir().unwrap();
        let (login, other) = (root.path().join("login"), root.path().join("other"));
        fs::create_dir(&login).unwrap();
        fs::write(&other, "private").unwrap();
        let attempts = || {
            let saves =
                fs::write(login.join("new"), "").and_then(|()| fs::rename(login.join("new"), login.join("file")));
            let runs = Command::new("/bin/true").status();
            [saves.is_ok(), fs::read(&other).is_ok(), fs::write(&other, "x").is_ok(), runs.is_ok()]
        };
        assert_eq!(attempts(), [true; 4]);
        let confined = || {
            this_thread(None, std::slice::from_ref(&login)).unwrap();
            std::thread::scope(|scope| scope.spawn(attempts).join().unwrap())
        };
        assert_eq!(std::thread::scope(|scope| scope.spawn(confined).join().unwrap()), [true, false, false, false]);
    }
}
