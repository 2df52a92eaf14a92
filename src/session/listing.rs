//! Puts a run where `ps` and the others find it.

use super::arguments::Arguments;
use super::record::Record;
use crate::error::{Context, Error, Result};
use crate::plan::Plan;
use crate::state::logs::{self, EVENTS};
use crate::state::runs::{Run, Runs};
use crate::text::{quoted, shown};

/// A run that has no name and is not detached goes on unlisted where nothing can be written.
pub fn enter(arguments: &Arguments, plan: &Plan, record: &mut Record) -> Result<()> {
    // A launch that falls back to another engine comes here twice.
    if arguments.unlisted || record.entry.is_some() {
        return Ok(());
    }
    let listed = list(arguments, plan, record).inspect_err(|error| tracing::debug!(%error, "the run is not listed"));
    if arguments.options.is_attended { listed } else { Ok(()) }
}

fn list(arguments: &Arguments, plan: &Plan, record: &mut Record) -> Result<()> {
    let state_dir = plan.live.state_dir.as_ref().ok_or_else(|| {
        let error = Error::new("cannot list the run: it has no state directory outside its write roots");
        error.help("name one with --state-dir DIR")
    })?;
    let (report, role) = (&record.report, plan.agent.role.as_ref().map(|role| role.name.clone()));
    let keeps_events = arguments.options.is_attended || role.is_some();
    let run = Run {
        id: report.id.clone(),
        name: arguments.name.clone(),
        pid: std::process::id(),
        role,
        workspace: shown(&plan.workspace),
        command: report.command.clone(),
        started: report.started.clone(),
        ..Run::default()
    };
    let entry = Runs::enter(state_dir, run, keeps_events)?;
    let events = if keeps_events { logs::append(state_dir, &report.id, EVENTS) } else { entry.make_passing_log() };
    record.log.keep_in(events.with_context(|| format!("cannot keep the run's events in {}", shown(state_dir)))?);
    let moved = plan.live.state_is_moved.then(|| format!(" --state-dir {}", quoted(state_dir)));
    record.address = Some(format!("{}{}", arguments.name.as_ref().unwrap_or(&report.id), moved.unwrap_or_default()));
    record.entry = Some(entry);
    Ok(())
}
