//! `sandbox-run prune`.

use std::io::ErrorKind;
use std::path::Path;
use std::time::{Duration, SystemTime};

use bytesize::ByteSize;

use super::output::{Colour, Table, note, print, say};
use super::places::StateDir;
use crate::error::{Context, Result};
use crate::policy::values::time_or_zero;
use crate::report::EXIT_REFUSED;
use crate::state::layers::Layer;
use crate::state::runs::Runs;
use crate::state::snapshots::prune::{Pruned, prune};
use crate::state::{logs, roles};
use crate::sys::files::Dir;
use crate::text::{counted, shown};

#[derive(clap::Args)]
pub struct Arguments {
    /// Remove the logs and snapshots that are older
    #[arg(long, value_name = "TIME", default_value = "30d", value_parser = time_or_zero)]
    older_than: Duration,
    /// Only show what would be removed
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    state_dir: StateDir,
}

struct Removed {
    kind: &'static str,
    what: String,
    bytes: Option<u64>,
}

pub fn run(Arguments { older_than, dry_run, state_dir: named }: Arguments) -> Result<u8> {
    let state_dir = named.resolved()?;
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(older_than);
    let snapshots = prune(&state_dir, since_epoch.as_millis() as u64, dry_run).into_iter().map(|pruned| {
        let Pruned { workspace, count, bytes } = pruned?;
        Ok(Removed {
            kind: "snapshots",
            what: format!("{} of {}", counted(count, "snapshot"), shown(workspace)),
            bytes,
        })
    });
    let logs = old_logs(&state_dir, SystemTime::UNIX_EPOCH + since_epoch, dry_run)?;
    let all = logs.into_iter().chain(snapshots).chain(orphaned_roles(&named, dry_run)?);
    let all = all.chain(Layer::abandoned(&state_dir).into_iter().map(|layer| {
        let removed = Removed { kind: "layer", what: "of a killed run".into(), bytes: Some(layer.disk_usage()) };
        if dry_run { Ok(removed) } else { layer.remove().map(|()| removed) }
    }));
    let (mut table, mut total, mut count, mut status) = (Table::new(["KIND", "SIZE", "WHAT"]), 0, 0, 0);
    for removed in all {
        match removed {
            Ok(Removed { kind, what, bytes }) => {
                let size = bytes.map_or_else(|| "?".into(), |bytes| ByteSize(bytes).to_string());
                table.add([(kind.into(), Some(Colour::Cyan)), (size, None), (what, None)]);
                (total, count) = (total + bytes.unwrap_or(0), count + 1);
            }
            Err(error) => {
                say(error);
                status = EXIT_REFUSED;
            }
        }
    }
    match count {
        0 => note("there is nothing to remove"),
        _ => {
            print(format!("{}{} {}\n", table.render(), if dry_run { "would free" } else { "freed" }, ByteSize(total)))?
        }
    }
    Ok(status)
}

fn old_logs(state_dir: &Path, before: SystemTime, dry_run: bool) -> Result<Vec<Result<Removed>>> {
    let mut kept = logs::list(state_dir);
    let running = Runs::open(state_dir)?.list();
    kept.retain(|log| log.modified < before && running.iter().all(|run| run.id != log.id));
    kept.sort_by_key(|log| log.modified);
    let remove = |logs::Kept { id, bytes, .. }| {
        let removed = if dry_run { Ok(()) } else { logs::remove(state_dir, &id) };
        removed.with_context(|| format!("cannot remove the log of run {id}"))?;
        Ok(Removed { kind: "log", what: format!("run {id}"), bytes: Some(bytes) })
    };
    Ok(kept.into_iter().map(remove).collect())
}

fn orphaned_roles(state_dir: &StateDir, dry_run: bool) -> Result<Vec<Result<Removed>>> {
    // A name with an escape in it is not the path itself.
    let is_gone = |workspace: &String| {
        !workspace.contains('\\')
            && Path::new(workspace).symlink_metadata().is_err_and(|it| it.kind() == ErrorKind::NotFound)
    };
    let orphans = roles::list(&state_dir.resolved()?.join("roles"))?
        .into_iter()
        .filter(|role| !role.is_in_use && role.workspace.iter().any(is_gone));
    let remove = |role: roles::Listed| {
        let bytes = Dir::open(&role.directory).ok().map(|role| role.disk_usage());
        if !dry_run {
            super::roles::remove(&role, state_dir)?;
        }
        Ok(Removed { kind: "role", what: format!("{}, for {}", role.name, role.workspace.unwrap_or_default()), bytes })
    };
    Ok(orphans.map(remove).collect())
}
