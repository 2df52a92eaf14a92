//! What this host lets a process do. Each is tried where it leaves no trace, and once.

use std::ptr::null;
use std::sync::OnceLock;

use nix::unistd::Pid;

use super::process::{exit, wait};

#[derive(Clone, Copy, PartialEq)]
pub enum Namespaces {
    Refused,
    /// The kernel mounts no fresh `/proc` where parts of the old one are covered.
    WithoutProc,
    All,
}

pub fn namespaces() -> Namespaces {
    static FOUND: OnceLock<Namespaces> = OnceLock::new();
    *FOUND.get_or_init(|| match try_namespaces() {
        Some(0) => Namespaces::All,
        Some(1) => Namespaces::WithoutProc,
        _ => Namespaces::Refused,
    })
}

fn try_namespaces() -> Option<i32> {
    use libc::{CLONE_NEWIPC, CLONE_NEWNET, CLONE_NEWNS, CLONE_NEWPID, CLONE_NEWUSER, CLONE_NEWUTS};
    // With no signal at its end, a caller that ignores SIGCHLD cannot lose us its status.
    let flags = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWNET;
    // SAFETY: with no stack given, the child goes on in a copy of our memory. It makes system calls on constants and
    // exits, so it needs no lock that another thread may have held.
    let child = unsafe {
        let child = libc::syscall(libc::SYS_clone, flags, 0usize, 0usize, 0usize, 0usize);
        if child == 0 {
            let (root, proc, harmless) = (c"/".as_ptr(), c"proc".as_ptr(), libc::MS_NOSUID | libc::MS_NODEV);
            if libc::mount(null(), root, null(), libc::MS_REC | libc::MS_PRIVATE, null()) != 0 {
                exit(2);
            }
            let flags = harmless | libc::MS_NOEXEC | libc::MS_RDONLY;
            exit(u8::from(libc::mount(proc, c"/proc".as_ptr(), proc, flags, null()) != 0));
        }
        child
    };
    let child = (child > 0).then(|| Pid::from_raw(child as i32))?;
    wait(Some(child), libc::__WALL).ok()??.1.code()
}

/// Whether a process can have a seccomp listener. It cannot if an outer filter has one.
pub fn can_listen() -> bool {
    static FOUND: OnceLock<bool> = OnceLock::new();
    // Both last only as long as the thread.
    let attempt = || nix::sys::prctl::set_no_new_privs().and_then(|()| super::notify::listen_to(&[])).is_ok();
    *FOUND.get_or_init(|| std::thread::Builder::new().spawn(attempt).is_ok_and(|it| it.join().unwrap_or(false)))
}
