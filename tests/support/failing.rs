//! A kernel on which some system calls fail.

use std::collections::BTreeMap;

use libc::c_long;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter, SeccompRule};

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
    let (denial, machine) = (SeccompAction::Errno(errno as u32), std::env::consts::ARCH.try_into().unwrap());
    let program =
        BpfProgram::try_from(SeccompFilter::new(rules, SeccompAction::Allow, denial, machine).unwrap()).unwrap();
    let filtered = || {
        seccompiler::apply_filter(&program).unwrap();
        run()
    };
    std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}
