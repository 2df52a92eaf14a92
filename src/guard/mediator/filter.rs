//! Which calls wait for the mediator.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use libc::c_long;
use seccompiler::SeccompCmpArgLen::{Dword, Qword};
use seccompiler::SeccompCmpOp::{Eq, MaskedEq, Ne};
use seccompiler::{BackendError, BpfProgram, SeccompAction, SeccompCondition, SeccompFilter, SeccompRule};

use super::{STEP, metadata};
use crate::error::{Context, Result};
use crate::plan::walls::Mediation;
use crate::sys::notify::listen_with;

const SOCKET_CALLS: [c_long; 7] = [
    libc::SYS_socket,
    libc::SYS_bind,
    libc::SYS_connect,
    libc::SYS_listen,
    libc::SYS_getsockname,
    libc::SYS_getpeername,
    libc::SYS_recvmsg,
];

/// Runs in the command's process, behind every other wall. `traced` are the calls that an observer wants besides.
pub fn install(mediation: Mediation, traced: &[c_long]) -> Result<OwnedFd> {
    let program = program(mediation, traced).context(STEP)?;
    let step = |step: &seccompiler::sock_filter| {
        let k = match (u32::from(step.code), step.k) {
            // `seccompiler` has no action for a listener, so the one for a debugger stood in.
            (libc::BPF_RET, libc::SECCOMP_RET_TRACE) => libc::SECCOMP_RET_USER_NOTIF,
            // The other filter refuses a foreign architecture's calls, with an error.
            (libc::BPF_RET, libc::SECCOMP_RET_KILL_PROCESS) => libc::SECCOMP_RET_ALLOW,
            (_, k) => k,
        };
        libc::sock_filter { code: step.code, jt: step.jt, jf: step.jf, k }
    };
    listen_with(&mut Vec::from_iter(program.iter().map(step))).context(STEP)
}

fn program(mediation: Mediation, traced: &[c_long]) -> Result<BpfProgram, BackendError> {
    let when = |argument, size, operation, value: i32| {
        SeccompRule::new(vec![SeccompCondition::new(argument, size, operation, value as u64)?])
    };
    let mut rules = BTreeMap::from([(libc::SYS_prctl, vec![when(0, Dword, Eq, libc::PR_SET_DUMPABLE)?])]);
    rules.insert(libc::SYS_ioctl, vec![when(1, Dword, Eq, libc::TIOCGPTPEER as i32)?]);
    // Once our listener had closed, a newer one would get these calls, and could let them go.
    let listening = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    rules.insert(libc::SYS_seccomp, vec![when(1, Dword, MaskedEq(listening), listening as i32)?]);
    if mediation == Mediation::MetadataAndSockets {
        rules.extend(SOCKET_CALLS.map(|call| (call, Vec::new())));
        for with_address in [libc::SYS_sendto, libc::SYS_recvfrom] {
            rules.insert(with_address, vec![when(4, Qword, Ne, 0)?]);
        }
        let levels = [libc::IPPROTO_IP, libc::IPPROTO_IPV6].map(|level| when(1, Dword, Eq, level));
        rules.insert(libc::SYS_setsockopt, levels.into_iter().collect::<Result<_, _>>()?);
    }
    rules.extend(metadata::numbers().chain(traced.iter().copied()).map(|call| (call, Vec::new())));
    let machine = std::env::consts::ARCH.try_into()?;
    SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Trace(0), machine)?.try_into()
}
