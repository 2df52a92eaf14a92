//! Prepares what a plan needs outside, clones init, and finishes up when the command has ended.

use std::cell::RefCell;

use nix::sys::signal::{SigSet, SigmaskHow, Signal};

use super::detach::Detached;
use super::record::Record;
use super::stderr::note;
use super::summary;
use super::supervisor::{Compiler, Supervisor};
use super::terminal::Terminal;
use crate::bridge::Workers;
use crate::error::{Context, Result};
use crate::events::Sink;
use crate::guard::files::GuardedFiles;
use crate::guard::limits::Limiter;
use crate::guard::mediator::Mediator;
use crate::guard::quarantine::Backstop;
use crate::guard::records::Records;
use crate::host::diagnose;
use crate::plan::network::Source;
use crate::plan::{Plan, Staged};
use crate::state::layers::Layer;
use crate::state::logs;
use crate::sys::files::Dir;
use crate::text::shown;
use crate::walls::{LaunchContext, Options, channel, descriptors, ids, init};
use crate::{net, state, sys};

/// What passes between a run and its launch, besides events.
#[derive(Default)]
pub struct Aftermath {
    /// With `Options::is_traced`: the smallest policy that would have allowed what was denied.
    pub learned: Option<serde_json::Value>,
    /// The user pressed Ctrl-C.
    pub interrupted: bool,
    /// Until the sandbox is ready.
    pub detached: Option<Detached>,
}

/// Reads what a run reads after compiling: logins, keys and certificates. It leaves nothing behind.
pub fn rehearse(plan: &Plan) -> Result<()> {
    let (mut plan, mut staged) = (plan.clone(), Staged::default());
    // A policy can be checked on a machine that lacks its secrets. The compiler has a note for those.
    let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
    plan.network.secrets.retain(|secret| secret.source == Source::Env && is_set(secret.env.clone()));
    state::roles::stage_logins(&plan, &mut staged)?;
    net::Gateway::prepare(&plan, &mut staged, None, None).map(drop)
}

/// Runs the plan. The process must have one thread, and is left with its signals blocked.
pub fn launch(
    plan: &Plan,
    options: &Options,
    compiler: Compiler,
    record: &mut Record,
    aftermath: &mut Aftermath,
) -> Result<()> {
    let remove = |layer: Layer| layer.remove().unwrap_or_else(note);
    plan.image.iter().flat_map(|image| Layer::abandoned(&image.state_dir)).for_each(remove);
    let layer = plan.image.as_ref().map(|image| Layer::make(&image.state_dir)).transpose()?;
    let staged = Staged { layer: layer.as_ref().map(|layer| layer.path.clone()), ..Staged::default() };
    let ran = run(plan, staged, options, compiler, record, aftermath);
    layer.into_iter().for_each(remove);
    ran
}

fn run(
    plan: &Plan,
    mut staged: Staged,
    options: &Options,
    compiler: Compiler,
    record: &mut Record,
    aftermath: &mut Aftermath,
) -> Result<()> {
    descriptors::refuse_directories(options.kept)?;
    let limiter = Limiter::prepare(&plan.limits, record)?;
    if let Some(directory) = &plan.role_state {
        Dir::open_or_make(directory, 0o700).with_context(|| format!("cannot make {}", shown(directory)))?;
    }
    let lease = state::roles::prepare(plan, &mut staged, record)?;
    let mediator = Mediator::prepare(plan)?;
    let loopback = mediator.as_ref().and_then(Mediator::loopback);
    let (gateway, mut inside) = net::Gateway::prepare(plan, &mut staged, record.command("update"), loopback)?.unzip();
    mediator.iter().try_for_each(|mediator| mediator.route(&plan.network.listeners, inside.take()))?;
    gateway.iter().flat_map(net::Gateway::missing_secrets).for_each(|event| record.emit(event));
    record.publish(gateway.iter().flat_map(net::Gateway::ports), &plan.network).iter().for_each(note);
    let eval = state::eval::prepare(plan, options.quiet)?;
    let _snapshots = state::snapshots::prepare(plan, options.quiet, note)?;
    let foreign_trees = ids::foreign_trees(plan)?;
    let terminal = Terminal::controlling();
    let records = RefCell::new(Records::open(plan));
    let (mut backstop, mut guarded) = (Backstop::new(plan, &records), GuardedFiles::new(plan, &records));

    let asks = (plan.walls.has_mounts() || loopback.is_some())
        .then(sys::sockets::unbound)
        .transpose()
        .context("cannot make a socket")?;
    record.asks.listener = asks.as_ref().and_then(|socket| socket.try_clone().ok()).map(Into::into);
    let bridge = plan.bridge.as_ref().map(|bridge| Workers::prepare(bridge, compiler.caller));
    let (workers, bridge) = bridge.transpose()?.unzip();
    let (tasks, spawner) = channel::pair()?;
    if let Some((detached, state_dir)) = aftermath.detached.as_mut().zip(plan.live.state_dir.as_ref()) {
        detached.take_stderr_back();
        let output =
            logs::append(state_dir, &record.report.id, logs::OUTPUT).context("cannot keep the command's output")?;
        detached.redirect(&output, options.kept)?;
    }

    sys::process::restore_default(Signal::SIGCHLD);
    let signal_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK).context("cannot block signals")?;
    let reads_view = plan.agent.name.is_some() || !plan.eval.collect.is_empty();
    let pauses = reads_view || limiter.is_some() || terminal.is_some();
    let context = LaunchContext {
        plan,
        staged: staged.into(),
        options,
        signal_mask,
        has_terminal: terminal.is_some(),
        pauses,
        spawner: Some(spawner).into(),
        asks,
        bridge,
        describe: summary::line,
    };
    let (outer, inner) = channel::pair()?;
    let init = sys::clone::fork(init::namespaces(&plan.walls), move || {
        init::run(&context, inner, inside, foreign_trees, &mut guarded)
    });
    // Init ends the records of a command that has started.
    let end_records = || drop(records.borrow_mut().end());
    let init = init.map_err(diagnose::namespaces_refused).inspect_err(|_| end_records())?;
    tracing::debug!(%init, "cloned init");

    let mut supervisor =
        Supervisor::new(plan, options.kept, compiler, (init, outer, tasks), terminal, limiter, gateway)?;
    (supervisor.workers, supervisor.mediator, supervisor.is_traced) = (workers, mediator, options.is_traced);
    let ran = supervisor.run(record, aftermath, &mut backstop);
    if !supervisor.has_started() {
        drop(supervisor);
        end_records();
        return ran;
    }
    let root = supervisor.root();
    lease.finish(plan, root, record);
    let collected = eval.finish(plan, root, record);
    lease.release(&supervisor.current().view);
    ran.and(collected)
}
