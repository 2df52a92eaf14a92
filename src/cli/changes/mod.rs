//! `sandbox-run changes`.

mod apply;
mod list;
mod patch;

use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::host::caller::Caller;
use crate::host::paths::Resolver;
use crate::state::eval::store::{CopyDir, Store, StoredCopy};
use crate::text::shown;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// Look for the copies here
    #[arg(long, value_name = "DIR", global = true)]
    state_dir: Option<PathBuf>,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List the copies of every workspace, the newest first
    List {
        /// Print them as JSON
        #[arg(long)]
        json: bool,
    },
    /// Show what `apply` would do, as a patch
    Diff {
        #[command(flatten)]
        which: Which,
        /// Print only the paths, each after A (added), M (modified) or D (deleted)
        #[arg(long)]
        names: bool,
    },
    /// Bring a copy's files and commits back to its workspace, and remove it
    Apply {
        #[command(flatten)]
        which: Which,
        /// Leave the paths that changed on both sides as they are, and write the rest
        #[arg(long)]
        skip_conflicts: bool,
    },
    /// Remove a copy
    Discard {
        #[command(flatten)]
        which: Which,
    },
}

#[derive(Debug, clap::Args)]
struct Which {
    /// The copy's ID, or the start of it [default: this workspace's newest]
    id: Option<String>,
    /// Take the newest copy of this workspace
    #[arg(long, value_name = "DIR", conflicts_with = "id")]
    workspace: Option<PathBuf>,
}

/// Returns the exit status.
pub fn run(arguments: Arguments) -> Result<u8> {
    let (caller, paths) = (Caller::current()?, Resolver::default());
    let state_dir = caller.state_dir(arguments.state_dir.as_deref()).map(|dir| paths.resolve(&dir).path);
    let store = state_dir.map(|dir| Store::open(&dir)).transpose()?.flatten();
    store.iter().for_each(Store::sweep);
    let choose = |which: &Which| {
        let place = paths.resolve(&caller.cwd.join(which.workspace.as_deref().unwrap_or(Path::new("")))).path;
        match &which.id {
            Some(start) => by_id(store.as_ref(), start),
            None => newest(store.as_ref(), &place),
        }
    };
    match arguments.action {
        Action::List { json } => list::print(store.as_ref(), json)?,
        Action::Diff { which, names } => {
            let slot = choose(&which)?;
            slot.refuse_in_use()?;
            patch::print(&load(slot)?, names)?;
        }
        Action::Apply { which, skip_conflicts } => {
            let slot = choose(&which)?;
            let _turn = store.as_ref().map(Store::take_turn).transpose()?;
            slot.lock()?;
            apply::run(&load(slot)?, skip_conflicts)?;
        }
        Action::Discard { which } => {
            let slot = choose(&which)?;
            slot.discard()?;
            super::output::say(format!("discarded {}", slot.id));
        }
    }
    Ok(0)
}

fn load(slot: CopyDir) -> Result<StoredCopy> {
    let record = slot.record()?.ok_or_else(|| Error::new(format!("copy {} is gone", slot.id)))?;
    Ok(StoredCopy { slot, record })
}

/// One at a time, since each holds a descriptor.
fn slots(store: Option<&Store>) -> Result<impl Iterator<Item = CopyDir>> {
    let ids = store.map(Store::ids).transpose()?.unwrap_or_default();
    Ok(ids.into_iter().filter_map(move |id| store?.slot(&id).ok()))
}

fn by_id(store: Option<&Store>, start: &str) -> Result<CopyDir> {
    let wanted = start.trim().to_ascii_lowercase();
    let mut matches = slots(store)?.filter(|slot| !wanted.is_empty() && slot.id.starts_with(&wanted));
    match (matches.next(), matches.next()) {
        (Some(slot), None) => Ok(slot),
        (Some(_), Some(_)) => Err(unclear(format!("more than one copy has an ID that starts with `{}`", shown(start)))),
        (None, _) => Err(unclear(format!("there is no copy `{}`", shown(start)))),
    }
}

/// The newest copy of the nearest workspace that is, or holds, `place`.
fn newest(store: Option<&Store>, place: &Path) -> Result<CopyDir> {
    let around = slots(store)?.flat_map(load).filter(|stored| place.starts_with(stored.workspace_path()));
    let newest = around.max_by_key(|stored| (stored.record.workspace.len(), stored.record.created_ms));
    // A later copy that cannot be read may be the one that is meant.
    let since = newest.as_ref().and_then(|stored| stored.slot.last_written());
    slots(store)?.filter(|slot| slot.last_written() >= since).try_for_each(|slot| slot.record().map(drop))?;
    newest.map(|stored| stored.slot).ok_or_else(|| unclear(format!("there is no copy of {}", shown(place))))
}

fn unclear(message: String) -> Error {
    Error::new(message)
        .help("`sandbox-run changes list` shows the copies, given the run's --state-dir; an unchanged one is not kept")
}
