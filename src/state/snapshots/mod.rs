//! Snapshots of a workspace, and undo. Nothing here runs git, so nothing that a repository names can run.

mod blobs;
mod contents;
mod differences;
mod leases;
mod listing;
mod pool;
pub mod prune;
mod restore;
mod scan;
mod scope;
pub mod store;
pub mod undo;
mod worktrees;

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use super::progress::with_progress;
use crate::error::Result;
use crate::host::caller::Caller;
use crate::plan::Plan;
use crate::plan::access::Authority;
use crate::plan::snapshots::{NewSnapshot, Snapshots};
use crate::text::{command_line, listed};
use contents::Recorder;
use leases::LeaseHolder;
use scan::{Occasion, Scan};
use store::Store;

/// While it lasts, the workspace's snapshots are safe from the command, and no undo starts.
pub struct SnapshotGuard {
    _leases: Option<LeaseHolder>,
    _running: File,
}

/// Runs in the supervisor before the sandbox is cloned, and leaves no thread. Takes a snapshot, if the plan has one.
pub fn prepare(plan: &Plan, quiet: bool, note: fn(String)) -> Result<Option<SnapshotGuard>> {
    let Some(Snapshots { state_dir, new }) = &plan.snapshots else { return Ok(None) };
    let gives_way = |outcome: Result<()>| match (outcome, new) {
        (Err(error), Some(NewSnapshot { authority: Authority::User, .. })) => {
            Err(error.help("make room, name another place with --state-dir DIR, or add --no-snapshot"))
        }
        (Err(error), Some(_)) => {
            note(format!("this run cannot be undone: {}", error.message()));
            Ok(())
        }
        _ => Ok(()),
    };
    let store = match new {
        Some(_) => Store::make(state_dir, &plan.workspace).map(Some),
        None => Store::find(state_dir, &plan.workspace),
    };
    let opened = store.and_then(|store| store.map(|store| Ok((store.mark_running()?, store))).transpose());
    let (running, store) = match opened {
        Ok(Some(opened)) => opened,
        other => return gives_way(other.map(drop)).map(|()| None),
    };
    if let Some(new) = new {
        let command = if plan.command.is_empty() { "--detach".into() } else { command_line(&plan.command) };
        let taken = take(&store, new, &BTreeSet::new(), command, quiet, note);
        store.sweep();
        gives_way(taken.map(drop))?;
    }
    let leases = LeaseHolder::start(&store.pool).or_else(|error| gives_way(Err(error)).map(|()| None))?;
    Ok(Some(SnapshotGuard { _leases: leases, _running: running }))
}

/// Records a workspace in which `changed` are about to be made, written or removed. Gives the snapshot's ID, and a lock that
/// keeps an undo away. All paths are resolved. `git_dir` is the repository's, if that lies outside the workspace.
pub fn before_writing(
    state_dir: &Path,
    (workspace, git_dir): (&Path, Option<&Path>),
    changed: &[PathBuf],
    mut hidden: Vec<PathBuf>,
    command: String,
    (quiet, note): (bool, fn(String)),
) -> Result<(String, File)> {
    let store = Store::make(state_dir, workspace)?;
    let running = store.mark_running()?;
    let needed =
        BTreeSet::from_iter(changed.iter().flat_map(|path| path.ancestors().take_while(|it| *it != workspace)));
    hidden.retain(|path| !needed.contains(&**path));
    hidden.push(state_dir.into());
    let new = NewSnapshot { authority: Authority::User, git_dir: git_dir.map(PathBuf::from), hidden };
    let taken = take(&store, &new, &needed, command, quiet, note);
    store.sweep();
    Ok((taken?, running))
}

/// Returns its ID.
fn take(
    store: &Store,
    new: &NewSnapshot,
    needed: &BTreeSet<&Path>,
    command: String,
    quiet: bool,
    note: fn(String),
) -> Result<String> {
    let (mut catalog, _turn) = store.take_turn()?;
    let previous = catalog.snapshots.first().and_then(|newest| store.listing(newest).ok()).unwrap_or_default();
    let scan = Scan {
        workspace: &store.workspace,
        needed,
        git_dir: new.git_dir.as_deref(),
        hidden: &new.hidden.iter().map(Into::into).collect(),
        occasion: Occasion::Launch,
        previous: &previous,
        caller: &Caller::current()?,
    };
    let warn = |amount| note(format!("the snapshot has to read {amount} this once; --no-snapshot turns it off"));
    let present = with_progress(quiet, |progress| {
        progress.set_message("taking a snapshot");
        Recorder { pool: &store.pool, progress, warn: &warn }.record(&scan)
    })?;
    if !present.lacking.is_empty() {
        note(format!("the snapshot lacks what cannot be read: {}", listed(&present.lacking)));
    }
    catalog.unfinished = None;
    if let Some(newest) = catalog.snapshots.first_mut() {
        newest.is_repeated = differences::are_alike(&previous, &present.listing, &store.pool);
    }
    let coming = Vec::from_iter(needed.iter().copied().filter(|path| present.listing.get(path).is_none()));
    store.add(&mut catalog, &present.listing, &coming, command)?;
    store.save(&mut catalog).map(|()| catalog.snapshots[0].id.clone())
}
