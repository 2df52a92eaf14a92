//! What holds the command in. It carries a plan out, and decides nothing.

pub mod channel;
mod command;
pub mod descriptors;
pub mod ids;
pub mod init;
mod key_listener;
mod landlock;
mod listeners;
mod looks;
mod masks;
mod mounts;
mod network;
mod probes;
mod program;
mod role_links;
mod root;
mod scratch;
mod seccomp;
pub mod spawner;
mod tree;
pub mod tree_init;
mod user;

use std::cell::RefCell;
use std::os::fd::{BorrowedFd, OwnedFd, RawFd};
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::CloneFlags;
use nix::sys::signal::SigSet;

use crate::error::{Context, Result};
use crate::events::Event;
use crate::plan::view::Content;
use crate::plan::walls::Namespace;
use crate::plan::{Plan, Staged};
use crate::sys::files::{Alarm, Dir};
use crate::text::shown;

/// What a run is asked to do, besides its plan.
pub struct Options<'a> {
    /// Passed to the command besides 0, 1 and 2.
    pub kept: &'a [BorrowedFd<'static>],
    /// Called in the command's process, behind every wall. The supervisor gets the listener that it gives.
    pub listen: Option<&'a dyn Fn() -> Result<OwnedFd>>,
    pub is_traced: bool,
    pub quiet: bool,
}

/// What the processes inside start from.
pub struct LaunchContext<'a> {
    pub plan: &'a Plan,
    /// Init empties it once the view is built, so that an idle run does not keep a bundle of certificates.
    pub staged: RefCell<Staged>,
    pub options: &'a Options<'a>,
    /// The signal mask that the caller gave us.
    pub signal_mask: SigSet,
    pub has_terminal: bool,
    /// Whether the supervisor has work to do just before the command starts, and just after it ends.
    pub pauses: bool,
    /// Init hands it on.
    pub spawner: RefCell<Option<spawner::SpawnerEnd>>,
    /// The socket that `ask` connects to, for init to give a name inside.
    pub asks: Option<OwnedFd>,
    /// The same for the socket that git's helpers connect to.
    pub bridge: Option<OwnedFd>,
    /// The words for an event, for when no supervisor is left to tell of it.
    pub describe: fn(&Event) -> Option<String>,
}

/// What init runs to look at the command's files.
pub trait Inspector {
    /// Those of the supervisor's that init has to keep for it.
    fn descriptors(&self) -> Vec<RawFd>;
    /// In the finished view, before the command starts. Gives the system calls that should wait for it.
    fn start(&mut self) -> &'static [libc::c_long];
    /// Unset if no call waits. A process has one listener at most, and a trace or an outer sandbox may have it.
    fn listen(&mut self, listener: Option<OwnedFd>);
    /// Ready when a call waits.
    fn calls(&self) -> Option<BorrowedFd<'_>>;
    fn answer(&mut self);
    /// A few times a second, and when a mount changes.
    fn poll(&mut self) -> Vec<Event>;
    /// Whether, as of the last `poll`, an alarm would tell of all that the next one could find.
    fn is_quiet(&self) -> bool;
    fn set_alarm(&self) -> std::io::Result<Alarm>;
    /// Once every other process inside is gone.
    fn sweep(&mut self) -> Vec<Event>;
    /// After `sweep`: a file that may take long to close.
    fn leftover(&mut self) -> Option<OwnedFd>;
}

fn clone_flag(namespace: Namespace) -> CloneFlags {
    match namespace {
        Namespace::User => CloneFlags::CLONE_NEWUSER,
        Namespace::Mount => CloneFlags::CLONE_NEWNS,
        Namespace::Pid => CloneFlags::CLONE_NEWPID,
        Namespace::Ipc => CloneFlags::CLONE_NEWIPC,
        Namespace::Uts => CloneFlags::CLONE_NEWUTS,
        Namespace::Cgroup => CloneFlags::CLONE_NEWCGROUP,
        Namespace::Network => CloneFlags::CLONE_NEWNET,
    }
}

/// Waits until a source is ready or `patience` has passed, and tells which are ready.
pub fn wait_for<const N: usize>(
    sources: [Option<(BorrowedFd, PollFlags)>; N],
    patience: Option<Duration>,
) -> Result<[bool; N]> {
    let mut ready = poll_all(sources.iter().flatten().copied(), patience)?.into_iter();
    Ok(sources.map(|source| source.is_some() && ready.next() == Some(true)))
}

/// As `wait_for`, for any number of sources.
pub fn poll_all<'a>(
    sources: impl Iterator<Item = (BorrowedFd<'a>, PollFlags)>,
    patience: Option<Duration>,
) -> Result<Vec<bool>> {
    let mut polled: Vec<_> = sources.map(|(source, events)| PollFd::new(source, events)).collect();
    let milliseconds = patience.map(|patience| patience.as_micros().div_ceil(1000));
    match poll(
        &mut polled,
        milliseconds.map_or(PollTimeout::NONE, |count| count.try_into().unwrap_or(PollTimeout::MAX)),
    ) {
        Ok(_) | Err(Errno::EINTR) => {}
        Err(errno) => return Err(errno).context("cannot wait for the sandbox"),
    }
    Ok(polled.iter().map(|source| source.any().unwrap_or(true)).collect())
}

/// The bytes of a file in memory. Nothing if the supervisor staged none for it.
fn content(staged: &Staged, path: &Path, content: &Content) -> Result<Option<Vec<u8>>> {
    match content {
        Content::Bytes(bytes) | Content::Script(bytes) => Ok(Some(bytes.clone())),
        Content::Staged => Ok(staged.files.iter().rfind(|(staged, _)| staged == path).map(|(_, bytes)| bytes.clone())),
        Content::HostFile(source) => {
            let bytes = Dir::open(Path::new("/")).and_then(|root| root.read(source));
            let bytes = bytes.and_then(|bytes| bytes.ok_or(std::io::ErrorKind::NotFound.into()));
            bytes.map(Some).with_context(|| format!("cannot copy {}", shown(source)))
        }
    }
}
