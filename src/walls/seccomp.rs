//! The seccomp filter: a search tree over system call numbers, and `seccompiler` for those whose arguments matter.
//!
//! The kernel runs a new filter once for every number, to cache its answers. A linear list would slow each launch.

use std::collections::BTreeMap;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_long};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch, sock_filter,
};

use crate::error::{Context, Result};
use crate::plan::walls::Walls;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: (TargetArch, u32) = (TargetArch::x86_64, 0xc000_003e);
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: (TargetArch, u32) = (TargetArch::aarch64, 0xc000_00b7);

/// `setxattrat`, `removexattrat` and `file_setattr`, which the mediator does not make. Programs fall back on ENOSYS.
const NEWER_METADATA: &[c_long] = &[463, 466, 469];
/// `FS_IOC_SETFLAGS`, `FS_IOC_FSSETXATTR`, `FS_IOC_SETVERSION` in both spellings, and `FS_IOC_ENABLE_VERITY`. They
/// change a file that is only open for reading.
const INODE_FLAGS: [i32; 5] = [0x4008_6602, 0x401c_5820, 0x4008_7602, 0x4008_6604, 0x4080_6685];
/// Each would let a TCP socket send its first packet elsewhere, or later, than the mediator has it do.
const DETOURS: [(i32, i32); 4] = [
    (libc::SOL_SOCKET, libc::SO_BINDTODEVICE),
    (libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX),
    (libc::IPPROTO_IP, libc::IP_OPTIONS),
    (libc::IPPROTO_TCP, libc::TCP_FASTOPEN_CONNECT),
];

const SYS_OPEN_TREE_ATTR: c_long = 467;
/// From here on are calls that we have not reviewed, and the numbers of the x32 ABI.
const FIRST_UNKNOWN: u32 = 470;

const KERNEL_SURFACE: &[c_long] = &[
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_init_module,
    libc::SYS_finit_module,
    libc::SYS_delete_module,
    libc::SYS_kexec_load,
    libc::SYS_kexec_file_load,
    libc::SYS_open_by_handle_at,
    libc::SYS_syslog,
];

/// What an inner sandbox is built with.
const MOUNTING: &[c_long] = &[
    libc::SYS_setns,
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    SYS_OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_fsconfig,
    libc::SYS_fsmount,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
];

/// Without an IPC namespace these reach the host's objects.
const HOST_IPC: &[c_long] = &[
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
];

/// A filter cannot see what these are asked to do. Programs fall back to older calls on ENOSYS.
const OPAQUE: &[c_long] =
    &[libc::SYS_clone3, libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register];

/// The calls that open a path, and which argument holds their flags.
const OPENING: &[(c_long, u8)] = &[
    (libc::SYS_openat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 1),
];

/// In the order of the instructions that follow the tree.
#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Allow,
    Deny,
    Absent,
    Inspect,
}

pub fn enforce(walls: &Walls) -> Result<()> {
    let program = program(walls).context("cannot build the seccomp filter")?;
    seccompiler::apply_filter(&program).context("cannot apply the seccomp filter")
}

fn program(walls: &Walls) -> Result<BpfProgram, BackendError> {
    let (choices, inspected) = (&walls.seccomp, argument_rules(walls)?);
    let denied = [
        KERNEL_SURFACE,
        if choices.denies_mounting { MOUNTING } else { &[] },
        if choices.denies_ipc { HOST_IPC } else { &[] },
        if choices.denies_truncation { &[libc::SYS_truncate] } else { &[] },
    ];
    let verdicts = denied.into_iter().flatten().map(|&call| (call, Verdict::Deny));
    let verdicts = verdicts
        .chain(OPAQUE.iter().map(|&call| (call, Verdict::Absent)))
        .chain(NEWER_METADATA.iter().filter(|_| walls.mediation.is_some()).map(|&call| (call, Verdict::Absent)))
        .chain(choices.denies_truncation.then_some((libc::SYS_openat2, Verdict::Absent)))
        .chain(inspected.keys().map(|&call| (call, Verdict::Inspect)));

    let mut starts = BTreeMap::from([(0, Verdict::Allow), (FIRST_UNKNOWN, Verdict::Absent)]);
    for (call, verdict) in verdicts {
        starts.insert(call as u32, verdict);
        starts.entry(call as u32 + 1).or_insert(Verdict::Allow);
    }
    let mut ranges: Vec<_> = starts.into_iter().collect();
    ranges.dedup_by_key(|(_, verdict)| *verdict);

    let comparisons = ranges.len() - 1;
    let foreign = 1 + comparisons + Verdict::Absent as usize;
    let (number, architecture) =
        (std::mem::offset_of!(libc::seccomp_data, nr), std::mem::offset_of!(libc::seccomp_data, arch));
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let mut program =
        vec![load(architecture), step(BPF_JMP | BPF_JEQ | BPF_K, ARCHITECTURE.1, 0, foreign), load(number)];
    search(&ranges, program.len() + comparisons, &mut program);
    let answers = [
        libc::SECCOMP_RET_ALLOW,
        libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
        libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32,
    ];
    program.extend(answers.map(|answer| step(BPF_RET | BPF_K, answer, 0, 0)));
    let filter =
        SeccompFilter::new(inspected, SeccompAction::Allow, SeccompAction::Errno(libc::EPERM as u32), ARCHITECTURE.0)?;
    program.extend(BpfProgram::try_from(filter)?);
    Ok(program)
}

/// Appends the comparisons that tell two or more `ranges` apart. The verdicts start at the index `verdicts`.
fn search(ranges: &[(u32, Verdict)], verdicts: usize, program: &mut BpfProgram) {
    let (lower, upper) = ranges.split_at(ranges.len() / 2);
    let next = program.len() + 1;
    let jump = |half: &[(u32, Verdict)], subtree| {
        if let [(_, verdict)] = half { verdicts + *verdict as usize - next } else { subtree }
    };
    program.push(step(BPF_JMP | BPF_JGE | BPF_K, upper[0].0, jump(upper, lower.len() - 1), jump(lower, 0)));
    for half in [lower, upper].into_iter().filter(|half| half.len() > 1) {
        search(half, verdicts, program);
    }
}

fn step(code: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    debug_assert!(if_true.max(if_false) <= u8::MAX.into());
    sock_filter { code: code as u16, jt: if_true as u8, jf: if_false as u8, k }
}

/// The calls that are denied if one of their rules matches.
fn argument_rules(walls: &Walls) -> Result<BTreeMap<c_long, Vec<SeccompRule>>, BackendError> {
    let choices = &walls.seccomp;
    // The kernel reads only the low half of these arguments, so the high half must not count.
    let test = |argument, operation, value: i32| {
        SeccompCondition::new(argument, SeccompCmpArgLen::Dword, operation, value as u64)
    };
    let any_of = |argument, operation: fn(i32) -> SeccompCmpOp, values: &[i32]| {
        values
            .iter()
            .map(|&value| SeccompRule::new(vec![test(argument, operation(value), value)?]))
            .collect::<Result<Vec<_>, _>>()
    };
    let typing = [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD].map(|request| request as i32);
    let requests = [&typing[..], if walls.mediation.is_some() { &INODE_FLAGS } else { &[] }].concat();
    let mut rules = BTreeMap::from([(libc::SYS_ioctl, any_of(1, |_| SeccompCmpOp::Eq, &requests)?)]);

    if walls.mediates_sockets() {
        // With this flag, they connect.
        for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
            rules.insert(call, any_of(flags, |flag| SeccompCmpOp::MaskedEq(flag as u64), &[libc::MSG_FASTOPEN])?);
        }
        let option =
            |(level, name)| SeccompRule::new(vec![test(1, SeccompCmpOp::Eq, level)?, test(2, SeccompCmpOp::Eq, name)?]);
        rules.insert(libc::SYS_setsockopt, DETOURS.into_iter().map(option).collect::<Result<_, _>>()?);
    }

    let namespaces: Vec<_> = choices.denied_namespaces.iter().map(|&it| super::clone_flag(it).bits()).collect();
    for call in [libc::SYS_clone, libc::SYS_unshare].into_iter().filter(|_| !namespaces.is_empty()) {
        rules.insert(call, any_of(0, |flag| SeccompCmpOp::MaskedEq(flag as u64), &namespaces)?);
    }

    for &(call, flags) in OPENING.iter().filter(|_| choices.denies_truncation) {
        let without_writing = [libc::O_RDONLY, libc::O_ACCMODE].map(|mode| mode | libc::O_TRUNC);
        let masked = |_| SeccompCmpOp::MaskedEq((libc::O_ACCMODE | libc::O_TRUNC) as u64);
        rules.insert(call, any_of(flags, masked, &without_writing)?);
    }

    if choices.denies_foreign_rlimits {
        let sets = SeccompCondition::new(2, SeccompCmpArgLen::Qword, SeccompCmpOp::Ne, 0)?;
        rules.insert(libc::SYS_prlimit64, vec![SeccompRule::new(vec![test(0, SeccompCmpOp::Ne, 0)?, sets])?]);
    }
    let (has_ip, has_unix) = (!choices.denies_ip_sockets, !choices.denies_unix_sockets);
    let families =
        [(libc::AF_NETLINK, true), (libc::AF_UNIX, has_unix), (libc::AF_INET, has_ip), (libc::AF_INET6, has_ip)];
    let others =
        families.into_iter().filter(|&(_, allowed)| allowed).map(|(family, _)| test(0, SeccompCmpOp::Ne, family));
    rules.insert(libc::SYS_socket, vec![SeccompRule::new(others.collect::<Result<_, _>>()?)?]);
    if choices.denies_datagram_pairs {
        rules.insert(
            libc::SYS_socketpair,
            any_of(1, |_| SeccompCmpOp::MaskedEq(0xf), &[libc::SOCK_DGRAM, libc::SOCK_RAW])?,
        );
    }
    Ok(rules)
}
