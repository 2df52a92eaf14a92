//! Removes the snapshots that are older than a given time, in every workspace.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::store::{CATALOG, Store};
use crate::error::Result;
use crate::sys::files::Dir;

pub struct Pruned {
    pub workspace: PathBuf,
    pub count: usize,
    /// What is freed. For a rehearsal that leaves some snapshots, it is not known.
    pub bytes: Option<u64>,
}

#[derive(Deserialize)]
struct Named {
    workspace: OsString,
}

/// `before_ms` counts from the Unix epoch. A workspace in which a run or an undo is under way is left alone.
pub fn prune(state_dir: &Path, before_ms: u64, is_rehearsal: bool) -> Vec<Result<Pruned>> {
    let Ok(stores) = Dir::open(&state_dir.join("snapshots")) else { return Vec::new() };
    let prune_one = |name: &OsString| {
        let directory = stores.dir(name).ok()?;
        let Named { workspace } = serde_json::from_slice(&directory.read(CATALOG).ok()??).ok()?;
        let store = Store::find(state_dir, workspace.as_ref()).ok()??;
        let _alone = store.exclude_runs().ok()?;
        prune_store(&store, &directory, before_ms, is_rehearsal).transpose()
    };
    stores.entries().unwrap_or_default().iter().filter_map(|(name, _)| prune_one(name)).collect()
}

fn prune_store(store: &Store, directory: &Dir, before_ms: u64, is_rehearsal: bool) -> Result<Option<Pruned>> {
    let (mut catalog, turn) = store.take_turn()?;
    let (all, used) = (catalog.snapshots.len(), directory.disk_usage());
    catalog.snapshots.retain(|snapshot| snapshot.created_ms >= before_ms);
    let count = all - catalog.snapshots.len();
    if count == 0 || catalog.unfinished.is_some() {
        return Ok(None);
    }
    let bytes = if is_rehearsal {
        (count == all).then_some(used)
    } else {
        store.save(&mut catalog)?;
        drop(turn);
        store.sweep();
        Some(used.saturating_sub(directory.disk_usage()))
    };
    Ok(Some(Pruned { workspace: store.workspace.clone(), count, bytes }))
}
