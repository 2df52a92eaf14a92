//! The subcommands that see, change, enter and end a running sandbox.

pub mod approve;
pub mod ask;
pub mod exec;
pub mod logs;
pub mod ps;

use std::fs::File;

use super::output::{note, say};
use super::places::StateDir;
use crate::error::{Context, Result};
use crate::host::caller::Caller;
use crate::log::Kind;
use crate::policy::{Change, PolicyReader};
use crate::report::EXIT_REFUSED;
use crate::session::control::client::Handle;
use crate::session::options::surroundings;
use crate::state::{self, logs::OUTPUT};

#[derive(clap::Args)]
pub struct WhichRun {
    /// A name, or the start of an ID [default: the run that has this workspace]
    run: Option<String>,
    #[command(flatten)]
    state_dir: StateDir,
}

#[derive(clap::Args)]
pub struct Update {
    #[command(flatten)]
    which: WhichRun,
    #[command(flatten)]
    change: Change,
    /// Also keep the change for later runs in this workspace
    #[arg(long)]
    save: bool,
}

#[derive(clap::Args)]
pub struct Stop {
    /// Names, or starts of IDs [default: the run that has this workspace]
    #[arg(value_name = "RUN")]
    runs: Vec<String>,
    #[command(flatten)]
    state_dir: StateDir,
}

impl WhichRun {
    fn find(&self) -> Result<Handle> {
        Handle::find(&self.state_dir.resolved()?, self.run.as_deref())
    }
}

pub fn update(Update { which, mut change, save }: Update) -> Result<u8> {
    let (caller, reader) = (Caller::current()?, PolicyReader::default());
    for path in change.allow_read.iter_mut().chain(&mut change.allow_write) {
        *path = surroundings(&caller, &reader).with_values(path)?;
    }
    let change = change.spelled_out(&caller.cwd)?;
    which.find()?.update(change, save, None)?.iter().for_each(note);
    Ok(0)
}

/// All get their grace period side by side. One that cannot be stopped spares no other.
pub fn stop(Stop { runs, state_dir }: Stop) -> Result<u8> {
    let state_dir = state_dir.resolved()?;
    let named = runs.iter().map(|run| Some(run.as_str())).chain(runs.is_empty().then_some(None));
    let stop = |handle: Handle| Ok((handle.stop()?, handle.run.id));
    let stopping: Vec<_> = named.map(|named| stop(Handle::find(&state_dir, named)?)).collect();
    let wait = |(record, id): (Option<File>, String)| -> Result<()> {
        record.map_or(Ok(()), |record| record.lock_shared()).context("cannot wait for the run")?;
        // A detached run has no terminal of its own for its summary.
        let last =
            state::logs::open(&state_dir, &id, OUTPUT).and_then(|_| state::logs::events(&state_dir, &id)?.last());
        if let Some(Kind::Ended { summary, error, .. }) = last.map(|event| event.kind) {
            summary.iter().chain(&error).for_each(note);
        }
        Ok(())
    };
    let failed = stopping.into_iter().filter_map(|stopping| stopping.and_then(wait).err()).map(say).count();
    Ok(if failed == 0 { 0 } else { EXIT_REFUSED })
}
