//! The init of the trees that one update grants. It has namespaces of its own and no command.
//!
//! It builds and guards them as the first init does the launch's, and hands out a clone of each. The clones are slaves,
//! so each mask and shadow that it mounts or removes later shows in the sandbox too.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::time::Instant;

use nix::fcntl::AT_FDCWD;
use nix::mount::MsFlags;
use nix::poll::PollFlags;
use nix::unistd::{Pid, setpgid};

use super::channel::{Failure, InnerEnd, Notice};
use super::ids::ForeignTree;
use super::init::{take_up_ids, tell};
use super::looks::Looks;
use super::masks::Masks;
use super::root::HandBack;
use super::{Inspector, mounts, probes, wait_for};
use crate::error::{Context, Result};
use crate::events::Event;
use crate::plan::{Plan, Staged};
use crate::report::Usage;
use crate::sys;
use crate::sys::mount::{clone_tree, locate, set_propagation};

pub struct TreeInit<'a> {
    pub plan: &'a Plan,
    /// What to hand out.
    pub trees: Vec<&'a Path>,
    pub channel: InnerEnd,
    /// The pidfd of the sandbox's own init.
    pub sandbox: OwnedFd,
    pub describe: fn(&Event) -> Option<String>,
}

impl TreeInit<'_> {
    /// The supervisor gives the word twice: once the clones are mounted, and once no command is left.
    pub fn run(&self, foreign_trees: Vec<ForeignTree>, inspector: &mut dyn Inspector) -> u8 {
        let mut masks = match self.build(foreign_trees, inspector) {
            Ok(masks) => masks,
            Err(failure) => return u8::from(self.channel.send(&Notice::Failed(failure))),
        };
        let hand_back = HandBack::begin(self.plan);
        let _ = self.channel.wait_for_go();
        let watched = self.watch(&mut masks, inspector);
        if let Err(error) = &watched {
            // The supervisor then ends the run.
            self.channel.send(&Notice::Failed(error.clone().into()));
            while self.wait(None, None).is_ok_and(|[is_over, ..]| !is_over) {}
        }
        hand_back.iter().for_each(HandBack::finish);
        let (events, _) = masks.finish();
        tell(&self.channel, self.describe, [events, inspector.sweep()].concat());
        self.channel.send(&Notice::Ended { status: 0, usage: Usage::default(), error: None });
        0
    }

    fn build(&self, foreign_trees: Vec<ForeignTree>, inspector: &mut dyn Inspector) -> Result<Masks<'_>, Failure> {
        setpgid(Pid::from_raw(0), Pid::from_raw(0)).context("cannot make a process group")?;
        let trees = foreign_trees.iter().map(|(_, tree)| tree.as_fd());
        let own = [std::io::stderr().as_raw_fd(), self.channel.as_fd().as_raw_fd(), self.sandbox.as_raw_fd()];
        let kept = trees.map(|tree| tree.as_raw_fd()).chain(own).chain(inspector.descriptors());
        sys::descriptors::release_others(kept).context("cannot close descriptors")?;
        take_up_ids(self.plan, &self.channel)?;
        mounts::leave_host(foreign_trees)?;
        let mut masks = mounts::build(self.plan, &Staged::default(), None, &[])?;
        if let Some(index) = probes::first_exposed(self.plan) {
            return Err(Failure::Exposed(index));
        }
        inspector.start();
        inspector.listen(None);
        masks.watch_mounts()?;
        let clones = self.share(&masks).context("cannot hand out the trees")?;
        self.channel.send_with(&Notice::Done(Ok(())), &Vec::from_iter(clones.iter().map(AsFd::as_fd)));
        Ok(masks)
    }

    /// The staging file system comes last. A pin in it holds only in a namespace where it is mounted.
    fn share(&self, masks: &Masks) -> nix::Result<Vec<OwnedFd>> {
        set_propagation(locate(AT_FDCWD, Path::new("/"))?, MsFlags::MS_SHARED | MsFlags::MS_REC)?;
        set_propagation(masks.staging(), MsFlags::MS_SHARED)?;
        // What is mounted in a shadow must not turn up in its copy too.
        if let Ok(copies) = locate(AT_FDCWD, &self.plan.quarantine.shadows_dir) {
            set_propagation(copies, MsFlags::MS_PRIVATE)?;
        }
        let trees = self.trees.iter().map(|path| clone_tree(locate(AT_FDCWD, path)?, ""));
        let staging = (!self.plan.nested).then(|| clone_tree(masks.staging(), ""));
        let slave = |clone: OwnedFd| set_propagation(&clone, MsFlags::MS_SLAVE | MsFlags::MS_REC).map(|()| clone);
        trees.chain(staging).map(|clone| slave(clone?)).collect()
    }

    fn watch(&self, masks: &mut Masks, inspector: &mut dyn Inspector) -> Result<()> {
        let (has_guards, mut looks) = (!self.plan.quarantine.roots.is_empty(), Looks::new());
        let (mut settling, mut is_urgent) = (sys::memory::Settling::begin(), true);
        loop {
            let began = Instant::now();
            if masks.due().is_some_and(|due| began >= due) {
                masks.start()?;
            }
            if has_guards && (is_urgent || looks.due().is_some_and(|due| began >= due)) {
                tell(&self.channel, self.describe, looks.look(inspector));
            }
            let wake = masks.due().into_iter().chain(looks.due().filter(|_| has_guards)).min();
            let patience = wake.map(|wake| wake.saturating_duration_since(Instant::now()));
            let [is_over, mounts_changed, has_changed] =
                self.wait(Some((masks, &looks)), patience.into_iter().chain(settling.advance()).min())?;
            if is_over {
                return Ok(());
            } else if has_changed {
                looks.wake();
            }
            is_urgent = mounts_changed;
            masks.check_thread()?;
        }
    }

    /// Whether no command is left, whether a mount has changed, and whether a directory has.
    fn wait(&self, guards: Option<(&Masks, &Looks)>, patience: Option<std::time::Duration>) -> Result<[bool; 3]> {
        let (is_open, (masks, looks)) = (!self.channel.is_closed(), guards.unzip());
        let sources = [
            is_open.then(|| (self.channel.as_fd(), PollFlags::POLLIN)),
            Some((self.sandbox.as_fd(), PollFlags::POLLIN)),
            masks.and_then(Masks::changes).map(|changes| (changes, PollFlags::POLLPRI)),
            looks.and_then(Looks::alarm),
            masks.and_then(Masks::thread_end).map(|end| (end, PollFlags::empty())),
        ];
        let [has_word, has_ended, mounts_changed, has_changed, _] = wait_for(sources, patience)?;
        Ok([has_ended || has_word && self.channel.wait_for_go().is_ok(), mounts_changed, has_changed])
    }
}
