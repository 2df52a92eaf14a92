//! `sandbox-run changes`.

mod apply;
mod list;
mod patch;

use std::path::PathBuf;

use super::places::{StateDir, named_or_current};
use crate::error::Result;
use crate::host::caller::Caller;

use crate::state::eval::select::{by_id, load, newest};
use crate::state::eval::store::Store;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    state_dir: StateDir,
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
        #[command(flatten)]
        options: apply::Options,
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
    let (caller, store) = (Caller::current()?, Store::open(&arguments.state_dir.resolved()?)?);
    store.iter().for_each(Store::sweep);
    let choose = |which: &Which| match &which.id {
        Some(start) => by_id(store.as_ref(), start),
        None => newest(store.as_ref(), &named_or_current(which.workspace.as_deref(), &caller)),
    };
    match arguments.action {
        Action::List { json } => list::print(store.as_ref(), json)?,
        Action::Diff { which, names } => {
            let slot = choose(&which)?;
            slot.refuse_in_use()?;
            patch::print(&load(slot)?, names)?;
        }
        Action::Apply { which, options } => {
            let slot = choose(&which)?;
            let _turn = store.as_ref().map(Store::take_turn).transpose()?;
            slot.lock()?;
            apply::run(&load(slot)?, &arguments.state_dir, &options)?;
        }
        Action::Discard { which } => {
            let slot = choose(&which)?;
            slot.discard()?;
            super::output::say(format!("discarded {}", slot.id));
        }
    }
    Ok(0)
}
