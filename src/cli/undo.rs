//! `sandbox-run undo`.

use std::path::{Path, PathBuf};

use super::output::{self, Table, is_quiet, note, say, shortened, timestamp};
use super::places::{StateDir, named_or_current};
use crate::error::{Error, Result};
use crate::host::caller::Caller;

use crate::state::progress::with_progress;
use crate::state::runs::{Run, Runs};
use crate::state::snapshots::store::{Catalog, Snapshot, Store};
use crate::state::snapshots::undo::{Outcome, Undo};
use crate::text::{counted, listed, shown};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// The snapshot's ID, or the start of it [default: this workspace's newest]
    id: Option<String>,
    /// Only print the paths that would change, each after A (added), M (modified) or D (deleted)
    #[arg(long)]
    dry_run: bool,
    /// List the workspace's snapshots, the newest first
    #[arg(long, conflicts_with_all = ["id", "dry_run"])]
    list: bool,
    /// Print the list as JSON
    #[arg(long, requires = "list")]
    json: bool,
    /// Take the snapshots of this workspace [default: the one that you stand in]
    #[arg(long, value_name = "DIR")]
    workspace: Option<PathBuf>,
    #[command(flatten)]
    state_dir: StateDir,
}

/// Returns the exit status.
pub fn run(arguments: &Arguments) -> Result<u8> {
    let (caller, state_dir) = (Caller::current()?, arguments.state_dir.resolved()?);
    let place = named_or_current(arguments.workspace.as_deref(), &caller);
    // From inside one repository, an undo of everything around it would be a surprise.
    let beyond = place.ancestors().find(|dir| dir.join(".git").exists()).and_then(Path::parent);
    let mut around = place.ancestors().take_while(|dir| Some(*dir) != beyond);
    let store = around.find_map(|workspace| Store::find(&state_dir, workspace).transpose()).transpose()?;
    if arguments.list {
        let catalog = store.as_ref().map(Store::take_turn).transpose()?;
        return list(catalog.as_ref().map_or(&[], |(catalog, _)| &catalog.snapshots), &place, arguments.json)
            .map(|()| 0);
    }
    let store = store.ok_or_else(|| none_of(&place))?;
    let _alone = (!arguments.dry_run).then(|| store.exclude_runs()).transpose()?;

    if !arguments.dry_run {
        refuse_overlapping_runs(&state_dir, &store.workspace)?;
    }
    let undone = undo(&store, &state_dir, &caller, arguments);
    if !arguments.dry_run {
        store.sweep();
    }
    undone.map(|()| 0)
}

/// The store's lock misses a run whose workspace lies in this one, or holds it.
fn refuse_overlapping_runs(state_dir: &Path, workspace: &Path) -> Result<()> {
    let own = PathBuf::from(shown(workspace));
    let overlaps = |run: &Run| own.starts_with(&run.workspace) || Path::new(&run.workspace).starts_with(&own);
    let found = Runs::open(state_dir)?.list().into_iter().find(|run| run.is_in_place && overlaps(run));
    found.map_or(Ok(()), |Run { id, workspace, .. }| {
        Err(Error::new(format!("run {id} is still working in {workspace}")).help("end it first"))
    })
}

fn undo(store: &Store, state_dir: &Path, caller: &Caller, arguments: &Arguments) -> Result<()> {
    let (mut catalog, _turn) = store.take_turn()?;
    let hint = |words: &str| arguments.state_dir.hint(words, Some(&store.workspace));
    let list = hint("undo --list");
    let snapshot = &choose(&catalog, arguments.id.as_deref(), &store.workspace, &list)?.clone();
    let outcome = with_progress(is_quiet(), |progress| {
        let undo = Undo { store, caller, snapshot, is_named: arguments.id.is_some(), progress };
        if arguments.dry_run { undo.rehearse(&catalog) } else { undo.run(&mut catalog) }
    })?;
    if !arguments.dry_run {
        super::guarded::forget_removals(state_dir, &store.workspace, snapshot.file_time())?;
    }
    let relative = |path: &PathBuf| match path.strip_prefix(&store.workspace) {
        Ok(inside) if inside.as_os_str().is_empty() => ".".into(),
        inside => PathBuf::from(inside.unwrap_or(path)),
    };
    let named = |paths: &[PathBuf]| (!paths.is_empty()).then(|| listed(&Vec::from_iter(paths.iter().map(relative))));
    let Outcome { paths, object_files, lost, rewritten, unread, spared, loses_refs, loses_settings, exceptions } =
        &outcome;
    let state = format!("as it was at {}, before {}", timestamp(snapshot.created_ms), shortened(&snapshot.command));
    let amount = format!("{} and {}", counted(paths.len(), "path"), counted(*object_files, "object file"));
    let workspace = shown(&store.workspace);
    if paths.is_empty() && *object_files == 0 {
        note(format!("nothing to change: {workspace} is {state}; `{list}` shows older snapshots"));
    } else if arguments.dry_run {
        output::print(String::from_iter(
            paths.iter().map(|(how, path)| format!("{how}\t{}\n", shown(relative(path)))),
        ))?;
        note(format!("this would change {amount}, and leave {workspace} {state}"));
    } else if exceptions.damaged.is_empty() {
        let back = hint(&format!("undo {}", catalog.latest().map_or("", |latest| &latest.id)));
        note(format!("changed {amount}: {workspace} is {state}\n  to take this back: {back}"));
    }
    let how_spared = match (loses_refs, loses_settings) {
        (true, _) => "worked in since, but its refs go back too, as a reftable holds them all",
        (_, true) => "left alone, with its branch and any new branch or stash, but shared git settings go back",
        _ => "left alone, with its branch and any new branch or stash, since it has been worked in",
    };
    for (paths, words) in [
        (lost, "gone, and not in the snapshot, which leaves out large ignored files and ignored directories"),
        (rewritten, "changed since, and left so: the snapshot leaves these ignored files out"),
        (unread, "cannot be read, and so not compared"),
        (spared, how_spared),
        (&exceptions.set_aside, "in the way and in no snapshot, so renamed to"),
    ] {
        named(paths).into_iter().for_each(|paths| say(format!("{words}: {paths}")));
    }
    named(&exceptions.damaged).map_or(Ok(()), |paths| {
        let message = format!("snapshot {} is damaged, so all is back but {paths}", snapshot.id);
        Err(Error::new(message).help(format!("`{list}` shows the others, and the state before this undo")))
    })
}

fn choose<'a>(catalog: &'a Catalog, start: Option<&str>, workspace: &Path, list: &str) -> Result<&'a Snapshot> {
    let Some(start) = start else { return catalog.latest().ok_or_else(|| none_of(workspace)) };
    let wanted = start.trim().to_ascii_lowercase();
    let mut matches = catalog.snapshots.iter().filter(|it| !wanted.is_empty() && it.id.starts_with(&wanted));
    let message = match (matches.next(), matches.next()) {
        (Some(snapshot), None) => return Ok(snapshot),
        (Some(_), Some(_)) => format!("more than one snapshot has an ID that starts with `{}`", shown(start)),
        (None, _) => format!("{} has no snapshot `{}`", shown(workspace), shown(start)),
    };
    Err(Error::new(message).help(format!("`{list}` shows them")))
}

fn none_of(place: &Path) -> Error {
    Error::new(format!("there is no snapshot of {}", shown(place)))
        .help("a run with --snapshot takes one; if it had a --state-dir, give the same here")
}

fn list(snapshots: &[Snapshot], place: &Path, json: bool) -> Result<()> {
    if json {
        let row = |it: &Snapshot| serde_json::json!({ "id": it.id, "created": timestamp(it.created_ms), "command": it.command });
        let rows = Vec::from_iter(snapshots.iter().map(row));
        return output::print_json(&serde_json::json!({ "version": 1, "snapshots": rows }));
    } else if snapshots.is_empty() {
        say(none_of(place));
        return Ok(());
    }
    let mut table = Table::new(["ID", "CREATED", "BEFORE"]);
    for it in snapshots {
        table.add([it.id.clone(), timestamp(it.created_ms), shortened(&it.command)].map(|text| (text, None)));
    }
    output::print(table.render())
}
