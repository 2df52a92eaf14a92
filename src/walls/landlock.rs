//! Landlock: a second wall around the view's roots, or the only one where there are no mounts.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetStatus, Scope,
};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag};
use nix::sys::stat::fstat;

use super::descriptors;
use crate::error::{Context, Error, Result};
use crate::plan::Plan;
use crate::plan::live::{ASK_SOCKET, spare_name};
use crate::plan::view::{EntryKind, LandlockRights, ViewEntry};
use crate::plan::walls::Landlock;
use crate::sys::mount::locate;
use crate::text::shown;

const STEP: &str = "cannot apply Landlock";

pub struct PathRules {
    ruleset: RulesetCreated,
    abi: ABI,
}

impl PathRules {
    pub fn new(
        plan: &Plan,
        landlock: &Landlock,
        kept: &[BorrowedFd<'static>],
        staging: Option<BorrowedFd>,
    ) -> Result<Self> {
        let abi = ABI::from(landlock.handled_abi as i32);
        let mut ruleset =
            Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::from_all(abi));
        if !Scope::from_all(abi).is_empty() {
            ruleset = ruleset.and_then(|ruleset| ruleset.scope(Scope::from_all(abi)));
        }
        // The mediator then lets the kernel bind and connect what is not its own, and a descriptor can be swapped.
        if plan.walls.mediates_sockets() && landlock.guards_sockets {
            ruleset = ruleset.and_then(|ruleset| ruleset.handle_access(AccessNet::from_all(abi)));
        }
        let mut rules = Self { ruleset: ruleset.and_then(Ruleset::create).context(STEP)?, abi };
        for (index, entry) in plan.view.entries.iter().enumerate() {
            if !plan.walls.has_mounts() {
                rules.allow_on_host(plan, entry)?;
            } else if index == 0 {
                // The mounts decide which names there are.
                rules.allow_path(&entry.path, rights(entry.what.landlock_rights()) | AccessFs::ReadDir, true)?;
            } else if entry.what.landlock_rights() > plan.view.inherited_rights(index) || is_write_root(entry) {
                rules.allow_path(&entry.path, rights(entry.what.landlock_rights()), entry.what.is_directory())?;
            }
        }
        let asks = plan.walls.has_mounts().then_some(Path::new(ASK_SOCKET));
        let bridge = plan.bridge.as_ref().and(asks).map(|_| Path::new(crate::plan::bridge::SOCKET));
        for socket in plan.view.sockets.iter().map(PathBuf::as_path).chain(asks).chain(bridge) {
            rules.allow_path(socket, AccessFs::ResolveUnix.into(), false)?;
        }
        for (directory, reach) in &plan.live.open_directories {
            rules.allow_path(directory, rights(*reach), true)?;
        }
        for (number, staging) in (0..plan.live.spare_directories).zip(staging.iter().cycle()) {
            let spare = locate(staging, spare_name(number).as_ref()).context(STEP)?;
            rules.allow(spare.as_fd(), rights(LandlockRights::Write), true).context(STEP)?;
        }
        descriptors::all(kept).for_each(|passed| rules.allow_reopening(passed));
        Ok(rules)
    }

    pub fn enforce(self) -> Result<()> {
        match self.ruleset.restrict_self().context(STEP)?.ruleset {
            RulesetStatus::FullyEnforced => Ok(()),
            _ => Err(Error::new(format!("{STEP}: the kernel took only a part of the rules"))),
        }
    }

    fn allow_on_host(&mut self, plan: &Plan, entry: &ViewEntry) -> Result<()> {
        let ViewEntry { path, what, .. } = entry;
        match what {
            EntryKind::Host(tree) => self.allow_path(&tree.source, rights(what.landlock_rights()), tree.directory),
            EntryKind::Role { source } => [source, path]
                .into_iter()
                .try_for_each(|path| self.allow_path(path, rights(LandlockRights::Write), true)),
            EntryKind::Private { .. } => self.allow_path(path, rights(LandlockRights::Write), true),
            EntryKind::Frame if plan.may_list(path) => self.allow_path(path, AccessFs::ReadDir.into(), true),
            _ => Ok(()),
        }
    }

    fn allow_path(&mut self, path: &Path, rights: BitFlags<AccessFs>, directory: bool) -> Result<()> {
        match locate(AT_FDCWD, path) {
            Ok(object) => {
                self.allow(object.as_fd(), rights, directory).with_context(|| format!("{STEP} to {}", shown(path)))
            }
            // What has no rule stays closed.
            Err(Errno::ENOENT | Errno::EACCES) => Ok(()),
            Err(errno) => Err(errno).with_context(|| format!("{STEP} to {}", shown(path))),
        }
    }

    /// Lets `/dev/stderr` and its kin be opened, in the direction that the caller opened them.
    fn allow_reopening(&mut self, passed: BorrowedFd) {
        let is_file = fstat(passed).is_ok_and(|found| descriptors::kind(&found) != libc::S_IFSOCK);
        let (read, write) =
            (AccessFs::ReadFile | AccessFs::IoctlDev, AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev);
        let rights = match descriptors::flags(passed).map(|flags| flags & OFlag::O_ACCMODE) {
            Ok(OFlag::O_RDWR) => read | write,
            Ok(OFlag::O_WRONLY) => write,
            _ => read,
        };
        // A pipe takes no rule, and needs none.
        let _ = is_file.then(|| self.allow(passed, rights, false));
    }

    fn allow(
        &mut self,
        object: BorrowedFd,
        rights: BitFlags<AccessFs>,
        directory: bool,
    ) -> Result<(), landlock::RulesetError> {
        let rights = rights & if directory { AccessFs::from_all(self.abi) } else { AccessFs::from_file(self.abi) };
        if rights.is_empty() {
            Ok(())
        } else {
            (&mut self.ruleset).add_rule(PathBeneath::new(object, rights)).map(drop)
        }
    }
}

/// It gets a rule even below a private directory's, since each `open` walks up until it has met one.
fn is_write_root(entry: &ViewEntry) -> bool {
    matches!(&entry.what, EntryKind::Host(tree) if tree.write && tree.directory && !tree.devices)
}

/// Sockets that the sandbox makes need no right, so none is given to reach the host's.
fn rights(reach: LandlockRights) -> BitFlags<AccessFs> {
    match reach {
        LandlockRights::Nothing => BitFlags::empty(),
        LandlockRights::Read => AccessFs::from_read(ABI::V1),
        LandlockRights::Write => AccessFs::from_all(ABI::V8) & !(AccessFs::MakeChar | AccessFs::MakeBlock),
    }
}
