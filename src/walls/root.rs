//! What the command may do as root of an image.
//!
//! Its capabilities count only in the sandbox's user namespace, and only for files whose owners have an id there. None
//! of them changes a mount, gets past a read-only one, or traces a process.

use std::collections::BTreeMap;
use std::path::PathBuf;

use caps::CapSet;
use caps::Capability::{self, *};
use nix::fcntl::AtFlags;
use nix::sys::time::TimeSpec;
use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Gid, Uid, fchownat};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::error::{Context, Result};
use crate::plan::Plan;
use crate::plan::image::Root;
use crate::plan::view::{EntryKind, HostTree};
use crate::plan::walls::IdMap;
use crate::sys::files::{Dir, Type, in_parallel};

const KEPT: [Capability; 8] =
    [CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID, CAP_KILL, CAP_SETGID, CAP_SETUID, CAP_NET_BIND_SERVICE];

/// The calls that change an owner, and which argument holds the uid. The gid follows it.
const OWNER_CALLS: &[(libc::c_long, u8)] = &[
    (libc::SYS_fchown, 1),
    (libc::SYS_fchownat, 2),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chown, 1),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_lchown, 1),
];

/// Drops every other capability for good.
pub fn enter(root: &Root) -> Result<()> {
    const STEP: &str = "cannot drop capabilities";
    if !root.has_more_ids {
        let filter = ignoring_other_owners().context("cannot build the seccomp filter")?;
        seccompiler::apply_filter(&filter).context("cannot apply the seccomp filter")?;
    }
    crate::sys::process::shrink_bounding_set(&KEPT.map(|kept| kept.index())).context(STEP)?;
    caps::clear(None, CapSet::Inheritable).context(STEP)?;
    [CapSet::Effective, CapSet::Permitted]
        .into_iter()
        .try_for_each(|set| caps::set(None, set, &KEPT.into()).context(STEP))
}

/// dpkg, rpm and tar give up when they cannot give a file away.
fn ignoring_other_owners() -> Result<BpfProgram, BackendError> {
    let is_other = |argument| {
        let is_not = |id: u32| SeccompCondition::new(argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Ne, id.into());
        SeccompRule::new(vec![is_not(0)?, is_not(u32::MAX)?])
    };
    let rules = OWNER_CALLS.iter().map(|&(call, uid)| Ok((call, vec![is_other(uid)?, is_other(uid + 1)?])));
    let rules = rules.collect::<Result<BTreeMap<_, _>, BackendError>>()?;
    SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(0), std::env::consts::ARCH.try_into()?)?
        .try_into()
}

/// Gives the caller what the command gave to subordinate ids, which the caller could neither read nor remove outside.
pub struct HandBack {
    trees: Vec<PathBuf>,
    since: TimeSpec,
}

impl HandBack {
    /// Before the command starts. Unset without subordinate ids.
    pub fn begin(plan: &Plan) -> Option<Self> {
        let IdMap::Subordinate(_) = plan.walls.id_map? else { return None };
        let lasting = plan.view.entries.iter().filter(|entry| match entry.what {
            EntryKind::Host(HostTree { write, devices, .. }) => write && !devices,
            _ => matches!(entry.what, EntryKind::Role { .. }) || entry.path == plan.home,
        });
        // The clock that files are stamped with.
        let since = clock_gettime(ClockId::CLOCK_REALTIME_COARSE).ok()?;
        Some(Self { trees: lasting.map(|entry| entry.path.clone()).collect(), since })
    }

    /// Once no command is left. The kernel refuses for the files of any other user.
    pub fn finish(&self) {
        let take = |parent: &Dir, name: &std::ffi::OsStr| {
            if parent.stat(name).is_ok_and(|stat| stat.owner != (0, 0) && stat.changed >= self.since) {
                let (user, group) = (Some(Uid::from_raw(0)), Some(Gid::from_raw(0)));
                let _ = fchownat(parent.as_file(), name, user, group, AtFlags::AT_SYMLINK_NOFOLLOW);
            }
        };
        self.trees.iter().filter_map(|tree| Dir::open_parent(tree).ok()).for_each(|(parent, name)| take(&parent, name));
        let _ = in_parallel(self.trees.clone(), |path, more, _: &mut Vec<()>| {
            let Ok(directory) = Dir::open(&path) else { return Ok(()) };
            for (name, kind) in directory.entries().unwrap_or_default() {
                take(&directory, &name);
                more.extend((kind == Type::Directory).then(|| path.join(name)));
            }
            std::io::Result::Ok(())
        });
    }
}
