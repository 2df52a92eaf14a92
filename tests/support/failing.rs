//! A kernel on which some system calls fail.

use std::collections::BTreeMap;

use libc::c_long;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, SeccompRule};

use super::{Host, Run, word};

#[cfg(target_arch = "x86_64")]
pub const RENAMES: &[c_long] = &[libc::SYS_rename, libc::SYS_renameat, libc::SYS_renameat2];
/// The first is `renameat`, which the `libc` crate does not name here.
#[cfg(target_arch = "aarch64")]
pub const RENAMES: &[c_long] = &[38, libc::SYS_renameat2];

/// Runs `run` on a thread of its own, where `calls` fail with `errno`, as they do in every process that it starts.
pub fn failing_calls<T: Send>(calls: &[c_long], errno: i32, run: impl FnOnce() -> T + Send) -> T {
    failing_when(calls.iter().map(|&call| (call, Vec::new())).collect(), errno, run)
}

/// The same for calls whose arguments match one of their rules.
pub fn failing_when<T: Send>(
    rules: BTreeMap<c_long, Vec<SeccompRule>>,
    errno: i32,
    run: impl FnOnce() -> T + Send,
) -> T {
    // Not for the first time under the filter.
    super::requirements::check();
    let (denial, machine) = (SeccompAction::Errno(errno as u32), std::env::consts::ARCH.try_into().unwrap());
    let program =
        BpfProgram::try_from(SeccompFilter::new(rules, SeccompAction::Allow, denial, machine).unwrap()).unwrap();
    let filtered = || {
        seccompiler::apply_filter(&program).unwrap();
        run()
    };
    std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}

#[derive(Clone, Copy)]
pub enum Fault {
    Kill,
    Error(i32),
    /// The call is left out, and reported as made.
    Omit,
}

impl Host {
    /// Runs the binary, which `fault` strikes at its `nth` use of `calls`. At the 0th, nothing does.
    pub fn run_with_fault(&self, calls: &[c_long], fault: Fault, nth: usize, arguments: &str) -> Run {
        let calls = calls.iter().map(c_long::to_string).collect::<Vec<_>>().join(",");
        let fault = match fault {
            Fault::Kill => "kill".into(),
            Fault::Error(errno) => errno.to_string(),
            Fault::Omit => "0".into(),
        };
        let strike = word(include_str!("strike.py"));
        self.shell(&format!("exec python3 -ISBc {strike} {calls} {nth} {fault} \"$SR\" {arguments}"))
    }

    /// How often the binary, with all that it starts, uses `calls`.
    pub fn count_calls(&self, calls: &[c_long], arguments: &str) -> usize {
        self.run_with_fault(calls, Fault::Omit, 0, arguments).stderr.lines().last().unwrap().parse().unwrap()
    }
}
