//! The supervisor's side of the init that guards the trees of one update.

use std::cell::RefCell;
use std::os::fd::OwnedFd;

use nix::sched::CloneFlags;
use nix::unistd::Pid;

use crate::error::{Context, Error, Result};
use crate::events::Sink;
use crate::guard::files::GuardedFiles;
use crate::guard::quarantine::Backstop;
use crate::guard::records::Records;
use crate::plan::Plan;
use crate::plan::live::{Added, Addition};
use crate::plan::walls::IdMap;
use crate::session::summary;
use crate::sys;
use crate::walls::channel::{self, Notice, Order, OuterEnd};
use crate::walls::ids;
use crate::walls::tree_init::TreeInit;

pub struct Trees {
    pub channel: OuterEnd,
    pid: Pid,
    plan: &'static Plan,
    backstop: Backstop<'static>,
}

impl Trees {
    /// Gives the clones to mount too. The process must have one thread.
    pub fn start(
        plan: Plan,
        additions: &[Addition],
        sandbox: Pid,
        sink: &mut dyn Sink,
    ) -> Result<(Self, Vec<OwnedFd>)> {
        const STEP: &str = "cannot start a process to guard the grant";
        // They last as long as the run, and only the user makes more.
        let plan: &Plan = Box::leak(plan.into());
        let foreign_trees = ids::foreign_trees(plan)?;
        let records: &RefCell<_> = Box::leak(RefCell::new(Records::open(plan)).into());
        let (backstop, mut guarded) = (Backstop::new(plan, records), GuardedFiles::new(plan, records));
        let trees = additions.iter().filter(|it| matches!(it.what, Added::Tree { .. })).map(|it| it.path.as_path());
        let ((channel, inner), sandbox) = (channel::pair()?, sys::process::open_pidfd(sandbox).context(STEP)?);
        let init = TreeInit { plan, trees: trees.collect(), channel: inner, sandbox, describe: summary::line };
        let namespaces = CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWPID;
        let pid = sys::clone::fork(namespaces, move || init.run(foreign_trees, &mut guarded)).context(STEP)?;

        let own = Self { channel, pid, plan, backstop };
        if plan.walls.maps_ids_from_outside() && ids::map_from_outside(plan, pid, drop).is_ok() {
            own.channel.send(&Order::Go);
        } else if plan.walls.maps_ids_from_outside() {
            sys::process::send_signal(pid, libc::SIGKILL);
        }
        let error = match own.channel.receive().map(|received| (received.message, received.descriptors)) {
            Some((Notice::Done(_), clones)) => return Ok((own, clones)),
            Some((Notice::Failed(failure), _)) => super::explain(failure, plan),
            _ => Error::new(STEP),
        };
        let _ = sys::process::wait(Some(pid), 0);
        records.borrow_mut().end().into_iter().for_each(|event| sink.emit(event));
        Err(error)
    }

    /// Whether it has anything to do once the clones are mounted.
    pub fn is_needed(&self) -> bool {
        let view = &self.plan.view;
        let has_masks = view.entries.iter().any(|entry| view.entries[entry.parent].what.is_foreign());
        let hands_back = matches!(self.plan.walls.id_map, Some(IdMap::Subordinate(_)));
        has_masks || hands_back || !self.plan.late_masks.is_empty() || !self.plan.quarantine.roots.is_empty()
    }

    /// Runs when the channel is ready. An error means that the run has to end.
    pub fn hear(&mut self, sink: &mut dyn Sink) -> Result<()> {
        match self.channel.receive().map(|received| received.message) {
            Some(Notice::Happened(event)) => sink.emit(self.backstop.save_original(event)),
            Some(Notice::Failed(failure)) => return Err(super::explain(failure, self.plan)),
            Some(_) => {}
            None => return Err(Error::new("ended the run: the process that guards a grant was killed")),
        }
        Ok(())
    }

    /// Runs once no command is left that could write in the trees, and after the first word.
    pub fn finish(mut self, sink: &mut dyn Sink) {
        self.channel.send(&Order::Go);
        loop {
            match self.channel.receive().map(|received| received.message) {
                Some(Notice::Happened(event)) => sink.emit(self.backstop.save_original(event)),
                Some(Notice::Ended { .. }) => break,
                Some(_) => {}
                None => break self.backstop.sweep().into_iter().for_each(|event| sink.emit(event)),
            }
        }
        let _ = sys::process::wait(Some(self.pid), 0);
    }
}
