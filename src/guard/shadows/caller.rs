//! The process whose call init carries out. Init must do no more than that could have done.

use std::io;

use caps::{CapSet, Capability};

use crate::sys::notify::Call;

/// The wall's, and the one that sends us the calls.
const OWN_FILTERS: u32 = 2;

const OVERRIDES: [Capability; 3] =
    [Capability::CAP_DAC_OVERRIDE, Capability::CAP_DAC_READ_SEARCH, Capability::CAP_FOWNER];

#[derive(Clone, Copy)]
pub struct Caller {
    pub is_git: bool,
    umask: u32,
    /// It is in an inner sandbox, whose rules do not bind init. Landlock cannot be seen from outside, but the seccomp
    /// filter that comes with it can.
    is_confined: bool,
}

impl Caller {
    pub fn of(call: &Call) -> Option<Self> {
        let [own, status] = ["thread-self".into(), call.thread.to_string()].map(|process| {
            std::fs::read(format!("/proc/{process}/status")).map(|it| String::from_utf8_lossy(&it).into_owned())
        });
        let (own, status) = (own.ok()?, status.ok()?);
        let number = |status: &str, name: &str, radix| {
            u32::from_str_radix(status.lines().find_map(|line| line.strip_prefix(name))?, radix).ok()
        };
        let filters = |status| number(status, "Seccomp_filters:\t", 10);
        Some(Self {
            is_git: status.starts_with("Name:\tgit\n"),
            umask: number(&status, "Umask:\t", 8)?,
            is_confined: filters(&status)? > filters(&own)? + OWN_FILTERS,
        })
    }

    /// Runs `work` with the command's permissions. Unset if the call has to be left to the kernel.
    pub fn act<T>(self, work: impl FnOnce() -> io::Result<T>) -> Option<io::Result<T>> {
        let all = caps::read(None, CapSet::Effective).ok().filter(|_| !self.is_confined)?;
        caps::set(None, CapSet::Effective, &all.iter().copied().filter(|it| !OVERRIDES.contains(it)).collect()).ok()?;
        let umask = nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(self.umask));
        let result = work();
        nix::sys::stat::umask(umask);
        // They are still permitted, so this cannot fail.
        let _ = caps::set(None, CapSet::Effective, &all);
        Some(result)
    }
}
