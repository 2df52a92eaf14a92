//! Carries a plan out, and decides nothing.
//!
//! The supervisor is the process that the caller started, and stays outside. It clones init, which builds the view,
//! starts the command and outlives every process inside.

mod channel;
mod command;
mod descriptors;
mod ids;
mod init;
mod landlock;
mod mounts;
mod network;
mod relay;
mod scratch;
mod seccomp;
mod supervisor;
mod terminal;
mod tree;

use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use crate::error::{Context, Result};
use crate::guard::limits::Limiter;
use crate::host::diagnose;
use crate::plan::view::{Content, below};
use crate::plan::{Engine, Plan, Staged};
use crate::report::Report;
use crate::sys::files::Dir;
use crate::text::shown;
use crate::{net, state, sys};
use supervisor::Supervisor;
use terminal::Terminal;

/// What a run is asked to do, besides its plan.
pub struct Options<'a> {
    /// Passed to the command besides 0, 1 and 2.
    pub kept: &'a [BorrowedFd<'static>],
    pub trace: bool,
    pub quiet: bool,
    /// Tells the user something before the command starts.
    pub note: &'a dyn Fn(&str),
}

/// What there is to say after a run, besides its report.
#[derive(Default)]
pub struct Ending {
    pub summary: Vec<String>,
    /// With `Options::trace`: the smallest policy that would have allowed what was denied.
    pub learned: Option<serde_json::Value>,
    /// The user pressed Ctrl-C.
    pub interrupted: bool,
    /// The host does not let us build namespaces.
    pub refused_by_host: bool,
}

/// What the processes inside start from.
struct Brief<'a> {
    plan: &'a Plan,
    staged: &'a Staged,
    options: &'a Options<'a>,
    /// The signal mask that the caller gave us.
    signal_mask: SigSet,
    has_terminal: bool,
    /// Whether the supervisor has work to do just before the command starts, and just after it ends.
    pauses: bool,
}

/// Runs the plan and fills in `report`. The process must have one thread, and is left with its signals blocked.
pub fn run(plan: &Plan, options: &Options, report: &mut Report, ending: &mut Ending) -> Result<()> {
    descriptors::refuse_directories(options.kept)?;
    let (mut staged, mut notes) = (Staged::default(), Vec::new());
    let limiter = Limiter::prepare(&plan.limits, &mut notes)?;
    notes.iter().for_each(|note| (options.note)(note));
    if let Some(directory) = &plan.role_state {
        Dir::open_or_make(directory, 0o700).with_context(|| format!("cannot make {}", shown(directory)))?;
    }
    let lease = state::roles::prepare(plan, &mut staged)?;
    let (gateway, inside) = net::prepare(plan, &mut staged)?.unzip();
    let eval = state::eval::prepare(plan, options.quiet)?;
    let foreign_trees = ids::foreign_trees(plan)?;
    let terminal = Terminal::controlling();

    sys::process::restore_default(Signal::SIGCHLD);
    let signal_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).context("cannot block signals")?;
    let reads_view = plan.agent.name.is_some() || !plan.eval.collect.is_empty();
    let pauses = reads_view || gateway.is_some() || limiter.is_some() || terminal.is_some();
    let brief = Brief { plan, staged: &staged, options, signal_mask, has_terminal: terminal.is_some(), pauses };
    let (outer, inner) = channel::pair()?;
    let init = sys::process::fork(namespaces(plan), move || init::run(&brief, inner, inside, foreign_trees));
    let init = init.map_err(|errno| {
        ending.refused_by_host = true;
        diagnose::namespaces_refused(errno)
    })?;
    tracing::debug!(%init, "cloned init");

    let mut supervisor = Supervisor::new(plan, options.kept, init, outer, terminal, limiter, gateway)?;
    let ran = supervisor.run(report, ending);
    if !supervisor.has_started() {
        return ran;
    }
    let root = supervisor.root();
    ending.summary.extend(lease.finish(plan, root));
    let home = root.zip(below(&plan.home, Path::new("/"))).and_then(|(root, home)| sys::mount::locate(root, home).ok());
    ran.and(eval.finish(plan, home.as_ref().map(AsFd::as_fd), report, &mut ending.summary))
}

/// Init makes the network namespace. The cgroup namespace comes last, once the command is in its own cgroup.
fn namespaces(plan: &Plan) -> CloneFlags {
    if plan.engine == Engine::Landlock {
        return CloneFlags::empty();
    }
    CloneFlags::CLONE_NEWUSER
        | CloneFlags::CLONE_NEWNS
        | CloneFlags::CLONE_NEWPID
        | CloneFlags::CLONE_NEWIPC
        | CloneFlags::CLONE_NEWUTS
}

/// Waits until a source is ready or `patience` has passed, and tells which are ready.
fn wait_for<const N: usize>(
    sources: [Option<(BorrowedFd, PollFlags)>; N],
    patience: Option<Duration>,
) -> Result<[bool; N]> {
    let mut polled: Vec<_> = sources.iter().flatten().map(|&(source, events)| PollFd::new(source, events)).collect();
    let milliseconds = patience.map(|patience| patience.as_micros().div_ceil(1000));
    match poll(
        &mut polled,
        milliseconds.map_or(PollTimeout::NONE, |count| count.try_into().unwrap_or(PollTimeout::MAX)),
    ) {
        Ok(_) | Err(Errno::EINTR) => {}
        Err(errno) => return Err(errno).context("cannot wait for the sandbox"),
    }
    let mut ready = polled.iter().map(|source| source.any().unwrap_or(true));
    Ok(sources.map(|source| source.is_some() && ready.next() == Some(true)))
}

/// The bytes of a file in memory. Nothing if the supervisor staged none for it.
fn content(staged: &Staged, path: &Path, content: &Content) -> Result<Option<Vec<u8>>> {
    match content {
        Content::Bytes(bytes) => Ok(Some(bytes.clone())),
        Content::Staged => Ok(staged.files.iter().rfind(|(staged, _)| staged == path).map(|(_, bytes)| bytes.clone())),
        Content::HostFile(source) => {
            let bytes = Dir::open(Path::new("/")).and_then(|root| root.read(source));
            let bytes = bytes.and_then(|bytes| bytes.ok_or(std::io::ErrorKind::NotFound.into()));
            bytes.map(Some).with_context(|| format!("cannot copy {}", shown(source)))
        }
    }
}
