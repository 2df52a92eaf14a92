//! Puts a run where `ps` and the others find it.

use super::arguments::Arguments;
use super::record::Record;
use crate::error::{Context, Error, Result};
use crate::plan::Plan;
use crate::state::logs::{self, EVENTS};
use crate::state::runs::{Run, Runs};
use crate::text::{quoted, shown};

/// A run that has a name or is detached is listed now, or does not start.
pub fn prepare(arguments: &Arguments, plan: &Plan, record: &mut Record) -> Result<()> {
    let (name, state_dir) = (&arguments.name, plan.live.state_dir.as_ref().filter(|_| !arguments.unlisted));
    record.address = state_dir.map(|state_dir| {
        let moved = plan.live.state_is_moved.then(|| format!(" --state-dir {}", quoted(state_dir)));
        format!("{}{}", name.as_ref().unwrap_or(&record.report.id), moved.unwrap_or_default())
    });
    // A launch that falls back to another engine comes here twice.
    if arguments.options.is_attended && record.entry.is_none() { enter(name, true, plan, record) } else { Ok(()) }
}

/// Any other is listed while init builds the view, and goes on unlisted where nothing can be written.
pub fn enter_quietly(plan: &Plan, record: &mut Record) {
    if record.address.is_some()
        && record.entry.is_none()
        && let Err(error) = enter(&None, plan.agent.role.is_some(), plan, record)
    {
        tracing::debug!(%error, "the run is not listed");
        record.address = None;
    }
}

fn enter(name: &Option<String>, keeps_events: bool, plan: &Plan, record: &mut Record) -> Result<()> {
    let state_dir = plan.live.state_dir.as_ref().ok_or_else(|| {
        let error = Error::new("cannot list the run: it has no state directory outside its write roots");
        error.help("name one with --state-dir DIR")
    })?;
    let report = &record.report;
    let run = Run {
        id: report.id.clone(),
        name: name.clone(),
        pid: std::process::id(),
        role: report.role.clone(),
        workspace: shown(&plan.workspace),
        moved_to: plan.moved_workspace().map(shown),
        is_in_place: plan.snapshots.is_some(),
        command: report.command.clone(),
        started: report.started.clone(),
        ports: record.ports.clone(),
        refused: 0,
    };
    let entry = Runs::enter(state_dir, run, keeps_events)?;
    let events = if keeps_events { logs::append(state_dir, &report.id, EVENTS) } else { entry.make_passing_log() };
    record.log.keep_in(events.with_context(|| format!("cannot keep the run's events in {}", shown(state_dir)))?);
    record.entry = Some(entry);
    Ok(())
}
