//! One run, from outside.
//!
//! The supervisor is the process that the caller started, and stays outside. It clones init, which builds the view,
//! starts the command and outlives every process inside.

pub mod fallback;
mod learned;
pub mod outputs;
mod relay;
mod supervisor;
mod terminal;

use std::os::fd::AsFd;
use std::path::Path;

use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use crate::error::{Context, Result};
use crate::guard::limits::Limiter;
use crate::host::diagnose;
use crate::plan::view::below;
use crate::plan::{Engine, Plan, Staged};
use crate::report::Report;
use crate::sys::files::Dir;
use crate::text::shown;
use crate::walls::{Brief, Options, channel, descriptors, ids, init};
use crate::{net, state, sys};
use supervisor::Supervisor;
use terminal::Terminal;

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
