//! The seccomp filter. Each call is made with arguments that can do nothing, and judged by its errno.

use libc::{ENOSYS, EPERM, c_long};

use crate::support::Host;

const CALL: &str = "import ctypes, sys
libc = ctypes.CDLL(None, use_errno=True)
for call in sys.argv[1:]:
    words = [ctypes.c_long(int(word)) for word in (call + ',0' * 6).split(',')[:7]]
    print(ctypes.get_errno() if libc.syscall(*words) < 0 else 0)
";

/// The errno of each call. `runner` goes in front of the program that makes them.
fn errnos(runner: &str, calls: &[&[c_long]]) -> Vec<i32> {
    let words: Vec<_> =
        calls.iter().map(|call| call.iter().map(c_long::to_string).collect::<Vec<_>>().join(",")).collect();
    let run = Host::new().file("work/call.py", CALL).shell(&format!("{runner} python3 call.py {}", words.join(" ")));
    run.succeeds().stdout.lines().map(|line| line.parse().unwrap()).collect()
}

/// Outside, with every capability in a namespace of their own, the calls get past the check that gives `errno`.
#[track_caller]
fn assert_filtered(calls: &[&[c_long]], errno: i32) {
    let outside = errnos("unshare -rmn", calls);
    assert!(!outside.contains(&errno), "{outside:?}");
    for engine in ["namespaces", "mounts", "landlock"] {
        assert_eq!(errnos(&format!("$SR --engine {engine} --"), calls), vec![errno; calls.len()], "{engine}");
    }
}

#[test]
fn namespaces_and_mounts() {
    let new_user = c_long::from(libc::CLONE_NEWUSER);
    // CLONE_FS makes the clone invalid.
    let clone = [libc::SYS_clone, new_user | c_long::from(libc::CLONE_FS)];
    let mounting: [&[c_long]; 4] =
        [&[libc::SYS_mount], &[libc::SYS_umount2], &[libc::SYS_open_tree], &[libc::SYS_mount_setattr]];
    assert_filtered(
        &[&mounting[..], &[&[libc::SYS_setns, -1], &clone, &[libc::SYS_unshare, new_user]]].concat(),
        EPERM,
    );
}

#[test]
fn keyrings_and_other_kernel_surface() {
    assert_filtered(&[&[libc::SYS_keyctl, -1], &[libc::SYS_add_key], &[libc::SYS_request_key]], EPERM);
    assert_filtered(
        &[&[libc::SYS_perf_event_open, 0, 0, 0, -1, -1], &[libc::SYS_bpf, -1], &[libc::SYS_userfaultfd, 1]],
        EPERM,
    );
}

#[test]
fn calls_that_a_filter_cannot_see_into_are_absent() {
    assert_filtered(&[&[libc::SYS_clone3], &[libc::SYS_io_uring_setup]], ENOSYS);
}

#[test]
fn typing_into_a_terminal() {
    let (inject, console) = (libc::TIOCSTI as c_long, libc::TIOCLINUX as c_long);
    assert_filtered(
        &[&[libc::SYS_ioctl, -1, inject], &[libc::SYS_ioctl, -1, console], &[libc::SYS_ioctl, -1, inject | 1 << 32]],
        EPERM,
    );
}

#[test]
fn socket_families_that_no_namespace_holds() {
    // No socket is made: the type is invalid.
    assert_filtered(
        &[&[libc::SYS_socket, libc::AF_VSOCK.into(), -1], &[libc::SYS_socket, libc::AF_ALG.into(), -1]],
        EPERM,
    );
}

#[cfg(target_arch = "x86_64")]
#[test]
fn another_abis_numbers_get_an_errno() {
    // mov eax, 20 (the 32-bit getpid); int 0x80; ret
    let script = "import ctypes, mmap
code = mmap.mmap(-1, 4096, prot=7)
code.write(bytes.fromhex('b814000000cd80c3'))
print(min(0, ctypes.CFUNCTYPE(ctypes.c_int)(ctypes.addressof(ctypes.c_char.from_buffer(code)))()))";
    let host = Host::new().file("work/old.py", script);
    host.shell("python3 old.py").prints_exactly("0\n");
    host.run("-- python3 old.py").prints_exactly(&format!("-{ENOSYS}\n"));
    assert_eq!(errnos("$SR --", &[&[libc::SYS_unshare | 0x4000_0000]]), [ENOSYS]);
}
